#include "runtime/span.h"

#include "runtime/system.h"

#include <string.h>

enum { ITEM_ALIGNMENT = 16 };

hd_span hd_span_reserve(hd_span_writer *w, uint64_t count, size_t item_size) {
  hd_span reserved = {hd_round_up(w->size, ITEM_ALIGNMENT), count};
  w->size = reserved.offset + count * item_size;
  return reserved;
}

void hd_span_store(hd_span_writer *w, hd_span array, uint64_t index, const void *item, size_t size) {
  if (w->bytes && size) memcpy(w->bytes + array.offset + index * size, item, size);
}

hd_span hd_span_write(hd_span_writer *w, const void *items, uint64_t count, size_t item_size) {
  hd_span array = hd_span_reserve(w, count, item_size);
  hd_span_store(w, array, 0, items, count * item_size);
  return array;
}

hd_span hd_span_write_text(hd_span_writer *w, const char *text) {
  return hd_span_write(w, text ? text : "", text ? strlen(text) + 1 : 1, 1);
}

const void *hd_span_find(const hd_plan_image *image, hd_span array, size_t item_size) {
  if (array.offset % ITEM_ALIGNMENT || array.offset > image->size) return NULL;
  if (array.count > (image->size - array.offset) / item_size) return NULL;
  if (item_size > 1 && array.count > INT32_MAX) return NULL;
  return (const char *)image->bytes + array.offset;
}

const char *hd_span_find_text(const hd_plan_image *image, hd_span text) {
  if (!text.count) return "";
  const char *chars = hd_span_find(image, text, 1);
  return chars && !chars[text.count - 1] ? chars : NULL;
}
