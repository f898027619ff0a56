// Applies the rewrites of the graph's op files until none matches. docs/rewrites.md has their language.
//
//   rewrite twice_is_once { match y = relu(relu(x)); replace relu(x) }
//   relu(relu(relu(x)))  =>  relu(x)
#ifndef HEDDLE_GRAPH_REWRITE_H
#define HEDDLE_GRAPH_REWRITE_H

#include "compiler/graph/graph.h"

struct hd_schedules;

// Those that are not marked `after precision`.
void hd_rewrite_graph(hd_context *cx, hd_graph *graph);
// Those that are. They see the types that hd_narrow_graph chose, and may ask about rules.
void hd_rewrite_narrowed_graph(hd_context *cx, hd_graph *graph, const struct hd_schedules *schedules);

#endif
