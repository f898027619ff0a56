// A Keras model as its file describes it. files.c opens the containers, network.c reads the configuration,
// weights.c gives each layer its weights, and build.c makes the graph from the tables of layers.
#ifndef HEDDLE_IMPORT_KERAS_NETWORK_H
#define HEDDLE_IMPORT_KERAS_NETWORK_H

#include "compiler/import/keras/keras.h"
#include "compiler/import/weights/hdf5.h"
#include "compiler/import/weights/json.h"

// One result of one call of a layer.
typedef struct {
  const json_t *written;
  const char *key; // where it is a member of a dictionary; else NULL
  struct hd_keras_layer *layer;
  int64_t node, result;
} hd_keras_reference;

typedef HD_VECTOR(hd_keras_reference) hd_keras_references;

// One call of a layer.
typedef struct {
  const json_t *first, *arguments,
      *keywords;                  // the first argument, and all by place and by name; any may be NULL
  hd_keras_references references; // those of the first argument, and then the others
  int first_count;
} hd_keras_node;

typedef struct hd_keras_layer {
  const char *name, *class_name;
  const char *kind; // what the tables call it: the class, or "ops.Add" or "tf.math.add" for a function
  const json_t *config;
  const struct hd_keras_row *row;   // NULL for a model, and for a layer that an op file must define
  struct hd_keras_network *network; // of a model
  HD_VECTOR(hd_keras_node) nodes;
  int64_t first_node; // the number by which references know nodes[0]
  hd_stored_tensors weights;
} hd_keras_layer;

typedef HD_VECTOR(hd_keras_layer *) hd_keras_layers;

typedef struct hd_keras_network {
  bool is_sequential; // it then has neither nodes nor the two lists of references
  hd_keras_layers layers;
  hd_keras_references inputs, outputs;
} hd_keras_network;

typedef struct {
  hd_source_model model; // first, so that specialising finds the rest
  int version;           // of Keras: 2 or 3
  hd_keras_layer *root;
} hd_keras_model;

// Sets `root`, and declares the inputs and outputs.
void hd_keras_read_config(hd_context *cx, hd_keras_model *model, const json_t *config);
// The file has either of the two arrangements of weights.
void hd_keras_assign_weights(hd_context *cx, hd_keras_model *model, const hd_hdf5 *file);
hd_graph *hd_keras_build(hd_context *cx, const hd_source_model *model, const hd_library *library,
                         hd_given_input *inputs);

// All layers in a layer, itself included, but no models.
void hd_keras_add_leaves(hd_context *cx, hd_keras_layer *layer, hd_keras_layers *leaves);
// "layer 'conv1' (Conv2D)"
const char *hd_keras_subject(hd_context *cx, const hd_keras_layer *layer);

// The list or number inside Keras's wrappers for tuples, arrays and tensors. NULL for null.
const json_t *hd_keras_unwrap(const json_t *value);
// A member of an object, unwrapped.
const json_t *hd_keras_member(const json_t *object, const char *key);

#endif
