// CUDA devices. A plan becomes one CUDA graph, so that a run is a copy in, a replay and a
// copy out. Heddle shares the device's primary context with other libraries, and leaves the calling thread's
// current context and capture mode as it found them.
#include "runtime/capabilities.h"
#include "runtime/cuda_executable.h"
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
  hd_cudnn_handle cudnn;
  char *staging; // pinned. A run on host memory has ended before the next begins, so all plans share it.
  uint64_t staging_bytes;
  hd_cuda_sequence variable_runs; // of the plans that have parameters or state
} connection;

typedef hd_cuda_executable executable;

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
  device->kind = "gpu";
  hd_device_add_feature(device, true, "f64 f16");
  hd_device_add_feature(device, hd_target_can(target, HD_HAS_MMA), "bf16 tf32");
  hd_device_add_feature(device, hd_target_can(target, HD_HAS_TENSOR_CORES), "tensor-cores");
  hd_cu_uuid uuid;
  hd_cu_result (*get_uuid)(hd_cu_uuid *, int) =
      hd_cuda.cuDeviceGetUuid_v2 ? hd_cuda.cuDeviceGetUuid_v2 : hd_cuda.cuDeviceGetUuid;
  if (get_uuid && !get_uuid(&uuid, ordinal)) hd_device_set_uuid(device, uuid.bytes);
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

// While any thread captures a graph, an allocation or a wait would ruin it, unless made in the relaxed mode.
static hd_status enter(const hd_device *device, unsigned *out_mode) {
  HD_TRY(HD_CUDA(cuCtxPushCurrent_v2, ((const connection *)device->state)->context));
  *out_mode = HD_CU_STREAM_CAPTURE_MODE_RELAXED;
  hd_cuda.cuThreadExchangeStreamCaptureMode(out_mode);
  return NULL;
}

// Passes on the status of what was done since `enter`.
static hd_status leave(unsigned mode, hd_status status) {
  hd_cu_context popped;
  hd_cuda.cuThreadExchangeStreamCaptureMode(&mode);
  hd_cuda.cuCtxPopCurrent_v2(&popped);
  return status;
}

static hd_status open_device(hd_device *device) {
  connection *link = device->state = calloc(1, sizeof *link);
  if (!link) return hd_out_of_memory();
  HD_TRY(HD_CUDA(cuDeviceGet, &link->ordinal, device->index));
  HD_TRY(HD_CUDA(cuDevicePrimaryCtxRetain, &link->context, link->ordinal));
  unsigned mode;
  HD_TRY(enter(device, &mode));
  return leave(mode, HD_CUDA(cuStreamCreate, &link->stream, HD_CU_STREAM_NON_BLOCKING));
}

static void destroy_sequence(const hd_cuda_sequence *sequence) {
  if (sequence->done) hd_cuda.cuEventDestroy_v2(sequence->done);
  if (sequence->captured_end) hd_cuda.cuEventDestroy_v2(sequence->captured_end);
}

static hd_status follow_last_run(const hd_cuda_sequence *sequence, hd_cu_stream stream) {
  bool may_be_running = sequence->is_pending || sequence->last_capture.is_active;
  return may_be_running ? HD_CUDA(cuStreamWaitEvent, stream, sequence->done, 0) : NULL;
}

static hd_status destroy_stream(const hd_device *device) {
  const connection *link = device->state;
  unsigned mode;
  HD_TRY(enter(device, &mode));
  if (link->cudnn) hd_cudnn.cudnnDestroy(link->cudnn);
  if (link->staging) hd_cuda.cuMemFreeHost(link->staging);
  destroy_sequence(&link->variable_runs);
  return leave(mode, HD_CUDA(cuStreamDestroy_v2, link->stream));
}

// The primary context stays until the process ends, as it does with the CUDA runtime. The driver loses a
// little memory each time that it destroys one, and takes long to make the next.
static void close_device(hd_device *device) {
  connection *link = device->state;
  if (link->stream) hd_status_free(destroy_stream(device));
  free(link);
}

