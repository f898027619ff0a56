#include "compiler/graph/bounds.h"

#include <math.h>

#include "compiler/ir/scalar.h"

enum { MOST_DEPTH = 200, MOST_CONSTANTS = 1 << 12 };

typedef struct {
  double lo, hi;
} interval;

typedef struct {
  hd_map values;    // by their funcs
  hd_map intervals; // by expression
  hd_rewriter inliner;
  int depth;
} analysis;

static const interval anything = {-INFINITY, INFINITY};

// The func that defines a value, or the one given if it stands for none. NULL where only a run can tell.
static hd_func *definition_of(hd_context *cx, analysis *an, hd_func *func) {
  hd_value *value = hd_map_get(&an->values, func);
  if (!value) return func;
  if (value->is_constant && hd_value_capacity(value) <= MOST_CONSTANTS) hd_value_data(cx, value);
  const hd_node *node = value->variable ? NULL : value->producer;
  if (!node) return func->kind == HD_FUNC_DATA ? func : NULL;
  HD_EACH (input, node->inputs) hd_map_put(cx, &an->values, (*input)->func, *input);
  int output = 0;
  while (node->outputs.items[output] != value) output++;
  return node->definition->outputs.items[output].func;
}

// ---- One element as an expression ----

static hd_expr inline_call(hd_context *cx, hd_expr e, void *state) {
  analysis *an = state;
  if (e->kind != HD_CALL || e->func->tuple || an->depth > MOST_DEPTH) return e;
  for (int axis = 0; axis < e->count; axis++)
    if (e->args[axis]->kind != HD_CONST) return e;
  const hd_func *func = definition_of(cx, an, e->func);
  if (!func || !hd_is_true(hd_within_domain(cx, &func->axes, e->args))) return e;
  int64_t at = hd_ravel(cx, e->args, func->axes.extents, e->count)->integer;
  const hd_value *value = hd_map_get(&an->values, e->func);
  if (value && value->formulas) return value->formulas[at];
  if (func->kind == HD_FUNC_DATA) {
    hd_scalar element = hd_scalar_read(func->type, func->data, at);
    return hd_is_float(func->type) ? hd_real(cx, func->type, element.real)
                                   : hd_integer(cx, func->type, element.integer);
  }
  if (func->kind != HD_FUNC_PURE) return e;
  an->depth++;
  e = hd_rewrite(cx, &an->inliner, hd_substitute(cx, func->body, func->axes.vars, e->args, e->count));
  an->depth--;
  return e;
}

// ---- Intervals. A float's leaves NaN out, which becomes 0 as an integer. ----

static interval hull(interval a, interval b) {
  return (interval){fmin(a.lo, b.lo), fmax(a.hi, b.hi)};
}

// Zero times no bound is zero.
static interval product(interval a, interval b) {
  double corners[] = {a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi};
  interval all = {INFINITY, -INFINITY};
  for (int i = 0; i < HD_COUNT(corners); i++) {
    double corner = isnan(corners[i]) ? 0 : corners[i];
    all = hull(all, (interval){corner, corner});
  }
  return all;
}

static interval interval_of(hd_context *cx, analysis *an, hd_expr e);

static interval of_data(const hd_func *func) {
  int64_t count = hd_domain_points(&func->axes);
  interval all = {INFINITY, -INFINITY};
  for (int64_t at = 0; at < count && count <= MOST_CONSTANTS; at++) {
    double element = hd_scalar_cast(HD_F64, func->type, hd_scalar_read(func->type, func->data, at)).real;
    all = hull(all, (interval){element, element});
  }
  return all.lo <= all.hi ? all : anything;
}

static interval of_call(hd_context *cx, analysis *an, hd_expr call) {
  const hd_func *func = definition_of(cx, an, call->func);
  if (!func || func->tuple || func->kind == HD_FUNC_ORDERED || func->kind == HD_FUNC_INPUT) return anything;
  if (func->kind == HD_FUNC_DATA) return of_data(func);
  interval term = interval_of(cx, an, func->body);
  if (func->kind == HD_FUNC_PURE) return term;
  double steps = (double)hd_domain_points(&func->steps);
  if (func->combiner == HD_ADD) return product(term, (interval){0, steps});
  if (func->combiner != HD_MIN && func->combiner != HD_MAX) return anything;
  bool may_be_empty = steps == 0 || hd_domain_varies(&func->steps);
  return may_be_empty ? hull(term, interval_of(cx, an, hd_identity_of(cx, func))) : term;
}

