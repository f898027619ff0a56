#include "compiler/import/onnx/tensor.h"

#include "compiler/import/layer.h"
#include "onnx.pb-c.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "stored tensors are little-endian, and used in place");

typedef Hd__Onnx__TensorProto tensor_proto;

enum { RAW_DATA_FIELD = 9, LOCATION_EXTERNAL = 1 };

#define LACKING HD_DTYPE_COUNT

// In the order of TensorProto.DataType.
static const struct {
  const char *name;
  hd_dtype type;
} types[] = {
    {"undefined", LACKING},
    {"float", HD_F32},
    {"uint8", HD_U8},
    {"int8", HD_I8},
    {"uint16", HD_U16},
    {"int16", HD_I16},
    {"int32", HD_I32},
    {"int64", HD_I64},
    {"string", LACKING},
    {"bool", HD_BOOL},
    {"float16", HD_F16},
    {"double", HD_F64},
    {"uint32", HD_U32},
    {"uint64", HD_U64},
    {"complex64", LACKING},
    {"complex128", LACKING},
    {"bfloat16", HD_BF16},
    {"float8e4m3fn", LACKING},
    {"float8e4m3fnuz", LACKING},
    {"float8e5m2", LACKING},
    {"float8e5m2fnuz", LACKING},
    {"uint4", LACKING},
    {"int4", LACKING},
    {"float4e2m1", LACKING},
    {"float8e8m0", LACKING},
    {"uint2", LACKING},
    {"int2", LACKING},
    {"float6e2m3", LACKING},
    {"float6e3m2", LACKING},
};

hd_dtype hd_onnx_type(hd_context *cx, int64_t code) {
  if (code < 0 || code >= HD_COUNT(types))
    hd_raise(cx, HD_UNSUPPORTED, "element type number %lld is not supported", (long long)code);
  if (types[code].type == LACKING)
    hd_raise(cx, HD_UNSUPPORTED, "element type %s is not supported", types[code].name);
  return types[code].type;
}

// ---- External data ----

// The folder that holds `path`, with links resolved and a slash at its end.
static const char *real_folder(hd_context *cx, const char *path) {
  const char *slash = strrchr(path, '/');
  const char *folder = slash ? hd_format(cx, "%.*s", (int)(slash - path + 1), path) : ".";
  char real[PATH_MAX];
  if (!realpath(folder, real))
    hd_raise(cx, HD_IO, "cannot find the folder '%s': %s", folder, strerror(errno));
  return hd_format(cx, "%s%s", real, strcmp(real, "/") ? "/" : "");
}

static bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

static _Noreturn void refuse_outside(hd_context *cx, const char *location) {
  hd_raise(cx, HD_INVALID, "its external data '%s' is outside the model's folder", location);
}

// A model must not be able to read the user's other files into its outputs. Where the model is itself a link,
// as in download caches, the folder that it leads to counts as its own too.
static void check_inside(hd_context *cx, const char *model_path, const char *path, const char *location) {
  if (location[0] == '/' || strstr(hd_format(cx, "/%s/", location), "/../")) refuse_outside(cx, location);
  char real[PATH_MAX], real_model[PATH_MAX];
  if (!realpath(path, real))
    hd_raise(cx, HD_IO, "cannot read its external data '%s': %s", path, strerror(errno));
  bool is_inside = starts_with(real, real_folder(cx, model_path)) ||
                   (realpath(model_path, real_model) && starts_with(real, real_folder(cx, real_model)));
  if (!is_inside) refuse_outside(cx, location);
}

static hd_bytes external_file(hd_context *cx, hd_onnx_files *files, const char *location) {
  hd_bytes *bytes = hd_map_get(&files->read, location);
  if (bytes) return *bytes;
  hd_model_source *source = files->source;
  const char *path = hd_format(cx, "%s%s", real_folder(cx, source->path), location);
  check_inside(cx, source->path, path, location);
  bytes = HD_NEW(cx, hd_bytes);
  bytes->data = (const uint8_t *)source->read(cx, source, path, &bytes->size);
  const char *pointer = "version https://git-lfs";
  if (bytes->size >= strlen(pointer) && !memcmp(bytes->data, pointer, strlen(pointer)))
    hd_raise(cx, HD_INVALID, "its external data '%s' is a Git LFS pointer; fetch it with `git lfs pull`",
             path);
  hd_map_put(cx, &files->read, location, bytes);
  return *bytes;
}

static const char *external_entry(const tensor_proto *proto, const char *key) {
  for (size_t at = 0; at < proto->n_external_data; at++)
    if (!strcmp(proto->external_data[at]->key, key)) return proto->external_data[at]->value;
  return NULL;
}

