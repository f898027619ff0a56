// Showing what the passes do. Both functions rewrite the graph as they go, so a graph serves one call.
#ifndef HEDDLE_DRIVER_DUMP_H
#define HEDDLE_DRIVER_DUMP_H

#include "compiler/driver/compile.h"

// The passes that run for the target, in order, each with its phase and its time on this graph.
const char *hd_list_passes(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings);

// What the pass called `name` leaves; with `layer`, the part of that which concerns the layer.
const char *hd_dump_after(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                          const char *name, const char *layer);

#endif
