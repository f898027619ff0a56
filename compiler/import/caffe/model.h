// Caffe models. docs/caffe.md says what is read.
#ifndef HEDDLE_IMPORT_CAFFE_MODEL_H
#define HEDDLE_IMPORT_CAFFE_MODEL_H

#include "compiler/import/catalogue.h"
#include "compiler/import/import.h"

// Whether the bytes are a net in the text form.
bool hd_caffe_recognise(const char *bytes, size_t size);
hd_source_model *hd_caffe_parse(hd_context *cx, hd_model_source *source);

void hd_caffe_list_layers(hd_context *cx, hd_layer_names *out_names);

#endif
