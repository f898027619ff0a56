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
  static const char *const names[] = {"HEDDLE_LLVM_LIBRARY", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"};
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

hd_digest hd_compiler_identity(hd_cache *cache, hd_api api) {
  hd_digest key = {0}, variables = digest_of_variables();
  if (!cache || api == HD_OPENCL) return key;
  hd_digest_add_text(&key, hd_build_digest);
  hd_digest_add_text(&key, "the compiler's library");
  HD_DIGEST_ADD(&key, api);

  note known = {0};
  void *bytes = NULL;
  size_t size;
  if (hd_cache_read(cache, HD_ENTRY_NOTE, key, &bytes, &size) && size < sizeof known)
    memcpy(&known, bytes, size);
  free(bytes);
  if (hd_digest_equal(known.variables, variables) &&
      hd_digest_equal(known.file, digest_of_library(known.path)))
    return known.file;

  const char *path = hd_codegen_library(api);
  if (!path) return known.file;
  known = (note){.variables = variables, .file = digest_of_library(path)};
  snprintf(known.path, sizeof known.path, "%s", path);
  hd_cache_write(cache, HD_ENTRY_NOTE, key, &known, offsetof(note, path) + strlen(known.path));
  return known.file;
}
