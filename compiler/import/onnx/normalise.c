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
  if (!hd_shape_same(&statistic->shape, &expected))
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, and must be %s, a value for each channel",
             node->proto->input[at], hd_shape_text(node->cx, &statistic->shape),
             hd_shape_text(node->cx, &expected));
  return hd_layer_cast(node->layer, statistic, hd_arithmetic_type(node->inputs[0]->type));
}

static hd_value *import_batch_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = float_input(node);
  // Before opset 14, it is the further outputs that ask for training.
  bool has_statistics =
      node->output_count > 1 && *node->proto->output[1] && !hd_onnx_integer(node, "is_test", 0);
  if (hd_onnx_integer(node, "training_mode", 0) || has_statistics)
    hd_raise(node->cx, HD_UNSUPPORTED, "training_mode is not supported");
  if (!hd_onnx_integer(node, "spatial", 1) && node->inputs[1]->shape.rank > 1)
    hd_raise(node->cx, HD_UNSUPPORTED, "spatial = 0 is not supported");
  hd_onnx_ignore(node, "is_test");
  hd_onnx_ignore(node, "momentum");

  hd_value *gain = channel_statistic(node, 1), *bias = channel_statistic(node, 2);
  hd_value *mean = channel_statistic(node, 3), *variance = channel_statistic(node, 4);
  hd_value *scale =
      hd_layer_apply(layer, "batch_norm_scale", HD_INPUTS(gain, variance), HD_ATTRIBUTES(read_epsilon(node)));
  hd_value *shift = hd_layer_apply(layer, "batch_norm_shift", HD_INPUTS(bias, mean, scale), NULL);
  return hd_layer_apply(layer, "scale_channels", HD_INPUTS(x, scale, shift), NULL);
}

static hd_value *import_instance_norm(hd_onnx_node *node) {
  float_input(node);
  return hd_layer_apply(node->layer, "instance_norm", node->inputs, HD_ATTRIBUTES(read_epsilon(node)));
}

// The optional outputs. They are pruned if the model does not use them.
static void add_layer_statistics(hd_onnx_node *node, int axis) {
  hd_layer *layer = node->layer;
  hd_value *x = hd_layer_cast(layer, node->inputs[0], HD_F32);
  const hd_binding *over = HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                         hd_layer_integer(layer, "count", x->shape.rank - axis),
                                         hd_layer_integer(layer, "keep", true));
  node->outputs[1] = hd_layer_apply(layer, "reduce_mean", HD_INPUTS(x), over);
  if (node->output_count < 3) return;
  hd_value *centred = hd_layer_apply(layer, "sub", HD_INPUTS(x, node->outputs[1]), NULL);
  hd_value *squares = hd_layer_apply(layer, "square", HD_INPUTS(centred), NULL);
  hd_value *variance = hd_layer_apply(layer, "reduce_mean", HD_INPUTS(squares), over);
  node->outputs[2] =
      hd_layer_apply(layer, "batch_norm_scale", HD_INPUTS(hd_layer_scalar(layer, HD_F32, 1), variance),
                     HD_ATTRIBUTES(read_epsilon(node)));
}

// A scale or bias, broadcast to the normalised axes.
static hd_value *over_axes(hd_layer *layer, hd_value *value, const hd_shape *axes) {
  int leading = 0;
  while (value->shape.rank - leading > axes->rank && value->shape.dims[leading] == 1) leading++;
  hd_shape trimmed = hd_shape_part(&value->shape, leading, value->shape.rank);
  return hd_layer_expand(layer, hd_layer_reshape(layer, value, &trimmed), axes);
}

static hd_value *import_layer_norm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = float_input(node), *bias = hd_onnx_input(node, 2);
  if (hd_onnx_type(node->cx, hd_onnx_integer(node, "stash_type", 1)) != HD_F32)
    hd_raise(node->cx, HD_UNSUPPORTED, "a stash_type other than float is not supported");
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), x->shape.rank);
  hd_shape axes = hd_shape_part(&x->shape, axis, x->shape.rank);
  hd_value *scale = over_axes(layer, node->inputs[1], &axes);
  hd_value *shift = over_axes(layer, bias ? bias : hd_layer_scalar(layer, x->type, 0), &axes);
  if (node->output_count > 1) add_layer_statistics(node, axis);
  return hd_layer_apply(layer, "layer_norm", HD_INPUTS(x, scale, shift),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), read_epsilon(node)));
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
    {"InstanceNormalization", import_instance_norm, 3, 3, NULL},
    {"LRN", import_lrn, 1, 1, NULL},
    {"LayerNormalization", import_layer_norm, 2, 3, NULL},
    {"LogSoftmax", import_softmax, 1, 1, "log_softmax"},
    {"Softmax", import_softmax, 1, 1, "softmax"},
    {0},
};
