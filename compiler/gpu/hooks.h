// What GPUs add to the building of a loop nest.
#ifndef HEDDLE_GPU_HOOKS_H
#define HEDDLE_GPU_HOOKS_H

#include "compiler/lower/lower.h"

extern const hd_lowering_hooks hd_gpu_hooks;

#endif
