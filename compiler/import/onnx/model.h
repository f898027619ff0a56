// The ONNX importer's entry.
#ifndef HEDDLE_IMPORT_ONNX_MODEL_H
#define HEDDLE_IMPORT_ONNX_MODEL_H

#include "compiler/import/import.h"
#include "compiler/import/wire.h"

// Refuses all that is wrong whatever the inputs and a user's ops.
hd_source_model *hd_onnx_parse(hd_context *cx, hd_model_source *source);

#endif
