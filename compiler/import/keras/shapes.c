// Layers that move values, resize pictures, or do nothing outside training.
#include "compiler/import/keras/call.h"

#include "compiler/import/resampling.h"

#include <string.h>

enum { LONGEST_RESIZE = 1 << 20 };

static hd_keras_tensor build_nothing(hd_keras_call *call) {
  return hd_keras_input(call, 0);
}

// A model's input gains or loses a last axis of 1 to have the rank that it declares.
static hd_keras_tensor build_input(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 0);
  const json_t *declared = hd_keras_input_shape(call->config);
  hd_shape shape = hd_keras_shape(x);
  int rank = (int)json_array_size(declared);
  if (rank && shape.rank == rank + 1 &&
      hd_fixed_size(call->cx, shape.dims[rank], "a model's input loses a last axis of 1") == 1)
    shape.rank--;
  if (shape.rank == rank - 1 && json_number_value(json_array_get(declared, (size_t)shape.rank)) == 1)
    hd_shape_append(call->cx, &shape, 1);
  if (shape.rank != x.value->shape.rank)
    x = hd_keras_plain(hd_layer_reshape(call->layer, hd_keras_in_order(call, x), &shape));
  hd_dtype type = hd_keras_type(hd_keras_word(call, "dtype", ""));
  return hd_keras_cast(call, x, type == HD_DTYPE_COUNT ? HD_F32 : type);
}

static hd_keras_tensor build_random(hd_keras_call *call) {
  if (call->is_training && hd_keras_real(call, "rate", 1) != 0)
    hd_raise(call->cx, HD_UNSUPPORTED,
             "it runs with training=True, which makes its result random; that is not supported");
  return hd_keras_cast(call, hd_keras_input(call, 0), HD_F32);
}

// ---- Reshaping ----

// The order is always that of channels last, so that the weights of the next layer serve both formats.
static hd_keras_tensor build_flatten(hd_keras_call *call) {
  hd_value *x = hd_keras_in_order(call, hd_keras_input(call, 1));
  return hd_keras_plain(hd_layer_flatten(
      call->layer, hd_keras_has_channels_first(call) ? hd_layer_channels_last(call->layer, x) : x));
}

// `first`, and then the setting's list.
static hd_shape list_after(const hd_keras_call *call, int64_t first, const char *key) {
  hd_shape list = {1, {first}}, rest = hd_keras_integers(call, hd_keras_setting(call, key), key);
  for (int at = 0; at < rest.rank; at++) hd_shape_append(call->cx, &list, rest.dims[at]);
  return list;
}

// One extent may be -1.
static hd_keras_tensor reshape(const hd_keras_call *call, hd_value *x, hd_shape shape) {
  hd_shape_infer_extent(call->cx, &shape, hd_shape_size(call->cx, &x->shape));
  return hd_keras_plain(hd_layer_reshape(call->layer, x, &shape));
}

static hd_keras_tensor build_reshape(hd_keras_call *call) {
  hd_value *x = hd_keras_in_order(call, hd_keras_input(call, 1));
  return reshape(call, x, list_after(call, x->shape.dims[0], "target_shape"));
}

static hd_keras_tensor build_reshape_function(hd_keras_call *call) {
  const json_t *shape = hd_keras_setting(call, "newshape");
  return reshape(call, hd_keras_in_order(call, hd_keras_input(call, 0)),
                 hd_keras_integers(call, shape ? shape : hd_keras_setting(call, "shape"), "shape"));
}

static hd_keras_tensor permute(const hd_keras_call *call, hd_shape order) {
  hd_keras_tensor x = hd_keras_input(call, 0);
  if (order.rank != x.value->shape.rank || !hd_is_order(&order))
    hd_raise(call->cx, HD_INVALID, "%s is no order of the input's %d axes", hd_shape_text(call->cx, &order),
             x.value->shape.rank);
  for (int place = 0; place < order.rank; place++)
    order.dims[place] = hd_keras_place(x, (int)order.dims[place]);
  return hd_keras_plain(hd_layer_transpose(call->layer, x.value, &order));
}

static hd_keras_tensor build_permute(hd_keras_call *call) {
  return permute(call, list_after(call, 0, "dims"));
}

