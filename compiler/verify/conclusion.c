#include "compiler/lang/parser.h"
#include "compiler/verify/verifier.h"

#include <string.h>

static int count_verdicts(hd_check_results results, hd_verdict verdict) {
  int count = 0;
  HD_EACH (result, results) count += result->verdict == verdict;
  return count;
}

static const char *counted(hd_context *cx, int count, const char *noun) {
  return hd_format(cx, "%d %s%s", count, noun, count == 1 ? "" : "s");
}

// ---- Kernels ----

static void tell_of_fault(hd_text *text, const hd_findings *f) {
  hd_context *cx = text->cx;
  const hd_check_result *kernel = &f->kernels.items[f->kernel_fault];
  const char *layer = hd_string_print(cx, kernel->layer);
  if (kernel->verdict == HD_OVERFLOWS) {
    hd_text_line(text, "Layer %s overflows f16, in kernel %d: %s.", layer, f->kernel_fault, kernel->details);
    hd_text_line(text, "Use --precision bf16, or keep the layer in f32 with this rule in a --schedule file:");
    hd_text_line(text, "  schedule layer %s on cpu, cuda, opencl {\n    precision f32\n  }", layer);
  } else {
    hd_text_line(text, "Layer %s is the first that departs from the reference, in kernel %d: %s.", layer,
                 f->kernel_fault, kernel->details);
  }
  if (*kernel->shapes)
    hd_text_line(text, "That is in the plan for a range, with inputs of %s.", kernel->shapes);
  if (f->fault.needs_live_sizes) hd_text_line(text, "With fixed sizes, the same layers agree.");
  if (f->fault.directory && f->fault.is_reproduced)
    hd_text_line(text, "A small model with the same fault is in %s. Run it there:", f->fault.directory);
  else if (f->fault.directory)
    hd_text_line(text, "The kernel's layers are in %s, but on their own they agree. Run them there:",
                 f->fault.directory);
  if (f->fault.directory) hd_text_line(text, "  %s", f->fault.command);
}

static void tell_of_agreement(hd_text *text, const hd_findings *f) {
  const hd_check_result *worst = NULL;
  HD_EACH (kernel, f->kernels)
    if (kernel->verdict == HD_AGREES && (!worst || kernel->error > worst->error)) worst = kernel;
  int agreeing = count_verdicts(f->kernels, HD_AGREES);
  if (worst)
    hd_text_line(text, "The reference agrees with %d of %s. The largest error is %.1e, in layer %s.",
                 agreeing, counted(text->cx, f->kernels.count, "kernel"), worst->error,
                 hd_string_print(text->cx, worst->layer));
  HD_EACH (kernel, f->kernels) {
    if (kernel->verdict != HD_NOT_CHECKED) continue;
    hd_text_line(text, "%s could not be checked. The first has layer %s: %s. Try real inputs.",
                 counted(text->cx, f->kernels.count - agreeing, "kernel"),
                 hd_string_print(text->cx, kernel->layer), kernel->details);
    break;
  }
}

// Drift is the network's doing where every kernel agrees, so it is told of and is no failure.
static void tell_of_drift(hd_text *text, const hd_verifier *v, const hd_findings *f) {
  double limit = hd_drift_limit(v, HD_F32);
  HD_EACH (output, f->outputs) {
    if (output->drift <= limit) continue;
    const hd_check_result *first = output;
    for (int i = f->kernels.count; i-- > 0;)
      if (f->kernels.items[i].drift > limit) first = &f->kernels.items[i];
    hd_text_line(text,
                 "The network magnifies rounding errors: output %s drifts by %.1e, and the drift first "
                 "passes %.0e at layer %s.",
                 hd_string_print(text->cx, output->name), output->drift, limit,
                 hd_string_print(text->cx, first->layer));
    return;
  }
}

