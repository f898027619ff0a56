// Compiling CUDA C with NVRTC.
#ifndef HEDDLE_CODEGEN_NVRTC_COMPILE_H
#define HEDDLE_CODEGEN_NVRTC_COMPILE_H

#include "runtime/status.h"

// Gives a cubin, or PTX with its final NUL if NVRTC does not know the target's architecture. The caller frees
// it with free().
hd_status hd_nvrtc_compile(const hd_target *target, const char *source, void **out_code, size_t *out_size);

// Whether the NVRTC for this target knows no chips such as sm_90a.
bool hd_nvrtc_predates_chips(const hd_target *target);

#endif
