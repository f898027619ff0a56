// Attention, as the products and the softmax that exporters write out, so that the same schedules serve both.
#include "compiler/import/onnx/node.h"

#include <math.h>

// ---- Heads. Tensors here are [batch, heads, tokens, features]. ----

// Of an input's axes, only the batch and the tokens may vary. Rank 3 has its heads packed.
static void fix_heads_and_features(hd_onnx_node *node, int at) {
  const hd_shape *shape = &node->inputs[at]->shape;
  const char *cause = "attention takes fixed numbers of heads and features";
  if (shape->rank == 4) hd_fixed_size(node->cx, shape->dims[1], cause);
  if (shape->rank) hd_fixed_size(node->cx, shape->dims[shape->rank - 1], cause);
}

static hd_value *unpack_heads(hd_onnx_node *node, int at, int64_t heads) {
  const hd_shape *shape = hd_onnx_ranked(node, at, 3);
  fix_heads_and_features(node, at);
  if (shape->dims[2] % heads)
    hd_raise(node->cx, HD_INVALID, "input '%s' is %s, which does not divide into %lld heads",
             node->proto->input[at], hd_shape_text(node->cx, shape), (long long)heads);
  hd_shape split = {4, {shape->dims[0], shape->dims[1], heads, shape->dims[2] / heads}};
  return hd_layer_move_axis(
      node->layer, hd_layer_reshape(node->layer, hd_onnx_floats_only(node, node->inputs[at]), &split), 2, 1);
}

static hd_value *pack_heads(hd_layer *layer, hd_value *x) {
  const int64_t *dims = x->shape.dims;
  return hd_layer_reshape(layer, hd_layer_move_axis(layer, x, 1, 2),
                          &(hd_shape){3, {dims[0], dims[2], dims[1] * dims[3]}});
}

// An input of three axes has its heads packed, as many as `attribute` says.
static hd_value *read_heads(hd_onnx_node *node, int at, const char *attribute) {
  hd_onnx_ignore(node, attribute);
  fix_heads_and_features(node, at);
  if (node->inputs[at]->shape.rank == 4) return hd_onnx_floats_only(node, node->inputs[at]);
  return unpack_heads(node, at, hd_onnx_count(node, attribute, 0));
}

// Neighbouring heads share one of x's.
static hd_value *share_heads(hd_layer *layer, hd_value *x, int64_t heads) {
  int64_t own = x->shape.dims[1];
  if (own == heads) return x;
  if (!own || heads % own)
    hd_raise(layer->cx, HD_INVALID, "%lld heads cannot share %lld", (long long)heads, (long long)own);
  return hd_layer_apply(
      layer, "upsample", HD_INPUTS(x),
      HD_ATTRIBUTES(hd_layer_list(layer, "factor", &(hd_shape){4, {1, heads / own, 1, 1}})));
}

static hd_value *scaled(hd_layer *layer, hd_value *x, double factor) {
  return hd_layer_apply(layer, "mul",
                        HD_INPUTS(x, hd_layer_scalar(layer, hd_arithmetic_type(x->type), factor)), NULL);
}

// ---- Attention ----

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { PRODUCT, CAPPED, BIASED, WEIGHTS, STAGE_COUNT }; // what the fourth output can be

// Keys or values, after those of the past. They are also an output.
static hd_value *read_with_past(hd_onnx_node *node, int at, int past) {
  hd_value *x = read_heads(node, at, "kv_num_heads");
  if (hd_onnx_input(node, past)) {
    hd_onnx_ranked(node, past, 4);
    fix_heads_and_features(node, past);
    x = hd_layer_concat(node->layer, HD_INPUTS(node->inputs[past], x), 2, 2);
  }
  if (hd_onnx_wants(node, at)) node->outputs[at] = x;
  return x;
}

