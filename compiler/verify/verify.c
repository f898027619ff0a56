// The functions of heddle/inspect.h that verify.
#include "compiler/verify/verifier.h"
#include "runtime/system.h"

#include <math.h>

typedef struct {
  hd_verify_report summary; // first, as callers see this alone
  hd_context *cx;           // owns this struct and all that it points to
  hd_check_results kernels, outputs, expected;
} report;

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  hd_verify_options options;
  hd_program *shipped;
  hd_findings findings;
  hd_verify_report summary;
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

static hd_check_results keep_results(hd_context *cx, hd_check_results results) {
  results.items = HD_COPY(cx, hd_check_result, results.items, results.count);
  HD_EACH (result, results) {
    result->name = keep_text(cx, result->name);
    result->layer = keep_text(cx, result->layer);
    result->details = keep_text(cx, result->details);
  }
  return results;
}

static void keep_report(hd_context *cx, void *state) {
  request *r = state;
  const hd_findings *f = &r->findings;
  report *kept = HD_NEW(cx, report);
  *kept = (report){{r->summary.passed, keep_text(cx, r->summary.layer), keep_text(cx, r->summary.conclusion),
                    f->kernels.count, f->outputs.count, f->expected.count},
                   cx,
                   keep_results(cx, f->kernels),
                   keep_results(cx, f->outputs),
                   keep_results(cx, f->expected)};
  r->report = kept;
}

static const hd_check_result *result_at(hd_check_results results, int index) {
  return index >= 0 && index < results.count ? &results.items[index] : NULL;
}

const hd_check_result *hd_verify_report_kernel(const hd_verify_report *summary, int index) {
  return result_at(((const report *)summary)->kernels, index);
}

const hd_check_result *hd_verify_report_output(const hd_verify_report *summary, int index) {
  return result_at(((const report *)summary)->outputs, index);
}

const hd_check_result *hd_verify_report_expected(const hd_verify_report *summary, int index) {
  return result_at(((const report *)summary)->expected, index);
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

static void verify(hd_context *cx, void *state) {
  request *r = state;
  hd_model *model = r->model;
  hd_graph *graph =
      hd_model_specialise(cx, model, hd_give_inputs(cx, r->inputs, hd_model_input_count(model)));
  hd_verifier v = {model, model->settings, &r->options,
                   .referee = hd_referee_create(cx, model, graph->library, r->options.interprets_all)};
  hd_findings *f = &r->findings;
  f->kernel_fault = -1;
  hd_capture_run(cx, &v, graph, r->inputs);
  f->kernels = hd_judge_kernels(cx, &v);
  f->outputs = hd_judge_outputs(cx, &v, r->shipped, r->inputs);
  f->expected = hd_judge_expected(cx, &v, &f->expected_fault);
  find_fault(cx, &v, f);
  hd_conclude(cx, &v, f, &r->summary);

  hd_context *own = hd_context_create();
  hd_status status = own ? hd_protect(own, keep_report, r) : hd_out_of_memory();
  if (status) hd_context_destroy(own);
  hd_check(cx, status);
}

static hd_status check_request(const request *r) {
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
    if (!r->inputs[i].data && hd_shape_elements(&r->inputs[i].shape))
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
  HD_TRY(check_request(&r));
  HD_TRY(hd_model_compile(model, inputs, input_count, &r.shipped));
  HD_TRY(hd_model_work(model, verify, &r));
  *out_report = &r.report->summary;
  return NULL;
}
