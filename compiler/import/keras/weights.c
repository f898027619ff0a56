// Gives each layer its weights, in the order in which the layer made them.
//
// A .keras or .weights.h5 file has them at paths made of the layers' classes. The older arrangement has a
// group for each layer of the outermost model, which lists its weights: a nested model's trainable ones, and
// then the others.
#include "compiler/base/ascii.h"
#include "compiler/base/text.h"
#include "compiler/import/keras/call.h"

#include <string.h>

typedef struct {
  int trainable, others;
} weight_count;

static int unless_off(const hd_keras_layer *layer, const char *flag) {
  return !json_is_false(json_object_get(layer->config, flag));
}

static weight_count count_weights(const hd_keras_layer *layer) {
  switch (layer->row ? layer->row->weights : HD_KERAS_NO_WEIGHTS) {
  case HD_KERAS_NO_WEIGHTS:
  case HD_KERAS_IDLE_WEIGHTS: break;
  case HD_KERAS_ONE_WEIGHT: return (weight_count){1, 0};
  case HD_KERAS_KERNEL: return (weight_count){1 + unless_off(layer, "use_bias"), 0};
  case HD_KERAS_TWO_KERNELS: return (weight_count){2 + unless_off(layer, "use_bias"), 0};
  case HD_KERAS_AFFINE: return (weight_count){unless_off(layer, "scale") + unless_off(layer, "center"), 0};
  case HD_KERAS_AFFINE_AND_MOMENTS:
    return (weight_count){unless_off(layer, "scale") + unless_off(layer, "center"), 2};
  case HD_KERAS_MOMENTS: return (weight_count){0, hd_keras_member(layer->config, "mean") ? 0 : 3};
  }
  return (weight_count){0};
}

static bool needs_weights(hd_context *cx, hd_keras_layer *layer) {
  hd_keras_layers leaves = {0};
  hd_keras_add_leaves(cx, layer, &leaves);
  HD_EACH (leaf, leaves)
    if (count_weights(*leaf).trainable || count_weights(*leaf).others) return true;
  return false;
}

// ---- By class ----

// As Keras has it: Conv2DTranspose is conv2d_transpose, and PReLU is p_re_lu.
static const char *snake_case(hd_context *cx, const char *name) {
  hd_text text = {.cx = cx};
  for (const char *c = name; *c; c++) {
    bool starts_word = c > name && hd_is_upper(*c) && (hd_is_lower(c[1]) || hd_is_lower(c[-1]));
    hd_text_add(&text, "%s%c", starts_word ? "_" : "", hd_to_lower(*c));
  }
  return hd_text_string(&text);
}

static void add_variables(hd_context *cx, const hd_hdf5 *file, const char *path, hd_keras_layer *layer) {
  const hd_stored_tensor *tensor;
  for (int at = 0; (tensor = hd_map_get(&file->datasets, hd_format(cx, "%s/vars/%d", path, at))); at++)
    HD_PUSH(cx, layer->weights, *tensor);
}

// Keras 2 on Windows made one group of the list's name and a member's, so the list has none of its own.
static const char *find_member(hd_context *cx, const hd_hdf5 *file, const char *path, const char *name) {
  static const char *const lists[] = {"layers", "_layer_checkpoint_dependencies", "_layers", "_operations"};
  for (int at = 0; at < HD_COUNT(lists); at++) {
    const char *member = hd_format(cx, "%s/%s/%s", path, lists[at], name);
    if (hd_map_get(&file->groups, hd_format(cx, "%s/vars", member))) return member;
  }
  return hd_format(cx, "%s/layers/%s", path, name);
}

// A layer that several models share is saved once, with the first. `earlier` has those met so far, by name.
static void assign_by_class(hd_context *cx, const hd_hdf5 *file, const char *path, hd_keras_layer *layer,
                            hd_map *earlier) {
  if (!layer->network) {
    const hd_keras_layer *same = hd_map_get(earlier, layer->name);
    add_variables(cx, file, path, layer);
    add_variables(cx, file, hd_format(cx, "%s/activation", path), layer);
    if (same && !layer->weights.count && json_equal(same->config, layer->config))
      layer->weights = same->weights;
    hd_map_put(cx, earlier, layer->name, layer);
    return;
  }
  hd_map counts = {.by_text = true};
  HD_EACH (inner, layer->network->layers) {
    if (strncmp((*inner)->kind, "ops.", 4) == 0) continue; // a function is no layer
    const char *name = snake_case(cx, (*inner)->class_name);
    int *count = hd_map_get(&counts, name);
    if (!count) hd_map_put(cx, &counts, name, HD_NEW(cx, int));
    if (count) name = hd_format(cx, "%s_%d", name, ++*count);
    assign_by_class(cx, file, find_member(cx, file, path, name), *inner, earlier);
  }
}

// ---- By lists of names ----

// A list too long for one attribute is cut into NAME0, NAME1 and so on.
static hd_hdf5_texts read_list(hd_context *cx, const hd_hdf5 *file, const char *group, const char *name) {
  const hd_hdf5_texts *part = hd_map_get(&file->texts, hd_format(cx, "%s@%s", group, name));
  if (part) return *part;
  hd_hdf5_texts whole = {0};
  for (int at = 0; (part = hd_map_get(&file->texts, hd_format(cx, "%s@%s%d", group, name, at))); at++)
    HD_EACH (text, *part) HD_PUSH(cx, whole, *text);
  return whole;
}

