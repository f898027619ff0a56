// Files of bare weights: text, raw float32, .npy, .npz and safetensors. docs/net.md describes them.
#ifndef HEDDLE_IMPORT_WEIGHTS_STORED_H
#define HEDDLE_IMPORT_WEIGHTS_STORED_H

#include "compiler/base/context.h"

typedef struct {
  const char *name; // NULL in a file that has no names
  hd_dtype type;
  hd_shape shape;
  const void *data; // dense, last axis fastest, perhaps unaligned
} hd_stored_tensor;

typedef HD_VECTOR(hd_stored_tensor) hd_stored_tensors;

typedef struct {
  enum {
    HD_STORED_NUMBERS, // one tensor of one axis, which layers take from in turn
    HD_STORED_IN_TURN, // tensors with shapes and no names of note
    HD_STORED_BY_NAME,
  } kind;
  hd_stored_tensors tensors;
  bool is_raw;
  const char *doubt; // what may have been read in another way than was meant, or NULL
} hd_weights_file;

// `bytes` are followed by a NUL and outlive the context. The contents and the path's extension tell the
// format.
hd_weights_file hd_weights_decode(hd_context *cx, const char *path, const char *bytes, size_t size);

// ---- The formats ----

bool hd_looks_like_text(const char *bytes, size_t size);
hd_weights_file hd_text_weights_decode(hd_context *cx, const char *bytes, size_t size);

bool hd_looks_like_safetensors(const char *bytes, size_t size);
hd_stored_tensors hd_safetensors_decode(hd_context *cx, const char *bytes, size_t size);
// The tensors' names are identifiers.
const char *hd_safetensors_encode(hd_context *cx, hd_stored_tensors tensors, size_t *out_size);

// The bytes of its data. Refuses a shape that no tensor may have.
size_t hd_stored_size(hd_context *cx, const hd_stored_tensor *tensor);

#endif
