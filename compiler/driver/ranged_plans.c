#include "compiler/driver/ranged_plans.h"

#include "compiler/base/ascii.h"
#include "compiler/driver/notes.h"
#include "compiler/driver/successor.h"
#include "compiler/driver/tuned_shapes.h"
#include "compiler/engine/engine.h"
#include "compiler/import/host.h"
#include "compiler/ir/sizes.h"
#include "runtime/bundle.h"
#include "runtime/program.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PLANS = 32 };

// ---- The plans that are loaded ----

static bool grows(const hd_model *model) {
  HD_EACH (state, model->states)
    if (state->axis >= 0) return true;
  return false;
}

// A bundle or a team compiles nothing itself, and cuDNN's calls are made for one shape.
static bool stays_exact(const hd_model *model, const hd_tensor *inputs) {
  return model->bundle || model->compile_on_team || model->settings.engines->asked == HD_ENGINE_CUDNN ||
         ((model->exact_shapes || hd_is_tuned_for(model, inputs)) &&
          !hd_find_declared(model, inputs).inputs && !grows(model));
}

bool hd_starts_with_range(const hd_model *model, const hd_tensor *inputs) {
  return !stays_exact(model, inputs) && (hd_find_declared(model, inputs).inputs || grows(model));
}

// Inputs that lie in a declared range get the plan that was made for it, and others get any.
static bool suits(hd_digest made_for, hd_digest declared) {
  return hd_digest_equal(declared, (hd_digest){0}) || hd_digest_equal(made_for, declared);
}

static bool is_for_tier(const hd_model *model, hd_ranges ranges, const hd_tensor *inputs) {
  return !model->settings.target.is_gpu || hd_ranges_are_aimed(ranges, inputs);
}

static hd_ranged_plan *find_plan(const hd_model *model, const hd_tensor *inputs) {
  if (!model->ranged_plans.count || stays_exact(model, inputs)) return NULL;
  hd_digest declared = hd_find_declared(model, inputs).digest;
  // They are in order of volume.
  HD_EACH (it, model->ranged_plans)
    if (suits(it->declared, declared) && hd_program_can_view(it->program, inputs) &&
        is_for_tier(model, it->ranges, inputs))
      return it;
  return NULL;
}

hd_program *hd_find_ranged_plan(const hd_model *model, const hd_tensor *inputs) {
  const hd_ranged_plan *plan = find_plan(model, inputs);
  return plan ? plan->program : NULL;
}

static const hd_ranged_plan *plan_of(const hd_model *model, const hd_program *program) {
  HD_EACH (it, model->ranged_plans)
    if (hd_program_plan(it->program) == hd_program_plan(program)) return it;
  return NULL;
}

hd_ranges hd_ranges_of_program(hd_context *cx, const hd_model *model, const hd_program *program,
                               const hd_tensor *inputs) {
  const hd_ranged_plan *plan = plan_of(model, program);
  return plan ? hd_copy_ranges(cx, plan->ranges) : hd_exact_ranges(cx, inputs, model->file->inputs.count);
}

typedef struct {
  hd_model *model;
  hd_ranged_plan plan;
} addition;

static void insert_plan(hd_context *cx, void *argument) {
  const addition *a = argument;
  HD_PUSH(cx, a->model->ranged_plans, a->plan);
  hd_ranged_plan *first = a->model->ranged_plans.items, *place = first + a->model->ranged_plans.count - 1;
  for (; place > first && hd_ranges_volume(place[-1].ranges) > hd_ranges_volume(a->plan.ranges); place--)
    *place = place[-1];
  *place = a->plan;
}

static void destroy_plan(const hd_ranged_plan *plan) {
  hd_program_destroy(plan->program);
  free(plan->ranges.axes);
}

