#include "compiler/import/flow.h"

hd_value *hd_layer_operand(hd_layer *layer, hd_value *value) {
  return hd_flow_operand(layer->cx, layer->graph, layer->name,
                         hd_layer_reshape(layer, value, &(hd_shape){0}));
}

static hd_value *assign_as(hd_layer *layer, hd_value *variable, const char *op, hd_value *value,
                           const hd_shape *shape) {
  hd_bindings attributes = {0};
  HD_PUSH(layer->cx, attributes, hd_layer_list(layer, "shape", shape));
  return hd_flow_assign(layer->cx, layer->graph, layer->name, variable,
                        hd_library_find(layer->graph->library, op), value, &attributes);
}

hd_value *hd_layer_assign_zeros(hd_layer *layer, hd_value *variable, hd_dtype type, const hd_shape *shape) {
  if (!hd_shape_elements(shape)) return variable ? variable : hd_layer_filled(layer, type, shape, 0);
  return assign_as(layer, variable, "expand", hd_layer_scalar(layer, type, 0), shape);
}

hd_value *hd_layer_assign(hd_layer *layer, hd_value *variable, hd_value *value, const hd_shape *shape) {
  if (!hd_shape_elements(&value->shape)) return hd_layer_assign_zeros(layer, variable, value->type, shape);
  if (!hd_shape_same(&value->shape, shape)) return assign_as(layer, variable, "restate_shape", value, shape);
  return hd_flow_assign(layer->cx, layer->graph, layer->name, variable, NULL, value, NULL);
}

static void assume_zero(hd_layer *layer, hd_value *value, const char *message) {
  hd_value *word = hd_flow_assign(layer->cx, layer->graph, layer->name, NULL, NULL, value, NULL);
  HD_PUSH(layer->cx, layer->graph->assumptions, (hd_assumption){word, message});
}

void hd_layer_assume(hd_layer *layer, hd_expr test_of_sizes, const char *message) {
  hd_context *cx = layer->cx;
  int64_t fails = hd_size_from(cx, hd_cast(cx, HD_INDEX, hd_unary(cx, HD_NOT, test_of_sizes)));
  assume_zero(layer, hd_layer_integers(layer, &(hd_shape){0}, &fails),
              hd_format(cx, HD_ASSUMES_SIZES " that in layer '%s', %s", layer->name, message));
}

void hd_layer_assume_room(hd_layer *layer, hd_value *needed, int64_t room, const char *unit) {
  hd_value *most = hd_layer_integers(layer, &(hd_shape){0}, &room);
  assume_zero(
      layer, hd_layer_cast(layer, hd_layer_apply(layer, "greater", HD_INPUTS(needed, most), NULL), HD_I64),
      hd_format(layer->cx, HD_ASSUMES_ROOM " %lld %s in layer '%s'", (long long)room, unit, layer->name));
}
