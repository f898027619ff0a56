#include "compiler/measure/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/interpret.h"
#include "compiler/ir/scalar.h"
#include "runtime/system.h"

enum { PALETTE = 1024, WEIGHT_PERIOD = 4099, SCALE_SAMPLES = 8192, MOST_SPREAD = 16 };

char *hd_buffer_create(hd_context *cx, size_t size) {
  char *bytes = hd_alloc(cx, size + HD_PLAN_ALIGNMENT, 1);
  return bytes + (hd_round_up((uintptr_t)bytes, HD_PLAN_ALIGNMENT) - (uintptr_t)bytes);
}

// ---- Walking two layouts in step ----

typedef struct {
  int rank;
  int64_t extents[HD_MAX_RANK], strides[2][HD_MAX_RANK]; // in the first layout's order, innermost first
  int64_t indices[HD_MAX_RANK], at[2];
} walk;

static walk start_walk(const hd_shape *shape, const hd_view_of_slot views[2]) {
  walk w = {.at = {views[0].slot->offset, views[1].slot->offset}};
  int order[HD_MAX_RANK];
  const int64_t *strides = views[0].slot->strides;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] == 1) continue;
    int place = w.rank++;
    for (; place > 0 && strides[order[place - 1]] > strides[axis]; place--) order[place] = order[place - 1];
    order[place] = axis;
  }
  for (int place = 0; place < w.rank; place++) {
    w.extents[place] = shape->dims[order[place]];
    for (int side = 0; side < 2; side++) w.strides[side][place] = views[side].slot->strides[order[place]];
  }
  return w;
}

static inline void step(walk *w) {
  for (int place = 0; place < w->rank; place++) {
    int64_t move = ++w->indices[place] < w->extents[place] ? 1 : 1 - w->extents[place];
    w->at[0] += move * w->strides[0][place];
    w->at[1] += move * w->strides[1][place];
    if (w->indices[place] < w->extents[place]) return;
    w->indices[place] = 0;
  }
}

// An element's bytes, without a call for the usual sizes.
static inline uint64_t bits_at(const char *bytes, int64_t at, size_t size) {
  uint64_t bits = 0;
  if (size == 4)
    memcpy(&bits, bytes + 4 * at, 4);
  else if (size == 2)
    memcpy(&bits, bytes + 2 * at, 2);
  else
    memcpy(&bits, bytes + (size_t)at * size, size);
  return bits;
}

static inline void set_bits(char *bytes, int64_t at, size_t size, uint64_t bits) {
  if (size == 4)
    memcpy(bytes + 4 * at, &bits, 4);
  else if (size == 2)
    memcpy(bytes + 2 * at, &bits, 2);
  else
    memcpy(bytes + (size_t)at * size, &bits, size);
}

static inline double number_at(const hd_view_of_slot *view, int64_t at) {
  hd_dtype type = view->slot->memory->type;
  if (type == HD_F32) {
    float single;
    memcpy(&single, view->bytes + 4 * at, 4);
    return single;
  }
  hd_scalar value = hd_scalar_read(type, view->bytes, at);
  return hd_is_float(type) ? value.real : (double)value.integer;
}

hd_view_of_slot hd_dense_view(hd_context *cx, hd_dtype type, const hd_shape *shape, const int *order,
                              const void *bytes) {
  hd_memory *memory = hd_memory_create(cx, type, hd_shape_elements(shape), NULL);
  return (hd_view_of_slot){hd_slot_create(cx, memory, shape->dims, order, shape->rank), (char *)bytes};
}

void hd_copy_view(const hd_shape *shape, const hd_view_of_slot views[2]) {
  hd_dtype to = views[0].slot->memory->type, from = views[1].slot->memory->type;
  size_t size = hd_dtype_size(to);
  walk w = start_walk(shape, views);
  for (int64_t left = hd_shape_elements(shape); left > 0; left--, step(&w)) {
    if (to == from)
      set_bits(views[0].bytes, w.at[0], size, bits_at(views[1].bytes, w.at[1], size));
    else
      hd_scalar_write(to, views[0].bytes, w.at[0],
                      hd_scalar_cast(to, from, hd_scalar_read(from, views[1].bytes, w.at[1])));
  }
}

double hd_largest_magnitude(hd_dtype type, const void *data, int64_t elements, bool *out_is_finite) {
  hd_view_of_slot view = {&(hd_slot){.memory = &(hd_memory){.type = type}}, (char *)data};
  double largest = 0;
  bool is_finite = true;
  for (int64_t at = 0; at < elements; at++) {
    double magnitude = fabs(number_at(&view, at));
    if (!isfinite(magnitude))
      is_finite = false;
    else if (magnitude > largest)
      largest = magnitude;
  }
  if (out_is_finite) *out_is_finite = is_finite;
  return largest;
}

// ---- Filling ----

static inline uint32_t next_random(uint64_t *state) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (uint32_t)(*state >> 32);
}

