// An ONNX model between parsing (model.c, reader.h) and specialising (specialise.c). Names are resolved, and
// calls of the model's own functions are replaced by their bodies.
#ifndef HEDDLE_IMPORT_ONNX_PARSED_H
#define HEDDLE_IMPORT_ONNX_PARSED_H

#include "compiler/import/onnx/node.h"

typedef Hd__Onnx__GraphProto hd_onnx_graph_proto;

// What a name stands for.
typedef struct {
  const char *name;
  int number; // in the whole model
  const struct hd_onnx_scope *scope;
  const hd_onnx_tensor *initialiser;
  struct hd_onnx_step *producer; // NULL for an input or an initialiser
} hd_onnx_variable;

typedef HD_VECTOR(hd_onnx_variable *) hd_onnx_variables;

typedef struct hd_onnx_step {
  const hd_onnx_node_proto *proto;
  const hd_onnx_operator *row;
  const char *name; // the node's, or else its first output's
  int opset;
  int number;                        // in the whole model
  hd_onnx_variables inputs, outputs; // NULL where one is left out
  struct hd_onnx_scope *bodies[2];   // If has "then" and "else"; Loop and Scan have one
  hd_onnx_variables captures;        // what the bodies read from outside them
} hd_onnx_step;

// The model's graph, or a subgraph.
typedef struct hd_onnx_scope {
  const hd_onnx_graph_proto *proto;
  hd_onnx_variables inputs, outputs;
  HD_VECTOR(hd_onnx_step *) steps; // those that the outputs need, producers first
} hd_onnx_scope;

typedef struct {
  hd_source_model base;
  hd_onnx_scope *root;
  int variable_count, step_count;
  hd_map attribute_tensors; // from an attribute to an hd_onnx_tensor
} hd_onnx_model;

// "node 'conv1' (Conv)"
const char *hd_onnx_step_subject(hd_context *cx, const hd_onnx_step *step);

hd_graph *hd_onnx_specialise(hd_context *cx, const hd_source_model *base, const hd_library *library,
                             hd_given_input *inputs);

#endif
