#include "compiler/codegen/llvm_library.h"

#include <dlfcn.h>
#include <llvm/Config/llvm-config.h>
#include <pthread.h>
#include <stdio.h>

#include "compiler/base/context.h"
#include "runtime/process.h"
#include "runtime/system.h"

enum { OLDEST_VERSION = 16, NEWEST_VERSION = 30 };

static const hd_symbol symbols[] = {
#define X(name) {"LLVM" #name, offsetof(hd_llvm, name)},
    HD_LLVM_SYMBOLS(X)
#undef X
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static hd_llvm loaded;
static char failure[1024]; // empty after success

// A library may have been built without one of the two; asking for that one fails later, by name.
static void register_targets(void *library) {
  static const char *const targets[] = {"X86", "AArch64"};
  static const char *const parts[] = {"TargetInfo", "Target", "TargetMC", "AsmPrinter", "Disassembler"};
  for (int i = 0; i < HD_COUNT(targets); i++) {
    for (int j = 0; j < HD_COUNT(parts); j++) {
      char name[64];
      snprintf(name, sizeof name, "LLVMInitialize%s%s", targets[i], parts[j]);
      void (*initialize)(void) = (void (*)(void))dlsym(library, name);
      if (initialize) initialize();
    }
  }
}

// An OpenCL driver may bring an LLVM of its own, and their symbols must not mix. RTLD_LOCAL hides ours from
// it. RTLD_DEEPBIND hides one that the whole process can see from ours; but it also bypasses a replaced
// malloc, so it is used only then.
static int binding(void) {
#ifdef RTLD_DEEPBIND
  if (dlsym(RTLD_DEFAULT, "LLVMContextCreate")) return RTLD_LOCAL | RTLD_DEEPBIND;
#endif
  return RTLD_LOCAL;
}

static bool try_path(const char *path) {
  void *library = dlopen(path, RTLD_LAZY | binding());
  if (!library) {
    snprintf(failure, sizeof failure, "%s", dlerror());
    return false;
  }
  const char *missing = hd_symbols_load(library, symbols, HD_COUNT(symbols), &loaded);
  if (missing) {
    snprintf(failure, sizeof failure, "%s has no %s", path, missing);
    dlclose(library);
    return false;
  }
  register_targets(library);
  hd_work_guard_exit();
  failure[0] = '\0';
  return true;
}

// Distributions and releases name the library in several ways.
static bool try_version(const char *directory, int version) {
  static const char *const names[][2] = {{"libLLVM-", ".so.1"}, {"libLLVM.so.", ".1"}, {"libLLVM-", ".so"}};
  for (int i = 0; i < HD_COUNT(names); i++) {
    char path[512];
    snprintf(path, sizeof path, "%s%s%d%s", directory, names[i][0], version, names[i][1]);
    if (try_path(path)) return true;
  }
  return false;
}

static void load(void) {
  const char *chosen = hd_environment("HEDDLE_LLVM_LIBRARY");
  if (chosen) {
    try_path(chosen);
    return;
  }
  if (try_version("", LLVM_VERSION_MAJOR) || try_version(HD_LLVM_DIRECTORY "/", LLVM_VERSION_MAJOR)) return;
  for (int version = OLDEST_VERSION; version <= NEWEST_VERSION; version++)
    if (try_version("", version)) return;
  snprintf(failure, sizeof failure, "neither libLLVM-%d.so nor another version was found",
           LLVM_VERSION_MAJOR);
}

hd_status hd_llvm_load(const hd_llvm **out_llvm) {
  *out_llvm = &loaded;
  HD_TRY(hd_fork_check_compilers());
  pthread_once(&once, load);
  if (!failure[0]) return NULL;
  return hd_status_make(HD_UNAVAILABLE,
                        "compiling for the CPU needs libLLVM %d or later: %s. Install it, or set "
                        "HEDDLE_LLVM_LIBRARY to its path",
                        OLDEST_VERSION, failure);
}
