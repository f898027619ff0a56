// The functions of heddle/inspect.h that verify.
#include "compiler/driver/successor.h"
#include "compiler/driver/watch.h"
#include "compiler/graph/counts.h"
#include "compiler/import/layer.h"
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
  hd_program *shipped;
  // The reference takes fixed sizes. So where steps or segments give others, this is checked in its place.
  hd_program *in_segments;
  bool *is_judged; // for each expected tensor
  bool has_steps;  // in any graph
  const hd_tensor *inputs;
  hd_findings latest; // of one graph, in that graph's context
  report *report;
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

static void keep_results(hd_context *cx, hd_check_results results, hd_check_results *kept) {
  HD_EACH (each, results) {
    hd_check_result result = *each;
    result.name = keep_text(cx, result.name);
    result.layer = keep_text(cx, result.layer);
    result.details = keep_text(cx, result.details);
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
                            .directory = keep_text(cx, latest->fault.directory),
                            .command = keep_text(cx, latest->fault.command)};
  }
  if (latest->expected_fault >= 0 && all->expected_fault < 0)
    all->expected_fault = all->expected.count + latest->expected_fault;
  keep_results(cx, latest->constants, &all->constants);
  keep_results(cx, latest->kernels, &all->kernels);
  keep_results(cx, latest->outputs, &all->outputs);
  keep_results(cx, latest->expected, &all->expected);
}

static void complete_report(hd_context *cx, void *state) {
  const request *r = state;
  hd_findings *all = &r->report->findings;
  hd_verify_report *summary = &r->report->summary;
  for (int i = 0; i < r->options.expected_count; i++)
    if (!r->is_judged[i])
      HD_PUSH(cx, all->expected,
              (hd_check_result){
                  keep_text(cx, r->options.expected[i].name), "", HD_NOT_CHECKED,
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
  return (hd_verifier){r->model, r->model->settings, &r->options,
                       .referee = hd_referee_create(cx, r->model, graph->library, r->options.interprets_all)};
}

static void verify_graph(hd_context *cx, void *state, hd_graph *graph, const hd_tensor *inputs) {
  request *r = state;
  hd_verifier v = verifier_for(cx, r, graph);
  hd_findings *f = &r->latest;
  *f = (hd_findings){.kernel_fault = -1};
  r->has_steps |= graph->steps.count > 0;
  if (hd_graph_has_counts(graph)) {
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
  f->expected = hd_judge_expected(cx, &v, r->is_judged, &f->expected_fault);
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

static hd_status verify(request *r, hd_context *own, const hd_tensor *inputs) {
  HD_TRY(hd_protect(own, create_report, r));
  const hd_plan *plan = hd_program_plan(r->shipped);
  if (hd_program_is_dynamic(r->shipped) && (!plan || plan->step_count))
    HD_TRY(hd_compile_without_room(r->model, inputs, &r->in_segments));
  if (r->in_segments && !hd_program_plan(r->in_segments)) {
    HD_TRY(hd_watch_segments(r->model, r->in_segments, inputs, verify_graph, r));
    HD_TRY(hd_model_work(r->model, compare_with_segments, r));
  } else {
    HD_TRY(hd_model_watch(r->model, inputs, true, verify_graph, r));
  }
  if (r->options.expected_count && (r->has_steps || hd_program_is_dynamic(r->shipped)))
    HD_TRY(hd_model_work(r->model, verify_results, r));
  return hd_protect(own, complete_report, r);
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
  request r = {.model = model, .inputs = inputs};
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  HD_TRY(hd_read_options(options, &r.options, sizeof r.options));
  HD_TRY(check_request(&r, inputs));
  HD_TRY(hd_team_check_alone(model->team, "verifying"));
  HD_TRY(hd_model_compile_exactly(model, inputs, input_count, &r.shipped));
  hd_context *own = hd_context_create();
  hd_status status = own ? verify(&r, own, inputs) : hd_out_of_memory();
  hd_program_destroy(r.in_segments);
  if (status)
    hd_context_destroy(own);
  else
    *out_report = &r.report->summary;
  return status;
}
