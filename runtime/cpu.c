// The cpu device. Kernels read the weights where the image has them, and work in the caller's own buffers.
#include "runtime/device.h"
#include "runtime/host.h"
#include "runtime/object.h"
#include "runtime/pool.h"
#include "runtime/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Threads' scratch areas share no page, so that one's prefetcher leaves the next one's lines alone.
enum { SCRATCH_ALIGNMENT = 4096 };

typedef struct {
  hd_executable base;
  hd_object **objects; // one a module
  hd_job *jobs;        // one a launch
  void **arguments;    // of all launches, one after another
  char *memory;        // the arena, then each thread's scratch
  uint64_t memory_bytes;
} executable;

static hd_status enumerate(hd_device_list *list, int threads) {
  hd_device *device = hd_device_add(list, &hd_cpu_driver);
  if (!device) return hd_out_of_memory();
  const char *level;
  HD_TRY(hd_host_target(threads, &device->target, &level));
  hd_host_name(device->name, sizeof device->name);
  snprintf(device->details, sizeof device->details, "%s, %s, %d thread%s", device->target.arch, level,
           device->target.units, device->target.units == 1 ? "" : "s");
  device->kind = "cpu";
  hd_device_add_feature(device, true, "f64");
  for (const char *rest = device->target.features; (rest = strchr(rest, '+'));) {
    char word[32];
    rest++;
    snprintf(word, sizeof word, "%.*s", (int)strcspn(rest, ","), rest);
    hd_device_add_feature(device, true, word);
  }
  device->info.memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  return NULL;
}

static hd_status open_device(hd_device *device) {
  hd_pool *pool;
  HD_TRY(hd_pool_create(device->target.units, &pool));
  device->state = pool;
  return NULL;
}

static void close_device(hd_device *device) {
  hd_pool_destroy(device->state);
}

static void *find_weight(hd_weights weights, uint64_t offset) {
  if (!weights.count) return NULL;
  const hd_weight_run *run = weights.runs;
  for (uint32_t count = weights.count; count > 1; count -= count / 2)
    if (run[count / 2].offset <= offset) run += count / 2;
  return (char *)run->data + (offset - run->offset);
}

static hd_status load(hd_executable *base) {
  executable *self = (executable *)base;
  const hd_plan *plan = base->plan;
  uint64_t argument_count = 0, stride = 0;
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    argument_count += plan->launches[at].argument_count;
    if (plan->launches[at].scratch_bytes > stride) stride = plan->launches[at].scratch_bytes;
  }
  stride = hd_round_up(stride, SCRATCH_ALIGNMENT);
  uint64_t arena_bytes = hd_round_up(plan->arena_bytes, SCRATCH_ALIGNMENT);
  self->memory_bytes = arena_bytes + stride * (uint64_t)base->device->target.units;
  uint64_t written = self->memory_bytes;
  for (uint32_t at = 0; at < plan->output_count; at++) written += hd_plan_tensor_bytes(&plan->outputs[at]);
  HD_TRY(hd_host_check_memory(written, "intermediate tensors and outputs"));
  void *memory;
  HD_TRY(hd_pages_map(self->memory_bytes, "intermediate tensors", &memory));
  self->memory = memory;

  self->objects = calloc(plan->module_count + 1, sizeof(hd_object *));
  self->jobs = calloc(plan->launch_count + 1, sizeof *self->jobs);
  void **arguments = self->arguments = calloc(argument_count + 1, sizeof *arguments);
  base->faults = calloc(plan->fault_count + 1, sizeof *base->faults);
  if (!self->objects || !self->jobs || !arguments || !base->faults) return hd_out_of_memory();
  for (uint32_t at = 0; at < plan->module_count; at++)
    HD_TRY(hd_object_load(plan->modules[at].code, plan->modules[at].size, &self->objects[at]));
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    const hd_plan_launch *launch = &plan->launches[at];
    hd_cpu_kernel *kernel = hd_object_find(self->objects[launch->module], launch->entry);
    if (!kernel) return hd_status_make(HD_INVALID, "the plan has no kernel '%s'", launch->entry);
    self->jobs[at] = (hd_job){kernel, arguments, (int64_t)launch->tasks, self->memory + arena_bytes, stride};
    for (uint32_t index = 0; index < launch->argument_count; index++, arguments++)
      if (launch->arguments[index].region == HD_REGION_WEIGHTS)
        *arguments = find_weight(base->weights, launch->arguments[index].offset);
  }
  return NULL;
}

static void unload(hd_executable *base) {
  executable *self = (executable *)base;
  for (uint32_t at = 0; self->objects && at < base->plan->module_count; at++)
    hd_object_destroy(self->objects[at]);
  free(self->objects);
  free(self->jobs);
  free(self->arguments);
  free((void *)base->faults);
  hd_pages_unmap(self->memory, self->memory_bytes);
}

static void *locate(const executable *self, const hd_plan_argument *argument, const hd_tensor *inputs,
                    const hd_buffer *outputs) {
  const char *start = NULL; // and stays so for an empty tensor with no buffer
  switch ((hd_region)argument->region) {
  case HD_REGION_INPUT: start = inputs[argument->index].data; break;
  case HD_REGION_OUTPUT: start = outputs[argument->index].data; break;
  case HD_REGION_ARENA: start = self->memory; break;
  case HD_REGION_FAULTS: start = (const char *)self->base.faults; break;
  case HD_REGION_WEIGHTS: break; // found once, at loading
  }
  return start ? (void *)(start + argument->offset) : NULL;
}

static hd_status bind(hd_executable *base, const hd_tensor *inputs, const hd_buffer *outputs) {
  executable *self = (executable *)base;
  void **pointer = self->arguments;
  for (uint32_t at = 0; at < base->plan->launch_count; at++) {
    const hd_plan_launch *launch = &base->plan->launches[at];
    for (uint32_t index = 0; index < launch->argument_count; index++, pointer++) {
      if (launch->arguments[index].region == HD_REGION_WEIGHTS) continue;
      void *address = locate(self, &launch->arguments[index], inputs, outputs);
      if (*pointer != address) *pointer = address; // a needless store would evict it from the workers' caches
    }
  }
  return NULL;
}

static void run_jobs(const executable *self, uint32_t begin, uint32_t end, double *out_ms) {
  double start = out_ms ? hd_now_ms() : 0;
  uint64_t float_state = hd_float_state_enter();
  for (uint32_t at = begin; at < end; at++) hd_pool_run(self->base.device->state, &self->jobs[at]);
  hd_float_state_restore(float_state);
  if (out_ms) *out_ms = hd_now_ms() - start;
}

static hd_status launch(hd_executable *base, double *out_ms) {
  run_jobs((executable *)base, 0, base->plan->launch_count, out_ms);
  return NULL;
}

static hd_status profile(hd_executable *base, double *out_ms) {
  for (uint32_t at = 0; at < base->plan->launch_count; at++)
    run_jobs((executable *)base, at, at + 1, &out_ms[at]);
  return NULL;
}

static hd_status finish(hd_executable *base, const hd_buffer *outputs) {
  (void)base, (void)outputs;
  return NULL;
}

const hd_driver hd_cpu_driver = {
    .api = HD_CPU,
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
