// Resize and Upsample. Axes are resized one at a time, and ops/resize.op has the coordinate rules and the
// filters.
#include "compiler/import/onnx/node.h"

#include "compiler/import/resampling.h"

#include <math.h>
#include <string.h>

typedef enum { NEAREST, LINEAR, CUBIC } filter_kind; // in the order of the choices in read_method

typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  HALF_PIXEL_FOR_NN,
  CROP
} coordinate_rule;
static const char *const coordinate_rules[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL,
};

typedef struct {
  filter_kind filter;
  coordinate_rule coordinates;
  const char *rounding;
  double cubic_a, extrapolation;
  bool antialias, exclude_outside;
} method;

typedef struct {
  int axis;
  int64_t in, out;
  float scale;          // unless it depends on a live size,
  hd_value *live_scale; // and is then this f32 with no axes
  float crop[2];        // the part that CROP takes, with the whole as 0 to 1
} axis_plan;

typedef struct {
  int count;
  axis_plan axes[HD_MAX_RANK];
} resize_plan;

// ---- One axis ----

static hd_value *scale_of(hd_layer *layer, const axis_plan *a) {
  return a->live_scale ? a->live_scale : hd_layer_scalar(layer, HD_F32, a->scale);
}

// Whether the tables for the largest sizes serve the smaller ones too.
static bool ignores_sizes(hd_context *cx, const method *m, const axis_plan *a) {
  if (a->live_scale || (m->exclude_outside && m->filter != NEAREST)) return false;
  if (m->coordinates == PYTORCH_HALF_PIXEL) return hd_least_size(cx, a->out) > 1;
  return m->coordinates == HALF_PIXEL || m->coordinates == ASYMMETRIC || m->coordinates == HALF_PIXEL_FOR_NN;
}

static hd_binding size_for_table(hd_layer *layer, const method *m, const axis_plan *a, const char *name,
                                 int64_t size) {
  return hd_layer_integer(layer, name, ignores_sizes(layer->cx, m, a) ? hd_capacity(layer->cx, size) : size);
}

static hd_value *places_of(hd_layer *layer, const method *m, const axis_plan *a) {
  hd_value *crop =
      hd_value_constant(layer->cx, HD_F32, &(hd_shape){1, {2}}, HD_COPY(layer->cx, float, a->crop, 2));
  return hd_layer_apply(layer, "resize_places", HD_INPUTS(scale_of(layer, a), crop),
                        HD_ATTRIBUTES(hd_layer_word(layer, "rule", coordinate_rules[m->coordinates]),
                                      size_for_table(layer, m, a, "extent", a->in),
                                      size_for_table(layer, m, a, "count", a->out)));
}

static bool is_unchanged(hd_layer *layer, const axis_plan *a, hd_value *places) {
  if (a->in != a->out || !places->is_constant) return false;
  const float *place = hd_value_data(layer->cx, places);
  for (int64_t p = 0; p < places->shape.dims[0]; p++)
    if (place[p] != (double)p) return false;
  return true;
}

// If the nearest inputs are 0, 0, 1, 1 and so on, how often each is repeated. Else 0.
static int64_t repeats_in(hd_context *cx, const axis_plan *a, hd_value *nearest) {
  int64_t factor = nearest->is_constant ? hd_size_whole_factor(cx, a->out, a->in) : 0;
  const int32_t *at = factor ? hd_value_data(cx, nearest) : NULL;
  for (int64_t p = 0; factor && p < nearest->shape.dims[0]; p++)
    if (at[p] != p / factor) return 0;
  return factor;
}

// Antialiasing widens the filter by the factor of shrinking, which is at most in / (out - 1/2).
static hd_resampling_filter filter_for(hd_layer *layer, const method *m, const axis_plan *a) {
  hd_context *cx = layer->cx;
  hd_resampling_filter filter = {m->filter == CUBIC, m->cubic_a, m->exclude_outside,
                                 m->filter == CUBIC ? 2 : 1, NULL};
  if (!m->antialias) return filter;
  filter.narrowing =
      hd_layer_apply(layer, "min", HD_INPUTS(scale_of(layer, a), hd_layer_scalar(layer, HD_F32, 1)), NULL);
  int64_t halves = hd_size_max(cx, hd_size_subtract(cx, hd_size_multiply(cx, a->out, 2), 1), 1);
  int64_t wide = a->live_scale
                     ? hd_size_ceil_divide(cx, hd_size_multiply(cx, a->in, 2 * filter.reach), halves)
                     : (int64_t)ceil((double)filter.reach * (1.0 / a->scale));
  filter.reach = hd_size_max(cx, filter.reach, wide);
  return filter;
}

