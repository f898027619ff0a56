// Activations, and arithmetic between blobs.
#include "compiler/import/caffe/node.h"

#include <math.h>

static hd_value *apply(hd_caffe_node *node, const char *op, const hd_binding *attributes) {
  return hd_layer_apply(node->layer, op, node->bottoms, attributes);
}

// ---- Activations ----

static hd_value *import_plain(hd_caffe_node *node) {
  return apply(node, node->row->op, NULL);
}

static hd_value *import_relu(hd_caffe_node *node) {
  if (hd_caffe_real(node->param, "negative_slope", 0) == 0) return apply(node, "relu", NULL);
  return apply(node, "leaky_relu", HD_ATTRIBUTES(hd_caffe_pass_real(node, "alpha", "negative_slope", 0)));
}

static hd_value *import_relu6(hd_caffe_node *node) {
  if (hd_caffe_real(node->param, "negative_slope", 0) != 0)
    hd_raise(node->cx, HD_UNSUPPORTED, "'negative_slope' is not supported");
  return apply(node, "clip",
               HD_ATTRIBUTES(hd_layer_real(node->layer, "low", 0), hd_layer_real(node->layer, "high", 6)));
}

static hd_value *import_clip(hd_caffe_node *node) {
  return apply(node, "clip",
               HD_ATTRIBUTES(hd_caffe_pass_real(node, "low", "min", -INFINITY),
                             hd_caffe_pass_real(node, "high", "max", INFINITY)));
}

static hd_value *import_elu(hd_caffe_node *node) {
  return apply(node, "elu", HD_ATTRIBUTES(hd_caffe_pass_real(node, "alpha", "alpha", 1)));
}

static hd_value *import_swish(hd_caffe_node *node) {
  return apply(node, "swish", HD_ATTRIBUTES(hd_caffe_pass_real(node, "alpha", "beta", 1)));
}

static hd_value *import_threshold(hd_caffe_node *node) {
  return apply(node, "exceeds", HD_ATTRIBUTES(hd_caffe_pass_real(node, "threshold", "threshold", 0)));
}

static hd_value *import_prelu(hd_caffe_node *node) {
  const hd_shape *input = hd_caffe_shape(node, 0, 2);
  hd_shape shape = {1, {hd_caffe_integer(node->param, "channel_shared", false) ? 1 : input->dims[1]}};
  hd_value *slope = hd_caffe_weights(node, &shape, "filler", (hd_spread){0.1, 0.3});
  slope = hd_layer_append_axes(node->layer, slope, input->rank - 1);
  return hd_layer_apply(node->layer, "prelu", HD_INPUTS(node->bottoms[0], slope), NULL);
}

// Caffe scales in training. The fork of Faster R-CNN can leave that to inference.
static hd_value *import_dropout(hd_caffe_node *node) {
  double ratio = hd_caffe_real(node->param, "dropout_ratio", 0.5);
  if (ratio != 0) hd_caffe_refuse_training(node);
  if (hd_caffe_integer(node->param, "scale_train", true)) return node->bottoms[0];
  return hd_caffe_times(node, node->bottoms[0], 1 - ratio);
}

// ---- Functions of scale * x + shift ----

static hd_value *scaled_and_shifted(hd_caffe_node *node) {
  hd_value *y = hd_caffe_times(node, node->bottoms[0], hd_caffe_real(node->param, "scale", 1));
  double shift = hd_caffe_real(node->param, "shift", 0);
  if (shift == 0) return y;
  return hd_layer_apply(node->layer, "add", HD_INPUTS(y, hd_layer_scalar(node->layer, HD_F32, shift)), NULL);
}

static hd_value *import_power(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  hd_value *y = scaled_and_shifted(node);
  double power = hd_caffe_real(node->param, "power", 1);
  if (power == 1) return y;
  const char *op = power == 2 ? "square" : power == 0.5 ? "sqrt" : power == -1 ? "reciprocal" : NULL;
  if (op) return hd_layer_apply(layer, op, HD_INPUTS(y), NULL);
  return hd_layer_apply(layer, "pow", HD_INPUTS(y, hd_layer_scalar(layer, HD_F32, power)), NULL);
}

// A base of -1 stands for e.
static double log_of_base(hd_caffe_node *node) {
  double base = hd_caffe_real(node->param, "base", -1);
  if (base != -1 && !(base > 0)) hd_raise(node->cx, HD_INVALID, "'base' must be positive, or -1 for e");
  return base == -1 ? 1 : log(base);
}

static hd_value *import_exp(hd_caffe_node *node) {
  hd_value *exponent = hd_caffe_times(node, scaled_and_shifted(node), log_of_base(node));
  return hd_layer_apply(node->layer, "exp", HD_INPUTS(exponent), NULL);
}

static hd_value *import_log(hd_caffe_node *node) {
  hd_value *natural = hd_layer_apply(node->layer, "log", HD_INPUTS(scaled_and_shifted(node)), NULL);
  return hd_caffe_times(node, natural, 1 / log_of_base(node));
}

// ---- Eltwise ----

