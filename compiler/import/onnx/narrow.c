#include "compiler/import/onnx/narrow.h"

#include "compiler/ir/scalar.h"

#include <math.h>
#include <string.h>

static const hd_onnx_narrow narrow_types[] = {
    {17, 8, -448, 448, HD_F16, 3, 7, HD_TOP_IS_NAN},             // float8e4m3fn
    {18, 8, -240, 240, HD_F16, 3, 8, HD_MINUS_ZERO_IS_NAN},      // float8e4m3fnuz
    {19, 8, -57344, 57344, HD_F16, 2, 15, HD_HAS_INFINITY},      // float8e5m2
    {20, 8, -57344, 57344, HD_F16, 2, 16, HD_MINUS_ZERO_IS_NAN}, // float8e5m2fnuz
    {21, 4, 0, 15, HD_U8, 0, 0, HD_ALL_FINITE},                  // uint4
    {22, 4, -8, 7, HD_I8, 0, 0, HD_ALL_FINITE},                  // int4
    {23, 4, -6, 6, HD_F16, 1, 1, HD_ALL_FINITE},                 // float4e2m1
    {25, 2, 0, 3, HD_U8, 0, 0, HD_ALL_FINITE},                   // uint2
    {26, 2, -2, 1, HD_I8, 0, 0, HD_ALL_FINITE},                  // int2
};

const hd_onnx_narrow *hd_onnx_find_narrow(int64_t code) {
  for (int at = 0; at < HD_COUNT(narrow_types); at++)
    if (narrow_types[at].code == code) return &narrow_types[at];
  return NULL;
}

static double value_of(const hd_onnx_narrow *type, int bits) {
  int sign = 1 << (type->bits - 1), one = 1 << type->fraction_bits;
  if (!hd_is_float(type->held_as)) return bits > type->highest ? bits - 2 * sign : bits;
  if (type->specials == HD_MINUS_ZERO_IS_NAN && bits == sign) return NAN;
  int exponent = bits % sign / one, fraction = bits % one;
  double size = ldexp(exponent ? one + fraction : fraction,
                      (exponent ? exponent : 1) - type->bias - type->fraction_bits);
  if (size > type->highest) size = type->specials == HD_HAS_INFINITY && !fraction ? INFINITY : NAN;
  return bits & sign ? -size : size;
}

const void *hd_onnx_widen(hd_context *cx, const hd_onnx_narrow *type, const uint8_t *packed, int64_t count) {
  int codes = 1 << type->bits, each = 8 / type->bits;
  size_t size = hd_dtype_size(type->held_as);
  char *values = hd_alloc(cx, (size_t)codes, size), *wide = hd_alloc(cx, (size_t)count, size);
  for (int bits = 0; bits < codes; bits++)
    hd_scalar_write(type->held_as, values, bits,
                    hd_scalar_cast(type->held_as, HD_F64, (hd_scalar){.real = value_of(type, bits)}));
  for (int64_t at = 0; at < count; at++) {
    size_t bits = (size_t)(packed[at / each] >> (at % each * type->bits) & (codes - 1));
    memcpy(wide + (size_t)at * size, values + bits * size, size);
  }
  return wide;
}
