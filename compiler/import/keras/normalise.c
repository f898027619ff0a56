// The normalisations.
#include "compiler/import/keras/call.h"

// The extents of some axes: alone, or with 1 for each of the others so that they broadcast.
static hd_shape shape_along(hd_keras_tensor x, unsigned axes, bool keeps_others) {
  hd_shape whole = hd_keras_shape(x), part = {0};
  for (int axis = 0; axis < whole.rank; axis++)
    if (keeps_others || axes >> axis & 1) part.dims[part.rank++] = axes >> axis & 1 ? whole.dims[axis] : 1;
  return part;
}

static hd_keras_tensor spread_along(const hd_keras_call *call, hd_value *values, hd_keras_tensor x,
                                    unsigned axes) {
  hd_shape shape = shape_along(x, axes, true);
  return hd_keras_plain(hd_shape_elements(&values->shape) == 1
                            ? hd_layer_reshape(call->layer, values, &(hd_shape){0})
                            : hd_layer_reshape(call->layer, values, &shape));
}

typedef struct {
  hd_value *gamma, *beta;
} affine;

static affine read_affine(const hd_keras_call *call, const hd_shape *shape) {
  affine result;
  result.gamma = hd_keras_flag(call, "scale", true) ? hd_keras_weights(call, "gamma", shape, HD_SPREAD_FACTOR)
                                                    : hd_layer_filled(call->layer, HD_F32, shape, 1);
  result.beta = hd_keras_flag(call, "center", true) ? hd_keras_weights(call, "beta", shape, HD_SPREAD_OFFSET)
                                                    : hd_layer_filled(call->layer, HD_F32, shape, 0);
  return result;
}

static hd_binding read_epsilon(const hd_keras_call *call) {
  return hd_layer_real(call->layer, "epsilon", hd_keras_real(call, "epsilon", 1e-3));
}

// In training, it takes the statistics of the batch. Since TensorFlow 2, a frozen layer does not.
static hd_keras_tensor build_batch_norm(hd_keras_call *call) {
  hd_layer *layer = call->layer;
  hd_keras_refuse_flag(call, "renorm");
  hd_keras_tensor x = hd_keras_input(call, 2);
  int rank = x.value->shape.rank, axis = hd_keras_axis(call, "axis", rank);
  hd_shape shape = shape_along(x, 1U << axis, false);
  affine own = read_affine(call, &shape);
  hd_value *mean = hd_keras_weights(call, "moving mean", &shape, HD_SPREAD_OFFSET);
  hd_value *variance = hd_keras_weights(call, "moving variance", &shape, HD_SPREAD_VARIANCE);
  if (call->is_training && (hd_keras_flag(call, "trainable", true) || call->model->is_standalone)) {
    hd_keras_refuse_flag(call, "virtual_batch_size");
    unsigned others = ((1U << rank) - 1) & ~(1U << axis);
    hd_keras_tensor centre = hd_keras_reduce(call, "reduce_mean", x, others);
    x = hd_keras_combine(call, "sub", x, centre);
    hd_keras_tensor spread =
        hd_keras_reduce(call, "reduce_mean", hd_keras_map(call, "square", x, NULL), others);
    mean = hd_layer_filled(layer, HD_F32, &shape, 0);
    variance = hd_layer_reshape(layer, spread.value, &shape);
  }
  hd_value *scale = hd_layer_apply(layer, "batch_norm_scale", HD_INPUTS(own.gamma, variance),
                                   HD_ATTRIBUTES(read_epsilon(call)));
  hd_value *shift = hd_layer_apply(layer, "batch_norm_shift", HD_INPUTS(own.beta, mean, scale), NULL);
  if (hd_keras_place(x, axis) == 1) // the form that folds into a convolution
    return (hd_keras_tensor){hd_layer_apply(layer, "scale_channels", HD_INPUTS(x.value, scale, shift), NULL),
                             x.is_turned};
  hd_keras_tensor scaled = hd_keras_combine(call, "mul", x, spread_along(call, scale, x, 1U << axis));
  return hd_keras_combine(call, "add", scaled, spread_along(call, shift, x, 1U << axis));
}

