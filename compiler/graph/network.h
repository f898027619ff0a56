// A graph on its way to kernels: what each pass has found out about its nodes and values.
#ifndef HEDDLE_GRAPH_NETWORK_H
#define HEDDLE_GRAPH_NETWORK_H

#include "compiler/graph/graph.h"
#include "compiler/schedule/recipe.h"

// Anchors that one rule claims together.
typedef struct {
  const hd_rule *rule;
  hd_nodes anchors;
} hd_chain;

typedef struct {
  int position;      // in the graph
  const char *layer; // its name, if rules for that layer apply to this node
  const hd_recipe *recipe;
  bool is_anchor; // it has a reduction, ordered updates, several results or a rule of its own
  bool is_move;   // it only copies elements
  hd_expr map; // its first result, as one expression of its inputs; reductions appear as one of their terms
  const hd_chain *chain;
  bool moves_result;                          // its epilogue puts elements at other indices
  bool is_attached;                           // to an anchor's store
  bool is_elided;                             // a concatenation whose inputs are written in place
  const struct hd_library_call *library_call; // if cuDNN computes it; see engine/engine.h
  const char *engine_refusal;                 // why it does not, though that was asked for
} hd_node_facts;

typedef struct {
  hd_nodes consumers;
  bool is_port;           // an input or output of the graph, or of its block
  bool is_stored;         // it lies in memory, between kernels
  int order[HD_MAX_RANK]; // its axes in memory, outermost first
  hd_value *whole;        // the concatenation that it is a part of
  int64_t start;          // there, along `axis`; it may be a live size
  int axis;
  hd_value *replaced_by; // the result that is written over it; see in_place.h
  hd_slot *slot;
} hd_value_facts;

typedef struct hd_network {
  hd_graph *graph;
  const hd_schedules *schedules;
  hd_map nodes, values; // to their facts
  hd_map weights;       // see hd_kernel
} hd_network;

hd_node_facts *hd_facts_of_node(const hd_network *network, const hd_node *node);
hd_value_facts *hd_facts_of_value(hd_context *cx, hd_network *network, const hd_value *value);
// The calls by which a node's `map` reads `value`.
hd_exprs hd_reads_of(hd_context *cx, const hd_network *network, const hd_node *node, const hd_value *value);

// ---- The passes that follow rewrite.h and precision.h, in order ----

// Gives every output a node and a value of its own, finds each node's rule, and fills in the facts above
// `chain`.
hd_network *hd_network_create(hd_context *cx, hd_graph *graph, const hd_schedules *schedules);
// Sets each value's `order`.
void hd_choose_layouts(hd_context *cx, hd_network *network);
// Decides which values are stored. A kernel is what lies between stored values.
void hd_fuse_nodes(hd_context *cx, hd_network *network);
// The axis along which the node lays its inputs end to end, in order; -1 if it does something else.
int hd_joined_axis(hd_context *cx, const hd_network *network, const hd_node *node);
// Has such a node's inputs stored in their places in its result, so that it needs no kernel.
void hd_elide(hd_context *cx, hd_network *network, const hd_node *node);
// Gives each stored value its slot.
void hd_assign_slots(hd_context *cx, hd_network *network);

// The nodes of the kernel that ends in `last`, producers first; none if no kernel ends there.
hd_nodes hd_kernel_nodes(hd_context *cx, hd_network *network, hd_node *last);
// Expands those nodes by the algorithms that their rules choose, applies the rules, and places the stages.
hd_kernel *hd_kernel_create(hd_context *cx, hd_network *network, hd_nodes nodes);

#endif
