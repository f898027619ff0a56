// Finds the nodes that compute what an earlier one does, such as the mask or the angles that every layer of a
// language model works out for itself.
//
//   a = cos(x); b = cos(x); y = add(a, b)   =>   a = cos(x); y = add(a, a)
#ifndef HEDDLE_GRAPH_TWINS_H
#define HEDDLE_GRAPH_TWINS_H

#include "compiler/graph/graph.h"

struct hd_schedules;

// Gives an earlier node with the same result, or else NULL, and then remembers this one in `seen`, a map by
// text. A node has no twin if a rule names its layer.
const hd_node *hd_earlier_twin(hd_context *cx, const struct hd_schedules *schedules, hd_map *seen,
                               const hd_node *node);

#endif
