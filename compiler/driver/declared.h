// The ranges that a caller has declared ahead, with hd_model_declare_ranges.
#ifndef HEDDLE_DRIVER_DECLARED_H
#define HEDDLE_DRIVER_DECLARED_H

#include "compiler/driver/digest.h"
#include "compiler/driver/ranges.h"

typedef struct {
  hd_shape_range *inputs;
  hd_digest digest;
  double volume; // the product of its largest extents
} hd_declared;

typedef HD_VECTOR(hd_declared) hd_declarations;

// The smallest that covers the inputs. If none does, it is all zero.
hd_declared hd_find_declared(const hd_model *model, const hd_tensor *inputs);
// The ranges for these inputs, by what was declared and by the model's state alone.
hd_ranges hd_declared_ranges(hd_context *cx, const hd_model *model, const hd_tensor *inputs);
// Likewise, but as the start of a request, to which a caller adds what has been seen.
hd_range_request hd_request_ranges(hd_context *cx, const hd_model *model, const hd_tensor *inputs);
// Of each axis that splits, keeps the part that the inputs lie in.
void hd_split_ranges_for(hd_context *cx, hd_ranges ranges, const hd_tensor *inputs, int input_count);

#endif
