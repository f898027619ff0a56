// The record of what is left of an ONNX model after a segment: each step's state, and the values that are
// still needed. Small constants stand in the record, so that shape arithmetic goes on folding. Weights are
// made again by the steps that made them. All else is handed on as tensors.
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/sequence.h"

#include <string.h>

enum { MOST_RECORDED_ELEMENTS = 32 };

static bool is_small(const hd_value *value) {
  return hd_shape_elements(&value->shape) <= MOST_RECORDED_ELEMENTS;
}

// ---- What is still needed ----

static void mark(bool *is_needed, hd_onnx_variables variables, int first) {
  for (int at = first; at < variables.count; at++)
    if (variables.items[at]) is_needed[variables.items[at]->number] = true;
}

static bool is_better_done_again(const hd_onnx_builder *b, const hd_onnx_step *step, const bool *is_needed) {
  if (step->bodies[0]) return false;
  HD_EACH (output, step->outputs) {
    const hd_value *value = *output && is_needed[(*output)->number] ? b->values[(*output)->number] : NULL;
    if (value && value->is_constant && (!is_small(value) || !step->inputs.count)) return true;
  }
  return false;
}

static void forget_unneeded(hd_onnx_builder *b, hd_onnx_variables variables, const bool *is_needed) {
  HD_EACH (variable, variables)
    if (*variable && !is_needed[(*variable)->number]) b->values[(*variable)->number] = NULL;
}

static void keep_needed(hd_onnx_builder *b, const hd_onnx_scope *scope, bool *is_needed) {
  mark(is_needed, scope->outputs, 0);
  for (int at = scope->steps.count - 1; at >= 0; at--) {
    const hd_onnx_step *step = scope->steps.items[at];
    hd_onnx_progress *progress = &b->progress[step->number];
    if (progress->state == HD_ONNX_DONE && is_better_done_again(b, step, is_needed))
      progress->state = HD_ONNX_WAITING;
    forget_unneeded(b, step->outputs, is_needed);
    if (progress->state == HD_ONNX_DONE) continue;
    bool is_running = progress->state == HD_ONNX_RUNNING, may_repeat = progress->held.count > 0;
    mark(is_needed, step->inputs, is_running ? progress->inputs_spent : 0);
    if (!is_running || may_repeat) mark(is_needed, step->captures, 0);
    if (is_running && progress->open_body >= 0) keep_needed(b, step->bodies[progress->open_body], is_needed);
  }
  forget_unneeded(b, scope->inputs, is_needed);
}

// ---- The record. One description serves for writing and reading, and it never leaves the process. ----

typedef struct {
  hd_onnx_builder *b;
  const int64_t *next; // NULL while writing
  HD_VECTOR(int64_t) written;
  hd_map ports; // while writing: from a value to its place among the outputs
} record;

typedef enum { NOTHING, TENSOR, CONSTANT, COMPOUND } tag;

// Writes `word` and gives it back, or gives what was written.
static int64_t transfer(record *r, int64_t word) {
  if (r->next) return *r->next++;
  HD_PUSH(r->b->cx, r->written, word);
  return word;
}

static hd_value *transfer_tensor(record *r, hd_value *value, const char *name) {
  hd_graph *graph = r->b->known.graph;
  if (r->next) {
    hd_port *port = &graph->inputs.items[transfer(r, 0)];
    port->name = port->value->name = name;
    return port->value;
  }
  int *place = hd_map_get(&r->ports, value);
  if (!place) {
    place = HD_COPY(r->b->cx, int, &graph->outputs.count, 1);
    hd_map_put(r->b->cx, &r->ports, value, place);
    hd_graph_output(r->b->cx, graph, name, value);
  }
  transfer(r, *place);
  return value;
}

static hd_value *transfer_constant(record *r, hd_value *value) {
  hd_context *cx = r->b->cx;
  hd_dtype type = (hd_dtype)transfer(r, value ? value->type : 0);
  hd_shape shape = {.rank = (int)transfer(r, value ? value->shape.rank : 0)};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = transfer(r, value ? value->shape.dims[axis] : 0);
  size_t size = hd_dense_bytes(type, &shape), count = (size + 7) / 8;
  int64_t *words = HD_ARRAY(cx, int64_t, count);
  if (value && size) memcpy(words, hd_value_data(cx, value), size);
  for (size_t at = 0; at < count; at++) words[at] = transfer(r, words[at]);
  return value ? value : hd_value_constant(cx, type, &shape, words);
}

