// Quantised models, in ONNX's two forms and with ONNX Runtime's further operators. Sums of products are
// exact, in i32. Other operators run in f32, between a dequantisation and a quantisation.
#include "compiler/import/onnx/node.h"

// A quantised tensor's parameters, shaped to broadcast against it.
typedef struct {
  hd_value *scale, *zero;
} coding;

static hd_binding to_type(hd_layer *layer, hd_dtype type) {
  return hd_layer_word(layer, "to", hd_dtype_name(type));
}

static hd_value *apply_binary(hd_layer *layer, const char *op, hd_value *a, hd_value *b) {
  return hd_layer_apply(layer, op, HD_INPUTS(a, b), NULL);
}

// ---- Scales and zero points ----

// Input `at`, which is one value or a list along `axis` of a tensor of `shape`. An absent one is a 0 of
// `type`.
static hd_value *along_axis(hd_onnx_node *node, int at, const hd_shape *shape, int64_t axis, hd_dtype type) {
  hd_value *value = hd_onnx_input(node, at);
  if (!value) return hd_layer_scalar(node->layer, type, 0);
  if (hd_shape_elements(&value->shape) == 1) return hd_onnx_single(node, at);
  int place = hd_onnx_axis(node, axis, shape->rank);
  value = hd_onnx_shaped(node, at, &(hd_shape){1, {shape->dims[place]}}, value->type, 0);
  return hd_layer_append_axes(node->layer, value, shape->rank - place);
}

static hd_value *single_or_zero(hd_onnx_node *node, int at, hd_dtype type) {
  return hd_onnx_input(node, at) ? hd_onnx_single(node, at) : hd_layer_scalar(node->layer, type, 0);
}

static hd_value *as_scale(hd_onnx_node *node, hd_value *scale) {
  return hd_layer_cast(node->layer, hd_onnx_floats_only(node, scale), HD_F32);
}

// One scale at `at`, and its zero point after it.
static coding single_coding(hd_onnx_node *node, int at, hd_dtype type) {
  if (!hd_onnx_input(node, at)) hd_raise(node->cx, HD_INVALID, "input %d is missing", at + 1);
  return (coding){as_scale(node, hd_onnx_single(node, at)),
                  hd_onnx_integers_only(node, single_or_zero(node, at + 1, type))};
}

static hd_value *quantise(hd_layer *layer, hd_value *x, coding c) {
  return hd_layer_apply(layer, "quantise", HD_INPUTS(x, c.scale, c.zero),
                        HD_ATTRIBUTES(to_type(layer, c.zero->type)));
}

static hd_value *dequantise(hd_layer *layer, hd_value *x, coding c, hd_dtype type) {
  return hd_layer_apply(layer, "dequantise", HD_INPUTS(x, c.scale, c.zero),
                        HD_ATTRIBUTES(to_type(layer, type)));
}

// ---- QuantizeLinear and DequantizeLinear ----

static hd_value *repeat_blocks(hd_layer *layer, hd_value *x, int axis, int64_t size, int64_t extent) {
  return hd_layer_apply(layer, "repeat_blocks", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", axis),
                                      hd_layer_integer(layer, "size", size),
                                      hd_layer_integer(layer, "extent", extent)));
}

// A scale or zero point: for the whole tensor, along an axis, or for blocks.
static hd_value *read_parameter(hd_onnx_node *node, int at, hd_dtype type) {
  const hd_shape *shape = &node->inputs[0]->shape;
  int64_t asked = hd_onnx_integer(node, "axis", 1);
  if (!hd_onnx_integer(node, "block_size", 0) || !hd_onnx_input(node, at))
    return along_axis(node, at, shape, asked, type);
  int axis = hd_onnx_axis(node, asked, shape->rank);
  hd_onnx_ranked(node, at, shape->rank);
  hd_value *each = repeat_blocks(node->layer, node->inputs[at], axis, hd_onnx_count(node, "block_size", 0),
                                 shape->dims[axis]);
  return hd_layer_expand(node->layer, each, shape);
}

