// Replacing the innermost loops of a sum of products by an intrinsic.
//
// The schedule gives each thread its accumulators with ordinary splits, so the nest is right without the
// instruction, and the epilogue needs no knowledge of it. Here the nest is checked against the intrinsic's
// declaration, and the operands' addresses are redistributed among the threads as the instruction wants them.
#ifndef HEDDLE_LOWER_TENSORIZE_H
#define HEDDLE_LOWER_TENSORIZE_H

#include "compiler/lower/nest.h"

// A matrix instruction cannot skip steps past the reduction's end. If the frame is tensorized, this has its
// operands' stages hold zeros there instead, and drops the guard. It comes before their frames are made.
void hd_prepare_tensorized(hd_context *cx, hd_kernel *kernel, hd_frame *frame);

// What replaces the loops from `depth` inward.
hd_stmt hd_tensorize(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth);

// ---- For matrix_instructions.c ----

// A factor's element in shared memory, by the instruction's own numbering.
typedef struct {
  hd_array *array;
  hd_expr index; // of `row` and `step` below, and of the block's thread, through its scope alone
  hd_expr row;   // among all of the scope's rows of a, or columns of b
  hd_expr step;
  const hd_lane_map *map;
  hd_nest_axis axis; // that its rows lie along
  int tile_rows;     // those of one instruction
} hd_factor;

typedef struct {
  const hd_intrinsic *intrinsic;
  hd_location where;
  hd_expr thread;
  hd_factor a, b;
  hd_expr sum, m, n; // the LOAD of an accumulator, and the two variables that its index has
} hd_matrix_product;

hd_stmt hd_matrix_instructions(hd_context *cx, const hd_matrix_product *product);

#endif
