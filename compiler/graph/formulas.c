#include "compiler/graph/formulas.h"

#include "compiler/graph/real_sizes.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"

#include <math.h>

enum { MOST_ELEMENTS = 64 };

static bool is_small(const hd_domain *domain) {
  return !hd_domain_varies(domain) && hd_domain_points(domain) <= MOST_ELEMENTS;
}

// ---- From a model's integers to indices ----

// No arithmetic on a few of these wraps round.
static bool is_modest(hd_expr index, hd_dtype type) {
  int64_t limit = type == HD_I32 ? INT32_MAX : INT64_C(1) << 48;
  return index->lo >= -limit && index->hi <= limit;
}

// The index that `e` equals, or NULL.
static hd_expr as_index(hd_context *cx, hd_expr e) {
  if (e->type != HD_I64 && e->type != HD_I32) return NULL;
  hd_expr index = e->kind == HD_CONST ? hd_index(cx, e->integer) : e->kind == HD_CAST ? e->args[0] : NULL;
  if (index && index->type == HD_BOOL) return hd_cast(cx, HD_INDEX, index);
  if (index && index->type != HD_INDEX) index = as_index(cx, index);
  return index && is_modest(index, e->type) ? index : NULL;
}

// A model's integers round toward zero.
static hd_expr divide(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b) {
  hd_expr negative = hd_times(cx, hd_binary(cx, kind, hd_times(cx, a, -1), b), -1);
  return hd_select(cx, hd_below(cx, a, 0), negative, hd_binary(cx, kind, a, b));
}

// ---- From floats to indices, where no step rounds ----

// numerator / 2^shift. The numerator is NULL for a float that is not known to be such a fraction.
typedef struct {
  hd_expr numerator;
  int shift;
} fraction;

enum { MOST_SHIFT = 12 };

// Whether the type holds every integer in the index's range, with a bit to spare.
static bool has_room(hd_dtype type, hd_expr index) {
  int bits = type == HD_F64 ? 48 : type == HD_F32 ? 23 : type == HD_F16 ? 10 : 7;
  return index->lo >= -(INT64_C(1) << bits) && index->hi <= INT64_C(1) << bits;
}

static fraction exact(hd_dtype type, hd_expr numerator, int shift) {
  return numerator && shift <= MOST_SHIFT && has_room(type, numerator) ? (fraction){numerator, shift}
                                                                       : (fraction){0};
}

static fraction constant_fraction(hd_context *cx, hd_dtype type, double value) {
  for (int shift = 0; shift <= MOST_SHIFT && fabs(value) <= INT32_MAX; shift++)
    if (ldexp(value, shift) == floor(ldexp(value, shift)))
      return exact(type, hd_index(cx, (int64_t)ldexp(value, shift)), shift);
  return (fraction){0};
}

static fraction as_fraction(hd_context *cx, hd_expr e, int depth);

// Both operands of `e`, as numerators over one denominator.
static bool as_fractions(hd_context *cx, hd_expr e, int depth, hd_expr *out_numerators, int *out_shift) {
  fraction a = as_fraction(cx, e->args[0], depth + 1), b = as_fraction(cx, e->args[1], depth + 1);
  if (!a.numerator || !b.numerator) return false;
  *out_shift = a.shift > b.shift ? a.shift : b.shift;
  out_numerators[0] = hd_times(cx, a.numerator, 1 << (*out_shift - a.shift));
  out_numerators[1] = hd_times(cx, b.numerator, 1 << (*out_shift - b.shift));
  return true;
}

static fraction as_fraction(hd_context *cx, hd_expr e, int depth) {
  enum { MOST_DEPTH = 12 }; // shared operands are visited again
  if (!hd_is_float(e->type) || depth > MOST_DEPTH) return (fraction){0};
  if (e->kind == HD_CONST) return constant_fraction(cx, e->type, e->real);
  if (e->kind == HD_CAST && !hd_is_float(e->args[0]->type))
    return exact(e->type, e->args[0]->type == HD_INDEX ? e->args[0] : as_index(cx, e->args[0]), 0);
  if (e->kind == HD_CAST || e->kind == HD_ROUNDED || e->kind == HD_NEG) {
    fraction a = as_fraction(cx, e->args[0], depth + 1);
    return exact(e->type, a.numerator && e->kind == HD_NEG ? hd_times(cx, a.numerator, -1) : a.numerator,
                 a.shift);
  }
  hd_expr n[2];
  int shift;
  if (e->kind == HD_MUL || e->kind == HD_DIV) {
    fraction a = as_fraction(cx, e->args[0], depth + 1), b = {0};
    int exponent;
    if (e->kind == HD_MUL)
      b = as_fraction(cx, e->args[1], depth + 1);
    else if (e->args[1]->kind == HD_CONST && fabs(frexp(e->args[1]->real, &exponent)) == 0.5)
      b = constant_fraction(cx, e->type, 1 / e->args[1]->real);
    if (!a.numerator || !b.numerator || !has_room(HD_F32, b.numerator)) return (fraction){0};
    return has_room(HD_F32, a.numerator)
               ? exact(e->type, hd_binary(cx, HD_MUL, a.numerator, b.numerator), a.shift + b.shift)
               : (fraction){0};
  }
  bool is_linear = e->kind == HD_ADD || e->kind == HD_SUB || e->kind == HD_MIN || e->kind == HD_MAX;
  if (!is_linear || !as_fractions(cx, e, depth, n, &shift)) return (fraction){0};
  return exact(e->type, hd_binary(cx, e->kind, n[0], n[1]), shift);
}

