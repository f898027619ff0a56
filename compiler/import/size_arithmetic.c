#include "compiler/import/size_arithmetic.h"

int64_t hd_size_add(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_apply(cx, HD_ADD, a, b);
}

int64_t hd_size_subtract(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_apply(cx, HD_SUB, a, b);
}

int64_t hd_size_multiply(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_apply(cx, HD_MUL, a, b);
}

int64_t hd_size_divide(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_apply(cx, HD_DIV, a, b);
}

int64_t hd_size_min(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_apply(cx, HD_MIN, a, b);
}

int64_t hd_size_max(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_apply(cx, HD_MAX, a, b);
}

int64_t hd_size_by_sign(hd_context *cx, int64_t size, int64_t negative, int64_t other) {
  if (!hd_is_live(cx, size)) return size < 0 ? negative : other;
  return hd_size_from(cx, hd_select(cx, hd_size_compare(cx, HD_LT, size, 0), hd_size_expr(cx, negative),
                                    hd_size_expr(cx, other)));
}

int64_t hd_size_from_end(hd_context *cx, int64_t place, int64_t extent) {
  return hd_least_size(cx, place) >= 0 ? place
                                       : hd_size_by_sign(cx, place, hd_size_add(cx, place, extent), place);
}

int64_t hd_size_clamp_place(hd_context *cx, int64_t place, int64_t extent, int64_t first, int64_t last) {
  const int64_t far = INT64_C(1) << 48; // beyond any axis, and safe to add to
  if (!hd_is_live(cx, place)) place = place < -far ? -far : place > far ? far : place;
  return hd_size_min(cx, hd_size_max(cx, hd_size_from_end(cx, place, extent), first), last);
}

int64_t hd_size_of_slice(hd_context *cx, int64_t start, int64_t end, int64_t step) {
  int64_t span = step > 0 ? hd_size_subtract(cx, end, start) : hd_size_subtract(cx, start, end);
  return hd_size_max(cx, hd_size_ceil_divide(cx, span, step > 0 ? step : -step), 0);
}

int64_t hd_size_whole_factor(hd_context *cx, int64_t size, int64_t part) {
  int64_t factor = hd_capacity(cx, part) ? hd_capacity(cx, size) / hd_capacity(cx, part) : 0;
  return hd_size_multiply(cx, part, factor) == size ? factor : 0;
}

bool hd_require_at_most(hd_context *cx, int64_t a, int64_t b) {
  if (hd_capacity(cx, a) <= hd_least_size(cx, b)) return true;
  if (hd_least_size(cx, a) > hd_capacity(cx, b)) return false;
  return hd_require_of_sizes(
      cx, hd_size_compare(cx, HD_LE, a, b),
      hd_format(cx, "%s must be at least %s", hd_size_text(cx, b), hd_size_text(cx, a)));
}

bool hd_require_multiple(hd_context *cx, int64_t size, int64_t divisor) {
  int64_t left = hd_size_apply(cx, HD_MOD, size, divisor);
  if (!hd_is_live(cx, left)) return !left;
  return hd_require_of_sizes(
      cx, hd_size_compare(cx, HD_EQ, left, 0),
      hd_format(cx, "%s must be a multiple of %s", hd_size_text(cx, size), hd_size_text(cx, divisor)));
}

int64_t hd_fixed_size(hd_context *cx, int64_t size, const char *cause) {
  hd_need_fixed_sizes(cx, &size, 1, cause);
  return size;
}

void hd_same_padding(hd_context *cx, int64_t extent, int64_t span, int64_t stride, bool is_lower,
                     int64_t *out_before, int64_t *out_after) {
  int64_t past_last_start = hd_size_apply(cx, HD_MOD, hd_size_subtract(cx, extent, 1), stride);
  int64_t total = hd_size_max(cx, hd_size_subtract(cx, span - 1, past_last_start), 0);
  *out_before = hd_size_divide(cx, hd_size_add(cx, total, is_lower), 2);
  // With a constant total, the output's size is (extent - 1) / stride + 1 for every span, so layers agree on
  // it.
  *out_after = hd_size_subtract(cx, hd_is_live(cx, total) ? span - 1 : total, *out_before);
}
