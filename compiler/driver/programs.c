// The functions of heddle/heddle.h that compile and show models.
#include "compiler/driver/dump.h"
#include "compiler/driver/model.h"

#include "compiler/driver/bundle_model.h"
#include "compiler/driver/debug.h"
#include "compiler/driver/dynamic.h"
#include "compiler/driver/group_limit.h"
#include "compiler/driver/kernels.h"
#include "compiler/driver/load_plan.h"
#include "compiler/driver/targets.h"
#include "compiler/engine/engine.h"
#include "compiler/import/host.h"
#include "compiler/import/net/net.h"
#include "compiler/opencv/translate.h"
#include "compiler/share/batch.h"
#include "runtime/bundle.h"
#include "runtime/program.h"
#include "runtime/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- What compiling and showing share ----

hd_status hd_check_input(const char *name, const hd_tensor *input) {
  if ((unsigned)input->type >= HD_DTYPE_COUNT)
    return hd_status_make(HD_INVALID, "input '%s' has the unknown type %d", name, input->type);
  if (input->shape.rank < 0 || input->shape.rank > HD_MAX_RANK)
    return hd_status_make(HD_INVALID, "input '%s' has %d axes; the limit is %d", name, input->shape.rank,
                          HD_MAX_RANK);
  for (int axis = 0; axis < input->shape.rank; axis++)
    if (input->shape.dims[axis] < 0)
      return hd_status_make(HD_INVALID, "input '%s' has a negative extent on axis %d", name, axis);
  uint64_t size = hd_plan_tensor_bytes(&(hd_plan_tensor){name, input->type, input->shape});
  if (size >> 48) return hd_status_make(HD_INVALID, "input '%s' is larger than any memory", name);
  if (!input->data || !size) return NULL;
  if (input->size < size)
    return hd_status_make(HD_INVALID, "input '%s' needs %zu bytes, but its buffer has %zu", name,
                          (size_t)size, input->size);
  if ((uintptr_t)input->data % hd_dtype_size(input->type) == 0) return NULL;
  return hd_status_make(HD_INVALID, "the buffer of input '%s' is not aligned to %zu bytes", name,
                        hd_dtype_size(input->type));
}

hd_status hd_model_check_inputs(const hd_model *model, const hd_tensor *inputs, int count) {
  if (!model || (count && !inputs)) return hd_status_make(HD_INVALID, "the model or its inputs are NULL");
  HD_TRY(hd_use_check(&model->use));
  HD_TRY(hd_device_check(model->device));
  int expected = model->file->inputs.count;
  if (count != expected)
    return hd_status_make(HD_INVALID, "%s has %d input%s, but was given %d", model->file->path, expected,
                          expected == 1 ? "" : "s", count);
  for (int at = 0; at < count; at++) HD_TRY(hd_check_input(model->file->inputs.items[at].name, &inputs[at]));
  return NULL;
}

hd_given_input *hd_give_inputs(hd_context *cx, const hd_tensor *inputs, int count) {
  static const int64_t nothing; // the values of an empty tensor are known, with or without a buffer
  hd_given_input *given = HD_ARRAY(cx, hd_given_input, count);
  for (int at = 0; at < count; at++) {
    const hd_tensor *input = &inputs[at];
    given[at] = (hd_given_input){.type = input->type,
                                 .shape.rank = input->shape.rank,
                                 .data = hd_shape_elements(&input->shape) ? input->data : &nothing};
    memcpy(given[at].shape.dims, input->shape.dims, (size_t)input->shape.rank * sizeof(int64_t));
  }
  return given;
}

hd_graph *hd_model_specialise(hd_context *cx, hd_model *model, hd_given_input *given) {
  hd_model_need_graph(cx, model);
  const hd_library *library = hd_library_create(cx, model->ops.items, model->ops.count);
  const hd_source_model *parsed = hd_model_file_parse(cx, model->file);
  hd_subject_push(cx, model->file->path);
  hd_graph *graph = hd_source_model_specialise(cx, parsed, library, given);
  hd_subject_pop(cx);
  return graph;
}

typedef struct {
  void (*body)(hd_context *, void *);
  void *argument;
} errand;

