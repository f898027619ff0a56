// Reads a model's configuration: its layers, the models nested in it, and what each call of a layer takes.
#include "compiler/import/keras/call.h"

#include <stdlib.h>
#include <string.h>

enum { DEEPEST_MODEL = 32, LONGEST_CHAIN = 10000 };

// ---- Keras's JSON ----

static const char *class_of(const json_t *value) {
  return hd_json_text(json_object_get(value, "class_name"));
}

const json_t *hd_keras_unwrap(const json_t *value) {
  const char *wrapper = class_of(value);
  if (!strcmp(wrapper, "__tuple__") || !strcmp(wrapper, "__numpy__") || !strcmp(wrapper, "__tensor__") ||
      !strcmp(wrapper, "TensorShape")) {
    const json_t *items = json_object_get(value, "items"), *config = json_object_get(value, "config");
    value = items ? items : json_is_object(config) ? json_object_get(config, "value") : config;
  }
  return json_is_null(value) ? NULL : value;
}

const json_t *hd_keras_member(const json_t *object, const char *key) {
  return hd_keras_unwrap(json_object_get(object, key));
}

bool hd_keras_is_true(const json_t *value) {
  return json_is_true(value) || json_number_value(value) != 0;
}

hd_dtype hd_keras_type(const char *name) {
  static const char *const names[HD_DTYPE_COUNT] = {
      [HD_I8] = "int8",    [HD_I16] = "int16",   [HD_I32] = "int32",     [HD_I64] = "int64",
      [HD_U8] = "uint8",   [HD_U16] = "uint16",  [HD_U32] = "uint32",    [HD_U64] = "uint64",
      [HD_BOOL] = "bool",  [HD_F16] = "float16", [HD_BF16] = "bfloat16", [HD_F32] = "float32",
      [HD_F64] = "float64"};
  int type = 0;
  while (type < HD_DTYPE_COUNT && strcmp(names[type], name) != 0) type++;
  return (hd_dtype)type;
}

const char *hd_keras_subject(hd_context *cx, const hd_keras_layer *layer) {
  return hd_format(cx, "layer '%s' (%s)", layer->name, layer->kind);
}

// ---- References ----

// [LAYER, NODE, RESULT], which Keras 3 wraps and Keras 2 follows with the call's keywords. NULL for anything
// else.
static const json_t *history_of(const json_t *value) {
  if (strcmp(class_of(value), "__keras_tensor__") == 0)
    value = hd_keras_member(json_object_get(value, "config"), "keras_history");
  bool fits = json_is_string(json_array_get(value, 0)) && json_is_number(json_array_get(value, 1)) &&
              json_number_value(json_array_get(value, 1)) >= 0 && json_is_number(json_array_get(value, 2));
  return fits ? value : NULL;
}

hd_keras_node *hd_keras_node_of(const hd_keras_reference *reference) {
  int64_t place = reference->node - reference->layer->first_node;
  return place >= 0 && place < reference->layer->nodes.count ? &reference->layer->nodes.items[place] : NULL;
}

void hd_keras_check_chain(hd_context *cx, int length) {
  if (length > LONGEST_CHAIN)
    hd_raise(cx, HD_UNSUPPORTED, "the model is more than %d layers deep", LONGEST_CHAIN);
}

