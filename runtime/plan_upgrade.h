// Reading the plans of versions 1 to 4, which released bundles hold.
#ifndef HEDDLE_RUNTIME_PLAN_UPGRADE_H
#define HEDDLE_RUNTIME_PLAN_UPGRADE_H

#include "runtime/plan.h"

// Their maps end here.
#define HD_OLD_MAP_BYTES offsetof(hd_plan_map, live_extents)

// Gives the maps their present length. Before version 4 the weights were one region of `weight_bytes`, with
// each tensor at an offset in it, and this makes each tensor a constant of its own, in the same order. It
// replaces
// `*plan`, which is one allocation, with another.
hd_status hd_plan_upgrade(hd_plan **plan, uint64_t version, uint64_t weight_bytes);

#endif