// ---- The model's buffers ----

// The driver refuses a size of 0.
static hd_status allocate_entered(uint64_t size, hd_cu_pointer *out_memory) {
  return hd_status_prefix(HD_CUDA(cuMemAlloc_v2, out_memory, size ? size : 1),
                          "%" PRIu64 " bytes of device memory were needed", size);
}

static hd_status allocate(hd_device *device, uint64_t size, bool is_constant, void **out_memory) {
  (void)is_constant;
  unsigned mode;
  hd_cu_pointer memory = 0;
  HD_TRY(enter(device, &mode));
  hd_status status = leave(mode, allocate_entered(size, &memory));
  if (!status) *out_memory = (void *)(uintptr_t)memory; // NOLINT(performance-no-int-to-ptr)
  return hd_status_prefix(status, "device %s", device->id);
}

static void release(hd_device *device, void *memory, uint64_t size) {
  (void)size;
  unsigned mode;
  hd_status status = enter(device, &mode);
  hd_status_free(status ? status : leave(mode, HD_CUDA(cuMemFree_v2, (uintptr_t)memory)));
}

// Exactly one of `from` and `to` is NULL.
static hd_status copy_entered(const connection *link, hd_cu_pointer memory, const void *from, void *to,
                              uint64_t size) {
  HD_TRY(follow_last_run(&link->variable_runs, link->stream));
  HD_TRY(from ? HD_CUDA(cuMemcpyHtoDAsync_v2, memory, from, size, link->stream)
              : HD_CUDA(cuMemcpyDtoHAsync_v2, to, memory, size, link->stream));
  return HD_CUDA(cuStreamSynchronize, link->stream);
}

static hd_status write_memory(hd_device *device, void *memory, uint64_t offset, const void *data,
                              uint64_t size) {
  unsigned mode;
  HD_TRY(enter(device, &mode));
  return leave(mode, copy_entered(device->state, (uintptr_t)memory + offset, data, NULL, size));
}

static hd_status read_memory(hd_device *device, void *memory, void *out, uint64_t size) {
  unsigned mode;
  HD_TRY(enter(device, &mode));
  return leave(mode, copy_entered(device->state, (uintptr_t)memory, NULL, out, size));
}

static hd_status copy_on_device(const connection *link, hd_cu_pointer to, hd_cu_pointer from, uint64_t size) {
  HD_TRY(follow_last_run(&link->variable_runs, link->stream));
  HD_TRY(HD_CUDA(cuMemcpyDtoDAsync_v2, to, from, size, link->stream));
  return HD_CUDA(cuStreamSynchronize, link->stream);
}

static hd_status copy_memory(hd_device *device, void *to, void *from, uint64_t size) {
  unsigned mode;
  HD_TRY(enter(device, &mode));
  return leave(mode, copy_on_device(device->state, (uintptr_t)to, (uintptr_t)from, size));
}

// ---- Loading ----

static hd_status allocate_pinned(uint64_t size, void **out_memory) {
  return hd_status_prefix(HD_CUDA(cuMemHostAlloc, out_memory, size ? size : 1, 0),
                          "%" PRIu64 " bytes of pinned host memory were needed", size);
}

static hd_status grow_staging(connection *link, uint64_t size) {
  if (link->staging && size <= link->staging_bytes) return NULL;
  void *larger;
  HD_TRY(allocate_pinned(size, &larger));
  if (link->staging) hd_cuda.cuMemFreeHost(link->staging);
  link->staging = larger;
  link->staging_bytes = size;
  return NULL;
}

static char *staging_of(const executable *self) {
  return ((const connection *)self->base.device->state)->staging;
}

static void append_region(uint64_t **offset, uint64_t size) {
  (*offset)[1] = (*offset)[0] + hd_round_up(size, HD_PLAN_ALIGNMENT);
  ++*offset;
}

