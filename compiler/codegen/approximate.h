// Cheaper forms of some f32 functions, for values that end in 16 bits:
//
//   y = f16(x / (1 + exp(-x)))   =>   y = f16(x * reciprocal(1 + exp2(x * -1.442695)))
//
// They serve exp(x), 1 / x, a / (1 + exp(x)), 1 + tanh(x) and 1 + erf(x), also in the formulas of the gates.
// The last is within 2^-14 of its value or 2^-24, and the others within 2^-16 of theirs. Numbers below 2^-126
// count as 0.
#ifndef HEDDLE_CODEGEN_APPROXIMATE_H
#define HEDDLE_CODEGEN_APPROXIMATE_H

#include "compiler/ir/stmt.h"

// Leaves alone whatever reaches a wider result, or decides a comparison, an integer, a rounding or an angle.
hd_stmt hd_approximate(hd_context *cx, hd_stmt s);

#endif
