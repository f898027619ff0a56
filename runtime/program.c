// Loading and destroying programs, and which of them stay loaded.
#include "runtime/program_fields.h"

#include "runtime/host.h"
#include "runtime/system.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

hd_status hd_program_enter(const hd_program *program) {
  return program->composite ? hd_use_begin(program->composite->use) : hd_device_enter(program->device);
}

hd_status hd_program_leave(const hd_program *program, hd_status status) {
  if (program->composite)
    hd_use_end(program->composite->use);
  else
    hd_device_leave(program->device);
  return status;
}

hd_status hd_program_take_fault(hd_program *program) {
  hd_status status = program->unreported;
  program->unreported = NULL;
  for (uint32_t at = 0; program->executable && at < program->plan->fault_count; at++) {
    int64_t word = program->executable->faults[at];
    if (!word || !*program->plan->fault_messages[at]) continue;
    const char *message = program->plan->fault_messages[at];
    if (!status || (hd_is_assumption(message) && !hd_is_assumption(hd_status_message(status)))) {
      hd_status_free(status);
      status = hd_fault_status(message, word);
    }
    program->executable->faults[at] = 0;
  }
  return status;
}

hd_status hd_program_wait_for_runs(hd_program *program) {
  if (program->executable && program->driver->wait) HD_TRY(program->driver->wait(program->executable));
  return hd_program_take_fault(program);
}

// ---- Which programs are loaded. These need the device to have been entered. ----

void hd_program_mark_use(hd_program *program) {
  static _Atomic uint64_t clock;
  program->last_use = program->owner->last_use = atomic_fetch_add_explicit(&clock, 1, memory_order_relaxed);
}

static hd_program *older_of(hd_program *oldest, hd_program *other) {
  if (other->is_captured) return oldest;
  return oldest && oldest->last_use < other->last_use ? oldest : other;
}

hd_program *hd_least_recently_used(hd_program *const *programs, int count) {
  hd_program *oldest = NULL;
  for (int at = 0; at < count; at++) oldest = older_of(oldest, programs[at]);
  return oldest;
}

// On the CPU, programs share one arena, and work in the caller's inputs and outputs.
static uint64_t working_bytes(const hd_program *program) {
  if (program->plan->target.api == HD_CPU) return 0;
  uint64_t bytes = program->plan->arena_bytes;
  for (uint32_t at = 0; at < program->own.input_count + program->own.output_count; at++)
    bytes += hd_plan_port_bytes(program->plan, at);
  return bytes;
}

static void forget_executable(hd_program *program) {
  hd_program **link = &program->device->loaded;
  while (*link != program) link = &(*link)->next_loaded;
  *link = program->next_loaded;
  free(program->executable);
  program->executable = NULL;
}

static void unload(hd_program *program) {
  program->driver->unload(program->executable);
  forget_executable(program);
}

// Unloads others until the program's working memory and theirs come to at most `most_bytes`. Returns whether
// it unloaded any.
static bool make_room(const hd_program *program, uint64_t most_bytes) {
  const hd_device *device = program->device;
  for (bool has_unloaded = false;; has_unloaded = true) {
    hd_program *oldest = NULL;
    uint64_t bytes = working_bytes(program);
    int count = 1;
    for (hd_program *other = device->loaded; other; other = other->next_loaded, count++) {
      bytes += working_bytes(other);
      oldest = older_of(oldest, other);
    }
    if (!oldest || (count <= device->most_loaded && bytes <= most_bytes)) return has_unloaded;
    oldest->unreported = hd_program_wait_for_runs(oldest);
    unload(oldest);
  }
}

static hd_status create_executable(hd_program *program) {
  hd_device *device = program->device;
  program->executable = calloc(1, program->driver->executable_size);
  if (!program->executable) return hd_out_of_memory();
  *program->executable = (hd_executable){
      .device = device, .plan = program->plan, .places = program->places, .live = &program->live};
  program->next_loaded = device->loaded;
  device->loaded = program;
  hd_status status = program->driver->load(program->executable);
  if (device->info.api != HD_CPU) hd_work_guard_exit();
  if (status) unload(program);
  return hd_status_prefix(status, "device %s", device->id);
}

