// Dense layers, convolutions and pooling.
#include "compiler/import/keras/call.h"

#include <string.h>

static hd_value *bias_for(const hd_keras_call *call, int64_t outputs) {
  if (!hd_keras_flag(call, "use_bias", true)) return NULL;
  return hd_keras_weights(call, "bias", &(hd_shape){1, {outputs}}, HD_SPREAD_OFFSET);
}

static hd_keras_tensor build_dense(hd_keras_call *call) {
  hd_value *x = hd_keras_in_order(call, hd_keras_input(call, 1));
  hd_shape shape = {2, {x->shape.dims[x->shape.rank - 1], hd_keras_integer(call, "units", -1)}};
  hd_value *kernel = hd_keras_weights(call, "kernel", &shape, hd_spread_for_sum(shape.dims[0]));
  hd_value *y = hd_layer_apply(call->layer, "dense", HD_INPUTS(x, kernel), NULL),
           *bias = bias_for(call, shape.dims[1]);
  return hd_keras_activate(
      call, hd_keras_plain(bias ? hd_layer_apply(call->layer, "add", HD_INPUTS(y, bias), NULL) : y));
}

// ---- Windows ----

static bool has_padding(const hd_keras_call *call, const char *kind) {
  return strcmp(hd_keras_word(call, "padding", "valid"), kind) == 0;
}

static hd_window read_window(const hd_keras_call *call, const hd_value *x, const char *size_key) {
  int rank = x->shape.rank - 2;
  bool is_pool = strcmp(size_key, "pool_size") == 0;
  hd_window window = {
      .size = hd_keras_list(call, size_key, rank, 0),
      .stride =
          hd_keras_list(call, is_pool && !hd_keras_setting(call, "strides") ? size_key : "strides", rank, 1),
      .dilation = hd_keras_list(call, "dilation_rate", rank, 1),
      .before = hd_shape_filled(rank, 0),
      .after = hd_shape_filled(rank, 0)};
  hd_window_check(call->cx, &window);
  if (has_padding(call, "same"))
    hd_window_pad_same(call->cx, &window, x);
  else if (has_padding(call, "causal"))
    window.before.dims[0] = hd_window_span(&window, 0) - 1;
  else if (!has_padding(call, "valid"))
    hd_raise(call->cx, HD_UNSUPPORTED, "padding '%s' is not supported", hd_keras_word(call, "padding", ""));
  return window;
}

// `extra` is the op's attribute beside those of the window.
static hd_value *slide(const hd_keras_call *call, const char *op, hd_value *const *inputs,
                       const hd_window *window, hd_binding extra) {
  hd_layer *layer = call->layer;
  return hd_layer_apply(layer, op, inputs,
                        HD_ATTRIBUTES(extra, hd_layer_list(layer, "stride", &window->stride),
                                      hd_layer_list(layer, "dilation", &window->dilation),
                                      hd_layer_list(layer, "before", &window->before),
                                      hd_layer_list(layer, "after", &window->after)));
}

// ---- Convolutions ----

// Keras stores the window's axes, and then these two.
static hd_value *read_kernel(const hd_keras_call *call, const char *role, hd_shape shape, int64_t first,
                             int64_t second, int64_t summed) {
  hd_shape_check(call->cx, &shape);
  hd_spread spread = hd_spread_for_sum(summed < INT32_MAX && hd_shape_elements(&shape) < INT32_MAX
                                           ? hd_shape_elements(&shape) * summed
                                           : INT32_MAX);
  hd_shape_append(call->cx, &shape, first);
  hd_shape_append(call->cx, &shape, second);
  return hd_keras_weights(call, role, &shape, spread);
}

// The ops take the last axis first, then the one before it, and then the window.
static hd_value *convolve(const hd_keras_call *call, const char *op, hd_value *x, hd_value *kernel,
                          const hd_window *window, int64_t groups) {
  hd_shape order = {kernel->shape.rank, {kernel->shape.rank - 1, kernel->shape.rank - 2}};
  for (int axis = 2; axis < order.rank; axis++) order.dims[axis] = axis - 2;
  return slide(call, op, HD_INPUTS(x, hd_layer_transpose(call->layer, kernel, &order)), window,
               hd_layer_integer(call->layer, "groups", groups));
}

static hd_keras_tensor finish(hd_keras_call *call, hd_value *y) {
  hd_value *bias = bias_for(call, y->shape.dims[1]);
  if (bias) y = hd_layer_apply(call->layer, "add_channels", HD_INPUTS(y, bias), NULL);
  return hd_keras_activate(call, hd_keras_image_result(call, y));
}

static hd_keras_tensor build_conv(hd_keras_call *call) {
  hd_value *x = hd_keras_image(call);
  hd_window window = read_window(call, x, "kernel_size");
  int64_t groups = hd_keras_integer(call, "groups", 1);
  if (groups < 1) hd_raise(call->cx, HD_INVALID, "'groups' must be positive");
  int64_t inputs = hd_size_divide(call->cx, x->shape.dims[1], groups);
  hd_value *kernel =
      read_kernel(call, "kernel", window.size, inputs, hd_keras_integer(call, "filters", -1), inputs);
  return finish(call, convolve(call, "conv", x, kernel, &window, groups));
}

