// Reading the plans of versions 1 to 3, which released bundles hold.
#ifndef HEDDLE_RUNTIME_PLAN_UPGRADE_H
#define HEDDLE_RUNTIME_PLAN_UPGRADE_H

#include "runtime/plan.h"

// Their weights were one region of `weight_bytes`, with each tensor at an offset in it. This makes each
// tensor a constant of its own, in the same order. It replaces `*plan`, which is one allocation, with
// another.
hd_status hd_plan_upgrade(hd_plan **plan, uint64_t weight_bytes);

#endif
