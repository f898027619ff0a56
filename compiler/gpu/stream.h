// Pipelines that Hopper's copy engine fills.
//
// One thread of an extra warp, the loader, runs through the block's serial loops by itself, as far ahead as
// the ring of copies allows. Each copy has two barriers in shared memory: `full`, which the engine signals,
// and `free`, at which each reading warp arrives. So the other warps never wait for each other, and the
// loader fetches the next tile's first panels while they finish this one.
#ifndef HEDDLE_GPU_STREAM_H
#define HEDDLE_GPU_STREAM_H

#include "compiler/lower/nest.h"

// The loop that `producers` are pipelined over, around `body`. NULL unless the engine can fill them all. A
// launch streams one loop at most.
hd_stmt hd_streamed_loop(hd_context *cx, hd_nester *nester, hd_frames producers, hd_stmt body);

// `s`, in which the streamed ones among `producers` have their copy number `slot`.
hd_stmt hd_with_slot(hd_context *cx, hd_frames producers, hd_expr slot, hd_stmt s);

// `body`, of the loop over `var`, without the last iterations that the loader skips: those that a split has
// added, and those past a live size.
hd_stmt hd_skip_idle_iterations(hd_context *cx, const hd_nester *nester, hd_expr var, hd_stmt body);

// Once the other passes are done: adds the loader's warp, if the launch has a streamed loop.
void hd_add_loader(hd_context *cx, hd_nester *nester);

#endif
