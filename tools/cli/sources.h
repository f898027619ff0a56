// Where one of a model's inputs comes from, in a run of many: a folder, a whole IDX file, or one file for
// all.
#ifndef HEDDLE_CLI_SOURCES_H
#define HEDDLE_CLI_SOURCES_H

#include "cli/inputs.h"
#include "io/file.h"

typedef struct source {
  input_request request;
  int64_t count;  // 0 for one file
  char **paths;   // of a folder's files, sorted
  size_t prefix;  // the length of the folder's part of them
  bool has_twins; // two of them differ in their extensions alone
  io_bytes bytes; // of any other file
} source;

bool is_folder(const char *path);

// Close it whether or not this succeeds.
bool source_open(const session *s, const input_request *request, source *out_source);
void source_close(source *from);

// The caller frees the tensor's data, even after a failure. What was done to it is said for the first alone.
bool source_load(session *s, const source *from, int64_t number, hd_tensor *out_tensor);

typedef struct item_name {
  char text[4096];
} item_name;

// A file's path within the folder, or an item's number.
item_name source_name(const session *s, const source *from, int64_t number);
// Likewise, but without the extension if that leaves the names apart.
item_name source_stem(const session *s, const source *from, int64_t number);

#endif
