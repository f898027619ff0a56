// Choosing among a bundle's variants, and loading one.
#include "runtime/bundle.h"

#include "runtime/cache_folder.h"
#include "runtime/host.h"
#include "runtime/program.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- What fits ----

static bool has_cubins(const hd_plan *plan) {
  for (uint32_t at = 0; at < plan->module_count; at++)
    if (plan->modules[at].size >= 4 && memcmp(plan->modules[at].code, "\177ELF", 4) == 0) return true;
  return false;
}

static bool runs_on(const hd_plan *plan, const hd_target *here) {
  const hd_target *wanted = &plan->target;
  if (wanted->api != here->api) return false;
  if (here->api == HD_CPU) return hd_cpu_has(here, wanted);
  if (!hd_target_has(here, wanted->features)) return false;
  // PTX runs on any later GPU, and a cubin on later ones of its own generation.
  if (here->api == HD_CUDA &&
      (wanted->sm > here->sm || (has_cubins(plan) && wanted->sm / 10 != here->sm / 10)))
    return false;
  for (uint32_t at = 0; at < plan->launch_count; at++)
    if (plan->launches[at].threads > (int64_t)here->max_threads ||
        plan->launches[at].shared_bytes > here->shared_bytes)
      return false;
  return true;
}

// Of two plans that both run here.
static bool is_better(const hd_plan *plan, const hd_plan *other, const hd_target *here) {
  int64_t merits[2][6];
  for (int side = 0; side < 2; side++) {
    const hd_plan *each = side ? other : plan;
    const hd_target *target = &each->target;
    const int64_t in_order[] = {target->is_gpu == here->is_gpu,
                                has_cubins(each),
                                target->sm,
                                -llabs((int64_t)target->vector_bytes - here->vector_bytes),
                                (int64_t)strlen(target->features),
                                -llabs((int64_t)target->units - here->units)};
    memcpy(merits[side], in_order, sizeof merits[side]);
  }
  for (size_t at = 0; at < sizeof *merits / sizeof **merits; at++)
    if (merits[0][at] != merits[1][at]) return merits[0][at] > merits[1][at];
  return hd_plan_volume(plan) < hd_plan_volume(other);
}

static bool takes_forms(const hd_variant *variant, const hd_tensor *inputs) {
  for (uint32_t at = 0; at < variant->plan->input_count; at++)
    if (inputs[at].type != variant->tensors[at].type) return false;
  return hd_plan_takes(variant->plan, inputs, NULL);
}

// The first input that is pinned to other values than it has, or NULL.
static const hd_tensor_info *find_other_values(const hd_variant *variant, const hd_tensor *inputs) {
  for (uint32_t at = 0; at < variant->plan->input_count; at++) {
    const hd_tensor_info *info = &variant->tensors[at];
    const hd_tensor *given = &inputs[at];
    if (info->is_pinned && info->size &&
        !(given->data && given->size >= info->size &&
          memcmp(given->data, variant->values[at], info->size) == 0))
      return info;
  }
  return NULL;
}

static bool has_variant_for(const hd_bundle *bundle, const hd_device *device) {
  for (int at = 0; at < bundle->info.variant_count; at++)
    if (runs_on(bundle->variants[at].plan, &device->target)) return true;
  return false;
}

// ---- Refusals ----

typedef struct {
  char text[1024];
  size_t length;
} phrase;

static HD_PRINTF(2, 3) void say(phrase *p, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  p->length += (size_t)vsnprintf(p->text + p->length, sizeof p->text - p->length, format, arguments);
  va_end(arguments);
  if (p->length < sizeof p->text) return;
  p->length = sizeof p->text - 1;
  memset(p->text + p->length - 3, '.', 3);
}

static void say_input(phrase *p, int place, const char *name, hd_dtype type, const hd_shape *least,
                      const hd_shape *shape) {
  say(p, "%s'%s' %s %s", place ? " with " : "", name, hd_dtype_name(type), shape->rank ? "" : "scalar");
  for (int axis = 0; axis < shape->rank && axis < HD_MAX_RANK; axis++) {
    say(p, "%s%" PRId64, axis ? "x" : "", least->dims[axis]);
    if (least->dims[axis] != shape->dims[axis]) say(p, "..%" PRId64, shape->dims[axis]);
  }
}

