// batch_matmul(x * s, w * t)  =>  batch_matmul(x, w) * (s * t)
//
// Exporters scale attention's queries and keys like this. Before the product each scale would be a kernel,
// and after it they are an epilogue.
#include "compiler/graph/network.h"

// If `*operand` is a tensor times one constant number, replaces it by that tensor and returns the number.
static hd_value *peel_scale(hd_value **operand) {
  const hd_node *node = (*operand)->producer;
  // In 16 bits, the scale may be what keeps the product from overflowing.
  if (!node || !hd_applies_built_in(node, "mul") || (*operand)->type != HD_F32 || (*operand)->is_constant)
    return NULL;
  for (int i = 0; i < 2; i++) {
    hd_value *scale = node->inputs.items[i], *tensor = node->inputs.items[1 - i];
    if (!scale->is_constant || hd_shape_elements(&scale->shape) != 1 ||
        scale->shape.rank > tensor->shape.rank)
      continue;
    *operand = tensor;
    return scale;
  }
  return NULL;
}

// Adds nodes that compute the result of `node`, if it has a scale to move.
static bool sink(hd_context *cx, hd_graph *graph, const hd_node *node) {
  if (!hd_applies_built_in(node, "batch_matmul")) return false;
  hd_value *operands[] = {node->inputs.items[0], node->inputs.items[1]};
  hd_value *scales[] = {peel_scale(&operands[0]), peel_scale(&operands[1])};
  if (!scales[0] && !scales[1]) return false;
  hd_value *result = hd_graph_apply(cx, graph, node->name, "batch_matmul", operands, 2, NULL).items[0];
  hd_value *scale = scales[0] && scales[1]
                        ? hd_graph_apply(cx, graph, node->name, "mul", scales, 2, NULL).items[0]
                        : scales[!scales[0]];
  result = hd_graph_apply(cx, graph, node->name, "mul", (hd_value *[]){result, scale}, 2, NULL).items[0];
  hd_node *last = result->producer;
  last->outputs = node->outputs;
  last->outputs.items[0]->producer = last;
  return true;
}

void hd_sink_scales(hd_context *cx, hd_graph *graph) {
  hd_nodes before = graph->nodes;
  graph->nodes = (hd_nodes){0};
  HD_EACH (node, before)
    if (!sink(cx, graph, *node)) HD_PUSH(cx, graph->nodes, *node);
  hd_graph_prune(cx, graph);
}
