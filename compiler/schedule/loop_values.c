#include "compiler/schedule/loop_values.h"

#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"

typedef struct {
  int64_t size, capacity;
} loop_extent;

void hd_set_extent(hd_context *cx, hd_loop_values *known, const hd_loop *loop, int64_t extent) {
  hd_map_put(cx, &known->extents, loop,
             HD_COPY(cx, loop_extent, (&(loop_extent){extent, hd_capacity(cx, extent)}), 1));
}

int64_t hd_extent_of(const hd_loop_values *known, const hd_loop *loop) {
  const loop_extent *extent = hd_map_get(&known->extents, loop);
  return extent ? extent->capacity : -1;
}

int64_t hd_size_of_loop(const hd_loop_values *known, const hd_loop *loop) {
  const loop_extent *extent = hd_map_get(&known->extents, loop);
  return extent ? extent->size : -1;
}

void hd_set_value(hd_context *cx, hd_loop_values *known, const hd_loop *loop, hd_expr value) {
  hd_map_put(cx, &known->values, loop, value);
}

hd_expr hd_value_of(const hd_loop_values *known, const hd_loop *loop) {
  return hd_map_get(&known->values, loop);
}

hd_loop_values hd_without_values(const hd_loop_values *known) {
  return (hd_loop_values){.stage = known->stage, .extents = known->extents};
}

// NULL unless all are known.
static int64_t *extents_of(hd_context *cx, const hd_loop_values *known, hd_loops loops) {
  int64_t *extents = HD_ARRAY(cx, int64_t, loops.count);
  for (int i = 0; i < loops.count; i++) {
    extents[i] = hd_size_of_loop(known, loops.items[i]);
    if (extents[i] < 0) return NULL;
  }
  return extents;
}

static hd_expr *values_of(hd_context *cx, const hd_loop_values *known, hd_loops loops) {
  hd_expr *values = HD_ARRAY(cx, hd_expr, loops.count);
  for (int i = 0; i < loops.count; i++) {
    values[i] = hd_value_of(known, loops.items[i]);
    if (!values[i]) return NULL;
  }
  return values;
}

static int64_t rounded_up(hd_context *cx, int64_t size, int64_t multiple) {
  return hd_size_apply(cx, HD_MUL, hd_size_ceil_divide(cx, size, multiple), multiple);
}

static void derive_split(hd_context *cx, hd_loop_values *known, const hd_relation *split, int64_t points) {
  int64_t outer = hd_size_ceil_divide(cx, points, split->factor), inner = split->factor;
  if (split->parts && hd_is_live(cx, points)) {
    outer = rounded_up(cx, outer, split->parts);
    inner = hd_size_apply(cx, HD_MIN, rounded_up(cx, hd_size_ceil_divide(cx, points, outer), split->grain),
                          inner);
  }
  hd_set_extent(cx, known, split->to.items[0], outer);
  hd_set_extent(cx, known, split->to.items[1], inner);
}

void hd_derive_extents(hd_context *cx, hd_loop_values *known) {
  HD_EACH (each, known->stage->relations) {
    const hd_relation *relation = *each;
    int64_t *from = extents_of(cx, known, relation->from);
    if (!from || hd_extent_of(known, relation->to.items[0]) >= 0) continue;
    int64_t points = hd_size_product(cx, from, relation->from.count);
    if (relation->factor)
      derive_split(cx, known, relation, points);
    else
      hd_set_extent(cx, known, relation->to.items[0], points);
  }
}

static hd_expr factor_of(hd_context *cx, const hd_loop_values *known, const hd_relation *split) {
  return hd_size_expr(cx, split->parts ? hd_size_of_loop(known, split->to.items[1]) : split->factor);
}

hd_loop_values hd_whole_extents(hd_context *cx, const hd_stage *stage) {
  hd_loop_values known = {.stage = stage};
  HD_EACH (root, stage->roots)
    hd_set_extent(
        cx, &known, *root,
        hd_axis_size(cx, (*root)->is_step ? &stage->func->steps : &stage->func->axes, (*root)->axis));
  hd_derive_extents(cx, &known);
  return known;
}

void hd_derive_values(hd_context *cx, hd_loop_values *known) {
  HD_EACH (each, known->stage->relations) {
    const hd_relation *relation = *each;
    const int64_t *extents = extents_of(cx, known, relation->from);
    const hd_expr *from = values_of(cx, known, relation->from);
    if (!extents || !from || hd_value_of(known, relation->to.items[0])) continue;
    if (relation->factor) {
      hd_set_value(cx, known, relation->to.items[0],
                   hd_binary(cx, HD_DIV, from[0], factor_of(cx, known, relation)));
      hd_set_value(cx, known, relation->to.items[1],
                   hd_binary(cx, HD_MOD, from[0], factor_of(cx, known, relation)));
    } else {
      hd_set_value(cx, known, relation->to.items[0], hd_ravel(cx, from, extents, relation->from.count));
    }
  }
}

// Definitions have already replaced an axis of extent 1 by 0. So that a position past the end stays whole,
// and tiles of it stay ranges, the excess goes to the first axis that is longer.
static void unfuse(hd_context *cx, hd_loop_values *known, hd_loops members, const int64_t *extents,
                   hd_expr fused) {
  hd_expr *values = HD_ARRAY(cx, hd_expr, members.count);
  int first = 0;
  for (; first < members.count - 1 && extents[first] == 1; first++) values[first] = hd_index(cx, 0);
  hd_unravel(cx, fused, extents + first, members.count - first, values + first);
  for (int i = 0; i < members.count; i++) hd_set_value(cx, known, members.items[i], values[i]);
}

// Gives the test that the split has not run past its end.
static hd_expr unsplit(hd_context *cx, hd_loop_values *known, const hd_relation *split, int64_t extent,
                       const hd_expr *to) {
  hd_expr factor = factor_of(cx, known, split), start = hd_binary(cx, HD_MUL, to[0], factor),
          whole = hd_add(cx, start, to[1]);
  hd_set_value(cx, known, split->from.items[0], whole);
  if (factor->kind != HD_CONST) {
    hd_expr limit = hd_binary(cx, HD_MIN, factor, hd_sub(cx, hd_size_expr(cx, extent), start));
    HD_PUSH(cx, known->limits, (hd_part_limit){to[1], limit});
    return hd_binary(cx, HD_LT, to[1], limit);
  }
  // An earlier split's test implies this one, which only a constant extent makes free.
  const hd_relation *earlier = split->from.items[0]->origin;
  return earlier && earlier->factor && hd_is_live(cx, extent) ? hd_bool(cx, true)
                                                              : hd_below(cx, whole, extent);
}

hd_expr hd_recover_values(hd_context *cx, hd_loop_values *known) {
  hd_expr guard = hd_bool(cx, true);
  for (int i = known->stage->relations.count - 1; i >= 0; i--) {
    const hd_relation *relation = known->stage->relations.items[i];
    const int64_t *extents = extents_of(cx, known, relation->from);
    const hd_expr *to = values_of(cx, known, relation->to);
    if (!extents || !to) continue;
    if (relation->factor)
      guard = hd_and(cx, guard, unsplit(cx, known, relation, extents[0], to));
    else
      unfuse(cx, known, relation->from, extents, to[0]);
  }
  return guard;
}