static size_t external_number(hd_context *cx, const tensor_proto *proto, const char *key, size_t fallback) {
  const char *text = external_entry(proto, key);
  if (!text) return fallback;
  if (!*text || text[strspn(text, "0123456789")])
    hd_raise(cx, HD_INVALID, "the %s of its external data is '%s', which is no count of bytes", key, text);
  return strtoull(text, NULL, 10);
}

static hd_bytes external_data(hd_context *cx, hd_onnx_files *files, const tensor_proto *proto,
                              size_t needed) {
  const char *location = external_entry(proto, "location");
  if (!location) hd_raise(cx, HD_INVALID, "its external data has no location");
  hd_bytes file = external_file(cx, files, location);
  size_t offset = external_number(cx, proto, "offset", 0), length = external_number(cx, proto, "length", 0);
  if (!length) length = needed;
  if (offset > file.size || length > file.size - offset)
    hd_raise(cx, HD_INVALID,
             "its external data '%s' is truncated: it has %zu bytes, and %zu are needed at offset %zu",
             location, file.size, length, offset);
  return (hd_bytes){file.data + offset, length};
}

// ---- Data in the model ----

// Types that have no field of their own are stored in the low bytes of a wider one.
static hd_bytes narrow(hd_context *cx, const void *wide, size_t count, size_t wide_size, size_t size) {
  if (size == wide_size) return (hd_bytes){wide, count * size};
  uint8_t *data = hd_alloc(cx, count, size);
  for (size_t at = 0; at < count; at++) memcpy(data + at * size, (const char *)wide + at * wide_size, size);
  return (hd_bytes){data, count * size};
}

static hd_bytes typed_data(hd_context *cx, const tensor_proto *proto, hd_dtype type) {
  size_t size = hd_dtype_size(type);
  if (type == HD_F32) return narrow(cx, proto->float_data, proto->n_float_data, 4, size);
  if (type == HD_F64) return narrow(cx, proto->double_data, proto->n_double_data, 8, size);
  if (type == HD_I64) return narrow(cx, proto->int64_data, proto->n_int64_data, 8, size);
  if (type == HD_U32 || type == HD_U64) return narrow(cx, proto->uint64_data, proto->n_uint64_data, 8, size);
  return narrow(cx, proto->int32_data, proto->n_int32_data, 4, size);
}

// Kernels take a bool to be 0 or 1.
static const void *clean_bools(hd_context *cx, hd_bytes stored) {
  uint8_t *data = hd_alloc(cx, stored.size, 1);
  for (size_t at = 0; at < stored.size; at++) data[at] = stored.data[at] != 0;
  return data;
}

const hd_onnx_tensor *hd_onnx_tensor_read(hd_context *cx, hd_onnx_files *files, hd_bytes message) {
  hd_byte_runs raw = {0};
  const tensor_proto *proto =
      hd_wire_unpack(cx, &hd__onnx__tensor_proto__descriptor, "tensor", message, RAW_DATA_FIELD, &raw);
  hd_subject_push(cx, hd_format(cx, "tensor '%s'", proto->name));
  hd_onnx_tensor *tensor = HD_NEW(cx, hd_onnx_tensor);
  tensor->name = proto->name;
  tensor->narrow = hd_onnx_find_narrow(proto->data_type);
  tensor->type = tensor->narrow ? tensor->narrow->held_as : hd_onnx_type(cx, proto->data_type);
  for (size_t axis = 0; axis < proto->n_dims; axis++) hd_shape_append(cx, &tensor->shape, proto->dims[axis]);
  hd_shape_check(cx, &tensor->shape);

  size_t count = (size_t)hd_shape_elements(&tensor->shape);
  size_t needed =
      tensor->narrow ? (count * (size_t)tensor->narrow->bits + 7) / 8 : count * hd_dtype_size(tensor->type);
  hd_bytes stored = raw.count ? raw.items[raw.count - 1] : (hd_bytes){0};
  if (proto->data_location == LOCATION_EXTERNAL)
    stored = external_data(cx, files, proto, needed);
  else if (!stored.size)
    stored = typed_data(cx, proto, tensor->narrow ? HD_U8 : tensor->type);
  if (stored.size != needed)
    hd_raise(cx, HD_INVALID, "it has %zu bytes of data, and %s%s takes %zu", stored.size,
             tensor->narrow ? types[proto->data_type].name : hd_dtype_name(tensor->type),
             hd_shape_text(cx, &tensor->shape), needed);
  tensor->data = tensor->type == HD_BOOL ? clean_bools(cx, stored) : needed ? stored.data : (const void *)"";
  if (tensor->narrow) tensor->data = hd_onnx_widen(cx, tensor->narrow, stored.data, (int64_t)count);
  hd_subject_pop(cx);
  return tensor;
}
