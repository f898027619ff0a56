#include "runtime/program.h"

#include "runtime/host.h"
#include "runtime/results.h"
#include "runtime/session.h"
#include "runtime/state.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct hd_program {
  hd_program_outline *outline; // `own`, or the composite's
  hd_program_outline own;
  hd_composite *composite; // in place of the plan and its executable
  hd_program *owner;       // of the plan: the program itself, unless it is a view
  hd_results results;      // where the plan has counts
  hd_replanner replanner;
  hd_program *successor;
  bool is_outgrown; // its successor has more room, and takes every run that it can
  uint64_t last_use;
  bool is_captured; // by a graph of the caller's, which may run it at any time
  // A view borrows these from its owner,
  hd_plan *plan;
  hd_device *device;
  const hd_driver *driver;
  void **pinned; // for each input, its values or NULL
  // and has none of these.
  int holders;         // its maker and its views
  hd_plan_image image; // zero where it is borrowed
  hd_live live;
  hd_buffer_place **places;
  hd_executable *executable; // NULL while it is unloaded
  hd_program *next_loaded;   // on its device
  hd_status unreported;      // the fault of a queued run, found when it was unloaded
};

// These surround every call of a composite or a driver. Leaving passes the call's status on.
static hd_status enter(const hd_program *program) {
  return program->composite ? hd_use_begin(program->composite->use) : hd_device_enter(program->device);
}

static hd_status leave(const hd_program *program, hd_status status) {
  if (program->composite)
    hd_use_end(program->composite->use);
  else
    hd_device_leave(program->device);
  return status;
}

