// What the sizes that vary come to in one run. `words` has each variable's value, as hd_program_sizes does.
#ifndef HEDDLE_MEASURE_LIVE_H
#define HEDDLE_MEASURE_LIVE_H

#include "compiler/ir/sizes.h"
#include "compiler/schedule/stage.h"

int64_t hd_size_in_run(hd_context *cx, int64_t size, const int32_t *words);
hd_shape hd_shape_in_run(hd_context *cx, hd_shape shape, const int32_t *words);
// The result has plain strides and a plain offset.
const hd_slot *hd_slot_in_run(hd_context *cx, const hd_slot *slot, int rank, const int32_t *words);

// Makes a copy of a view's words, which the next run of its plan would change.
const int32_t *hd_keep_words(hd_context *cx, const hd_program *program);
// A view that lasts as long as `owner`.
hd_program *hd_view_in_context(hd_context *cx, hd_context *owner, hd_program *program,
                               const hd_tensor *inputs);

// A plan finds each size on an axis of an input. So a part of a network takes, for each, an input of this
// shape, which has no elements.
static inline hd_shape hd_shape_to_carry(int64_t size) {
  return (hd_shape){2, {size, 0}};
}

#endif
