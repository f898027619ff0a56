// A node that a user's op defines.
#include "compiler/import/onnx/user.h"

#include "compiler/import/onnx/operators.h"
#include "compiler/import/user_layer.h"
#include "compiler/lang/op_file.h"

typedef Hd__Onnx__AttributeProto attribute_proto;

// The numbers are those of AttributeProto.AttributeType.
enum { REAL = 1, INTEGER = 2, STRING = 3, TENSOR = 4, REALS = 6, INTEGERS = 7 };

static hd_constant read_attribute(hd_onnx_node *node, const attribute_proto *attribute) {
  switch (attribute->type) {
  case REAL: return hd_constant_real(node->cx, attribute->f);
  case INTEGER: return hd_constant_integer(node->cx, attribute->i);
  case STRING: return hd_constant_word(node->cx, attribute->s);
  case REALS: return hd_onnx_reals(node, attribute->name);
  case INTEGERS: return hd_onnx_integers(node, attribute->name);
  default:
    hd_raise(node->cx, HD_UNSUPPORTED,
             "attribute '%s' must be a number, a list of numbers, a string, or a tensor that the op takes by "
             "that name",
             attribute->name);
  }
}

// An attribute that holds a tensor goes to the parameter of its name, and the inputs go to the others in
// order.
static hd_values gather_tensors(hd_onnx_node *node, const hd_op *op) {
  hd_values tensors = {0};
  int taken = 0;
  HD_EACH (parameter, op->inputs) {
    if (hd_onnx_has(node, parameter->name))
      HD_PUSH(node->cx, tensors, hd_onnx_tensor_attribute(node, parameter->name));
    else if (taken < node->input_count)
      HD_PUSH(node->cx, tensors, node->inputs[taken++]);
  }
  while (taken < node->input_count) HD_PUSH(node->cx, tensors, node->inputs[taken++]);
  return tensors;
}

static hd_value *import_user_node(hd_onnx_node *node) {
  const hd_op *op =
      hd_user_op(node->cx, node->layer->graph->library, hd_onnx_full_type(node->cx, node->proto));
  hd_values tensors = gather_tensors(node, op);
  hd_bindings attributes = {0};
  for (size_t at = 0; at < node->proto->n_attribute; at++) {
    const attribute_proto *attribute = node->proto->attribute[at];
    if (node->is_read[at]) continue;
    HD_PUSH(node->cx, attributes, (hd_binding){attribute->name, read_attribute(node, attribute)});
    node->is_read[at] = true;
  }
  hd_values results = hd_user_layer_apply(node->layer, op, tensors, attributes, 1);
  for (int at = 0; at < node->output_count && at < results.count; at++) node->outputs[at] = results.items[at];
  return results.items[0];
}

const char *hd_onnx_full_type(hd_context *cx, const hd_onnx_node_proto *proto) {
  return hd_onnx_is_standard_domain(proto->domain) ? proto->op_type
                                                   : hd_format(cx, "%s.%s", proto->domain, proto->op_type);
}

const hd_onnx_operator *hd_onnx_user_operator(hd_context *cx, const hd_library *library,
                                              const hd_onnx_node_proto *proto) {
  static const hd_onnx_operator row = {
      .name = "", .import = import_user_node, .most_inputs = HD_ONNX_ANY_COUNT};
  return hd_user_op(cx, library, hd_onnx_full_type(cx, proto)) ? &row : NULL;
}
