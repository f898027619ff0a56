// The outputs that a program holds: those whose shapes only a run tells, and those for which the caller gives
// no buffers.
#ifndef HEDDLE_RUNTIME_RESULTS_H
#define HEDDLE_RUNTIME_RESULTS_H

#include "runtime/program.h"

// Start with all zero.
typedef struct {
  uint32_t count;
  hd_buffer *buffers; // with room for the capacities, of which a run touches only the live part
  void **replaced;    // NULL, or an earlier buffer that this run takes an input from
  hd_tensor *tensors;
} hd_results;

// Marks the outputs as dynamic, if the plan's are.
void hd_results_describe(const hd_live *live, hd_tensor_info *outputs);
// Before a run: makes the buffers ready for the sizes that `live` has so far.
hd_status hd_results_begin(hd_results *results, const hd_live *live, const hd_ports *ports);
// After it, when `live` has all sizes: fills in the tensors.
void hd_results_end(hd_results *results, const hd_live *live);
// In place of those two, for outputs whose shapes are known.
hd_status hd_results_hold(hd_results *results, const hd_program_outline *outline, const hd_tensor *inputs);
void hd_results_destroy(hd_results *results);

#endif
