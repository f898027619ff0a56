// Convolution, pooling and resizing: layers that work along the spatial axes.
#include "compiler/import/caffe/node.h"

#include "compiler/ir/scalar.h"

#include <float.h>
#include <string.h>

// Each list has an entry for each spatial axis.
typedef struct {
  hd_shape size, stride, pad;
} window;

// A setting that is given once, for each axis, or as STEM_h and STEM_w. With a negative fallback it must be
// given.
static hd_shape read_list(hd_caffe_node *node, const char *name, const char *stem, int rank,
                          int64_t fallback) {
  hd_context *cx = node->cx;
  const char *height = hd_format(cx, "%s_h", stem), *width = hd_format(cx, "%s_w", stem);
  hd_shape list = hd_caffe_list(node->param, name);
  if (hd_caffe_find(node->param, height) || hd_caffe_find(node->param, width)) {
    if (list.rank) hd_raise(cx, HD_INVALID, "give either '%s', or '%s' and '%s'", name, height, width);
    list = (hd_shape){
        2, {hd_caffe_integer(node->param, height, fallback), hd_caffe_integer(node->param, width, fallback)}};
  }
  if (list.rank <= 1) list = hd_shape_filled(rank, list.rank ? list.dims[0] : fallback);
  if (list.rank != rank)
    hd_raise(cx, HD_INVALID, "'%s' has %d entries, and the bottom has %d spatial axes", name, list.rank,
             rank);
  for (int axis = 0; axis < rank; axis++)
    if (list.dims[axis] < (fallback != 0)) hd_raise(cx, HD_INVALID, "'%s' is missing, or 0", name);
  return list;
}

static window read_window(hd_caffe_node *node, int rank) {
  return (window){read_list(node, "kernel_size", "kernel", rank, -1),
                  read_list(node, "stride", "stride", rank, 1), read_list(node, "pad", "pad", rank, 0)};
}

// ---- Convolution ----

static hd_value *read_filters(hd_caffe_node *node, const window *w, int64_t inputs, int64_t outputs,
                              int64_t groups) {
  if (inputs % groups || outputs % groups)
    hd_raise(node->cx, HD_INVALID, "%lld input and %lld output channels do not divide into %lld groups",
             (long long)inputs, (long long)outputs, (long long)groups);
  bool is_transposed = !strcmp(node->row->op, "conv_transpose");
  hd_shape shape = {2, {is_transposed ? inputs : outputs, (is_transposed ? outputs : inputs) / groups}};
  for (int axis = 0; axis < w->size.rank; axis++) hd_shape_append(node->cx, &shape, w->size.dims[axis]);
  hd_shape_check(node->cx, &shape);
  return hd_caffe_weights(node, &shape, "weight_filler",
                          hd_spread_for_sum(hd_shape_elements(&shape) / outputs));
}

// The axes before `axis` are all a batch. Each bottom gives a top, with the same weights.
static hd_value *convolve(hd_caffe_node *node, bool is_depthwise) {
  hd_layer *layer = node->layer;
  int axis = hd_caffe_axis(node, "axis", 1);
  const hd_shape *input = hd_caffe_shape(node, 0, axis + 2);
  int rank = input->rank - axis - 1;
  window w = read_window(node, rank);
  hd_shape dilation = read_list(node, "dilation", "dilation", rank, 1);
  int64_t channels = hd_fixed_size(node->cx, input->dims[axis], HD_WEIGHTS_ARE_FIXED);
  int64_t outputs = hd_caffe_positive(node->param, "num_output", 0);
  int64_t groups = is_depthwise && channels ? channels : hd_caffe_positive(node->param, "group", 1);
  hd_value *filters = read_filters(node, &w, channels, outputs, groups);
  hd_value *bias = hd_caffe_integer(node->param, "bias_term", true) ? hd_caffe_bias(node, outputs) : NULL;

  for (int at = 0; at < node->bottom_count && at < node->top_count; at++) {
    hd_shape shape = hd_shape_part(hd_caffe_shape(node, at, input->rank), 0, axis);
    hd_value *y = hd_layer_apply(
        layer, node->row->op, HD_INPUTS(hd_caffe_flatten(node, node->bottoms[at], 0, axis), filters),
        HD_ATTRIBUTES(hd_layer_list(layer, "stride", &w.stride), hd_layer_list(layer, "dilation", &dilation),
                      hd_layer_list(layer, "before", &w.pad), hd_layer_list(layer, "after", &w.pad),
                      hd_layer_integer(layer, "groups", groups)));
    if (bias) y = hd_layer_apply(layer, "add_channels", HD_INPUTS(y, bias), NULL);
    for (int k = 1; k < y->shape.rank; k++) hd_shape_append(node->cx, &shape, y->shape.dims[k]);
    node->tops[at] = hd_layer_reshape(layer, y, &shape);
  }
  return node->tops[0];
}

