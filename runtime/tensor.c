#include "heddle/runtime.h"

static const struct {
  const char *name;
  size_t size;
} types[HD_DTYPE_COUNT] = {
    [HD_F32] = {"f32", 4},   [HD_F16] = {"f16", 2}, [HD_BF16] = {"bf16", 2}, [HD_F64] = {"f64", 8},
    [HD_I8] = {"i8", 1},     [HD_I16] = {"i16", 2}, [HD_I32] = {"i32", 4},   [HD_I64] = {"i64", 8},
    [HD_U8] = {"u8", 1},     [HD_U16] = {"u16", 2}, [HD_U32] = {"u32", 4},   [HD_U64] = {"u64", 8},
    [HD_BOOL] = {"bool", 1},
};

size_t hd_dtype_size(hd_dtype type) {
  return (unsigned)type < HD_DTYPE_COUNT ? types[type].size : 0;
}

const char *hd_dtype_name(hd_dtype type) {
  return (unsigned)type < HD_DTYPE_COUNT ? types[type].name : "unknown";
}

int64_t hd_shape_elements(const hd_shape *shape) {
  int64_t elements = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    if (__builtin_mul_overflow(elements, shape->dims[axis], &elements)) elements = INT64_MAX;
  return elements;
}

const char *hd_precision_name(hd_precision precision) {
  static const char *const names[HD_PRECISION_COUNT] = {"f32", "tf32", "f16", "bf16"};
  return (unsigned)precision < HD_PRECISION_COUNT ? names[precision] : "unknown";
}
