// Reading an HDF5 file whole: its groups, their attributes that are text, and its datasets.
#ifndef HEDDLE_IMPORT_WEIGHTS_HDF5_H
#define HEDDLE_IMPORT_WEIGHTS_HDF5_H

#include "compiler/base/map.h"
#include "compiler/import/weights/stored.h"

typedef HD_VECTOR(const char *) hd_hdf5_texts;

// A path starts with a slash, but the root's is "". Backslashes, which Keras wrote on Windows, become
// slashes.
typedef struct {
  hd_map groups;   // from each path to itself
  hd_map texts;    // from "PATH@ATTRIBUTE" to its hd_hdf5_texts
  hd_map datasets; // from a path to an hd_stored_tensor of f32, bf16 or i64
} hd_hdf5;

bool hd_looks_like_hdf5(const char *bytes, size_t size);
// Leaves out the root's members whose names start with `unwanted`.
hd_hdf5 hd_hdf5_read(hd_context *cx, const char *bytes, size_t size, const char *unwanted);

#endif
