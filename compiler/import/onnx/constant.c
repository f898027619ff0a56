// Operators whose results are known at compile time. Shape arithmetic starts from these, and so folds away.
#include "compiler/import/onnx/node.h"

#include <math.h>

static hd_value *integer_vector(hd_onnx_node *node, const int64_t *values, int count) {
  return hd_layer_integers(node->layer, &(hd_shape){1, {count}}, values);
}

static hd_value *import_constant(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  if (node->proto->n_attribute != 1) hd_raise(node->cx, HD_INVALID, "it must have exactly one attribute");
  if (hd_onnx_has(node, "value")) return hd_onnx_tensor_attribute(node, "value");
  if (hd_onnx_has(node, "value_float"))
    return hd_layer_scalar(layer, HD_F32, hd_onnx_real(node, "value_float", 0));
  if (hd_onnx_has(node, "value_int"))
    return hd_layer_integers(layer, &(hd_shape){0}, &(int64_t){hd_onnx_integer(node, "value_int", 0)});
  if (hd_onnx_has(node, "value_ints")) {
    hd_constant list = hd_onnx_integers(node, "value_ints");
    return integer_vector(node, list.integers, list.count);
  }
  if (hd_onnx_has(node, "value_floats")) {
    hd_constant list = hd_onnx_reals(node, "value_floats");
    return hd_layer_cast(layer, hd_value_constant(node->cx, HD_F64, &(hd_shape){1, {list.count}}, list.reals),
                         HD_F32);
  }
  hd_raise(node->cx, HD_UNSUPPORTED, "attribute '%s' is not supported", node->proto->attribute[0]->name);
}

static hd_value *import_constant_of_shape(hd_onnx_node *node) {
  hd_shape shape = hd_onnx_to_shape(node, hd_onnx_known_sizes(node, 0));
  hd_value *value = hd_onnx_tensor_attribute(node, "value");
  if (!value) return hd_layer_filled(node->layer, HD_F32, &shape, 0);
  return hd_layer_expand(node->layer, hd_layer_reshape(node->layer, value, &(hd_shape){0}), &shape);
}

static int clamp_axis(int64_t axis, int rank) {
  if (axis < 0) axis += rank;
  return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

static hd_value *import_shape(hd_onnx_node *node) {
  const hd_shape *shape = &node->inputs[0]->shape;
  hd_shape part = hd_shape_part(shape, clamp_axis(hd_onnx_integer(node, "start", 0), shape->rank),
                                clamp_axis(hd_onnx_integer(node, "end", shape->rank), shape->rank));
  return integer_vector(node, part.dims, part.rank);
}

static hd_value *import_size(hd_onnx_node *node) {
  return hd_layer_integers(node->layer, &(hd_shape){0},
                           &(int64_t){hd_shape_size(node->cx, &node->inputs[0]->shape)});
}

// limit - start. Integers are subtracted as such, since a double cannot tell large neighbours apart.
static double range_length(hd_constant start, hd_constant limit) {
  if (start.kind == HD_REALS) return limit.reals[0] - start.reals[0];
  int64_t length;
  if (!__builtin_sub_overflow(limit.integers[0], start.integers[0], &length)) return (double)length;
  return (double)limit.integers[0] - (double)start.integers[0];
}

static int64_t fixed_range_count(hd_onnx_node *node) {
  hd_constant delta = hd_onnx_known_scalar(node, 2);
  double length = range_length(hd_onnx_known_scalar(node, 0), hd_onnx_known_scalar(node, 1));
  double count = ceil(length / (delta.kind == HD_REALS ? delta.reals[0] : (double)delta.integers[0]));
  if (!isfinite(count) || count > (double)HD_MAX_ELEMENTS)
    hd_raise(node->cx, HD_INVALID, "a step of %s makes the range endless or too long",
             hd_constant_print(node->cx, delta));
  return count > 0 ? (int64_t)count : 0;
}

static int64_t live_range_count(hd_onnx_node *node) {
  hd_context *cx = node->cx;
  hd_expr parts[3];
  for (int at = 0; at < 3; at++) {
    hd_onnx_single(node, at);
    parts[at] = hd_cast(cx, HD_F64, hd_onnx_known_formula(node, at, 0));
  }
  hd_expr count = hd_unary(cx, HD_CEIL, hd_binary(cx, HD_DIV, hd_sub(cx, parts[1], parts[0]), parts[2]));
  return hd_size_max(cx, hd_onnx_formula_size(node, count), 0);
}

static hd_value *import_range(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *start = node->inputs[0], *step = node->inputs[2];
  if (start->type != node->inputs[1]->type || start->type != step->type)
    hd_raise(node->cx, HD_INVALID, "its inputs must have one type");
  hd_onnx_ignore(node, "stash_type"); // no sum is accumulated, and halves are computed in f32
  bool is_live = start->formulas || node->inputs[1]->formulas || step->formulas;
  int64_t count = is_live ? live_range_count(node) : fixed_range_count(node);
  hd_shape scalar = {0};
  return hd_layer_apply(
      layer, "ramp",
      HD_INPUTS(hd_layer_reshape(layer, start, &scalar), hd_layer_reshape(layer, step, &scalar)),
      HD_ATTRIBUTES(hd_layer_integer(layer, "count", count)));
}

const hd_onnx_operator hd_onnx_constant_operators[] = {
    {"Constant", import_constant, 0, 0, NULL}, {"ConstantOfShape", import_constant_of_shape, 1, 1, NULL},
    {"Range", import_range, 3, 3, NULL},       {"Shape", import_shape, 1, 1, NULL},
    {"Size", import_size, 1, 1, NULL},         {0},
};
