// Turning a parsed ONNX model into a graph, node by node, for one set of input shapes.
#include "compiler/import/onnx/parsed.h"
#include "compiler/import/onnx/user.h"

typedef struct {
  hd_context *cx;
  const hd_onnx_model *model;
  hd_known_values known;
  hd_map values;  // from a name to its hd_value
  hd_map lacking; // from the name of an optional output that we do not compute, to its step
} builder;

const char *hd_onnx_step_subject(hd_context *cx, const hd_onnx_step *step) {
  return hd_format(cx, "node '%s' (%s)", step->name, step->proto->op_type);
}

static hd_value *define(builder *b, const char *name, hd_value *value) {
  if (!value->name) value->name = name;
  hd_map_put(b->cx, &b->values, name, value);
  return value;
}

static hd_value *look_up(builder *b, const char *name) {
  hd_value *value = hd_map_get(&b->values, name);
  if (value) return value;
  const hd_onnx_tensor *tensor = hd_map_get(&b->model->initialisers, name);
  if (tensor) return define(b, name, hd_value_constant(b->cx, tensor->type, &tensor->shape, tensor->data));
  const hd_onnx_step *step = hd_map_get(&b->lacking, name);
  HD_ASSERT(b->cx, step);
  hd_raise(b->cx, HD_UNSUPPORTED, "the optional output '%s' of %s is not supported", name,
           hd_onnx_step_subject(b->cx, step));
}

static void gather_inputs(builder *b, hd_onnx_node *node) {
  for (int at = 0; at < node->input_count; at++)
    if (*node->proto->input[at]) node->inputs[at] = look_up(b, node->proto->input[at]);
  while (node->input_count && !node->inputs[node->input_count - 1]) node->input_count--;

  const hd_onnx_operator *row = node->row;
  if (node->input_count > row->most_inputs)
    hd_raise(b->cx, HD_INVALID, "it has %d inputs, and takes %d at most", node->input_count,
             row->most_inputs);
  bool needs_all = row->most_inputs == HD_ONNX_ANY_COUNT;
  for (int at = 0; at < row->least_inputs || (needs_all && at < node->input_count); at++)
    if (!hd_onnx_input(node, at)) hd_raise(b->cx, HD_INVALID, "input %d is missing", at + 1);
}

static void refuse_unread_attributes(const hd_onnx_node *node) {
  for (size_t at = 0; at < node->proto->n_attribute; at++)
    if (!node->is_read[at])
      hd_raise(node->cx, HD_UNSUPPORTED, "attribute '%s' is not supported in opset %d",
               node->proto->attribute[at]->name, node->opset);
}

static void import_step(builder *b, const hd_onnx_step *step) {
  hd_context *cx = b->cx;
  const hd_onnx_node_proto *proto = step->proto;
  hd_layer layer = {cx, b->known.graph, step->name};
  const hd_onnx_operator *own = hd_onnx_user_operator(cx, layer.graph->library, proto);
  hd_onnx_node node = {
      .cx = cx,
      .layer = &layer,
      .row = own ? own : step->row,
      .opset = b->model->opset,
      .input_count = (int)proto->n_input,
      .output_count = (int)proto->n_output,
      .inputs = HD_ARRAY(cx, hd_value *, proto->n_input + 1), // NULL follows the last
      .outputs = HD_ARRAY(cx, hd_value *, proto->n_output),
      .proto = proto,
      .tensors = &b->model->attribute_tensors,
      .known = &b->known,
      .is_read = HD_ARRAY(cx, bool, proto->n_attribute),
  };
  hd_subject_push(cx, hd_onnx_step_subject(cx, step));
  gather_inputs(b, &node);
  node.outputs[0] = node.row->import(&node);
  refuse_unread_attributes(&node);
  hd_subject_pop(cx);

  for (int at = 0; at < node.output_count; at++) {
    if (!*proto->output[at]) continue;
    if (node.outputs[at])
      define(b, proto->output[at], node.outputs[at]);
    else
      hd_map_put(cx, &b->lacking, proto->output[at], step);
  }
}

hd_graph *hd_onnx_specialise(hd_context *cx, const hd_source_model *base, const hd_library *library,
                             hd_given_input *inputs) {
  hd_graph *graph = hd_graph_create(cx, library);
  builder b = {
      .cx = cx,
      .model = (const hd_onnx_model *)base,
      .known = {.graph = graph, .inputs = inputs},
      .values = {.by_text = true},
      .lacking = {.by_text = true},
  };
  for (int at = 0; at < base->inputs.count; at++) {
    const char *name = base->inputs.items[at].name;
    hd_subject_push(cx, hd_format(cx, "input '%s'", name));
    hd_shape_check(cx, &inputs[at].shape);
    define(&b, name, hd_graph_input(cx, graph, name, inputs[at].type, &inputs[at].shape));
    hd_subject_pop(cx);
  }
  HD_EACH (step, b.model->steps) import_step(&b, step);
  HD_EACH (output, base->outputs) hd_graph_output(cx, graph, output->name, look_up(&b, output->name));
  return graph;
}
