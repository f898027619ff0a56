// Compiling a model for some inputs, and the programs that it keeps.
#include "compiler/driver/model.h"

#include "compiler/driver/debug.h"
#include "compiler/driver/dynamic.h"
#include "compiler/driver/load_plan.h"
#include "compiler/driver/notes.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/successor.h"
#include "compiler/driver/tuned_shapes.h"
#include "runtime/bundle.h"
#include "runtime/program.h"

#include <malloc.h>

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  bool is_exact;        // no view will do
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

hd_program *hd_model_recall_program(hd_context *cx, hd_model *model, hd_digest recipe,
                                    hd_given_input *given) {
  return hd_model_recall_notes(model, recipe, given)
             ? hd_model_load_cached(cx, model, recipe, given, model->file->inputs.count)
             : NULL;
}

void hd_pin_inputs(hd_context *cx, hd_program *program, const hd_given_input *given) {
  for (int at = 0; at < hd_program_input_count(program); at++)
    if (given[at].is_pinned) hd_check(cx, hd_program_pin(program, at, given[at].data));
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
  if (!request->from_cache)
    hd_model_remember_notes(cx, model, model->recipe, given, hd_text_string(settings.notes));
}

// An exact plan that the cache has comes before a ranged one that is not loaded.
static void compile(hd_context *cx, void *argument) {
  compile_request *request = argument;
  hd_model *model = request->model;
  const hd_tensor *inputs = request->inputs;
  hd_given_input *given = hd_give_inputs(cx, inputs, model->file->inputs.count);
  bool starts_with_range = !request->is_exact && hd_starts_with_range(model, inputs);
  if (!starts_with_range) request->program = hd_model_recall_program(cx, model, model->recipe, given);
  hd_ranging *ranging =
      request->program || request->is_exact ? NULL : hd_obtain_ranged_plan(cx, model, inputs);
  if (ranging && ranging->plan) {
    request->from_cache = ranging->from_cache;
    request->compiled.kernels_compiled = ranging->kernels_compiled;
    hd_check(cx, hd_program_view(ranging->plan, inputs, &request->program));
    return;
  }
  if (starts_with_range) request->program = hd_model_recall_program(cx, model, model->recipe, given);
  request->from_cache = request->program != NULL;
  if (!request->from_cache) build(cx, request, given);
  HD_ASSERT(cx, hd_program_input_count(request->program) == model->file->inputs.count);
  hd_pin_inputs(cx, request->program, given);
  hd_settle_ranging(cx, model, inputs, ranging, request->program);
  const char *note = ranging ? ranging->note : request->is_exact ? NULL : hd_note_missing_shapes(cx, model);
  if (note) hd_model_set_notes(model, hd_format(cx, "%s%s", note, hd_model_notes(model)));
}

static hd_status make_program(compile_request *request) {
  hd_model *model = request->model;
  if (model->compile_on_team) return model->compile_on_team(model->team, request->inputs, &request->program);
  if (model->bundle)
    return hd_bundle_load(model->bundle, model->device, model->ranged_variants, request->inputs,
                          &request->program);
  hd_program *plan = request->is_exact ? NULL : hd_find_ranged_plan(model, request->inputs);
  request->from_cache = plan != NULL;
  if (plan) return hd_program_view(plan, request->inputs, &request->program);
  if (!request->is_exact) hd_try_counts_if_due(model);
  hd_status status = hd_model_work(model, compile, request);
  if (!hd_settle_pinning(model, status ? NULL : request->program) && hd_status_code(status) != HD_CANCELLED) {
    hd_status_free(status);
    hd_program_destroy(request->program);
    hd_plan_image_destroy(&request->compiled.image);
    hd_model_set_notes(model, NULL);
    *request = (compile_request){.model = model, .inputs = request->inputs};
    status = hd_model_work(model, compile, request);
  }
  if (!status) hd_note_pins(model, request->program, request->inputs);
  return status;
}

static void keep_program(hd_context *cx, void *argument) {
  compile_request *request = argument;
  HD_PUSH(cx, request->model->programs, request->program);
}

