// What the files of the OpenCL driver share.
#ifndef HEDDLE_RUNTIME_OPENCL_EXECUTABLE_H
#define HEDDLE_RUNTIME_OPENCL_EXECUTABLE_H

#include "runtime/flow.h"
#include "runtime/opencl_api.h"

// A device's state. Copies cost more on a queue that keeps times, so only timing uses one.
typedef struct {
  hd_cl_context context;
  hd_cl_queue queue, timed_queue;
} hd_opencl_link;

// A kernel that does nothing but keep a GPU busy.
typedef struct {
  hd_cl_program program;
  hd_cl_kernel kernel;
  hd_cl_buffer result;
  double rounds_per_ms; // 0 until all of this is ready
} hd_opencl_delay;

// An input, an output, the words for faults or sizes, or a part of the arena.
typedef struct {
  hd_cl_buffer handle;
  uint64_t start; // in its region
} hd_opencl_buffer;

typedef struct {
  hd_executable base;
  hd_opencl_link link;
  hd_opencl_buffer *buffers[HD_REGION_SIZES + 1]; // by an argument's region and index
  uint32_t buffer_counts[HD_REGION_SIZES + 1];
  hd_cl_program *programs; // one a module
  hd_cl_kernel *kernels;   // one a launch
  hd_cl_event *events;     // one a launch, while it is being timed
  double pass_ms;          // as last timed, or 0
  uint64_t sent_version;   // of the live sizes that the device has
  bool has_places;         // the kernels' arguments point at some of the last run's
  hd_opencl_delay delay;
} hd_opencl_executable;

// ---- opencl_devices.c ----

// For any integer of up to 64 bits, the host being little-endian. 0 if the device does not say.
uint64_t hd_opencl_number(const hd_device *device, uint32_t name);
hd_status hd_opencl_enumerate(hd_device_list *list, int threads);
hd_status hd_opencl_open(hd_device *device);
void hd_opencl_close(hd_device *device);

// ---- opencl_buffers.c ----

// These are the driver's functions for the model's buffers.
hd_status hd_opencl_allocate(hd_device *device, uint64_t size, bool is_constant, void **out_memory);
void hd_opencl_release(hd_device *device, void *memory, uint64_t size);
hd_status hd_opencl_write(hd_device *device, void *memory, uint64_t offset, const void *data, uint64_t size);
hd_status hd_opencl_read(hd_device *device, void *memory, void *out, uint64_t size);
hd_status hd_opencl_copy(hd_device *device, void *to, void *from, uint64_t size);

// Creates the plan's own buffers, with the arena zeroed.
hd_status hd_opencl_buffers_create(hd_opencl_executable *self);
hd_status hd_opencl_buffer_clear(const hd_opencl_executable *self, hd_region region, uint32_t index);
void hd_opencl_buffers_release(hd_opencl_executable *self);

// ---- opencl.c ----

// `out_event` may be NULL. A launch with no live tasks gets one, which finds that it has no work.
hd_status hd_opencl_enqueue(const hd_opencl_executable *self, hd_cl_queue queue, uint32_t launch,
                            hd_cl_event *out_event);

// An hd_flow_settle, whose state is the executable.
hd_status hd_opencl_settle(void *state);

// ---- opencl_timing.c. These wait for the device, also when they fail. ----

hd_status hd_opencl_time_pass(hd_opencl_executable *self, double *out_ms);
hd_status hd_opencl_time_launches(hd_opencl_executable *self, double *out_ms);
void hd_opencl_delay_release(hd_opencl_delay *delay);

#endif
