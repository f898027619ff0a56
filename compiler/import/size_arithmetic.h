// What importers do with sizes, each of which may be live (ir/sizes.h) or a plain number.
#ifndef HEDDLE_IMPORT_SIZE_ARITHMETIC_H
#define HEDDLE_IMPORT_SIZE_ARITHMETIC_H

#include "compiler/ir/sizes.h"

int64_t hd_size_add(hd_context *cx, int64_t a, int64_t b);
int64_t hd_size_subtract(hd_context *cx, int64_t a, int64_t b);
int64_t hd_size_multiply(hd_context *cx, int64_t a, int64_t b);
int64_t hd_size_divide(hd_context *cx, int64_t a, int64_t b); // rounds down
int64_t hd_size_min(hd_context *cx, int64_t a, int64_t b);
int64_t hd_size_max(hd_context *cx, int64_t a, int64_t b);
// size < 0 ? negative : other
int64_t hd_size_by_sign(hd_context *cx, int64_t size, int64_t negative, int64_t other);
// A place along an axis, which counts from the end if it is negative.
int64_t hd_size_from_end(hd_context *cx, int64_t place, int64_t extent);
// The same for a slice's start or end, which is then kept from `first` to `last`.
int64_t hd_size_clamp_place(hd_context *cx, int64_t place, int64_t extent, int64_t first, int64_t last);
// The number of places from `start` in steps of `step`, which is a plain number, that come before `end`.
int64_t hd_size_of_slice(hd_context *cx, int64_t start, int64_t end, int64_t step);
// The whole number that `size` is `part` times, whatever their live values; or else 0.
int64_t hd_size_whole_factor(hd_context *cx, int64_t size, int64_t part);

// These two give false if the test never holds. If it holds at some sizes only, the plan requires it.
bool hd_require_at_most(hd_context *cx, int64_t a, int64_t b);
bool hd_require_multiple(hd_context *cx, int64_t size, int64_t divisor);
// Pins a size that is live, as hd_need_fixed_sizes does, and returns any other.
int64_t hd_fixed_size(hd_context *cx, int64_t size, const char *cause);

// The padding with which a window of `span` gives ceil(extent / stride) outputs. An odd element goes at the
// end, or with `is_lower` at the start. Where the extent is live, `after` may be more than any window
// reaches.
void hd_same_padding(hd_context *cx, int64_t extent, int64_t span, int64_t stride, bool is_lower,
                     int64_t *out_before, int64_t *out_after);

#endif
