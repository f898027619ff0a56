// The live sizes of one run of a plan, and the values that they give its formulas.
#ifndef HEDDLE_RUNTIME_LIVE_H
#define HEDDLE_RUNTIME_LIVE_H

#include "runtime/plan.h"

typedef struct {
  const hd_plan *plan;
  int32_t *sizes;    // the words of HD_REGION_SIZES, which start at their largest
  int64_t *values;   // by a formula's number
  uint64_t version;  // 0 until it is first set, and then raised whenever a size changes
  bool has_counts;   // kernels write some of the sizes
  bool *is_counted;  // for each formula, whether it depends on one of those
  bool knows_counts; // the run has ended, and such formulas have their values
  int32_t *counts;   // the words for which those were last evaluated
} hd_live;

// Whether kernels write some of its sizes. Its outputs are then dynamic.
bool hd_plan_has_counts(const hd_plan *plan);

// The plan must outlive it.
hd_status hd_live_create(const hd_plan *plan, hd_live *out_live);
// Tolerates one that is all zero.
void hd_live_destroy(hd_live *live);

// Takes the sizes from the inputs' shapes, and returns whether the plan can run at those. If it cannot, and
// `out_why` is not NULL, that gets an error which names the cause. Types and values are not looked at.
bool hd_live_set(hd_live *live, const hd_tensor *inputs, hd_status *out_why);
// Brings the values up to date with `sizes`, for a caller that has written those itself.
void hd_live_evaluate(hd_live *live);
// Goes back to the inputs' sizes among `sizes`, which are words that hd_live_set once left.
void hd_live_restore(hd_live *live, const int32_t *sizes);
// As hd_live_set, for a plan that is not loaded. `out_why` is also for running out of memory.
bool hd_plan_takes(const hd_plan *plan, const hd_tensor *inputs, hd_status *out_why);
// The product of its sizes' capacities. Of two plans that fit, the one with less is tuned for nearer sizes.
double hd_plan_volume(const hd_plan *plan);

// Evaluates the formulas that depend on counts, for the words as they are now.
void hd_live_recount(hd_live *live);
// Does so after a run, and gives an error for a condition that the counts do not meet.
hd_status hd_live_take_counts(hd_live *live);

// The value that the formula had when it was last evaluated, kept within 0 and `capacity`.
static inline uint64_t hd_live_last_value(const hd_live *live, uint32_t formula, uint64_t capacity) {
  int64_t value = live->values[formula];
  return value < 0 ? 0 : (uint64_t)value < capacity ? (uint64_t)value : capacity;
}

// Likewise, but it is `capacity` with no formula, or while the value is not known.
static inline uint64_t hd_live_value(const hd_live *live, uint32_t formula, uint64_t capacity) {
  if (!formula || !live->version || (live->is_counted[formula] && !live->knows_counts)) return capacity;
  return hd_live_last_value(live, formula, capacity);
}

static inline uint64_t hd_live_tasks(const hd_live *live, const hd_plan_launch *launch) {
  return hd_live_value(live, launch->live_tasks, launch->tasks);
}

hd_shape hd_live_shape(const hd_live *live, const hd_plan_tensor *tensor);
uint64_t hd_live_bytes(const hd_live *live, const hd_plan_tensor *tensor);

#endif