static hd_value *import_convolution(hd_caffe_node *node) {
  return convolve(node, false);
}

static hd_value *import_depthwise(hd_caffe_node *node) {
  return convolve(node, true);
}

// ---- Pooling ----

static bool averages(hd_caffe_node *node) {
  if (hd_caffe_is(node->param, "pool", "STOCHASTIC") && strcmp(node->row->name, "Pooling") != 0)
    hd_raise(node->cx, HD_UNSUPPORTED, "STOCHASTIC pooling is not supported here");
  return hd_caffe_is(node->param, "pool", "AVE");
}

// With no padding at all, Caffe's rounding keeps even a last window that starts past the input.
static hd_value *add_empty_windows(hd_caffe_node *node, hd_value *y, const window *w, double value) {
  hd_context *cx = node->cx;
  const hd_shape *input = &node->bottoms[0]->shape;
  hd_shape after = hd_shape_filled(input->rank, 0), none = after;
  for (int axis = 0; axis < w->size.rank; axis++) {
    if (w->pad.dims[axis]) return y;
    int64_t room = hd_size_subtract(cx, input->dims[axis + 2], w->size.dims[axis]);
    int64_t count = hd_size_add(cx, hd_size_ceil_divide(cx, room, w->stride.dims[axis]), 1);
    after.dims[axis + 2] = hd_size_subtract(cx, count, y->shape.dims[axis + 2]);
  }
  if (hd_shape_same(&after, &none)) return y;
  return hd_layer_apply(
      node->layer, "pad", HD_INPUTS(y),
      HD_ATTRIBUTES(hd_layer_list(node->layer, "after", &after), hd_layer_real(node->layer, "value", value)));
}

static hd_value *slide(hd_caffe_node *node, const char *op, hd_value *x, const window *w, bool rounds_up) {
  hd_layer *layer = node->layer;
  for (int axis = 0; axis < w->size.rank; axis++)
    if (w->pad.dims[axis] >= hd_capacity(node->cx, w->size.dims[axis]))
      hd_raise(node->cx, HD_INVALID, "the padding must be smaller than the kernel");
  bool is_average = !strcmp(op, "average_pool");
  hd_value *y = hd_layer_apply(
      layer, op, HD_INPUTS(x),
      HD_ATTRIBUTES(hd_layer_list(layer, "window", &w->size), hd_layer_list(layer, "stride", &w->stride),
                    hd_layer_list(layer, "before", &w->pad), hd_layer_list(layer, "after", &w->pad),
                    hd_layer_integer(layer, "ceil_mode", rounds_up),
                    is_average ? hd_layer_integer(layer, "count_padding", true) : (hd_binding){0}));
  return rounds_up ? add_empty_windows(node, y, w, is_average ? 0 : -FLT_MAX) : y;
}

static hd_value *pool(hd_caffe_node *node, const window *w, bool rounds_up) {
  hd_value *x = node->bottoms[0];
  if (averages(node)) return slide(node, "average_pool", x, w, rounds_up);
  if (!hd_caffe_is(node->param, "pool", "STOCHASTIC")) return slide(node, "max_pool", x, w, rounds_up);
  hd_caffe_refuse_training(node);
  // At inference, each value counts in proportion to itself.
  hd_value *squares = hd_layer_apply(node->layer, "square", HD_INPUTS(x), NULL);
  return hd_layer_apply(node->layer, "ratio_or_zero",
                        HD_INPUTS(slide(node, "average_pool", squares, w, rounds_up),
                                  slide(node, "average_pool", x, w, rounds_up)),
                        NULL);
}

static hd_value *import_pooling(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  const hd_shape *input = hd_caffe_shape(node, 0, 3);
  int rank = input->rank - 2;
  bool is_global = hd_caffe_integer(node->param, "global_pooling", false);
  if (is_global && averages(node))
    return hd_layer_apply(layer, "global_average_pool", HD_INPUTS(node->bottoms[0]), NULL);
  bool takes_maxima = !strcmp(hd_caffe_text(node->param, "pool", "MAX"), "MAX");
  if (is_global && takes_maxima && node->top_count == 1 && hd_any_is_live(node->cx, input->dims + 2, rank))
    return hd_layer_apply(layer, "reduce_max", HD_INPUTS(node->bottoms[0]),
                          HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 2),
                                        hd_layer_integer(layer, "count", rank),
                                        hd_layer_integer(layer, "keep", true)));
  window w = is_global ? (window){hd_shape_part(input, 2, input->rank), hd_shape_filled(rank, 1),
                                  hd_shape_filled(rank, 0)}
                       : read_window(node, rank);
  hd_value *y = pool(node, &w,
                     !hd_caffe_is(node->param, "round_mode", "FLOOR") &&
                         hd_caffe_integer(node->param, "ceil_mode", true));
  if (node->top_count > 1 && takes_maxima)
    node->tops[1] = hd_layer_apply(layer, "places_of_maxima", HD_INPUTS(node->bottoms[0], y),
                                   HD_ATTRIBUTES(hd_layer_list(layer, "window", &w.size),
                                                 hd_layer_list(layer, "stride", &w.stride),
                                                 hd_layer_list(layer, "before", &w.pad)));
  return y;
}