// Sets `out_repeats` instead, where that is all that it would do.
static hd_value *resize_axis(hd_layer *layer, const method *m, const axis_plan *a, hd_value *x,
                             int64_t *out_repeats) {
  if (a->in == a->out && !a->live_scale && a->scale == 1 && m->coordinates != CROP) return x;
  hd_resampling how = {a->axis, a->out, places_of(layer, m, a)};
  if (is_unchanged(layer, a, how.places)) return x;
  if (m->filter != NEAREST) {
    hd_resampling_filter filter = filter_for(layer, m, a);
    return hd_layer_interpolate(layer, x, &how, &filter);
  }
  how.places = hd_layer_apply(layer, "nearest_input", HD_INPUTS(how.places, scale_of(layer, a)),
                              HD_ATTRIBUTES(hd_layer_word(layer, "rounding", m->rounding),
                                            size_for_table(layer, m, a, "extent", a->in)));
  int64_t repeats = m->coordinates == CROP ? 0 : repeats_in(layer->cx, a, how.places);
  if (!repeats) return hd_layer_pick(layer, x, &how);
  *out_repeats = repeats;
  return x;
}

// Replaces the outputs that a crop takes from beyond the input.
static hd_value *extrapolate(hd_layer *layer, const method *m, const axis_plan *a, hd_value *y) {
  hd_value *mask = hd_layer_apply(layer, "is_among_inputs", HD_INPUTS(places_of(layer, m, a)),
                                  HD_ATTRIBUTES(hd_layer_integer(layer, "extent", a->in)));
  if (mask->is_constant && !memchr(hd_value_data(layer->cx, mask), 0, (size_t)a->out)) return y;
  mask = hd_layer_append_axes(layer, mask, y->shape.rank - a->axis);
  return hd_layer_apply(layer, "where", HD_INPUTS(mask, y, hd_layer_scalar(layer, y->type, m->extrapolation)),
                        NULL);
}

static hd_value *resize(hd_onnx_node *node, const method *m, const resize_plan *plan) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  const axis_plan *end = plan->axes + plan->count;
  hd_shape shape = x->shape, ones = hd_shape_filled(shape.rank, 1), factors = ones;
  for (const axis_plan *a = plan->axes; a < end; a++) shape.dims[a->axis] = a->out;
  if (!hd_shape_elements(&shape)) return hd_layer_filled(layer, x->type, &shape, 0);
  bool is_rounded = m->filter != NEAREST && !hd_is_float(x->type);
  if (is_rounded) x = hd_layer_cast(layer, x, hd_dtype_size(x->type) > 2 ? HD_F64 : HD_F32);

  for (const axis_plan *a = plan->axes; a < end; a++) x = resize_axis(layer, m, a, x, &factors.dims[a->axis]);
  if (!hd_shape_same(&factors, &ones))
    x = hd_layer_apply(layer, "upsample", HD_INPUTS(x),
                       HD_ATTRIBUTES(hd_layer_list(layer, "factor", &factors)));
  for (const axis_plan *a = plan->axes; a < end && m->coordinates == CROP; a++)
    x = extrapolate(layer, m, a, x);
  if (is_rounded) x = hd_layer_apply(layer, "round", HD_INPUTS(x), NULL);
  return hd_layer_cast(layer, x, node->inputs[0]->type);
}

// ---- Reading the node ----

static resize_plan start_plan(hd_onnx_node *node, hd_constant listed_axes, int entries) {
  const hd_shape *shape = &node->inputs[0]->shape;
  hd_shape axes = hd_onnx_axes(node, listed_axes, shape->rank);
  resize_plan plan = {.count = axes.rank ? axes.rank : shape->rank};
  if (entries != plan.count)
    hd_raise(node->cx, HD_INVALID, "it has %d scales or sizes, and needs %d", entries, plan.count);
  for (int at = 0; at < plan.count; at++) {
    int axis = axes.rank ? (int)axes.dims[at] : at;
    plan.axes[at] = (axis_plan){.axis = axis, .in = shape->dims[axis], .crop = {0, 1}};
  }
  return plan;
}

