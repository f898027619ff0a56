// Seeing why a layer is wrong or slow. docs/verify.md and docs/explain.md say what the figures mean.
//
// A report does not depend on its model, and all that it points to lives until it is destroyed. An index out
// of range gives NULL.
#ifndef HEDDLE_INSPECT_H
#define HEDDLE_INSPECT_H

#include "heddle/heddle.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Verifying ----

typedef struct hd_named_tensor {
  const char *name; // of a tensor or a layer of the model
  hd_tensor tensor;
} hd_named_tensor;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct hd_verify_options {
  size_t struct_size;
  const hd_named_tensor *expected; // what the training framework computed from the same inputs
  int expected_count;
  double tolerance;       // 0 for the defaults, which depend on the precision
  bool interprets_all;    // large layers too, which is slow
  const char *reproducer; // a folder, in which the first kernel at fault is written as a small model
  bool spans_range;       // a plan for a range of sizes is checked across it, on inputs cut from those given
} hd_verify_options;

typedef enum hd_verdict {
  HD_AGREES,
  HD_DEPARTS,
  HD_OVERFLOWS,   // a kernel: a value or a weight is beyond the range of f16
  HD_REORDERED,   // an expected tensor: it agrees but for its shape or the order of its axes
  HD_NOT_CHECKED, // nothing has an expected tensor's name, or a kernel's reference is mostly not finite
} hd_verdict;

// "agrees", "departs", "overflows", "reordered" or "not checked".
const char *hd_verdict_name(hd_verdict verdict);

// Errors are the largest difference, as a share of the reference's largest magnitude. They may be infinite.
typedef struct hd_check_result {
  const char *name;  // a kernel's layers, or the name of an expected tensor or an output
  const char *layer; // the one to look at; "" if there is none
  hd_verdict verdict;
  double error;        // a kernel's own: the reference is given the inputs that the kernel had
  double drift;        // the reference starts from the model's inputs
  bool is_interpreted; // else a large layer's reference is a kernel of the generic rule
  const char *details; // for people; "" if there is nothing to add
  const char *shapes;  // the inputs' in this check, as "1x5, 1x5"; "" unless the plan is for a range
} hd_check_result;

typedef struct hd_verify_report {
  bool passed;
  const char *layer;      // the first that departs; NULL if none does
  const char *conclusion; // for people: lines that each end in a newline
  int kernel_count, output_count, expected_count;
} hd_verify_report;

// Runs the kernels that hd_model_compile would give, and checks each. Those are exact unless the inputs have
// a range already. Every input needs its data. A wrong kernel is no error: the report tells of it.
hd_status hd_model_verify(hd_model *model, const hd_tensor *inputs, int input_count,
                          const hd_verify_options *options, hd_verify_report **out_report);
// All three are in the order of the run. A dynamic model has no results for its outputs.
const hd_check_result *hd_verify_report_kernel(const hd_verify_report *report, int index);
const hd_check_result *hd_verify_report_output(const hd_verify_report *report, int index);
const hd_check_result *hd_verify_report_expected(const hd_verify_report *report, int index);
// Tolerates NULL.
void hd_verify_report_destroy(hd_verify_report *report);

// ---- Explaining ----

typedef struct hd_explain_options {
  size_t struct_size;
  double seconds; // to spend on timing; 0 for half a second
  bool with_code; // fills in each launch's `loops` and `source`
} hd_explain_options;

typedef struct hd_rule_use {
  const char *name; // "conv as gemm", or "tuned record"
  const char *file;
  int line;
} hd_rule_use;

typedef struct hd_launch_report {
  const char *label; // the layers fused
  const char *layer; // the one that does the work, which a layer's rule would name
  const char *entry;
  const hd_rule_use *rules; // callers first
  int rule_count;
  double ms;
  uint64_t operations, bytes; // arithmetic in reductions; the tensors that it reads and writes, each once
  uint64_t tasks, threads, shared_bytes;
  int registers;              // cuda: of a thread; cpu: vector registers. -1 where the device does not tell.
  int64_t spill_bytes;        // its stack, which holds what did not fit registers; -1 likewise
  const char *loops, *source; // NULL unless asked for, in a bundle, and for a step on the host
} hd_launch_report;

typedef struct hd_explain_report {
  const char *device_id, *device_name;
  double whole_ms; // of a run; launches that overlap, or share a cache, may add up to more or less
  double peak_gflops, memory_gbps, cache_gbps; // the device's, measured; 0 where that could not be done
  int launch_count;
} hd_explain_report;

// Times the program that hd_model_compile gives, launch by launch. Every input needs its data.
hd_status hd_model_explain(hd_model *model, const hd_tensor *inputs, int input_count,
                           const hd_explain_options *options, hd_explain_report **out_report);
const hd_launch_report *hd_explain_report_launch(const hd_explain_report *report, int index);
// Tolerates NULL.
void hd_explain_report_destroy(hd_explain_report *report);

#ifdef __cplusplus
}
#endif

#endif
