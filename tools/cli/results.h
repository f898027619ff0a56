// What becomes of each result in a run of many: a line, a file of its own, or rows of one file.
#ifndef HEDDLE_CLI_RESULTS_H
#define HEDDLE_CLI_RESULTS_H

#include "cli/sources.h"
#include "io/labels.h"

typedef struct results {
  session *s;
  const io_labels *labels;
  const source *names;
  io_array *stacks; // of each output, if a file is to hold all results; else NULL
  size_t *rooms;    // the bytes that they have
  int64_t count;
} results;

// Close them whether or not this succeeds.
bool results_open(session *s, const io_labels *labels, const source *names, results *out_results);
void results_close(results *r);

// `outputs` are those of a batch of `group` inputs, in which input `number` is at `place`.
bool results_add(results *r, int64_t number, const hd_tensor *outputs, int64_t place, int64_t group);
// Writes the files that hold all results.
bool results_finish(results *r);

#endif
