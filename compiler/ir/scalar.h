// What operators compute on single values. Constant folding and the interpreter agree through this.
#ifndef HEDDLE_IR_SCALAR_H
#define HEDDLE_IR_SCALAR_H

#include "compiler/ir/expr.h"

// `real` for a float type, else `integer`, sign- or zero-extended.
typedef union {
  int64_t integer;
  double real;
} hd_scalar;

// An operator of HD_OPERATORS other than SELECT, on operands of `type`. Floats are not rounded to the type.
hd_scalar hd_scalar_apply(hd_expr_kind kind, hd_dtype type, const hd_scalar *operands);
// Rounds to the target type.
hd_scalar hd_scalar_cast(hd_dtype to, hd_dtype from, hd_scalar value);

// Element `at` of a dense array, which need not be aligned. Writing rounds to the type.
hd_scalar hd_scalar_read(hd_dtype type, const void *array, int64_t at);
void hd_scalar_write(hd_dtype type, void *array, int64_t at, hd_scalar value);

int64_t hd_floor_divide(int64_t a, int64_t b);
int64_t hd_floor_remainder(int64_t a, int64_t b);
int64_t hd_ceil_divide(int64_t a, int64_t b);
int64_t hd_gcd(int64_t a, int64_t b);

#endif
