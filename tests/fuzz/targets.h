// One function for each parser, which libFuzzer drives and tests/unit/fuzz_inputs.c replays.
//
// A target may refuse its input in any way but HD_INTERNAL, which stands for a fault of ours. What it
// accepts, it takes some way further, to where a parser's oversights would show.
#ifndef HEDDLE_FUZZ_TARGETS_H
#define HEDDLE_FUZZ_TARGETS_H

#include "compiler/driver/compile.h"

// `bytes` is followed by a NUL.
typedef struct {
  const char *bytes;
  size_t size;
} fuzz_input;

typedef struct {
  const char *name; // also that of its folder in inputs/
  void (*run)(hd_context *cx, fuzz_input input);
} fuzz_target;

// Ends with a NULL name.
extern const fuzz_target fuzz_targets[];

// What the target raised, if anything.
hd_status fuzz_run(const fuzz_target *target, const void *bytes, size_t size);

// ---- For the targets ----

// The built-in ops, parsed once.
const hd_library *fuzz_library(void);
// Lowers the graph for a kind of device that the input picks. `schedule` may be NULL.
void fuzz_lower(hd_context *cx, hd_graph *graph, const hd_source *schedule, fuzz_input input);
// Lowering costs a hundred times what parsing does, so most inputs go without.
bool fuzz_goes_deep(fuzz_input input);

void fuzz_op(hd_context *cx, fuzz_input input);
void fuzz_schedule(hd_context *cx, fuzz_input input);
void fuzz_opencv(hd_context *cx, fuzz_input input);
void fuzz_onnx(hd_context *cx, fuzz_input input);
void fuzz_prototxt(hd_context *cx, fuzz_input input);
void fuzz_caffemodel(hd_context *cx, fuzz_input input);
void fuzz_keras(hd_context *cx, fuzz_input input);
void fuzz_net(hd_context *cx, fuzz_input input);
void fuzz_text_weights(hd_context *cx, fuzz_input input);
void fuzz_safetensors(hd_context *cx, fuzz_input input);
void fuzz_bundle(hd_context *cx, fuzz_input input);
void fuzz_npy(hd_context *cx, fuzz_input input);
void fuzz_idx(hd_context *cx, fuzz_input input);

#endif
