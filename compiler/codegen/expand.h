// Operations that a device may lack, written with those that every device has. None of them branches, so
// they serve for vectors too.
#ifndef HEDDLE_CODEGEN_EXPAND_H
#define HEDDLE_CODEGEN_EXPAND_H

#include "compiler/ir/expr.h"

// The coefficients go from the lowest power up.
hd_expr hd_polynomial(hd_context *cx, hd_expr x, const double *coefficients, int count);

// f32 functions, within 3 units in the last place with or without a fused multiply-add, and with C's results
// at zeros, infinities and NaN.
hd_expr hd_expand_exp(hd_context *cx, hd_expr x);
hd_expr hd_expand_log(hd_context *cx, hd_expr x);
hd_expr hd_expand_expm1(hd_context *cx, hd_expr x);
hd_expr hd_expand_log1p(hd_context *cx, hd_expr x);
hd_expr hd_expand_tanh(hd_context *cx, hd_expr x);
hd_expr hd_expand_erf(hd_context *cx, hd_expr x);
hd_expr hd_expand_pow(hd_context *cx, hd_expr x, hd_expr y);
// A cheaper exp for x from -87 to 89. It overflows a little early, at 88.4.
hd_expr hd_expand_moderate_exp(hd_context *cx, hd_expr x);

// f16 or bf16 to f32, and back, with ties to even.
hd_expr hd_expand_widening(hd_context *cx, hd_expr half);
hd_expr hd_expand_narrowing(hd_context *cx, hd_dtype type, hd_expr x);
// f64 to f32, with an inexact result made odd. Rounding that to 16 bits equals rounding `x` directly.
hd_expr hd_expand_round_to_odd(hd_context *cx, hd_expr x);

#endif
