#include "compiler/codegen/approximate.h"

#include <math.h>

#include "compiler/codegen/expand.h"
#include "compiler/codegen/gates.h"

// ---- The cheaper forms ----

// value * factor
typedef struct {
  hd_expr value;
  double factor;
} scaled;

static bool is_moderate(hd_expr e) {
  return e->kind == HD_CONST && fabs(e->real) >= 0x1p-4 && fabs(e->real) <= 0x1p4;
}

static scaled without_factor(hd_expr x) {
  if (x->kind == HD_DIV && is_moderate(x->args[1])) return (scaled){x->args[0], 1 / x->args[1]->real};
  for (int i = 0; x->kind == HD_MUL && i < 2; i++)
    if (is_moderate(x->args[i])) return (scaled){x->args[1 - i], x->args[i]->real};
  return (scaled){x, 1};
}

// e^(x * factor)
static hd_expr exponential(hd_context *cx, hd_expr x, double factor) {
  scaled s = without_factor(x);
  return hd_unary(cx, HD_EXP2,
                  hd_binary(cx, HD_MUL, s.value, hd_real(cx, HD_F32, s.factor * factor * M_LOG2E)));
}

static hd_expr one_plus_tanh(hd_context *cx, hd_expr x) {
  hd_expr half = hd_real(cx, HD_F32, 0.5);
  return hd_unary(cx, HD_RECIPROCAL, hd_fma(cx, exponential(cx, x, -2), half, half));
}

static hd_expr one_plus_erf(hd_context *cx, hd_expr x) {
  // 1 - erf(a) = 2^(a fit(a)) for a >= 0
  double fit[] = {-1.62712664, -0.922276777, -0.142939751, 0.0261988899, -0.00226007219};
  scaled s = without_factor(x);
  for (int i = 0; i < HD_COUNT(fit); i++) fit[i] *= pow(fabs(s.factor), i + 1);
  hd_expr a = hd_unary(cx, HD_ABS, s.value), zero = hd_real(cx, HD_F32, 0);
  hd_expr tail = hd_unary(cx, HD_EXP2, hd_binary(cx, HD_MUL, a, hd_polynomial(cx, a, fit, HD_COUNT(fit))));
  hd_expr is_negative =
      s.factor > 0 ? hd_binary(cx, HD_LT, s.value, zero) : hd_binary(cx, HD_LT, zero, s.value);
  return hd_select(cx, is_negative, tail, hd_sub(cx, hd_real(cx, HD_F32, 2), tail));
}

static bool is_one(hd_expr e) {
  return e->kind == HD_CONST && e->real == 1;
}

// Whether `e` is 1 plus a function of this kind. If so, `out_argument` is that function's.
static bool is_one_plus(hd_expr e, hd_expr_kind kind, hd_expr *out_argument) {
  for (int i = 0; e->kind == HD_ADD && i < 2; i++) {
    if (!is_one(e->args[i]) || e->args[1 - i]->kind != kind) continue;
    *out_argument = e->args[1 - i]->args[0];
    return true;
  }
  return false;
}

// Other quotients stay exact: the mean of equal numbers, for one, must be that number.
static hd_expr cheapen(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  hd_expr x;
  if (e->type != HD_F32) return e;
  if (hd_is_gate(e)) {
    hd_rewriter formula = {.rule = cheapen};
    for (int i = 0; i < e->count; i++) hd_map_put(cx, &formula.done, e->args[i], e->args[i]);
    return hd_rewrite(cx, &formula, hd_gate_formula(cx, e));
  }
  if (e->kind == HD_EXP) return exponential(cx, e->args[0], 1);
  if (is_one_plus(e, HD_ERF, &x)) return one_plus_erf(cx, x);
  if (is_one_plus(e, HD_TANH, &x)) return one_plus_tanh(cx, x);
  if (e->kind == HD_DIV && (is_one(e->args[0]) || is_one_plus(e->args[1], HD_EXP2, &x)))
    return hd_binary(cx, HD_MUL, e->args[0], hd_unary(cx, HD_RECIPROCAL, e->args[1]));
  return e;
}

// ---- What must stay exact ----

typedef struct {
  hd_map nodes; // each to itself, as a rewriter remembers those that it has left alone
  hd_map arrays;
} exact_values;

static void keep_exact(hd_context *cx, exact_values *exact, hd_expr e) {
  if (hd_map_get(&exact->nodes, e)) return;
  hd_map_put(cx, &exact->nodes, e, e);
  if (e->kind == HD_LOAD) hd_map_put(cx, &exact->arrays, e->buffer, e->buffer);
  for (int i = 0; i < e->count; i++) keep_exact(cx, exact, e->args[i]);
}

// Whether a small change to an operand can make a large one to the result.
static bool is_abrupt(hd_expr e) {
  static const hd_expr_kind kinds[] = {HD_BITCAST, HD_MOD, HD_FLOOR, HD_CEIL, HD_ROUND, HD_POW,
                                       HD_SIN,     HD_COS, HD_TAN,   HD_ASIN, HD_ACOS};
  for (int i = 0; i < HD_COUNT(kinds); i++)
    if (e->kind == kinds[i]) return true;
  if (e->kind == HD_EQ && e->args[0] == e->args[1]) return false; // a test for NaN
  return e->count && !hd_is_float(e->type) && hd_is_float(e->args[0]->type);
}

static hd_expr find_abrupt(hd_context *cx, hd_expr e, void *exact) {
  if (is_abrupt(e)) keep_exact(cx, exact, e);
  return e;
}

static void follow_arrays(hd_context *cx, hd_stmt s, void *state) {
  exact_values *exact = state;
  if (s->kind == HD_STORE) {
    const hd_array *array = s->store.buffer;
    if (hd_map_get(&exact->arrays, array) || (array->space == HD_GLOBAL && !hd_is_half(array->type)))
      keep_exact(cx, exact, s->store.value);
  }
  if (s->kind != HD_INSTRUCTION) return;
  bool is_exact = false;
  HD_EACH (operand, s->instruction.operands)
    is_exact |= operand->use != HD_READS && hd_map_get(&exact->arrays, operand->element->buffer);
  HD_EACH (operand, s->instruction.operands)
    if (is_exact) keep_exact(cx, exact, operand->element);
}

static hd_expr find_candidate(hd_context *cx, hd_expr e, void *out_found) {
  *(bool *)out_found |= cheapen(cx, e, NULL) != e;
  return e;
}

hd_stmt hd_approximate(hd_context *cx, hd_stmt s) {
  bool has_candidate = false;
  hd_rewrite_stmt(cx, &(hd_rewriter){.rule = find_candidate, .state = &has_candidate}, s);
  if (!has_candidate) return s;
  exact_values exact = {0};
  hd_rewrite_stmt(cx, &(hd_rewriter){.rule = find_abrupt, .state = &exact}, s);
  for (bool has_grown = true; has_grown;) {
    size_t known = exact.arrays.count;
    hd_visit_stmts(cx, s, follow_arrays, &exact);
    has_grown = exact.arrays.count != known;
  }
  return hd_rewrite_stmt(cx, &(hd_rewriter){.rule = cheapen, .done = exact.nodes}, s);
}
