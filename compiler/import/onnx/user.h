#ifndef HEDDLE_IMPORT_ONNX_USER_H
#define HEDDLE_IMPORT_ONNX_USER_H

#include "compiler/import/onnx/node.h"

// "Conv", or "com.example.Blur" outside the standard domain.
const char *hd_onnx_full_type(hd_context *cx, const hd_onnx_node_proto *proto);

// The row that imports this node by a user's op, or NULL if none defines it. It wins over a built-in row.
const hd_onnx_operator *hd_onnx_user_operator(hd_context *cx, const hd_library *library,
                                              const hd_onnx_node_proto *proto);

#endif
