// Values that an importer needs at compile time, such as the shape that a reshape takes as a tensor.
#ifndef HEDDLE_IMPORT_KNOWN_H
#define HEDDLE_IMPORT_KNOWN_H

#include "compiler/import/import.h"

typedef struct {
  hd_graph *graph;
  hd_given_input *inputs; // one for each of the graph's
  hd_map constants;       // from a value to the constant that it equals in this run
  // For an importer that can cut a model into segments. It sets `earlier_nodes` to the graph's count before
  // each layer. A value that those nodes compute from data then raises with `must_wait` set.
  int earlier_nodes;
  bool must_wait;
  const hd_value *awaited; // that value
  bool is_resumed;         // the graph is not the first segment
} hd_known_values;

// What a value depends on, leaving out what is known already.
typedef struct {
  int64_t bools, integers, floats; // elements of the graph's inputs
  bool lacks_data;                 // one of those inputs came without
  bool is_heavy;                   // a tensor on the way is more than a short list, or is a variable
  bool has_earlier_nodes;
} hd_known_sources;

hd_known_sources hd_known_find_sources(hd_context *cx, const hd_known_values *known, hd_value *value);

// Raises with `must_wait` set.
_Noreturn void hd_known_wait(hd_context *cx, hd_known_values *known);

// The elements of `value`. The graph inputs that it depends on are read, and marked as pinned.
const void *hd_known_data(hd_context *cx, hd_known_values *known, hd_value *value);

#endif
