// Layers that run on cuDNN in place of a generated kernel. docs/engines.md has the rules.
//
// Such a layer keeps its place in its kernel. Lowering then cuts the kernel into what feeds the layer, the
// call, and what follows it.
#ifndef HEDDLE_ENGINE_ENGINE_H
#define HEDDLE_ENGINE_ENGINE_H

#include "compiler/graph/network.h"
#include "compiler/lower/lower.h"
#include "runtime/cudnn_call.h"
#include "runtime/device.h"

// Why calls could not be tried, where the reason lies outside the model and may pass.
typedef struct {
  bool lacked_memory, lacked_cudnn;
} hd_setbacks;

typedef struct hd_engines {
  hd_engine asked; // for the whole model
  bool is_tried;   // each kernel's engine is a choice that the tuner may make
  // Gives the device that calls are tried on. If it is NULL, all that look possible are taken to be.
  hd_device *(*device)(hd_context *cx, void *state);
  void *state;
  hd_context *owner;    // of `verdicts`
  hd_map verdicts;      // from the texts of calls that were tried, to why they failed, or ""
  hd_setbacks setbacks; // of all those calls
} hd_engines;

typedef struct hd_library_call {
  hd_cudnn_call call;
  int order[HD_MAX_RANK]; // of each operand's axes in memory
} hd_library_call;

// ---- choose.c ----

// Sets `library_call` or `engine_refusal` of the nodes that ask for cuDNN. It follows hd_choose_layouts.
void hd_choose_engines(hd_context *cx, hd_network *network);
// A line for each reason for which layers did not get the engine that they asked for.
const char *hd_engine_notes(hd_context *cx, const hd_network *network);

// ---- cudnn_layers.c ----

bool hd_cudnn_has_op(const hd_op *op);
// For a node of such an op. Returns NULL, or why cuDNN cannot compute it.
const char *hd_cudnn_describe(hd_context *cx, hd_network *network, const hd_node *node,
                              hd_library_call *out_call);

// ---- probe.c ----

// Runs the call once on the device, on zeros. Returns NULL, or why that failed.
const char *hd_probe_call(hd_context *cx, hd_engines *engines, const hd_cudnn_call *call);
// Whether memory was lacking, or a cuDNN that is now present.
bool hd_setbacks_may_have_passed(hd_setbacks setbacks);

// ---- lower.c ----

// The launches of the kernel that ends in `last`, and whose node `called` has a `library_call`.
hd_launches hd_lower_around_call(hd_context *cx, hd_network *network, hd_node *called, hd_node *last);

#endif
