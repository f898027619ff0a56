// Types that only quantised models use: integers under 8 bits and floats under 16. Heddle holds their values
// exactly, in a wider type.
#ifndef HEDDLE_IMPORT_ONNX_NARROW_H
#define HEDDLE_IMPORT_ONNX_NARROW_H

#include "compiler/graph/graph.h"

typedef struct {
  int code; // in TensorProto.DataType
  int bits;
  double lowest, highest;
  hd_dtype held_as;
  int fraction_bits, bias; // of a float
  enum { HD_ALL_FINITE, HD_HAS_INFINITY, HD_TOP_IS_NAN, HD_MINUS_ZERO_IS_NAN } specials;
} hd_onnx_narrow;

// NULL for any other type.
const hd_onnx_narrow *hd_onnx_find_narrow(int64_t code);

// `count` elements, which are packed from each byte's low end, as `held_as`.
const void *hd_onnx_widen(hd_context *cx, const hd_onnx_narrow *type, const uint8_t *packed, int64_t count);

#endif
