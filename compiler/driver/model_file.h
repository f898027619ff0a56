// A model on disk. The cache remembers what an unchanged file holds, so it is read only when it must be
// compiled.
#ifndef HEDDLE_DRIVER_MODEL_FILE_H
#define HEDDLE_DRIVER_MODEL_FILE_H

#include "compiler/driver/cache.h"
#include "compiler/driver/files.h"
#include "compiler/import/import.h"

// Another file that the model refers to, such as its weights.
typedef struct {
  const char *path; // absolute
  hd_stamp stamp;
} hd_model_part;

typedef struct {
  const char *path;
  const char *weights_path; // as given or found, or NULL
  // The same two, which outlast a change of the working folder.
  const char *absolute_path, *absolute_weights_path;
  int file;          // kept open, so that renaming or deleting the file does not take the model away
  hd_digest content; // of the file and its parts
  // A part was written so lately that `content` may not be what the importer saw. Cache no plans by it.
  bool is_uncertain;
  bool has_random_weights;
  hd_foreign_layers foreign_layers;
  HD_VECTOR(hd_tensor_info) inputs, outputs;
  HD_VECTOR(hd_model_part) parts;

  hd_context *parse_cx; // holds `parsed`, while there is one
  const hd_source_model *parsed;
} hd_model_file;

// It lives as long as `cx`. `weights_path` is NULL for the format's default.
hd_model_file *hd_model_file_open(hd_context *cx, const char *path, const char *weights_path,
                                  hd_cache *cache);

// Parses the file again if need be, and raises in `cx` if it no longer holds what it did when opened.
const hd_source_model *hd_model_file_parse(hd_context *cx, hd_model_file *model);
// Raises if a part has been written since the model was opened. An importer may read parts at any time, so
// call this before trusting what was made from a parse.
void hd_model_file_check_parts(hd_context *cx, const hd_model_file *model);
// Frees the parse, which is as large as the file.
void hd_model_file_forget(hd_model_file *model);

#endif
