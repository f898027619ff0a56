#include "compiler/graph/growth.h"

#include <math.h>

#include "compiler/graph/traits.h"
#include "compiler/ir/scalar.h"

enum { MOST_NESTED_CONDITIONS = 3 }; // each doubles the work

static const double F16_MAX = 65504;

const hd_growth hd_fixed_growth = {.lo = -INFINITY, .hi = INFINITY};
const hd_growth hd_product_growth = {.varies = true, .degree = 1, .lo = -INFINITY, .hi = INFINITY};

// ---- Operators ----

// A NaN is no bound.
static hd_growth within(hd_growth g, double lo, double hi) {
  g.lo = fmax(lo, -INFINITY);
  g.hi = fmin(hi, INFINITY);
  return g;
}

static hd_growth of_degree(hd_growth g, double degree) {
  g.degree = degree;
  g.is_large = false;
  return g;
}

static hd_growth either(hd_growth a, hd_growth b) {
  return (hd_growth){a.varies || b.varies,     fmax(a.degree, b.degree),
                     a.is_large || b.is_large, fmin(a.lo, b.lo),
                     fmax(a.hi, b.hi),         .is_summary = a.is_summary || b.is_summary};
}

static hd_growth magnitude(hd_growth a) {
  return within(a, fmax(0, fmax(a.lo, -a.hi)), fmax(a.hi, -a.lo));
}

// A fixed factor may be what makes a mean of a sum.
static bool may_shrink(hd_growth factor) {
  return !factor.varies && magnitude(factor).lo < 1;
}

static hd_growth product(hd_growth a, hd_growth b) {
  double ends[] = {a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi};
  hd_growth g = of_degree(either(a, b), a.degree + b.degree);
  g.is_large = (a.is_large && !may_shrink(b)) || (b.is_large && !may_shrink(a));
  return within(g, fmin(fmin(ends[0], ends[1]), fmin(ends[2], ends[3])),
                fmax(fmax(ends[0], ends[1]), fmax(ends[2], ends[3])));
}

static hd_growth quotient(hd_growth a, hd_growth b) {
  bool may_be_zero = magnitude(b).lo == 0;
  hd_growth inverse = of_degree(b, isinf(b.degree) ? 0 : -b.degree);
  inverse =
      may_be_zero ? within(inverse, b.lo < 0 ? -INFINITY : 0, INFINITY) : within(inverse, 1 / b.hi, 1 / b.lo);
  if (may_be_zero && !b.is_summary && b.varies) inverse.degree = INFINITY;
  hd_growth g = product(a, inverse);
  g.is_large = may_be_zero && g.degree < 0;
  return g;
}

static hd_growth power(hd_growth a, hd_growth b) {
  if (b.varies || b.lo != b.hi) return within(of_degree(either(a, b), INFINITY), NAN, NAN);
  double p = fabs(b.lo);
  hd_growth size = magnitude(a), g = of_degree(a, p ? p * a.degree : 0);
  g = fmod(p, 2) == 1 ? within(g, pow(a.lo, p), pow(a.hi, p)) : within(g, pow(size.lo, p), pow(size.hi, p));
  g.is_large = a.is_large && p >= 1;
  return b.lo < 0 ? quotient(within(hd_fixed_growth, 1, 1), g) : g;
}

// Of a function that never falls.
static hd_growth rising(hd_expr_kind kind, hd_growth a) {
  return within(a, hd_scalar_apply(kind, HD_F64, &(hd_scalar){.real = a.lo}).real,
                hd_scalar_apply(kind, HD_F64, &(hd_scalar){.real = a.hi}).real);
}

static hd_growth exponential(hd_expr_kind kind, hd_growth a) {
  hd_growth g = of_degree(rising(kind, a), isinf(a.hi) ? INFINITY : 0);
  g.is_large = g.hi > F16_MAX;
  return g;
}

