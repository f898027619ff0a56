#include "compiler/gpu/tile_map.h"

#include "compiler/ir/scalar.h"
#include "compiler/schedule/place.h"

enum { GRAIN_BYTES = 16, MAX_BOX = 256, MAX_PIXELS = 1024, MAX_STEP = 8 };

// An axis of the source in memory, and the place along it that the stage reads.
typedef hd_strided_axis axis;
typedef hd_strided_axes axes;

typedef struct {
  hd_context *cx;
  hd_nester *nester;
  const hd_frame *frame;
  hd_expr row, column;   // of the stage's storage
  hd_loop_values values; // of its loops there
  hd_expr call;          // what it copies, in terms of its axes
  hd_expr is_read;       // where the stage has that value, and not 0
  int64_t offset;        // of the source in its memory
} matcher;

// ---- The stage ----

static bool number_elements(matcher *m) {
  hd_context *cx = m->cx;
  const hd_storage *storage = &m->frame->storage;
  int last = storage->dimensions.count - 1;
  int64_t size = (int64_t)hd_dtype_size(storage->array->type), *extents = HD_ARRAY(cx, int64_t, last + 1);
  for (int i = 0; i <= last; i++) {
    extents[i] = storage->dimensions.items[i].extent;
    if (extents[i] != storage->dimensions.items[i].room) return false;
  }
  if (last < 1 || !storage->elements || (size != 2 && size != 4) ||
      extents[last] * size != storage->array->swizzle)
    return false;
  hd_expr *digits = HD_ARRAY(cx, hd_expr, last + 1);
  m->row = hd_var(cx, "row", storage->elements / extents[last]);
  m->column = digits[last] = hd_var(cx, "column", extents[last]);
  hd_unravel(cx, m->row, extents, last, digits);
  hd_loop_values stored = hd_without_values(&storage->stored);
  for (int i = 0; i <= last; i++) hd_set_value(cx, &stored, storage->dimensions.items[i].loop, digits[i]);
  if (!hd_is_true(hd_recover_values(cx, &stored))) return false;
  m->values = hd_without_values(&storage->whole);
  for (int i = 0; i < storage->coordinates.count; i++) {
    const hd_loop *coordinate = storage->coordinates.items[i];
    hd_set_value(cx, &m->values, coordinate,
                 hd_footprint_index(cx, &storage->footprints[i], hd_value_of(&stored, coordinate)));
  }
  hd_recover_values(cx, &m->values);
  return true;
}

static hd_expr *axis_values(const matcher *m) {
  const hd_stage *stage = m->frame->stage;
  hd_expr *values = HD_ARRAY(m->cx, hd_expr, stage->roots.count);
  for (int i = 0; i < stage->roots.count; i++) values[i] = hd_value_of(&m->values, stage->roots.items[i]);
  return values;
}

static hd_expr at_axes(const matcher *m, hd_expr e, const hd_expr *values) {
  const hd_domain *domain = &m->frame->stage->func->axes;
  return hd_substitute(m->cx, e, domain->vars, values, domain->count);
}

static hd_expr *indices_at(const matcher *m, const hd_expr *values) {
  hd_expr *indices = HD_ARRAY(m->cx, hd_expr, m->call->count);
  for (int i = 0; i < m->call->count; i++) indices[i] = at_axes(m, m->call->args[i], values);
  return indices;
}

static bool find_call(matcher *m) {
  hd_context *cx = m->cx;
  const hd_stage *stage = m->frame->stage;
  const hd_expr *values = axis_values(m);
  m->is_read = stage->is_zero_outside ? hd_within_coordinates(cx, stage, values) : hd_bool(cx, true);
  for (m->call = stage->func->body; m->call->kind == HD_SELECT && hd_is_zero(m->call->args[2]);
       m->call = m->call->args[1])
    m->is_read = hd_and(cx, m->is_read, at_axes(m, m->call->args[0], values));
  if (m->call->kind != HD_CALL) return false;
  for (int i = 0; i < m->call->count; i++)
    if (m->call->args[i]->reads) return false;
  return true;
}