// A short mask hides the keys beyond it.
static hd_value *mask_bias(hd_onnx_node *node, const hd_value *scores) {
  hd_layer *layer = node->layer;
  hd_value *mask = hd_onnx_input(node, MASK);
  if (!mask) return NULL;
  hd_dtype type = hd_arithmetic_type(scores->type);
  if (mask->type == HD_BOOL)
    mask = hd_layer_apply(layer, "attention_bias", HD_INPUTS(mask),
                          HD_ATTRIBUTES(hd_layer_word(layer, "to", hd_dtype_name(type))));
  mask = hd_layer_cast(layer, mask, type);
  int last = hd_onnx_shape(node, MASK, 1)->rank - 1;
  hd_shape after = hd_shape_filled(last + 1, 0);
  after.dims[last] = hd_size_subtract(node->cx, scores->shape.dims[3], mask->shape.dims[last]);
  if (after.dims[last] && hd_require_at_most(node->cx, mask->shape.dims[last], scores->shape.dims[3]))
    mask = hd_layer_apply(
        layer, "pad", HD_INPUTS(mask),
        HD_ATTRIBUTES(hd_layer_list(layer, "after", &after), hd_layer_real(layer, "value", -INFINITY)));
  hd_shape joint = hd_shape_broadcast(node->cx, &scores->shape, &mask->shape);
  if (!hd_shape_require_same(node->cx, &joint, &scores->shape))
    hd_raise(node->cx, HD_INVALID, "the mask %s is larger than the scores %s",
             hd_shape_text(node->cx, &mask->shape), hd_shape_text(node->cx, &scores->shape));
  return mask;
}

static int64_t read_reach(hd_onnx_node *node, const char *name) {
  int64_t reach = hd_onnx_integer(node, name, -1);
  return reach > HD_MAX_ELEMENTS ? -1 : reach;
}

// What causality, a window and padding hide. NULL if there are none.
static hd_value *reach_bias(hd_onnx_node *node, const hd_value *scores) {
  hd_layer *layer = node->layer;
  int64_t left = read_reach(node, "left_window_size"), right = read_reach(node, "right_window_size");
  int64_t queries = scores->shape.dims[2], keys = scores->shape.dims[3];
  if (hd_onnx_integer(node, "is_causal", 0)) right = 0;
  bool is_padded = hd_onnx_input(node, LENGTHS), has_past = hd_onnx_input(node, PAST_KEY);
  if (left < 0 && right < 0 && !is_padded) return NULL;

  hd_shape one = {1, {1}}, batch = {1, {is_padded ? scores->shape.dims[0] : 1}};
  int64_t past = has_past ? node->inputs[PAST_KEY]->shape.dims[2] : 0;
  hd_value *lengths =
      is_padded ? hd_onnx_shaped(node, LENGTHS, &batch, HD_I64, 0) : hd_layer_integers(layer, &one, &keys);
  hd_value *offsets =
      is_padded && !has_past
          ? hd_layer_apply(layer, "sub", HD_INPUTS(lengths, hd_layer_integers(layer, &one, &queries)), NULL)
          : hd_layer_expand(layer, hd_layer_integers(layer, &one, &past), &batch);
  hd_value *bias = hd_layer_apply(
      layer, "attention_reach", HD_INPUTS(offsets, lengths),
      HD_ATTRIBUTES(hd_layer_integer(layer, "queries", queries), hd_layer_integer(layer, "keys", keys),
                    hd_layer_integer(layer, "left", left), hd_layer_integer(layer, "right", right)));
  return hd_layer_cast(layer, bias, hd_arithmetic_type(scores->type));
}

static hd_value *read_bias(hd_onnx_node *node, const hd_value *scores) {
  hd_value *mask = mask_bias(node, scores), *reach = reach_bias(node, scores);
  if (mask && reach) return hd_layer_apply(node->layer, "add", HD_INPUTS(mask, reach), NULL);
  return mask ? mask : reach;
}

static hd_value *unless_masked(hd_layer *layer, hd_value *x, hd_value *bias) {
  if (!bias) return x;
  hd_value *largest = hd_onnx_reduce(layer, "reduce_max", bias, &(hd_shape){1, {bias->shape.rank - 1}}, true);
  return hd_layer_apply(layer, "unless_masked", HD_INPUTS(x, largest), NULL);
}

