// hd_model_tune: the course of a run, and its use of the budget.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/driver/ranged_plans.h"
#include "compiler/engine/engine.h"
#include "compiler/team/team.h"
#include "compiler/tune/tuner.h"
#include "runtime/cudnn_api.h"
#include "runtime/system.h"

// Shares of the budget: what finishing may take beyond it, and what the last confirmation gets to sample in.
static const double overrun = 0.07, sampling_share = 0.04;
// Searching goes on for this many times as long as a confirmation took, before the next.
static const double search_per_confirmation = 5;
enum {
  LEAST_PATIENCE_MS = 1500,
  MOST_PATIENCE_MS = 20000,
  MOST_SAMPLING_MS = 8000,
  LEAST_FINISH_MS = 600,
  LAST_CONFIRMATIONS = 4
};

// ---- The start ----

static _Noreturn void raise_too_soon(hd_tuner *t) {
  hd_raise(t->cx, HD_INVALID,
           "%s before the untuned network had been compiled and timed, so nothing was written",
           t->is_stopped ? "tuning was stopped" : "the budget ran out");
}

static void build_orders(hd_tuner *t) {
  while (hd_builders_are_busy(t)) {
    if (hd_is_out_of_time(t)) raise_too_soon(t);
    hd_dispatch(t);
  }
}

static void order_record(hd_tuner *t, hd_site *site, const hd_record *record, hd_trial **out_trial) {
  const char *rule = hd_settings_find(record->settings, HD_CHAIN_RULE);
  if (site->is_chain && rule && strcmp(rule, HD_NO_CHAIN) == 0)
    *out_trial = site->apart;
  else
    HD_PUSH(t->cx, t->orders, (hd_order){site, record->settings, .out = out_trial});
}

// Builds what a user gets with no tuning, and returns what the records at hand make of it.
static hd_config build_defaults(hd_tuner *t) {
  hd_config start = HD_ARRAY(t->cx, hd_trial *, t->sites.count);
  HD_EACH (site, t->sites) HD_PUSH(t->cx, t->orders, (hd_order){*site, .out = &(*site)->plain});
  build_orders(t);
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    if (site->given && site->is_in_shard) order_record(t, site, site->given, &start[site->number]);
  }
  build_orders(t);
  t->preset = HD_ARRAY(t->cx, hd_trial *, t->sites.count);
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    site->preset = site->plain ? site->plain : HD_COPY(t->cx, hd_trial, &(hd_trial){.site = site}, 1);
    if (site->plain && !site->is_chain) site->plain->is_checked = true; // it is what checks compare with
    t->preset[site->number] = site->preset;
  }
  t->accepted = t->preset;
  return start;
}

static void take_times(hd_tuner *t, const hd_timing *timing, int plan, hd_config config, double scale) {
  HD_EACH (each, t->sites) {
    hd_trial *trial = config[(*each)->number];
    double total_ms = 0;
    int live = 0;
    HD_EACH (place, (*each)->places) {
      live += timing->places[plan][*place].is_live;
      total_ms += hd_typical_ms(timing->places[plan][*place].ms, timing->samples);
    }
    if (!live || trial->timings) continue;
    trial->ms = fmax(total_ms / live * scale, 1e-6);
    trial->timings = timing->samples;
  }
}

static void time_defaults(hd_tuner *t) {
  hd_timing timing;
  hd_timing_request request = {.plans = 1,
                               .samples = HD_MAX_SAMPLES,
                               .repeats = 1,
                               .is_thorough = true,
                               .is_real = true,
                               .most_ms = fmin(1000, (t->end_ms - t->start_ms) / 100)};
  hd_answer answer = hd_time_plans(t, request, (hd_trial * *[]){hd_plan_of(t, t->preset), NULL}, &timing);
  if (answer.outcome == HD_LATE) raise_too_soon(t);
  if (answer.outcome != HD_DONE) hd_raise(t->cx, answer.code, "the untuned network: %s", answer.message);
  t->loading_ms = timing.loading_ms;
  t->network_ms = t->report.default_ms = hd_typical_ms(timing.whole[0], timing.samples);
  t->patience_ms = fmin(fmax((t->end_ms - t->start_ms) / 20, LEAST_PATIENCE_MS), MOST_PATIENCE_MS);
  take_times(t, &timing, 0, t->preset, 1);
  for (int i = 0; i < t->places.count; i++)
    if (timing.places[0][i].is_live) t->site_of[i]->before_ms += t->site_of[i]->preset->ms;
  hd_hold(t, timing.places[0]);
}

