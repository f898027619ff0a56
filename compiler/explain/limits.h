// What a device can do at best, measured with the ops of ops/probe.op.
#ifndef HEDDLE_EXPLAIN_LIMITS_H
#define HEDDLE_EXPLAIN_LIMITS_H

#include "compiler/driver/model.h"
#include "heddle/inspect.h"

// Fills in the report's three limits. One that cannot be measured, as with no compiler, stays 0.
// `factors` is the type of the model's products, which tensor cores may do faster.
void hd_measure_limits(hd_model *model, hd_dtype factors, double seconds, hd_explain_report *report);

#endif
