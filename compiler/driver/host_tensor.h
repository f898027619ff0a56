// Tensors on the host, on their way from one segment of a dynamic model to the next. They never change, so
// copies share memory, and the last to be released frees it.
#ifndef HEDDLE_DRIVER_HOST_TENSOR_H
#define HEDDLE_DRIVER_HOST_TENSOR_H

#include "compiler/base/context.h"

// All zero holds nothing.
typedef struct {
  hd_tensor tensor;
  struct hd_host_block *block; // NULL where the memory is the caller's
} hd_host_tensor;

// Gives the elements, for the caller to fill. With a `prefix`, they start with its bytes; a tensor that grows
// a little at a time in this way is seldom moved.
void *hd_host_tensor_create(hd_context *cx, hd_dtype type, const hd_shape *shape,
                            const hd_host_tensor *prefix, hd_host_tensor *out_value);
hd_host_tensor hd_host_tensor_retain(const hd_host_tensor *value);
void hd_host_tensor_release(hd_host_tensor *value);

#endif