void hd_fill_dense(hd_dtype type, int64_t elements, void *out, uint64_t seed, double lowest, double highest) {
  for (int64_t i = 0; i < elements; i++) {
    double unit = next_random(&seed) * 0x1p-32;
    hd_scalar value = hd_is_float(type) ? (hd_scalar){.real = lowest + (highest - lowest) * unit}
                                        : (hd_scalar){.integer = (int64_t)(unit * (type == HD_BOOL ? 2 : 4))};
    hd_scalar_write(type, out, i, value);
  }
}

void hd_fill_views(const hd_shape *shape, const hd_view_of_slot views[2], uint64_t seed, double lowest) {
  hd_dtype type = views[0].slot->memory->type;
  size_t size = hd_dtype_size(type);
  char palette[PALETTE * sizeof(uint64_t)];
  hd_fill_dense(type, PALETTE, palette, seed, lowest, 1);
  walk w = start_walk(shape, views);
  for (int64_t left = hd_shape_elements(shape); left > 0; left--, step(&w)) {
    uint64_t bits = bits_at(palette, next_random(&seed) >> 22, size);
    set_bits(views[0].bytes, w.at[0], size, bits);
    set_bits(views[1].bytes, w.at[1], size, bits);
  }
}

// Integers may be indices, which decide what is read, so they are real.
void hd_fill_weight(hd_context *cx, hd_func *contents, void *out) {
  int64_t elements = hd_domain_points(&contents->axes);
  if (!hd_is_float(contents->type) || elements <= WEIGHT_PERIOD) {
    hd_interpret(cx, contents, out);
    return;
  }
  size_t size = hd_dtype_size(contents->type), period = WEIGHT_PERIOD * size, total = (size_t)elements * size;
  hd_fill_dense(contents->type, WEIGHT_PERIOD, out, 1, -0.05, 0.05);
  for (size_t done = period; done < total; done += period)
    memcpy((char *)out + done, out, total - done < period ? total - done : period);
}

// ---- Comparing ----

double hd_kernel_tolerance(hd_dtype type, hd_precision precision) {
  if (type == HD_F64) return 1e-9;
  if (type == HD_BF16 || precision == HD_PRECISION_BF16) return 5e-2;
  return type == HD_F16 || precision != HD_PRECISION_F32 ? 1e-2 : 5e-4;
}

// The mean magnitude of the nonzero values in a sample. Unlike a mean square, one outlier hardly moves it.
static double typical_size(const hd_shape *shape, const hd_view_of_slot *view, bool *out_is_blind) {
  uint64_t seed = 1;
  double sum = 0;
  int finite = 0, nonzero = 0;
  for (int i = 0; i < SCALE_SAMPLES; i++) {
    int64_t at = view->slot->offset;
    for (int axis = 0; axis < shape->rank; axis++)
      at += next_random(&seed) % shape->dims[axis] * view->slot->strides[axis];
    double value = number_at(view, at);
    if (!isfinite(value)) continue;
    finite++;
    nonzero += value != 0;
    sum += fabs(value);
  }
  *out_is_blind = 4 * finite < 3 * SCALE_SAMPLES;
  return nonzero ? sum / nonzero : 0;
}

static double gap_between(double expected, double found) {
  if (isfinite(expected) && isfinite(found)) return fabs(found - expected);
  return expected == found || (isnan(expected) && isnan(found)) ? 0 : INFINITY;
}

hd_comparison hd_compare_real_views(const hd_shape *shape, const hd_view_of_slot views[2], double tolerance,
                                    double largest, double grain) {
  hd_comparison result = {.elements = hd_shape_elements(shape)};
  if (!result.elements) return result;
  hd_dtype type = views[0].slot->memory->type;
  size_t size = hd_dtype_size(type);
  bool is_float = hd_is_float(type);
  double typical = typical_size(shape, &views[0], &result.is_blind);
  // A sample may miss all of the few values that are not zero.
  double scale = typical > 0 ? fmax(typical, fmin(largest, MOST_SPREAD * typical)) : largest;
  walk w = start_walk(shape, views);
  for (int64_t left = result.elements; left > 0; left--, step(&w)) {
    if (bits_at(views[0].bytes, w.at[0], size) == bits_at(views[1].bytes, w.at[1], size)) continue;
    double expected = number_at(&views[0], w.at[0]), found = number_at(&views[1], w.at[1]);
    double gap = gap_between(expected, found);
    if (gap > result.gap) result.gap = gap;
    if (is_float && isfinite(gap) && (gap <= grain || gap <= tolerance * (fabs(expected) + scale))) continue;
    if (result.differing++) continue;
    result.expected = expected;
    result.found = found;
    result.at = w.at[0];
  }
  return result;
}

hd_comparison hd_compare_views(const hd_shape *shape, const hd_view_of_slot views[2], double tolerance) {
  return hd_compare_real_views(shape, views, tolerance, 0, 0);
}

const char *hd_comparison_print(hd_context *cx, hd_comparison comparison) {
  return hd_format(cx, "%lld of %lld values differ from the default's, such as %g for %g",
                   (long long)comparison.differing, (long long)comparison.elements, comparison.found,
                   comparison.expected);
}

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

double hd_median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
