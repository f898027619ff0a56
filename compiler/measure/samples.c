#include "compiler/measure/samples.h"

#include "compiler/driver/ranged_plans.h"
#include "compiler/import/layer.h"
#include "compiler/measure/values.h"
#include "runtime/program.h"

#include <string.h>

// Nobody has asked for the far end of a range that was not declared, which would take long.
enum { MOST_UNDECLARED = 64 };
// Of the extents that are tried on the way to one that a plan takes.
enum { MOST_TRIES = 1 << 16 };

// ---- Shapes ----

typedef struct {
  const hd_tensor *inputs;
  int input_count;
  hd_ranges ranges;
  int64_t *given, *most; // for each axis
  const hd_plan *plan;
  bool stays_in_tier;
} sampler;

static sampler start_sampler(hd_context *cx, const hd_model *model, const hd_tensor *inputs,
                             hd_ranges ranges) {
  sampler s = {inputs, model->file->inputs.count, ranges, .given = HD_ARRAY(cx, int64_t, ranges.count),
               .most = HD_ARRAY(cx, int64_t, ranges.count)};
  hd_ranges exact = hd_exact_ranges(cx, inputs, s.input_count);
  bool is_declared = hd_find_declared(model, inputs).inputs != NULL;
  for (int at = 0; at < ranges.count; at++) {
    s.given[at] = exact.axes[at].most;
    int64_t limit = s.given[at] > MOST_UNDECLARED ? s.given[at] : MOST_UNDECLARED;
    s.most[at] = is_declared || ranges.axes[at].most < limit ? ranges.axes[at].most : limit;
  }
  return s;
}

// Of `extents`, it reads those of the axes that are their own source.
static hd_tensor *sample_at(hd_context *cx, const sampler *s, const int64_t *extents) {
  hd_tensor *sample = HD_ARRAY(cx, hd_tensor, s->input_count);
  const hd_axis_range *it = s->ranges.axes;
  for (int input = 0; input < s->input_count; input++) {
    sample[input] = (hd_tensor){.type = s->inputs[input].type, .shape = s->inputs[input].shape};
    for (int axis = 0; axis < sample[input].shape.rank; axis++, it++)
      sample[input].shape.dims[axis] = extents[it->source] + (it->addend < 0 ? 0 : extents[it->addend]);
  }
  return sample;
}

static bool is_taken(hd_context *cx, const sampler *s, const int64_t *extents) {
  const hd_tensor *sample = sample_at(cx, s, extents);
  return (!s->stays_in_tier || hd_ranges_are_aimed(s->ranges, sample)) &&
         hd_plan_takes(s->plan, sample, NULL);
}

// A plan may need multiples of 16, or a least size. So each axis in turn goes from the given extent, which
// the plan takes, as near to the wanted one as it can.
static const int64_t *nearest_taken(hd_context *cx, const sampler *s, const int64_t *wanted) {
  if (is_taken(cx, s, wanted)) return wanted;
  int64_t *extents = HD_COPY(cx, int64_t, s->given, s->ranges.count);
  for (int at = 0; at < s->ranges.count; at++) {
    extents[at] = wanted[at];
    for (int tries = 1; extents[at] != s->given[at] && !is_taken(cx, s, extents); tries++)
      extents[at] = tries == MOST_TRIES ? s->given[at] : extents[at] + (extents[at] < s->given[at] ? 1 : -1);
  }
  return extents;
}

bool hd_have_same_shapes(const hd_tensor *a, const hd_tensor *b, int count) {
  for (int i = 0; i < count; i++)
    if (!hd_shape_same(&a[i].shape, &b[i].shape)) return false;
  return true;
}

void hd_sample_range(hd_context *cx, const hd_model *model, const hd_program *program,
                     const hd_tensor *inputs, bool stays_in_tier, hd_samples *samples) {
  sampler s = start_sampler(cx, model, inputs, hd_ranges_of_program(cx, model, program, inputs));
  s.plan = hd_program_plan(program);
  s.stays_in_tier = stays_in_tier && model->settings.target.is_gpu;
  for (int level = 0; level < 3; level++) {
    int64_t *wanted = HD_COPY(cx, int64_t, s.given, s.ranges.count);
    for (int at = 0; at < s.ranges.count; at++) {
      if (!hd_has_own_size(s.ranges, at)) continue;
      int64_t least = s.ranges.axes[at].least, odd = (least + s.most[at]) / 2 | 1;
      wanted[at] = level == 0 ? least : level == 1 && odd < s.most[at] ? odd : s.most[at];
    }
    hd_tensor *sample = sample_at(cx, &s, hd_ranges_vary(s.ranges) ? nearest_taken(cx, &s, wanted) : wanted);
    bool is_new = true;
    HD_EACH (known, *samples) is_new &= !hd_have_same_shapes(*known, sample, s.input_count);
    if (is_new) HD_PUSH(cx, *samples, sample);
  }
}

hd_tensor *hd_sample_other_plan(hd_context *cx, const hd_model *model, const hd_tensor *inputs) {
  sampler s = start_sampler(cx, model, inputs, hd_declared_ranges(cx, model, inputs));
  for (int at = 0; at < s.ranges.count; at++) {
    if (!s.ranges.axes[at].splits) continue;
    s.given[at] = s.given[at] == 1 ? s.most[at] : 1;
    return sample_at(cx, &s, s.given);
  }
  return NULL;
}

// ---- Values ----

static void repeat(const hd_tensor *from, const hd_shape *shape, char *out) {
  size_t size = hd_dtype_size(from->type);
  for (int64_t element = 0, count = hd_shape_elements(shape); element < count; element++) {
    int64_t rest = element, at = 0, stride = 1;
    for (int axis = shape->rank; axis-- > 0; rest /= shape->dims[axis], stride *= from->shape.dims[axis])
      at += rest % shape->dims[axis] % from->shape.dims[axis] * stride;
    memcpy(out + (size_t)element * size, (const char *)from->data + (size_t)at * size, size);
  }
}

hd_tensor *hd_fill_sample(hd_context *cx, const hd_tensor *sample, const hd_tensor *inputs, int count) {
  hd_tensor *filled = HD_COPY(cx, hd_tensor, sample, count);
  for (int i = 0; i < count; i++) {
    hd_tensor *it = &filled[i];
    it->size = hd_dense_bytes(it->type, &it->shape);
    it->data = inputs[i].data;
    if (it->data && hd_shape_same(&it->shape, &inputs[i].shape)) continue;
    char *data = hd_buffer_create(cx, it->size);
    if (it->data && hd_shape_elements(&inputs[i].shape))
      repeat(&inputs[i], &it->shape, data);
    else
      hd_fill_dense(it->type, hd_shape_elements(&it->shape), data, (uint64_t)i + 1, -1, 1);
    it->data = data;
  }
  return filled;
}
