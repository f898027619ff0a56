// The layers that merge tensors, and the arithmetic that a Functional model records when it is written
// between layers.
#include "compiler/import/keras/call.h"

#include <string.h>

// ---- Merging ----

// A tensor of lower rank gains axes after its batch.
static hd_keras_tensor at_rank(const hd_keras_call *call, hd_keras_tensor x, int rank) {
  hd_shape own = hd_keras_shape(x), shape = hd_shape_filled(rank, 1);
  if (own.rank == rank || !own.rank) return x;
  for (int axis = 0; axis < own.rank; axis++) shape.dims[axis ? axis + rank - own.rank : 0] = own.dims[axis];
  return hd_keras_plain(hd_layer_reshape(call->layer, hd_keras_in_order(call, x), &shape));
}

static hd_keras_tensor build_merge(hd_keras_call *call) {
  if (!call->inputs.count) hd_raise(call->cx, HD_INVALID, "it has no inputs");
  int rank = 0;
  HD_EACH (input, call->inputs)
    if (input->value->shape.rank > rank) rank = input->value->shape.rank;
  hd_keras_tensor y = at_rank(call, call->inputs.items[0], rank);
  for (int at = 1; at < call->inputs.count; at++)
    y = hd_keras_combine(call, call->row->op, y, at_rank(call, call->inputs.items[at], rank));
  return y;
}

static hd_keras_tensor build_average(hd_keras_call *call) {
  return hd_keras_combine(call, "div", build_merge(call), hd_keras_number(call, call->inputs.count));
}

// Of keras.applications.InceptionResNetV2.
static hd_keras_tensor build_scaled_sum(hd_keras_call *call) {
  if (call->inputs.count != 2)
    hd_raise(call->cx, HD_INVALID, "it takes two inputs, and is given %d", call->inputs.count);
  hd_keras_tensor scaled = hd_keras_combine(call, "mul", call->inputs.items[1],
                                            hd_keras_number(call, hd_keras_real(call, "scale", 1)));
  return hd_keras_combine(call, "add", call->inputs.items[0], scaled);
}

// ---- Functions ----

// A whole number keeps the type of the integers that it meets. TensorFlow gives any constant that type.
static hd_keras_tensor constant_operand(const hd_keras_call *call, const json_t *written) {
  hd_keras_tensor constant = hd_keras_constant(call, written);
  if (!call->operands.count || hd_is_float(call->operands.items[0].value->type)) return constant;
  const char *stated = hd_json_text(json_object_get(json_object_get(written, "config"), "dtype"));
  if (hd_keras_type(stated) != HD_DTYPE_COUNT) return hd_keras_cast(call, constant, hd_keras_type(stated));
  if (json_is_integer(written))
    constant.value = hd_layer_scalar(call->layer, HD_F64, json_number_value(written));
  bool is_whole = json_is_integer(written) || call->model->version == 2;
  return is_whole ? hd_keras_cast(call, constant, call->operands.items[0].value->type) : constant;
}

static hd_keras_tensor read_operand(const hd_keras_call *call, const json_t *written) {
  for (int at = 0; at < call->node->references.count; at++)
    if (call->node->references.items[at].written == written) return call->operands.items[at];
  return constant_operand(call, written);
}

static const char *const second_keywords[] = {"y", "x2", "bias"};

const json_t *hd_keras_second_argument(const hd_keras_node *node) {
  const json_t *written = json_array_get(node->arguments, 1);
  for (int at = 0; !written && at < HD_COUNT(second_keywords); at++)
    written = json_object_get(node->keywords, second_keywords[at]);
  return written;
}