static hd_keras_tensor build_transpose_function(hd_keras_call *call) {
  const json_t *axes = hd_keras_setting(call, "axes");
  return permute(call, hd_keras_integers(call, axes ? axes : hd_keras_setting(call, "perm"), "axes"));
}

static hd_keras_tensor build_repeat_vector(hd_keras_call *call) {
  hd_value *x = hd_keras_in_order(call, hd_keras_input(call, 2));
  hd_shape shape = {3, {x->shape.dims[0], 1, x->shape.dims[1]}};
  x = hd_layer_reshape(call->layer, x, &shape);
  shape.dims[1] = hd_keras_integer(call, "n", -1);
  return hd_keras_plain(hd_layer_expand(call->layer, x, &shape));
}

// ---- Joining and indexing ----

static hd_keras_tensor build_embedding(hd_keras_call *call) {
  hd_keras_refuse_flag(call, "mask_zero");
  hd_shape shape = {2, {hd_keras_integer(call, "input_dim", -1), hd_keras_integer(call, "output_dim", -1)}};
  hd_value *table = hd_keras_weights(call, "embeddings", &shape, HD_SPREAD_OFFSET);
  hd_value *indices = hd_keras_in_order(call, hd_keras_input(call, 0));
  if (indices->type != HD_I64) indices = hd_layer_cast(call->layer, indices, HD_I32);
  return hd_keras_plain(hd_layer_gather(call->layer, table, indices, 0));
}

static void give_inputs_one_type(hd_keras_call *call) {
  if (!call->inputs.count) hd_raise(call->cx, HD_INVALID, "it has no inputs");
  hd_dtype type = call->inputs.items[0].value->type;
  HD_EACH (input, call->inputs) type = hd_keras_common_type(type, input->value->type);
  HD_EACH (input, call->inputs) *input = hd_keras_cast(call, *input, type);
}

static hd_keras_tensor build_concatenate(hd_keras_call *call) {
  give_inputs_one_type(call);
  hd_keras_tensor y = call->inputs.items[0];
  HD_EACH (input, call->inputs) y.is_turned |= input->is_turned;
  hd_values parts = {0};
  HD_EACH (input, call->inputs)
    HD_PUSH(call->cx, parts, y.is_turned ? hd_keras_turned(call, *input) : input->value);
  y.value = hd_layer_concat(call->layer, parts.items, parts.count,
                            hd_keras_place(y, hd_keras_axis(call, "axis", y.value->shape.rank)));
  return y;
}

static hd_value *insert_axis(const hd_keras_call *call, hd_keras_tensor x, int axis) {
  hd_shape own = hd_keras_shape(x), shape = hd_shape_part(&own, 0, axis);
  if (axis > own.rank) hd_raise(call->cx, HD_INVALID, "its inputs differ in rank");
  hd_shape_append(call->cx, &shape, 1);
  for (int rest = axis; rest < own.rank; rest++) hd_shape_append(call->cx, &shape, own.dims[rest]);
  return hd_layer_reshape(call->layer, hd_keras_in_order(call, x), &shape);
}

// With one input, this is expand_dims.
static hd_keras_tensor build_stack(hd_keras_call *call) {
  give_inputs_one_type(call);
  int axis = hd_keras_setting(call, "axis")
                 ? hd_keras_axis(call, "axis", call->inputs.items[0].value->shape.rank + 1)
                 : 0;
  hd_values parts = {0};
  HD_EACH (input, call->inputs) HD_PUSH(call->cx, parts, insert_axis(call, *input, axis));
  return hd_keras_plain(hd_layer_concat(call->layer, parts.items, parts.count, axis));
}

// As Python clamps the end of a slice.
static int64_t slice_bound(const hd_keras_call *call, const json_t *slice, const char *key, int64_t extent,
                           int64_t step) {
  hd_context *cx = call->cx;
  int64_t low = step < 0 ? -1 : 0, high = hd_size_add(cx, extent, low);
  const json_t *given = hd_keras_member(slice, key);
  if (!given) return (strcmp(key, "start") == 0) == (step > 0) ? low : high;
  return hd_size_clamp_place(cx, hd_json_integer(cx, given, key), extent, low, high);
}

