// Keras models: .h5, .keras, and .json with its weights apart. docs/keras.md says what runs.
#ifndef HEDDLE_IMPORT_KERAS_KERAS_H
#define HEDDLE_IMPORT_KERAS_KERAS_H

#include "compiler/import/catalogue.h"
#include "compiler/import/import.h"

bool hd_keras_recognise(const char *bytes, size_t size);
hd_source_model *hd_keras_parse(hd_context *cx, hd_model_source *source);
void hd_keras_list_layers(hd_context *cx, hd_layer_names *out_names);

#endif
