// Rewrites of loop nests. Each has a file of its own.
#ifndef HEDDLE_LOWER_PASSES_H
#define HEDDLE_LOWER_PASSES_H

#include "compiler/ir/stmt.h"

// ---- Applied to one loop, while the nest is built ----

// Splits the range of `var` so that its middle part needs none of the tests that depend on it:
//   for i in 0..9 { y[i] = x[i - 1 if 1 <= i] }   =>   y[0] = 0; for i in 1..9 { y[i] = x[i - 1] }
// The first gives loops. The second gives branches, for a variable that is bound already.
hd_stmt hd_partition_serial(hd_context *cx, hd_expr var, hd_stmt body);
hd_stmt hd_partition_cases(hd_context *cx, hd_expr var, hd_stmt body);

// Adds to `body` hints for what it will read of `array` once `ahead` has moved the `fixed` variables on.
// Those for a long run are spread through its inner loops.
hd_stmt hd_prefetch_reads(hd_context *cx, hd_stmt body, hd_array *array, hd_map *fixed, hd_rewriter *ahead);

// ---- Applied to the whole nest ----

// Removes the stores of an update in place that would change nothing:
//   y[i] = y[i]; y[j] = select(c, a, y[j])   =>   y[j if c] = a
hd_stmt hd_drop_self_copies(hd_context *cx, hd_stmt s);

// Moves each vectorized loop onto the stores inside it, and gives the arrays there an element for each lane:
//   vectorized l { private s[1]; for k { s[0] = s[0] + x[k + l] } }
//   =>   private s[8]; for k { vector l: s[l] = s[l] + x[k + l] }
hd_stmt hd_vectorize_loops(hd_context *cx, hd_stmt s);

// Writes out each iteration of the unrolled loops.
hd_stmt hd_unroll_loops(hd_context *cx, hd_stmt s);

// Replaces reads of a table of floats at constant places by its entries, so that zeros and ones simplify.
hd_stmt hd_fold_tables(hd_context *cx, hd_stmt s);

// a * b + c  =>  fma(a, b, c), for floats that were read from memory. Arithmetic on positions is left as
// written, since a different rounding there can pick another element. So is rounded(a * b) + c, and that mark
// stays wherever a back end's compiler might still meet a sum with it.
hd_stmt hd_contract_products(hd_context *cx, hd_stmt s);

// Puts a barrier between shared arrays that live one after the other, so that they can lie in one place.
hd_stmt hd_separate_shared_arrays(hd_context *cx, hd_stmt s);

// Gives shared and scratch arrays their offsets, as on a stack, and the routine its totals.
void hd_place_local_arrays(hd_context *cx, hd_routine *routine);

// Removes stores to private elements that nothing needs, such as the rows of a tile past a tensor's end.
hd_stmt hd_drop_dead_stores(hd_context *cx, hd_stmt s);

#endif
