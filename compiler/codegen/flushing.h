// Where a CPU kernel flushes denormals to zero.
//
// A product with a denormal takes some processors a hundred times as long, and weights and activations often
// hold them. So sums of products flush, and nothing else does:
//
//   for k: acc = fma(a[k], b[k], acc)    flushes
//   y = log(acc + 1e-38)                 does not
#ifndef HEDDLE_CODEGEN_FLUSHING_H
#define HEDDLE_CODEGEN_FLUSHING_H

#include "compiler/ir/stmt.h"

// How many statements, from the first on, do nothing with floats but copy them, sum their products, and fill
// arrays that allow flushing. 0 unless the first has a product, or if they have too few products to pay for a
// change of the mode. `known` remembers statements from call to call.
int hd_flushing_run(hd_context *cx, hd_map *known, const hd_stmt *items, int count);

#endif
