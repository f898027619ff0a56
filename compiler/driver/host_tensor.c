#include "compiler/driver/host_tensor.h"

#include "compiler/import/layer.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

typedef struct hd_host_block {
  int holders;
  size_t used, capacity;
  _Alignas(ALIGNMENT) char bytes[];
} hd_host_block;

static hd_host_block *create_block(hd_context *cx, size_t capacity) {
  void *memory;
  if (posix_memalign(&memory, ALIGNMENT, sizeof(hd_host_block) + capacity))
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory: %zu more bytes were needed", capacity);
  hd_host_block *block = memory;
  *block = (hd_host_block){.capacity = capacity};
  return block;
}

void *hd_host_tensor_create(hd_context *cx, hd_dtype type, const hd_shape *shape,
                            const hd_host_tensor *prefix, hd_host_tensor *out_value) {
  hd_shape_check(cx, shape);
  size_t size = hd_dense_bytes(type, shape);
  size_t kept = prefix ? prefix->tensor.size : 0;
  HD_ASSERT(cx, kept <= size);
  // Bytes past `used` belong to no tensor, so the prefix's other holders see no change.
  hd_host_block *block = prefix ? prefix->block : NULL;
  if (!block || block->used != kept || block->capacity < size) {
    block = create_block(cx, size + kept);
    if (kept) memcpy(block->bytes, prefix->tensor.data, kept);
  }
  block->holders++;
  block->used = size;
  *out_value = (hd_host_tensor){{type, *shape, block->bytes, size}, block};
  return block->bytes;
}

hd_host_tensor hd_host_tensor_retain(const hd_host_tensor *value) {
  if (value->block) value->block->holders++;
  return *value;
}

void hd_host_tensor_release(hd_host_tensor *value) {
  if (value->block && --value->block->holders == 0) free(value->block);
  *value = (hd_host_tensor){0};
}
