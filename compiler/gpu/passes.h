// Rewrites of loop nests that only GPUs need. Each has a file of its own.
#ifndef HEDDLE_GPU_PASSES_H
#define HEDDLE_GPU_PASSES_H

#include "compiler/lower/passes.h"

// ---- Applied to one loop, while the nest is built ----

// A loop over `var` in which `fill`, which copies from global to shared memory, runs depth - 1 iterations
// ahead of `body`, with one barrier an iteration. Copies that cannot be asynchronous wait in registers
// meanwhile. Shared memory holds as many copies as hd_pipeline_copies says. The loop ends early where
// `goes_on` fails.
hd_stmt hd_pipeline(hd_context *cx, const hd_target *target, hd_expr var, hd_expr goes_on, int depth,
                    hd_stmt fill, hd_stmt body);
int hd_pipeline_copies(const hd_target *target, int depth);

// If `s` ends by waiting for asynchronous instructions, returns it without that wait, which goes to
// `out_await`.
hd_stmt hd_without_await(hd_context *cx, hd_stmt s, hd_stmt *out_await);
// That wait, but for the latest group.
hd_stmt hd_lenient_await(hd_context *cx);

// ---- Applied to the whole nest ----

// Moves the loads of a run of global stores ahead of them all:
//   y[i] = x[i]; y[j] = x[j]   =>   a[0] = x[i]; b[0] = x[j]; y[i] = a[0]; y[j] = b[0]
hd_stmt hd_read_ahead(hd_context *cx, hd_stmt s);

// Moves the global loads of the stores after a streamed loop ahead of it, as many as fit `registers`.
hd_stmt hd_read_first(hd_context *cx, hd_stmt s, int64_t registers);

// Permutes the 16-byte pieces of each row of a swizzled array by the row's number, as Hopper's instructions
// expect. The same piece of eight neighbouring rows then lies in eight different groups of banks.
hd_stmt hd_swizzle_arrays(hd_context *cx, hd_stmt s);

// Puts a fence before every barrier, if a product reads shared memory late.
hd_stmt hd_fence_barriers(hd_context *cx, hd_stmt s);

#endif
