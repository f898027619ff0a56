// The interpreter's loops over rows of values. A row has room for its padding, and no result overlaps an
// operand. Lanes past a func's end hold any value, so nothing here may fault or overflow on one.
#ifndef HEDDLE_IR_INTERPRET_ROW_H
#define HEDDLE_IR_INTERPRET_ROW_H

#include "compiler/ir/scalar.h"

// A func's elements in memory. Those that the interpreter computes are kept as f64 or i64.
typedef struct {
  const void *data;
  hd_dtype type;
  int64_t count;
} hd_elements;

// Rows are padded to a multiple of this, which lets the C compiler vectorise loops over them with no tail.
enum { HD_LANES = 4 };

typedef const hd_scalar *restrict hd_row;

void hd_row_fill(hd_scalar *restrict out, hd_scalar value, int count);
// a + factor * b, for indices.
void hd_row_add_scaled(hd_scalar *restrict out, hd_row a, uint64_t factor, hd_row b, int count);
// For indices in [0, HD_ROW_DIVIDEND_LIMIT), and a divisor above 1.
void hd_row_divide(hd_scalar *restrict out, hd_row a, int64_t divisor, bool wants_remainder, int count);
#define HD_ROW_DIVIDEND_LIMIT (INT64_C(1) << 48)
void hd_row_select(hd_scalar *restrict out, hd_row condition, hd_row yes, hd_row no, int count);
// Any operator but SELECT.
void hd_row_apply(hd_expr_kind kind, hd_dtype type, hd_scalar *out, const hd_scalar *const *operands,
                  int count);
void hd_row_cast(hd_dtype to, hd_dtype from, hd_scalar *restrict out, hd_row a, int count);

// source[base + offsets]. A position outside the source, which is not empty, reads its first element.
void hd_row_gather(const hd_elements *source, uint64_t base, hd_row offsets, hd_scalar *restrict out,
                   int count);
// Writes elements [at, at + count) of a dense array.
void hd_row_store(hd_dtype type, void *array, int64_t at, const hd_scalar *values, int64_t count);

#endif
