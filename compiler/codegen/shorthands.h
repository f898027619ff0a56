// Short ways to write formulas as expressions, for the files that expand functions.
#ifndef HEDDLE_CODEGEN_SHORTHANDS_H
#define HEDDLE_CODEGEN_SHORTHANDS_H

#include "compiler/ir/expr.h"

// `a` and a constant of its type.
static inline hd_expr with_real(hd_context *cx, hd_expr_kind kind, hd_expr a, double b) {
  return hd_binary(cx, kind, a, hd_real(cx, a->type, b));
}

static inline hd_expr with_integer(hd_context *cx, hd_expr_kind kind, hd_expr a, int64_t b) {
  return hd_binary(cx, kind, a, hd_integer(cx, a->type, b));
}

static inline hd_expr multiply(hd_context *cx, hd_expr a, hd_expr b) {
  return hd_binary(cx, HD_MUL, a, b);
}

static inline hd_expr multiply_add(hd_context *cx, hd_expr a, double b, hd_expr c) {
  return hd_fma(cx, a, hd_real(cx, a->type, b), c);
}

static inline hd_expr single(hd_context *cx, double value) {
  return hd_real(cx, HD_F32, value);
}

static inline hd_expr bits_of(hd_context *cx, hd_expr x) {
  return hd_bitcast(cx, x->type == HD_F64 ? HD_I64 : HD_I32, x);
}

// A NaN stays.
static inline hd_expr clamp(hd_context *cx, hd_expr x, double lo, double hi) {
  return with_real(cx, HD_MIN, with_real(cx, HD_MAX, x, lo), hi);
}

#endif
