// A model on disk. Its files are hashed whenever it is opened. The cache remembers what files with those
// digests declare, so they are parsed only when the model must be compiled.
#ifndef HEDDLE_DRIVER_MODEL_FILE_H
#define HEDDLE_DRIVER_MODEL_FILE_H

#include "compiler/driver/cache.h"
#include "compiler/driver/files.h"
#include "compiler/import/import.h"

// One file of a model: the model's own, or one that it refers to, such as its weights.
typedef struct {
  const char *path;      // absolute, but through the same links as the importer's
  const char *real_path; // where those led when the model was opened
  size_t size;
  hd_digest digest;
} hd_model_part;

typedef struct {
  const char *path;
  const char *weights_path; // as given or found, or NULL
  // The same two, which outlast a change of the working folder.
  const char *absolute_path, *absolute_weights_path;
  int file;          // kept open, so that renaming or deleting the file does not take the model away
  hd_digest content; // of all its parts
  bool has_random_weights;
  hd_foreign_layers foreign_layers;
  HD_VECTOR(hd_tensor_info) inputs, outputs;
  HD_VECTOR(hd_model_part) parts; // in the order of reading, so the first is `file`

  hd_context *parse_cx; // holds `parsed`, while there is one
  const hd_source_model *parsed;
} hd_model_file;

// It lives as long as `cx`. `weights_path` is NULL for the format's default.
hd_model_file *hd_model_file_open(hd_context *cx, const char *path, const char *weights_path,
                                  hd_cache *cache);

// Parses the file again if need be, and raises in `cx` if it no longer holds what it did when opened.
const hd_source_model *hd_model_file_parse(hd_context *cx, hd_model_file *model);
// Frees the parse, which is as large as the file.
void hd_model_file_forget(hd_model_file *model);

#endif
