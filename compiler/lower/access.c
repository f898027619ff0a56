// Turns reads and writes of funcs into loads and stores.
//
// Every load that might leave its array gets a predicate. A tile that hangs over the end of a tensor
// therefore computes harmless values there, and only its stores need a guard.
#include "compiler/ir/sizes.h"
#include "compiler/lower/absent_terms.h"
#include "compiler/lower/tuples.h"

typedef struct {
  hd_array *array;
  hd_expr index, inside;
} element;

static hd_array *argument_for(hd_context *cx, hd_nester *nester, hd_memory *memory) {
  hd_array *array = hd_map_get(&nester->arrays, memory);
  if (array) return array;
  hd_routine *routine = &nester->launch->routine;
  array = HD_NEW(cx, hd_array);
  *array = (hd_array){hd_format(cx, "t%d", routine->arguments.count), memory->type, HD_GLOBAL,
                      memory->elements, .alignment = memory->alignment};
  array->is_constant = memory->place.region == HD_REGION_WEIGHTS;
  if (memory->contents && memory->contents->is_table) array->table = memory->contents->data;
  hd_map_put(cx, &nester->arrays, memory, array);
  HD_PUSH(cx, routine->arguments, array);
  HD_PUSH(cx, nester->launch->memories, memory);
  return array;
}

const hd_storage *hd_storage_of(const hd_nester *nester, const hd_func *func) {
  const hd_stage *stage = hd_map_get(&nester->kernel->stage_of, func);
  return stage && !stage->is_output ? &((const hd_frame *)hd_map_get(nester->frames, stage))->storage : NULL;
}

static hd_array *array_of(hd_context *cx, hd_nester *nester, hd_func *func, int member) {
  const hd_storage *storage = hd_storage_of(nester, func);
  if (!storage) return argument_for(cx, nester, hd_kernel_slot(cx, nester->kernel, func)->memory);
  if (storage->array) return hd_member_array(storage, member);
  return argument_for(cx, nester, storage->members ? storage->members[member].memory : storage->memory);
}

hd_array *hd_array_of(hd_context *cx, hd_nester *nester, hd_func *func) {
  return array_of(cx, nester, func, 0);
}

// The axes that an ordered stage's updates name places along.
static hd_expr within_bound_axes(hd_context *cx, const hd_func *func, const hd_expr *indices) {
  hd_expr inside = hd_bool(cx, true);
  for (int axis = 0; axis < func->axes.count; axis++)
    if (!hd_axis_is_free(func, axis))
      inside = hd_and(cx, inside, hd_within(cx, indices[axis], hd_axis_size(cx, &func->axes, axis)));
  return inside;
}

hd_expr hd_within_func(hd_context *cx, const hd_func *func, const hd_expr *indices) {
  hd_expr inside = hd_bool(cx, true);
  for (int axis = 0; axis < func->axes.count; axis++)
    inside = hd_and(cx, inside, hd_within(cx, indices[axis], func->axes.extents[axis]));
  return inside;
}

hd_strided_axes hd_slot_axes(hd_context *cx, const hd_slot *slot, const hd_func *func,
                             const hd_expr *indices) {
  hd_strided_axes axes = {0};
  for (int axis = 0; axis < func->axes.count; axis++) {
    if (func->axes.extents[axis] == 1 && hd_is_zero(indices[axis])) continue;
    hd_strided_axis next = {hd_axis_size(cx, &func->axes, axis),
                            (slot->live_strides ? slot->live_strides : slot->strides)[axis], indices[axis]};
    HD_PUSH(cx, axes, next);
    for (int at = axes.count - 1;
         at > 0 && hd_capacity(cx, axes.items[at - 1].stride) < hd_capacity(cx, next.stride); at--) {
      axes.items[at] = axes.items[at - 1];
      axes.items[at - 1] = next;
    }
  }
  return axes;
}

static element slot_element(hd_context *cx, hd_array *array, const hd_slot *slot, const hd_func *func,
                            const hd_expr *indices) {
  if (!slot->live_strides && !slot->live_offset)
    return (element){array, hd_slot_index(cx, slot, indices, func->axes.count),
                     hd_within_func(cx, func, indices)};
  hd_strided_axes axes = hd_join_unravelled(cx, hd_slot_axes(cx, slot, func, indices));
  hd_expr index = hd_plus(cx, hd_strided_index(cx, axes), slot->offset);
  bool has_no_room = slot->live_offset || slot->memory->place.region != HD_REGION_ARENA;
  return (element){array, slot->live_offset ? hd_add(cx, index, slot->live_offset) : index,
                   hd_within_axes(cx, axes, has_no_room)};
}

