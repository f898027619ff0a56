#include "runtime/cuda_api.h"

#include "runtime/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

hd_cuda_functions hd_cuda;
static char failure[400]; // empty once the driver has started

static void start(void) {
#define SYMBOL(name, ...) {#name, offsetof(hd_cuda_functions, name)},
  static const hd_symbol symbols[] = {HD_CUDA_FUNCTIONS(SYMBOL)};
  static const hd_symbol optional[] = {HD_CUDA_OPTIONAL_FUNCTIONS(SYMBOL) HD_CUDA_OLDER_FUNCTIONS(SYMBOL)};
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    snprintf(failure, sizeof failure, "the NVIDIA driver cannot be loaded (%s)", dlerror());
    return;
  }
  const char *missing = hd_symbols_load(library, symbols, sizeof symbols / sizeof *symbols, &hd_cuda);
  if (missing) {
    snprintf(failure, sizeof failure, "the NVIDIA driver is too old: libcuda.so.1 lacks %s", missing);
    return;
  }
  for (size_t at = 0; at < sizeof optional / sizeof *optional; at++)
    hd_symbols_load(library, &optional[at], 1, &hd_cuda);
  hd_status status = HD_CUDA(cuInit, 0);
  snprintf(failure, sizeof failure, "%s", hd_status_message(status));
  hd_status_free(status);
}

hd_status hd_cuda_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  return *failure ? hd_status_make(HD_UNAVAILABLE, "%s", failure) : NULL;
}

hd_status hd_cuda_check(hd_cu_result result, const char *call) {
  if (!result) return NULL;
  const char *name = NULL, *text = NULL;
  hd_cuda.cuGetErrorName(result, &name);
  hd_cuda.cuGetErrorString(result, &text);
  hd_code code = result == HD_CUDA_ERROR_OUT_OF_MEMORY ? HD_OUT_OF_MEMORY : HD_DEVICE_FAILURE;
  if (!name || !text) return hd_status_make(code, "%s failed with CUDA error %u", call, result);
  return hd_status_make(code, "%s failed: %s (%s)", call, text, name);
}

hd_status hd_cuda_instantiate(hd_cu_graph graph, hd_cu_replay *out_replay) {
  if (hd_cuda.cuGraphInstantiateWithFlags) return HD_CUDA(cuGraphInstantiateWithFlags, out_replay, graph, 0);
  return HD_CUDA_IF_PRESENT(cuGraphInstantiate_v2, out_replay, graph, NULL, NULL, 0);
}
