// Expands ops and interprets them, on tensors written as text.
#ifndef HEDDLE_TESTS_OP_RUNNER_H
#define HEDDLE_TESTS_OP_RUNNER_H

#include "compiler/lang/op.h"

// The built-in ops and those of `text`, whose path is "test.op".
hd_library *library_with(hd_context *cx, const char *text);

// A DATA func from "f32[2, 2] 1 2 3 4". With no elements given, they are seeded random numbers in [-1, 1), or
// for integers in [0, 4).
hd_func *tensor_from_text(hd_context *cx, const char *text);
// Likewise, but all zeros, so that a large one takes no time to fill.
hd_func *zero_tensor_from_text(hd_context *cx, const char *text);
// The same form, with six significant digits.
const char *tensor_to_text(hd_context *cx, hd_func *func);
// The func's elements, from the interpreter.
double *tensor_values(hd_context *cx, hd_func *func);

// From "axis = 1, keep = true".
hd_bindings attributes_from_text(hd_context *cx, const char *attributes);
// The same, where names may stand for `sizes`, which may be live.
hd_bindings attributes_with_sizes(hd_context *cx, const char *attributes, const hd_bindings *sizes);

// `tensors` have ';' between them. `chooser` may be NULL.
hd_instance *instantiate_text(hd_context *cx, const hd_library *library, const char *op, const char *tensors,
                              const char *attributes, const hd_chooser *chooser);
// Picks the algorithm for the outermost op.
hd_chooser algorithm_chooser(const char *name);

#endif
