// Values that an importer needs at compile time, such as the shape that a reshape takes as a tensor.
#ifndef HEDDLE_IMPORT_KNOWN_H
#define HEDDLE_IMPORT_KNOWN_H

#include "compiler/import/import.h"

typedef struct {
  hd_graph *graph;
  hd_given_input *inputs; // one for each of the graph's
  hd_map constants;       // from a value to the constant that it equals in this run
} hd_known_values;

// The elements of `value`. The graph inputs that it depends on are read, and marked as pinned.
const void *hd_known_data(hd_context *cx, hd_known_values *known, hd_value *value);

#endif
