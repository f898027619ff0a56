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

// The supported layers of each model format, as Markdown. The caller frees the text with free().
hd_status hd_layers_describe(char **out_text);

// ---- Models ----

// A model file, a device, and the programs compiled so far. One thread at a time uses a model and its
// programs; distinct models are independent.
typedef struct hd_model hd_model;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct hd_model_options {
  size_t struct_size;
  // "cpu", "cuda[:N]", "opencl[:N]", a part of a name, a UUID, or several of them with commas between. NULL
  // for HEDDLE_DEVICE, else the best present. docs/devices.md has the rest.
  const char *device;
  int threads; // of the cpu device; 0 for HEDDLE_NUM_THREADS, else all that the process may use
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
  const char *weights; // for a format that keeps them apart; NULL for its default, such as NAME.caffemodel
  // A model that comes with no weights gets seeded random ones, which serve for timing. Else it is refused.
  bool allow_random_weights;
  hd_engine engine; // for the layers that no rule gives one
  // Asked about ten times a second while the model loads, compiles or runs a Loop: by the caller's thread,
  // and with several devices or a stream by theirs too. If it returns true, the call fails with HD_CANCELLED
  // once the kernels that are being compiled are done. The model stays usable.
  bool (*should_stop)(void *state);
  void *stop_state;
  // For a caller that keeps no program from one hd_model_compile to the next. If it is not 0, that call
  // discards the least recently used programs beyond this many, and more while their own constants take much
  // memory.
  int max_programs;
  // Outputs that feed inputs on the next run: "auto", or pairs such as "h=hn,past.*=present.*". docs/state.md
  // has the rest.
  const char *state;
  // Each shape gets a plan of its own, unless it lies in a declared range. By default, an axis that changes
  // gets a range: see docs/sizes.md.
  bool exact_shapes;
  // The caller reads hd_program_result wherever outputs are dynamic. Inputs whose values decide a shape, and
  // keep changing, may then share one such plan: see docs/dynamic.md. It has no effect on CUDA or on several
  // devices.
  bool takes_dynamic_outputs;
} hd_model_options;

// `options` may be NULL, and need not outlive the call.
hd_status hd_model_load(const char *path, const hd_model_options *options, hd_model **out_model);
// Destroys its programs too. Tolerates NULL.
void hd_model_destroy(hd_model *model);

// NULL unless the file is a bundle. Such a model runs what was exported, and cannot be shown, tuned or
// verified.
const hd_bundle *hd_model_bundle(const hd_model *model);
bool hd_model_has_random_weights(const hd_model *model);

// These pointers live as long as the model; an index out of range gives NULL.
const hd_device_info *hd_model_device(const hd_model *model);
int hd_model_input_count(const hd_model *model);
int hd_model_output_count(const hd_model *model);
const hd_tensor_info *hd_model_input(const hd_model *model, int index);
const hd_tensor_info *hd_model_output(const hd_model *model, int index);

// The extents that an input may have. An axis whose `most` is -1 is left open, as is all of a range of rank
// 0.
typedef struct hd_shape_range {
  hd_shape least, most;
} hd_shape_range;

// Declares a range for each input, so that one plan serves all the inputs that lie in them. It is compiled
// when the first of those comes, and shown or exported for any of them. An open axis takes the range of a
// declared one that has its symbol. Call it again for more plans: the smallest that fits is used.
hd_status hd_model_declare_ranges(hd_model *model, const hd_shape_range *ranges, int input_count);

// Gives the program for these inputs, one for each of the model's and in its order. An input's `data` may be
// NULL unless its values decide a shape. The model owns and keeps its programs, so asking again for the same
// inputs gives the same one at once, and calling this before every run is right and cheap.
// Programs share their weights, and those whose sizes lie in one range share a plan, which lasts as long as
// the model. One that has not run for long may give up its kernels and working memory, and
// then takes them again in its next run.
hd_status hd_model_compile(hd_model *model, const hd_tensor *inputs, int input_count,
                           hd_program **out_program);
// The program for these inputs if the model has it already, or else NULL. It never compiles.
hd_program *hd_model_find_program(const hd_model *model, const hd_tensor *inputs, int input_count);
// Whether a plan that is loaded for a range serves these inputs, so that hd_model_compile takes microseconds.
bool hd_model_has_range_for(const hd_model *model, const hd_tensor *inputs, int input_count);
// hd_program_wait, for each of the model's programs.
hd_status hd_model_wait(hd_model *model);
// Destroys one of the model's programs early, to free its memory.
void hd_model_discard(hd_model *model, hd_program *program);

// For a model that was loaded with state, or a bundle that was exported so.
hd_status hd_model_session(hd_model *model, hd_session **out_session);

