#include "compiler/driver/watch.h"
#include "compiler/ir/interpret.h"
#include "compiler/measure/live.h"
#include "compiler/verify/verifier.h"
#include "runtime/program.h"

#include <string.h>

// Only a memory's place changes, of which a kernel's code knows nothing.
static void expose_values(hd_context *cx, hd_network *network, hd_plan_parts *parts) {
  HD_EACH (node, network->graph->nodes) {
    HD_EACH (value, (*node)->outputs) {
      const hd_slot *slot = hd_facts_of_value(cx, network, *value)->slot;
      if (!slot || slot->memory->place.region != HD_REGION_ARENA) continue;
      slot->memory->place = (hd_plan_argument){HD_REGION_OUTPUT, (uint32_t)parts->outputs.count, 0};
      HD_PUSH(cx, parts->outputs,
              (hd_plan_tensor){"", slot->memory->type, {1, {slot->memory->elements}}, {0}});
    }
  }
}

// The runtime gives a state back in the model's type and order of axes, and slots describe it as it is
// stored.
static void store_states(hd_context *cx, hd_verifier *v, hd_buffer *outputs) {
  hd_network *network = v->lowered.network;
  HD_EACH (state, network->graph->states) {
    const hd_value *value = network->graph->outputs.items[state->output].value;
    hd_shape shape = hd_shape_in_run(cx, value->shape, v->original.words);
    hd_view_of_slot views[] = {
        {hd_slot_in_run(cx, hd_facts_of_value(cx, network, value)->slot, shape.rank, v->original.words),
         hd_buffer_create(cx, hd_dense_bytes(value->type, &shape))},
        hd_dense_view(cx, hd_program_output(v->program, (int)state->output)->type, &shape, NULL,
                      outputs[state->output].data)};
    hd_copy_view(&shape, views);
    outputs[state->output].data = views[0].bytes;
  }
}

static void keep_values(hd_context *cx, hd_verifier *v, const hd_buffer *outputs) {
  hd_network *network = v->lowered.network;
  const int32_t *words = v->original.words;
  HD_EACH (node, network->graph->nodes) {
    HD_EACH (value, (*node)->outputs) {
      const hd_slot *slot = hd_facts_of_value(cx, network, *value)->slot;
      if (!slot) continue;
      const hd_plan_argument *place = &slot->memory->place;
      const hd_value *twin = hd_original_of(cx, &v->original, *value);
      char *dense = hd_alloc(cx, hd_value_bytes(twin) + 1, 1);
      hd_view_of_slot views[] = {
          hd_dense_view(cx, twin->type, &twin->shape, NULL, dense),
          {hd_slot_in_run(cx, slot, twin->shape.rank, words),
           place->region == HD_REGION_SIZES ? (char *)words + place->offset : outputs[place->index].data}};
      hd_copy_view(&twin->shape, views);
      hd_map_put(cx, &v->local->given, twin, dense);
      hd_map_put(cx, &v->orders, twin, hd_facts_of_value(cx, network, *value)->order);
    }
  }
}

static void lower(hd_context *cx, hd_verifier *v, hd_graph *graph) {
  graph->keeps_every_value = true;
  v->lowered = hd_lower_graph(cx, graph, hd_prepare_graph(cx, graph, &v->settings), &v->settings, NULL);
  int kept = 0;
  HD_EACH (kernel, v->lowered.kernels)
    if (kernel->nodes.count) v->lowered.kernels.items[kept++] = *kernel;
  v->lowered.kernels.count = kept;
}

void hd_capture_run(hd_context *cx, hd_verifier *v, hd_graph *graph, const hd_tensor *inputs) {
  hd_graph_prune(cx, graph);
  v->original = hd_original_create(cx, graph);
  lower(cx, v, graph);
  hd_plan_parts parts = {.fill = hd_interpret_constant};
  hd_add_ports(cx, graph, &parts);
  expose_values(cx, v->lowered.network, &parts);
  parts.launches = hd_launches_of(cx, &v->settings.target, &v->lowered);
  v->program = hd_view_in_context(
      cx, cx, hd_load_in_context(cx, v->model->device, hd_assemble_plan(cx, &parts, &v->settings)), inputs);
  // Sizes that the kernels of a branch not taken cannot bear are refused here, before those run.
  bool has_counts = hd_program_is_dynamic(v->program);
  if (!has_counts) hd_original_fix(cx, &v->original, hd_keep_words(cx, v->program));

  hd_buffer *outputs = HD_ARRAY(cx, hd_buffer, parts.outputs.count);
  for (int i = 0; i < parts.outputs.count; i++) {
    size_t size = hd_program_output(v->program, i)->size;
    outputs[i] =
        (hd_buffer){memset(hd_buffer_create(cx, size), 0xff, size), size}; // NaNs show a missing store
  }
  hd_check(cx, hd_program_run(v->program, inputs, graph->inputs.count, outputs, parts.outputs.count));
  for (int i = 0; hd_program_result(v->program, i); i++)
    outputs[i].data = (void *)hd_program_result(v->program, i)->data;
  if (has_counts) hd_original_fix(cx, &v->original, hd_keep_words(cx, v->program));
  store_states(cx, v, outputs);

  v->local = hd_evaluation_create(cx, v->referee);
  v->whole = hd_evaluation_create(cx, v->referee);
  for (int i = 0; i < graph->inputs.count; i++) {
    const hd_value *input = v->original.graph->inputs.items[i].value;
    const void *data = inputs[i].data ? inputs[i].data : "";
    hd_map_put(cx, &v->local->given, input, data);
    hd_map_put(cx, &v->whole->given, input, data);
  }
  keep_values(cx, v, outputs);
}