static hd_keras_tensor build_binary(hd_keras_call *call) {
  if (strncmp(hd_keras_word(call, "data_format", ""), "NC", 2) == 0)
    hd_raise(call->cx, HD_UNSUPPORTED, "channels first are not supported");
  hd_keras_tensor first =
      call->inputs.count ? hd_keras_input(call, 0) : read_operand(call, call->node->first);
  hd_keras_tensor second = read_operand(call, hd_keras_second_argument(call->node));
  for (int at = 0; at < HD_COUNT(second_keywords); at++)
    hd_keras_setting(call, second_keywords[at]); // as read
  if (!strcmp(call->row->op, "pow")) first = hd_keras_cast(call, first, HD_F32);
  return hd_keras_combine(call, call->row->op, first, second);
}

// Before TensorFlow 2.4, the layer's settings hold the operands that are constant, by their places.
static hd_keras_tensor build_raw_binary(hd_keras_call *call) {
  hd_keras_tensor operands[2];
  for (int place = 0, next = 0; place < HD_COUNT(operands); place++) {
    const json_t *constant = hd_keras_member(hd_keras_setting(call, "constants"), place ? "1" : "0");
    if (!constant && next == call->inputs.count) hd_raise(call->cx, HD_INVALID, "an operand is missing");
    operands[place] = constant ? constant_operand(call, constant) : call->inputs.items[next++];
  }
  return hd_keras_combine(call, call->row->op, operands[0], operands[1]);
}

static hd_keras_tensor build_unary(hd_keras_call *call) {
  return hd_keras_map(call, call->row->op, hd_keras_input(call, 0), NULL);
}

static hd_keras_tensor build_real_function(hd_keras_call *call) {
  return hd_keras_map(call, call->row->op, hd_keras_cast(call, hd_keras_input(call, 0), HD_F32), NULL);
}

static hd_keras_tensor build_clip(hd_keras_call *call) {
  bool is_old = hd_keras_setting(call, "clip_value_min");
  hd_keras_tensor low = constant_operand(call, hd_keras_setting(call, is_old ? "clip_value_min" : "x_min"));
  hd_keras_tensor high = constant_operand(call, hd_keras_setting(call, is_old ? "clip_value_max" : "x_max"));
  return hd_keras_combine(call, "min", hd_keras_combine(call, "max", hd_keras_input(call, 0), low), high);
}

static hd_keras_tensor build_cast(hd_keras_call *call) {
  const json_t *keyword = json_object_get(call->node->keywords, "dtype");
  const char *name = keyword ? hd_json_text(keyword) : hd_keras_word(call, "dtype", "");
  if (hd_keras_type(name) == HD_DTYPE_COUNT)
    hd_raise(call->cx, HD_UNSUPPORTED, "a cast to '%s' is not supported", name);
  return hd_keras_cast(call, hd_keras_input(call, 0), hd_keras_type(name));
}

hd_keras_tensor hd_keras_reduce(const hd_keras_call *call, const char *op, hd_keras_tensor x, unsigned axes) {
  hd_layer *layer = call->layer;
  unsigned places = 0;
  for (int axis = 0; axis < x.value->shape.rank; axis++)
    places |= (axes >> axis & 1) << hd_keras_place(x, axis);
  while (places) {
    int first = __builtin_ctz(places), count = __builtin_ctz(~(places >> first));
    x = hd_keras_map(call, op, x,
                     HD_ATTRIBUTES(hd_layer_integer(layer, "axis", first),
                                   hd_layer_integer(layer, "count", count),
                                   hd_layer_integer(layer, "keep", true)));
    places &= ~0U << (first + count);
  }
  return x;
}

static hd_keras_tensor build_reduction(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 1);
  hd_shape shape = hd_keras_shape(x), rest = {0};
  unsigned axes =
      hd_keras_setting(call, "axis") ? hd_keras_axes(call, "axis", shape.rank) : (1U << shape.rank) - 1;
  // TensorFlow keeps the type. In Keras 3, a mean is a float, and a sum has 32 bits at least.
  hd_dtype type = x.value->type;
  if (call->model->version == 3 && !strcmp(call->row->op, "reduce_mean")) type = HD_F32;
  if (call->model->version == 3 && !strcmp(call->row->op, "reduce_sum") && hd_dtype_size(type) < 4)
    type = hd_is_signed(type) ? HD_I32 : HD_U32;
  x = hd_keras_reduce(call, call->row->op, hd_keras_cast(call, x, type), axes);
  if (hd_keras_flag(call, "keepdims", false)) return x;
  for (int axis = 0; axis < shape.rank; axis++)
    if (!(axes >> axis & 1)) rest.dims[rest.rank++] = shape.dims[axis];
  return hd_keras_plain(hd_layer_reshape(call->layer, hd_keras_in_order(call, x), &rest));
}

