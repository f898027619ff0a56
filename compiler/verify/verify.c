// The functions of heddle/inspect.h that verify.
#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/successor.h"
#include "compiler/driver/tuned_shapes.h"
#include "compiler/driver/watch.h"
#include "compiler/graph/counts.h"
#include "compiler/import/layer.h"
#include "compiler/measure/samples.h"
#include "compiler/team/team.h"
#include "compiler/verify/verifier.h"
#include "runtime/program.h"
#include "runtime/system.h"

#include <math.h>

typedef struct {
  hd_verify_report summary; // first, as callers see this alone
  hd_context *cx;           // owns this struct and all that it points to
  hd_findings findings;
} report;

typedef struct {
  hd_model *model;
  hd_verify_options options;
  const hd_tensor *given;
  bool *is_judged; // for each expected tensor
  bool has_steps;  // in any graph
  report *report;

  // These are for one run, at one set of shapes.
  const hd_tensor *inputs;
  const char *shapes; // as in hd_check_result
  hd_program *shipped;
  hd_compile_settings settings;
  // A size may change from one step to the next, and the reference takes one value for each. So where steps
  // or segments give such sizes, this is checked in its place.
  hd_program *in_segments;
  hd_findings latest; // of one graph, in that graph's context
} request;

const char *hd_verdict_name(hd_verdict verdict) {
  switch (verdict) {
  case HD_AGREES: return "agrees";
  case HD_DEPARTS: return "departs";
  case HD_OVERFLOWS: return "overflows";
  case HD_REORDERED: return "reordered";
  case HD_NOT_CHECKED: break;
  }
  return "not checked";
}

// ---- The report ----

static const char *keep_text(hd_context *cx, const char *text) {
  return text ? hd_format(cx, "%s", text) : NULL;
}

static void create_report(hd_context *cx, void *state) {
  request *r = state;
  r->report = HD_NEW(cx, report);
  *r->report = (report){.cx = cx, .findings = {.kernel_fault = -1, .expected_fault = -1}};
  r->is_judged = HD_ARRAY(cx, bool, r->options.expected_count);
}

static void keep_results(hd_context *cx, const request *r, hd_check_results results, hd_check_results *kept) {
  HD_EACH (each, results) {
    hd_check_result result = *each;
    result.name = keep_text(cx, result.name);
    result.layer = keep_text(cx, result.layer);
    result.details = keep_text(cx, result.details);
    result.shapes = keep_text(cx, r->shapes);
    HD_PUSH(cx, *kept, result);
  }
}

static void keep_latest(hd_context *cx, void *state) {
  const request *r = state;
  const hd_findings *latest = &r->latest;
  hd_findings *all = &r->report->findings;
  if (latest->kernel_fault >= 0) {
    all->kernel_fault = all->kernels.count + latest->kernel_fault;
    all->fault = (hd_fault){.is_reproduced = latest->fault.is_reproduced,
                            .needs_live_sizes = latest->fault.needs_live_sizes,
                            .directory = keep_text(cx, latest->fault.directory),
                            .command = keep_text(cx, latest->fault.command)};
  }
  if (latest->expected_fault >= 0 && all->expected_fault < 0)
    all->expected_fault = all->expected.count + latest->expected_fault;
  keep_results(cx, r, latest->constants, &all->constants);
  keep_results(cx, r, latest->kernels, &all->kernels);
  keep_results(cx, r, latest->outputs, &all->outputs);
  keep_results(cx, r, latest->expected, &all->expected);
}

static void complete_report(hd_context *cx, void *state) {
  const request *r = state;
  hd_findings *all = &r->report->findings;
  hd_verify_report *summary = &r->report->summary;
  for (int i = 0; i < r->options.expected_count; i++)
    if (!r->is_judged[i])
      HD_PUSH(cx, all->expected,
              (hd_check_result){
                  keep_text(cx, r->options.expected[i].name), "", HD_NOT_CHECKED, .shapes = "",
                  .details =
                      r->has_steps
                          ? "no output has this name, nor any tensor or layer before the first branch or loop"
                          : "the model computes no tensor or layer of this name"});
  hd_conclude(cx, &(hd_verifier){r->model, r->model->settings, .options = &r->options}, all, summary);
  summary->kernel_count = all->kernels.count;
  summary->output_count = all->outputs.count;
  summary->expected_count = all->expected.count;
}

