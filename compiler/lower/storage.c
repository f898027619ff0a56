// How a stage's elements lie in memory. Storage follows the stage's own splits and fusions where
// reorder_storage names them, which is all there is to packing.
#include "compiler/ir/scalar.h"
#include "compiler/lower/frame.h"
#include "compiler/lower/tuples.h"
#include "compiler/schedule/place.h"

static int find(hd_loops loops, const hd_loop *loop) {
  for (int i = 0; i < loops.count; i++)
    if (loops.items[i] == loop) return i;
  return -1;
}

hd_loops hd_coordinates_of(hd_context *cx, const hd_stage *stage, bool is_root) {
  hd_loops coordinates = {0};
  HD_EACH (root, stage->roots) {
    hd_loop *loop = *root;
    while (!is_root && loop->fate && loop->fate->is_coordinate) loop = loop->fate->to.items[0];
    if (!loop->is_step && find(coordinates, loop) < 0) HD_PUSH(cx, coordinates, loop);
  }
  return coordinates;
}

hd_expr *hd_coordinates_at(hd_context *cx, const hd_storage *storage, const hd_expr *indices) {
  hd_loop_values known = hd_without_values(&storage->whole);
  HD_EACH (root, known.stage->roots)
    if (!(*root)->is_step) hd_set_value(cx, &known, *root, indices[(*root)->axis]);
  hd_derive_values(cx, &known);
  hd_expr *values = HD_ARRAY(cx, hd_expr, storage->coordinates.count);
  for (int i = 0; i < storage->coordinates.count; i++)
    values[i] = hd_value_of(&known, storage->coordinates.items[i]);
  return values;
}

hd_expr hd_within_coordinates(hd_context *cx, const hd_stage *stage, const hd_expr *indices) {
  hd_storage storage = {.coordinates = hd_coordinates_of(cx, stage, false),
                        .whole = hd_whole_extents(cx, stage)};
  hd_expr inside = hd_bool(cx, true), *values = hd_coordinates_at(cx, &storage, indices);
  for (int i = 0; i < storage.coordinates.count; i++)
    inside = hd_and(cx, inside,
                    hd_within(cx, values[i], hd_size_of_loop(&storage.whole, storage.coordinates.items[i])));
  return inside;
}

// ---- Dimensions ----

static bool leads_to(const hd_relation *relation, hd_loops wanted) {
  HD_EACH (loop, relation->to)
    if (find(wanted, *loop) >= 0 || ((*loop)->fate && leads_to((*loop)->fate, wanted))) return true;
  return false;
}

// The coordinates, split and fused as far as is needed for `wanted` to be among them.
static hd_loops cut_through(hd_context *cx, const hd_stage *stage, const hd_storage *storage,
                            hd_loops wanted) {
  hd_loops cut = storage->coordinates;
  HD_EACH (each, stage->relations) {
    const hd_relation *relation = *each;
    bool applies = leads_to(relation, wanted) && !relation->to.items[0]->is_step;
    HD_EACH (from, relation->from) applies &= find(cut, *from) >= 0;
    if (!applies || find(cut, relation->to.items[0]) >= 0) continue;
    hd_loops next = {0};
    int at = relation->from.count ? find(cut, relation->from.items[relation->from.count - 1]) : -1;
    for (int i = -1; i < cut.count; i++) {
      if (i == at)
        HD_EACH (to, relation->to) HD_PUSH(cx, next, *to);
      if (i >= 0 && find(relation->from, cut.items[i]) < 0) HD_PUSH(cx, next, cut.items[i]);
    }
    cut = next;
  }
  for (int i = 0; i < wanted.count; i++) {
    const hd_loop *loop = wanted.items[i];
    if (find(cut, loop) < 0)
      hd_raise_at(cx, stage->where, "'%s' cannot be an axis of the storage of %s: %s", loop->name,
                  stage->path,
                  loop->is_step ? "it is a step" : "it is a part of another, or another is a part of it");
  }
  return cut;
}

static void add_dimension(hd_context *cx, const hd_stage *stage, hd_storage *storage, const hd_loop *loop) {
  int64_t extent = hd_extent_of(&storage->stored, loop);
  hd_dimension dimension = {loop, extent, 0, extent};
  HD_EACH (known, storage->dimensions)
    if (known->loop == loop) hd_raise_at(cx, stage->where, "loop '%s' is listed twice", loop->name);
  HD_EACH (option, stage->storage_options) {
    if (option->loop != loop) continue;
    if (option->fold) dimension.room = dimension.fold = option->fold;
    if (option->multiple)
      dimension.room = hd_ceil_divide(dimension.room, option->multiple) * option->multiple;
    dimension.room += option->padding;
  }
  if (__builtin_mul_overflow(storage->elements, dimension.room, &storage->elements))
    hd_raise_at(cx, stage->where, "the storage of %s is too large", stage->path);
  HD_PUSH(cx, storage->dimensions, dimension);
}

void hd_storage_lay_out(hd_context *cx, const hd_stage *stage, hd_storage *storage) {
  storage->stored = (hd_loop_values){.stage = stage};
  for (int i = 0; i < storage->coordinates.count; i++)
    hd_set_extent(cx, &storage->stored, storage->coordinates.items[i],
                  stage->placement == HD_ROOT ? hd_axis_size(cx, &stage->func->axes, i)
                                              : storage->footprints[i].extent);
  hd_derive_extents(cx, &storage->stored);

  hd_loops wanted = {0};
  HD_EACH (loop, stage->storage_order) HD_PUSH(cx, wanted, *loop);
  HD_EACH (option, stage->storage_options) HD_PUSH(cx, wanted, option->loop);
  hd_loops cut = cut_through(cx, stage, storage, wanted);
  storage->elements = 1;
  storage->offset = hd_index(cx, 0);
  HD_EACH (loop, cut)
    if (find(stage->storage_order, *loop) < 0) add_dimension(cx, stage, storage, *loop);
  HD_EACH (loop, stage->storage_order) add_dimension(cx, stage, storage, *loop);
}

