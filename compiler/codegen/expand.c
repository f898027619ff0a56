// Each polynomial is a minimax fit of its function's relative error over the interval given beside it, lowest
// power first.
#include "compiler/codegen/expand.h"

#include <math.h>

#include "compiler/codegen/shorthands.h"

// ---- Building blocks ----

static hd_expr with_sign_of(hd_context *cx, hd_expr magnitude, hd_expr x) {
  hd_expr sign = with_integer(cx, HD_BIT_AND, bits_of(cx, x), INT32_MIN);
  return hd_bitcast(cx, HD_F32, hd_binary(cx, HD_BIT_OR, bits_of(cx, magnitude), sign));
}

hd_expr hd_polynomial(hd_context *cx, hd_expr x, const double *coefficients, int count) {
  hd_expr sum = hd_real(cx, x->type, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--) sum = hd_fma(cx, sum, x, hd_real(cx, x->type, coefficients[i]));
  return sum;
}

// 2^n, for n in the range of normal numbers: an f32 from an i32, an f64 from an i64.
static hd_expr power_of_two(hd_context *cx, hd_expr n) {
  bool is_double = n->type == HD_I64;
  hd_expr biased = with_integer(cx, HD_ADD, n, is_double ? 1023 : 127);
  return hd_bitcast(cx, is_double ? HD_F64 : HD_F32,
                    with_integer(cx, HD_SHIFT_LEFT, biased, is_double ? 52 : 23));
}

// ---- Range reduction ----

// fraction * 2^exponent
typedef struct {
  hd_expr fraction, exponent;
} scaled;

// ln 2 in two parts, of which the first times any exponent is exact.
static const double LN2_HIGH = 355.0 / 512, LN2_LOW = M_LN2 - 355.0 / 512;

// e^x = e^fraction * 2^exponent, with |fraction| <= ln 2 / 2, for |x| < 170.
static scaled without_doublings(hd_context *cx, hd_expr x) {
  // Adding this rounds to a whole number, and leaves that number in the low bits.
  hd_expr shifter = single(cx, 0x1.8p23);
  hd_expr shifted = multiply_add(cx, x, M_LOG2E, shifter);
  hd_expr n = hd_sub(cx, shifted, shifter);
  return (scaled){multiply_add(cx, n, -LN2_LOW, multiply_add(cx, n, -LN2_HIGH, x)),
                  hd_sub(cx, bits_of(cx, shifted), bits_of(cx, shifter))};
}

// e^x, for |x| < 170.
static scaled exp_parts(hd_context *cx, hd_expr x) {
  static const double fit[] = {1, 1, 0.49999994, 0.166665211, 0.0416682623, 0.00836867187, 0.00138209667};
  scaled rest = without_doublings(cx, x);
  return (scaled){hd_polynomial(cx, rest.fraction, fit, HD_COUNT(fit)), rest.exponent};
}

hd_expr hd_expand_moderate_exp(hd_context *cx, hd_expr x) {
  scaled parts = exp_parts(cx, x);
  return multiply(cx, parts.fraction, power_of_two(cx, parts.exponent));
}

// x >= 0 as a fraction in [sqrt(1/2), sqrt(2)) and an f32 exponent. For 0, infinity and NaN the exponent is
// their logarithm.
static scaled log_parts(hd_context *cx, hd_expr x) {
  const int64_t root_half = 0x3F3504F3;
  hd_expr is_denormal = with_real(cx, HD_LT, x, 0x1p-126);
  hd_expr normal = hd_select(cx, is_denormal, with_real(cx, HD_MUL, x, 0x1p24), x);
  hd_expr offset = with_integer(cx, HD_SUB, bits_of(cx, normal), root_half);
  hd_expr fraction = with_integer(cx, HD_ADD, with_integer(cx, HD_BIT_AND, offset, 0x7FFFFF), root_half);
  hd_expr exponent = hd_cast(cx, HD_F32, with_integer(cx, HD_SHIFT_RIGHT, offset, 23));
  exponent = hd_select(cx, is_denormal, with_real(cx, HD_SUB, exponent, 24), exponent);
  exponent = hd_select(cx, with_real(cx, HD_LT, x, INFINITY), exponent, x);
  exponent = hd_select(cx, with_real(cx, HD_EQ, x, 0), single(cx, -INFINITY), exponent);
  return (scaled){hd_bitcast(cx, HD_F32, fraction), exponent};
}

