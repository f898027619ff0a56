// Whether a CPU kernel may flush denormals from its start to its end, or at least through some of its stages.
//
// Only sums of products may flush. But a bias of ordinary size, a ReLU or a maximum that follows one gives
// the same in either mode, so such a kernel need not change the mode around each of its sums, as
// codegen/flushing.h has the others do.
#ifndef HEDDLE_GRAPH_DENORMALS_H
#define HEDDLE_GRAPH_DENORMALS_H

#include "compiler/graph/graph.h"
#include "compiler/schedule/stage.h"

// Sets `may_flush` of a kernel that is not yet scheduled, or failing that, of those of its stages that allow
// it. `nodes` are its own, producers first, and `funcs` maps their results to the kernel's funcs.
void hd_allow_flushing(hd_context *cx, hd_kernel *kernel, hd_nodes nodes, const hd_map *funcs);

#endif
