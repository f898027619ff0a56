// From lowered routines to code for a device.
#ifndef HEDDLE_CODEGEN_CODEGEN_H
#define HEDDLE_CODEGEN_CODEGEN_H

#include "compiler/ir/stmt.h"
#include "runtime/capabilities.h"
#include "runtime/plan.h"

// Whether it is a CPU whose modules are C source. Its other facts still shape the loops.
bool hd_target_is_c(const hd_target *target);
void hd_target_make_c(hd_target *cpu);

// The target, but without the instructions of its own chip if the NVRTC here predates them.
const hd_target *hd_usable_target(hd_context *cx, const hd_target *target);

// A routine translated, but not compiled yet. It lives as long as its context.
typedef struct hd_unit hd_unit;

// Translates `routine`, which has been legalized, into a function called `entry`, with the calling convention
// of runtime/plan.h. For the CPU this loads LLVM, and raises HD_UNAVAILABLE if it is absent.
hd_unit *hd_unit_create(hd_context *cx, const hd_target *target, const hd_routine *routine,
                        const char *entry);

// LLVM IR, CUDA C, OpenCL C or C. OpenCL units with distinct entries can be concatenated into one program.
const char *hd_unit_source(hd_context *cx, const hd_unit *unit);

// Gives a plan's module, which the caller frees with free(). It uses no context, so that distinct units can
// compile on several threads at once. A unit compiles once.
hd_status hd_unit_compile(hd_unit *unit, void **out_code, size_t *out_size);

// Whether the library that compiles for `api` can be loaded; if not, an HD_UNAVAILABLE status that names it.
hd_status hd_codegen_probe(hd_api api);
// Likewise, and whether it can compile for this target what the driver here can load.
hd_status hd_codegen_probe_target(const hd_target *target);
// Loads the library that compiles for the target, and gives its path; NULL if there is none.
const char *hd_codegen_library(const hd_target *target);

#endif