static const hd_check_result *result_at(hd_check_results results, int index) {
  return index >= 0 && index < results.count ? &results.items[index] : NULL;
}

const hd_check_result *hd_verify_report_kernel(const hd_verify_report *summary, int index) {
  return result_at(((const report *)summary)->findings.kernels, index);
}

const hd_check_result *hd_verify_report_output(const hd_verify_report *summary, int index) {
  return result_at(((const report *)summary)->findings.outputs, index);
}

const hd_check_result *hd_verify_report_expected(const hd_verify_report *summary, int index) {
  return result_at(((const report *)summary)->findings.expected, index);
}

void hd_verify_report_destroy(hd_verify_report *summary) {
  if (summary) hd_context_destroy(((report *)summary)->cx);
}

// ---- Verifying ----

static void find_fault(hd_context *cx, hd_verifier *v, hd_findings *f) {
  for (int i = 0; i < f->kernels.count; i++) {
    hd_check_result *result = &f->kernels.items[i];
    if (result->verdict != HD_DEPARTS && result->verdict != HD_OVERFLOWS) continue;
    f->kernel_fault = i;
    f->fault = hd_isolate_fault(cx, v, &v->lowered.kernels.items[i], result);
    if (v->options->reproducer) hd_write_reproducer(cx, v, &f->fault);
    return;
  }
}

static hd_verifier verifier_for(hd_context *cx, const request *r, const hd_graph *graph) {
  return (hd_verifier){r->model, r->settings, &r->options,
                       .referee = hd_referee_create(cx, r->model, graph->library, r->options.interprets_all)};
}

static void verify_graph(hd_context *cx, void *state, hd_graph *graph, const hd_tensor *inputs) {
  request *r = state;
  hd_verifier v = verifier_for(cx, r, graph);
  hd_findings *f = &r->latest;
  *f = (hd_findings){.kernel_fault = -1, .expected_fault = -1};
  r->has_steps |= graph->steps.count > 0;
  if (hd_graph_has_counts(graph) && graph->steps.count) {
    r->report->findings.unchecked_plans++;
    return;
  }
  hd_check_result constants = hd_judge_constants(cx, graph);
  if (constants.verdict == HD_DEPARTS) HD_PUSH(cx, f->constants, constants);
  hd_capture_run(cx, &v, graph, inputs);
  f->kernels = hd_judge_kernels(cx, &v);
  if (graph->handover)
    r->report->findings.segments++;
  else
    f->outputs = hd_judge_outputs(cx, &v, r->shipped, inputs);
  if (r->inputs == r->given) f->expected = hd_judge_expected(cx, &v, r->is_judged, &f->expected_fault);
  if (r->report->findings.kernel_fault < 0) find_fault(cx, &v, f);
  hd_check(cx, hd_protect(r->report->cx, keep_latest, r));
}

// What the host or a step gave out is in no captured run, so it stands as the inputs of a graph with no
// nodes.
static void verify_results(hd_context *cx, void *state) {
  request *r = state;
  hd_graph *graph = hd_graph_create(cx, NULL);
  hd_verifier v = verifier_for(cx, r, graph);
  v.original.graph = graph;
  v.local = hd_evaluation_create(cx, v.referee);
  v.whole = hd_evaluation_create(cx, v.referee);
  const hd_buffer *outputs = hd_output_buffers(cx, r->shipped);
  int count = hd_program_output_count(r->shipped);
  hd_check(cx, hd_program_run(r->shipped, r->inputs, hd_model_input_count(r->model), outputs, count));
  for (int i = 0; i < count; i++) {
    const hd_tensor_info *info = hd_program_output(r->shipped, i);
    const hd_tensor *result = info->is_dynamic
                                  ? hd_program_result(r->shipped, i)
                                  : &(hd_tensor){info->type, info->shape, outputs[i].data, info->size};
    hd_value *value = hd_graph_input(cx, graph, info->name, result->type, &result->shape);
    hd_map_put(cx, &v.local->given, value, result->data ? result->data : "");
  }
  r->latest = (hd_findings){.kernel_fault = -1};
  r->latest.expected = hd_judge_expected(cx, &v, r->is_judged, &r->latest.expected_fault);
  hd_check(cx, hd_protect(r->report->cx, keep_latest, r));
}