// What FLOOR, CEIL or a CAST to an integer makes of a float, or NULL. A last division may round, since that
// cannot take a quotient of such small numbers to the next integer.
static hd_expr as_whole(hd_context *cx, hd_expr_kind kind, hd_expr e) {
  fraction value = as_fraction(cx, e, 0);
  hd_expr n[2] = {value.numerator, hd_index(cx, 1 << value.shift)};
  if (!n[0] && (e->kind != HD_DIV || !as_fractions(cx, e, 0, n, &value.shift) || !has_room(e->type, n[0])))
    return NULL;
  if (n[1]->hi < 0)
    for (int i = 0; i < 2; i++) n[i] = hd_times(cx, n[i], -1);
  if (n[1]->lo < 1) return NULL;
  if (kind == HD_CAST) return divide(cx, HD_DIV, n[0], n[1]);
  return hd_binary(cx, HD_DIV, kind == HD_CEIL ? hd_add(cx, n[0], hd_plus(cx, n[1], -1)) : n[0], n[1]);
}

// `e` has float operands. An exporter writes floor(float(H) * 2.0) or ceil(H / 32.0) for sizes.
static hd_expr lift_floats(hd_context *cx, hd_expr e) {
  hd_expr n[2], whole = NULL;
  int shift;
  if (e->kind == HD_LT || e->kind == HD_LE || e->kind == HD_EQ)
    return as_fractions(cx, e, 0, n, &shift) ? hd_binary(cx, e->kind, n[0], n[1]) : e;
  if (e->kind == HD_FLOOR || e->kind == HD_CEIL ||
      (e->kind == HD_CAST && (e->type == HD_I64 || e->type == HD_I32)))
    whole = as_whole(cx, e->kind, e->args[0]);
  return whole && is_modest(whole, e->type) ? hd_cast(cx, e->type, whole) : e;
}

// ---- Lifting ----

// Does integer arithmetic on sizes with indices, which have ranges and simplify.
static hd_expr lift(hd_context *cx, hd_expr e) {
  if (e->count && e->has_sizes && hd_is_float(e->args[0]->type)) return lift_floats(cx, e);
  hd_expr args[2] = {0}, index = NULL;
  int first = e->kind == HD_SELECT;
  if (e->count <= first || e->count > first + 2) return e;
  for (int i = first; i < e->count; i++)
    if (!(args[i - first] = as_index(cx, e->args[i]))) return e;
  switch (e->kind) {
  case HD_LT:
  case HD_LE:
  case HD_EQ: return hd_binary(cx, e->kind, args[0], args[1]);
  case HD_CAST: return hd_cast(cx, e->type, args[0]);
  case HD_NEG:
  case HD_ABS: index = hd_unary(cx, e->kind, args[0]); break;
  case HD_MUL:
  case HD_ADD:
  case HD_SUB:
  case HD_MIN:
  case HD_MAX: index = hd_binary(cx, e->kind, args[0], args[1]); break;
  case HD_DIV:
  case HD_MOD: index = args[1]->lo >= 0 ? divide(cx, e->kind, args[0], args[1]) : NULL; break;
  case HD_SELECT: index = hd_select(cx, e->args[0], args[0], args[1]); break;
  default: break;
  }
  if (index && hd_is_size(index))
    index = hd_size_expr(cx, hd_size_from(cx, index)); // in the form that a shape has
  return index && is_modest(index, e->type) ? hd_cast(cx, e->type, index) : e;
}

static hd_expr lift_reals(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  e = lift(cx, e);
  bool is_rounding =
      e->kind == HD_CAST && hd_is_float(e->args[0]->type) && (e->type == HD_I64 || e->type == HD_I32);
  hd_expr index = is_rounding ? hd_size_from_real(cx, e) : NULL;
  return index ? hd_cast(cx, e->type, index) : e;
}

