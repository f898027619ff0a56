// Updating a tensor in place, where an op declares that an output replaces an input.
//
//   op scatter(x[I], ...) -> y[I] replaces x {      y lies where x did, so this
//     y[i] = x[i]                              =>   copy is dropped,
//     for u { y[at[u]] = ... }                      and only the updates run
//
// The declaration changes no value. Wherever it might, the output gets memory of its own, as any other does.
#ifndef HEDDLE_GRAPH_IN_PLACE_H
#define HEDDLE_GRAPH_IN_PLACE_H

#include "compiler/graph/network.h"

// Whether writing `result`, an output of the instance, over `input` leaves all of its results as they are.
// That is so if each element of `input` is read only on the way to the same element of `result`.
bool hd_may_overwrite(hd_context *cx, const hd_instance *instance, hd_func *result, const hd_func *input);

// The input that the node's op lets its output number `output` replace, or NULL.
hd_value *hd_replaceable_input(hd_context *cx, const hd_node *node, int output);

// Once fusion is decided: sets `replaced_by` for each such input that nothing reads afterwards. The graph's
// inputs are kept, but for states.
void hd_update_in_place(hd_context *cx, hd_network *network);

#endif
