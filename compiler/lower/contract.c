#include "compiler/lower/passes.h"

// Whether the operation may hand this operand on to a sum.
static bool leads_to_sum(hd_expr e, int place) {
  return e->kind == HD_ADD || e->kind == HD_SUB || e->kind == HD_NEG || e->kind == HD_SELECT ||
         (e->kind == HD_FMA && place == 2);
}

// For a value that meets no sum, and so is rounded anyway.
static hd_expr unmarked(hd_context *cx, hd_expr e) {
  if (e->kind == HD_NEG) return hd_unary(cx, HD_NEG, unmarked(cx, e->args[0]));
  if (e->kind == HD_SELECT)
    return hd_select(cx, e->args[0], unmarked(cx, e->args[1]), unmarked(cx, e->args[2]));
  return e->kind == HD_ROUNDED ? e->args[0] : e;
}

static hd_expr with_needed_marks(hd_context *cx, hd_expr e) {
  hd_expr args[3];
  if (!e->count || e->count > HD_COUNT(args) || !hd_is_float(e->args[e->count - 1]->type)) return e;
  for (int i = 0; i < e->count; i++) args[i] = leads_to_sum(e, i) ? e->args[i] : unmarked(cx, e->args[i]);
  return hd_rebuild(cx, e, args);
}

static hd_expr contract(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  if ((e->kind != HD_ADD && e->kind != HD_SUB) || !hd_is_float(e->type)) return with_needed_marks(cx, e);
  hd_expr a = e->args[0], b = e->args[1];
  if (b->kind == HD_MUL && b->reads)
    return hd_fma(cx, e->kind == HD_SUB ? hd_unary(cx, HD_NEG, b->args[0]) : b->args[0], b->args[1], a);
  if (a->kind == HD_MUL && a->reads)
    return hd_fma(cx, a->args[0], a->args[1], e->kind == HD_SUB ? hd_unary(cx, HD_NEG, b) : b);
  return e;
}

// A compiler may follow a value through any array but the launch's result.
static hd_stmt unmark_stores(hd_context *cx, hd_stmt s, void *unused) {
  if (s->kind != HD_STORE) return hd_map_children(cx, s, unmark_stores, unused);
  hd_store store = s->store;
  if (store.buffer->space != HD_GLOBAL || !hd_is_float(store.value->type)) return s;
  store.value = unmarked(cx, store.value);
  return store.value == s->store.value ? s : hd_store_stmt(cx, store);
}

hd_stmt hd_contract_products(hd_context *cx, hd_stmt s) {
  return unmark_stores(cx, hd_rewrite_stmt(cx, &(hd_rewriter){.rule = contract}, s), NULL);
}