// Records from before are accepted from the start, once their values have been checked: they may have been
// edited.
static void resume(hd_tuner *t, hd_config start) {
  bool has_any = false;
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    hd_trial **trial = &start[site->number];
    if (!*trial && site->given && site->is_in_shard)
      hd_report_event(t, site, "its record does not fit the rules");
    if (*trial && !hd_check_trial(t, *trial)) {
      if (!(*trial)->is_dismissed) raise_too_soon(t);
      hd_output_drop(t, site->given);
      *trial = NULL;
    }
    has_any |= *trial != NULL;
    if (!*trial) *trial = site->preset;
  }
  if (!has_any) return;
  hd_timing timing;
  hd_answer answer = hd_time_plans(t, hd_timing_for(t, 5, 1000),
                                   (hd_trial * *[]){hd_plan_of(t, t->preset), hd_plan_of(t, start)}, &timing);
  if (answer.outcome == HD_LATE) raise_too_soon(t);
  if (answer.outcome != HD_DONE) return;
  double known_ms = 0, seen_ms = 0;
  for (int i = 0; i < t->places.count; i++) seen_ms += hd_typical_ms(timing.places[0][i].ms, timing.samples);
  HD_EACH (site, t->sites) {
    known_ms += (*site)->before_ms;
    if ((*site)->given && start[(*site)->number] != (*site)->preset) hd_output_drop(t, (*site)->given);
  }
  take_times(t, &timing, 1, start, seen_ms > 0 ? known_ms / seen_ms : 1);
  t->accepted = start;
  hd_hold(t, timing.places[1]);
}

// ---- The search ----

static double finishing_ms(const hd_tuner *t) {
  double sampling_ms = fmin(sampling_share * (t->end_ms - t->start_ms), MOST_SAMPLING_MS);
  return 3 * t->loading_ms + fmax(sampling_ms, 8 * (t->network_ms + t->report.tuned_ms));
}

static double searching_left_ms(const hd_tuner *t) {
  return t->end_ms - finishing_ms(t) - hd_now_ms();
}

static bool confirm(hd_tuner *t, double grace_ms, double *out_ms) {
  double start_ms = hd_now_ms();
  t->deadline_ms = start_ms + searching_left_ms(t) + grace_ms;
  bool had_challengers = hd_confirm(t);
  hd_history_save(t);
  if (had_challengers) *out_ms = hd_now_ms() - start_ms;
  return had_challengers;
}

// No step starts that would end too late by the length of the last one like it.
static void search(hd_tuner *t) {
  double budget_ms = t->end_ms - t->start_ms, grace_ms = overrun / 2 * budget_ms;
  double confirm_ms = t->loading_ms + fmin(budget_ms / 25, 1500), round_ms = 0, confirmed_ms = hd_now_ms();
  HD_EACH (site, t->sites)
    if ((*site)->is_in_shard && (*site)->plain && !(*site)->plain->timings)
      HD_PUSH(t->cx, (*site)->ready, (*site)->plain);
  while (!t->report.is_exhausted && !t->is_stopped && round_ms / 2 + confirm_ms < searching_left_ms(t)) {
    double start_ms = hd_now_ms();
    t->progress.phase = "searching";
    t->deadline_ms = start_ms + searching_left_ms(t) + grace_ms - confirm_ms;
    t->report.is_exhausted = !hd_explore(t) && !hd_is_out_of_time(t);
    round_ms = hd_now_ms() - start_ms;
    // The first come sooner: gains are large then, and a faster plan makes every round shorter.
    double interval_ms =
        fmin(fmin(search_per_confirmation * confirm_ms, budget_ms / 5), confirmed_ms - t->start_ms);
    if (hd_now_ms() - confirmed_ms < interval_ms || searching_left_ms(t) < 3 * confirm_ms) continue;
    confirm(t, grace_ms, &confirm_ms);
    confirmed_ms = hd_now_ms();
  }
  hd_builders_stop(t);
  for (int i = 0; i < LAST_CONFIRMATIONS && (!i || confirm_ms < searching_left_ms(t)); i++)
    if (!confirm(t, grace_ms, &confirm_ms)) break;
}