// `are_same` says that the operands are one value.
static hd_growth apply(hd_expr_kind kind, hd_growth a, hd_growth b, bool are_same) {
  switch (kind) {
  case HD_ADD: return within(either(a, b), a.lo + b.lo, a.hi + b.hi);
  case HD_SUB: return within(either(a, b), a.lo - b.hi, b.is_peak ? 0 : a.hi - b.lo);
  case HD_SCALE:
  case HD_MUL: return are_same ? power(a, within(hd_fixed_growth, 2, 2)) : product(a, b);
  case HD_DIV: return quotient(a, b);
  case HD_MIN: return within(either(a, b), fmin(a.lo, b.lo), fmin(a.hi, b.hi));
  case HD_MAX: return within(either(a, b), fmax(a.lo, b.lo), fmax(a.hi, b.hi));
  case HD_NEG: return within(a, -a.hi, -a.lo);
  case HD_ABS: return magnitude(a);
  case HD_SQRT: return power(a, within(hd_fixed_growth, 0.5, 0.5));
  case HD_POW: return power(a, b);
  case HD_EXP:
  case HD_EXPM1: return exponential(kind, a);
  case HD_LOG:
  case HD_LOG1P: return of_degree(rising(kind, a), 0);
  case HD_FLOOR:
  case HD_CEIL:
  case HD_ROUND:
  case HD_TANH:
  case HD_ERF:
  case HD_ATAN:
  case HD_LOGISTIC_CDF: return rising(kind, a);
  case HD_SIN:
  case HD_COS:
  case HD_ASIN:
  case HD_ACOS: return within(a, -M_PI, M_PI);
  case HD_TAN: return within(of_degree(a, INFINITY), NAN, NAN);
  default: return within(either(a, b), NAN, NAN); // a remainder or a gate is no larger than its operand
  }
}

// Bounds say more than a degree.
static const hd_growth *settle(hd_context *cx, hd_growth g) {
  if (!g.varies || magnitude(g).hi <= F16_MAX) g = of_degree(g, fmin(g.degree, 0));
  return HD_COPY(cx, hd_growth, &g, 1);
}

// ---- Expressions and funcs ----

typedef struct {
  hd_map *funcs;
  hd_map exprs; // under the conditions that are assumed
  int conditions;
} survey;

static const hd_growth *of_expr(hd_context *cx, survey *s, hd_expr e);

// One arm of `x < c ? yes : no`, in which x is known to lie on its side of the constant.
static hd_growth of_arm(hd_context *cx, survey *s, hd_expr choice, bool holds) {
  hd_expr condition = choice->args[0], arm = choice->args[holds ? 1 : 2];
  if ((condition->kind != HD_LT && condition->kind != HD_LE) || !hd_is_float(condition->args[0]->type) ||
      s->conditions == MOST_NESTED_CONDITIONS)
    return *of_expr(cx, s, arm);
  bool is_first = condition->args[0]->kind != HD_CONST;
  hd_expr x = condition->args[is_first ? 0 : 1];
  hd_growth g = *of_expr(cx, s, x), limit = *of_expr(cx, s, condition->args[is_first ? 1 : 0]);
  g = is_first == holds ? within(g, g.lo, fmin(g.hi, limit.hi)) : within(g, fmax(g.lo, limit.lo), g.hi);
  if (g.lo > g.hi) return (hd_growth){.lo = INFINITY, .hi = -INFINITY}; // this arm is never taken
  survey assuming = {s->funcs, .conditions = s->conditions + 1};
  hd_map_put(cx, &assuming.exprs, x, settle(cx, g));
  return *of_expr(cx, &assuming, arm);
}

static hd_growth of_reduction(hd_context *cx, survey *s, const hd_func *func) {
  hd_growth g = *of_expr(cx, s, func->body);
  double count = (double)hd_domain_points(&func->steps);
  if (hd_sums_products(func)) {
    g = within(either(*of_expr(cx, s, hd_factors_in(func)[0]), *of_expr(cx, s, hd_factors_in(func)[1])), NAN,
               NAN);
  } else if (func->combiner == HD_ADD) {
    g = within(g, count * g.lo, count * g.hi);
    g.is_large |= count > 1;
  } else if (func->combiner == HD_MUL) {
    g = power(g, within(hd_fixed_growth, count, count));
  }
  g.is_summary = true;
  g.is_peak = func->combiner == HD_MAX;
  return g;
}

// What one step does to values of its own size, many steps do many times over.
static hd_growth of_updates(hd_context *cx, survey *s, const hd_func *func) {
  hd_growth g = within(either(*of_expr(cx, s, func->body), hd_product_growth), NAN, NAN);
  hd_map_put(cx, s->funcs, func, settle(cx, g));
  HD_EACH (assignment, func->assignments) {
    hd_expr value = assignment->value;
    g = either(g, *of_expr(cx, s, value));
    for (int i = 0; value->kind == HD_ADD && i < 2; i++)
      g.is_large |= value->args[i]->kind == HD_CALL && value->args[i]->func == func;
  }
  return g;
}

