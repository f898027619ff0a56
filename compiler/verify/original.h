// A graph as its importer made it, kept beside the one that the compiler rewrites. Folding batch norms and
// narrowing to 16 bits are thus checked along with the kernels.
#ifndef HEDDLE_VERIFY_ORIGINAL_H
#define HEDDLE_VERIFY_ORIGINAL_H

#include "compiler/graph/graph.h"

typedef struct {
  hd_graph *graph;
  hd_map twins;    // from the values of the graph that is rewritten
  hd_graph *aside; // has the twins of nodes that are not in `graph`
  // These are set by hd_original_fix.
  const int32_t *words;
  hd_map live_shapes, live_attributes; // from twins, to what they had before
} hd_original;

// Call it before any pass has run. Constants are shared.
hd_original hd_original_create(hd_context *cx, const hd_graph *graph);

// Where sizes vary, gives every twin the sizes of one run (measure/live.h), by applying its op again. The
// reference thus knows nothing of live sizes.
void hd_original_fix(hd_context *cx, hd_original *original, const int32_t *words);

// The original of a value. One that a pass added gets the same op, applied to the originals of its inputs.
hd_value *hd_original_of(hd_context *cx, hd_original *original, hd_value *value);

// Whether all of its results are empty. Such a twin keeps the definition that it had, and is never computed.
bool hd_gives_nothing(const hd_node *node);
// "" for a node with no name.
const char *hd_layer_of(const hd_node *node);

#endif