static hd_value *transfer_value(record *r, hd_value *value, const char *name, bool keeps_constants);

static void transfer_values(record *r, hd_values *values, const char *name, bool keeps_constants) {
  int count = (int)transfer(r, values->count);
  for (int at = 0; at < count; at++) {
    hd_value *value = transfer_value(r, r->next ? NULL : values->items[at], name, keeps_constants);
    if (r->next) HD_PUSH(r->b->cx, *values, value);
  }
}

// `value` is NULL while reading.
static hd_value *transfer_value(record *r, hd_value *value, const char *name, bool keeps_constants) {
  hd_onnx_compound *compound = value ? hd_onnx_as_compound(value) : NULL;
  bool is_recorded = value && value->is_constant && keeps_constants && is_small(value);
  switch ((tag)transfer(r, !value ? NOTHING : compound ? COMPOUND : is_recorded ? CONSTANT : TENSOR)) {
  case NOTHING: return NULL;
  case TENSOR: return transfer_tensor(r, value, name);
  case CONSTANT: return transfer_constant(r, value);
  case COMPOUND: break;
  }
  hd_onnx_compound_kind kind = (hd_onnx_compound_kind)transfer(r, compound ? compound->kind : 0);
  if (!compound) compound = hd_onnx_compound_create(r->b->cx, kind);
  compound->rows = transfer_value(r, compound->rows, name, keeps_constants);
  compound->bytes = transfer_value(r, compound->bytes, name, false);
  compound->count = transfer_value(r, compound->count, name, false);
  transfer_values(r, &compound->items, name, keeps_constants);
  return &compound->base;
}

static void transfer_variables(record *r, hd_onnx_variables variables) {
  HD_EACH (each, variables) {
    if (!*each) continue;
    hd_value *value = transfer_value(r, r->b->values[(*each)->number], (*each)->name, true);
    if (value) hd_onnx_define(r->b, *each, value);
  }
}

static void transfer_scope(record *r, const hd_onnx_scope *scope) {
  transfer_variables(r, scope->inputs);
  HD_EACH (each, scope->steps) {
    const hd_onnx_step *step = *each;
    hd_onnx_progress *progress = &r->b->progress[step->number];
    progress->state = (int)transfer(r, progress->state);
    if (progress->state == HD_ONNX_DONE) transfer_variables(r, step->outputs);
    if (progress->state != HD_ONNX_RUNNING) continue;
    progress->open_body = (int)transfer(r, progress->open_body);
    progress->inputs_spent = (int)transfer(r, progress->inputs_spent);
    transfer_values(r, &progress->held, step->name, false); // so that each iteration leaves the same record
    if (progress->open_body >= 0) transfer_scope(r, step->bodies[progress->open_body]);
  }
}

static hd_graph *resume(hd_context *cx, const hd_source_model *model, const hd_library *library,
                        const hd_rest *rest, hd_given_input *inputs, int input_count) {
  hd_onnx_builder *b = hd_onnx_builder_create(cx, model, library, inputs);
  b->known.is_resumed = true;
  hd_graph_handover(cx, b->known.graph, "it follows a step that depends on data");
  for (int at = 0; at < input_count; at++)
    hd_graph_input(cx, b->known.graph, "", inputs[at].type, &inputs[at].shape)->is_unseen = true;
  transfer_scope(&(record){.b = b, .next = rest->bytes}, b->model->root);
  return hd_onnx_build_segment(b);
}

void hd_onnx_record_rest(hd_onnx_builder *b) {
  hd_handover *handover = b->known.graph->handover;
  HD_ASSERT(b->cx, handover);
  keep_needed(b, b->model->root, HD_ARRAY(b->cx, bool, b->model->variable_count));
  record r = {.b = b};
  transfer_scope(&r, b->model->root);
  handover->rest = (hd_rest){r.written.items, (size_t)r.written.count * sizeof(int64_t), resume};
}
