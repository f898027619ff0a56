// Tensors on the host, on their way from one segment of a dynamic model to the next. They never change, so
// copies share memory, and the last to be released frees it.
#ifndef HEDDLE_DRIVER_HELD_H
#define HEDDLE_DRIVER_HELD_H

#include "compiler/base/context.h"

// All zero holds nothing.
typedef struct {
  hd_tensor tensor;
  struct hd_block *block; // NULL where the memory is the caller's
} hd_held;

// Gives the elements, for the caller to fill. With a `prefix`, they start with its bytes; a tensor that grows
// a little at a time in this way is seldom moved.
void *hd_held_create(hd_context *cx, hd_dtype type, const hd_shape *shape, const hd_held *prefix,
                     hd_held *out_held);
hd_held hd_held_share(const hd_held *held);
void hd_held_release(hd_held *held);

#endif
