// Finding each layer's weights, and checking them against the shapes that it needs.
#include "compiler/import/caffe/parsed.h"

#include "compiler/base/map.h"

#include <string.h>

// ---- Finding them ----

static void index_layers(hd_caffe_message stored, const char *list, hd_map *by_name) {
  HD_CAFFE_EACH (field, stored, list) {
    hd_caffe_message layer = hd_caffe_as_message(stored.cx, field);
    if (hd_caffe_find(layer, "layer")) layer = hd_caffe_part(layer, "layer"); // the first syntax
    if (hd_caffe_find(layer, "blobs"))
      hd_map_put(stored.cx, by_name, hd_caffe_text(layer, "name", ""), layer.field);
  }
}

// The name under which a `param` shares weights, or "". The old form has the name alone.
static const char *shared_name(hd_context *cx, const hd_caffe_field *param) {
  return param->text ? param->text : hd_caffe_text(hd_caffe_as_message(cx, param), "name", "");
}

// The first layer that has weights under a name gives them to those that lack them.
static void share_weights(hd_context *cx, hd_caffe_model *model) {
  hd_map by_name = {.by_text = true};
  for (int pass = 0; pass < 2; pass++)
    HD_EACH (each, model->steps) {
      hd_caffe_step *step = *each;
      hd_caffe_message layer = {cx, step->definition};
      int at = 0;
      HD_CAFFE_EACH (param, layer, "param") {
        const char *name = shared_name(cx, param);
        const hd_caffe_field *shared = *name ? hd_map_get(&by_name, name) : NULL;
        if (*name && !shared && at < step->weights.count)
          hd_map_put(cx, &by_name, name, step->weights.items[at]);
        if (shared && at == step->weights.count) HD_PUSH(cx, step->weights, shared);
        at++;
      }
    }
}

static bool needs_weights(hd_context *cx, const hd_caffe_step *step) {
  if (!step->row || !step->row->learns) return false;
  hd_caffe_message param = hd_caffe_part((hd_caffe_message){cx, step->definition}, step->row->param);
  bool is_given_them = step->bottoms.count == 2 && step->row->most_bottoms == 2; // Scale and Bias
  return !is_given_them || hd_caffe_integer(param, "bias_term", false);
}

void hd_caffe_attach_weights(hd_caffe_message stored, hd_caffe_model *model) {
  hd_context *cx = stored.cx;
  hd_map by_name = {.by_text = true};
  index_layers(stored, "layers", &by_name);
  index_layers(stored, "layer", &by_name);
  bool needs_some = false, has_some = stored.field != NULL;
  HD_EACH (each, model->steps) {
    hd_caffe_step *step = *each;
    const hd_caffe_field *found = hd_map_get(&by_name, step->name);
    hd_caffe_message holder = {cx, found ? found : step->definition};
    HD_CAFFE_EACH (blob, holder, "blobs") HD_PUSH(cx, step->weights, hd_caffe_as_message(cx, blob).field);
    needs_some |= needs_weights(cx, step);
    has_some |= step->weights.count > 0;
  }
  share_weights(cx, model);
  model->base.has_random_weights = needs_some && !has_some;
}

// ---- Taking them ----

static hd_shape stored_shape(hd_caffe_message blob) {
  static const char *const old_axes[] = {"num", "channels", "height", "width"};
  if (!hd_caffe_find(blob, "num")) return hd_caffe_list(hd_caffe_part(blob, "shape"), "dim");
  hd_shape shape = {.rank = HD_COUNT(old_axes)};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = hd_caffe_integer(blob, old_axes[axis], 0);
  return shape;
}

hd_value *hd_caffe_stored_weights(hd_caffe_node *node) {
  hd_context *cx = node->cx;
  if (node->weights_taken >= node->step->weights.count) return NULL;
  const hd_caffe_field *blob = node->step->weights.items[node->weights_taken++];
  hd_shape shape = stored_shape((hd_caffe_message){cx, blob});
  hd_shape_check(cx, &shape);
  if (hd_shape_elements(&shape) != blob->weights.count)
    hd_raise(cx, HD_INVALID, "blob %d of its weights has the shape %s, but holds %d numbers",
             node->weights_taken - 1, hd_shape_text(cx, &shape), blob->weights.count);
  return hd_value_constant(cx, HD_F32, &shape, blob->weights.count ? (const void *)blob->weights.items : "");
}

