// The GPU back ends: a routine as CUDA C or OpenCL C.
#ifndef HEDDLE_CODEGEN_C_SOURCE_H
#define HEDDLE_CODEGEN_C_SOURCE_H

#include "compiler/ir/stmt.h"

const char *hd_emit_c_source(hd_context *cx, const hd_target *target, const hd_routine *routine,
                             const char *entry);

#endif
