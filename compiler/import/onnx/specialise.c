// Turning a parsed ONNX model into a graph, node by node, for one set of input shapes.
#include "compiler/graph/room.h"
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/counted_operands.h"
#include "compiler/import/onnx/sequence.h"
#include "compiler/import/onnx/user.h"
#include "compiler/import/onnx/wanted_rows.h"

#include <string.h>

const char *hd_onnx_step_subject(hd_context *cx, const hd_onnx_step *step) {
  return hd_format(cx, "node '%s' (%s)", step->name, step->proto->op_type);
}

// ---- Values ----

void hd_onnx_define(hd_onnx_builder *b, const hd_onnx_variable *variable, hd_value *value) {
  if (!value->name) value->name = variable->name;
  b->values[variable->number] = value;
}

hd_value *hd_onnx_look_up(hd_onnx_builder *b, const hd_onnx_variable *variable) {
  const hd_onnx_tensor *tensor = variable->initialiser;
  if (tensor && !b->values[variable->number])
    hd_onnx_define(b, variable, hd_value_constant(b->cx, tensor->type, &tensor->shape, tensor->data));
  hd_value *value = b->values[variable->number];
  const hd_onnx_compound *compound = value ? hd_onnx_as_compound(value) : NULL;
  if (compound && compound->kind == HD_ONNX_LACKING)
    hd_raise(b->cx, HD_UNSUPPORTED, "the optional output '%s' of %s is not supported", variable->name,
             hd_onnx_step_subject(b->cx, variable->producer));
  return value;
}

hd_value *hd_onnx_see(hd_onnx_builder *b, hd_value *value) {
  HD_ASSERT(b->cx, !value->host_step);
  value->is_unseen = false;
  return hd_onnx_tensors_only(b->cx, value);
}

void hd_onnx_wait(hd_onnx_builder *b, const hd_onnx_step *step, const char *reason) {
  hd_graph_handover(b->cx, b->known.graph,
                    hd_format(b->cx, "%s %s", hd_onnx_step_subject(b->cx, step), reason));
}

// ---- Steps ----

// Other operators would hand on a narrow type, or wrap round at its ends, so it is refused there by name.
static void note_narrow_type(hd_onnx_node *node, const hd_onnx_tensor *initialiser) {
  node->narrow = initialiser ? initialiser->narrow : NULL;
  if (!node->narrow) return;
  const char *type = node->proto->op_type;
  if (strcmp(type, "QuantizeLinear") != 0 && strcmp(type, "DequantizeLinear") != 0 &&
      strcmp(type, "Cast") != 0)
    hd_onnx_type(node->cx, node->narrow->code);
}

// Gives false if one has yet to be computed. Those that a running step has spent are NULL.
static bool gather_inputs(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  const hd_onnx_progress *progress = &b->progress[step->number];
  bool is_running = progress->state == HD_ONNX_RUNNING;
  for (int at = is_running ? progress->inputs_spent : 0; at < node->input_count; at++) {
    if (!step->inputs.items[at]) continue;
    node->inputs[at] = hd_onnx_look_up(b, step->inputs.items[at]);
    if (!node->inputs[at]) return false;
    note_narrow_type(node, step->inputs.items[at]->initialiser);
  }
  if (is_running) return true;
  HD_EACH (capture, step->captures)
    if (!hd_onnx_look_up(b, *capture)) return false;
  while (node->input_count && !node->inputs[node->input_count - 1]) node->input_count--;

  const hd_onnx_operator *row = node->row;
  if (node->input_count > row->most_inputs)
    hd_raise(b->cx, HD_INVALID, "it has %d inputs, and takes %d at most", node->input_count,
             row->most_inputs);
  bool needs_all = row->most_inputs == HD_ONNX_ANY_COUNT && !step->bodies[0];
  for (int at = 0; at < row->least_inputs || (needs_all && at < node->input_count); at++)
    if (!hd_onnx_input(node, at)) hd_raise(b->cx, HD_INVALID, "input %d is missing", at + 1);
  return true;
}