// ---- The source ----

// Whether a place past the end of any axis that `loop` was made from lies past the end of their fusion too.
static bool keeps_ends(hd_context *cx, const hd_loop_values *known, const hd_loop *loop) {
  bool is_inner = false;
  for (int i = 0; loop->origin && i < loop->origin->from.count; i++) {
    const hd_loop *part = loop->origin->from.items[i];
    int64_t extent = hd_size_of_loop(known, part);
    if (!keeps_ends(cx, known, part) ||
        (is_inner && !hd_is_true(hd_within(cx, hd_value_of(known, part), extent))))
      return false;
    is_inner |= extent > 1;
  }
  return true;
}

static bool stored_axes(const matcher *m, const hd_storage *storage, const hd_expr *indices, axes *out_axes) {
  const hd_stage *stage = storage->whole.stage;
  if (!storage->memory || storage->memory->alignment % GRAIN_BYTES) return false;
  hd_loop_values known = hd_without_values(&storage->stored);
  for (int i = 0; i < storage->coordinates.count; i++)
    hd_set_value(m->cx, &known, storage->coordinates.items[i], indices[i]);
  hd_derive_values(m->cx, &known);
  *out_axes = hd_storage_axes(m->cx, storage, &known);
  for (int i = 0; i < storage->dimensions.count; i++) {
    const hd_dimension *dimension = &storage->dimensions.items[i];
    // Only packing puts zeros where a split runs past its axis.
    if (dimension->loop->origin && !(hd_stage_is_packed(stage) && keeps_ends(m->cx, &known, dimension->loop)))
      return false;
    out_axes->items[i].extent = hd_size_of_loop(&known, dimension->loop);
  }
  return true;
}

// Innermost first, without those of one element.
static bool source_axes(matcher *m, const hd_expr *values, axes *out_axes) {
  hd_func *source = m->call->func;
  const hd_storage *storage = hd_storage_of(m->nester, source);
  const hd_expr *indices = indices_at(m, values);
  axes all = {0};
  if (storage) {
    if (!stored_axes(m, storage, indices, &all)) return false;
  } else {
    const hd_slot *slot = hd_kernel_slot(m->cx, m->nester->kernel, source);
    if (slot->memory->alignment % GRAIN_BYTES || slot->live_offset) return false;
    m->offset = slot->offset;
    all = hd_slot_axes(m->cx, slot, source, indices);
  }
  all = hd_join_unravelled(m->cx, all);
  *out_axes = (axes){0};
  for (int i = all.count; i-- > 0;)
    if (all.items[i].extent != 1 || !hd_is_zero(all.items[i].at)) HD_PUSH(m->cx, *out_axes, all.items[i]);
  return out_axes->count > 0;
}

static bool is_fixed(const matcher *m, hd_expr e) {
  return !hd_depends(m->cx, e, m->row) && !hd_depends(m->cx, e, m->column);
}

static bool moves_with(const matcher *m, hd_expr e, hd_expr digit) {
  return is_fixed(m, hd_sub(m->cx, e, digit));
}

// Joins an axis to the next one where the tile does not reach along that, or with `joins_rows`, where a
// reshape or a packing has spread the rows over both.
static axes joined(const matcher *m, axes apart, bool joins_rows) {
  hd_context *cx = m->cx;
  axes all = {0};
  HD_EACH (outer, apart) {
    axis *inner = all.count ? &all.items[all.count - 1] : NULL;
    if (inner && outer->stride == hd_size_apply(cx, HD_MUL, inner->stride, inner->extent) &&
        hd_is_true(hd_within(cx, inner->at, inner->extent)) &&
        (is_fixed(m, outer->at) || (joins_rows && hd_depends(cx, inner->at, m->row)))) {
      inner->at = hd_add(cx, hd_binary(cx, HD_MUL, outer->at, hd_size_expr(cx, inner->extent)), inner->at);
      inner->extent = hd_size_apply(cx, HD_MUL, inner->extent, outer->extent);
    } else {
      HD_PUSH(cx, all, *outer);
    }
  }
  return all;
}

