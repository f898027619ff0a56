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

typedef enum { HD_KERAS_AS_CALLER, HD_KERAS_INFERRING, HD_KERAS_TRAINING } hd_keras_mode;

// One call of a layer.
typedef struct {
  const json_t *first, *arguments,
      *keywords;                  // the first argument, and all by place and by name; any may be NULL
  hd_keras_references references; // those of the first argument, and then the others
  int first_count;
  hd_keras_mode mode;
} hd_keras_node;

typedef struct hd_keras_layer {
  const char *name, *class_name;
  // What the tables call it: the class, or "ops.Add" or "tf.math.add" for a function. A user's class that has
  // the name of one of Keras's is "PACKAGE>CLASS".
  const char *kind;
  const json_t *config;
  const struct hd_keras_row *row;   // NULL for a model, and for a layer that an op file must define
  struct hd_keras_network *network; // of a model
  HD_VECTOR(hd_keras_node) nodes;
  int64_t first_node; // the number by which references know nodes[0]
  hd_stored_tensors weights;
} hd_keras_layer;

typedef HD_VECTOR(hd_keras_layer *) hd_keras_layers;

typedef struct hd_keras_network {
  bool is_sequential; // each layer then has one empty node, and the two lists of references are empty
  hd_keras_layers layers;
  hd_keras_references inputs, outputs;
  hd_keras_mode last_mode; // what it leaves to the calls after it
} hd_keras_network;

typedef struct {
  hd_source_model model; // first, so that specialising finds the rest
  int version, minor;    // of Keras: 2 or 3, and what follows the point or else -1
  bool is_tensorflow;    // the file shows that TensorFlow ran it
  bool is_standalone;    // from Keras 2.3 or earlier, and not from the copy in TensorFlow
  hd_keras_layer *root;
} hd_keras_model;

// Sets `root`, and declares the inputs and outputs.
void hd_keras_read_config(hd_context *cx, hd_keras_model *model, const json_t *config);
// Sets the mode of each call.
void hd_keras_settle_modes(hd_context *cx, const hd_keras_model *model);
// The file has either of the two arrangements of weights.
void hd_keras_assign_weights(hd_context *cx, hd_keras_model *model, const hd_hdf5 *file);
// Once the layers have their weights: notes the inputs that take pictures unscaled.
void hd_keras_describe_pictures(hd_context *cx, hd_keras_model *model);
hd_graph *hd_keras_build(hd_context *cx, const hd_source_model *model, const hd_library *library,
                         hd_given_input *inputs);

// A file that names no minor version counts as the newest of its version.
bool hd_keras_is_before(const hd_keras_model *model, int version, int minor);
// NULL for an input, and for a call that the model lacks.
hd_keras_node *hd_keras_node_of(const hd_keras_reference *reference);
// Of a function of two operands, as it is written. NULL if there is none.
const json_t *hd_keras_second_argument(const hd_keras_node *node);
// The shape that a layer's configuration declares for the model's input, or NULL.
const json_t *hd_keras_input_shape(const json_t *config);
// Refuses a chain of layers so long that walking it could overflow the stack.
void hd_keras_check_chain(hd_context *cx, int length);
// For a class or function as Keras writes it, with `name` as it stands there: "PACKAGE>NAME" if it is a
// user's, and NULL if it is Keras's own.
const char *hd_keras_foreign_name(hd_context *cx, const json_t *entry, const char *name);
// The type that Keras calls `name`, or HD_DTYPE_COUNT.
hd_dtype hd_keras_type(const char *name);

// All layers in a layer, itself included, but no models.
void hd_keras_add_leaves(hd_context *cx, hd_keras_layer *layer, hd_keras_layers *leaves);
// "layer 'conv1' (Conv2D)"
const char *hd_keras_subject(hd_context *cx, const hd_keras_layer *layer);

// The list or number inside Keras's wrappers for tuples, arrays and tensors. NULL for null.
const json_t *hd_keras_unwrap(const json_t *value);
// A member of an object, unwrapped.
const json_t *hd_keras_member(const json_t *object, const char *key);
// As Python judges a flag or a number.
bool hd_keras_is_true(const json_t *value);

#endif
