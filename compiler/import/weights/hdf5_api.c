#include "compiler/import/weights/hdf5_api.h"

#include "runtime/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static hd_hdf5_functions functions;
static char failure[400]; // empty once the library has loaded

static void *open_library(void) {
  static const char *const stems[] = {"libhdf5_serial.so", "libhdf5.so"};
  static const char *const versions[] = {".320", ".310", ".200", ".103", ".101", ".100", ""};
  const char *chosen = hd_environment("HEDDLE_HDF5");
  void *library = chosen ? dlopen(chosen, RTLD_NOW | RTLD_LOCAL) : NULL;
  for (size_t at = 0; !chosen && !library && at < 2 * sizeof versions / sizeof *versions; at++) {
    char name[40];
    snprintf(name, sizeof name, "%s%s", stems[at % 2], versions[at / 2]);
    library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  }
  return library;
}

static void start(void) {
#define SYMBOL(name, ...) {#name, offsetof(hd_hdf5_functions, name)},
  static const hd_symbol symbols[] = {{"H5P_CLS_FILE_ACCESS_ID_g", offsetof(hd_hdf5_functions, file_access)},
                                      {"H5T_NATIVE_FLOAT_g", offsetof(hd_hdf5_functions, native_float)},
                                      {"H5T_NATIVE_INT64_g", offsetof(hd_hdf5_functions, native_int64)},
                                      HD_HDF5_FUNCTIONS(SYMBOL)};
  void *library = open_library();
  if (!library) {
    snprintf(failure, sizeof failure,
             "Keras files need the HDF5 library, which cannot be loaded (%s); install libhdf5, or name its "
             "file in HEDDLE_HDF5",
             dlerror());
    return;
  }
  hd_symbol iterate = {dlsym(library, "H5Literate2") ? "H5Literate2" : "H5Literate",
                       offsetof(hd_hdf5_functions, H5Literate)};
  const char *missing = hd_symbols_load(library, symbols, sizeof symbols / sizeof *symbols, &functions);
  if (!missing) missing = hd_symbols_load(library, &iterate, 1, &functions);
  if (missing)
    snprintf(failure, sizeof failure, "Keras files need HDF5 1.10 or later, and the library found lacks %s",
             missing);
}

hd_status hd_hdf5_start(const hd_hdf5_functions **out_functions) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  *out_functions = &functions;
  return *failure ? hd_status_make(HD_UNSUPPORTED, "%s", failure) : NULL;
}
