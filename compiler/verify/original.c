#include "compiler/verify/original.h"

static hd_value *add_twin(hd_context *cx, hd_original *original, const hd_value *value, hd_node *producer) {
  hd_value *twin = HD_COPY(cx, hd_value, value, 1);
  twin->producer = producer;
  hd_map_put(cx, &original->twins, value, twin);
  if (value->variable) twin->variable = hd_map_get(&original->twins, value->variable);
  return twin;
}

static hd_values originals_of(hd_context *cx, hd_original *original, hd_values values) {
  hd_values twins = {0};
  HD_EACH (value, values) HD_PUSH(cx, twins, hd_original_of(cx, original, *value));
  return twins;
}

hd_original hd_original_create(hd_context *cx, const hd_graph *graph) {
  hd_original original = {.graph = hd_graph_create(cx, graph->library)};
  original.graph->dynamic_cause = graph->dynamic_cause;
  HD_EACH (input, graph->inputs)
    HD_PUSH(cx, original.graph->inputs, (hd_port){input->name, add_twin(cx, &original, input->value, NULL)});
  HD_EACH (node, graph->nodes) {
    hd_node *twin = HD_COPY(cx, hd_node, *node, 1);
    twin->inputs = originals_of(cx, &original, (*node)->inputs);
    twin->outputs = (hd_values){0};
    HD_EACH (value, (*node)->outputs) HD_PUSH(cx, twin->outputs, add_twin(cx, &original, *value, twin));
    HD_PUSH(cx, original.graph->nodes, twin);
  }
  HD_EACH (output, graph->outputs)
    hd_graph_output(cx, original.graph, output->name, hd_original_of(cx, &original, output->value));
  original.graph->block = graph->block;
  HD_EACH (step, graph->steps) {
    hd_flow_step twin = *step;
    if (step->condition) twin.condition = hd_original_of(cx, &original, step->condition);
    if (step->trips) twin.trips = hd_original_of(cx, &original, step->trips);
    HD_PUSH(cx, original.graph->steps, twin);
  }
  return original;
}

hd_value *hd_original_of(hd_context *cx, hd_original *original, hd_value *value) {
  if (value->is_constant) return value;
  hd_value *twin = hd_map_get(&original->twins, value);
  if (twin) return twin;
  const hd_node *node = value->producer;
  HD_ASSERT(cx, node);
  hd_values inputs = originals_of(cx, original, node->inputs);
  hd_graph *aside = hd_graph_create(cx, original->graph->library);
  hd_values results =
      hd_graph_apply_op(cx, aside, node->name, node->op, inputs.items, inputs.count, &node->attributes);
  for (int i = 0; i < results.count; i++)
    hd_map_put(cx, &original->twins, node->outputs.items[i], results.items[i]);
  return hd_map_get(&original->twins, value);
}

const char *hd_layer_of(const hd_node *node) {
  return node && node->name ? node->name : "";
}
