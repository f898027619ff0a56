// Settling where each stage is computed, once the rules have had their say.
#ifndef HEDDLE_SCHEDULE_PLACE_H
#define HEDDLE_SCHEDULE_PLACE_H

#include "compiler/schedule/recipe.h"

// Afterwards every stage in kernel->stages is HD_ROOT or HD_INSIDE, and calls no stage that was inlined.
//
// A stage that no directive placed is inlined if it only maps values. If it holds a reduction or has a loop
// schedule, it takes over a root consumer that reads it one to one, which is how an epilogue attaches to the
// anchor's store; failing that it is computed at the root. A reduction goes into its consumer's innermost
// loop.
void hd_place_stages(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel);

// Whether a root stage is computed at compile time, among the weights.
bool hd_stage_is_packed(const hd_stage *stage);

// Applies the device's `schedule *` rule to a root stage.
void hd_apply_generic_rule(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel, hd_stage *stage);

#endif
