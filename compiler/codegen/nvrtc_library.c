#include "compiler/codegen/nvrtc_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#include "compiler/base/context.h"
#include "compiler/codegen/codegen.h"
#include "runtime/process.h"
#include "runtime/system.h"

enum { MAX_LIBRARIES = 16 };

// Patterns for glob(). pip's packages are in nvidia/cuda_nvrtc up to version 12, and in nvidia/cu13 after.
#define IN_TOOLKIT "/lib{64,}"
#define IN_PACKAGES "/nvidia/cu*/lib"
#define IN_PYTHON_PREFIX "/lib{64,}/python3*/{site,dist}-packages" IN_PACKAGES

static const char *const file_names[] = {"libnvrtc.so.13", "libnvrtc.so.12",
                                         "libnvrtc.so.11.2"}; // every 11 from 11.2 on has that name

static const hd_symbol symbols[] = {
#define X(result, name, parameters) {"nvrtc" #name, offsetof(hd_nvrtc, name)},
    HD_NVRTC_SYMBOLS(X)
#undef X
};

static hd_nvrtc installed[MAX_LIBRARIES];
static int installed_count, driver_version;

// ---- Finding ----

static bool bind_symbols(void *library, hd_nvrtc *nvrtc) {
  return !hd_symbols_load(library, symbols, HD_COUNT(symbols), nvrtc) &&
         !nvrtc->Version(&nvrtc->major, &nvrtc->minor) && !nvrtc->GetNumSupportedArchs(&nvrtc->arch_count) &&
         nvrtc->arch_count <= HD_NVRTC_MAX_ARCHS && !nvrtc->GetSupportedArchs(nvrtc->archs);
}

static void keep(hd_nvrtc found) {
  hd_nvrtc *same = installed;
  while (same < installed + installed_count && same->Version != found.Version) same++;
  if (same < installed + installed_count)
    same->is_named |= found.is_named;
  else if (installed_count < MAX_LIBRARIES)
    installed[installed_count++] = found;
}

// `folder` ends in a slash, or is empty for the library path.
static void search_folder(const char *folder, bool is_named) {
  char path[PATH_MAX + 64];
  for (int i = 0; i < HD_COUNT(file_names); i++) {
    snprintf(path, sizeof path, "%s%s", folder, file_names[i]);
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    hd_nvrtc found = {.is_named = is_named};
    if (!library || !bind_symbols(library, &found)) continue;
    // NVRTC asks for this by name alone, which off the library path finds only what is loaded already.
    snprintf(path, sizeof path, "%slibnvrtc-builtins.so.%d.%d", folder, found.major, found.minor);
    if (*folder) dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    hd_work_guard_exit();
    keep(found);
  }
}

// Searches the folders that `pattern` matches under the first `length` characters of `root`.
static void search_under(const char *root, size_t length, const char *pattern, bool is_named) {
  char whole[2 * PATH_MAX + 128], *end = whole;
  if (!length || length > PATH_MAX) return;
  for (const char *c = root; c < root + length; c++) {
    if (strchr("*?[{},\\", *c)) *end++ = '\\';
    *end++ = *c;
  }
  snprintf(end, sizeof whole - (size_t)(end - whole), "%s/", pattern);
  glob_t folders;
  if (glob(whole, GLOB_BRACE, NULL, &folders) == 0)
    for (size_t i = 0; i < folders.gl_pathc; i++) search_folder(folders.gl_pathv[i], is_named);
  globfree(&folders);
}

// The variable holds folders, with colons between them.
static void search_variable(const char *name, const char *pattern, bool is_named) {
  for (const char *rest = hd_environment(name); rest && *rest; rest += *rest == ':') {
    search_under(rest, strcspn(rest, ":"), pattern, is_named);
    rest += strcspn(rest, ":");
  }
}

static void search_beside(const char *file, const char *pattern) {
  const char *slash = file ? strrchr(file, '/') : NULL;
  if (slash) search_under(file, (size_t)(slash - file), pattern, false);
}

// This needs no call of cuInit.
static int ask_driver(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  unsigned (*ask)(int *) = driver ? (unsigned (*)(int *))dlsym(driver, "cuDriverGetVersion") : NULL;
  int version = 0;
  if (ask) ask(&version);
  return version;
}

