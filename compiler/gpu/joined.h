// Several launches as one, in which each has a range of the blocks.
#ifndef HEDDLE_GPU_JOINED_H
#define HEDDLE_GPU_JOINED_H

#include "compiler/lower/lower.h"

// How many blocks the host launches for it, which may be a live size.
int64_t hd_launched_tasks(hd_context *cx, const hd_routine *routine);

// No member may depend on another.
hd_launch *hd_join_launches(hd_context *cx, hd_launches members);

#endif