static hd_value *quantise_narrowly(hd_onnx_node *node, hd_value *x, coding c, const hd_onnx_narrow *type) {
  hd_layer *layer = node->layer;
  if (!hd_is_float(type->held_as))
    return hd_layer_apply(layer, "clip", HD_INPUTS(quantise(layer, x, c)),
                          HD_ATTRIBUTES(hd_layer_real(layer, "low", type->lowest),
                                        hd_layer_real(layer, "high", type->highest)));
  if (!hd_onnx_integer(node, "saturate", 1) && type->specials != HD_ALL_FINITE)
    hd_raise(node->cx, HD_UNSUPPORTED, "saturate = 0 is not supported");
  return hd_layer_apply(layer, "quantise_to_float", HD_INPUTS(x, c.scale, c.zero),
                        HD_ATTRIBUTES(hd_layer_real(layer, "limit", type->highest),
                                      hd_layer_integer(layer, "fraction_bits", type->fraction_bits),
                                      hd_layer_integer(layer, "bias", type->bias)));
}

static hd_value *import_quantise(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_onnx_ignore(node, "saturate"); // it is for 8-bit floats alone
  const hd_onnx_narrow *asked = hd_onnx_find_narrow(hd_onnx_integer(node, "output_dtype", 0));
  const hd_onnx_narrow *narrow = hd_onnx_input(node, 2) ? node->narrow : asked;
  hd_value *zero =
      read_parameter(node, 2, asked ? asked->held_as : hd_onnx_type_attribute(node, "output_dtype", HD_U8));
  hd_value *scale = read_parameter(node, 1, HD_F32);
  hd_dtype type = hd_onnx_type_attribute(node, "precision", scale->type);
  if (!hd_is_float(type)) type = HD_F64;
  hd_value *x = hd_layer_cast(layer, node->inputs[0], type);
  coding c = {hd_layer_cast(layer, scale, type), narrow ? zero : hd_onnx_integers_only(node, zero)};
  return narrow ? quantise_narrowly(node, x, c, narrow) : quantise(layer, x, c);
}

static hd_value *import_dequantise(hd_onnx_node *node) {
  hd_value *x = node->inputs[0];
  coding c = {as_scale(node, read_parameter(node, 1, HD_F32)), read_parameter(node, 2, x->type)};
  return dequantise(node->layer, x, c, hd_onnx_type_attribute(node, "output_dtype", node->inputs[1]->type));
}

static coding byte_coding_of(hd_layer *layer, hd_value *x) {
  const hd_binding *whole =
      HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 0), hd_layer_integer(layer, "count", x->shape.rank));
  hd_value *low = hd_layer_apply(layer, "reduce_min", HD_INPUTS(x), whole);
  hd_value *scale =
      apply_binary(layer, "byte_scale", low, hd_layer_apply(layer, "reduce_max", HD_INPUTS(x), whole));
  return (coding){scale, apply_binary(layer, "byte_zero_point", low, scale)};
}

static hd_value *import_dynamic_quantise(hd_onnx_node *node) {
  hd_value *x = as_scale(node, node->inputs[0]);
  coding c = byte_coding_of(node->layer, x);
  if (node->output_count > 1) node->outputs[1] = c.scale;
  if (node->output_count > 2) node->outputs[2] = c.zero;
  return quantise(node->layer, x, c);
}

// ---- Sums of products ----

static hd_value *less_zero(hd_onnx_node *node, hd_value *x, hd_value *zero) {
  return hd_layer_expand(node->layer,
                         apply_binary(node->layer, "less_zero_point", hd_onnx_integers_only(node, x), zero),
                         &x->shape);
}

// Input `at`, less the zero point at `zero`, which may vary along `axis`.
static hd_value *centred(hd_onnx_node *node, int at, int zero, int64_t axis) {
  hd_value *x = node->inputs[at];
  return less_zero(node, x, along_axis(node, zero, &x->shape, axis, x->type));
}

// A parameter of factor `of`, for the rows (-2) or columns (-1) of a matrix, or of each in a batch.
static hd_value *factor_parameter(hd_onnx_node *node, int at, int of, int64_t axis) {
  hd_value *value = hd_onnx_input(node, at), *factor = node->inputs[of];
  return value && value->shape.rank > 1 ? value : along_axis(node, at, &factor->shape, axis, factor->type);
}

