#include "compiler/lower/tuples.h"

// ---- Storage ----

void hd_store_members(hd_context *cx, const hd_func *func, hd_storage *storage) {
  storage->members = HD_ARRAY(cx, hd_member_storage, hd_member_count(func));
  for (int i = 0; i < hd_member_count(func); i++) {
    hd_member_storage *member = &storage->members[i];
    if (storage->memory) {
      member->memory =
          i ? hd_memory_create(cx, hd_member_type(func, i), storage->elements, NULL) : storage->memory;
      continue;
    }
    member->array = i ? HD_COPY(cx, hd_array, storage->array, 1) : storage->array;
    member->array->name = hd_format(cx, "%s_%s", func->name, func->tuple->names[i]);
    member->array->type = hd_member_type(func, i);
  }
}

// The members that change along `var`: those whose terms do, and those that the combiner makes of such ones.
static bool *members_along(hd_context *cx, const hd_func *func, hd_expr var) {
  int count = hd_member_count(func);
  bool *varies = HD_ARRAY(cx, bool, count);
  for (int i = 0; i < count; i++) varies[i] = hd_depends(cx, hd_member_of(cx, func, func->body, i), var);
  for (int round = 1; round < count; round++) {
    for (int i = 0; i < count; i++) {
      hd_exprs used = {0};
      hd_collect(cx, func->tuple->combined->args[i], HD_MEMBER, &used);
      HD_EACH (other, used) varies[i] |= varies[(*other)->integer];
    }
  }
  return varies;
}

void hd_find_uniform_members(hd_context *cx, hd_frame *frame) {
  const hd_stage *stage = frame->stage;
  hd_storage *storage = &frame->storage;
  if (stage->func->kind != HD_FUNC_REDUCE || storage->array->space == HD_SHARED || stage->store_at) return;
  for (int i = 0; i < hd_member_count(stage->func); i++)
    storage->members[i].is_uniform = HD_ARRAY(cx, bool, storage->coordinates.count);
  for (int depth = stage->nest.count - 1; depth > frame->first_step && !stage->nest.items[depth]->is_step;
       depth--) {
    const hd_loop *loop = stage->nest.items[depth];
    for (int at = 0; loop->kind <= HD_UNROLLED && at < storage->coordinates.count; at++) {
      if (storage->coordinates.items[at] != loop) continue;
      const bool *varies = members_along(cx, &frame->definition, frame->vars[depth]);
      for (int i = 0; i < hd_member_count(stage->func); i++) storage->members[i].is_uniform[at] = !varies[i];
    }
  }
}

static bool is_uniform(const hd_storage *storage, int member, int coordinate) {
  return storage->members && storage->members[member].is_uniform &&
         storage->members[member].is_uniform[coordinate];
}

hd_expr hd_member_index(hd_context *cx, const hd_storage *storage, int member, const hd_expr *positions,
                        hd_expr *out_inside) {
  hd_expr *own = HD_COPY(cx, hd_expr, positions, storage->coordinates.count);
  for (int at = 0; at < storage->coordinates.count; at++)
    if (is_uniform(storage, member, at)) own[at] = hd_index(cx, 0);
  return hd_storage_index(cx, storage, own, out_inside);
}

hd_expr hd_is_last_use(hd_context *cx, const hd_frame *frame, int member) {
  hd_expr is_last = hd_bool(cx, true);
  for (int at = 0; at < frame->storage.coordinates.count; at++)
    if (is_uniform(&frame->storage, member, at))
      is_last = hd_and(cx, is_last,
                       hd_binary(cx, HD_LE, hd_index(cx, frame->positions[at]->hi), frame->positions[at]));
  return is_last;
}

// ---- Assignments ----

hd_expr hd_saved(hd_context *cx, hd_expr value, hd_stmts *saves) {
  hd_array *array = HD_NEW(cx, hd_array);
  *array = (hd_array){"next", value->type == HD_INDEX ? HD_I64 : value->type, HD_PRIVATE, 1, .alignment = 8};
  hd_expr cell = hd_load(cx, array, hd_index(cx, 0), hd_bool(cx, true));
  HD_PUSH(cx, *saves, hd_assign(cx, cell, hd_cast(cx, array->type, value)));
  return hd_cast(cx, value->type, cell);
}

hd_stmt hd_after_saves(hd_context *cx, hd_stmts saves, hd_stmt rest) {
  hd_stmt all = hd_then(cx, hd_block(cx, saves.items, saves.count), rest);
  HD_EACH (save, saves) all = hd_allocate(cx, (*save)->store.buffer, all);
  return all;
}

// Whether `value` reads an array that a member before `end` of `to` is in.
static bool reads_earlier(hd_context *cx, hd_expr value, hd_expr to, int end) {
  hd_exprs loads = {0};
  if (end) hd_collect(cx, value, HD_LOAD, &loads);
  HD_EACH (load, loads)
    for (int i = 0; i < end; i++)
      if (to->args[i]->kind == HD_LOAD && to->args[i]->buffer == (*load)->buffer) return true;
  return false;
}

hd_stmt hd_assign_members(hd_context *cx, const hd_func *func, hd_expr to, hd_expr value) {
  hd_stmts saves = {0};
  hd_stmt stores = hd_nothing();
  for (int i = 0; i < hd_member_count(func); i++) {
    hd_expr next = hd_member_of(cx, func, value, i);
    if (reads_earlier(cx, next, to, i)) next = hd_saved(cx, next, &saves);
    stores = hd_then(cx, stores, hd_assign(cx, hd_member_of(cx, func, to, i), next));
  }
  return hd_after_saves(cx, saves, stores);
}
