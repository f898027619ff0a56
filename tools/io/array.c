#include "io/array.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the host must be little-endian");

#define INTEGER_TYPES(X)                                                                                     \
  X(HD_I8, int8_t, INT8_MIN, INT8_MAX)                                                                       \
  X(HD_I16, int16_t, INT16_MIN, INT16_MAX)                                                                   \
  X(HD_I32, int32_t, INT32_MIN, INT32_MAX)                                                                   \
  X(HD_I64, int64_t, INT64_MIN, INT64_MAX)                                                                   \
  X(HD_U8, uint8_t, 0, UINT8_MAX)                                                                            \
  X(HD_U16, uint16_t, 0, UINT16_MAX)                                                                         \
  X(HD_U32, uint32_t, 0, UINT32_MAX)                                                                         \
  X(HD_U64, uint64_t, 0, UINT64_MAX)                                                                         \
  X(HD_BOOL, uint8_t, 0, 1)

// The two 16-bit floats differ only in how many of their bits are fraction.
enum { F16_FRACTION = 10, BF16_FRACTION = 7, SIGN_BIT = 0x8000 };

static long double decode_float16(uint16_t bits, int fraction_bits) {
  int top_exponent = (1 << (15 - fraction_bits)) - 1, bias = top_exponent / 2;
  int exponent = (bits & ~SIGN_BIT) >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
  double magnitude = fraction ? NAN : INFINITY;
  if (exponent == 0)
    magnitude = ldexp(fraction, 1 - bias - fraction_bits);
  else if (exponent < top_exponent)
    magnitude = ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
  return bits & SIGN_BIT ? -magnitude : magnitude;
}

static uint16_t encode_float16(long double value, int fraction_bits) {
  int top_exponent = (1 << (15 - fraction_bits)) - 1, bias = top_exponent / 2;
  int sign = signbit(value) ? SIGN_BIT : 0, infinity = top_exponent << fraction_bits;
  if (isnan(value)) return (uint16_t)(infinity | 1 << (fraction_bits - 1));
  long double magnitude = fabsl(value);
  if (magnitude >= ldexpl(1, bias + 1)) return (uint16_t)(sign | infinity);
  int exponent = magnitude < ldexpl(1, 1 - bias) ? 1 - bias : ilogbl(magnitude);
  // The leading one, and any carry from rounding, add into the exponent's bits.
  int significand = (int)nearbyintl(ldexpl(magnitude, fraction_bits - exponent));
  return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

static long double nearest_integer(long double value, long double least, long double most) {
  return isnan(value) ? 0 : fminl(fmaxl(nearbyintl(value), least), most);
}

bool io_type_is_float(hd_dtype type) {
  return type == HD_F32 || type == HD_F16 || type == HD_BF16 || type == HD_F64;
}

long double io_array_get(const io_array *array, size_t index) {
  switch (array->type) {
  case HD_F32: return ((const float *)array->data)[index];
  case HD_F64: return ((const double *)array->data)[index];
  case HD_F16: return decode_float16(((const uint16_t *)array->data)[index], F16_FRACTION);
  case HD_BF16: return decode_float16(((const uint16_t *)array->data)[index], BF16_FRACTION);
#define GET(type, c_type, least, most)                                                                       \
  case type: return ((const c_type *)array->data)[index];
    INTEGER_TYPES(GET)
  case HD_DTYPE_COUNT: break;
  }
  return 0;
}

void io_array_set(io_array *array, size_t index, long double value) {
  switch (array->type) {
  case HD_F32: ((float *)array->data)[index] = (float)value; break;
  case HD_F64: ((double *)array->data)[index] = (double)value; break;
  case HD_F16: ((uint16_t *)array->data)[index] = encode_float16(value, F16_FRACTION); break;
  case HD_BF16: ((uint16_t *)array->data)[index] = encode_float16(value, BF16_FRACTION); break;
#define SET(type, c_type, least, most)                                                                       \
  case type: ((c_type *)array->data)[index] = (c_type)nearest_integer(value, least, most); break;
    INTEGER_TYPES(SET)
  case HD_DTYPE_COUNT: break;
  }
}

bool io_array_size(hd_dtype type, const hd_shape *shape, size_t *out_size, io_error *error) {
  int64_t size = (int64_t)hd_dtype_size(type);
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] < 0 || __builtin_mul_overflow(size, shape->dims[axis], &size))
      return IO_FAIL(error, "the shape %s is too large", io_shape_format(shape).text);
  *out_size = (size_t)size;
  return true;
}