hd_status hd_discard_old_plans(hd_model *model) {
  while (model->ranged_plans.count > MOST_PLANS) {
    hd_ranged_plan *oldest = model->ranged_plans.items;
    HD_EACH (it, model->ranged_plans)
      if (hd_least_recently_used((hd_program *[]){oldest->program, it->program}, 2) == it->program)
        oldest = it;
    HD_TRY(hd_program_retire(oldest->program));
    destroy_plan(oldest);
    hd_ranged_plan *end = model->ranged_plans.items + --model->ranged_plans.count;
    memmove(oldest, oldest + 1, (size_t)(end - oldest) * sizeof *oldest);
  }
  return NULL;
}

void hd_destroy_ranged_plans(hd_model *model) {
  HD_EACH (it, model->ranged_plans) destroy_plan(it);
  for (int at = 0; model->bundle && at < model->bundle->info.variant_count; at++)
    hd_program_destroy(model->ranged_variants[at]);
  hd_forget_history(model);
}

// ---- Sizes for the importer ----

static const char *name_axis(hd_context *cx, const hd_model *model, const hd_tensor *inputs, int axis) {
  int input = 0;
  for (; axis >= inputs[input].shape.rank; input++) axis -= inputs[input].shape.rank;
  return hd_format(cx, "axis %d of input '%s'", axis, model->file->inputs.items[input].name);
}

hd_given_input *hd_give_ranged_inputs(hd_context *cx, const hd_model_file *file, const hd_tensor *inputs,
                                      hd_ranges ranges) {
  int count = file->inputs.count;
  hd_given_input *given = hd_give_inputs(cx, inputs, count);
  int64_t *sizes = HD_ARRAY(cx, int64_t, ranges.count);
  for (int input = 0, at = 0; input < count; input++) {
    for (int axis = 0; axis < inputs[input].shape.rank; axis++, at++) {
      const char *symbol = file->inputs.items[input].symbols[axis];
      const char *name = symbol ? hd_as_identifier(cx, symbol) : hd_format(cx, "size%d", at);
      const hd_axis_range *it = &ranges.axes[at];
      if (it->source == at) sizes[at] = hd_size_create(cx, name, it->least, it->limit ? it->limit : it->most);
    }
  }
  for (int at = 0; at < ranges.count; at++)
    if (ranges.axes[at].typical && ranges.axes[at].typical < hd_capacity(cx, sizes[at]))
      hd_size_variable_of(cx, hd_size_expr(cx, sizes[at]))->typical = ranges.axes[at].typical;
  const hd_axis_range *it = ranges.axes;
  for (int input = 0; input < count; input++)
    for (int axis = 0; axis < inputs[input].shape.rank; axis++, it++)
      given[input].shape.dims[axis] =
          hd_size_apply(cx, HD_ADD, sizes[it->source], it->addend < 0 ? 0 : sizes[it->addend]);
  return given;
}

hd_given_input *hd_give_declared_inputs(hd_context *cx, const hd_model *model, const hd_target *target,
                                        const hd_tensor *inputs) {
  hd_ranges ranges = hd_declared_ranges(cx, model, inputs);
  hd_split_ranges_for(cx, ranges, inputs, model->file->inputs.count);
  if (target->is_gpu) hd_aim_ranges(ranges, inputs);
  return hd_give_ranged_inputs(cx, model->file, inputs, ranges);
}

hd_compile_settings hd_settings_for_ranges(hd_compile_settings settings, hd_ranges ranges) {
  if (hd_ranges_vary(ranges)) settings.engines = NULL;
  return settings;
}

hd_graph *hd_graph_of_program(hd_context *cx, hd_model *model, const hd_program *program,
                              const hd_tensor *inputs, hd_compile_settings *out_settings) {
  hd_ranges ranges = hd_ranges_of_program(cx, model, program, inputs);
  if (plan_of(model, program)) hd_sizes_of(cx)->room_level = plan_of(model, program)->room_level;
  *out_settings = hd_settings_for_ranges(model->settings, ranges);
  return hd_model_specialise(cx, model, hd_give_ranged_inputs(cx, model->file, inputs, ranges));
}

