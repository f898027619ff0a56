// The order that launches must keep because they use the same memory.
//
// A launch waits for an earlier one if one of them writes bytes that the other reads or writes. Everything
// that reorders or overlaps launches asks here: the arena, the edges of a CUDA graph, and joined launches.
// It holds for memory of any region, so also for a buffer that the plan updates and that outlives it.
#ifndef HEDDLE_LOWER_HAZARDS_H
#define HEDDLE_LOWER_HAZARDS_H

#include "compiler/lower/lower.h"

// Launches, by their places in the plan, in rising order unless a comment says otherwise.
typedef HD_VECTOR(uint32_t) hd_launch_numbers;

typedef struct {
  hd_memory *memory;
  uint64_t bytes;
  hd_launch_numbers users, writers;
} hd_memory_uses;

typedef HD_VECTOR(hd_memory_uses *) hd_uses;

// One for each memory that the launches take, in order of first use.
hd_uses hd_find_uses(hd_context *cx, hd_launches launches);

// Row i has a bit for each launch that must end before launch i starts.
typedef struct {
  int count;
  size_t words; // in a row
  uint64_t *bits;
} hd_order;

// Until `is_arena_placed`, each tensor in the arena counts as having bytes of its own.
hd_order hd_find_hazards(hd_context *cx, hd_launches launches, bool is_arena_placed);

static inline bool hd_must_precede(const hd_order *order, uint32_t earlier, uint32_t later) {
  return order->bits[later * order->words + earlier / 64] >> earlier % 64 & 1;
}

// Adds to `order` all that it implies. Returns for each launch the fewest that it must wait for, latest
// first.
hd_launch_numbers *hd_close_order(hd_context *cx, hd_order *order);

#endif
