#include "compiler/gpu/hooks.h"

#include "compiler/gpu/distribution.h"
#include "compiler/gpu/passes.h"
#include "compiler/gpu/stream.h"
#include "compiler/lower/hooks.h"
#include "compiler/lower/live_loops.h"

static hd_stmt pipelined_loop(hd_context *cx, hd_nester *nester, hd_frames producers, hd_stmt fill,
                              hd_stmt body) {
  const hd_target *target = nester->kernel->target;
  const hd_frame *first = producers.items[0];
  int depth = first->stage->pipeline_depth;
  hd_enclosure loop = first->path.items[first->path.count - 1];
  hd_expr slot = hd_remainder(cx, loop.var, hd_pipeline_copies(target, depth));
  fill = hd_with_slot(cx, producers, slot, fill);
  body = hd_with_slot(cx, producers, slot, body);
  return hd_pipeline(cx, target, loop.var, hd_loop_goes_on(cx, nester, loop), depth, fill, body);
}

const hd_lowering_hooks hd_gpu_hooks = {
    .registers_serve = hd_registers_serve,
    .distribute = hd_distribute,
    .pipeline_copies = hd_pipeline_copies,
    .streamed_loop = hd_streamed_loop,
    .pipelined_loop = pipelined_loop,
    .matrix_instructions = hd_matrix_instructions,
    .replace_loops = hd_combine_threads,
    .guard_body = hd_skip_idle_iterations,
};