// ---- Addressing ----

hd_array *hd_member_array(const hd_storage *storage, int member) {
  return storage->members ? storage->members[member].array : storage->array;
}

hd_expr *hd_storage_positions(hd_context *cx, const hd_storage *storage, const hd_expr *indices) {
  hd_expr *positions = hd_coordinates_at(cx, storage, indices);
  for (int i = 0; i < storage->coordinates.count; i++)
    positions[i] = hd_footprint_position(cx, &storage->footprints[i], positions[i]);
  return positions;
}

hd_strided_axes hd_storage_axes(hd_context *cx, const hd_storage *storage, const hd_loop_values *known) {
  hd_strided_axes axes = {0};
  HD_EACH (dimension, storage->dimensions) {
    bool is_tight = storage->is_tight && dimension->room == dimension->extent;
    HD_PUSH(cx, axes,
            (hd_strided_axis){is_tight ? hd_size_of_loop(known, dimension->loop) : dimension->room,
                              .at = hd_value_of(known, dimension->loop)});
  }
  hd_set_tight_strides(cx, axes);
  return axes;
}

hd_expr hd_storage_index(hd_context *cx, const hd_storage *storage, const hd_expr *positions,
                         hd_expr *out_inside) {
  if (storage->register_index) return storage->register_index(cx, storage, positions, out_inside);
  hd_loop_values known = hd_without_values(&storage->stored);
  hd_expr inside = hd_bool(cx, true), index = hd_index(cx, 0);
  for (int i = 0; i < storage->coordinates.count; i++) {
    hd_set_value(cx, &known, storage->coordinates.items[i], positions[i]);
    if (storage->array && storage->footprints[i].is_whole)
      inside = hd_and(cx, inside, hd_within(cx, positions[i], storage->footprints[i].extent));
  }
  hd_derive_values(cx, &known);
  if (storage->is_tight) {
    hd_strided_axes axes = hd_join_unravelled(cx, hd_storage_axes(cx, storage, &known));
    *out_inside = hd_within_axes(cx, axes, false);
    return hd_strided_index(cx, axes);
  }
  HD_EACH (dimension, storage->dimensions) {
    hd_expr at = hd_value_of(&known, dimension->loop);
    // A root stage is checked by its dimensions, so that the padding of a packed tile is read without a test.
    if (storage->memory) inside = hd_and(cx, inside, hd_within(cx, at, dimension->room));
    if (dimension->fold) at = hd_remainder(cx, at, dimension->fold);
    index = hd_add(cx, hd_times(cx, index, dimension->room), at);
  }
  *out_inside = inside;
  return hd_add(cx, index, storage->offset);
}

// ---- Root stages ----

// The stage's values as they lie in storage, with zeros for padding.
static hd_func *packed_contents(hd_context *cx, const hd_stage *stage, const hd_storage *storage) {
  hd_func *func = stage->func;
  int rank = storage->dimensions.count;
  int64_t *rooms = HD_ARRAY(cx, int64_t, rank);
  for (int i = 0; i < rank; i++) rooms[i] = storage->dimensions.items[i].room;
  hd_func *packed =
      hd_func_create(cx, HD_FUNC_PURE, func->name, func->type, hd_domain_create(cx, "d", rooms, rank));

  hd_loop_values known = hd_without_values(&storage->whole);
  hd_expr inside = hd_bool(cx, true), *indices = HD_ARRAY(cx, hd_expr, func->axes.count);
  for (int i = 0; i < rank; i++) {
    hd_set_value(cx, &known, storage->dimensions.items[i].loop, packed->axes.vars[i]);
    inside = hd_and(cx, inside, hd_below(cx, packed->axes.vars[i], storage->dimensions.items[i].extent));
  }
  inside = hd_and(cx, inside, hd_recover_values(cx, &known));
  for (int axis = 0; axis < func->axes.count; axis++)
    indices[axis] = hd_value_of(&known, stage->roots.items[axis]);
  packed->body = hd_select(cx, inside, hd_call(cx, func, indices), hd_integer(cx, func->type, 0));
  return packed;
}

hd_storage hd_root_storage(hd_context *cx, const hd_stage *stage) {
  hd_storage storage = {.coordinates = hd_coordinates_of(cx, stage, true),
                        .whole = hd_whole_extents(cx, stage)};
  storage.footprints = HD_ARRAY(cx, hd_footprint, storage.coordinates.count);
  for (int axis = 0; axis < storage.coordinates.count; axis++)
    storage.footprints[axis] = hd_whole_footprint(cx, stage->func->axes.extents[axis]);
  HD_EACH (option, stage->storage_options)
    if (option->fold)
      hd_raise_at(cx, option->where, "%s is computed at the root, so it cannot be folded", stage->path);
  hd_storage_lay_out(cx, stage, &storage);
  hd_func *contents = hd_stage_is_packed(stage) ? packed_contents(cx, stage, &storage) : NULL;
  storage.memory = hd_memory_create(cx, stage->func->type, storage.elements, contents);
  if (stage->func->tuple) hd_store_members(cx, stage->func, &storage);
  return storage;
}