hd_status hd_program_make_ready(hd_program *program) {
  if (program->composite || program->executable) return NULL;
  make_room(program, program->device->info.memory_bytes / 4);
  hd_status status = create_executable(program);
  if (hd_status_code(status) != HD_OUT_OF_MEMORY || !make_room(program, 0)) return status;
  hd_status_free(status);
  return create_executable(program);
}

// ---- Loading ----

static hd_status check_target(const hd_device *device, const hd_target *wanted) {
  const hd_target *here = &device->target;
  // A GPU's driver judges its own code, and PTX runs on later architectures.
  if (wanted->api == here->api && (here->api != HD_CPU || hd_cpu_has(here, wanted))) return NULL;
  return hd_status_make(HD_UNSUPPORTED, "the plan is for %s (%s %s), but the device is %s (%s %s)",
                        hd_api_name(wanted->api), wanted->arch, wanted->features, device->id, here->arch,
                        here->features);
}

static hd_tensor_info *describe_tensors(const hd_plan_tensor *tensors, uint32_t count) {
  hd_tensor_info *infos = calloc(count + 1, sizeof *infos);
  for (uint32_t at = 0; infos && at < count; at++)
    infos[at] = (hd_tensor_info){.name = tensors[at].name,
                                 .type = tensors[at].type,
                                 .shape = tensors[at].shape,
                                 .has_shape = true,
                                 .size = hd_plan_tensor_bytes(&tensors[at])};
  return infos;
}

static hd_launch_info *describe_launches(const hd_plan *plan) {
  hd_launch_info *infos = calloc(plan->launch_count + 1, sizeof *infos);
  for (uint32_t at = 0; infos && at < plan->launch_count; at++) {
    const hd_plan_launch *launch = &plan->launches[at];
    infos[at] = (hd_launch_info){launch->label,
                                 launch->entry,
                                 launch->operations,
                                 launch->tasks,
                                 launch->threads,
                                 launch->shared_bytes,
                                 launch->bytes,
                                 launch->layer,
                                 launch->rules,
                                 plan->modules[launch->module].code,
                                 plan->modules[launch->module].size};
  }
  return infos;
}

static hd_status load(hd_program *program, hd_device *device, const hd_plan_image *image,
                      const hd_buffer_source *source) {
  HD_TRY(hd_plan_image_read(image, &program->plan));
  const hd_plan *plan = program->plan;
  HD_TRY(check_target(device, &plan->target));
  HD_TRY(hd_live_create(plan, &program->live));
  program->own.info = (hd_program_info){.device = &device->info,
                                        .launch_count = (int)plan->launch_count,
                                        .arena_bytes = plan->arena_bytes,
                                        .weight_bytes = hd_plan_weight_bytes(plan)};
  program->own.input_count = plan->input_count;
  program->own.output_count = plan->output_count;
  program->own.inputs = describe_tensors(plan->inputs, plan->input_count);
  program->own.outputs = describe_tensors(plan->outputs, plan->output_count);
  program->own.launches = describe_launches(plan);
  program->pinned = calloc(plan->input_count + 1, sizeof *program->pinned);
  if (!program->own.inputs || !program->own.outputs || !program->own.launches || !program->pinned)
    return hd_out_of_memory();
  hd_results_describe(&program->live, program->own.outputs);

  program->device = device;
  program->driver = device->driver;
  HD_TRY(hd_program_enter(program));
  hd_status status =
      hd_buffers_bind(device, plan, source ? source : &(hd_buffer_source){0}, &program->places);
  return hd_program_leave(program, status ? status : hd_program_make_ready(program));
}

