// Bounds inference: the set of values that indices take while some variables stay fixed.
#ifndef HEDDLE_LOWER_FOOTPRINT_H
#define HEDDLE_LOWER_FOOTPRINT_H

#include "compiler/ir/expr.h"

typedef struct {
  int64_t stride, extent;
} hd_level;

// base + the sum over levels of stride * i, for each i in [0, extent). Levels let a thread own every eighth
// row of a tile without storing the rows between.
typedef struct {
  hd_expr base;               // of the fixed variables alone
  HD_VECTOR(hd_level) levels; // by rising stride, each past the reach of those before
  int64_t extent;             // the product of the levels' extents
  bool is_whole;              // nothing better than [0, extent) was found, and indices may leave it
} hd_footprint;

hd_footprint hd_whole_footprint(hd_context *cx, int64_t extent);

// Covers every value of the `count` indices, or else all those in [0, whole). `fixed` is keyed by variable.
hd_footprint hd_footprint_of(hd_context *cx, const hd_expr *indices, int count, const hd_map *fixed,
                             int64_t whole);

// The place of a covered index, in [0, extent), and its inverse.
hd_expr hd_footprint_position(hd_context *cx, const hd_footprint *footprint, hd_expr index);
hd_expr hd_footprint_index(hd_context *cx, const hd_footprint *footprint, hd_expr position);

// Whether the footprint is one run of neighbours.
bool hd_footprint_is_dense(const hd_footprint *footprint);

#endif
