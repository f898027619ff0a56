// Proving from a graph's index expressions that a batch can be cut into pieces.
//
// Each tensor that depends on the batch must hold its samples along one axis, as
//   index = (outer * samples + n) * inner + rest
// and its elements for sample n may read only those for sample n of other such tensors.
#ifndef HEDDLE_TEAM_SAMPLES_H
#define HEDDLE_TEAM_SAMPLES_H

#include "compiler/graph/graph.h"

typedef struct {
  // The first layer in which a sample may read another, or NULL.
  const hd_node *mixer;
  // Else NULL, or why pieces would still give other results: "output 'y' does not ...".
  const char *obstacle;
  // Else a digest of what is computed for one sample. Graphs for other batch sizes compute the same if theirs
  // is equal.
  uint64_t digest;
} hd_sample_proof;

// `is_batched` says which inputs have `samples`, at least 2, on their first axis. It prunes the graph.
hd_sample_proof hd_prove_samples_apart(hd_context *cx, hd_graph *graph, const bool *is_batched,
                                       int64_t samples);

#endif