// ---- One attempt, in a context of its own, since a context has one set of sizes ----

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  hd_ranges ranges;
  int room_level; // see graph/room.h
  bool may_compile;
  hd_compiled compiled; // its image is zero once a program has it
  hd_program *program;
  bool from_cache;
} attempt;

static hd_digest recipe_for(const hd_model *model, hd_ranges ranges) {
  hd_digest recipe = model->recipe;
  for (const hd_axis_range *it = ranges.axes; it < ranges.axes + ranges.count; it++)
    hd_digest_add(&recipe, it, offsetof(hd_axis_range, is_pinned));
  return recipe;
}

static void compile_attempt(hd_context *cx, attempt *a, hd_digest recipe, hd_given_input *given) {
  hd_model *model = a->model;
  hd_compile_settings settings = hd_settings_for_ranges(model->settings, a->ranges);
  settings.notes = &(hd_text){.cx = cx};
  hd_graph *graph = hd_model_specialise(cx, model, given);
  if (graph->handover) hd_raise(cx, HD_UNSUPPORTED, "%s", graph->dynamic_cause);
  a->compiled = hd_compile_graph(cx, graph, &settings);
  a->program = hd_model_load_new(cx, model, recipe, given, model->file->inputs.count, &a->compiled);
  hd_model_remember_notes(cx, model, recipe, given, hd_text_string(settings.notes));
}

static void run_attempt(hd_context *cx, void *argument) {
  attempt *a = argument;
  hd_digest recipe = recipe_for(a->model, a->ranges);
  HD_DIGEST_ADD(&recipe, a->room_level);
  hd_sizes_of(cx)->room_level = a->room_level;
  hd_given_input *given = hd_give_ranged_inputs(cx, a->model->file, a->inputs, a->ranges);
  a->program = hd_model_recall_program(cx, a->model, recipe, given);
  a->from_cache = a->program != NULL;
  if (!a->program && a->may_compile) compile_attempt(cx, a, recipe, given);
  if (!a->program) return;
  hd_pin_inputs(cx, a->program, given);
  hd_allow_successor(a->model, a->program, a->room_level);
}

// Fixes the axes whose sizes the importer could not do without. The first variables are theirs, in order.
static bool take_pins(hd_context *cx, const hd_sizes *sizes, const attempt *a, hd_text *notes) {
  hd_ranges exact = hd_exact_ranges(cx, a->inputs, a->model->file->inputs.count);
  bool has_pinned = false;
  for (int at = 0, number = 0; at < a->ranges.count && number < sizes->variables.count; at++) {
    if (!hd_has_own_size(a->ranges, at)) continue;
    const char *cause = sizes->variables.items[number++]->cause;
    if (!cause) continue;
    hd_text_line(notes, "each extent of %s gets a plan of its own, since %s",
                 name_axis(cx, a->model, a->inputs, at), cause);
    hd_pin_range(a->ranges, at, exact.axes[at].most);
    has_pinned = true;
  }
  return has_pinned;
}

static void destroy_context(void *cx) {
  hd_context_destroy(*(hd_context **)cx);
}

// Tries again with each size that turns out to be pinned, until none is left. Raises only what an exact plan
// would meet too.
static hd_status try_ranges(hd_context *cx, attempt *a, hd_text *notes) {
  hd_context **inner = HD_NEW(cx, hd_context *);
  hd_defer(cx, destroy_context, inner);
  hd_status status = NULL;
  while (!status && !a->program && hd_ranges_vary(a->ranges)) {
    if (!(*inner = hd_context_create())) return hd_out_of_memory();
    int group_limit = a->model->device->group_limit;
    status = hd_protect(*inner, run_attempt, a);
    hd_plan_image_destroy(&a->compiled.image);
    if (status) hd_program_destroy(a->program);
    if (status) a->program = NULL;
    if (hd_status_code(status) == HD_CANCELLED || group_limit != a->model->device->group_limit)
      hd_check(cx, status);
    if (status && take_pins(cx, hd_sizes_of(*inner), a, notes)) {
      hd_status_free(status);
      status = NULL;
      if (a->model->settings.target.is_gpu) hd_aim_ranges(a->ranges, a->inputs);
    }
    hd_context_destroy(*inner);
    *inner = NULL;
    if (!a->may_compile) break;
  }
  return status;
}

