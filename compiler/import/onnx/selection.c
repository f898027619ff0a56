// Operators that select elements by their values, so that the size of the result depends on data.
#include "compiler/graph/counts.h"
#include "compiler/import/onnx/node.h"
#include "compiler/import/select.h"
#include "compiler/ir/sizes.h"

#include <math.h>

static hd_value *as_list(hd_layer *layer, hd_value *x) {
  return hd_layer_reshape(layer, x,
                          &(hd_shape){1, {hd_size_product(layer->cx, x->shape.dims, x->shape.rank)}});
}

// With no `axis` attribute, the input is flattened.
static hd_value *sliced_input(hd_onnx_node *node, int *out_axis) {
  hd_value *x = node->inputs[0];
  *out_axis = 0;
  if (!hd_onnx_has(node, "axis")) return as_list(node->layer, x);
  *out_axis = hd_onnx_axis(node, hd_onnx_integer(node, "axis", 0), x->shape.rank);
  return x;
}

// ---- NonZero and Compress ----

// Exporters test one mask again for each tensor that they index with it. The results must have one size.
static hd_value *find_true(hd_onnx_node *node, hd_value *x) {
  hd_layer *layer = node->layer;
  hd_value *places = hd_graph_recall(layer->graph, x);
  if (places) return places;
  places = hd_layer_all_true(layer, hd_layer_as_row(layer, hd_layer_cast(layer, x, HD_BOOL)));
  hd_graph_remember(node->cx, layer->graph, x, places);
  return places;
}

// A scalar counts as a list of one, as in ONNX Runtime.
static hd_value *import_non_zero(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  hd_shape shape = x->shape.rank ? x->shape : (hd_shape){1, {1}};
  return hd_layer_apply(node->layer, "unravel_places", HD_INPUTS(find_true(node, x)),
                        HD_ATTRIBUTES(hd_layer_list(node->layer, "shape", &shape)));
}

// Flags past the end of the axis do not count.
static hd_value *import_compress(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int axis;
  hd_value *x = sliced_input(node, &axis), *flags = as_list(layer, node->inputs[1]);
  int64_t length = hd_size_apply(node->cx, HD_MIN, flags->shape.dims[0], x->shape.dims[axis]);
  hd_value *places = find_true(node, hd_layer_slice_axis(layer, flags, 0, 0, 1, length));
  return hd_layer_gather(layer, x, as_list(layer, places), axis);
}

// ---- Unique ----

typedef struct {
  hd_value *order; // the positions of each row's elements, smallest first
  hd_value *rank;  // how many elements are below each
} ranking;

static ranking rank_rows(hd_layer *layer, hd_value *rows) {
  hd_value *keys = hd_layer_sort_keys(layer, rows, false);
  hd_value *order = hd_layer_find_largest(layer, keys, keys->shape.dims[1], true);
  return (ranking){order, hd_layer_apply(layer, "count_below",
                                         HD_INPUTS(hd_layer_take(layer, keys, order, 0), keys), NULL)};
}

// Ranks x's slices along `axis`, as one row. Each round ranks them by twice as many of their elements.
static ranking rank_slices(hd_layer *layer, hd_value *x, int axis) {
  hd_context *cx = layer->cx;
  int last = x->shape.rank - 1;
  x = hd_layer_move_axis(layer, hd_layer_cast(layer, x, hd_arithmetic_type(x->type)), axis, last);
  hd_shape shape = {2, {hd_size_product(cx, x->shape.dims, last), x->shape.dims[last]}};
  ranking ranks = rank_rows(layer, hd_layer_reshape(layer, x, &shape));
  while (ranks.rank->shape.dims[0] != 1)
    ranks = rank_rows(layer, hd_layer_apply(layer, "pair_ranks", HD_INPUTS(ranks.rank), NULL));
  return ranks;
}