// The context holds objects of LLVM's, so destroying it is a part of the work.
static void work_and_clean_up(hd_context *outer, void *argument) {
  const errand *e = argument;
  hd_context *cx = hd_context_create();
  hd_status status = cx ? hd_protect(cx, e->body, e->argument) : hd_out_of_memory();
  hd_context_destroy(cx);
  hd_check(outer, status);
}

static hd_status work_once(hd_model *model, void (*body)(hd_context *, void *), void *argument) {
  hd_context *cx = hd_context_create();
  hd_status status =
      cx ? hd_protect_stoppably(model->stopper, cx, work_and_clean_up, &(errand){body, argument})
         : hd_out_of_memory();
  hd_context_destroy(cx);
  return status;
}

hd_status hd_model_work(hd_model *model, void (*body)(hd_context *, void *), void *argument) {
  HD_TRY(hd_use_begin(&model->use));
  hd_status status = work_once(model, body, argument);
  while (hd_status_code(status) == HD_UNSUPPORTED && hd_learn_group_limit(model)) {
    hd_status_free(status);
    status = work_once(model, body, argument);
  }
  if (!model->dynamic_programs) hd_model_file_forget(model->file);
  if (hd_status_code(status) == HD_UNAVAILABLE) hd_model_forget_compiler(model);
  hd_cache_trim(model->cache);
  hd_use_end(&model->use);
  return status;
}

// ---- Notes ----

const char *hd_model_notes(const hd_model *model) {
  return model->notes ? model->notes : "";
}

static void keep_notes(hd_model *model, char *notes) {
  char *old = model->notes;
  model->notes = notes; // first, so that no fork finds a freed pointer here
  free(old);
}

// Says once why a better device was passed over.
static void add_device_note(hd_model *model) {
  char *both;
  if (!*model->device->note || asprintf(&both, "%s\n%s", model->device->note, hd_model_notes(model)) < 0)
    return;
  keep_notes(model, both);
  *model->device->note = '\0';
}

// Whether there are tuned records or OpenCV's files.
static bool must_have_notes(const hd_model *model, const hd_given_input *given, hd_digest *out_key) {
  bool has_records = false;
  *out_key = model->recipe;
  HD_EACH (source, model->schedules)
    has_records |= strstr(source->text, "tuned") || hd_is_opencv_schedule(source);
  for (int at = 0; at < model->file->inputs.count; at++)
    hd_digest_add(out_key, given[at].shape.dims, (size_t)given[at].shape.rank * sizeof(int64_t));
  return has_records;
}

// A cached plan serves only with its notes, so that a warm start says what a cold one does.
static bool recall_notes(hd_model *model, const hd_given_input *given) {
  hd_digest key;
  void *notes;
  size_t size;
  bool is_needed = must_have_notes(model, given, &key);
  if (!hd_cache_read(model->cache, HD_ENTRY_NOTE, key, &notes, &size)) return !is_needed;
  ((char *)notes)[size - 1] = '\0';
  keep_notes(model, notes);
  return !hd_engine_notes_are_stale(notes);
}

static void remember_notes(hd_model *model, const hd_given_input *given, const hd_text *notes) {
  hd_digest key;
  bool replaces_some = model->notes;
  keep_notes(model, strdup(hd_text_string(notes)));
  if (must_have_notes(model, given, &key) || notes->length || replaces_some)
    hd_cache_write(model->cache, HD_ENTRY_NOTE, key, hd_text_string(notes), notes->length + 1);
}

// ---- Compiling ----

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  hd_compiled compiled; // its image is zero once a program has it
  hd_program *program;
  bool from_cache;
} compile_request;

hd_program *hd_model_load_cached(hd_context *cx, hd_model *model, hd_digest recipe, hd_given_input *given,
                                 int count) {
  hd_compiled cached = {0};
  hd_program *program;
  // Someone who watches the compiler wants it to run.
  if (hd_debug_level(cx) || !hd_plan_cache_find(model->cache, recipe, given, count, &cached.image))
    return NULL;
  hd_status status = hd_load_plan(cx, model->device, model->cache, &cached, &program);
  if (hd_status_code(status) == HD_OUT_OF_MEMORY) hd_check(cx, status);
  hd_status_free(status); // any other fault may be the entry's, so build it again
  return program;
}

