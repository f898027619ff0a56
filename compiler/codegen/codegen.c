#include "compiler/codegen/codegen.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/codegen/c_source.h"
#include "compiler/codegen/llvm_library.h"
#include "compiler/codegen/llvm_module.h"
#include "compiler/codegen/nvrtc_compile.h"
#include "compiler/codegen/nvrtc_library.h"
#include "runtime/process.h"
#include "runtime/system.h"

struct hd_unit {
  hd_target target;
  hd_llvm_module *module; // cpu
  const char *source;     // all others
  bool is_call, is_compiled;
};

bool hd_target_is_c(const hd_target *target) {
  return strcmp(target->arch, "c") == 0;
}

void hd_target_make_c(hd_target *cpu) {
  memset(cpu->arch, 0, sizeof cpu->arch);
  cpu->arch[0] = 'c';
}

const hd_target *hd_usable_target(hd_context *cx, const hd_target *target) {
  if (!hd_target_has_chip_capabilities(target) || !hd_nvrtc_predates_chips(target)) return target;
  hd_target *portable = HD_COPY(cx, hd_target, target, 1);
  snprintf(portable->arch, sizeof portable->arch, "compute_%d", target->sm);
  return portable;
}

hd_unit *hd_unit_create(hd_context *cx, const hd_target *target, const hd_routine *routine,
                        const char *entry) {
  hd_unit *unit = HD_NEW(cx, hd_unit);
  unit->target = *target;
  unit->source = routine->library_call;
  if ((unit->is_call = routine->library_call != NULL)) return unit;
  if (routine->is_for_one_chip && hd_target_is_ptx(target))
    hd_raise(cx, HD_UNSUPPORTED,
             "a kernel has instructions of sm_%d alone, so its PTX would not run on later GPUs; "
             "use cuda:compute_80",
             target->sm);
  if (routine->is_for_one_chip) snprintf(unit->target.arch, sizeof unit->target.arch, "sm_%da", target->sm);
  if (target->api == HD_CPU && !hd_target_is_c(target))
    unit->module = hd_llvm_module_create(cx, target, routine, entry);
  else
    unit->source = hd_emit_c_source(cx, target, routine, entry);
  return unit;
}

const char *hd_unit_source(hd_context *cx, const hd_unit *unit) {
  return unit->module ? hd_llvm_module_print(cx, unit->module) : unit->source;
}

static hd_status copy_source(const char *source, void **out_code, size_t *out_size) {
  *out_size = strlen(source) + 1;
  *out_code = strdup(source);
  return *out_code ? NULL : hd_out_of_memory();
}

hd_status hd_unit_compile(hd_unit *unit, void **out_code, size_t *out_size) {
  if (unit->is_compiled) return hd_status_make(HD_INTERNAL, "internal error: a unit was compiled twice");
  unit->is_compiled = true;
  if (unit->is_call) return copy_source(unit->source, out_code, out_size);
  if (!unit->module && unit->target.api != HD_CUDA) return copy_source(unit->source, out_code, out_size);
  hd_status status = unit->module ? hd_llvm_module_compile(unit->module, out_code, out_size)
                                  : hd_nvrtc_compile(&unit->target, unit->source, out_code, out_size);
  enum { GUARDED_UNITS = 24 };    // by then a compiler has made its static objects
  static atomic_long compiled[2]; // by LLVM, and by NVRTC
  if (compiled[!unit->module]++ < GUARDED_UNITS) hd_work_guard_exit();
  return status;
}

// OpenCL's compiler is part of its driver, which the runtime loads.
hd_status hd_codegen_probe(hd_api api) {
  return api == HD_CPU ? hd_llvm_probe() : api == HD_CUDA ? hd_nvrtc_probe(NULL) : NULL;
}

hd_status hd_codegen_probe_target(const hd_target *target) {
  return target->api == HD_CUDA ? hd_nvrtc_probe(target) : hd_codegen_probe(target->api);
}

const char *hd_codegen_library(const hd_target *target) {
  if (target->api == HD_OPENCL) return NULL;
  const hd_llvm *llvm;
  hd_nvrtc_choice choice;
  bool is_cpu = target->api == HD_CPU;
  hd_status status = is_cpu ? hd_llvm_load(&llvm) : hd_nvrtc_choose(target, &choice);
  Dl_info info;
  bool is_found =
      !status && dladdr(is_cpu ? (void *)llvm->ContextCreate : (void *)choice.nvrtc->Version, &info);
  hd_status_free(status);
  return is_found ? info.dli_fname : NULL;
}
