// Which calls run in training mode even under model.predict, because the model was written with
// `layer(x, training=True)`.
//
// In Keras 2, the keyword holds for that call and those inside it. Keras 3.0 to 3.15 override it. From 3.16
// on it holds for all calls that run later, inside or outside, until one of them has the keyword too.
#include "compiler/import/keras/network.h"

#include <stdlib.h>

// ---- The order in which Keras 3 runs a model's calls ----

typedef struct {
  const hd_keras_layer *layer;
  hd_keras_node *node;
  int depth, place; // the longest way to an output, and when the walk back from the outputs met it
} step;

typedef struct {
  hd_context *cx;
  hd_map by_node;
  HD_VECTOR(step *) steps; // each after those whose results it takes
} walk;

static void visit(walk *w, const hd_keras_reference *reference, int chain) {
  hd_keras_node *node = hd_keras_node_of(reference);
  if (!node || hd_map_get(&w->by_node, node)) return;
  hd_keras_check_chain(w->cx, chain);
  step *each = HD_NEW(w->cx, step);
  *each = (step){.layer = reference->layer, .node = node};
  hd_map_put(w->cx, &w->by_node, node, each);
  HD_EACH (operand, node->references) visit(w, operand, chain + 1);
  HD_PUSH(w->cx, w->steps, each);
}

static void meet(step *each, int least_depth, int *places) {
  if (!each->place) each->place = ++*places;
  if (each->depth < least_depth) each->depth = least_depth;
}

static int deepest_first(const void *first, const void *second) {
  const step *a = *(step *const *)first, *b = *(step *const *)second;
  return a->depth != b->depth ? b->depth - a->depth : a->place - b->place;
}

static void sort_steps(walk *w) {
  hd_map later_calls = {0}; // a call of a shared layer is as deep as its later calls at least
  for (int at = w->steps.count, places = 0; at-- > 0;) {
    step *each = w->steps.items[at];
    const step *later = hd_map_get(&later_calls, each->layer);
    meet(each, later ? later->depth : 0, &places);
    hd_map_put(w->cx, &later_calls, each->layer, each);
    HD_EACH (operand, each->node->references) {
      const hd_keras_node *source = hd_keras_node_of(operand);
      if (source) meet(hd_map_get(&w->by_node, source), each->depth + 1, &places);
    }
  }
  if (w->steps.count) qsort((void *)w->steps.items, (size_t)w->steps.count, sizeof(step *), deepest_first);
}

// ---- Modes ----

// Gives each call the mode that the calls before it leave.
static void carry_modes_on(hd_context *cx, hd_keras_network *network) {
  walk w = {.cx = cx};
  HD_EACH (output, network->outputs) visit(&w, output, 1);
  sort_steps(&w);
  for (int at = 0; network->is_sequential && at < network->layers.count; at++) {
    const hd_keras_layer *layer = network->layers.items[at];
    HD_PUSH(cx, w.steps, HD_COPY(cx, step, (&(step){.layer = layer, .node = layer->nodes.items}), 1));
  }
  HD_EACH (each, w.steps) {
    hd_keras_node *node = (*each)->node;
    const hd_keras_network *inner = (*each)->layer->network;
    if (node->mode == HD_KERAS_AS_CALLER) node->mode = network->last_mode;
    network->last_mode = inner && inner->last_mode != HD_KERAS_AS_CALLER ? inner->last_mode : node->mode;
  }
}

static void read_modes(hd_context *cx, hd_keras_network *network, bool carries_on) {
  HD_EACH (layer, network->layers) {
    if ((*layer)->network) read_modes(cx, (*layer)->network, carries_on);
    HD_EACH (node, (*layer)->nodes) {
      const json_t *flag = json_object_get(node->keywords, "training");
      if (!flag || (json_is_null(flag) && !carries_on)) continue;
      node->mode = hd_keras_is_true(flag) ? HD_KERAS_TRAINING : HD_KERAS_INFERRING;
    }
  }
  if (carries_on) carry_modes_on(cx, network);
}

// For to_json(), which names no version. Before 3.16, Keras recorded mask=None where nobody wrote it, and its
// earlier inputs could not be optional.
static bool looks_older(const hd_keras_network *network) {
  HD_EACH (layer, network->layers) {
    if ((*layer)->network && looks_older((*layer)->network)) return true;
    const json_t *config = (*layer)->config;
    if (json_object_get(config, "batch_shape") && !json_object_get(config, "optional")) return true;
    HD_EACH (node, (*layer)->nodes)
      if (json_is_null(json_object_get(node->keywords, "mask"))) return true;
  }
  return false;
}

void hd_keras_settle_modes(hd_context *cx, const hd_keras_model *model) {
  hd_keras_network *network = model->root->network;
  bool is_overridden = hd_keras_is_before(model, 3, 16) || (model->minor < 0 && looks_older(network));
  if (model->version == 2 || !is_overridden) read_modes(cx, network, model->version != 2);
}
