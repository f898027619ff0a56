// How large a node's results get when the results of products do, as read from the op's expressions.
//
//   x + y, x * sigmoid(x), a mean    degree 1      tanh(x), softmax, x / sqrt(mean(x * x))    degree 0
//   x * x, x * y                     degree 2      exp(x), 1 / x                              no finite
//   degree
//
// It is an estimate, which takes weights and all else that comes from no product to be of moderate size.
#ifndef HEDDLE_GRAPH_GROWTH_H
#define HEDDLE_GRAPH_GROWTH_H

#include "compiler/graph/graph.h"

typedef struct {
  bool varies;     // with the result of a product
  double degree;   // it is about as large as such a result to this power
  bool is_large;   // and larger by a great factor, as a sum along an axis is
  double lo, hi;   // its bounds
  bool is_summary; // it comes from a reduction in this node, so that dividing by it normalises
  bool is_peak;    // it is a maximum in this node, so that subtracting it leaves nothing above 0
} hd_growth;

extern const hd_growth hd_fixed_growth, hd_product_growth;

// Of each result, given that of each input.
const hd_growth *hd_growth_of(hd_context *cx, const hd_node *node, const hd_growth *const *inputs);

// Whether such a value leaves f16's range while the results of products are well inside it.
bool hd_outgrows_products(const hd_growth *growth);

// Whether the node's results stay inside that range however large the chosen inputs are.
bool hd_is_bounded_in(hd_context *cx, const hd_node *node, const bool *is_chosen);

#endif