static hd_value *slice_axis(const hd_keras_call *call, hd_value *x, int axis, const json_t *key) {
  int64_t extent = x->shape.dims[axis];
  if (json_is_number(key)) {
    int64_t index = hd_json_integer(call->cx, key, "an index");
    if (index < -hd_capacity(call->cx, extent) || index >= hd_capacity(call->cx, extent))
      hd_raise(call->cx, HD_INVALID, "index %lld is out of range", (long long)index);
    return hd_layer_slice_axis(call->layer, x, axis, hd_size_from_end(call->cx, index, extent), 1, 1);
  }
  const json_t *slice = json_object_get(key, "config") ? json_object_get(key, "config") : key;
  if (!json_object_get(slice, "start"))
    hd_raise(call->cx, HD_UNSUPPORTED, "only numbers, slices and ... are supported as subscripts");
  int64_t step = hd_keras_member(slice, "step")
                     ? hd_keras_integers(call, hd_keras_member(slice, "step"), "step").dims[0]
                     : 1;
  if (!step) hd_raise(call->cx, HD_INVALID, "a slice's step cannot be 0");
  int64_t start = slice_bound(call, slice, "start", extent, step),
          stop = slice_bound(call, slice, "stop", extent, step);
  return hd_layer_slice_axis(call->layer, x, axis, start, step,
                             hd_size_of_slice(call->cx, start, stop, step));
}

static hd_keras_tensor build_subscript(hd_keras_call *call) {
  hd_value *x = hd_keras_in_order(call, hd_keras_input(call, 1));
  const json_t *keys = hd_keras_unwrap(json_array_get(call->node->arguments, 1));
  if (!keys) keys = hd_keras_setting(call, hd_keras_setting(call, "key") ? "key" : "slice_spec");
  int count = json_is_array(keys) ? (int)json_array_size(keys) : 1, axis = 0;
  hd_shape kept = {0};
  for (int at = 0; at <= count; at++) {
    const json_t *key = json_is_array(keys) ? json_array_get(keys, (size_t)at) : keys;
    if (at == count || strcmp(hd_json_text(json_object_get(key, "class_name")), "__ellipsis__") == 0) {
      while (axis < x->shape.rank - (at == count ? 0 : count - at - 1))
        hd_shape_append(call->cx, &kept, x->shape.dims[axis++]);
      continue;
    }
    if (axis == x->shape.rank) hd_raise(call->cx, HD_UNSUPPORTED, "there are more subscripts than axes");
    x = slice_axis(call, x, axis, key);
    if (!json_is_number(key)) hd_shape_append(call->cx, &kept, x->shape.dims[axis]);
    axis++;
  }
  return hd_keras_plain(hd_layer_reshape(call->layer, x, &kept));
}

// ---- Borders ----

// A number for all ends, or an entry for each axis, which is a number or a pair. In 1-D, the pair stands
// alone.
static void read_borders(const hd_keras_call *call, const char *key, int rank, hd_shape *before,
                         hd_shape *after) {
  const json_t *all = hd_keras_setting(call, key);
  *before = *after = hd_shape_filled(rank, 0);
  for (int axis = 2; axis < rank; axis++) {
    bool is_listed = json_is_array(all) && (rank > 3 || json_array_size(all) == 1);
    hd_shape ends = hd_keras_integers(call, is_listed ? json_array_get(all, (size_t)axis - 2) : all, key);
    if (!ends.rank || ends.dims[0] < 0 || ends.dims[ends.rank - 1] < 0)
      hd_raise(call->cx, HD_INVALID, "'%s' must not be negative", key);
    before->dims[axis] = ends.dims[0];
    after->dims[axis] = ends.dims[ends.rank - 1];
  }
}

static hd_keras_tensor build_padding(hd_keras_call *call) {
  hd_value *x = hd_keras_image(call);
  hd_shape before, after;
  read_borders(call, "padding", x->shape.rank, &before, &after);
  return hd_keras_image_result(call,
                               hd_layer_apply(call->layer, "pad", HD_INPUTS(x),
                                              HD_ATTRIBUTES(hd_layer_list(call->layer, "before", &before),
                                                            hd_layer_list(call->layer, "after", &after))));
}

