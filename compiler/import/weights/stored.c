// Telling the formats of weights apart, and reading the binary ones that NumPy writes.
#include "compiler/import/weights/stored.h"

#include "compiler/import/import.h"
#include "compiler/import/layer.h"
#include "compiler/import/weights/npy_header.h"
#include "compiler/import/weights/zip.h"

#include <string.h>

// Fewer raw bytes than this may look like text by chance.
enum { SURELY_TEXT = 64 };

size_t hd_stored_size(hd_context *cx, const hd_stored_tensor *tensor) {
  hd_shape_check(cx, &tensor->shape);
  return hd_dense_bytes(tensor->type, &tensor->shape);
}

static bool starts_with(const char *bytes, size_t size, const char *mark) {
  return size >= strlen(mark) && !memcmp(bytes, mark, strlen(mark));
}

static hd_stored_tensor decode_npy(hd_context *cx, const char *bytes, size_t size) {
  hd_npy_header header;
  if (!hd_npy_header_parse((const uint8_t *)bytes, size, &header))
    hd_raise(cx, HD_INVALID, "%s", header.fault);
  hd_stored_tensor tensor = {.type = header.type, .shape = header.shape, .data = bytes + header.data_offset};
  size_t needed = hd_stored_size(cx, &tensor), element = hd_dtype_size(tensor.type);
  if (needed != size - header.data_offset)
    hd_raise(cx, HD_INVALID, "an array of %s%s takes %zu bytes, and it has %zu", hd_dtype_name(tensor.type),
             hd_shape_text(cx, &tensor.shape), needed, size - header.data_offset);
  if (!header.big_endian && !header.fortran_order) return tensor;
  char *plain = HD_ARRAY(cx, char, needed);
  for (size_t from = 0; from < needed / element; from++) {
    size_t to = header.fortran_order ? hd_npy_place_of_fortran(&tensor.shape, from) : from;
    for (size_t byte = 0; byte < element; byte++)
      plain[to * element + byte] =
          bytes[header.data_offset + from * element + (header.big_endian ? element - 1 - byte : byte)];
  }
  tensor.data = plain;
  return tensor;
}

// numpy.savez calls the arrays that it is given in a row arr_0, arr_1 and so on.
static hd_weights_file decode_npz(hd_context *cx, const char *bytes, size_t size) {
  hd_weights_file file = {.kind = HD_STORED_IN_TURN};
  hd_zip *zip = hd_zip_open(cx, bytes, size);
  for (int64_t at = 0; at < hd_zip_count(zip); at++) {
    const char *name = hd_zip_name(cx, zip, at);
    if (strstr(name, "data.pkl"))
      hd_raise(cx, HD_UNSUPPORTED,
               "it is a PyTorch checkpoint; save its state_dict() as safetensors or .npz");
    if (!hd_has_extension(name, ".npy")) continue;
    size_t entry_size;
    const char *entry = hd_zip_read(cx, zip, at, &entry_size);
    hd_subject_push(cx, name);
    hd_stored_tensor tensor = decode_npy(cx, entry, entry_size);
    hd_subject_pop(cx);
    tensor.name = hd_format(cx, "%.*s", (int)(strlen(name) - strlen(".npy")), name);
    if (strcmp(tensor.name, hd_format(cx, "arr_%d", file.tensors.count)) != 0) file.kind = HD_STORED_BY_NAME;
    HD_PUSH(cx, file.tensors, tensor);
  }
  if (!file.tensors.count) hd_raise(cx, HD_INVALID, "it is a zip archive with no .npy arrays in it");
  return file;
}

static hd_weights_file single(hd_context *cx, hd_stored_tensor tensor) {
  hd_weights_file file = {.kind = tensor.shape.rank == 1 ? HD_STORED_NUMBERS : HD_STORED_IN_TURN};
  HD_PUSH(cx, file.tensors, tensor);
  return file;
}

static hd_weights_file decode_raw(hd_context *cx, const char *bytes, size_t size) {
  if (starts_with(bytes, size, "\x89HDF\r\n"))
    hd_raise(cx, HD_UNSUPPORTED, "it is an HDF5 file, which goes with a Keras model and not with a .net");
  if (starts_with(bytes, size, "\x1f\x8b\x08") && size % sizeof(float))
    hd_raise(cx, HD_UNSUPPORTED, "it is compressed with gzip; unpack it first");
  if (size % sizeof(float))
    hd_raise(cx, HD_INVALID, "it is not text, and its %zu bytes are no whole number of float32 values", size);
  hd_weights_file file =
      single(cx, (hd_stored_tensor){NULL, HD_F32, {1, {(int64_t)(size / sizeof(float))}}, bytes});
  file.is_raw = true;
  return file;
}

hd_weights_file hd_weights_decode(hd_context *cx, const char *path, const char *bytes, size_t size) {
  hd_refuse_failed_download(cx, bytes, size);
  bool is_safetensors = hd_looks_like_safetensors(bytes, size); // as --save-weights writes, under any name
  if (starts_with(bytes, size, HD_NPY_MAGIC) || (!is_safetensors && hd_has_extension(path, ".npy")))
    return single(cx, decode_npy(cx, bytes, size));
  if (hd_looks_like_zip(bytes, size) || (!is_safetensors && hd_has_extension(path, ".npz")))
    return decode_npz(cx, bytes, size);
  if (is_safetensors || hd_has_extension(path, ".safetensors"))
    return (hd_weights_file){.kind = HD_STORED_BY_NAME, .tensors = hd_safetensors_decode(cx, bytes, size)};
  bool may_be_text = size >= SURELY_TEXT || !hd_has_extension(path, ".bin .raw .f32");
  if (hd_has_extension(path, ".txt .csv .tsv") || (may_be_text && hd_looks_like_text(bytes, size)))
    return hd_text_weights_decode(cx, bytes, size);
  return decode_raw(cx, bytes, size);
}