// Spatial pyramid pooling: 1, 2 x 2, 4 x 4 and more bins, one level after another.
static hd_value *import_spp(hd_caffe_node *node) {
  enum { MOST_LEVELS = 16 };
  const hd_shape *input = hd_caffe_shape(node, 0, 3);
  int64_t count = hd_caffe_positive(node->param, "pyramid_height", 0);
  if (count > MOST_LEVELS) hd_raise(node->cx, HD_UNSUPPORTED, "a pyramid has %d levels at most", MOST_LEVELS);
  hd_need_fixed_sizes(node->cx, input->dims + 2, input->rank - 2,
                      "the number of SPP's bins follows from the picture's size");
  hd_value *levels[MOST_LEVELS];
  for (int level = 0; level < count; level++) {
    window w = {0};
    for (int axis = 2; axis < input->rank; axis++) {
      int64_t bins = INT64_C(1) << level, size = hd_ceil_divide(input->dims[axis], bins);
      hd_shape_append(node->cx, &w.size, size);
      hd_shape_append(node->cx, &w.pad, (size * bins - input->dims[axis] + 1) / 2);
    }
    w.stride = w.size;
    hd_value *y = pool(node, &w, true);
    if (count == 1) return y;
    levels[level] = hd_caffe_flatten(node, y, 1, input->rank);
  }
  return hd_layer_concat(node->layer, levels, (int)count, 1);
}

// ---- Resizing, from forks ----

static hd_value *import_upsample(hd_caffe_node *node) {
  hd_shape factor =
      hd_shape_filled(hd_caffe_shape(node, 0, 3)->rank, hd_caffe_positive(node->param, "scale", 0));
  factor.dims[0] = factor.dims[1] = 1;
  return hd_layer_apply(node->layer, "upsample", node->bottoms,
                        HD_ATTRIBUTES(hd_layer_list(node->layer, "factor", &factor)));
}

static int64_t interp_extent(hd_caffe_node *node, const char *name, int64_t given, int axis) {
  if (node->bottom_count == 2) return hd_caffe_shape(node, 1, 4)->dims[axis];
  if (!hd_caffe_find(node->param, "shrink_factor") && !hd_caffe_find(node->param, "zoom_factor"))
    return hd_caffe_positive(node->param, name, 0);
  hd_shape steps = {2,
                    {hd_size_divide(node->cx, hd_size_subtract(node->cx, given, 1),
                                    hd_caffe_positive(node->param, "shrink_factor", 1)),
                     hd_caffe_positive(node->param, "zoom_factor", 1)}};
  hd_shape_check(node->cx, &steps);
  return hd_size_add(node->cx, hd_shape_size(node->cx, &steps), 1);
}

// DeepLab's bilinear resize. Its padding can only cut.
static hd_value *import_interp(hd_caffe_node *node) {
  hd_value *x = node->bottoms[0];
  int64_t first = -hd_caffe_integer(node->param, "pad_beg", 0),
          last = -hd_caffe_integer(node->param, "pad_end", 0);
  hd_shape size = {0};
  for (int axis = 2; axis < 4; axis++) {
    int64_t kept = hd_size_subtract(node->cx, hd_caffe_shape(node, 0, 4)->dims[axis], first + last);
    if (first < 0 || last < 0 || !hd_require_at_most(node->cx, 1, kept))
      hd_raise(node->cx, HD_INVALID, "pad_beg and pad_end must be 0 or less, and leave something");
    x = hd_layer_slice_axis(node->layer, x, axis, first, 1, kept);
    hd_shape_append(node->cx, &size, interp_extent(node, axis == 2 ? "height" : "width", kept, axis));
  }
  return hd_layer_apply(node->layer, "stretch_bilinear", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_list(node->layer, "size", &size)));
}

const hd_caffe_layer_type hd_caffe_window_layers[] = {
    {"Convolution", import_convolution, 1, HD_CAFFE_ANY_COUNT, "convolution_param", "conv", true},
    {"ConvolutionDepthwise", import_depthwise, 1, 1, "convolution_param", "conv", true},
    {"Deconvolution", import_convolution, 1, HD_CAFFE_ANY_COUNT, "convolution_param", "conv_transpose", true},
    {"DepthwiseConvolution", import_convolution, 1, 1, "convolution_param", "conv", true},
    {"Interp", import_interp, 1, 2, "interp_param", NULL, false},
    {"Pooling", import_pooling, 1, 1, "pooling_param", NULL, false},
    {"SPP", import_spp, 1, 1, "spp_param", NULL, false},
    {"Upsample", import_upsample, 1, 1, "upsample_param", NULL, false},
    {0},
};
