// d = x - mean(x);  d / sqrt(mean(d * d) + epsilon) * scale + shift  =>  layer_norm(x, scale, shift)
//
// ONNX had no operator for this before opset 17, so most published transformers spell it out. That would be
// five kernels, and its squares could overflow 16 bits.
#include <math.h>
#include <string.h>

#include "compiler/graph/network.h"
#include "compiler/ir/scalar.h"

// The inputs of the node that computes `value`, if it applies `op` to `count` of them.
static hd_value *const *operands_of(const hd_value *value, const char *op, int count) {
  const hd_node *node = value ? value->producer : NULL;
  return node && hd_applies_built_in(node, op) && node->inputs.count == count ? node->inputs.items : NULL;
}

// Whether the shapes are equal, but for the last `spared` axes.
static bool agree(const hd_value *a, const hd_value *b, int spared) {
  return a->shape.rank == b->shape.rank &&
         !memcmp(a->shape.dims, b->shape.dims, (size_t)(a->shape.rank - spared) * sizeof(int64_t));
}

// If `*value` is `op` of a tensor and a constant, replaces it by that tensor and returns the constant.
static hd_value *peel_constant(hd_value **value, const char *op) {
  hd_value *const *operands = operands_of(*value, op, 2);
  for (int i = 0; operands && i < 2; i++) {
    if (!operands[i]->is_constant || !agree(operands[1 - i], *value, 0)) continue;
    *value = operands[1 - i];
    return operands[i];
  }
  return NULL;
}

// The tensor of which `mean` is the mean over the last axis, with that axis kept; or NULL.
static hd_value *averaged(const hd_value *mean) {
  hd_value *const *operands = operands_of(mean, "reduce_mean", 1);
  if (!operands) operands = operands_of(mean, "global_average_pool", 1);
  int rank = mean->shape.rank;
  return operands && rank && mean->shape.dims[rank - 1] == 1 && agree(mean, operands[0], 1) ? operands[0]
                                                                                            : NULL;
}

static hd_value *squared(const hd_value *square) {
  hd_value *const *operands = operands_of(square, "mul", 2);
  if (operands) return operands[0] == operands[1] ? operands[0] : NULL;
  operands = operands_of(square, "square", 1);
  return operands ? operands[0] : NULL;
}

// The x of which `quotient` is the normalised form, or NULL.
static hd_value *normalised(hd_context *cx, const hd_value *quotient, double *out_epsilon) {
  hd_value *const *division = operands_of(quotient, "div", 2);
  hd_value *const *difference = division ? operands_of(division[0], "sub", 2) : NULL;
  hd_value *const *root = difference ? operands_of(division[1], "sqrt", 1) : NULL;
  if (!root || averaged(difference[1]) != difference[0]) return NULL;
  hd_value *variance = root[0], *epsilon = peel_constant(&variance, "add");
  if (!epsilon || hd_shape_elements(&epsilon->shape) != 1 || squared(averaged(variance)) != division[0])
    return NULL;
  *out_epsilon = hd_scalar_read(epsilon->type, hd_value_data(cx, epsilon), 0).real;
  return isfinite(*out_epsilon) ? difference[0] : NULL;
}

// Likewise, for a constant that has one element for each place along the last axis.
static hd_value *peel_row(hd_value **value, const char *op) {
  hd_value *rest = *value, *row = peel_constant(&rest, op);
  if (!row || row->shape.rank != 1 || row->shape.dims[0] != rest->shape.dims[rest->shape.rank - 1])
    return NULL;
  *value = rest;
  return row;
}

static hd_value *filled(hd_context *cx, int64_t extent, float number) {
  float *data = HD_ARRAY(cx, float, extent);
  for (int64_t at = 0; at < extent; at++) data[at] = number;
  return hd_value_constant(cx, HD_F32, &(hd_shape){1, {extent}}, data);
}

// The node that takes the place of `last`, which may be itself.
static hd_node *join(hd_context *cx, hd_graph *graph, hd_node *last) {
  hd_value *value = last->outputs.items[0];
  if (value->type != HD_F32 || !value->shape.rank) return last;
  int axis = value->shape.rank - 1;
  double epsilon;
  hd_value *shift = peel_row(&value, "add"), *scale = peel_row(&value, "mul");
  hd_value *x = normalised(cx, value, &epsilon);
  if (!x) return last;
  hd_value *inputs[] = {x, scale ? scale : filled(cx, x->shape.dims[axis], 1),
                        shift ? shift : filled(cx, x->shape.dims[axis], 0)};
  hd_bindings attributes = {0};
  HD_PUSH(cx, attributes, (hd_binding){"axis", hd_constant_integer(cx, axis)});
  HD_PUSH(cx, attributes, (hd_binding){"epsilon", hd_constant_real(cx, epsilon)});
  hd_node *joined =
      hd_graph_apply(cx, graph, last->name, "layer_norm", inputs, 3, &attributes).items[0]->producer;
  graph->nodes.count--;
  joined->outputs = last->outputs;
  joined->outputs.items[0]->producer = joined;
  return joined;
}

void hd_join_layer_norms(hd_context *cx, hd_graph *graph) {
  if (!hd_has_built_in(graph, "layer_norm")) return;
  for (int i = graph->nodes.count - 1; i >= 0; i--) { // from the end, to find the longest form first
    hd_node *node = join(cx, graph, graph->nodes.items[i]);
    graph->nodes.items[i] = node;
  }
  hd_graph_prune(cx, graph);
}