static hd_value *import_unique(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int axis;
  hd_value *x = sliced_input(node, &axis);
  ranking ranks = rank_slices(layer, x, axis);
  // In the order of their first occurrences, the slices are ranked by where those are.
  if (!hd_onnx_integer(node, "sorted", 1))
    ranks = rank_rows(layer, hd_layer_take(layer, ranks.order, ranks.rank, 0));

  hd_value *starts = hd_layer_all_true(
      layer, hd_layer_apply(layer, "starts_group", HD_INPUTS(ranks.order, ranks.rank), NULL));
  hd_value *results[] = {NULL, hd_layer_take(layer, ranks.order, starts, 0),
                         hd_layer_apply(layer, "count_below", HD_INPUTS(starts, ranks.rank), NULL),
                         hd_layer_apply(layer, "gaps_between", HD_INPUTS(starts),
                                        HD_ATTRIBUTES(hd_layer_integer(layer, "end", x->shape.dims[axis])))};
  for (int at = 1; at < HD_COUNT(results) && at < node->output_count; at++)
    node->outputs[at] = as_list(layer, hd_layer_cast(layer, results[at], HD_I64));
  return hd_layer_gather(layer, x, as_list(layer, results[1]), axis);
}

// ---- NonMaxSuppression ----

enum { BOXES, SCORES, MOST_KEPT, MOST_OVERLAP, LEAST_SCORE };

static hd_value *single_or_zero(hd_onnx_node *node, int at, hd_dtype type) {
  if (!hd_onnx_input(node, at)) return hd_layer_scalar(node->layer, type, 0);
  return hd_layer_cast(node->layer, hd_onnx_single(node, at), type);
}

// With no least score, all but NaN are candidates.
static hd_value *find_candidates(hd_onnx_node *node, hd_value *scores) {
  if (!hd_onnx_input(node, LEAST_SCORE))
    return hd_layer_apply(node->layer, "equal", HD_INPUTS(scores, scores), NULL);
  return hd_layer_apply(node->layer, "greater", HD_INPUTS(scores, single_or_zero(node, LEAST_SCORE, HD_F32)),
                        NULL);
}

static hd_value *import_suppression(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_layer *layer = node->layer;
  const hd_shape *boxes = hd_onnx_ranked(node, BOXES, 3), *scores = hd_onnx_ranked(node, SCORES, 3);
  if (!hd_require_equal_sizes(cx, boxes->dims[0], scores->dims[0]) ||
      !hd_require_equal_sizes(cx, boxes->dims[1], scores->dims[2]) ||
      !hd_require_equal_sizes(cx, boxes->dims[2], 4))
    hd_raise(cx, HD_INVALID,
             "its boxes are %s and its scores %s; they must be [batch, boxes, 4] and [batch, classes, boxes]",
             hd_shape_text(cx, boxes), hd_shape_text(cx, scores));
  hd_value *overlap = single_or_zero(node, MOST_OVERLAP, HD_F32);
  float allowed = overlap->is_constant ? *(const float *)hd_value_data(cx, overlap) : 0;
  if (!(allowed >= 0 && allowed <= 1))
    hd_raise(cx, HD_INVALID, "its iou_threshold is %g, and must be from 0 to 1", allowed);

  bool has_centres = hd_onnx_integer(node, "center_point_box", 0) != 0;
  hd_value *edges =
      hd_layer_apply(layer, "box_edges", HD_INPUTS(hd_layer_cast(layer, node->inputs[BOXES], HD_F32)),
                     HD_ATTRIBUTES(hd_layer_integer(layer, "has_centres", has_centres)));
  hd_value *rows = hd_layer_reshape(layer, hd_layer_cast(layer, node->inputs[SCORES], HD_F32),
                                    &(hd_shape){2, {hd_size_product(cx, scores->dims, 2), scores->dims[2]}});
  hd_value *kept =
      hd_layer_suppress(layer, &(hd_suppression){.boxes = edges,
                                                 .scores = rows,
                                                 .is_candidate = find_candidates(node, rows),
                                                 .classes = scores->dims[1],
                                                 .most_candidates = INT32_MAX,
                                                 .most_kept = single_or_zero(node, MOST_KEPT, HD_I64),
                                                 .most_overlap = overlap,
                                                 .eta = 1});
  hd_value *at = hd_layer_all_true(
      layer, hd_layer_as_row(layer, hd_layer_apply(layer, "is_place", HD_INPUTS(kept), NULL)));
  return hd_layer_apply(layer, "list_kept_boxes", HD_INPUTS(kept, at, overlap),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "classes", scores->dims[1])));
}

const hd_onnx_operator hd_onnx_selection_operators[] = {
    {"Compress", import_compress, 2, 2, NULL},
    {"NonMaxSuppression", import_suppression, 2, 5, NULL},
    {"NonZero", import_non_zero, 1, 1, NULL},
    {"Unique", import_unique, 1, 1, NULL},
    {0},
};
