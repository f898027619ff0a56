#include "runtime/results.h"

#include "runtime/system.h"

#include <stdlib.h>

void hd_results_describe(const hd_live *live, hd_tensor_info *outputs) {
  for (uint32_t at = 0; live->has_counts && at < live->plan->output_count; at++) {
    outputs[at].is_dynamic = true;
    outputs[at].size = 0;
  }
}

// A caller may give the last run's results back as inputs.
static bool holds_input(hd_buffer buffer, const hd_plan *plan, const hd_tensor *inputs) {
  for (uint32_t at = 0; at < plan->input_count; at++)
    if ((uintptr_t)inputs[at].data - (uintptr_t)buffer.data < buffer.size) return true;
  return false;
}

hd_status hd_results_begin(hd_results *results, const hd_live *live, const hd_ports *ports) {
  const hd_plan *plan = live->plan;
  if (!results->buffers) results->buffers = calloc((size_t)plan->output_count + 1, sizeof *results->buffers);
  if (!results->replaced) results->replaced = calloc((size_t)plan->output_count + 1, sizeof(void *));
  if (!results->tensors) results->tensors = calloc((size_t)plan->output_count + 1, sizeof *results->tensors);
  if (!results->buffers || !results->replaced || !results->tensors) return hd_out_of_memory();
  results->count = plan->output_count;
  for (uint32_t at = 0; at < plan->output_count; at++) {
    hd_buffer *buffer = &results->buffers[at];
    size_t size = hd_port_place(ports, plan->input_count + at) && !ports->is_lent
                      ? 0
                      : hd_live_bytes(live, &plan->outputs[at]);
    if (buffer->data && size <= buffer->size && !holds_input(*buffer, plan, ports->inputs)) continue;
    // As in the arena, whose tensors `verify` makes into outputs.
    void *data = aligned_alloc(HD_PLAN_ALIGNMENT, hd_round_up(size ? size : 1, HD_PLAN_ALIGNMENT));
    if (!data) return hd_out_of_memory();
    free(results->replaced[at]);
    results->replaced[at] = buffer->data;
    *buffer = (hd_buffer){data, size};
  }
  return NULL;
}

void hd_results_end(hd_results *results, const hd_live *live) {
  for (uint32_t at = 0; at < results->count; at++) {
    const hd_plan_tensor *output = &live->plan->outputs[at];
    results->tensors[at] = (hd_tensor){output->type, hd_live_shape(live, output), results->buffers[at].data,
                                       hd_live_bytes(live, output)};
    free(results->replaced[at]);
    results->replaced[at] = NULL;
  }
}

void hd_results_destroy(hd_results *results) {
  for (uint32_t at = 0; at < results->count; at++) {
    free(results->buffers[at].data);
    free(results->replaced[at]);
  }
  free(results->buffers);
  free(results->replaced);
  free(results->tensors);
}
