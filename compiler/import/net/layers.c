// The layers of a .net file that are more than an op: they take a bias or a kind of padding, or work out an
// attribute. Each still takes all that its op does, so that a printed graph reads back.
#include "compiler/base/text.h"
#include "compiler/import/images.h"
#include "compiler/import/net/call.h"
#include "compiler/lang/op_file.h"

#include <string.h>

// ---- Operands and attributes ----

// Removes the operand with this keyword from the call. NULL if there is none.
static hd_value *take_operand(hd_net_call *call, const char *keyword) {
  HD_EACH (operand, call->operands) {
    if (!operand->keyword || strcmp(operand->keyword, keyword) != 0) continue;
    hd_value *value = operand->value;
    hd_net_operand *end = call->operands.items + --call->operands.count;
    memmove(operand, operand + 1, (size_t)(end - operand) * sizeof *operand);
    return value;
  }
  return NULL;
}

// Likewise.
static const hd_constant *take_attribute(hd_net_call *call, const char *name) {
  const hd_constant *value = hd_bindings_find(&call->attributes, name);
  hd_bindings others = {0};
  HD_EACH (binding, call->attributes)
    if (strcmp(binding->name, name) != 0) HD_PUSH(call->cx, others, *binding);
  call->attributes = others;
  return value;
}

static bool is_word(const hd_constant *value, const char *word) {
  return value && value->kind == HD_WORD && strcmp(value->word, word) == 0;
}

// `count` integers, for which a single one may stand.
static hd_shape read_list(const hd_net_call *call, const char *name, int count) {
  const hd_constant *value = hd_bindings_find(&call->attributes, name);
  if (!value) return hd_shape_filled(count, 1);
  if (value->kind != HD_INTEGERS || (value->is_list && value->count != count) || count > HD_MAX_RANK)
    hd_raise(call->cx, HD_INVALID, "'%s' must be a whole number, or a list of %d", name, count);
  hd_shape list = {.rank = count};
  for (int at = 0; at < count; at++) list.dims[at] = value->integers[value->is_list ? at : 0];
  return list;
}

static void expect_operands(const hd_net_call *call, int count) {
  if (call->operands.count != count)
    hd_raise(call->cx, HD_INVALID, "%s takes %d tensor%s, and is given %d", call->op, count,
             count == 1 ? "" : "s", call->operands.count);
}

static void refuse_attributes(const hd_net_call *call) {
  if (call->attributes.count)
    hd_raise(call->cx, HD_INVALID, "%s has no attribute '%s'", call->op, call->attributes.items[0].name);
}

// The one operand of a layer that has taken all else that it knows.
static hd_value *sole_operand(const hd_net_call *call) {
  refuse_attributes(call);
  expect_operands(call, 1);
  return call->operands.items[0].value;
}

// Operands with a keyword go to the parameter of that name, and the others fill the rest in order.
static hd_values apply_op(hd_net_call *call) {
  hd_context *cx = call->cx;
  const hd_op *op = hd_library_find(call->layer->graph->library, call->op);
  if (!op)
    hd_raise(cx, HD_UNSUPPORTED,
             "there is no layer or op called '%s'; an op file given with --ops can define it", call->op);
  expect_operands(call, op->inputs.count);
  hd_value **inputs = HD_ARRAY(cx, hd_value *, op->inputs.count + 1), **slot = inputs;
  for (int at = 0; at < op->inputs.count; at++) inputs[at] = take_operand(call, op->inputs.items[at].name);
  HD_EACH (operand, call->operands) {
    if (operand->keyword)
      hd_raise(cx, HD_INVALID, "%s has no tensor called '%s'", call->op, operand->keyword);
    while (*slot) slot++;
    *slot = operand->value;
  }
  HD_PUSH(cx, call->attributes, (hd_binding){0});
  return hd_layer_apply_all(call->layer, call->op, inputs, call->attributes.items);
}

// ---- Filters and windows ----

bool hd_net_filter_axes(const char *op, const hd_bindings *attributes, int rank, const char **out_labels) {
  static const char *const spatial[] = {"depth", "height", "width"};
  bool is_dense = strcmp(op, "dense") == 0, is_conv = strcmp(op, "conv") == 0;
  if (is_dense ? rank != 2 : (!is_conv && strcmp(op, "conv_transpose") != 0) || rank < 3 || rank > 5)
    return false;
  const hd_constant *transposed = hd_bindings_find(attributes, "transposed");
  bool out_first = is_conv || (transposed && transposed->kind == HD_INTEGERS && transposed->count &&
                               transposed->integers[0]);
  out_labels[out_first] = "in";
  out_labels[!out_first] = "out";
  for (int axis = 2; axis < rank; axis++) out_labels[axis] = spatial[HD_COUNT(spatial) - rank + axis];
  return true;
}

