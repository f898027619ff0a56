// Laying out the ports that are state, and appending to a cache in place.
//
//   present = concat(past, new, axis = 2)   =>   axis 2 is outermost in both, `past` is the start of
//                                                `present`, and `new` is stored right after it
#ifndef HEDDLE_GRAPH_STATE_H
#define HEDDLE_GRAPH_STATE_H

#include "compiler/graph/network.h"

// Before nodes have facts: puts a copy before what may be appended to a state. The copy takes the state's
// type and layout, and fusion merges it with whatever computes its input.
void hd_separate_appended(hd_context *cx, hd_graph *graph);

void hd_place_states(hd_context *cx, hd_network *network);

#endif
