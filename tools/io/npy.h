// NumPy's .npy and .npz formats.
#ifndef HEDDLE_IO_NPY_H
#define HEDDLE_IO_NPY_H

#include "io/array.h"
#include "io/file.h"

// Versions 1 to 3, either byte order, C or Fortran order.
bool io_npy_decode(io_bytes bytes, io_array *out_array, io_error *error);

// NumPy has no bf16, so convert that first.
bool io_npy_encode(const io_array *array, io_bytes *out_bytes, io_error *error);

// Of two arrays with one name, the later is kept.
bool io_npz_encode(const char *const *names, const io_array *arrays, int count, io_bytes *out_bytes,
                   io_error *error);

typedef struct io_archive {
  int count;
  char **names; // without ".npy"
  io_array *arrays;
} io_archive;

// Compressed or not. Free the archive whether or not this succeeds.
bool io_npz_decode(io_bytes bytes, io_archive *out_archive, io_error *error);
void io_archive_free(io_archive *archive);

#endif
