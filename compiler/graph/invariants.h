// The verifier of graphs: what every pass may assume of one, and must keep true. Both functions raise
// HD_INTERNAL, and say what is wrong.
#ifndef HEDDLE_GRAPH_INVARIANTS_H
#define HEDDLE_GRAPH_INVARIANTS_H

#include "compiler/graph/network.h"

// Each value that a node or an output takes is a constant, an input, or a result of an earlier node. Each
// node's definition reads those very values, and gives the shapes and types of its results. No node is
// unused.
void hd_check_graph(hd_context *cx, const hd_graph *graph);

// Each node has its facts, each layout lists every axis once, and each slot lies within its memory.
void hd_check_network(hd_context *cx, hd_network *network);

#endif
