// Arithmetic, comparisons, logic, casts and activations.
#include "compiler/import/onnx/node.h"

#include <float.h>
#include <math.h>

static hd_value *apply_binary(hd_onnx_node *node, const char *op, hd_value *a, hd_value *b) {
  if (a->type != b->type)
    hd_raise(node->cx, HD_INVALID, "its inputs are %s and %s, and must have one type", hd_dtype_name(a->type),
             hd_dtype_name(b->type));
  return hd_layer_apply(node->layer, op, HD_INPUTS(a, b), NULL);
}

static hd_value *import_plain(hd_onnx_node *node) {
  return hd_layer_apply(node->layer, node->row->op, node->inputs, NULL);
}

static hd_value *import_float(hd_onnx_node *node) {
  hd_onnx_floats_only(node, node->inputs[0]);
  return import_plain(node);
}

// The op's attributes have ONNX's names and defaults, and it refuses those that it lacks.
static hd_value *import_activation(hd_onnx_node *node) {
  hd_onnx_floats_only(node, node->inputs[0]);
  size_t count = node->proto->n_attribute;
  hd_binding *attributes = HD_ARRAY(node->cx, hd_binding, count + 1);
  for (size_t at = 0; at < count; at++) {
    const char *name = node->proto->attribute[at]->name;
    attributes[at] = hd_layer_real(node->layer, name, hd_onnx_real(node, name, 0));
  }
  return hd_layer_apply(node->layer, node->row->op, node->inputs, attributes);
}

// Before opset 7, the second input lines up with the first from `axis` on.
static hd_value *second_operand(hd_onnx_node *node) {
  hd_value *b = node->inputs[1];
  if (node->opset >= 7) return b;
  bool broadcasts = hd_onnx_integer(node, "broadcast", 0);
  int64_t axis = hd_onnx_integer(node, "axis", 0);
  if (!broadcasts || !hd_onnx_has(node, "axis") || !b->shape.rank) return b;
  int rank = node->inputs[0]->shape.rank;
  return hd_layer_append_axes(node->layer, b, rank - hd_onnx_axis(node, axis, rank));
}

static hd_value *import_binary(hd_onnx_node *node) {
  return apply_binary(node, node->row->op, node->inputs[0], second_operand(node));
}

static hd_value *import_bitwise(hd_onnx_node *node) {
  hd_onnx_integers_only(node, node->inputs[0]);
  return import_binary(node);
}

static hd_value *import_bitwise_not(hd_onnx_node *node) {
  hd_onnx_integers_only(node, node->inputs[0]);
  return import_plain(node);
}

static hd_value *import_bit_shift(hd_onnx_node *node) {
  hd_onnx_need(node, "direction");
  bool is_right = hd_onnx_choice(node, "direction", HD_ONNX_CHOICES("LEFT", "RIGHT"));
  int64_t bits = 8 * (int64_t)hd_dtype_size(hd_onnx_integers_only(node, node->inputs[0])->type);
  return hd_layer_apply(node->layer, is_right ? "shift_right" : "shift_left", node->inputs,
                        HD_ATTRIBUTES(hd_layer_integer(node->layer, "bits", bits)));
}

static hd_value *import_variadic(hd_onnx_node *node) {
  hd_value *result = node->inputs[0];
  for (int at = 1; at < node->input_count; at++)
    result = apply_binary(node, node->row->op, result, node->inputs[at]);
  return result;
}

static hd_value *import_mean(hd_onnx_node *node) {
  hd_value *total = import_variadic(node);
  return apply_binary(node, "div", total, hd_layer_scalar(node->layer, total->type, node->input_count));
}

