// The instructions that `tensorize` can name. Each is a declaration, which lowering checks a schedule against
// and the simulator runs. Only a back end knows how it is spelt. docs/intrinsics.md says how to add one.
//
// The threads of an intrinsic's scope together compute this nest:
//
//   for m < rows, n < columns, k < depth:  sums[m, n] += sum_type(a[m, k]) * sum_type(b[n, k])
#ifndef HEDDLE_IR_INTRINSICS_H
#define HEDDLE_IR_INTRINSICS_H

#include "compiler/ir/expr.h"
#include "runtime/capabilities.h"

// Each is its number of threads. A lane is one GPU thread, or one lane of a CPU's vector.
typedef enum { HD_LANE = 1, HD_WARP = 32, HD_WARP_GROUP = 128 } hd_intrinsic_scope;

typedef enum { HD_ALONG_M, HD_ALONG_N, HD_ALONG_K } hd_nest_axis;

enum { HD_MAX_DIGITS = 3, HD_MAX_TYPE_PAIRS = 4, HD_REGISTER_BYTES = 4 };

// A digit of a number. It is below `extent`, and each unit of it moves `stride` places along an axis.
typedef struct {
  int extent; // 0 for the digits that a number lacks
  hd_nest_axis axis;
  int stride;
} hd_digit;

// Which element of a matrix a thread holds where. Both numbers are written in digits, lowest first, and the
// moves of all digits add up. Narrow elements are packed into registers in order, from the low bits up.
typedef struct {
  hd_digit thread[HD_MAX_DIGITS];  // the thread's number in its scope
  hd_digit element[HD_MAX_DIGITS]; // the element's number among the thread's
} hd_lane_map;

// How the factors reach the instruction.
typedef enum {
  HD_AS_WORDS,         // a lane packs its own steps of each, from anywhere, into one register
  HD_BY_MATRIX_LOADS,  // from shared memory into registers, by HD_LOAD_MATRICES
  HD_IN_PLACE_AND_LATE // from swizzled tiles in shared memory, at any time until HD_AWAIT_PRODUCTS
} hd_protocol;

typedef struct hd_intrinsic {
  const char *name;
  hd_capability capability;
  hd_intrinsic_scope scope;
  hd_protocol protocol;
  int rows, columns, depth;
  int most_columns; // if not 0, one instruction takes any multiple of `columns` up to this
  hd_dtype sum_type;
  int type_count;
  hd_dtype types[HD_MAX_TYPE_PAIRS][2]; // of a and b
  bool is_tf32;                         // it keeps ten bits of the fractions of its f32 factors
  // A scope of several threads may also take `a` from a distributed stage, by that map.
  hd_lane_map sums, a, b;
} hd_intrinsic;

// Raises unless the target has it.
const hd_intrinsic *hd_intrinsic_find(hd_context *cx, const char *name, const hd_target *target,
                                      hd_location where);
bool hd_intrinsic_takes(const hd_intrinsic *intrinsic, hd_dtype a, hd_dtype b);

// How many numbers the digits can write.
int hd_digits_extent(const hd_digit *digits);
// Likewise, with only those that move along `axis`.
int hd_digits_extent_along(const hd_digit *digits, hd_nest_axis axis);
// How far the digits of `number` move along `axis`. Anything above the last digit is ignored.
hd_expr hd_digits_place(hd_context *cx, const hd_digit *digits, hd_expr number, hd_nest_axis axis);

// The u32 that holds these narrow values, the first in its low bits.
hd_expr hd_pack_word(hd_context *cx, const hd_expr *values, int count);

#endif
