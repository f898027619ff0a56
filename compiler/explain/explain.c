// The functions of heddle/inspect.h that explain.
#include "compiler/codegen/llvm_needs.h"
#include "compiler/driver/modules.h"
#include "compiler/driver/passes.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/tuned.h"
#include "compiler/driver/watch.h"
#include "compiler/explain/limits.h"
#include "compiler/ir/print.h"
#include "compiler/measure/cubin.h"
#include "compiler/measure/values.h"
#include "compiler/team/team.h"
#include "runtime/program.h"

#include <math.h>
#include <string.h>

enum { LEAST_RUNS = 3, MOST_RUNS = 200 };

#define DEFAULT_SECONDS 0.5

typedef struct {
  hd_explain_report summary; // first, as callers see this alone
  hd_context *cx;            // owns this struct and all that it points to
  hd_launch_report *launches;
} report;

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  int input_count;
  hd_explain_options options;
  hd_program *program;
  hd_compile_settings settings; // of its plan
  double whole_ms, *launch_ms;
  report *report;
} request;

const hd_launch_report *hd_explain_report_launch(const hd_explain_report *summary, int index) {
  return index >= 0 && index < summary->launch_count ? &((const report *)summary)->launches[index] : NULL;
}

void hd_explain_report_destroy(hd_explain_report *summary) {
  if (summary) hd_context_destroy(((report *)summary)->cx);
}

// ---- Launches ----

static const char *keep_text(hd_context *cx, const char *text) {
  return hd_format(cx, "%s", text ? text : "");
}

// Lines as hd_rule_line writes them. A bundle's may be anything.
static void read_rules(hd_context *cx, const char *text, hd_launch_report *launch) {
  HD_VECTOR(hd_rule_use) rules = {0};
  char *rest = hd_format(cx, "%s", text ? text : "");
  while (rest) {
    char *file = strsep(&rest, "\n"), *line = strsep(&file, "\t"), *name = strsep(&file, "\t");
    hd_rule_use rule = {name, file, 0};
    if (file && hd_parse_integer(line, 0, INT32_MAX, &rule.line)) HD_PUSH(cx, rules, rule);
  }
  launch->rules = rules.items;
  launch->rule_count = rules.count;
}

static void read_needs(const hd_launch_info *info, hd_launch_report *launch) {
  hd_cubin_needs gpu = hd_cubin_read(info->code, info->code_size);
  hd_object_needs cpu;
  launch->registers = -1;
  launch->spill_bytes = -1;
  if (gpu.registers) {
    launch->registers = (int)gpu.registers;
    launch->spill_bytes = gpu.stack_bytes;
  } else if (hd_object_needs_read(info->code, info->code_size, &cpu)) {
    launch->registers = cpu.vector_registers;
    launch->spill_bytes = cpu.stack_bytes;
  }
}

static void create_report(hd_context *cx, void *state) {
  request *r = state;
  const hd_program_info *program = hd_program_get_info(r->program);
  report *made = HD_NEW(cx, report);
  *made = (report){{keep_text(cx, program->device->id), keep_text(cx, program->device->name), r->whole_ms,
                    .launch_count = program->launch_count},
                   cx,
                   HD_ARRAY(cx, hd_launch_report, program->launch_count)};
  for (int i = 0; i < program->launch_count; i++) {
    const hd_launch_info *info = hd_program_launch(r->program, i);
    hd_launch_report *launch = &made->launches[i];
    *launch =
        (hd_launch_report){.label = keep_text(cx, info->label),
                           .layer = keep_text(cx, info->layer && *info->layer ? info->layer : info->label),
                           .entry = keep_text(cx, info->entry),
                           .ms = r->launch_ms[i],
                           .operations = info->operations,
                           .bytes = info->bytes,
                           .tasks = info->tasks,
                           .threads = info->threads,
                           .shared_bytes = info->shared_bytes};
    read_rules(cx, info->rules, launch);
    read_needs(info, launch);
  }
  r->report = made;
}

// ---- Timing ----

static double median_of_runs(hd_context *cx, const request *r, const hd_buffer *outputs, int runs) {
  double *ms = HD_ARRAY(cx, double, runs);
  hd_check(cx, hd_program_time(r->program, r->inputs, r->input_count, outputs,
                               hd_program_output_count(r->program), runs, ms));
  return hd_median(ms, runs);
}

static int runs_to_fill(double seconds, double each_ms) {
  return (int)fmin(fmax(1e3 * seconds / each_ms, LEAST_RUNS), MOST_RUNS);
}

