// Sparing NonMaxSuppression the boxes that nothing reads. torchvision's detectors ask for every box, and then
// slice off the first hundred or so.
#ifndef HEDDLE_IMPORT_ONNX_WANTED_ROWS_H
#define HEDDLE_IMPORT_ONNX_WANTED_ROWS_H

#include "compiler/import/onnx/parsed.h"

// If the node is a NonMaxSuppression of whose result only the first rows are read, lowers its limit to those.
void hd_onnx_limit_to_wanted_rows(const hd_onnx_model *model, const hd_onnx_step *step, hd_onnx_node *node);

#endif