// ---- Functions ----

hd_expr hd_expand_exp(hd_context *cx, hd_expr x) {
  scaled parts = exp_parts(cx, clamp(cx, x, -150, 89));
  // Scaling in two steps lets the last product overflow, or round to a denormal, as it should.
  hd_expr first = with_integer(cx, HD_SHIFT_RIGHT, parts.exponent, 1);
  hd_expr second = hd_sub(cx, parts.exponent, first);
  return multiply(cx, multiply(cx, parts.fraction, power_of_two(cx, first)), power_of_two(cx, second));
}

hd_expr hd_expand_log(hd_context *cx, hd_expr x) {
  // log(1 + f) = f + f^2 fit(f)
  static const double fit[] = {-0.499999911, 0.333339483, -0.250017822, 0.199621513,
                               -0.165701091, 0.149169251, -0.143093601, 0.0873943046};
  // Both parts of ln 2 are positive here, so that an infinite exponent does not cancel itself.
  const double high = 22713.0 / 32768, low = M_LN2 - high;
  scaled parts = log_parts(cx, x);
  hd_expr f = with_real(cx, HD_SUB, parts.fraction, 1);
  hd_expr sum = hd_fma(cx, multiply(cx, f, f), hd_polynomial(cx, f, fit, HD_COUNT(fit)), f);
  sum = multiply_add(cx, parts.exponent, high, multiply_add(cx, parts.exponent, low, sum));
  return hd_select(cx, with_real(cx, HD_LT, x, 0), single(cx, NAN), sum);
}

hd_expr hd_expand_expm1(hd_context *cx, hd_expr x) {
  // e^r - 1 = r + r^2 fit(r) for |r| <= ln 2 / 2
  static const double fit[] = {0.49999997, 0.166665435, 0.0416672006, 0.00836654287, 0.00138825283};
  scaled rest = without_doublings(cx, clamp(cx, x, -20, 89));
  hd_expr r = rest.fraction;
  hd_expr small = hd_fma(cx, multiply(cx, r, r), hd_polynomial(cx, r, fit, HD_COUNT(fit)), r);
  // 2^n small + (2^n - 1), in halves because 2^n may overflow where the result does not.
  hd_expr half = power_of_two(cx, with_integer(cx, HD_SUB, rest.exponent, 1));
  hd_expr large = hd_fma(cx, half, small, with_real(cx, HD_SUB, half, 0.5));
  hd_expr result = hd_select(cx, with_integer(cx, HD_EQ, rest.exponent, 0), small, hd_add(cx, large, large));
  return with_sign_of(cx, result, x);
}

hd_expr hd_expand_log1p(hd_context *cx, hd_expr x) {
  // log(sum + lost) = log(sum) + lost / sum, where `lost` is what rounding took from 1 + x.
  hd_expr sum = with_real(cx, HD_ADD, x, 1), lost = hd_sub(cx, x, with_real(cx, HD_SUB, sum, 1));
  hd_expr is_moderate =
      hd_and(cx, hd_binary(cx, HD_LT, single(cx, 0), sum), with_real(cx, HD_LT, sum, 0x1p24));
  hd_expr correction = hd_select(cx, is_moderate, hd_binary(cx, HD_DIV, lost, sum), single(cx, 0));
  return with_sign_of(cx, hd_add(cx, hd_expand_log(cx, sum), correction), x);
}

hd_expr hd_expand_tanh(hd_context *cx, hd_expr x) {
  // tanh(a) = a + a^3 fit(a^2) below 0.625, and 1 - 2 / (e^2a + 1) above.
  static const double fit[] = {-0.333332807, 0.133314058, -0.0537365153, 0.0206281673, -0.0056922962};
  hd_expr a = with_real(cx, HD_MIN, hd_unary(cx, HD_ABS, x), 10);
  hd_expr square = multiply(cx, a, a);
  hd_expr small = hd_fma(cx, multiply(cx, square, hd_polynomial(cx, square, fit, HD_COUNT(fit))), a, a);
  hd_expr divisor = with_real(cx, HD_ADD, hd_expand_moderate_exp(cx, hd_add(cx, a, a)), 1);
  hd_expr large = hd_sub(cx, single(cx, 1), hd_binary(cx, HD_DIV, single(cx, 2), divisor));
  return with_sign_of(cx, hd_select(cx, with_real(cx, HD_LT, a, 0.625), small, large), x);
}

