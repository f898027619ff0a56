// Makes the graph of a Keras model for given inputs, from its outputs back.
#include "compiler/import/keras/call.h"
#include "compiler/lang/op_file.h"

#include <math.h>
#include <string.h>

// Nested models that call one another many times could otherwise take for ever.
enum { MOST_CALLS = 100000 };

typedef struct {
  hd_context *cx;
  const hd_keras_model *model;
  hd_graph *graph;
  int calls, depth;
  uint64_t seed;
} builder;

// ---- A user's own layers ----

// A function of Keras's is never replaced, since a user's op may well have the last part of its name.
static const hd_op *own_op(const hd_keras_call *call, const hd_keras_layer *layer) {
  if (layer->network || (layer->row && strchr(layer->kind, '.'))) return NULL;
  return hd_user_op(call->cx, call->layer->graph->library, layer->kind);
}

static hd_constant read_attribute(const hd_keras_call *call, const char *name, const json_t *value) {
  hd_context *cx = call->cx;
  if (json_is_string(value)) return hd_constant_word(cx, json_string_value(value));
  if (json_is_boolean(value)) return hd_constant_integer(cx, json_is_true(value));
  int count = json_is_array(value) ? (int)json_array_size(value) : 1;
  double *reals = HD_ARRAY(cx, double, count);
  int64_t *integers = HD_ARRAY(cx, int64_t, count);
  bool is_real = false;
  for (int at = 0; at < count; at++) {
    const json_t *item = json_is_array(value) ? json_array_get(value, (size_t)at) : value;
    if (!json_is_number(item))
      hd_raise(cx, HD_UNSUPPORTED, "'%s' is no number, list of numbers or string", name);
    reals[at] = json_number_value(item);
    is_real |= reals[at] != floor(reals[at]) || fabs(reals[at]) > 0x1p53;
    if (!is_real) integers[at] = (int64_t)reals[at];
  }
  hd_constant constant =
      is_real ? hd_constant_reals(cx, reals, count) : hd_constant_integers(cx, integers, count);
  constant.is_list = json_is_array(value);
  return constant;
}

// The op takes the layer's inputs in Keras's order and then its weights, and any of its settings by name.
static hd_keras_tensors apply_own_layer(hd_keras_call *call, const hd_op *op) {
  hd_context *cx = call->cx;
  hd_values inputs = {0};
  hd_bindings attributes = {0};
  HD_EACH (attribute, op->attributes) {
    const json_t *value = hd_keras_setting(call, (*attribute)->text);
    if (!value)
      value = hd_keras_member(hd_keras_setting(call, "arguments"), (*attribute)->text); // a Lambda's
    if (!strcmp((*attribute)->text, "training")) value = json_boolean(call->is_training);
    if (value)
      HD_PUSH(cx, attributes,
              (hd_binding){(*attribute)->text, read_attribute(call, (*attribute)->text, value)});
  }
  HD_EACH (operand, call->operands)
    HD_PUSH(cx, inputs, hd_keras_in_order(call, hd_keras_cast(call, *operand, HD_F32)));
  while (call->weights->count)
    HD_PUSH(cx, inputs, hd_keras_weights(call, "weights", &call->weights->items->shape, HD_SPREAD_OFFSET));
  while (call->model->model.has_random_weights && inputs.count < op->inputs.count) {
    hd_shape shape = hd_user_next_shape(cx, op, inputs, attributes);
    HD_PUSH(cx, inputs, hd_keras_weights(call, "weights", &shape, HD_SPREAD_FACTOR));
  }
  hd_values results = hd_user_layer_apply(call->layer, op, inputs, attributes, 1);
  hd_keras_tensors outputs = {0};
  HD_EACH (result, results) HD_PUSH(cx, outputs, hd_keras_plain(hd_layer_cast(call->layer, *result, HD_F32)));
  return outputs;
}

// ---- Layers and models ----

static hd_keras_tensors call_model(builder *b, const hd_keras_network *network, hd_keras_tensors inputs,
                                   bool is_training);

// Layers that move values or do arithmetic keep integers. The others compute in floats.
static hd_keras_tensor apply_built_in(hd_keras_call *call) {
  if (!hd_keras_row_is_in(call->row, hd_keras_shape_layers) &&
      !hd_keras_row_is_in(call->row, hd_keras_arithmetic_layers))
    HD_EACH (operand, call->operands) *operand = hd_keras_floats(call, *operand);
  hd_keras_tensor y = call->row->build(call);
  hd_keras_refuse_unread(call);
  return y;
}

// A model whose inputs are a list may be called with a dictionary, which has their names as its keys.
static hd_keras_tensors in_order_of_inputs(const hd_keras_call *call, const hd_keras_network *network) {
  hd_keras_tensors ordered = {0};
  HD_EACH (input, network->inputs)
    for (int at = 0; !input->key && at < call->node->first_count; at++) {
      const char *key = call->node->references.items[at].key;
      if (key && !strcmp(key, input->layer->name)) HD_PUSH(call->cx, ordered, call->inputs.items[at]);
    }
  return ordered.count && ordered.count == network->inputs.count ? ordered : call->inputs;
}

