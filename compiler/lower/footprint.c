#include "compiler/lower/footprint.h"

#include <stdlib.h>

#include "compiler/ir/scalar.h"

// A larger span is taken to be unknown, which keeps the arithmetic below from overflowing.
#define MAX_SPAN (INT64_C(1) << 50)

// base + the sum over terms of stride * i, for each i in [0, extent). Terms may overlap.
typedef struct {
  hd_expr base;
  HD_VECTOR(hd_level) terms;
  int64_t span;  // the greatest distance from the base
  bool is_loose; // it has values that the index never takes
} spread;

typedef struct {
  const hd_map *fixed;
  bool has_fixed, has_moving;
} var_census;

static void count_var(hd_context *cx, hd_expr e, void *state) {
  (void)cx;
  var_census *census = state;
  if (e->kind == HD_VAR)
    *(e->has_sizes || hd_map_get(census->fixed, e) ? &census->has_fixed : &census->has_moving) = true;
}

static spread spread_of(hd_context *cx, hd_expr index, const hd_map *fixed);

// A range for an atom that has both fixed and moving variables. Only `base` and `span` are set.
static spread range_of_mixed(hd_context *cx, hd_expr atom, const hd_map *fixed) {
  if (atom->kind == HD_DIV && atom->args[1]->kind == HD_CONST && atom->args[1]->integer > 0) {
    int64_t divisor = atom->args[1]->integer;
    spread above = spread_of(cx, atom->args[0], fixed);
    int64_t latest_start = hd_remainder(cx, above.base, divisor)->hi;
    return (spread){hd_quotient(cx, above.base, divisor),
                    .span = above.span == MAX_SPAN ? MAX_SPAN : (latest_start + above.span) / divisor};
  }
  if (atom->kind == HD_MIN || atom->kind == HD_MAX) {
    spread a = spread_of(cx, atom->args[0], fixed), b = spread_of(cx, atom->args[1], fixed);
    return (spread){hd_binary(cx, atom->kind, a.base, b.base), .span = a.span > b.span ? a.span : b.span};
  }
  return (spread){atom, .span = MAX_SPAN};
}

static spread spread_of(hd_context *cx, hd_expr index, const hd_map *fixed) {
  hd_linear parts = hd_linear_of(&index);
  spread all = {.base = hd_index(cx, parts.constant)};
  for (int i = 0; i < parts.count; i++) {
    hd_expr atom = parts.atoms[i];
    int64_t coefficient = parts.coefficients[i], stride = llabs(coefficient);
    var_census census = {fixed, .has_moving = atom->reads};
    hd_visit(cx, atom, count_var, &census);
    spread range = {census.has_moving ? hd_index(cx, atom->lo) : atom,
                    .span = census.has_moving ? atom->hi - atom->lo : 0};
    if (census.has_moving && census.has_fixed && !atom->reads) {
      spread closer = range_of_mixed(cx, atom, fixed);
      if (closer.span < range.span && closer.span < MAX_SPAN) range = closer;
    }
    if (range.span >= (MAX_SPAN - all.span) / stride) return (spread){hd_index(cx, 0), .span = MAX_SPAN};
    all.base =
        hd_add(cx, all.base,
               hd_times(cx, coefficient > 0 ? range.base : hd_plus(cx, range.base, range.span), coefficient));
    all.span += stride * range.span;
    all.is_loose |= census.has_moving && (census.has_fixed || atom->reads);
    if (range.span) HD_PUSH(cx, all.terms, (hd_level){stride, range.span + 1});
  }
  return all;
}

static hd_footprint run_of(hd_context *cx, hd_expr base, int64_t extent) {
  hd_footprint run = {.base = base, .extent = extent};
  HD_PUSH(cx, run.levels, (hd_level){1, extent});
  return run;
}

hd_footprint hd_whole_footprint(hd_context *cx, int64_t extent) {
  hd_footprint whole = run_of(cx, hd_index(cx, 0), extent);
  whole.is_whole = true;
  return whole;
}

static int by_stride(const void *a, const void *b) {
  int64_t x = ((const hd_level *)a)->stride, y = ((const hd_level *)b)->stride;
  return (x > y) - (x < y);
}

static hd_footprint levels_of(hd_context *cx, spread values) {
  if (!values.terms.count) return run_of(cx, values.base, 1);
  qsort(values.terms.items, (size_t)values.terms.count, sizeof(hd_level), by_stride);
  hd_footprint footprint = {.base = values.base, .extent = 1};
  int64_t reach = 0;
  HD_EACH (term, values.terms) {
    hd_level *top = footprint.levels.count ? &footprint.levels.items[footprint.levels.count - 1] : NULL;
    if (top && term->stride % top->stride == 0 && term->stride <= top->stride * top->extent)
      top->extent += term->stride / top->stride * (term->extent - 1);
    else if (term->stride > reach)
      HD_PUSH(cx, footprint.levels, *term);
    else
      return run_of(cx, values.base, values.span + 1);
    reach += term->stride * (term->extent - 1);
  }
  HD_EACH (level, footprint.levels) footprint.extent *= level->extent;
  return footprint;
}

hd_footprint hd_footprint_of(hd_context *cx, const hd_expr *indices, int count, const hd_map *fixed,
                             int64_t whole) {
  spread first = spread_of(cx, indices[0], fixed);
  int64_t lo = 0, hi = first.span;
  bool is_single = true;
  for (int i = 1; i < count; i++) {
    if (indices[i] == indices[0]) continue;
    spread other = spread_of(cx, indices[i], fixed);
    hd_expr shift = hd_sub(cx, other.base, first.base);
    if (shift->lo <= -MAX_SPAN || shift->hi >= MAX_SPAN) return hd_whole_footprint(cx, whole);
    if (shift->lo < lo) lo = shift->lo;
    if (shift->hi + other.span > hi) hi = shift->hi + other.span;
    is_single = false;
  }
  if (hi - lo >= MAX_SPAN) return hd_whole_footprint(cx, whole);
  // An exact footprint is kept even if it is too long, so that a tile has one shape at every size.
  if (is_single && !first.is_loose) return levels_of(cx, first);
  return hi - lo >= whole ? hd_whole_footprint(cx, whole)
                          : run_of(cx, hd_plus(cx, first.base, lo), hi - lo + 1);
}

hd_expr hd_footprint_position(hd_context *cx, const hd_footprint *footprint, hd_expr index) {
  hd_expr rest = hd_sub(cx, index, footprint->base), position = hd_index(cx, 0);
  for (int i = footprint->levels.count - 1; i >= 0; i--) {
    hd_level level = footprint->levels.items[i];
    position = hd_add(cx, hd_times(cx, position, level.extent), hd_quotient(cx, rest, level.stride));
    rest = hd_remainder(cx, rest, level.stride);
  }
  return position;
}

hd_expr hd_footprint_index(hd_context *cx, const hd_footprint *footprint, hd_expr position) {
  hd_expr index = footprint->base;
  for (int i = 0; i < footprint->levels.count; i++) {
    hd_level level = footprint->levels.items[i];
    bool is_top = i == footprint->levels.count - 1;
    index = hd_add(cx, index,
                   hd_times(cx, is_top ? position : hd_remainder(cx, position, level.extent), level.stride));
    if (!is_top) position = hd_quotient(cx, position, level.extent);
  }
  return index;
}

bool hd_footprint_is_dense(const hd_footprint *footprint) {
  return footprint->levels.count == 1 && footprint->levels.items[0].stride == 1;
}