// For `-height % 8`: the remainder of a live size by a positive number is a size again. NULL for other
// inputs.
static hd_value *modulo_of_sizes(hd_layer *layer, hd_value *a, hd_value *b) {
  hd_context *cx = layer->cx;
  int64_t divisors = hd_shape_elements(&b->shape);
  if (!a->formulas || hd_is_float(a->type) || b->type != a->type || b->shape.rank > a->shape.rank ||
      (divisors != 1 && !hd_shape_same(&a->shape, &b->shape)))
    return NULL;
  int64_t *sizes = HD_ARRAY(cx, int64_t, hd_shape_elements(&a->shape)), divisor;
  for (int64_t at = 0; at < hd_shape_elements(&a->shape); at++) {
    if (!hd_element_size(cx, a, at, &sizes[at]) || !hd_element_size(cx, b, at % divisors, &divisor) ||
        hd_least_size(cx, divisor) < 1)
      return NULL;
    sizes[at] = hd_size_apply(cx, HD_MOD, sizes[at], divisor);
  }
  return hd_layer_cast(layer, hd_layer_integers(layer, &a->shape, sizes), a->type);
}

static hd_value *import_mod(hd_onnx_node *node) {
  hd_value *a = node->inputs[0], *b = node->inputs[1];
  if (hd_onnx_integer(node, "fmod", 0)) return apply_binary(node, "remainder", a, b);
  hd_value *sizes = modulo_of_sizes(node->layer, a, b);
  return sizes ? sizes : apply_binary(node, "modulo", a, b);
}

// Whether input `at` is a constant that can become an attribute without changing the result's shape.
static bool is_constant_scalar(const hd_onnx_node *node, int at) {
  const hd_value *value = node->inputs[at];
  return value->is_constant && hd_shape_elements(&value->shape) == 1 &&
         value->shape.rank <= node->inputs[0]->shape.rank;
}

static hd_value *import_pow(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *base = node->inputs[0], *exponent = second_operand(node);
  double known = is_constant_scalar(node, 1) ? hd_onnx_known_reals(node, 1).reals[0] : NAN;
  if (known == 2 || known == 3)
    return hd_layer_apply(layer, known == 2 ? "square" : "cube", HD_INPUTS(base), NULL);

  hd_dtype type = base->type == exponent->type ? base->type : hd_arithmetic_type(base->type);
  if (!hd_is_float(type)) type = HD_F64;
  const char *op = hd_is_float(base->type) ? "pow" : "whole_pow";
  hd_value *power =
      apply_binary(node, op, hd_layer_cast(layer, base, type), hd_layer_cast(layer, exponent, type));
  return hd_layer_cast(layer, power, base->type);
}

static hd_value *import_prelu(hd_onnx_node *node) {
  hd_value *x = node->inputs[0], *slope = node->inputs[1];
  // Before opset 7, a list of slopes runs along the channels.
  if (node->opset < 7 && slope->shape.rank == 1)
    slope = hd_layer_append_axes(node->layer, slope, x->shape.rank - 1);
  return apply_binary(node, "prelu", x, slope);
}

static bool is_by_tanh(hd_onnx_node *node) {
  hd_onnx_floats_only(node, node->inputs[0]);
  return hd_onnx_choice(node, "approximate", HD_ONNX_CHOICES("none", "tanh"));
}

static hd_value *import_gelu(hd_onnx_node *node) {
  return hd_layer_apply(node->layer, is_by_tanh(node) ? "gelu_tanh" : "gelu", node->inputs, NULL);
}

static hd_value *import_geglu(hd_onnx_node *node) {
  return hd_layer_apply(node->layer, "geglu", node->inputs,
                        HD_ATTRIBUTES(hd_layer_integer(node->layer, "by_tanh", is_by_tanh(node))));
}

static double largest_finite(hd_dtype type) {
  return type == HD_F16 ? 0x1.ffcp15 : type == HD_BF16 ? 0x1.fep127 : type == HD_F32 ? FLT_MAX : DBL_MAX;
}

// A missing bound is the largest finite number, so an infinity does not pass.
static hd_value *import_clip(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[0];
  bool has_attributes = node->opset < 11 && node->input_count == 1;
  if (has_attributes) hd_onnx_floats_only(node, x);
  double largest = has_attributes ? fmin(largest_finite(x->type), FLT_MAX) : largest_finite(x->type);
  hd_value *bounds[2];
  hd_binding known[3] = {{.name = "low"}, {.name = "high"}};
  int known_count = 0;
  for (int side = 0; side < 2; side++) {
    bounds[side] = hd_onnx_input(node, 1 + side);
    if (!bounds[side] && hd_is_float(x->type)) {
      double bound = side ? largest : -largest;
      if (has_attributes) bound = hd_onnx_real(node, side ? "max" : "min", bound);
      bounds[side] = hd_layer_scalar(layer, x->type, bound);
      known[known_count++].value = hd_constant_real(node->cx, bound);
    } else if (bounds[side] && is_constant_scalar(node, 1 + side)) {
      known[known_count++].value = hd_onnx_known_scalar(node, 1 + side);
    }
  }
  if (known_count == 2) return hd_layer_apply(layer, "clip", HD_INPUTS(x), known);
  for (int side = 0; side < 2; side++)
    if (bounds[side])
      x = apply_binary(node, side ? "min" : "max", x, hd_layer_reshape(layer, bounds[side], &(hd_shape){0}));
  return x;
}