// `is_training` is the caller's mode.
static hd_keras_tensors call_layer(builder *b, const hd_keras_layer *layer, const hd_keras_node *node,
                                   hd_keras_tensors operands, int input_count, bool is_training) {
  hd_context *cx = b->cx;
  if (++b->calls > MOST_CALLS)
    hd_raise(cx, HD_UNSUPPORTED, "the model calls more than %d layers", MOST_CALLS);
  hd_subject_push(cx, hd_keras_subject(cx, layer));
  hd_stored_tensors weights = layer->weights;
  const char *digit = strpbrk(layer->kind, "123");
  hd_keras_call call = {cx,
                        &(hd_layer){cx, b->graph, layer->name},
                        b->model,
                        layer->row,
                        digit ? *digit - '0' : 0,
                        layer->config,
                        node,
                        {operands.items, input_count, 0},
                        operands,
                        &weights,
                        &b->seed,
                        &(hd_map){.by_text = true},
                        node->mode == HD_KERAS_AS_CALLER ? is_training : node->mode == HD_KERAS_TRAINING};
  const hd_op *op = own_op(&call, layer);
  HD_ASSERT(cx, layer->network || op || layer->row);
  if (!op && !strchr(layer->kind, '.') && operands.count > input_count)
    hd_raise(cx, HD_UNSUPPORTED, "a tensor beside its inputs, such as a mask, is not supported");
  hd_keras_tensors outputs = {0};
  if (layer->network)
    outputs = call_model(b, layer->network, in_order_of_inputs(&call, layer->network), call.is_training);
  else if (op)
    outputs = apply_own_layer(&call, op);
  else
    HD_PUSH(cx, outputs, apply_built_in(&call));
  if (weights.count && layer->row && layer->row->weights != HD_KERAS_IDLE_WEIGHTS &&
      layer->row->weights != HD_KERAS_MOMENTS)
    hd_raise(cx, HD_INVALID, "it takes %d arrays of weights, and the file has %d",
             layer->weights.count - weights.count, layer->weights.count);
  hd_subject_pop(cx);
  return outputs;
}

// `results` maps the nodes that this call of the model has reached, and its input layers, to their tensors. A
// node that is under way has none yet.
static hd_keras_tensor resolve(builder *b, hd_map *results, const hd_keras_reference *reference,
                               bool is_training) {
  hd_context *cx = b->cx;
  const hd_keras_layer *layer = reference->layer;
  const hd_keras_tensor *input = hd_map_get(results, layer);
  if (input) return *input;
  const hd_keras_node *node = hd_keras_node_of(reference);
  if (!node)
    hd_raise(cx, HD_INVALID, "%s is used, but is no input of the model and is not called",
             hd_keras_subject(cx, layer));
  hd_keras_tensors *outputs = hd_map_get(results, node);
  if (outputs && !outputs->count)
    hd_raise(cx, HD_INVALID, "%s depends on itself", hd_keras_subject(cx, layer));
  if (!outputs) {
    hd_keras_check_chain(cx, ++b->depth);
    hd_map_put(cx, results, node, outputs = HD_NEW(cx, hd_keras_tensors));
    hd_keras_tensors operands = {0};
    HD_EACH (operand, node->references) HD_PUSH(cx, operands, resolve(b, results, operand, is_training));
    *outputs = call_layer(b, layer, node, operands, node->first_count, is_training);
    b->depth--;
  }
  if (reference->result < 0 || reference->result >= outputs->count)
    hd_raise(cx, HD_INVALID, "%s has no result %lld", hd_keras_subject(cx, layer),
             (long long)reference->result);
  return outputs->items[reference->result];
}

static hd_keras_tensors call_model(builder *b, const hd_keras_network *network, hd_keras_tensors inputs,
                                   bool is_training) {
  if (network->is_sequential) {
    HD_EACH (layer, network->layers)
      inputs = call_layer(b, *layer, (*layer)->nodes.items, inputs, inputs.count, is_training);
    return inputs;
  }
  if (inputs.count != network->inputs.count)
    hd_raise(b->cx, HD_INVALID, "it has %d inputs, and is given %d", network->inputs.count, inputs.count);
  hd_map results = {0};
  hd_keras_tensors outputs = {0};
  for (int at = 0; at < inputs.count; at++) { // an input layer casts to its type
    const hd_keras_layer *layer = network->inputs.items[at].layer;
    hd_keras_tensors given = {&inputs.items[at], 1, 1};
    hd_map_put(b->cx, &results, layer, call_layer(b, layer, &(hd_keras_node){0}, given, 1, false).items);
  }
  HD_EACH (output, network->outputs) HD_PUSH(b->cx, outputs, resolve(b, &results, output, is_training));
  return outputs;
}

hd_graph *hd_keras_build(hd_context *cx, const hd_source_model *model, const hd_library *library,
                         hd_given_input *inputs) {
  builder b = {.cx = cx, .model = (const hd_keras_model *)model, .graph = hd_graph_create(cx, library)};
  hd_keras_tensors tensors = {0};
  for (int at = 0; at < model->inputs.count; at++) {
    hd_layer layer = {cx, b.graph, model->inputs.items[at].name};
    hd_shape_check(cx, &inputs[at].shape);
    hd_value *input = hd_graph_input(cx, b.graph, layer.name, inputs[at].type, &inputs[at].shape);
    HD_PUSH(cx, tensors,
            hd_keras_cast(&(hd_keras_call){.cx = cx, .layer = &layer}, hd_keras_plain(input), input->type));
  }
  tensors = call_model(&b, b.model->root->network, tensors, false);
  if (tensors.count != model->outputs.count)
    hd_raise(cx, HD_UNSUPPORTED, "the last layer gives %d tensors, and the model has %d", tensors.count,
             model->outputs.count);
  for (int at = 0; at < tensors.count; at++) {
    hd_layer layer = {cx, b.graph, model->outputs.items[at].name};
    hd_value *output = hd_keras_in_order(&(hd_keras_call){.cx = cx, .layer = &layer}, tensors.items[at]);
    hd_graph_output(cx, b.graph, layer.name, hd_layer_cast(&layer, output, HD_F32));
  }
  return b.graph;
}
