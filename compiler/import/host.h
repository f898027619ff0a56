// Steps that run on the host, between segments. They keep the counter, scan outputs and sequences of a loop
// that cannot be a part of one plan.
#ifndef HEDDLE_IMPORT_HOST_H
#define HEDDLE_IMPORT_HOST_H

#include "compiler/import/import.h"
#include "compiler/import/layer.h"

// One run of a step.
typedef struct hd_host_call {
  hd_context *cx;          // for scratch memory and hd_raise
  const void *settings;    // the step's
  const hd_tensor *inputs; // dense and aligned
  int input_count;
  // Gives room for a result, which the step must fill. It is called once for each. With `extends`, the room
  // starts with the bytes of input 0, which is not to be read afterwards.
  void *(*make_result)(struct hd_host_call *call, int index, hd_dtype type, const hd_shape *shape,
                       bool extends);
} hd_host_call;

typedef void hd_host_function(hd_host_call *call);

void *hd_host_result(hd_host_call *call, int index, hd_dtype type, const hd_shape *shape);

typedef struct {
  const char *name; // for messages and profiles: "SequenceInsert"
  hd_host_function *run;
  int result_count;
  const void *settings; // plain bytes with no pointers, which are copied
  size_t settings_size;
} hd_host_op;

typedef struct hd_host_step {
  hd_host_op op;
  const char *subject; // "layer 'append' (SequenceInsert)"
  hd_values inputs, results;
} hd_host_step;

// Adds a step, and gives its results. `inputs` ends with NULL. The results have `host_step` set and neither
// type nor shape, and can only be outputs of the graph or inputs of other such steps.
hd_values hd_layer_on_host(hd_layer *layer, hd_host_op op, hd_value *const *inputs);

// ---- Segments. docs/dynamic.md describes how a model is cut into them. ----

// An importer's record of what is left to do after a segment. Equal bytes mean equal work.
typedef struct hd_rest {
  const void *bytes;
  size_t size; // 0 if nothing is left
  // The next segment, which has an input for each tensor that was handed on.
  hd_graph *(*resume)(hd_context *cx, const hd_source_model *model, const hd_library *library,
                      const struct hd_rest *rest, hd_given_input *inputs, int input_count);
} hd_rest;

typedef struct hd_handover {
  HD_VECTOR(hd_host_step *) steps; // they run in order, after the graph's nodes
  hd_values tensors;               // the next segment's inputs, or the model's outputs if nothing is left
  hd_rest rest;
} hd_handover;

// Makes the graph a segment, if it is not one yet.
hd_handover *hd_graph_handover(hd_context *cx, hd_graph *graph, const char *cause);
// Ends the import of a segment: its outputs move to the handover, and the graph's are now what its nodes must
// compute for that. Any pass can then take it as a static graph. Other graphs stay as they are.
void hd_graph_hand_over(hd_context *cx, hd_graph *graph);

#endif
