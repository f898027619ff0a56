// Walking and rewriting expressions. They are graphs with much sharing, so every walk remembers where it was.
#include "compiler/ir/intern.h"

static bool reaches(hd_context *cx, hd_expr e, hd_expr var, hd_map *seen, int *steps) {
  if (e == var) return true;
  if (!(e->vars & var->vars) || !e->count) return false;
  if (++*steps > 32) { // most searches end before a table would pay
    if (hd_map_get(seen, e)) return false;
    hd_map_put(cx, seen, e, e);
  }
  for (int i = 0; i < e->count; i++)
    if (reaches(cx, e->args[i], var, seen, steps)) return true;
  return false;
}

bool hd_depends(hd_context *cx, hd_expr e, hd_expr var) {
  hd_map seen = {.is_temporary = true};
  int steps = 0;
  bool depends = reaches(cx, e, var, &seen, &steps);
  hd_map_release(cx, &seen);
  return depends;
}

static void visit_once(hd_context *cx, hd_expr e, void (*visit)(hd_context *, hd_expr, void *), void *state,
                       hd_map *seen) {
  if (hd_map_get(seen, e)) return;
  hd_map_put(cx, seen, e, e);
  for (int i = 0; i < e->count; i++) visit_once(cx, e->args[i], visit, state, seen);
  visit(cx, e, state);
}

void hd_visit(hd_context *cx, hd_expr e, void (*visit)(hd_context *, hd_expr, void *), void *state) {
  hd_map seen = {.is_temporary = true};
  visit_once(cx, e, visit, state, &seen);
  hd_map_release(cx, &seen);
}

static void collect(hd_context *cx, hd_expr e, hd_expr_kind kind, hd_exprs *list, hd_map *seen) {
  if ((kind == HD_CALL || kind == HD_LOAD) && !e->reads) return;
  if (hd_map_get(seen, e)) return;
  hd_map_put(cx, seen, e, e);
  for (int i = 0; i < e->count; i++) collect(cx, e->args[i], kind, list, seen);
  if (e->kind != kind) return;
  HD_EACH (known, *list)
    if (*known == e) return;
  HD_PUSH(cx, *list, e);
}

void hd_collect(hd_context *cx, hd_expr e, hd_expr_kind kind, hd_exprs *list) {
  hd_map seen = {.is_temporary = true};
  collect(cx, e, kind, list, &seen);
  hd_map_release(cx, &seen);
}

hd_expr hd_rebuild(hd_context *cx, hd_expr e, const hd_expr *args) {
  int same = 0;
  while (same < e->count && args[same] == e->args[same]) same++;
  if (same == e->count) return e;
  switch (e->kind) {
  case HD_SUM: return hd_sum(cx, args, e->coefficients, e->count, e->integer);
  case HD_CALL: return hd_call(cx, e->func, args);
  case HD_LOAD: return hd_load(cx, e->buffer, args[0], args[1]);
  case HD_CAST: return hd_cast(cx, e->type, args[0]);
  case HD_BITCAST: return hd_bitcast(cx, e->type, args[0]);
  case HD_TUPLE: return hd_tuple(cx, args, e->count);
  case HD_MEMBER: return hd_tuple_member(cx, e->type, args[0], (int)e->integer);
  case HD_AND:
  case HD_OR: return hd_logic(cx, e->kind, args, e->count);
  case HD_SELECT: return hd_select(cx, args[0], args[1], args[2]);
  case HD_FMA: return hd_fma(cx, args[0], args[1], args[2]);
  default: return e->count == 1 ? hd_unary(cx, e->kind, args[0]) : hd_binary(cx, e->kind, args[0], args[1]);
  }
}

hd_expr hd_rewrite(hd_context *cx, hd_rewriter *rewriter, hd_expr e) {
  if (rewriter->only_vars && !(e->vars & rewriter->only_vars)) return e;
  hd_expr result = hd_map_get(&rewriter->done, e);
  if (result) return result;
  hd_expr few[8] = {0};
  hd_expr *args = e->count <= HD_COUNT(few) ? few : HD_ARRAY(cx, hd_expr, e->count);
  for (int i = 0; i < e->count; i++) args[i] = hd_rewrite(cx, rewriter, e->args[i]);
  result = hd_rebuild(cx, e, args);
  if (rewriter->rule) result = rewriter->rule(cx, result, rewriter->state);
  if (e->count || result != e) hd_map_put(cx, &rewriter->done, e, result);
  return result;
}

hd_rewriter hd_substitution(hd_context *cx, const hd_expr *vars, const hd_expr *values, int count) {
  hd_rewriter rewriter = {0};
  for (int i = 0; i < count; i++) {
    rewriter.only_vars |= vars[i]->vars;
    hd_map_put(cx, &rewriter.done, vars[i], hd_settle(cx, values[i]));
  }
  return rewriter;
}

hd_expr hd_substitute(hd_context *cx, hd_expr e, const hd_expr *vars, const hd_expr *values, int count) {
  if (!count) return e;
  hd_rewriter rewriter = hd_substitution(cx, vars, values, count);
  rewriter.done.is_temporary = true;
  e = hd_rewrite(cx, &rewriter, e);
  hd_map_release(cx, &rewriter.done);
  return e;
}
