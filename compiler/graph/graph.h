// A network at fixed shapes: ops from ops/ applied to values. Importers build one.
#ifndef HEDDLE_GRAPH_GRAPH_H
#define HEDDLE_GRAPH_GRAPH_H

#include "compiler/lang/op.h"
#include "runtime/plan.h"

typedef struct hd_value {
  const char *name; // from the model, or NULL; any text at all
  hd_dtype type;
  hd_shape shape; // its sizes may be live (ir/sizes.h), and its func's extents are then their capacities
  // For a constant, its data or its definition in terms of other constants, not evaluated until it is needed.
  // For any other value, an INPUT func that stands for it.
  hd_func *func;
  const hd_expr *formulas; // NULL, or each element in terms of live sizes; see formulas.h
  bool is_constant;
  bool is_narrowed;         // f32 in the model, and 16 bits by the precision asked for
  bool is_unseen;           // an input of a later segment that is only handed on, so that any shape would do
  struct hd_node *producer; // NULL for inputs and constants
  // Set if its node assigns a variable: the result of that variable's first assignment. See flow.h.
  struct hd_value *variable;
  bool may_start_unset; // of a variable: no result depends on its first assignment
  // Set for a result of a step on the host (import/host.h). Its shape is not known, so no op can take it.
  struct hd_host_step *host_step;
  int64_t count; // of a variable: 0, or the size whose word it is; see counts.h
} hd_value;

typedef HD_VECTOR(hd_value *) hd_values;

typedef struct hd_node {
  const char *name; // the model's layer that it came from; several nodes may share one
  const hd_op *op;
  hd_values inputs, outputs;
  hd_bindings attributes;
  hd_instance *definition; // over the inputs' funcs
  bool is_retyped;         // by the precision asked for, so its results' types are not the op's own
  hd_engine engine;        // that the model asks for
  int block;               // see flow.h
} hd_node;

typedef HD_VECTOR(hd_node *) hd_nodes;

typedef struct {
  const char *name;
  hd_value *value; // an output may be any value: an input, a constant, or that of another output
} hd_port;

// The start or end of a branch or a loop, as in hd_plan_step.
typedef struct {
  hd_step_kind kind;
  const char *name; // of the model's layer
  int block;        // the last one before it
  int partner;
  hd_value *condition, *trips; // one i64 each: a constant, a variable or a formula; or NULL
} hd_flow_step;

// What a branch or a loop checks as it runs.
typedef struct {
  hd_value *word; // a variable of one i64, which is a fault unless it is 0
  const char *message;
} hd_assumption;

typedef HD_VECTOR(hd_plan_state) hd_state_links;

// See hd_graph_recall.
typedef struct {
  const void *source;
  int block;
  hd_value *result;
} hd_counted;

typedef struct {
  const hd_library *library;
  HD_VECTOR(hd_port) inputs, outputs;
  hd_state_links states;  // among those ports. The passes decide how each is stored and updated.
  hd_nodes nodes;         // producers first
  hd_nodes folded;        // likewise, those whose results are constants
  int applied;            // ops, with those that folded or were pruned
  bool keeps_every_value; // nothing is updated in place, so that a run's values can be looked at afterwards
  HD_VECTOR(hd_flow_step) steps;
  HD_VECTOR(hd_assumption) assumptions;
  int block; // the last one, which new nodes join
  // Both are NULL unless the graph is one segment of a model that is more than one static plan.
  const char *dynamic_cause;    // "node 'n' (NonZero) gives a result whose size depends on data"
  struct hd_handover *handover; // what follows its nodes; see import/host.h
  HD_VECTOR(hd_counted) counted;
} hd_graph;

enum { HD_MAX_NODES = 100000 };
// Refuses more than that. hd_graph_apply does so too, but an importer that calls this first refuses sooner.
void hd_check_node_count(hd_context *cx, size_t count);

// "layer 'NAME' (OP)"
const char *hd_node_subject(hd_context *cx, const hd_node *node);

// The elements that it has room for.
int64_t hd_value_capacity(const hd_value *value);
// Of a dense tensor whose shape has been checked.
size_t hd_dense_bytes(hd_dtype type, const hd_shape *shape);

hd_graph *hd_graph_create(hd_context *cx, const hd_library *library);
hd_value *hd_graph_input(hd_context *cx, hd_graph *graph, const char *name, hd_dtype type,
                         const hd_shape *shape);
void hd_graph_output(hd_context *cx, hd_graph *graph, const char *name, hd_value *value);

// `data` is not copied, and must outlive the context.
hd_value *hd_value_constant(hd_context *cx, hd_dtype type, const hd_shape *shape, const void *data);
// A constant's elements, dense, aligned and in its type. They are computed at the first call.
const void *hd_value_data(hd_context *cx, hd_value *value);

// Whether it depends on no tensor or size that a run gives.
bool hd_is_constant_func(hd_context *cx, hd_func *func);

// Applies the op called `op`, and returns its results. If every input is constant and no size is live, so are
// they, and no node is added: that is all there is to constant folding. `attributes` may be NULL.
hd_values hd_graph_apply(hd_context *cx, hd_graph *graph, const char *layer, const char *op,
                         hd_value *const *inputs, int input_count, const hd_bindings *attributes);
hd_values hd_graph_apply_op(hd_context *cx, hd_graph *graph, const char *layer, const hd_op *op,
                            hd_value *const *inputs, int input_count, const hd_bindings *attributes);

// These apply the ops that have those roles (lang/library.h).
hd_value *hd_graph_copy(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value);
hd_value *hd_graph_convert(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value,
                           hd_dtype type);

// Drops the nodes that no output or step needs.
void hd_graph_prune(hd_context *cx, hd_graph *graph);

#endif