static void set_output(hd_onnx_node *node, axis_plan *a, int64_t out) {
  enum { LONGEST = 1 << 24 }; // the tables grow with it
  hd_context *cx = node->cx;
  bool fits = hd_capacity(cx, out) >= 0 && hd_require_at_most(cx, out, LONGEST) &&
              hd_capacity(cx, a->in) <= INT32_MAX;
  if (fits && out != a->in) {
    hd_expr has_inputs =
        hd_binary(cx, HD_OR, hd_size_compare(cx, HD_LT, 0, a->in), hd_size_compare(cx, HD_LE, out, 0));
    fits = hd_require_of_sizes(cx, has_inputs, "an empty axis cannot be resized");
  }
  if (!fits)
    hd_raise(cx, HD_INVALID, "axis %d cannot be resized from %s to %s", a->axis, hd_size_text(cx, a->in),
             hd_size_text(cx, out));
  a->out = out;
}

// A size as an f32, in a formula and in a tensor.
static hd_expr float_formula(hd_context *cx, int64_t size) {
  return hd_cast(cx, HD_F32, hd_size_expr(cx, size));
}

static hd_value *float_tensor(hd_layer *layer, int64_t size) {
  return hd_layer_cast(layer, hd_layer_integers(layer, &(hd_shape){0}, &size), HD_F32);
}

// `scale` is an f32. It is a constant, or else the formula of the axis's live scale.
static void scale_axis(hd_onnx_node *node, axis_plan *a, hd_expr scale) {
  hd_context *cx = node->cx;
  if (scale->kind == HD_CONST) a->scale = (float)scale->real;
  if (scale->kind == HD_CONST && !(a->scale > 0))
    hd_raise(cx, HD_INVALID, "the scales must be positive, and one is %s",
             hd_constant_print(cx, hd_constant_real(cx, a->scale)));
  hd_expr out = hd_unary(cx, HD_FLOOR, hd_binary(cx, HD_MUL, float_formula(cx, a->in), scale));
  set_output(node, a, a->scale == 1 ? a->in : hd_onnx_formula_size(node, out));
}

static resize_plan plan_by_scales(hd_onnx_node *node, hd_constant axes, hd_constant scales) {
  resize_plan plan = start_plan(node, axes, scales.count);
  for (int at = 0; at < plan.count; at++)
    scale_axis(node, &plan.axes[at], hd_real(node->cx, HD_F32, scales.reals[at]));
  return plan;
}

static resize_plan plan_by_input(hd_onnx_node *node, hd_constant axes, int input) {
  hd_layer *layer = node->layer;
  hd_value *scales = hd_onnx_input(node, input);
  if (!scales || !scales->formulas) return plan_by_scales(node, axes, hd_onnx_known_reals(node, input));
  resize_plan plan = start_plan(node, axes, (int)hd_onnx_ranked(node, input, 1)->dims[0]);
  scales = hd_layer_cast(layer, scales, HD_F32);
  for (int at = 0; at < plan.count; at++) {
    if (scales->formulas[at]->kind != HD_CONST)
      plan.axes[at].live_scale =
          hd_layer_reshape(layer, hd_layer_slice_axis(layer, scales, 0, at, 1, 1), &(hd_shape){0});
    scale_axis(node, &plan.axes[at], scales->formulas[at]);
  }
  return plan;
}

static void find_scale(hd_layer *layer, axis_plan *a) {
  hd_context *cx = layer->cx;
  int64_t in = hd_capacity(cx, a->in), out = hd_capacity(cx, a->out);
  bool varies = hd_is_live(cx, a->in) || hd_is_live(cx, a->out);
  if (varies && !hd_size_whole_factor(cx, a->out, a->in) && !hd_size_whole_factor(cx, a->in, a->out))
    a->live_scale = hd_layer_apply(layer, "div",
                                   HD_INPUTS(float_tensor(layer, a->out), float_tensor(layer, a->in)), NULL);
  else
    a->scale = in ? (float)out / (float)in : 1;
}

typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;

