// ONNX's values that are not tensors. They exist in the importer alone, as lists of ordinary values. An
// optional that has an element is that element.
#ifndef HEDDLE_IMPORT_ONNX_SEQUENCE_H
#define HEDDLE_IMPORT_ONNX_SEQUENCE_H

#include "compiler/import/onnx/node.h"

typedef enum {
  HD_ONNX_SEQUENCE,
  HD_ONNX_EMPTY_OPTIONAL,
  HD_ONNX_LACKING, // an operator's optional output that we do not compute
} hd_onnx_compound_kind;

typedef struct {
  hd_value base; // all zero but its name
  hd_onnx_compound_kind kind;
  // At most one of these says what comes before `items`:
  hd_value *rows;          // tensors of one shape, along its first axis, whose size may be live
  hd_value *bytes, *count; // any tensors, as packed.h keeps them
  const void *loop; // what earlier iterations have added, which cannot be read. It tells whose they are.
  hd_values items;
} hd_onnx_compound;

hd_onnx_compound *hd_onnx_compound_create(hd_context *cx, hd_onnx_compound_kind kind);
// NULL for a tensor.
hd_onnx_compound *hd_onnx_as_compound(hd_value *value);
// Refuses all else.
hd_value *hd_onnx_tensors_only(hd_context *cx, hd_value *value);
// All of a sequence that is neither packed nor a loop's, along a new first axis. NULL if there is nothing, or
// the tensors differ in shape.
hd_value *hd_onnx_stack_sequence(hd_layer *layer, const hd_onnx_compound *sequence);
bool hd_onnx_takes_compounds(const hd_onnx_operator *row);

#endif
