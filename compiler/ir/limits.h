// Tests that, once they fail at a step of a loop, fail at all later steps.
#ifndef HEDDLE_IR_LIMITS_H
#define HEDDLE_IR_LIMITS_H

#include "compiler/ir/expr.h"

// Adds the tests that must all hold for `test` to hold.
void hd_list_conjuncts(hd_context *cx, hd_expr test, hd_exprs *list);
// Whether `test` says that an index which rises with `var` is below something that does not depend on it.
bool hd_is_limit_on(hd_context *cx, hd_expr test, hd_expr var);

#endif
