// Matrix products.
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
  if (a->shape.rank != 2 || b->shape.rank != 2)
    hd_raise(cx, HD_UNSUPPORTED, "it takes matrices, and is given %s and %s", hd_shape_text(cx, &a->shape),
             hd_shape_text(cx, &b->shape));
  if (node->opset < 7) hd_onnx_ignore(node, "broadcast"); // it only permits what C's shape shows
  if (hd_onnx_integer(node, "transA", 0)) a = hd_layer_transpose(node->layer, a, &(hd_shape){2, {1, 0}});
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
static hd_value *import_matmul(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *a = node->inputs[0], *b = node->inputs[1];
  int a_rank = hd_onnx_shape(node, 0, 1)->rank, b_rank = hd_onnx_shape(node, 1, 1)->rank;
  if (b_rank == 2) return dense(layer, a, b, false);
  if (b_rank == 1) {
    hd_shape shape = hd_shape_part(&a->shape, 0, a_rank - 1);
    return hd_layer_reshape(layer, dense(layer, a, hd_layer_append_axes(layer, b, 2), false), &shape);
  }
  if (a_rank > 1) return batched(layer, a, b);
  hd_shape shape = batch_axes(b);
  hd_shape_append(node->cx, &shape, b->shape.dims[b_rank - 1]);
  return hd_layer_reshape(
      layer, batched(layer, hd_layer_reshape(layer, a, &(hd_shape){2, {1, a->shape.dims[0]}}), b), &shape);
}

const hd_onnx_operator hd_onnx_matrix_operators[] = {
    {"Gemm", import_gemm, 2, 3, NULL},
    {"MatMul", import_matmul, 2, 2, NULL},
    {0},
};