hd_program *hd_model_load_new(hd_context *cx, hd_model *model, hd_digest recipe, const hd_given_input *given,
                              int count, hd_compiled *compiled) {
  hd_program *program;
  hd_check(cx, hd_work_check());
  hd_plan_cache_add(cx, model->cache, recipe, given, count, &compiled->image);
  hd_check(cx, hd_load_plan(cx, model->device, model->cache, compiled, &program));
  return program;
}

static void build(hd_context *cx, compile_request *request, hd_given_input *given) {
  hd_model *model = request->model;
  hd_compile_settings settings = model->settings;
  settings.notes = &(hd_text){.cx = cx};
  hd_graph *graph = hd_model_specialise(cx, model, given);
  if (graph->handover) {
    request->program = hd_dynamic_program_create(cx, model, graph, given, settings.notes);
    request->compiled.kernels_compiled = hd_program_get_info(request->program)->kernels_compiled;
    request->from_cache = hd_program_get_info(request->program)->from_cache;
  } else {
    request->compiled = hd_compile_graph(cx, graph, &settings);
    request->program =
        hd_model_load_new(cx, model, model->recipe, given, model->file->inputs.count, &request->compiled);
  }
  // A segment from the cache was not lowered, and so said nothing: the notes that were recalled stand.
  if (!request->from_cache) remember_notes(model, given, settings.notes);
}

static void compile(hd_context *cx, void *argument) {
  compile_request *request = argument;
  int count = request->model->file->inputs.count;
  hd_given_input *given = hd_give_inputs(cx, request->inputs, count);
  hd_model *model = request->model;
  if (recall_notes(model, given))
    request->program = hd_model_load_cached(cx, model, model->recipe, given, count);
  request->from_cache = request->program != NULL;
  if (!request->from_cache) build(cx, request, given);
  HD_ASSERT(cx, hd_program_input_count(request->program) == count);
  for (int at = 0; at < count; at++)
    if (given[at].is_pinned) hd_check(cx, hd_program_pin(request->program, at, given[at].data));
}

static void keep_program(hd_context *cx, void *argument) {
  compile_request *request = argument;
  HD_PUSH(cx, request->model->programs, request->program);
}

static hd_status add_program(hd_model *model, const hd_tensor *inputs, hd_program **out_program) {
  double start = hd_now_ms();
  compile_request request = {.model = model, .inputs = inputs};
  bool is_shared = model->team->count > 1;
  hd_status status = is_shared       ? hd_team_compile(model->team, inputs, &request.program)
                     : model->bundle ? hd_bundle_load(model->bundle, model->device, inputs, &request.program)
                                     : hd_model_work(model, compile, &request);
  hd_plan_image_destroy(&request.compiled.image);
  if (!status) status = hd_protect(model->cx, keep_program, &request);
  if (status) {
    hd_program_destroy(request.program);
    return status;
  }
  if (!model->bundle && !is_shared)
    hd_program_set_origin(request.program, hd_now_ms() - start, request.compiled.kernels_compiled,
                          request.from_cache);
  add_device_note(model);
  *out_program = request.program;
  return NULL;
}

// A plan may have large constants of its own, such as a mask that is as long as its input. The allowance
// leaves room for a few packings of the weights.
static bool has_too_many_programs(const hd_model *model) {
  enum { PACKINGS = 4, SPARE_BYTES = 64 << 20 };
  uint64_t largest = 0;
  HD_EACH (program, model->programs)
    if (hd_program_get_info(*program)->weight_bytes > largest)
      largest = hd_program_get_info(*program)->weight_bytes;
  return model->programs.count > model->max_programs ||
         (!model->dynamic_programs && hd_constant_bytes(model->device) > PACKINGS * largest + SPARE_BYTES);
}

static hd_status discard_old_programs(hd_model *model, const hd_program *newest) {
  while (model->max_programs && has_too_many_programs(model)) {
    hd_program *oldest = hd_least_recently_used(model->programs.items, model->programs.count);
    if (oldest == newest) break;
    HD_TRY(hd_status_prefix(hd_program_wait(oldest), "an earlier run"));
    hd_model_discard(model, oldest);
  }
  return NULL;
}

static hd_program *find_program(const hd_model *model, const hd_tensor *inputs) {
  HD_EACH (program, model->programs)
    if (hd_program_accepts(*program, inputs)) return *program;
  return NULL;
}