// Each is named as the list has it.
static hd_stored_tensors read_group(hd_context *cx, const hd_hdf5 *file, const char *group) {
  hd_stored_tensors tensors = {0};
  hd_hdf5_texts names = read_list(cx, file, group, "weight_names");
  HD_EACH (name, names) {
    const hd_stored_tensor *tensor = hd_map_get(&file->datasets, hd_format(cx, "%s/%s", group, *name));
    if (!tensor) hd_raise(cx, HD_INVALID, "the weights %s/%s are listed, and missing", group, *name);
    HD_PUSH(cx, tensors, (hd_stored_tensor){*name, tensor->type, tensor->shape, tensor->data});
  }
  return tensors;
}

// "outer/conv1/kernel:0" belongs to the layer "outer/conv1", or else to "conv1".
static hd_keras_layer *owner_of(hd_context *cx, const hd_map *leaves, const char *weight) {
  const char *end = strrchr(weight, '/');
  for (const char *start = weight; end && start < end; start = strchr(start, '/') + 1) {
    hd_keras_layer *leaf = hd_map_get(leaves, hd_format(cx, "%.*s", (int)(end - start), start));
    if (leaf) return leaf;
  }
  return NULL;
}

// False, with nothing assigned, unless the names tell every weight's layer and each layer gets enough.
static bool share_by_names(hd_context *cx, hd_keras_layers leaves, hd_stored_tensors tensors) {
  hd_map by_name = {.by_text = true};
  bool is_clear = true;
  HD_EACH (leaf, leaves) hd_map_put(cx, &by_name, (*leaf)->name, *leaf);
  HD_EACH (tensor, tensors) {
    hd_keras_layer *owner = owner_of(cx, &by_name, tensor->name);
    if (owner) HD_PUSH(cx, owner->weights, *tensor);
    is_clear &= owner != NULL;
  }
  HD_EACH (leaf, leaves)
    is_clear &= (*leaf)->weights.count >= count_weights(*leaf).trainable + count_weights(*leaf).others;
  HD_EACH (leaf, leaves)
    if (!is_clear) (*leaf)->weights = (hd_stored_tensors){0};
  return is_clear;
}

// Keras's own way, which needs each layer's count.
static void share_in_order(hd_context *cx, hd_keras_layers leaves, hd_stored_tensors tensors) {
  int next = 0;
  for (int pass = 0; pass < 2; pass++)
    HD_EACH (leaf, leaves) {
      weight_count count = count_weights(*leaf);
      int early = unless_off(*leaf, "trainable") ? count.trainable : 0;
      for (int end = next + (pass ? count.trainable + count.others - early : early); next < end; next++)
        if (next < tensors.count) HD_PUSH(cx, (*leaf)->weights, tensors.items[next]);
    }
  if (next != tensors.count)
    hd_raise(cx, HD_INVALID, "its layers take %d arrays of weights, and the file has %d", next,
             tensors.count);
}

static void assign_group(hd_context *cx, const hd_hdf5 *file, const char *group, hd_keras_layer *layer) {
  hd_subject_push(cx, hd_keras_subject(cx, layer));
  hd_stored_tensors tensors = read_group(cx, file, group);
  hd_keras_layers leaves = {0};
  hd_keras_add_leaves(cx, layer, &leaves);
  if (!layer->network)
    layer->weights = tensors;
  else if (!share_by_names(cx, leaves, tensors))
    share_in_order(cx, leaves, tensors);
  hd_subject_pop(cx);
}

// Weights that were saved apart often come from a model whose layers had other names. They then go in order.
static void assign_by_lists(hd_context *cx, const hd_hdf5 *file, const char *root, hd_keras_layers layers) {
  hd_hdf5_texts names = read_list(cx, file, root, "layer_names"), groups = {0};
  HD_EACH (name, names) {
    const char *group = hd_format(cx, "%s/%s", root, *name);
    if (read_list(cx, file, group, "weight_names").count) HD_PUSH(cx, groups, group);
  }
  hd_keras_layers needy = {0};
  bool names_fit = true;
  HD_EACH (layer, layers) {
    if (!needs_weights(cx, *layer)) continue;
    HD_PUSH(cx, needy, *layer);
    names_fit &= read_list(cx, file, hd_format(cx, "%s/%s", root, (*layer)->name), "weight_names").count > 0;
  }
  if (names_fit) {
    HD_EACH (layer, layers) assign_group(cx, file, hd_format(cx, "%s/%s", root, (*layer)->name), *layer);
    return;
  }
  if (needy.count != groups.count)
    hd_raise(cx, HD_INVALID, "the model has %d layers with weights, and the file has weights for %d",
             needy.count, groups.count);
  for (int at = 0; at < needy.count; at++) assign_group(cx, file, groups.items[at], needy.items[at]);
}

void hd_keras_assign_weights(hd_context *cx, hd_keras_model *model, const hd_hdf5 *file) {
  const char *root = hd_map_get(&file->groups, "/model_weights") ? "/model_weights" : "";
  if (read_list(cx, file, root, "layer_names").count)
    assign_by_lists(cx, file, root, model->root->network->layers);
  else
    assign_by_class(cx, file, "", model->root, &(hd_map){.by_text = true});
}
