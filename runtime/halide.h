// Halide's environment variables, in our terms. docs/devices.md says how they map.
#ifndef HEDDLE_RUNTIME_HALIDE_H
#define HEDDLE_RUNTIME_HALIDE_H

#include "runtime/status.h"

typedef struct {
  hd_api api;
  char text[16]; // "cpu", "cuda", "cuda:sm_80" or "opencl"; empty where the variable is not set
} hd_target_name;

// Reads HL_TARGET or HL_JIT_TARGET, which hold "host-cuda" or the like.
hd_status hd_halide_target(const char *variable, hd_target_name *out_name);

// HL_DEBUG_CODEGEN; 0 where it is not set.
hd_status hd_halide_debug_level(int *out_level);

#endif
