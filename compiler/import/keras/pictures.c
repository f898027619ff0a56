// Whether a model scales its pictures itself, and so takes values of 0 to 255. That shows in the first layer
// that does more to an input than move it: one that makes values much smaller, or shifts them far.
#include "compiler/import/keras/call.h"
#include "compiler/ir/scalar.h"

#include <math.h>
#include <string.h>

typedef enum { CHANGES, MOVES, SCALES_BYTES } effect;

// Of a number, or of nested lists of them.
static double largest_size(const json_t *value) {
  value = hd_keras_unwrap(value);
  double largest = fabs(json_number_value(value));
  for (size_t at = 0; at < json_array_size(value); at++)
    largest = fmax(largest, largest_size(json_array_get(value, at)));
  return largest;
}

// The mean of a Normalization is a setting, or its first weights.
static double largest_mean(const hd_keras_layer *layer) {
  double largest = largest_size(json_object_get(layer->config, "mean"));
  const hd_stored_tensor *mean = layer->weights.items;
  for (int64_t at = 0;
       layer->weights.count && hd_is_float(mean->type) && at < hd_shape_elements(&mean->shape); at++)
    largest = fmax(largest, fabs(hd_scalar_read(mean->type, mean->data, at).real));
  return largest;
}

// As in `x / 127.5` and `x - 103.9`, but not `x / 2`.
static bool is_arithmetic_on_bytes(const hd_keras_layer *layer, const hd_keras_node *node) {
  const double far = 32;
  const char *op = layer->row->op;
  if (!op || node->references.count != 1) return false;
  const json_t *written = hd_keras_second_argument(node);
  if (!written) written = json_object_get(json_object_get(layer->config, "constants"), "1");
  if (node->first_count == 0 && strcmp(op, "div") != 0) written = node->first;
  double size = largest_size(written);
  if (!strcmp(op, "mul")) return size > 0 && size < 1 / far;
  return (!strcmp(op, "div") || !strcmp(op, "add") || !strcmp(op, "sub")) && size > far;
}

static effect through_model(hd_context *cx, const hd_keras_network *network, int place);

// What a call does to its operand at `place`.
static effect through_layer(hd_context *cx, const hd_keras_layer *layer, const hd_keras_node *node,
                            int place) {
  if (layer->network) return through_model(cx, layer->network, place);
  if (!layer->row) return CHANGES;
  bool takes_bytes = false;
  if (!strcmp(layer->kind, "Rescaling")) { // Rescaling(2, -1) is for values of 0 to 1
    double scale = largest_size(json_object_get(layer->config, "scale"));
    double offset = largest_size(json_object_get(layer->config, "offset"));
    if (scale == 1 && offset == 0) return MOVES;
    takes_bytes = scale < 1 || offset > scale;
  } else if (!strcmp(layer->kind, "Normalization")) {
    takes_bytes = largest_mean(layer) > 1 && !hd_keras_is_true(json_object_get(layer->config, "invert"));
  } else if (!strcmp(layer->kind, "ops.Cast") || !strcmp(layer->kind, "tf.cast") ||
             (hd_keras_row_is_in(layer->row, hd_keras_shape_layers) &&
              strcmp(layer->kind, "Embedding") != 0)) {
    return MOVES;
  } else if (hd_keras_row_is_in(layer->row, hd_keras_arithmetic_layers)) {
    takes_bytes = is_arithmetic_on_bytes(layer, node);
  }
  return takes_bytes ? SCALES_BYTES : CHANGES;
}

// What the first call of the layer that takes a result of one of `movers` does to it.
static effect through_first_call(hd_context *cx, const hd_keras_layer *layer, const hd_map *movers) {
  HD_EACH (node, layer->nodes)
    for (int at = 0; at < node->references.count; at++)
      if (hd_map_get(movers, node->references.items[at].layer)) return through_layer(cx, layer, node, at);
  return CHANGES;
}

// What a model does to its input at `place`. Keras lists a layer after those that it takes results of.
static effect through_model(hd_context *cx, const hd_keras_network *network, int place) {
  if (network->is_sequential) {
    effect so_far = MOVES;
    for (int at = 0; so_far == MOVES && at < network->layers.count; at++)
      so_far = through_layer(cx, network->layers.items[at], network->layers.items[at]->nodes.items,
                             at ? 0 : place);
    return so_far;
  }
  if (place >= network->inputs.count) return CHANGES;
  hd_map movers = {0};
  hd_map_put(cx, &movers, network->inputs.items[place].layer, network);
  HD_EACH (layer, network->layers) {
    effect own = through_first_call(cx, *layer, &movers);
    if (own == SCALES_BYTES) return own;
    if (own == MOVES) hd_map_put(cx, &movers, *layer, network);
  }
  return hd_map_get(&movers, network->outputs.items[0].layer) ? MOVES : CHANGES;
}

void hd_keras_describe_pictures(hd_context *cx, hd_keras_model *model) {
  for (int at = 0; at < model->model.inputs.count; at++)
    if (through_model(cx, model->root->network, at) == SCALES_BYTES)
      model->model.inputs.items[at].pictures.scale = 1;
}
