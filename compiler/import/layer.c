#include "compiler/import/layer.h"

#include "compiler/base/text.h"
#include "compiler/graph/counts.h"
#include "compiler/graph/formulas.h"
#include "compiler/import/size_arithmetic.h"
#include "compiler/ir/scalar.h"

#include <string.h>

// ---- Shapes ----

hd_shape hd_shape_filled(int rank, int64_t value) {
  hd_shape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) shape.dims[axis] = value;
  return shape;
}

hd_shape hd_shape_part(const hd_shape *shape, int first, int end) {
  hd_shape part = {0};
  for (int axis = first; axis < end; axis++) part.dims[part.rank++] = shape->dims[axis];
  return part;
}

hd_shape hd_shape_without_ones(const hd_shape *shape) {
  hd_shape rest = {0};
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] != 1) rest.dims[rest.rank++] = shape->dims[axis];
  return rest;
}

int64_t hd_shape_size(hd_context *cx, const hd_shape *shape) {
  return hd_size_product(cx, shape->dims, shape->rank);
}

bool hd_shape_require_same(hd_context *cx, const hd_shape *a, const hd_shape *b) {
  bool is_same = a->rank == b->rank;
  for (int axis = 0; is_same && axis < a->rank; axis++)
    is_same = hd_require_equal_sizes(cx, a->dims[axis], b->dims[axis]);
  return is_same;
}

void hd_shape_infer_extent(hd_context *cx, hd_shape *shape, int64_t elements) {
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] != -1) continue;
    shape->dims[axis] = 1;
    hd_shape_check(cx, shape);
    if (hd_shape_elements(shape))
      shape->dims[axis] = hd_size_apply(cx, HD_DIV, elements, hd_shape_size(cx, shape));
  }
}

void hd_shape_append(hd_context *cx, hd_shape *shape, int64_t extent) {
  if (shape->rank == HD_MAX_RANK)
    hd_raise(cx, HD_UNSUPPORTED, "a tensor may have %d axes at most", HD_MAX_RANK);
  shape->dims[shape->rank++] = extent;
}

bool hd_shape_same(const hd_shape *a, const hd_shape *b) {
  if (a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->dims[axis] != b->dims[axis]) return false;
  return true;
}

const char *hd_shape_text(hd_context *cx, const hd_shape *shape) {
  return hd_sizes_text(cx, shape->dims, shape->rank);
}

hd_shape hd_shape_broadcast(hd_context *cx, const hd_shape *a, const hd_shape *b) {
  hd_shape result = a->rank >= b->rank ? *a : *b;
  const hd_shape *shorter = a->rank >= b->rank ? b : a;
  for (int axis = 0; axis < shorter->rank; axis++) {
    if (!hd_broadcast_size(cx, &result.dims[result.rank - shorter->rank + axis], shorter->dims[axis]))
      hd_raise(cx, HD_INVALID, "shapes %s and %s do not broadcast", hd_shape_text(cx, a),
               hd_shape_text(cx, b));
  }
  return result;
}

void hd_shape_check(hd_context *cx, const hd_shape *shape) {
  hd_shape occupied = *shape; // an empty axis must not hide the size of the others
  for (int axis = 0; axis < shape->rank; axis++) {
    occupied.dims[axis] = hd_capacity(cx, shape->dims[axis]);
    if (occupied.dims[axis] < 0)
      hd_raise(cx, HD_INVALID, "shape %s has a negative extent", hd_shape_text(cx, shape));
    if (occupied.dims[axis] == 0) occupied.dims[axis] = 1;
  }
  if (hd_shape_elements(&occupied) > HD_MAX_ELEMENTS)
    hd_raise(cx, HD_UNSUPPORTED, "shape %s is too large: the limit is 2^40 elements",
             hd_shape_text(cx, shape));
}

hd_dtype hd_arithmetic_type(hd_dtype type) {
  return hd_is_half(type) ? HD_F32 : type;
}

// ---- Applying ops ----

static hd_value *empty(hd_layer *layer, hd_dtype type, const hd_shape *shape) {
  if (hd_any_is_live(layer->cx, shape->dims, shape->rank)) {
    hd_value *zero = hd_layer_scalar(layer, type, 0);
    hd_bindings to = {&(hd_binding){"shape", hd_constant_integers(layer->cx, shape->dims, shape->rank)}, 1,
                      1};
    return hd_graph_apply(layer->cx, layer->graph, layer->name, "expand", &zero, 1, &to).items[0];
  }
  return hd_value_constant(layer->cx, type, shape, hd_alloc(layer->cx, 0, 1));
}