// All axes take the least or the greatest of their scales, as `op` says.
static void keep_aspect_ratio(hd_onnx_node *node, resize_plan *plan, const char *op) {
  hd_context *cx = node->cx;
  hd_value *common = scale_of(node->layer, plan->axes);
  for (int at = 1; at < plan->count; at++)
    common = hd_layer_apply(node->layer, op, HD_INPUTS(common, scale_of(node->layer, &plan->axes[at])), NULL);
  hd_expr scale = common->is_constant ? hd_real(cx, HD_F32, *(const float *)hd_value_data(cx, common))
                                      : common->formulas[0];
  for (axis_plan *a = plan->axes; a < plan->axes + plan->count; a++) {
    a->live_scale = common->is_constant ? NULL : common;
    a->scale = common->is_constant ? (float)scale->real : 0;
    hd_expr out = hd_binary(cx, HD_MUL, float_formula(cx, a->in), scale);
    set_output(node, a,
               hd_onnx_formula_size(node, hd_add(cx, hd_cast(cx, HD_F64, out), hd_real(cx, HD_F64, 0.5))));
  }
}

static resize_plan plan_by_sizes(hd_onnx_node *node, hd_constant axes, hd_constant sizes,
                                 aspect_policy policy) {
  resize_plan plan = start_plan(node, axes, sizes.count);
  for (int at = 0; at < plan.count; at++) {
    set_output(node, &plan.axes[at], sizes.integers[at]);
    find_scale(node->layer, &plan.axes[at]);
  }
  if (policy != STRETCH) keep_aspect_ratio(node, &plan, policy == NOT_LARGER ? "min" : "max");
  return plan;
}

static void read_crop(hd_onnx_node *node, resize_plan *plan) {
  hd_constant roi = hd_onnx_known_reals(node, 1);
  if (roi.count != 2 * plan->count)
    hd_raise(node->cx, HD_INVALID, "'roi' has %d entries, and needs %d", roi.count, 2 * plan->count);
  for (int at = 0; at < plan->count; at++) {
    plan->axes[at].crop[0] = (float)roi.reals[at];
    plan->axes[at].crop[1] = (float)roi.reals[plan->count + at];
  }
}

static method read_method(hd_onnx_node *node) {
  static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
  method m;
  m.filter = hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("nearest", "linear", "cubic"));
  m.coordinates = hd_onnx_choice(node, "coordinate_transformation_mode", coordinate_rules);
  m.rounding = roundings[hd_onnx_choice(node, "nearest_mode", roundings)];
  m.cubic_a = hd_onnx_real(node, "cubic_coeff_a", -0.75);
  m.extrapolation = hd_onnx_real(node, "extrapolation_value", 0);
  m.antialias = hd_onnx_integer(node, "antialias", 0);
  m.exclude_outside = hd_onnx_integer(node, "exclude_outside", 0);
  return m;
}

// Also Resize in opset 10.
static hd_value *import_upsample(hd_onnx_node *node) {
  bool is_linear = hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("nearest", "linear", "bilinear"));
  method m = {.filter = is_linear ? LINEAR : NEAREST,
              .coordinates = ASYMMETRIC,
              .rounding = "floor_unless_shrinking"};
  if (node->opset < 7) {
    double scales[] = {1, 1, hd_onnx_real(node, "height_scale", 0), hd_onnx_real(node, "width_scale", 0)};
    resize_plan plan = plan_by_scales(node, (hd_constant){0}, hd_constant_reals(node->cx, scales, 4));
    return resize(node, &m, &plan);
  }
  resize_plan plan = node->opset < 9 ? plan_by_scales(node, (hd_constant){0}, hd_onnx_reals(node, "scales"))
                                     : plan_by_input(node, (hd_constant){0}, 1);
  return resize(node, &m, &plan);
}

static hd_value *import_resize(hd_onnx_node *node) {
  if (node->opset < 11) return import_upsample(node);
  method m = read_method(node);
  aspect_policy policy = hd_onnx_choice(node, "keep_aspect_ratio_policy",
                                        HD_ONNX_CHOICES("stretch", "not_larger", "not_smaller"));
  hd_constant axes = hd_onnx_integers(node, "axes");
  hd_constant sizes = hd_onnx_known_sizes(node, 3);
  const hd_value *scales = hd_onnx_input(node, 2);
  if (scales && hd_shape_elements(&scales->shape) && sizes.count)
    hd_raise(node->cx, HD_INVALID, "it has both scales and sizes");
  resize_plan plan = sizes.count ? plan_by_sizes(node, axes, sizes, policy) : plan_by_input(node, axes, 2);
  if (m.coordinates == CROP) read_crop(node, &plan);
  return resize(node, &m, &plan);
}

const hd_onnx_operator hd_onnx_resize_operators[] = {
    {"Resize", import_resize, 1, 4, NULL},
    {"Upsample", import_upsample, 1, 2, NULL},
    {0},
};
