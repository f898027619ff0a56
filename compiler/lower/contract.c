#include "compiler/lower/passes.h"

static hd_expr contract(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  if ((e->kind != HD_ADD && e->kind != HD_SUB) || !hd_is_float(e->type)) return e;
  hd_expr a = e->args[0], b = e->args[1];
  if (b->kind == HD_MUL && b->reads)
    return hd_fma(cx, e->kind == HD_SUB ? hd_unary(cx, HD_NEG, b->args[0]) : b->args[0], b->args[1], a);
  if (a->kind == HD_MUL && a->reads)
    return hd_fma(cx, a->args[0], a->args[1], e->kind == HD_SUB ? hd_unary(cx, HD_NEG, b) : b);
  return e;
}

hd_stmt hd_contract_products(hd_context *cx, hd_stmt s) {
  return hd_rewrite_stmt(cx, &(hd_rewriter){.rule = contract}, s);
}
