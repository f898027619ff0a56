#include "compiler/import/host.h"

void *hd_host_result(hd_host_call *call, int index, hd_dtype type, const hd_shape *shape) {
  return call->make_result(call, index, type, shape, false);
}

hd_values hd_layer_on_host(hd_layer *layer, hd_host_op op, hd_value *const *inputs) {
  hd_context *cx = layer->cx;
  hd_host_step *step = HD_NEW(cx, hd_host_step);
  *step = (hd_host_step){.op = op, .subject = hd_format(cx, "layer '%s' (%s)", layer->name, op.name)};
  step->op.settings = hd_copy(cx, op.settings, op.settings_size, 1);
  for (; *inputs; inputs++) HD_PUSH(cx, step->inputs, *inputs);
  for (int at = 0; at < op.result_count; at++) {
    hd_value *result = HD_NEW(cx, hd_value);
    result->host_step = step;
    HD_PUSH(cx, step->results, result);
  }
  const char *cause = hd_format(cx, "%s gives a result whose size depends on data", step->subject);
  hd_handover *handover = hd_graph_handover(cx, layer->graph, cause);
  HD_PUSH(cx, handover->steps, step);
  return step->results;
}

// ---- Segments ----

hd_handover *hd_graph_handover(hd_context *cx, hd_graph *graph, const char *cause) {
  if (graph->handover) return graph->handover;
  graph->dynamic_cause = cause;
  return graph->handover = HD_NEW(cx, hd_handover);
}

static void output_if_computed(hd_context *cx, hd_graph *graph, hd_map *seen, hd_value *value) {
  if (!value->producer || hd_map_get(seen, value)) return;
  hd_map_put(cx, seen, value, value);
  const char *name = value->name ? value->name : value->producer->name;
  hd_graph_output(cx, graph, name ? name : "", value);
}

void hd_graph_hand_over(hd_context *cx, hd_graph *graph) {
  hd_handover *handover = graph->handover;
  if (!handover) return;
  HD_EACH (output, graph->outputs) HD_PUSH(cx, handover->tensors, output->value);
  graph->outputs.count = 0;
  hd_map seen = {0};
  HD_EACH (tensor, handover->tensors) output_if_computed(cx, graph, &seen, *tensor);
  HD_EACH (step, handover->steps)
    HD_EACH (input, (*step)->inputs) output_if_computed(cx, graph, &seen, *input);
}
