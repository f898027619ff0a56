// Building one launch's loop nest from frames.
#ifndef HEDDLE_LOWER_NEST_H
#define HEDDLE_LOWER_NEST_H

#include "compiler/lower/frame.h"
#include "compiler/lower/lower.h"

typedef struct hd_nester {
  hd_kernel *kernel;
  const hd_lowering_hooks *hooks;
  const hd_map *frames;
  const hd_frame *root;
  hd_launch *launch; // its task and thread variables are set; arguments are added as they are met
  hd_map arrays;     // by memory
  hd_map totals;     // from the frames of long sums; see long_sums.h
  hd_rewriter loads; // from calls
  struct {
    hd_expr left; // NULL, or the live points from the start of the tile being built
    int64_t most; // that it has in this version
  } tail;
  struct hd_ring *ring; // of the streamed loop, if there is one
} hd_nester;

// The loops that compute a frame's stage and all that is placed inside it.
hd_stmt hd_build_nest(hd_context *cx, hd_nester *nester, const hd_frame *frame);

// The stage's loops from `depth` inward, without the steps, around `body`.
hd_stmt hd_over_axes(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt body);

// A loop's digit of `id`, which counts through all of the stage's loops of its kind, innermost fastest.
hd_expr hd_digit_of(hd_context *cx, const hd_frame *frame, int depth, hd_expr id);

// ---- The innermost statements ----

// NULL for a func that has a slot.
const hd_storage *hd_storage_of(const hd_nester *nester, const hd_func *func);
// Whether the indices are within the func's extents, which are capacities where sizes vary.
hd_expr hd_within_func(hd_context *cx, const hd_func *func, const hd_expr *indices);
// The axes of a func that has a slot, in the order of memory, with the given places along them.
hd_strided_axes hd_slot_axes(hd_context *cx, const hd_slot *slot, const hd_func *func,
                             const hd_expr *indices);
// The array that holds `func`.
hd_array *hd_array_of(hd_context *cx, hd_nester *nester, hd_func *func);
// `e`, with a load in place of each call.
hd_expr hd_with_loads(hd_context *cx, hd_nester *nester, hd_expr e);
// A load of the element that the frame's loops stand at, where this thread is to write it; or a tuple of
// loads.
hd_expr hd_own_element(hd_context *cx, hd_nester *nester, const hd_frame *frame);
// Writes that element. `value` may read it.
hd_stmt hd_store_own_element(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_expr value);
// Gives a pure stage its value, and the others their first.
hd_stmt hd_build_first_store(hd_context *cx, hd_nester *nester, const hd_frame *frame);
// Whether this thread updates the frame's ordered stage, and `test` holds. No other thread reads anything for
// it.
hd_expr hd_where_active(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_expr test);
// One step of a reduction or of ordered updates.
hd_stmt hd_build_update(hd_context *cx, hd_nester *nester, const hd_frame *frame);

#endif
