#include "compiler/lower/passes.h"

// Which elements of one private array are read, other than to update themselves.
typedef struct {
  const hd_array *array;
  bool *is_read;
} liveness;

static void mark_reads(hd_context *cx, hd_stmt s, void *state) {
  liveness *live = state;
  if (s->kind != HD_STORE && s->kind != HD_INSTRUCTION) return;
  hd_exprs loads = {0};
  hd_collect_in_stmt(cx, s, HD_LOAD, &loads);
  HD_EACH (load, loads) {
    hd_expr index = (*load)->args[0];
    bool is_update = s->kind == HD_STORE && s->store.buffer == live->array && s->store.index == index;
    if ((*load)->buffer != live->array || is_update) continue;
    for (int64_t at = index->lo > 0 ? index->lo : 0; at <= index->hi && at < live->array->elements; at++)
      live->is_read[at] = true;
  }
}

static hd_stmt drop_unread(hd_context *cx, hd_stmt s, void *state) {
  const liveness *live = state;
  if (s->kind != HD_STORE || s->store.buffer != live->array)
    return hd_map_children(cx, s, drop_unread, state);
  hd_expr index = s->store.index;
  for (int64_t at = index->lo > 0 ? index->lo : 0; at <= index->hi && at < live->array->elements; at++)
    if (live->is_read[at]) return s;
  return hd_nothing();
}

static hd_stmt find_arrays(hd_context *cx, hd_stmt s, void *unused) {
  if (s->kind == HD_ALLOCATE && s->allocate.buffer->space == HD_PRIVATE) {
    liveness live = {s->allocate.buffer, HD_ARRAY(cx, bool, s->allocate.buffer->elements)};
    hd_visit_stmts(cx, s, mark_reads, &live);
    s = drop_unread(cx, s, &live);
  }
  return hd_map_children(cx, s, find_arrays, unused);
}

hd_stmt hd_drop_dead_stores(hd_context *cx, hd_stmt s) {
  return find_arrays(cx, s, NULL);
}
