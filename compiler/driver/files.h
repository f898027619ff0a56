// Reading files. A failure raises an error that names the path.
#ifndef HEDDLE_DRIVER_FILES_H
#define HEDDLE_DRIVER_FILES_H

#include "compiler/base/context.h"
#include "compiler/driver/digest.h"

// Opens a regular file until the context is destroyed, or until hd_file_close.
int *hd_file_open(hd_context *cx, const char *path);
void hd_file_close(int *file);
size_t hd_file_size(int file);

typedef struct {
  const char *bytes; // followed by a NUL; NULL unless they were asked for
  size_t size;
  hd_digest digest; // of these very bytes
} hd_file_contents;

hd_file_contents hd_file_read(hd_context *cx, int file, const char *path, bool keeps_bytes);
// The same, for a file that need not stay open.
hd_file_contents hd_file_read_path(hd_context *cx, const char *path, bool keeps_bytes);

bool hd_is_folder(const char *path);
// Resolves links in the folders, but not in the last name: a model's other files lie beside that.
const char *hd_absolute_path(hd_context *cx, const char *path);

typedef HD_VECTOR(hd_source) hd_sources;

// Appends the text file at `path`, or the files under that folder whose names end in `suffix`, by name.
void hd_sources_add(hd_context *cx, hd_sources *sources, const char *path, const char *suffix);

#endif
