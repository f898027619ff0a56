// Operators that select elements by their values, so that the size of the result depends on data.
#include "compiler/import/host.h"
#include "compiler/import/onnx/node.h"
#include "compiler/ir/scalar.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static hd_value *on_host(hd_onnx_node *node, hd_host_op op, hd_value *const *inputs) {
  op.name = node->row->name;
  hd_values results = hd_layer_on_host(node->layer, op, inputs);
  for (int at = 1; at < node->output_count && at < results.count; at++) node->outputs[at] = results.items[at];
  return results.items[0];
}

static int64_t *integers_result(hd_host_call *call, int index, hd_shape shape) {
  return hd_host_result(call, index, HD_I64, &shape);
}

// ---- Slices along an axis ----

typedef struct {
  int64_t outer, extent, inner;
} split_shape;

static split_shape split_at(const hd_shape *shape, int axis) {
  hd_shape before = hd_shape_part(shape, 0, axis), after = hd_shape_part(shape, axis + 1, shape->rank);
  return (split_shape){hd_shape_elements(&before), shape->dims[axis], hd_shape_elements(&after)};
}

// Result 0 is input 0's slices at `places`.
static void take_slices(hd_host_call *call, int axis, const int64_t *places, int64_t count) {
  const hd_tensor *x = &call->inputs[0];
  hd_shape shape = x->shape;
  shape.dims[axis] = count;
  char *to = hd_host_result(call, 0, x->type, &shape);
  split_shape split = split_at(&x->shape, axis);
  size_t run = (size_t)split.inner * hd_dtype_size(x->type);
  for (int64_t outer = 0; run && count && outer < split.outer; outer++)
    for (int64_t at = 0; at < count; at++)
      to = mempcpy(to, (const char *)x->data + (size_t)(outer * split.extent + places[at]) * run, run);
}

// With no `axis` attribute, the input is flattened.
static hd_value *sliced_input(hd_onnx_node *node, int *out_axis) {
  hd_value *x = node->inputs[0];
  *out_axis = 0;
  if (!hd_onnx_has(node, "axis"))
    return hd_layer_reshape(node->layer, x, &(hd_shape){1, {hd_shape_elements(&x->shape)}});
  *out_axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), x->shape.rank);
  return x;
}

// The places of the true elements among the first `length`.
static int64_t *find_true(hd_context *cx, const uint8_t *flags, int64_t length, int64_t *out_count) {
  int64_t count = 0;
  for (int64_t at = 0; at < length; at++) count += flags[at] != 0;
  int64_t *places = HD_ARRAY(cx, int64_t, count), *next = places;
  for (int64_t at = 0; at < length; at++)
    if (flags[at]) *next++ = at;
  *out_count = count;
  return places;
}

// ---- NonZero and Compress ----

static void run_non_zero(hd_host_call *call) {
  const hd_tensor *flags = &call->inputs[0];
  int64_t count, *places = find_true(call->cx, flags->data, hd_shape_elements(&flags->shape), &count);
  int64_t *indices = integers_result(call, 0, (hd_shape){2, {flags->shape.rank, count}});
  for (int axis = flags->shape.rank - 1; axis >= 0; axis--) {
    for (int64_t at = 0; at < count; at++) {
      indices[axis * count + at] = places[at] % flags->shape.dims[axis];
      places[at] /= flags->shape.dims[axis];
    }
  }
}

// A scalar counts as a list of one, as in ONNX Runtime.
static hd_value *import_non_zero(hd_onnx_node *node) {
  hd_value *flags =
      hd_layer_append_axes(node->layer, hd_layer_cast(node->layer, node->inputs[0], HD_BOOL), 1);
  return on_host(node, (hd_host_op){.run = run_non_zero, .result_count = 1}, HD_INPUTS(flags));
}

