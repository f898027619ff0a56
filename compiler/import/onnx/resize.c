// Resize and Upsample. Axes are resized one at a time. The coordinate rule and the filter become small
// constant tables of which inputs each output takes, and with what weights, so one op serves every mode.
#include "compiler/import/onnx/node.h"

#include <math.h>

// These three are in the order of the choices in read_method.
typedef enum { NEAREST, LINEAR, CUBIC } filter_kind;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  HALF_PIXEL_FOR_NN,
  CROP
} coordinate_rule;
typedef enum { TIES_DOWN, TIES_UP, DOWN, UP, DOWN_UNLESS_SHRINKING } rounding_rule;

typedef struct {
  filter_kind filter;
  coordinate_rule coordinates;
  rounding_rule rounding;
  double cubic_a, extrapolation;
  bool antialias, exclude_outside;
} method;

typedef struct {
  int axis;
  int64_t in, out;
  float scale;
  float from, to; // the part that CROP takes, with the whole as 0 to 1
} axis_plan;

typedef struct {
  int count;
  axis_plan axes[HD_MAX_RANK];
} resize_plan;

// ---- Coordinates and filters ----

// Where output `p` lies among the inputs. Each step is rounded as in ONNX Runtime, since that decides which
// neighbour is the nearest: 3 / 0.6f is 5 as a float, and just under 5 as a double.
static float source_of(const method *m, const axis_plan *a, int64_t p) {
  float x = (float)p, in = (float)a->in, out = (float)a->out, centred = (x + 0.5F) / a->scale;
  switch (m->coordinates) {
  case HALF_PIXEL: break;
  case HALF_PIXEL_SYMMETRIC: {
    float margin = in / 2 * (1 - out / (a->scale * in));
    return (float)(margin + (x + 0.5) / a->scale - 0.5);
  }
  case PYTORCH_HALF_PIXEL: return a->out > 1 ? centred - 0.5F : 0;
  case ALIGN_CORNERS: return a->out > 1 ? x * (in - 1) / (out - 1) : 0;
  case ASYMMETRIC: return x / a->scale;
  case HALF_PIXEL_FOR_NN: return centred;
  case CROP: {
    if (a->out == 1) return (a->from + a->to) * (in - 1) / 2;
    float first = a->from * (in - 1);
    return first + x * (a->to - a->from) * (in - 1) / (out - 1);
  }
  }
  return centred - 0.5F;
}

static int64_t clamp_to_input(const axis_plan *a, double position) {
  return (int64_t)fmin(fmax(position, 0), (double)(a->in - 1));
}

static int64_t nearest_to(const method *m, const axis_plan *a, int64_t p) {
  const double slack = 1e-6; // what is this near to a tie counts as one
  double x = source_of(m, a, p);
  switch (m->rounding) {
  case TIES_DOWN: return clamp_to_input(a, ceil(x - 0.5 - slack));
  case TIES_UP: return clamp_to_input(a, floor(x + 0.5 + slack));
  case DOWN: break;
  case UP: return clamp_to_input(a, ceil(x));
  case DOWN_UNLESS_SHRINKING: return clamp_to_input(a, a->scale < 1 ? ceil(x) : floor(x));
  }
  return clamp_to_input(a, floor(x));
}

