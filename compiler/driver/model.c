// Opening a model on one device, and describing it.
#include "compiler/driver/model.h"

#include "compiler/base/builtin.h"
#include "compiler/codegen/codegen.h"
#include "compiler/driver/bundle_model.h"
#include "compiler/driver/compiler_identity.h"
#include "compiler/driver/group_limit.h"
#include "compiler/driver/plan_cache.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/states.h"
#include "compiler/engine/engine.h"
#include "compiler/graph/room.h"
#include "compiler/schedule/recipe.h"
#include "runtime/program.h"
#include "runtime/session.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

// ---- Choosing a device ----

hd_status hd_compiler_check(hd_api api) {
  if ((unsigned)api > HD_OPENCL) return hd_status_make(HD_INVALID, "there is no API number %d", api);
  HD_TRY(hd_work_begin());
  hd_status status = hd_codegen_probe(api);
  hd_work_end();
  return status;
}

void hd_model_forget_compiler(hd_model *model) {
  hd_compiler_forget(model->cache, &model->device->target);
}

// ---- Loading ----

static void close_cache(void *cache) {
  hd_cache_close(cache);
}

static void close_device(void *device) {
  hd_device_close(device);
}

static void add_sources(hd_context *cx, hd_sources *sources, const char *const *paths, int index,
                        const char *suffix) {
  if (!paths || !paths[index]) hd_raise(cx, HD_INVALID, "the path of a %s file is NULL", suffix);
  hd_sources_add(cx, sources, paths[index], suffix);
}

static void digest_sources(hd_digest *digest, const hd_sources *sources) {
  HD_DIGEST_ADD(digest, sources->count);
  HD_EACH (source, *sources) hd_digest_add_text(digest, source->text);
}

static hd_device *device_of(hd_context *cx, void *model) {
  (void)cx;
  return ((hd_model *)model)->device;
}

static void open_files_and_device(hd_context *cx, hd_model *model, const char *path,
                                  const hd_model_options *options) {
  if (hd_path_is_bundle(path)) {
    hd_model_open_bundle(cx, model, path, options);
    return;
  }
  if (!options->no_cache) hd_check(cx, hd_cache_open(options->cache_dir, &model->cache));
  hd_defer(cx, close_cache, model->cache);
  if (options->cache_dir) model->cache_dir = hd_format(cx, "%s", options->cache_dir);
  hd_device_request wanted = {options->device, options->threads, hd_compiler_probe, .state = model->cache};
  hd_check(cx, hd_device_open(&wanted, &model->device));
  hd_defer(cx, close_device, model->device);

  // The compiler lets the last op file win, but the first schedule.
  for (int at = 0; at < options->op_path_count; at++)
    add_sources(cx, &model->ops, options->op_paths, at, ".op");
  for (int at = options->schedule_path_count; at > 0; at--)
    add_sources(cx, &model->schedules, options->schedule_paths, at - 1, ".sched");
  model->file = hd_model_file_open(cx, path, options->weights, model->cache);
  if (model->file->foreign_layers.count) {
    const hd_library *library = hd_library_create(cx, model->ops.items, model->ops.count);
    hd_subject_push(cx, path);
    hd_refuse_unknown_layers(cx, library, &model->file->foreign_layers);
    hd_subject_pop(cx);
  }
  if (model->file->has_random_weights && !options->allow_random_weights)
    hd_raise(cx, HD_INVALID, "%s has no weights: name their file with --weights", path);
  model->states = hd_declare_states(cx, model->file, options->state);

  hd_kernel_cache kernels = {model->cache, hd_compiler_identity(model->cache, &model->device->target)};
  model->kernels = kernels;
  model->store = hd_kernel_store_in(&model->kernels);
  model->settings = (hd_compile_settings){.target = model->device->target,
                                          .precision = options->precision,
                                          .schedules = model->schedules.items,
                                          .schedule_count = model->schedules.count,
                                          .store = model->cache ? &model->store : NULL,
                                          .shares_constants = true,
                                          .progress = options->progress,
                                          .progress_state = options->progress_state};
  model->settings.engines = HD_COPY(
      cx, hd_engines, (&(hd_engines){options->engine, .device = device_of, .state = model, .owner = cx}), 1);
  model->recipe = model->file->content;
  HD_DIGEST_ADD(&model->recipe, options->engine);
  model->loop_room = hd_first_guess_of_trips(cx);
  HD_DIGEST_ADD(&model->recipe, model->loop_room);
  hd_digest_add_text(&model->recipe, hd_build_digest);
  HD_DIGEST_ADD(&model->recipe, model->device->target);
  HD_DIGEST_ADD(&model->recipe, options->precision);
  HD_DIGEST_ADD(&model->recipe, kernels.compiler);
  HD_EACH (state, model->states) HD_DIGEST_ADD(&model->recipe, *state);
  digest_sources(&model->recipe, &model->ops);
  digest_sources(&model->recipe, &model->schedules);
  HD_EACH (source, model->schedules)
    hd_digest_add_text(&model->recipe, source->path); // a plan names its rules
  hd_recall_group_limit(model);
}

