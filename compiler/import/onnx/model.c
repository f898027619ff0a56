// Parsing an ONNX file: its declarations, its weights, and its nodes in an order in which they can run.
#include "compiler/import/onnx/model.h"

#include "compiler/base/text.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/parsed.h"
#include "compiler/import/onnx/user.h"

#include <string.h>

typedef Hd__Onnx__GraphProto graph_proto;

enum { NEWEST_OPSET = 29, GRAPH_FIELD = 7, INITIALISER_FIELD = 5 };

// ---- Operators ----

static hd_onnx_step *read_steps(hd_context *cx, hd_onnx_model *model, const graph_proto *graph) {
  hd_check_node_count(cx, graph->n_node);
  hd_onnx_step *steps = HD_ARRAY(cx, hd_onnx_step, graph->n_node);
  for (size_t at = 0; at < graph->n_node; at++) {
    const hd_onnx_node_proto *proto = graph->node[at];
    const char *name = *proto->name || !proto->n_output ? proto->name : proto->output[0];
    steps[at] = (hd_onnx_step){proto, hd_onnx_find_operator(proto->domain, proto->op_type), name};
    if (!steps[at].row)
      HD_PUSH(cx, model->base.foreign_layers, (hd_foreign_layer){hd_onnx_full_type(cx, proto), name, true});
  }
  return steps;
}

static int read_opset(hd_context *cx, const Hd__Onnx__ModelProto *proto) {
  for (size_t at = 0; at < proto->n_opset_import; at++) {
    if (!hd_onnx_is_standard_domain(proto->opset_import[at]->domain)) continue;
    int64_t version = proto->opset_import[at]->version;
    if (version >= 1 && version <= NEWEST_OPSET) return (int)version;
    hd_raise(cx, HD_UNSUPPORTED, "opset %lld is not supported; Heddle reads opsets up to %d",
             (long long)version, NEWEST_OPSET);
  }
  hd_raise(cx, HD_INVALID, "the file is truncated or damaged: it names no ONNX opset");
}

// ---- Inputs and outputs ----

static void declare_shape(hd_context *cx, const Hd__Onnx__ShapeProto *shape, hd_declaration *declared) {
  declared->has_shape = true;
  for (size_t axis = 0; axis < shape->n_dim; axis++) {
    const Hd__Onnx__DimensionProto *dimension = shape->dim[axis];
    bool is_fixed = dimension->has_dim_value && dimension->dim_value >= 0;
    hd_shape_append(cx, &declared->shape, is_fixed ? dimension->dim_value : -1);
    if (!is_fixed && *dimension->dim_param) declared->symbols[axis] = dimension->dim_param;
  }
}

// Tools that cut a model short often leave its new outputs without a type. The graph decides it anyway.
static hd_declaration declare(hd_context *cx, const Hd__Onnx__ValueInfoProto *info, bool is_input) {
  hd_subject_push(cx, hd_format(cx, "%s '%s'", is_input ? "input" : "output", info->name));
  hd_declaration declared = {.name = info->name, .type = HD_F32};
  const Hd__Onnx__TensorTypeProto *tensor = info->type ? info->type->tensor_type : NULL;
  if (!tensor && is_input)
    hd_raise(cx, HD_UNSUPPORTED, "it is not a tensor; sequences, maps and optional values are not supported");
  if (tensor && (is_input || tensor->elem_type)) declared.type = hd_onnx_type(cx, tensor->elem_type);
  if (tensor && tensor->shape) declare_shape(cx, tensor->shape, &declared);
  hd_subject_pop(cx);
  return declared;
}

static void read_declarations(hd_context *cx, hd_onnx_model *model, const graph_proto *graph) {
  // Older files list every weight among the inputs.
  for (size_t at = 0; at < graph->n_input; at++)
    if (!hd_map_get(&model->initialisers, graph->input[at]->name))
      HD_PUSH(cx, model->base.inputs, declare(cx, graph->input[at], true));
  for (size_t at = 0; at < graph->n_output; at++)
    HD_PUSH(cx, model->base.outputs, declare(cx, graph->output[at], false));
  if (!graph->n_output) hd_raise(cx, HD_INVALID, "the model has no outputs");
}

// ---- Order ----

// Where a tensor comes from. The outputs of one node share a source.
typedef struct {
  const hd_onnx_step *step; // NULL for an input
  enum { UNSEEN, OPEN, PLACED } state;
  size_t next_input;
} source;

static void add_source(hd_context *cx, const hd_onnx_model *model, hd_map *sources, const char *name,
                       source *from) {
  if (hd_map_get(sources, name) || hd_map_get(&model->initialisers, name))
    hd_raise(cx, HD_INVALID, "tensor '%s' is defined twice", name);
  hd_map_put(cx, sources, name, from);
}

