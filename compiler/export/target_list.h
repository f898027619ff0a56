// From the text of --target to what is compiled.
#ifndef HEDDLE_EXPORT_TARGET_LIST_H
#define HEDDLE_EXPORT_TARGET_LIST_H

#include "compiler/base/context.h"

typedef struct {
  const char *name; // in full: "cpu:avx2"
  hd_target facts;
  bool is_implied; // nobody named it: it is there for devices that the others do not serve
} hd_export_target;

typedef HD_VECTOR(hd_export_target) hd_export_targets;

// `text` has commas, and is NULL for `present`, the model's device. `threads` is as in hd_export_options.
// No two of the results are equal.
hd_export_targets hd_export_targets_parse(hd_context *cx, const char *text, const hd_target *present,
                                          int threads);

#endif
