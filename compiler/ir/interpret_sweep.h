// Visiting every point of one func, a row at a time and on all threads.
#ifndef HEDDLE_IR_INTERPRET_SWEEP_H
#define HEDDLE_IR_INTERPRET_SWEEP_H

#include "compiler/ir/interpret_tape.h"

// Writes the elements of `func`, which is not empty, to `out` as `type`. `elements` maps all that it calls to
// their hd_elements. Of an ORDERED func, this gives the first values.
void hd_sweep_body(hd_context *cx, const hd_func *func, const hd_map *elements, hd_dtype type, void *out);

// Carries out the assignments of `func` on `values`. They read those as `self`, which `elements` must hold.
void hd_sweep_assignments(hd_context *cx, const hd_func *func, const hd_func *self, const hd_map *elements,
                          hd_scalar *values);

// A declared reduction, with `self` as above. `values` has all elements of one member, then of the next.
void hd_sweep_tuples(hd_context *cx, const hd_func *func, hd_func *self, const hd_map *elements,
                     hd_scalar *values);

#endif
