// Private to compiler/ir: making nodes without simplifying them, and the simplifier's parts.
#ifndef HEDDLE_IR_INTERN_H
#define HEDDLE_IR_INTERN_H

#include "compiler/ir/expr.h"

// The one node equal to `node`, of which the kind, type, operands, coefficients and payload are read.
hd_expr hd_intern(hd_context *cx, struct hd_expr_node node);
hd_expr hd_intern_operator(hd_context *cx, hd_expr_kind kind, hd_dtype type, const hd_expr *args, int count);

// An index that has one possible value as that constant; anything else as it is.
hd_expr hd_settle(hd_context *cx, hd_expr e);

// index < 0
hd_expr hd_is_negative(hd_context *cx, hd_expr index);
// A binary operator on indices.
hd_expr hd_index_binary(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b);

// AND or OR of any number of operands.
hd_expr hd_logic(hd_context *cx, hd_expr_kind kind, const hd_expr *args, int count);

#endif
