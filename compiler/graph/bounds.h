// What can be said of a value's elements before a run, from the definitions of the nodes that compute it.
#ifndef HEDDLE_GRAPH_BOUNDS_H
#define HEDDLE_GRAPH_BOUNDS_H

#include "compiler/graph/graph.h"

typedef struct {
  double least, most; // infinite where nothing is known
  // The element in terms of the tensors at which moves and arithmetic end. Equal elements have one
  // expression.
  hd_expr expression;
} hd_element_bounds;

// Of element `at` of an integer value whose shape is fixed. For example, a sum over 40 flags is from 0 to 40.
hd_element_bounds hd_bounds_of_element(hd_context *cx, hd_value *value, int64_t at);

#endif