hd_program *hd_model_find_program(const hd_model *model, const hd_tensor *inputs, int input_count) {
  hd_status status = hd_model_check_inputs(model, inputs, input_count);
  hd_program *program = status ? NULL : find_program(model, inputs);
  hd_status_free(status);
  return program;
}

hd_status hd_model_compile(hd_model *model, const hd_tensor *inputs, int input_count,
                           hd_program **out_program) {
  if (!out_program) return hd_status_make(HD_INVALID, "the place for the program is NULL");
  *out_program = NULL;
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  keep_notes(model, NULL);
  if ((*out_program = find_program(model, inputs))) return NULL;
  HD_TRY(hd_use_begin(&model->use));
  hd_program *program = NULL;
  hd_status status = add_program(model, inputs, &program);
  if (!status) status = discard_old_programs(model, program);
  hd_use_end(&model->use);
  if (!status) *out_program = program;
  return status;
}

hd_status hd_model_wait(hd_model *model) {
  if (!model) return hd_status_make(HD_INVALID, "the model is NULL");
  HD_TRY(hd_use_check(&model->use));
  HD_EACH (program, model->programs) HD_TRY(hd_program_wait(*program));
  return NULL;
}

void hd_model_discard(hd_model *model, hd_program *program) {
  if (hd_use_was_cut_short(&model->use)) return;
  HD_EACH (kept, model->programs) {
    if (*kept != program) continue;
    *kept = model->programs.items[--model->programs.count];
    hd_program_destroy(program);
    return;
  }
}

// ---- Showing ----

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  hd_show_options options;
  char *text;
} show_request;

static const char *print_graph(hd_context *cx, const hd_graph *graph, const char *layer) {
  return hd_format(cx, "%s%s", hd_net_print(cx, graph, layer), layer ? "" : hd_handover_print(cx, graph));
}

static const char *describe(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                            const hd_show_options *options) {
  if (options->view == HD_SHOW_GRAPH) return print_graph(cx, graph, options->layer);
  if (options->view == HD_SHOW_SCHEDULE) return hd_describe_rules(cx, graph, settings);
  if (options->view == HD_SHOW_PASSES)
    return options->after ? hd_dump_after(cx, graph, settings, options->after, options->layer)
                          : hd_list_passes(cx, graph, settings);
  return hd_describe_graph(cx, graph, settings,
                           options->view == HD_SHOW_LOOPS ? HD_VIEW_LOOPS : HD_VIEW_SOURCE, options->layer);
}

static void show(hd_context *cx, void *argument) {
  show_request *request = argument;
  hd_model *model = request->model;
  const hd_show_options *options = &request->options;
  hd_compile_settings settings = model->settings;
  settings.notes = &(hd_text){.cx = cx};
  if (options->target)
    hd_check(cx, hd_target_parse(options->target, &model->device->target, &settings.target));
  // There is no trying a call on a device that is absent.
  if (settings.engines && memcmp(&settings.target, &model->device->target, sizeof settings.target) != 0)
    settings.engines = HD_COPY(cx, hd_engines, &(hd_engines){.asked = settings.engines->asked}, 1);
  hd_graph *graph =
      hd_model_specialise(cx, model, hd_give_inputs(cx, request->inputs, model->file->inputs.count));
  if (graph->handover && graph->handover->rest.size && options->view != HD_SHOW_GRAPH)
    hd_text_line(settings.notes, "this is the model's first segment alone: %s", graph->dynamic_cause);
  request->text = strdup(describe(cx, graph, &settings, options));
  if (!request->text) hd_check(cx, hd_out_of_memory());
  keep_notes(model, strdup(hd_text_string(settings.notes)));
}

hd_status hd_model_show(hd_model *model, const hd_tensor *inputs, int input_count,
                        const hd_show_options *options, char **out_text) {
  if (!out_text) return hd_status_make(HD_INVALID, "the place for the text is NULL");
  *out_text = NULL;
  show_request request = {.model = model, .inputs = inputs};
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  HD_TRY(hd_read_options(options, &request.options, sizeof request.options));
  if ((unsigned)request.options.view > HD_SHOW_PASSES)
    return hd_status_make(HD_INVALID, "there is no view number %d", request.options.view);
  hd_status status = hd_model_work(model, show, &request);
  *out_text = request.text;
  return status;
}
