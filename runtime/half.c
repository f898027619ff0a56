#include "runtime/half.h"

#include <math.h>

static int fraction_bits(hd_dtype type) {
  return type == HD_F16 ? 10 : 7;
}

double hd_half_to_real(hd_dtype type, uint16_t bits) {
  int fraction = fraction_bits(type), top = (1 << (15 - fraction)) - 1, bias = top / 2;
  int exponent = (bits & 0x7FFF) >> fraction, digits = bits & ((1 << fraction) - 1);
  double size = exponent == top ? (digits ? NAN : INFINITY)
                : exponent      ? ldexp(digits + (1 << fraction), exponent - bias - fraction)
                                : ldexp(digits, 1 - bias - fraction);
  return bits >> 15 ? -size : size;
}

uint16_t hd_real_to_half(hd_dtype type, double value) {
  int fraction = fraction_bits(type), top = (1 << (15 - fraction)) - 1, bias = top / 2;
  int sign = signbit(value) ? 0x8000 : 0, infinity = top << fraction;
  if (isnan(value)) return (uint16_t)(infinity | 1 << (fraction - 1));
  if (value == 0) return (uint16_t)sign;
  int exponent = isinf(value) ? top : ilogb(value);
  if (exponent > bias) return (uint16_t)(sign | infinity);
  if (exponent < 1 - bias) exponent = 1 - bias;
  // The leading digit, and a carry from rounding, both add to the exponent's field.
  int digits = (int)nearbyint(ldexp(fabs(value), fraction - exponent));
  return (uint16_t)(sign | (((exponent + bias - 1) << fraction) + digits));
}