static hd_keras_tensor crop(const hd_keras_call *call, hd_value *x, const hd_shape *before,
                            const hd_shape *after) {
  hd_context *cx = call->cx;
  hd_shape shape = x->shape, ones = hd_shape_filled(shape.rank, 1);
  for (int axis = 2; axis < shape.rank; axis++) {
    shape.dims[axis] =
        hd_size_subtract(cx, shape.dims[axis], hd_size_add(cx, before->dims[axis], after->dims[axis]));
    if (!hd_require_at_most(cx, 1, shape.dims[axis]) || hd_capacity(cx, after->dims[axis]) < 0)
      hd_raise(cx, HD_INVALID, "an axis of %s is too short for the crop",
               hd_size_text(cx, x->shape.dims[axis]));
  }
  return hd_keras_image_result(call, hd_layer_slice(call->layer, x, &shape, before, &ones));
}

static hd_keras_tensor build_cropping(hd_keras_call *call) {
  hd_value *x = hd_keras_image(call);
  hd_shape before, after;
  read_borders(call, "cropping", x->shape.rank, &before, &after);
  return crop(call, x, &before, &after);
}

static hd_shape read_picture_size(hd_keras_call *call) {
  call->spatial_rank = 2;
  HD_EACH (input, call->inputs) *input = hd_keras_floats(call, *input);
  return (hd_shape){2, {hd_keras_integer(call, "height", -1), hd_keras_integer(call, "width", -1)}};
}

static hd_keras_tensor build_centre_crop(hd_keras_call *call) {
  hd_shape size = read_picture_size(call), before = {.rank = 4}, after = before;
  hd_value *x = hd_keras_image(call);
  for (int axis = 2; axis < 4; axis++) {
    int64_t excess = hd_size_subtract(call->cx, x->shape.dims[axis], size.dims[axis - 2]);
    before.dims[axis] = hd_size_max(call->cx, hd_size_divide(call->cx, excess, 2), 0);
    after.dims[axis] = hd_size_subtract(call->cx, excess, before.dims[axis]);
  }
  return crop(call, x, &before, &after);
}

// ---- Resizing ----

// One of those of the op keras_resize_places.
static const char *resize_rule(const hd_keras_model *model, int reach) {
  if (!reach) return model->is_tensorflow ? "nearest_by_scale" : "nearest";
  return model->is_standalone ? "corners" : reach == 2 && model->is_tensorflow ? "table" : "centres";
}

// A reach of 0 takes the nearest pixel, 1 is linear and 2 cubic. Taps beyond the edge are left out, which for
// a triangle is the same as moving them to it.
static hd_value *resize_axis(const hd_keras_call *call, hd_value *x, int axis, int64_t size, int reach) {
  hd_layer *layer = call->layer;
  hd_context *cx = call->cx;
  int64_t extent = x->shape.dims[axis];
  if (!hd_require_at_most(cx, 1, size) || !hd_require_at_most(cx, size, LONGEST_RESIZE) ||
      !hd_require_at_most(cx, 1, extent) || hd_capacity(cx, extent) > INT32_MAX)
    hd_raise(cx, HD_INVALID, "an axis of %s cannot be resized to %s", hd_size_text(cx, extent),
             hd_size_text(cx, size));
  if (size == extent) return x;
  hd_resampling how = {axis, size, NULL};
  if (reach == 1 && hd_size_whole_factor(cx, size, extent)) { // the places then depend on that factor alone
    extent = hd_capacity(cx, extent);
    size = hd_capacity(cx, size);
  }
  hd_dtype type = hd_is_live(cx, extent) || hd_is_live(cx, size) ? HD_F32 : HD_F64;
  how.places =
      hd_layer_apply(layer, "keras_resize_places",
                     HD_INPUTS(hd_layer_cast(layer, hd_layer_integers(layer, &(hd_shape){0}, &extent), type)),
                     HD_ATTRIBUTES(hd_layer_word(layer, "rule", resize_rule(call->model, reach)),
                                   hd_layer_integer(layer, "count", size)));
  if (reach)
    return hd_layer_interpolate(layer, x, &how,
                                &(hd_resampling_filter){reach == 2, -0.5, reach == 2, reach, NULL});
  how.places = hd_layer_cast(layer, how.places, HD_I32);
  return hd_layer_pick(layer, x, &how);
}

static int read_reach(const hd_keras_call *call, const char *otherwise) {
  static const char *const methods[] = {"nearest", "bilinear", "bicubic"};
  const char *method = hd_keras_word(call, "interpolation", otherwise);
  for (int reach = 0; reach < HD_COUNT(methods); reach++)
    if (strcmp(method, methods[reach]) == 0) return reach;
  hd_raise(call->cx, HD_UNSUPPORTED, "interpolation '%s' is not supported", method);
}

