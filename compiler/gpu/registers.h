// Dividing a multiprocessor's registers between blocks, and between a block's readers and its loader.
#ifndef HEDDLE_GPU_REGISTERS_H
#define HEDDLE_GPU_REGISTERS_H

#include "compiler/ir/stmt.h"

typedef struct {
  int64_t sums;   // the registers that a thread's instructions accumulate in,
  int64_t widest; // and the most of those that one has
} hd_register_needs;

hd_register_needs hd_register_needs_of(hd_context *cx, hd_stmt s);

typedef struct {
  int64_t blocks, loader_threads;
  int64_t registers, loader_registers; // for each thread; the latter is 0 where all have the same
} hd_register_budget;

// As many blocks share a multiprocessor as fit, so that one computes while another stores. `routine` has its
// shared memory placed, and no loader yet.
hd_register_budget hd_budget_registers(hd_register_needs needs, const hd_target *target,
                                       const hd_routine *routine);

// Those that a reader can spare.
int64_t hd_idle_registers(hd_register_needs needs, hd_register_budget budget);

#endif
