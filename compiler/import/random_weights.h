// Weights for a model that comes with none. They depend on the seed alone, so they are the same in every run.
#ifndef HEDDLE_IMPORT_RANDOM_WEIGHTS_H
#define HEDDLE_IMPORT_RANDOM_WEIGHTS_H

#include "compiler/graph/graph.h"

typedef struct {
  double low, high;
} hd_spread;

// Spreads under which values neither vanish nor overflow in a deep network.
#define HD_SPREAD_OFFSET ((hd_spread){-0.1, 0.1}) // a bias or a mean
#define HD_SPREAD_FACTOR                                                                                     \
  ((hd_spread){0.6, 1.0}) // a scale; under 1, which offsets the growth of residual sums
#define HD_SPREAD_VARIANCE ((hd_spread){0.9, 1.5})
// For a filter or a matrix with `fan_in` terms in each sum, before a rectifier.
hd_spread hd_spread_for_sum(int64_t fan_in);

// An f32 constant, uniform over the spread. `seed` differs from tensor to tensor.
hd_value *hd_random_weights(hd_context *cx, const hd_shape *shape, hd_spread spread, uint64_t seed);

// Why a size is pinned that decides the shape of weights, random or stored.
#define HD_WEIGHTS_ARE_FIXED "a layer's weights are for one size"

#endif