hd_expr hd_expand_erf(hd_context *cx, hd_expr x) {
  // erf(a) = a + a near(a^2) below 1, and 1 - e^far(a - 1) from there to 4.
  static const double near[] = {0.128379166,  -0.37612626,    0.112835787,   -0.0268533472,
                                0.0051871622, -0.00079978531, 7.80690316e-05};
  static const double far[] = {-1.84960556,   -2.63896036,  -0.843212962,
                               -0.0410626829, 0.0090633966, -0.00116298895};
  hd_expr a = with_real(cx, HD_MIN, hd_unary(cx, HD_ABS, x), 4);
  hd_expr small = hd_fma(cx, hd_polynomial(cx, multiply(cx, a, a), near, HD_COUNT(near)), a, a);
  hd_expr tail =
      hd_expand_moderate_exp(cx, hd_polynomial(cx, with_real(cx, HD_SUB, a, 1), far, HD_COUNT(far)));
  hd_expr large = hd_sub(cx, single(cx, 1), tail);
  return with_sign_of(cx, hd_select(cx, with_real(cx, HD_LT, a, 1), small, large), x);
}

// 2^(y log2 a) for a >= 0. The product needs some 32 good bits, so the work is done in f64.
static hd_expr positive_pow(hd_context *cx, hd_expr a, hd_expr y) {
  // log2(m) = s log_fit(s^2) with s = (m - 1) / (m + 1); 2^r = exp_fit(r) for |r| <= 1/2.
  static const double log_fit[] = {2.88539008179, 0.961796673263, 0.577083599227, 0.411671905151,
                                   0.340744544022};
  static const double exp_fit[] = {1,
                                   0.693147202855,
                                   0.240226479136,
                                   0.0555033247104,
                                   0.00961843735639,
                                   0.00133988744375,
                                   0.000153533622591};
  scaled parts = log_parts(cx, a);
  hd_expr m = hd_cast(cx, HD_F64, parts.fraction);
  hd_expr s = hd_binary(cx, HD_DIV, with_real(cx, HD_SUB, m, 1), with_real(cx, HD_ADD, m, 1));
  hd_expr series = hd_polynomial(cx, multiply(cx, s, s), log_fit, HD_COUNT(log_fit));
  hd_expr logarithm = hd_fma(cx, s, series, hd_cast(cx, HD_F64, parts.exponent));
  hd_expr t = clamp(cx, multiply(cx, hd_cast(cx, HD_F64, y), logarithm), -200, 200);

  hd_expr shifter = hd_real(cx, HD_F64, 0x1.8p52);
  hd_expr shifted = hd_add(cx, t, shifter);
  hd_expr fraction =
      hd_polynomial(cx, hd_sub(cx, t, hd_sub(cx, shifted, shifter)), exp_fit, HD_COUNT(exp_fit));
  hd_expr scale = power_of_two(cx, hd_sub(cx, bits_of(cx, shifted), bits_of(cx, shifter)));
  hd_expr is_one = hd_binary(cx, HD_OR, with_real(cx, HD_EQ, a, 1), with_real(cx, HD_EQ, y, 0));
  return hd_select(cx, is_one, single(cx, 1), hd_cast(cx, HD_F32, multiply(cx, fraction, scale)));
}

static hd_expr is_whole(hd_context *cx, hd_expr x) {
  return hd_binary(cx, HD_EQ, hd_unary(cx, HD_FLOOR, x), x);
}

hd_expr hd_expand_pow(hd_context *cx, hd_expr x, hd_expr y) {
  hd_expr a = hd_unary(cx, HD_ABS, x);
  hd_expr magnitude = positive_pow(cx, a, y);
  hd_expr is_odd =
      hd_and(cx, is_whole(cx, y), hd_unary(cx, HD_NOT, is_whole(cx, with_real(cx, HD_MUL, y, 0.5))));
  hd_expr result = hd_select(cx, is_odd, with_sign_of(cx, magnitude, x), magnitude);
  hd_expr is_negative = hd_and(cx, with_real(cx, HD_LT, x, 0), with_real(cx, HD_LT, a, INFINITY));
  return hd_select(cx, hd_and(cx, is_negative, hd_unary(cx, HD_NOT, is_whole(cx, y))), single(cx, NAN),
                   result);
}

// ---- 16-bit floats ----

