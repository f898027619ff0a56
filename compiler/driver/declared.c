#include "compiler/driver/declared.h"

#include "compiler/driver/model.h"

#include <inttypes.h>

static void check_range(hd_context *cx, const hd_tensor_info *info, const hd_shape_range *range) {
  int rank = range->most.rank;
  if (rank < 0 || rank > HD_MAX_RANK || rank != range->least.rank)
    hd_raise(cx, HD_INVALID, "the range of input '%s' goes from %d axes to %d", info->name, range->least.rank,
             rank);
  if (rank && info->has_shape && rank != info->shape.rank)
    hd_raise(cx, HD_INVALID, "input '%s' has %d axes, but its range has %d", info->name, info->shape.rank,
             rank);
  for (int axis = 0; axis < rank; axis++) {
    int64_t least = range->least.dims[axis], most = range->most.dims[axis];
    int64_t fixed = info->has_shape ? info->shape.dims[axis] : -1;
    if (most == -1) continue;
    const char *what = hd_format(cx, "axis %d of input '%s' cannot have the range %" PRId64 "..%" PRId64,
                                 axis, info->name, least, most);
    if (least < 0 || least > most || most > INT32_MAX)
      hd_raise(cx, HD_INVALID, "%s: a range goes upward, between 0 and %d", what, INT32_MAX);
    if (fixed >= 0 && (least != fixed || most != fixed))
      hd_raise(cx, HD_INVALID, "%s: the model fixes it at %" PRId64, what, fixed);
  }
}

typedef struct {
  hd_model *model;
  const hd_shape_range *ranges;
} declaring;

static void declare(hd_context *cx, void *argument) {
  const declaring *d = argument;
  const hd_model_file *file = d->model->file;
  hd_declared it = {.volume = 1};
  for (int at = 0; at < file->inputs.count; at++) {
    const hd_shape_range *range = &d->ranges[at];
    check_range(cx, &file->inputs.items[at], range);
    hd_digest_add(&it.digest, range->least.dims, (size_t)range->least.rank * sizeof(int64_t));
    hd_digest_add(&it.digest, range->most.dims, (size_t)range->most.rank * sizeof(int64_t));
    for (int axis = 0; axis < range->most.rank; axis++)
      if (range->most.dims[axis] > 0) it.volume *= (double)range->most.dims[axis];
  }
  HD_EACH (known, *d->model->declarations)
    if (hd_digest_equal(known->digest, it.digest)) return;
  it.inputs = HD_COPY(cx, hd_shape_range, d->ranges, file->inputs.count);
  HD_PUSH(cx, *d->model->declarations, it);
}

hd_status hd_model_declare_ranges(hd_model *model, const hd_shape_range *ranges, int input_count) {
  if (!model || (input_count && !ranges))
    return hd_status_make(HD_INVALID, "the model or its ranges are NULL");
  HD_TRY(hd_use_check(&model->use));
  if (input_count != model->file->inputs.count)
    return hd_status_make(HD_INVALID, "%s needs a range for each of its %d inputs, but was given %d",
                          model->file->path, model->file->inputs.count, input_count);
  if (model->bundle)
    return hd_status_make(HD_INVALID,
                          "%s is compiled already, so a range cannot apply; give it to 'heddle export'",
                          model->file->path);
  return hd_protect(model->cx, declare, &(declaring){model, ranges});
}

static bool covers(const hd_shape_range *range, const hd_shape *shape) {
  if (range->most.rank && range->most.rank != shape->rank) return false;
  for (int axis = 0; axis < range->most.rank; axis++)
    if (range->most.dims[axis] >= 0 &&
        (shape->dims[axis] < range->least.dims[axis] || shape->dims[axis] > range->most.dims[axis]))
      return false;
  return true;
}

hd_declared hd_find_declared(const hd_model *model, const hd_tensor *inputs) {
  hd_declared best = {0};
  HD_EACH (it, *model->declarations) {
    int at = 0;
    while (at < model->file->inputs.count && covers(&it->inputs[at], &inputs[at].shape)) at++;
    if (at == model->file->inputs.count && (!best.inputs || it->volume < best.volume)) best = *it;
  }
  return best;
}

hd_range_request hd_request_ranges(hd_context *cx, const hd_model *model, const hd_tensor *inputs) {
  int *growing_axes = HD_ARRAY(cx, int, model->file->inputs.count);
  for (int at = 0; at < model->file->inputs.count; at++) growing_axes[at] = -1;
  HD_EACH (state, model->states) growing_axes[state->input] = state->axis;
  return (hd_range_request){.growing_axes = growing_axes,
                            .input_count = model->file->inputs.count,
                            .infos = model->file->inputs.items,
                            .inputs = inputs,
                            .declared = hd_find_declared(model, inputs).inputs};
}

hd_ranges hd_declared_ranges(hd_context *cx, const hd_model *model, const hd_tensor *inputs) {
  hd_range_request request = hd_request_ranges(cx, model, inputs);
  return hd_choose_ranges(cx, &request);
}

void hd_split_ranges_for(hd_context *cx, hd_ranges ranges, const hd_tensor *inputs, int input_count) {
  hd_ranges exact = hd_exact_ranges(cx, inputs, input_count);
  for (int at = 0; at < ranges.count; at++)
    if (ranges.axes[at].splits) hd_split_range(ranges, at, exact.axes[at].most == 1);
}
