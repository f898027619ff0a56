// Reading model files. A file is parsed once, and specialised to a graph for each set of input shapes.
#ifndef HEDDLE_IMPORT_IMPORT_H
#define HEDDLE_IMPORT_IMPORT_H

#include "compiler/import/user_layer.h"

// An input or output as the model declares it.
typedef struct {
  const char *name;
  hd_dtype type;
  bool has_shape;
  hd_shape shape;                   // -1 where any extent is allowed
  const char *symbols[HD_MAX_RANK]; // the names of such axes, or NULL
  hd_shape usual_shape;             // these three are as in hd_tensor_info
  bool needs_usual_size;
  hd_picture_info pictures;
} hd_declaration;

// An input as a run gives it.
typedef struct {
  hd_dtype type;
  hd_shape shape;   // its sizes may be live
  const void *data; // may be NULL
  // Set by hd_source_model_specialise when the input's values decided a shape or an attribute. The graph is
  // then right for these values alone. If they are needed and `data` is NULL, that is an error.
  bool is_pinned;
} hd_given_input;

typedef struct hd_source_model {
  HD_VECTOR(hd_declaration) inputs, outputs;
  bool has_random_weights;          // it came with none. The driver refuses that, unless it is allowed.
  hd_foreign_layers foreign_layers; // a user's ops must define these
  hd_graph *(*specialise)(hd_context *cx, const struct hd_source_model *model, const hd_library *library,
                          hd_given_input *inputs);
} hd_source_model;

// What an importer is given.
typedef struct hd_model_source {
  const char *path;  // gives the name in messages, and the folder of other files
  const char *bytes; // followed by a NUL, and alive as long as the context
  size_t size;
  const char *weights_path; // NULL if none was given or found
  // Reads another file in the same way, and makes it a part of the model.
  const char *(*read)(hd_context *cx, struct hd_model_source *source, const char *path, size_t *out_size);
} hd_model_source;

// Whether the bytes hold `mark`, in any case, at `offset`.
bool hd_has_mark(const char *bytes, size_t size, size_t offset, const char *mark);
// From its last dot on, or the empty string at its end.
const char *hd_extension_of(const char *path);
// Whether `path` ends in one of `extensions`, such as ".h5 .keras", in any case.
bool hd_has_extension(const char *path, const char *extensions);
// Refuses what a failed download leaves: an empty file, a Git LFS pointer or a web page.
void hd_refuse_failed_download(hd_context *cx, const char *bytes, size_t size);

// `inputs` has an entry for each declared input. A type or shape that the model does not allow is an error.
// The graph lives in `cx`, which need not be the model's context but must not outlive it.
hd_graph *hd_source_model_specialise(hd_context *cx, const hd_source_model *model, const hd_library *library,
                                     hd_given_input *inputs);

#endif
