// All the ONNX operators that have an importer.
#ifndef HEDDLE_IMPORT_ONNX_OPERATORS_H
#define HEDDLE_IMPORT_ONNX_OPERATORS_H

#include "compiler/import/catalogue.h"

bool hd_onnx_is_standard_domain(const char *domain);
// NULL when there is none.
const struct hd_onnx_operator *hd_onnx_find_operator(const char *domain, const char *type);
// The attributes that hold its subgraphs, and then NULL. `row` may be NULL.
const char *const *hd_onnx_body_names(const struct hd_onnx_operator *row);
void hd_onnx_list_layers(hd_context *cx, hd_layer_names *out_names);

#endif
