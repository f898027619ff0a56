// A plan's memory on OpenCL. A device limits the size of one buffer, so the arena and the weights may take
// several.
#include "runtime/opencl_executable.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_PARTS = 1 << 16 };

typedef hd_opencl_executable executable;

static bool is_port(hd_region region) {
  return region == HD_REGION_INPUT || region == HD_REGION_OUTPUT;
}

// ---- Where the buffers start ----

static hd_status add_buffers(executable *self, hd_region region, uint32_t count) {
  uint32_t known = self->buffer_counts[region];
  if (count <= known) return NULL;
  hd_opencl_buffer *longer = realloc(self->buffers[region], count * sizeof *longer);
  if (!longer) return hd_out_of_memory();
  for (uint32_t at = known; at < count; at++)
    longer[at] = (hd_opencl_buffer){.start = is_port(region) || !at ? 0 : UINT64_MAX};
  self->buffers[region] = longer;
  self->buffer_counts[region] = count;
  return NULL;
}

static hd_status misplaced(void) {
  return hd_status_make(HD_INVALID, "the plan is damaged: its buffers are out of order");
}

static hd_status find_parts(executable *self, const hd_plan_launch *launch) {
  for (const hd_plan_argument *it = launch->arguments; it < launch->arguments + launch->argument_count;
       it++) {
    if (is_port((hd_region)it->region)) continue;
    if (it->index >= MOST_PARTS) return misplaced();
    HD_TRY(add_buffers(self, (hd_region)it->region, it->index + 1));
    hd_opencl_buffer *part = &self->buffers[it->region][it->index];
    if (it->offset < part->start) part->start = it->offset;
  }
  return NULL;
}

static uint64_t end_of(const executable *self, hd_region region, uint32_t index) {
  const hd_plan *plan = self->base.plan;
  if (is_port(region))
    return hd_plan_tensor_bytes(&(region == HD_REGION_INPUT ? plan->inputs : plan->outputs)[index]);
  if (index + 1 < self->buffer_counts[region]) return self->buffers[region][index + 1].start;
  if (region == HD_REGION_FAULTS) return plan->fault_count * sizeof(int64_t);
  return region == HD_REGION_ARENA ? plan->arena_bytes : plan->weight_bytes;
}

// ---- Creating them ----

static hd_status write_weights(const executable *self, const hd_opencl_buffer *buffer, uint64_t end) {
  const hd_weights *weights = &self->base.weights;
  for (const hd_weight_run *run = weights->runs; run < weights->runs + weights->count; run++) {
    uint64_t from = run->offset > buffer->start ? run->offset : buffer->start;
    uint64_t to = run->offset + run->size < end ? run->offset + run->size : end;
    if (from < to)
      HD_TRY(HD_CL(clEnqueueWriteBuffer, self->link.queue, buffer->handle, true, from - buffer->start,
                   to - from, (const char *)run->data + (from - run->offset), 0, NULL, NULL));
  }
  return NULL;
}

hd_status hd_opencl_buffer_clear(const executable *self, hd_region region, uint32_t index) {
  const uint8_t zero = 0;
  const hd_opencl_buffer *buffer = &self->buffers[region][index];
  HD_TRY(HD_CL(clEnqueueFillBuffer, self->link.queue, buffer->handle, &zero, sizeof zero, 0,
               end_of(self, region, index) - buffer->start, 0, NULL, NULL));
  return HD_CL(clFinish, self->link.queue);
}

// Some devices allow more than the largest allocation that they report, so that limit only explains a
// failure.
static hd_status create_buffer(executable *self, hd_region region, uint32_t index) {
  static const char *const purposes[] = {"an input", "an output", "intermediate tensors", "the weights",
                                         "reports of faults"};
  uint64_t access = region == HD_REGION_WEIGHTS ? HD_CL_MEM_READ_ONLY : HD_CL_MEM_READ_WRITE;
  hd_opencl_buffer *buffer = &self->buffers[region][index];
  uint64_t end = end_of(self, region, index), size = end - buffer->start;
  if (end < buffer->start || end == UINT64_MAX) return misplaced();
  int32_t result;
  buffer->handle = hd_opencl.clCreateBuffer(self->link.context, access, size ? size : 1, NULL, &result);
  hd_status status = hd_opencl_check(result, "clCreateBuffer");
  // Drivers allocate at first use, so filling a buffer here also makes a shortage show here.
  if (!status && size && !is_port(region))
    status = region == HD_REGION_WEIGHTS ? write_weights(self, buffer, end)
                                         : hd_opencl_buffer_clear(self, region, index);
  return hd_status_prefix(
      status, "%" PRIu64 " bytes were needed for %s, and the device's largest allocation is %" PRId64, size,
      purposes[region], self->base.device->target.buffer_bytes);
}

hd_status hd_opencl_buffers_create(executable *self) {
  const hd_plan *plan = self->base.plan;
  HD_TRY(add_buffers(self, HD_REGION_INPUT, plan->input_count));
  HD_TRY(add_buffers(self, HD_REGION_OUTPUT, plan->output_count));
  HD_TRY(add_buffers(self, HD_REGION_FAULTS, plan->fault_count > 0));
  for (uint32_t at = 0; at < plan->launch_count; at++) HD_TRY(find_parts(self, &plan->launches[at]));
  for (hd_region region = HD_REGION_INPUT; region <= HD_REGION_FAULTS; region++)
    for (uint32_t at = 0; at < self->buffer_counts[region]; at++) HD_TRY(create_buffer(self, region, at));
  return NULL;
}

void hd_opencl_buffers_release(executable *self) {
  for (hd_region region = HD_REGION_INPUT; region <= HD_REGION_FAULTS; region++) {
    for (uint32_t at = 0; at < self->buffer_counts[region]; at++)
      if (self->buffers[region][at].handle) hd_opencl.clReleaseMemObject(self->buffers[region][at].handle);
    free(self->buffers[region]);
  }
}
