// Operators that rearrange elements by a rule known at compile time.
#include "compiler/import/onnx/node.h"

// ---- The same elements, in the same order ----

// A 0 stands for the input's own extent. Where a live size is 0, that gives other numbers of elements, which
// the plan refuses, unless another axis can make the result empty too.
static void rule_out_zero(hd_context *cx, const hd_shape *asked, int axis, int64_t own) {
  int64_t size = asked->dims[axis];
  if (!hd_is_live(cx, size) || size == own) return;
  hd_expr test =
      hd_binary(cx, HD_OR, hd_size_compare(cx, HD_LT, 0, size), hd_size_compare(cx, HD_EQ, own, 0));
  for (int other = 0; other < asked->rank; other++)
    if (other != axis && hd_least_size(cx, asked->dims[other]) <= 0)
      hd_require_of_sizes(cx, test, hd_format(cx, "%s must not be 0 in a reshape", hd_size_text(cx, size)));
}

static hd_value *import_reshape(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  const hd_shape asked = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 1));
  bool keeps_zeros = hd_onnx_integer(node, "allowzero", 0);
  hd_shape shape = asked;
  int inferred = -1;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (!keeps_zeros && axis < x->shape.rank) {
      rule_out_zero(node->cx, &asked, axis, x->shape.dims[axis]);
      if (shape.dims[axis] == 0) shape.dims[axis] = x->shape.dims[axis];
    }
    if (shape.dims[axis] == -1 && inferred < 0) {
      inferred = axis;
      shape.dims[axis] = 1;
    }
  }
  hd_shape_check(node->cx, &shape);
  int64_t elements = hd_shape_size(node->cx, &x->shape), others = hd_shape_size(node->cx, &shape);
  if (inferred >= 0 && (!others || !hd_require_multiple(node->cx, elements, others)))
    hd_raise(node->cx, HD_INVALID, "%s cannot be reshaped to %s", hd_shape_text(node->cx, &x->shape),
             hd_shape_text(node->cx, &asked));
  if (inferred >= 0) shape.dims[inferred] = hd_size_apply(node->cx, HD_DIV, elements, others);
  return hd_layer_reshape(node->layer, x, &shape);
}

static hd_value *import_flatten(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  int rank = x->shape.rank;
  int64_t asked = hd_onnx_integer(node, "axis", 1);
  int axis = asked == rank ? rank : hd_onnx_axis(node, asked, rank);
  hd_shape rows = hd_shape_part(&x->shape, 0, axis), columns = hd_shape_part(&x->shape, axis, rank);
  return hd_layer_reshape(
      node->layer, x, &(hd_shape){2, {hd_shape_size(node->cx, &rows), hd_shape_size(node->cx, &columns)}});
}

static bool lists(const hd_shape *axes, int axis) {
  for (int at = 0; at < axes->rank; at++)
    if (axes->dims[at] == axis) return true;
  return false;
}

// An input's axis of 1 gets a plan of its own. A count is known too late for that.
static void assume_not_one(hd_context *cx, int64_t extent) {
  const char *why = "Squeeze names no axes, so its result has fewer of them where a size is 1";
  if (hd_least_size(cx, extent) > 1) return;
  if (hd_any_is_counted(cx, &extent, 1) || hd_capacity(cx, extent) <= 1 ||
      !hd_require_of_sizes(cx, hd_unary(cx, HD_NOT, hd_size_compare(cx, HD_EQ, extent, 1)), why))
    hd_fixed_size(cx, extent, why);
}

static hd_value *import_squeeze(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  hd_shape axes = hd_onnx_axes(node, hd_onnx_moved_integers(node, "axes", 1, 13), x->shape.rank), shape = {0};
  for (int axis = 0; axis < x->shape.rank; axis++) {
    int64_t extent = x->shape.dims[axis];
    if (!axes.rank && hd_is_live(node->cx, extent)) assume_not_one(node->cx, extent);
    if (lists(&axes, axis) && !hd_require_equal_sizes(node->cx, extent, 1))
      hd_raise(node->cx, HD_INVALID, "axis %d of %s does not have extent 1", axis,
               hd_shape_text(node->cx, &x->shape));
    if (axes.rank ? !lists(&axes, axis) : extent != 1) hd_shape_append(node->cx, &shape, extent);
  }
  return hd_layer_reshape(node->layer, x, &shape);
}