static hd_value *import_attention(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *q = read_heads(node, QUERY, "q_num_heads");
  hd_value *k = share_heads(layer, read_with_past(node, KEY, PAST_KEY), q->shape.dims[1]);
  hd_value *v = share_heads(layer, read_with_past(node, VALUE, PAST_VALUE), q->shape.dims[1]);
  double scale = hd_onnx_real(node, "scale", 1 / sqrt((double)q->shape.dims[3])),
         cap = hd_onnx_real(node, "softcap", 0);
  int64_t shown = hd_onnx_integer(node, "qk_matmul_output_mode", PRODUCT);
  if (shown < 0 || shown >= STAGE_COUNT)
    hd_raise(node->cx, HD_INVALID, "'qk_matmul_output_mode' must be from 0 to %d", STAGE_COUNT - 1);
  hd_onnx_ignore(node, "softmax_precision"); // it is f32 at least

  hd_value *stages[STAGE_COUNT], *x = hd_onnx_matmul(layer, q, hd_layer_move_axis(layer, k, 3, 2));
  hd_value *bias = read_bias(node, x);
  stages[PRODUCT] = x = scaled(layer, x, scale);
  if (cap > 0)
    x = hd_layer_apply(layer, "soft_cap", HD_INPUTS(x), HD_ATTRIBUTES(hd_layer_real(layer, "cap", cap)));
  stages[CAPPED] = x;
  stages[BIASED] = x = bias ? hd_layer_apply(layer, "add", HD_INPUTS(x, bias), NULL) : x;
  x = hd_layer_apply(layer, "softmax", HD_INPUTS(x), HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 3)));
  stages[WEIGHTS] = unless_masked(layer, x, bias);
  if (hd_onnx_wants(node, 3)) node->outputs[3] = stages[shown];

  hd_value *y = unless_masked(layer, hd_onnx_matmul(layer, x, hd_layer_cast(layer, v, x->type)), bias);
  return node->inputs[QUERY]->shape.rank == 3 ? pack_heads(layer, y) : y;
}

// ---- Rotary embedding ----

static hd_value *read_angles(hd_onnx_node *node, int at, const hd_shape *shape) {
  hd_layer *layer = node->layer;
  hd_value *angles = node->inputs[at];
  if (hd_onnx_input(node, 3)) {
    hd_onnx_ranked(node, at, 2);
    angles = hd_layer_gather(layer, angles, hd_onnx_integers_only(node, node->inputs[3]), 0);
  }
  return hd_layer_expand(layer, angles, shape);
}

static hd_value *import_rotary(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  hd_value *x = read_heads(node, 0, "num_heads");
  int64_t turned = hd_onnx_integer(node, "rotary_embedding_dim", 0);
  hd_shape shape = {3, {x->shape.dims[0], x->shape.dims[2], (turned ? turned : x->shape.dims[3]) / 2}};
  hd_value *y = hd_layer_apply(
      layer, "rotate_pairs", HD_INPUTS(x, read_angles(node, 1, &shape), read_angles(node, 2, &shape)),
      HD_ATTRIBUTES(hd_layer_integer(layer, "interleaved", hd_onnx_integer(node, "interleaved", 0) != 0)));
  return node->inputs[0]->shape.rank == 3 ? pack_heads(layer, y) : y;
}

// ---- Linear attention ----

enum { PAST_STATE = 3, DECAY, RATE };
enum { GATED_DELTA, GATED, DELTA, LINEAR };

// An input that the update rule needs, or must lack, as `shape`. It may have one value for all heads or
// features.
static hd_value *read_gate(hd_onnx_node *node, int at, bool is_needed, const hd_shape *shape) {
  if (is_needed != (hd_onnx_input(node, at) != NULL))
    hd_raise(node->cx, HD_INVALID, "the update rule %s input %d", is_needed ? "needs" : "takes no", at + 1);
  if (!is_needed) return hd_layer_filled(node->layer, HD_F32, shape, 0);
  int64_t heads = hd_onnx_ranked(node, at, 3)->dims[2] == 1 ? 1 : shape->dims[1];
  return hd_layer_expand(node->layer, unpack_heads(node, at, heads), shape);
}

