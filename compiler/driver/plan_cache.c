// A plan's key must hold the values of its pinned inputs, but only compiling shows which those are. So a
// note, keyed by the shapes alone, lists them. A plan's key holds that list too, and so a wrong note can only
// miss.
#include "compiler/driver/plan_cache.h"

#include "compiler/base/builtin.h"

#include <stdlib.h>

static hd_digest key_of_shapes(hd_digest recipe, const hd_given_input *inputs, int count) {
  for (int at = 0; at < count; at++) {
    HD_DIGEST_ADD(&recipe, inputs[at].type);
    hd_digest_add(&recipe, inputs[at].shape.dims, (size_t)inputs[at].shape.rank * sizeof(int64_t));
  }
  return recipe;
}

static hd_digest key_of_plan(hd_digest key, const hd_given_input *inputs, int count) {
  for (int at = 0; at < count; at++) {
    const hd_given_input *input = &inputs[at];
    if (!input->is_pinned) continue;
    HD_DIGEST_ADD(&key, at);
    hd_digest_add(&key, input->data, hd_dense_bytes(input->type, &input->shape));
  }
  return key;
}

static void read_pins(hd_cache *cache, hd_digest key, hd_given_input *inputs, int count) {
  void *pins = NULL;
  size_t size;
  bool is_noted = hd_cache_read(cache, HD_ENTRY_NOTE, key, &pins, &size) && size == (size_t)count;
  for (int at = 0; at < count; at++) inputs[at].is_pinned = is_noted && ((char *)pins)[at] && inputs[at].data;
  free(pins);
}

bool hd_plan_cache_find(hd_cache *cache, hd_digest recipe, hd_given_input *inputs, int count,
                        hd_plan_image *out_image) {
  hd_digest key = key_of_shapes(recipe, inputs, count);
  read_pins(cache, key, inputs, count);
  return hd_cache_read_pages(cache, HD_ENTRY_PLAN, key_of_plan(key, inputs, count), &out_image->bytes,
                             &out_image->size);
}

void hd_plan_cache_add(hd_context *cx, hd_cache *cache, hd_digest recipe, const hd_given_input *inputs,
                       int count, const hd_plan_image *image) {
  hd_digest key = key_of_shapes(recipe, inputs, count);
  char *pins = HD_ARRAY(cx, char, count);
  bool has_pins = false;
  for (int at = 0; at < count; at++) {
    pins[at] = (char)inputs[at].is_pinned;
    has_pins |= inputs[at].is_pinned;
  }
  if (has_pins) hd_cache_write(cache, HD_ENTRY_NOTE, key, pins, (size_t)count);
  hd_cache_write(cache, HD_ENTRY_PLAN, key_of_plan(key, inputs, count), image->bytes, image->size);
}

static hd_digest key_of_kernel(const hd_kernel_cache *kernels, const char *text) {
  hd_digest key = kernels->compiler;
  hd_digest_add_text(&key, hd_build_digest);
  hd_digest_add_text(&key, text);
  return key;
}

static bool get_kernel(void *state, const char *key, void **out_code, size_t *out_size) {
  const hd_kernel_cache *kernels = state;
  return hd_cache_read(kernels->cache, HD_ENTRY_KERNEL, key_of_kernel(kernels, key), out_code, out_size);
}

static void put_kernel(void *state, const char *key, const void *code, size_t size) {
  const hd_kernel_cache *kernels = state;
  if (size) hd_cache_write(kernels->cache, HD_ENTRY_KERNEL, key_of_kernel(kernels, key), code, size);
}

hd_kernel_store hd_kernel_store_in(hd_kernel_cache *kernels) {
  return (hd_kernel_store){get_kernel, put_kernel, kernels};
}
