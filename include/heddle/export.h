// Compiling a model ahead of time. docs/bundles.md describes targets and forms, and heddle/runtime.h runs the
// result. hd_model_load takes a bundle too.
#ifndef HEDDLE_EXPORT_H
#define HEDDLE_EXPORT_H

#include "heddle/heddle.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hd_export_form {
  HD_EXPORT_BUNDLE, // one file
  HD_EXPORT_C,      // a folder with NAME.h, NAME.c and NAME_weights.c, for one CPU target and one shape
  HD_EXPORT_OBJECT, // an object file that holds a bundle, and a header beside it
} hd_export_form;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct hd_export_options {
  size_t struct_size;
  const char *output;
  const char *targets; // with commas: "cpu,cuda:sm_90,opencl". NULL for the model's device.
  hd_export_form form;
  const char *name; // starts the C names of the last two forms; NULL for one made from `output`
  int set_count;    // of inputs: a plan is made for each. 0 is 1.
  int threads; // that CPU code is tiled for, though any number runs it; 0 for the model's, or this host's
  // Stores each set, with the outputs that the model's device gives for it. Inputs without data get seeded
  // random values.
  bool with_sample;
} hd_export_options;

typedef struct hd_export_report {
  int variant_count;
  uint64_t bytes;        // written
  uint64_t weight_bytes; // among those
  uint64_t shared_bytes; // of weights that were equal to others, and so were not stored again
  const char *targets;   // with ", " between, and with those that were added, such as PTX
} hd_export_report;

// `inputs` has `set_count` times `input_count` tensors, set after set, each set as for hd_model_compile. A
// set that lies in a declared range gives a plan for that range. The model's schedules and precision apply,
// and hd_model_notes tells of tuned records that did not match. Nothing is replaced unless all was written.
// The caller frees the report with free(). `out_report` may be NULL.
hd_status hd_model_export(hd_model *model, const hd_tensor *inputs, int input_count,
                          const hd_export_options *options, hd_export_report **out_report);

#ifdef __cplusplus
}
#endif

#endif