static hd_value *import_is_inf(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  bool positive = hd_onnx_integer(node, "detect_positive", 1),
       negative = hd_onnx_integer(node, "detect_negative", 1);
  return hd_layer_apply(layer, "is_inf", HD_INPUTS(hd_onnx_floats_only(node, node->inputs[0])),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "positive", positive),
                                      hd_layer_integer(layer, "negative", negative)));
}

static hd_value *cast_input(hd_onnx_node *node, hd_dtype type) {
  hd_onnx_ignore(node, "saturate"); // these two are for 8-bit floats alone
  hd_onnx_ignore(node, "round_mode");
  return hd_layer_cast(node->layer, node->inputs[0], type);
}

static hd_value *import_cast(hd_onnx_node *node) {
  hd_onnx_need(node, "to");
  return cast_input(node, hd_onnx_type(node->cx, hd_onnx_integer(node, "to", 0)));
}

static hd_value *import_cast_like(hd_onnx_node *node) {
  return cast_input(node, node->inputs[1]->type);
}

static hd_value *import_bit_cast(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_onnx_need(node, "to");
  hd_dtype type = hd_onnx_type(node->cx, hd_onnx_integer(node, "to", 0));
  hd_value *x = node->inputs[0];
  if (x->type == HD_BOOL) x = hd_layer_cast(layer, x, HD_U8);
  const char *to = hd_dtype_name(type == HD_BOOL ? HD_U8 : type);
  x = hd_layer_apply(layer, "bit_cast_to", HD_INPUTS(x), HD_ATTRIBUTES(hd_layer_word(layer, "to", to)));
  return hd_layer_cast(layer, x, type);
}

static hd_value *import_identity(hd_onnx_node *node) {
  return node->inputs[0];
}

static hd_value *import_dropout(hd_onnx_node *node) {
  hd_onnx_ignore(node, "seed");
  double ratio = hd_onnx_real(node, "ratio", 0.5);
  if (!hd_onnx_integer(node, "is_test", 1) || hd_onnx_known_integer(node, 2, 0)) {
    hd_constant given = hd_onnx_known_reals(node, 1);
    if ((given.count ? given.reals[0] : ratio) != 0)
      hd_raise(node->cx, HD_UNSUPPORTED, "training_mode makes its result random, and is not supported");
  }
  hd_value *x = node->inputs[0];
  if (node->output_count > 1)
    node->outputs[1] = hd_layer_filled(node->layer, node->opset < 10 ? x->type : HD_BOOL, &x->shape, 1);
  return x;
}

