// Carrying extents and values through a stage's splits and fusions.
#ifndef HEDDLE_SCHEDULE_LOOP_VALUES_H
#define HEDDLE_SCHEDULE_LOOP_VALUES_H

#include "compiler/schedule/stage.h"

// The value of a balanced split's inner loop, and the live points that this part of the split has.
typedef struct {
  hd_expr position, limit;
} hd_part_limit;

// What is known of some of one stage's loops. Start with `{.stage = stage}`.
typedef struct {
  const hd_stage *stage;
  hd_map extents, values;
  HD_VECTOR(hd_part_limit) limits; // which hd_recover_values adds
} hd_loop_values;

// An extent may be a live size. hd_extent_of gives its capacity, and both getters give -1 when it is unknown.
void hd_set_extent(hd_context *cx, hd_loop_values *known, const hd_loop *loop, int64_t extent);
int64_t hd_extent_of(const hd_loop_values *known, const hd_loop *loop);
int64_t hd_size_of_loop(const hd_loop_values *known, const hd_loop *loop);
void hd_set_value(hd_context *cx, hd_loop_values *known, const hd_loop *loop, hd_expr value);
hd_expr hd_value_of(const hd_loop_values *known, const hd_loop *loop); // NULL when unknown

// The extents of all loops when the whole stage is computed.
hd_loop_values hd_whole_extents(hd_context *cx, const hd_stage *stage);
// The same extents, with no values.
hd_loop_values hd_without_values(const hd_loop_values *known);

// A fusion counts through its members' live sizes, so it has no idle iterations in between.
//
// From loops with known extents, or values, to the loops that were made from them.
void hd_derive_extents(hd_context *cx, hd_loop_values *known);
void hd_derive_values(hd_context *cx, hd_loop_values *known);
// From loops with known values back to those that they were made from, as far as extents are known. Returns
// the condition under which no split has run past the end of the loop that it split.
hd_expr hd_recover_values(hd_context *cx, hd_loop_values *known);

#endif