static hd_value *centred_factor(hd_onnx_node *node, int at, int zero, int64_t axis) {
  return less_zero(node, node->inputs[at], factor_parameter(node, zero, at, axis));
}

static hd_value *requantise(hd_onnx_node *node, hd_value *total, hd_value *scale, coding output) {
  hd_layer *layer = node->layer;
  return hd_layer_apply(layer, "requantise",
                        HD_INPUTS(total, apply_binary(layer, "div", scale, output.scale), output.zero),
                        HD_ATTRIBUTES(to_type(layer, output.zero->type)));
}

static hd_value *joint_scale(hd_onnx_node *node, hd_value *a, hd_value *b) {
  return apply_binary(node->layer, "mul", as_scale(node, a), as_scale(node, b));
}

// `bias` may be NULL.
static hd_value *to_float(hd_layer *layer, hd_value *total, hd_value *scale, hd_value *bias) {
  hd_value *y = apply_binary(layer, "mul", hd_layer_cast(layer, total, HD_F32), scale);
  return bias ? apply_binary(layer, "add", y, bias) : y;
}

// Some of ONNX Runtime's operators can take their channels last.
static hd_value *move_channels(hd_onnx_node *node, hd_value *x, bool to_last) {
  int last = x->shape.rank - 1;
  if (!hd_onnx_integer(node, "channels_last", 0) || last < 1) return x;
  return hd_layer_move_axis(node->layer, x, to_last ? 1 : last, to_last ? last : 1);
}

static hd_value *import_conv_integer(hd_onnx_node *node) {
  return hd_onnx_import_as(node, "Conv", HD_INPUTS(centred(node, 0, 2, 1), centred(node, 1, 3, 0)));
}

static hd_value *import_qlinear_conv(hd_onnx_node *node) {
  hd_value *x = move_channels(node, less_zero(node, node->inputs[0], hd_onnx_single(node, 2)), false);
  hd_value *total =
      hd_onnx_import_as(node, "Conv", HD_INPUTS(x, centred(node, 3, 5, 0), hd_onnx_input(node, 8)));
  hd_value *scale = joint_scale(node, hd_onnx_single(node, 1), along_axis(node, 4, &total->shape, 1, HD_F32));
  return move_channels(node, requantise(node, total, scale, single_coding(node, 6, HD_U8)), true);
}

static hd_value *integer_product(hd_onnx_node *node, int a, int a_zero, int b, int b_zero) {
  hd_value *left = centred_factor(node, a, a_zero, -2);
  return hd_onnx_matmul(node->layer, left, centred_factor(node, b, b_zero, -1));
}

static hd_value *import_matmul_integer(hd_onnx_node *node) {
  return integer_product(node, 0, 2, 1, 3);
}

static hd_value *import_qlinear_matmul(hd_onnx_node *node) {
  hd_value *scale = joint_scale(node, factor_parameter(node, 1, 0, -2), factor_parameter(node, 4, 3, -1));
  hd_value *total = integer_product(node, 0, 2, 3, 5);
  return requantise(node, total, scale, single_coding(node, 6, HD_U8));
}

static hd_value *import_matmul_to_float(hd_onnx_node *node) {
  hd_value *scale = joint_scale(node, factor_parameter(node, 2, 0, -2), factor_parameter(node, 3, 1, -1));
  hd_value *y = to_float(node->layer, integer_product(node, 0, 4, 1, 5), scale, hd_onnx_input(node, 6));
  return hd_layer_cast(node->layer, y, node->inputs[2]->type);
}

static hd_value *import_dynamic_matmul(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = as_scale(node, node->inputs[0]);
  coding c = byte_coding_of(layer, x);
  x = less_zero(node, quantise(layer, x, c), c.zero);
  hd_value *total = hd_onnx_matmul(layer, x, centred_factor(node, 1, 3, -1));
  return to_float(layer, total, joint_scale(node, c.scale, factor_parameter(node, 2, 1, -1)),
                  hd_onnx_input(node, 4));
}

