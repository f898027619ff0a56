#include "compiler/codegen/llvm_module.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/codegen/llvm_emitter.h"
#include "runtime/system.h"

// Lowering has unrolled and vectorised already. What is left is to put tiles in registers, share work and
// hoist it; any more costs compile time and gains nothing.
static const char PASSES[] = "function(sroa,early-cse,loop-mssa(licm),simplifycfg)";

static const struct {
  const char *arch, *triple, *cpu;
  bool is_aarch64;
} machines[] = {
    {"x86_64", "x86_64-unknown-linux-gnu", "x86-64", false},
    {"aarch64", "aarch64-unknown-linux-gnu", "generic", true},
};

struct hd_llvm_module {
  const hd_llvm *llvm;
  LLVMContextRef context; // owns `module`
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  LLVMTargetMachineRef machine;
  hd_status diagnosis; // the first error that LLVM reported
};

static void release(void *resource) {
  hd_llvm_module *m = resource;
  if (m->builder) m->llvm->DisposeBuilder(m->builder);
  if (m->context) m->llvm->ContextDispose(m->context);
  if (m->machine) m->llvm->DisposeTargetMachine(m->machine);
  hd_status_free(m->diagnosis);
  *m = (hd_llvm_module){.llvm = m->llvm};
}

// Consumes `message`.
static hd_status failed(const hd_llvm_module *m, hd_code code, const char *what, char *message) {
  hd_status status = hd_status_make(code, "LLVM %s: %s", what, message);
  m->llvm->DisposeMessage(message);
  return status;
}

// Without a handler, LLVM prints an error and exits.
static void diagnose(LLVMDiagnosticInfoRef info, void *state) {
  hd_llvm_module *m = state;
  if (m->llvm->GetDiagInfoSeverity(info) == LLVMDSError && !m->diagnosis)
    m->diagnosis = failed(m, HD_INTERNAL, "reported an error", m->llvm->GetDiagInfoDescription(info));
}

// Returns its place in `machines`.
static int choose_machine(hd_context *cx, hd_llvm_module *m, const hd_target *target) {
  int i = 0;
  while (i < HD_COUNT(machines) && strcmp(machines[i].arch, target->arch) != 0) i++;
  if (i == HD_COUNT(machines))
    hd_raise(cx, HD_UNSUPPORTED, "cannot compile for a '%s' CPU, only for x86_64 and aarch64", target->arch);

  LLVMTargetRef found;
  char *message;
  if (m->llvm->GetTargetFromTriple(machines[i].triple, &found, &message))
    hd_check(cx, failed(m, HD_UNAVAILABLE, "lacks a target", message));
  m->machine = m->llvm->CreateTargetMachine(found, machines[i].triple, machines[i].cpu, target->features,
                                            LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
  HD_ASSERT(cx, m->machine);
  m->llvm->SetTarget(m->module, machines[i].triple);
  LLVMTargetDataRef layout = m->llvm->CreateTargetDataLayout(m->machine);
  m->llvm->SetModuleDataLayout(m->module, layout);
  m->llvm->DisposeTargetData(layout);
  return i;
}

hd_llvm_module *hd_llvm_module_create(hd_context *cx, const hd_target *target, const hd_routine *routine,
                                      const char *entry) {
  hd_llvm_module *m = HD_NEW(cx, hd_llvm_module);
  hd_check(cx, hd_llvm_load(&m->llvm));
  hd_defer(cx, release, m);
  m->context = m->llvm->ContextCreate();
  m->llvm->ContextSetDiagnosticHandler(m->context, diagnose, m);
  m->module = m->llvm->ModuleCreateWithNameInContext(entry, m->context);
  m->builder = m->llvm->CreateBuilderInContext(m->context);
  int machine = choose_machine(cx, m, target);
  hd_llvm_emitter emitter = {.cx = cx,
                             .llvm = m->llvm,
                             .context = m->context,
                             .module = m->module,
                             .builder = m->builder,
                             .target = target,
                             .is_aarch64 = machines[machine].is_aarch64};
  hd_llvm_emit_routine(&emitter, routine, entry);
  return m;
}

const char *hd_llvm_module_print(hd_context *cx, const hd_llvm_module *m) {
  char *text = m->llvm->PrintModuleToString(m->module);
  hd_defer(cx, (void (*)(void *))m->llvm->DisposeMessage, text);
  return text;
}

// LLVM's code generator aborts on a malformed module, so it never gets one.
static hd_status verify(const hd_llvm_module *m) {
  char *message;
  if (m->llvm->VerifyModule(m->module, LLVMReturnStatusAction, &message))
    return failed(m, HD_INTERNAL, "refused a kernel", message);
  m->llvm->DisposeMessage(message);
  return NULL;
}

static hd_status optimize(const hd_llvm_module *m) {
  LLVMPassBuilderOptionsRef options = m->llvm->CreatePassBuilderOptions();
  LLVMErrorRef error = m->llvm->RunPasses(m->module, PASSES, m->machine, options);
  m->llvm->DisposePassBuilderOptions(options);
  if (!error) return NULL;
  char *message = m->llvm->GetErrorMessage(error);
  hd_status status = hd_status_make(HD_INTERNAL, "LLVM could not run its passes: %s", message);
  m->llvm->DisposeErrorMessage(message);
  return status;
}

hd_status hd_llvm_module_compile(hd_llvm_module *m, void **out_code, size_t *out_size) {
  HD_TRY(verify(m));
  HD_TRY(optimize(m));
  char *message;
  LLVMMemoryBufferRef object;
  if (m->llvm->TargetMachineEmitToMemoryBuffer(m->machine, m->module, LLVMObjectFile, &message, &object))
    return failed(m, HD_INTERNAL, "could not make an object", message);

  hd_status status = m->diagnosis;
  m->diagnosis = NULL;
  size_t size = m->llvm->GetBufferSize(object);
  void *code = status ? NULL : malloc(size);
  if (code) {
    *out_code = memcpy(code, m->llvm->GetBufferStart(object), size);
    *out_size = size;
  } else if (!status) {
    status = hd_out_of_memory();
  }
  m->llvm->DisposeMemoryBuffer(object);
  // The machine is by far the largest part, and a model may have thousands of kernels.
  m->llvm->DisposeTargetMachine(m->machine);
  m->machine = NULL;
  return status;
}

hd_status hd_llvm_probe(void) {
  const hd_llvm *llvm;
  return hd_llvm_load(&llvm);
}