static hd_status add_program(hd_model *model, const hd_tensor *inputs, bool is_exact,
                             hd_program **out_program) {
  double start = hd_now_ms();
  compile_request request = {.model = model, .inputs = inputs, .is_exact = is_exact};
  hd_status status = make_program(&request);
  hd_plan_image_destroy(&request.compiled.image);
  if (!status) status = hd_protect(model->cx, keep_program, &request);
  if (status) {
    hd_program_destroy(request.program);
    return status;
  }
  if (!model->bundle && !model->compile_on_team)
    hd_program_set_origin(request.program, hd_now_ms() - start, request.compiled.kernels_compiled,
                          request.from_cache);
  // LLVM and NVRTC leave freed memory in the heap of each thread that they ran on, which adds up over many
  // shapes.
  if (request.compiled.kernels_compiled && model->programs.count > 1) malloc_trim(0);
  if (!model->bundle && !model->compile_on_team && !hd_program_is_view(request.program))
    hd_allow_successor(model, request.program, 0);
  hd_model_add_device_note(model);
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
    HD_TRY(hd_program_retire(oldest));
    hd_model_discard(model, oldest);
  }
  return model->max_programs ? hd_discard_old_plans(model) : NULL;
}

static hd_program *find_program(const hd_model *model, const hd_tensor *inputs, bool is_exact) {
  HD_EACH (program, model->programs)
    if (hd_program_accepts(*program, inputs) && !(is_exact && hd_program_is_view(*program))) return *program;
  return NULL;
}

hd_program *hd_model_find_program(const hd_model *model, const hd_tensor *inputs, int input_count) {
  hd_status status = hd_model_check_inputs(model, inputs, input_count);
  hd_program *program = status ? NULL : find_program(model, inputs, false);
  hd_status_free(status);
  return program;
}

bool hd_model_has_range_for(const hd_model *model, const hd_tensor *inputs, int input_count) {
  hd_status status = hd_model_check_inputs(model, inputs, input_count);
  bool is_valid = !status;
  hd_status_free(status);
  if (!is_valid) return false;
  for (int at = 0; model->bundle && at < model->bundle->info.variant_count; at++)
    if (model->ranged_variants[at] && hd_program_can_view(model->ranged_variants[at], inputs)) return true;
  return hd_find_ranged_plan(model, inputs) != NULL;
}

static hd_status obtain_program(hd_model *model, const hd_tensor *inputs, int input_count, bool is_exact,
                                hd_program **out_program) {
  if (!out_program) return hd_status_make(HD_INVALID, "the place for the program is NULL");
  *out_program = NULL;
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  hd_model_set_notes(model, NULL);
  if ((*out_program = find_program(model, inputs, is_exact))) return NULL;
  HD_TRY(hd_use_begin(&model->use));
  hd_program *program = NULL;
  hd_status status = add_program(model, inputs, is_exact, &program);
  if (!status) status = discard_old_programs(model, program);
  hd_use_end(&model->use);
  if (!status) *out_program = program;
  return status;
}

hd_status hd_model_compile(hd_model *model, const hd_tensor *inputs, int input_count,
                           hd_program **out_program) {
  return obtain_program(model, inputs, input_count, false, out_program);
}

hd_status hd_model_compile_exactly(hd_model *model, const hd_tensor *inputs, int input_count,
                                   hd_program **out_program) {
  return obtain_program(model, inputs, input_count, !model->bundle, out_program);
}

hd_status hd_model_compile_to_inspect(hd_model *model, const hd_tensor *inputs, int input_count,
                                      hd_program **out_program) {
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  bool has_range = model->bundle || hd_starts_with_range(model, inputs) || hd_find_ranged_plan(model, inputs);
  return obtain_program(model, inputs, input_count, !has_range, out_program);
}

hd_status hd_model_wait(hd_model *model) {
  if (!model) return hd_status_make(HD_INVALID, "the model is NULL");
  HD_TRY(hd_use_check(&model->use));
  HD_EACH (program, model->programs) HD_TRY(hd_program_wait(*program));
  HD_EACH (plan, model->ranged_plans) HD_TRY(hd_program_wait(plan->program));
  for (int at = 0; model->bundle && at < model->bundle->info.variant_count; at++)
    if (model->ranged_variants[at]) HD_TRY(hd_program_wait(model->ranged_variants[at]));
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
