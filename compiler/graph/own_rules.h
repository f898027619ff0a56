// Where the graph's passes give way to a user's rules.
//
// A built-in rule may keep a layer in f32. It gives way to a user's rule for that layer's loops which was
// written for the precision asked for, and which might not fit, or not compile, in f32. Other rules change no
// rounding.
#ifndef HEDDLE_GRAPH_OWN_RULES_H
#define HEDDLE_GRAPH_OWN_RULES_H

#include "compiler/graph/graph.h"

struct hd_schedules;

// Whether such a rule would apply to the node, to an op that it calls or to a chain that it is in, if their
// f32 tensors had `type`.
bool hd_own_rule_counts_on_type(hd_context *cx, const hd_graph *graph, const struct hd_schedules *schedules,
                                hd_node *node, hd_dtype type);

// Whether a rule fits `joined`, and no user's rule may be meant for one of the nodes whose place it would
// take. Such a rule names the node's layer, its op or an op that it calls, and does not name the op of
// `joined`.
bool hd_rules_prefer(hd_context *cx, const struct hd_schedules *schedules, const hd_node *joined,
                     hd_nodes apart);

#endif
