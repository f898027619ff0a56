// Runs lowered CUDA routines with no GPU, matrix instructions included.
//
// A block's threads run in lock step, so missing barriers do not show. Asynchronous work takes as long as it
// may: a copy spoils its target at once and lands at its wait, and a product reads its operands at its wait.
#ifndef HEDDLE_TESTS_SIMULATOR_H
#define HEDDLE_TESTS_SIMULATOR_H

#include "compiler/ir/stmt.h"

// `arguments` has the memory of each of the routine's arguments.
void simulate_routine(hd_context *cx, const hd_routine *routine, void *const *arguments);

#endif
