// The cpu device. Kernels work in the caller's own inputs and outputs. Plans run one at a time, and so share
// their working memory.
#include "runtime/flow.h"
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

typedef struct executable {
  hd_executable base;
  hd_object **objects;                // one a module
  hd_job *jobs;                       // one a launch
  void **arguments;                   // of all launches, one after another
  uint64_t arena_bytes, memory_bytes; // it needs the arena, then each thread's scratch
  struct executable *next;
} executable;

typedef struct {
  hd_pool *pool;
  executable *loaded;
  char *memory; // as much as the largest of those needs
  uint64_t memory_bytes;
} workplace;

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
  workplace *place = device->state = calloc(1, sizeof *place);
  return place ? hd_pool_create(device->target.units, &place->pool) : hd_out_of_memory();
}

static void close_device(hd_device *device) {
  workplace *place = device->state;
  hd_pool_destroy(place->pool);
  hd_pages_unmap(place->memory, place->memory_bytes);
  free(place);
}

// ---- The model's buffers ----

static hd_status allocate(hd_device *device, uint64_t size, bool is_constant, void **out_memory) {
  (void)device;
  return hd_pages_map(size, is_constant ? "the weights" : "a tensor that runs change", out_memory);
}

static void release(hd_device *device, void *memory, uint64_t size) {
  (void)device;
  hd_pages_unmap(memory, size);
}

static hd_status write_memory(hd_device *device, void *memory, uint64_t offset, const void *data,
                              uint64_t size) {
  (void)device;
  memcpy((char *)memory + offset, data, size);
  return NULL;
}

static hd_status read_memory(hd_device *device, void *memory, void *out, uint64_t size) {
  (void)device;
  memcpy(out, memory, size);
  return NULL;
}

static hd_status copy_memory(hd_device *device, void *to, void *from, uint64_t size) {
  return read_memory(device, from, to, size);
}

// ---- Plans ----

// After a failure, the memory is as it was.
static hd_status fit_memory(workplace *place) {
  uint64_t bytes = 0;
  for (const executable *each = place->loaded; each; each = each->next)
    if (each->memory_bytes > bytes) bytes = each->memory_bytes;
  if (place->memory && bytes == place->memory_bytes) return NULL;
  void *memory;
  HD_TRY(hd_pages_map(bytes, "intermediate tensors", &memory));
  hd_pages_unmap(place->memory, place->memory_bytes);
  place->memory = memory;
  place->memory_bytes = bytes;
  return NULL;
}

static hd_status load(hd_executable *base) {
  executable *self = (executable *)base;
  const hd_plan *plan = base->plan;
  workplace *place = base->device->state;
  self->next = place->loaded;
  place->loaded = self;
  uint64_t argument_count = 0, stride = 0;
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    argument_count += plan->launches[at].argument_count;
    if (plan->launches[at].scratch_bytes > stride) stride = plan->launches[at].scratch_bytes;
  }
  stride = hd_round_up(stride, SCRATCH_ALIGNMENT);
  self->arena_bytes = hd_round_up(plan->arena_bytes, SCRATCH_ALIGNMENT);
  self->memory_bytes = self->arena_bytes + stride * (uint64_t)base->device->target.units;
  uint64_t written = self->memory_bytes;
  for (uint32_t at = 0; at < plan->output_count; at++)
    written += hd_plan_port_bytes(plan, plan->input_count + at);
  HD_TRY(hd_host_check_memory(written, "intermediate tensors and outputs"));
  HD_TRY(fit_memory(place));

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
    self->jobs[at] = (hd_job){kernel, arguments, (int64_t)launch->tasks, NULL, stride};
    for (uint32_t index = 0; index < launch->argument_count; index++, arguments++)
      if (hd_is_buffer(&launch->arguments[index]))
        *arguments = (char *)base->places[at][index].memory + base->places[at][index].offset;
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
  workplace *place = base->device->state;
  executable **link = &place->loaded;
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  hd_status_free(fit_memory(place));
}

static const char *start_of_port(const hd_ports *ports, uint32_t port, const void *given) {
  const hd_buffer_place *place = hd_port_place(ports, port);
  return place ? (const char *)place->memory + place->offset : given;
}

