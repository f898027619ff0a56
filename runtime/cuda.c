// CUDA devices. A plan becomes one CUDA graph over one allocation, so that a run is a copy in, a replay and a
// copy out. Heddle shares the device's primary context with other libraries, and leaves the calling thread's
// current context as it found it.
#include "runtime/cuda_api.h"
#include "runtime/device.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Inputs are staged in pieces, so that one travels to the device while the next is copied.
enum { STAGING_PIECE_BYTES = 1 << 20 };

typedef struct {
  int ordinal; // the CUdevice
  hd_cu_context context;
  hd_cu_stream stream;
} connection;

typedef struct {
  hd_executable base;
  hd_cu_stream stream;
  // The memory holds the inputs, outputs, arena and weights. The pinned staging mirrors the first two.
  hd_cu_pointer memory;
  char *staging;
  uint64_t *offsets; // of each input, each output, the arena and the weights
  hd_cu_module *modules;
  hd_cu_kernel_node *kernels; // one a launch
  hd_cu_pointer *arguments;   // of all launches, one after another
  void **argument_addresses;
  hd_cu_node *nodes, *waits; // one a launch; and room for one launch's dependencies
  hd_cu_graph graph;
  hd_cu_replay replay; // NULL with no launches
  hd_cu_event *events; // before each launch, and after the last; made when first needed
} executable;

// ---- Devices ----