static hd_status allocate_memory(executable *self) {
  const hd_plan *plan = self->base.plan;
  uint64_t *end = self->offsets;
  for (uint32_t at = 0; at < plan->input_count + plan->output_count; at++)
    append_region(&end, hd_plan_port_bytes(plan, at));
  uint64_t staged = *end, sizes = staged + hd_round_up(plan->arena_bytes, HD_PLAN_ALIGNMENT);
  uint64_t total = sizes + plan->size_count * sizeof(int32_t);
  HD_TRY(allocate_entered(total, &self->memory));
  self->sizes = self->memory + sizes;
  // Pinned memory is scarce, so a plan with a range takes what its runs turn out to need.
  if (!plan->size_count) HD_TRY(grow_staging(self->base.device->state, staged));
  if (total) HD_TRY(HD_CUDA(cuMemsetD8Async, self->memory, 0, total, self->stream));
  if (!plan->fault_count) return NULL;
  // Kernels reach pinned memory at the host's own address. The words for faults lie there, where reading them
  // costs a run nothing.
  void *faults;
  HD_TRY(allocate_pinned(plan->fault_count * sizeof(int64_t), &faults));
  self->base.faults = memset(faults, 0, plan->fault_count * sizeof(int64_t));
  return NULL;
}

static size_t region_count(const hd_plan *plan) {
  return (size_t)plan->input_count + plan->output_count + 1;
}

static hd_status load_entered(executable *self) {
  HD_TRY(allocate_memory(self));
  for (size_t at = 0; at < region_count(self->base.plan); at++)
    self->addresses[at] = self->memory + self->offsets[at];
  if (!self->sequence->done)
    HD_TRY(HD_CUDA(cuEventCreate, &self->sequence->done, HD_CU_EVENT_DISABLE_TIMING));
  HD_TRY(hd_cuda_graph_create(self));
  return HD_CUDA(cuStreamSynchronize, self->stream);
}

static hd_status load(hd_executable *base) {
  executable *self = (executable *)base;
  const hd_plan *plan = base->plan;
  connection *link = base->device->state;
  self->stream = link->stream;
  self->cudnn = &link->cudnn;
  self->sequence = plan->state_count ? &link->variable_runs : &self->own;
  for (uint32_t at = 0; at < plan->launch_count; at++)
    if (hd_launch_uses(&plan->launches[at], HD_REGION_VARIABLE)) self->sequence = &link->variable_runs;
  self->offsets = calloc(region_count(plan), sizeof(uint64_t));
  self->addresses = calloc(region_count(plan), sizeof(hd_cu_pointer));
  self->events = calloc((size_t)plan->launch_count + 2, sizeof(hd_cu_event));
  self->sent = calloc((size_t)plan->size_count + 1, sizeof *self->sent);
  if (!self->offsets || !self->addresses || !self->events || !self->sent) return hd_out_of_memory();
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, load_entered(self));
}

static void unload(hd_executable *base) {
  executable *self = (executable *)base;
  unsigned mode = 0;
  hd_status status = enter(base->device, &mode);
  if (!status) {
    hd_status_free(follow_last_run(self->sequence, self->stream));
    hd_cuda.cuStreamSynchronize(self->stream);
  }
  hd_cuda_graph_destroy(self);
  for (hd_cu_event *event = self->events; event && *event; event++) hd_cuda.cuEventDestroy_v2(*event);
  if (self->checked) hd_cuda.cuEventDestroy_v2(self->checked);
  destroy_sequence(&self->own);
  if (base->faults) hd_cuda.cuMemFreeHost((void *)base->faults);
  if (self->memory) hd_cuda.cuMemFree_v2(self->memory);
  if (!status) leave(mode, NULL);
  hd_status_free(status);
  free(self->sent);
  free(self->events);
  free(self->addresses);
  free(self->offsets);
}

// ---- Running ----

static uint32_t port_count(const executable *self) {
  return self->base.plan->input_count + self->base.plan->output_count;
}

// The port's place if it has one, and else its room in the plan's own memory.
static hd_cu_pointer usual_address(const executable *self, const hd_ports *ports, uint32_t port) {
  const hd_buffer_place *place = hd_port_place(ports, port);
  return place ? (uintptr_t)place->memory + place->offset : self->memory + self->offsets[port];
}