hd_values hd_layer_apply_all(hd_layer *layer, const char *op, hd_value *const *inputs,
                             const hd_binding *attributes) {
  int count = 0;
  while (inputs[count]) count++;
  hd_bindings *bindings = HD_NEW(layer->cx, hd_bindings);
  for (; attributes && attributes->name; attributes++) HD_PUSH(layer->cx, *bindings, *attributes);

  hd_values results = hd_graph_apply(layer->cx, layer->graph, layer->name, op, inputs, count, bindings);
  HD_EACH (result, results) {
    hd_shape_check(layer->cx, &(*result)->shape);
    if (!hd_shape_elements(&(*result)->shape)) *result = empty(layer, (*result)->type, &(*result)->shape);
  }
  return results;
}

hd_value *hd_layer_apply(hd_layer *layer, const char *op, hd_value *const *inputs,
                         const hd_binding *attributes) {
  return hd_layer_apply_all(layer, op, inputs, attributes).items[0];
}

hd_binding hd_layer_integer(hd_layer *layer, const char *name, int64_t value) {
  return (hd_binding){name, hd_constant_integer(layer->cx, value)};
}

hd_binding hd_layer_list(hd_layer *layer, const char *name, const hd_shape *list) {
  return (hd_binding){name, hd_constant_integers(layer->cx, list->dims, list->rank)};
}

hd_binding hd_layer_real(hd_layer *layer, const char *name, double value) {
  return (hd_binding){name, hd_constant_real(layer->cx, value)};
}

hd_binding hd_layer_word(hd_layer *layer, const char *name, const char *word) {
  return (hd_binding){name, hd_constant_word(layer->cx, word)};
}

// ---- Constants ----

hd_value *hd_layer_scalar(hd_layer *layer, hd_dtype type, double value) {
  void *data = hd_alloc(layer->cx, 1, hd_dtype_size(type));
  hd_scalar_write(type, data, 0, hd_scalar_cast(type, HD_F64, (hd_scalar){.real = value}));
  return hd_value_constant(layer->cx, type, &(hd_shape){0}, data);
}

hd_value *hd_layer_filled(hd_layer *layer, hd_dtype type, const hd_shape *shape, double value) {
  return hd_layer_expand(layer, hd_layer_scalar(layer, type, value), shape);
}

hd_value *hd_layer_integers(hd_layer *layer, const hd_shape *shape, const int64_t *values) {
  int count = (int)hd_shape_elements(shape);
  if (hd_any_is_live(layer->cx, values, count)) {
    hd_binding list = {"values", hd_constant_integers(layer->cx, values, count)};
    return hd_layer_reshape(layer, hd_layer_apply(layer, "sizes", HD_INPUTS(NULL), HD_ATTRIBUTES(list)),
                            shape);
  }
  return hd_value_constant(layer->cx, HD_I64, shape,
                           HD_COPY(layer->cx, int64_t, values, hd_shape_elements(shape)));
}

bool hd_element_size(hd_context *cx, hd_value *integers, int64_t at, int64_t *out_size) {
  if (!integers->is_constant)
    return integers->formulas && hd_formula_size(cx, integers->formulas[at], out_size);
  *out_size = hd_scalar_read(integers->type, hd_value_data(cx, integers), at).integer;
  return true;
}

// ---- Shuffles and casts ----

hd_value *hd_layer_cast(hd_layer *layer, hd_value *x, hd_dtype type) {
  if (x->type == type) return x;
  return hd_layer_apply(layer, "cast_to", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_word(layer, "to", hd_dtype_name(type))));
}

hd_value *hd_layer_reshape(hd_layer *layer, hd_value *x, const hd_shape *shape) {
  if (hd_shape_same(&x->shape, shape)) return x;
  hd_shape_check(layer->cx, shape);
  if (!hd_require_equal_sizes(layer->cx, hd_shape_size(layer->cx, shape),
                              hd_shape_size(layer->cx, &x->shape)))
    hd_raise(layer->cx, HD_INVALID, "%s cannot be reshaped to %s", hd_shape_text(layer->cx, &x->shape),
             hd_shape_text(layer->cx, shape));
  if (!hd_shape_elements(shape)) return empty(layer, x->type, shape);
  if (x->is_constant && x->func->kind == HD_FUNC_DATA &&
      !hd_any_is_live(layer->cx, shape->dims, shape->rank)) // the same bytes serve
    return hd_value_constant(layer->cx, x->type, shape, x->func->data);
  return hd_layer_apply(layer, "reshape", HD_INPUTS(x), HD_ATTRIBUTES(hd_layer_list(layer, "shape", shape)));
}

