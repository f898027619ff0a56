#include "compiler/driver/held.h"

#include "compiler/import/layer.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

typedef struct hd_block {
  int holders;
  size_t used, capacity;
  _Alignas(ALIGNMENT) char bytes[];
} hd_block;

static hd_block *create_block(hd_context *cx, size_t capacity) {
  void *memory;
  if (posix_memalign(&memory, ALIGNMENT, sizeof(hd_block) + capacity))
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory: %zu more bytes were needed", capacity);
  hd_block *block = memory;
  *block = (hd_block){.capacity = capacity};
  return block;
}

void *hd_held_create(hd_context *cx, hd_dtype type, const hd_shape *shape, const hd_held *prefix,
                     hd_held *out_held) {
  hd_shape_check(cx, shape);
  size_t size = hd_dense_bytes(type, shape);
  size_t kept = prefix ? prefix->tensor.size : 0;
  HD_ASSERT(cx, kept <= size);
  // Bytes past `used` belong to no tensor, so the prefix's other holders see no change.
  hd_block *block = prefix ? prefix->block : NULL;
  if (!block || block->used != kept || block->capacity < size) {
    block = create_block(cx, size + kept);
    if (kept) memcpy(block->bytes, prefix->tensor.data, kept);
  }
  block->holders++;
  block->used = size;
  *out_held = (hd_held){{type, *shape, block->bytes, size}, block};
  return block->bytes;
}

hd_held hd_held_share(const hd_held *held) {
  if (held->block) held->block->holders++;
  return *held;
}

void hd_held_release(hd_held *held) {
  if (held->block && --held->block->holders == 0) free(held->block);
  *held = (hd_held){0};
}