static void search_everywhere(void) {
  driver_version = ask_driver();
  search_folder("", false); // first, since a bare name would later find what has been loaded by its path
  search_variable("CUDA_HOME", IN_TOOLKIT, true);
  search_variable("CUDA_PATH", IN_TOOLKIT, true);
  search_variable("VIRTUAL_ENV", IN_PYTHON_PREFIX, false);
  search_variable("CONDA_PREFIX", "{/lib," IN_PYTHON_PREFIX "}", false);
  search_variable("PYTHONPATH", IN_PACKAGES, false);
  // The environment of the Python that is running, and the one that Heddle's own package is in.
  Dl_info own;
  search_beside((const char *)getauxval(AT_EXECFN),
                "/.." IN_PYTHON_PREFIX); // NOLINT(performance-no-int-to-ptr)
  if (dladdr(installed, &own) && strstr(own.dli_fname, "/heddle/"))
    search_beside(own.dli_fname, "/.." IN_PACKAGES);
  search_variable("HOME", "/.local" IN_PYTHON_PREFIX, false);
  search_under("/usr", strlen("/usr"), "{/local/cuda" IN_TOOLKIT ",{/local,}" IN_PYTHON_PREFIX "}", false);
}

// ---- Choosing ----

static int version_of(const hd_nvrtc *nvrtc) {
  return 1000 * nvrtc->major + 10 * nvrtc->minor;
}

// A driver loads the cubins of its own major version and earlier, but no PTX that is newer than itself.
static hd_nvrtc_choice choice_of(const hd_nvrtc *nvrtc, const hd_target *target, int driver) {
  hd_nvrtc_choice choice = {.nvrtc = nvrtc};
  for (int i = 0; i < nvrtc->arch_count; i++)
    if (nvrtc->archs[i] <= target->sm && nvrtc->archs[i] > choice.sm) choice.sm = nvrtc->archs[i];
  choice.is_cubin = choice.sm == target->sm && !hd_target_is_ptx(target);
  choice.is_loadable =
      !driver || (choice.is_cubin ? nvrtc->major <= driver / 1000 : version_of(nvrtc) <= driver);
  return choice;
}

static bool is_better(hd_nvrtc_choice a, hd_nvrtc_choice b) {
  if (!a.sm || !b.sm) return a.sm > b.sm;
  if (a.is_loadable != b.is_loadable) return a.is_loadable;
  if (a.nvrtc->is_named != b.nvrtc->is_named) return a.nvrtc->is_named;
  return a.sm != b.sm ? a.sm > b.sm : version_of(a.nvrtc) > version_of(b.nvrtc);
}

hd_nvrtc_choice hd_nvrtc_choose_among(const hd_nvrtc *all, int count, const hd_target *target, int driver) {
  hd_nvrtc_choice best = choice_of(&all[0], target, driver);
  for (int i = 1; i < count; i++) {
    hd_nvrtc_choice other = choice_of(&all[i], target, driver);
    if (is_better(other, best)) best = other;
  }
  return best;
}

hd_status hd_nvrtc_choose(const hd_target *target, hd_nvrtc_choice *out_choice) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, search_everywhere);
  *out_choice = (hd_nvrtc_choice){installed, .is_loadable = true};
  if (!installed_count)
    return hd_status_make(
        HD_UNAVAILABLE, "compiling for CUDA needs libnvrtc 11.2 or later, which was not found. Install pip's "
                        "nvidia-cuda-nvrtc-cu12, or set CUDA_HOME to a CUDA toolkit's folder");
  if (!target) return NULL;
  *out_choice = hd_nvrtc_choose_among(installed, installed_count, target, driver_version);
  if (out_choice->sm) return NULL;
  return hd_status_make(
      HD_UNAVAILABLE,
      "NVRTC %d.%d cannot compile for %s. Install pip's nvidia-cuda-nvrtc-cu%d, or set CUDA_HOME "
      "to an older CUDA toolkit",
      installed->major, installed->minor, target->arch, target->sm < 50 ? 11 : 12);
}

hd_status hd_nvrtc_probe(const hd_target *target) {
  hd_nvrtc_choice choice;
  HD_TRY(hd_nvrtc_choose(target, &choice));
  if (choice.is_loadable) return NULL;
  return hd_status_make(
      HD_UNAVAILABLE,
      "the driver is for CUDA %d.%d, and cannot load what NVRTC %d.%d compiles. Install an older "
      "NVRTC, or a newer driver",
      driver_version / 1000, driver_version % 1000 / 10, choice.nvrtc->major, choice.nvrtc->minor);
}
