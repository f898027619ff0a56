// The files of ops/ and schedules/, built into the library by cmake/embed.cmake.
#ifndef HEDDLE_BASE_BUILTIN_H
#define HEDDLE_BASE_BUILTIN_H

#include "compiler/base/context.h"

// Both are sorted by path and end with a NULL path.
extern const hd_source hd_builtin_ops[], hd_builtin_schedules[];

// A digest of the sources of the compiler, runtime, ops and schedules. It changes whenever generated code
// may.
extern const char hd_build_digest[];

#endif