// The normalised axes go to the end, and back.
static hd_keras_tensor build_layer_norm(hd_keras_call *call) {
  hd_layer *layer = call->layer;
  hd_keras_refuse_flag(call, "rms_scaling");
  hd_keras_tensor x = hd_keras_input(call, 1);
  int rank = x.value->shape.rank;
  unsigned axes = hd_keras_axes(call, "axis", rank);
  hd_shape shape = shape_along(x, axes, false), order = {0}, back = {.rank = rank};
  for (unsigned is_normalised = 0; is_normalised < 2; is_normalised++)
    for (int axis = 0; axis < rank; axis++) {
      if ((axes >> axis & 1) != is_normalised) continue;
      back.dims[axis] = order.rank;
      order.dims[order.rank++] = hd_keras_place(x, axis);
    }
  affine own = read_affine(call, &shape);
  hd_value *y = hd_layer_apply(
      layer, "layer_norm", HD_INPUTS(hd_layer_transpose(layer, x.value, &order), own.gamma, own.beta),
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", rank - shape.rank), read_epsilon(call)));
  return hd_keras_plain(hd_layer_transpose(layer, y, &back));
}

static hd_keras_tensor build_group_norm(hd_keras_call *call) {
  hd_layer *layer = call->layer;
  hd_keras_tensor input = hd_keras_input(call, 2);
  int axis = hd_keras_axis(call, "axis", input.value->shape.rank);
  if (axis != 1 && axis != input.value->shape.rank - 1)
    hd_raise(call->cx, HD_UNSUPPORTED, "'axis' must be 1 or the last");
  hd_value *x = axis == 1 ? hd_keras_in_order(call, input) : hd_keras_turned(call, input);
  int64_t channels = hd_fixed_size(call->cx, x->shape.dims[1], HD_WEIGHTS_ARE_FIXED);
  int64_t groups = hd_keras_integer(call, "groups", 32);
  if (groups == -1) groups = channels;
  if (groups < 1 || channels % groups)
    hd_raise(call->cx, HD_INVALID, "%lld channels do not divide into %lld groups", (long long)channels,
             (long long)groups);
  affine own = read_affine(call, &(hd_shape){1, {channels}});
  hd_shape each = {1, {groups}}, grouped = {3, {x->shape.dims[0], groups, channels / groups}};
  for (int rest = 2; rest < x->shape.rank; rest++) hd_shape_append(call->cx, &grouped, x->shape.dims[rest]);
  hd_value *y =
      hd_layer_apply(layer, "instance_norm",
                     HD_INPUTS(hd_layer_reshape(layer, x, &grouped), hd_layer_filled(layer, HD_F32, &each, 1),
                               hd_layer_filled(layer, HD_F32, &each, 0)),
                     HD_ATTRIBUTES(read_epsilon(call)));
  return (hd_keras_tensor){
      hd_layer_apply(layer, "scale_channels",
                     HD_INPUTS(hd_layer_reshape(layer, y, &x->shape), own.gamma, own.beta), NULL),
      axis != 1};
}

// The floor is under the sum of squares, and from Keras 3.6 on under its root.
static hd_keras_tensor build_unit_norm(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 1);
  unsigned axes = hd_keras_axes(call, "axis", x.value->shape.rank);
  hd_keras_tensor norm = hd_keras_map(
      call, "sqrt", hd_keras_reduce(call, "reduce_sum", hd_keras_map(call, "square", x, NULL), axes), NULL);
  return hd_keras_combine(
      call, "div", x,
      hd_keras_combine(call, "max", norm,
                       hd_keras_number(call, hd_keras_is_before(call->model, 3, 6) ? 1e-6 : 1e-12)));
}

static hd_keras_tensor read_moment(const hd_keras_call *call, const char *key, hd_keras_tensor x,
                                   hd_spread spread) {
  unsigned axes = hd_keras_setting(call, "axis") ? hd_keras_axes(call, "axis", x.value->shape.rank) : 0;
  hd_shape shape = shape_along(x, axes, false);
  const json_t *given = hd_keras_setting(call, key);
  return spread_along(
      call, given ? hd_keras_constant(call, given).value : hd_keras_weights(call, key, &shape, spread), x,
      axes);
}

static hd_keras_tensor build_normalization(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 1), mean = read_moment(call, "mean", x, HD_SPREAD_OFFSET);
  hd_keras_tensor root =
      hd_keras_map(call, "sqrt", read_moment(call, "variance", x, HD_SPREAD_VARIANCE), NULL);
  hd_keras_tensor deviation = hd_keras_combine(call, "max", root, hd_keras_number(call, 1e-7));
  if (hd_keras_flag(call, "invert", false))
    return hd_keras_combine(call, "add", hd_keras_combine(call, "mul", x, deviation), mean);
  return hd_keras_combine(call, "div", hd_keras_combine(call, "sub", x, mean), deviation);
}

static hd_keras_tensor build_rescaling(hd_keras_call *call) {
  const json_t *offset = hd_keras_setting(call, "offset");
  hd_keras_tensor y = hd_keras_combine(call, "mul", hd_keras_input(call, 0),
                                       hd_keras_constant(call, hd_keras_setting(call, "scale")));
  return offset ? hd_keras_combine(call, "add", y, hd_keras_constant(call, offset)) : y;
}

// Of keras.applications.ConvNeXt.
static hd_keras_tensor build_layer_scale(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 1);
  hd_shape shape = shape_along(x, 1U << (x.value->shape.rank - 1), false);
  return hd_keras_combine(call, "mul", x,
                          hd_keras_plain(hd_keras_weights(call, "gamma", &shape, HD_SPREAD_FACTOR)));
}

const hd_keras_row hd_keras_normalising_layers[] = {
    {"BatchNormalization BatchNormalizationV1 SyncBatchNormalization", build_batch_norm, NULL,
     HD_KERAS_AFFINE_AND_MOMENTS},
    {"GroupNormalization", build_group_norm, NULL, HD_KERAS_AFFINE},
    {"LayerNormalization", build_layer_norm, NULL, HD_KERAS_AFFINE},
    {"LayerScale", build_layer_scale, NULL, HD_KERAS_ONE_WEIGHT},
    {"Normalization", build_normalization, NULL, HD_KERAS_MOMENTS},
    {"Rescaling", build_rescaling, NULL, HD_KERAS_NO_WEIGHTS},
    {"UnitNormalization", build_unit_norm, NULL, HD_KERAS_NO_WEIGHTS},
    {0},
};