static int by_text(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// In the order in which Keras flattens a structure, so a dictionary's members go by their keys.
static void add_references(hd_context *cx, const hd_map *layers, const json_t *value, const char *key,
                           hd_keras_references *references) {
  const json_t *history = history_of(value);
  if (history) {
    const char *name = hd_json_text(json_array_get(history, 0));
    hd_keras_reference reference = {value, key, hd_map_get(layers, name),
                                    hd_json_integer(cx, json_array_get(history, 1), "a node's number"),
                                    hd_json_integer(cx, json_array_get(history, 2), "a result's number")};
    if (!reference.layer) hd_raise(cx, HD_INVALID, "it refers to a layer '%s', which the model lacks", name);
    HD_PUSH(cx, *references, reference);
    return;
  }
  value = hd_keras_unwrap(value);
  for (size_t at = 0; at < json_array_size(value); at++)
    add_references(cx, layers, json_array_get(value, at), NULL, references);
  HD_VECTOR(const char *) keys = {0};
  for (void *member = json_object_iter((json_t *)value); member;
       member = json_object_iter_next((json_t *)value, member))
    HD_PUSH(cx, keys, json_object_iter_key(member));
  if (keys.count) qsort((void *)keys.items, (size_t)keys.count, sizeof *keys.items, by_text);
  HD_EACH (member, keys) add_references(cx, layers, json_object_get(value, *member), *member, references);
}

// Keras 2 writes a first argument that is no tensor as ["_CONSTANT_VALUE", -1, VALUE, KEYWORDS]. NULL for
// others.
static const json_t *constant_entry(const json_t *written) {
  const json_t *entry = json_is_array(json_array_get(written, 0)) ? json_array_get(written, 0) : written;
  return strcmp(hd_json_text(json_array_get(entry, 0)), "_CONSTANT_VALUE") == 0 ? entry : NULL;
}

// Keras 3 has {"args": [...], "kwargs": {...}}, and Keras 2 the first argument alone.
static hd_keras_node read_node(hd_context *cx, const hd_map *layers, const json_t *written) {
  hd_keras_node node = {.first = written, .arguments = hd_keras_member(written, "args")};
  const json_t *constant = constant_entry(written);
  if (node.arguments) {
    node.keywords = json_object_get(written, "kwargs");
    node.first = json_array_size(node.arguments) ? json_array_get(node.arguments, 0)
                                                 : json_object_get(node.keywords, "inputs");
  } else if (constant) {
    node.first = json_array_get(constant, 2);
    node.keywords = json_array_get(constant, 3);
  }
  add_references(cx, layers, node.first, NULL, &node.references);
  node.first_count = node.references.count;
  if (!node.arguments && node.first_count)
    node.keywords = json_array_get(node.references.items[0].written, 3);
  for (size_t at = 1; at < json_array_size(node.arguments); at++)
    add_references(cx, layers, json_array_get(node.arguments, at), NULL, &node.references);
  add_references(cx, layers, node.keywords, NULL, &node.references);
  return node;
}

// ---- Layers ----

static hd_keras_layer *read_layer(hd_context *cx, const json_t *entry, int depth);

static bool is_input(const hd_keras_layer *layer) {
  return strcmp(layer->class_name, "InputLayer") == 0;
}

static void connect(hd_context *cx, hd_keras_network *network, const json_t *config, const json_t *entries) {
  hd_map by_name = {.by_text = true};
  HD_EACH (layer, network->layers) {
    if (hd_map_get(&by_name, (*layer)->name))
      hd_raise(cx, HD_INVALID, "two layers are called '%s'", (*layer)->name);
    hd_map_put(cx, &by_name, (*layer)->name, *layer);
  }
  for (int at = 0; at < network->layers.count; at++) {
    hd_keras_layer *layer = network->layers.items[at];
    const json_t *nodes = json_object_get(json_array_get(entries, (size_t)at), "inbound_nodes");
    hd_subject_push(cx, hd_keras_subject(cx, layer));
    for (size_t node = 0; node < json_array_size(nodes); node++)
      HD_PUSH(cx, layer->nodes, read_node(cx, &by_name, json_array_get(nodes, node)));
    hd_subject_pop(cx);
  }
  add_references(cx, &by_name, json_object_get(config, "input_layers"), NULL, &network->inputs);
  add_references(cx, &by_name, json_object_get(config, "output_layers"), NULL, &network->outputs);
  if (!network->inputs.count || !network->outputs.count)
    hd_raise(cx, HD_INVALID, "the model lists no inputs, or no outputs");
}

static void note_numbers(hd_keras_references references) {
  HD_EACH (reference, references)
    if (reference->node < reference->layer->first_node) reference->layer->first_node = reference->node;
}

// A nested model's first node is its own making, which is numbered in some versions and never listed. So the
// least number that a layer is referred to by stands for its first listed node. From 3.2 on, Keras counts
// that node in the list of outputs alone.
static void number_nodes(const hd_keras_model *model, hd_keras_network *network) {
  HD_EACH (output, network->outputs)
    if (output->layer->network && !output->layer->network->is_sequential && !hd_keras_is_before(model, 3, 2))
      output->node--;
  note_numbers(network->outputs);
  HD_EACH (layer, network->layers) {
    HD_EACH (node, (*layer)->nodes) note_numbers(node->references);
    if ((*layer)->network) number_nodes(model, (*layer)->network);
  }
}

// Before Keras 2.2.3, a Sequential's configuration is the list of its layers.
static const json_t *entries_of(const json_t *config) {
  return json_is_array(config) ? config : json_object_get(config, "layers");
}

static hd_keras_network *read_network(hd_context *cx, const hd_keras_layer *model, int depth) {
  if (depth > DEEPEST_MODEL)
    hd_raise(cx, HD_UNSUPPORTED, "models are nested more than %d deep", DEEPEST_MODEL);
  hd_keras_network *network = HD_NEW(cx, hd_keras_network);
  const json_t *entries = entries_of(model->config);
  network->is_sequential = strcmp(model->class_name, "Sequential") == 0;
  for (size_t at = 0; at < json_array_size(entries); at++)
    HD_PUSH(cx, network->layers, read_layer(cx, json_array_get(entries, at), depth + 1));
  if (!network->layers.count) hd_raise(cx, HD_INVALID, "the model '%s' has no layers", model->name);
  if (network->is_sequential)
    HD_EACH (layer, network->layers) HD_PUSH(cx, (*layer)->nodes, (hd_keras_node){0});
  else
    connect(cx, network, model->config, entries);
  return network;
}

// Up to Keras 3.15, all functions are said to be from "builtins".
static bool is_keras_module(const char *module) {
  static const char *const roots[] = {"keras", "tf_keras", "tensorflow", "builtins"};
  size_t length = strcspn(module, ".");
  for (int at = 0; at < HD_COUNT(roots); at++)
    if (strlen(roots[at]) == length && !strncmp(module, roots[at], length)) return true;
  return false;
}

// Keras 2's applications register a class, and Keras took two others from TensorFlow Addons as they were.
static bool is_registered_by_keras(const char *name) {
  return !strcmp(name, "Custom>CustomScaleLayer") || !strcmp(name, "Addons>GroupNormalization") ||
         !strcmp(name, "Addons>mish");
}

const char *hd_keras_foreign_name(hd_context *cx, const json_t *entry, const char *name) {
  const char *registered = hd_json_text(json_object_get(entry, "registered_name"));
  if (strchr(name, '>')) registered = name;
  if (strchr(registered, '>')) return is_registered_by_keras(registered) ? NULL : registered;
  const json_t *module = json_object_get(entry, "module");
  if (!module || is_keras_module(hd_json_text(module))) return NULL;
  return hd_format(cx, "%s>%s", json_is_string(module) ? json_string_value(module) : "Custom", name);
}

// A subclass may be described just like a Functional model, and still have a `call` of its own.
static bool is_model_class(const char *name) {
  return !strcmp(name, "Sequential") || !strcmp(name, "Functional") || !strcmp(name, "Model");
}

static const char *kind_of(hd_context *cx, const json_t *entry, const hd_keras_layer *layer) {
  // All Lambdas have one class, so each is a kind of its own.
  if (!strcmp(layer->class_name, "Lambda")) return hd_format(cx, "Lambda_%s", layer->name);
  const char *function = hd_json_text(json_object_get(layer->config, "function"));
  if (!strcmp(layer->class_name, "TFOpLambda") || !strcmp(layer->class_name, "SlicingOpLambda"))
    return hd_format(cx, "tf.%s", function);
  if (!strcmp(layer->class_name, "TensorFlowOpLayer"))
    return hd_format(cx, "tf.raw_ops.%s",
                     hd_json_text(json_object_get(json_object_get(layer->config, "node_def"), "op")));
  // Keras 3's functions have classes too, some with a layer's name. In HDF5 they have no module, and
  // all layers but the spatial dropouts say whether they are trainable.
  const char *module = hd_json_text(json_object_get(entry, "module"));
  bool is_function =
      *module ? strncmp(module, "keras.src.ops", 13) == 0 || strncmp(module, "keras.src.activations", 21) == 0
              : !json_object_get(layer->config, "trainable") && !json_object_get(layer->config, "rate") &&
                    !is_input(layer) &&
                    json_object_get(json_array_get(json_object_get(entry, "inbound_nodes"), 0), "args");
  return is_function ? hd_format(cx, "ops.%s", layer->class_name) : layer->class_name;
}

static hd_keras_layer *read_layer(hd_context *cx, const json_t *entry, int depth) {
  hd_keras_layer *layer = HD_NEW(cx, hd_keras_layer);
  *layer = (hd_keras_layer){.name = hd_json_text(json_object_get(entry, "name")),
                            .class_name = class_of(entry),
                            .config = json_object_get(entry, "config"),
                            .first_node = INT64_MAX};
  if (!*layer->class_name) hd_raise(cx, HD_INVALID, "not a Keras model: a class_name is missing");
  const char *foreign = hd_keras_foreign_name(cx, entry, layer->class_name);
  if (strrchr(layer->class_name, '>'))
    layer->class_name = strrchr(layer->class_name, '>') + 1; // after its package
  if (!*layer->name) layer->name = hd_json_text(json_object_get(layer->config, "name"));
  layer->kind = layer->class_name;
  if (is_model_class(layer->class_name) && !foreign) {
    layer->network = read_network(cx, layer, depth);
    return layer;
  }
  layer->kind = kind_of(cx, entry, layer);
  layer->row = hd_keras_find_row(layer->kind);
  if (foreign && (layer->row || is_model_class(layer->class_name))) {
    layer->kind = foreign;
    layer->row = NULL;
  }
  return layer;
}

void hd_keras_add_leaves(hd_context *cx, hd_keras_layer *layer, hd_keras_layers *leaves) {
  if (!layer->network) {
    HD_PUSH(cx, *leaves, layer);
    return;
  }
  HD_EACH (inner, layer->network->layers) hd_keras_add_leaves(cx, *inner, leaves);
}

// ---- Inputs and outputs ----

const json_t *hd_keras_input_shape(const json_t *config) {
  const json_t *shape = hd_keras_member(config, "batch_shape");
  return shape ? shape : hd_keras_member(config, "batch_input_shape");
}

// Floats are taken as float32, and any batch will do. `shape` may be NULL.
static void declare_input(hd_context *cx, hd_keras_model *model, const char *name, const json_t *shape,
                          const char *type) {
  hd_declaration declared = {.name = name, .has_shape = json_array_size(shape), .symbols = {"batch"}};
  if (strcmp(type, "string") == 0)
    hd_raise(cx, HD_UNSUPPORTED, "input '%s' is of strings, which are not supported", name);
  hd_dtype named = hd_keras_type(type);
  declared.type = named == HD_DTYPE_COUNT || hd_is_float(named) ? HD_F32 : named;
  for (size_t axis = 0; axis < json_array_size(shape); axis++) {
    const json_t *extent = json_array_get(shape, axis);
    int64_t stated = axis && !json_is_null(extent) ? hd_json_integer(cx, extent, "shape") : -1;
    hd_shape_append(cx, &declared.shape, stated < 0 ? -1 : stated);
  }
  HD_PUSH(cx, model->model.inputs, declared);
}

static void declare_input_layer(hd_context *cx, hd_keras_model *model, const hd_keras_layer *layer) {
  declare_input(cx, model, layer->name, hd_keras_input_shape(layer->config),
                hd_json_text(json_object_get(layer->config, "dtype")));
}

// A Sequential with no InputLayer takes its shape from its first layer, or from the data that it was first
// given.
static void declare_inputs(hd_context *cx, hd_keras_model *model, const hd_keras_layer *layer,
                           const json_t *built_for) {
  if (is_input(layer)) {
    declare_input_layer(cx, model, layer);
  } else if (!layer->network) {
    declare_input(cx, model, hd_format(cx, "%s_input", layer->name),
                  hd_keras_input_shape(layer->config) ? hd_keras_input_shape(layer->config) : built_for, "");
  } else if (layer->network->is_sequential) {
    declare_inputs(cx, model, layer->network->layers.items[0], built_for);
  } else {
    HD_EACH (input, layer->network->inputs) declare_input_layer(cx, model, input->layer);
  }
}

static void declare_output(hd_context *cx, hd_keras_model *model, hd_map *uses, const char *name) {
  const char *distinct = name;
  for (int *count; (count = hd_map_get(uses, distinct));)
    distinct = hd_format(cx, "%s_%d", distinct, ++*count);
  hd_map_put(cx, uses, distinct, HD_NEW(cx, int));
  HD_PUSH(cx, model->model.outputs, (hd_declaration){.name = distinct, .type = HD_F32});
}

static int output_count(const hd_keras_layer *layer) {
  const hd_keras_network *network = layer->network;
  if (!network) return 1;
  return network->is_sequential ? output_count(network->layers.items[network->layers.count - 1])
                                : network->outputs.count;
}

void hd_keras_read_config(hd_context *cx, hd_keras_model *model, const json_t *config) {
  const hd_keras_layer *root = model->root = read_layer(cx, config, 0);
  const hd_keras_network *network = root->network;
  if (!network)
    hd_raise(cx, HD_UNSUPPORTED,
             "the model is of the class %s, whose steps are Python code; only Sequential and Functional "
             "models can be read.%s",
             root->kind,
             json_object_get(root->config, "output_layers")
                 ? " If the class has no `call` of its own, save keras.Model(model.input, model.output)."
                 : "");
  number_nodes(model, root->network);
  hd_keras_layers leaves = {0};
  hd_keras_add_leaves(cx, model->root, &leaves);
  HD_EACH (leaf, leaves)
    if (!(*leaf)->row)
      HD_PUSH(cx, model->model.foreign_layers, (hd_foreign_layer){(*leaf)->kind, (*leaf)->name, false});
  declare_inputs(cx, model, root, hd_keras_member(root->config, "build_input_shape"));
  hd_map uses = {.by_text = true};
  HD_EACH (output, network->outputs)
    declare_output(cx, model, &uses, output->key ? output->key : output->layer->name);
  for (int at = 0; network->is_sequential && at < output_count(root); at++)
    declare_output(cx, model, &uses, network->layers.items[network->layers.count - 1]->name);
}