enum {
  F32_INFINITY = 0x7F800000,
  F16_INFINITY = 0x7C00,
  F16_NAN = 0x7E00,
  F16_LEAST_NORMAL = 0x400,
  F16_DROPPED_BITS = 13,
  F16_REBIAS = (127 - 15) << 23,
};

hd_expr hd_expand_widening(hd_context *cx, hd_expr half) {
  hd_expr word = hd_cast(cx, HD_I32, hd_bitcast(cx, HD_U16, half));
  hd_expr at_top = hd_bitcast(cx, HD_F32, with_integer(cx, HD_SHIFT_LEFT, word, 16));
  if (half->type == HD_BF16) return at_top;

  hd_expr magnitude = with_integer(cx, HD_BIT_AND, word, 0x7FFF);
  hd_expr moved = with_integer(cx, HD_SHIFT_LEFT, magnitude, F16_DROPPED_BITS);
  hd_expr normal = hd_select(cx, with_integer(cx, HD_LT, magnitude, F16_INFINITY),
                             with_integer(cx, HD_ADD, moved, F16_REBIAS),
                             with_integer(cx, HD_BIT_OR, moved, F32_INFINITY));
  hd_expr denormal = with_real(cx, HD_MUL, hd_cast(cx, HD_F32, magnitude), 0x1p-24);
  hd_expr is_denormal = with_integer(cx, HD_LT, magnitude, F16_LEAST_NORMAL);
  return with_sign_of(cx, hd_select(cx, is_denormal, denormal, hd_bitcast(cx, HD_F32, normal)), at_top);
}

// bits / 2^count, with ties to even.
static hd_expr drop_bits(hd_context *cx, hd_expr bits, int count) {
  hd_expr is_odd = with_integer(cx, HD_BIT_AND, with_integer(cx, HD_SHIFT_RIGHT, bits, count), 1);
  hd_expr raised = hd_add(cx, with_integer(cx, HD_ADD, bits, (1 << (count - 1)) - 1), is_odd);
  return with_integer(cx, HD_SHIFT_RIGHT, raised, count);
}

static hd_expr f16_magnitude(hd_context *cx, hd_expr a) {
  hd_expr normal = drop_bits(cx, with_integer(cx, HD_SUB, bits_of(cx, a), F16_REBIAS), F16_DROPPED_BITS);
  // The last place of 0.5 is worth the least f16, so the sum rounds as a denormal does.
  hd_expr denormal = hd_sub(cx, bits_of(cx, with_real(cx, HD_ADD, a, 0.5)), bits_of(cx, single(cx, 0.5)));
  return hd_select(cx, with_real(cx, HD_LT, a, 0x1p-14), denormal,
                   with_integer(cx, HD_MIN, normal, F16_INFINITY));
}

hd_expr hd_expand_narrowing(hd_context *cx, hd_dtype type, hd_expr x) {
  hd_expr a = hd_unary(cx, HD_ABS, x);
  hd_expr magnitude = type == HD_F16 ? f16_magnitude(cx, a) : drop_bits(cx, bits_of(cx, a), 16);
  hd_expr nan = hd_integer(cx, HD_I32, type == HD_F16 ? F16_NAN : 0x7FC0);
  magnitude = hd_select(cx, with_real(cx, HD_LE, a, INFINITY), magnitude, nan);
  hd_expr sign = with_integer(cx, HD_BIT_AND, with_integer(cx, HD_SHIFT_RIGHT, bits_of(cx, x), 16), 0x8000);
  return hd_bitcast(cx, type, hd_cast(cx, HD_U16, hd_binary(cx, HD_BIT_OR, magnitude, sign)));
}

hd_expr hd_expand_round_to_odd(hd_context *cx, hd_expr x) {
  hd_expr nearest = hd_cast(cx, HD_F32, x);
  hd_expr back = hd_cast(cx, HD_F64, nearest);
  hd_expr went_out = hd_binary(cx, HD_LT, hd_unary(cx, HD_ABS, x), hd_unary(cx, HD_ABS, back));
  hd_expr truncated = hd_sub(cx, bits_of(cx, nearest), hd_cast(cx, HD_I32, went_out));
  hd_expr odd = hd_bitcast(cx, HD_F32, with_integer(cx, HD_BIT_OR, truncated, 1));
  return hd_select(cx, hd_binary(cx, HD_EQ, back, x), nearest, odd);
}
