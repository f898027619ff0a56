// What the layers share: their settings, their weights, and tensors in either order.
#include "compiler/import/keras/call.h"

#include <string.h>

// ---- Settings ----

const json_t *hd_keras_setting(const hd_keras_call *call, const char *key) {
  hd_map_put(call->cx, call->asked, key, key);
  const json_t *value = hd_keras_member(call->config, key);
  return value ? value : hd_keras_member(call->node->keywords, key);
}

double hd_keras_real(const hd_keras_call *call, const char *key, double otherwise) {
  const json_t *value = hd_keras_setting(call, key);
  if (json_is_object(value)) value = json_object_get(value, "value"); // how Keras 2.1 wrote a NumPy number
  if (!json_is_number(value) && hd_keras_setting(call, key))
    hd_raise(call->cx, HD_INVALID, "'%s' must be a number", key);
  return value ? json_number_value(value) : otherwise;
}

static int64_t small_integer(hd_context *cx, const json_t *value, const char *key) {
  int64_t number = hd_json_integer(cx, value, key);
  if (number < INT32_MIN || number > INT32_MAX) hd_raise(cx, HD_INVALID, "'%s' is too large", key);
  return number;
}

int64_t hd_keras_integer(const hd_keras_call *call, const char *key, int64_t otherwise) {
  const json_t *value = hd_keras_setting(call, key);
  return value ? small_integer(call->cx, value, key) : otherwise;
}

bool hd_keras_flag(const hd_keras_call *call, const char *key, bool otherwise) {
  const json_t *value = hd_keras_setting(call, key);
  return value ? hd_keras_is_true(value) : otherwise;
}

const char *hd_keras_word(const hd_keras_call *call, const char *key, const char *otherwise) {
  const json_t *value = hd_keras_setting(call, key);
  return value ? hd_json_text(value) : otherwise;
}

hd_shape hd_keras_integers(const hd_keras_call *call, const json_t *value, const char *key) {
  value = hd_keras_unwrap(value);
  if (!json_is_array(value)) return (hd_shape){1, {small_integer(call->cx, value, key)}};
  hd_shape list = {0};
  for (size_t at = 0; at < json_array_size(value); at++)
    hd_shape_append(call->cx, &list, small_integer(call->cx, json_array_get(value, at), key));
  return list;
}

hd_shape hd_keras_list(const hd_keras_call *call, const char *key, int count, int64_t otherwise) {
  const json_t *value = hd_keras_setting(call, key);
  if (!json_is_array(value)) return hd_shape_filled(count, hd_keras_integer(call, key, otherwise));
  hd_shape list = hd_keras_integers(call, value, key);
  if (list.rank != count)
    hd_raise(call->cx, HD_INVALID, "'%s' has %d entries, and needs %d", key, list.rank, count);
  return list;
}

unsigned hd_keras_axes(const hd_keras_call *call, const char *key, int rank) {
  const json_t *value = hd_keras_setting(call, key);
  hd_shape list = value ? hd_keras_integers(call, value, key) : (hd_shape){1, {-1}};
  unsigned axes = 0;
  for (int at = 0; at < list.rank; at++) {
    if (list.dims[at] < -rank || list.dims[at] >= rank)
      hd_raise(call->cx, HD_INVALID, "'%s' is %s, and the input has %d axes", key,
               hd_shape_text(call->cx, &list), rank);
    axes |= 1U << (list.dims[at] < 0 ? list.dims[at] + rank : list.dims[at]);
  }
  return axes;
}

int hd_keras_axis(const hd_keras_call *call, const char *key, int rank) {
  unsigned axes = hd_keras_axes(call, key, rank);
  if (__builtin_popcount(axes) != 1) hd_raise(call->cx, HD_UNSUPPORTED, "'%s' must be a single axis", key);
  return __builtin_ctz(axes);
}

bool hd_keras_has_channels_first(const hd_keras_call *call) {
  return strcmp(hd_keras_word(call, "data_format", ""), "channels_first") == 0;
}

void hd_keras_refuse_flag(const hd_keras_call *call, const char *key) {
  if (hd_keras_flag(call, key, false)) hd_raise(call->cx, HD_UNSUPPORTED, "%s=True is not supported", key);
}

// ---- Orders of axes ----

