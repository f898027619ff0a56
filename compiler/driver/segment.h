// One link in a dynamic model's chain: a static plan, the host steps that follow it, and what is left to do.
#ifndef HEDDLE_DRIVER_SEGMENT_H
#define HEDDLE_DRIVER_SEGMENT_H

#include "compiler/driver/host_tensor.h"
#include "compiler/driver/model.h"
#include "compiler/import/host.h"

// What a segment was specialised to, of one input.
typedef struct {
  enum { HD_NEEDS_NOTHING, HD_NEEDS_SHAPE, HD_NEEDS_VALUES } kind;
  hd_tensor tensor;
} hd_need;

// A run keeps every tensor in a numbered slot. The inputs have the first.
typedef HD_VECTOR(int) hd_slot_numbers;

typedef struct {
  hd_host_op op;
  const char *subject;
  hd_slot_numbers inputs, results;
} hd_segment_step;

typedef struct {
  int slot;
  hd_host_tensor value;
} hd_segment_constant;

typedef struct {
  hd_context *cx;     // owns this struct and all below. Nothing here points into the parsed model.
  hd_digest position; // of the rest that it resumes; zero for the first segment
  HD_VECTOR(hd_need) needs;
  int slot_count;
  HD_VECTOR(hd_segment_constant) constants;
  hd_program *program; // NULL if it has nothing to compute
  hd_slot_numbers program_inputs, program_outputs;
  HD_VECTOR(hd_segment_step) steps;
  hd_slot_numbers handed;
  hd_rest rest;
  hd_digest next; // the position of the segments that may follow
  int kernels_compiled;
  bool from_cache;
} hd_segment;

// Compiles `graph`, which was specialised to `given`, or finds its plan in the cache. `notes` may be NULL.
hd_segment *hd_segment_create(hd_context *cx, hd_model *model, hd_digest position, hd_graph *graph,
                              const hd_given_input *given, hd_text *notes);
// Tolerates NULL.
void hd_segment_destroy(hd_segment *segment);

bool hd_segment_accepts(const hd_segment *segment, hd_digest position, const hd_host_tensor *inputs);
// Those of its program, then one for each step.
int hd_segment_launch_count(const hd_segment *segment);
// Fills the slots that follow the inputs, which the caller releases, even after an error. With `out_ms`, it
// adds the time of each launch there.
void hd_segment_run(hd_context *cx, const hd_segment *segment, hd_host_tensor *slots, double *out_ms);

#endif
