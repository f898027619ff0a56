// Operators that take their indices from a tensor.
#include "compiler/import/onnx/node.h"

#include <string.h>

static int read_axis(hd_onnx_node *node) {
  return hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), node->inputs[0]->shape.rank);
}

static hd_value *read_indices(hd_onnx_node *node) {
  return hd_onnx_integers_only(node, node->inputs[1]);
}

static hd_value *import_gather(hd_onnx_node *node) {
  return hd_layer_gather(node->layer, node->inputs[0], read_indices(node), read_axis(node));
}

static hd_value *import_gather_elements(hd_onnx_node *node) {
  return hd_layer_apply(node->layer, "gather_elements", HD_INPUTS(node->inputs[0], read_indices(node)),
                        HD_ATTRIBUTES(hd_layer_integer(node->layer, "axis", read_axis(node))));
}

// Applies the row's op with the node's reduction. `other` may have no name.
static hd_value *scatter(hd_onnx_node *node, hd_value *x, hd_value *at, hd_value *updates, hd_binding other) {
  static const char *const reductions[] = {"none", "add", "mul", "max", "min", "mean", NULL};
  hd_layer *layer = node->layer;
  const char *how = reductions[hd_onnx_choice(node, "reduction", reductions)], *op = node->row->op;
  if (strcmp(how, "mean") != 0)
    return hd_layer_apply(layer, op, HD_INPUTS(x, at, updates),
                          HD_ATTRIBUTES(hd_layer_word(layer, "how", how), other));

  hd_dtype wide = hd_is_float(x->type) ? hd_arithmetic_type(x->type) : x->type == HD_U64 ? HD_U64 : HD_I64;
  const hd_binding *adding = HD_ATTRIBUTES(hd_layer_word(layer, "how", "add"), other);
  hd_value *total = hd_layer_apply(
      layer, op, HD_INPUTS(hd_layer_cast(layer, x, wide), at, hd_layer_cast(layer, updates, wide)), adding);
  hd_value *count = hd_layer_apply(layer, op,
                                   HD_INPUTS(hd_layer_filled(layer, wide, &x->shape, 1), at,
                                             hd_layer_filled(layer, wide, &updates->shape, 1)),
                                   adding);
  return hd_layer_cast(layer, hd_layer_apply(layer, "scatter_mean", HD_INPUTS(total, count), NULL), x->type);
}

static hd_value *import_scatter_elements(hd_onnx_node *node) {
  return scatter(node, node->inputs[0], read_indices(node), node->inputs[2],
                 hd_layer_integer(node->layer, "axis", read_axis(node)));
}

// Where each of `count` tuples of indices lies in a dense array of `sizes`.
static hd_value *flat_positions(hd_layer *layer, hd_value *indices, int64_t count, const hd_shape *sizes) {
  hd_shape strides = hd_shape_filled(sizes->rank, 1), vector = {1, {sizes->rank}};
  for (int axis = sizes->rank - 2; axis >= 0; axis--)
    strides.dims[axis] = hd_size_multiply(layer->cx, strides.dims[axis + 1], sizes->dims[axis + 1]);
  hd_value *tuples =
      hd_layer_reshape(layer, hd_layer_cast(layer, indices, HD_I64), &(hd_shape){2, {count, sizes->rank}});
  return hd_layer_apply(layer, "flat_positions",
                        HD_INPUTS(tuples, hd_layer_integers(layer, &vector, sizes->dims),
                                  hd_layer_integers(layer, &vector, strides.dims)),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "rows", hd_shape_size(layer->cx, sizes))));
}

// Tuples of indices, which name rows of the data seen as a matrix for each batch.
typedef struct {
  int64_t batch, rows, width;
  int64_t count;       // in each batch
  hd_shape picked;     // the shape of all that they name
  hd_value *positions; // of their rows, as one list
} tuples;