bool io_array_create(hd_dtype type, const hd_shape *shape, io_array *out_array, io_error *error) {
  size_t size = 0;
  if (!io_array_size(type, shape, &size, error)) return false;
  void *data = calloc(size ? size : 1, 1);
  if (!data)
    return IO_FAIL(error, "the shape %s does not fit in memory: %zu bytes were needed",
                   io_shape_format(shape).text, size);
  *out_array = (io_array){type, *shape, data, size};
  return true;
}

bool io_array_decode(hd_dtype type, const hd_shape *shape, const void *data, size_t size, bool big_endian,
                     io_array *out_array, io_error *error) {
  size_t needed = 0;
  if (!io_array_size(type, shape, &needed, error)) return false;
  if (size != needed)
    return IO_FAIL(error, "it is %s: %s %s takes %zu bytes, and it has %zu",
                   size < needed ? "truncated" : "too long", hd_dtype_name(type), io_shape_format(shape).text,
                   needed, size);
  if (!io_array_create(type, shape, out_array, error)) return false;
  uint8_t *to = out_array->data;
  const uint8_t *from = data;
  if (type == HD_BOOL) {
    for (size_t i = 0; i < size; i++) to[i] = from[i] != 0;
  } else if (big_endian) {
    size_t last_byte = hd_dtype_size(type) - 1;
    for (size_t i = 0; i < size; i++) to[i] = from[i ^ last_byte];
  } else {
    memcpy(to, from, size);
  }
  return true;
}

bool io_array_convert(io_array *array, hd_dtype type, io_error *error) {
  if (array->type == type) return true;
  io_array result;
  if (!io_array_create(type, &array->shape, &result, error)) return false;
  bool may_round = io_type_is_float(array->type) && io_type_is_float(type);
  for (size_t i = 0, count = array->size / hd_dtype_size(array->type); i < count; i++) {
    long double value = io_array_get(array, i);
    io_array_set(&result, i, value);
    long double stored = io_array_get(&result, i);
    if (may_round ? isfinite(value) && !isfinite(stored) : stored != value) {
      free(result.data);
      return IO_FAIL(error, "it holds %s, and %s cannot hold its value %.20Lg at index %zu",
                     hd_dtype_name(array->type), hd_dtype_name(type), value, i);
    }
  }
  free(array->data);
  *array = result;
  return true;
}

io_shape_text io_shape_format_named(const hd_shape *shape, const char *const *symbols) {
  io_shape_text result = {"scalar"};
  size_t length = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    const char *by = axis ? "x" : "", *symbol = symbols ? symbols[axis] : NULL;
    char *end = result.text + length;
    size_t room = sizeof result.text - length;
    if (shape->dims[axis] >= 0)
      length += (size_t)snprintf(end, room, "%s%lld", by, (long long)shape->dims[axis]);
    else
      length += (size_t)(symbol ? snprintf(end, room, "%s<%.*s>", by, IO_SYMBOL_CHARS, symbol)
                                : snprintf(end, room, "%s?", by));
  }
  return result;
}

io_shape_text io_shape_format(const hd_shape *shape) {
  return io_shape_format_named(shape, NULL);
}

io_shape_text io_range_format(const hd_shape *least, const hd_shape *most) {
  io_shape_text result = {"scalar"};
  for (int axis = 0, length = 0; axis < most->rank && (size_t)length < sizeof result.text; axis++)
    length += snprintf(result.text + length, sizeof result.text - (size_t)length,
                       least->dims[axis] == most->dims[axis] ? "%s%lld" : "%s%lld..%lld", axis ? "x" : "",
                       (long long)least->dims[axis], (long long)most->dims[axis]);
  return result;
}
