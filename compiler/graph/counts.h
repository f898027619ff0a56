// Sizes that come from data, such as the number of boxes that a detector keeps.
//
// Such a size is live like any other (ir/sizes.h), but a kernel writes its word. The graph has that word as a
// variable (flow.h) which no node takes as an input: a node needs it if its shapes or attributes have the
// size.
#ifndef HEDDLE_GRAPH_COUNTS_H
#define HEDDLE_GRAPH_COUNTS_H

#include "compiler/graph/graph.h"
#include "compiler/ir/sizes.h"

// The size that an integer of one element has, which is clamped to the range. It is a plain number if the
// value is constant, or if the range holds just one.
int64_t hd_graph_count(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value, int64_t least,
                       int64_t most);

// The same in two steps, for a size that several branches or iterations assign. `least` is below `most`.
int64_t hd_graph_new_count(hd_context *cx, const char *layer, int64_t least, int64_t most);
// `word` is what the first assignment gave, or NULL for that one.
hd_value *hd_graph_set_count(hd_context *cx, hd_graph *graph, const char *layer, int64_t size, hd_value *word,
                             hd_value *value);

// Whether one of its nodes writes a size.
bool hd_graph_has_counts(const hd_graph *graph);
// Forgets all sizes. The next import takes plain numbers for hd_graph_count: those that `words` have for the
// last.
void hd_fix_counts(hd_context *cx, const int32_t *words);

// For pruning, which goes from readers to producers. Adds the node to `needed` if it writes a size that is in
// there, and then the sizes that it has if it is in there itself.
void hd_counts_add_needs(hd_context *cx, const hd_node *node, hd_map *needed);

// What the current block has worked out from `source`, or NULL; and keeping that for later.
hd_value *hd_graph_recall(const hd_graph *graph, const void *source);
void hd_graph_remember(hd_context *cx, hd_graph *graph, const void *source, hd_value *result);

#endif
