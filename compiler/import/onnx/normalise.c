// Softmax and the normalisations.
#include "compiler/import/onnx/node.h"

static hd_binding read_epsilon(hd_onnx_node *node) {
  return hd_layer_real(node->layer, "epsilon", hd_onnx_real(node, "epsilon", 1e-5));
}

static hd_value *float_input(hd_onnx_node *node) {
  return hd_onnx_floats_only(node, node->inputs[0]);
}

// Before opset 13, the operator spans every axis from `axis` on.
static hd_value *import_softmax(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int rank = node->inputs[0]->shape.rank;
  bool spans = node->opset < 13;
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", spans ? 1 : -1), rank);
  return hd_layer_apply(layer, node->row->op, HD_INPUTS(float_input(node)),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "count", spans ? rank - axis : 1)));
}

// A small variance would make the scale overflow a half, so statistics are combined in f32 at least.
static hd_value *channel_statistic(hd_onnx_node *node, int at) {
  hd_value *statistic = node->inputs[at];
  hd_shape expected = {1, {hd_onnx_shape(node, 0, 2)->dims[1]}};
  if (!hd_shape_require_same(node->cx, &statistic->shape, &expected))
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, and must be %s, a value for each channel",
             node->proto->input[at], hd_shape_text(node->cx, &statistic->shape),
             hd_shape_text(node->cx, &expected));
  return hd_layer_cast(node->layer, statistic, hd_arithmetic_type(node->inputs[0]->type));
}

typedef struct {
  hd_value *mean, *variance;
} moments;

// In f32 at least. The axes stay, with extent 1.
static moments moments_over(hd_layer *layer, hd_value *x, const hd_shape *axes) {
  x = hd_layer_cast(layer, x, hd_arithmetic_type(x->type));
  hd_value *mean = hd_onnx_reduce(layer, "reduce_mean", x, axes, true);
  hd_value *centred = hd_layer_apply(layer, "sub", HD_INPUTS(x, mean), NULL);
  hd_value *squares = hd_layer_apply(layer, "square", HD_INPUTS(centred), NULL);
  return (moments){mean, hd_onnx_reduce(layer, "reduce_mean", squares, axes, true)};
}

static hd_shape axes_from(int first, int rank) {
  hd_shape axes = {0};
  for (int axis = first; axis < rank; axis++) axes.dims[axes.rank++] = axis;
  return axes;
}

// The statistics of this batch. The further outputs are the `stored` ones, moved toward them.
static moments train_batch_norm(hd_onnx_node *node, moments stored) {
  hd_layer *layer = node->layer;
  hd_shape axes = axes_from(1, node->inputs[0]->shape.rank);
  axes.dims[0] = 0;
  moments own = moments_over(layer, node->inputs[0], &axes);
  own.mean = hd_layer_reshape(layer, own.mean, &stored.mean->shape);
  own.variance = hd_layer_reshape(layer, own.variance, &stored.mean->shape);
  hd_binding momentum = hd_layer_real(layer, "momentum", hd_onnx_real(node, "momentum", 0.9));
  for (int at = 1; at <= 2 && at < node->output_count; at++) {
    hd_value *old = at == 1 ? stored.mean : stored.variance, *new = at == 1 ? own.mean : own.variance;
    hd_value *moved = hd_layer_apply(layer, "moving_average", HD_INPUTS(old, new), HD_ATTRIBUTES(momentum));
    node->outputs[at] = hd_layer_cast(layer, moved, node->inputs[2 + at]->type);
  }
  return own;
}

static hd_value *import_batch_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = float_input(node);
  // Before opset 14, it is the further outputs that ask for training, unless `is_test` is given.
  bool has_statistics = !hd_onnx_integer(node, "is_test", !hd_onnx_wants(node, 1));
  if (!hd_onnx_integer(node, "spatial", 1) && node->inputs[1]->shape.rank > 1)
    hd_raise(node->cx, HD_UNSUPPORTED, "spatial = 0 is not supported");
  hd_onnx_ignore(node, "momentum");

  hd_value *gain = channel_statistic(node, 1), *bias = channel_statistic(node, 2);
  moments m = {channel_statistic(node, 3), channel_statistic(node, 4)};
  if (hd_onnx_integer(node, "training_mode", node->opset < 14 && has_statistics))
    m = train_batch_norm(node, m);
  hd_value *scale = hd_layer_apply(layer, "batch_norm_scale", HD_INPUTS(gain, m.variance),
                                   HD_ATTRIBUTES(read_epsilon(node)));
  hd_value *shift = hd_layer_apply(layer, "batch_norm_shift", HD_INPUTS(bias, m.mean, scale), NULL);
  return hd_layer_apply(layer, "scale_channels", HD_INPUTS(x, scale, shift), NULL);
}

