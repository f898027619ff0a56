// A bundle in a model's place, so that whatever runs or times a model takes one.
#ifndef HEDDLE_DRIVER_BUNDLE_MODEL_H
#define HEDDLE_DRIVER_BUNDLE_MODEL_H

#include "compiler/driver/model.h"

// By its first bytes, or else its name.
bool hd_path_is_bundle(const char *path);
// Sets the model's `bundle` and `device`, and a `file` that has only a path, inputs and outputs.
void hd_model_open_bundle(hd_context *cx, hd_model *model, const char *path, const hd_model_options *options);
// Raises if the model is a bundle.
void hd_model_need_graph(hd_context *cx, const hd_model *model);

#endif
