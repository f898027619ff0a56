// Layers that are a matrix of weights: inner products, embeddings and recurrences.
#include "compiler/import/caffe/node.h"

#include <string.h>

// x times the layer's next weights, which have a row for each output unless they are `transposed`.
static hd_value *multiply(hd_caffe_node *node, hd_value *x, int64_t outputs, bool transposed) {
  int64_t inputs = x->shape.dims[x->shape.rank - 1];
  hd_shape shape = {2, {transposed ? inputs : outputs, transposed ? outputs : inputs}};
  hd_value *weights = hd_caffe_weights(node, &shape, "weight_filler", hd_spread_for_sum(inputs));
  return hd_layer_apply(node->layer, "dense", HD_INPUTS(x, weights),
                        HD_ATTRIBUTES(hd_layer_integer(node->layer, "transposed", !transposed)));
}

static hd_value *add_bias(hd_caffe_node *node, hd_value *y) {
  if (!hd_caffe_integer(node->param, "bias_term", true)) return y;
  hd_value *bias = hd_caffe_bias(node, y->shape.dims[y->shape.rank - 1]);
  return hd_layer_apply(node->layer, "add", HD_INPUTS(y, bias), NULL);
}

// A bottom with its axes from `axis` on as one.
static hd_value *rows_of(hd_caffe_node *node, int at, int axis) {
  return hd_caffe_flatten(node, node->bottoms[at], axis, hd_caffe_shape(node, at, axis)->rank);
}

static hd_value *import_inner_product(hd_caffe_node *node) {
  hd_value *x = rows_of(node, 0, hd_caffe_axis(node, "axis", 1));
  return add_bias(node, multiply(node, x, hd_caffe_positive(node->param, "num_output", 0),
                                 hd_caffe_integer(node->param, "transpose", false)));
}

static hd_value *import_embed(hd_caffe_node *node) {
  hd_shape shape = {
      2, {hd_caffe_positive(node->param, "input_dim", 0), hd_caffe_positive(node->param, "num_output", 0)}};
  hd_value *table = hd_caffe_weights(node, &shape, "weight_filler", (hd_spread){-1, 1});
  hd_value *rows = hd_layer_cast(node->layer, node->bottoms[0], HD_I32);
  return add_bias(node, hd_layer_gather(node->layer, table, rows, 0));
}

static hd_value *import_parameter(hd_caffe_node *node) {
  hd_shape shape = hd_caffe_list(hd_caffe_part(node->param, "shape"), "dim");
  return hd_caffe_weights(node, &shape, NULL, HD_SPREAD_FACTOR);
}

// ---- Recurrences ----

// The bottoms are the sequences [T, N, ...], the marks of where they continue [T, N], perhaps a static input
// [N, ...], and with `expose_hidden` the first hidden values and cells.
static hd_value *import_recurrent(hd_caffe_node *node) {
  hd_layer *layer = node->layer;
  bool is_lstm = !strcmp(node->row->name, "LSTM");
  int states = is_lstm ? 2 : 1, exposed = hd_caffe_integer(node->param, "expose_hidden", false) ? states : 0;
  int statics = node->bottom_count - 2 - exposed;
  if (statics != 0 && statics != 1)
    hd_raise(node->cx, HD_INVALID, "it has %d bottoms, and takes %d or %d", node->bottom_count, 2 + exposed,
             3 + exposed);
  int64_t hidden = hd_caffe_positive(node->param, "num_output", 0), width = is_lstm ? 4 * hidden : hidden;
  hd_value *given = add_bias(node, multiply(node, rows_of(node, 0, 2), width, false));
  if (statics)
    given = hd_layer_apply(layer, "add", HD_INPUTS(given, multiply(node, rows_of(node, 2, 1), width, false)),
                           NULL);
  hd_value *weights =
      hd_caffe_weights(node, &(hd_shape){2, {width, hidden}}, "weight_filler", hd_spread_for_sum(6 * hidden));

  int64_t steps = given->shape.dims[0];
  hd_shape one = {3, {1, given->shape.dims[1], hidden}}, each = {3, {steps, one.dims[1], hidden}};
  hd_value *first = exposed
                        ? hd_layer_concat(layer, node->bottoms + 2 + statics, states, 0)
                        : hd_layer_filled(layer, HD_F32, &(hd_shape){3, {states, one.dims[1], hidden}}, 0);
  hd_value *all =
      hd_layer_apply(layer, node->row->op, HD_INPUTS(first, given, weights, node->bottoms[1]), NULL);
  hd_value *last = hd_layer_slice_axis(layer, all, 0, steps, 1, 1);
  for (int at = 0; at < exposed && at + 1 < node->top_count; at++)
    node->tops[at + 1] = hd_layer_reshape(layer, hd_layer_slice_axis(layer, last, 1, at, 1, 1), &one);
  hd_value *later = hd_layer_slice_axis(layer, all, 0, 1, 1, steps);
  hd_value *y = hd_layer_reshape(layer, hd_layer_slice_axis(layer, later, 1, 0, 1, 1), &each);
  if (is_lstm) return y;
  return hd_layer_apply(layer, "tanh", HD_INPUTS(add_bias(node, multiply(node, y, hidden, false))), NULL);
}

const hd_caffe_layer_type hd_caffe_product_layers[] = {
    {"Embed", import_embed, 1, 1, "embed_param", NULL, true},
    {"InnerProduct", import_inner_product, 1, 1, "inner_product_param", NULL, true},
    {"LSTM", import_recurrent, 2, 5, "recurrent_param", "marked_lstm_scan", true},
    {"Parameter", import_parameter, 0, 0, "parameter_param", NULL, true},
    {"RNN", import_recurrent, 2, 4, "recurrent_param", "marked_rnn_scan", true},
    {0},
};
