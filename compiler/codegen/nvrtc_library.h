// Finding the NVRTCs that are installed, and choosing one for a target. They load when first needed.
#ifndef HEDDLE_CODEGEN_NVRTC_LIBRARY_H
#define HEDDLE_CODEGEN_NVRTC_LIBRARY_H

#include "compiler/codegen/nvrtc_api.h"
#include "runtime/status.h"

enum { HD_NVRTC_MAX_ARCHS = 64 };

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define X(result, name, parameters) result(*name) parameters;
  HD_NVRTC_SYMBOLS(X)
#undef X
  int major, minor;
  int arch_count, archs[HD_NVRTC_MAX_ARCHS]; // as hd_target's `sm`
  bool is_named;                             // by CUDA_HOME or CUDA_PATH
} hd_nvrtc;

// What one of them can do for a target.
typedef struct {
  const hd_nvrtc *nvrtc;
  int sm;           // the newest architecture that it knows and the target runs, or 0
  bool is_cubin;    // else it gives PTX
  bool is_loadable; // by the driver
} hd_nvrtc_choice;

// The best of at least one. `driver` is the version of CUDA that the driver supports, such as 12040, or 0 if
// there is no driver.
hd_nvrtc_choice hd_nvrtc_choose_among(const hd_nvrtc *all, int count, const hd_target *target, int driver);
// The best of those installed. It is HD_UNAVAILABLE if none can compile for the target, which may be NULL.
hd_status hd_nvrtc_choose(const hd_target *target, hd_nvrtc_choice *out_choice);
// Whether one can compile for the target, and the driver here can load the result.
hd_status hd_nvrtc_probe(const hd_target *target);

#endif