static element element_of(hd_context *cx, hd_nester *nester, hd_func *func, const hd_expr *indices,
                          int member) {
  if (hd_is_stand_in(func)) func = func->within;
  const hd_storage *storage = hd_storage_of(nester, func);
  element found = {.array = array_of(cx, nester, func, member)};
  if (!storage) return slot_element(cx, found.array, hd_kernel_slot(cx, nester->kernel, func), func, indices);
  found.index =
      hd_member_index(cx, storage, member, hd_storage_positions(cx, storage, indices), &found.inside);
  return found;
}

static hd_expr load(hd_context *cx, element from) {
  return hd_load(cx, from.array, from.index, from.inside);
}

static hd_expr load_for_call(hd_context *cx, hd_expr e, void *nester) {
  if (e->kind != HD_CALL) return e;
  hd_expr *loads = HD_ARRAY(cx, hd_expr, hd_member_count(e->func));
  for (int member = 0; member < hd_member_count(e->func); member++)
    loads[member] = load(cx, element_of(cx, nester, e->func, e->args, member));
  return hd_from_members(cx, e->func, loads);
}

hd_expr hd_with_loads(hd_context *cx, hd_nester *nester, hd_expr e) {
  nester->loads.rule = load_for_call;
  nester->loads.state = nester;
  return hd_rewrite(cx, &nester->loads, e);
}

// The element that the frame's loops stand at. `inside` is whether this thread is to write it.
static element own_element(hd_context *cx, hd_nester *nester, const hd_frame *frame, int member) {
  const hd_stage *stage = frame->stage;
  const hd_domain *axes = &stage->func->axes;
  hd_func *result = stage->result->func;
  hd_expr *indices = frame->axes, guard = hd_and(cx, frame->guard, frame->is_new);
  if (stage->result != stage) {
    indices = HD_ARRAY(cx, hd_expr, result->axes.count);
    for (int axis = 0; axis < result->axes.count; axis++)
      indices[axis] = hd_substitute(cx, stage->result_indices[axis], axes->vars, frame->axes, axes->count);
    guard = hd_and(cx, guard, hd_substitute(cx, stage->result_guard, axes->vars, frame->axes, axes->count));
  }
  element own = {.array = hd_member_array(&frame->storage, member)};
  if (own.array)
    own.index = hd_member_index(cx, &frame->storage, member, frame->positions, &own.inside);
  else
    own = element_of(cx, nester, result, indices, member);
  own.array->is_written = own.array->space == HD_GLOBAL;

  hd_expr thread = nester->launch->routine.thread;
  if (frame->excess)
    guard = hd_and(cx, guard, hd_below(cx, frame->excess, 1));
  else if (thread && own.array->space != HD_PRIVATE)
    guard = hd_and(cx, guard, hd_below(cx, thread, frame->threads));
  own.inside = guard;
  return own;
}

hd_expr hd_own_element(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  hd_expr *loads = HD_ARRAY(cx, hd_expr, hd_member_count(&frame->definition));
  for (int member = 0; member < hd_member_count(&frame->definition); member++)
    loads[member] = load(cx, own_element(cx, nester, frame, member));
  return hd_from_members(cx, &frame->definition, loads);
}

static hd_stmt store(hd_context *cx, element to, hd_expr value) {
  return hd_store_stmt(
      cx, (hd_store){.buffer = to.array, .index = to.index, .value = value, .predicate = to.inside});
}

// Where `condition` holds.
static hd_stmt store_own(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_expr value,
                         hd_expr condition) {
  const hd_func *func = &frame->definition;
  hd_expr *targets = HD_ARRAY(cx, hd_expr, hd_member_count(func));
  for (int member = 0; member < hd_member_count(func); member++) {
    element own = own_element(cx, nester, frame, member);
    own.inside = hd_and(cx, hd_and(cx, own.inside, condition), hd_is_last_use(cx, frame, member));
    targets[member] = load(cx, own);
  }
  return hd_assign_members(cx, func, hd_from_members(cx, func, targets), value);
}

hd_stmt hd_store_own_element(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_expr value) {
  return store_own(cx, nester, frame, value, hd_bool(cx, true));
}

