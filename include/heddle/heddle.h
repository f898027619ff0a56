// Heddle: load a model, compile it for the shapes at hand, and run it. docs/api.md has an example.
//
// An options struct starts with its own size, so that it can grow. Zero is every other field's default:
//   hd_model_options options = {.struct_size = sizeof options, .device = "cuda"};
#ifndef HEDDLE_HEDDLE_H
#define HEDDLE_HEDDLE_H

#include "heddle/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// Success if the library that compiles for `api` (LLVM, NVRTC) can be loaded; else a status that names it.
hd_status hd_compiler_check(hd_api api);

// ---- Models ----

// A model file, a device, and the programs compiled so far. One thread at a time uses a model and its
// programs; distinct models are independent.
typedef struct hd_model hd_model;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct hd_model_options {
  size_t struct_size;
  const char *device; // "cpu", "cuda[:N]" or "opencl[:N]"; NULL for HEDDLE_DEVICE, else the best present
  int threads;        // of the cpu device; 0 for HEDDLE_NUM_THREADS, else all that the process may use
  // Files, or folders of *.op and *.sched files. They win over the built-in ones, and a later path wins over
  // an earlier one.
  const char *const *op_paths;
  int op_path_count;
  const char *const *schedule_paths;
  int schedule_path_count;
  const char *cache_dir; // NULL for HEDDLE_CACHE_DIR, else heddle/ in the user's cache folder
  bool no_cache;
  // Called while compiling, from any thread, one call at a time. `phase` is "compiling kernels" or the like.
  void (*progress)(void *state, const char *phase, int done, int total);
  void *progress_state;
  hd_precision precision;
} hd_model_options;

// `options` may be NULL, and need not outlive the call.
hd_status hd_model_load(const char *path, const hd_model_options *options, hd_model **out_model);
// Destroys its programs too. Tolerates NULL.
void hd_model_destroy(hd_model *model);

// These pointers live as long as the model; an index out of range gives NULL.
const hd_device_info *hd_model_device(const hd_model *model);
int hd_model_input_count(const hd_model *model);
int hd_model_output_count(const hd_model *model);
const hd_tensor_info *hd_model_input(const hd_model *model, int index);
const hd_tensor_info *hd_model_output(const hd_model *model, int index);

// Gives the program for these inputs, one for each of the model's and in its order. An input's `data` may be
// NULL unless its values decide a shape. The model owns and keeps its programs, so asking again for the same
// inputs gives the same one at once, and calling this before every run is right and cheap.
hd_status hd_model_compile(hd_model *model, const hd_tensor *inputs, int input_count,
                           hd_program **out_program);
// Destroys one of the model's programs early, to free its memory.
void hd_model_discard(hd_model *model, hd_program *program);

// What the latest hd_model_compile or hd_model_show has to tell the user that is no error, such as a tuned
// record that did not match: lines that each end in a newline, or "". Valid until the next such call.
const char *hd_model_notes(const hd_model *model);

// ---- Seeing what the compiler does ----

typedef enum hd_show_view { HD_SHOW_GRAPH, HD_SHOW_LOOPS, HD_SHOW_SOURCE } hd_show_view;

typedef struct hd_show_options {
  size_t struct_size;
  hd_show_view view;
  const char *layer;  // NULL for all
  const char *target; // "cpu", "cuda[:sm_NN]" or "opencl", present or not; NULL for the model's device
} hd_show_options;

// `inputs` are as for hd_model_compile. The caller frees the text with free().
hd_status hd_model_show(hd_model *model, const hd_tensor *inputs, int input_count,
                        const hd_show_options *options, char **out_text);

// ---- The cache ----

typedef struct hd_cache_info {
  const char *dir;
  uint64_t bytes, limit_bytes;
  int64_t plans, kernels, models; // entries of each kind
} hd_cache_info;

// In both, `dir` is as hd_model_options.cache_dir, and a folder that does not exist is an empty cache.
// The caller frees the result with free().
hd_status hd_cache_inspect(const char *dir, hd_cache_info **out_info);
// Deletes Heddle's own files and nothing else.
hd_status hd_cache_clear(const char *dir);

#ifdef __cplusplus
}
#endif

#endif
