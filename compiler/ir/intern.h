// Private to compiler/ir: making nodes without simplifying them, and the simplifier's parts.
#ifndef HEDDLE_IR_INTERN_H
#define HEDDLE_IR_INTERN_H

#include "compiler/ir/expr.h"

// The one node equal to `node`, of which the kind, type, operands, coefficients and payload are read.
hd_expr hd_intern(hd_context *cx, struct hd_expr_node node);
hd_expr hd_intern_operator(hd_context *cx, hd_expr_kind kind, hd_dtype type, const hd_expr *args, int count);

struct hd_expr_node *hd_new_var(hd_context *cx, const char *name, int64_t lo, int64_t hi);

// An index that has one possible value as that constant; anything else as it is.
hd_expr hd_settle(hd_context *cx, hd_expr e);

// index < 0
hd_expr hd_is_negative(hd_context *cx, hd_expr index);
// A binary operator on indices.
hd_expr hd_index_binary(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b);

// The same for a MUL, DIV or MOD whose second operand is a live size. It is in live_index.c.
hd_expr hd_live_binary(hd_context *cx, hd_expr_kind kind, hd_expr index, hd_expr size);
// hd_ravel and hd_unravel, where an extent after the first is live.
hd_expr hd_live_ravel(hd_context *cx, const hd_expr *indices, const int64_t *extents, int count);
void hd_live_unravel(hd_context *cx, hd_expr position, const int64_t *extents, int count,
                     hd_expr *out_indices);

// AND or OR of any number of operands.
hd_expr hd_logic(hd_context *cx, hd_expr_kind kind, const hd_expr *args, int count);

#endif
