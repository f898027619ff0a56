#include "runtime/live.h"

#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>

hd_status hd_live_create(const hd_plan *plan, hd_live *out_live) {
  *out_live = (hd_live){.plan = plan,
                        .sizes = calloc((size_t)plan->size_count + 1, sizeof(int32_t)),
                        .values = calloc((size_t)plan->formula_count + 1, sizeof(int64_t))};
  if (!out_live->sizes || !out_live->values) return hd_out_of_memory();
  for (uint32_t at = 0; at < plan->size_count; at++) out_live->sizes[at] = (int32_t)plan->sizes[at].most;
  return NULL;
}

void hd_live_destroy(hd_live *live) {
  free(live->sizes);
  free(live->values);
  *live = (hd_live){0};
}

hd_shape hd_live_shape(const hd_live *live, const hd_plan_tensor *tensor) {
  hd_shape shape = tensor->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = (int64_t)hd_live_value(live, tensor->formulas[axis], (uint64_t)shape.dims[axis]);
  return shape;
}

uint64_t hd_live_bytes(const hd_live *live, const hd_plan_tensor *tensor) {
  uint64_t bytes = hd_dtype_size(tensor->type);
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    bytes *= hd_live_value(live, tensor->formulas[axis], (uint64_t)tensor->shape.dims[axis]);
  return bytes;
}

// ---- Formulas. Their arithmetic wraps, since a damaged plan may hold any. ----

static int64_t quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t evaluate(const hd_live *live, const hd_plan_formula *formula) {
  int64_t a = live->values[formula->a], b = live->values[formula->b];
  switch ((hd_formula_kind)formula->kind) {
  case HD_FORMULA_CONSTANT: break;
  case HD_FORMULA_SIZE: return live->sizes[formula->value];
  case HD_FORMULA_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case HD_FORMULA_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
  case HD_FORMULA_DIV: return quotient(a, b);
  case HD_FORMULA_MOD: return b ? (int64_t)((uint64_t)a - (uint64_t)quotient(a, b) * (uint64_t)b) : 0;
  case HD_FORMULA_MIN: return a < b ? a : b;
  case HD_FORMULA_MAX: return a > b ? a : b;
  case HD_FORMULA_LESS: return a < b;
  case HD_FORMULA_EQUAL: return a == b;
  }
  return formula->value;
}

// ---- Checking a run's shapes ----

// A caller who only asks whether a plan fits pays for no message.
#define REFUSE(out_why, ...) ((out_why) ? *(out_why) = hd_status_make(HD_INVALID, __VA_ARGS__) : NULL, false)

static bool covers(const hd_plan *plan, const hd_tensor *inputs, hd_status *out_why) {
  for (uint32_t at = 0; at < plan->input_count; at++) {
    const hd_plan_tensor *input = &plan->inputs[at];
    const hd_shape *given = &inputs[at].shape;
    if (given->rank != input->shape.rank)
      return REFUSE(out_why, "input '%s' has %d axes, but must have %d", input->name, given->rank,
                    input->shape.rank);
    for (int axis = 0; axis < given->rank; axis++)
      if (!input->formulas[axis] && given->dims[axis] != input->shape.dims[axis])
        return REFUSE(out_why, "axis %d of input '%s' is %" PRId64 ", but was compiled for %" PRId64 " alone",
                      axis, input->name, given->dims[axis], input->shape.dims[axis]);
  }
  for (const hd_plan_size *size = plan->sizes; size < plan->sizes + plan->size_count; size++) {
    int64_t extent = inputs[size->input].shape.dims[size->axis];
    if (extent < size->least || extent > size->most)
      return REFUSE(out_why,
                    "axis %u of input '%s' is %" PRId64 ", but was compiled for the range %" PRId64
                    "..%" PRId64,
                    size->axis, plan->inputs[size->input].name, extent, size->least, size->most);
  }
  return true;
}

bool hd_plan_covers(const hd_plan *plan, const hd_tensor *inputs) {
  return covers(plan, inputs, NULL);
}

static void take_sizes(hd_live *live, const hd_tensor *inputs) {
  const hd_plan *plan = live->plan;
  bool has_changed = !live->version;
  for (uint32_t at = 0; at < plan->size_count; at++) {
    int32_t size = (int32_t)inputs[plan->sizes[at].input].shape.dims[plan->sizes[at].axis];
    if (size == live->sizes[at]) continue;
    live->sizes[at] = size;
    has_changed = true;
  }
  if (!has_changed) return;
  live->version++;
  for (uint32_t at = 0; at < plan->formula_count; at++)
    live->values[at + 1] = evaluate(live, &plan->formulas[at]);
}

// `given` is NULL for an output.
static bool port_fits(const hd_live *live, const hd_plan_tensor *port, const hd_shape *given,
                      hd_status *out_why) {
  for (int axis = 0; axis < port->shape.rank; axis++) {
    if (!port->formulas[axis]) continue;
    int64_t extent = live->values[port->formulas[axis]];
    if (given && given->dims[axis] != extent)
      return REFUSE(out_why, "axis %d of input '%s' is %" PRId64 ", but the other sizes make it %" PRId64,
                    axis, port->name, given->dims[axis], extent);
    if (extent < 0 || extent > port->shape.dims[axis])
      return REFUSE(out_why,
                    "axis %d of '%s' comes to %" PRId64 ", but was compiled for the range 0..%" PRId64, axis,
                    port->name, extent, port->shape.dims[axis]);
  }
  return true;
}

bool hd_live_set(hd_live *live, const hd_tensor *inputs, hd_status *out_why) {
  const hd_plan *plan = live->plan;
  if (!covers(plan, inputs, out_why)) return false;
  take_sizes(live, inputs);
  for (uint32_t at = 0; at < plan->input_count; at++)
    if (!port_fits(live, &plan->inputs[at], &inputs[at].shape, out_why)) return false;
  for (const hd_plan_condition *it = plan->conditions; it < plan->conditions + plan->condition_count; it++)
    if (!live->values[it->formula]) return REFUSE(out_why, "%s", it->message);
  for (uint32_t at = 0; at < plan->output_count; at++)
    if (!port_fits(live, &plan->outputs[at], NULL, out_why)) return false;
  return true;
}