// ---- Obtaining a plan ----

// The loaded plan for these ranges and pinned values, if the inputs fail its conditions.
static hd_ranged_plan *find_misfit(const hd_model *model, hd_ranges ranges, const hd_tensor *inputs) {
  hd_digest recipe = recipe_for(model, ranges);
  HD_EACH (it, model->ranged_plans)
    if (hd_digest_equal(it->recipe, recipe) && hd_program_has_values(it->program, inputs) &&
        !hd_program_can_view(it->program, inputs))
      return it;
  return NULL;
}

static void free_status(void *status) {
  hd_status_free(status);
}

// Takes over the program, even on failure.
static hd_range_record *keep(hd_context *cx, hd_model *model, hd_ranges ranges, hd_digest declared,
                             hd_program *program) {
  size_t size = (size_t)ranges.count * sizeof *ranges.axes;
  addition a = {model,
                {program, recipe_for(model, ranges), declared, .ranges = {ranges.count, malloc(size)}}};
  if (a.plan.ranges.axes) memcpy(a.plan.ranges.axes, ranges.axes, size);
  hd_status status = a.plan.ranges.axes ? hd_protect(model->cx, insert_plan, &a) : hd_out_of_memory();
  if (status) destroy_plan(&a.plan);
  hd_check(cx, status);
  return hd_range_record_create(cx, ranges, declared, program);
}

static const char *explain_misfit(hd_context *cx, const hd_program *program, const hd_tensor *inputs) {
  hd_status why = NULL;
  hd_plan_takes(hd_program_plan(program), inputs, &why);
  hd_defer(cx, free_status, why);
  return hd_format(cx,
                   "some sizes get a plan of their own, since the plan for their range assumes more: %s\n",
                   hd_status_message(why));
}

static int by_volume(const void *a, const void *b) {
  double x = hd_ranges_volume(hd_ranges_of(*(hd_range_record *const *)a));
  double y = hd_ranges_volume(hd_ranges_of(*(hd_range_record *const *)b));
  return (x > y) - (x < y);
}

static hd_program *load_cached(hd_context *cx, hd_model *model, const hd_tensor *inputs,
                               hd_range_history *history, hd_digest declared) {
  if (history->cached.count)
    qsort(history->cached.items, (size_t)history->cached.count, sizeof(void *), by_volume);
  HD_EACH (each, history->cached) {
    const hd_range_record *record = *each;
    attempt a = {.model = model, .inputs = inputs, .ranges = hd_ranges_of(record)};
    if (record->has_failed || !suits(record->declared, declared) ||
        !hd_ranges_cover(a.ranges, inputs, model->file->inputs.count) ||
        !is_for_tier(model, a.ranges, inputs) || find_misfit(model, a.ranges, inputs))
      continue;
    hd_status_free(try_ranges(cx, &a, &(hd_text){.cx = cx}));
    if (!a.program) continue;
    keep(cx, model, a.ranges, record->declared, a.program);
    hd_remember_ranges(cx, model, inputs, record);
    if (hd_program_can_view(a.program, inputs)) return a.program;
  }
  return NULL;
}

static bool has_given_up(const hd_range_history *history, hd_digest declared) {
  HD_EACH (record, history->cached)
    if ((*record)->has_failed && hd_digest_equal((*record)->declared, declared)) return true;
  return history->latest && history->latest->has_failed &&
         hd_digest_equal(history->latest->declared, declared);
}

