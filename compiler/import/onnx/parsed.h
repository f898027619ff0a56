// An ONNX model between parsing (model.c) and specialising (specialise.c).
#ifndef HEDDLE_IMPORT_ONNX_PARSED_H
#define HEDDLE_IMPORT_ONNX_PARSED_H

#include "compiler/import/onnx/node.h"

typedef struct {
  const hd_onnx_node_proto *proto;
  const hd_onnx_operator *row;
  const char *name; // the node's, or else its first output's
} hd_onnx_step;

typedef struct {
  hd_source_model base;
  int opset;
  hd_map initialisers;           // from a name to an hd_onnx_tensor
  hd_map attribute_tensors;      // from an attribute to an hd_onnx_tensor
  HD_VECTOR(hd_onnx_step) steps; // those that the outputs need, producers first
} hd_onnx_model;

// "node 'conv1' (Conv)"
const char *hd_onnx_step_subject(hd_context *cx, const hd_onnx_step *step);

hd_graph *hd_onnx_specialise(hd_context *cx, const hd_source_model *base, const hd_library *library,
                             hd_given_input *inputs);

#endif
