// Reading a model's input from a file in any of the formats.
#ifndef HEDDLE_IO_LOAD_H
#define HEDDLE_IO_LOAD_H

#include "io/file.h"
#include "io/prepare.h"

typedef struct io_request {
  hd_dtype type;
  const hd_shape *shape; // with -1 for a free axis; NULL if even the rank is free
  io_recipe recipe;      // for pictures
  int64_t index,
      batch; // the first item of an IDX file, and how many to take where the shape leaves that free
} io_request;

typedef struct io_loaded {
  io_array array; // of the requested type; only a picture is fitted to the requested shape
  io_format format;
  bool is_picture;
  io_story story; // empty if the values are just as stored
} io_loaded;

// `bytes` are what io_file_read gave.
bool io_load_bytes(io_bytes bytes, const io_request *request, io_loaded *out_loaded, io_error *error);

// How many items an IDX file has from `first` on. Having none is a failure.
bool io_idx_count(io_bytes bytes, int64_t first, int64_t *out_count, io_error *error);

#endif