static hd_value *import_unsqueeze(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  hd_constant asked = hd_onnx_moved_integers(node, "axes", 1, 13);
  hd_shape shape = x->shape;
  for (int at = 0; at < asked.count; at++) hd_shape_append(node->cx, &shape, 1);
  hd_shape axes = hd_onnx_axes(node, asked, shape.rank);
  for (int axis = 0, next = 0; axis < shape.rank; axis++)
    shape.dims[axis] = lists(&axes, axis) ? 1 : x->shape.dims[next++];
  return hd_layer_reshape(node->layer, x, &shape);
}

// ---- Reordering and repeating ----

static void need_count(hd_onnx_node *node, const char *name, int count, int needed) {
  if (count != needed)
    hd_raise(node->cx, HD_INVALID, "'%s' has %d entries, and needs %d", name, count, needed);
}

static hd_value *import_transpose(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  int rank = x->shape.rank;
  hd_shape order = hd_onnx_axes(node, hd_onnx_integers(node, "perm"), rank);
  if (!order.rank)
    for (int axis = rank - 1; axis >= 0; axis--) hd_shape_append(node->cx, &order, axis);
  need_count(node, "perm", order.rank, rank);
  return hd_layer_transpose(node->layer, x, &order);
}

static hd_value *import_expand(hd_onnx_node *node) {
  hd_shape asked = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 1));
  hd_shape shape = hd_shape_broadcast(node->cx, &node->inputs[0]->shape, &asked);
  return hd_layer_expand(node->layer, node->inputs[0], &shape);
}

static hd_value *import_tile(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  hd_shape repeats = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 1));
  need_count(node, "repeats", repeats.rank, x->shape.rank);
  for (int axis = 0; axis < repeats.rank; axis++) hd_onnx_bounded(node, "repeats", repeats.dims[axis]);
  hd_shape once = hd_shape_filled(repeats.rank, 1);
  if (hd_shape_same(&repeats, &once)) return x;
  return hd_layer_apply(node->layer, "tile", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_list(node->layer, "repeats", &repeats)));
}

static hd_value *import_block_shuffle(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_onnx_need(node, "blocksize");
  int64_t block = hd_onnx_bounded(node, "blocksize", hd_onnx_integer(node, "blocksize", 0));
  bool channel_first = hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("DCR", "CRD"));
  if (block == 1) return node->inputs[0];
  return hd_layer_apply(layer, node->row->op, node->inputs,
                        HD_ATTRIBUTES(hd_layer_integer(layer, "block", block),
                                      hd_layer_integer(layer, "channel_first", channel_first)));
}

// ---- Joining and cutting ----

static hd_value *import_concat(hd_onnx_node *node) {
  hd_onnx_need(node, "axis");
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), node->inputs[0]->shape.rank);
  return hd_layer_concat(node->layer, node->inputs, node->input_count, axis);
}

static hd_value *import_split(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), x->shape.rank), parts = node->output_count;
  hd_constant sizes = hd_onnx_moved_sizes(node, "split", 1, 13);
  if (sizes.count) need_count(node, "split", sizes.count, parts);
  if (hd_onnx_integer(node, "num_outputs", parts) != parts)
    hd_raise(node->cx, HD_INVALID, "'num_outputs' is not %d, the number of its outputs", parts);

  hd_context *cx = node->cx;
  int64_t extent = x->shape.dims[axis], even = hd_size_ceil_divide(cx, extent, parts), start = 0;
  for (int part = 0; part < parts; part++) {
    bool is_last = part == parts - 1;
    int64_t left = hd_size_subtract(cx, extent, start);
    int64_t size = sizes.count ? sizes.integers[part] : is_last ? left : hd_size_min(cx, even, left);
    if (hd_capacity(cx, size) < 0 || hd_least_size(cx, size) > hd_capacity(cx, left) ||
        (is_last && !hd_require_equal_sizes(cx, size, left)))
      hd_raise(cx, HD_INVALID, "the sizes %s do not add up to %s, the extent of axis %d",
               hd_constant_print(cx, sizes), hd_size_text(cx, extent), axis);
    node->outputs[part] = hd_layer_slice_axis(node->layer, x, axis, start, 1, size);
    start = hd_size_add(cx, start, size);
  }
  return node->outputs[0];
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  if (value < low) value = low;
  return value > high ? high : value;
}

