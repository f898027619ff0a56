// The logistic function and the gates, which multiply x by a distribution function, written with exp.
//
// Their textbook formulas fail in the negative tail. There 1 + erf and 1 + tanh cancel, exp(-x) overflows
// before the result underflows, and the rounding error of an exponent of 100 is 100 times the result's own.
#ifndef HEDDLE_CODEGEN_GATES_H
#define HEDDLE_CODEGEN_GATES_H

#include "compiler/ir/expr.h"

bool hd_is_gate(hd_expr e); // or the logistic function

// In f32 the result is within 6 units in the last place, with or without a fused multiply-add. `has_exp` says
// that the device has a fast exp of its own.
hd_expr hd_expand_gate(hd_context *cx, hd_expr e, bool has_exp);

// The textbook formula, which is enough for a result of 16 bits.
hd_expr hd_gate_formula(hd_context *cx, hd_expr e);

#endif
