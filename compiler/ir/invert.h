// Inverting index maps, such as those of reshapes, transposes and groups.
#ifndef HEDDLE_IR_INVERT_H
#define HEDDLE_IR_INVERT_H

#include "compiler/ir/func.h"

// `call` reads a func at indices that are functions of `reader`'s variables. If no element is read from two
// points of `reader`, and every point reads one, this gives the point that reads each element, in terms of
// the func's own axes, and the condition under which there is one. It may fail on a map that has an inverse.
bool hd_invert_call(hd_context *cx, hd_expr call, const hd_domain *reader, hd_expr *out_point,
                    hd_expr *out_guard);

#endif
