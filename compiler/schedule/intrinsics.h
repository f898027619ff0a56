// The matrix instructions that `tensorize` can name.
//
// Each equals, for every thread of its scope, this nest over the thread's own elements:
//
//   for k < depth, m < 2, n < 2:  acc[m, n] += f32(a[m, k]) * f32(b[n, k])
//
// provided that threads share their operands as the hardware does. Number a warp's threads 4 * group +
// member: then the four members of a group read the same `a`, and the eight groups read the same `b`. A scope
// of several warps shares `b` too. Longer loops take more instructions, or a wider one.
#ifndef HEDDLE_SCHEDULE_INTRINSICS_H
#define HEDDLE_SCHEDULE_INTRINSICS_H

#include "compiler/base/context.h"

typedef struct hd_intrinsic {
  const char *name;
  int least_sm, most_sm;
  int threads; // its scope
  int depth;
  bool is_tf32; // it takes f32 operands and keeps ten bits of their fractions; else it takes f16 or bf16
  // Operands are in shared memory. They are loaded into registers first, or read in place from a swizzled
  // tile.
  bool reads_in_place;
  const char *opcode; // $0 is the operands' type, and $1 the width of the tile
  // For an asynchronous one: what goes before and after a group of them, and how to wait for all groups or
  // for all but the last. Writes to its operands need `fence` before the barrier that publishes them.
  const char *begin, *commit, *wait, *wait_but_one, *fence;
} hd_intrinsic;

// Raises unless the target has it.
const hd_intrinsic *hd_intrinsic_find(hd_context *cx, const char *name, const hd_target *target,
                                      hd_location where);

#endif
