#include "compiler/import/onnx/node.h"

#include "compiler/base/text.h"
#include "compiler/graph/formulas.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/ir/scalar.h"

#include <string.h>
#include <strings.h>

typedef Hd__Onnx__AttributeProto attribute_proto;

// ---- Inputs ----

hd_value *hd_onnx_input(const hd_onnx_node *node, int at) {
  return at < node->input_count ? node->inputs[at] : NULL;
}

const hd_shape *hd_onnx_shape(hd_onnx_node *node, int at, int least_rank) {
  const hd_shape *shape = &node->inputs[at]->shape;
  if (shape->rank < least_rank)
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, and needs a rank of at least %d",
             node->proto->input[at], hd_shape_text(node->cx, shape), least_rank);
  return shape;
}

const hd_shape *hd_onnx_ranked(hd_onnx_node *node, int at, int rank) {
  const hd_shape *shape = &node->inputs[at]->shape;
  if (shape->rank != rank)
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, and needs a rank of %d", node->proto->input[at],
             hd_shape_text(node->cx, shape), rank);
  return shape;
}

hd_value *hd_onnx_shaped(hd_onnx_node *node, int at, const hd_shape *shape, hd_dtype type, double fallback) {
  hd_value *value = hd_onnx_input(node, at);
  if (!value) return hd_layer_filled(node->layer, type, shape, fallback);
  if (!hd_shape_require_same(node->cx, &value->shape, shape))
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, and must be %s", node->proto->input[at],
             hd_shape_text(node->cx, &value->shape), hd_shape_text(node->cx, shape));
  return hd_layer_cast(node->layer, value, type);
}

static hd_value *one_element(hd_onnx_node *node, int at) {
  hd_value *value = node->inputs[at];
  hd_shape ones = hd_shape_filled(value->shape.rank, 1);
  if (!hd_shape_require_same(node->cx, &value->shape, &ones))
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, and must be a single value", node->proto->input[at],
             hd_shape_text(node->cx, &value->shape));
  return value;
}

hd_value *hd_onnx_single(hd_onnx_node *node, int at) {
  return hd_layer_reshape(node->layer, one_element(node, at), &(hd_shape){0});
}

hd_value *hd_onnx_floats_only(hd_onnx_node *node, hd_value *value) {
  if (hd_is_float(value->type)) return value;
  hd_raise(node->cx, HD_UNSUPPORTED, "it takes floats, and is given %s", hd_dtype_name(value->type));
}

hd_value *hd_onnx_integers_only(hd_onnx_node *node, hd_value *value) {
  if (!hd_is_float(value->type) && value->type != HD_BOOL) return value;
  hd_raise(node->cx, HD_INVALID, "it is given %s where it takes integers", hd_dtype_name(value->type));
}