const hd_keras_row hd_keras_arithmetic_layers[] = {
    {"Add", build_merge, "add", HD_KERAS_NO_WEIGHTS},
    {"Average", build_average, "add", HD_KERAS_NO_WEIGHTS},
    {"CustomScaleLayer", build_scaled_sum, NULL, HD_KERAS_NO_WEIGHTS},
    {"Maximum", build_merge, "max", HD_KERAS_NO_WEIGHTS},
    {"Minimum", build_merge, "min", HD_KERAS_NO_WEIGHTS},
    {"Multiply", build_merge, "mul", HD_KERAS_NO_WEIGHTS},
    {"Subtract", build_merge, "sub", HD_KERAS_NO_WEIGHTS},
    {"ops.Add tf.__operators__.add tf.math.add tf.nn.bias_add", build_binary, "add", HD_KERAS_NO_WEIGHTS},
    {"ops.Subtract tf.math.subtract", build_binary, "sub", HD_KERAS_NO_WEIGHTS},
    {"ops.Multiply tf.math.multiply", build_binary, "mul", HD_KERAS_NO_WEIGHTS},
    {"ops.Divide ops.TrueDivide tf.math.divide tf.math.truediv", build_binary, "div", HD_KERAS_NO_WEIGHTS},
    {"ops.Maximum tf.math.maximum", build_binary, "max", HD_KERAS_NO_WEIGHTS},
    {"ops.Minimum tf.math.minimum", build_binary, "min", HD_KERAS_NO_WEIGHTS},
    {"ops.Power tf.math.pow", build_binary, "pow", HD_KERAS_NO_WEIGHTS},
    {"tf.raw_ops.Add tf.raw_ops.AddV2", build_raw_binary, "add", HD_KERAS_NO_WEIGHTS},
    {"tf.raw_ops.Sub", build_raw_binary, "sub", HD_KERAS_NO_WEIGHTS},
    {"tf.raw_ops.Mul", build_raw_binary, "mul", HD_KERAS_NO_WEIGHTS},
    {"tf.raw_ops.RealDiv", build_raw_binary, "div", HD_KERAS_NO_WEIGHTS},
    {"ops.Abs ops.Absolute tf.math.abs", build_unary, "abs", HD_KERAS_NO_WEIGHTS},
    {"ops.Exp tf.math.exp", build_real_function, "exp", HD_KERAS_NO_WEIGHTS},
    {"ops.Log tf.math.log", build_real_function, "log", HD_KERAS_NO_WEIGHTS},
    {"ops.Negative tf.math.negative", build_unary, "neg", HD_KERAS_NO_WEIGHTS},
    {"ops.Sqrt tf.math.sqrt", build_real_function, "sqrt", HD_KERAS_NO_WEIGHTS},
    {"ops.Square tf.math.square", build_unary, "square", HD_KERAS_NO_WEIGHTS},
    {"ops.Cast tf.cast", build_cast, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.Clip tf.clip_by_value", build_clip, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.Max tf.math.reduce_max", build_reduction, "reduce_max", HD_KERAS_NO_WEIGHTS},
    {"ops.Mean tf.math.reduce_mean", build_reduction, "reduce_mean", HD_KERAS_NO_WEIGHTS},
    {"ops.Min tf.math.reduce_min", build_reduction, "reduce_min", HD_KERAS_NO_WEIGHTS},
    {"ops.Sum tf.math.reduce_sum", build_reduction, "reduce_sum", HD_KERAS_NO_WEIGHTS},
    {0},
};
