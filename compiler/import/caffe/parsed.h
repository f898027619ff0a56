// A Caffe net between parsing (model.c, net.c, weights.c) and specialising (specialise.c).
#ifndef HEDDLE_IMPORT_CAFFE_PARSED_H
#define HEDDLE_IMPORT_CAFFE_PARSED_H

#include "compiler/import/caffe/model.h"
#include "compiler/import/caffe/node.h"

// A blob between one write and the next. A layer that works in place makes a new one of the same name.
typedef struct hd_caffe_blob {
  const char *name;
  const struct hd_caffe_step *producer; // NULL for an input
} hd_caffe_blob;

typedef HD_VECTOR(hd_caffe_blob *) hd_caffe_blobs;

typedef struct hd_caffe_step {
  const hd_caffe_field *definition;
  const char *name, *type;
  const hd_caffe_layer_type *row; // NULL for a type that Heddle lacks
  bool is_training;               // by a `phase` of its own
  hd_caffe_blobs bottoms, tops;
  HD_VECTOR(const hd_caffe_field *) weights;
} hd_caffe_step;

typedef struct {
  hd_source_model base;
  hd_caffe_blobs inputs, outputs;   // as base declares them
  HD_VECTOR(hd_caffe_step *) steps; // those that the outputs need, in the file's order
  const char *weights_path;         // or NULL
} hd_caffe_model;

// Fills in all but the weights.
void hd_caffe_read_net(hd_caffe_message net, hd_caffe_model *model);
// Gives each step its weights: from `stored`, or else from the net itself.
void hd_caffe_attach_weights(hd_caffe_message stored, hd_caffe_model *model);

// What a layer that is a source of data says of the pictures in its first top.
hd_picture_info hd_caffe_read_pictures(hd_caffe_message layer);
// A net for deployment has no such layer, but a file of weights often keeps the one that they were trained
// with.
void hd_caffe_recall_pictures(hd_caffe_message stored, hd_caffe_model *model);

// NULL if there is none. The old form's INNER_PRODUCT finds InnerProduct.
const hd_caffe_layer_type *hd_caffe_find_type(const char *type);
// Whether the names are the same but for case and underscores.
bool hd_caffe_same_type(const char *a, const char *b);

// "layer 'conv1' (Convolution)"
const char *hd_caffe_step_subject(hd_context *cx, const hd_caffe_step *step);

// Whether a field of a layer is a `..._param` block, or in a binary file may be one.
bool hd_caffe_is_settings(const hd_caffe_field *field);
// Sets the node's tops.
void hd_caffe_import_user_layer(hd_caffe_node *node, const hd_op *op);
// The node's next weights, in the shape that they are stored in. NULL if there are no more.
hd_value *hd_caffe_stored_weights(hd_caffe_node *node);

hd_graph *hd_caffe_specialise(hd_context *cx, const hd_source_model *base, const hd_library *library,
                              hd_given_input *inputs);

#endif
