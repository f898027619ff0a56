// A safetensors file is the length of its header in eight bytes, the header in JSON, and the tensors' data.
#include "compiler/base/text.h"
#include "compiler/import/layer.h"
#include "compiler/import/weights/json.h"
#include "compiler/import/weights/stored.h"

#include <string.h>

static const char *const type_names[HD_DTYPE_COUNT] = {
    [HD_F32] = "F32", [HD_F16] = "F16", [HD_BF16] = "BF16", [HD_F64] = "F64", [HD_I8] = "I8",
    [HD_I16] = "I16", [HD_I32] = "I32", [HD_I64] = "I64",   [HD_U8] = "U8",   [HD_U16] = "U16",
    [HD_U32] = "U32", [HD_U64] = "U64", [HD_BOOL] = "BOOL",
};

bool hd_looks_like_safetensors(const char *bytes, size_t size) {
  return size >= 10 && !memcmp(bytes + 4, "\0\0\0\0{\"", 6);
}

static hd_dtype read_type(hd_context *cx, const char *name) {
  for (int type = 0; type < HD_DTYPE_COUNT; type++)
    if (strcmp(type_names[type], name) == 0) return (hd_dtype)type;
  hd_raise(cx, HD_UNSUPPORTED, "the type '%s' is not supported", name);
}

static hd_stored_tensor read_tensor(hd_context *cx, const json_t *entry, const char *data, size_t size) {
  hd_stored_tensor tensor = {.type = read_type(cx, hd_json_text(json_object_get(entry, "dtype")))};
  const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
  for (size_t axis = 0; axis < json_array_size(shape); axis++)
    hd_shape_append(cx, &tensor.shape, hd_json_integer(cx, json_array_get(shape, axis), "shape"));
  int64_t start = hd_json_integer(cx, json_array_get(offsets, 0), "data_offsets");
  int64_t end = hd_json_integer(cx, json_array_get(offsets, 1), "data_offsets");
  if (start < 0 || end - start != (int64_t)hd_stored_size(cx, &tensor))
    hd_raise(cx, HD_INVALID, "its data_offsets do not fit its shape %s", hd_shape_text(cx, &tensor.shape));
  if ((size_t)end > size)
    hd_raise(cx, HD_INVALID, "the file is truncated: %zu bytes are missing", (size_t)end - size);
  tensor.data = data + start;
  return tensor;
}

hd_stored_tensors hd_safetensors_decode(hd_context *cx, const char *bytes, size_t size) {
  uint64_t length = UINT64_MAX;
  if (size >= sizeof length) memcpy(&length, bytes, sizeof length);
  if (size < sizeof length || length > size - sizeof length)
    hd_raise(cx, HD_INVALID, "it is truncated, or not a safetensors file");
  json_t *header = hd_json_parse(cx, bytes + sizeof length, length, "its header"), *entry;
  size_t start = sizeof length + length;
  hd_stored_tensors tensors = {0};
  const char *name;
  json_object_foreach(header, name, entry) {
    if (strcmp(name, "__metadata__") == 0) continue;
    hd_subject_push(cx, hd_format(cx, "tensor '%s'", name));
    HD_PUSH(cx, tensors, read_tensor(cx, entry, bytes + start, size - start));
    tensors.items[tensors.count - 1].name = name;
    hd_subject_pop(cx);
  }
  return tensors;
}

const char *hd_safetensors_encode(hd_context *cx, hd_stored_tensors tensors, size_t *out_size) {
  hd_text header = {.cx = cx};
  size_t data_size = 0;
  hd_text_add(&header, "{\"__metadata__\":{\"format\":\"heddle\"}");
  HD_EACH (tensor, tensors) {
    size_t end = data_size + hd_stored_size(cx, tensor);
    hd_text_add(&header, ",\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}", tensor->name,
                type_names[tensor->type], hd_shape_text(cx, &tensor->shape), data_size, end);
    data_size = end;
  }
  hd_text_add(&header, "}%*s", (int)(7 - header.length % 8), ""); // the data starts aligned
  uint64_t length = header.length;
  *out_size = sizeof length + length + data_size;
  char *bytes = HD_ARRAY(cx, char, *out_size);
  char *at = mempcpy(mempcpy(bytes, &length, sizeof length), hd_text_string(&header), length);
  HD_EACH (tensor, tensors)
    if (hd_shape_elements(&tensor->shape)) at = mempcpy(at, tensor->data, hd_stored_size(cx, tensor));
  return bytes;
}
