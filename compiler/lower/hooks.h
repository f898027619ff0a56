// What a kind of device adds to the building of a loop nest. CPUs add nothing; compiler/gpu/hooks.c has the
// table for GPUs.
#ifndef HEDDLE_LOWER_HOOKS_H
#define HEDDLE_LOWER_HOOKS_H

#include "compiler/lower/nest.h"
#include "compiler/lower/tensorize.h"

// Lowering calls a hook only for a directive that the device accepts, or else checks that it is not NULL.
struct hd_lowering_hooks {
  // For `distribute`: whether registers can serve one read of a shared stage, and moving the stage there.
  bool (*registers_serve)(hd_context *, const hd_target *, const hd_frame *, const hd_frame *reader,
                          hd_expr call);
  void (*distribute)(hd_frame *);

  // For `pipeline` and `stream`: how many copies of a stage its storage holds.
  int (*pipeline_copies)(const hd_target *, int depth);
  // The loop that `producers` are pipelined over, if the device's hardware can fill them; else NULL.
  hd_stmt (*streamed_loop)(hd_context *, hd_nester *, hd_frames producers, hd_stmt body);
  // That loop where the block's own threads fill them, by running `fill`.
  hd_stmt (*pipelined_loop)(hd_context *, hd_nester *, hd_frames producers, hd_stmt fill, hd_stmt body);

  // For `tensorize`: the instructions for a product that matched.
  hd_stmt (*matrix_instructions)(hd_context *, const hd_matrix_product *);

  // For any loop; either may be NULL. The first gives what replaces the loops from `depth` inward, or NULL.
  // The second gives the body of the loop over `var`, under any guard that the device needs.
  hd_stmt (*replace_loops)(hd_context *, hd_nester *, const hd_frame *, int depth);
  hd_stmt (*guard_body)(hd_context *, const hd_nester *, hd_expr var, hd_stmt body);
};

#endif
