// Running the phases of passes.h that lead from a graph to lowered kernels.
#ifndef HEDDLE_DRIVER_KERNELS_H
#define HEDDLE_DRIVER_KERNELS_H

#include "compiler/driver/compile.h"
#include "compiler/graph/network.h"
#include "compiler/lower/lower.h"

// The rules for the target: the user's, then the built-in ones.
hd_schedules *hd_load_rules(hd_context *cx, const hd_graph *graph, const hd_compile_settings *settings);
// The graph phase, which also loads the rules. A graph serves one call.
const hd_schedules *hd_prepare_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings);
// The user's schedule files, with OpenCV's translated for this graph.
const char *hd_describe_rules(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings);
// The network phase. A prepared graph serves any number of calls.
hd_network *hd_arrange_network(hd_context *cx, hd_graph *graph, const hd_schedules *schedules);

// In the functions below, `nodes` are those of one kernel.

// Its first anchor, else its last node.
hd_node *hd_main_node(const hd_network *network, hd_nodes nodes);
// Its layers, each once.
const char *hd_kernel_label(hd_context *cx, hd_nodes nodes);
// NULL where the network's schedules have no choices for it.
hd_choices *hd_kernel_choices(const hd_network *network, hd_nodes nodes);
// The labelled launches of `kernel`, or if that is NULL, of a library's call and of what lies around it.
hd_launches hd_build_launches(hd_context *cx, hd_network *network, hd_nodes nodes, hd_kernel *kernel);
// The kernel phase.
hd_launches hd_lower_nodes(hd_context *cx, hd_network *network, hd_nodes nodes);

#endif