// Gives false if the shape of one is not known in this segment.
static bool see_inputs(hd_onnx_builder *b, const hd_onnx_node *node) {
  hd_values tensors = {0};
  for (int at = 0; at < node->input_count; at++) {
    hd_value *input = node->inputs[at];
    const hd_onnx_compound *compound = input ? hd_onnx_as_compound(input) : NULL;
    if (compound && hd_onnx_takes_compounds(node->row)) {
      if (compound->rows) HD_PUSH(b->cx, tensors, compound->rows);
      HD_EACH (item, compound->items) HD_PUSH(b->cx, tensors, *item);
    } else if (input) {
      HD_PUSH(b->cx, tensors, input);
    }
  }
  HD_EACH (tensor, tensors)
    if ((*tensor)->host_step) return false;
  HD_EACH (tensor, tensors) hd_onnx_see(b, *tensor);
  return true;
}

static void import_node(hd_context *cx, void *argument) {
  (void)cx;
  hd_onnx_node *node = argument;
  node->outputs[0] = node->row->import(node);
}

// Whether an importer asked for the number of a size that one of the `earlier` variables takes from data.
static bool needs_earlier_count(hd_context *cx, int earlier) {
  bool is_needed = false;
  for (int at = 0; at < earlier; at++) {
    hd_size_variable *size = hd_sizes_of(cx)->variables.items[at];
    is_needed |= size->counted_by && size->cause;
    if (size->counted_by) size->cause = NULL;
  }
  return is_needed;
}

static bool has_counted_input(const hd_onnx_node *node) {
  for (int at = 0; at < node->input_count; at++) {
    const hd_value *input = node->inputs[at];
    if (input && hd_any_is_counted(node->cx, input->shape.dims, input->shape.rank)) return true;
    for (int64_t i = 0; input && input->formulas && i < hd_value_capacity(input); i++)
      if (hd_counts_in(node->cx, input->formulas[i]).count) return true;
  }
  return false;
}

// Gives NULL, or why the node must wait for a later segment.
static const char *try_operator(hd_onnx_builder *b, hd_onnx_node *node) {
  hd_context *cx = b->cx;
  hd_known_values *known = &b->known;
  known->earlier_nodes = known->graph->nodes.count;
  known->must_wait = false;
  known->awaited = NULL;
  if (!hd_may_count(cx) && has_counted_input(node)) return "reads a tensor whose size depends on data";
  int earlier_sizes = hd_sizes_of(cx)->variables.count;
  hd_status status = hd_protect(cx, import_node, node);
  const char *reason = NULL;
  if (known->must_wait)
    reason = "takes a shape that is computed from data";
  else if (status && needs_earlier_count(cx, earlier_sizes))
    reason = "takes fixed sizes, and one depends on data";
  else if (hd_status_code(status) == HD_UNSUPPORTED && has_counted_input(node))
    reason = hd_format(cx, "fails with a size that depends on data (%s)", hd_status_message(status));
  else if (!status && hd_onnx_outgrows_counts(cx, known->graph, known->earlier_nodes) &&
           has_counted_input(node))
    reason = "would need too much room for all the sizes that the data may give it";
  if (!reason) hd_check(cx, status);
  hd_status_free(status);
  return reason;
}

static bool advance_operator(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  bool only_hands_on = !strcmp(node->row->name, "Identity");
  if (!only_hands_on && !see_inputs(b, node)) return false;
  hd_onnx_limit_to_wanted_rows(b->model, step, node);
  const char *reason = try_operator(b, node);
  while (reason && b->known.awaited && hd_may_count(b->cx) && hd_onnx_count_operand(node, b->known.awaited))
    reason = try_operator(b, node);
  if (reason) hd_onnx_wait(b, step, reason);
  return !reason;
}

static void refuse_unread_attributes(const hd_onnx_node *node) {
  for (size_t at = 0; at < node->proto->n_attribute; at++)
    if (!node->is_read[at])
      hd_raise(node->cx, HD_UNSUPPORTED, "attribute '%s' is not supported in opset %d",
               node->proto->attribute[at]->name, node->opset);
}