static hd_status refuse_device(const hd_bundle *bundle, const hd_device *device) {
  phrase targets = {0};
  for (int at = 0; at < bundle->info.variant_count; at++) {
    const char *target = bundle->variants[at].info.target;
    int first = 0;
    while (strcmp(bundle->variants[first].info.target, target) != 0) first++;
    if (first == at) say(&targets, "%s%s", at ? ", " : "", target);
  }
  return hd_status_make(
      HD_UNSUPPORTED,
      "%s has code for %s, and none of it runs on %s (%s: %s); export it with a --target for this device",
      bundle->name, targets.text, device->id, device->name, device->details);
}

// How many of the inputs' sizes lie outside the plan's ranges, and a fraction that is less for wider ranges.
// An axis that the plan fixes counts for more, since another variant may leave it free.
static double distance_from(const hd_plan *plan, const hd_tensor *inputs) {
  double distance = 1 / (1 + hd_plan_volume(plan));
  for (const hd_plan_size *size = plan->sizes; size < plan->sizes + plan->size_count; size++) {
    if (size->input >= plan->input_count || (int32_t)size->axis >= inputs[size->input].shape.rank) continue;
    int64_t extent = inputs[size->input].shape.dims[size->axis];
    distance += extent < size->least || extent > size->most;
  }
  for (uint32_t at = 0; at < plan->input_count; at++)
    for (int axis = 0; axis < plan->inputs[at].shape.rank && axis < inputs[at].shape.rank; axis++)
      if (!plan->inputs[at].formulas[axis] &&
          plan->inputs[at].shape.dims[axis] != inputs[at].shape.dims[axis])
        distance += 2;
  return distance;
}

static hd_status refuse_inputs(const hd_bundle *bundle, const hd_device *device, const hd_tensor *inputs) {
  int count = bundle->info.input_count;
  phrase given = {0}, known = {0};
  for (int at = 0; at < count; at++)
    say_input(&given, at, bundle->tensors[at].name, inputs[at].type, &inputs[at].shape, &inputs[at].shape);
  const char *target = NULL; // each has the same shapes
  const hd_plan *nearest = NULL;
  for (const hd_variant *variant = bundle->variants; variant < bundle->variants + bundle->info.variant_count;
       variant++) {
    if (!runs_on(variant->plan, &device->target)) continue;
    if (takes_forms(variant, inputs) && find_other_values(variant, inputs))
      return hd_status_make(HD_INVALID,
                            "the values of input '%s' decide a shape, and %s was exported for others",
                            find_other_values(variant, inputs)->name, bundle->name);
    if (variant->plan->size_count &&
        (!nearest || distance_from(variant->plan, inputs) < distance_from(nearest, inputs)))
      nearest = variant->plan;
    if (target && strcmp(target, variant->info.target) != 0) continue;
    say(&known, "%s", target ? "; " : "");
    target = variant->info.target;
    for (int at = 0; at < count; at++) {
      const hd_tensor_info *info = &variant->tensors[at];
      say_input(&known, at, info->name, info->type, &variant->least[at], &info->shape);
    }
  }
  hd_status why = NULL;
  if (nearest) hd_plan_takes(nearest, inputs, &why);
  if (why) return hd_status_prefix(why, "%s has no plan for these sizes", bundle->name);
  return hd_status_make(HD_INVALID, "%s has no plan for the input shape %s. It was exported for: %s",
                        bundle->name, given.text, known.text);
}

// ---- Devices ----

static hd_status open_fitting_device(const hd_bundle *bundle, hd_device_request request,
                                     hd_device **out_device) {
  const unsigned all = (1u << (HD_OPENCL + 1)) - 1;
  request.useless = all;
  for (int at = 0; at < bundle->info.variant_count; at++)
    request.useless &= ~(1u << bundle->variants[at].info.api);
  hd_status refusal = NULL; // of the first choice, which says most
  for (;;) {
    hd_device *device;
    hd_status status = hd_device_open(&request, &device);
    if (!status && has_variant_for(bundle, device)) {
      hd_status_free(refusal);
      *out_device = device;
      return NULL;
    }
    bool may_retry = !status && !(request.useless >> device->info.api & 1);
    if (may_retry) request.useless |= 1u << device->info.api;
    if (!refusal)
      refusal = status ? status : refuse_device(bundle, device);
    else
      hd_status_free(status);
    hd_device_close(device);
    if (!may_retry || request.useless == all) return refusal;
  }
}