static hd_check_result compare_results(hd_context *cx, const hd_verifier *v, const char *name,
                                       const hd_tensor *expected, const hd_tensor *found) {
  hd_check_result result = {name, "", HD_DEPARTS, .error = INFINITY, .drift = INFINITY};
  const hd_value value = {.type = expected->type, .shape = expected->shape};
  if (!expected->size && !found->size) return (hd_check_result){name, "", .details = ""};
  result.details = hd_format(cx, "its shape is %s, and with fixed sizes it is %s",
                             hd_shape_text(cx, &found->shape), hd_shape_text(cx, &expected->shape));
  if (!hd_shape_same(&found->shape, &expected->shape)) return result;
  hd_difference difference =
      hd_difference_of(cx, &value, expected->data, found->data, hd_drift_limit(v, value.type), value.type);
  if (!difference.comparison.differing)
    return (hd_check_result){name, "", .error = difference.error, .drift = difference.error, .details = ""};
  result.error = result.drift = difference.error;
  result.details =
      hd_format(cx, "it differs from what fixed sizes give: %s", hd_difference_print(cx, &value, difference));
  return result;
}

static void compare_with_segments(hd_context *cx, void *state) {
  request *r = state;
  const hd_verifier v = {r->model, r->model->settings, .options = &r->options};
  int count = hd_program_output_count(r->shipped);
  hd_check(cx, hd_program_run(r->shipped, r->inputs, hd_model_input_count(r->model),
                              hd_output_buffers(cx, r->shipped), count));
  r->latest = (hd_findings){.kernel_fault = -1, .expected_fault = -1};
  for (int i = 0; i < count; i++)
    HD_PUSH(cx, r->latest.outputs,
            compare_results(cx, &v, hd_program_output(r->shipped, i)->name,
                            hd_program_result(r->in_segments, i), hd_program_result(r->shipped, i)));
  hd_check(cx, hd_protect(r->report->cx, keep_latest, r));
}

static void verify_plan(hd_context *cx, void *state) {
  request *r = state;
  verify_graph(cx, r, hd_graph_of_program(cx, r->model, r->shipped, r->inputs, &r->settings), r->inputs);
}

static void verify_with_fixed_sizes(hd_context *cx, request *r) {
  r->settings = r->model->settings;
  r->report->findings.stand_ins += *r->shapes != '\0';
  if (!r->in_segments || hd_program_plan(r->in_segments)) {
    hd_check(cx, hd_model_watch(r->model, r->inputs, true, verify_graph, r));
    return;
  }
  hd_check(cx, hd_watch_segments(r->model, r->in_segments, r->inputs, verify_graph, r));
  hd_check(cx, hd_model_work(r->model, compare_with_segments, r));
}

static bool needs_segments(hd_context *cx, request *r) {
  const hd_plan *plan = hd_program_plan(r->shipped);
  if (!hd_program_is_dynamic(r->shipped)) return false;
  if (!plan || plan->step_count) return true;
  hd_check(cx, hd_program_run(r->shipped, r->inputs, hd_model_input_count(r->model),
                              hd_output_buffers(cx, r->shipped), hd_program_output_count(r->shipped)));
  // A plan for a range that has been given more room since is the model's no longer.
  bool is_outdated = *r->shapes && !hd_ranges_vary(hd_ranges_of_program(cx, r->model, r->shipped, r->inputs));
  return is_outdated || hd_program_has_passed_on(r->shipped);
}

static void verify_kernels(hd_context *cx, request *r) {
  hd_program_destroy(r->in_segments);
  r->in_segments = NULL;
  if (needs_segments(cx, r)) {
    hd_check(cx, hd_compile_without_room(r->model, r->inputs, &r->in_segments));
  } else {
    hd_status status = hd_model_work(r->model, verify_plan, r);
    // The captured run takes every branch, and one may have no meaning at these sizes.
    if (hd_status_code(status) != HD_INVALID || !*r->shapes || !hd_program_plan(r->shipped)->step_count) {
      hd_check(cx, status);
      return;
    }
    hd_status_free(status);
  }
  verify_with_fixed_sizes(cx, r);
}

static hd_program *program_for(hd_context *cx, const request *r, const hd_tensor *inputs) {
  hd_program *program;
  hd_check(cx, hd_model_compile_to_inspect(r->model, inputs, hd_model_input_count(r->model), &program));
  return program;
}