static bool is_frozen(const hd_caffe_node *node, int at) {
  hd_caffe_message layer = {node->cx, node->step->definition};
  int place = 0;
  HD_CAFFE_EACH (rate, layer, "blobs_lr")
    if (place++ == at) return hd_caffe_as_real(node->cx, rate) == 0;
  HD_CAFFE_EACH (param, layer, "param")
    if (place++ == at && !param->text)
      return hd_caffe_real(hd_caffe_as_message(node->cx, param), "lr_mult", 1) == 0;
  return false;
}

static hd_value *bilinear_filter(hd_caffe_node *node, const hd_shape *shape) {
  hd_value *tent =
      hd_layer_apply(node->layer, "tent_filter", HD_INPUTS(hd_layer_scalar(node->layer, HD_F32, 1)),
                     HD_ATTRIBUTES(hd_layer_integer(node->layer, "side", shape->dims[3])));
  return hd_layer_expand(node->layer, tent, shape);
}

// Weights that training never changes are often added to a net afterwards. Any others that are missing are a
// fault, which Caffe would fill at random.
static hd_value *fixed_weights(hd_caffe_node *node, const hd_shape *shape, const char *name, int at) {
  const hd_caffe_field *field = name ? hd_caffe_find(node->param, name) : NULL;
  if (!field || field->kind != HD_CAFFE_MESSAGE) return NULL;
  hd_caffe_message filler = {node->cx, field};
  const char *type = hd_caffe_text(filler, "type", "constant");
  if (!strcmp(type, "bilinear") && shape->rank == 4 && shape->dims[2] == shape->dims[3])
    return bilinear_filter(node, shape);
  if (strcmp(type, "constant") != 0 || !is_frozen(node, at)) return NULL;
  return hd_layer_filled(node->layer, HD_F32, shape, hd_caffe_real(filler, "value", 0));
}

hd_value *hd_caffe_weights(hd_caffe_node *node, const hd_shape *shape, const char *filler, hd_spread spread) {
  hd_context *cx = node->cx;
  hd_need_fixed_sizes(cx, shape->dims, shape->rank, HD_WEIGHTS_ARE_FIXED);
  int at = node->weights_taken;
  hd_value *stored = hd_caffe_stored_weights(node);
  if (stored) {
    // Old files give every blob four axes.
    hd_shape found = hd_shape_without_ones(&stored->shape), wanted = hd_shape_without_ones(shape);
    if (hd_shape_same(&found, &wanted)) return hd_layer_reshape(node->layer, stored, shape);
    hd_raise(cx, HD_INVALID, "blob %d of its weights is %s, but %s is needed%s%s", at,
             hd_shape_text(cx, &stored->shape), hd_shape_text(cx, shape),
             node->bottom_count ? " for a bottom of shape " : "",
             node->bottom_count ? hd_shape_text(cx, &node->bottoms[0]->shape) : "");
  }
  node->weights_taken++;
  hd_value *fixed = fixed_weights(node, shape, filler, at);
  if (fixed) return fixed;
  if (node->invents_weights) return hd_random_weights(cx, shape, spread, node->seed << 16 | (uint64_t)at);
  const char *holder = node->weights_path ? node->weights_path : "the net";
  if (!node->step->weights.count)
    hd_raise(cx, HD_INVALID, "%s has no weights for a layer of this name", holder);
  hd_raise(cx, HD_INVALID, "%s has %d blob%s of weights for it, and it needs another of shape %s", holder, at,
           at == 1 ? "" : "s", hd_shape_text(cx, shape));
}

hd_value *hd_caffe_bias(hd_caffe_node *node, int64_t count) {
  return hd_caffe_weights(node, &(hd_shape){1, {count}}, "bias_filler", HD_SPREAD_OFFSET);
}
