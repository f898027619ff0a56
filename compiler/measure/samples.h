// A few sets of inputs that stand for a range of sizes.
#ifndef HEDDLE_MEASURE_SAMPLES_H
#define HEDDLE_MEASURE_SAMPLES_H

#include "compiler/driver/model.h"

// Each has a tensor for each of the model's inputs, with no data.
typedef HD_VECTOR(hd_tensor *) hd_samples;

// Adds the least sizes that the plan of `program` takes, odd ones between, and the most, unless those are
// there already. `program` is the model's for `inputs`. With `stays_in_tier`, a GPU runs them all on that
// plan.
void hd_sample_range(hd_context *cx, const hd_model *model, const hd_program *program,
                     const hd_tensor *inputs, bool stays_in_tier, hd_samples *samples);
// A decoder has a plan for single tokens and one for prompts. This is a sample for the one that `inputs` do
// not get, or NULL.
hd_tensor *hd_sample_other_plan(hd_context *cx, const hd_model *model, const hd_tensor *inputs);

bool hd_have_same_shapes(const hd_tensor *a, const hd_tensor *b, int count);
// Gives a sample the values of `inputs`, cut off or repeated along each axis, so that indices stay in range.
// Where there are none, it makes them up.
hd_tensor *hd_fill_sample(hd_context *cx, const hd_tensor *sample, const hd_tensor *inputs, int count);

#endif
