// The IDX format, in which MNIST and its kin are published.
#ifndef HEDDLE_IO_IDX_H
#define HEDDLE_IO_IDX_H

#include "io/array.h"
#include "io/file.h"

// Takes `count` items along the first axis, starting at `first`.
bool io_idx_decode(io_bytes bytes, int64_t first, int64_t count, io_array *out_array, io_error *error);
bool io_idx_decode_all(io_bytes bytes, io_array *out_array, io_error *error);

#endif
