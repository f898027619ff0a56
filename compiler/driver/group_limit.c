#include "compiler/driver/group_limit.h"

#include <stdlib.h>
#include <string.h>

static hd_digest key_of(const hd_model *model) {
  hd_digest key = model->recipe;
  hd_digest_add_text(&key, "group limit");
  return key;
}

static bool is_lower(const hd_model *model, int32_t limit) {
  return limit > 0 && limit < model->settings.target.max_threads;
}

static void adopt(hd_model *model, int32_t limit) {
  // The built-in rules halve their groups.
  while (limit & (limit - 1)) limit &= limit - 1;
  model->settings.target.max_threads = limit;
  HD_DIGEST_ADD(&model->recipe, limit);
}

bool hd_learn_group_limit(hd_model *model) {
  int32_t limit = model->device->group_limit;
  if (!is_lower(model, limit)) return false;
  hd_cache_write(model->cache, HD_ENTRY_NOTE, key_of(model), &limit, sizeof limit);
  adopt(model, limit);
  return true;
}

// Smaller groups give other kernels, which may have had a limit of their own.
void hd_recall_group_limit(hd_model *model) {
  void *bytes;
  size_t size;
  while (model->settings.target.api == HD_OPENCL &&
         hd_cache_read(model->cache, HD_ENTRY_NOTE, key_of(model), &bytes, &size)) {
    int32_t limit = 0;
    if (size == sizeof limit) memcpy(&limit, bytes, size);
    free(bytes);
    if (!is_lower(model, limit)) return;
    adopt(model, limit);
  }
}
