// Storing a float32 network's activations and weights in 16 bits. docs/precision.md has the rules.
//
//   y: f32 = relu(conv(x: f32, w: f32))   =>   y: f16 = relu(conv(convert(x): f16, w: f16))
#ifndef HEDDLE_GRAPH_PRECISION_H
#define HEDDLE_GRAPH_PRECISION_H

#include "compiler/graph/network.h"

// Changes no type for f32 and tf32. It follows hd_rewrite_graph, so that weights are rounded once.
void hd_narrow_graph(hd_context *cx, hd_graph *graph, const hd_schedules *schedules);

// The result types to expand `node` with, once fusion is decided: a value that is not stored, and that no
// anchor reads, is not rounded. NULL for a node that hd_narrow_graph left alone.
const hd_dtype *hd_fused_result_types(hd_context *cx, hd_network *network, const hd_node *node);

#endif
