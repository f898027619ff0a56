#include "compiler/codegen/flushing.h"

#include <math.h>

enum { LEAST_PRODUCTS = 32 }; // a vector counts as one

static void find_arithmetic(hd_context *cx, hd_expr e, void *out_found) {
  (void)cx;
  bool is_copy =
      e->kind == HD_SELECT || e->kind == HD_BITCAST || (e->kind == HD_CAST && hd_is_half(e->args[0]->type));
  *(bool *)out_found |= !is_copy && e->count && hd_is_float(e->args[0]->type);
}

static bool only_copies(hd_context *cx, hd_expr e) {
  bool has_arithmetic = false;
  hd_visit(cx, e, find_arithmetic, &has_arithmetic);
  return !has_arithmetic;
}

static bool are_factors(hd_context *cx, hd_expr a, hd_expr b) {
  return a != b && a->reads && b->reads && only_copies(cx, a) && only_copies(cx, b);
}

// sum = sum + a * b. Past the end of a tile the product may be replaced by 0.
static bool adds_product(hd_context *cx, const hd_store *store) {
  hd_expr value = store->value;
  if ((value->kind != HD_FMA && value->kind != HD_ADD) || !hd_is_float(value->type)) return false;
  hd_expr sum = value->args[value->kind == HD_FMA ? 2 : 0],
          term = value->kind == HD_FMA ? value : value->args[1];
  if (sum->kind != HD_LOAD || sum->buffer != store->buffer || sum->args[0] != store->index) return false;
  if (term->kind == HD_SELECT && hd_is_zero(term->args[2]) && only_copies(cx, term->args[0]))
    term = term->args[1];
  return (term == value || term->kind == HD_MUL) && are_factors(cx, term->args[0], term->args[1]);
}

// NaN for a statement that has other arithmetic, and so for every statement around it.
static double count_products(hd_context *cx, hd_map *known, hd_stmt s);

static double count_in_expr(hd_context *cx, hd_expr e) {
  return only_copies(cx, e) ? 0 : NAN;
}

static double count_afresh(hd_context *cx, hd_map *known, hd_stmt s) {
  if (s->kind == HD_STORE && s->store.buffer->may_flush) return 0;
  if (s->kind == HD_STORE)
    return count_in_expr(cx, s->store.index) + count_in_expr(cx, s->store.predicate) +
           (adds_product(cx, &s->store) ? 1 : count_in_expr(cx, s->store.value));
  if (s->kind == HD_FOR)
    return (double)(s->loop.var->hi - s->loop.var->lo + 1) * count_products(cx, known, s->loop.body);
  if (s->kind == HD_LET) return count_in_expr(cx, s->let.value) + count_products(cx, known, s->let.body);
  if (s->kind == HD_ALLOCATE) return count_products(cx, known, s->allocate.body);
  if (s->kind == HD_IF)
    return count_in_expr(cx, s->branch.condition) + count_products(cx, known, s->branch.then) +
           count_products(cx, known, s->branch.otherwise);
  double total = 0;
  for (int i = 0; s->kind == HD_BLOCK && i < s->block.count && !isnan(total); i++)
    total += count_products(cx, known, s->block.items[i]);
  return total;
}

static double count_products(hd_context *cx, hd_map *known, hd_stmt s) {
  const double *earlier = hd_map_get(known, s);
  if (earlier) return *earlier;
  double count = count_afresh(cx, known, s);
  hd_map_put(cx, known, s, HD_COPY(cx, double, &count, 1));
  return count;
}

int hd_flushing_run(hd_context *cx, hd_map *known, const hd_stmt *items, int count) {
  double total = 0;
  int length = 0;
  for (int i = 0; i < count; i++) {
    double products = count_products(cx, known, items[i]);
    if (!(products > 0) && (!length || isnan(products))) break;
    total += products;
    if (products > 0) length = i + 1;
  }
  return total >= LEAST_PRODUCTS ? length : 0;
}
