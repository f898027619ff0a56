// What the readers and the loader of a streamed loop share. stream.h has the design.
#ifndef HEDDLE_GPU_RING_H
#define HEDDLE_GPU_RING_H

#include "compiler/gpu/registers.h"
#include "compiler/gpu/tile_map.h"

typedef struct hd_ring {
  hd_frames stages;
  hd_tile_map *tiles;
  hd_array *full, *free;
  hd_array *started; // a barrier, or NULL; see pace() in loader.c
  hd_expr slot;      // the variable for the copy in use
  bool wraps;        // a copy is filled more than once
  // Each thread counts its way round the ring, since dividing would take longer than a small panel's
  // products.
  hd_array *place;
  hd_exprs loops;    // the variables of the serial loops around the stages, outermost first
  hd_expr is_needed; // false from some iteration of the first of those on
  hd_register_needs needs;
} hd_ring;

// Sets the ring's arrays, given its `slot`.
void hd_ring_allocate(hd_context *cx, hd_ring *r);
// `body`, in a thread that starts at the ring's first copy.
hd_stmt hd_ring_counted(hd_context *cx, const hd_ring *r, hd_stmt body);
// Runs `body` with the next copy.
hd_stmt hd_ring_advance(hd_context *cx, const hd_ring *r, hd_stmt body);
// Until the copy's barrier has been passed in this lap, or in the one before.
hd_stmt hd_ring_await(hd_context *cx, const hd_ring *r, hd_array *barriers, bool in_last_lap);
hd_expr hd_ring_has_wrapped(hd_context *cx, const hd_ring *r);
// The copy of the last iteration that has ended.
hd_expr hd_ring_last_slot(hd_context *cx, const hd_ring *r);

hd_instruction_operand hd_address_operand(hd_context *cx, hd_array *array, hd_expr index);
hd_instruction_operand hd_number_operand(hd_expr value);
hd_array *hd_array_create(hd_context *cx, const char *name, hd_dtype type, hd_space space, int64_t count);

#endif
