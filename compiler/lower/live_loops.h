// Making the work of a launch follow its live sizes.
//
// A nest is right without any of this: its loops run to their capacities, and guards keep what lies past the
// live sizes out of every sum and every result. This only leaves out iterations and tasks that do nothing.
#ifndef HEDDLE_LOWER_LIVE_LOOPS_H
#define HEDDLE_LOWER_LIVE_LOOPS_H

#include "compiler/ir/sizes.h"
#include "compiler/lower/nest.h"

// Sets the routine's `live_tasks`, and the root's `counts_live_tasks`, if the number of its tasks varies.
void hd_count_live_tasks(hd_context *cx, const hd_target *target, hd_frame *root, hd_routine *routine);
hd_expr hd_live_task_digit(hd_context *cx, const hd_frame *root, int depth, hd_expr task);

// A test that fails only if an iteration of the frame's loop at `depth` is wholly past a live size. It is the
// same for all threads and lanes.
hd_expr hd_has_live_work(hd_context *cx, const hd_frame *frame, int depth);
// The part of that test which, once it fails, fails for all later iterations too. A pipeline can end there.
hd_expr hd_loop_goes_on(hd_context *cx, const hd_nester *nester, hd_enclosure loop);
// `body`, of that loop, under the whole test.
hd_stmt hd_skip_dead_iterations(hd_context *cx, const hd_nester *nester, const hd_frame *frame, int depth,
                                hd_stmt body);

// An iteration of a partitioned loop is a tile. Where there may be few, it pays to have shorter versions of
// it for the last. `build` makes one, in which unrolled loops stop at `nester->tail.most` points.
typedef hd_stmt hd_body_builder(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth);
hd_stmt hd_with_short_tiles(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth,
                            hd_body_builder *build);

// Where a loop's body is under a test of live sizes, the value at which the loop can end; else NULL.
// `out_body` gets what is then left of the body.
hd_expr hd_live_end(hd_context *cx, hd_stmt loop, hd_stmt *out_body);

// Whether `test` plainly holds wherever `known` does. That covers a loop's live end, given the test of a
// split that it came from.
bool hd_implies(hd_context *cx, hd_expr known, hd_expr test);

// ---- Passes ----

// Has a launch read the sizes that it uses, and leave out its tasks past the live ones.
void hd_read_sizes(hd_context *cx, const hd_target *target, hd_launch *launch);
// For joining launches: the first undoes the reads of the sizes that the host knows, and the second does
// those alone.
void hd_forget_known_sizes(hd_context *cx, hd_launch *launch);
void hd_read_known_sizes(hd_context *cx, hd_launch *launch);

// for i in 0..64 { if i < n { S } }   =>   for i in 0..min(n, 64) { S }
hd_stmt hd_bound_loops(hd_context *cx, hd_stmt s);

// The memory from which kernels read a size.
hd_memory *hd_size_word(hd_context *cx, hd_size_variable *size);

#endif