hd_value *hd_layer_append_axes(hd_layer *layer, hd_value *x, int rank) {
  hd_shape shape = x->shape;
  while (shape.rank < rank) hd_shape_append(layer->cx, &shape, 1);
  return hd_layer_reshape(layer, x, &shape);
}

hd_value *hd_layer_expand(hd_layer *layer, hd_value *x, const hd_shape *shape) {
  if (hd_shape_same(&x->shape, shape)) return x;
  hd_shape_check(layer->cx, shape);
  return hd_layer_apply(layer, "expand", HD_INPUTS(x), HD_ATTRIBUTES(hd_layer_list(layer, "shape", shape)));
}

hd_value *hd_layer_transpose(hd_layer *layer, hd_value *x, const hd_shape *order) {
  hd_shape inverse = {.rank = order->rank};
  bool moves = false;
  for (int axis = 0; axis < order->rank; axis++) {
    inverse.dims[order->dims[axis]] = axis;
    moves |= order->dims[axis] != axis;
  }
  if (!moves) return x;
  return hd_layer_apply(
      layer, "transpose", HD_INPUTS(x),
      HD_ATTRIBUTES(hd_layer_list(layer, "order", order), hd_layer_list(layer, "inverse", &inverse)));
}

hd_value *hd_layer_move_axis(hd_layer *layer, hd_value *x, int from, int to) {
  hd_shape order = {.rank = x->shape.rank};
  for (int axis = 0, next = 0; axis < order.rank; axis++) {
    if (next == from) next++;
    order.dims[axis] = axis == to ? from : next++;
  }
  return hd_layer_transpose(layer, x, &order);
}

hd_value *hd_layer_slice(hd_layer *layer, hd_value *x, const hd_shape *shape, const hd_shape *start,
                         const hd_shape *step) {
  if (!hd_shape_elements(shape)) return empty(layer, x->type, shape);
  hd_shape ones = hd_shape_filled(shape->rank, 1);
  if (hd_shape_same(shape, &x->shape) && hd_shape_same(step, &ones)) return x;
  return hd_layer_apply(layer, "slice", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_list(layer, "shape", shape),
                                      hd_layer_list(layer, "start", start),
                                      hd_layer_list(layer, "step", step)));
}

hd_value *hd_layer_slice_axis(hd_layer *layer, hd_value *x, int axis, int64_t start, int64_t step,
                              int64_t count) {
  hd_shape shape = x->shape, starts = hd_shape_filled(shape.rank, 0), steps = hd_shape_filled(shape.rank, 1);
  shape.dims[axis] = count;
  starts.dims[axis] = start;
  steps.dims[axis] = step;
  return hd_layer_slice(layer, x, &shape, &starts, &steps);
}

// Balanced, so that an element of n parts is behind log n choices.
// A kernel reads each count in its sizes, so a sum of many becomes a count of its own.
static hd_value *with_few_counts(hd_layer *layer, hd_value *x, int axis) {
  enum { MOST_COUNTS = 4 };
  hd_context *cx = layer->cx;
  hd_expr size = hd_size_expr(cx, x->shape.dims[axis]);
  if (hd_counts_in(cx, size).count <= MOST_COUNTS) return x;
  hd_value *word = hd_graph_recall(layer->graph, size);
  if (!word) {
    int64_t count = hd_graph_new_count(cx, layer->name, size->lo, size->hi);
    hd_value *sum = hd_layer_integers(layer, &(hd_shape){0}, &x->shape.dims[axis]);
    word = hd_graph_set_count(cx, layer->graph, layer->name, count, NULL, sum);
    hd_graph_remember(cx, layer->graph, size, word);
  }
  hd_shape shape = x->shape;
  shape.dims[axis] = word->count;
  return hd_layer_apply(layer, "restate_shape", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_list(layer, "shape", &shape)));
}

static hd_value *concat_tree(hd_layer *layer, hd_value *const *parts, int count, int axis) {
  if (count == 1) return parts[0];
  hd_value *a = concat_tree(layer, parts, count / 2, axis);
  hd_value *b = concat_tree(layer, parts + count / 2, count - count / 2, axis);
  hd_value *both =
      hd_layer_apply(layer, "concat", HD_INPUTS(a, b), HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis)));
  return with_few_counts(layer, both, axis);
}

