// Whether Hopper's copy engine can fill a shared stage, and from where.
#ifndef HEDDLE_GPU_TILE_MAP_H
#define HEDDLE_GPU_TILE_MAP_H

#include "compiler/lower/nest.h"

typedef struct {
  hd_func *source;
  hd_plan_map map; // but for its argument. Its extents and strides may be live sizes.
  int64_t bytes;
  // In terms of the loops around the stage: the tile's first element, or its first window's,
  hd_expr start[HD_MAP_RANK];
  hd_expr taps[HD_MAP_RANK - 2]; // and the place that is read within each window
} hd_tile_map;

// False unless the stage is swizzled rows, and copies a box of one tensor in global memory, or one place of
// the windows that slide over it.
bool hd_find_tile_map(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_tile_map *out_tile);

#endif
