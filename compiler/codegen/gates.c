#include "compiler/codegen/gates.h"

#include <math.h>

#include "compiler/codegen/expand.h"
#include "compiler/codegen/shorthands.h"

bool hd_is_gate(hd_expr e) {
  return e->kind >= HD_LOGISTIC_CDF && e->kind <= HD_TANH_GATE;
}

// ---- Exponents with extra digits ----

// value + error, where `error` is what rounding took from `value`, or NULL if that is not known.
typedef struct {
  hd_expr value, error;
} extended;

// The first 12 significant bits of an f32. The product of two such numbers is exact, so it does not matter
// whether a device fuses it with a sum.
static hd_expr leading_bits(hd_context *cx, hd_expr x) {
  return hd_bitcast(cx, HD_F32, with_integer(cx, HD_BIT_AND, bits_of(cx, x), -4096));
}

static extended extended_sum(hd_context *cx, hd_expr large, hd_expr small) {
  hd_expr sum = hd_add(cx, large, small);
  return (extended){sum, hd_add(cx, hd_sub(cx, large, sum), small)};
}

// x * (high + low), where `high` has 12 significant bits and `low` is much smaller.
static extended extended_product(hd_context *cx, hd_expr x, hd_expr high, hd_expr low) {
  hd_expr leading = leading_bits(cx, x);
  return extended_sum(cx, multiply(cx, leading, high),
                      hd_fma(cx, hd_sub(cx, x, leading), high, multiply(cx, x, low)));
}

// a * x. Past 200 its size makes no difference, and the error of an infinity would be NaN.
static extended linear_exponent(hd_context *cx, hd_expr x, hd_expr a) {
  bool is_exact = a->kind == HD_CONST && fabs(frexp(a->real, &(int){0})) == 0.5;
  if (is_exact || x->type == HD_F64) return (extended){multiply(cx, a, x), NULL};
  hd_expr limit = hd_binary(cx, HD_DIV, single(cx, 200), hd_unary(cx, HD_ABS, a));
  x = hd_binary(cx, HD_MIN, hd_binary(cx, HD_MAX, x, hd_unary(cx, HD_NEG, limit)), limit);
  hd_expr high = leading_bits(cx, a);
  return extended_product(cx, x, high, hd_sub(cx, a, high));
}

// x * (c1 + c3 x^2), which is twice the argument of the tanh.
static extended cubic_exponent(hd_context *cx, hd_expr x) {
  const double c1 = 2 * HD_TANH_GATE_SCALE, c3 = c1 * HD_TANH_GATE_CUBIC;
  if (x->type == HD_F64)
    return (extended){multiply(cx, x, multiply_add(cx, multiply(cx, x, x), c3, hd_real(cx, HD_F64, c1))),
                      NULL};
  const double c1_high = round(c1 * 0x1p11) / 0x1p11, c3_high = round(c3 * 0x1p15) / 0x1p15;
  x = clamp(cx, x, -16, 16);
  hd_expr square = leading_bits(cx, multiply(cx, x, x)), leading = leading_bits(cx, x);
  hd_expr square_low = hd_fma(cx, hd_sub(cx, x, leading), hd_add(cx, x, leading),
                              hd_sub(cx, multiply(cx, leading, leading), square));
  hd_expr high = leading_bits(cx, multiply_add(cx, square, c3_high, single(cx, c1_high)));
  hd_expr low = multiply_add(cx, square, c3_high, hd_sub(cx, single(cx, c1_high), high));
  low = multiply_add(cx, square, c3 - c3_high, with_real(cx, HD_ADD, low, c1 - c1_high));
  return extended_product(cx, x, high, multiply_add(cx, square_low, c3, low));
}

// ---- The functions ----

// weight / (1 + e^-t). Far below 0 the 1 is lost in the sum, so a factor of e^40 can be taken out of it.
static hd_expr weighted_logistic(hd_context *cx, hd_expr weight, extended t, bool has_exp) {
  hd_expr one = hd_real(cx, weight->type, 1), is_far = with_real(cx, HD_LT, t.value, -80);
  hd_expr exponent = hd_sub(
      cx, hd_select(cx, is_far, hd_real(cx, weight->type, -40), hd_real(cx, weight->type, 0)), t.value);
  hd_expr power =
      has_exp ? hd_unary(cx, HD_EXP, exponent) : hd_expand_moderate_exp(cx, clamp(cx, exponent, -87, 89));
  hd_expr divisor = hd_fma(cx, power, t.error ? hd_sub(cx, one, t.error) : one, one);
  hd_expr quotient = hd_binary(cx, HD_DIV, weight, divisor);
  return hd_select(cx, is_far, with_real(cx, HD_MUL, quotient, exp(-40)), quotient);
}