// How many of the port's bytes are in the caller's buffer.
static uint64_t given_bytes(const executable *self, const hd_ports *ports, uint32_t port) {
  return hd_port_place(ports, port) ? 0 : hd_live_bytes(self->base.live, hd_plan_port(self->base.plan, port));
}

// A fill takes its value when it is queued, so runs at other sizes may follow at once. A captured run sets
// every word, and once there is one, which may be replayed at any time, so does every other run.
static hd_status send_sizes(executable *self, hd_cu_stream stream, bool is_captured) {
  for (uint32_t at = 0; at < self->base.plan->size_count; at++) {
    int32_t size = self->base.live->sizes[at];
    if (self->base.plan->sizes[at].input == HD_SIZE_IS_COUNTED) continue;
    if (size != self->sent[at])
      self->replay_ms = 0;
    else if (!is_captured && !self->base.captures)
      continue;
    self->sent[at] = -1;
    HD_TRY(HD_CUDA(cuMemsetD32Async, self->sizes + at * sizeof size, (unsigned)size, 1, stream));
    if (!is_captured) self->sent[at] = size;
  }
  return NULL;
}

// ---- Running on host memory. The staging holds the live bytes of one port after another. ----

static uint64_t staged_before(const executable *self, const hd_ports *ports, uint32_t port) {
  uint64_t bytes = 0;
  for (uint32_t at = 0; at < port; at++)
    bytes += hd_round_up(given_bytes(self, ports, at), HD_PLAN_ALIGNMENT);
  return bytes;
}

// Makes room for the ports before `end`.
static hd_status fit_staging(const executable *self, const hd_ports *ports, uint32_t end) {
  connection *link = self->base.device->state;
  uint64_t needed = staged_before(self, ports, end);
  return needed > link->staging_bytes ? grow_staging(link, needed + needed / 2) : NULL;
}

static hd_status upload(executable *self, const hd_ports *ports) {
  connection *link = self->base.device->state;
  uint64_t staged = 0;
  HD_TRY(fit_staging(self, ports,
                     self->base.live->has_counts ? self->base.plan->input_count : port_count(self)));
  for (uint32_t at = 0; at < port_count(self); at++) self->addresses[at] = usual_address(self, ports, at);
  HD_TRY(hd_cuda_graph_update(self, true));
  HD_TRY(follow_last_run(self->sequence, self->stream));
  HD_TRY(send_sizes(self, self->stream, false));
  for (uint32_t at = 0; at < self->base.plan->input_count; at++) {
    uint64_t size = given_bytes(self, ports, at);
    for (uint64_t done = 0; done < size; done += STAGING_PIECE_BYTES) {
      uint64_t piece = size - done < STAGING_PIECE_BYTES ? size - done : STAGING_PIECE_BYTES;
      char *copy = memcpy(link->staging + staged + done, (const char *)ports->inputs[at].data + done, piece);
      HD_TRY(HD_CUDA(cuMemcpyHtoDAsync_v2, self->addresses[at] + done, copy, piece, self->stream));
    }
    staged += hd_round_up(size, HD_PLAN_ALIGNMENT);
  }
  return NULL;
}

// Outputs that fill their room lie end to end, and take one copy.
static hd_status stage_outputs(executable *self, const hd_ports *ports, char *staging) {
  for (uint32_t at = self->base.plan->input_count; at < port_count(self);) {
    hd_cu_pointer start = self->addresses[at];
    uint64_t size = 0;
    for (; at < port_count(self) && self->addresses[at] == start + size; at++)
      size += hd_round_up(given_bytes(self, ports, at), HD_PLAN_ALIGNMENT);
    if (size) HD_TRY(HD_CUDA(cuMemcpyDtoHAsync_v2, staging, start, size, self->stream));
    staging += size;
  }
  return NULL;
}