// What the latest hd_model_compile or hd_model_show has to tell the user that is no error, such as a tuned
// record that did not match: lines that each end in a newline, or "". Valid until the next such call. On
// several devices a run is such a call too, and tells of a device that failed.
const char *hd_model_notes(const hd_model *model);

// Nothing that is written for a model replaces a file that it was loaded from: the model, its weights, and
// its op and schedule files. This adds another, such as the file that an input came from.
hd_status hd_model_protect_file(hd_model *model, const char *path);
// Fails if `path` is one of those files, under whatever link or spelling.
hd_status hd_model_check_output(const hd_model *model, const char *path);

// ---- Seeing what the compiler does ----

typedef enum hd_show_view {
  HD_SHOW_GRAPH,
  HD_SHOW_LOOPS,
  HD_SHOW_SOURCE,
  HD_SHOW_SCHEDULE,
  HD_SHOW_PASSES
} hd_show_view;

typedef struct hd_show_options {
  size_t struct_size;
  hd_show_view view;
  const char *layer;  // NULL for all
  const char *target; // "cpu", "cuda[:sm_NN]" or "opencl", present or not; NULL for the model's device
  const char *after;  // with HD_SHOW_PASSES: the pass whose output is wanted; NULL for a list of them
} hd_show_options;

// `inputs` are as for hd_model_compile. The caller frees the text with free().
hd_status hd_model_show(hd_model *model, const hd_tensor *inputs, int input_count,
                        const hd_show_options *options, char **out_text);

// ---- Tuning. docs/tuning.md describes it. ----

typedef struct hd_tune_progress {
  const char *phase;  // "searching" or the like
  const char *kernel; // the layer being worked on, or NULL
  const char *event;  // what the user should be told once, such as a candidate that crashed; else NULL
  int trials;
  double default_ms, best_ms; // of the whole network; 0 until it has been timed
  double seconds_left;
} hd_tune_progress;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct hd_tune_options {
  size_t struct_size;
  double budget_seconds;
  const char *output;     // a schedule file. If it exists, tuning goes on from its records.
  int shard, shard_count; // tunes one part of the kernels, counted from 0
  int jobs;               // processes that compile; 0 for one a core
  bool own_rules_only;    // where one of the user's rules fits, the built-in ones are not tried
  // Candidates run in other processes. This is the command, ending in NULL, of a program of the same build
  // that calls hd_tune_serve; NULL for `heddle tune-worker` on the PATH.
  const char *const *worker;
  // Called about ten times a second, from any thread, one call at a time. Returning false stops tuning, and
  // keeps what has been found.
  bool (*progress)(void *state, const hd_tune_progress *progress);
  void *progress_state;
  bool tries_cudnn; // as one more candidate for each layer that it can run
  // Unless this is 0, a plan for a range of sizes is timed and checked across it, and not at the inputs'
  // sizes alone. It is no bool, which would lie in the padding at the end of a shorter struct.
  int64_t spans_range;
} hd_tune_options;

typedef struct hd_tune_report {
  double default_ms, tuned_ms, seconds;
  int trials, recalled; // candidates timed now, and known from earlier runs
  int pruned;           // by a rule's `require`, by the device's resources, or for being slow
  int wrong, failed;    // gave other values; crashed, hung or faulted
  bool is_confirmed;    // as a whole. If not, each kernel was, and tuned_ms is an estimate.
  bool is_exhausted;    // nothing was left to try
  bool was_stopped;
  int kernel_count;
} hd_tune_report;

typedef struct hd_tune_kernel {
  const char *label, *key;     // its first layer, and what its record calls it
  int count, trials;           // how often the network has it, and its candidates that have been timed
  double default_ms, tuned_ms; // of all `count`; 0 where fusion leaves no such kernel
  bool is_tuned;
} hd_tune_kernel;

// Searches the choices that the schedules leave open, and writes the best to options->output. `inputs` are as
// for hd_model_compile; those without data get random values. Load the model again to use the result. The
// caller frees the report with free(). `out_report` may be NULL.
hd_status hd_model_tune(hd_model *model, const hd_tensor *inputs, int input_count,
                        const hd_tune_options *options, hd_tune_report **out_report);
// The slowest comes first. NULL when out of range.
const hd_tune_kernel *hd_tune_report_kernel(const hd_tune_report *report, int index);
// Makes this process a worker for the tuner that started it, which may end it at any time.
hd_status hd_tune_serve(void);

// ---- The cache ----

typedef struct hd_cache_info {
  const char *dir;
  uint64_t bytes, limit_bytes;
  int64_t plans, kernels, models; // entries of each kind
  int64_t weights;                // packed, and shared by the plans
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
