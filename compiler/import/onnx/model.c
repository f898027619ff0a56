// Parsing an ONNX file, and its declarations.
#include "compiler/import/onnx/model.h"

#include "compiler/import/onnx/reader.h"
#include "compiler/import/onnx/user.h"

enum { GRAPH_FIELD = 7 };

static void declare_shape(hd_context *cx, const Hd__Onnx__ShapeProto *shape, hd_declaration *declared) {
  declared->has_shape = true;
  for (size_t axis = 0; axis < shape->n_dim; axis++) {
    const Hd__Onnx__DimensionProto *dimension = shape->dim[axis];
    bool is_fixed = dimension->has_dim_value && dimension->dim_value >= 0;
    hd_shape_append(cx, &declared->shape, is_fixed ? dimension->dim_value : -1);
    if (!is_fixed && *dimension->dim_param) declared->symbols[axis] = dimension->dim_param;
  }
}

// Tools that cut a model short often leave its new outputs without a type. The graph decides it anyway.
static hd_declaration declare(hd_context *cx, const Hd__Onnx__ValueInfoProto *info, bool is_input) {
  hd_subject_push(cx, hd_format(cx, "%s '%s'", is_input ? "input" : "output", info->name));
  hd_declaration declared = {.name = info->name, .type = HD_F32};
  const Hd__Onnx__TensorTypeProto *tensor = info->type ? info->type->tensor_type : NULL;
  if (!tensor && is_input)
    hd_raise(cx, HD_UNSUPPORTED, "it is not a tensor; sequences, maps and optional values are not supported");
  if (tensor && (is_input || tensor->elem_type)) declared.type = hd_onnx_type(cx, tensor->elem_type);
  if (tensor && tensor->shape) declare_shape(cx, tensor->shape, &declared);
  hd_subject_pop(cx);
  return declared;
}

static void read_declarations(hd_context *cx, hd_onnx_model *model, const hd_onnx_listed_scope *root) {
  const hd_onnx_graph_proto *graph = root->scope.proto;
  for (size_t at = 0; at < graph->n_input; at++) {
    const hd_onnx_variable *input = hd_map_get(&root->names.variables, graph->input[at]->name);
    if (!input->initialiser) HD_PUSH(cx, model->base.inputs, declare(cx, graph->input[at], true));
  }
  for (size_t at = 0; at < graph->n_output; at++)
    HD_PUSH(cx, model->base.outputs, declare(cx, graph->output[at], false));
  if (!graph->n_output) hd_raise(cx, HD_INVALID, "the model has no outputs");
}

hd_source_model *hd_onnx_parse(hd_context *cx, hd_model_source *source) {
  hd_bytes file = {(const uint8_t *)source->bytes, source->size};
  hd_byte_runs graphs = {0};
  const Hd__Onnx__ModelProto *proto =
      hd_wire_unpack(cx, &hd__onnx__model_proto__descriptor, "model", file, GRAPH_FIELD, &graphs);
  if (graphs.count != 1)
    hd_raise(cx, HD_INVALID, "the file is truncated or is not an ONNX model: it holds %d graphs",
             graphs.count);
  hd_onnx_model *model = HD_NEW(cx, hd_onnx_model);
  model->base.specialise = hd_onnx_specialise;
  hd_onnx_reader reader = {
      .cx = cx, .model = model, .proto = proto, .files = {.source = source, .read = {.by_text = true}}};
  hd_onnx_listed_scope *root = hd_onnx_list_nodes(&reader, graphs.items[0]);
  HD_EACH (listed, reader.all_steps) {
    const hd_onnx_step *step = &(*listed)->step;
    if (!step->row)
      HD_PUSH(cx, model->base.foreign_layers,
              (hd_foreign_layer){hd_onnx_full_type(cx, step->proto), step->name, true});
  }
  hd_onnx_order_steps(&reader, root);
  read_declarations(cx, model, root);
  return &model->base;
}
