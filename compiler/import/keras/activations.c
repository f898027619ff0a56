// Activations: by name, as layers, and as a layer that is another's `activation`.
#include "compiler/import/keras/call.h"

#include <string.h>

static hd_keras_tensor clip(const hd_keras_call *call, hd_keras_tensor x, double low, double high) {
  return hd_keras_map(
      call, "clip", x,
      HD_ATTRIBUTES(hd_layer_real(call->layer, "low", low), hd_layer_real(call->layer, "high", high)));
}

static hd_keras_tensor with_alpha(const hd_keras_call *call, const char *op, hd_keras_tensor x,
                                  double alpha) {
  return hd_keras_map(call, op, x, HD_ATTRIBUTES(hd_layer_real(call->layer, "alpha", alpha)));
}

// Over axes that are neighbours in Keras's order.
static hd_keras_tensor softmax(const hd_keras_call *call, const char *op, hd_keras_tensor x, unsigned axes) {
  int count = __builtin_popcount(axes), first = axes ? __builtin_ctz(axes) : 0;
  if (!axes || axes >> first != (1U << count) - 1)
    hd_raise(call->cx, HD_UNSUPPORTED, "the axes of a softmax must be neighbours");
  if (count > 1) x = hd_keras_plain(hd_keras_in_order(call, x));
  return hd_keras_map(call, op, x,
                      HD_ATTRIBUTES(hd_layer_integer(call->layer, "axis", hd_keras_place(x, first)),
                                    hd_layer_integer(call->layer, "count", count)));
}

// `name` may follow its package and a '>'.
static hd_keras_tensor activate_by_own_op(const hd_keras_call *call, const char *name, hd_keras_tensor x) {
  hd_context *cx = call->cx;
  const char *mark = strrchr(name, '>'), *own = hd_format(cx, "Activation_%s", mark ? mark + 1 : name);
  const hd_op *op = hd_user_op(cx, call->layer->graph->library, own);
  if (op) return hd_keras_map(call, hd_op_name(op), hd_keras_plain(hd_keras_in_order(call, x)), NULL);
  hd_raise(cx, HD_UNSUPPORTED,
           "the activation '%s' is %s; an op called %s, in a file given with --ops, can define it", name,
           mark ? "a function of the model's author" : "not supported", own);
}

static hd_keras_tensor activate_by_name(const hd_keras_call *call, const char *name, hd_keras_tensor x) {
  static const struct {
    const char *name, *op;
  } plain[] = {{"celu", "celu"},
               {"elu", "elu"},
               {"exponential", "exp"},
               {"gelu", "gelu"},
               {"hard_silu", "hard_swish"},
               {"hard_swish", "hard_swish"},
               {"mish", "mish"},
               {"relu", "relu"},
               {"selu", "selu"},
               {"sigmoid", "sigmoid"},
               {"silu", "swish"},
               {"softplus", "softplus"},
               {"softsign", "softsign"},
               {"swish", "swish"},
               {"tanh", "tanh"}};
  for (int row = 0; row < HD_COUNT(plain); row++)
    if (strcmp(plain[row].name, name) == 0) return hd_keras_map(call, plain[row].op, x, NULL);
  unsigned last = 1U << x.value->shape.rank >> 1;
  if (!strcmp(name, "linear")) return x;
  if (!strcmp(name, "softmax") || !strcmp(name, "softmax_v2")) return softmax(call, "softmax", x, last);
  if (!strcmp(name, "log_softmax") || !strcmp(name, "log_softmax_v2"))
    return softmax(call, "log_softmax", x, last);
  if (!strcmp(name, "relu6")) return clip(call, x, 0, 6);
  if (!strcmp(name, "hard_tanh")) return clip(call, x, -1, 1);
  if (!strcmp(name, "leaky_relu")) return with_alpha(call, "leaky_relu", x, 0.2);
  if (!strcmp(name, "hard_sigmoid"))
    return with_alpha(call, "hard_sigmoid", x, call->model->version == 2 ? 0.2 : 1.0 / 6);
  return activate_by_own_op(call, name, x);
}

static hd_keras_tensor build_activation(hd_keras_call *call) {
  return hd_keras_activate(call, hd_keras_input(call, 0));
}

hd_keras_tensor hd_keras_activate(hd_keras_call *call, hd_keras_tensor x) {
  const json_t *activation = hd_keras_setting(call, "activation"),
               *config = json_object_get(activation, "config");
  if (!activation) return x;
  bool is_function = !json_is_object(config);
  const char *name = hd_json_text(!is_function ? json_object_get(activation, "class_name")
                                  : config     ? config
                                               : activation);
  const char *foreign = hd_keras_foreign_name(call->cx, activation, name), *mark = strrchr(name, '>');
  if (mark) name = mark + 1;
  if (is_function) {
    // Unlike keras.activations.gelu, keras.ops.gelu approximates by default.
    const char *module = hd_json_text(json_object_get(activation, "module"));
    if (!strcmp(name, "gelu") && !strncmp(module, "keras.ops", 9))
      return hd_keras_map(call, "gelu_tanh", x, NULL);
    return foreign ? activate_by_own_op(call, foreign, x) : activate_by_name(call, name, x);
  }
  hd_keras_call inner = *call;
  inner.row = hd_keras_find_row(name);
  inner.config = config;
  inner.node = &(hd_keras_node){0};
  inner.inputs = inner.operands = (hd_keras_tensors){&x, 1, 1};
  inner.asked = &(hd_map){.by_text = true};
  if (foreign || !hd_keras_row_is_in(inner.row, hd_keras_activation_layers))
    hd_raise(call->cx, HD_UNSUPPORTED, "the layer %s is not supported as an activation",
             foreign ? foreign : name);
  hd_keras_tensor y = inner.row->build(&inner);
  hd_keras_refuse_unread(&inner);
  return y;
}

