// Sums in which some terms have an absent factor, such as the taps that pad a filter to a whole number of
// runs. That factor is 0 in memory, so the term vanishes by itself unless the other is infinite or NaN.
//
// Where terms are absent in whole runs of steps, a branch skips each run. Where not, each step has a test.
// But tensor cores cannot leave a term out, and so many tests would slow a GPU's threads. These take all of
// the terms, and only a thread that has met such a factor does its sums again, one term at a time:
//
//   for k { for m, n { s[m, n] += a[m, k] * b[k, n] } }
//   if s[0, 0] + s[1, 0] is not finite {
//     for m, n { s[m, n] = the sum over k, where b[k, n] is present, of a[m, k] * b[k, n] }
//   }
#ifndef HEDDLE_LOWER_ABSENT_TERMS_H
#define HEDDLE_LOWER_ABSENT_TERMS_H

#include "compiler/lower/nest.h"

// `body`, which lies inside the frame's loop at `depth`, in a branch if that is the place for one.
hd_stmt hd_skip_absent_run(hd_context *cx, const hd_frame *frame, int depth, hd_stmt body);
// What each step must test.
hd_expr hd_test_of_presence(hd_context *cx, const hd_nester *nester, const hd_frame *frame);
// What follows the frame's steps.
hd_stmt hd_redo_sums(hd_context *cx, hd_nester *nester, const hd_frame *frame);

#endif