hd_stmt hd_build_first_store(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  const hd_func *func = &frame->definition;
  hd_expr value =
      func->kind == HD_FUNC_REDUCE ? hd_identity_of(cx, func) : hd_with_loads(cx, nester, func->body);
  if (func->tuple) return hd_store_own_element(cx, nester, frame, value);
  element own = own_element(cx, nester, frame, 0);
  const hd_slot *slot = hd_map_get(&nester->kernel->slot_of, frame->stage->result->func);
  if (slot && slot->memory->fault_message) own.inside = hd_and(cx, own.inside, hd_cast(cx, HD_BOOL, value));
  hd_stmt s = store(cx, own, value);
  for (int axis = func->axes.count - 1; axis >= 0; axis--) {
    if (hd_axis_is_free(frame->stage->func, axis)) continue;
    if (!func->axes.extents[axis]) return hd_nothing();
    s = hd_if(cx, hd_below(cx, frame->axes[axis], hd_axis_size(cx, &func->axes, axis)), s, hd_nothing());
    if (frame->axes[axis]->kind == HD_VAR) s = hd_for(cx, frame->axes[axis], HD_SERIAL, s);
  }
  return s;
}

static hd_stmt reduction_step(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  const hd_func *func = &frame->definition;
  hd_expr term = hd_with_loads(cx, nester, func->body);
  hd_expr counts = hd_and(cx, frame->step_guard, hd_test_of_presence(cx, nester, frame));
  // A product that rfactor guarded stays a product, and so becomes an FMA.
  if (term->kind == HD_SELECT && term->args[1]->kind == HD_MUL && term->args[2] == hd_identity_of(cx, func)) {
    counts = hd_and(cx, counts, term->args[0]);
    term = term->args[1];
  }
  hd_expr *so_far = HD_ARRAY(cx, hd_expr, hd_member_count(func));
  for (int member = 0; member < hd_member_count(func); member++) {
    element own = own_element(cx, nester, frame, member);
    bool is_safe =
        own.array->space == HD_PRIVATE && hd_is_true(hd_within(cx, own.index, own.array->elements));
    own.inside = is_safe ? hd_bool(cx, true) : hd_and(cx, own.inside, counts);
    so_far[member] = load(cx, own);
  }
  return store_own(cx, nester, frame, hd_combine(cx, func, hd_from_members(cx, func, so_far), term), counts);
}

static hd_expr only_when(hd_context *cx, hd_expr e, void *condition) {
  return e->kind == HD_LOAD ? hd_load(cx, e->buffer, e->args[0], hd_and(cx, e->args[1], condition)) : e;
}

hd_expr hd_where_active(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_expr test) {
  hd_expr active = own_element(cx, nester, frame, 0).inside;
  return hd_and(cx, active, hd_rewrite(cx, &(hd_rewriter){.rule = only_when, .state = (void *)active}, test));
}

static hd_stmt ordered_step(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  hd_func *func = frame->stage->func;
  hd_expr active = hd_and(cx, own_element(cx, nester, frame, 0).inside, frame->step_guard);
  // An idle thread must not read what another is updating.
  hd_rewriter guarded = {.rule = only_when, .state = (void *)active};
  bool must_save = frame->definition.assignments.count > 1;
  hd_stmts saves = {0}, stores = {0};
  if (func->condition) {
    hd_expr holds = hd_rewrite(cx, &guarded, hd_with_loads(cx, nester, frame->definition.condition));
    active = hd_and(cx, active, must_save ? hd_saved(cx, holds, &saves) : holds);
  }
  HD_EACH (assignment, frame->definition.assignments) {
    hd_expr *at = HD_ARRAY(cx, hd_expr, func->axes.count);
    for (int axis = 0; axis < func->axes.count; axis++) {
      at[axis] = hd_rewrite(cx, &guarded, hd_with_loads(cx, nester, assignment->at[axis]));
      if (must_save && at[axis]->reads) at[axis] = hd_saved(cx, at[axis], &saves);
    }
    hd_expr value = hd_rewrite(cx, &guarded, hd_with_loads(cx, nester, assignment->value));
    element to = element_of(cx, nester, func, at, 0);
    to.inside = hd_and(cx, active, within_bound_axes(cx, func, at));
    HD_PUSH(cx, stores, store(cx, to, must_save ? hd_saved(cx, value, &saves) : value));
  }
  return hd_after_saves(cx, saves, hd_block(cx, stores.items, stores.count));
}

hd_stmt hd_build_update(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  return (frame->definition.kind == HD_FUNC_REDUCE ? reduction_step : ordered_step)(cx, nester, frame);
}