static bool advance_step(hd_onnx_builder *b, const hd_onnx_step *step) {
  hd_context *cx = b->cx;
  const hd_onnx_node_proto *proto = step->proto;
  hd_layer layer = {cx, b->known.graph, step->name};
  const hd_onnx_operator *own =
      step->bodies[0] ? NULL : hd_onnx_user_operator(cx, layer.graph->library, proto);
  hd_onnx_node node = {
      .cx = cx,
      .layer = &layer,
      .row = own ? own : step->row,
      .opset = step->opset,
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
  bool has_ended = gather_inputs(b, step, &node) &&
                   (step->bodies[0] ? hd_onnx_advance_control : advance_operator)(b, step, &node);
  if (has_ended) refuse_unread_attributes(&node);
  hd_subject_pop(cx);
  if (!has_ended) return false;

  b->progress[step->number] = (hd_onnx_progress){.state = HD_ONNX_DONE};
  for (int at = 0; at < node.output_count; at++) {
    if (!step->outputs.items[at]) continue;
    hd_onnx_define(b, step->outputs.items[at],
                   node.outputs[at] ? node.outputs[at] : &hd_onnx_compound_create(cx, HD_ONNX_LACKING)->base);
  }
  return true;
}

// ---- Scopes ----

bool hd_onnx_advance(hd_onnx_builder *b, const hd_onnx_scope *scope) {
  bool has_ended = true;
  HD_EACH (step, scope->steps)
    if (b->progress[(*step)->number].state != HD_ONNX_DONE && !advance_step(b, *step)) has_ended = false;
  HD_EACH (output, scope->outputs) has_ended = has_ended && hd_onnx_look_up(b, *output);
  return has_ended;
}

hd_values hd_onnx_leave(hd_onnx_builder *b, const hd_onnx_scope *scope) {
  hd_values outputs = {0};
  HD_EACH (output, scope->outputs) HD_PUSH(b->cx, outputs, hd_onnx_look_up(b, *output));
  HD_EACH (step, scope->steps) {
    b->progress[(*step)->number].state = HD_ONNX_WAITING;
    HD_EACH (output, (*step)->outputs)
      if (*output) b->values[(*output)->number] = NULL;
  }
  return outputs;
}

// ---- Segments ----

hd_onnx_builder *hd_onnx_builder_create(hd_context *cx, const hd_source_model *model,
                                        const hd_library *library, hd_given_input *inputs) {
  hd_onnx_builder *b = HD_NEW(cx, hd_onnx_builder);
  b->cx = cx;
  b->model = (const hd_onnx_model *)model;
  b->known = (hd_known_values){.graph = hd_graph_create(cx, library), .inputs = inputs};
  b->values = HD_ARRAY(cx, hd_value *, b->model->variable_count);
  b->progress = HD_ARRAY(cx, hd_onnx_progress, b->model->step_count);
  return b;
}

hd_graph *hd_onnx_build_segment(hd_onnx_builder *b) {
  const hd_onnx_scope *root = b->model->root;
  if (hd_onnx_advance(b, root)) {
    for (int at = 0; at < root->outputs.count; at++) {
      const char *name = b->model->base.outputs.items[at].name;
      hd_subject_push(b->cx, hd_format(b->cx, "output '%s'", name));
      hd_graph_output(b->cx, b->known.graph, name,
                      hd_onnx_tensors_only(b->cx, hd_onnx_look_up(b, root->outputs.items[at])));
      hd_subject_pop(b->cx);
    }
  } else {
    hd_onnx_record_rest(b);
  }
  // Later passes expand the branches' ops again, and must not then require these of every run.
  HD_EACH (test, b->guarded) hd_map_put(b->cx, &hd_sizes_of(b->cx)->is_required, *test, *test);
  return b->known.graph;
}

hd_graph *hd_onnx_specialise(hd_context *cx, const hd_source_model *base, const hd_library *library,
                             hd_given_input *inputs) {
  hd_onnx_builder *b = hd_onnx_builder_create(cx, base, library, inputs);
  for (int at = 0; at < base->inputs.count; at++) {
    const hd_onnx_variable *input = b->model->root->inputs.items[at];
    hd_subject_push(cx, hd_format(cx, "input '%s'", input->name));
    hd_shape_check(cx, &inputs[at].shape);
    hd_onnx_define(b, input,
                   hd_graph_input(cx, b->known.graph, input->name, inputs[at].type, &inputs[at].shape));
    hd_subject_pop(cx);
  }
  return hd_onnx_build_segment(b);
}
