#include "compiler/import/onnx/wanted_rows.h"

#include "compiler/import/onnx/user.h"

#include <string.h>

#define ALL_ROWS INT64_MAX
enum { MOST_VISITS = 16, MOST_KEPT_INPUT = 2 };

typedef struct {
  const hd_onnx_model *model;
  const hd_onnx_node *node;
  int visits; // each goes through the whole model
} search;

static int64_t larger(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static bool is_operator(const search *s, const hd_onnx_step *step, const char *name) {
  return step->row && !strcmp(step->row->name, name) &&
         !hd_onnx_user_operator(s->node->cx, s->node->layer->graph->library, step->proto);
}

static const hd_onnx_variable *input_of(const hd_onnx_step *step, int at) {
  return at < step->inputs.count ? step->inputs.items[at] : NULL;
}

// The value of an input that is stored in the model as one i64, or else -1.
static int64_t stored_integer(const search *s, const hd_onnx_step *step, int at) {
  const hd_onnx_variable *input = input_of(step, at);
  if (!input) return -1;
  const hd_onnx_tensor *tensor = input->initialiser;
  const hd_onnx_step *producer = input->producer;
  if (producer && is_operator(s, producer, "Constant") && producer->proto->n_attribute == 1)
    tensor = hd_map_get(&s->model->attribute_tensors, producer->proto->attribute[0]);
  int64_t value = -1;
  if (tensor && tensor->type == HD_I64 && tensor->shape.rank == 1 && tensor->shape.dims[0] == 1)
    memcpy(&value, tensor->data, sizeof value);
  return value;
}

// Whether each row of the step's result comes from the same row of its first input.
static bool keeps_rows(const search *s, const hd_onnx_step *step) {
  if (is_operator(s, step, "Gather"))
    return step->proto->n_attribute == 1 && step->proto->attribute[0]->i > 0;
  if (is_operator(s, step, "Squeeze")) return stored_integer(s, step, 1) > 0;
  return is_operator(s, step, "Cast") || is_operator(s, step, "Identity");
}

static int64_t wanted_rows(search *s, const hd_onnx_variable *variable);

static int64_t rows_read_by(search *s, const hd_onnx_step *step) {
  enum { STARTS = 1, ENDS, AXES, STEPS };
  if (keeps_rows(s, step) && step->outputs.count == 1) return wanted_rows(s, step->outputs.items[0]);
  bool takes_front = is_operator(s, step, "Slice") && stored_integer(s, step, STARTS) >= 0 &&
                     stored_integer(s, step, ENDS) >= 0 &&
                     (!input_of(step, AXES) || stored_integer(s, step, AXES) == 0) &&
                     (!input_of(step, STEPS) || stored_integer(s, step, STEPS) > 0);
  return takes_front ? stored_integer(s, step, ENDS) : ALL_ROWS;
}

// `owner` is the step whose body the scope is, if any.
static int64_t rows_read_in(search *s, const hd_onnx_variable *variable, const hd_onnx_scope *scope,
                            const hd_onnx_step *owner) {
  int64_t rows = 0;
  for (int at = 0; at < scope->outputs.count; at++) {
    if (scope->outputs.items[at] != variable) continue;
    if (!owner || !is_operator(s, owner, "If") || at >= owner->outputs.count) return ALL_ROWS;
    rows = larger(rows, wanted_rows(s, owner->outputs.items[at]));
  }
  HD_EACH (each, scope->steps) {
    const hd_onnx_step *step = *each;
    for (int at = 0; at < step->inputs.count; at++)
      if (step->inputs.items[at] == variable) rows = larger(rows, at ? ALL_ROWS : rows_read_by(s, step));
    for (int at = 0; at < 2; at++)
      if (step->bodies[at]) rows = larger(rows, rows_read_in(s, variable, step->bodies[at], step));
  }
  return rows;
}

static int64_t wanted_rows(search *s, const hd_onnx_variable *variable) {
  if (!variable) return 0;
  return ++s->visits > MOST_VISITS ? ALL_ROWS : rows_read_in(s, variable, s->model->root, NULL);
}

void hd_onnx_limit_to_wanted_rows(const hd_onnx_model *model, const hd_onnx_step *step, hd_onnx_node *node) {
  search s = {model, node, 0};
  if (!is_operator(&s, step, "NonMaxSuppression") || step->outputs.count != 1) return;
  hd_value *most = hd_onnx_input(node, MOST_KEPT_INPUT);
  if (!most || !most->is_constant || most->type != HD_I64 || hd_value_capacity(most) != 1) return;
  // The limit is for each class, and the first rows of all hold no more than that many of any class.
  int64_t rows = wanted_rows(&s, step->outputs.items[0]), limit;
  memcpy(&limit, hd_value_data(node->cx, most), sizeof limit);
  if (rows < limit && rows <= INT32_MAX)
    node->inputs[MOST_KEPT_INPUT] = hd_layer_scalar(node->layer, HD_I64, (double)rows);
}
