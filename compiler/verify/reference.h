// What a graph's values should be, a node at a time.
//
// The interpreter computes a node, unless it is a large product, which would take minutes. That one is
// compiled from its definition by the generic rule, in its own types, with no fusion, packing or layouts.
#ifndef HEDDLE_VERIFY_REFERENCE_H
#define HEDDLE_VERIFY_REFERENCE_H

#include "compiler/driver/model.h"

typedef struct hd_referee hd_referee;

// It lives as long as `cx`.
hd_referee *hd_referee_create(hd_context *cx, hd_model *model, const hd_library *library,
                              bool interprets_all);

// Values are dense, in their own types.
typedef struct {
  hd_referee *referee;
  hd_map given;    // from values to their elements. Nothing behind them is computed.
  hd_map doubted;  // nodes whose results are computed though they are given
  hd_map computed; // likewise, until hd_forget_computed
  HD_VECTOR(void *) owned;
  bool has_compiled; // since hd_forget_computed
} hd_evaluation;

hd_evaluation *hd_evaluation_create(hd_context *cx, hd_referee *referee);
// The value as given, else computed.
const void *hd_reference_of(hd_context *cx, hd_evaluation *evaluation, hd_value *value);
// Likewise, but its own node is computed even if it is given.
const void *hd_recompute(hd_context *cx, hd_evaluation *evaluation, hd_value *value);
// Evaluates it, and makes it one of those given.
const void *hd_kept_reference_of(hd_context *cx, hd_evaluation *evaluation, hd_value *value);
// Room for a value, until hd_forget_computed.
void *hd_scratch_for(hd_context *cx, hd_evaluation *evaluation, const hd_value *value);
void hd_forget_computed(hd_evaluation *evaluation);

// The stages that the node's results need.
hd_funcs hd_funcs_of(hd_context *cx, const hd_node *node);
// The points of all of the node's stages, times their steps.
double hd_work_of(hd_context *cx, const hd_node *node);
size_t hd_value_bytes(const hd_value *value);

#endif
