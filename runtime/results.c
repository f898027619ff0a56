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
static bool holds_input(hd_buffer buffer, const hd_tensor *inputs, uint32_t input_count) {
  for (uint32_t at = 0; at < input_count; at++)
    if ((uintptr_t)inputs[at].data - (uintptr_t)buffer.data < buffer.size) return true;
  return false;
}

static hd_status make_tables(hd_results *results, uint32_t count) {
  if (!results->buffers) results->buffers = calloc((size_t)count + 1, sizeof *results->buffers);
  if (!results->replaced) results->replaced = calloc((size_t)count + 1, sizeof(void *));
  if (!results->tensors) results->tensors = calloc((size_t)count + 1, sizeof *results->tensors);
  if (!results->buffers || !results->replaced || !results->tensors) return hd_out_of_memory();
  results->count = count;
  return NULL;
}

static hd_status reserve(hd_results *results, uint32_t output, size_t size, const hd_tensor *inputs,
                         uint32_t input_count) {
  hd_buffer *buffer = &results->buffers[output];
  if (buffer->data && size <= buffer->size && !holds_input(*buffer, inputs, input_count)) return NULL;
  // As in the arena, whose tensors `verify` makes into outputs.
  void *data = aligned_alloc(HD_PLAN_ALIGNMENT, hd_round_up(size ? size : 1, HD_PLAN_ALIGNMENT));
  if (!data) return hd_out_of_memory();
  free(results->replaced[output]);
  results->replaced[output] = buffer->data;
  *buffer = (hd_buffer){data, size};
  return NULL;
}

hd_status hd_results_hold(hd_results *results, const hd_program_outline *outline, const hd_tensor *inputs) {
  HD_TRY(make_tables(results, outline->output_count));
  for (uint32_t at = 0; at < outline->output_count; at++) {
    const hd_tensor_info *info = &outline->outputs[at];
    HD_TRY(reserve(results, at, info->size, inputs, outline->input_count));
    results->tensors[at] = (hd_tensor){info->type, info->shape, results->buffers[at].data, info->size};
  }
  return NULL;
}

hd_status hd_results_begin(hd_results *results, const hd_live *live, const hd_ports *ports) {
  const hd_plan *plan = live->plan;
  HD_TRY(make_tables(results, plan->output_count));
  for (uint32_t at = 0; at < plan->output_count; at++) {
    size_t size = hd_port_place(ports, plan->input_count + at) && !ports->is_lent
                      ? 0
                      : hd_live_bytes(live, &plan->outputs[at]);
    HD_TRY(reserve(results, at, size, ports->inputs, plan->input_count));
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
