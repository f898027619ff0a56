// Memory on OpenCL. A device limits the size of one buffer, so a plan's arena may take several.
#include "runtime/opencl_executable.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_PARTS = 1 << 16 };

typedef hd_opencl_executable executable;

static bool is_port(hd_region region) {
  return region == HD_REGION_INPUT || region == HD_REGION_OUTPUT;
}

// Some devices allow more than the largest allocation that they report, so that limit only explains a
// failure.
static hd_status explain_shortage(hd_status status, const hd_device *device, uint64_t size,
                                  const char *purpose) {
  return hd_status_prefix(
      status, "%" PRIu64 " bytes were needed for %s, and the device's largest allocation is %" PRId64, size,
      purpose, device->target.buffer_bytes);
}

static const hd_opencl_link *link_of(const hd_device *device) {
  return device->state;
}

static hd_status create(const hd_device *device, uint64_t access, uint64_t size, hd_cl_buffer *out_handle) {
  int32_t result;
  *out_handle = hd_opencl.clCreateBuffer(link_of(device)->context, access, size ? size : 1, NULL, &result);
  return hd_opencl_check(result, "clCreateBuffer");
}

// ---- The model's buffers ----

hd_status hd_opencl_allocate(hd_device *device, uint64_t size, bool is_constant, void **out_memory) {
  hd_cl_buffer handle;
  hd_status status = create(device, is_constant ? HD_CL_MEM_READ_ONLY : HD_CL_MEM_READ_WRITE, size, &handle);
  *out_memory = handle;
  return hd_status_prefix(
      explain_shortage(status, device, size, is_constant ? "the weights" : "a tensor that runs change"),
      "device %s", device->id);
}

void hd_opencl_release(hd_device *device, void *memory, uint64_t size) {
  (void)device, (void)size;
  hd_opencl.clReleaseMemObject(memory);
}

// Drivers allocate at first use, so a shortage may show here.
hd_status hd_opencl_write(hd_device *device, void *memory, uint64_t offset, const void *data, uint64_t size) {
  hd_cl_queue queue = link_of(device)->queue;
  hd_status status = HD_CL(clEnqueueWriteBuffer, queue, memory, true, offset, size, data, 0, NULL, NULL);
  if (!status) status = HD_CL(clFinish, queue);
  return hd_status_prefix(explain_shortage(status, device, offset + size, "the weights"), "device %s",
                          device->id);
}

hd_status hd_opencl_read(hd_device *device, void *memory, void *out, uint64_t size) {
  return HD_CL(clEnqueueReadBuffer, link_of(device)->queue, memory, true, 0, size, out, 0, NULL, NULL);
}

hd_status hd_opencl_copy(hd_device *device, void *to, void *from, uint64_t size) {
  HD_TRY(HD_CL(clEnqueueCopyBuffer, link_of(device)->queue, from, to, 0, 0, size, 0, NULL, NULL));
  return HD_CL(clFinish, link_of(device)->queue);
}

// ---- Where a plan's own buffers start ----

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
    if (is_port((hd_region)it->region) || hd_is_buffer(it)) continue;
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
  if (region == HD_REGION_SIZES) return plan->size_count * sizeof(int32_t);
  return region == HD_REGION_FAULTS ? plan->fault_count * sizeof(int64_t) : plan->arena_bytes;
}

// ---- Creating them ----

hd_status hd_opencl_buffer_clear(const executable *self, hd_region region, uint32_t index) {
  const uint8_t zero = 0;
  const hd_opencl_buffer *buffer = &self->buffers[region][index];
  HD_TRY(HD_CL(clEnqueueFillBuffer, self->link.queue, buffer->handle, &zero, sizeof zero, 0,
               end_of(self, region, index) - buffer->start, 0, NULL, NULL));
  return HD_CL(clFinish, self->link.queue);
}

static hd_status create_buffer(executable *self, hd_region region, uint32_t index) {
  static const char *const purposes[] = {
      "an input", "an output",
      "intermediate tensors", [HD_REGION_FAULTS] = "reports of faults", [HD_REGION_SIZES] = "the sizes"};
  hd_opencl_buffer *buffer = &self->buffers[region][index];
  uint64_t end = end_of(self, region, index), size = end - buffer->start;
  if (end < buffer->start || end == UINT64_MAX) return misplaced();
  hd_status status = create(self->base.device, HD_CL_MEM_READ_WRITE, size, &buffer->handle);
  // Drivers allocate at first use, so filling a buffer here also makes a shortage show here.
  if (!status && size && !is_port(region)) status = hd_opencl_buffer_clear(self, region, index);
  return explain_shortage(status, self->base.device, size, purposes[region]);
}

hd_status hd_opencl_buffers_create(executable *self) {
  const hd_plan *plan = self->base.plan;
  HD_TRY(add_buffers(self, HD_REGION_INPUT, plan->input_count));
  HD_TRY(add_buffers(self, HD_REGION_OUTPUT, plan->output_count));
  HD_TRY(add_buffers(self, HD_REGION_FAULTS, plan->fault_count > 0));
  HD_TRY(add_buffers(self, HD_REGION_SIZES, plan->size_count > 0));
  for (uint32_t at = 0; at < plan->launch_count; at++) HD_TRY(find_parts(self, &plan->launches[at]));
  for (hd_region region = HD_REGION_INPUT; region <= HD_REGION_SIZES; region++)
    for (uint32_t at = 0; at < self->buffer_counts[region]; at++) HD_TRY(create_buffer(self, region, at));
  return NULL;
}

void hd_opencl_buffers_release(executable *self) {
  for (hd_region region = HD_REGION_INPUT; region <= HD_REGION_SIZES; region++) {
    for (uint32_t at = 0; at < self->buffer_counts[region]; at++)
      if (self->buffers[region][at].handle) hd_opencl.clReleaseMemObject(self->buffers[region][at].handle);
    free(self->buffers[region]);
  }
}
