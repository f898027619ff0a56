// The reference interpreter: evaluates definitions, with floats in double and integers exact.
// It also folds constants and packs weights. It shares no code with lowering.
#ifndef HEDDLE_IR_INTERPRET_H
#define HEDDLE_IR_INTERPRET_H

#include "compiler/ir/func.h"

// Writes every element of `func` to `out`, dense and in its type. Each INPUT that it reads must have `data`.
void hd_interpret(hd_context *cx, hd_func *func, void *out);
// Likewise, for a constant of a model. A few nodes can define one that would take days, which is refused.
void hd_interpret_constant(hd_context *cx, hd_func *func, void *out);

#endif
