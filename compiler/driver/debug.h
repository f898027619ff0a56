// What HL_DEBUG_CODEGEN asks to see of a compile, on standard error.
#ifndef HEDDLE_DRIVER_DEBUG_H
#define HEDDLE_DRIVER_DEBUG_H

#include "compiler/lower/lower.h"

// Raises if the variable holds no level.
int hd_debug_level(hd_context *cx);
void hd_debug_launches(hd_context *cx, const hd_target *target, hd_launches launches);

#endif