static hd_expr normal_gate(hd_context *cx, hd_expr x, bool has_exp) {
  if (x->type == HD_F64)
    return multiply(cx, with_real(cx, HD_MUL, x, 0.5),
                    hd_unary(cx, HD_ERFC, with_real(cx, HD_MUL, x, -M_SQRT1_2)));
  // The normal distribution has e^(-a^2 / 2) / (a sqrt(2 pi) + p(a) / q(a)) beyond a. The fit is a minimax
  // one of that value's relative error, from 0 to where it underflows.
  static const double p[] = {2, 0.915995657, 0.229374558, 0.024065556, 2.42887268e-06};
  static const double q[] = {1, 0.913426697, 0.394077748, 0.0906547904, 0.00964492746};
  hd_expr a = with_real(cx, HD_MIN, hd_unary(cx, HD_ABS, x), 15), leading = leading_bits(cx, a);
  extended square = extended_sum(cx, multiply(cx, leading, leading),
                                 multiply(cx, hd_sub(cx, a, leading), hd_add(cx, a, leading)));
  hd_expr exponent = with_real(cx, HD_MUL, square.value, -0.5);
  hd_expr power = has_exp ? hd_unary(cx, HD_EXP, exponent) : hd_expand_exp(cx, exponent);
  hd_expr aq = multiply(cx, a, hd_polynomial(cx, a, q, HD_COUNT(q)));
  hd_expr ratio =
      hd_binary(cx, HD_DIV, aq, multiply_add(cx, aq, sqrt(2 * M_PI), hd_polynomial(cx, a, p, HD_COUNT(p))));
  ratio = hd_fma(cx, with_real(cx, HD_MUL, square.error, -0.5), ratio, ratio);
  return hd_fma(cx, hd_unary(cx, HD_NEG, ratio), power, with_real(cx, HD_MAX, x, 0));
}

hd_expr hd_expand_gate(hd_context *cx, hd_expr e, bool has_exp) {
  hd_expr x = e->args[0];
  has_exp |= e->type == HD_F64;
  if (e->kind == HD_NORMAL_GATE) return normal_gate(cx, x, has_exp);
  if (e->kind == HD_LOGISTIC_CDF)
    return weighted_logistic(cx, hd_real(cx, e->type, 1), (extended){x, NULL}, has_exp);
  extended t = e->kind == HD_TANH_GATE ? cubic_exponent(cx, x) : linear_exponent(cx, x, e->args[1]);
  return weighted_logistic(cx, x, t, has_exp);
}

hd_expr hd_gate_formula(hd_context *cx, hd_expr e) {
  hd_expr x = e->args[0], one = hd_real(cx, e->type, 1);
  if (e->kind == HD_LOGISTIC_CDF || e->kind == HD_LOGISTIC_GATE) {
    bool is_gate = e->kind == HD_LOGISTIC_GATE;
    hd_expr exponent = multiply(cx, hd_unary(cx, HD_NEG, is_gate ? e->args[1] : one), x);
    return hd_binary(cx, HD_DIV, is_gate ? x : one, hd_add(cx, one, hd_unary(cx, HD_EXP, exponent)));
  }
  hd_expr half = multiply(cx, hd_real(cx, e->type, 0.5), x);
  if (e->kind == HD_NORMAL_GATE)
    return multiply(cx, half, hd_add(cx, one, hd_unary(cx, HD_ERF, with_real(cx, HD_MUL, x, M_SQRT1_2))));
  hd_expr cubic =
      hd_fma(cx, multiply(cx, multiply(cx, hd_real(cx, e->type, HD_TANH_GATE_CUBIC), x), x), x, x);
  return multiply(cx, half,
                  hd_add(cx, one, hd_unary(cx, HD_TANH, with_real(cx, HD_MUL, cubic, HD_TANH_GATE_SCALE))));
}