static hd_status download(executable *self, const hd_ports *ports) {
  const hd_plan *plan = self->base.plan;
  if (self->base.live->has_counts) HD_TRY(fit_staging(self, ports, port_count(self)));
  char *staging = staging_of(self) + staged_before(self, ports, plan->input_count);
  HD_TRY(stage_outputs(self, ports, staging));
  HD_TRY(HD_CUDA(cuStreamSynchronize, self->stream));
  self->sequence->is_pending = false;
  for (uint32_t at = 0; at < plan->output_count; at++) {
    uint64_t size = given_bytes(self, ports, plan->input_count + at);
    if (size) memcpy(ports->outputs[at].data, staging, size);
    staging += hd_round_up(size, HD_PLAN_ALIGNMENT);
  }
  return NULL;
}

static hd_status bind(hd_executable *base, const hd_ports *ports) {
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, upload((executable *)base, ports));
}

static hd_status launch(hd_executable *base, double *out_ms) {
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  executable *self = (executable *)base;
  return leave(mode, out_ms ? hd_cuda_time_replay(self, out_ms) : hd_cuda_graph_replay(self, self->stream));
}

static hd_status profile(hd_executable *base, double *out_ms) {
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, hd_cuda_time_launches((executable *)base, out_ms));
}

static hd_status read_sizes(hd_executable *base) {
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, copy_entered(base->device->state, ((executable *)base)->sizes, NULL, base->live->sizes,
                                  base->plan->size_count * sizeof(int32_t)));
}

static hd_status finish(hd_executable *base, const hd_ports *ports) {
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, download((executable *)base, ports));
}

// ---- Running on the caller's device memory ----

// A kernel that faults ruins the context for the whole process, so a wrong pointer must not reach one.
// Registered and write-combined host memory may have another address on the device.
static hd_status check_pointer(const char *role, const hd_plan_tensor *tensor, hd_cu_pointer pointer) {
  hd_cu_pointer seen;
  hd_cu_result result = hd_cuda.cuPointerGetAttribute(&seen, HD_CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer);
  if (result != HD_CUDA_ERROR_INVALID_VALUE) HD_TRY(hd_cuda_check(result, "cuPointerGetAttribute"));
  if (!result && seen == pointer) return NULL;
  return hd_status_make(HD_INVALID, "the buffer of %s '%s' is not memory that the device can reach", role,
                        tensor->name);
}

// Has the kernels use the caller's buffer for a port, if it is aligned well enough.
static hd_status choose_address(executable *self, const hd_ports *ports, uint32_t port, const void *data) {
  const hd_plan *plan = self->base.plan;
  hd_cu_pointer pointer = (uintptr_t)data;
  bool is_used = data && given_bytes(self, ports, port);
  if (is_used && pointer != self->addresses[port])
    HD_TRY(check_pointer(port < plan->input_count ? "input" : "output", hd_plan_port(plan, port), pointer));
  self->addresses[port] = is_used && !self->has_calls && pointer % HD_PLAN_ALIGNMENT == 0
                              ? pointer
                              : usual_address(self, ports, port);
  return NULL;
}

static hd_status copy_if_apart(hd_cu_pointer to, hd_cu_pointer from, uint64_t size, hd_cu_stream stream) {
  return size && to != from ? HD_CUDA(cuMemcpyDtoDAsync_v2, to, from, size, stream) : NULL;
}

// The graph makes these launches again, to the same effect.
static hd_status queue_checks(executable *self, hd_cu_stream stream) {
  const hd_plan *plan = self->base.plan;
  if (!self->checked) HD_TRY(HD_CUDA(cuEventCreate, &self->checked, HD_CU_EVENT_DISABLE_TIMING));
  for (uint32_t at = 0; at < plan->launch_count; at++)
    if (hd_launch_uses(&plan->launches[at], HD_REGION_FAULTS))
      HD_TRY(hd_cuda_launch_kernel(&self->launches[at].kernel, stream));
  self->has_checked_ahead = !hd_cuda.cuEventRecord(self->checked, stream); // a foreign stream refuses
  return NULL;
}

