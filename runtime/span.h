// What plans and bundles are made of: arrays in an image, which refer to each other by their offsets in it.
#ifndef HEDDLE_RUNTIME_SPAN_H
#define HEDDLE_RUNTIME_SPAN_H

#include "runtime/plan.h"

typedef struct {
  uint64_t offset, count; // bytes from the image's start, a multiple of 16; and items
} hd_span;

// Writing runs twice: first with no bytes, to measure. The bytes start as zeros.
typedef struct {
  char *bytes;
  uint64_t size;
} hd_span_writer;

hd_span hd_span_reserve(hd_span_writer *w, uint64_t count, size_t item_size);
void hd_span_store(hd_span_writer *w, hd_span array, uint64_t index, const void *item, size_t size);
hd_span hd_span_write(hd_span_writer *w, const void *items, uint64_t count, size_t item_size);
// With its NUL. NULL is written as "".
hd_span hd_span_write_text(hd_span_writer *w, const char *text);

// NULL unless the whole array lies in the image.
const void *hd_span_find(const hd_plan_image *image, hd_span array, size_t item_size);
// NULL unless it also ends in NUL. An empty span, as a field that an older image lacks, gives "".
const char *hd_span_find_text(const hd_plan_image *image, hd_span text);

#endif
