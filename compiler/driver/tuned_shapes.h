// The shapes that a model's tuned records were made for, each of which keeps an exact plan.
#ifndef HEDDLE_DRIVER_TUNED_SHAPES_H
#define HEDDLE_DRIVER_TUNED_SHAPES_H

#include "compiler/driver/model.h"

// "1x3x8x8, 1..8x2", as a block of records names them. `ranges` are the inputs'.
const char *hd_ranges_text(hd_context *cx, hd_ranges ranges, const hd_tensor *inputs, int input_count);

// Reads the model's schedules, the first time. It must come before the model has any ranged plan.
void hd_find_tuned_shapes(hd_context *cx, hd_model *model);
// A block that names no shapes may be for any.
bool hd_is_tuned_for(const hd_model *model, const hd_tensor *inputs);
// A line about such a block, once it has cost a second plan. Else NULL.
const char *hd_note_missing_shapes(hd_context *cx, hd_model *model);

#endif
