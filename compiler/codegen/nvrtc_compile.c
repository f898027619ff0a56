#include "compiler/codegen/nvrtc_compile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/base/context.h"
#include "compiler/codegen/nvrtc_library.h"
#include "runtime/system.h"

static hd_status check(const hd_nvrtc *nvrtc, hd_nvrtc_result result) {
  if (!result) return NULL;
  return hd_status_make(result == HD_NVRTC_OUT_OF_MEMORY ? HD_OUT_OF_MEMORY : HD_INTERNAL, "NVRTC failed: %s",
                        nvrtc->GetErrorString(result));
}

// Copies out one of a program's products.
static hd_status fetch(const hd_nvrtc *nvrtc, hd_nvrtc_program program,
                       hd_nvrtc_result (*measure)(hd_nvrtc_program, size_t *),
                       hd_nvrtc_result (*copy)(hd_nvrtc_program, char *), void **out_bytes,
                       size_t *out_size) {
  HD_TRY(check(nvrtc, measure(program, out_size)));
  char *bytes = calloc(*out_size + 1, 1);
  if (!bytes) return hd_out_of_memory();
  hd_status status = check(nvrtc, copy(program, bytes));
  if (status)
    free(bytes);
  else
    *out_bytes = bytes;
  return status;
}

static hd_status build(const hd_nvrtc *nvrtc, hd_nvrtc_program program, const char *architecture) {
  const char *options[] = {architecture, "--std=c++17"}; // NVRTC 11 starts from C++03
  hd_nvrtc_result result = nvrtc->CompileProgram(program, HD_COUNT(options), options);
  if (!result || result == HD_NVRTC_OUT_OF_MEMORY) return check(nvrtc, result);
  void *log = NULL;
  size_t size;
  HD_TRY(fetch(nvrtc, program, nvrtc->GetProgramLogSize, nvrtc->GetProgramLog, &log, &size));
  // A schedule can ask for this: the more threads a block has, the fewer registers each may use.
  hd_status status =
      log && strstr(log, "Insufficient registers")
          ? hd_status_make(
                HD_UNSUPPORTED,
                "a thread has too few registers for its tile: use a narrower tile or fewer threads\n%s",
                (char *)log)
          : hd_status_make(HD_INTERNAL, "NVRTC failed: %s\n%s", nvrtc->GetErrorString(result), (char *)log);
  free(log);
  return status;
}

bool hd_nvrtc_predates_chips(const hd_target *target) {
  hd_nvrtc_choice choice;
  hd_status status = hd_nvrtc_choose(target, &choice);
  bool is_old = !status && choice.nvrtc->major < 12;
  hd_status_free(status);
  return is_old;
}

hd_status hd_nvrtc_compile(const hd_target *target, const char *source, void **out_code, size_t *out_size) {
  hd_nvrtc_choice choice;
  HD_TRY(hd_nvrtc_choose(target, &choice));
  const hd_nvrtc *nvrtc = choice.nvrtc;
  // The instructions of one chip, as in sm_90a, came with CUDA 12, and are in no earlier chip's PTX.
  if (strchr(target->arch, 'a') && (!choice.is_cubin || nvrtc->major < 12))
    return hd_status_make(HD_UNSUPPORTED,
                          "NVRTC %d.%d cannot compile for %s; set CUDA_HOME to a newer CUDA toolkit",
                          nvrtc->major, nvrtc->minor, target->arch);
  char architecture[64];
  if (choice.is_cubin)
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", target->arch);
  else
    snprintf(architecture, sizeof architecture, "--gpu-architecture=compute_%d", choice.sm);

  hd_nvrtc_program program;
  HD_TRY(check(nvrtc, nvrtc->CreateProgram(&program, source, "kernel.cu", 0, NULL, NULL)));
  hd_status status = build(nvrtc, program, architecture);
  if (!status)
    status = choice.is_cubin ? fetch(nvrtc, program, nvrtc->GetCUBINSize, nvrtc->GetCUBIN, out_code, out_size)
                             : fetch(nvrtc, program, nvrtc->GetPTXSize, nvrtc->GetPTX, out_code, out_size);
  nvrtc->DestroyProgram(&program);
  return status;
}
