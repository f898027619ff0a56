// What the two passes of parsing share. The first (nodes.c) lists the nodes of every graph, and the second
// (order.c) connects and orders them.
#ifndef HEDDLE_IMPORT_ONNX_READER_H
#define HEDDLE_IMPORT_ONNX_READER_H

#include "compiler/import/onnx/parsed.h"

// The names of one graph, or of one call of a function.
typedef struct hd_onnx_names {
  hd_map variables;
  const struct hd_onnx_names *outer; // a subgraph sees these too
  const struct hd_onnx_call *call;   // that it lies in, or NULL
} hd_onnx_names;

typedef struct hd_onnx_call {
  const Hd__Onnx__FunctionProto *function;
  const hd_onnx_node_proto *node;
  const char *name;
  const hd_onnx_names *caller;
  int opset;
} hd_onnx_call;

typedef struct {
  hd_onnx_step step; // first, so that a pointer to it leads here
  const hd_onnx_names *reads;
  hd_onnx_names *writes;
  enum { HD_ONNX_UNSEEN, HD_ONNX_OPEN, HD_ONNX_PLACED } state;
  int needs_placed;
} hd_onnx_listed_step;

typedef HD_VECTOR(hd_onnx_listed_step *) hd_onnx_listed_steps;

typedef struct {
  hd_onnx_scope scope; // first, likewise
  hd_onnx_names names;
  hd_byte_runs initialisers;
  hd_onnx_listed_steps listed;
} hd_onnx_listed_scope;

typedef struct {
  hd_context *cx;
  hd_onnx_model *model;
  const Hd__Onnx__ModelProto *proto;
  hd_onnx_files files;
  hd_onnx_listed_steps all_steps;
} hd_onnx_reader;

hd_onnx_listed_scope *hd_onnx_list_nodes(hd_onnx_reader *reader, hd_bytes graph);
void hd_onnx_order_steps(hd_onnx_reader *reader, hd_onnx_listed_scope *root);

#endif
