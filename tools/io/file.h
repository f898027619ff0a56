// Whole files in memory: reading, telling their format, and replacing them in one step.
#ifndef HEDDLE_IO_FILE_H
#define HEDDLE_IO_FILE_H

#include "io/error.h"

#include <stddef.h>
#include <stdint.h>

// Free `data` with free().
typedef struct io_bytes {
  uint8_t *data;
  size_t size;
} io_bytes;

// Reads a file or a pipe, and unpacks it if it is in gzip format. A zero byte follows the data.
bool io_file_read(const char *path, io_bytes *out_bytes, io_error *error);

// Fails if packed data grows by far more than real data does, as a file made to exhaust memory would.
bool io_check_unpacking(uint64_t packed, uint64_t unpacked, io_error *error);

// `path` ends up with all of the bytes, or as it was. Unless the user named it, it replaces only a file that
// Heddle made.
bool io_file_write(const char *path, bool is_named, io_bytes bytes, io_error *error);

typedef enum io_format { IO_UNKNOWN, IO_NPY, IO_PNG, IO_JPEG, IO_IDX, IO_ZIP } io_format;

// Goes by the first bytes.
io_format io_file_format(io_bytes bytes);

#endif
