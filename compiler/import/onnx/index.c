// Operators that take their indices from a tensor.
#include "compiler/import/onnx/node.h"

static int read_axis(hd_onnx_node *node) {
  return hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), node->inputs[0]->shape.rank);
}

static hd_value *read_indices(hd_onnx_node *node) {
  return hd_onnx_integers_only(node, node->inputs[1]);
}

static hd_binding read_reduction(hd_onnx_node *node) {
  static const char *const reductions[] = {"none", "add", "mul", "max", "min", NULL};
  return hd_layer_word(node->layer, "how", reductions[hd_onnx_choice(node, "reduction", reductions)]);
}

static hd_value *import_gather(hd_onnx_node *node) {
  return hd_layer_gather(node->layer, node->inputs[0], read_indices(node), read_axis(node));
}

static hd_value *import_scatter_elements(hd_onnx_node *node) {
  return hd_layer_apply(
      node->layer, "scatter_elements", HD_INPUTS(node->inputs[0], read_indices(node), node->inputs[2]),
      HD_ATTRIBUTES(hd_layer_integer(node->layer, "axis", read_axis(node)), read_reduction(node)));
}

// Where each of `count` tuples of indices lies in a dense array of `sizes`.
static hd_value *flat_positions(hd_layer *layer, hd_value *indices, int64_t count, const hd_shape *sizes) {
  hd_shape strides = hd_shape_filled(sizes->rank, 1), vector = {1, {sizes->rank}};
  for (int axis = sizes->rank - 2; axis >= 0; axis--)
    strides.dims[axis] = strides.dims[axis + 1] * sizes->dims[axis + 1];
  hd_value *tuples =
      hd_layer_reshape(layer, hd_layer_cast(layer, indices, HD_I64), &(hd_shape){2, {count, sizes->rank}});
  return hd_layer_apply(layer, "flat_positions",
                        HD_INPUTS(tuples, hd_layer_integers(layer, &vector, sizes->dims),
                                  hd_layer_integers(layer, &vector, strides.dims)),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "rows", hd_shape_elements(sizes))));
}

// The indexed axes become the rows of a matrix, and the others its columns.
static hd_value *import_scatter_nd(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0], *indices = read_indices(node), *updates = node->inputs[2];
  hd_binding reduction = read_reduction(node);
  int last = hd_onnx_shape(node, 1, 1)->rank - 1;
  int64_t depth = indices->shape.dims[last];
  if (depth > x->shape.rank)
    hd_raise(cx, HD_INVALID, "the indices %s name more axes than %s has", hd_shape_text(cx, &indices->shape),
             hd_shape_text(cx, &x->shape));
  hd_shape rows = hd_shape_part(&x->shape, 0, (int)depth),
           columns = hd_shape_part(&x->shape, (int)depth, x->shape.rank);
  hd_shape expected = hd_shape_part(&indices->shape, 0, last);
  int64_t count = hd_shape_elements(&expected), width = hd_shape_elements(&columns);
  for (int axis = 0; axis < columns.rank; axis++) hd_shape_append(cx, &expected, columns.dims[axis]);
  if (!hd_shape_same(&updates->shape, &expected))
    hd_raise(cx, HD_INVALID, "the updates are %s, and must be %s", hd_shape_text(cx, &updates->shape),
             hd_shape_text(cx, &expected));
  if (!count) return x;

  hd_value *matrix = hd_layer_reshape(layer, x, &(hd_shape){2, {hd_shape_elements(&rows), width}});
  hd_value *positions = flat_positions(layer, indices, count, &rows);
  updates = hd_layer_reshape(layer, updates, &(hd_shape){2, {count, width}});
  matrix =
      hd_layer_apply(layer, "scatter_rows", HD_INPUTS(matrix, positions, updates), HD_ATTRIBUTES(reduction));
  return hd_layer_reshape(layer, matrix, &x->shape);
}

const hd_onnx_operator hd_onnx_index_operators[] = {
    {"Gather", import_gather, 2, 2, NULL},
    {"Scatter", import_scatter_elements, 3, 3, NULL},
    {"ScatterElements", import_scatter_elements, 3, 3, NULL},
    {"ScatterND", import_scatter_nd, 3, 3, NULL},
    {0},
};