// The engine gives zeros outside the source, so the stage may ask for them there alone. With live sizes, the
// tests of axes and of their fusion are not seen to be the same, so both are known.
static bool has_its_zeros(matcher *m) {
  hd_context *cx = m->cx;
  const hd_expr *values = axis_values(m);
  const hd_domain *source = &m->call->func->axes;
  hd_expr inside = hd_within_domain(cx, source, indices_at(m, values));
  axes all;
  if (hd_domain_varies(source) && source_axes(m, values, &all))
    inside =
        hd_and(cx, inside,
               hd_and(cx, hd_within_axes(cx, all, true), hd_within_axes(cx, joined(m, all, true), true)));
  return hd_and(cx, inside, m->is_read) == inside;
}

// ---- Maps ----

static bool add_axis(const matcher *m, hd_tile_map *tile, axis along, hd_expr start, int64_t box) {
  hd_context *cx = m->cx;
  hd_plan_map *map = &tile->map;
  int64_t stride = hd_size_apply(cx, HD_MUL, along.stride, map->element_bytes);
  hd_expr bytes = hd_size_expr(cx, stride), extent = hd_size_expr(cx, along.extent);
  if (hd_any_is_counted(cx, (int64_t[]){along.extent, stride}, 2)) return false;
  if (map->rank == HD_MAP_RANK || extent->hi < 1 || extent->hi > INT32_MAX || start->lo < -INT32_MAX ||
      start->hi > INT32_MAX || box > MAX_BOX || !is_fixed(m, start))
    return false;
  if (map->rank ? bytes->hi <= 0 || !hd_is_multiple(bytes, GRAIN_BYTES) || bytes->hi >= INT64_C(1) << 40
                : along.stride != 1 || !hd_is_multiple(start, GRAIN_BYTES / map->element_bytes))
    return false;
  tile->start[map->rank] = start;
  map->extents[map->rank] = (uint64_t)along.extent;
  map->strides[map->rank] = (uint64_t)stride;
  map->box[map->rank] = (uint32_t)box;
  map->steps[map->rank++] = 1;
  // A map has at least one element, so the tiles of an empty tensor are moved out of it.
  int64_t past = hd_ceil_divide(hd_capacity(cx, (int64_t)map->extents[0]), GRAIN_BYTES) * GRAIN_BYTES;
  tile->start[0] = hd_select(cx, hd_below(cx, extent, 1), hd_index(cx, past), tile->start[0]);
  return true;
}

static bool add_columns(const matcher *m, hd_tile_map *tile, axis along) {
  return add_axis(m, tile, along, hd_sub(m->cx, along.at, m->column), m->column->hi + 1);
}

// Where the rows are pieces of longer ones, the pieces become an axis of their own.
static axes in_pieces(const matcher *m, axes all) {
  hd_context *cx = m->cx;
  axis whole = all.items[0];
  int64_t width = m->column->hi + 1;
  hd_expr first = hd_sub(cx, whole.at, m->column);
  if (!hd_depends(cx, first, m->row) || hd_depends(cx, first, m->column) || hd_is_live(cx, whole.extent) ||
      whole.extent % width || !hd_is_multiple(first, width))
    return all;
  all.items[0] = (axis){width, whole.stride, m->column};
  HD_PUSH(cx, all,
          (axis){whole.extent / width, hd_size_apply(cx, HD_MUL, whole.stride, width),
                 hd_quotient(cx, first, width)});
  return all;
}

