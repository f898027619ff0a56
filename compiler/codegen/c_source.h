// A routine as CUDA C, OpenCL C or, for a CPU, plain C.
#ifndef HEDDLE_CODEGEN_C_SOURCE_H
#define HEDDLE_CODEGEN_C_SOURCE_H

#include "compiler/ir/stmt.h"

const char *hd_emit_c_source(hd_context *cx, const hd_target *target, const hd_routine *routine,
                             const char *entry);

// Plain C needs this once before its kernels. Each is a static function that runs all of its tasks, and takes
// a pointer for each argument and one to scratch memory.
extern const char hd_portable_prelude[];

#endif
