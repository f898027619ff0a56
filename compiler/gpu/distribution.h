// A stage that a block computes together, and whose elements stay in the registers of the threads that
// computed them.
//
// Its region is the block's, as a shared stage's is. Its thread loops say which thread holds an element, and
// its other loops say in which register. That serves three kinds of reader: a thread that wants its own
// elements, a reduction over neighbouring threads of a warp, and a matrix instruction's first factor.
// OpenCL has only the first.
#ifndef HEDDLE_GPU_DISTRIBUTION_H
#define HEDDLE_GPU_DISTRIBUTION_H

#include "compiler/lower/nest.h"

// Whether registers can serve `call` in `reader`. The frame has its variables, and its storage is laid out.
bool hd_registers_serve(hd_context *cx, const hd_target *target, const hd_frame *frame,
                        const hd_frame *reader, hd_expr call);

// Moves the frame's storage from shared memory to registers.
void hd_distribute(hd_frame *frame);

// As hd_storage_index, in a thread's own registers.
hd_expr hd_register_index(hd_context *cx, const hd_storage *storage, const hd_expr *positions,
                          hd_expr *out_inside);

// If the loop at `depth` steps through the threads that hold a stage, the shuffles that replace it. Else
// NULL.
hd_stmt hd_combine_threads(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth);

#endif