// Turns the second operand from the order that its labels state to the op's.
static void order_filter(hd_net_call *call) {
  expect_operands(call, 2);
  if (call->operands.items[0].keyword)
    hd_raise(call->cx, HD_INVALID, "%s takes its input first, with no keyword", call->op);
  hd_net_operand *filter = &call->operands.items[1];
  const char *wanted[HD_MAX_RANK];
  hd_shape order = {.rank = filter->value->shape.rank};
  if (!filter->weights || !hd_net_filter_axes(call->op, &call->attributes, order.rank, wanted)) return;
  hd_text names = {.cx = call->cx};
  int found = 0;
  for (int place = 0; place < order.rank; place++) {
    hd_text_item(&names, hd_format(call->cx, "%s: N", wanted[place]));
    for (int axis = 0; axis < order.rank; axis++) {
      const char *label = filter->weights->labels[axis];
      if (!label || strcmp(label, wanted[place]) != 0) continue;
      order.dims[place] = axis;
      found++;
      break;
    }
  }
  if (found != order.rank)
    hd_raise(call->cx, HD_INVALID,
             "the weights of %s must name these axes, in the order in which they are stored: weights[%s]",
             call->op, hd_text_string(&names));
  filter->value = hd_layer_transpose(call->layer, filter->value, &order);
}

static hd_window same_padding(const hd_net_call *call) {
  const hd_value *x = call->operands.items[0].value;
  const hd_shape *filter = call->operands.count > 1 ? &call->operands.items[1].value->shape : NULL;
  int rank = x->shape.rank - 2;
  if (rank < 1 || (filter && filter->rank != x->shape.rank))
    hd_raise(call->cx, HD_INVALID, "the input %s must have a batch, channels and the window's axes",
             hd_shape_text(call->cx, &x->shape));
  hd_window window = {.size =
                          filter ? hd_shape_part(filter, 2, filter->rank) : read_list(call, "window", rank),
                      .stride = read_list(call, "stride", rank),
                      .dilation = read_list(call, "dilation", rank)};
  hd_window_check(call->cx, &window);
  if (strcmp(call->op, "conv_transpose") == 0)
    hd_window_cut_to(&window, &window.stride, true);
  else
    hd_window_pad_same(call->cx, &window, x);
  return window;
}

// padding = "same" | "valid" | the amount at both ends
static void read_padding(hd_net_call *call) {
  const hd_constant *padding = take_attribute(call, "padding");
  if (!padding) return;
  if (take_attribute(call, "before") || take_attribute(call, "after"))
    hd_raise(call->cx, HD_INVALID, "give either 'padding', or 'before' and 'after'");
  if (is_word(padding, "valid")) return;
  hd_binding before = {"before", *padding}, after = {"after", *padding};
  if (is_word(padding, "same")) {
    hd_window window = same_padding(call);
    before = hd_layer_list(call->layer, "before", &window.before);
    after = hd_layer_list(call->layer, "after", &window.after);
  } else if (padding->kind != HD_INTEGERS) {
    hd_raise(call->cx, HD_INVALID, "'padding' is \"same\", \"valid\" or a whole number");
  }
  HD_PUSH(call->cx, call->attributes, before);
  HD_PUSH(call->cx, call->attributes, after);
}

// ---- Layers ----

static hd_value *build_product(hd_net_call *call) {
  bool is_dense = strcmp(call->op, "dense") == 0;
  hd_value *bias = take_operand(call, "bias");
  order_filter(call);
  if (!is_dense) read_padding(call);
  hd_value *y = apply_op(call).items[0];
  if (!bias) return y;
  int64_t channels = y->shape.dims[is_dense ? y->shape.rank - 1 : 1],
          count = hd_shape_size(call->cx, &bias->shape);
  if (!hd_require_equal_sizes(call->cx, count, channels))
    hd_raise(call->cx, HD_INVALID, "the bias needs %s numbers, and has %s", hd_size_text(call->cx, channels),
             hd_size_text(call->cx, count));
  bias = hd_layer_reshape(call->layer, bias, &(hd_shape){1, {channels}});
  return hd_layer_apply(call->layer, is_dense ? "add" : "add_channels", HD_INPUTS(y, bias), NULL);
}