// The first that the kernels have found since the last call. A broken assumption may have led to the others.
static hd_status take_fault(hd_program *program) {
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

static hd_status wait_for_runs(hd_program *program) {
  if (program->executable && program->driver->wait) HD_TRY(program->driver->wait(program->executable));
  return take_fault(program);
}

// ---- Which programs are loaded. These need the device to have been entered. ----

static void mark_use(hd_program *program) {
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
    oldest->unreported = wait_for_runs(oldest);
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

static hd_status make_ready(hd_program *program) {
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
  HD_TRY(enter(program));
  hd_status status =
      hd_buffers_bind(device, plan, source ? source : &(hd_buffer_source){0}, &program->places);
  return leave(program, status ? status : make_ready(program));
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
  mark_use(program);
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
  mark_use(program);
  *out_program = program;
  return NULL;
}

static hd_status release_device(hd_program *program) {
  HD_TRY(enter(program));
  if (program->executable) unload(program);
  hd_buffers_unbind(program->device, program->plan, program->places);
  program->places = NULL;
  return leave(program, NULL);
}

static void free_program(hd_program *program) {
  hd_results_destroy(&program->results);
  free(program->own.launches);
  free(program->own.outputs);
  free(program->own.inputs);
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

static hd_program_outline *first_outline(hd_program *program) {
  return program->composite ? &program->composite->outline : &program->own;
}

static void drop_successor(hd_program *program) {
  hd_program_destroy(program->successor);
  program->successor = NULL;
  program->outline = first_outline(program);
}

void hd_program_set_replanner(hd_program *program, hd_replanner replanner) {
  program->replanner = replanner;
}

bool hd_program_has_passed_on(hd_program *program) {
  return program->outline != first_outline(program);
}

void hd_program_destroy(hd_program *program) {
  if (!program) return;
  hd_program *owner = program->owner;
  drop_successor(program);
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

// ---- Asking ----

int hd_program_input_count(const hd_program *program) {
  return (int)program->outline->input_count;
}

int hd_program_output_count(const hd_program *program) {
  return (int)program->outline->output_count;
}

const hd_tensor_info *hd_program_input(const hd_program *program, int index) {
  return (unsigned)index < program->outline->input_count ? &program->outline->inputs[index] : NULL;
}

const hd_tensor_info *hd_program_output(const hd_program *program, int index) {
  return (unsigned)index < program->outline->output_count ? &program->outline->outputs[index] : NULL;
}

const hd_tensor *hd_program_result(const hd_program *program, int index) {
  const hd_tensor_info *info = hd_program_output(program, index);
  return info && info->is_dynamic && program->outline->results ? &program->outline->results[index] : NULL;
}

const hd_launch_info *hd_program_launch(const hd_program *program, int index) {
  return index >= 0 && index < program->outline->info.launch_count ? &program->outline->launches[index]
                                                                   : NULL;
}

const hd_plan *hd_program_plan(const hd_program *program) {
  return program->plan;
}

const int32_t *hd_program_sizes(const hd_program *program) {
  return program->owner->live.sizes;
}

const hd_program_info *hd_program_get_info(const hd_program *program) {
  return &program->outline->info;
}

// ---- Checking a run's buffers ----

static bool has_form(const hd_tensor *given, const hd_tensor_info *info) {
  return given->type == info->type && given->shape.rank == info->shape.rank &&
         memcmp(given->shape.dims, info->shape.dims, (size_t)info->shape.rank * sizeof(int64_t)) == 0;
}

static bool has_pinned_values(const hd_program *program, uint32_t input, const hd_tensor *given) {
  size_t size = program->outline->inputs[input].size;
  return !program->pinned[input] ||
         (given->data && given->size >= size && memcmp(given->data, program->pinned[input], size) == 0);
}

bool hd_program_has_values(const hd_program *program, const hd_tensor *inputs) {
  for (uint32_t at = 0; at < program->outline->input_count; at++)
    if (!has_pinned_values(program, at, &inputs[at])) return false;
  return true;
}

bool hd_program_accepts(const hd_program *program, const hd_tensor *inputs) {
  for (uint32_t at = 0; at < program->outline->input_count; at++)
    if (!has_form(&inputs[at], &program->outline->inputs[at]) || !has_pinned_values(program, at, &inputs[at]))
      return false;
  return true;
}

typedef struct {
  char text[16 + 24 * HD_MAX_RANK];
} form_text;

// "f32[1, 3, 224, 224]"
static form_text format_form(hd_dtype type, const hd_shape *shape) {
  form_text form;
  int used = snprintf(form.text, sizeof form.text, "%s[", hd_dtype_name(type));
  for (int axis = 0; axis < shape->rank && axis < HD_MAX_RANK; axis++)
    used += snprintf(form.text + used, sizeof form.text - (size_t)used, "%s%" PRId64, axis ? ", " : "",
                     shape->dims[axis]);
  snprintf(form.text + used, sizeof form.text - (size_t)used, "]");
  return form;
}

static hd_status check_memory(const char *role, const hd_tensor_info *info, const void *data, size_t size) {
  if (!info->size) return NULL;
  if (!data) return hd_status_make(HD_INVALID, "%s '%s' has no buffer", role, info->name);
  if (size < info->size)
    return hd_status_make(HD_INVALID, "%s '%s' is %s and needs %zu bytes, but its buffer has %zu", role,
                          info->name, format_form(info->type, &info->shape).text, info->size, size);
  if ((uintptr_t)data % hd_dtype_size(info->type))
    return hd_status_make(HD_INVALID, "the buffer of %s '%s' is not aligned to %zu bytes", role, info->name,
                          hd_dtype_size(info->type));
  return NULL;
}

static hd_status other_form(const hd_tensor *given, const hd_tensor_info *info) {
  return hd_status_make(HD_INVALID, "input '%s' is %s, but the program was compiled for %s", info->name,
                        format_form(given->type, &given->shape).text,
                        format_form(info->type, &info->shape).text);
}

static hd_status other_values(const hd_tensor_info *info) {
  return hd_status_make(HD_INVALID,
                        "the values of input '%s' decide a shape, and the program was compiled for others: "
                        "compile the model for these",
                        info->name);
}

static hd_status check_input(const hd_program *program, uint32_t index, const hd_ports *ports) {
  const hd_tensor_info *info = &program->outline->inputs[index];
  const hd_tensor *given = &ports->inputs[index];
  if (!has_form(given, info)) return other_form(given, info);
  if (!hd_port_place(ports, index)) HD_TRY(check_memory("input", info, given->data, given->size));
  return has_pinned_values(program, index, given) ? NULL : other_values(info);
}

static bool overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
  return a_size && b_size && (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

// CPU kernels work in the caller's buffers. Other devices refuse too, so that a caller can change device.
static hd_status check_output(const hd_program *program, uint32_t index, const hd_ports *ports) {
  const hd_program_outline *outline = program->outline;
  const hd_tensor_info *info = &outline->outputs[index];
  if (hd_port_place(ports, outline->input_count + index)) return NULL;
  const void *data = ports->outputs[index].data;
  HD_TRY(check_memory("output", info, data, ports->outputs[index].size));
  for (uint32_t at = 0; at < outline->input_count; at++)
    if (overlap(data, info->size, ports->inputs[at].data, outline->inputs[at].size))
      return hd_status_make(HD_INVALID, "output '%s' overlaps input '%s'", info->name,
                            outline->inputs[at].name);
  for (uint32_t at = 0; at < index; at++)
    if (overlap(data, info->size, ports->outputs[at].data, outline->outputs[at].size))
      return hd_status_make(HD_INVALID, "output '%s' overlaps output '%s'", info->name,
                            outline->outputs[at].name);
  return NULL;
}

static hd_status check_counts(const hd_program *program, const hd_tensor *inputs, int input_count,
                              const hd_buffer *outputs, int output_count) {
  if (!program || (input_count && !inputs) || (output_count && !outputs))
    return hd_status_make(HD_INVALID, "the program, its inputs or its outputs are NULL");
  const hd_program_outline *outline = program->outline;
  if (input_count == (int)outline->input_count && output_count == (int)outline->output_count) return NULL;
  return hd_status_make(HD_INVALID, "the program has %u inputs and %u outputs, but was given %d and %d",
                        outline->input_count, outline->output_count, input_count, output_count);
}

static hd_status check_ports(const hd_program *program, const hd_ports *ports) {
  for (uint32_t at = 0; at < program->outline->input_count; at++) HD_TRY(check_input(program, at, ports));
  for (uint32_t at = 0; at < program->outline->output_count; at++) HD_TRY(check_output(program, at, ports));
  return NULL;
}

// ---- Views ----

// As hd_live_set, for the plan's owner, with types and pinned values too.
static bool set_inputs(hd_program *owner, const hd_tensor *inputs, hd_status *out_why) {
  if (!hd_live_set(&owner->live, inputs, out_why)) return false;
  for (uint32_t at = 0; at < owner->own.input_count; at++) {
    const hd_tensor_info *info = &owner->own.inputs[at];
    bool has_type = inputs[at].type == info->type;
    if (has_type && has_pinned_values(owner, at, &inputs[at])) continue;
    if (out_why) *out_why = has_type ? other_values(info) : other_form(&inputs[at], info);
    return false;
  }
  return true;
}

bool hd_program_is_view(const hd_program *program) {
  return program != program->owner;
}

bool hd_program_can_view(hd_program *program, const hd_tensor *inputs) {
  return set_inputs(program->owner, inputs, NULL);
}

static void reshape_ports(const hd_live *live, const hd_plan_tensor *ports, hd_tensor_info *infos,
                          uint32_t count) {
  for (uint32_t at = 0; at < count; at++) {
    infos[at].shape = hd_live_shape(live, &ports[at]);
    infos[at].size = hd_live_bytes(live, &ports[at]);
  }
}

static void resize_launches(const hd_live *live, hd_launch_info *infos) {
  for (uint32_t at = 0; at < live->plan->launch_count; at++) {
    const hd_plan_launch *launch = &live->plan->launches[at];
    infos[at].tasks = hd_live_tasks(live, launch);
    infos[at].operations = hd_live_value(live, launch->live_operations, launch->operations);
    infos[at].bytes = hd_live_value(live, launch->live_bytes, launch->bytes);
  }
}

hd_status hd_view_reshape(hd_program *view, const hd_tensor *inputs) {
  const hd_live *live = &view->owner->live;
  const hd_plan *plan = view->plan;
  hd_status why = NULL;
  if (!set_inputs(view->owner, inputs, &why)) return why;
  reshape_ports(live, plan->inputs, view->own.inputs, plan->input_count);
  reshape_ports(live, plan->outputs, view->own.outputs, plan->output_count);
  hd_results_describe(live, view->own.outputs);
  resize_launches(live, view->own.launches);
  return NULL;
}

// The tables of an outline have one item to spare.
static void *copy_table(const void *items, size_t count, size_t item_size) {
  void *copy = malloc((count + 1) * item_size);
  return copy ? memcpy(copy, items, (count + 1) * item_size) : NULL;
}

hd_status hd_program_view(hd_program *program, const hd_tensor *inputs, hd_program **out_view) {
  hd_program *owner = program->owner, *view = malloc(sizeof *view);
  *out_view = NULL;
  if (!view) return hd_out_of_memory();
  *view = (hd_program){.outline = &view->own,
                       .own = owner->own,
                       .owner = owner,
                       .replanner = owner->replanner,
                       .plan = owner->plan,
                       .device = owner->device,
                       .driver = owner->driver,
                       .pinned = owner->pinned};
  view->replanner.is_for_view = true;
  owner->holders++;
  mark_use(view);
  hd_program_outline *own = &view->own;
  own->results = NULL;
  own->inputs = copy_table(own->inputs, own->input_count, sizeof *own->inputs);
  own->outputs = copy_table(own->outputs, own->output_count, sizeof *own->outputs);
  own->launches = copy_table(own->launches, owner->plan->launch_count, sizeof *own->launches);
  hd_status status =
      own->inputs && own->outputs && own->launches ? hd_view_reshape(view, inputs) : hd_out_of_memory();
  if (status)
    hd_program_destroy(view);
  else
    *out_view = view;
  return status;
}

// ---- Running ----

// As `enter`, for a run on these ports.
static hd_status enter_run(hd_program *program, const hd_ports *ports) {
  hd_program *owner = program->owner;
  HD_TRY(enter(program));
  mark_use(program);
  hd_status status = make_ready(owner);
  if (!status && owner->plan && (owner->plan->formula_count || owner->plan->size_count))
    hd_live_set(&owner->live, ports->inputs, &status);
  return status ? leave(program, status) : NULL;
}

// Puts the program's own buffers in `ports` if its outputs are dynamic.
static hd_status start(hd_program *program, hd_ports *ports) {
  hd_program *owner = program->owner;
  if (owner->live.has_counts) {
    program->own.results = NULL;
    HD_TRY(hd_results_begin(&program->results, &owner->live, ports));
    ports->outputs = program->results.buffers;
  }
  return owner->driver->bind(owner->executable, ports);
}

// Counts that do not fit each other may well lead to a fault, so they are reported first.
static hd_status finish(hd_program *program, const hd_ports *ports) {
  hd_program *owner = program->owner;
  bool has_counts = owner->live.has_counts;
  if (has_counts && owner->driver->read_sizes) HD_TRY(owner->driver->read_sizes(owner->executable));
  hd_status misfit = has_counts ? hd_live_take_counts(&owner->live) : NULL;
  hd_status status = owner->driver->finish(owner->executable, ports);
  if (!status) status = take_fault(owner);
  if (misfit && !(status && hd_is_assumption(hd_status_message(status)))) {
    hd_status_free(status);
    status = hd_status_make(HD_INVALID, HD_ASSUMES_SIZES " that %s", hd_status_message(misfit));
  }
  hd_status_free(misfit);
  HD_TRY(status);
  if (!has_counts) return NULL;
  hd_results_end(&program->results, &owner->live);
  resize_launches(&owner->live, program->own.launches);
  program->own.results = program->results.tensors;
  return NULL;
}

// Without `out_ms`, the launches are not timed.
static hd_status run_plan(hd_program *program, hd_ports ports, int repeats, double *out_ms) {
  hd_program *owner = program->owner;
  HD_TRY(start(program, &ports));
  if (ports.checks_first) {
    owner->driver->check(owner->executable);
    HD_TRY(take_fault(owner));
  }
  for (int at = 0; at < repeats; at++)
    HD_TRY(owner->driver->launch(owner->executable, out_ms ? &out_ms[at] : NULL));
  return finish(program, &ports);
}

hd_status hd_program_run_ports(hd_program *program, const hd_ports *ports) {
  HD_TRY(check_ports(program, ports));
  HD_TRY(enter_run(program, ports));
  return leave(program, program->composite
                            ? program->composite->run(program->composite, ports->inputs, ports->outputs)
                            : run_plan(program, *ports, 1, NULL));
}

static bool has_state(const hd_program *program) {
  return program->plan && program->plan->state_count;
}

static hd_status run_or_pass_on(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                                void *argument);

// A successor may hold results for which the caller has given buffers.
static hd_status run_successor(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                               void *argument) {
  hd_program *successor = program->successor;
  hd_status status = run_or_pass_on(successor, ports, run, argument);
  mark_use(program);
  if (first_outline(program)->outputs[0].is_dynamic == successor->outline->outputs[0].is_dynamic) {
    program->outline = successor->outline;
    return status;
  }
  for (int at = 0; !status && hd_program_result(successor, at); at++) {
    const hd_tensor *result = hd_program_result(successor, at);
    if (result->size && result->size <= ports->outputs[at].size)
      memcpy(ports->outputs[at].data, result->data, result->size);
  }
  return status;
}

static hd_status run_or_pass_on(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                                void *argument) {
  program->outline = first_outline(program);
  bool has_successor = program->successor && hd_program_accepts(program->successor, ports->inputs);
  if (has_successor && program->is_outgrown) return run_successor(program, ports, run, argument);
  hd_status status = run(program, ports, argument);
  if (!status || !program->replanner.make) return status;
  bool needs_room = strstr(hd_status_message(status), HD_ASSUMES_ROOM) != NULL;
  if (!needs_room && !strstr(hd_status_message(status), HD_ASSUMES_SIZES)) return status;
  hd_status_free(status);
  if (has_successor) return run_successor(program, ports, run, argument);
  hd_program *former = program->successor; // whose results may be these inputs
  HD_TRY(program->replanner.make(&program->replanner, ports->inputs, needs_room, &program->successor));
  program->is_outgrown = needs_room;
  status = run_successor(program, ports, run, argument);
  hd_program_destroy(former);
  return status;
}

// Calls `run` with the caller's buffers as ports.
static hd_status run_given(hd_program *program, const hd_tensor *inputs, int input_count,
                           const hd_buffer *outputs, int output_count, hd_port_runner *run, void *argument) {
  HD_TRY(check_counts(program, inputs, input_count, outputs, output_count));
  const hd_ports ports = {.inputs = inputs, .outputs = outputs};
  if (!has_state(program)) return run_or_pass_on(program, &ports, run, argument);
  HD_TRY(check_ports(program, &ports));
  hd_sessions_settle(program->device);
  return hd_states_lend(program->device, program, &ports, run, argument);
}

static hd_status run_once(hd_program *program, const hd_ports *ports, void *unused) {
  (void)unused;
  return hd_program_run_ports(program, ports);
}

hd_status hd_program_run(hd_program *program, const hd_tensor *inputs, int input_count,
                         const hd_buffer *outputs, int output_count) {
  return run_given(program, inputs, input_count, outputs, output_count, run_once, NULL);
}

static hd_status enqueue_plan(hd_program *program, const hd_device_run *run) {
  hd_program *owner = program->owner;
  HD_TRY(hd_status_prefix(take_fault(owner), "an earlier run"));
  uint64_t captures = owner->executable->captures;
  hd_status status = owner->driver->enqueue(owner->executable, run);
  if (owner->executable->captures != captures) program->is_captured = owner->is_captured = true;
  return status;
}

hd_status hd_program_enqueue_ports(hd_program *program, const hd_ports *ports, void *stream) {
  HD_TRY(check_ports(program, ports));
  if (program->composite)
    return hd_status_make(HD_UNSUPPORTED, "hd_program_enqueue takes one plan on one device, and %s",
                          program->composite->description);
  if (program->owner->live.has_counts)
    return hd_status_make(
        HD_UNSUPPORTED,
        "hd_program_enqueue takes outputs of known shapes, and this model has sizes that depend on data");
  if (!program->driver->enqueue)
    return hd_status_make(HD_UNSUPPORTED, "hd_program_enqueue is for cuda devices, and the program is on %s",
                          program->outline->info.device->id);
  HD_TRY(enter_run(program, ports));
  return leave(program, enqueue_plan(program, &(hd_device_run){*ports, program->pinned, stream}));
}

hd_status hd_program_enqueue(hd_program *program, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, void *stream) {
  HD_TRY(check_counts(program, inputs, input_count, outputs, output_count));
  if (has_state(program))
    return hd_status_make(HD_UNSUPPORTED, "the program has state, so only a session can queue its runs");
  return hd_program_enqueue_ports(program, &(hd_ports){.inputs = inputs, .outputs = outputs}, stream);
}

hd_status hd_program_wait(hd_program *program) {
  if (!program) return hd_status_make(HD_INVALID, "the program is NULL");
  if (program->composite || !program->driver->wait) return NULL;
  if (has_state(program)) hd_sessions_settle(program->device); // a fault belongs to the session that met it
  HD_TRY(enter(program));
  return leave(program, wait_for_runs(program->owner));
}

static hd_status wait_for_faults(hd_program *program) {
  if (!program->executable) return take_fault(program);
  HD_TRY(program->driver->wait_for_checks(program->executable));
  for (uint32_t at = 0; at < program->plan->fault_count; at++)
    if (program->executable->faults[at]) return wait_for_runs(program);
  return take_fault(program);
}

hd_status hd_program_wait_for_faults(hd_program *program) {
  HD_TRY(enter(program));
  return leave(program, wait_for_faults(program->owner));
}

hd_status hd_program_retire(hd_program *program) {
  return program->owner->holders > 1 ? NULL : hd_status_prefix(hd_program_wait(program), "an earlier run");
}

// ---- Timing ----

static int compare_times(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

// `samples` has a row of `repeats` times for each launch.
static hd_status take_medians(hd_program *program, size_t repeats, double *samples, double *out_ms) {
  size_t count = program->plan->launch_count;
  for (size_t repeat = 0; repeat < repeats; repeat++) {
    HD_TRY(program->driver->profile(program->executable, out_ms));
    for (size_t at = 0; at < count; at++) samples[at * repeats + repeat] = out_ms[at];
  }
  for (size_t at = 0; at < count; at++) {
    double *row = &samples[at * repeats];
    qsort(row, repeats, sizeof *row, compare_times);
    out_ms[at] = (row[(repeats - 1) / 2] + row[repeats / 2]) / 2;
  }
  return NULL;
}

static hd_status profile_plan(hd_program *program, hd_ports ports, int repeats, double *out_ms) {
  double *samples = calloc((size_t)repeats * program->plan->launch_count + 1, sizeof *samples);
  if (!samples) return hd_out_of_memory();
  hd_status status = start(program, &ports);
  if (!status) status = take_medians(program->owner, (size_t)repeats, samples, out_ms);
  free(samples);
  return status ? status : finish(program, &ports);
}

typedef struct {
  int repeats;
  double *out_ms;
  bool is_by_launch;
  int launch_count; // that `out_ms` then has room for
} timing;

static hd_status time_ports(hd_program *program, const hd_ports *ports, void *argument) {
  const timing *t = argument;
  if (t->repeats < 1 || !t->out_ms)
    return hd_status_make(HD_INVALID, "timing needs at least one repeat, and room for the times");
  if (t->is_by_launch && t->launch_count != program->outline->info.launch_count)
    return hd_status_make(HD_UNSUPPORTED,
                          "these inputs need another plan than the last run did: run them first");
  HD_TRY(check_ports(program, ports));
  HD_TRY(enter_run(program, ports));
  hd_composite *whole = program->composite;
  if (whole)
    return leave(program, (t->is_by_launch ? whole->profile : whole->time)(
                              whole, ports->inputs, ports->outputs, t->repeats, t->out_ms));
  return leave(program, (t->is_by_launch ? profile_plan : run_plan)(program, *ports, t->repeats, t->out_ms));
}

hd_status hd_program_time(hd_program *program, const hd_tensor *inputs, int input_count,
                          const hd_buffer *outputs, int output_count, int repeats, double *out_ms) {
  return run_given(program, inputs, input_count, outputs, output_count, time_ports,
                   &(timing){repeats, out_ms, false, 0});
}

hd_status hd_program_profile(hd_program *program, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, int repeats, double *out_ms) {
  return run_given(program, inputs, input_count, outputs, output_count, time_ports,
                   &(timing){repeats, out_ms, true, program ? program->outline->info.launch_count : 0});
}
