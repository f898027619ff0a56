// The passes between a graph and a plan.
#ifndef HEDDLE_DRIVER_PASSES_H
#define HEDDLE_DRIVER_PASSES_H

#include "compiler/lower/lower.h"

// Runs the passes over a launch that hd_lower_kernel has made.
void hd_run_launch_passes(hd_context *cx, hd_launch *launch);

#endif