bool hd_formula_size(hd_context *cx, hd_expr formula, int64_t *out_size) {
  formula = hd_rewrite(cx, &(hd_rewriter){.rule = lift_reals}, formula);
  bool is_number = formula->kind == HD_CONST && !hd_is_float(formula->type);
  hd_expr index = is_number ? hd_index(cx, formula->integer) : as_index(cx, formula);
  if (!index) return false;
  hd_exprs casts = {0};
  hd_collect(cx, index, HD_CAST, &casts);
  HD_EACH (cast, casts)
    if ((*cast)->args[0]->type != HD_BOOL && (*cast)->type != HD_BOOL) return false;
  *out_size = hd_size_from(cx, index);
  return true;
}

// ---- Evaluating a node's definition ----

typedef struct {
  const hd_node *node;
  hd_rewriter rewriter;
} evaluation;

static hd_expr element_of(hd_context *cx, hd_dtype type, const void *data, int64_t at) {
  hd_scalar value = hd_scalar_read(type, data, at);
  return hd_is_float(type) ? hd_real(cx, type, value.real) : hd_integer(cx, type, value.integer);
}

static hd_expr reduce(hd_context *cx, evaluation *ev, const hd_func *func, const hd_expr *indices) {
  hd_expr term = hd_substitute(cx, hd_reduction_term(cx, func), func->axes.vars, indices, func->axes.count);
  hd_expr total = hd_identity_of(cx, func), *at = HD_ARRAY(cx, hd_expr, func->steps.count);
  for (int64_t step = 0; step < hd_domain_points(&func->steps); step++) {
    hd_unravel(cx, hd_index(cx, step), func->steps.extents, func->steps.count, at);
    hd_expr next = hd_substitute(cx, term, func->steps.vars, at, func->steps.count);
    total = step ? hd_combine(cx, func, total, next) : next;
  }
  return hd_rewrite(cx, &ev->rewriter, total);
}

// A call that cannot be evaluated stays.
static hd_expr evaluate(hd_context *cx, hd_expr e, void *state) {
  evaluation *ev = state;
  if (e->kind != HD_CALL) return lift(cx, e);
  const hd_func *func = e->func;
  for (int axis = 0; axis < e->count; axis++)
    if (e->args[axis]->kind != HD_CONST) return e;
  if (func->tuple || !hd_is_true(hd_within_domain(cx, &func->axes, e->args))) return e;
  int64_t at = hd_ravel(cx, e->args, func->axes.extents, e->count)->integer;
  HD_EACH (input, ev->node->inputs)
    if ((*input)->func == func)
      return (*input)->formulas ? (*input)->formulas[at]
                                : element_of(cx, func->type, hd_value_data(cx, *input), at);
  if (func->kind == HD_FUNC_REDUCE && is_small(&func->steps)) return reduce(cx, ev, func, e->args);
  if (func->kind != HD_FUNC_PURE) return e;
  return hd_rewrite(cx, &ev->rewriter, hd_substitute(cx, func->body, func->axes.vars, e->args, e->count));
}

static hd_value *constant_of(hd_context *cx, const hd_value *value, const hd_expr *elements, int64_t count) {
  void *data = hd_alloc(cx, (size_t)count, hd_dtype_size(value->type));
  for (int64_t at = 0; at < count; at++) // the integer holds a float's bits too
    hd_scalar_write(value->type, data, at, (hd_scalar){.integer = elements[at]->integer});
  return hd_value_constant(cx, value->type, &value->shape, data);
}

hd_value *hd_with_formulas(hd_context *cx, hd_value *value, hd_func *definition) {
  const hd_node *node = value->producer;
  if (!hd_sizes_of(cx)->variables.count || !is_small(&definition->axes)) return value;
  HD_EACH (limit, node->definition->limits) // only a run can test it
    if (!hd_is_constant_func(cx, limit->faults)) return value;
  HD_EACH (input, node->inputs)
    if (!(*input)->formulas && !((*input)->is_constant && is_small(&(*input)->func->axes))) return value;

  evaluation ev = {node, {.rule = evaluate, .state = &ev}};
  int64_t count = hd_domain_points(&definition->axes);
  hd_expr *formulas = HD_ARRAY(cx, hd_expr, count), at[HD_MAX_RANK];
  bool has_sizes = false;
  for (int64_t i = 0; i < count; i++) {
    hd_unravel(cx, hd_index(cx, i), definition->axes.extents, definition->axes.count, at);
    formulas[i] = hd_rewrite(cx, &ev.rewriter, hd_call(cx, definition, at));
    if (formulas[i]->kind != HD_CONST && !hd_is_size(formulas[i])) return value;
    has_sizes |= formulas[i]->has_sizes;
  }
  value->formulas = formulas;
  return has_sizes ? value : constant_of(cx, value, formulas, count);
}
