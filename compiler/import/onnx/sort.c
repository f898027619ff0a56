// Operators that pick the largest elements.
#include "compiler/import/onnx/node.h"

static int64_t smaller(int64_t a, int64_t b) {
  return a < b ? a : b;
}

// Where the `count` largest of each row of `keys` are, as [rows, 1, count].
static hd_value *find_largest(hd_layer *layer, hd_value *keys, int64_t count) {
  enum { RUN = 128 }; // ranking costs this many steps an element, and each merge a kernel
  int64_t length = smaller(keys->shape.dims[1], RUN);
  hd_value *runs = hd_layer_apply(layer, "rank_runs", HD_INPUTS(keys),
                                  HD_ATTRIBUTES(hd_layer_integer(layer, "length", length),
                                                hd_layer_integer(layer, "count", smaller(count, length))));
  while (runs->shape.dims[1] > 1)
    runs = hd_layer_apply(
        layer, "merge_runs", HD_INPUTS(keys, runs),
        HD_ATTRIBUTES(hd_layer_integer(layer, "count", smaller(count, 2 * runs->shape.dims[2]))));
  return runs;
}

static hd_value *import_top_k(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), x->shape.rank), last = x->shape.rank - 1;
  int64_t extent = x->shape.dims[axis];
  int64_t count = node->opset < 10 ? hd_onnx_integer(node, "k", -1) : hd_onnx_known_integer(node, 1, -1);
  if (count < 0 || count > extent)
    hd_raise(node->cx, HD_INVALID, "k must be from 0 to %lld, the extent of axis %d", (long long)extent,
             axis);
  if (extent > INT32_MAX / 2) hd_raise(node->cx, HD_UNSUPPORTED, "axis %d is longer than 2^30", axis);
  bool smallest = !hd_onnx_integer(node, "largest", 1);
  hd_onnx_ignore(node, "sorted"); // the results always are

  hd_value *rows =
      hd_layer_move_axis(layer, hd_layer_cast(layer, x, hd_arithmetic_type(x->type)), axis, last);
  hd_shape shape = rows->shape;
  shape.dims[last] = count;
  hd_value *at = hd_layer_filled(layer, HD_I32, &shape, 0);
  if (hd_shape_elements(&shape)) {
    rows = hd_layer_reshape(layer, rows, &(hd_shape){2, {hd_shape_elements(&shape) / count, extent}});
    hd_value *keys = hd_layer_apply(layer, "sort_key", HD_INPUTS(rows),
                                    HD_ATTRIBUTES(hd_layer_integer(layer, "smallest", smallest)));
    at = hd_layer_reshape(layer, find_largest(layer, keys, count), &shape);
  }
  at = hd_layer_move_axis(layer, at, last, axis);
  if (hd_onnx_wants(node, 1)) node->outputs[1] = hd_layer_cast(layer, at, HD_I64);
  return hd_layer_apply(layer, "gather_elements", HD_INPUTS(x, at),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis)));
}

// Before opset 13, the operator spans every axis from `axis` on.
static hd_value *import_hardmax(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = hd_onnx_floats_only(node, node->inputs[0]);
  bool spans = node->opset < 13;
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", spans ? 1 : -1), x->shape.rank);
  if (!hd_shape_elements(&x->shape)) return x;
  hd_shape shape = x->shape;
  for (; spans && shape.rank > axis + 1; shape.rank--) shape.dims[axis] *= shape.dims[shape.rank - 1];

  hd_binding along = hd_layer_integer(layer, "axis", axis);
  hd_value *at = hd_layer_apply(layer, "arg_extreme", HD_INPUTS(hd_layer_reshape(layer, x, &shape)),
                                HD_ATTRIBUTES(along));
  hd_value *values =
      hd_layer_cast(layer, hd_layer_integers(layer, &(hd_shape){1, {2}}, (int64_t[]){0, 1}), x->type);
  hd_value *y = hd_layer_apply(layer, "one_hot", HD_INPUTS(at, values),
                               HD_ATTRIBUTES(along, hd_layer_integer(layer, "depth", shape.dims[axis])));
  return hd_layer_reshape(layer, y, &x->shape);
}

const hd_onnx_operator hd_onnx_sort_operators[] = {
    {"Hardmax", import_hardmax, 1, 1, NULL},
    {"TopK", import_top_k, 1, 2, NULL},
    {0},
};
