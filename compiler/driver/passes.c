#include "compiler/driver/passes.h"

#include "compiler/gpu/passes.h"
#include "compiler/gpu/stream.h"

static const struct {
  hd_stmt (*run)(hd_context *, hd_stmt);
  bool is_for_cpus, is_for_gpus;
} passes[] = {
    {hd_vectorize_loops, true, true}, // before unrolling, so that there is less to widen
    {hd_unroll_loops, true, true},
    {hd_fold_tables, true, true},
    {hd_contract_products, true, true}, // once tables have become products
    {hd_drop_dead_stores, true, false}, // GPU compilers do it themselves
    {hd_read_ahead, false, true},       // once the loops that stay are known
    {hd_swizzle_arrays, false, true},   // late, since it hides strides
    {hd_separate_shared_arrays, false, true},
    {hd_fence_barriers, false, true},
};

void hd_run_launch_passes(hd_context *cx, hd_launch *launch) {
  if (!launch->nester) return;
  hd_routine *routine = &launch->routine;
  bool is_cpu = launch->nester->kernel->target->api == HD_CPU;
  for (int i = 0; i < HD_COUNT(passes); i++)
    if (is_cpu ? passes[i].is_for_cpus : passes[i].is_for_gpus)
      routine->body = passes[i].run(cx, routine->body);
  hd_add_loader(cx, launch->nester);
  hd_place_local_arrays(cx, routine);
  hd_check_shared_memory(cx, launch);
}