static hd_status describe(hd_device *device) {
  hd_target *target = &device->target;
  int ordinal, major, minor, shared, shared_on_request, l2;
  const struct {
    unsigned attribute;
    int *value;
  } facts[] = {
      {HD_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {HD_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {HD_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &target->units},
      {HD_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &target->max_threads},
      {HD_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, &shared},
      {HD_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared_on_request},
      {HD_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &l2},
  };
  size_t memory;
  HD_TRY(HD_CUDA(cuDeviceGet, &ordinal, device->index));
  HD_TRY(HD_CUDA(cuDeviceGetName, device->name, (int)sizeof device->name - 1, ordinal));
  HD_TRY(HD_CUDA(cuDeviceTotalMem_v2, &memory, ordinal));
  for (size_t at = 0; at < sizeof facts / sizeof *facts; at++)
    HD_TRY(HD_CUDA(cuDeviceGetAttribute, facts[at].value, facts[at].attribute, ordinal));
  target->is_gpu = target->has_f64 = 1;
  target->sm = 10 * major + minor;
  target->shared_bytes = shared_on_request > shared ? shared_on_request : shared;
  target->l2_bytes = l2;
  snprintf(target->arch, sizeof target->arch, "sm_%d", target->sm);
  snprintf(device->details, sizeof device->details, "sm_%d, %d multiprocessors", target->sm, target->units);
  device->info.memory_bytes = memory;
  return NULL;
}

static hd_status enumerate(hd_device_list *list, int threads) {
  (void)threads;
  int count;
  HD_TRY(hd_cuda_start());
  HD_TRY(HD_CUDA(cuDeviceGetCount, &count));
  if (!count) return hd_status_make(HD_UNAVAILABLE, "the NVIDIA driver finds no GPU");
  for (int at = 0; at < count; at++) {
    hd_device *device = hd_device_add(list, &hd_cuda_driver);
    HD_TRY(device ? describe(device) : hd_out_of_memory());
  }
  return NULL;
}

static hd_status enter(const hd_device *device) {
  return HD_CUDA(cuCtxPushCurrent_v2, ((const connection *)device->state)->context);
}

// Passes on the status of what was done since `enter`.
static hd_status leave(hd_status status) {
  hd_cu_context popped;
  hd_cuda.cuCtxPopCurrent_v2(&popped);
  return status;
}

static hd_status open_device(hd_device *device) {
  connection *link = device->state = calloc(1, sizeof *link);
  if (!link) return hd_out_of_memory();
  HD_TRY(HD_CUDA(cuDeviceGet, &link->ordinal, device->index));
  HD_TRY(HD_CUDA(cuDevicePrimaryCtxRetain, &link->context, link->ordinal));
  HD_TRY(enter(device));
  return leave(HD_CUDA(cuStreamCreate, &link->stream, HD_CU_STREAM_NON_BLOCKING));
}

static void close_device(hd_device *device) {
  connection *link = device->state;
  if (link->stream && !hd_cuda.cuCtxPushCurrent_v2(link->context)) {
    hd_cuda.cuStreamDestroy_v2(link->stream);
    leave(NULL);
  }
  if (link->context) hd_cuda.cuDevicePrimaryCtxRelease_v2(link->ordinal);
  free(link);
}

// ---- Loading ----

static uint64_t offset_of(const executable *self, hd_region region, uint32_t index) {
  const hd_plan *plan = self->base.plan;
  switch (region) {
  case HD_REGION_INPUT: return self->offsets[index];
  case HD_REGION_OUTPUT: return self->offsets[plan->input_count + index];
  case HD_REGION_ARENA: return self->offsets[plan->input_count + plan->output_count];
  case HD_REGION_WEIGHTS: return self->offsets[plan->input_count + plan->output_count + 1];
  }
  return 0;
}

static void append_region(uint64_t **offset, uint64_t size) {
  (*offset)[1] = (*offset)[0] + hd_round_up(size, HD_PLAN_ALIGNMENT);
  ++*offset;
}

static hd_status allocate_memory(executable *self) {
  const hd_plan *plan = self->base.plan;
  uint64_t *end = self->offsets;
  for (uint32_t at = 0; at < plan->input_count; at++)
    append_region(&end, hd_plan_tensor_bytes(&plan->inputs[at]));
  for (uint32_t at = 0; at < plan->output_count; at++)
    append_region(&end, hd_plan_tensor_bytes(&plan->outputs[at]));
  uint64_t staged = *end;
  append_region(&end, plan->arena_bytes);
  uint64_t weights = *end, total = weights + plan->weight_bytes;

  // The driver refuses a size of 0.
  HD_TRY(hd_status_prefix(HD_CUDA(cuMemAlloc_v2, &self->memory, total ? total : 1),
                          "%" PRIu64 " bytes of device memory were needed", total));
  void *staging;
  HD_TRY(hd_status_prefix(HD_CUDA(cuMemHostAlloc, &staging, staged ? staged : 1, 0),
                          "%" PRIu64 " bytes of pinned host memory were needed", staged));
  self->staging = staging;
  if (weights) HD_TRY(HD_CUDA(cuMemsetD8Async, self->memory, 0, weights, self->stream));
  if (!plan->weight_bytes) return NULL;
  return HD_CUDA(cuMemcpyHtoDAsync_v2, self->memory + weights, self->base.weights, plan->weight_bytes,
                 self->stream);
}

static hd_status load_module(const hd_plan_module *module, hd_cu_module *out_module) {
  char log[2048] = "";
  unsigned options[] = {HD_CU_JIT_ERROR_LOG_BUFFER, HD_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  hd_status status = HD_CUDA(cuModuleLoadDataEx, out_module, module->code, 2, options, values);
  return *log ? hd_status_prefix(status, "%s", log) : status;
}

static hd_status prepare_function(const hd_plan_launch *launch, hd_cu_function function) {
  int max_threads, max_shared;
  HD_TRY(HD_CUDA(cuFuncGetAttribute, &max_threads, HD_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  if (launch->threads > (uint32_t)max_threads || launch->tasks > INT32_MAX)
    return hd_status_make(HD_UNSUPPORTED,
                          "it has %" PRIu64 " blocks of %u threads, but the device allows it %d blocks of %d",
                          launch->tasks, launch->threads, INT32_MAX, max_threads);
  // More than the default of 48 KiB has to be asked for.
  const unsigned attribute = HD_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  HD_TRY(HD_CUDA(cuFuncGetAttribute, &max_shared, attribute, function));
  if (launch->shared_bytes <= (uint32_t)max_shared) return NULL;
  return hd_status_prefix(HD_CUDA(cuFuncSetAttribute, function, attribute, (int)launch->shared_bytes),
                          "%u bytes of shared memory were needed", launch->shared_bytes);
}

// Returns how many distinct nodes a launch waits for: the driver refuses a repeated one.
static size_t gather_waits(executable *self, const hd_plan_launch *launch) {
  size_t count = 0;
  for (uint32_t at = 0; at < launch->dependency_count; at++) {
    hd_cu_node node = self->nodes[launch->dependencies[at]];
    size_t known = 0;
    while (known < count && self->waits[known] != node) known++;
    if (known == count) self->waits[count++] = node;
  }
  return count;
}

static hd_status add_node(executable *self, uint32_t index, size_t first_argument) {
  const hd_plan_launch *launch = &self->base.plan->launches[index];
  for (uint32_t at = 0; at < launch->argument_count; at++) {
    const hd_plan_argument *argument = &launch->arguments[at];
    hd_cu_pointer *pointer = &self->arguments[first_argument + at];
    *pointer =
        self->memory + offset_of(self, (hd_region)argument->region, argument->index) + argument->offset;
    self->argument_addresses[first_argument + at] = pointer;
  }
  hd_cu_kernel_node *kernel = &self->kernels[index];
  *kernel = (hd_cu_kernel_node){.grid = {(unsigned)launch->tasks, 1, 1},
                                .block = {launch->threads, 1, 1},
                                .shared_bytes = launch->shared_bytes,
                                .arguments = &self->argument_addresses[first_argument]};
  HD_TRY(HD_CUDA(cuModuleGetFunction, &kernel->function, self->modules[launch->module], launch->entry));
  HD_TRY(prepare_function(launch, kernel->function));
  size_t waits = gather_waits(self, launch);
  return HD_CUDA(cuGraphAddKernelNode, &self->nodes[index], self->graph, waits ? self->waits : NULL, waits,
                 kernel);
}

static hd_status build_graph(executable *self) {
  const hd_plan *plan = self->base.plan;
  for (uint32_t at = 0; at < plan->module_count; at++)
    HD_TRY(load_module(&plan->modules[at], &self->modules[at]));
  HD_TRY(HD_CUDA(cuGraphCreate, &self->graph, 0));
  size_t first_argument = 0;
  for (uint32_t at = 0; at < plan->launch_count; first_argument += plan->launches[at++].argument_count)
    HD_TRY(
        hd_status_prefix(add_node(self, at, first_argument), "the kernel of %s", plan->launches[at].label));
  HD_TRY(HD_CUDA(cuGraphInstantiateWithFlags, &self->replay, self->graph, 0));
  return HD_CUDA(cuGraphUpload, self->replay, self->stream);
}

static hd_status load_entered(executable *self) {
  HD_TRY(allocate_memory(self));
  if (self->base.plan->launch_count) HD_TRY(build_graph(self));
  return HD_CUDA(cuStreamSynchronize, self->stream);
}

static hd_status load(hd_executable *base) {
  executable *self = (executable *)base;
  const hd_plan *plan = base->plan;
  size_t arguments = 1, launches = (size_t)plan->launch_count + 1;
  for (uint32_t at = 0; at < plan->launch_count; at++) arguments += plan->launches[at].argument_count;
  self->stream = ((connection *)base->device->state)->stream;
  self->offsets = calloc((size_t)plan->input_count + plan->output_count + 2, sizeof(uint64_t));
  self->modules = calloc(plan->module_count + 1, sizeof(hd_cu_module));
  self->kernels = calloc(launches, sizeof(hd_cu_kernel_node));
  self->arguments = calloc(arguments, sizeof(hd_cu_pointer));
  self->argument_addresses = calloc(arguments, sizeof(void *));
  self->nodes = calloc(launches, sizeof(hd_cu_node));
  self->waits = calloc(launches, sizeof(hd_cu_node));
  self->events = calloc(launches + 1, sizeof(hd_cu_event));
  if (!self->offsets || !self->modules || !self->kernels || !self->arguments || !self->argument_addresses ||
      !self->nodes || !self->waits || !self->events)
    return hd_out_of_memory();
  HD_TRY(enter(base->device));
  return leave(load_entered(self));
}

static void unload(hd_executable *base) {
  executable *self = (executable *)base;
  hd_status status = enter(base->device);
  if (!status) {
    hd_cuda.cuStreamSynchronize(self->stream);
    for (hd_cu_event *event = self->events; event && *event; event++) hd_cuda.cuEventDestroy_v2(*event);
    if (self->replay) hd_cuda.cuGraphExecDestroy(self->replay);
    if (self->graph) hd_cuda.cuGraphDestroy(self->graph);
    for (hd_cu_module *module = self->modules; module && *module; module++) hd_cuda.cuModuleUnload(*module);
    if (self->staging) hd_cuda.cuMemFreeHost(self->staging);
    if (self->memory) hd_cuda.cuMemFree_v2(self->memory);
    leave(NULL);
  }
  hd_status_free(status);
  free(self->events);
  free(self->waits);
  free(self->nodes);
  free(self->argument_addresses);
  free(self->arguments);
  free(self->kernels);
  free(self->modules);
  free(self->offsets);
}

// ---- Running ----

static hd_status upload(executable *self, const hd_tensor *inputs) {
  const hd_plan *plan = self->base.plan;
  for (uint32_t at = 0; at < plan->input_count; at++) {
    uint64_t size = hd_plan_tensor_bytes(&plan->inputs[at]);
    for (uint64_t done = 0; done < size; done += STAGING_PIECE_BYTES) {
      uint64_t piece = size - done < STAGING_PIECE_BYTES ? size - done : STAGING_PIECE_BYTES;
      uint64_t offset = offset_of(self, HD_REGION_INPUT, at) + done;
      memcpy(self->staging + offset, (const char *)inputs[at].data + done, piece);
      HD_TRY(
          HD_CUDA(cuMemcpyHtoDAsync_v2, self->memory + offset, self->staging + offset, piece, self->stream));
    }
  }
  return NULL;
}

static hd_status download(executable *self, const hd_buffer *outputs) {
  const hd_plan *plan = self->base.plan;
  uint64_t begin = offset_of(self, HD_REGION_OUTPUT, 0), end = offset_of(self, HD_REGION_ARENA, 0);
  if (begin < end)
    HD_TRY(HD_CUDA(cuMemcpyDtoHAsync_v2, self->staging + begin, self->memory + begin, end - begin,
                   self->stream));
  HD_TRY(HD_CUDA(cuStreamSynchronize, self->stream));
  for (uint32_t at = 0; at < plan->output_count; at++) {
    uint64_t size = hd_plan_tensor_bytes(&plan->outputs[at]);
    if (size) memcpy(outputs[at].data, self->staging + offset_of(self, HD_REGION_OUTPUT, at), size);
  }
  return NULL;
}

static hd_status make_events(executable *self, uint32_t intervals) {
  for (uint32_t at = 0; at <= intervals; at++)
    if (!self->events[at]) HD_TRY(HD_CUDA(cuEventCreate, &self->events[at], 0));
  return NULL;
}

// Ends the last interval, waits, and measures them all.
static hd_status read_events(executable *self, uint32_t intervals, double *out_ms) {
  HD_TRY(HD_CUDA(cuEventRecord, self->events[intervals], self->stream));
  HD_TRY(HD_CUDA(cuStreamSynchronize, self->stream));
  for (uint32_t at = 0; at < intervals; at++) {
    float ms;
    HD_TRY(HD_CUDA(cuEventElapsedTime, &ms, self->events[at], self->events[at + 1]));
    out_ms[at] = ms;
  }
  return NULL;
}

static hd_status replay(executable *self) {
  return self->replay ? HD_CUDA(cuGraphLaunch, self->replay, self->stream) : NULL;
}

static hd_status time_replay(executable *self, double *out_ms) {
  if (!self->replay) {
    *out_ms = 0;
    return NULL;
  }
  HD_TRY(make_events(self, 1));
  HD_TRY(HD_CUDA(cuEventRecord, self->events[0], self->stream));
  HD_TRY(replay(self));
  return read_events(self, 1, out_ms);
}

static hd_status time_launches(executable *self, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  HD_TRY(make_events(self, count));
  // A replay keeps the device busy while the launches are queued, so that it is not timed waiting for them.
  HD_TRY(replay(self));
  for (uint32_t at = 0; at < count; at++) {
    const hd_cu_kernel_node *kernel = &self->kernels[at];
    HD_TRY(HD_CUDA(cuEventRecord, self->events[at], self->stream));
    HD_TRY(HD_CUDA(cuLaunchKernel, kernel->function, kernel->grid[0], 1, 1, kernel->block[0], 1, 1,
                   kernel->shared_bytes, self->stream, kernel->arguments, NULL));
  }
  return read_events(self, count, out_ms);
}

static hd_status bind(hd_executable *base, const hd_tensor *inputs, const hd_buffer *outputs) {
  (void)outputs;
  HD_TRY(enter(base->device));
  return leave(upload((executable *)base, inputs));
}

static hd_status launch(hd_executable *base, double *out_ms) {
  HD_TRY(enter(base->device));
  return leave(out_ms ? time_replay((executable *)base, out_ms) : replay((executable *)base));
}

static hd_status profile(hd_executable *base, double *out_ms) {
  HD_TRY(enter(base->device));
  return leave(time_launches((executable *)base, out_ms));
}

static hd_status finish(hd_executable *base, const hd_buffer *outputs) {
  HD_TRY(enter(base->device));
  return leave(download((executable *)base, outputs));
}

const hd_driver hd_cuda_driver = {
    .api = HD_CUDA,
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
