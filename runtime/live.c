#include "runtime/live.h"

#include "runtime/system.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool hd_plan_has_counts(const hd_plan *plan) {
  for (uint32_t at = 0; at < plan->size_count; at++)
    if (plan->sizes[at].input == HD_SIZE_IS_COUNTED) return true;
  return false;
}

hd_status hd_live_create(const hd_plan *plan, hd_live *out_live) {
  *out_live = (hd_live){.plan = plan,
                        .sizes = calloc((size_t)plan->size_count + 1, sizeof(int32_t)),
                        .values = calloc((size_t)plan->formula_count + 1, sizeof(int64_t)),
                        .is_counted = calloc((size_t)plan->formula_count + 1, sizeof(bool)),
                        .counts = calloc((size_t)plan->size_count + 1, sizeof(int32_t))};
  bool *is_counted = out_live->is_counted;
  if (!out_live->sizes || !out_live->values || !is_counted || !out_live->counts) return hd_out_of_memory();
  for (uint32_t at = 0; at < plan->size_count; at++) out_live->sizes[at] = (int32_t)plan->sizes[at].most;
  out_live->has_counts = hd_plan_has_counts(plan);
  for (uint32_t at = 0; at < plan->formula_count; at++) {
    const hd_plan_formula *it = &plan->formulas[at];
    is_counted[at + 1] = it->kind == HD_FORMULA_SIZE ? plan->sizes[it->value].input == HD_SIZE_IS_COUNTED
                                                     : is_counted[it->a] || is_counted[it->b];
  }
  return NULL;
}

void hd_live_destroy(hd_live *live) {
  free(live->sizes);
  free(live->values);
  free(live->is_counted);
  free(live->counts);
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

typedef union {
  int64_t bits;
  double value;
} real;

static int64_t bits_of(double value) {
  return (real){.value = value}.bits;
}

static int64_t to_integer(double x) {
  return x >= 0x1p63 ? INT64_MAX : x > -0x1p63 ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}

static int64_t size_of(const hd_live *live, int64_t number) {
  const hd_plan_size *size = &live->plan->sizes[number];
  return size->input == HD_SIZE_IS_COMPUTED ? live->values[size->axis] : live->sizes[number];
}

static int64_t evaluate(const hd_live *live, const hd_plan_formula *formula) {
  int64_t a = live->values[formula->a], b = live->values[formula->b];
  double x = (real){a}.value, y = (real){b}.value;
  switch ((hd_formula_kind)formula->kind) {
  case HD_FORMULA_CONSTANT: break;
  case HD_FORMULA_SIZE: return size_of(live, formula->value);
  case HD_FORMULA_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case HD_FORMULA_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
  case HD_FORMULA_DIV: return quotient(a, b);
  case HD_FORMULA_MOD: return b ? (int64_t)((uint64_t)a - (uint64_t)quotient(a, b) * (uint64_t)b) : 0;
  case HD_FORMULA_MIN: return a < b ? a : b;
  case HD_FORMULA_MAX: return a > b ? a : b;
  case HD_FORMULA_LESS: return a < b;
  case HD_FORMULA_EQUAL: return a == b;
  case HD_FORMULA_TO_REAL: return bits_of((double)a);
  case HD_FORMULA_TO_INTEGER: return to_integer(x);
  case HD_FORMULA_TO_SINGLE: return bits_of((float)x);
  case HD_FORMULA_FLOOR: return bits_of(floor(x));
  case HD_FORMULA_REAL_ADD: return bits_of(x + y);
  case HD_FORMULA_REAL_MUL: return bits_of(x * y);
  case HD_FORMULA_REAL_DIV: return bits_of(x / y);
  case HD_FORMULA_REAL_LESS: return x < y;
  }
  return formula->value;
}

void hd_live_evaluate(hd_live *live) {
  live->version++;
  for (uint32_t at = 0; at < live->plan->formula_count; at++)
    live->values[at + 1] = evaluate(live, &live->plan->formulas[at]);
  for (uint32_t at = 0; at < live->plan->size_count; at++)
    live->counts[at] = live->sizes[at] = (int32_t)size_of(live, at);
}

void hd_live_restore(hd_live *live, const int32_t *sizes) {
  bool has_changed = false;
  for (uint32_t at = 0; at < live->plan->size_count; at++) {
    if (live->plan->sizes[at].input >= live->plan->input_count) continue;
    has_changed |= live->sizes[at] != sizes[at];
    live->sizes[at] = sizes[at];
  }
  live->knows_counts = false;
  if (has_changed) hd_live_evaluate(live);
}

// ---- Counts ----

void hd_live_recount(hd_live *live) {
  const hd_plan *plan = live->plan;
  size_t bytes = plan->size_count * sizeof *live->sizes;
  if (memcmp(live->counts, live->sizes, bytes) == 0) return;
  memcpy(live->counts, live->sizes, bytes);
  for (uint32_t at = 0; at < plan->formula_count; at++)
    if (live->is_counted[at + 1]) live->values[at + 1] = evaluate(live, &plan->formulas[at]);
}

hd_status hd_live_take_counts(hd_live *live) {
  const hd_plan *plan = live->plan;
  hd_live_recount(live);
  live->knows_counts = true;
  for (const hd_plan_condition *it = plan->conditions; it < plan->conditions + plan->condition_count; it++)
    if (!live->values[it->formula]) return hd_status_make(HD_INVALID, "%s", it->message);
  return NULL;
}

// ---- Checking a run's shapes ----

// A caller who only asks whether a plan fits pays for no message.
#define REFUSE(out_why, ...) ((out_why) ? *(out_why) = hd_status_make(HD_INVALID, __VA_ARGS__) : NULL, false)

// `source` is the size of an input's axis, and `range` that or a narrower one which stands for it.
static bool refuse_extent(const hd_plan *plan, const hd_plan_size *source, const hd_plan_size *range,
                          int64_t extent, hd_status *out_why) {
  return REFUSE(out_why,
                "axis %u of input '%s' is %" PRId64 ", but was compiled for the range %" PRId64 "..%" PRId64,
                source->axis, plan->inputs[source->input].name, extent, range->least, range->most);
}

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
    if (size->input >= plan->input_count) continue;
    int64_t extent = inputs[size->input].shape.dims[size->axis];
    if (extent < size->least || extent > size->most) return refuse_extent(plan, size, size, extent, out_why);
  }
  return true;
}

