// Verifying a graph.
//
//   original.c    keeps the graph as it was imported
//   capture.c     runs its kernels, and keeps every tensor
//   reference.c   computes what a value should be
//   flow.c        does so along a graph's branches and loops
//   constants.c   judges the nodes that were folded
//   kernels.c     judges each kernel and each output
//   expected.c    compares with the framework's tensors
//   cut.c         cuts a kernel out as a model, and finds the layer at fault in it
//   reproducer.c  writes such a model to a folder
//   conclusion.c  says what was found
//   verify.c      has the public functions
#ifndef HEDDLE_VERIFY_VERIFIER_H
#define HEDDLE_VERIFY_VERIFIER_H

#include "compiler/driver/tuned.h"
#include "compiler/measure/values.h"
#include "compiler/verify/original.h"
#include "compiler/verify/reference.h"
#include "heddle/inspect.h"

typedef HD_VECTOR(hd_check_result) hd_check_results;

typedef struct {
  hd_model *model;
  hd_compile_settings settings;
  const hd_verify_options *options;
  hd_referee *referee;

  // Set by hd_capture_run:
  hd_original original;
  hd_lowered_graph lowered; // of the kernels that have nodes
  hd_program *program;
  hd_evaluation *local; // is given the device's values, so it shows what one kernel adds
  hd_evaluation *whole; // is given the model's inputs alone
  hd_map orders;        // from the originals of stored values to the order of their axes in memory
} hd_verifier;

// Lowers the graph as hd_compile_graph does, and runs the same code with every stored value as an output.
// Each kernel runs once: those of both branches, and a loop's on the values that it starts with.
void hd_capture_run(hd_context *cx, hd_verifier *v, hd_graph *graph, const hd_tensor *inputs);

// Gives each value of the original graph as a run would leave it.
hd_evaluation *hd_follow_reference(hd_context *cx, hd_verifier *v);

// The first folded node that departs, if any does.
hd_check_result hd_judge_constants(hd_context *cx, const hd_graph *graph);
// Leaves `drift` at 0.
hd_check_result hd_judge_kernel(hd_context *cx, hd_verifier *v, const hd_lowered_kernel *kernel);
// In the order of v->lowered.kernels.
hd_check_results hd_judge_kernels(hd_context *cx, hd_verifier *v);
// Runs `shipped`, whose tensors share memory. Its outputs should be those of the captured run.
hd_check_results hd_judge_outputs(hd_context *cx, hd_verifier *v, hd_program *shipped,
                                  const hd_tensor *inputs);
// Judges those of the options' expected tensors that the graph has and `is_judged` does not mark, in the
// graph's order, and marks them. `out_fault` is the first that counts as one, or -1.
hd_check_results hd_judge_expected(hd_context *cx, hd_verifier *v, bool *is_judged, int *out_fault);

// ---- Isolating a kernel ----

// The layers that lie between the stored tensors of a captured run and some values, as a model of their own.
typedef struct {
  hd_graph *graph;
  hd_tensor *inputs;    // as the device had them
  hd_sources schedules; // the user's, without the rules for other layers
} hd_cut;

// `results` are originals. The ports have the layouts of the whole model, so that the same kernel comes out.
// It has the context's sizes that vary, until those are forgotten.
hd_cut hd_cut_out(hd_context *cx, hd_verifier *v, hd_values results);

// What is known of the first kernel that departs or overflows.
typedef struct {
  hd_values results;     // of the smallest cut that has the fault; else of the whole kernel
  bool is_reproduced;    // by that cut, with fixed sizes
  bool needs_live_sizes; // it has the fault only where they vary
  const char *directory; // where it has been written, or NULL
  const char *command;   // that verifies it there
} hd_fault;

// May change the layer that `result` blames. It forgets the context's sizes.
hd_fault hd_isolate_fault(hd_context *cx, hd_verifier *v, const hd_lowered_kernel *kernel,
                          hd_check_result *result);
// Writes the cut to the options' folder.
void hd_write_reproducer(hd_context *cx, hd_verifier *v, hd_fault *fault);

// ---- Concluding ----

typedef struct {
  hd_check_results kernels, outputs, expected;
  hd_check_results constants;       // the first that departs in each graph
  int kernel_fault, expected_fault; // the first of each, or -1
  hd_fault fault;                   // of that kernel
  int unchecked_plans;              // whose counts could not be fixed
  int ranged_runs;                  // at whose sizes a plan for a range was checked
  int stand_ins;                    // runs of such a plan for which an exact one's kernels were checked
  int segments;                     // of a dynamic model; else 0
} hd_findings;

// Fills in `passed`, `layer` and `conclusion`.
void hd_conclude(hd_context *cx, const hd_verifier *v, const hd_findings *findings, hd_verify_report *report);

// ---- Comparing ----

typedef struct {
  hd_comparison comparison;
  double error; // as in hd_check_result
} hd_difference;

// Both arrays are dense, and of the value's type. `stored` is the type that the device kept it in.
hd_difference hd_difference_of(hd_context *cx, const hd_value *value, const void *expected, const void *found,
                               double tolerance, hd_dtype stored);
// "3 of 100 values differ, such as 1.5 for 2 at [0, 7]"
const char *hd_difference_print(hd_context *cx, const hd_value *value, hd_difference difference);
// The most that a whole network's rounding should add up to, as an error.
double hd_drift_limit(const hd_verifier *v, hd_dtype type);

#endif
