// scale_channels(add_channels(conv(x, w), b), s, t)  =>  add_channels(conv(x, w * s), b * s + t)
#include "compiler/graph/network.h"

static const struct {
  const char *op;
  const char *scale_weights; // takes the weights, the scale, and the op's `groups`
} foldable[] = {{"conv", "scale_filters"}, {"conv_transpose", "scale_transposed_filters"}};

// The node that computes `value` by `op`, if nothing else reads the value and its other operands are
// constant.
static hd_node *sole_producer(const hd_map *uses, const hd_value *value, const char *op) {
  hd_node *node = value->producer;
  if (!node || !hd_applies_built_in(node, op) || *(int *)hd_map_get(uses, value) != 1) return NULL;
  for (int i = 1; i < node->inputs.count; i++)
    if (!node->inputs.items[i]->is_constant) return NULL;
  return node;
}

static hd_value *apply(hd_context *cx, hd_graph *graph, const char *layer, const char *op, hd_value *a,
                       hd_value *b, const hd_bindings *attributes) {
  return hd_graph_apply(cx, graph, layer, op, (hd_value *[]){a, b}, 2, attributes).items[0];
}

// Adds nodes that compute the result of `norm`, if they can be fewer.
static bool fold(hd_context *cx, hd_graph *graph, const hd_map *uses, hd_node *norm) {
  if (!hd_applies_built_in(norm, "scale_channels")) return false;
  hd_value *input = norm->inputs.items[0], *scale = norm->inputs.items[1], *shift = norm->inputs.items[2];
  // Scaled weights would be rounded again, which 16 bits cannot afford.
  if (!scale->is_constant || !shift->is_constant || hd_is_half(input->type) || scale->type != input->type)
    return false;
  hd_node *bias = sole_producer(uses, input, "add_channels");
  for (int i = 0; i < HD_COUNT(foldable); i++) {
    hd_node *anchor = sole_producer(uses, bias ? bias->inputs.items[0] : input, foldable[i].op);
    if (!anchor || !hd_has_built_in(graph, foldable[i].scale_weights)) continue;
    hd_bindings groups = {0};
    const hd_constant *count = hd_bindings_find(&anchor->attributes, "groups");
    if (count) HD_PUSH(cx, groups, (hd_binding){"groups", *count});
    hd_value *weights =
        apply(cx, graph, NULL, foldable[i].scale_weights, anchor->inputs.items[1], scale, &groups);
    if (bias)
      shift = apply(cx, graph, NULL, "add", apply(cx, graph, NULL, "mul", bias->inputs.items[1], scale, NULL),
                    shift, NULL);
    hd_value *product =
        apply(cx, graph, anchor->name, foldable[i].op, anchor->inputs.items[0], weights, &anchor->attributes);
    product->producer->engine = anchor->engine;
    hd_node *last = apply(cx, graph, norm->name, "add_channels", product, shift, NULL)->producer;
    last->outputs = norm->outputs;
    last->outputs.items[0]->producer = last;
    return true;
  }
  return false;
}

static void count_use(hd_context *cx, hd_map *uses, const hd_value *value) {
  if (!hd_map_get(uses, value)) hd_map_put(cx, uses, value, HD_NEW(cx, int));
  ++*(int *)hd_map_get(uses, value);
}

void hd_fold_batch_norm(hd_context *cx, hd_graph *graph) {
  if (!hd_has_built_in(graph, "add_channels") || !hd_has_built_in(graph, "add") ||
      !hd_has_built_in(graph, "mul"))
    return;
  hd_map uses = {0};
  hd_nodes before = graph->nodes;
  HD_EACH (output, graph->outputs) count_use(cx, &uses, output->value);
  HD_EACH (node, before)
    HD_EACH (input, (*node)->inputs) count_use(cx, &uses, *input);
  graph->nodes = (hd_nodes){0};
  HD_EACH (node, before) {
    if (fold(cx, graph, &uses, *node))
      count_use(cx, &uses, graph->nodes.items[graph->nodes.count - 1]->inputs.items[0]);
    else
      HD_PUSH(cx, graph->nodes, *node);
  }
  hd_graph_prune(cx, graph);
}
