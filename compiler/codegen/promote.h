// Keeping a loop's running sums in a private array, which a C compiler holds in registers. LLVM does this for
// itself, but GCC goes on storing them.
//
//   for k                                 tile[lane] = acc[i + lane]
//     acc[i + lane] += a[k] * b[k]   =>   for k
//                                           tile[lane] += a[k] * b[k]
//                                         acc[i + lane] = tile[lane]
#ifndef HEDDLE_CODEGEN_PROMOTE_H
#define HEDDLE_CODEGEN_PROMOTE_H

#include "compiler/ir/stmt.h"

// For code that one thread runs.
hd_stmt hd_promote_sums(hd_context *cx, hd_stmt s);

#endif
