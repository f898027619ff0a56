// What the headers of exported networks share. A model's names reach them only as identifiers and comments.
#ifndef HEDDLE_EXPORT_INTERFACE_H
#define HEDDLE_EXPORT_INTERFACE_H

#include "compiler/base/ascii.h"
#include "compiler/base/text.h"
#include "runtime/plan.h"

// Safe after "//", in any C compiler.
const char *hd_as_comment(hd_context *cx, const char *text);

// A plan's input or output as a function's parameter.
typedef struct {
  const hd_plan_tensor *tensor;
  const char *name;        // "in_image", "out_scores"; no two are alike, even in capitals
  const char *declaration; // "const float *in_image"
} hd_parameter;

// One for each input, then one for each output.
hd_parameter *hd_parameters_of(hd_context *cx, const hd_plan *plan);

// These two enclose a header's declarations. `includes` are whole lines.
void hd_begin_header(hd_text *text, const char *name, const char *about, const char *includes);
void hd_end_header(hd_text *text);
// A comment with the tensor's name, type and shape, and a macro for its number of elements.
void hd_describe_parameter(hd_text *text, const char *name, const hd_parameter *parameter);

#endif
