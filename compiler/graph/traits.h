// What a node does with its inputs. All of it is read from the op's expressions, so it holds for a user's op
// too.
#ifndef HEDDLE_GRAPH_TRAITS_H
#define HEDDLE_GRAPH_TRAITS_H

#include "compiler/graph/graph.h"

// Whether it has a reduction or ordered updates, itself or in an op that it calls.
bool hd_has_steps(const hd_instance *instance);

// The two factors of a func for which hd_sums_products holds.
const hd_expr *hd_factors_in(const hd_func *sum);

bool hd_only_moves(hd_context *cx, const hd_node *node);

// Whether each input is a factor in an f32 sum of products; NULL if none is.
const bool *hd_factors_of(hd_context *cx, const hd_node *node);

// Whether a rounding error in each input can grow to a whole step or period.
const bool *hd_abrupt_inputs(hd_context *cx, const hd_node *node);

#endif