// The rows may run along several axes, each of which then takes a digit of their number.
static bool match_box(matcher *m, hd_tile_map *tile, bool joins_rows) {
  hd_context *cx = m->cx;
  axes all;
  if (!source_axes(m, axis_values(m), &all)) return false;
  all = in_pieces(m, joined(m, all, joins_rows));
  if (!add_columns(m, tile, all.items[0])) return false;
  for (int64_t below = 1; below <= m->row->hi;) {
    hd_expr rest = hd_quotient(cx, m->row, below), digit = NULL;
    const axis *each = all.items;
    while (!digit && ++each < all.items + all.count) {
      hd_expr zero = hd_index(cx, 0);
      hd_expr moved = hd_sub(cx, each->at, hd_substitute(cx, each->at, &m->row, &zero, 1));
      int64_t box = moved->hi + 1;
      if (box > 1 && (rest->hi + 1) % box == 0 && moved == hd_remainder(cx, rest, box)) digit = moved;
    }
    if (!digit || !add_axis(m, tile, *each, hd_sub(cx, each->at, digit), digit->hi + 1)) return false;
    below *= digit->hi + 1;
  }
  int left = all.count - (int)tile->map.rank;
  for (const axis *each = all.items + 1; each < all.items + all.count; each++)
    if (is_fixed(m, each->at)) left -= add_axis(m, tile, *each, each->at, 1);
  return left == 0;
}

// The axes of the stage that its rows run through, innermost first, and the first row's place along each.
static bool find_positions(const matcher *m, hd_exprs *out_vars, hd_exprs *out_firsts) {
  const hd_func *func = m->frame->stage->func;
  HD_EACH (each, m->frame->storage.coordinates) {
    const hd_loop *coordinate = *each;
    hd_expr value = hd_value_of(&m->values, coordinate);
    if (!hd_depends(m->cx, value, m->row)) continue;
    if (out_vars->count || !moves_with(m, value, m->row)) return false;
    hd_expr first = hd_sub(m->cx, value, m->row);
    for (int i = coordinate->origin ? coordinate->origin->from.count : 1; i-- > 0;) {
      const hd_loop *member = coordinate->origin ? coordinate->origin->from.items[i] : coordinate;
      if (member->origin) return false;
      if (func->axes.extents[member->axis] < 2) continue;
      int64_t size = hd_axis_size(m->cx, &func->axes, member->axis);
      hd_expr extent = hd_size_expr(m->cx, hd_size_apply(m->cx, HD_MAX, size, 1));
      HD_PUSH(m->cx, *out_vars, func->axes.vars[member->axis]);
      HD_PUSH(m->cx, *out_firsts, hd_binary(m->cx, HD_MOD, first, extent));
      first = hd_binary(m->cx, HD_DIV, first, extent);
    }
  }
  return out_vars->count > 0;
}

static bool fits_corners(int64_t lower, int64_t upper, hd_expr tap, int middle_axes) {
  int64_t limit = middle_axes == 1 ? 1 << 15 : middle_axes == 2 ? 1 << 7 : 1 << 4;
  return lower >= -limit && lower < limit && upper >= -limit && upper < limit && tap->hi < 2 * limit;
}

// A window that starts at `lower` and moves by `step` has `count` places along an axis, at every live size,
// if it goes as far as the axis's last element plus `out_upper`.
static bool find_upper_corner(hd_context *cx, int64_t extent, int64_t count, int64_t step, int64_t lower,
                              int64_t *out_upper) {
  int64_t least = lower + (hd_capacity(cx, count) - 1) * step - (hd_capacity(cx, extent) - 1);
  for (*out_upper = least; *out_upper < least + step; ++*out_upper) {
    int64_t places =
        hd_size_apply(cx, HD_DIV, hd_size_apply(cx, HD_ADD, extent, *out_upper - lower - 1 + step), step);
    if (places == count || hd_size_apply(cx, HD_MAX, places, 0) == count) return true;
  }
  return false;
}

// The engine walks through its axes in order, whatever their strides.
static void order_by_positions(hd_context *cx, axes all, hd_exprs vars) {
  for (int next = 0, i = 1; i < all.count && next < vars.count; i++) {
    bool has_position = false;
    HD_EACH (var, vars) has_position |= hd_depends(cx, all.items[i].at, *var);
    for (int j = i; has_position && j < all.count; j++) {
      axis other = all.items[j];
      if (!hd_depends(cx, other.at, vars.items[next])) continue;
      all.items[j] = all.items[i];
      all.items[i] = other;
    }
    next += has_position;
  }
}

