// Branches and loops in a graph.
//
// The graph stays one list of nodes, which is cut into numbered blocks. Steps between the blocks say which of
// them run, and how often. No kernel or rewrite takes nodes from two blocks. A node may read any value that
// is sure to have been computed before it.
//
// What differs with the path taken is a variable: several nodes assign it, and their results share one
// memory. Its readers all take the result of the first assignment.
//
//   h = copy(start)               block 0: the first assignment
//   loop 10 times
//     next = tanh(matmul(h, w))   block 1
//     h = copy(next)              block 2: a later one
//   end
//   y = relu(h)                   block 3
#ifndef HEDDLE_GRAPH_FLOW_H
#define HEDDLE_GRAPH_FLOW_H

#include "compiler/graph/graph.h"

// A value with no axes, in the form in which a step takes it.
hd_value *hd_flow_operand(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value);

// What the host can compute in place of a value of one element, from the sizes of the inputs; or NULL.
hd_expr hd_flow_formula(hd_context *cx, const hd_value *value);

// Ends the current block with a step, and gives its number. `condition` and `trips` are such operands, or
// NULL; see hd_plan_step. An HD_STEP_ELSE or HD_STEP_END becomes the partner of the step numbered `opener`.
int hd_flow_add_step(hd_context *cx, hd_graph *graph, const char *layer, hd_step_kind kind, int opener,
                     hd_value *condition, hd_value *trips);

// Applies `op` to one input, even a constant one, and assigns the result to `variable`, or to a new one if
// that is NULL. Gives the variable. A NULL `op` copies.
//
// A loop's later assignments need a block of their own, at the body's end. They take effect together.
hd_value *hd_flow_assign(hd_context *cx, hd_graph *graph, const char *layer, hd_value *variable,
                         const hd_op *op, hd_value *input, const hd_bindings *attributes);

// The nodes of each block.
hd_nodes *hd_flow_blocks(hd_context *cx, const hd_graph *graph);
// Moves the nodes that were added to an earlier block to that block's end.
void hd_flow_order_blocks(hd_context *cx, hd_graph *graph);

// Whether the node assigns a variable that another node has assigned before.
bool hd_is_later_assignment(const hd_node *node);

// Adds to `needed`, a set of nodes, those of the words below and the later assignments of its variables.
// Gives whether any was new.
bool hd_flow_add_needs(hd_context *cx, const hd_graph *graph, hd_map *needed);

// The variables that the host reads: the steps' operands, and the words of the assumptions.
hd_values hd_flow_words(hd_context *cx, const hd_graph *graph);

#endif