static tuples read_tuples(hd_onnx_node *node, int64_t batch_rank) {
  hd_context *cx = node->cx;
  const hd_shape *data = &node->inputs[0]->shape, *indices = hd_onnx_shape(node, 1, 1);
  int last = indices->rank - 1;
  if (batch_rank < 0 || batch_rank > last)
    hd_raise(cx, HD_INVALID, "'batch_dims' must be from 0 to %d", last);
  hd_fixed_size(cx, indices->dims[last], "the last axis of a tensor of indices decides a rank");
  if (batch_rank + indices->dims[last] > data->rank)
    hd_raise(cx, HD_INVALID, "the indices %s name more axes than %s has", hd_shape_text(cx, indices),
             hd_shape_text(cx, data));
  int first = (int)batch_rank, end = first + (int)indices->dims[last];
  hd_shape batch = hd_shape_part(data, 0, first), own_batch = hd_shape_part(indices, 0, first);
  if (!hd_shape_require_same(cx, &batch, &own_batch))
    hd_raise(cx, HD_INVALID, "the indices %s and the data %s differ in their batch axes",
             hd_shape_text(cx, indices), hd_shape_text(cx, data));

  hd_shape rows = hd_shape_part(data, first, end), columns = hd_shape_part(data, end, data->rank);
  hd_shape each = hd_shape_part(indices, first, last);
  tuples t = {hd_shape_size(cx, &batch), hd_shape_size(cx, &rows),        hd_shape_size(cx, &columns),
              hd_shape_size(cx, &each),  hd_shape_part(indices, 0, last), NULL};
  t.positions = flat_positions(node->layer, read_indices(node), hd_shape_size(cx, &t.picked), &rows);
  for (int axis = 0; axis < columns.rank; axis++) hd_shape_append(cx, &t.picked, columns.dims[axis]);
  return t;
}

static hd_value *import_gather_nd(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  tuples t = read_tuples(node, hd_onnx_integer(node, "batch_dims", 0));
  if (!hd_shape_elements(&t.picked)) return hd_layer_filled(layer, node->inputs[0]->type, &t.picked, 0);
  hd_value *x = hd_layer_reshape(layer, node->inputs[0], &(hd_shape){3, {t.batch, t.rows, t.width}});
  hd_value *at = hd_layer_reshape(layer, t.positions, &(hd_shape){2, {t.batch, t.count}});
  return hd_layer_reshape(layer, hd_layer_apply(layer, "gather_rows", HD_INPUTS(x, at), NULL), &t.picked);
}

static hd_value *import_scatter_nd(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0], *updates = node->inputs[2];
  tuples t = read_tuples(node, 0);
  if (!hd_shape_require_same(cx, &updates->shape, &t.picked))
    hd_raise(cx, HD_INVALID, "the updates are %s, and must be %s", hd_shape_text(cx, &updates->shape),
             hd_shape_text(cx, &t.picked));
  hd_value *matrix = hd_layer_reshape(layer, x, &(hd_shape){2, {t.rows, t.width}});
  updates = hd_layer_reshape(layer, updates, &(hd_shape){2, {t.count, t.width}});
  hd_value *y = scatter(node, matrix, t.positions, updates, (hd_binding){0});
  return hd_shape_elements(&t.picked) ? hd_layer_reshape(layer, y, &x->shape) : x;
}

static hd_value *import_one_hot(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *indices = hd_layer_cast(layer, node->inputs[0], HD_I64), *values = node->inputs[2];
  int64_t depth = hd_onnx_known_size(node, 1, 0);
  if (hd_capacity(node->cx, depth) < 0 || hd_capacity(node->cx, depth) > HD_MAX_ELEMENTS)
    hd_raise(node->cx, HD_INVALID, "the depth %s is out of range", hd_size_text(node->cx, depth));
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -1), indices->shape.rank + 1);
  return hd_layer_apply(
      layer, "one_hot", HD_INPUTS(indices, values),
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), hd_layer_integer(layer, "depth", depth)));
}

static hd_value *import_tensor_scatter(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  const hd_shape *shape = hd_onnx_shape(node, 0, 2);
  int axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", -2), shape->rank);
  if (!axis) hd_raise(node->cx, HD_INVALID, "'axis' cannot be the batch's");
  bool is_circular = hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("linear", "circular"));
  hd_value *starts = hd_onnx_shaped(node, 2, &(hd_shape){1, {shape->dims[0]}}, HD_I64, 0);
  return hd_layer_apply(
      layer, "overwrite_run", HD_INPUTS(node->inputs[0], node->inputs[1], starts),
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis), hd_layer_integer(layer, "circular", is_circular)));
}

const hd_onnx_operator hd_onnx_index_operators[] = {
    {"Gather", import_gather, 2, 2, NULL},
    {"GatherElements", import_gather_elements, 2, 2, NULL},
    {"GatherND", import_gather_nd, 2, 2, NULL},
    {"OneHot", import_one_hot, 3, 3, NULL},
    {"Scatter", import_scatter_elements, 3, 3, "scatter_elements"},
    {"ScatterElements", import_scatter_elements, 3, 3, "scatter_elements"},
    {"ScatterND", import_scatter_nd, 3, 3, "scatter_rows"},
    {"TensorScatter", import_tensor_scatter, 2, 3, NULL},
    {0},
};