static void time_program(hd_context *cx, void *state) {
  request *r = state;
  int count = hd_program_output_count(r->program);
  hd_buffer *outputs = hd_output_buffers(cx, r->program);
  median_of_runs(cx, r, outputs, 1); // faults pages in, and reaches a dynamic model's later plans
  double start = hd_now_ms();
  median_of_runs(cx, r, outputs, 1);
  int runs = runs_to_fill(r->options.seconds / 2, hd_now_ms() - start);
  r->whole_ms = median_of_runs(cx, r, outputs, runs);

  r->launch_ms = HD_ARRAY(cx, double, hd_program_get_info(r->program)->launch_count + 1);
  start = hd_now_ms();
  hd_check(cx, hd_program_profile(r->program, r->inputs, r->input_count, outputs, count, 1, r->launch_ms));
  runs = runs_to_fill(r->options.seconds / 2, hd_now_ms() - start);
  hd_check(cx, hd_program_profile(r->program, r->inputs, r->input_count, outputs, count, runs, r->launch_ms));

  hd_context *own = hd_context_create();
  hd_status status = own ? hd_protect(own, create_report, r) : hd_out_of_memory();
  if (status) hd_context_destroy(own);
  hd_check(cx, status);
}

static void measure_limits(hd_context *cx, void *state) {
  (void)cx;
  request *r = state;
  hd_precision precision = r->model->settings.precision;
  hd_dtype factors = precision == HD_PRECISION_F16    ? HD_F16
                     : precision == HD_PRECISION_BF16 ? HD_BF16
                                                      : HD_F32;
  for (int i = 0; i < r->input_count; i++)
    if (hd_is_half(r->inputs[i].type)) factors = r->inputs[i].type;
  hd_measure_limits(r->model, factors, r->options.seconds / 2, &r->report->summary);
}

// ---- Code ----

typedef struct {
  report *report;
  const char *entry, *loops, *source;
} listing;

static void keep_listing(hd_context *cx, void *state) {
  const listing *l = state;
  const char *loops = keep_text(cx, l->loops), *source = keep_text(cx, l->source);
  for (int i = 0; i < l->report->summary.launch_count; i++) {
    hd_launch_report *launch = &l->report->launches[i];
    if (strcmp(launch->entry, l->entry) != 0) continue;
    launch->loops = loops;
    launch->source = source;
  }
}

static bool lacks_listing(const report *all, const char *entry) {
  for (int i = 0; i < all->summary.launch_count; i++)
    if (strcmp(all->launches[i].entry, entry) == 0) return !all->launches[i].loops;
  return false;
}

// A plan keeps no loop nests, so the graph is lowered again. A kernel's name is a digest of its nest.
static void list_code(hd_context *cx, void *state, hd_graph *graph, const hd_tensor *inputs) {
  (void)inputs;
  const request *r = state;
  const hd_compile_settings *settings = &r->settings;
  hd_lowered_graph lowered = hd_lower_graph(cx, graph, hd_prepare_graph(cx, graph, settings), settings, NULL);
  hd_launches launches = hd_launches_of(cx, &settings->target, &lowered);
  HD_EACH (launch, launches) {
    const hd_routine *routine = &(*launch)->routine;
    listing l = {.report = r->report,
                 .entry = routine->body ? hd_entry_name(cx, &settings->target, routine) : ""};
    if (!routine->body || !lacks_listing(r->report, l.entry)) continue;
    l.loops = hd_print_routine(cx, routine);
    l.source = hd_unit_source(cx, hd_translate(cx, &settings->target, routine, l.entry));
    hd_check(cx, hd_protect(r->report->cx, keep_listing, &l));
  }
}

static void list_ranged_code(hd_context *cx, void *state) {
  request *r = state;
  list_code(cx, state, hd_graph_of_program(cx, r->model, r->program, r->inputs, &r->settings), r->inputs);
}

hd_status hd_model_explain(hd_model *model, const hd_tensor *inputs, int input_count,
                           const hd_explain_options *options, hd_explain_report **out_report) {
  if (!out_report) return hd_status_make(HD_INVALID, "the place for the report is NULL");
  *out_report = NULL;
  request r = {.model = model, .inputs = inputs, .input_count = input_count};
  HD_TRY(hd_read_options(options, &r.options, sizeof r.options));
  if (!(r.options.seconds >= 0 && isfinite(r.options.seconds)))
    return hd_status_make(HD_INVALID, "the seconds must be a positive number, or 0 for the default");
  if (r.options.seconds == 0) r.options.seconds = DEFAULT_SECONDS;
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  HD_TRY(hd_team_check_alone(model->team, "explaining"));
  HD_TRY(hd_model_compile_to_inspect(model, inputs, input_count, &r.program));
  r.settings = model->settings;
  HD_TRY(hd_model_work(model, time_program, &r));
  hd_status status = hd_model_work(model, measure_limits, &r);
  if (!status && r.options.with_code && !model->bundle)
    status = hd_program_is_view(r.program) ? hd_model_work(model, list_ranged_code, &r)
                                           : hd_model_watch(model, inputs, false, list_code, &r);
  if (status) hd_explain_report_destroy(&r.report->summary);
  *out_report = status ? NULL : &r.report->summary;
  return status;
}