// `count` states from row `first` of the op's result on, as [batch, heads, count, key features, value
// features].
static hd_value *take_states(hd_layer *layer, hd_value *all, const hd_shape *state, int64_t first,
                             int64_t count) {
  const int64_t *dims = state->dims;
  all = hd_layer_slice_axis(layer, all, 1, 0, all->shape.dims[1] / dims[1], dims[1]);
  all = hd_layer_slice_axis(layer, all, 2, first, 1, hd_size_multiply(layer->cx, count, dims[2]));
  return hd_layer_reshape(layer, all, &(hd_shape){5, {dims[0], dims[1], count, dims[2], dims[3]}});
}

// Queries that share a state each keep a copy of it.
static hd_value *import_linear_attention(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int64_t key_heads = hd_onnx_count(node, "kv_num_heads", 0);
  int64_t state_heads =
      hd_onnx_integer(node, "v_num_heads", 0) ? hd_onnx_count(node, "v_num_heads", 0) : key_heads;
  int rule = hd_onnx_choice(node, "update_rule", HD_ONNX_CHOICES("gated_delta", "gated", "delta", "linear"));
  bool is_delta = rule == GATED_DELTA || rule == DELTA, keeps_history = hd_onnx_wants(node, 2);
  hd_onnx_ignore(node, "chunk_size"); // a hint

  hd_value *inputs[RATE + 2] = {unpack_heads(node, QUERY, hd_onnx_count(node, "q_num_heads", 0)),
                                unpack_heads(node, KEY, key_heads), unpack_heads(node, VALUE, state_heads)};
  const hd_shape *query = &inputs[QUERY]->shape;
  int64_t batch = query->dims[0], tokens = query->dims[2], features = query->dims[3];
  int64_t heads = query->dims[1] > state_heads ? query->dims[1] : state_heads;
  hd_shape state = {4, {batch, state_heads, features, inputs[VALUE]->shape.dims[3]}};
  inputs[PAST_STATE] = hd_onnx_shaped(node, PAST_STATE, &state, HD_F32, 0);
  inputs[DECAY] =
      read_gate(node, DECAY, rule <= GATED, &(hd_shape){4, {batch, state_heads, tokens, features}});
  inputs[RATE] = read_gate(node, RATE, is_delta, &(hd_shape){4, {batch, state_heads, tokens, 1}});
  for (int at = QUERY; at <= RATE; at++)
    inputs[at] = share_heads(layer, hd_layer_cast(layer, inputs[at], HD_F32), heads);
  hd_value *all = hd_layer_apply(layer, "linear_attention", inputs,
                                 HD_ATTRIBUTES(hd_layer_integer(layer, "delta", is_delta),
                                               hd_layer_integer(layer, "history", keeps_history)));

  hd_dtype type = node->inputs[QUERY]->type,
           state_type = hd_onnx_input(node, PAST_STATE) ? node->inputs[PAST_STATE]->type : type;
  hd_value *last =
      take_states(layer, all, &state, hd_size_subtract(node->cx, all->shape.dims[2], features), 1);
  if (hd_onnx_wants(node, 1))
    node->outputs[1] = hd_layer_cast(layer, hd_layer_reshape(layer, last, &state), state_type);
  if (keeps_history)
    node->outputs[2] = hd_layer_cast(
        layer,
        hd_layer_move_axis(layer,
                           take_states(layer, all, &state,
                                       hd_size_add(node->cx, hd_size_multiply(node->cx, tokens, 2), features),
                                       tokens),
                           2, 1),
        state_type);
  double scale = hd_onnx_real(node, "scale", 0);
  hd_value *y = scaled(layer, hd_layer_slice_axis(layer, all, 2, 0, 1, tokens),
                       scale != 0 ? scale : 1 / sqrt((double)features));
  return hd_layer_cast(layer, pack_heads(layer, y), type);
}

const hd_onnx_operator hd_onnx_attention_operators[] = {
    {"Attention", import_attention, 3, 7, NULL},
    {"LinearAttention", import_linear_attention, 3, 6, NULL},
    {"RotaryEmbedding", import_rotary, 3, 4, NULL},
    {0},
};