hd_status hd_bundle_open_device(const hd_bundle *bundle, const hd_bundle_options *options,
                                hd_device **out_device) {
  *out_device = NULL;
  HD_TRY(open_fitting_device(
      bundle, (hd_device_request){.text = options->device, .threads = options->threads}, out_device));
  hd_device *device = *out_device;
  if (device->info.api == HD_OPENCL && !options->no_cache) {
    hd_status status =
        hd_cache_folder_find(options->cache_dir, device->binary_cache, sizeof device->binary_cache);
    if (status) *device->binary_cache = 0;
    hd_status_free(status);
  }
  return NULL;
}

// ---- Loading ----

static hd_status load_variant(const hd_variant *variant, hd_device *device, hd_program **out_program) {
  hd_program *program;
  HD_TRY(hd_program_load_borrowed(device, &variant->image, &(hd_buffer_source){.data = variant->weights},
                                  &program));
  hd_status status = NULL;
  for (uint32_t at = 0; !status && at < variant->plan->input_count; at++)
    if (variant->tensors[at].is_pinned) status = hd_program_pin(program, (int)at, variant->values[at]);
  if (status)
    hd_program_destroy(program);
  else
    *out_program = program;
  return status;
}

static int best_variant(const hd_bundle *bundle, const hd_target *here, const hd_tensor *inputs,
                        const bool *has_failed) {
  int best = -1;
  for (int at = 0; at < bundle->info.variant_count; at++) {
    const hd_variant *variant = &bundle->variants[at];
    if (!has_failed[at] && runs_on(variant->plan, here) && takes_forms(variant, inputs) &&
        !find_other_values(variant, inputs) &&
        (best < 0 || is_better(variant->plan, bundle->variants[best].plan, here)))
      best = at;
  }
  return best;
}

// Neighbours are checked together, which is quicker.
static hd_status check_weights(const hd_bundle *bundle, const hd_variant *variant) {
  const hd_plan *plan = variant->plan;
  for (uint32_t at = 0; at < plan->buffer_count;) {
    const char *start = variant->weights[at], *end = start;
    while (at < plan->buffer_count && variant->weights[at] == end)
      end += hd_plan_buffer_room(&plan->buffers[at++]);
    HD_TRY(hd_bundle_check_bytes(bundle, start, (uint64_t)(end - start)));
  }
  return NULL;
}

// A driver has the last word on what its device runs, so the next best variant follows one that it refuses.
hd_status hd_bundle_load(const hd_bundle *bundle, hd_device *device, hd_program **ranged,
                         const hd_tensor *inputs, hd_program **out_program) {
  double start = hd_now_ms();
  bool has_failed[HD_BUNDLE_MOST_VARIANTS] = {0};
  hd_status first = NULL;
  *out_program = NULL;
  for (int at; (at = best_variant(bundle, &device->target, inputs, has_failed)) >= 0; has_failed[at] = true) {
    const hd_variant *variant = &bundle->variants[at];
    hd_program *alone = NULL, **loaded = ranged && variant->plan->size_count ? &ranged[at] : &alone;
    hd_status status = *loaded ? NULL : check_weights(bundle, variant);
    bool is_damaged = status != NULL;
    if (!status && !*loaded)
      status =
          hd_status_prefix(load_variant(variant, device, loaded), "its code for %s", variant->info.target);
    if (variant->plan->size_count) {
      if (!status) status = hd_program_view(*loaded, inputs, out_program);
      hd_program_destroy(alone);
    } else {
      *out_program = alone;
    }
    if (!status) hd_program_set_variant(*out_program, variant->info.target, hd_now_ms() - start);
    if (!status || is_damaged || hd_status_code(status) == HD_OUT_OF_MEMORY) {
      hd_status_free(first);
      return hd_status_prefix(status, "%s", bundle->name);
    }
    if (first)
      hd_status_free(status);
    else
      first = status;
  }
  return first ? hd_status_prefix(first, "%s", bundle->name) : refuse_inputs(bundle, device, inputs);
}
