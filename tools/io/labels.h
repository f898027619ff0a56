// The names of a classifier's classes: a text file with one on each line.
#ifndef HEDDLE_IO_LABELS_H
#define HEDDLE_IO_LABELS_H

#include "io/error.h"

#include <stdint.h>

typedef struct io_labels {
  int64_t count;
  char **names;
  char *text; // what the names point into
} io_labels;

// The file is UTF-8, or UTF-16 with a byte-order mark. Blank lines, and spaces around a name, do not count.
// Free the labels whether or not this succeeds.
bool io_labels_read(const char *path, io_labels *out_labels, io_error *error);
void io_labels_free(io_labels *labels);

#endif