// Keras 2 writes `groups` for all convolutions.
static void refuse_groups(const hd_keras_call *call) {
  if (hd_keras_integer(call, "groups", 1) != 1) hd_raise(call->cx, HD_UNSUPPORTED, "'groups' must be 1");
}

static hd_value *depthwise(const hd_keras_call *call) {
  refuse_groups(call);
  hd_value *x = hd_keras_image(call);
  hd_window window = read_window(call, x, "kernel_size");
  int64_t channels = x->shape.dims[1];
  hd_value *kernel = read_kernel(call, "depthwise kernel", window.size, channels,
                                 hd_keras_integer(call, "depth_multiplier", 1), 1);
  hd_shape joined = kernel->shape;
  joined.dims[joined.rank - 1] *= channels;
  joined.dims[joined.rank - 2] = 1;
  return convolve(call, "conv", x, hd_layer_reshape(call->layer, kernel, &joined), &window, channels);
}

static hd_keras_tensor build_depthwise(hd_keras_call *call) {
  return finish(call, depthwise(call));
}

static hd_keras_tensor build_separable(hd_keras_call *call) {
  hd_value *x = depthwise(call);
  hd_shape ones = hd_shape_filled(x->shape.rank - 2, 1), zeros = hd_shape_filled(ones.rank, 0);
  hd_value *kernel = read_kernel(call, "pointwise kernel", ones, x->shape.dims[1],
                                 hd_keras_integer(call, "filters", -1), x->shape.dims[1]);
  return finish(call, convolve(call, "conv", x, kernel, &(hd_window){ones, ones, ones, zeros, zeros}, 1));
}

// Keras works out the result's size, and the padding follows from it.
static hd_keras_tensor build_transposed(hd_keras_call *call) {
  refuse_groups(call);
  hd_value *x = hd_keras_image(call);
  hd_window window = read_window(call, x, "kernel_size");
  bool is_same = has_padding(call, "same");
  hd_shape tails = hd_keras_list(call, "output_padding", window.size.rank, 0);
  for (int axis = 0; axis < tails.rank; axis++) {
    int64_t stride = window.stride.dims[axis], span = hd_window_span(&window, axis);
    tails.dims[axis] += hd_keras_setting(call, "output_padding") ? (is_same ? span % 2 : span)
                        : is_same || stride > span               ? stride
                                                                 : span;
  }
  hd_window_cut_to(&window, &tails, is_same);
  hd_value *kernel = read_kernel(call, "kernel", window.size, hd_keras_integer(call, "filters", -1),
                                 x->shape.dims[1], x->shape.dims[1]);
  return finish(call, convolve(call, "conv_transpose", x, kernel, &window, 1));
}

// ---- Pooling ----

static hd_keras_tensor build_pool(hd_keras_call *call) {
  hd_value *x = hd_keras_image(call);
  hd_window window = read_window(call, x, "pool_size");
  return hd_keras_image_result(call, slide(call, call->row->op, HD_INPUTS(x), &window,
                                           hd_layer_list(call->layer, "window", &window.size)));
}

static hd_keras_tensor build_global_pool(hd_keras_call *call) {
  hd_layer *layer = call->layer;
  hd_value *x = hd_keras_image(call);
  const hd_binding *over =
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 2), hd_layer_integer(layer, "count", x->shape.rank - 2),
                    hd_layer_integer(layer, "keep", true));
  hd_value *y = hd_layer_apply(layer, call->row->op, HD_INPUTS(x),
                               strcmp(call->row->op, "reduce_max") == 0 ? over : NULL);
  return hd_keras_flag(call, "keepdims", false) ? hd_keras_image_result(call, y)
                                                : hd_keras_plain(hd_layer_flatten(layer, y));
}

const hd_keras_row hd_keras_window_layers[] = {
    {"AveragePooling#D", build_pool, "average_pool", HD_KERAS_NO_WEIGHTS},
    {"Conv#D", build_conv, NULL, HD_KERAS_KERNEL},
    {"Conv#DTranspose", build_transposed, NULL, HD_KERAS_KERNEL},
    {"Dense", build_dense, NULL, HD_KERAS_KERNEL},
    {"DepthwiseConv1D DepthwiseConv2D", build_depthwise, NULL, HD_KERAS_KERNEL},
    {"GlobalAveragePooling#D", build_global_pool, "global_average_pool", HD_KERAS_NO_WEIGHTS},
    {"GlobalMaxPooling#D", build_global_pool, "reduce_max", HD_KERAS_NO_WEIGHTS},
    {"MaxPooling#D", build_pool, "max_pool", HD_KERAS_NO_WEIGHTS},
    {"SeparableConv1D SeparableConv2D", build_separable, NULL, HD_KERAS_TWO_KERNELS},
    {0},
};
