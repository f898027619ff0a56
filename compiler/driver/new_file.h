// The files that are written for a model, as drafts (base/draft.h). None takes the place of a file that the
// model is protecting. Failures raise errors that name the file.
#ifndef HEDDLE_DRIVER_NEW_FILE_H
#define HEDDLE_DRIVER_NEW_FILE_H

#include "compiler/base/context.h"
#include "compiler/base/draft.h"
#include "heddle/heddle.h"

typedef struct hd_new_file hd_new_file;

// Unless it is published, it goes when the context is destroyed. `model` is NULL for a file that is updated.
hd_new_file *hd_new_file_open(hd_context *cx, const hd_model *model, const char *path, hd_path_origin origin);
void hd_new_file_add(hd_new_file *output, const void *bytes, size_t size);
void hd_new_file_add_text(hd_new_file *output, const char *text);
uint64_t hd_new_file_size(const hd_new_file *output);
// Gives them their names, once all are safely on disk and may have them.
void hd_new_files_publish(hd_new_file *const *outputs, int count);

#endif