static void *locate(const executable *self, const hd_plan_argument *argument, const hd_ports *ports) {
  const char *start = NULL; // and stays so for an empty tensor with no buffer
  uint32_t index = argument->index;
  switch ((hd_region)argument->region) {
  case HD_REGION_INPUT: start = start_of_port(ports, index, ports->inputs[index].data); break;
  case HD_REGION_OUTPUT:
    start = start_of_port(ports, self->base.plan->input_count + index, ports->outputs[index].data);
    break;
  case HD_REGION_ARENA: start = ((const workplace *)self->base.device->state)->memory; break;
  case HD_REGION_FAULTS: start = (const char *)self->base.faults; break;
  case HD_REGION_SIZES: start = (const char *)self->base.live->sizes; break;
  case HD_REGION_WEIGHTS:
  case HD_REGION_VARIABLE: break; // found once, at loading
  }
  return start ? (void *)(start + argument->offset) : NULL;
}

static hd_status bind(hd_executable *base, const hd_ports *ports) {
  executable *self = (executable *)base;
  void **pointer = self->arguments;
  char *scratch = ((workplace *)base->device->state)->memory + self->arena_bytes;
  for (uint32_t at = 0; at < base->plan->launch_count; at++) {
    const hd_plan_launch *launch = &base->plan->launches[at];
    if (self->jobs[at].scratch != scratch) self->jobs[at].scratch = scratch;
    if (launch->live_tasks) self->jobs[at].tasks = (int64_t)hd_live_tasks(base->live, launch);
    for (uint32_t index = 0; index < launch->argument_count; index++, pointer++) {
      if (hd_is_buffer(&launch->arguments[index])) continue;
      void *address = locate(self, &launch->arguments[index], ports);
      if (*pointer != address) *pointer = address; // a needless store would evict it from the workers' caches
    }
  }
  return NULL;
}

static hd_status run_jobs(void *state, uint32_t run, uint32_t begin, uint32_t end) {
  (void)run;
  const executable *self = state;
  uint64_t float_state = hd_float_state_enter();
  const workplace *place = self->base.device->state;
  hd_live *live = self->base.live;
  for (uint32_t at = begin; at < end; at++) {
    const hd_plan_launch *launch = &live->plan->launches[at];
    if (live->has_counts && live->is_counted[launch->live_tasks]) {
      hd_live_recount(live);
      self->jobs[at].tasks = (int64_t)hd_live_last_value(live, launch->live_tasks, launch->tasks);
    }
    if (self->jobs[at].tasks) hd_pool_run(place->pool, &self->jobs[at]);
  }
  hd_float_state_restore(float_state);
  return NULL;
}

static void check(hd_executable *base) {
  for (uint32_t at = 0; at < base->plan->launch_count; at++)
    if (hd_launch_uses(&base->plan->launches[at], HD_REGION_FAULTS))
      hd_status_free(run_jobs(base, 0, at, at + 1));
}

static hd_status launch(hd_executable *base, double *out_ms) {
  double start = out_ms ? hd_now_ms() : 0;
  HD_TRY(hd_flow_run(base, &(hd_flow_driver){run_jobs, NULL, base}));
  if (out_ms) *out_ms = hd_now_ms() - start;
  return NULL;
}

static hd_status time_jobs(void *state, uint32_t run, uint32_t begin, uint32_t end) {
  const hd_flow_profile *times = state;
  for (uint32_t at = begin; at < end; at++) {
    double start = hd_now_ms();
    HD_TRY(run_jobs(times->executable, run, at, at + 1));
    times->ms[at] += hd_now_ms() - start;
  }
  return NULL;
}

static hd_status profile(hd_executable *base, double *out_ms) {
  return hd_flow_time_launches(base, time_jobs, NULL, out_ms);
}

static hd_status finish(hd_executable *base, const hd_ports *ports) {
  (void)base, (void)ports;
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
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .copy = copy_memory,
    .bind = bind,
    .check = check,
    .launch = launch,
    .profile = profile,
    .finish = finish,
};
