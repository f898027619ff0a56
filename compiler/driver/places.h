// The places in a network that a tuned record can be for.
#ifndef HEDDLE_DRIVER_PLACES_H
#define HEDDLE_DRIVER_PLACES_H

#include "compiler/driver/kernels.h"

// A kernel as it is with no chains, or a run of such kernels that a rule could make a chain of.
typedef struct {
  const char *key;         // its ops, shapes, types and fusion. Equal places share a record.
  hd_node *node;           // its anchor, or its last node if it has none; for a chain, that of its first link
  int link_count;          // 0 unless it is a chain
  int links[HD_MAX_LINKS]; // their numbers among the places
} hd_place;

typedef HD_VECTOR(hd_place) hd_places;

// Kernels in the graph's order, then chains. No record has a say in the result.
hd_places hd_find_places(hd_context *cx, hd_graph *graph, const hd_schedules *schedules);

// A copy of `schedules` that takes its answers from `choices`, which has an entry for each place.
hd_schedules *hd_schedules_with(hd_context *cx, const hd_schedules *schedules, hd_places places,
                                hd_choices *choices);

// What a record's device must be: "cuda sm_90, 132 multiprocessors, f16".
const char *hd_record_device(hd_context *cx, const hd_target *target, hd_precision precision);

#endif
