// The folder that the compiler's cache and the binaries of OpenCL drivers share.
#ifndef HEDDLE_RUNTIME_CACHE_FOLDER_H
#define HEDDLE_RUNTIME_CACHE_FOLDER_H

#include "runtime/status.h"

#include <sys/stat.h>

// `dir` is as hd_model_options.cache_dir. Gives an absolute path, so that a change of working folder does not
// move the cache; or "" if there is none.
hd_status hd_cache_folder_find(const char *dir, char *out_dir, size_t size);
// With those above it, for the user alone.
void hd_cache_folder_make(const char *dir);
// Entries hold code that will run, so another user must not have been able to write them.
bool hd_cache_file_is_trusted(const struct stat *facts);

#endif
