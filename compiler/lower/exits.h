// Ends a loop over steps as soon as no later step can change anything. That is so when the `while` of ordered
// updates fails, or when a reduction passes a limit that it reads from a tensor:
//
//   for k in 0..1000                         for k in 0..1000 while k < n[0]
//     acc += k < n[0] ? x[k] : 0      ->       acc += k < n[0] ? x[k] : 0
#ifndef HEDDLE_LOWER_EXITS_H
#define HEDDLE_LOWER_EXITS_H

#include "compiler/lower/nest.h"

// `loop` is what was built for the frame's loop at `depth`.
hd_stmt hd_with_exit(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt loop);

// The `steps` of a frame. If a block's threads read there what one of them updates, they first wait for the
// stage's starting values.
hd_stmt hd_with_exchange(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_stmt steps);

// Raises if the frame reads a stage that is being updated, but is not computed anew at each step of that.
void hd_check_step_reads(hd_context *cx, const hd_kernel *kernel, const hd_frame *frame);

#endif
