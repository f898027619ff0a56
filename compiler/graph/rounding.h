// A node's result has the node's type, even where it is never stored. Folding and fusion join nodes into one
// expression, in which the interpreter would keep a double's digits, and a device those of a whole product:
//
//   floor(mul(10, 0.7))    is 7 in f32, and 6 in double
//   sub(a, mul(b, b))      is 0 where a = mul(b, b), and may be negative as one FMA
#ifndef HEDDLE_GRAPH_ROUNDING_H
#define HEDDLE_GRAPH_ROUNDING_H

#include "compiler/lang/op.h"

// For the interpreter: a func with the values of `result`, one of a folded node's, as they would be stored.
hd_func *hd_rounded_constant(hd_context *cx, const hd_instance *instance, hd_func *result);
// For a kernel: marks the operation that ends `result`, so that no sum in a later node fuses with it.
void hd_mark_rounding(hd_context *cx, const hd_instance *instance, hd_func *result);

#endif
