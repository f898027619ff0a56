#include "compiler/lower/passes.h"

typedef struct {
  int count;
  int64_t starts[4]; // part i is [starts[i], starts[i + 1])
} parts;

static bool all_hold(hd_context *cx, hd_exprs tests, hd_expr var, int64_t lo, int64_t hi) {
  hd_expr narrowed = hd_var_between(cx, var->name, lo, hi);
  hd_rewriter substitution = hd_substitution(cx, &var, &narrowed, 1);
  HD_EACH (test, tests)
    if (!hd_is_true(hd_rewrite(cx, &substitution, *test))) return false;
  return true;
}

// How far from `middle` toward `end` all tests hold.
static int64_t reach(hd_context *cx, hd_exprs tests, hd_expr var, int64_t middle, int64_t end) {
  int64_t good = middle, bad = end < middle ? end - 1 : end + 1;
  for (int64_t next; (next = good + (bad - good) / 2) != good;) {
    if (all_hold(cx, tests, var, next < middle ? next : middle, next < middle ? middle : next))
      good = next;
    else
      bad = next;
  }
  return good;
}

static parts find_parts(hd_context *cx, hd_expr var, hd_stmt body) {
  hd_exprs comparisons = {0}, tests = {0};
  hd_collect_in_stmt(cx, body, HD_LT, &comparisons);
  hd_collect_in_stmt(cx, body, HD_LE, &comparisons);
  int64_t middle = var->lo + (var->hi - var->lo) / 2;
  HD_EACH (test, comparisons)
    if (hd_depends(cx, *test, var) && all_hold(cx, (hd_exprs){test, 1, 1}, var, middle, middle))
      HD_PUSH(cx, tests, *test);
  int64_t ends[] = {reach(cx, tests, var, middle, var->lo), reach(cx, tests, var, middle, var->hi) + 1,
                    var->hi + 1};
  parts found = {.starts = {var->lo}};
  for (int i = 0; i < HD_COUNT(ends); i++)
    if (ends[i] > found.starts[found.count]) found.starts[++found.count] = ends[i];
  return found;
}

static hd_expr var_for(hd_context *cx, hd_expr var, const parts *all, int part) {
  return all->count == 1 ? var : hd_var_between(cx, var->name, all->starts[part], all->starts[part + 1] - 1);
}

hd_stmt hd_partition_serial(hd_context *cx, hd_expr var, hd_stmt body) {
  parts all = find_parts(cx, var, body);
  hd_stmt loops = hd_nothing();
  for (int part = 0; part < all.count; part++) {
    hd_expr narrowed = var_for(cx, var, &all, part);
    loops = hd_then(cx, loops, hd_for(cx, narrowed, HD_SERIAL, hd_substitute_stmt(cx, body, var, narrowed)));
  }
  return loops;
}

hd_stmt hd_partition_cases(hd_context *cx, hd_expr var, hd_stmt body) {
  parts all = find_parts(cx, var, body);
  if (all.count == 1) return body;
  hd_stmt cases = hd_nothing();
  for (int part = all.count - 1; part >= 0; part--) {
    hd_expr narrowed = var_for(cx, var, &all, part);
    hd_stmt version = hd_let(cx, narrowed, var, hd_substitute_stmt(cx, body, var, narrowed));
    cases = hd_if(cx, hd_below(cx, var, all.starts[part + 1]), version, cases);
  }
  return cases;
}