int hd_onnx_axis(hd_onnx_node *node, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    hd_raise(node->cx, HD_INVALID, "axis %lld is out of range for a tensor of rank %d", (long long)axis,
             rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

hd_shape hd_onnx_axes(hd_onnx_node *node, hd_constant axes, int rank) {
  hd_shape result = {0};
  bool is_listed[HD_MAX_RANK] = {0};
  for (int at = 0; at < axes.count; at++) {
    int axis = hd_onnx_axis(node, axes.integers[at], rank);
    if (is_listed[axis]) hd_raise(node->cx, HD_INVALID, "axis %d is listed twice", axis);
    is_listed[axis] = true;
    hd_shape_append(node->cx, &result, axis);
  }
  return result;
}

// ---- Inputs whose values are needed now ----

// An input's elements as i64 or f64.
static hd_constant known_list(hd_onnx_node *node, int at, hd_dtype as) {
  enum { LONGEST_LIST = 1 << 20 };
  hd_value *value = hd_onnx_input(node, at);
  int64_t count = value ? hd_shape_elements(&value->shape) : 0;
  if (value)
    hd_need_fixed_sizes(node->cx, value->shape.dims, value->shape.rank,
                        "a list of settings is as long as a size");
  if (count > LONGEST_LIST)
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, where a short list is expected", node->proto->input[at],
             hd_shape_text(node->cx, &value->shape));
  const void *data = count ? hd_known_data(node->cx, node->known, value) : NULL;
  void *list = hd_alloc(node->cx, (size_t)count, hd_dtype_size(as));
  for (int64_t i = 0; i < count; i++)
    hd_scalar_write(as, list, i, hd_scalar_cast(as, value->type, hd_scalar_read(value->type, data, i)));
  return as == HD_I64 ? hd_constant_integers(node->cx, list, (int)count)
                      : hd_constant_reals(node->cx, list, (int)count);
}

hd_constant hd_onnx_known_integers(hd_onnx_node *node, int at) {
  return known_list(node, at, HD_I64);
}

int64_t hd_onnx_formula_size(hd_onnx_node *node, hd_expr formula) {
  int64_t size;
  if (hd_formula_size(node->cx, hd_is_float(formula->type) ? hd_cast(node->cx, HD_I64, formula) : formula,
                      &size))
    return size;
  hd_pin_sizes_in(node->cx, formula, "a size is computed in a way that a plan cannot follow");
}

hd_constant hd_onnx_known_sizes(hd_onnx_node *node, int at) {
  const hd_value *value = hd_onnx_input(node, at);
  if (!value || !value->formulas) return hd_onnx_known_integers(node, at);
  int count = (int)hd_value_capacity(value);
  int64_t *sizes = HD_ARRAY(node->cx, int64_t, count);
  for (int i = 0; i < count; i++) sizes[i] = hd_onnx_formula_size(node, value->formulas[i]);
  return hd_constant_integers(node->cx, sizes, count);
}

hd_constant hd_onnx_known_reals(hd_onnx_node *node, int at) {
  return known_list(node, at, HD_F64);
}

hd_constant hd_onnx_known_scalar(hd_onnx_node *node, int at) {
  hd_constant scalar = known_list(node, at, hd_is_float(one_element(node, at)->type) ? HD_F64 : HD_I64);
  scalar.is_list = false;
  return scalar;
}

int64_t hd_onnx_known_integer(hd_onnx_node *node, int at, int64_t fallback) {
  if (!hd_onnx_input(node, at)) return fallback;
  one_element(node, at);
  return hd_onnx_known_integers(node, at).integers[0];
}

int64_t hd_onnx_known_size(hd_onnx_node *node, int at, int64_t fallback) {
  if (!hd_onnx_input(node, at)) return fallback;
  one_element(node, at);
  return hd_onnx_known_sizes(node, at).integers[0];
}

hd_expr hd_onnx_known_formula(hd_onnx_node *node, int at, int element) {
  const hd_value *value = node->inputs[at];
  if (value->formulas) return value->formulas[element];
  return hd_is_float(value->type)
             ? hd_real(node->cx, value->type, hd_onnx_known_reals(node, at).reals[element])
             : hd_integer(node->cx, value->type, hd_onnx_known_integers(node, at).integers[element]);
}

hd_constant hd_onnx_moved_sizes(hd_onnx_node *node, const char *attribute, int input, int since_opset) {
  return node->opset >= since_opset ? hd_onnx_known_sizes(node, input)
                                    : hd_onnx_moved_integers(node, attribute, input, since_opset);
}

hd_constant hd_onnx_moved_integers(hd_onnx_node *node, const char *attribute, int input, int since_opset) {
  if (node->opset >= since_opset) return hd_onnx_known_integers(node, input);
  if (hd_onnx_input(node, input))
    hd_raise(node->cx, HD_INVALID, "'%s' is an attribute, not an input, before opset %d", attribute,
             since_opset);
  return hd_onnx_integers(node, attribute);
}

hd_shape hd_onnx_to_shape(hd_onnx_node *node, hd_constant list) {
  hd_shape shape = {0};
  for (int at = 0; at < list.count; at++) hd_shape_append(node->cx, &shape, list.integers[at]);
  return shape;
}

// ---- Attributes ----

// The numbers are those of AttributeProto.AttributeType.
typedef enum {
  REAL = 1,
  INTEGER = 2,
  STRING = 3,
  TENSOR = 4,
  REALS = 6,
  INTEGERS = 7,
  STRINGS = 8
} attribute_type;

static const char *const attribute_type_names[] = {
    [REAL] = "a float",
    [INTEGER] = "an integer",
    [STRING] = "a string",
    [TENSOR] = "a tensor",
    [REALS] = "a list of floats",
    [INTEGERS] = "a list of integers",
    [STRINGS] = "a list of strings",
};

static int place_of(const hd_onnx_node *node, const char *name) {
  for (size_t at = 0; at < node->proto->n_attribute; at++)
    if (!strcmp(node->proto->attribute[at]->name, name)) return (int)at;
  return -1;
}

static const attribute_proto *read_attribute(hd_onnx_node *node, const char *name, attribute_type type) {
  int at = place_of(node, name);
  if (at < 0) return NULL;
  node->is_read[at] = true;
  const attribute_proto *attribute = node->proto->attribute[at];
  if (attribute->type != (int32_t)type)
    hd_raise(node->cx, HD_INVALID, "attribute '%s' must be %s", name, attribute_type_names[type]);
  return attribute;
}

bool hd_onnx_has(const hd_onnx_node *node, const char *name) {
  return place_of(node, name) >= 0;
}

void hd_onnx_need(hd_onnx_node *node, const char *name) {
  if (!hd_onnx_has(node, name)) hd_raise(node->cx, HD_INVALID, "attribute '%s' is missing", name);
}

void hd_onnx_ignore(hd_onnx_node *node, const char *name) {
  if (hd_onnx_has(node, name)) node->is_read[place_of(node, name)] = true;
}

int64_t hd_onnx_integer(hd_onnx_node *node, const char *name, int64_t fallback) {
  const attribute_proto *attribute = read_attribute(node, name, INTEGER);
  return attribute ? attribute->i : fallback;
}

double hd_onnx_real(hd_onnx_node *node, const char *name, double fallback) {
  const attribute_proto *attribute = read_attribute(node, name, REAL);
  return attribute ? attribute->f : fallback;
}

hd_constant hd_onnx_integers(hd_onnx_node *node, const char *name) {
  const attribute_proto *attribute = read_attribute(node, name, INTEGERS);
  return hd_constant_integers(node->cx, attribute ? attribute->ints : NULL,
                              attribute ? (int)attribute->n_ints : 0);
}

hd_constant hd_onnx_reals(hd_onnx_node *node, const char *name) {
  const attribute_proto *attribute = read_attribute(node, name, REALS);
  int count = attribute ? (int)attribute->n_floats : 0;
  double *values = HD_ARRAY(node->cx, double, count);
  for (int at = 0; at < count; at++) values[at] = attribute->floats[at];
  return hd_constant_reals(node->cx, values, count);
}

hd_value *hd_onnx_tensor_attribute(hd_onnx_node *node, const char *name) {
  const attribute_proto *attribute = read_attribute(node, name, TENSOR);
  if (!attribute) return NULL;
  const hd_onnx_tensor *tensor = hd_map_get(node->tensors, attribute);
  if (!tensor) hd_raise(node->cx, HD_INVALID, "attribute '%s' holds no tensor", name);
  if (tensor->narrow) hd_onnx_type(node->cx, tensor->narrow->code); // which refuses it by name
  return hd_value_constant(node->cx, tensor->type, &tensor->shape, tensor->data);
}

const char *hd_onnx_string(hd_onnx_node *node, const char *name) {
  const attribute_proto *attribute = read_attribute(node, name, STRING);
  return attribute ? attribute->s : "";
}

static int find_choice(hd_onnx_node *node, const char *name, const char *word, const char *const *choices,
                       int (*compare)(const char *, const char *)) {
  hd_text all = {.cx = node->cx};
  for (int at = 0; choices[at]; at++) {
    if (!compare(choices[at], word)) return at;
    hd_text_item(&all, choices[at]);
  }
  hd_raise(node->cx, HD_UNSUPPORTED, "%s '%s' is not supported; the choices are %s", name, word,
           hd_text_string(&all));
}

int hd_onnx_choice(hd_onnx_node *node, const char *name, const char *const *choices) {
  const char *word = hd_onnx_string(node, name);
  return *word ? find_choice(node, name, word, choices, strcmp) : 0;
}

hd_constant hd_onnx_choices(hd_onnx_node *node, const char *name, const char *const *choices) {
  const attribute_proto *attribute = read_attribute(node, name, STRINGS);
  int count = attribute ? (int)attribute->n_strings : 0;
  int64_t *places = HD_ARRAY(node->cx, int64_t, count);
  for (int at = 0; at < count; at++)
    places[at] = find_choice(node, name, attribute->strings[at], choices, strcasecmp);
  return hd_constant_integers(node->cx, places, count);
}

int64_t hd_onnx_bounded(hd_onnx_node *node, const char *name, int64_t value) {
  const int64_t limit = INT64_C(1) << 22; // times any extent, it still fits 63 bits
  if (!hd_require_at_most(node->cx, -limit, value) || !hd_require_at_most(node->cx, value, limit))
    hd_raise(node->cx, HD_UNSUPPORTED, "'%s' holds %s; the limit is %lld", name,
             hd_size_text(node->cx, value), (long long)limit);
  return value;
}

int64_t hd_onnx_count(hd_onnx_node *node, const char *name, int64_t fallback) {
  if (!fallback) hd_onnx_need(node, name);
  int64_t count = hd_onnx_bounded(node, name, hd_onnx_integer(node, name, fallback));
  if (count < 1) hd_raise(node->cx, HD_INVALID, "'%s' must be positive", name);
  return count;
}

hd_dtype hd_onnx_type_attribute(hd_onnx_node *node, const char *name, hd_dtype fallback) {
  int64_t code = hd_onnx_integer(node, name, 0);
  return code ? hd_onnx_type(node->cx, code) : fallback;
}

// ---- Outputs ----

bool hd_onnx_wants(const hd_onnx_node *node, int at) {
  return at < node->output_count && *node->proto->output[at];
}

// ---- One operator in terms of another ----

hd_value *hd_onnx_import_as(const hd_onnx_node *node, const char *type, hd_value *const *inputs) {
  hd_onnx_node other = *node;
  other.row = hd_onnx_find_operator("", type);
  for (other.input_count = 0; inputs[other.input_count];) other.input_count++;
  other.inputs = HD_COPY(node->cx, hd_value *, inputs, other.input_count + 1);
  other.output_count = 1;
  return other.row->import(&other);
}