// The `axes` of an operator that takes `count` of them, and by default the first.
static hd_shape axes_or_first(hd_onnx_node *node, hd_constant asked, int count, int rank) {
  hd_shape axes = hd_onnx_axes(node, asked, rank);
  for (int axis = 0; !asked.count && axis < count; axis++)
    hd_shape_append(node->cx, &axes, hd_onnx_axis(node, axis, rank));
  return axes;
}

static hd_value *import_slice(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  int rank = x->shape.rank;
  hd_context *cx = node->cx;
  hd_constant starts = hd_onnx_moved_sizes(node, "starts", 1, 10),
              ends = hd_onnx_moved_sizes(node, "ends", 2, 10);
  hd_constant steps = hd_onnx_known_integers(node, 4);
  hd_shape axes = axes_or_first(node, hd_onnx_moved_integers(node, "axes", 3, 10), starts.count, rank);
  need_count(node, "ends", ends.count, starts.count);
  need_count(node, "axes", axes.rank, starts.count);
  if (steps.count) need_count(node, "steps", steps.count, starts.count);

  hd_shape shape = x->shape, first = hd_shape_filled(rank, 0), stride = hd_shape_filled(rank, 1);
  for (int at = 0; at < axes.rank; at++) {
    int64_t axis = axes.dims[at], extent = x->shape.dims[axis], start = starts.integers[at],
            end = ends.integers[at];
    int64_t step = steps.count ? clamp(steps.integers[at], -HD_MAX_ELEMENTS, HD_MAX_ELEMENTS) : 1;
    if (!step) hd_raise(node->cx, HD_INVALID, "a step is 0");
    // Going backward, the last element is the furthest start, and the end may be just before the first.
    int64_t last = step > 0 ? extent : hd_size_apply(cx, HD_SUB, extent, 1);
    start = hd_size_clamp_place(cx, start, extent, 0, last);
    end = hd_size_clamp_place(cx, end, extent, step > 0 ? 0 : -1, last);
    shape.dims[axis] = hd_size_of_slice(cx, start, end, step);
    first.dims[axis] = start;
    stride.dims[axis] = hd_capacity(cx, shape.dims[axis]) > 1 ? step : 1;
  }
  return hd_layer_slice(node->layer, x, &shape, &first, &stride);
}

// ---- Padding ----

static hd_value *pad_with_constant(hd_onnx_node *node, const hd_shape *before, const hd_shape *after) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0], *value = hd_onnx_input(node, 2);
  hd_binding attributes[4] = {hd_layer_list(layer, "before", before), hd_layer_list(layer, "after", after)};
  if (value && !hd_shape_elements(&value->shape)) value = NULL;
  if (value && !value->is_constant)
    return hd_layer_apply(layer, "pad_with", HD_INPUTS(x, hd_layer_reshape(layer, value, &(hd_shape){0})),
                          attributes);
  if (value)
    attributes[2] = (hd_binding){"value", hd_onnx_known_scalar(node, 2)};
  else if (node->opset < 11 && hd_onnx_real(node, "value", 0) != 0)
    attributes[2] = hd_layer_real(layer, "value", hd_onnx_real(node, "value", 0));
  return hd_layer_apply(layer, "pad", HD_INPUTS(x), attributes);
}

