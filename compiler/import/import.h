// Reading model files. A file is parsed once, and specialised to a graph for each set of input shapes.
#ifndef HEDDLE_IMPORT_IMPORT_H
#define HEDDLE_IMPORT_IMPORT_H

#include "compiler/graph/graph.h"

// An input or output as the model declares it.
typedef struct {
  const char *name;
  hd_dtype type;
  bool has_shape;
  hd_shape shape;                   // -1 where any extent is allowed
  const char *symbols[HD_MAX_RANK]; // the names of such axes, or NULL
} hd_declaration;

// An input as a run gives it.
typedef struct {
  hd_dtype type;
  hd_shape shape;
  const void *data; // may be NULL
  // Set by hd_source_model_specialise when the input's values decided a shape or an attribute. The graph is
  // then right for these values alone. If they are needed and `data` is NULL, that is an error.
  bool is_pinned;
} hd_given_input;

typedef struct hd_source_model {
  HD_VECTOR(hd_declaration) inputs, outputs;
  HD_VECTOR(const char *) other_files; // the paths of all else that was read, such as external weights
  hd_graph *(*specialise)(hd_context *cx, const struct hd_source_model *model, const hd_library *library,
                          hd_given_input *inputs);
} hd_source_model;

// `bytes` are the contents of `path`, and must outlive the context. `path` gives the format, the name in
// messages and the folder of external data; it is NULL for an ONNX model that is in memory alone.
hd_source_model *hd_source_model_parse(hd_context *cx, const char *path, const void *bytes, size_t size);

// `inputs` has an entry for each declared input. A type or shape that the model does not allow is an error.
// The graph lives in `cx`, which need not be the model's context but must not outlive it.
hd_graph *hd_source_model_specialise(hd_context *cx, const hd_source_model *model, const hd_library *library,
                                     hd_given_input *inputs);

#endif
