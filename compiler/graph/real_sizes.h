// Sizes that a model computes from other sizes with floats, as in floor(height * scale).
//
// Index arithmetic cannot follow those, so each becomes a variable of its own, which the runtime computes
// before a run. Its range comes from trying the sizes that it depends on.
#ifndef HEDDLE_GRAPH_REAL_SIZES_H
#define HEDDLE_GRAPH_REAL_SIZES_H

#include "compiler/ir/sizes.h"

// The index that a cast of such a float to an integer equals, or NULL if a plan cannot compute it.
hd_expr hd_size_from_real(hd_context *cx, hd_expr cast);

#endif
