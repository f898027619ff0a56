#include "compiler/codegen/nvrtc_compile.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/base/context.h"
#include "compiler/codegen/codegen.h"
#include "compiler/codegen/nvrtc_api.h"
#include "runtime/system.h"

enum { MAX_ARCHS = 256 };

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define X(result, name, parameters) result(*name) parameters;
  HD_NVRTC_SYMBOLS(X)
#undef X
  int major, minor;
  int arch_count, archs[MAX_ARCHS]; // as hd_target's `sm`
} nvrtc_library;

static const hd_symbol symbols[] = {
#define X(result, name, parameters) {"nvrtc" #name, offsetof(nvrtc_library, name)},
    HD_NVRTC_SYMBOLS(X)
#undef X
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static nvrtc_library nvrtc;
static bool is_loaded;

// ---- Loading ----

static bool bind_symbols(void *library) {
  if (hd_symbols_load(library, symbols, HD_COUNT(symbols), &nvrtc)) return false;
  return !nvrtc.Version(&nvrtc.major, &nvrtc.minor) && !nvrtc.GetNumSupportedArchs(&nvrtc.arch_count) &&
         nvrtc.arch_count <= MAX_ARCHS && !nvrtc.GetSupportedArchs(nvrtc.archs);
}

// `directory` is empty, or ends in a slash.
static bool try_directory(const char *directory, int newest) {
  static const struct {
    int major;
    const char *suffix;
  } versions[] = {{13, "13"}, {12, "12"}, {11, "11.2"}}; // every 11 from 11.2 on has that name
  char path[PATH_MAX + 64];
  for (int i = 0; i < HD_COUNT(versions); i++) {
    if (versions[i].major > newest) continue;
    snprintf(path, sizeof path, "%slibnvrtc.so.%s", directory, versions[i].suffix);
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library) continue;
    if (bind_symbols(library)) {
      // NVRTC asks for this by name alone, which off the search path finds only what is loaded already.
      snprintf(path, sizeof path, "%slibnvrtc-builtins.so.%d.%d", directory, nvrtc.major, nvrtc.minor);
      if (*directory) dlopen(path, RTLD_LAZY | RTLD_LOCAL);
      return true;
    }
    dlclose(library);
  }
  return false;
}

static bool try_toolkit(const char *root, int newest) {
  static const char *const folders[] = {"lib64", "lib"};
  for (int i = 0; root && i < HD_COUNT(folders); i++) {
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/%s/", root, folders[i]);
    if (try_directory(directory, newest)) return true;
  }
  return false;
}

static bool try_everywhere(int newest) {
  return try_toolkit(hd_environment("CUDA_HOME"), newest) ||
         try_toolkit(hd_environment("CUDA_PATH"), newest) || try_directory("", newest) ||
         try_toolkit("/usr/local/cuda", newest);
}

// The major version of CUDA that the driver supports, or 0 if none is loaded.
static int driver_major(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver) return 0;
  unsigned (*ask)(int *) = (unsigned (*)(int *))dlsym(driver, "cuDriverGetVersion");
  int version = 0;
  if (ask) ask(&version);
  dlclose(driver);
  return version / 1000;
}

// A driver loads no code from a later major version than its own, so such an NVRTC is the last resort.
static void load(void) {
  is_loaded = try_everywhere(driver_major()) || try_everywhere(INT_MAX);
}

hd_status hd_nvrtc_probe(void) {
  pthread_once(&once, load);
  if (is_loaded) return NULL;
  return hd_status_make(HD_UNAVAILABLE,
                        "compiling for CUDA needs libnvrtc 11.2 or later, which was not found. "
                        "Install it, or set CUDA_HOME to the CUDA toolkit's folder");
}

bool hd_nvrtc_predates_chips(void) {
  pthread_once(&once, load);
  return is_loaded && nvrtc.major < 12;
}

void *hd_nvrtc_address(void) {
  return (void *)nvrtc.Version;
}

// ---- Compiling ----

static hd_status check(hd_nvrtc_result result) {
  if (!result) return NULL;
  return hd_status_make(result == HD_NVRTC_OUT_OF_MEMORY ? HD_OUT_OF_MEMORY : HD_INTERNAL, "NVRTC failed: %s",
                        nvrtc.GetErrorString(result));
}

// Copies out one of a program's products.
static hd_status fetch(hd_nvrtc_program program, hd_nvrtc_result (*measure)(hd_nvrtc_program, size_t *),
                       hd_nvrtc_result (*copy)(hd_nvrtc_program, char *), void **out_bytes,
                       size_t *out_size) {
  HD_TRY(check(measure(program, out_size)));
  char *bytes = calloc(*out_size + 1, 1);
  if (!bytes) return hd_out_of_memory();
  hd_status status = check(copy(program, bytes));
  if (status)
    free(bytes);
  else
    *out_bytes = bytes;
  return status;
}

static hd_status build(hd_nvrtc_program program, const char *architecture) {
  hd_nvrtc_result result = nvrtc.CompileProgram(program, 1, &architecture);
  if (!result || result == HD_NVRTC_OUT_OF_MEMORY) return check(result);
  void *log = NULL;
  size_t size;
  HD_TRY(fetch(program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog, &log, &size));
  hd_status status =
      hd_status_make(HD_INTERNAL, "NVRTC failed: %s\n%s", nvrtc.GetErrorString(result), (char *)log);
  free(log);
  return status;
}

// The newest architecture that NVRTC knows and the device can run, or 0.
static int nearest_arch(int sm) {
  int nearest = 0;
  for (int i = 0; i < nvrtc.arch_count; i++)
    if (nvrtc.archs[i] <= sm && nvrtc.archs[i] > nearest) nearest = nvrtc.archs[i];
  return nearest;
}

hd_status hd_nvrtc_compile(const hd_target *target, const char *source, void **out_code, size_t *out_size) {
  HD_TRY(hd_nvrtc_probe());
  int nearest = nearest_arch(target->sm);
  if (!nearest)
    return hd_status_make(HD_UNSUPPORTED,
                          "NVRTC %d.%d cannot compile for %s; set CUDA_HOME to an older CUDA toolkit",
                          nvrtc.major, nvrtc.minor, target->arch);
  bool is_native = nearest == target->sm && !hd_target_is_ptx(target);
  // The instructions of one chip, as in sm_90a, came with CUDA 12, and are in no earlier chip's PTX.
  if (strchr(target->arch, 'a') && (!is_native || hd_nvrtc_predates_chips()))
    return hd_status_make(HD_UNSUPPORTED,
                          "NVRTC %d.%d cannot compile for %s; set CUDA_HOME to a newer CUDA toolkit",
                          nvrtc.major, nvrtc.minor, target->arch);
  char architecture[64];
  if (is_native)
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", target->arch);
  else
    snprintf(architecture, sizeof architecture, "--gpu-architecture=compute_%d", nearest);

  hd_nvrtc_program program;
  HD_TRY(check(nvrtc.CreateProgram(&program, source, "kernel.cu", 0, NULL, NULL)));
  hd_status status = build(program, architecture);
  if (!status)
    status = is_native ? fetch(program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN, out_code, out_size)
                       : fetch(program, nvrtc.GetPTXSize, nvrtc.GetPTX, out_code, out_size);
  nvrtc.DestroyProgram(&program);
  return status;
}