hd_keras_tensor hd_keras_plain(hd_value *value) {
  return (hd_keras_tensor){value, false};
}

hd_value *hd_keras_in_order(const hd_keras_call *call, hd_keras_tensor x) {
  return x.is_turned ? hd_layer_channels_last(call->layer, x.value) : x.value;
}

hd_value *hd_keras_turned(const hd_keras_call *call, hd_keras_tensor x) {
  return x.is_turned ? x.value : hd_layer_channels_first(call->layer, x.value);
}

int hd_keras_place(hd_keras_tensor x, int axis) {
  return !x.is_turned || axis == 0 ? axis : axis == x.value->shape.rank - 1 ? 1 : axis + 1;
}

hd_shape hd_keras_shape(hd_keras_tensor x) {
  hd_shape shape = x.value->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = x.value->shape.dims[hd_keras_place(x, axis)];
  return shape;
}

hd_keras_tensor hd_keras_input(const hd_keras_call *call, int least_rank) {
  if (call->inputs.count != 1)
    hd_raise(call->cx, HD_INVALID, "it takes one input, and is given %d", call->inputs.count);
  hd_keras_tensor x = call->inputs.items[0];
  if (x.value->shape.rank < least_rank)
    hd_raise(call->cx, HD_INVALID, "its input has %d axes, and needs %d with the batch", x.value->shape.rank,
             least_rank);
  return x;
}

hd_value *hd_keras_image(const hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 3);
  if (call->spatial_rank && x.value->shape.rank != call->spatial_rank + 2)
    hd_raise(call->cx, HD_INVALID, "its input has %d axes, and needs %d with the batch", x.value->shape.rank,
             call->spatial_rank + 2);
  return hd_keras_has_channels_first(call) ? hd_keras_in_order(call, x) : hd_keras_turned(call, x);
}

hd_keras_tensor hd_keras_image_result(const hd_keras_call *call, hd_value *value) {
  return (hd_keras_tensor){value, !hd_keras_has_channels_first(call)};
}

// ---- Types ----

hd_keras_tensor hd_keras_cast(const hd_keras_call *call, hd_keras_tensor x, hd_dtype type) {
  if (type != HD_F64) x.value = hd_layer_cast(call->layer, x.value, type);
  if (hd_is_float(type) || type == HD_BOOL) x.value = hd_layer_cast(call->layer, x.value, HD_F32);
  return x;
}

// A policy is a name, or an object that has one. That of a quantised layer has a mode instead.
hd_keras_tensor hd_keras_floats(const hd_keras_call *call, hd_keras_tensor x) {
  const json_t *policy = json_object_get(call->config, "dtype"), *fields = json_object_get(policy, "config");
  if (fields) policy = json_object_get(fields, json_object_get(fields, "mode") ? "mode" : "name");
  const char *name = hd_json_text(policy);
  hd_dtype type = hd_keras_type(strncmp(name, "mixed_", 6) == 0 ? name + 6 : name);
  if (type == HD_DTYPE_COUNT ? *name && !strstr(name, "infer") : !hd_is_float(type))
    hd_raise(call->cx, HD_UNSUPPORTED, "its dtype policy '%s' is not supported", name);
  return hd_keras_cast(call, x, HD_F32);
}

hd_dtype hd_keras_common_type(hd_dtype a, hd_dtype b) {
  if (a == b || hd_is_float(a) || hd_is_float(b)) return a == b ? a : HD_F32;
  hd_dtype wide = hd_dtype_size(a) > hd_dtype_size(b) ? a : b, narrow = wide == a ? b : a;
  size_t size = hd_dtype_size(wide);
  if (size > hd_dtype_size(narrow) && (hd_is_signed(wide) || !hd_is_signed(narrow))) return wide;
  return size == 1 ? HD_I16 : size == 2 ? HD_I32 : HD_I64;
}

// ---- Constants ----

static void add_numbers(hd_context *cx, const json_t *value, const hd_shape *shape, int axis, float **next) {
  value = hd_keras_unwrap(value);
  if (axis == shape->rank ? !json_is_number(value) : (int64_t)json_array_size(value) != shape->dims[axis])
    hd_raise(cx, HD_UNSUPPORTED, "an argument is neither a tensor nor an array of numbers");
  if (axis == shape->rank && *next) *(*next)++ = (float)json_number_value(value);
  for (size_t at = 0; at < json_array_size(value); at++)
    add_numbers(cx, json_array_get(value, at), shape, axis + 1, next);
}

