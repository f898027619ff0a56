// OpenCL devices. Each launch has a kernel object of its own, so its arguments are set once, and a run only
// queues them in order.
#include "runtime/device.h"
#include "runtime/opencl_binary.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLATFORMS = 32, MAX_DEVICES = 64, MAX_LOG_CHARS = 8000 };

typedef struct {
  hd_cl_context context;
  hd_cl_queue queue;
} connection;

typedef struct {
  hd_executable base;
  connection link;
  hd_cl_buffer *buffers;   // each input, each output, the arena and the weights
  hd_cl_program *programs; // one a module
  hd_cl_kernel *kernels;   // one a launch
  hd_cl_event *events;     // one a launch, while it is being timed
} executable;

// ---- Devices ----

// Leaves the value as it is if the device does not say.
static void ask(const hd_device *device, uint32_t name, void *value, size_t size) {
  hd_opencl.clGetDeviceInfo(device->handle, name, size, value, NULL);
}

// For any integer of up to 64 bits, the host being little-endian. 0 if the device does not say.
static uint64_t ask_number(const hd_device *device, uint32_t name) {
  uint64_t value = 0;
  ask(device, name, &value, sizeof value);
  return value;
}

static bool has_extension(const hd_device *device, const char *name) {
  size_t size = 0;
  hd_opencl.clGetDeviceInfo(device->handle, HD_CL_DEVICE_EXTENSIONS, 0, NULL, &size);
  char *names = calloc(size + 1, 1);
  if (!names) return false;
  ask(device, HD_CL_DEVICE_EXTENSIONS, names, size);
  bool is_there = strstr(names, name);
  free(names);
  return is_there;
}

static void describe_extensions(hd_device *device) {
  char version[256] = "", standard[16] = "";
  ask(device, HD_CL_DEVICE_VERSION, version, sizeof version - 1); // "OpenCL 3.0 ..."
  snprintf(standard, sizeof standard, "opencl-%.3s", version + strlen("OpenCL "));
  hd_device_add_feature(device, device->target.has_f64, "f64");
  hd_device_add_feature(device, has_extension(device, "cl_khr_fp16"), "f16");
  hd_device_add_feature(device, *version, standard);
  unsigned char uuid[16] = {0};
  if (has_extension(device, "cl_khr_device_uuid")) ask(device, HD_CL_DEVICE_UUID_KHR, uuid, sizeof uuid);
  hd_device_set_uuid(device, uuid);
}

