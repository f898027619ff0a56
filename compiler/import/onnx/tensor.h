// Tensors stored in an ONNX model, or in files beside it.
#ifndef HEDDLE_IMPORT_ONNX_TENSOR_H
#define HEDDLE_IMPORT_ONNX_TENSOR_H

#include "compiler/import/import.h"
#include "compiler/import/onnx/narrow.h"
#include "compiler/import/wire.h"

typedef struct {
  const char *name;
  hd_dtype type;
  hd_shape shape;
  const void *data;             // dense, and perhaps unaligned
  const hd_onnx_narrow *narrow; // the type in the file, where `type` only holds its values
} hd_onnx_tensor;

typedef struct {
  hd_model_source *source;
  hd_map read; // from a location to its hd_bytes
} hd_onnx_files;

// The type with this number in TensorProto.DataType. One that Heddle lacks is refused by name.
hd_dtype hd_onnx_type(hd_context *cx, int64_t code);

const hd_onnx_tensor *hd_onnx_tensor_read(hd_context *cx, hd_onnx_files *files, hd_bytes message);

#endif
