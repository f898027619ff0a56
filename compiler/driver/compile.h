// The way from a graph to a plan.
#ifndef HEDDLE_DRIVER_COMPILE_H
#define HEDDLE_DRIVER_COMPILE_H

#include "compiler/base/text.h"
#include "compiler/graph/graph.h"
#include "compiler/lower/lower.h"
#include "runtime/device.h"
#include "runtime/plan.h"

// Keeps compiled kernels between compilations. A key is hexadecimal, and covers all that decides the code.
// Both functions may be called from several threads at once, and neither can fail.
typedef struct {
  // Gives code that the caller frees with free(), or false.
  bool (*get)(void *state, const char *key, void **out_code, size_t *out_size);
  void (*put)(void *state, const char *key, const void *code, size_t size);
  void *state;
} hd_kernel_store;

typedef struct {
  hd_target target;
  hd_precision precision;
  const hd_source *schedules; // the user's, in order of precedence
  int schedule_count;
  const hd_kernel_store *store; // may be NULL
  // May be NULL. Called from any thread, one call at a time; `phase` is "compiling kernels" or the like.
  void (*progress)(void *state, const char *phase, int done, int total);
  void *progress_state;
  hd_text *notes; // gets a line for each thing that the user should know and that is no error; may be NULL
  bool keeps_programs_apart;  // each OpenCL kernel is a program of its own, which its driver can cache
  bool shares_constants;      // they get keys, by which the model's other plans and the cache know them
  struct hd_engines *engines; // NULL for a plan that must not call cuDNN
} hd_compile_settings;

// Writes a weight; hd_interpret as a rule.
typedef void hd_weight_filler(hd_context *cx, hd_func *contents, void *out);

// A plan whose constants are not packed yet. All but the image lives as long as the context.
typedef struct {
  hd_plan_image image;  // the caller's to destroy
  int kernels_compiled; // those that the store did not have
  hd_func **contents;   // of each of the plan's buffers
  int buffer_count;
  hd_weight_filler *fill;
  const hd_compile_settings *settings;
} hd_compiled;

// Writes the bytes of one of its buffers.
void hd_pack_constant(hd_context *cx, const hd_compiled *compiled, uint32_t index, void *out);

// Both functions rewrite the graph as they go, so a graph serves one call.
hd_compiled hd_compile_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings);

typedef struct {
  hd_launches launches;
  HD_VECTOR(hd_plan_tensor) inputs, outputs;
  hd_state_links states;
  hd_weight_filler *fill;
  bool reports_faults;   // else a wrong index or count goes unseen, as suits inputs that were made up
  bool shares_constants; // as in the settings. `fill` must then give their true values.
  // The network whose branches and loops the plan follows. With NULL, every launch runs once, in order.
  struct hd_network *flow;
} hd_plan_parts;

// The last step of hd_compile_graph, for launches that were lowered some other way.
hd_compiled hd_assemble_plan(hd_context *cx, const hd_plan_parts *parts, const hd_compile_settings *settings);
// Loads a plan into a program that lasts as long as `cx`.
hd_program *hd_load_in_context(hd_context *cx, hd_device *device, hd_compiled compiled);
// Adds the graph's inputs and outputs.
void hd_add_ports(hd_context *cx, const hd_graph *graph, hd_plan_parts *parts);

typedef enum { HD_VIEW_LOOPS, HD_VIEW_SOURCE } hd_view;

// The loop nests or generated source of every kernel; with `layer`, of those that compute that layer.
const char *hd_describe_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                              hd_view view, const char *layer);

#endif
