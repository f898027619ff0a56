// Normalisations and reductions: layers that take a statistic of a blob.
#include "compiler/import/caffe/node.h"

// ---- Normalisations ----

static hd_value *import_softmax(hd_caffe_node *node) {
  return hd_layer_apply(node->layer, "softmax", node->bottoms,
                        HD_ATTRIBUTES(hd_layer_integer(node->layer, "axis", hd_caffe_axis(node, "axis", 1))));
}

// The stored mean and variance are running sums, and the third blob is their weight.
static hd_value *import_batch_norm(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  hd_shape channels = {1, {hd_caffe_shape(node, 0, 2)->dims[1]}};
  hd_binding epsilon = hd_caffe_pass_real(node, "epsilon", "eps", 1e-5);
  hd_value *mean = hd_caffe_weights(node, &channels, NULL, HD_SPREAD_OFFSET);
  hd_value *variance = hd_caffe_weights(node, &channels, NULL, HD_SPREAD_VARIANCE);
  hd_value *weight = hd_caffe_weights(node, &(hd_shape){1, {1}}, NULL, (hd_spread){1, 1});
  if (!hd_caffe_integer(node->param, "use_global_stats", !node->is_training))
    return hd_layer_apply(layer, "standardise_batch", node->bottoms, HD_ATTRIBUTES(epsilon));
  mean = hd_layer_apply(layer, "ratio_or_zero", HD_INPUTS(mean, weight), NULL);
  variance = hd_layer_apply(layer, "ratio_or_zero", HD_INPUTS(variance, weight), NULL);
  hd_value *one = hd_layer_scalar(layer, HD_F32, 1), *zero = hd_layer_scalar(layer, HD_F32, 0);
  hd_value *scale =
      hd_layer_apply(layer, "batch_norm_scale", HD_INPUTS(one, variance), HD_ATTRIBUTES(epsilon));
  hd_value *shift = hd_layer_apply(layer, "batch_norm_shift", HD_INPUTS(zero, mean, scale), NULL);
  return hd_layer_apply(layer, "scale_channels", HD_INPUTS(node->bottoms[0], scale, shift), NULL);
}

// Within a channel, Caffe takes no notice of `k`.
static hd_value *import_lrn(hd_caffe_node *node) {
  int64_t size = hd_caffe_positive(node->param, "local_size", 5);
  if (size % 2 == 0) hd_raise(node->cx, HD_INVALID, "'local_size' must be odd");
  bool is_within = hd_caffe_is(node->param, "norm_region", "WITHIN_CHANNEL");
  return hd_layer_apply(
      node->layer, is_within ? "lrn_within_channels" : "lrn", node->bottoms,
      HD_ATTRIBUTES(hd_layer_integer(node->layer, "size", size),
                    hd_caffe_pass_real(node, "alpha", "alpha", 1),
                    hd_caffe_pass_real(node, "beta", "beta", 0.75),
                    is_within ? (hd_binding){0} : hd_caffe_pass_real(node, "bias", "k", 1)));
}

static hd_value *import_mvn(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  int axis = hd_caffe_integer(node->param, "across_channels", false) ? 1 : 2;
  hd_caffe_shape(node, 0, axis);
  return hd_layer_apply(
      layer, "standardise_samples", node->bottoms,
      HD_ATTRIBUTES(
          hd_layer_integer(layer, "axis", axis), hd_caffe_pass_real(node, "epsilon", "eps", 1e-9),
          hd_layer_integer(layer, "scales", hd_caffe_integer(node->param, "normalize_variance", true))));
}

// SSD's: to unit length over the channels, or over all of a sample, and then by a learnt scale.
static hd_value *import_normalize(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  const hd_shape *input = hd_caffe_shape(node, 0, 2);
  hd_shape shape = {1, {hd_caffe_integer(node->param, "channel_shared", true) ? 1 : input->dims[1]}};
  hd_value *scale = hd_caffe_weights(node, &shape, "scale_filler", HD_SPREAD_FACTOR);
  int count = hd_caffe_integer(node->param, "across_spatial", true) ? input->rank - 1 : 1;
  hd_value *unit = hd_layer_apply(layer, "to_unit_length", node->bottoms,
                                  HD_ATTRIBUTES(hd_layer_integer(layer, "count", count),
                                                hd_caffe_pass_real(node, "epsilon", "eps", 1e-10)));
  return hd_layer_apply(layer, "mul", HD_INPUTS(unit, hd_layer_append_axes(layer, scale, input->rank - 1)),
                        NULL);
}

// ---- Reductions ----

static hd_value *import_reduction(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  const char *op = hd_caffe_is(node->param, "operation", "ASUM")    ? "reduce_l1"
                   : hd_caffe_is(node->param, "operation", "SUMSQ") ? "reduce_sum_square"
                   : hd_caffe_is(node->param, "operation", "MEAN")  ? "reduce_mean"
                                                                    : "reduce_sum";
  int axis = hd_caffe_axis(node, "axis", 0);
  hd_value *y =
      hd_layer_apply(layer, op, node->bottoms,
                     HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                   hd_layer_integer(layer, "count", node->bottoms[0]->shape.rank - axis)));
  return hd_caffe_times(node, y, hd_caffe_real(node->param, "coeff", 1));
}

// With an axis it gives places or values. With none it gives [N, 1 or 2, top_k, 1...]: places, then values.
static hd_value *import_arg_max(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  int rank = hd_caffe_shape(node, 0, 1)->rank;
  bool has_axis = hd_caffe_find(node->param, "axis");
  bool gives_values = hd_caffe_integer(node->param, "out_max_val", false);
  hd_value *x = has_axis ? node->bottoms[0] : hd_caffe_flatten(node, node->bottoms[0], 1, rank);
  hd_binding axis = hd_layer_integer(layer, "axis", has_axis ? hd_caffe_axis(node, "axis", 0) : 1);
  hd_binding count = hd_layer_integer(layer, "count", hd_caffe_positive(node->param, "top_k", 1));
  hd_value *places = hd_layer_apply(layer, "places_of_largest", HD_INPUTS(x), HD_ATTRIBUTES(axis, count));
  hd_value *values = hd_layer_apply(layer, "values_at_places", HD_INPUTS(x, places), HD_ATTRIBUTES(axis));
  hd_value *parts[] = {hd_layer_cast(layer, places, HD_F32), values};
  if (has_axis) return parts[gives_values];
  hd_shape shape = {3, {x->shape.dims[0], 1 + gives_values, places->shape.dims[1]}};
  hd_value *y = hd_layer_reshape(layer, hd_layer_concat(layer, parts, 1 + gives_values, 1), &shape);
  return hd_layer_append_axes(layer, y, rank);
}

const hd_caffe_layer_type hd_caffe_statistic_layers[] = {
    {"ArgMax", import_arg_max, 1, 1, "argmax_param", NULL, false},
    {"BatchNorm", import_batch_norm, 1, 1, "batch_norm_param", NULL, true},
    {"LRN", import_lrn, 1, 1, "lrn_param", NULL, false},
    {"MVN", import_mvn, 1, 1, "mvn_param", NULL, false},
    {"Normalize", import_normalize, 1, 1, "norm_param", NULL, true},
    {"Reduction", import_reduction, 1, 1, "reduction_param", NULL, false},
    {"Softmax", import_softmax, 1, 1, "softmax_param", NULL, false},
    {0},
};
