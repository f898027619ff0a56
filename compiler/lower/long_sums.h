// A float that takes a million terms one by one loses half of its digits. So a long sum goes in blocks, and a
// second array holds the total of the blocks so far, whatever the schedule:
//
//   s = 0                                s = total = 0
//   for k in 0..2^20 { s += x[k] }  =>   for b in 0..2^12 {
//                                          for k in 0..2^8 { s += x[2^8 * b + k] }
//                                          next = total + s; s = (total - next) + s; total = next
//                                        }
//                                        s += total
//
// What the total could not take starts the next block, as in Kahan's sum. So the error is one block's.
//
// A declared reduction that adds floats has no such remainder. It combines every 2^8 blocks into a further
// total, and so on, so its error is one block's for each level.
#ifndef HEDDLE_LOWER_LONG_SUMS_H
#define HEDDLE_LOWER_LONG_SUMS_H

#include "compiler/lower/nest.h"

// For the loop at `depth` of a frame, whose iteration is `*body`. If that loop is the one to cut into blocks,
// this returns the loops that replace it, or where it must stay whole, adds the end of a block to `*body`.
// NULL unless it is replaced.
hd_stmt hd_sum_in_blocks(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt *body);
// `steps`, which are all of the frame's, between the start and the end of the totals that they use.
hd_stmt hd_with_block_totals(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_stmt steps);

#endif
