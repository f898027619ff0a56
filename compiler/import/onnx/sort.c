// Operators that pick the largest elements.
#include "compiler/import/onnx/node.h"
#include "compiler/import/select.h"
#include "compiler/ir/sizes.h"

static hd_value *import_top_k(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), x->shape.rank), last = x->shape.rank - 1;
  int64_t extent = x->shape.dims[axis];
  int64_t count = node->opset < 10 ? hd_onnx_integer(node, "k", -1) : hd_onnx_known_size(node, 1, -1);
  const char *message =
      hd_format(cx, "k must be from 0 to %s, the extent of axis %d", hd_size_text(cx, extent), axis);
  if (!hd_require_of_sizes(cx, hd_within(cx, hd_size_expr(cx, count), hd_size_apply(cx, HD_ADD, extent, 1)),
                           message))
    hd_raise(cx, HD_INVALID, "%s", message);
  bool smallest = !hd_onnx_integer(node, "largest", 1);
  hd_onnx_ignore(node, "sorted"); // the results always are

  hd_value *rows =
      hd_layer_move_axis(layer, hd_layer_cast(layer, x, hd_arithmetic_type(x->type)), axis, last);
  hd_shape shape = rows->shape;
  rows = hd_layer_reshape(layer, rows, &(hd_shape){2, {hd_size_product(cx, shape.dims, last), extent}});
  shape.dims[last] = count;
  hd_value *at = hd_layer_reshape(layer, hd_layer_find_largest(layer, rows, count, smallest), &shape);
  at = hd_layer_move_axis(layer, at, last, axis);
  if (hd_onnx_wants(node, 1)) node->outputs[1] = hd_layer_cast(layer, at, HD_I64);
  return hd_layer_apply(layer, "values_at_places", HD_INPUTS(x, at),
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
  for (; spans && shape.rank > axis + 1; shape.rank--)
    shape.dims[axis] = hd_size_apply(node->cx, HD_MUL, shape.dims[axis], shape.dims[shape.rank - 1]);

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
