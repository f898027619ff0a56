// What an export holds before it is written: plans, and their weights with equal ones kept once.
#ifndef HEDDLE_EXPORT_CONTENTS_H
#define HEDDLE_EXPORT_CONTENTS_H

#include "compiler/driver/compile.h"
#include "compiler/driver/digest.h"
#include "runtime/bundle_format.h"

// The bytes of one packed tensor.
typedef struct {
  const void *data;
  uint64_t size, offset; // among all the weights
  int number;
  hd_digest digest;
} hd_export_weight;

// A stored input or output.
typedef struct {
  const void *data;
  uint64_t size, roles; // as in hd_value_record
} hd_export_value;

typedef struct {
  const char *target;
  hd_plan_image image;
  hd_plan *plan;
  HD_VECTOR(hd_export_weight *) weights; // one for each of the plan's buffers
  hd_export_value *values;               // as in hd_variant_record. Variants of one shape share them.
} hd_export_variant;

// Start with the first three fields set. All else lives as long as `cx`.
typedef struct {
  hd_context *cx;
  hd_precision precision;
  const hd_tensor_info *inputs; // the model's
  HD_VECTOR(hd_export_variant *) variants;
  HD_VECTOR(hd_export_weight *) weights;
  uint64_t weight_bytes, shared_bytes; // stored, and spared
  hd_map by_digest;
} hd_export_contents;

// Packs the plan's weights, for which `cx` is the context that compiled it, and copies what it needs of the
// image.
hd_export_variant *hd_contents_add(hd_context *cx, hd_export_contents *contents, const char *target,
                                   const hd_compiled *compiled);
// The weight that has these bytes, which is new unless an equal one is there.
hd_export_weight *hd_contents_add_weight(hd_export_contents *contents, const void *data, uint64_t size);

#endif
