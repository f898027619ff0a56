// How far the specialising of an ONNX model has come. A step that needs what only a run can tell waits, and
// all that does not depend on it goes ahead. What is then left is recorded, and resumed in the next segment.
//
// No graph can be entered twice at a time, so there is one value for each variable and one state for each
// step.
#ifndef HEDDLE_IMPORT_ONNX_BUILDER_H
#define HEDDLE_IMPORT_ONNX_BUILDER_H

#include "compiler/import/host.h"
#include "compiler/import/onnx/parsed.h"

typedef struct {
  enum { HD_ONNX_WAITING, HD_ONNX_RUNNING, HD_ONNX_DONE } state;
  int open_body;  // of a running step; -1 between a loop's iterations
  hd_values held; // what a running loop keeps, which a record holds as tensors; NULL where it has nothing yet
  int inputs_spent; // a running step has no more use for so many of its first inputs
} hd_onnx_progress;

typedef struct {
  hd_context *cx;
  const hd_onnx_model *model;
  hd_known_values known;
  hd_value **values;          // by a variable's number; NULL until it is computed
  hd_onnx_progress *progress; // by a step's number
  int64_t unrolled_steps, undone_ops;
  hd_exprs guarded; // the tests of sizes that are required only where a branch or a loop runs
} hd_onnx_builder;

// ---- specialise.c ----

hd_onnx_builder *hd_onnx_builder_create(hd_context *cx, const hd_source_model *model,
                                        const hd_library *library, hd_given_input *inputs);
// Goes as far as it can, and gives the segment that makes.
hd_graph *hd_onnx_build_segment(hd_onnx_builder *b);

// Imports the steps that can be imported. Gives whether none is left.
bool hd_onnx_advance(hd_onnx_builder *b, const hd_onnx_scope *scope);
// Gives the outputs of a scope that has ended, and makes it ready to start again.
hd_values hd_onnx_leave(hd_onnx_builder *b, const hd_onnx_scope *scope);
void hd_onnx_define(hd_onnx_builder *b, const hd_onnx_variable *variable, hd_value *value);
// The tensor, once the segment is made to depend on its type and shape. Refuses other kinds of value.
hd_value *hd_onnx_see(hd_onnx_builder *b, hd_value *value);
// NULL until it is computed.
hd_value *hd_onnx_look_up(hd_onnx_builder *b, const hd_onnx_variable *variable);
// Ends the segment before the rest of `step`, which "its condition depends on data" or the like explains.
void hd_onnx_wait(hd_onnx_builder *b, const hd_onnx_step *step, const char *reason);

// ---- attempt.c ----

// Imports a step that has subgraphs into the graph at hand. Gives NULL, or why it cannot, as in "has branches
// that give f32[2] and f32[2, 2]".
typedef const char *hd_onnx_importer(hd_context *cx, void *state);

// Whether one of the step's inputs or captures is a result of the host's, and so has no shape in this
// segment.
bool hd_onnx_awaits_host(hd_onnx_builder *b, const hd_onnx_step *step);
// Gives NULL if `import` did all of the step. Otherwise it undoes that work, and gives a cause for ending the
// segment. With `may_not_run`, an error is such a cause too, since it is one only for a run that reaches it.
const char *hd_onnx_attempt(hd_onnx_builder *b, const hd_onnx_step *step, bool may_not_run,
                            hd_onnx_importer *import, void *state);
// "f32[2, 3]"
const char *hd_onnx_form(hd_context *cx, const hd_value *value);
// Imports a whole subgraph, within an attempt. Gives NULL or an obstacle, as an hd_onnx_importer does.
const char *hd_onnx_import_body(hd_onnx_builder *b, const hd_onnx_scope *body, hd_values *out_results);
// Likewise for one that lies between steps. `runs_if` is NULL, or a test of sizes without which it does not
// run.
const char *hd_onnx_import_part(hd_onnx_builder *b, hd_layer *layer, const hd_onnx_scope *body,
                                hd_expr runs_if, hd_values *out_results);

// ---- control.c. These give whether the step has ended, and then fill in the node's outputs. ----

bool hd_onnx_advance_control(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node);

// ---- loop.c ----

bool hd_onnx_advance_loop(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node);

// ---- rest.c ----

// Records what is left in the graph's handover, and makes the tensors that it needs the graph's outputs.
void hd_onnx_record_rest(hd_onnx_builder *b);

#endif