static bool tell_of_outputs(hd_text *text, const hd_findings *f) {
  HD_EACH (output, f->outputs) {
    if (output->verdict != HD_DEPARTS) continue;
    hd_text_line(text, "Output %s departs, as %s.", hd_string_print(text->cx, output->name), output->details);
    if (*output->shapes) hd_text_line(text, "That is with inputs of %s.", output->shapes);
    return false;
  }
  return true;
}

// ---- Expected tensors ----

static bool tell_of_expected(hd_text *text, const hd_findings *f) {
  hd_context *cx = text->cx;
  int unknown = count_verdicts(f->expected, HD_NOT_CHECKED), known = f->expected.count - unknown;
  int reordered = count_verdicts(f->expected, HD_REORDERED);
  const hd_check_result *fault = f->expected_fault < 0 ? NULL : &f->expected.items[f->expected_fault];
  if (fault && *fault->layer && fault->verdict == HD_DEPARTS)
    hd_text_line(text, "Layer %s is the first that departs from the expected tensors, at %s: %s.",
                 hd_string_print(cx, fault->layer), hd_string_print(cx, fault->name), fault->details);
  else if (fault)
    hd_text_line(text, "The expected tensor %s is not the model's: %s.", hd_string_print(cx, fault->name),
                 fault->details);
  else if (known)
    hd_text_line(
        text, "The model agrees with %s%s.", counted(cx, known, "expected tensor"),
        reordered ? hd_format(cx, ", %d of them but for the shape or the order of the axes", reordered) : "");
  if (unknown)
    hd_text_line(text,
                 "Nothing in the model has the name of %s, such as %s; 'heddle show graph' lists the layers.",
                 counted(cx, unknown, "expected tensor"), hd_string_print(cx, f->expected.items[known].name));
  return !fault && (known || !unknown);
}

void hd_conclude(hd_context *cx, const hd_verifier *v, const hd_findings *f, hd_verify_report *report) {
  hd_text text = {.cx = cx};
  if (f->constants.count) {
    report->layer = f->constants.items[0].layer;
    hd_text_line(&text, "Layer %s is computed at compile time, and departs from the reference there: %s.",
                 hd_string_print(cx, report->layer), f->constants.items[0].details);
  } else if (f->kernel_fault >= 0) {
    tell_of_fault(&text, f);
    report->layer = f->kernels.items[f->kernel_fault].layer;
  } else if (f->kernels.count || !f->unchecked_plans) {
    tell_of_agreement(&text, f);
    report->passed =
        tell_of_outputs(&text, f) && (count_verdicts(f->kernels, HD_AGREES) || !f->kernels.count);
    if (report->passed) tell_of_drift(&text, v, f);
  }
  report->passed &= tell_of_expected(&text, f);
  if (!report->layer && f->expected_fault >= 0 && *f->expected.items[f->expected_fault].layer)
    report->layer = f->expected.items[f->expected_fault].layer;
  if (f->ranged_runs > f->stand_ins && report->passed)
    hd_text_line(&text, "Those are the kernels for a range of sizes, checked at %s.",
                 counted(cx, f->ranged_runs - f->stand_ins, "size"));
  if (f->stand_ins)
    hd_text_line(&text,
                 "At %s, the model's branches or loops kept the kernels for its range from being checked one "
                 "by one. Those for fixed sizes were, and then the outputs of the plan for the range.",
                 counted(cx, f->stand_ins, "size"));
  if (f->unchecked_plans)
    hd_text_line(&text,
                 "The reference takes fixed sizes, and a branch, a loop or a segment gives others that "
                 "depend on data. So %s went unchecked.",
                 counted(cx, f->unchecked_plans, "plan"));
  if (f->segments)
    hd_text_line(&text,
                 "Its sizes depend on data, so the model was checked in segments of fixed sizes. These "
                 "inputs reach %s.",
                 counted(cx, f->segments, "plan"));
  if (hd_model_has_random_weights(v->model))
    hd_text_line(&text,
                 "The weights are random, so this says nothing of the trained model's range or drift.");
  report->conclusion = hd_text_string(&text);
}