// With no scale for the output, it is f32.
static hd_value *import_qgemm(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_onnx_ranked(node, 0, 2);
  hd_onnx_ranked(node, 3, 2);
  hd_value *a = less_zero(node, node->inputs[0], hd_onnx_single(node, 2)), *b = node->inputs[3];
  if (hd_onnx_integer(node, "transA", 0)) a = hd_layer_move_axis(layer, a, 1, 0);
  if (hd_onnx_integer(node, "transB", 0)) b = hd_layer_move_axis(layer, b, 1, 0);
  hd_value *total = hd_onnx_matmul(layer, a, less_zero(node, b, along_axis(node, 5, &b->shape, 1, b->type)));
  if (hd_onnx_input(node, 6))
    total = apply_binary(layer, "add", total, hd_layer_expand(layer, node->inputs[6], &total->shape));
  hd_value *scale = joint_scale(node, hd_layer_scalar(layer, HD_F32, hd_onnx_real(node, "alpha", 1)),
                                hd_onnx_single(node, 1));
  scale = joint_scale(node, scale, along_axis(node, 4, &b->shape, 1, HD_F32));
  if (!hd_onnx_input(node, 7)) return to_float(layer, total, scale, NULL);
  return requantise(node, total, scale, single_coding(node, 7, node->inputs[0]->type));
}

// ---- Weights packed into bytes ----

// Input `at` as `rows` rows of bytes, with `count` numbers taken from each.
static hd_value *unpack(hd_onnx_node *node, int at, int64_t rows, int64_t bits, int64_t count) {
  hd_layer *layer = node->layer;
  hd_value *x = node->inputs[at];
  if (x->type != HD_U8) hd_raise(node->cx, HD_UNSUPPORTED, "input '%s' must be u8", node->proto->input[at]);
  x = hd_layer_reshape(
      layer, x, &(hd_shape){2, {rows, hd_size_divide(node->cx, hd_shape_size(node->cx, &x->shape), rows)}});
  return hd_layer_apply(
      layer, "unpack_bits", HD_INPUTS(x),
      HD_ATTRIBUTES(hd_layer_integer(layer, "bits", bits), hd_layer_integer(layer, "count", count)));
}

static hd_value *import_matmul_bits(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = hd_onnx_floats_only(node, node->inputs[0]), *bias = hd_onnx_input(node, 5);
  int64_t inputs = hd_onnx_count(node, "K", 0), outputs = hd_onnx_count(node, "N", 0);
  int64_t bits = hd_onnx_count(node, "bits", 4), size = hd_onnx_count(node, "block_size", 0);
  if (8 % bits) hd_raise(node->cx, HD_UNSUPPORTED, "'bits' must divide 8");
  if (hd_onnx_input(node, 4)) hd_raise(node->cx, HD_UNSUPPORTED, "input 'g_idx' is not supported");
  hd_onnx_ignore(node, "accuracy_level"); // it only permits coarser arithmetic

  hd_shape blocks = {2, {outputs, (inputs + size - 1) / size}};
  hd_value *zero = hd_onnx_input(node, 3) ? unpack(node, 3, outputs, bits, blocks.dims[1])
                                          : hd_layer_filled(layer, HD_U8, &blocks, 1 << (bits - 1));
  hd_value *scale = hd_layer_reshape(layer, as_scale(node, node->inputs[2]), &blocks);
  coding c = {repeat_blocks(layer, scale, 1, size, inputs), repeat_blocks(layer, zero, 1, size, inputs)};
  hd_value *w = dequantise(layer, unpack(node, 1, outputs, bits, inputs), c, x->type);
  hd_value *y = hd_onnx_matmul(layer, x, hd_layer_move_axis(layer, w, 1, 0));
  return bias ? apply_binary(layer, "add", y, bias) : y;
}

// ---- By way of f32. The row's `op` is the standard operator. ----

// The tensor at `at`, which its scale and zero point follow.
static hd_value *real_input(hd_onnx_node *node, int at) {
  hd_value *x = hd_onnx_integers_only(node, node->inputs[at]);
  return dequantise(node->layer, x, single_coding(node, at + 1, x->type), HD_F32);
}

