// Layers that move values and compute none.
#include "compiler/import/caffe/node.h"

static hd_value *import_split(hd_caffe_node *node) {
  for (int at = 0; at < node->top_count; at++) node->tops[at] = node->bottoms[0];
  return node->bottoms[0];
}

// Concat and Slice had another name for their axis.
static int read_axis(hd_caffe_node *node, const char *old_name) {
  return hd_caffe_axis(node, hd_caffe_find(node->param, old_name) ? old_name : "axis", 1);
}

static hd_value *import_concat(hd_caffe_node *node) {
  return hd_layer_concat(node->layer, node->bottoms, node->bottom_count, read_axis(node, "concat_dim"));
}

static hd_value *import_slice(hd_caffe_node *node) {
  int axis = read_axis(node, "slice_dim"), points = hd_caffe_count(node->param, "slice_point"),
      next_point = 0;
  int64_t extent = node->bottoms[0]->shape.dims[axis], start = 0;
  hd_context *cx = node->cx;
  if (points ? points != node->top_count - 1 : !hd_require_multiple(cx, extent, node->top_count))
    hd_raise(cx, HD_INVALID, "an axis of %s cannot be cut into %d tops at %d slice points",
             hd_size_text(cx, extent), node->top_count, points);
  for (int at = 0; at < node->top_count; at++) {
    const hd_caffe_field *point = hd_caffe_next(node->param, "slice_point", &next_point);
    int64_t end = point    ? hd_caffe_as_integer(cx, point)
                  : points ? extent
                           : hd_size_add(cx, start, hd_size_divide(cx, extent, node->top_count));
    if (points && !(hd_require_at_most(cx, start, end) && hd_require_at_most(cx, end, extent)))
      hd_raise(cx, HD_INVALID, "the slice points must rise, and lie within the axis of %s",
               hd_size_text(cx, extent));
    node->tops[at] =
        hd_layer_slice_axis(node->layer, node->bottoms[0], axis, start, 1, hd_size_subtract(cx, end, start));
    start = end;
  }
  return node->tops[0];
}

// To the second bottom's extents, from `axis` on.
static hd_value *import_crop(hd_caffe_node *node) {
  hd_context *cx = node->cx;
  const hd_shape *input = &node->bottoms[0]->shape, *like = hd_caffe_shape(node, 1, input->rank);
  int first = hd_caffe_axis(node, "axis", 2);
  hd_shape offsets = hd_caffe_list(node->param, "offset");
  if (offsets.rank > 1 && offsets.rank != input->rank - first)
    hd_raise(cx, HD_INVALID, "it has %d offsets for %d axes", offsets.rank, input->rank - first);
  hd_shape shape = *input, start = hd_shape_filled(input->rank, 0), step = hd_shape_filled(input->rank, 1);
  for (int axis = first; axis < input->rank; axis++) {
    shape.dims[axis] = like->dims[axis];
    start.dims[axis] = offsets.dims[offsets.rank > 1 ? axis - first : 0];
    if (!hd_require_at_most(cx, hd_size_add(cx, start.dims[axis], shape.dims[axis]), input->dims[axis]))
      hd_raise(cx, HD_INVALID, "%s cannot be cropped to %s from an offset of %lld on axis %d",
               hd_shape_text(cx, input), hd_shape_text(cx, like), (long long)start.dims[axis], axis);
  }
  return hd_layer_slice(node->layer, node->bottoms[0], &shape, &start, &step);
}

static hd_value *import_flatten(hd_caffe_node *node) {
  int first = hd_caffe_axis(node, "axis", 1), last = hd_caffe_axis(node, "end_axis", -1);
  if (last < first) hd_raise(node->cx, HD_INVALID, "'end_axis' comes before 'axis'");
  return hd_caffe_flatten(node, node->bottoms[0], first, last + 1);
}