static hd_value *import_eltwise(hd_caffe_node *node) {
  hd_context *cx = node->cx;
  bool is_product = hd_caffe_is(node->param, "operation", "PROD");
  bool is_maximum = hd_caffe_is(node->param, "operation", "MAX");
  int coefficients = hd_caffe_count(node->param, "coeff"), next_coefficient = 0;
  if (coefficients && (coefficients != node->bottom_count || is_product))
    hd_raise(cx, HD_INVALID, "'coeff' is for a sum, and is given once for each bottom");
  hd_value *y = NULL;
  for (hd_value **bottom = node->bottoms; *bottom; bottom++) {
    hd_value *x = *bottom;
    if (y && !hd_shape_require_same(cx, &x->shape, &y->shape))
      hd_raise(cx, HD_INVALID, "its bottoms differ in shape: %s and %s", hd_shape_text(cx, &y->shape),
               hd_shape_text(cx, &x->shape));
    if (coefficients && !is_maximum)
      x = hd_caffe_times(node, x,
                         hd_caffe_as_real(cx, hd_caffe_next(node->param, "coeff", &next_coefficient)));
    y = y ? hd_layer_apply(node->layer,
                           is_product   ? "mul"
                           : is_maximum ? "max"
                                        : "add",
                           HD_INPUTS(y, x), NULL)
          : x;
  }
  return y;
}

// ---- Scale and Bias ----

// The second bottom, or else weights. It covers the first bottom's axes from *out_axis on.
static hd_value *read_operand(hd_caffe_node *node, hd_spread spread, int *out_axis) {
  const hd_shape *input = &node->bottoms[0]->shape;
  hd_value *given = node->bottoms[1];
  int64_t count = given ? given->shape.rank : hd_caffe_integer(node->param, "num_axes", 1);
  int axis = *out_axis = count ? hd_caffe_axis(node, "axis", 1) : 0;
  if (count == -1) count = input->rank - axis;
  if (count < 0 || axis + count > input->rank)
    hd_raise(node->cx, HD_INVALID, "a bottom of shape %s has no %lld axes from axis %d on",
             hd_shape_text(node->cx, input), (long long)count, axis);
  hd_shape shape = hd_shape_part(input, axis, axis + (int)count);
  if (!given) return hd_caffe_weights(node, &shape, "filler", spread);
  for (int at = 0; at < shape.rank; at++)
    if (given->shape.dims[at] != 1 &&
        !hd_require_equal_sizes(node->cx, given->shape.dims[at], shape.dims[at]))
      hd_raise(node->cx, HD_INVALID, "its second bottom is %s, and must be %s",
               hd_shape_text(node->cx, &given->shape), hd_shape_text(node->cx, &shape));
  return given;
}

static hd_value *apply_from_axis(hd_caffe_node *node, const char *op, hd_value *x, hd_value *operand,
                                 int axis) {
  operand = hd_layer_append_axes(node->layer, operand, x->shape.rank - axis);
  return hd_layer_apply(node->layer, op, HD_INPUTS(x, operand), NULL);
}

static hd_value *import_bias(hd_caffe_node *node) {
  int axis;
  hd_value *bias = read_operand(node, HD_SPREAD_OFFSET, &axis);
  return apply_from_axis(node, "add", node->bottoms[0], bias, axis);
}

static hd_value *import_scale(hd_caffe_node *node) {
  int axis;
  hd_value *scale = read_operand(node, HD_SPREAD_FACTOR, &axis), *bias = NULL;
  if (hd_caffe_integer(node->param, "bias_term", false))
    bias = hd_caffe_weights(node, &scale->shape, "bias_filler", HD_SPREAD_OFFSET);
  if (node->bottom_count == 1 && axis == 1 &&
      scale->shape.rank == 1) { // as this op, it folds into a convolution
    if (!bias) bias = hd_layer_filled(node->layer, HD_F32, &scale->shape, 0);
    return hd_layer_apply(node->layer, "scale_channels", HD_INPUTS(node->bottoms[0], scale, bias), NULL);
  }
  hd_value *y = apply_from_axis(node, "mul", node->bottoms[0], scale, axis);
  return bias ? apply_from_axis(node, "add", y, bias, axis) : y;
}

const hd_caffe_layer_type hd_caffe_elementwise_layers[] = {
    {"AbsVal", import_plain, 1, 1, NULL, "abs", false},
    {"Bias", import_bias, 1, 2, "bias_param", NULL, true},
    {"BNLL", import_plain, 1, 1, NULL, "softplus", false},
    {"Clip", import_clip, 1, 1, "clip_param", NULL, false},
    {"Dropout", import_dropout, 1, 1, "dropout_param", NULL, false},
    {"Eltwise", import_eltwise, 2, HD_CAFFE_ANY_COUNT, "eltwise_param", NULL, false},
    {"ELU", import_elu, 1, 1, "elu_param", NULL, false},
    {"Exp", import_exp, 1, 1, "exp_param", NULL, false},
    {"Log", import_log, 1, 1, "log_param", NULL, false},
    {"Power", import_power, 1, 1, "power_param", NULL, false},
    {"PReLU", import_prelu, 1, 1, "prelu_param", NULL, true},
    {"ReLU", import_relu, 1, 1, "relu_param", NULL, false},
    {"ReLU6", import_relu6, 1, 1, "relu_param", NULL, false},
    {"Scale", import_scale, 1, 2, "scale_param", NULL, true},
    {"Sigmoid", import_plain, 1, 1, "sigmoid_param", "sigmoid", false},
    {"Swish", import_swish, 1, 1, "swish_param", NULL, false},
    {"TanH", import_plain, 1, 1, "tanh_param", "tanh", false},
    {"Threshold", import_threshold, 1, 1, "threshold_param", NULL, false},
    {0},
};
