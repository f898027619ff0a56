// Which launches become one, on devices that have no graphs.
#ifndef HEDDLE_GPU_SIDE_BY_SIDE_H
#define HEDDLE_GPU_SIDE_BY_SIDE_H

#include "compiler/lower/lower.h"

// On an OpenCL GPU, joins launches that are too small to fill it and that do not wait for one another.
// No memory has its place in the arena yet.
hd_launches hd_side_by_side(hd_context *cx, const hd_target *target, hd_launches launches);

#endif