hd_value *hd_layer_concat(hd_layer *layer, hd_value *const *parts, int count, int axis) {
  hd_values filled = {0};
  const hd_value *first = parts[0];
  for (int at = 0; at < count; at++) {
    hd_shape others = parts[at]->shape;
    others.dims[axis] = first->shape.dims[axis];
    if (parts[at]->type != first->type || !hd_shape_require_same(layer->cx, &others, &first->shape))
      hd_raise(layer->cx, HD_INVALID, "%s%s and %s%s cannot be joined along axis %d",
               hd_dtype_name(first->type), hd_shape_text(layer->cx, &first->shape),
               hd_dtype_name(parts[at]->type), hd_shape_text(layer->cx, &parts[at]->shape), axis);
    if (parts[at]->shape.dims[axis]) HD_PUSH(layer->cx, filled, parts[at]);
  }
  return filled.count ? concat_tree(layer, filled.items, filled.count, axis) : parts[0];
}

// The slice that takes what `indices` name, or NULL unless they are known and evenly spaced.
static hd_value *gather_by_slice(hd_layer *layer, hd_value *x, hd_value *indices, int axis) {
  hd_context *cx = layer->cx;
  int64_t count = hd_shape_elements(&indices->shape), extent = x->shape.dims[axis], start = 0, step = 1,
          index;
  bool is_even = indices->is_constant || indices->formulas;
  for (int64_t at = 0; at < count; at++) {
    if (!hd_element_size(cx, indices, at, &index)) return NULL;
    if (hd_capacity(cx, index) < -hd_capacity(cx, extent) ||
        hd_least_size(cx, index) >= hd_capacity(cx, extent))
      hd_raise(cx, HD_INVALID, "index %s is out of range for axis %d of %s", hd_size_text(cx, index), axis,
               hd_shape_text(cx, &x->shape));
    index = hd_size_from_end(cx, index, extent);
    if (at == 0) start = index;
    if (at == 1) step = hd_size_subtract(cx, index, start);
    is_even = is_even && !hd_is_live(cx, step) && index == hd_size_add(cx, start, at * step);
  }
  return is_even ? hd_layer_slice_axis(layer, x, axis, start, step, count) : NULL;
}

static bool is_result_of(const hd_value *x, const char *op) {
  return x->producer && !x->variable && strcmp(hd_op_name(x->producer->op), op) == 0;
}

// Whether the indices count upward from a number that is not negative, as the positions of a live number of
// tokens do. Models make those as a range, or as the start of a constant list.
static bool counts_upward(hd_context *cx, const hd_value *indices, int64_t *out_first) {
  while (is_result_of(indices, "reshape")) indices = indices->producer->inputs.items[0];
  bool is_ramp = is_result_of(indices, "ramp");
  if (!is_ramp && !is_result_of(indices, "slice")) return false;
  const hd_node *node = indices->producer;
  hd_value *list = node->inputs.items[0];
  int64_t next;
  if (!list->is_constant || !hd_element_size(cx, list, 0, out_first) || *out_first < 0) return false;
  if (is_ramp) return hd_element_size(cx, node->inputs.items[1], 0, &next) && next == 1;
  const hd_constant *start = hd_bindings_find(&node->attributes, "start"),
                    *step = hd_bindings_find(&node->attributes, "step");
  if (!start || !step || hd_shape_without_ones(&list->shape).rank != 1) return false;
  for (int axis = 0; axis < list->shape.rank; axis++)
    if (start->integers[axis] != 0 || step->integers[axis] != 1) return false;
  for (int64_t at = 1; at < hd_shape_elements(&list->shape); at++)
    if (!hd_element_size(cx, list, at, &next) || next < 0 || next - at != *out_first) return false;
  return true;
}

hd_value *hd_layer_gather(hd_layer *layer, hd_value *x, hd_value *indices, int axis) {
  hd_shape shape = hd_shape_part(&x->shape, 0, axis);
  for (int at = 0; at < indices->shape.rank; at++)
    hd_shape_append(layer->cx, &shape, indices->shape.dims[at]);
  for (int at = axis + 1; at < x->shape.rank; at++) hd_shape_append(layer->cx, &shape, x->shape.dims[at]);

  int64_t first, count = hd_shape_size(layer->cx, &indices->shape);
  bool is_run = hd_is_live(layer->cx, count) && counts_upward(layer->cx, indices, &first) &&
                first <= hd_capacity(layer->cx, x->shape.dims[axis]) - hd_least_size(layer->cx, count);
  hd_value *slice = is_run ? hd_layer_slice_axis(layer, x, axis, first, 1, count)
                           : gather_by_slice(layer, x, indices, axis);
  if (slice) return hd_layer_reshape(layer, slice, &shape);
  return hd_layer_apply(layer, "gather", HD_INPUTS(x, indices),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis)));
}
