#include "compiler/ir/interpret_row.h"

#include <math.h>
#include <string.h>

// ---- Arithmetic ----

// Runs a statement for each lane `i`.
#define FOR_LANES(count)                                                                                     \
  for (int first_ = 0; first_ < (count); first_ += HD_LANES)                                                 \
  _Pragma("GCC unroll 4") for (int lane_ = 0, i = first_; lane_ < HD_LANES; lane_++, i++)

#define ROW_OF(field, value)                                                                                 \
  FOR_LANES(count) out[i].field = (value);                                                                   \
  return true

static bool apply_to_reals(hd_expr_kind kind, hd_scalar *restrict out, hd_row a, hd_row b, int count) {
  switch (kind) {
  case HD_ADD: ROW_OF(real, a[i].real + b[i].real);
  case HD_SUB: ROW_OF(real, a[i].real - b[i].real);
  case HD_MUL: ROW_OF(real, a[i].real * b[i].real);
  case HD_DIV: ROW_OF(real, a[i].real / b[i].real);
  case HD_SCALE: ROW_OF(real, a[i].real == 0 ? 0 : a[i].real * b[i].real);
  case HD_MIN: ROW_OF(real, b[i].real < a[i].real || isnan(b[i].real) ? b[i].real : a[i].real);
  case HD_MAX: ROW_OF(real, b[i].real > a[i].real || isnan(b[i].real) ? b[i].real : a[i].real);
  case HD_NEG: ROW_OF(real, -a[i].real);
  case HD_LT: ROW_OF(integer, a[i].real < b[i].real);
  default: return false;
  }
}

static bool apply_to_integers(hd_expr_kind kind, hd_scalar *restrict out, hd_row a, hd_row b, int count) {
  switch (kind) {
  case HD_ADD: ROW_OF(integer, (int64_t)((uint64_t)a[i].integer + (uint64_t)b[i].integer));
  case HD_MIN: ROW_OF(integer, b[i].integer < a[i].integer ? b[i].integer : a[i].integer);
  case HD_MAX: ROW_OF(integer, b[i].integer > a[i].integer ? b[i].integer : a[i].integer);
  case HD_LT: ROW_OF(integer, a[i].integer < b[i].integer);
  case HD_LE: ROW_OF(integer, a[i].integer <= b[i].integer);
  case HD_EQ: ROW_OF(integer, a[i].integer == b[i].integer);
  case HD_AND: ROW_OF(integer, a[i].integer & b[i].integer);
  case HD_OR: ROW_OF(integer, a[i].integer | b[i].integer);
  default: return false;
  }
}

void hd_row_apply(hd_expr_kind kind, hd_dtype type, hd_scalar *out, const hd_scalar *const *operands,
                  int count) {
  int arity = hd_operator_arity(kind);
  const hd_scalar *a = operands[0], *b = operands[arity > 1], *c = operands[arity - 1];
  bool never_wraps = type == HD_INDEX || type == HD_I64 || kind == HD_AND || kind == HD_OR;
  if (hd_is_float(type) ? apply_to_reals(kind, out, a, b, count)
                        : never_wraps && apply_to_integers(kind, out, a, b, count))
    return;
  for (int i = 0; i < count; i++) out[i] = hd_scalar_apply(kind, type, (hd_scalar[]){a[i], b[i], c[i]});
}

void hd_row_add_scaled(hd_scalar *restrict out, hd_row a, uint64_t factor, hd_row b, int count) {
  if (factor == 1)
    apply_to_integers(HD_ADD, out, a, b, count);
  else
    FOR_LANES(count) out[i].integer = (int64_t)((uint64_t)a[i].integer + factor * (uint64_t)b[i].integer);
}

// Through a double. The half keeps an exact multiple from rounding down.
void hd_row_divide(hd_scalar *restrict out, hd_row a, int64_t divisor, bool wants_remainder, int count) {
  double inverse = 1.0 / (double)divisor;
  FOR_LANES(count) out[i].integer = (int64_t)(((double)a[i].integer + 0.5) * inverse);
  if (!wants_remainder) return;
  FOR_LANES(count) {
    out[i].integer = (int64_t)((uint64_t)a[i].integer - (uint64_t)out[i].integer * (uint64_t)divisor);
  }
}

// With masks, since the C compiler vectorises those and a branch may be hard to predict.
void hd_row_select(hd_scalar *restrict out, hd_row condition, hd_row yes, hd_row no, int count) {
  FOR_LANES(count) {
    int64_t mask = (int64_t)(0 - (uint64_t)condition[i].integer);
    out[i].integer = (yes[i].integer & mask) | (no[i].integer & ~mask);
  }
}

void hd_row_fill(hd_scalar *restrict out, hd_scalar value, int count) {
  FOR_LANES(count) out[i].integer = value.integer;
}