// Negative amounts cut first, and the padding is taken from what is left.
static hd_value *pad_from_data(hd_onnx_node *node, const char *op, hd_value *x, int axis, int64_t before,
                               int64_t after) {
  hd_layer *layer = node->layer;
  hd_context *cx = node->cx;
  int64_t cut_before = hd_size_min(cx, before, 0), cut_after = hd_size_min(cx, after, 0);
  int64_t count = hd_size_add(cx, x->shape.dims[axis], hd_size_add(cx, cut_before, cut_after));
  if (hd_capacity(cx, count) < 0) hd_raise(cx, HD_INVALID, "the pads cut more than axis %d has", axis);
  x = hd_layer_slice_axis(layer, x, axis, hd_size_subtract(cx, 0, cut_before), 1, count);
  if (hd_capacity(cx, before) <= 0 && hd_capacity(cx, after) <= 0) return x;
  return hd_layer_apply(layer, op, HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "before", hd_size_max(cx, before, 0)),
                                      hd_layer_integer(layer, "after", hd_size_max(cx, after, 0))));
}

static hd_value *import_pad(hd_onnx_node *node) {
  static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
  static const char *const ops[] = {NULL, "pad_reflect", "pad_edge", "pad_wrap"};
  hd_value *x = node->inputs[0];
  int rank = x->shape.rank;
  const char *op = ops[hd_onnx_choice(node, "mode", modes)];
  if (node->opset < 11) hd_onnx_ignore(node, "value"); // only constant padding reads it
  hd_constant pads = hd_onnx_moved_sizes(node, "pads", 1, 11);
  hd_shape axes = axes_or_first(node, hd_onnx_known_integers(node, 3), rank, rank);
  need_count(node, "pads", pads.count, 2 * axes.rank);

  hd_shape none = hd_shape_filled(rank, 0), before = none, after = none;
  for (int at = 0; at < axes.rank; at++) {
    before.dims[axes.dims[at]] = hd_onnx_bounded(node, "pads", pads.integers[at]);
    after.dims[axes.dims[at]] = hd_onnx_bounded(node, "pads", pads.integers[axes.rank + at]);
  }
  if (hd_shape_same(&before, &none) && hd_shape_same(&after, &none)) return x;
  if (!op) return pad_with_constant(node, &before, &after);
  for (int axis = 0; axis < rank; axis++)
    x = pad_from_data(node, op, x, axis, before.dims[axis], after.dims[axis]);
  return x;
}

// What does not divide evenly is cut from the end, or added there.
static hd_value *import_center_crop_pad(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  int rank = x->shape.rank;
  hd_shape asked = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 1));
  hd_shape axes = axes_or_first(node, hd_onnx_integers(node, "axes"), rank, rank);
  need_count(node, "shape", asked.rank, axes.rank);
  hd_shape_check(node->cx, &asked);
  hd_shape before = hd_shape_filled(rank, 0), after = before;
  for (int at = 0; at < axes.rank; at++) {
    int64_t axis = axes.dims[at], growth = hd_size_subtract(cx, asked.dims[at], x->shape.dims[axis]);
    before.dims[axis] =
        hd_size_by_sign(cx, growth, hd_size_ceil_divide(cx, growth, 2), hd_size_divide(cx, growth, 2));
    after.dims[axis] = hd_size_subtract(cx, growth, before.dims[axis]);
  }
  return hd_layer_apply(
      layer, "pad", HD_INPUTS(x),
      HD_ATTRIBUTES(hd_layer_list(layer, "before", &before), hd_layer_list(layer, "after", &after)));
}

const hd_onnx_operator hd_onnx_shape_operators[] = {
    {"CenterCropPad", import_center_crop_pad, 2, 2, NULL},
    {"Concat", import_concat, 1, HD_ONNX_ANY_COUNT, NULL},
    {"DepthToSpace", import_block_shuffle, 1, 1, "depth_to_space"},
    {"Expand", import_expand, 2, 2, NULL},
    {"Flatten", import_flatten, 1, 1, NULL},
    {"Pad", import_pad, 1, 4, NULL},
    {"Reshape", import_reshape, 2, 2, NULL},
    {"Slice", import_slice, 1, 5, NULL},
    {"SpaceToDepth", import_block_shuffle, 1, 1, "space_to_depth"},
    {"Split", import_split, 1, 2, NULL},
    {"Squeeze", import_squeeze, 1, 2, NULL},
    {"Tile", import_tile, 2, 2, NULL},
    {"Transpose", import_transpose, 1, 1, NULL},
    {"Unsqueeze", import_unsqueeze, 1, 2, NULL},
    {0},
};
