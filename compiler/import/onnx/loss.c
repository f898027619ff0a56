// The two losses.
#include "compiler/import/onnx/node.h"

typedef enum { MEAN, SUM, NONE } reduction;

static hd_value *sum_all(hd_layer *layer, hd_value *x) {
  return hd_layer_apply(
      layer, "reduce_sum", HD_INPUTS(x),
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 0), hd_layer_integer(layer, "count", x->shape.rank)));
}

static hd_value *loss_of(hd_onnx_node *node, hd_value *log_probabilities) {
  hd_layer *layer = node->layer;
  hd_dtype type = log_probabilities->type, wide = hd_arithmetic_type(type);
  hd_value *x = hd_layer_cast(layer, log_probabilities, wide);
  hd_value *target = hd_layer_cast(layer, hd_onnx_integers_only(node, node->inputs[1]), HD_I64);
  int64_t index = hd_onnx_integer(node, "ignore_index", 0);
  hd_binding ignored = {"ignored", hd_constant_integers(node->cx, &index, hd_onnx_has(node, "ignore_index"))};

  hd_value *weights = hd_onnx_shaped(node, 2, &(hd_shape){1, {x->shape.dims[1]}}, wide, 1);
  weights = hd_layer_apply(layer, "target_weights", HD_INPUTS(weights, target), HD_ATTRIBUTES(ignored));
  hd_value *loss =
      hd_layer_apply(layer, "negative_log_likelihood", HD_INPUTS(x, target, weights), HD_ATTRIBUTES(ignored));
  reduction how = hd_onnx_choice(node, "reduction", HD_ONNX_CHOICES("mean", "sum", "none"));
  if (how != NONE) loss = sum_all(layer, loss);
  if (how == MEAN) loss = hd_layer_apply(layer, "div", HD_INPUTS(loss, sum_all(layer, weights)), NULL);
  return hd_layer_cast(layer, loss, type);
}

static hd_value *read_scores(hd_onnx_node *node) {
  hd_onnx_shape(node, 0, 2);
  return hd_onnx_floats_only(node, node->inputs[0]);
}

static hd_value *import_likelihood(hd_onnx_node *node) {
  return loss_of(node, read_scores(node));
}

static hd_value *import_cross_entropy(hd_onnx_node *node) {
  hd_value *x = hd_layer_apply(node->layer, "log_softmax", HD_INPUTS(read_scores(node)),
                               HD_ATTRIBUTES(hd_layer_integer(node->layer, "axis", 1)));
  if (hd_onnx_wants(node, 1)) node->outputs[1] = x;
  return loss_of(node, x);
}

const hd_onnx_operator hd_onnx_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", import_likelihood, 2, 3, NULL},
    {"SoftmaxCrossEntropyLoss", import_cross_entropy, 2, 3, NULL},
    {0},
};