// ---- 16-bit floats. Normal numbers take a short cut through their bits, and the rest go to scalar.c. ----

enum { DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023 };

typedef struct {
  hd_dtype type;
  int fraction; // bits
  uint64_t bias;
} half_format;

static half_format format_of(hd_dtype type) {
  return type == HD_F16 ? (half_format){type, 10, 15} : (half_format){type, 7, 127};
}

static inline hd_scalar from_half(half_format format, uint16_t bits) {
  uint64_t size = bits & 0x7FFFu, exponent = size >> format.fraction;
  if (size && exponent - 1 >= 2 * format.bias) return hd_scalar_read(format.type, &(uint16_t){bits}, 0);
  if (size)
    size = (size << (DOUBLE_FRACTION - format.fraction)) + ((DOUBLE_BIAS - format.bias) << DOUBLE_FRACTION);
  return (hd_scalar){.integer = (int64_t)((uint64_t)(bits >> 15) << 63 | size)};
}

static inline uint16_t to_half(half_format format, hd_scalar value) {
  uint64_t size = (uint64_t)value.integer & INT64_MAX, sign = (uint64_t)value.integer >> 63;
  if (size) size -= (DOUBLE_BIAS - format.bias) << DOUBLE_FRACTION;
  if (value.real != 0 && (size >> DOUBLE_FRACTION) - 1 >= 2 * format.bias) {
    uint16_t bits;
    hd_scalar_write(format.type, &bits, 0, value);
    return bits;
  }
  // To nearest, ties to even. A carry goes on into the exponent, as far as infinity.
  int dropped = DOUBLE_FRACTION - format.fraction;
  size += (UINT64_C(1) << (dropped - 1)) - 1 + (size >> dropped & 1);
  return (uint16_t)(sign << 15 | size >> dropped);
}

// ---- Conversions and memory ----

void hd_row_cast(hd_dtype to, hd_dtype from, hd_scalar *restrict out, hd_row a, int count) {
  if (hd_is_float(from) && hd_is_half(to)) {
    half_format format = format_of(to);
    for (int i = 0; i < count; i++) out[i] = from_half(format, to_half(format, a[i]));
  } else if (to == HD_F32 && hd_is_float(from)) {
    FOR_LANES(count) out[i].real = (float)a[i].real;
  } else if (to == HD_F32 && from != HD_U64) {
    FOR_LANES(count) out[i].real = (float)a[i].integer;
  } else {
    for (int i = 0; i < count; i++) out[i] = hd_scalar_cast(to, from, a[i]);
  }
}

#define GATHER(stored, field, value)                                                                         \
  FOR_LANES(count) {                                                                                         \
    uint64_t at = base + (uint64_t)offsets[i].integer;                                                       \
    stored element;                                                                                          \
    memcpy(&element, data + (at < size ? at : 0) * sizeof element, sizeof element);                          \
    out[i].field = (value);                                                                                  \
  }                                                                                                          \
  break

void hd_row_gather(const hd_elements *source, uint64_t base, hd_row offsets, hd_scalar *restrict out,
                   int count) {
  const char *data = source->data;
  uint64_t size = (uint64_t)source->count;
  half_format format = format_of(source->type);
  switch (source->type) {
  case HD_F32: GATHER(float, real, element);
  case HD_F16:
  case HD_BF16: GATHER(uint16_t, real, from_half(format, element).real);
  case HD_I8: GATHER(int8_t, integer, (int64_t)element);
  case HD_I16: GATHER(int16_t, integer, element);
  case HD_I32: GATHER(int32_t, integer, element);
  case HD_U8: GATHER(uint8_t, integer, element);
  case HD_U16: GATHER(uint16_t, integer, element);
  case HD_U32: GATHER(uint32_t, integer, element);
  case HD_BOOL: GATHER(uint8_t, integer, element != 0);
  default: GATHER(int64_t, integer, element); // the bits of any 64-bit type
  }
}

#define STORE(stored, value)                                                                                 \
  for (int64_t i = 0; i < count; i++)                                                                        \
    memcpy(to + (size_t)i * sizeof(stored), &(stored){(stored)(value)}, sizeof(stored));                     \
  break

void hd_row_store(hd_dtype type, void *array, int64_t at, const hd_scalar *values, int64_t count) {
  char *to = (char *)array + (size_t)at * hd_dtype_size(type);
  half_format format = format_of(type);
  switch (type) {
  case HD_F32: STORE(float, values[i].real);
  case HD_F16:
  case HD_BF16: STORE(uint16_t, to_half(format, values[i]));
  case HD_I8:
  case HD_U8:
  case HD_BOOL: STORE(uint8_t, values[i].integer);
  case HD_I16:
  case HD_U16: STORE(uint16_t, values[i].integer);
  case HD_I32:
  case HD_U32: STORE(uint32_t, values[i].integer);
  default: STORE(int64_t, values[i].integer);
  }
}
