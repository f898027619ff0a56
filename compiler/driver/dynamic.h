// A program for a model that is more than one static plan. A run goes from segment to segment, and compiles
// each when it first reaches it. docs/dynamic.md describes this.
#ifndef HEDDLE_DRIVER_DYNAMIC_H
#define HEDDLE_DRIVER_DYNAMIC_H

#include "compiler/driver/model.h"

// `graph` is the first segment, specialised to `given`. The program must not outlive the model.
hd_program *hd_dynamic_program_create(hd_context *cx, hd_model *model, hd_graph *graph,
                                      const hd_given_input *given, hd_text *notes);

// The host steps of a segment and whether more follows, as comments for the end of a printed graph.
const char *hd_handover_print(hd_context *cx, const hd_graph *graph);

#endif