static int64_t lesser(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static void run_compress(hd_host_call *call) {
  int axis = *(const int *)call->settings;
  const hd_tensor *flags = &call->inputs[1];
  int64_t length = lesser(hd_shape_elements(&flags->shape), call->inputs[0].shape.dims[axis]), count;
  const int64_t *places = find_true(call->cx, flags->data, length, &count);
  take_slices(call, axis, places, count);
}

static hd_value *import_compress(hd_onnx_node *node) {
  int axis;
  hd_value *x = sliced_input(node, &axis), *flags = hd_layer_cast(node->layer, node->inputs[1], HD_BOOL);
  if (!flags->is_constant)
    return on_host(node, (hd_host_op){NULL, run_compress, 1, &axis, sizeof axis}, HD_INPUTS(x, flags));
  int64_t length = lesser(hd_shape_elements(&flags->shape), x->shape.dims[axis]), count;
  const int64_t *places = find_true(node->cx, hd_value_data(node->cx, flags), length, &count);
  return hd_layer_gather(node->layer, x, hd_layer_integers(node->layer, &(hd_shape){1, {count}}, places),
                         axis);
}

// ---- Unique ----

typedef struct {
  int axis, is_sorted;
} unique_settings;

typedef struct {
  const hd_tensor *x;
  split_shape split;
} slices;

// NaNs are equal, and come last.
static int compare_elements(hd_dtype type, hd_scalar a, hd_scalar b) {
  if (type == HD_U64)
    return ((uint64_t)a.integer > (uint64_t)b.integer) - ((uint64_t)a.integer < (uint64_t)b.integer);
  if (!hd_is_float(type)) return (a.integer > b.integer) - (a.integer < b.integer);
  if (isnan(a.real) || isnan(b.real)) return !isnan(b.real) - !isnan(a.real);
  return (a.real > b.real) - (a.real < b.real);
}

static int compare_slices(const slices *of, int64_t a, int64_t b) {
  const hd_tensor *x = of->x;
  for (int64_t outer = 0; of->split.inner && outer < of->split.outer; outer++) {
    for (int64_t inner = 0; inner < of->split.inner; inner++) {
      int64_t first = outer * of->split.extent * of->split.inner + inner;
      int order = compare_elements(x->type, hd_scalar_read(x->type, x->data, first + a * of->split.inner),
                                   hd_scalar_read(x->type, x->data, first + b * of->split.inner));
      if (order) return order;
    }
  }
  return 0;
}

static int by_value_then_place(const void *left, const void *right, void *of) {
  int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
  int order = compare_slices(of, a, b);
  return order ? order : (a > b) - (a < b);
}

static void run_unique(hd_host_call *call) {
  const unique_settings *settings = call->settings;
  slices of = {&call->inputs[0], split_at(&call->inputs[0].shape, settings->axis)};
  int64_t length = of.split.extent, count = 0;
  int64_t *sorted = HD_ARRAY(call->cx, int64_t, length), *first_equal = HD_ARRAY(call->cx, int64_t, length);
  for (int64_t at = 0; at < length; at++) sorted[at] = at;
  qsort_r(sorted, (size_t)length, sizeof *sorted, by_value_then_place, &of);
  for (int64_t at = 0; at < length; at++) {
    bool is_new = !at || compare_slices(&of, sorted[at - 1], sorted[at]);
    first_equal[sorted[at]] = is_new ? sorted[at] : first_equal[sorted[at - 1]];
    count += is_new;
  }

  int64_t *firsts = integers_result(call, 1, (hd_shape){1, {count}});
  int64_t *inverse = integers_result(call, 2, (hd_shape){1, {length}});
  int64_t *counts = integers_result(call, 3, (hd_shape){1, {count}});
  for (int64_t at = 0, found = 0; at < length; at++) { // in either order, a first comes before its equals
    int64_t place = settings->is_sorted ? sorted[at] : at;
    if (first_equal[place] == place) {
      firsts[found] = place;
      counts[found] = 0;
      inverse[place] = found++;
    }
    inverse[place] = inverse[first_equal[place]];
    counts[inverse[place]]++;
  }
  take_slices(call, settings->axis, firsts, count);
}

static hd_value *import_unique(hd_onnx_node *node) {
  unique_settings settings = {.is_sorted = hd_onnx_integer(node, "sorted", 1) != 0};
  hd_value *x = sliced_input(node, &settings.axis);
  return on_host(node, (hd_host_op){NULL, run_unique, 4, &settings, sizeof settings}, HD_INPUTS(x));
}

// ---- NonMaxSuppression ----

typedef struct {
  bool has_centres, has_least_score;
} suppression_settings;

enum { BOXES, SCORES, MOST_KEPT, MOST_OVERLAP, LEAST_SCORE };

typedef struct {
  float low[2], high[2], area;
} box;

typedef struct {
  float score;
  int64_t place;
} candidate;

static box read_box(const float *numbers, bool has_centre) {
  box b;
  for (int axis = 0; axis < 2; axis++) {
    float first = numbers[axis], second = numbers[axis + 2];
    b.low[axis] = has_centre ? first - second / 2 : first < second ? first : second;
    b.high[axis] = has_centre ? first + second / 2 : first < second ? second : first;
  }
  b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
  return b;
}

static bool overlaps(const box *a, const box *b, float most) {
  float shared = 1;
  for (int axis = 0; axis < 2; axis++) {
    float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
    float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
    if (high <= low) return false;
    shared *= high - low;
  }
  return a->area > 0 && b->area > 0 && shared / (a->area + b->area - shared) > most;
}

static int best_first(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  int order = (a->score < b->score) - (a->score > b->score);
  return order ? order : (a->place > b->place) - (a->place < b->place);
}

static int64_t rank_candidates(const hd_host_call *call, const float *scores, int64_t count, candidate *out) {
  const suppression_settings *settings = call->settings;
  float least = *(const float *)call->inputs[LEAST_SCORE].data;
  int64_t found = 0;
  for (int64_t at = 0; at < count; at++)
    if (settings->has_least_score ? scores[at] > least : !isnan(scores[at]))
      out[found++] = (candidate){scores[at], at};
  qsort(out, (size_t)found, sizeof *out, best_first);
  return found;
}

static void run_suppression(hd_host_call *call) {
  const suppression_settings *settings = call->settings;
  const hd_shape *shape = &call->inputs[SCORES].shape;
  const float *boxes = call->inputs[BOXES].data, *scores = call->inputs[SCORES].data;
  int64_t classes = shape->dims[1], count = shape->dims[2];
  int64_t most_kept = *(const int64_t *)call->inputs[MOST_KEPT].data;
  float most_overlap = *(const float *)call->inputs[MOST_OVERLAP].data;
  if (!(most_overlap >= 0 && most_overlap <= 1))
    hd_raise(call->cx, HD_INVALID, "its iou_threshold is %g, and must be from 0 to 1", most_overlap);

  candidate *candidates = HD_ARRAY(call->cx, candidate, count);
  box *kept = HD_ARRAY(call->cx, box, count);
  HD_VECTOR(int64_t) selected = {0};
  for (int64_t row = 0; count && row < shape->dims[0] * classes; row++) {
    int64_t batch = row / classes, found = rank_candidates(call, scores + row * count, count, candidates);
    for (int64_t at = 0, kept_count = 0; at < found && kept_count < most_kept; at++) {
      box next = read_box(boxes + (batch * count + candidates[at].place) * 4, settings->has_centres);
      int64_t other = 0;
      while (other < kept_count && !overlaps(&next, &kept[other], most_overlap)) other++;
      if (other < kept_count) continue;
      kept[kept_count++] = next;
      HD_PUSH(call->cx, selected, batch);
      HD_PUSH(call->cx, selected, row % classes);
      HD_PUSH(call->cx, selected, candidates[at].place);
    }
  }
  int64_t *result = integers_result(call, 0, (hd_shape){2, {selected.count / 3, 3}});
  if (selected.count) memcpy(result, selected.items, (size_t)selected.count * sizeof *result);
}

static hd_value *single_or_zero(hd_onnx_node *node, int at, hd_dtype type) {
  if (!hd_onnx_input(node, at)) return hd_layer_scalar(node->layer, type, 0);
  hd_onnx_single(node, at); // for its check: a reshape would cost a kernel
  return hd_layer_cast(node->layer, node->inputs[at], type);
}

static hd_value *import_suppression(hd_onnx_node *node) {
  const hd_shape *boxes = hd_onnx_ranked(node, BOXES, 3), *scores = hd_onnx_ranked(node, SCORES, 3);
  if (boxes->dims[0] != scores->dims[0] || boxes->dims[1] != scores->dims[2] || boxes->dims[2] != 4)
    hd_raise(node->cx, HD_INVALID,
             "its boxes are %s and its scores %s; they must be [batch, boxes, 4] and [batch, classes, boxes]",
             hd_shape_text(node->cx, boxes), hd_shape_text(node->cx, scores));
  suppression_settings settings = {hd_onnx_integer(node, "center_point_box", 0) != 0,
                                   hd_onnx_input(node, LEAST_SCORE) != NULL};
  return on_host(node, (hd_host_op){NULL, run_suppression, 1, &settings, sizeof settings},
                 HD_INPUTS(hd_layer_cast(node->layer, node->inputs[BOXES], HD_F32),
                           hd_layer_cast(node->layer, node->inputs[SCORES], HD_F32),
                           single_or_zero(node, MOST_KEPT, HD_I64),
                           single_or_zero(node, MOST_OVERLAP, HD_F32),
                           single_or_zero(node, LEAST_SCORE, HD_F32)));
}

const hd_onnx_operator hd_onnx_selection_operators[] = {
    {"Compress", import_compress, 2, 2, NULL},
    {"NonMaxSuppression", import_suppression, 2, 5, NULL},
    {"NonZero", import_non_zero, 1, 1, NULL},
    {"Unique", import_unique, 1, 1, NULL},
    {0},
};
