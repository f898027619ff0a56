// Whether a CPU kernel may flush denormals from its start to its end.
//
// Only sums of products may flush. But a bias of ordinary size, a ReLU or a maximum that follows one gives
// the same in either mode, so such a kernel need not change the mode around each of its sums, as
// codegen/flushing.h has the others do.
#ifndef HEDDLE_GRAPH_DENORMALS_H
#define HEDDLE_GRAPH_DENORMALS_H

#include "compiler/graph/graph.h"

// `nodes` are one kernel's, producers first.
bool hd_may_flush_throughout(hd_context *cx, hd_nodes nodes);

#endif
