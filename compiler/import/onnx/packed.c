#include "compiler/import/onnx/packed.h"

#include "compiler/import/host.h"

#include <string.h>

// Each tensor is this, and then its elements, with no padding.
typedef struct {
  hd_shape shape;
  int64_t type, size;
} header;

typedef HD_VECTOR(hd_tensor) tensor_list;

static tensor_list read_tensors(hd_context *cx, const hd_tensor *bytes) {
  tensor_list tensors = {0};
  for (size_t at = 0; at < bytes->size;) {
    header next;
    memcpy(&next, (const char *)bytes->data + at, sizeof next);
    at += sizeof next;
    HD_PUSH(cx, tensors,
            (hd_tensor){(hd_dtype)next.type, next.shape, (const char *)bytes->data + at, (size_t)next.size});
    at += (size_t)next.size;
  }
  return tensors;
}

static hd_values on_host(hd_layer *layer, hd_host_op op, hd_value *const *inputs) {
  op.name = "sequence";
  return hd_layer_on_host(layer, op, inputs);
}

// ---- Packing and unpacking ----

// Adds one tensor, or with a true setting each of its rows.
static void append(hd_host_call *call) {
  const hd_tensor *bytes = &call->inputs[0], *item = &call->inputs[2];
  bool has_rows = *(const bool *)call->settings;
  size_t count = has_rows ? (size_t)item->shape.dims[0] : 1, size = count ? item->size / count : 0;
  header next = {hd_shape_part(&item->shape, has_rows, item->shape.rank), item->type, (int64_t)size};
  hd_shape longer = {1, {(int64_t)(bytes->size + count * (sizeof next + size))}};
  char *end = (char *)call->make_result(call, 0, HD_U8, &longer, true) + bytes->size;
  for (size_t at = 0; at < count; at++) {
    end = mempcpy(end, &next, sizeof next);
    if (size) end = mempcpy(end, (const char *)item->data + at * size, size);
  }
  *(int64_t *)hd_host_result(call, 1, HD_I64, &(hd_shape){0}) =
      *(const int64_t *)call->inputs[1].data + (int64_t)count;
}

static void add_to(hd_layer *layer, hd_onnx_compound *packed, hd_value *item, bool has_rows) {
  hd_values results = on_host(layer, (hd_host_op){NULL, append, 2, &has_rows, sizeof has_rows},
                              HD_INPUTS(packed->bytes, packed->count, item));
  packed->bytes = results.items[0];
  packed->count = results.items[1];
}

hd_onnx_compound *hd_onnx_pack(hd_layer *layer, const hd_onnx_compound *sequence) {
  hd_onnx_compound *packed = hd_onnx_compound_create(layer->cx, HD_ONNX_SEQUENCE);
  packed->bytes = sequence->bytes ? sequence->bytes : hd_layer_filled(layer, HD_U8, &(hd_shape){1, {0}}, 0);
  packed->count = sequence->bytes ? sequence->count : hd_layer_scalar(layer, HD_I64, 0);
  if (sequence->rows) add_to(layer, packed, sequence->rows, true);
  HD_EACH (item, sequence->items) add_to(layer, packed, *item, false);
  return packed;
}

static void unpack(hd_host_call *call) {
  tensor_list tensors = read_tensors(call->cx, &call->inputs[0]);
  for (int at = 0; at < tensors.count; at++) {
    const hd_tensor *item = &tensors.items[at];
    memcpy(hd_host_result(call, at, item->type, &item->shape), item->data, item->size);
  }
}

hd_values hd_onnx_unpack(hd_layer *layer, hd_value *bytes, int count) {
  return on_host(layer, (hd_host_op){.run = unpack, .result_count = count}, HD_INPUTS(bytes));
}

// ---- Joining ----

typedef struct {
  int64_t axis, stacks;
} join_settings;

static hd_shape joined_shape(hd_context *cx, tensor_list parts, int axis, bool stacks) {
  const hd_tensor *first = &parts.items[0];
  int64_t extent = 0;
  HD_EACH (part, parts) {
    hd_shape others = part->shape;
    if (!stacks) others.dims[axis] = first->shape.dims[axis];
    if (part->type != first->type || !hd_shape_same(&others, &first->shape))
      hd_raise(cx, HD_INVALID, "%s%s and %s%s cannot be joined along axis %d", hd_dtype_name(first->type),
               hd_shape_text(cx, &first->shape), hd_dtype_name(part->type), hd_shape_text(cx, &part->shape),
               axis);
    extent += stacks ? 1 : part->shape.dims[axis];
  }
  hd_shape shape = hd_shape_part(&first->shape, 0, axis);
  hd_shape_append(cx, &shape, extent);
  for (int at = axis + !stacks; at < first->shape.rank; at++)
    hd_shape_append(cx, &shape, first->shape.dims[at]);
  return shape;
}

static void join(hd_host_call *call) {
  const join_settings *settings = call->settings;
  tensor_list parts = read_tensors(call->cx, &call->inputs[0]);
  if (!parts.count) hd_raise(call->cx, HD_INVALID, "the sequence is empty");
  int rank = parts.items[0].shape.rank + (int)settings->stacks;
  if (settings->axis < -rank || settings->axis >= rank)
    hd_raise(call->cx, HD_INVALID, "axis %lld is out of range for a result of rank %d",
             (long long)settings->axis, rank);
  int axis = (int)(settings->axis < 0 ? settings->axis + rank : settings->axis);
  hd_shape shape = joined_shape(call->cx, parts, axis, settings->stacks),
           before = hd_shape_part(&shape, 0, axis);
  char *to = hd_host_result(call, 0, parts.items[0].type, &shape);
  size_t runs = hd_shape_elements(&shape) ? (size_t)hd_shape_elements(&before) : 0;
  for (size_t run = 0; run < runs; run++)
    HD_EACH (part, parts)
      to = mempcpy(to, (const char *)part->data + run * (part->size / runs), part->size / runs);
}

hd_value *hd_onnx_join_packed(hd_layer *layer, hd_value *bytes, int64_t axis, bool stacks) {
  join_settings settings = {axis, stacks};
  return on_host(layer, (hd_host_op){NULL, join, 1, &settings, sizeof settings}, HD_INPUTS(bytes)).items[0];
}
