#include "compiler/ir/intrinsics.h"

#include <string.h>

#include "compiler/base/text.h"

// clang-format off
#define M HD_ALONG_M
#define N HD_ALONG_N
#define K HD_ALONG_K

#define HALVES .sum_type = HD_F32, .type_count = 2, .types = {{HD_F16, HD_F16}, {HD_BF16, HD_BF16}}
#define TF32 .sum_type = HD_F32, .type_count = 1, .types = {{HD_F32, HD_F32}}, .is_tf32 = true
#define BYTES .sum_type = HD_I32, .type_count = 4, \
              .types = {{HD_I8, HD_I8}, {HD_U8, HD_I8}, {HD_I8, HD_U8}, {HD_U8, HD_U8}}

// The maps of NVIDIA's tensor cores, for factors of which RUN fit a register. Four neighbouring threads hold a
// row between them, a warp holds 16 rows, and WARPS warps lie one below another.
#define TENSOR_CORE(RUN, WARPS) \
  .rows = 16 * (WARPS), .columns = 8, .depth = 8 * (RUN), \
  .sums = {.thread = {{4, N, 2}, {8, M, 1}, {WARPS, M, 16}}, .element = {{2, N, 1}, {2, M, 8}}}, \
  .a = {.thread = {{4, K, RUN}, {8, M, 1}, {WARPS, M, 16}}, .element = {{RUN, K, 1}, {2, M, 8}, {2, K, 4 * (RUN)}}}, \
  .b = {.thread = {{4, K, RUN}, {8, N, 1}}, .element = {{RUN, K, 1}, {2, K, 4 * (RUN)}}}

#define DOT_PRODUCT(DEPTH) \
  .rows = 1, .columns = 1, .depth = (DEPTH), .a = {.element = {{DEPTH, K, 1}}}, .b = {.element = {{DEPTH, K, 1}}}

static const hd_intrinsic intrinsics[] = {
    {"mma_m16n8k16", HD_HAS_MMA, HD_WARP, HD_BY_MATRIX_LOADS, TENSOR_CORE(2, 1), HALVES},
    {"mma_m16n8k8_tf32", HD_HAS_MMA, HD_WARP, HD_BY_MATRIX_LOADS, TENSOR_CORE(1, 1), TF32},
    {"mma_m16n8k32", HD_HAS_MMA, HD_WARP, HD_BY_MATRIX_LOADS, TENSOR_CORE(4, 1), BYTES},
    {"wgmma_m64k16", HD_HAS_WGMMA, HD_WARP_GROUP, HD_IN_PLACE_AND_LATE, TENSOR_CORE(2, 4), HALVES,
     .most_columns = 256},
    {"wgmma_m64k8_tf32", HD_HAS_WGMMA, HD_WARP_GROUP, HD_IN_PLACE_AND_LATE, TENSOR_CORE(1, 4), TF32,
     .most_columns = 256},
    {"dp4a", HD_HAS_DP4A, HD_LANE, HD_AS_WORDS, DOT_PRODUCT(4), BYTES},
    {"vpmaddwd", HD_HAS_VPMADDWD, HD_LANE, HD_AS_WORDS, DOT_PRODUCT(2),
     .sum_type = HD_I32, .type_count = 1, .types = {{HD_I16, HD_I16}}},
    {"vpdpbusd", HD_HAS_VNNI, HD_LANE, HD_AS_WORDS, DOT_PRODUCT(4),
     .sum_type = HD_I32, .type_count = 1, .types = {{HD_U8, HD_I8}}},
};
// clang-format on

const hd_intrinsic *hd_intrinsic_find(hd_context *cx, const char *name, const hd_target *target,
                                      hd_location where) {
  hd_text names = {.cx = cx};
  for (const hd_intrinsic *each = intrinsics; each < intrinsics + HD_COUNT(intrinsics); each++) {
    hd_text_item(&names, each->name);
    if (strcmp(each->name, name) != 0) continue;
    if (hd_target_can(target, each->capability)) return each;
    char need[128];
    hd_capability_describe(each->capability, need, sizeof need);
    hd_raise_at(cx, where, "%s needs %s; a rule can test %s", name, need,
                hd_capability_name(each->capability));
  }
  hd_raise_at(cx, where, "unknown intrinsic '%s'; there are %s", name, names.chars);
}

bool hd_intrinsic_takes(const hd_intrinsic *intrinsic, hd_dtype a, hd_dtype b) {
  for (int i = 0; i < intrinsic->type_count; i++)
    if (intrinsic->types[i][0] == a && intrinsic->types[i][1] == b) return true;
  return false;
}

int hd_digits_extent_along(const hd_digit *digits, hd_nest_axis axis) {
  int extent = 1;
  for (int i = 0; i < HD_MAX_DIGITS && digits[i].extent; i++)
    if (digits[i].axis == axis) extent *= digits[i].extent;
  return extent;
}

int hd_digits_extent(const hd_digit *digits) {
  return hd_digits_extent_along(digits, M) * hd_digits_extent_along(digits, N) *
         hd_digits_extent_along(digits, K);
}

hd_expr hd_digits_place(hd_context *cx, const hd_digit *digits, hd_expr number, hd_nest_axis axis) {
  hd_expr place = hd_index(cx, 0);
  for (int i = 0, unit = 1; i < HD_MAX_DIGITS && digits[i].extent; unit *= digits[i++].extent) {
    if (digits[i].axis != axis) continue;
    hd_expr digit = hd_remainder(cx, hd_quotient(cx, number, unit), digits[i].extent);
    place = hd_add(cx, place, hd_times(cx, digit, digits[i].stride));
  }
  return place;
}

hd_expr hd_pack_word(hd_context *cx, const hd_expr *values, int count) {
  int64_t bits = 8 * HD_REGISTER_BYTES / count;
  hd_expr word = NULL;
  for (int i = 0; i < count; i++) {
    hd_expr part = hd_cast(cx, HD_U32, hd_bitcast(cx, bits == 8 ? HD_U8 : HD_U16, values[i]));
    word = i ? hd_binary(cx, HD_BIT_OR, word,
                         hd_binary(cx, HD_SHIFT_LEFT, part, hd_integer(cx, HD_U32, i * bits)))
             : part;
  }
  return word;
}
