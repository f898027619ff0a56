#include "compiler/lower/passes.h"

static bool is_self_copy(hd_context *cx, const hd_store *store) {
  hd_expr value = store->value;
  // Where its predicate fails, a load gives 0, and storing that is no copy.
  return value->kind == HD_LOAD && value->buffer == store->buffer && value->args[0] == store->index &&
         hd_and(cx, store->predicate, value->args[1]) == store->predicate;
}

static hd_stmt drop(hd_context *cx, hd_stmt s, void *unused) {
  if (s->kind == HD_STORE && is_self_copy(cx, &s->store)) return hd_nothing();
  return hd_map_children(cx, s, drop, unused);
}

hd_stmt hd_drop_self_copies(hd_context *cx, hd_stmt s) {
  return drop(cx, s, NULL);
}
