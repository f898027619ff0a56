// Lowering a graph by its tuned records. One that no longer fits is reported and passed over, never an error.
#ifndef HEDDLE_DRIVER_TUNED_H
#define HEDDLE_DRIVER_TUNED_H

#include "compiler/driver/places.h"

typedef struct {
  hd_nodes nodes;
  hd_launches launches;
} hd_lowered_kernel;

typedef struct {
  HD_VECTOR(hd_lowered_kernel) kernels;
  hd_network *network;
  const char *notes; // lines about records and engines that were passed over; may be empty
} hd_lowered_graph;

// Lowers each kernel of a prepared graph; with `layer`, those that compute that layer.
hd_lowered_graph hd_lower_graph(hd_context *cx, hd_graph *graph, const hd_schedules *schedules,
                                const hd_compile_settings *settings, const char *layer);
// Finds out ahead which rules that say `fits` do not, for a caller that lowers kernels by itself. Any other
// error is left for that caller to meet.
void hd_find_misfits(hd_context *cx, hd_graph *graph, const hd_schedules *schedules);
// The launches of a plan that has all of these kernels. Their memories must stay in their regions from now
// on.
hd_launches hd_launches_of(hd_context *cx, const hd_target *target, const hd_lowered_graph *lowered);

#endif
