// What an importer builds branches and loops with; see graph/flow.h.
#ifndef HEDDLE_IMPORT_FLOW_H
#define HEDDLE_IMPORT_FLOW_H

#include "compiler/graph/flow.h"
#include "compiler/import/layer.h"

// A tensor of one element, as an operand of a step.
hd_value *hd_layer_operand(hd_layer *layer, hd_value *value);

// Assigns `value` to `variable`, or to a new one if that is NULL, and gives the variable. `shape` comes to
// the value's own when it runs, but may say so with other sizes. What has no elements needs no variable.
hd_value *hd_layer_assign(hd_layer *layer, hd_value *variable, hd_value *value, const hd_shape *shape);
// Likewise, with zeros.
hd_value *hd_layer_assign_zeros(hd_layer *layer, hd_value *variable, hd_dtype type, const hd_shape *shape);

// These two add assumptions, which a run checks where it passes them. One that fails ends the run with a
// fault of that kind (runtime/plan.h).
void hd_layer_assume(hd_layer *layer, hd_expr test_of_sizes, const char *message);
void hd_layer_assume_room(hd_layer *layer, hd_value *needed, int64_t room, const char *unit);

#endif