static hd_keras_tensor build_relu(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 0);
  double slope = hd_keras_real(call, "negative_slope", 0), threshold = hd_keras_real(call, "threshold", 0);
  bool has_top = hd_keras_setting(call, "max_value");
  double top = hd_keras_real(call, "max_value", 0);
  if (slope == 0 && threshold == 0)
    return has_top ? clip(call, x, 0, top) : hd_keras_map(call, "relu", x, NULL);
  hd_keras_tensor y = with_alpha(call, "thresholded_relu", x, threshold);
  if (has_top) y = clip(call, y, 0, top);
  if (slope == 0) return y;
  hd_keras_tensor below =
      hd_keras_combine(call, "min", hd_keras_combine(call, "sub", x, hd_keras_number(call, threshold)),
                       hd_keras_number(call, 0));
  return hd_keras_combine(call, "add", y, hd_keras_combine(call, "mul", below, hd_keras_number(call, slope)));
}

static hd_keras_tensor build_leaky_relu(hd_keras_call *call) {
  double slope = hd_keras_real(call, "negative_slope", hd_keras_real(call, "alpha", 0.2));
  return with_alpha(call, "leaky_relu", hd_keras_input(call, 0), slope);
}

static hd_keras_tensor build_elu(hd_keras_call *call) {
  return with_alpha(call, "elu", hd_keras_input(call, 0), hd_keras_real(call, "alpha", 1));
}

static hd_keras_tensor build_thresholded_relu(hd_keras_call *call) {
  return with_alpha(call, "thresholded_relu", hd_keras_input(call, 0), hd_keras_real(call, "theta", 1));
}

static hd_keras_tensor build_prelu(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 1);
  hd_shape shape = hd_keras_shape(x);
  unsigned shared =
      hd_keras_setting(call, "shared_axes") ? hd_keras_axes(call, "shared_axes", shape.rank) : 0;
  for (int axis = 0; axis < shape.rank; axis++)
    if (shared >> axis & 1) shape.dims[axis] = 1;
  shape = hd_shape_part(&shape, 1, shape.rank);
  return hd_keras_combine(call, "prelu", x,
                          hd_keras_plain(hd_keras_weights(call, "alpha", &shape, HD_SPREAD_OFFSET)));
}

static hd_keras_tensor build_softmax(hd_keras_call *call) {
  hd_keras_tensor x = hd_keras_input(call, 1);
  int rank = x.value->shape.rank;
  bool is_whole = json_is_null(json_object_get(call->config, "axis")); // keras.ops with axis=None
  return softmax(call, call->row->op, x, is_whole ? (1U << rank) - 1 : hd_keras_axes(call, "axis", rank));
}

static hd_keras_tensor build_gelu(hd_keras_call *call) {
  return hd_keras_map(call, hd_keras_flag(call, "approximate", false) ? "gelu_tanh" : "gelu",
                      hd_keras_input(call, 0), NULL);
}

static hd_keras_tensor build_named(hd_keras_call *call) {
  return activate_by_name(call, call->row->op, hd_keras_input(call, 0));
}

const hd_keras_row hd_keras_activation_layers[] = {
    {"Activation", build_activation, NULL, HD_KERAS_NO_WEIGHTS},
    {"ELU ops.Elu tf.nn.elu", build_elu, NULL, HD_KERAS_NO_WEIGHTS},
    {"LeakyReLU ops.LeakyRelu tf.nn.leaky_relu", build_leaky_relu, NULL, HD_KERAS_NO_WEIGHTS},
    {"PReLU", build_prelu, NULL, HD_KERAS_ONE_WEIGHT},
    {"ReLU ops.ReLU ops.Relu tf.nn.relu", build_relu, NULL, HD_KERAS_NO_WEIGHTS},
    {"Softmax ops.Softmax tf.nn.softmax", build_softmax, "softmax", HD_KERAS_NO_WEIGHTS},
    {"ThresholdedReLU", build_thresholded_relu, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.Gelu tf.nn.gelu", build_gelu, NULL, HD_KERAS_NO_WEIGHTS},
    {"ops.HardSigmoid", build_named, "hard_sigmoid", HD_KERAS_NO_WEIGHTS},
    {"ops.HardSilu", build_named, "hard_silu", HD_KERAS_NO_WEIGHTS},
    {"ops.LogSoftmax tf.nn.log_softmax", build_softmax, "log_softmax", HD_KERAS_NO_WEIGHTS},
    {"ops.Relu6 tf.nn.relu6", build_named, "relu6", HD_KERAS_NO_WEIGHTS},
    {"ops.Sigmoid tf.math.sigmoid", build_named, "sigmoid", HD_KERAS_NO_WEIGHTS},
    {"ops.Silu tf.nn.silu", build_named, "silu", HD_KERAS_NO_WEIGHTS},
    {"ops.Softplus tf.math.softplus", build_named, "softplus", HD_KERAS_NO_WEIGHTS},
    {"ops.Tanh tf.math.tanh", build_named, "tanh", HD_KERAS_NO_WEIGHTS},
    {0},
};
