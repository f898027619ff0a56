#include "compiler/graph/flow.h"

#include "compiler/graph/formulas.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/library.h"

hd_value *hd_flow_assign(hd_context *cx, hd_graph *graph, const char *layer, hd_value *variable,
                         const hd_op *op, hd_value *input, const hd_bindings *attributes) {
  hd_value unfolded = *input, *inputs[] = {&unfolded};
  unfolded.is_constant = false;
  unfolded.formulas = NULL;
  if (!op) op = hd_op_for_role(graph->library, HD_ROLE_COPY);
  hd_value *result = hd_graph_apply_op(cx, graph, layer, op, inputs, 1, attributes).items[0];
  result->producer->inputs.items[0] = input;
  return result->variable = variable ? variable : result;
}

// The host reads words of 64 bits.
hd_value *hd_flow_operand(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value) {
  if (value->type != HD_I64) value = hd_graph_convert(cx, graph, layer, value, HD_I64);
  if (value->is_constant || hd_flow_formula(cx, value)) return value;
  return hd_flow_assign(cx, graph, layer, NULL, NULL, value, NULL);
}

hd_expr hd_flow_formula(hd_context *cx, const hd_value *value) {
  hd_expr formula = value->formulas ? value->formulas[0] : NULL;
  int64_t size;
  if (formula && formula->type == HD_BOOL) formula = hd_cast(cx, HD_I64, formula);
  if (!formula || !hd_formula_size(cx, formula, &size) || hd_any_is_counted(cx, &size, 1)) return NULL;
  return hd_size_expr(cx, size);
}

int hd_flow_add_step(hd_context *cx, hd_graph *graph, const char *layer, hd_step_kind kind, int opener,
                     hd_value *condition, hd_value *trips) {
  hd_flow_step step = {kind, layer, graph->block++, .condition = condition, .trips = trips};
  if (kind == HD_STEP_ELSE || kind == HD_STEP_END) graph->steps.items[opener].partner = graph->steps.count;
  HD_PUSH(cx, graph->steps, step);
  return graph->steps.count - 1;
}

hd_nodes *hd_flow_blocks(hd_context *cx, const hd_graph *graph) {
  hd_nodes *blocks = HD_ARRAY(cx, hd_nodes, graph->block + 1);
  HD_EACH (node, graph->nodes) HD_PUSH(cx, blocks[(*node)->block], *node);
  return blocks;
}

void hd_flow_order_blocks(hd_context *cx, hd_graph *graph) {
  if (!graph->steps.count) return;
  const hd_nodes *blocks = hd_flow_blocks(cx, graph);
  int placed = 0;
  for (int block = 0; block <= graph->block; block++)
    HD_EACH (node, blocks[block]) graph->nodes.items[placed++] = *node;
}

bool hd_is_later_assignment(const hd_node *node) {
  const hd_value *result = node->outputs.items[0];
  return result->variable && result->variable != result;
}

hd_values hd_flow_words(hd_context *cx, const hd_graph *graph) {
  hd_values words = {0};
  HD_EACH (step, graph->steps) {
    if (step->condition && step->condition->variable) HD_PUSH(cx, words, step->condition);
    if (step->trips && step->trips->variable) HD_PUSH(cx, words, step->trips);
  }
  HD_EACH (assumption, graph->assumptions) HD_PUSH(cx, words, assumption->word);
  return words;
}

bool hd_flow_add_needs(hd_context *cx, const hd_graph *graph, hd_map *needed) {
  size_t before = needed->count;
  hd_values words = hd_flow_words(cx, graph);
  HD_EACH (word, words) hd_map_put(cx, needed, (*word)->producer, graph);
  HD_EACH (node, graph->nodes)
    if (hd_is_later_assignment(*node) && hd_map_get(needed, (*node)->outputs.items[0]->variable->producer))
      hd_map_put(cx, needed, *node, graph);
  return needed->count > before;
}