// A member that the combiner takes from one side or the other, as an argmax does its index.
static interval of_member(hd_context *cx, analysis *an, hd_expr e) {
  const hd_func *func = e->args[0]->kind == HD_CALL ? e->args[0]->func : NULL;
  if (!func || func->kind != HD_FUNC_REDUCE || hd_domain_varies(&func->steps)) return anything;
  hd_expr combined = func->tuple->combined->args[e->integer];
  bool picks = combined->kind == HD_SELECT;
  for (int arm = 1; picks && arm < 3; arm++)
    picks = combined->args[arm]->kind == HD_MEMBER && combined->args[arm]->integer == e->integer;
  return picks ? interval_of(cx, an, hd_member_of(cx, func, func->body, (int)e->integer)) : anything;
}

static interval range_of_type(hd_dtype type) {
  double limit = ldexp(1, 8 * (int)hd_dtype_size(type) - hd_is_signed(type));
  return (interval){hd_is_signed(type) ? -limit : 0, limit - 1};
}

static interval saturated(hd_dtype type, interval real) {
  interval all = range_of_type(type);
  return hull((interval){fmax(real.lo, all.lo), fmin(real.hi, all.hi)}, (interval){0, 0});
}

static interval of_operator(hd_context *cx, analysis *an, hd_expr e) {
  interval a = interval_of(cx, an, e->args[e->kind == HD_SELECT]),
           b = interval_of(cx, an, e->args[e->count - 1]);
  bool drops_fraction = !hd_is_float(e->type);
  switch (e->kind) {
  case HD_ADD: return (interval){a.lo + b.lo, a.hi + b.hi};
  case HD_SUB: return (interval){a.lo - b.hi, a.hi - b.lo};
  case HD_MUL: return product(a, b);
  case HD_DIV: return b.lo > 0 ? product(a, (interval){1 / b.hi, 1 / b.lo}) : anything;
  case HD_MIN: return (interval){fmin(a.lo, b.lo), fmin(a.hi, b.hi)};
  case HD_MAX: return (interval){fmax(a.lo, b.lo), fmax(a.hi, b.hi)};
  case HD_NEG: return (interval){-a.hi, -a.lo};
  case HD_ABS: return (interval){0, fmax(-a.lo, a.hi)};
  case HD_SELECT: return hull(a, b);
  case HD_FLOOR:
  case HD_CEIL:
  case HD_ROUND: return (interval){floor(a.lo), ceil(a.hi)};
  case HD_ROUNDED: return a;
  case HD_CAST: return drops_fraction && hd_is_float(e->args[0]->type) ? saturated(e->type, a) : a;
  case HD_LOGISTIC_CDF: return (interval){0, 1};
  default: return anything;
  }
}

// Integers wrap round, and floats are rounded.
static interval within_type(hd_dtype type, interval a) {
  if (hd_is_float(type)) {
    double error = hd_is_half(type) ? 1e-2 : 1e-4;
    return a.lo <= a.hi ? (interval){a.lo - fabs(a.lo) * error, a.hi + fabs(a.hi) * error} : anything;
  }
  interval all = range_of_type(type);
  return a.lo >= all.lo && a.hi <= all.hi ? (interval){floor(a.lo), ceil(a.hi)} : all;
}

static interval interval_of(hd_context *cx, analysis *an, hd_expr e) {
  if (e->type == HD_INDEX || e->type == HD_BOOL) return (interval){(double)e->lo, (double)e->hi};
  if (e->kind == HD_CONST) {
    double value = hd_scalar_cast(HD_F64, e->type, (hd_scalar){e->integer}).real;
    return isnan(value) ? anything : (interval){value, value};
  }
  const interval *known = hd_map_get(&an->intervals, e);
  if (known) return *known;
  an->depth++;
  interval found = an->depth > MOST_DEPTH ? anything
                   : e->kind == HD_CALL   ? of_call(cx, an, e)
                   : e->kind == HD_MEMBER ? of_member(cx, an, e)
                                          : of_operator(cx, an, e);
  an->depth--;
  found = within_type(e->type, found);
  hd_map_put(cx, &an->intervals, e, HD_COPY(cx, interval, &found, 1));
  return found;
}

hd_element_bounds hd_bounds_of_element(hd_context *cx, hd_value *value, int64_t at) {
  analysis an = {.inliner = {.rule = inline_call, .state = &an}};
  hd_map_put(cx, &an.values, value->func, value);
  hd_expr indices[HD_MAX_RANK];
  hd_unravel(cx, hd_index(cx, at), value->shape.dims, value->shape.rank, indices);
  hd_expr element = hd_rewrite(cx, &an.inliner, hd_call(cx, value->func, indices));
  interval found = interval_of(cx, &an, element);
  return (hd_element_bounds){found.lo, found.hi, element};
}