const hd_onnx_operator hd_onnx_elementwise_operators[] = {
    {"Abs", import_plain, 1, 1, "abs"},
    {"Acos", import_float, 1, 1, "acos"},
    {"Acosh", import_float, 1, 1, "acosh"},
    {"Add", import_binary, 2, 2, "add"},
    {"And", import_binary, 2, 2, "logical_and"},
    {"Asin", import_float, 1, 1, "asin"},
    {"Asinh", import_float, 1, 1, "asinh"},
    {"Atan", import_float, 1, 1, "atan"},
    {"Atanh", import_float, 1, 1, "atanh"},
    {"BitCast", import_bit_cast, 1, 1, NULL},
    {"BitShift", import_bit_shift, 2, 2, NULL},
    {"BitwiseAnd", import_bitwise, 2, 2, "bit_and"},
    {"BitwiseNot", import_bitwise_not, 1, 1, "bit_not"},
    {"BitwiseOr", import_bitwise, 2, 2, "bit_or"},
    {"BitwiseXor", import_bitwise, 2, 2, "bit_xor"},
    {"Cast", import_cast, 1, 1, NULL},
    {"CastLike", import_cast_like, 2, 2, NULL},
    {"Ceil", import_float, 1, 1, "ceil"},
    {"Celu", import_activation, 1, 1, "celu"},
    {"Clip", import_clip, 1, 3, NULL},
    {"Cos", import_float, 1, 1, "cos"},
    {"Cosh", import_float, 1, 1, "cosh"},
    {"Div", import_binary, 2, 2, "div"},
    {"Dropout", import_dropout, 1, 3, NULL},
    {"Elu", import_activation, 1, 1, "elu"},
    {"Equal", import_binary, 2, 2, "equal"},
    {"Erf", import_float, 1, 1, "erf"},
    {"Exp", import_float, 1, 1, "exp"},
    {"Expm1", import_float, 1, 1, "expm1"},
    {"Floor", import_float, 1, 1, "floor"},
    {"GeGLU", import_geglu, 2, 2, NULL},
    {"Gelu", import_gelu, 1, 1, NULL},
    {"Greater", import_binary, 2, 2, "greater"},
    {"GreaterOrEqual", import_binary, 2, 2, "greater_or_equal"},
    {"HardSigmoid", import_activation, 1, 1, "hard_sigmoid"},
    {"HardSwish", import_float, 1, 1, "hard_swish"},
    {"Identity", import_identity, 1, 1, NULL},
    {"IsInf", import_is_inf, 1, 1, NULL},
    {"IsNaN", import_float, 1, 1, "is_nan"},
    {"LeakyRelu", import_activation, 1, 1, "leaky_relu"},
    {"Less", import_binary, 2, 2, "less"},
    {"LessOrEqual", import_binary, 2, 2, "less_or_equal"},
    {"Log", import_float, 1, 1, "log"},
    {"Log1p", import_float, 1, 1, "log1p"},
    {"Max", import_variadic, 1, HD_ONNX_ANY_COUNT, "max"},
    {"Mean", import_mean, 1, HD_ONNX_ANY_COUNT, "add"},
    {"Min", import_variadic, 1, HD_ONNX_ANY_COUNT, "min"},
    {"Mish", import_float, 1, 1, "mish"},
    {"Mod", import_mod, 2, 2, NULL},
    {"Mul", import_binary, 2, 2, "mul"},
    {"Neg", import_plain, 1, 1, "neg"},
    {"Not", import_plain, 1, 1, "logical_not"},
    {"Or", import_binary, 2, 2, "logical_or"},
    {"PRelu", import_prelu, 2, 2, NULL},
    {"Pow", import_pow, 2, 2, NULL},
    {"Reciprocal", import_float, 1, 1, "reciprocal"},
    {"Relu", import_plain, 1, 1, "relu"},
    {"Round", import_float, 1, 1, "round"},
    {"Selu", import_activation, 1, 1, "selu"},
    {"Shrink", import_activation, 1, 1, "shrink"},
    {"Sigmoid", import_float, 1, 1, "sigmoid"},
    {"Sign", import_plain, 1, 1, "sign"},
    {"Sin", import_float, 1, 1, "sin"},
    {"Sinh", import_float, 1, 1, "sinh"},
    {"Softplus", import_float, 1, 1, "softplus"},
    {"Softsign", import_float, 1, 1, "softsign"},
    {"Sqrt", import_float, 1, 1, "sqrt"},
    {"Sub", import_binary, 2, 2, "sub"},
    {"Sum", import_variadic, 1, HD_ONNX_ANY_COUNT, "add"},
    {"SwiGLU", import_activation, 2, 2, "swiglu"},
    {"Swish", import_activation, 1, 1, "swish"},
    {"Tan", import_float, 1, 1, "tan"},
    {"Tanh", import_float, 1, 1, "tanh"},
    {"ThresholdedRelu", import_activation, 1, 1, "thresholded_relu"},
    {"Where", import_plain, 3, 3, "where"},
    {"Xor", import_binary, 2, 2, "logical_xor"},
    {0},
};
