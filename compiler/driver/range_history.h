// What a model remembers of the ranges that it has compiled for. Inputs of other types or ranks have a
// history of their own. The cache keeps the records of ranged plans, so that the next process finds those
// plans.
#ifndef HEDDLE_DRIVER_RANGE_HISTORY_H
#define HEDDLE_DRIVER_RANGE_HISTORY_H

#include "compiler/driver/model.h"

// Of one plan. These are plain bytes.
typedef struct {
  hd_digest declared;                   // that it was made for, or zero
  uint64_t working_bytes, weight_bytes; // of the first, only what grows with the inputs
  int32_t has_failed; // there is no such plan, and no other is to be tried for that declaration
  int32_t count;
  int32_t has_pinned_shapes; // its outputs' shapes are known before a run, and rest on pinned values
  int32_t must_stay_exact;   // in a plan for these ranges they would be dynamic
  hd_axis_range axes[];
} hd_range_record;

typedef struct {
  HD_VECTOR(hd_range_record *) cached; // oldest first
  const hd_range_record *latest;       // NULL for the first shape
} hd_range_history;

static inline hd_ranges hd_ranges_of(const hd_range_record *record) {
  return (hd_ranges){record->count, (hd_axis_range *)record->axes};
}

hd_range_history hd_read_history(hd_context *cx, const hd_model *model, const hd_tensor *inputs);
// `program` gives its memory.
hd_range_record *hd_range_record_create(hd_context *cx, hd_ranges ranges, hd_digest declared,
                                        const hd_program *program);
// Makes a copy of it the latest.
void hd_remember_ranges(hd_context *cx, hd_model *model, const hd_tensor *inputs,
                        const hd_range_record *record);
void hd_cache_ranges(hd_context *cx, hd_model *model, const hd_tensor *inputs, const hd_range_record *record);
void hd_forget_history(hd_model *model);

#endif