static void describe(hd_device *device, hd_cl_platform platform) {
  hd_target *target = &device->target;
  uint64_t type = ask_number(device, HD_CL_DEVICE_TYPE);
  size_t threads = ask_number(device, HD_CL_DEVICE_MAX_WORK_GROUP_SIZE), by_axis[16] = {threads};
  ask(device, HD_CL_DEVICE_MAX_WORK_ITEM_SIZES, by_axis, sizeof by_axis);
  snprintf(target->arch, sizeof target->arch, "opencl");
  target->units = (int32_t)ask_number(device, HD_CL_DEVICE_MAX_COMPUTE_UNITS);
  target->is_gpu = type & HD_CL_DEVICE_TYPE_GPU || !(type & HD_CL_DEVICE_TYPE_CPU);
  // So that the schedules for GPUs can be tested where there is none.
  const char *as_gpu = hd_environment("HEDDLE_OPENCL_AS_GPU");
  if (as_gpu && strcmp(as_gpu, "0") != 0) target->is_gpu = 1;
  uint64_t floats = ask_number(device, HD_CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
  if (!target->is_gpu) target->vector_bytes = floats >= 16 ? 64 : floats >= 8 ? 32 : 16;
  target->has_f64 = ask_number(device, HD_CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  target->max_threads = (int32_t)(by_axis[0] < threads ? by_axis[0] : threads);
  target->shared_bytes = (int64_t)ask_number(device, HD_CL_DEVICE_LOCAL_MEM_SIZE);
  target->l2_bytes = (int64_t)ask_number(device, HD_CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
  device->info.memory_bytes = ask_number(device, HD_CL_DEVICE_GLOBAL_MEM_SIZE);

  char name[1024] = "", platform_name[256] = "";
  ask(device, HD_CL_DEVICE_NAME, name, sizeof name - 1);
  hd_opencl.clGetPlatformInfo(platform, HD_CL_PLATFORM_NAME, sizeof platform_name - 1, platform_name, NULL);
  snprintf(device->name, sizeof device->name, "%.*s", (int)sizeof device->name - 1, name);
  snprintf(device->platform, sizeof device->platform, "%.*s", (int)sizeof device->platform - 1,
           platform_name);
  device->kind = type & HD_CL_DEVICE_TYPE_GPU ? "gpu" : type & HD_CL_DEVICE_TYPE_CPU ? "cpu" : "acc";
  describe_extensions(device);
  snprintf(device->details, sizeof device->details, "%s, %s, %d compute units", platform_name,
           target->is_gpu ? "GPU" : "CPU", target->units);
}

// Every kernel takes 64-bit offsets, and the embedded profile need not have such integers.
static bool has_long_integers(const hd_device *device) {
  char profile[32] = "";
  ask(device, HD_CL_DEVICE_PROFILE, profile, sizeof profile - 1);
  return strcmp(profile, "EMBEDDED_PROFILE") != 0 || has_extension(device, "cles_khr_int64");
}

// A driver of OpenCL 1.1 has no clEnqueueFillBuffer, and the loader would call through a null pointer.
static bool is_usable(hd_cl_device handle) {
  const hd_device probe = {.handle = handle};
  char version[256] = "";
  ask(&probe, HD_CL_DEVICE_VERSION, version, sizeof version - 1);
  return strverscmp(version, "OpenCL 1.2") >= 0 && ask_number(&probe, HD_CL_DEVICE_AVAILABLE) &&
         ask_number(&probe, HD_CL_DEVICE_COMPILER_AVAILABLE) &&
         ask_number(&probe, HD_CL_DEVICE_ENDIAN_LITTLE) && has_long_integers(&probe);
}

static hd_status enumerate_platforms(hd_device_list *list) {
  hd_cl_platform platforms[MAX_PLATFORMS];
  uint32_t platform_count = 0, found = 0;
  if (hd_opencl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) || !platform_count)
    return hd_status_make(HD_UNAVAILABLE, "no OpenCL driver is installed");
  for (uint32_t platform = 0; platform < platform_count && platform < MAX_PLATFORMS; platform++) {
    hd_cl_device handles[MAX_DEVICES];
    uint32_t count;
    if (hd_opencl.clGetDeviceIDs(platforms[platform], (uint32_t)HD_CL_DEVICE_TYPE_ALL, MAX_DEVICES, handles,
                                 &count))
      continue; // a driver whose hardware is absent
    for (uint32_t at = 0; at < count && at < MAX_DEVICES; at++) {
      if (!is_usable(handles[at])) continue;
      found++;
      hd_device *device = hd_device_add(list, &hd_opencl_driver);
      if (!device) return hd_out_of_memory();
      device->handle = handles[at];
      describe(device, platforms[platform]);
    }
  }
  return found ? NULL
               : hd_status_make(
                     HD_UNAVAILABLE,
                     "no OpenCL driver finds a device that can compile OpenCL 1.2 with 64-bit integers");
}

static hd_status enumerate(hd_device_list *list, int threads) {
  // Some drivers report no devices to one thread while another is starting them.
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  (void)threads;
  HD_TRY(hd_opencl_start());
  pthread_mutex_lock(&lock);
  hd_status status = enumerate_platforms(list);
  pthread_mutex_unlock(&lock);
  return status;
}

static hd_status open_device(hd_device *device) {
  connection *link = device->state = calloc(1, sizeof *link);
  if (!link) return hd_out_of_memory();
  hd_cl_device handle = device->handle;
  intptr_t properties[] = {HD_CL_CONTEXT_PLATFORM, (intptr_t)ask_number(device, HD_CL_DEVICE_PLATFORM), 0};
  int32_t result;
  link->context = hd_opencl.clCreateContext(properties, 1, &handle, NULL, NULL, &result);
  HD_TRY(hd_opencl_check(result, "clCreateContext"));
  link->queue = hd_opencl.clCreateCommandQueue(link->context, handle, HD_CL_QUEUE_PROFILING_ENABLE, &result);
  return hd_opencl_check(result, "clCreateCommandQueue");
}

static void close_device(hd_device *device) {
  connection *link = device->state;
  if (link->queue) hd_opencl.clReleaseCommandQueue(link->queue);
  if (link->context) hd_opencl.clReleaseContext(link->context);
  free(link);
}

// ---- Loading ----

static hd_cl_buffer *buffer_of(const executable *self, hd_region region, uint32_t index) {
  const hd_plan *plan = self->base.plan;
  switch (region) {
  case HD_REGION_INPUT: return &self->buffers[index];
  case HD_REGION_OUTPUT: return &self->buffers[plan->input_count + index];
  case HD_REGION_ARENA: return &self->buffers[plan->input_count + plan->output_count];
  case HD_REGION_WEIGHTS: return &self->buffers[plan->input_count + plan->output_count + 1];
  }
  return NULL;
}

// Drivers allocate at first use, so filling a buffer here also makes a shortage show here.
static hd_status fill_buffer(executable *self, hd_region region, hd_cl_buffer buffer, size_t size) {
  const uint8_t zero = 0;
  hd_cl_queue queue = self->link.queue;
  for (uint32_t at = 0; region == HD_REGION_WEIGHTS && at < self->base.weights.count; at++) {
    const hd_weight_run *run = &self->base.weights.runs[at];
    HD_TRY(
        HD_CL(clEnqueueWriteBuffer, queue, buffer, true, run->offset, run->size, run->data, 0, NULL, NULL));
  }
  if (region != HD_REGION_ARENA) return NULL;
  HD_TRY(HD_CL(clEnqueueFillBuffer, queue, buffer, &zero, sizeof zero, 0, size, 0, NULL, NULL));
  return HD_CL(clFinish, queue);
}

// Some devices allow more than the largest allocation that they report, so that limit only explains a
// failure.
static hd_status create_buffer(executable *self, hd_region region, uint32_t index, uint64_t size) {
  static const char *const purposes[] = {"an input", "an output", "intermediate tensors", "the weights"};
  uint64_t access = region == HD_REGION_WEIGHTS ? HD_CL_MEM_READ_ONLY : HD_CL_MEM_READ_WRITE;
  hd_cl_buffer *buffer = buffer_of(self, region, index);
  int32_t result;
  *buffer = hd_opencl.clCreateBuffer(self->link.context, access, size ? size : 1, NULL, &result);
  hd_status status = hd_opencl_check(result, "clCreateBuffer");
  if (!status && size) status = fill_buffer(self, region, *buffer, size);
  if (!status) return NULL;
  return hd_status_prefix(
      status, "%" PRIu64 " bytes were needed for %s, and the device's largest allocation is %" PRIu64, size,
      purposes[region], ask_number(self->base.device, HD_CL_DEVICE_MAX_MEM_ALLOC_SIZE));
}

static hd_status create_buffers(executable *self) {
  const hd_plan *plan = self->base.plan;
  for (uint32_t at = 0; at < plan->input_count; at++)
    HD_TRY(create_buffer(self, HD_REGION_INPUT, at, hd_plan_tensor_bytes(&plan->inputs[at])));
  for (uint32_t at = 0; at < plan->output_count; at++)
    HD_TRY(create_buffer(self, HD_REGION_OUTPUT, at, hd_plan_tensor_bytes(&plan->outputs[at])));
  HD_TRY(create_buffer(self, HD_REGION_ARENA, 0, plan->arena_bytes));
  return create_buffer(self, HD_REGION_WEIGHTS, 0, plan->weight_bytes);
}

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
  // Division is exact where the device can make it so, and denormals are flushed on CPUs, where they are
  // slow.
  bool is_exact = ask_number(device, HD_CL_DEVICE_SINGLE_FP_CONFIG) & HD_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  char options[128];
  snprintf(options, sizeof options, "-cl-std=CL1.2 -w%s%s",
           is_exact ? " -cl-fp32-correctly-rounded-divide-sqrt" : "",
           device->target.is_gpu ? "" : " -cl-denorms-are-zero");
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

static hd_status enqueue_kernel(const executable *self, const hd_plan_launch *launch, hd_cl_kernel kernel,
                                hd_cl_event *out_event) {
  size_t local = launch->threads, global = launch->tasks * local;
  return HD_CL(clEnqueueNDRangeKernel, self->link.queue, kernel, 1, NULL, &global, &local, 0, NULL,
               out_event);
}

// A kernel's registers may allow it a smaller group than the device's largest. NVIDIA's driver says 256 for
// every kernel and runs more, so only a launch can tell.
static hd_status check_group_size(const executable *self, const hd_plan_launch *launch, hd_cl_kernel kernel) {
  size_t most;
  HD_TRY(HD_CL(clGetKernelWorkGroupInfo, kernel, self->base.device->handle, HD_CL_KERNEL_WORK_GROUP_SIZE,
               sizeof most, &most, NULL));
  if (launch->threads <= most) return NULL;
  hd_status failure = enqueue_kernel(self, launch, kernel, NULL);
  if (!failure) failure = HD_CL(clFinish, self->link.queue);
  if (!failure || hd_status_code(failure) == HD_OUT_OF_MEMORY) return failure;
  hd_status refusal = hd_status_make(
      HD_UNSUPPORTED, "it has groups of %u threads, but the device allows this kernel %zu (%s)",
      launch->threads, most, hd_status_message(failure));
  hd_status_free(failure);
  return refusal;
}

static hd_status create_kernel(executable *self, const hd_plan_launch *launch, hd_cl_kernel *out_kernel) {
  int32_t result;
  hd_cl_kernel kernel = *out_kernel =
      hd_opencl.clCreateKernel(self->programs[launch->module], launch->entry, &result);
  HD_TRY(hd_opencl_check(result, "clCreateKernel"));
  for (uint32_t at = 0; at < launch->argument_count; at++) {
    const hd_plan_argument *argument = &launch->arguments[at];
    const hd_cl_buffer *buffer = buffer_of(self, (hd_region)argument->region, argument->index);
    HD_TRY(HD_CL(clSetKernelArg, kernel, 2 * at, sizeof(hd_cl_buffer), buffer));
    HD_TRY(HD_CL(clSetKernelArg, kernel, 2 * at + 1, sizeof argument->offset, &argument->offset));
  }
  return check_group_size(self, launch, kernel);
}

static hd_status load(hd_executable *base) {
  executable *self = (executable *)base;
  const hd_plan *plan = base->plan;
  self->link = *(connection *)base->device->state;
  // Each list ends with a NULL.
  self->buffers = calloc((size_t)plan->input_count + plan->output_count + 3, sizeof(hd_cl_buffer));
  self->programs = calloc(plan->module_count + 1, sizeof(hd_cl_program));
  self->kernels = calloc(plan->launch_count + 1, sizeof(hd_cl_kernel));
  self->events = calloc(plan->launch_count + 1, sizeof(hd_cl_event));
  if (!self->buffers || !self->programs || !self->kernels || !self->events) return hd_out_of_memory();
  HD_TRY(create_buffers(self));
  for (uint32_t at = 0; at < plan->module_count && plan->launch_count; at++)
    HD_TRY(build_program(self, plan->modules[at].code, &self->programs[at]));
  for (uint32_t at = 0; at < plan->launch_count; at++)
    HD_TRY(hd_status_prefix(create_kernel(self, &plan->launches[at], &self->kernels[at]), "the kernel of %s",
                            plan->launches[at].label));
  return NULL;
}

static void unload(hd_executable *base) {
  executable *self = (executable *)base;
  hd_opencl.clFinish(self->link.queue);
  for (hd_cl_kernel *kernel = self->kernels; kernel && *kernel; kernel++) hd_opencl.clReleaseKernel(*kernel);
  for (hd_cl_program *program = self->programs; program && *program; program++)
    hd_opencl.clReleaseProgram(*program);
  for (hd_cl_buffer *buffer = self->buffers; buffer && *buffer; buffer++)
    hd_opencl.clReleaseMemObject(*buffer);
  free(self->events);
  free(self->kernels);
  free(self->programs);
  free(self->buffers);
}

// ---- Running. Copies block, so that the driver holds none of the caller's memory after a failure. ----

static hd_status bind(hd_executable *base, const hd_tensor *inputs, const hd_buffer *outputs) {
  executable *self = (executable *)base;
  (void)outputs;
  for (uint32_t at = 0; at < base->plan->input_count; at++) {
    size_t size = hd_plan_tensor_bytes(&base->plan->inputs[at]);
    if (size)
      HD_TRY(HD_CL(clEnqueueWriteBuffer, self->link.queue, *buffer_of(self, HD_REGION_INPUT, at), true, 0,
                   size, inputs[at].data, 0, NULL, NULL));
  }
  return NULL;
}

typedef enum { TIME_NOTHING, TIME_ALL, TIME_EACH } timing;

static hd_status enqueue(executable *self, timing timing) {
  const hd_plan *plan = self->base.plan;
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    const hd_plan_launch *launch = &plan->launches[at];
    bool has_event = timing == TIME_EACH || (timing == TIME_ALL && (at == 0 || at + 1 == plan->launch_count));
    HD_TRY(hd_status_prefix(
        enqueue_kernel(self, launch, self->kernels[at], has_event ? &self->events[at] : NULL),
        "the kernel of %s, with %" PRIu64 " groups of %u threads", launch->label, launch->tasks,
        launch->threads));
  }
  return NULL;
}

static hd_status elapsed(hd_cl_event first, hd_cl_event last, double *out_ms) {
  uint64_t start, end;
  HD_TRY(HD_CL(clGetEventProfilingInfo, first, HD_CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
  HD_TRY(HD_CL(clGetEventProfilingInfo, last, HD_CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
  *out_ms = (double)(end - start) * 1e-6;
  return NULL;
}

static hd_status run_timed(executable *self, timing timing, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  hd_status status = enqueue(self, timing);
  if (!status) status = HD_CL(clFinish, self->link.queue);
  if (timing == TIME_ALL) *out_ms = 0;
  if (timing == TIME_ALL && count && !status)
    status = elapsed(self->events[0], self->events[count - 1], out_ms);
  for (uint32_t at = 0; at < count; at++) {
    if (timing == TIME_EACH && !status) status = elapsed(self->events[at], self->events[at], &out_ms[at]);
    if (self->events[at]) hd_opencl.clReleaseEvent(self->events[at]);
    self->events[at] = NULL;
  }
  return status;
}

static hd_status launch(hd_executable *base, double *out_ms) {
  executable *self = (executable *)base;
  return out_ms ? run_timed(self, TIME_ALL, out_ms) : enqueue(self, TIME_NOTHING);
}

static hd_status profile(hd_executable *base, double *out_ms) {
  return run_timed((executable *)base, TIME_EACH, out_ms);
}

static hd_status finish(hd_executable *base, const hd_buffer *outputs) {
  executable *self = (executable *)base;
  for (uint32_t at = 0; at < base->plan->output_count; at++) {
    size_t size = hd_plan_tensor_bytes(&base->plan->outputs[at]);
    if (size)
      HD_TRY(HD_CL(clEnqueueReadBuffer, self->link.queue, *buffer_of(self, HD_REGION_OUTPUT, at), true, 0,
                   size, outputs[at].data, 0, NULL, NULL));
  }
  return HD_CL(clFinish, self->link.queue);
}

const hd_driver hd_opencl_driver = {
    .api = HD_OPENCL,
    .executable_size = sizeof(executable),
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .load = load,
    .unload = unload,
    .bind = bind,
    .launch = launch,
    .profile = profile,
    .finish = finish,
};
