// Reductions and scans.
#include "compiler/import/onnx/node.h"

#include <string.h>

// ReduceSum's axes became an input in opset 13, and the others' in 18.
static hd_shape read_reduced_axes(hd_onnx_node *node, int rank) {
  int since = strcmp(node->row->name, "ReduceSum") ? 18 : 13;
  hd_shape axes = hd_onnx_axes(node, hd_onnx_moved_integers(node, "axes", 1, since), rank);
  if (hd_onnx_integer(node, "noop_with_empty_axes", 0) || axes.rank) return axes;
  while (axes.rank < rank) hd_shape_append(node->cx, &axes, axes.rank);
  return axes;
}

static hd_value *reduce_run(hd_layer *layer, const char *op, hd_value *x, int axis, int count, bool keep) {
  bool is_spatial = axis == 2 && count > 0 && axis + count == x->shape.rank;
  if (is_spatial && hd_is_float(x->type) && !strcmp(op, "reduce_mean"))
    return hd_layer_apply(layer, "global_average_pool", HD_INPUTS(x), NULL);
  return hd_layer_apply(layer, op, HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "count", count),
                                      hd_layer_integer(layer, "keep", keep)));
}

// The ops reduce neighbouring axes, so the others are first moved up to the first of them.
hd_value *hd_onnx_reduce(hd_layer *layer, const char *op, hd_value *x, const hd_shape *axes, bool keep) {
  hd_context *cx = layer->cx;
  int rank = x->shape.rank, first = 0;
  bool is_reduced[HD_MAX_RANK] = {0};
  for (int at = 0; at < axes->rank; at++) is_reduced[axes->dims[at]] = true;

  hd_shape order = {0}, shape = {0};
  for (; first < rank && !is_reduced[first]; first++) hd_shape_append(cx, &order, first);
  for (int axis = first; axis < rank; axis++)
    if (is_reduced[axis]) hd_shape_append(cx, &order, axis);
  for (int axis = first; axis < rank; axis++)
    if (!is_reduced[axis]) hd_shape_append(cx, &order, axis);
  for (int axis = 0; axis < rank; axis++)
    if (keep || !is_reduced[axis]) hd_shape_append(cx, &shape, is_reduced[axis] ? 1 : x->shape.dims[axis]);

  hd_value *y = reduce_run(layer, op, hd_layer_transpose(layer, x, &order), first, axes->rank, keep);
  return hd_layer_reshape(layer, y, &shape);
}

// `x` is reduced as `type`, and the result has its own type again.
static hd_value *reduce_as(hd_onnx_node *node, hd_dtype type) {
  hd_value *x = node->inputs[0];
  hd_shape axes = read_reduced_axes(node, x->shape.rank);
  hd_value *y = hd_onnx_reduce(node->layer, node->row->op, hd_layer_cast(node->layer, x, type), &axes,
                               hd_onnx_integer(node, "keepdims", 1));
  return hd_layer_cast(node->layer, y, x->type);
}

static hd_value *import_reduce(hd_onnx_node *node) {
  hd_dtype type = node->inputs[0]->type;
  return reduce_as(node, type == HD_BOOL ? HD_U8 : type);
}

// For reductions with a root or a logarithm in them.
static hd_value *import_real_reduce(hd_onnx_node *node) {
  hd_dtype type = node->inputs[0]->type;
  return reduce_as(node, hd_is_float(type) ? type : HD_F64);
}

static hd_value *arg_extreme(hd_onnx_node *node, bool smallest) {
  hd_layer *layer = node->layer;
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), node->inputs[0]->shape.rank);
  bool keep = hd_onnx_integer(node, "keepdims", 1), last = hd_onnx_integer(node, "select_last_index", 0);
  return hd_layer_apply(
      layer, "arg_extreme", node->inputs,
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), hd_layer_integer(layer, "keep", keep),
                    hd_layer_integer(layer, "smallest", smallest), hd_layer_integer(layer, "last", last)));
}

static hd_value *import_arg_max(hd_onnx_node *node) {
  return arg_extreme(node, false);
}

static hd_value *import_arg_min(hd_onnx_node *node) {
  return arg_extreme(node, true);
}

static hd_value *import_cumulative(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  int axis = hd_onnx_axis(node, hd_onnx_known_integer(node, 1, 0), x->shape.rank);
  bool exclusive = hd_onnx_integer(node, "exclusive", 0), reverse = hd_onnx_integer(node, "reverse", 0);
  if (!hd_shape_elements(&x->shape)) return x;
  return hd_layer_apply(layer, node->row->op, HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "exclusive", exclusive),
                                      hd_layer_integer(layer, "reverse", reverse)));
}

static hd_value *import_log_cumsum_exp(hd_onnx_node *node) {
  hd_value *x = hd_onnx_floats_only(node, node->inputs[0]);
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), x->shape.rank);
  if (!hd_shape_elements(&x->shape)) return x;
  return hd_layer_apply(node->layer, "cumulative_log_sum_exp", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(node->layer, "axis", axis)));
}

const hd_onnx_operator hd_onnx_reduce_operators[] = {
    {"ArgMax", import_arg_max, 1, 1, NULL},
    {"ArgMin", import_arg_min, 1, 1, NULL},
    {"CumProd", import_cumulative, 2, 2, "cumulative_product"},
    {"CumSum", import_cumulative, 2, 2, "cumulative_sum"},
    {"LogCumSumExp", import_log_cumsum_exp, 1, 1, NULL},
    {"ReduceL1", import_reduce, 1, 2, "reduce_l1"},
    {"ReduceL2", import_real_reduce, 1, 2, "reduce_l2"},
    {"ReduceLogSum", import_real_reduce, 1, 2, "reduce_log_sum"},
    {"ReduceLogSumExp", import_real_reduce, 1, 2, "reduce_log_sum_exp"},
    {"ReduceMax", import_reduce, 1, 2, "reduce_max"},
    {"ReduceMean", import_reduce, 1, 2, "reduce_mean"},
    {"ReduceMin", import_reduce, 1, 2, "reduce_min"},
    {"ReduceProd", import_reduce, 1, 2, "reduce_product"},
    {"ReduceSum", import_reduce, 1, 2, "reduce_sum"},
    {"ReduceSumSquare", import_reduce, 1, 2, "reduce_sum_square"},
    {0},
};
