#include "runtime/cudnn_api.h"

#include "runtime/system.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

hd_cudnn_functions hd_cudnn;
static char failure[400]; // empty once the library is loaded

static void *open_in(const char *root, const char *folder) {
  void *library = NULL;
  for (int version = 9; root && !library && version >= 8; version--) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%slibcudnn.so.%d", root, folder, version);
    library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  }
  return library;
}

static void *find_library(void) {
  const char *roots[] = {hd_environment("CUDA_HOME"), hd_environment("CUDA_PATH"), "/usr/local/cuda"};
  void *library = open_in("", "");
  for (size_t at = 0; !library && at < sizeof roots / sizeof *roots; at++)
    if (!(library = open_in(roots[at], "/lib64/"))) library = open_in(roots[at], "/lib/");
  return library;
}

static void start(void) {
#define SYMBOL(name, ...) {#name, offsetof(hd_cudnn_functions, name)},
  static const hd_symbol symbols[] = {HD_CUDNN_FUNCTIONS(SYMBOL) SYMBOL(cudnnGetErrorString, )};
  static const hd_symbol optional[] = {SYMBOL(cudnnGetLastErrorString, )};
  const char *path = hd_environment("HEDDLE_CUDNN");
  void *library = path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : find_library();
  if (!library) {
    snprintf(failure, sizeof failure, "%s",
             path ? dlerror() : "there is no libcudnn.so.9 or .8; HEDDLE_CUDNN can name the file");
    return;
  }
  const char *missing = hd_symbols_load(library, symbols, sizeof symbols / sizeof *symbols, &hd_cudnn);
  if (missing) snprintf(failure, sizeof failure, "the library lacks %s", missing);
  hd_symbols_load(library, optional, 1, &hd_cudnn);
}

hd_status hd_cudnn_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  return *failure ? hd_status_make(HD_UNAVAILABLE, "cuDNN cannot be loaded (%s)", failure) : NULL;
}

hd_status hd_cudnn_check(hd_cudnn_result result, const char *call) {
  if (!result) return NULL;
  char cause[400] = "";
  if (hd_cudnn.cudnnGetLastErrorString) hd_cudnn.cudnnGetLastErrorString(cause, sizeof cause - 1);
  cause[strcspn(cause, "\n")] = '\0';
  // cuDNN 9 renumbered its errors. Both versions have this in the names of those for a lack of memory.
  const char *name = hd_cudnn.cudnnGetErrorString(result);
  hd_code code = strstr(name, "_ALLOC") ? HD_OUT_OF_MEMORY : HD_DEVICE_FAILURE;
  return hd_status_make(code, "%s failed with %s%s%s", call, name, *cause ? ": " : "", cause);
}