static hd_map find_sources(hd_context *cx, const hd_onnx_model *model, const hd_onnx_step *steps,
                           size_t count) {
  hd_map sources = {.by_text = true};
  source *given = HD_NEW(cx, source);
  given->state = PLACED;
  HD_EACH (input, model->base.inputs) add_source(cx, model, &sources, input->name, given);
  for (const hd_onnx_step *step = steps; step < steps + count; step++) {
    source *from = HD_NEW(cx, source);
    from->step = step;
    for (size_t at = 0; at < step->proto->n_output; at++)
      if (*step->proto->output[at]) add_source(cx, model, &sources, step->proto->output[at], from);
  }
  return sources;
}

// The source of `name` if it has yet to be placed, which it now opens. `user` is NULL for a graph output.
static source *open_source(hd_context *cx, const hd_onnx_model *model, const hd_map *sources,
                           const char *name, const hd_onnx_step *user) {
  if ((user && !*name) || hd_map_get(&model->initialisers, name)) return NULL;
  source *from = hd_map_get(sources, name);
  if (!from && !user) hd_raise(cx, HD_INVALID, "nothing computes output '%s'", name);
  if (!from)
    hd_raise(cx, HD_INVALID, "%s: nothing computes its input '%s'", hd_onnx_step_subject(cx, user), name);
  if (from->state == OPEN) hd_raise(cx, HD_INVALID, "the graph has a cycle through tensor '%s'", name);
  if (from->state == PLACED) return NULL;
  from->state = OPEN;
  return from;
}

// Places the producer of `name` after all that it needs. The stack is our own, since graphs can be deep.
static void place(hd_context *cx, hd_onnx_model *model, const hd_map *sources, const char *name) {
  HD_VECTOR(source *) stack = {0};
  source *next = open_source(cx, model, sources, name, NULL);
  while (next || stack.count) {
    if (next) HD_PUSH(cx, stack, next);
    source *top = stack.items[stack.count - 1];
    const hd_onnx_node_proto *proto = top->step->proto;
    if (top->next_input < proto->n_input) {
      next = open_source(cx, model, sources, proto->input[top->next_input++], top->step);
      continue;
    }
    next = NULL;
    top->state = PLACED;
    stack.count--;
    HD_PUSH(cx, model->steps, *top->step);
  }
}

// ---- Weights ----

static void read_attribute_tensors(hd_context *cx, hd_onnx_model *model, hd_onnx_files *files,
                                   const hd_onnx_step *step) {
  for (size_t at = 0; at < step->proto->n_attribute; at++) {
    const Hd__Onnx__AttributeProto *attribute = step->proto->attribute[at];
    if (!attribute->has_t) continue;
    hd_subject_push(cx, hd_onnx_step_subject(cx, step));
    hd_bytes message = {attribute->t.data, attribute->t.len};
    hd_map_put(cx, &model->attribute_tensors, attribute, hd_onnx_tensor_read(cx, files, message));
    hd_subject_pop(cx);
  }
}

hd_source_model *hd_onnx_parse(hd_context *cx, const char *path, hd_bytes file) {
  hd_byte_runs graphs = {0}, initialisers = {0};
  const Hd__Onnx__ModelProto *proto =
      hd_wire_unpack(cx, &hd__onnx__model_proto__descriptor, "model", file, GRAPH_FIELD, &graphs);
  if (graphs.count != 1)
    hd_raise(cx, HD_INVALID, "the file is truncated or is not an ONNX model: it holds %d graphs",
             graphs.count);
  const graph_proto *graph = hd_wire_unpack(cx, &hd__onnx__graph_proto__descriptor, "graph", graphs.items[0],
                                            INITIALISER_FIELD, &initialisers);
  hd_onnx_model *model = HD_NEW(cx, hd_onnx_model);
  const hd_onnx_step *steps = read_steps(cx, model, graph);
  if (graph->n_sparse_initializer) hd_raise(cx, HD_UNSUPPORTED, "sparse initialisers are not supported");

  model->base.specialise = hd_onnx_specialise;
  model->opset = read_opset(cx, proto);
  model->initialisers.by_text = true;
  hd_onnx_files files = {.model_path = path, .model = &model->base, .mapped = {.by_text = true}};
  HD_EACH (message, initialisers) {
    const hd_onnx_tensor *tensor = hd_onnx_tensor_read(cx, &files, *message);
    hd_map_put(cx, &model->initialisers, tensor->name, tensor);
  }
  read_declarations(cx, model, graph);

  hd_map sources = find_sources(cx, model, steps, graph->n_node);
  HD_EACH (output, model->base.outputs) place(cx, model, &sources, output->name);
  HD_EACH (step, model->steps) read_attribute_tensors(cx, model, &files, step);
  return &model->base;
}
