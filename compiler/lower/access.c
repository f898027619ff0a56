// Turns reads and writes of funcs into loads and stores.
//
// Every load that might leave its array gets a predicate. A tile that hangs over the end of a tensor
// therefore computes harmless values there, and only its stores need a guard.
#include "compiler/lower/absent_terms.h"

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

hd_array *hd_array_of(hd_context *cx, hd_nester *nester, hd_func *func) {
  const hd_storage *storage = hd_storage_of(nester, func);
  if (storage && storage->array) return storage->array;
  return argument_for(cx, nester,
                      storage ? storage->memory : hd_kernel_slot(cx, nester->kernel, func)->memory);
}

static hd_expr within_axes(hd_context *cx, const hd_func *func, const hd_expr *indices, bool bound_only) {
  hd_expr inside = hd_bool(cx, true);
  for (int axis = 0; axis < func->axes.count; axis++)
    if (!bound_only || !hd_axis_is_free(func, axis))
      inside = hd_and(cx, inside, hd_within(cx, indices[axis], func->axes.extents[axis]));
  return inside;
}

hd_expr hd_within_func(hd_context *cx, const hd_func *func, const hd_expr *indices) {
  return within_axes(cx, func, indices, false);
}

static element element_of(hd_context *cx, hd_nester *nester, hd_func *func, const hd_expr *indices) {
  const hd_storage *storage = hd_storage_of(nester, func);
  element found = {.array = hd_array_of(cx, nester, func)};
  if (storage) {
    found.index = hd_storage_index(cx, storage, hd_storage_positions(cx, storage, indices), &found.inside);
  } else {
    found.index = hd_slot_index(cx, hd_kernel_slot(cx, nester->kernel, func), indices, func->axes.count);
    found.inside = hd_within_func(cx, func, indices);
  }
  return found;
}

static hd_expr load_for_call(hd_context *cx, hd_expr e, void *nester) {
  if (e->kind != HD_CALL) return e;
  element read = element_of(cx, nester, e->func, e->args);
  return hd_load(cx, read.array, read.index, read.inside);
}

hd_expr hd_with_loads(hd_context *cx, hd_nester *nester, hd_expr e) {
  nester->loads.rule = load_for_call;
  nester->loads.state = nester;
  return hd_rewrite(cx, &nester->loads, e);
}

// The element that the frame's loops stand at. `inside` is whether this thread is to write it.
static element own_element(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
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
  element own = {.array = frame->storage.array};
  if (own.array)
    own.index = hd_storage_index(cx, &frame->storage, frame->positions, &own.inside);
  else
    own = element_of(cx, nester, result, indices);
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
  element own = own_element(cx, nester, frame);
  return hd_load(cx, own.array, own.index, own.inside);
}

static hd_stmt store(hd_context *cx, element to, hd_expr value) {
  return hd_store_stmt(
      cx, (hd_store){.buffer = to.array, .index = to.index, .value = value, .predicate = to.inside});
}

hd_stmt hd_build_first_store(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  const hd_func *func = &frame->definition;
  hd_expr value = func->kind == HD_FUNC_REDUCE ? hd_combiner_identity(cx, func->combiner, func->type)
                                               : hd_with_loads(cx, nester, func->body);
  element own = own_element(cx, nester, frame);
  const hd_slot *slot = hd_map_get(&nester->kernel->slot_of, frame->stage->result->func);
  if (slot && slot->memory->fault_message) own.inside = hd_and(cx, own.inside, hd_cast(cx, HD_BOOL, value));
  hd_stmt s = store(cx, own, value);
  for (int axis = func->axes.count - 1; axis >= 0; axis--) {
    if (hd_axis_is_free(frame->stage->func, axis)) continue;
    if (!func->axes.extents[axis]) return hd_nothing();
    if (frame->axes[axis]->kind == HD_VAR) s = hd_for(cx, frame->axes[axis], HD_SERIAL, s);
  }
  return s;
}

static hd_stmt reduction_step(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  const hd_func *func = &frame->definition;
  hd_expr term = hd_with_loads(cx, nester, func->body);
  element own = own_element(cx, nester, frame);
  own.inside = hd_and(cx, own.inside, frame->step_guard);
  own.inside = hd_and(cx, own.inside, hd_test_of_presence(cx, nester, frame));
  // A product that rfactor guarded stays a product, and so becomes an FMA.
  if (term->kind == HD_SELECT && term->args[1]->kind == HD_MUL &&
      term->args[2] == hd_combiner_identity(cx, func->combiner, func->type)) {
    own.inside = hd_and(cx, own.inside, term->args[0]);
    term = term->args[1];
  }
  bool is_safe = own.array->space == HD_PRIVATE && hd_is_true(hd_within(cx, own.index, own.array->elements));
  hd_expr so_far = hd_load(cx, own.array, own.index, is_safe ? hd_bool(cx, true) : own.inside);
  return store(cx, own, hd_binary(cx, func->combiner, so_far, term));
}

// A private copy of `value`. The store that writes it is added to `out_saves`.
static hd_expr saved(hd_context *cx, hd_expr value, hd_stmts *out_saves) {
  hd_dtype type = value->type == HD_INDEX ? HD_I64 : value->type;
  hd_array *array = HD_NEW(cx, hd_array);
  *array = (hd_array){"next", type, HD_PRIVATE, 1, .alignment = 8};
  element cell = {array, hd_index(cx, 0), hd_bool(cx, true)};
  HD_PUSH(cx, *out_saves, store(cx, cell, hd_cast(cx, type, value)));
  return hd_cast(cx, value->type, hd_load(cx, array, cell.index, cell.inside));
}

static hd_expr only_when(hd_context *cx, hd_expr e, void *condition) {
  return e->kind == HD_LOAD ? hd_load(cx, e->buffer, e->args[0], hd_and(cx, e->args[1], condition)) : e;
}

static hd_stmt ordered_step(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  hd_func *func = frame->stage->func;
  hd_expr active = hd_and(cx, own_element(cx, nester, frame).inside, frame->step_guard);
  // An idle thread must not read what another is updating.
  hd_rewriter guarded = {.rule = only_when, .state = (void *)active};
  bool must_save = frame->definition.assignments.count > 1;
  hd_stmts saves = {0}, stores = {0};
  HD_EACH (assignment, frame->definition.assignments) {
    hd_expr *at = HD_ARRAY(cx, hd_expr, func->axes.count);
    for (int axis = 0; axis < func->axes.count; axis++) {
      at[axis] = hd_rewrite(cx, &guarded, hd_with_loads(cx, nester, assignment->at[axis]));
      if (must_save && at[axis]->reads) at[axis] = saved(cx, at[axis], &saves);
    }
    hd_expr value = hd_rewrite(cx, &guarded, hd_with_loads(cx, nester, assignment->value));
    element to = element_of(cx, nester, func, at);
    to.inside = hd_and(cx, active, within_axes(cx, func, at, true));
    HD_PUSH(cx, stores, store(cx, to, must_save ? saved(cx, value, &saves) : value));
  }
  hd_stmt all = hd_then(cx, hd_block(cx, saves.items, saves.count), hd_block(cx, stores.items, stores.count));
  HD_EACH (save, saves) all = hd_allocate(cx, (*save)->store.buffer, all);
  return all;
}

hd_stmt hd_build_update(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  return (frame->definition.kind == HD_FUNC_REDUCE ? reduction_step : ordered_step)(cx, nester, frame);
}