// ---- The report ----

static int slowest_first(const void *left, const void *right) {
  const hd_tune_kernel *a = left, *b = right;
  double x = fmax(a->default_ms, a->tuned_ms), y = fmax(b->default_ms, b->tuned_ms);
  return (x < y) - (x > y);
}

static void fill_report(hd_tuner *t) {
  HD_VECTOR(hd_tune_kernel) kernels = {0};
  HD_EACH (each, t->sites) {
    const hd_site *site = *each;
    hd_tune_kernel kernel = {site->label,
                             site->key,
                             site->places.count,
                             0,
                             site->before_ms,
                             site->after_ms,
                             t->accepted[site->number] != site->preset};
    HD_EACH (trial, site->trials) kernel.trials += (*trial)->timings > 0;
    if (kernel.default_ms > 0 || kernel.tuned_ms > 0) HD_PUSH(t->cx, kernels, kernel);
  }
  if (kernels.count) qsort(kernels.items, (size_t)kernels.count, sizeof *kernels.items, slowest_first);
  t->kernels = kernels.items;
  t->report.kernel_count = kernels.count;
  t->report.was_stopped = t->is_stopped;
  t->report.seconds = (hd_now_ms() - t->start_ms) / 1e3;
}

// Workers take the answer from the model's engines.
static bool can_try_cudnn(hd_tuner *t) {
  if (!t->options.tries_cudnn) return false;
  hd_status status = hd_ranges_vary(t->ranges) ? hd_status_make(HD_UNAVAILABLE, "cuDNN is for one shape")
                     : t->model->device->info.api == HD_CUDA
                         ? hd_cudnn_start()
                         : hd_status_make(HD_UNAVAILABLE, "cuDNN needs a cuda device");
  if (!status) return true;
  hd_defer(t->cx, (void (*)(void *))hd_status_free, status);
  hd_report_event(t, NULL,
                  hd_format(t->cx, "only generated kernels are tried: %s", hd_status_message(status)));
  return false;
}

// Only a compile tells which axes the model lets vary, and whether an OpenCL kernel needs smaller groups.
// Workers must know both.
static void choose_plan(hd_context *cx, hd_tuner *t) {
  hd_model *model = t->model;
  const hd_target *target = &model->settings.target;
  int count = model->file->inputs.count, known = model->programs.count;
  bool has_range = hd_starts_with_range(model, t->inputs);
  hd_program *program = NULL;
  if (has_range || (target->api == HD_OPENCL && target->is_gpu))
    hd_check(cx,
             (has_range ? hd_model_compile : hd_model_compile_exactly)(model, t->inputs, count, &program));
  t->ranges =
      program ? hd_ranges_of_program(cx, model, program, t->inputs) : hd_exact_ranges(cx, t->inputs, count);
  if (t->options.spans_range && hd_ranges_vary(t->ranges))
    hd_sample_range(cx, model, program, t->inputs, true, &t->samples);
  else
    HD_PUSH(cx, t->samples, HD_COPY(cx, hd_tensor, t->inputs, count));
  if (model->programs.count > known) hd_model_discard(model, program);
  t->given = hd_give_ranged_inputs(cx, model->file, t->inputs, t->ranges);
  if (has_range && hd_sample_other_plan(cx, model, t->inputs))
    hd_report_event(t, NULL,
                    "a decoder has a plan for single tokens and one for prompts, and the one that these "
                    "inputs get is tuned; for the other, tune into the same file with other tokens");
}

