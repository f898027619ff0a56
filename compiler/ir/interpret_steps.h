// Ordered updates that have a `while`, one point and one step at a time.
#ifndef HEDDLE_IR_INTERPRET_STEPS_H
#define HEDDLE_IR_INTERPRET_STEPS_H

#include "compiler/ir/interpret_tape.h"

// A func, and its definition with other funcs inlined.
typedef struct {
  const hd_func *self, *flat;
} hd_flat_func;

// Carries out the assignments of `updated` on `values`, which are its entry in `elements`. `within` lists the
// funcs that are within it, producers first.
void hd_run_steps(hd_context *cx, hd_flat_func updated, const hd_flat_func *within, int count,
                  hd_map *elements, hd_scalar *values);

#endif
