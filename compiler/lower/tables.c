#include "compiler/ir/scalar.h"
#include "compiler/lower/passes.h"

static hd_expr fold(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  if (e->kind != HD_LOAD || !e->buffer->table || !hd_is_float(e->type) || e->args[0]->kind != HD_CONST ||
      !hd_is_true(e->args[1]) || !hd_is_true(hd_within(cx, e->args[0], e->buffer->elements)))
    return e;
  return hd_real(cx, e->type, hd_scalar_read(e->type, e->buffer->table, e->args[0]->integer).real);
}

hd_stmt hd_fold_tables(hd_context *cx, hd_stmt s) {
  return hd_rewrite_stmt(cx, &(hd_rewriter){.rule = fold}, s);
}
