// Placing tensors in one arena by lifetime, and the order that launches must then keep.
#ifndef HEDDLE_GRAPH_ARENA_H
#define HEDDLE_GRAPH_ARENA_H

#include "compiler/lower/hazards.h"

typedef struct {
  uint64_t arena_bytes, weight_bytes;
  HD_VECTOR(hd_memory *) weights;
  hd_launch_numbers *dependencies; // for each launch, without those that others imply
} hd_memory_plan;

// Sets the offset of every memory in the arena or among the weights that the launches use.
// Up to `spare_bytes` more are spent if that keeps independent launches from waiting for each other's memory.
// Unless `buffer_bytes` is 0, each region is cut between tensors into buffers of at most that size, if all
// fit.
hd_memory_plan hd_plan_memory(hd_context *cx, hd_launches launches, uint64_t spare_bytes,
                              uint64_t buffer_bytes);

#endif