static hd_keras_tensor build_upsampling(hd_keras_call *call) {
  hd_value *x = hd_keras_image(call);
  hd_shape sizes = hd_keras_list(call, "size", x->shape.rank - 2, 2),
           factors = hd_shape_filled(x->shape.rank, 1);
  int reach = read_reach(call, "nearest");
  for (int axis = 2; axis < factors.rank; axis++) {
    factors.dims[axis] = sizes.dims[axis - 2];
    if (factors.dims[axis] < 1 || factors.dims[axis] > LONGEST_RESIZE)
      hd_raise(call->cx, HD_INVALID, "'size' must be from 1 to %d", LONGEST_RESIZE);
    if (reach)
      x = resize_axis(call, hd_layer_cast(call->layer, x, HD_F32), axis,
                      hd_size_multiply(call->cx, x->shape.dims[axis], factors.dims[axis]), reach);
  }
  if (!reach)
    x = hd_layer_apply(call->layer, "upsample", HD_INPUTS(x),
                       HD_ATTRIBUTES(hd_layer_list(call->layer, "factor", &factors)));
  return hd_keras_image_result(call, x);
}

static hd_keras_tensor build_resizing(hd_keras_call *call) {
  hd_keras_refuse_flag(call, "crop_to_aspect_ratio");
  hd_keras_refuse_flag(call, "pad_to_aspect_ratio");
  hd_keras_refuse_flag(call, "antialias");
  hd_dtype given = hd_keras_input(call, 0).value->type;
  hd_shape size = read_picture_size(call);
  hd_value *x = hd_keras_image(call);
  int reach = read_reach(call, "bilinear");
  for (int axis = 2; axis < 4; axis++) x = resize_axis(call, x, axis, size.dims[axis - 2], reach);
  if (!hd_is_float(given) && !hd_keras_is_before(call->model, 3, 6)) // which gives integers back
    x = hd_layer_cast(call->layer, hd_layer_apply(call->layer, "round", HD_INPUTS(x), NULL), given);
  return hd_keras_image_result(call, x);
}

const hd_keras_row hd_keras_shape_layers[] = {
    {"ActivityRegularization Identity ops.Identity tf.identity", build_nothing, NULL, HD_KERAS_NO_WEIGHTS},
    {"AlphaDropout Dropout GaussianDropout GaussianNoise RandomBrightness RandomContrast RandomFlip "
     "RandomHeight RandomHue "
     "RandomRotation RandomSaturation RandomSharpness RandomShear RandomTranslation RandomWidth RandomZoom "
     "SpatialDropout#D StochasticDepth",
     build_random, NULL, HD_KERAS_IDLE_WEIGHTS},
    {"CenterCrop", build_centre_crop, NULL, HD_KERAS_NO_WEIGHTS},
    {"Concatenate ops.Concatenate tf.concat", build_concatenate, NULL, HD_KERAS_NO_WEIGHTS},
    {"Cropping#D", build_cropping, NULL, HD_KERAS_NO_WEIGHTS},
    {"Embedding", build_embedding, NULL, HD_KERAS_ONE_WEIGHT},
    {"Flatten", build_flatten, NULL, HD_KERAS_NO_WEIGHTS},
    {"InputLayer", build_input, NULL, HD_KERAS_NO_WEIGHTS},
    {"Permute", build_permute, NULL, HD_KERAS_NO_WEIGHTS},
    {"RepeatVector", build_repeat_vector, NULL, HD_KERAS_NO_WEIGHTS},
    {"Reshape", build_reshape, NULL, HD_KERAS_NO_WEIGHTS},
    {"Resizing", build_resizing, NULL, HD_KERAS_NO_WEIGHTS},
    {"UpSampling#D", build_upsampling, NULL, HD_KERAS_NO_WEIGHTS},
    {"ZeroPadding#D", build_padding, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.ExpandDims ops.Stack tf.expand_dims tf.stack", build_stack, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.GetItem tf.__operators__.getitem", build_subscript, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.Reshape tf.reshape", build_reshape_function, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.Transpose tf.compat.v1.transpose", build_transpose_function, NULL, HD_KERAS_NO_WEIGHTS},
    {0},
};