static hd_ranges choose(hd_context *cx, const hd_model *model, const hd_tensor *inputs,
                        const hd_range_record *latest) {
  hd_range_request request = hd_request_ranges(cx, model, inputs);
  if (latest) {
    request.latest = hd_ranges_of(latest);
    request.working_bytes = latest->working_bytes;
    request.weight_bytes = latest->weight_bytes;
  }
  hd_ranges ranges = hd_choose_ranges(cx, &request);
  hd_split_ranges_for(cx, ranges, inputs, request.input_count);
  if (model->settings.target.is_gpu) hd_aim_ranges(ranges, inputs);
  return ranges;
}

static void record_plan(hd_context *cx, hd_model *model, const hd_tensor *inputs, const hd_ranging *r,
                        hd_program *program) {
  const hd_range_record *record = keep(cx, model, r->ranges, r->declared, program);
  hd_remember_ranges(cx, model, inputs, record);
  hd_cache_ranges(cx, model, inputs, record);
}

static hd_program *take_unkept(hd_ranging *r) {
  hd_program *program = r->unkept;
  r->unkept = NULL;
  return program;
}

static void drop_unkept(void *ranging) {
  hd_program_destroy(take_unkept(ranging));
}

static void compile_new(hd_context *cx, hd_model *model, const hd_tensor *inputs, hd_ranging *r) {
  attempt a = {.model = model, .inputs = inputs, .ranges = r->ranges, .may_compile = true};
  hd_text notes = {.cx = cx};
  if (r->note) hd_text_add(&notes, "%s", r->note);
  hd_defer(cx, drop_unkept, r);
  hd_status status = try_ranges(cx, &a, &notes);
  if (a.program && r->needs_known_shapes && hd_plan_has_counts(hd_program_plan(a.program))) {
    hd_program_destroy(a.program);
    r->must_stay_exact = true;
    r->note = "each shape gets a plan of its own, since the values of an input decide a shape. Declare a "
              "range to get one plan, whose outputs are dynamic\n";
    return;
  }
  r->misfit = r->unkept = a.program;
  if (status) {
    hd_defer(cx, free_status, status);
    const char *message = hd_status_message(status);
    hd_text_line(&notes, "each shape gets a plan of its own, since there is none for a range: %.*s",
                 (int)strcspn(message, "\n"), message);
    r->has_failed = true;
    r->is_lasting = hd_status_code(status) == HD_UNSUPPORTED || hd_status_code(status) == HD_INVALID ||
                    hd_status_code(status) == HD_INTERNAL;
  }
  r->note = hd_text_string(&notes);
  if (!a.program || !hd_program_can_view(a.program, inputs)) return;
  r->misfit = r->unkept = NULL;
  record_plan(cx, model, inputs, r, a.program);
  hd_model_set_notes(model, hd_format(cx, "%s%s", r->note, hd_model_notes(model)));
  r->plan = a.program;
  r->from_cache = a.from_cache;
  r->kernels_compiled = a.compiled.kernels_compiled;
}

// A size of 1 is the usual reason for a misfit, since it is broadcast or squeezed. So this tries a plan in
// which the axes that are now 1 are exact, and the others keep their ranges.
static hd_ranging *compile_for_ones(hd_context *cx, hd_model *model, const hd_tensor *inputs,
                                    hd_ranging *general) {
  hd_ranging *r = HD_NEW(cx, hd_ranging);
  *r = (hd_ranging){
      .note = general->note, .declared = general->declared, .ranges = hd_copy_ranges(cx, general->ranges)};
  if (!hd_fix_ones(r->ranges, inputs)) return NULL;
  if (model->settings.target.is_gpu) hd_aim_ranges(r->ranges, inputs);
  if (find_misfit(model, r->ranges, inputs)) return NULL;
  compile_new(cx, model, inputs, r);
  if (r->unkept) keep(cx, model, r->ranges, r->declared, take_unkept(r));
  if (!r->plan) return NULL;
  if (general->unkept) record_plan(cx, model, inputs, general, take_unkept(general));
  return r;
}