static void protect_files(hd_context *cx, hd_model *model) {
  model->protected_files.by_text = true;
  hd_check(cx, hd_model_protect_file(model, model->file->path));
  HD_EACH (part, model->file->parts) hd_check(cx, hd_model_protect_file(model, part->path));
  HD_EACH (source, model->ops) hd_check(cx, hd_model_protect_file(model, source->path));
  HD_EACH (source, model->schedules) hd_check(cx, hd_model_protect_file(model, source->path));
}

hd_model *hd_model_open(hd_context *cx, const char *path, const hd_model_options *options) {
  if ((unsigned)options->precision >= HD_PRECISION_COUNT)
    hd_raise(cx, HD_INVALID, "there is no precision number %d", options->precision);
  if ((unsigned)options->engine >= HD_ENGINE_COUNT)
    hd_raise(cx, HD_INVALID, "there is no engine number %d", options->engine);
  if (options->max_programs < 0)
    hd_raise(cx, HD_INVALID, "a model cannot keep %d programs", options->max_programs);
  hd_model *model = HD_NEW(cx, hd_model);
  model->cx = cx;
  model->stopper = (hd_stopper){options->should_stop, options->stop_state};
  model->max_programs = options->max_programs;
  model->exact_shapes = options->exact_shapes;
  model->declarations = HD_NEW(cx, hd_declarations);
  open_files_and_device(cx, model, path, options);
  model->device->stopper = model->stopper;
  // A run on a stream cannot have dynamic outputs.
  model->takes_dynamic_outputs = options->takes_dynamic_outputs && model->device->info.api != HD_CUDA;
  hd_mark_state_ports(model->file, model->states);
  protect_files(cx, model);
  return model;
}

void hd_model_destroy(hd_model *model) {
  if (!model || hd_use_was_cut_short(&model->use)) return;
  hd_sessions_destroy(model->device);
  HD_EACH (program, model->programs) hd_program_destroy(*program);
  hd_destroy_ranged_plans(model);
  free(model->notes);
  hd_context_destroy(model->cx);
}

const hd_device_info *hd_model_device(const hd_model *model) {
  return &model->device->info;
}

bool hd_model_has_random_weights(const hd_model *model) {
  return model->file->has_random_weights;
}

int hd_model_input_count(const hd_model *model) {
  return model->file->inputs.count;
}

int hd_model_output_count(const hd_model *model) {
  return model->file->outputs.count;
}

const hd_tensor_info *hd_model_input(const hd_model *model, int index) {
  return index >= 0 && index < model->file->inputs.count ? &model->file->inputs.items[index] : NULL;
}

const hd_tensor_info *hd_model_output(const hd_model *model, int index) {
  return index >= 0 && index < model->file->outputs.count ? &model->file->outputs.items[index] : NULL;
}
