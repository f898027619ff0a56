#include "compiler/lower/passes.h"

// Where its predicate fails, a load gives 0, and storing that is no copy.
static bool is_old_value(hd_context *cx, const hd_store *store, hd_expr value) {
  return value->kind == HD_LOAD && value->buffer == store->buffer && value->args[0] == store->index &&
         hd_and(cx, store->predicate, value->args[1]) == store->predicate;
}

static hd_stmt drop(hd_context *cx, hd_stmt s, void *unused) {
  if (s->kind != HD_STORE || s->store.buffer->space != HD_GLOBAL) return hd_map_children(cx, s, drop, unused);
  hd_store store = s->store;
  hd_expr value = store.value;
  if (is_old_value(cx, &store, value)) return hd_nothing();
  // A store of only some lanes can be slower than one of all.
  if (value->kind != HD_SELECT || !is_old_value(cx, &store, value->args[2]) ||
      (store.lane && hd_depends(cx, value->args[0], store.lane)))
    return s;
  store.predicate = hd_and(cx, store.predicate, value->args[0]);
  store.value = value->args[1];
  return hd_store_stmt(cx, store);
}

hd_stmt hd_drop_self_copies(hd_context *cx, hd_stmt s) {
  return drop(cx, s, NULL);
}
