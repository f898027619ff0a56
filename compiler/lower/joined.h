// Several launches as one, in which each has a range of the blocks.
#ifndef HEDDLE_LOWER_JOINED_H
#define HEDDLE_LOWER_JOINED_H

#include "compiler/lower/lower.h"

// A member waits for those before it that it depends on. If any does, the target needs HD_BLOCK_ORDER, and
// the launch has one argument more than its members.
hd_launch *hd_join_launches(hd_context *cx, hd_launches members);

#endif