static void verify_run(hd_context *cx, request *r, const hd_tensor *inputs) {
  int count = hd_model_input_count(r->model);
  const char *shapes = hd_ranges_text(cx, hd_exact_ranges(cx, inputs, count), inputs, count);
  if (inputs != r->given) hd_subject_push(cx, hd_format(cx, "with inputs of %s", shapes));
  r->inputs = inputs;
  r->shipped = program_for(cx, r, inputs);
  r->shapes = hd_program_is_view(r->shipped) ? shapes : "";
  r->report->findings.ranged_runs += hd_program_is_view(r->shipped);
  verify_kernels(cx, r);
  if (inputs != r->given)
    hd_subject_pop(cx);
  else if (r->options.expected_count && (r->has_steps || hd_program_is_dynamic(r->shipped)))
    hd_check(cx, hd_model_work(r->model, verify_results, r));
}

static hd_samples choose_samples(hd_context *cx, const request *r) {
  hd_samples samples = {0};
  const hd_program *program = program_for(cx, r, r->given);
  if (!r->options.spans_range || !hd_program_is_view(program) || r->model->bundle) return samples;
  hd_sample_range(cx, r->model, program, r->given, false, &samples);
  const hd_tensor *other = hd_sample_other_plan(cx, r->model, r->given);
  if (!other) return samples;
  other = hd_fill_sample(cx, other, r->given, hd_model_input_count(r->model));
  hd_sample_range(cx, r->model, program_for(cx, r, other), other, false, &samples);
  return samples;
}

// The smaller sizes come first, and end the search once a kernel is at fault.
static void verify(hd_context *cx, void *state) {
  request *r = state;
  int count = hd_model_input_count(r->model);
  const hd_findings *all = &r->report->findings;
  hd_samples samples = choose_samples(cx, r);
  HD_EACH (sample, samples)
    if (all->kernel_fault < 0 && !hd_have_same_shapes(*sample, r->given, count))
      verify_run(cx, r, hd_fill_sample(cx, *sample, r->given, count));
  if (all->kernel_fault < 0 || r->options.expected_count) verify_run(cx, r, r->given);
}

static hd_status check_request(const request *r, const hd_tensor *inputs) {
  const hd_verify_options *options = &r->options;
  if (!(options->tolerance >= 0 && isfinite(options->tolerance)))
    return hd_status_make(HD_INVALID, "the tolerance must be a positive number, or 0 for the defaults");
  if (options->expected_count < 0 || (options->expected_count && !options->expected))
    return hd_status_make(HD_INVALID, "the expected tensors are NULL, or their count is negative");
  if (options->expected_count && hd_model_has_random_weights(r->model))
    return hd_status_make(HD_INVALID,
                          "%s has no weights, so it cannot give the expected tensors: name their "
                          "file with --weights",
                          r->model->file->path);
  for (int i = 0; i < hd_model_input_count(r->model); i++)
    if (!inputs[i].data && hd_shape_elements(&inputs[i].shape))
      return hd_status_make(HD_INVALID, "input '%s' has no data", hd_model_input(r->model, i)->name);
  for (int i = 0; i < options->expected_count; i++) {
    const hd_named_tensor *named = &options->expected[i];
    if (!named->name) return hd_status_make(HD_INVALID, "expected tensor number %d has no name", i);
    HD_TRY(hd_status_prefix(hd_check_input(named->name, &named->tensor), "the expected tensors"));
    if (!named->tensor.data && hd_shape_elements(&named->tensor.shape))
      return hd_status_make(HD_INVALID, "the expected tensor '%s' has no data", named->name);
  }
  return NULL;
}

hd_status hd_model_verify(hd_model *model, const hd_tensor *inputs, int input_count,
                          const hd_verify_options *options, hd_verify_report **out_report) {
  if (!out_report) return hd_status_make(HD_INVALID, "the place for the report is NULL");
  *out_report = NULL;
  request r = {.model = model, .given = inputs};
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  HD_TRY(hd_read_options(options, &r.options, sizeof r.options));
  HD_TRY(check_request(&r, inputs));
  HD_TRY(hd_team_check_alone(model->team, "verifying"));
  hd_context *own = hd_context_create(), *cx = hd_context_create();
  hd_status status = own && cx ? hd_protect(own, create_report, &r) : hd_out_of_memory();
  if (!status) status = hd_protect(cx, verify, &r);
  if (!status) status = hd_protect(own, complete_report, &r);
  hd_context_destroy(cx);
  hd_program_destroy(r.in_segments);
  if (status)
    hd_context_destroy(own);
  else
    *out_report = &r.report->summary;
  return status;
}