static void tune(hd_context *cx, void *tuner) {
  hd_tuner *t = tuner;
  double hard_end_ms = t->deadline_ms = t->end_ms + overrun * (t->end_ms - t->start_ms);
  hd_defer(cx, hd_message_free, &t->message);
  t->device = hd_record_device(cx, &t->model->settings.target, t->model->settings.precision);
  t->predictor = HD_NEW(cx, hd_predictor);
  t->progress.phase = "building the defaults";
  choose_plan(cx, t);
  hd_find_sites(t);
  t->options.tries_cudnn = t->model->settings.engines->is_tried = can_try_cudnn(t);
  hd_workers_start(t);
  hd_config start = build_defaults(t);
  time_defaults(t);
  resume(t, start);
  hd_history_load(t);
  t->report.pruned = 0;
  t->seed += (uint64_t)t->report.recalled;
  hd_output_write(t);
  search(t);
  t->deadline_ms = hard_end_ms;
  double finish_ms = t->report.is_exhausted
                         ? fmin(finishing_ms(t), LEAST_FINISH_MS + 4 * (t->loading_ms + 10 * t->network_ms))
                         : 3 * finishing_ms(t);
  if (!t->is_stopped) hd_confirm_finally(t, fmin(t->end_ms - hd_now_ms(), finish_ms));
  hd_output_write(t);
  fill_report(t);
}

// ---- The API ----

typedef struct {
  hd_tune_report report;
  hd_tune_kernel kernels[]; // and then their strings
} packed_report;

static hd_tune_report *pack_report(const hd_tuner *t) {
  int count = t->report.kernel_count;
  size_t size = sizeof(packed_report) + (size_t)count * sizeof(hd_tune_kernel);
  for (int i = 0; i < count; i++) size += strlen(t->kernels[i].label) + strlen(t->kernels[i].key) + 2;
  packed_report *packed = malloc(size);
  if (!packed) return NULL;
  packed->report = t->report;
  char *text = (char *)&packed->kernels[count];
  for (int i = 0; i < count; i++) {
    packed->kernels[i] = t->kernels[i];
    packed->kernels[i].label = text;
    text = stpcpy(text, t->kernels[i].label) + 1;
    packed->kernels[i].key = text;
    text = stpcpy(text, t->kernels[i].key) + 1;
  }
  return &packed->report;
}

const hd_tune_kernel *hd_tune_report_kernel(const hd_tune_report *report, int index) {
  return index >= 0 && index < report->kernel_count ? &((const packed_report *)report)->kernels[index] : NULL;
}

static hd_status check_options(const hd_tune_options *options) {
  if (!options->output || !*options->output) return hd_status_make(HD_INVALID, "tuning needs an output file");
  if (!(options->budget_seconds > 0) || !isfinite(options->budget_seconds))
    return hd_status_make(HD_INVALID, "tuning needs a budget of more than 0 seconds");
  if (options->shard_count < 0 || options->shard < 0 ||
      (options->shard && options->shard >= options->shard_count))
    return hd_status_make(HD_INVALID, "there is no shard number %d among %d", options->shard,
                          options->shard_count);
  if (options->jobs < 0) return hd_status_make(HD_INVALID, "the number of jobs is negative");
  if (options->worker && !options->worker[0])
    return hd_status_make(HD_INVALID, "the worker's command is empty");
  return NULL;
}

hd_status hd_model_tune(hd_model *model, const hd_tensor *inputs, int input_count,
                        const hd_tune_options *options, hd_tune_report **out_report) {
  if (out_report) *out_report = NULL;
  hd_tuner t = {.model = model, .inputs = inputs, .start_ms = hd_now_ms(), .seed = 1};
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  HD_TRY(hd_read_options(options, &t.options, sizeof t.options));
  HD_TRY(check_options(&t.options));
  HD_TRY(hd_team_check_alone(model->team, "tuning"));
  HD_TRY(hd_compiler_check(model->settings.target.api));
  t.end_ms = t.start_ms + 1e3 * t.options.budget_seconds;
  t.cx = t.message.cx = hd_context_create();
  if (!t.cx) return hd_out_of_memory();
  hd_status status = hd_protect_deeply(t.cx, tune, &t);
  if (!status && out_report && !(*out_report = pack_report(&t))) status = hd_out_of_memory();
  hd_context_destroy(t.cx);
  if (model->settings.engines) model->settings.engines->is_tried = false;
  hd_model_file_forget(model->file);
  hd_cache_trim(model->cache);
  return status;
}
