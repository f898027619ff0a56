// The sizes of a loop's carried values, where those change from one iteration to the next.
//
// Such a size is a count (graph/counts.h) that the loop assigns. Its range is found by trial: the body is
// imported, the ranges are widened to fit what it gives, and that is repeated until none changes.
#ifndef HEDDLE_IMPORT_ONNX_GROWTH_H
#define HEDDLE_IMPORT_ONNX_GROWTH_H

#include "compiler/import/layer.h"

// One axis of a carried value.
typedef struct hd_carried_axis {
  bool varies;
  bool is_guessed; // it may pass `most`, which the plan assumes that it does not
  int64_t least, most;
  const struct hd_carried_axis *leader; // NULL, or an axis that is always `offset` shorter
  int64_t offset;
  // For the present trial:
  int64_t start, size, next; // before the loop, in an iteration, and in the one after that
  int64_t others;            // the capacities of the value's other axes, multiplied
  hd_value *word;            // of its count, if it has one
  hd_value *needed;          // `next`, as a value
} hd_carried_axis;

typedef HD_VECTOR(hd_carried_axis *) hd_carried_axes;

// Before the loop: sets each `size` from its `start`.
void hd_start_sizes(hd_layer *layer, hd_carried_axes axes);
// Once each `next` is set: gives whether a range has changed, so that another trial is needed. Room is made
// for `trips` iterations.
bool hd_widen_sizes(hd_context *cx, hd_carried_axes axes, int64_t trips);
// Otherwise, these two come in the body, and after its last assignment of a tensor.
void hd_check_next_sizes(hd_layer *layer, hd_carried_axes axes);
void hd_assign_next_sizes(hd_layer *layer, hd_carried_axes axes);
// The axis' `next`, within the capacity of its `size`.
int64_t hd_fitted_next_size(hd_context *cx, const hd_carried_axis *axis);

#endif
