// The verifier of loop nests: what every pass may assume of a routine, and must keep true.
#ifndef HEDDLE_LOWER_INVARIANTS_H
#define HEDDLE_LOWER_INVARIANTS_H

#include "compiler/ir/stmt.h"

// Those that hold only from some pass on.
typedef enum {
  HD_NO_VECTORIZED_LOOPS = 1,
  HD_NO_UNROLLED_LOOPS = 2,
  HD_ARRAYS_ARE_PLACED =
      4, // shared and scratch arrays are aligned, lie within their memory, and do not overlap
} hd_routine_invariants;

// Raises HD_INTERNAL, and says what is wrong, unless the `ensured` invariants hold, and these:
// - Each variable is bound around its uses, and not bound again there.
// - Each array is an argument or is allocated around its uses, in a space that the device has.
// - Indices, predicates and stored values have the right types, and no call of a func is left.
// - Only arguments that are marked as written are stored to, and none of those is a constant.
// - No loop over tasks or threads is left, since the launch's own variables stand for them.
// - No barrier is under a branch that threads may take differently.
void hd_check_routine(hd_context *cx, const hd_routine *routine, unsigned ensured);

#endif
