// Matrix products, and other operators on matrices.
#include "compiler/import/onnx/node.h"

static hd_value *dense(hd_layer *layer, hd_value *x, hd_value *w, bool transposed) {
  return hd_layer_apply(layer, "dense", HD_INPUTS(x, w),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "transposed", transposed)));
}

static hd_value *scaled(hd_onnx_node *node, hd_value *x, const char *attribute) {
  double factor = hd_onnx_real(node, attribute, 1);
  if (factor == 1) return x;
  if (!hd_is_float(x->type))
    hd_raise(node->cx, HD_UNSUPPORTED, "'%s' is not supported for integers", attribute);
  return hd_layer_apply(node->layer, "mul",
                        HD_INPUTS(x, hd_layer_scalar(node->layer, hd_arithmetic_type(x->type), factor)),
                        NULL);
}

static hd_value *import_gemm(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_value *a = node->inputs[0], *b = node->inputs[1], *c = hd_onnx_input(node, 2);
  int rank = hd_onnx_shape(node, 0, 1)->rank;
  hd_onnx_ranked(node, 1, 2);
  if (node->opset < 29) hd_onnx_ranked(node, 0, 2);
  if (node->opset < 7) hd_onnx_ignore(node, "broadcast"); // it only permits what C's shape shows
  if (hd_onnx_integer(node, "transA", 0) && rank > 1)
    a = hd_layer_move_axis(node->layer, a, rank - 1, rank - 2);
  hd_value *y = scaled(node, dense(node->layer, a, b, hd_onnx_integer(node, "transB", 0)), "alpha");
  if (hd_onnx_real(node, "beta", 1) == 0 || !c) return y;

  hd_shape joint = hd_shape_broadcast(cx, &y->shape, &c->shape);
  if (!hd_shape_same(&joint, &y->shape))
    hd_raise(cx, HD_INVALID, "the bias %s is larger than the product %s", hd_shape_text(cx, &c->shape),
             hd_shape_text(cx, &y->shape));
  return hd_layer_apply(node->layer, "add", HD_INPUTS(y, scaled(node, c, "beta")), NULL);
}

static hd_shape batch_axes(const hd_value *x) {
  return hd_shape_part(&x->shape, 0, x->shape.rank - 2);
}

static hd_value *expand_batch(hd_layer *layer, hd_value *x, hd_shape shape) {
  hd_shape_append(layer->cx, &shape, x->shape.dims[x->shape.rank - 2]);
  hd_shape_append(layer->cx, &shape, x->shape.dims[x->shape.rank - 1]);
  return hd_layer_expand(layer, x, &shape);
}

static hd_value *batched(hd_layer *layer, hd_value *a, hd_value *b) {
  hd_shape a_batch = batch_axes(a), b_batch = batch_axes(b);
  hd_shape batch = hd_shape_broadcast(layer->cx, &a_batch, &b_batch);
  a = expand_batch(layer, a, batch);
  b = expand_batch(layer, b, batch);
  return hd_layer_apply(layer, "batch_matmul", HD_INPUTS(a, b), NULL);
}

// A vector is a row on the left and a column on the right, and the result lacks that axis.
hd_value *hd_onnx_matmul(hd_layer *layer, hd_value *a, hd_value *b) {
  int a_rank = a->shape.rank, b_rank = b->shape.rank;
  if (!a_rank || !b_rank) hd_raise(layer->cx, HD_INVALID, "a factor of a matrix product has no axes");
  if (b_rank == 2) return dense(layer, a, b, false);
  if (b_rank == 1) {
    hd_shape shape = hd_shape_part(&a->shape, 0, a_rank - 1);
    return hd_layer_reshape(layer, dense(layer, a, hd_layer_append_axes(layer, b, 2), false), &shape);
  }
  if (a_rank > 1) return batched(layer, a, b);
  hd_shape shape = batch_axes(b);
  hd_shape_append(layer->cx, &shape, b->shape.dims[b_rank - 1]);
  return hd_layer_reshape(
      layer, batched(layer, hd_layer_reshape(layer, a, &(hd_shape){2, {1, a->shape.dims[0]}}), b), &shape);
}

static hd_value *import_matmul(hd_onnx_node *node) {
  return hd_onnx_matmul(node->layer, node->inputs[0], node->inputs[1]);
}

static hd_value *import_grouped_matmul(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0], *w = node->inputs[1], *groups = hd_onnx_integers_only(node, node->inputs[2]);
  hd_onnx_ranked(node, 1, 3);
  if (hd_onnx_integer(node, "transB", 0)) w = hd_layer_move_axis(layer, w, 2, 1);
  hd_value *bias = hd_onnx_shaped(node, 3, &(hd_shape){2, {w->shape.dims[0], w->shape.dims[2]}}, x->type, 0);
  return hd_layer_apply(layer, "dense_by_group", HD_INPUTS(x, w, bias, groups), NULL);
}

static hd_value *import_det(hd_onnx_node *node) {
  hd_onnx_shape(node, 0, 2);
  return hd_layer_apply(node->layer, "determinant", HD_INPUTS(hd_onnx_floats_only(node, node->inputs[0])),
                        NULL);
}

static hd_value *import_trilu(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_onnx_shape(node, 0, 2);
  hd_value *diagonal = hd_onnx_input(node, 1) ? hd_onnx_single(node, 1) : hd_layer_scalar(layer, HD_I64, 0);
  return hd_layer_apply(
      layer, "triangle", HD_INPUTS(node->inputs[0], hd_layer_cast(layer, diagonal, HD_I64)),
      HD_ATTRIBUTES(hd_layer_integer(layer, "upper", hd_onnx_integer(node, "upper", 1) != 0)));
}

static hd_value *import_eye_like(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_dtype type = hd_onnx_type_attribute(node, "dtype", node->inputs[0]->type);
  hd_value *ones = hd_layer_filled(layer, type, hd_onnx_ranked(node, 0, 2), 1);
  hd_value *diagonal = hd_layer_integers(layer, &(hd_shape){0}, &(int64_t){hd_onnx_integer(node, "k", 0)});
  for (int upper = 0; upper < 2; upper++)
    ones = hd_layer_apply(layer, "triangle", HD_INPUTS(ones, diagonal),
                          HD_ATTRIBUTES(hd_layer_integer(layer, "upper", upper)));
  return ones;
}

const hd_onnx_operator hd_onnx_matrix_operators[] = {
    {"Det", import_det, 1, 1, NULL},
    {"EyeLike", import_eye_like, 1, 1, NULL},
    {"Gemm", import_gemm, 2, 3, NULL},
    {"GroupedMatMul", import_grouped_matmul, 3, 4, NULL},
    {"MatMul", import_matmul, 2, 2, NULL},
    {"Trilu", import_trilu, 1, 2, NULL},
    {0},
};