static void take_sizes(hd_live *live, const hd_tensor *inputs) {
  const hd_plan *plan = live->plan;
  bool has_changed = !live->version;
  for (uint32_t at = 0; at < plan->size_count; at++) {
    if (plan->sizes[at].input >= plan->input_count) continue;
    int32_t size = (int32_t)inputs[plan->sizes[at].input].shape.dims[plan->sizes[at].axis];
    if (size == live->sizes[at]) continue;
    live->sizes[at] = size;
    has_changed = true;
  }
  if (has_changed) hd_live_evaluate(live);
}

static bool computed_sizes_fit(const hd_live *live, hd_status *out_why) {
  const hd_plan *plan = live->plan;
  for (uint32_t at = 0; at < plan->size_count; at++) {
    const hd_plan_size *size = &plan->sizes[at];
    int64_t value = size_of(live, at);
    if (size->input != HD_SIZE_IS_COMPUTED || (value >= size->least && value <= size->most)) continue;
    const hd_plan_formula *formula = &plan->formulas[size->axis - 1];
    if (formula->kind == HD_FORMULA_SIZE && plan->sizes[formula->value].input < plan->input_count)
      return refuse_extent(plan, &plan->sizes[formula->value], size, value, out_why);
    return REFUSE(out_why,
                  "the model computes a size of %" PRId64
                  " from these shapes, but was compiled for the range %" PRId64 "..%" PRId64,
                  value, size->least, size->most);
  }
  return true;
}

// `given` is NULL for an output.
static bool port_fits(const hd_live *live, const hd_plan_tensor *port, const hd_shape *given,
                      hd_status *out_why) {
  for (int axis = 0; axis < port->shape.rank; axis++) {
    if (!port->formulas[axis] || live->is_counted[port->formulas[axis]]) continue;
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
  live->knows_counts = false;
  take_sizes(live, inputs);
  if (!computed_sizes_fit(live, out_why)) return false;
  for (uint32_t at = 0; at < plan->input_count; at++)
    if (!port_fits(live, &plan->inputs[at], &inputs[at].shape, out_why)) return false;
  for (const hd_plan_condition *it = plan->conditions; it < plan->conditions + plan->condition_count; it++)
    if (!live->values[it->formula] && !live->is_counted[it->formula])
      return REFUSE(out_why, "%s", it->message);
  for (uint32_t at = 0; at < plan->output_count; at++)
    if (!port_fits(live, &plan->outputs[at], NULL, out_why)) return false;
  return true;
}

bool hd_plan_takes(const hd_plan *plan, const hd_tensor *inputs, hd_status *out_why) {
  hd_live live;
  hd_status status = hd_live_create(plan, &live);
  bool fits = !status && hd_live_set(&live, inputs, out_why);
  hd_live_destroy(&live);
  if (status && out_why)
    *out_why = status;
  else
    hd_status_free(status);
  return fits;
}

double hd_plan_volume(const hd_plan *plan) {
  double volume = 1;
  for (uint32_t at = 0; at < plan->size_count; at++)
    if (plan->sizes[at].input < plan->input_count) volume *= (double)plan->sizes[at].most + 1;
  return volume;
}