// A member of a declared reduction grows as two terms do when they are combined, and a sum has no bound.
static const hd_growth *of_member(hd_context *cx, survey *s, hd_expr e) {
  const hd_func *func = e->args[0]->func;
  int member = (int)e->integer;
  const hd_growth *term = of_expr(cx, s, hd_member_of(cx, func, func->body, member));
  if (func->kind == HD_FUNC_PURE) return term;
  hd_expr_kind kind = func->tuple->combined->args[member]->kind;
  hd_growth g = either(*term, *of_expr(cx, s, hd_combine(cx, func, func->body, func->body)->args[member]));
  if (g.lo < term->lo || g.hi > term->hi) g = within(g, g.lo < 0 ? NAN : 0, NAN);
  g.is_large |= kind == HD_ADD || kind == HD_MUL;
  g.is_summary = true;
  g.is_peak = kind == HD_MAX;
  return settle(cx, g);
}

static const hd_growth *of_func(hd_context *cx, hd_map *funcs, const hd_func *func) {
  const hd_growth *g = hd_map_get(funcs, func);
  if (g) return g;
  survey s = {.funcs = funcs};
  g = func->kind == HD_FUNC_PURE      ? of_expr(cx, &s, func->body)
      : func->kind == HD_FUNC_REDUCE  ? settle(cx, of_reduction(cx, &s, func))
      : func->kind == HD_FUNC_ORDERED ? settle(cx, of_updates(cx, &s, func))
                                      : &hd_fixed_growth;
  hd_map_put(cx, funcs, func, g);
  return g;
}

static const hd_growth *of_node(hd_context *cx, survey *s, hd_expr e) {
  if (e->kind == HD_CONST) return settle(cx, within(hd_fixed_growth, e->real, e->real));
  if (e->kind == HD_CALL) return of_func(cx, s->funcs, e->func);
  if (e->kind == HD_MEMBER) return of_member(cx, s, e);
  if (e->kind == HD_SELECT) return settle(cx, either(of_arm(cx, s, e, true), of_arm(cx, s, e, false)));
  const hd_growth *a = of_expr(cx, s, e->args[0]), *b = of_expr(cx, s, e->args[e->count - 1]);
  if (e->kind == HD_CAST) return a;
  hd_growth g = apply(e->kind, *a, *b, a == b && a->varies);
  g.is_peak = false;
  return settle(cx, g);
}

static const hd_growth *of_expr(hd_context *cx, survey *s, hd_expr e) {
  if (!hd_is_float(e->type)) return &hd_fixed_growth;
  const hd_growth *g = hd_map_get(&s->exprs, e);
  if (!g) hd_map_put(cx, &s->exprs, e, g = of_node(cx, s, e));
  return g;
}

// ---- Nodes ----

const hd_growth *hd_growth_of(hd_context *cx, const hd_node *node, const hd_growth *const *inputs) {
  const hd_instance *definition = node->definition;
  hd_map funcs = {0};
  for (int i = 0; i < node->inputs.count; i++) {
    const hd_func *input = definition->inputs.items[i].func;
    if (input->body->kind != HD_CONST) hd_map_put(cx, &funcs, input, inputs[i]);
  }
  hd_growth *results = HD_ARRAY(cx, hd_growth, node->outputs.count);
  for (int i = 0; i < node->outputs.count; i++) {
    results[i] = *of_func(cx, &funcs, definition->outputs.items[i].func);
    results[i].is_summary = results[i].is_peak = false;
  }
  return results;
}

bool hd_outgrows_products(const hd_growth *growth) {
  return growth->degree > 1 + 1e-9 || growth->is_large; // powers such as 1 / 3 are rounded
}

bool hd_is_bounded_in(hd_context *cx, const hd_node *node, const bool *is_chosen) {
  const hd_growth **inputs = HD_ARRAY(cx, const hd_growth *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++)
    inputs[i] = HD_COPY(cx, hd_growth, is_chosen[i] ? &hd_product_growth : &hd_fixed_growth, 1);
  const hd_growth *results = hd_growth_of(cx, node, inputs);
  for (int i = 0; i < node->outputs.count; i++)
    if (results[i].degree > 0 || results[i].is_large) return false;
  return true;
}