static bool match_windows(matcher *m, hd_tile_map *tile) {
  hd_context *cx = m->cx;
  const hd_domain *domain = &m->frame->stage->func->axes;
  hd_exprs vars = {0}, firsts = {0};
  hd_expr *values = axis_values(m);
  axes all;
  if (m->row->hi >= MAX_PIXELS || !find_positions(m, &vars, &firsts)) return false;
  for (int i = 0; i < domain->count; i++)
    HD_EACH (var, vars)
      if (*var == domain->vars[i]) values[i] = *var;
  if (!source_axes(m, values, &all)) return false;
  order_by_positions(cx, all, vars);
  // The last axis must be a batch.
  axis last = all.items[all.count - 1];
  if (all.count < 3 || last.at != vars.items[vars.count - 1])
    HD_PUSH(cx, all, (axis){1, hd_size_apply(cx, HD_MUL, last.stride, last.extent), hd_index(cx, 0)});
  if (all.count < 3 || all.count > HD_MAP_RANK || !add_columns(m, tile, all.items[0])) return false;

  int used = 0;
  for (int i = 1; i < all.count; i++) {
    axis along = all.items[i];
    hd_expr rest = along.at, first = hd_index(cx, 0);
    int64_t step = 1, count = 1;
    if (used < vars.count && hd_depends(cx, along.at, vars.items[used])) {
      if (!hd_split_stride(cx, along.at, vars.items[used], &step, &rest) || step < 1 || step > MAX_STEP)
        return false;
      hd_expr var = vars.items[used];
      count = var->live ? hd_size_from(cx, var->live) : var->hi + 1;
      first = firsts.items[used++];
    }
    int64_t lower = rest->lo, upper;
    hd_expr tap = hd_plus(cx, rest, -lower);
    HD_EACH (var, vars)
      if (hd_depends(cx, rest, *var) || hd_depends(cx, tile->start[0], *var)) return false;
    if (!is_fixed(m, tap) || !add_axis(m, tile, along, hd_plus(cx, hd_times(cx, first, step), lower), 1))
      return false;
    if (i == all.count - 1) break;
    if (!find_upper_corner(cx, along.extent, count, step, lower, &upper) ||
        !fits_corners(lower, upper, tap, all.count - 2))
      return false;
    // The driver wants room for a window, even where the live sizes leave no result to compute.
    tile->map.extents[i] = (uint64_t)hd_size_apply(cx, HD_MAX, along.extent, lower - upper + 1);
    tile->taps[i - 1] = tap;
    tile->map.steps[i] = (uint32_t)step;
    tile->map.lower[i - 1] = (int32_t)lower;
    tile->map.upper[i - 1] = (int32_t)upper;
  }
  tile->map.pixels = (uint32_t)m->row->hi + 1;
  return used == vars.count;
}

bool hd_find_tile_map(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_tile_map *out_tile) {
  const hd_stage *stage = frame->stage;
  matcher m = {cx, nester, frame, .offset = 0};
  if (stage->func->kind != HD_FUNC_PURE || frame->inside.count || !number_elements(&m) || !find_call(&m) ||
      !has_its_zeros(&m))
    return false;
  int64_t size = (int64_t)hd_dtype_size(stage->func->type);
  const hd_tile_map empty = {m.call->func,
                             {.element_bytes = (uint32_t)size,
                              .rounds_to_tf32 = stage->is_tf32,
                              .swizzle = (uint32_t)frame->storage.array->swizzle},
                             .bytes = frame->storage.elements * size};
  hd_tile_map tiles[] = {empty, empty, empty};
  int found = match_box(&m, &tiles[0], true)    ? 0
              : match_box(&m, &tiles[1], false) ? 1
              : match_windows(&m, &tiles[2])    ? 2
                                                : -1;
  if (found < 0) return false;
  *out_tile = tiles[found];
  out_tile->map.offset = (uint64_t)(m.offset * size);
  return m.offset >= 0 && out_tile->map.offset % GRAIN_BYTES == 0;
}