static hd_value *import_instance_norm(hd_onnx_node *node) {
  float_input(node);
  return hd_layer_apply(node->layer, "instance_norm", node->inputs, HD_ATTRIBUTES(read_epsilon(node)));
}

// Statistics are taken in f32 at least, whatever the node asks for.
static hd_dtype read_stash_type(hd_onnx_node *node) {
  return hd_onnx_type_attribute(node, "stash_type", HD_F32);
}

// The optional outputs. They are pruned if the model does not use them.
static void add_layer_statistics(hd_onnx_node *node, int axis, hd_dtype type) {
  hd_layer *layer = node->layer;
  hd_shape axes = axes_from(axis, node->inputs[0]->shape.rank);
  moments m = moments_over(layer, node->inputs[0], &axes);
  node->outputs[1] = hd_layer_cast(layer, m.mean, type);
  if (node->output_count < 3) return;
  hd_value *gain = hd_layer_apply(layer, "batch_norm_scale",
                                  HD_INPUTS(hd_layer_scalar(layer, m.mean->type, 1), m.variance),
                                  HD_ATTRIBUTES(read_epsilon(node)));
  node->outputs[2] = hd_layer_cast(layer, gain, type);
}

// A scale or bias, broadcast to the normalised axes. NULL if it varies along others too.
static hd_value *over_axes(hd_layer *layer, hd_value *value, const hd_shape *axes) {
  int leading = 0;
  while (value->shape.rank - leading > axes->rank && value->shape.dims[leading] == 1) leading++;
  hd_shape trimmed = hd_shape_part(&value->shape, leading, value->shape.rank);
  return trimmed.rank > axes->rank ? NULL
                                   : hd_layer_expand(layer, hd_layer_reshape(layer, value, &trimmed), axes);
}

// Applies layer_norm, or with no `bias` rms_norm.
static hd_value *normalise_from(hd_onnx_node *node, hd_value *x, int axis, hd_value *scale, hd_value *bias) {
  hd_layer *layer = node->layer;
  hd_shape axes = hd_shape_part(&x->shape, axis, x->shape.rank);
  hd_value *gain = over_axes(layer, scale, &axes), *shift = bias ? over_axes(layer, bias, &axes) : NULL;
  if (gain && (shift || !bias))
    return hd_layer_apply(layer, bias ? "layer_norm" : "rms_norm", HD_INPUTS(x, gain, shift),
                          HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), read_epsilon(node)));
  hd_value *y = normalise_from(node, x, axis, hd_layer_scalar(layer, x->type, 1),
                               bias ? hd_layer_scalar(layer, x->type, 0) : NULL);
  y = hd_layer_apply(layer, "mul", HD_INPUTS(y, hd_layer_expand(layer, scale, &x->shape)), NULL);
  return bias ? hd_layer_apply(layer, "add", HD_INPUTS(y, hd_layer_expand(layer, bias, &x->shape)), NULL) : y;
}

static hd_value *import_layer_norm(hd_onnx_node *node) {
  hd_value *x = float_input(node), *bias = hd_onnx_input(node, 2);
  hd_dtype stash = read_stash_type(node);
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), x->shape.rank);
  if (node->output_count > 1) add_layer_statistics(node, axis, stash);
  return normalise_from(node, x, axis, node->inputs[1],
                        bias ? bias : hd_layer_scalar(node->layer, x->type, 0));
}

// The result has the scale's type.
static hd_value *import_rms_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = float_input(node), *scale = hd_onnx_floats_only(node, node->inputs[1]);
  read_stash_type(node);
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), x->shape.rank);
  if (x->type != scale->type) x = hd_layer_cast(layer, x, hd_arithmetic_type(scale->type));
  return hd_layer_cast(layer, normalise_from(node, x, axis, scale, NULL), scale->type);
}