static hd_value *build_pool(hd_net_call *call) {
  expect_operands(call, 1);
  read_padding(call);
  return apply_op(call).items[0];
}

static hd_value *build_batch_norm(hd_net_call *call) {
  hd_layer *layer = call->layer;
  hd_value *gain = take_operand(call, "scale"), *bias = take_operand(call, "bias");
  hd_value *mean = take_operand(call, "mean"), *variance = take_operand(call, "variance");
  const hd_constant *epsilon = take_attribute(call, "epsilon");
  if (!mean || !variance || !epsilon)
    hd_raise(call->cx, HD_INVALID,
             "batch_norm needs 'mean', 'variance' and 'epsilon', which is 1e-3 by default in Keras and 1e-5 "
             "in PyTorch");
  if (!gain) gain = hd_layer_scalar(layer, mean->type, 1);
  if (!bias) bias = hd_layer_scalar(layer, mean->type, 0);
  hd_value *scale = hd_layer_apply(layer, "batch_norm_scale", HD_INPUTS(gain, variance),
                                   HD_ATTRIBUTES({"epsilon", *epsilon}));
  hd_value *shift = hd_layer_apply(layer, "batch_norm_shift", HD_INPUTS(bias, mean, scale), NULL);
  return hd_layer_apply(layer, "scale_channels", HD_INPUTS(sole_operand(call), scale, shift), NULL);
}

static hd_value *build_channels_first(hd_net_call *call) {
  return hd_layer_channels_first(call->layer, sole_operand(call));
}

static hd_value *build_channels_last(hd_net_call *call) {
  return hd_layer_channels_last(call->layer, sole_operand(call));
}

static hd_value *build_flatten(hd_net_call *call) {
  const hd_constant *order = take_attribute(call, "order");
  bool is_last = is_word(order, "channels_last");
  if (!is_last && !is_word(order, "channels_first"))
    hd_raise(call->cx, HD_INVALID,
             "flatten must say which order the next layer's weights expect: order = \"channels_first\", as "
             "in PyTorch and Caffe, or \"channels_last\", as in Keras");
  hd_value *x = sole_operand(call);
  return hd_layer_flatten(call->layer, is_last ? hd_layer_channels_last(call->layer, x) : x);
}

static hd_value *build_concat(hd_net_call *call) {
  if (call->operands.count <= 2) return apply_op(call).items[0];
  hd_values parts = {0};
  HD_EACH (operand, call->operands) HD_PUSH(call->cx, parts, operand->value);
  int64_t axis = read_list(call, "axis", 1).dims[0];
  if (!take_attribute(call, "axis") || axis < 0 || axis >= call->operands.items[0].value->shape.rank)
    hd_raise(call->cx, HD_INVALID, "concat needs an 'axis' that its tensors have");
  refuse_attributes(call);
  return hd_layer_concat(call->layer, parts.items, parts.count, (int)axis);
}

static hd_value *build_transpose(hd_net_call *call) {
  if (hd_bindings_find(&call->attributes, "inverse")) return apply_op(call).items[0];
  expect_operands(call, 1);
  hd_shape order = read_list(call, "order", call->operands.items[0].value->shape.rank);
  if (!take_attribute(call, "order") || !hd_is_order(&order))
    hd_raise(call->cx, HD_INVALID, "'order' must list each of the %d axes once", order.rank);
  return hd_layer_transpose(call->layer, sole_operand(call), &order);
}

static const struct {
  const char *name;
  hd_value *(*build)(hd_net_call *call);
} layers[] = {
    {"average_pool", build_pool},
    {"batch_norm", build_batch_norm},
    {"channels_first", build_channels_first},
    {"channels_last", build_channels_last},
    {"concat", build_concat},
    {"conv", build_product},
    {"conv_transpose", build_product},
    {"dense", build_product},
    {"flatten", build_flatten},
    {"max_pool", build_pool},
    {"transpose", build_transpose},
};

hd_values hd_net_apply(hd_net_call *call) {
  for (int row = 0; row < HD_COUNT(layers); row++) {
    if (strcmp(layers[row].name, call->op) != 0) continue;
    hd_values results = {0};
    HD_PUSH(call->cx, results, layers[row].build(call));
    return results;
  }
  return apply_op(call);
}

void hd_net_list_layers(hd_context *cx, hd_layer_names *out_names) {
  for (int row = 0; row < HD_COUNT(layers); row++) HD_PUSH(cx, *out_names, layers[row].name);
}