static hd_status queue_run(executable *self, const hd_device_run *run, bool is_captured) {
  const hd_plan *plan = self->base.plan;
  const hd_ports *ports = &run->ports;
  HD_TRY(send_sizes(self, run->stream, is_captured));
  for (uint32_t at = 0; at < plan->input_count; at++) {
    uint64_t size = given_bytes(self, ports, at);
    HD_TRY(run->pinned[at]
               ? HD_CUDA(cuMemcpyHtoDAsync_v2, self->addresses[at], run->pinned[at], size, run->stream)
               : copy_if_apart(self->addresses[at], (uintptr_t)ports->inputs[at].data, size, run->stream));
  }
  self->has_checked_ahead = false;
  if (ports->checks_ahead) HD_TRY(queue_checks(self, run->stream));
  HD_TRY(is_captured ? hd_cuda_capture_graph(self, run->stream) : hd_cuda_graph_replay(self, run->stream));
  for (uint32_t at = 0; at < plan->output_count; at++)
    HD_TRY(copy_if_apart((uintptr_t)ports->outputs[at].data, self->addresses[plan->input_count + at],
                         given_bytes(self, ports, plan->input_count + at), run->stream));
  return NULL;
}

static hd_status enqueue_entered(executable *self, const hd_device_run *run) {
  const hd_plan *plan = self->base.plan;
  for (uint32_t at = 0; at < plan->input_count; at++)
    HD_TRY(choose_address(self, &run->ports, at, run->pinned[at] ? NULL : run->ports.inputs[at].data));
  for (uint32_t at = 0; at < plan->output_count; at++)
    HD_TRY(choose_address(self, &run->ports, plan->input_count + at, run->ports.outputs[at].data));
  HD_TRY(hd_cuda_graph_update(self, false));
  hd_cuda_capture capture = {0};
  HD_TRY(hd_cuda_capture_of(run->stream, &capture));
  if (capture.is_active && plan->state_count)
    return hd_status_make(HD_UNSUPPORTED,
                          "a graph cannot capture a session's run, since each run moves its state on");
  if (capture.is_active) {
    HD_TRY(hd_cuda_capture_begin_run(self, run->stream, capture));
    HD_TRY(queue_run(self, run, true));
    return hd_cuda_capture_end_run(self, run->stream, capture);
  }
  HD_TRY(follow_last_run(self->sequence, run->stream));
  hd_status status = queue_run(self, run, false);
  // Even after a failure, something may have been queued.
  hd_cu_result result = hd_cuda.cuEventRecord(self->sequence->done, run->stream);
  // A stream of another context takes no event of ours, which leaves later runs nothing to wait for.
  if (result) hd_cuda.cuStreamSynchronize(run->stream);
  self->sequence->is_pending = true;
  return status ? status : hd_cuda_check(result, "cuEventRecord");
}

static hd_status enqueue(hd_executable *base, const hd_device_run *run) {
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, enqueue_entered((executable *)base, run));
}

static hd_status wait_for_runs(hd_executable *base) {
  executable *self = (executable *)base;
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  hd_status status = follow_last_run(self->sequence, self->stream);
  if (!status) status = HD_CUDA(cuStreamSynchronize, self->stream);
  if (!status) self->sequence->is_pending = false;
  return leave(mode, status);
}

static hd_status wait_for_checks(hd_executable *base) {
  executable *self = (executable *)base;
  if (!self->has_checked_ahead) return wait_for_runs(base);
  unsigned mode;
  HD_TRY(enter(base->device, &mode));
  return leave(mode, HD_CUDA(cuEventSynchronize, self->checked));
}

const hd_driver hd_cuda_driver = {
    .api = HD_CUDA,
    .executable_size = sizeof(executable),
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .load = load,
    .unload = unload,
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .copy = copy_memory,
    .bind = bind,
    .launch = launch,
    .profile = profile,
    .read_sizes = read_sizes,
    .finish = finish,
    .enqueue = enqueue,
    .wait = wait_for_runs,
    .wait_for_checks = wait_for_checks,
};