// Before opset 21, the scale and bias have a value for each group.
static hd_value *import_group_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = float_input(node);
  read_stash_type(node);
  int64_t groups = hd_onnx_count(node, "num_groups", 0), channels = hd_onnx_shape(node, 0, 2)->dims[1];
  if (!hd_require_multiple(node->cx, channels, groups))
    hd_raise(node->cx, HD_INVALID, "%s channels do not divide into %lld groups",
             hd_size_text(node->cx, channels), (long long)groups);
  if (!hd_shape_elements(&x->shape)) return x;
  hd_shape group = hd_shape_part(&x->shape, 1, x->shape.rank);
  group.dims[0] = hd_size_divide(node->cx, channels, groups);
  hd_shape grouped = {3, {x->shape.dims[0], groups, hd_shape_size(node->cx, &group)}};
  hd_value *scale = hd_layer_filled(layer, x->type, &(hd_shape){1, {groups}}, 1);
  hd_value *shift = hd_layer_filled(layer, x->type, &scale->shape, 0);
  bool is_by_group = node->opset < 21 && hd_shape_same(&node->inputs[1]->shape, &scale->shape);
  if (is_by_group) scale = node->inputs[1], shift = node->inputs[2];
  hd_value *y =
      hd_layer_apply(layer, "instance_norm", HD_INPUTS(hd_layer_reshape(layer, x, &grouped), scale, shift),
                     HD_ATTRIBUTES(read_epsilon(node)));
  y = hd_layer_reshape(layer, y, &x->shape);
  if (is_by_group) return y;
  return hd_layer_apply(layer, "scale_channels",
                        HD_INPUTS(y, channel_statistic(node, 1), channel_statistic(node, 2)), NULL);
}

static hd_value *import_lp_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), float_input(node)->shape.rank);
  return hd_layer_apply(layer, "lp_normalise", node->inputs,
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "power", hd_onnx_integer(node, "p", 2))));
}

static hd_value *import_mean_variance_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = float_input(node);
  hd_constant listed = hd_onnx_has(node, "axes") ? hd_onnx_integers(node, "axes")
                                                 : hd_constant_integers(node->cx, (int64_t[]){0, 2, 3}, 3);
  hd_shape axes = listed.count ? hd_onnx_axes(node, listed, x->shape.rank) : axes_from(0, x->shape.rank);
  moments m = moments_over(layer, x, &axes);
  return hd_layer_apply(layer, "standardise", HD_INPUTS(x, m.mean, m.variance),
                        HD_ATTRIBUTES(hd_layer_real(layer, "epsilon", hd_onnx_real(node, "epsilon", 1e-9))));
}

static hd_value *import_lrn(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_onnx_need(node, "size");
  return hd_layer_apply(
      layer, "lrn", HD_INPUTS(float_input(node)),
      HD_ATTRIBUTES(
          hd_layer_integer(layer, "size", hd_onnx_bounded(node, "size", hd_onnx_integer(node, "size", 0))),
          hd_layer_real(layer, "alpha", hd_onnx_real(node, "alpha", 1e-4)),
          hd_layer_real(layer, "beta", hd_onnx_real(node, "beta", 0.75)),
          hd_layer_real(layer, "bias", hd_onnx_real(node, "bias", 1))));
}

const hd_onnx_operator hd_onnx_normalise_operators[] = {
    {"BatchNormalization", import_batch_norm, 5, 5, NULL},
    {"GroupNormalization", import_group_norm, 3, 3, NULL},
    {"InstanceNormalization", import_instance_norm, 3, 3, NULL},
    {"LRN", import_lrn, 1, 1, NULL},
    {"LayerNormalization", import_layer_norm, 2, 3, NULL},
    {"LogSoftmax", import_softmax, 1, 1, "log_softmax"},
    {"LpNormalization", import_lp_norm, 1, 1, NULL},
    {"MeanVarianceNormalization", import_mean_variance_norm, 1, 1, NULL},
    {"RMSNormalization", import_rms_norm, 2, 2, NULL},
    {"SimplifiedLayerNormalization", import_rms_norm, 2, 2, NULL},
    {"Softmax", import_softmax, 1, 1, "softmax"},
    {0},
};