// A triangle, or Keys's cubic.
static double filter_at(const method *m, double distance) {
  double d = fabs(distance), a = m->cubic_a;
  if (m->filter == LINEAR) return fmax(1 - d, 0);
  if (d <= 1) return 1 + d * d * ((a + 2) * d - (a + 3));
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

// ---- One axis ----

static bool is_unchanged(const method *m, const axis_plan *a) {
  if (a->in != a->out) return false;
  if (a->scale == 1 && m->coordinates != CROP) return true;
  for (int64_t p = 0; p < a->out; p++)
    if (source_of(m, a, p) != (double)p) return false;
  return true;
}

// Whether the nearest inputs are 0, 0, 1, 1 and so on, for some whole factor.
static bool only_repeats(const method *m, const axis_plan *a) {
  if (m->filter != NEAREST || m->coordinates == CROP || a->out % a->in) return false;
  for (int64_t p = 0; p < a->out; p++)
    if (nearest_to(m, a, p) != p / (a->out / a->in)) return false;
  return true;
}

static hd_value *pick_nearest(hd_layer *layer, const method *m, const axis_plan *a, hd_value *x) {
  int64_t *at = HD_ARRAY(layer->cx, int64_t, a->out);
  for (int64_t p = 0; p < a->out; p++) at[p] = nearest_to(m, a, p);
  return hd_layer_gather(layer, x,
                         hd_layer_cast(layer, hd_layer_integers(layer, &(hd_shape){1, {a->out}}, at), HD_I32),
                         a->axis);
}

static hd_value *interpolate(hd_layer *layer, const method *m, const axis_plan *a, hd_value *x) {
  // Antialiasing widens the filter by the factor of shrinking.
  double width = m->antialias ? fmax(1.0 / a->scale, 1) : 1;
  int64_t reach = (int64_t)ceil((m->filter == LINEAR ? 1 : 2) * width), taps = 2 * reach;
  hd_shape shape = {2, {a->out, taps}};
  int32_t *at = HD_ARRAY(layer->cx, int32_t, a->out * taps);
  double *weight = HD_ARRAY(layer->cx, double, a->out *taps);
  for (int64_t p = 0; p < a->out; p++) {
    double source = source_of(m, a, p), total = 0, *row = weight + p * taps;
    for (int64_t t = 0; t < taps; t++) {
      double position = floor(source) + (double)(t + 1 - reach);
      int64_t inside = clamp_to_input(a, position);
      at[p * taps + t] = (int32_t)inside;
      row[t] =
          m->exclude_outside && (double)inside != position ? 0 : filter_at(m, (position - source) / width);
      total += row[t];
    }
    for (int64_t t = 0; t < taps && total != 0; t++) row[t] /= total;
  }
  hd_value *weights =
      hd_layer_cast(layer, hd_value_constant(layer->cx, HD_F64, &shape, weight), hd_arithmetic_type(x->type));
  return hd_layer_apply(layer, "resample",
                        HD_INPUTS(x, hd_value_constant(layer->cx, HD_I32, &shape, at), weights),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", a->axis)));
}

// Replaces the outputs that a crop takes from beyond the input.
static hd_value *extrapolate(hd_layer *layer, const method *m, const axis_plan *a, hd_value *y) {
  uint8_t *is_inside = HD_ARRAY(layer->cx, uint8_t, a->out);
  bool all_inside = true;
  for (int64_t p = 0; p < a->out; p++) {
    float source = source_of(m, a, p);
    is_inside[p] = source >= 0 && source <= (float)(a->in - 1);
    all_inside = all_inside && is_inside[p];
  }
  if (all_inside) return y;
  hd_shape shape = hd_shape_filled(y->shape.rank - a->axis, 1);
  shape.dims[0] = a->out;
  hd_value *mask = hd_value_constant(layer->cx, HD_BOOL, &shape, is_inside);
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

  for (const axis_plan *a = plan->axes; a < end; a++) {
    if (is_unchanged(m, a)) continue;
    if (only_repeats(m, a))
      factors.dims[a->axis] = a->out / a->in;
    else
      x = m->filter == NEAREST ? pick_nearest(layer, m, a, x) : interpolate(layer, m, a, x);
  }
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
    plan.axes[at] = (axis_plan){.axis = axis, .in = shape->dims[axis], .to = 1};
  }
  return plan;
}

static void set_output(hd_onnx_node *node, axis_plan *a, double out) {
  const double longest = 1 << 24; // the tables grow with it
  if (!(out >= 0 && out <= longest && a->in <= INT32_MAX) || (out > 0 && !a->in))
    hd_raise(node->cx, HD_INVALID, "axis %d cannot be resized from %lld to %.0f", a->axis, (long long)a->in,
             out);
  a->out = (int64_t)out;
}

static resize_plan plan_by_scales(hd_onnx_node *node, hd_constant axes, hd_constant scales) {
  resize_plan plan = start_plan(node, axes, scales.count);
  for (int at = 0; at < plan.count; at++) {
    axis_plan *a = &plan.axes[at];
    a->scale = (float)scales.reals[at];
    if (!(a->scale > 0))
      hd_raise(node->cx, HD_INVALID, "the scales %s must be positive", hd_constant_print(node->cx, scales));
    set_output(node, a, a->scale == 1 ? (double)a->in : floorf((float)a->in * a->scale));
  }
  return plan;
}

typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;

static resize_plan plan_by_sizes(hd_onnx_node *node, hd_constant axes, hd_constant sizes,
                                 aspect_policy policy) {
  resize_plan plan = start_plan(node, axes, sizes.count);
  float common = 0; // the scale that all axes take, if the aspect ratio is kept
  for (int at = 0; at < plan.count; at++) {
    axis_plan *a = &plan.axes[at];
    set_output(node, a, (double)sizes.integers[at]);
    a->scale = a->in ? (float)a->out / (float)a->in : 1;
    if (!at || (a->scale < common) == (policy == NOT_LARGER)) common = a->scale;
  }
  for (axis_plan *a = plan.axes; policy != STRETCH && a < plan.axes + plan.count; a++) {
    a->scale = common;
    set_output(node, a, roundf((float)a->in * common));
  }
  return plan;
}

static void read_crop(hd_onnx_node *node, resize_plan *plan) {
  hd_constant roi = hd_onnx_known_reals(node, 1);
  if (roi.count != 2 * plan->count)
    hd_raise(node->cx, HD_INVALID, "'roi' has %d entries, and needs %d", roi.count, 2 * plan->count);
  for (int at = 0; at < plan->count; at++) {
    plan->axes[at].from = (float)roi.reals[at];
    plan->axes[at].to = (float)roi.reals[plan->count + at];
  }
}

static method read_method(hd_onnx_node *node) {
  static const char *const coordinate_rules[] = {
      "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL,
  };
  method m;
  m.filter = hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("nearest", "linear", "cubic"));
  m.coordinates = hd_onnx_choice(node, "coordinate_transformation_mode", coordinate_rules);
  m.rounding = hd_onnx_choice(node, "nearest_mode",
                              HD_ONNX_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
  m.cubic_a = hd_onnx_real(node, "cubic_coeff_a", -0.75);
  m.extrapolation = hd_onnx_real(node, "extrapolation_value", 0);
  m.antialias = hd_onnx_integer(node, "antialias", 0);
  m.exclude_outside = hd_onnx_integer(node, "exclude_outside", 0);
  return m;
}

// Also Resize in opset 10.
static hd_value *import_upsample(hd_onnx_node *node) {
  bool is_linear = hd_onnx_choice(node, "mode", HD_ONNX_CHOICES("nearest", "linear", "bilinear"));
  method m = {
      .filter = is_linear ? LINEAR : NEAREST, .coordinates = ASYMMETRIC, .rounding = DOWN_UNLESS_SHRINKING};
  if (node->opset < 7) {
    double scales[] = {1, 1, hd_onnx_real(node, "height_scale", 0), hd_onnx_real(node, "width_scale", 0)};
    resize_plan plan = plan_by_scales(node, (hd_constant){0}, hd_constant_reals(node->cx, scales, 4));
    return resize(node, &m, &plan);
  }
  hd_constant scales = node->opset < 9 ? hd_onnx_reals(node, "scales") : hd_onnx_known_reals(node, 1);
  resize_plan plan = plan_by_scales(node, (hd_constant){0}, scales);
  return resize(node, &m, &plan);
}

static hd_value *import_resize(hd_onnx_node *node) {
  if (node->opset < 11) return import_upsample(node);
  method m = read_method(node);
  aspect_policy policy = hd_onnx_choice(node, "keep_aspect_ratio_policy",
                                        HD_ONNX_CHOICES("stretch", "not_larger", "not_smaller"));
  hd_constant axes = hd_onnx_integers(node, "axes");
  hd_constant scales = hd_onnx_known_reals(node, 2), sizes = hd_onnx_known_integers(node, 3);
  if (scales.count && sizes.count) hd_raise(node->cx, HD_INVALID, "it has both scales and sizes");
  resize_plan plan =
      sizes.count ? plan_by_sizes(node, axes, sizes, policy) : plan_by_scales(node, axes, scales);
  if (m.coordinates == CROP) read_crop(node, &plan);
  return resize(node, &m, &plan);
}

const hd_onnx_operator hd_onnx_resize_operators[] = {
    {"Resize", import_resize, 1, 4, NULL},
    {"Upsample", import_upsample, 1, 2, NULL},
    {0},
};