hd_ranging *hd_obtain_ranged_plan(hd_context *cx, hd_model *model, const hd_tensor *inputs) {
  hd_find_tuned_shapes(cx, model);
  if (stays_exact(model, inputs)) return NULL;
  hd_ranging *r = HD_NEW(cx, hd_ranging);
  r->declared = hd_find_declared(model, inputs).digest;
  hd_range_history history = hd_read_history(cx, model, inputs);
  r->from_cache = (r->plan = load_cached(cx, model, inputs, &history, r->declared));
  if (r->plan) return r;
  r->ranges = choose(cx, model, inputs, history.latest);
  if ((r->has_failed = has_given_up(&history, r->declared))) return r;
  // An input whose length varies is not pinned, and a caller who gives buffers expects no dynamic outputs.
  r->needs_known_shapes = history.latest && history.latest->has_pinned_shapes &&
                          !model->takes_dynamic_outputs && !hd_starts_with_range(model, inputs);
  if ((r->must_stay_exact = r->needs_known_shapes && history.latest->must_stay_exact)) return r;
  hd_ranged_plan *known = find_misfit(model, r->ranges, inputs);
  if (!known)
    compile_new(cx, model, inputs, r);
  else if (!known->has_misfits)
    r->misfit = known->program;
  hd_ranging *for_ones = known || r->misfit ? compile_for_ones(cx, model, inputs, r) : NULL;
  if (for_ones) return for_ones;
  if (r->misfit)
    r->note = hd_format(cx, "%s%s", r->note ? r->note : "", explain_misfit(cx, r->misfit, inputs));
  return r;
}

hd_program *hd_enlarge_ranged_plan(hd_context *cx, hd_model *model, const hd_tensor *inputs, int room_level) {
  hd_ranged_plan *plan = find_plan(model, inputs);
  if (!plan) return NULL;
  if (plan->room_level >= room_level) return plan->program;
  attempt a = {model, inputs, hd_copy_ranges(cx, plan->ranges), room_level, .may_compile = true};
  hd_status_free(try_ranges(cx, &a, &(hd_text){.cx = cx}));
  if (!a.program || !hd_digest_equal(recipe_for(model, a.ranges), plan->recipe) ||
      !hd_program_can_view(a.program, inputs)) {
    hd_program_destroy(a.program);
    return NULL;
  }
  hd_program_destroy(plan->program);
  plan->room_level = room_level;
  return plan->program = a.program;
}

void hd_settle_ranging(hd_context *cx, hd_model *model, const hd_tensor *inputs, hd_ranging *ranging,
                       const hd_program *exact) {
  if (ranging && ranging->must_stay_exact && hd_program_output(exact, 0)->is_dynamic) ranging->note = NULL;
  if (ranging && ranging->misfit) {
    if (ranging->unkept) record_plan(cx, model, inputs, ranging, take_unkept(ranging));
    HD_EACH (it, model->ranged_plans) it->has_misfits |= it->program == ranging->misfit;
    return;
  }
  // What has been learnt of ranges stays, unless there is more.
  bool is_news =
      ranging && (ranging->has_failed || ranging->must_stay_exact || !hd_ranges_vary(ranging->ranges));
  if (!is_news && hd_read_history(cx, model, inputs).latest) return;
  hd_ranges ranges = ranging ? ranging->ranges : hd_exact_ranges(cx, inputs, model->file->inputs.count);
  hd_range_record *record =
      hd_range_record_create(cx, ranges, ranging ? ranging->declared : (hd_digest){0}, exact);
  record->has_failed = ranging && ranging->has_failed;
  record->must_stay_exact = ranging && ranging->must_stay_exact;
  hd_remember_ranges(cx, model, inputs, record);
  if (ranging && ranging->is_lasting) hd_cache_ranges(cx, model, inputs, record);
}
