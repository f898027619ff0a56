// Layers that a user's op file defines. docs/own-layers.md has the rules.
#ifndef HEDDLE_IMPORT_USER_LAYER_H
#define HEDDLE_IMPORT_USER_LAYER_H

#include "compiler/import/layer.h"

// A layer of a type that its importer lacks.
typedef struct {
  const char *type, *name; // the type may follow a domain and a dot, or a Keras package and a '>'
  bool is_node;            // its format speaks of nodes and operators
} hd_foreign_layer;

typedef HD_VECTOR(hd_foreign_layer) hd_foreign_layers;

// The op from a user's file that defines this type of layer, or NULL.
const hd_op *hd_user_op(hd_context *cx, const hd_library *library, const char *type);

// Names all that no user's op defines, so that one try shows how far the model is from running.
void hd_refuse_unknown_layers(hd_context *cx, const hd_library *library, const hd_foreign_layers *layers);

// Applies the op to a layer's tensors and attributes, as the model names them. It must give `result_count`
// results or more.
hd_values hd_user_layer_apply(hd_layer *layer, const hd_op *op, hd_values inputs, hd_bindings attributes,
                              int result_count);

// The shape that the op asks of its next tensor, given those before it.
hd_shape hd_user_next_shape(hd_context *cx, const hd_op *op, hd_values inputs, hd_bindings attributes);

#endif
