#include "compiler/lower/passes.h"

enum { MAX_STATEMENTS = 1 << 15 };

static void count_statement(hd_context *cx, hd_stmt s, void *count) {
  (void)cx;
  *(int64_t *)count += s->kind != HD_BLOCK;
}

static hd_stmt unroll(hd_context *cx, hd_stmt s, void *unused) {
  s = hd_map_children(cx, s, unroll, unused);
  if (s->kind != HD_FOR || s->loop.kind != HD_UNROLLED) return s;
  hd_expr var = s->loop.var;
  int64_t size = 0, count = var->hi - var->lo + 1;
  hd_visit_stmts(cx, s->loop.body, count_statement, &size);
  if (size > MAX_STATEMENTS / count)
    hd_raise(cx, HD_INVALID,
             "unrolling loop '%s', which has %lld iterations, would make more than %d statements", var->name,
             (long long)count, MAX_STATEMENTS);
  hd_stmt *copies = HD_ARRAY(cx, hd_stmt, count);
  for (int i = 0; i < count; i++)
    copies[i] = hd_substitute_stmt(cx, s->loop.body, var, hd_index(cx, var->lo + i));
  return hd_block(cx, copies, (int)count);
}

hd_stmt hd_unroll_loops(hd_context *cx, hd_stmt s) {
  return unroll(cx, s, NULL);
}
