// A sequence on the host, as one tensor of bytes and a count. A loop keeps its sequences like this, so that
// its iterations share a segment however long they grow.
#ifndef HEDDLE_IMPORT_ONNX_PACKED_H
#define HEDDLE_IMPORT_ONNX_PACKED_H

#include "compiler/import/onnx/sequence.h"

// The same sequence, with all of its items packed.
hd_onnx_compound *hd_onnx_pack(hd_layer *layer, const hd_onnx_compound *sequence);
// The `count` tensors in `bytes`, as results of a host step.
hd_values hd_onnx_unpack(hd_layer *layer, hd_value *bytes, int count);
// ConcatFromSequence, on the host. `axis` is checked there.
hd_value *hd_onnx_join_packed(hd_layer *layer, hd_value *bytes, int64_t axis, bool stacks);

#endif