// Takes over `owned`, even on failure.
static hd_status create(hd_device *device, const hd_plan_image *image, hd_plan_image owned,
                        const hd_buffer_source *source, hd_program **out_program) {
  hd_program *program = calloc(1, sizeof *program);
  *out_program = NULL;
  if (!program) {
    hd_plan_image_destroy(&owned);
    return hd_out_of_memory();
  }
  program->outline = &program->own;
  program->owner = program;
  program->holders = 1;
  program->image = owned;
  hd_program_mark_use(program);
  hd_status status = load(program, device, image, source);
  if (status)
    hd_program_destroy(program);
  else
    *out_program = program;
  return status;
}

hd_status hd_program_load(hd_device *device, hd_plan_image *image, const hd_buffer_source *source,
                          hd_program **out_program) {
  hd_plan_image owned = *image;
  *image = (hd_plan_image){0};
  return create(device, &owned, owned, source, out_program);
}

hd_status hd_program_load_borrowed(hd_device *device, const hd_plan_image *image,
                                   const hd_buffer_source *source, hd_program **out_program) {
  return create(device, image, (hd_plan_image){0}, source, out_program);
}

hd_status hd_program_compose(hd_composite *composite, hd_program **out_program) {
  hd_program *program = calloc(1, sizeof *program);
  void **pinned = calloc(composite->outline.input_count + 1, sizeof *pinned);
  *out_program = NULL;
  if (!program || !pinned) {
    free(program);
    free(pinned);
    composite->destroy(composite);
    return hd_out_of_memory();
  }
  *program = (hd_program){.outline = &composite->outline,
                          .composite = composite,
                          .owner = program,
                          .pinned = pinned,
                          .holders = 1};
  hd_program_mark_use(program);
  *out_program = program;
  return NULL;
}

static hd_status release_device(hd_program *program) {
  HD_TRY(hd_program_enter(program));
  if (program->executable) unload(program);
  hd_buffers_unbind(program->device, program->plan, program->places);
  program->places = NULL;
  return hd_program_leave(program, NULL);
}

void hd_outline_free_tables(const hd_program_outline *outline) {
  free(outline->launches);
  free(outline->outputs);
  free(outline->inputs);
}

static void free_program(hd_program *program) {
  hd_results_destroy(&program->results);
  hd_outline_free_tables(&program->own);
  hd_outline_free_tables(&program->viewed);
  free(program);
}

static void destroy_owner(hd_program *program) {
  if (program->places) hd_status_free(release_device(program));
  if (program->executable) forget_executable(program); // the driver is out of reach, as after a fork
  free(program->places);
  hd_status_free(program->unreported);
  for (uint32_t at = 0; program->pinned && at < program->outline->input_count; at++)
    free(program->pinned[at]);
  free(program->pinned);
  if (program->composite) program->composite->destroy(program->composite);
  hd_live_destroy(&program->live);
  free(program->plan);
  hd_plan_image_destroy(&program->image);
  free_program(program);
}

void hd_program_set_replanner(hd_program *program, hd_replanner replanner) {
  program->replanner = replanner;
}

bool hd_program_has_passed_on(hd_program *program) {
  return program->has_passed_on;
}

void hd_program_destroy(hd_program *program) {
  if (!program) return;
  hd_program *owner = program->owner;
  hd_program_destroy(program->successor);
  if (program != owner) free_program(program);
  if (!--owner->holders) destroy_owner(owner);
}

hd_program *hd_program_hold(hd_program *program) {
  program->holders++;
  return program;
}

hd_status hd_program_pin(hd_program *program, int input, const void *data) {
  hd_tensor_info *info = &program->outline->inputs[input];
  info->is_pinned = true;
  if (!info->size) return NULL;
  program->pinned[input] = malloc(info->size);
  if (!program->pinned[input]) return hd_out_of_memory();
  memcpy(program->pinned[input], data, info->size);
  return NULL;
}

void hd_program_set_origin(hd_program *program, double compile_ms, int kernels_compiled, bool from_cache) {
  program->outline->info.compile_ms = compile_ms;
  program->outline->info.kernels_compiled = kernels_compiled;
  program->outline->info.from_cache = from_cache;
}

void hd_program_set_variant(hd_program *program, const char *variant, double load_ms) {
  program->outline->info.variant = variant;
  program->outline->info.compile_ms = load_ms;
}
