#include "compiler/driver/compiler_identity.h"

#include "compiler/base/builtin.h"
#include "compiler/codegen/codegen.h"
#include "runtime/system.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
  hd_digest variables, file;
  char path[PATH_MAX];
} note;

static hd_digest digest_of_variables(void) {
  static const char *const names[] = {"HEDDLE_LLVM_LIBRARY", "CUDA_HOME",    "CUDA_PATH", "LD_LIBRARY_PATH",
                                      "VIRTUAL_ENV",         "CONDA_PREFIX", "PYTHONPATH"};
  hd_digest digest = {0};
  for (int i = 0; i < HD_COUNT(names); i++) {
    const char *value = hd_environment(names[i]);
    hd_digest_add_text(&digest, value ? value : "");
  }
  return digest;
}

// An upgrade changes these. Missing one would keep kernels that are right all the same.
static hd_digest digest_of_library(const char *path) {
  struct stat found;
  if (stat(path, &found) != 0) found = (struct stat){0};
  const int64_t facts[] = {found.st_size, found.st_mtim.tv_sec, found.st_mtim.tv_nsec};
  return hd_digest_of(facts, sizeof facts);
}

static hd_digest key_of(const char *subject, const hd_target *target) {
  hd_digest key = {0};
  hd_digest_add_text(&key, hd_build_digest);
  hd_digest_add_text(&key, subject);
  HD_DIGEST_ADD(&key, target->api);
  HD_DIGEST_ADD(&key, target->sm);
  return key;
}

hd_digest hd_compiler_identity(hd_cache *cache, const hd_target *target) {
  if (!cache || target->api == HD_OPENCL) return (hd_digest){0};
  hd_digest key = key_of("the compiler's library", target), variables = digest_of_variables();
  note known = {0};
  void *bytes = NULL;
  size_t size;
  if (hd_cache_read(cache, HD_ENTRY_NOTE, key, &bytes, &size) && size < sizeof known)
    memcpy(&known, bytes, size);
  free(bytes);
  if (hd_digest_equal(known.variables, variables) &&
      hd_digest_equal(known.file, digest_of_library(known.path)))
    return known.file;

  const char *path = hd_codegen_library(target);
  if (!path) return known.file;
  known = (note){.variables = variables, .file = digest_of_library(path)};
  snprintf(known.path, sizeof known.path, "%s", path);
  hd_cache_write(cache, HD_ENTRY_NOTE, key, &known, offsetof(note, path) + strlen(known.path));
  return known.file;
}

// Which NVRTC is found, and so whether it serves the GPU, depends on the variables.
static hd_digest key_of_success(const hd_target *target) {
  hd_digest key = key_of("has a compiler", target), variables = digest_of_variables();
  if (target->api == HD_CUDA) HD_DIGEST_ADD(&key, variables);
  return key;
}

hd_status hd_compiler_probe(void *cache, const hd_target *target) {
  void *bytes = NULL;
  size_t size;
  bool is_known = hd_cache_read(cache, HD_ENTRY_NOTE, key_of_success(target), &bytes, &size);
  free(bytes);
  if (is_known) return NULL;
  HD_TRY(hd_codegen_probe_target(target));
  hd_cache_write(cache, HD_ENTRY_NOTE, key_of_success(target), "y", 1);
  return NULL;
}

void hd_compiler_forget(hd_cache *cache, const hd_target *target) {
  hd_cache_remove(cache, HD_ENTRY_NOTE, key_of_success(target));
}
