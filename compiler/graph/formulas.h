// Shape arithmetic where sizes vary.
//
// A model reads a shape as a small tensor, and computes with that. Such a tensor is an ordinary value with a
// node, which a kernel can use. It also has a formula for each element, from which an importer takes sizes.
#ifndef HEDDLE_GRAPH_FORMULAS_H
#define HEDDLE_GRAPH_FORMULAS_H

#include "compiler/graph/graph.h"

// Gives formulas to a node's small result, which `definition` defines, if it depends on sizes and constants
// alone. Returns the value, or a constant in its place where no size is left in them.
hd_value *hd_with_formulas(hd_context *cx, hd_value *value, hd_func *definition);

// Whether a formula is an integer that index arithmetic on sizes gives. That is then `out_size`.
bool hd_formula_size(hd_context *cx, hd_expr formula, int64_t *out_size);

#endif
