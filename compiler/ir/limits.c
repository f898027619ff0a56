#include "compiler/ir/limits.h"

void hd_list_conjuncts(hd_context *cx, hd_expr test, hd_exprs *list) {
  if (test->kind != HD_AND) {
    HD_PUSH(cx, *list, test);
    return;
  }
  for (int i = 0; i < test->count; i++) hd_list_conjuncts(cx, test->args[i], list);
}

// An index that was converted to meet an integer tensor keeps its order if it fits.
static bool is_converted_index(hd_expr e) {
  if (e->kind != HD_CAST || e->args[0]->type != HD_INDEX || e->args[0]->lo < 0) return false;
  return e->type == HD_I64 || (e->type == HD_I32 && e->args[0]->hi <= INT32_MAX);
}

bool hd_is_limit_on(hd_context *cx, hd_expr test, hd_expr var) {
  if (test->kind != HD_LT && test->kind != HD_LE) return false;
  hd_expr index = test->args[0], bound = test->args[1], rest;
  if (index->type == HD_INDEX)
    index = hd_sub(cx, index, bound);
  else if (is_converted_index(index) && !hd_depends(cx, bound, var))
    index = index->args[0];
  else
    return false;
  int64_t stride;
  return hd_split_stride(cx, index, var, &stride, &rest) && stride > 0;
}
