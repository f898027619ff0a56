// A file that appears whole or not at all. Failures raise errors that name it.
#ifndef HEDDLE_BASE_NEW_FILE_H
#define HEDDLE_BASE_NEW_FILE_H

#include "compiler/base/context.h"

typedef struct hd_new_file hd_new_file;

// Until it is published the bytes go to another name, which the context deletes when it is destroyed.
hd_new_file *hd_new_file_open(hd_context *cx, const char *path);
void hd_new_file_add(hd_new_file *output, const void *bytes, size_t size);
void hd_new_file_add_text(hd_new_file *output, const char *text);
uint64_t hd_new_file_size(const hd_new_file *output);
// Gives them their names, once all are safely on disk.
void hd_new_files_publish(hd_new_file *const *outputs, int count);

#endif
