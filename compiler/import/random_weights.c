#include "compiler/import/random_weights.h"

#include "compiler/import/layer.h"

#include <math.h>

enum { MOST_WEIGHTS = 1 << 30 };

// A variance of 2 / fan_in.
hd_spread hd_spread_for_sum(int64_t fan_in) {
  double bound = sqrt(6 / fmax((double)fan_in, 1));
  return (hd_spread){-bound, bound};
}

// SplitMix64's finaliser.
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

hd_value *hd_random_weights(hd_context *cx, const hd_shape *shape, hd_spread spread, uint64_t seed) {
  hd_shape_check(cx, shape);
  int64_t count = hd_shape_elements(shape);
  if (count > MOST_WEIGHTS)
    hd_raise(cx, HD_UNSUPPORTED, "random weights of shape %s are too many: the limit is 2^30",
             hd_shape_text(cx, shape));
  float *values = HD_ARRAY(cx, float, count);
  uint64_t state = mix(seed + 1);
  double step = (spread.high - spread.low) / (1 << 24);
  for (int64_t at = 0; at < count; at++) {
    state += UINT64_C(0x9e3779b97f4a7c15);
    values[at] = (float)(spread.low + step * (double)(int32_t)(mix(state) >> 40));
  }
  return hd_value_constant(cx, HD_F32, shape, values);
}
