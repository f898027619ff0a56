// Loading and running plans on OpenCL. Each launch has a kernel object of its own, so its arguments are set
// once, and a run only queues them in order.
#include "runtime/opencl_binary.h"
#include "runtime/opencl_executable.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LOG_CHARS = 8000 };

typedef hd_opencl_executable executable;

// ---- Loading ----

// Consumes `status`.
static hd_status with_build_log(hd_status status, const hd_device *device, hd_cl_program program) {
  size_t size = 0;
  hd_opencl.clGetProgramBuildInfo(program, device->handle, HD_CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char *log = calloc(size + 1, 1);
  if (!log) return status;
  hd_opencl.clGetProgramBuildInfo(program, device->handle, HD_CL_PROGRAM_BUILD_LOG, size, log, NULL);
  hd_status longer =
      hd_status_make(hd_status_code(status), "%s\n%.*s", hd_status_message(status), MAX_LOG_CHARS, log);
  free(log);
  hd_status_free(status);
  return longer;
}

static hd_status build_program(executable *self, const char *source, hd_cl_program *out_program) {
  const hd_device *device = self->base.device;
  hd_cl_device handle = device->handle;
  // Division is exact where the device can make it so.
  bool is_exact =
      hd_opencl_number(device, HD_CL_DEVICE_SINGLE_FP_CONFIG) & HD_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  const char *options =
      is_exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
  *out_program = hd_opencl_recall(device, self->link.context, source, options);
  if (*out_program) return NULL;
  int32_t result;
  *out_program = hd_opencl.clCreateProgramWithSource(self->link.context, 1, &source, NULL, &result);
  HD_TRY(hd_opencl_check(result, "clCreateProgramWithSource"));
  hd_status status = HD_CL(clBuildProgram, *out_program, 1, &handle, options, NULL, NULL);
  if (status) return with_build_log(status, device, *out_program);
  hd_opencl_remember(device, *out_program, source, options);
  return NULL;
}

static hd_status enqueue_kernel(const executable *self, hd_cl_queue queue, const hd_plan_launch *launch,
                                hd_cl_kernel kernel, hd_cl_event *out_event) {
  size_t tasks = hd_live_tasks(self->base.live, launch);
  size_t local = launch->threads, global = (tasks ? tasks : 1) * local;
  return HD_CL(clEnqueueNDRangeKernel, queue, kernel, 1, NULL, &global, &local, 0, NULL, out_event);
}

// A kernel's registers may allow it a smaller group than the device's largest. NVIDIA's driver says 256 for
// every kernel and runs more, so only a launch can tell. One that could change a parameter is not
// tried.
static hd_status check_group_size(const executable *self, const hd_plan_launch *launch, hd_cl_kernel kernel) {
  size_t most;
  HD_TRY(HD_CL(clGetKernelWorkGroupInfo, kernel, self->base.device->handle, HD_CL_KERNEL_WORK_GROUP_SIZE,
               sizeof most, &most, NULL));
  if (launch->threads <= most || hd_launch_uses(launch, HD_REGION_VARIABLE)) return NULL;
  hd_status failure = enqueue_kernel(self, self->link.queue, launch, kernel, NULL);
  if (!failure) failure = HD_CL(clFinish, self->link.queue);
  if (!failure || hd_status_code(failure) == HD_OUT_OF_MEMORY) return failure;
  self->base.device->group_limit = (int)most;
  hd_status refusal = hd_status_make(
      HD_UNSUPPORTED, "it has groups of %u threads, but the device allows this kernel %zu (%s)",
      launch->threads, most, hd_status_message(failure));
  hd_status_free(failure);
  return refusal;
}

static hd_buffer_place place_of(const executable *self, const hd_ports *ports, uint32_t launch, uint32_t at) {
  const hd_plan *plan = self->base.plan;
  const hd_plan_argument *argument = &plan->launches[launch].arguments[at];
  if (hd_is_buffer(argument)) return self->base.places[launch][at];
  const hd_buffer_place *place = argument->region == HD_REGION_INPUT ? hd_port_place(ports, argument->index)
                                 : argument->region == HD_REGION_OUTPUT
                                     ? hd_port_place(ports, plan->input_count + argument->index)
                                     : NULL;
  if (place) return (hd_buffer_place){.memory = place->memory, .offset = place->offset + argument->offset};
  const hd_opencl_buffer *buffer = &self->buffers[argument->region][argument->index];
  return (hd_buffer_place){.memory = buffer->handle, .offset = argument->offset - buffer->start};
}

// Sets those that lie in regions up to `last`.
static hd_status set_arguments(const executable *self, const hd_ports *ports, uint32_t index,
                               hd_region last) {
  const hd_plan_launch *launch = &self->base.plan->launches[index];
  hd_cl_kernel kernel = self->kernels[index];
  for (uint32_t at = 0, parameter = 0; at < launch->argument_count; at++, parameter++) {
    bool has_buffer = !launch->bases || launch->bases[at] == at;
    parameter += has_buffer;
    if (launch->arguments[at].region > last) continue;
    hd_buffer_place place = place_of(self, ports, index, at);
    if (has_buffer) HD_TRY(HD_CL(clSetKernelArg, kernel, parameter - 1, sizeof(hd_cl_buffer), &place.memory));
    HD_TRY(HD_CL(clSetKernelArg, kernel, parameter, sizeof place.offset, &place.offset));
  }
  return NULL;
}

static hd_status create_kernel(executable *self, uint32_t index) {
  const hd_plan_launch *launch = &self->base.plan->launches[index];
  int32_t result;
  self->kernels[index] = hd_opencl.clCreateKernel(self->programs[launch->module], launch->entry, &result);
  HD_TRY(hd_opencl_check(result, "clCreateKernel"));
  HD_TRY(set_arguments(self, &(hd_ports){0}, index, HD_REGION_SIZES));
  return check_group_size(self, launch, self->kernels[index]);
}

// The sizes do not change until the queue is empty.
static hd_status send_sizes(executable *self) {
  const hd_live *live = self->base.live;
  size_t size = self->base.plan->size_count * sizeof *live->sizes;
  if (size)
    HD_TRY(HD_CL(clEnqueueWriteBuffer, self->link.queue, self->buffers[HD_REGION_SIZES][0].handle, false, 0,
                 size, live->sizes, 0, NULL, NULL));
  self->sent_version = live->version;
  self->pass_ms = 0;
  return NULL;
}

static hd_status load(hd_executable *base) {
  executable *self = (executable *)base;
  const hd_plan *plan = base->plan;
  self->link = *(hd_opencl_link *)base->device->state;
  // Each list ends with a NULL.
  self->programs = calloc(plan->module_count + 1, sizeof(hd_cl_program));
  self->kernels = calloc(plan->launch_count + 1, sizeof(hd_cl_kernel));
  self->events = calloc(plan->launch_count + 1, sizeof(hd_cl_event));
  base->faults = calloc(plan->fault_count + 1, sizeof *base->faults);
  if (!base->faults || !self->programs || !self->kernels || !self->events) return hd_out_of_memory();
  HD_TRY(hd_opencl_buffers_create(self));
  HD_TRY(send_sizes(self));
  HD_TRY(HD_CL(clFinish, self->link.queue));
  for (uint32_t at = 0; at < plan->module_count && plan->launch_count; at++)
    HD_TRY(build_program(self, plan->modules[at].code, &self->programs[at]));
  for (uint32_t at = 0; at < plan->launch_count; at++)
    HD_TRY(hd_status_of_launch(create_kernel(self, at), &plan->launches[at]));
  return NULL;
}

static void unload(hd_executable *base) {
  executable *self = (executable *)base;
  hd_opencl.clFinish(self->link.queue);
  hd_opencl_delay_release(&self->delay);
  for (hd_cl_kernel *kernel = self->kernels; kernel && *kernel; kernel++) hd_opencl.clReleaseKernel(*kernel);
  for (hd_cl_program *program = self->programs; program && *program; program++)
    hd_opencl.clReleaseProgram(*program);
  hd_opencl_buffers_release(self);
  free(self->events);
  free(self->kernels);
  free(self->programs);
  free((void *)base->faults);
}

// ---- Running ----

// The driver may read the caller's inputs until the queue is empty, so a failure waits for that.
static hd_status settled(executable *self, hd_status status) {
  if (status) hd_opencl.clFinish(self->link.queue);
  return status;
}

// A place's handle may be that of a buffer which has since been released, so places are set for every run.
static hd_status use_places(executable *self, const hd_ports *ports) {
  if (!ports->places && !self->has_places) return NULL;
  self->has_places = true;
  for (uint32_t at = 0; at < self->base.plan->launch_count; at++)
    HD_TRY(set_arguments(self, ports, at, HD_REGION_OUTPUT));
  self->has_places = ports->places;
  return NULL;
}

static hd_status bind(hd_executable *base, const hd_ports *ports) {
  executable *self = (executable *)base;
  HD_TRY(use_places(self, ports));
  if (self->sent_version != base->live->version) HD_TRY(settled(self, send_sizes(self)));
  for (uint32_t at = 0; at < base->plan->input_count; at++) {
    size_t size = hd_live_bytes(base->live, &base->plan->inputs[at]);
    if (size && !hd_port_place(ports, at))
      HD_TRY(settled(self,
                     HD_CL(clEnqueueWriteBuffer, self->link.queue, self->buffers[HD_REGION_INPUT][at].handle,
                           false, 0, size, ports->inputs[at].data, 0, NULL, NULL)));
  }
  return NULL;
}

hd_status hd_opencl_enqueue(const executable *self, hd_cl_queue queue, uint32_t launch,
                            hd_cl_event *out_event) {
  const hd_plan_launch *it = &self->base.plan->launches[launch];
  hd_status status = hd_status_prefix(enqueue_kernel(self, queue, it, self->kernels[launch], out_event),
                                      "the kernel of %s, with %" PRIu64 " groups of %u threads", it->label,
                                      it->tasks, it->threads);
  return hd_status_under_rules(status, it->rules);
}

static hd_status enqueue_run(void *state, uint32_t run, uint32_t begin, uint32_t end) {
  (void)run;
  executable *self = state;
  for (uint32_t at = begin; at < end; at++)
    if (hd_live_tasks(self->base.live, &self->base.plan->launches[at]))
      HD_TRY(settled(self, hd_opencl_enqueue(self, self->link.queue, at, NULL)));
  return NULL;
}

static hd_status enqueue_read_of_faults(executable *self) {
  size_t size = self->base.plan->fault_count * sizeof(int64_t);
  if (!size) return NULL;
  return settled(self, HD_CL(clEnqueueReadBuffer, self->link.queue, self->buffers[HD_REGION_FAULTS][0].handle,
                             false, 0, size, (void *)self->base.faults, 0, NULL, NULL));
}

hd_status hd_opencl_settle(void *state) {
  executable *self = state;
  HD_TRY(enqueue_read_of_faults(self));
  return HD_CL(clFinish, self->link.queue);
}

// The host has a part in a plan with steps, so its clock times those.
static hd_status launch(hd_executable *base, double *out_ms) {
  executable *self = (executable *)base;
  const hd_flow_driver driver = {enqueue_run, hd_opencl_settle, self};
  if (!out_ms) return hd_flow_run(base, &driver);
  if (!base->plan->step_count) return hd_opencl_time_pass(self, out_ms);
  HD_TRY(HD_CL(clFinish, self->link.queue));
  double start = hd_now_ms();
  HD_TRY(hd_flow_run(base, &driver));
  HD_TRY(HD_CL(clFinish, self->link.queue));
  *out_ms = hd_now_ms() - start;
  return NULL;
}

static hd_status profile(hd_executable *base, double *out_ms) {
  return hd_opencl_time_launches((executable *)base, out_ms);
}

static hd_status read_sizes(hd_executable *base) {
  executable *self = (executable *)base;
  return settled(self,
                 HD_CL(clEnqueueReadBuffer, self->link.queue, self->buffers[HD_REGION_SIZES][0].handle, true,
                       0, base->plan->size_count * sizeof(int32_t), base->live->sizes, 0, NULL, NULL));
}

static hd_status finish(hd_executable *base, const hd_ports *ports) {
  executable *self = (executable *)base;
  HD_TRY(enqueue_read_of_faults(self));
  for (uint32_t at = 0; at < base->plan->output_count; at++) {
    size_t size = hd_live_bytes(base->live, &base->plan->outputs[at]);
    if (size && !hd_port_place(ports, base->plan->input_count + at))
      HD_TRY(settled(self,
                     HD_CL(clEnqueueReadBuffer, self->link.queue, self->buffers[HD_REGION_OUTPUT][at].handle,
                           true, 0, size, ports->outputs[at].data, 0, NULL, NULL)));
  }
  HD_TRY(HD_CL(clFinish, self->link.queue));
  return hd_has_fault(base) ? hd_opencl_buffer_clear(self, HD_REGION_FAULTS, 0) : NULL;
}

const hd_driver hd_opencl_driver = {
    .api = HD_OPENCL,
    .executable_size = sizeof(executable),
    .enumerate = hd_opencl_enumerate,
    .open = hd_opencl_open,
    .close = hd_opencl_close,
    .load = load,
    .unload = unload,
    .allocate = hd_opencl_allocate,
    .release = hd_opencl_release,
    .write = hd_opencl_write,
    .read = hd_opencl_read,
    .copy = hd_opencl_copy,
    .bind = bind,
    .launch = launch,
    .profile = profile,
    .read_sizes = read_sizes,
    .finish = finish,
};