static hd_value *import_unary(hd_onnx_node *node) {
  hd_value *y =
      hd_onnx_import_as(node, node->row->op, HD_INPUTS(move_channels(node, real_input(node, 0), false)));
  return quantise(node->layer, move_channels(node, y, true), single_coding(node, 3, node->inputs[0]->type));
}

// The attribute `opset` says which Softmax it stands for.
static hd_value *import_softmax(hd_onnx_node *node) {
  hd_onnx_node dated = *node;
  dated.opset = (int)hd_onnx_count(node, "opset", 0);
  return import_unary(&dated);
}

static hd_value *import_binary(hd_onnx_node *node) {
  if (!hd_onnx_input(node, 3)) hd_raise(node->cx, HD_INVALID, "input 4 is missing");
  hd_value *a = real_input(node, 0), *b = real_input(node, 3);
  return quantise(node->layer, hd_onnx_import_as(node, node->row->op, HD_INPUTS(a, b)),
                  single_coding(node, 6, node->inputs[0]->type));
}

static hd_value *import_where(hd_onnx_node *node) {
  hd_value *a = real_input(node, 1), *b = real_input(node, 4);
  return quantise(node->layer, hd_onnx_import_as(node, "Where", HD_INPUTS(node->inputs[0], a, b)),
                  single_coding(node, 7, HD_U8));
}

static hd_value *import_concat(hd_onnx_node *node) {
  int count = node->input_count / 3;
  if (node->input_count % 3 != 2)
    hd_raise(node->cx, HD_INVALID, "each tensor needs a scale and a zero point");
  hd_value **parts = HD_ARRAY(node->cx, hd_value *, count + 1);
  for (int at = 0; at < count; at++) parts[at] = real_input(node, 2 + 3 * at);
  return quantise(node->layer, hd_onnx_import_as(node, "Concat", parts), single_coding(node, 0, HD_U8));
}

const hd_onnx_operator hd_onnx_quantise_operators[] = {
    {"ConvInteger", import_conv_integer, 2, 4, NULL},
    {"DequantizeLinear", import_dequantise, 2, 3, NULL},
    {"DynamicQuantizeLinear", import_dynamic_quantise, 1, 1, NULL},
    {"MatMulInteger", import_matmul_integer, 2, 4, NULL},
    {"QLinearConv", import_qlinear_conv, 8, 9, NULL},
    {"QLinearMatMul", import_qlinear_matmul, 8, 8, NULL},
    {"QuantizeLinear", import_quantise, 2, 3, NULL},
    {"com.microsoft.DequantizeLinear", import_dequantise, 2, 3, NULL},
    {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul, 3, 5, NULL},
    {"com.microsoft.MatMulIntegerToFloat", import_matmul_to_float, 4, 7, NULL},
    {"com.microsoft.MatMulNBits", import_matmul_bits, 3, 6, NULL},
    {"com.microsoft.QGemm", import_qgemm, 6, 9, NULL},
    {"com.microsoft.QLinearAdd", import_binary, 2, 8, "Add"},
    {"com.microsoft.QLinearAveragePool", import_unary, 2, 5, "AveragePool"},
    {"com.microsoft.QLinearConcat", import_concat, 5, HD_ONNX_ANY_COUNT, NULL},
    {"com.microsoft.QLinearConv", import_qlinear_conv, 8, 9, NULL},
    {"com.microsoft.QLinearGlobalAveragePool", import_unary, 2, 5, "GlobalAveragePool"},
    {"com.microsoft.QLinearLeakyRelu", import_unary, 2, 5, "LeakyRelu"},
    {"com.microsoft.QLinearMul", import_binary, 2, 8, "Mul"},
    {"com.microsoft.QLinearSigmoid", import_unary, 2, 5, "Sigmoid"},
    {"com.microsoft.QLinearSoftmax", import_softmax, 2, 5, "Softmax"},
    {"com.microsoft.QLinearWhere", import_where, 9, 9, NULL},
    {"com.microsoft.QuantizeLinear", import_quantise, 2, 3, NULL},
    {0},
};
