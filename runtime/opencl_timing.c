// Timing on OpenCL, by the driver's events.
#include "runtime/opencl_executable.h"

enum { FIRST_ROUNDS = 20000, MOST_ROUNDS = 1 << 26 };

// More than a driver takes to queue a launch with an event, and far less than would upset a display.
#define DELAY_MS_PER_LAUNCH 0.015
#define LONGEST_DELAY_MS 20.0

typedef hd_opencl_executable executable;

static hd_status elapsed(hd_cl_event first, hd_cl_event last, double *out_ms) {
  uint64_t start, end;
  HD_TRY(HD_CL(clGetEventProfilingInfo, first, HD_CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
  HD_TRY(HD_CL(clGetEventProfilingInfo, last, HD_CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
  *out_ms = (double)(end - start) * 1e-6;
  return NULL;
}

// Waits for what was queued, and gives the first failure.
static hd_status awaited(const executable *self, hd_status status) {
  int32_t result = hd_opencl.clFinish(self->link.timed_queue);
  return status ? status : hd_opencl_check(result, "clFinish");
}

static void release_events(hd_cl_event *events, uint32_t count) {
  for (uint32_t at = 0; at < count; at++) {
    if (events[at]) hd_opencl.clReleaseEvent(events[at]);
    events[at] = NULL;
  }
}

// ---- Whole passes ----

hd_status hd_opencl_time_pass(executable *self, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  *out_ms = 0;
  HD_TRY(HD_CL(clFinish, self->link.queue));
  if (!count) return NULL;
  int passes = hd_passes_to_time(self->pass_ms);
  uint64_t last = (uint64_t)passes * count - 1;
  hd_cl_event ends[2] = {0};
  hd_status status = NULL;
  for (uint64_t at = 0; at <= last && !status; at++)
    status = hd_opencl_enqueue(self, self->link.timed_queue, (uint32_t)(at % count),
                               at == 0      ? &ends[0]
                               : at == last ? &ends[1]
                                            : NULL);
  status = awaited(self, status);
  if (!status) status = elapsed(ends[0], ends[last > 0], out_ms);
  release_events(ends, 2);
  self->pass_ms = *out_ms /= passes;
  return status;
}

// ---- Each launch ----
//
// A GPU ends a short kernel sooner than the host queues the next, and the wait would count as that one's
// time. So the device is kept busy while the launches are queued.

void hd_opencl_delay_release(hd_opencl_delay *delay) {
  if (delay->kernel) hd_opencl.clReleaseKernel(delay->kernel);
  if (delay->program) hd_opencl.clReleaseProgram(delay->program);
  if (delay->result) hd_opencl.clReleaseMemObject(delay->result);
  *delay = (hd_opencl_delay){0};
}

static hd_status enqueue_delay(const executable *self, uint32_t rounds, hd_cl_event *out_event) {
  const size_t one = 1;
  HD_TRY(HD_CL(clSetKernelArg, self->delay.kernel, 1, sizeof rounds, &rounds));
  HD_TRY(HD_CL(clEnqueueNDRangeKernel, self->link.timed_queue, self->delay.kernel, 1, NULL, &one, &one, 0,
               NULL, out_event));
  return HD_CL(clFlush, self->link.timed_queue);
}

static hd_status create_delay(executable *self) {
  const char *source = "__kernel void delay(__global uint *result, uint rounds) {\n"
                       "  uint x = rounds;\n"
                       "  for (uint at = 0; at < rounds; at++) x = x * x + 1;\n"
                       "  *result = x;\n"
                       "}\n";
  hd_opencl_delay *delay = &self->delay;
  hd_cl_device handle = self->base.device->handle;
  int32_t result;
  hd_opencl_delay_release(delay);
  delay->result =
      hd_opencl.clCreateBuffer(self->link.context, HD_CL_MEM_READ_WRITE, sizeof(uint32_t), NULL, &result);
  HD_TRY(hd_opencl_check(result, "clCreateBuffer"));
  delay->program = hd_opencl.clCreateProgramWithSource(self->link.context, 1, &source, NULL, &result);
  HD_TRY(hd_opencl_check(result, "clCreateProgramWithSource"));
  HD_TRY(HD_CL(clBuildProgram, delay->program, 1, &handle, "", NULL, NULL));
  delay->kernel = hd_opencl.clCreateKernel(delay->program, "delay", &result);
  HD_TRY(hd_opencl_check(result, "clCreateKernel"));
  HD_TRY(HD_CL(clSetKernelArg, delay->kernel, 0, sizeof(hd_cl_buffer), &delay->result));

  // The first run also loads the kernel.
  hd_cl_event event = NULL;
  double ms = 0;
  hd_status status = enqueue_delay(self, FIRST_ROUNDS, NULL);
  status = awaited(self, status ? status : enqueue_delay(self, FIRST_ROUNDS, &event));
  if (!status) status = elapsed(event, event, &ms);
  release_events(&event, 1);
  if (!status) delay->rounds_per_ms = ms > 0 ? FIRST_ROUNDS / ms : FIRST_ROUNDS;
  return status;
}

static hd_status keep_busy(executable *self, uint32_t launches) {
  if (self->delay.rounds_per_ms == 0) HD_TRY(create_delay(self));
  double ms = DELAY_MS_PER_LAUNCH * launches;
  double rounds = (ms < LONGEST_DELAY_MS ? ms : LONGEST_DELAY_MS) * self->delay.rounds_per_ms;
  return enqueue_delay(self, rounds < MOST_ROUNDS ? (uint32_t)rounds : MOST_ROUNDS, NULL);
}

static hd_status time_run(void *state, uint32_t run, uint32_t begin, uint32_t end) {
  (void)run;
  const hd_flow_profile *times = state;
  executable *self = (executable *)times->executable;
  hd_status status = self->base.device->target.is_gpu ? keep_busy(self, end - begin) : NULL;
  for (uint32_t at = begin; at < end && !status; at++)
    status = hd_opencl_enqueue(self, self->link.timed_queue, at, &self->events[at]);
  status = awaited(self, status);
  for (uint32_t at = begin; at < end && !status; at++) {
    double ms = 0;
    status = elapsed(self->events[at], self->events[at], &ms);
    times->ms[at] += ms;
  }
  release_events(self->events + begin, end - begin);
  return status;
}

static hd_status settle(void *state) {
  return hd_opencl_settle(((const hd_flow_profile *)state)->executable);
}

hd_status hd_opencl_time_launches(executable *self, double *out_ms) {
  HD_TRY(HD_CL(clFinish, self->link.queue));
  return hd_flow_time_launches(&self->base, time_run, settle, out_ms);
}
