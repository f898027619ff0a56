// Reading files, and telling whether they have changed.
#ifndef HEDDLE_DRIVER_FILES_H
#define HEDDLE_DRIVER_FILES_H

#include "compiler/base/context.h"
#include "compiler/driver/digest.h"

// Any write to a file changes its stamp, unless it comes within one tick of the file system's clock.
typedef struct {
  int64_t device, inode, size, modified_ns, changed_ns;
} hd_stamp;

// All zero if the file cannot be found.
hd_stamp hd_stamp_of_path(const char *path);
hd_stamp hd_stamp_of_file(int file);
bool hd_stamp_equal(hd_stamp a, hd_stamp b);

// On the clock that stamps use.
int64_t hd_wall_clock_ns(void);
// Whether the stamp was already too old at `since_ns` for a write from then on to leave it as it is.
bool hd_stamp_is_settled(hd_stamp stamp, int64_t since_ns);

// Opens a regular file until the context is destroyed. Failure raises an error that names the path.
int hd_file_open(hd_context *cx, const char *path);
// The whole file, followed by a NUL.
const char *hd_file_read(hd_context *cx, int file, const char *path, size_t *out_size);
// The same, for a file that need not stay open.
const char *hd_file_read_path(hd_context *cx, const char *path, size_t *out_size);
// Of a file's contents, read a piece at a time.
hd_digest hd_file_digest(hd_context *cx, const char *path);

// Resolves links in the folders, but not in the last name: a model's other files lie beside that.
const char *hd_absolute_path(hd_context *cx, const char *path);

typedef HD_VECTOR(hd_source) hd_sources;

// Appends the text file at `path`, or the files under that folder whose names end in `suffix`, by name.
void hd_sources_add(hd_context *cx, hd_sources *sources, const char *path, const char *suffix);

#endif
