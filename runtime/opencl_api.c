#include "runtime/opencl_api.h"

#include "runtime/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

hd_opencl_functions hd_opencl;
static char failure[400]; // empty once the library has loaded

static void start(void) {
#define SYMBOL(name, ...) {#name, offsetof(hd_opencl_functions, name)},
  static const hd_symbol symbols[] = {HD_OPENCL_FUNCTIONS(SYMBOL)};
  const size_t count = sizeof symbols / sizeof *symbols;
  // An OpenCL that the process already has comes first: tools such as Oclgrind preload their own.
  if (!hd_symbols_load(RTLD_DEFAULT, symbols, count, &hd_opencl)) return;
  void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    snprintf(failure, sizeof failure, "the OpenCL loader cannot be loaded (%s)", dlerror());
    return;
  }
  const char *missing = hd_symbols_load(library, symbols, count, &hd_opencl);
  if (missing)
    snprintf(failure, sizeof failure, "libOpenCL.so.1 is older than OpenCL 1.2: it lacks %s", missing);
}

hd_status hd_opencl_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  return *failure ? hd_status_make(HD_UNAVAILABLE, "%s", failure) : NULL;
}

hd_status hd_opencl_check(int32_t result, const char *call) {
#define ERROR(name, value) {value, #name},
  static const struct {
    int32_t value;
    const char *name;
  } errors[] = {HD_OPENCL_ERRORS(ERROR)};
  if (!result) return NULL;
  bool is_memory = result == HD_CL_MEM_OBJECT_ALLOCATION_FAILURE || result == HD_CL_OUT_OF_HOST_MEMORY ||
                   result == HD_CL_INVALID_BUFFER_SIZE;
  hd_code code = is_memory ? HD_OUT_OF_MEMORY : HD_DEVICE_FAILURE;
  for (size_t at = 0; at < sizeof errors / sizeof *errors; at++)
    if (errors[at].value == result) return hd_status_make(code, "%s failed: %s", call, errors[at].name);
  return hd_status_make(code, "%s failed with OpenCL error %d", call, result);
}
