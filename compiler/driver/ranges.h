// Choosing the range of sizes that a plan is to serve. docs/sizes.md gives the rules.
#ifndef HEDDLE_DRIVER_RANGES_H
#define HEDDLE_DRIVER_RANGES_H

#include "compiler/base/context.h"
#include "heddle/heddle.h"

// The axes of all inputs are numbered one after another. These are plain bytes, which the cache keeps.
typedef struct {
  int64_t least, most; // equal for an exact axis
  int64_t typical;     // the extent that its schedules suit best, or 0 for `most`
  int64_t limit;       // the capacity that its tier needs, or 0 for `most`
  int32_t source;      // the axis whose size it has, which is its own number if the size is its own
  int32_t addend; // -1, or an axis whose size is added to that, as a decoder's mask adds tokens to its past
  int32_t is_pinned; // the model needs a plain number for it
  int16_t is_cache;  // it holds a decoder's past, and so grows from 0
  int16_t splits;    // a size of 1 is worth a plan of its own
} hd_axis_range;

typedef struct {
  int count;
  hd_axis_range *axes;
} hd_ranges;

// What the choice goes by.
typedef struct {
  int input_count;
  const hd_tensor_info *infos;    // the model's inputs
  const hd_tensor *inputs;        // as they are given now
  const hd_shape_range *declared; // NULL, or for each input
  const int *growing_axes;        // NULL, or for each input the axis along which it grows as state, or -1
  // The ranges of the latest plan for inputs of these types and ranks, or none; and the memory that it takes.
  hd_ranges latest;
  uint64_t working_bytes, weight_bytes;
} hd_range_request;

// They cover the inputs, and are all exact unless a size has changed, was declared, or grows as state.
hd_ranges hd_choose_ranges(hd_context *cx, const hd_range_request *request);
// Those of the inputs' own shapes.
hd_ranges hd_exact_ranges(hd_context *cx, const hd_tensor *inputs, int input_count);
hd_ranges hd_copy_ranges(hd_context *cx, hd_ranges ranges);

// Keeps one part of an axis that `splits`: the size of 1, or all the others.
void hd_split_range(hd_ranges ranges, int axis, bool keeps_one);
// Makes exact each size that is 1 in these inputs, and returns whether there was one.
bool hd_fix_ones(hd_ranges ranges, const hd_tensor *inputs);
// Makes exact the axis, which has a size of its own, and so all that have that size.
void hd_pin_range(hd_ranges ranges, int axis, int64_t extent);

// Tiles that fill a GPU at the capacities leave it idle at much smaller sizes. So there, the runs in one set
// of ranges fall into tiers, by the product of their sizes, and each tier has a plan. This sets `typical` and
// `limit` for the inputs' tier,
void hd_aim_ranges(hd_ranges ranges, const hd_tensor *inputs);
// and this says whether it is so set. The ranges must cover the inputs.
bool hd_ranges_are_aimed(hd_ranges ranges, const hd_tensor *inputs);

bool hd_ranges_vary(hd_ranges ranges);
bool hd_ranges_cover(hd_ranges ranges, const hd_tensor *inputs, int input_count);
// The product of the capacities of the sizes that vary. Of two plans that fit, the smaller is tuned better.
double hd_ranges_volume(hd_ranges ranges);

static inline bool hd_has_own_size(hd_ranges ranges, int axis) {
  const hd_axis_range *it = &ranges.axes[axis];
  return it->source == axis && it->least < it->most;
}

#endif