hd_keras_tensor hd_keras_constant(const hd_keras_call *call, const json_t *value) {
  hd_shape shape = {0};
  for (const json_t *list = hd_keras_unwrap(value); json_is_array(list);
       list = hd_keras_unwrap(json_array_get(list, 0)))
    hd_shape_append(call->cx, &shape, (int64_t)json_array_size(list));
  add_numbers(call->cx, value, &shape, 0, &(float *){NULL}); // ragged lists could claim any size
  float *numbers = HD_ARRAY(call->cx, float, hd_shape_elements(&shape));
  add_numbers(call->cx, value, &shape, 0, &(float *){numbers});
  return hd_keras_plain(hd_value_constant(call->cx, HD_F32, &shape, numbers));
}

hd_keras_tensor hd_keras_number(const hd_keras_call *call, double value) {
  return hd_keras_plain(hd_layer_scalar(call->layer, HD_F32, value));
}

hd_value *hd_keras_weights(const hd_keras_call *call, const char *role, const hd_shape *shape,
                           hd_spread spread) {
  hd_context *cx = call->cx;
  hd_need_fixed_sizes(cx, shape->dims, shape->rank, HD_WEIGHTS_ARE_FIXED);
  hd_shape_check(cx, shape);
  if (call->model->model.has_random_weights) return hd_random_weights(cx, shape, spread, ++*call->seed);
  if (!call->weights->count)
    hd_raise(cx, HD_INVALID, "its %s %s is not among the weights", role, hd_shape_text(cx, shape));
  const hd_stored_tensor *stored = call->weights->items++;
  call->weights->count--;
  if (!hd_is_float(stored->type))
    hd_raise(cx, HD_UNSUPPORTED, "its %s is of integers, and quantised Keras models are not supported", role);
  if (!hd_shape_same(shape, &stored->shape))
    hd_raise(cx, HD_INVALID,
             "its %s needs %lld numbers in the shape %s, and the file has %lld in the shape %s", role,
             (long long)hd_shape_elements(shape), hd_shape_text(cx, shape),
             (long long)hd_shape_elements(&stored->shape), hd_shape_text(cx, &stored->shape));
  return hd_layer_cast(call->layer, hd_value_constant(cx, stored->type, shape, stored->data), HD_F32);
}

// ---- Elementwise ops ----

hd_keras_tensor hd_keras_map(const hd_keras_call *call, const char *op, hd_keras_tensor x,
                             const hd_binding *attributes) {
  return (hd_keras_tensor){hd_layer_apply(call->layer, op, HD_INPUTS(x.value), attributes), x.is_turned};
}

static hd_value *turned_at_rank(const hd_keras_call *call, hd_keras_tensor x, int rank) {
  if (x.value->shape.rank == 0) return x.value;
  if (x.value->shape.rank == rank) return hd_keras_turned(call, x);
  hd_shape own = hd_keras_shape(x), shape = hd_shape_filled(rank - own.rank, 1);
  for (int axis = 0; axis < own.rank; axis++) hd_shape_append(call->cx, &shape, own.dims[axis]);
  return hd_layer_channels_first(call->layer,
                                 hd_layer_reshape(call->layer, hd_keras_in_order(call, x), &shape));
}

hd_keras_tensor hd_keras_combine(const hd_keras_call *call, const char *op, hd_keras_tensor a,
                                 hd_keras_tensor b) {
  hd_dtype type = strcmp(op, "div") ? hd_keras_common_type(a.value->type, b.value->type) : HD_F32;
  a = hd_keras_cast(call, a, type);
  b = hd_keras_cast(call, b, type);
  hd_shape shapes[] = {hd_keras_shape(a), hd_keras_shape(b)};
  int rank = hd_shape_broadcast(call->cx, &shapes[0], &shapes[1]).rank;
  bool is_turned = a.is_turned || b.is_turned;
  hd_value *first = is_turned ? turned_at_rank(call, a, rank) : a.value;
  hd_value *second = is_turned ? turned_at_rank(call, b, rank) : b.value;
  return (hd_keras_tensor){hd_layer_apply(call->layer, op, HD_INPUTS(first, second), NULL), is_turned};
}
