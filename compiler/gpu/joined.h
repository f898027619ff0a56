// Several launches as one, in which each has a range of the blocks.
#ifndef HEDDLE_GPU_JOINED_H
#define HEDDLE_GPU_JOINED_H

#include "compiler/lower/lower.h"

// No member may depend on another.
hd_launch *hd_join_launches(hd_context *cx, hd_launches members);

#endif