// The new extents replace `num_axes` axes from `axis` on. An extent of 0 keeps the old one in its place.
static hd_value *import_reshape(hd_caffe_node *node) {
  hd_context *cx = node->cx;
  const hd_shape *input = &node->bottoms[0]->shape;
  int64_t first = hd_caffe_integer(node->param, "axis", 0),
          count = hd_caffe_integer(node->param, "num_axes", -1);
  if (first < 0) first += input->rank + 1;
  int64_t end = count == -1 ? input->rank : first + count;
  if (first < 0 || end < first || end > input->rank)
    hd_raise(cx, HD_INVALID, "'axis' and 'num_axes' are out of range for a bottom of shape %s",
             hd_shape_text(cx, input));
  hd_shape asked = hd_caffe_list(hd_caffe_part(node->param, "shape"), "dim");
  hd_shape shape = hd_shape_part(input, 0, (int)first);
  for (int at = 0; at < asked.rank; at++)
    hd_shape_append(cx, &shape,
                    asked.dims[at] ? asked.dims[at]
                                   : hd_caffe_shape(node, 0, shape.rank + 1)->dims[shape.rank]);
  for (int64_t axis = end; axis < input->rank; axis++) hd_shape_append(cx, &shape, input->dims[axis]);
  hd_shape_infer_extent(cx, &shape, hd_shape_size(cx, input));
  return hd_layer_reshape(node->layer, node->bottoms[0], &shape);
}

// The axes that `order` leaves out follow it.
static hd_value *import_permute(hd_caffe_node *node) {
  int rank = node->bottoms[0]->shape.rank;
  hd_shape order = hd_caffe_list(node->param, "order");
  bool is_listed[HD_MAX_RANK] = {0};
  for (int at = 0; at < order.rank; at++) {
    if (order.dims[at] >= rank || is_listed[order.dims[at]])
      hd_raise(node->cx, HD_INVALID, "%s is no order of %d axes", hd_shape_text(node->cx, &order), rank);
    is_listed[order.dims[at]] = true;
  }
  for (int axis = 0; axis < rank; axis++)
    if (!is_listed[axis]) hd_shape_append(node->cx, &order, axis);
  return hd_layer_transpose(node->layer, node->bottoms[0], &order);
}

static hd_value *import_tile(hd_caffe_node *node) {
  hd_shape repeats = hd_shape_filled(node->bottoms[0]->shape.rank, 1);
  int axis = hd_caffe_axis(node, "axis", 1);
  repeats.dims[axis] = hd_caffe_positive(node->param, "tiles", 0);
  return hd_layer_apply(node->layer, "tile", node->bottoms,
                        HD_ATTRIBUTES(hd_layer_list(node->layer, "repeats", &repeats)));
}

static hd_value *import_batch_reindex(hd_caffe_node *node) {
  hd_caffe_shape(node, 0, 1);
  return hd_layer_gather(node->layer, node->bottoms[0], hd_layer_cast(node->layer, node->bottoms[1], HD_I32),
                         0);
}

static hd_value *import_shuffle_channel(hd_caffe_node *node) {
  hd_binding groups = hd_layer_integer(node->layer, "groups", hd_caffe_positive(node->param, "group", 1));
  return hd_layer_apply(node->layer, "interleave_channels", node->bottoms, HD_ATTRIBUTES(groups));
}

const hd_caffe_layer_type hd_caffe_shape_layers[] = {
    {"BatchReindex", import_batch_reindex, 2, 2, NULL, NULL, false},
    {"Concat", import_concat, 1, HD_CAFFE_ANY_COUNT, "concat_param", NULL, false},
    {"Crop", import_crop, 2, 2, "crop_param", NULL, false},
    {"Flatten", import_flatten, 1, 1, "flatten_param", NULL, false},
    {"Permute", import_permute, 1, 1, "permute_param", NULL, false},
    {"Reshape", import_reshape, 1, 1, "reshape_param", NULL, false},
    {"ShuffleChannel", import_shuffle_channel, 1, 1, "shuffle_channel_param", NULL, false},
    {"Slice", import_slice, 1, 1, "slice_param", NULL, false},
    {"Split", import_split, 1, 1, NULL, NULL, false},
    {"Tile", import_tile, 1, 1, "tile_param", NULL, false},
    {0},
};
