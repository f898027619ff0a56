// Reductions and scans.
#include "compiler/import/onnx/node.h"

#include <string.h>

// Which axes a Reduce operator takes. ReduceSum's became an input in opset 13, and the others' in 18.
static void read_reduced_axes(hd_onnx_node *node, int rank, bool *out_is_reduced) {
  int since = strcmp(node->row->name, "ReduceSum") ? 18 : 13;
  hd_shape axes = hd_onnx_axes(node, hd_onnx_moved_integers(node, "axes", 1, since), rank);
  bool takes_all = !hd_onnx_integer(node, "noop_with_empty_axes", 0) && !axes.rank;
  for (int axis = 0; axis < rank; axis++) out_is_reduced[axis] = takes_all;
  for (int at = 0; at < axes.rank; at++) out_is_reduced[axes.dims[at]] = true;
}

static hd_value *reduce_run(hd_onnx_node *node, hd_value *x, int axis, int count, bool keep) {
  hd_layer *layer = node->layer;
  bool is_spatial = axis == 2 && count > 0 && axis + count == x->shape.rank;
  if (is_spatial && hd_is_float(x->type) && !strcmp(node->row->op, "reduce_mean"))
    return hd_layer_apply(layer, "global_average_pool", HD_INPUTS(x), NULL);
  return hd_layer_apply(layer, node->row->op, HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "count", count),
                                      hd_layer_integer(layer, "keep", keep)));
}

// The ops reduce neighbouring axes, so the others are first moved up to the first of them.
static hd_value *reduce(hd_onnx_node *node, hd_value *x) {
  hd_context *cx = node->cx;
  int rank = x->shape.rank, first = 0;
  bool keep = hd_onnx_integer(node, "keepdims", 1), is_reduced[HD_MAX_RANK];
  read_reduced_axes(node, rank, is_reduced);

  hd_shape order = {0}, shape = {0};
  for (; first < rank && !is_reduced[first]; first++) hd_shape_append(cx, &order, first);
  for (int axis = first; axis < rank; axis++)
    if (is_reduced[axis]) hd_shape_append(cx, &order, axis);
  int count = order.rank - first;
  for (int axis = first; axis < rank; axis++)
    if (!is_reduced[axis]) hd_shape_append(cx, &order, axis);
  for (int axis = 0; axis < rank; axis++)
    if (keep || !is_reduced[axis]) hd_shape_append(cx, &shape, is_reduced[axis] ? 1 : x->shape.dims[axis]);

  hd_value *y = reduce_run(node, hd_layer_transpose(node->layer, x, &order), first, count, keep);
  return hd_layer_reshape(node->layer, y, &shape);
}

// `x` is reduced as `type`, and the result has its own type again.
static hd_value *reduce_as(hd_onnx_node *node, hd_dtype type) {
  hd_value *x = node->inputs[0];
  return hd_layer_cast(node->layer, reduce(node, hd_layer_cast(node->layer, x, type)), x->type);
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

static hd_value *import_cumsum(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  hd_onnx_integers_only(node, node->inputs[1]);
  int axis = hd_onnx_axis(node, hd_onnx_known_scalar(node, 1).integers[0], x->shape.rank);
  bool exclusive = hd_onnx_integer(node, "exclusive", 0), reverse = hd_onnx_integer(node, "reverse", 0);
  if (!hd_shape_elements(&x->shape)) return x;
  return hd_layer_apply(layer, "cumulative_sum", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "exclusive", exclusive),
                                      hd_layer_integer(layer, "reverse", reverse)));
}

const hd_onnx_operator hd_onnx_reduce_operators[] = {
    {"ArgMax", import_arg_max, 1, 1, NULL},
    {"ArgMin", import_arg_min, 1, 1, NULL},
    {"CumSum", import_cumsum, 2, 2, NULL},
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
