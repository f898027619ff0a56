#include "compiler/ir/scalar.h"

#include "runtime/half.h"

#include <math.h>
#include <string.h>

int64_t hd_floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return (int64_t)(0 - (uint64_t)a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t hd_floor_remainder(int64_t a, int64_t b) {
  return b == 0 ? 0 : (int64_t)((uint64_t)a - (uint64_t)hd_floor_divide(a, b) * (uint64_t)b);
}

int64_t hd_ceil_divide(int64_t a, int64_t b) {
  return hd_floor_divide(a, b) + (hd_floor_remainder(a, b) != 0);
}

int64_t hd_gcd(int64_t a, int64_t b) {
  uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a, y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
  while (y) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return (int64_t)x;
}

// ---- Types ----

static int width(hd_dtype type) {
  return type == HD_INDEX ? 64 : 8 * (int)hd_dtype_size(type);
}

static hd_scalar wrap(hd_dtype type, uint64_t bits) {
  if (type == HD_BOOL) return (hd_scalar){.integer = bits != 0};
  int spare = 64 - width(type);
  bits <<= spare;
  return (hd_scalar){.integer = hd_is_signed(type) ? (int64_t)bits >> spare : (int64_t)(bits >> spare)};
}

static hd_scalar saturate(hd_dtype type, double value) {
  if (isnan(value)) return (hd_scalar){.integer = 0};
  int digits = width(type) - hd_is_signed(type);
  uint64_t most = UINT64_MAX >> (64 - digits);
  if (value >= ldexp(1, digits)) return wrap(type, most);
  if (!hd_is_signed(type)) return wrap(type, value <= 0 ? 0 : (uint64_t)value);
  return wrap(type, value <= -ldexp(1, digits) ? ~most : (uint64_t)(int64_t)value);
}

hd_scalar hd_scalar_cast(hd_dtype to, hd_dtype from, hd_scalar value) {
  if (!hd_is_float(to)) {
    if (!hd_is_float(from)) return wrap(to, (uint64_t)value.integer);
    return to == HD_BOOL ? (hd_scalar){.integer = value.real != 0} : saturate(to, value.real);
  }
  if (to == HD_F32 && !hd_is_float(from)) // not through double, which would round twice
    return (hd_scalar){.real = from == HD_U64 ? (float)(uint64_t)value.integer : (float)value.integer};
  double real = hd_is_float(from) ? value.real
                : from == HD_U64  ? (double)(uint64_t)value.integer
                                  : (double)value.integer;
  if (hd_is_half(to)) real = hd_half_to_real(to, hd_real_to_half(to, real));
  return (hd_scalar){.real = to == HD_F32 ? (float)real : real};
}

// Every supported host is little-endian, so an integer's low bytes come first.
hd_scalar hd_scalar_read(hd_dtype type, const void *array, int64_t at) {
  size_t size = hd_dtype_size(type);
  union {
    uint64_t bits;
    float f32;
    double f64;
  } element = {0};
  memcpy(&element, (const char *)array + (size_t)at * size, size);
  if (hd_is_half(type)) return (hd_scalar){.real = hd_half_to_real(type, (uint16_t)element.bits)};
  if (hd_is_float(type)) return (hd_scalar){.real = type == HD_F32 ? element.f32 : element.f64};
  return wrap(type, element.bits);
}

void hd_scalar_write(hd_dtype type, void *array, int64_t at, hd_scalar value) {
  size_t size = hd_dtype_size(type);
  char *to = (char *)array + (size_t)at * size;
  if (type == HD_F32) {
    float single = (float)value.real;
    memcpy(to, &single, size);
    return;
  }
  if (hd_is_half(type)) value.integer = hd_real_to_half(type, value.real);
  if (type == HD_BOOL) value.integer = value.integer != 0;
  memcpy(to, &value, size);
}

// ---- Operators ----

// weight / (1 + exp(-x)). Below 0, exp(x) is taken in two halves, since it may underflow before the result.
static double weighted_logistic(double weight, double x) {
  return x < 0 ? weight * exp(x / 2) / (1 + exp(x)) * exp(x / 2) : weight / (1 + exp(-x));
}

static double apply_real(hd_expr_kind kind, hd_dtype type, const hd_scalar *operands) {
  double a = operands[0].real, b = hd_operator_arity(kind) > 1 ? operands[1].real : 0;
  switch (kind) {
  case HD_ADD: return a + b;
  case HD_SUB: return a - b;
  case HD_MUL: return a * b;
  case HD_DIV: return a / b;
  case HD_MOD: return fmod(a, b);
  case HD_MIN: return b < a || isnan(b) ? b : a;
  case HD_MAX: return b > a || isnan(b) ? b : a;
  case HD_NEG: return -a;
  case HD_ABS: return fabs(a);
  case HD_FMA: return fma(a, b, operands[2].real);
  case HD_SCALE: return a == 0 ? 0 : a * b;
  case HD_FLOOR: return floor(a);
  case HD_CEIL: return ceil(a);
  case HD_ROUND: return nearbyint(a);
  case HD_ROUNDED: return type == HD_F32 ? (float)a : a;
  case HD_SQRT: return sqrt(a);
  case HD_EXP: return exp(a);
  case HD_LOG: return log(a);
  case HD_EXPM1: return expm1(a);
  case HD_LOG1P: return log1p(a);
  case HD_POW: return pow(a, b);
  case HD_TANH: return tanh(a);
  case HD_ERF: return erf(a);
  case HD_ERFC: return erfc(a);
  case HD_SIN: return sin(a);
  case HD_COS: return cos(a);
  case HD_TAN: return tan(a);
  case HD_ASIN: return asin(a);
  case HD_ACOS: return acos(a);
  case HD_ATAN: return atan(a);
  case HD_LOGISTIC_CDF: return weighted_logistic(1, a);
  case HD_LOGISTIC_GATE: return weighted_logistic(a, b * a);
  case HD_NORMAL_GATE: return 0.5 * a * erfc(-M_SQRT1_2 * a);
  case HD_TANH_GATE:
    return weighted_logistic(a, 2 * HD_TANH_GATE_SCALE * (a + HD_TANH_GATE_CUBIC * a * a * a));
  case HD_EXP2: return exp2(a);
  case HD_RECIPROCAL: return 1 / a;
  default: return NAN;
  }
}

static uint64_t divide(hd_dtype type, int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (!hd_is_signed(type)) return (uint64_t)a / (uint64_t)b;
  return (uint64_t)(type == HD_INDEX || b == -1 ? hd_floor_divide(a, b) : a / b);
}

static bool is_less(hd_dtype type, int64_t a, int64_t b) {
  return type == HD_U64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static uint64_t apply_integer(hd_expr_kind kind, hd_dtype type, const hd_scalar *operands) {
  int64_t x = operands[0].integer, y = hd_operator_arity(kind) > 1 ? operands[1].integer : 0;
  uint64_t a = (uint64_t)x, b = (uint64_t)y, shift = b & (uint64_t)(width(type) - 1);
  switch (kind) {
  case HD_ADD: return a + b;
  case HD_SUB: return a - b;
  case HD_MUL:
  case HD_SCALE: return a * b;
  case HD_DIV: return divide(type, x, y);
  case HD_MOD: return b ? a - divide(type, x, y) * b : 0;
  case HD_MIN: return is_less(type, y, x) ? b : a;
  case HD_MAX: return is_less(type, x, y) ? b : a;
  case HD_NEG: return 0 - a;
  case HD_ABS: return is_less(type, x, 0) ? 0 - a : a;
  case HD_FMA: return a * b + (uint64_t)operands[2].integer;
  case HD_NOT: return !a;
  case HD_AND:
  case HD_BIT_AND: return a & b;
  case HD_OR:
  case HD_BIT_OR: return a | b;
  case HD_BIT_XOR: return a ^ b;
  case HD_SHIFT_LEFT: return a << shift;
  case HD_SHIFT_RIGHT: return hd_is_signed(type) ? (uint64_t)(x >> shift) : a >> shift;
  default: return a;
  }
}

hd_scalar hd_scalar_apply(hd_expr_kind kind, hd_dtype type, const hd_scalar *operands) {
  if (kind == HD_LT || kind == HD_LE || kind == HD_EQ) {
    hd_scalar a = operands[0], b = operands[1];
    bool less = hd_is_float(type) ? a.real < b.real : is_less(type, a.integer, b.integer);
    bool equal = hd_is_float(type) ? a.real == b.real : a.integer == b.integer;
    return (hd_scalar){.integer = (kind != HD_EQ && less) || (kind != HD_LT && equal)};
  }
  if (hd_is_float(type)) return (hd_scalar){.real = apply_real(kind, type, operands)};
  return wrap(type, apply_integer(kind, type, operands));
}
