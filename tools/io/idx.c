#include "io/idx.h"

#include <inttypes.h>

static bool find_type(uint8_t code, hd_dtype *out_type) {
  static const struct {
    uint8_t code;
    hd_dtype type;
  } types[] = {{0x08, HD_U8}, {0x09, HD_I8}, {0x0b, HD_I16}, {0x0c, HD_I32}, {0x0d, HD_F32}, {0x0e, HD_F64}};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    *out_type = types[i].type;
    if (types[i].code == code) return true;
  }
  return false;
}

// Two zero bytes, a type code, the rank, and the extents. All numbers are big-endian.
bool io_idx_decode(io_bytes bytes, int64_t first, int64_t count, io_array *out_array, io_error *error) {
  hd_dtype type = HD_U8;
  if (io_file_format(bytes) != IO_IDX || !find_type(bytes.data[2], &type))
    return IO_FAIL(error, "it is not in IDX format");
  hd_shape shape = {.rank = bytes.data[3]};
  if (shape.rank > HD_MAX_RANK) return IO_FAIL(error, "it has more than %d axes", HD_MAX_RANK);
  size_t start = 4 + 4 * (size_t)shape.rank, size = 0;
  if (bytes.size < start) return IO_FAIL(error, "its IDX header is truncated");
  for (size_t at = 4; at < start; at++) shape.dims[at / 4 - 1] = shape.dims[at / 4 - 1] << 8 | bytes.data[at];

  if (!io_array_size(type, &shape, &size, error)) return false;
  if (bytes.size - start < size)
    return IO_FAIL(error, "it is truncated: %s %s takes %zu bytes, and it has %zu", hd_dtype_name(type),
                   io_shape_format(&shape).text, size, bytes.size - start);
  int64_t items = shape.dims[0];
  if (items == 0) return IO_FAIL(error, "it has no items");
  if (first < 0 || count < 1 || count > items - first)
    return IO_FAIL(error, "it has %" PRId64 " items, numbered from 0, so there is no item %" PRId64, items,
                   first < 0 || first > items ? first : items);
  size_t item_size = size / (size_t)items;
  shape.dims[0] = count;
  return io_array_decode(type, &shape, bytes.data + start + (size_t)first * item_size,
                         (size_t)count * item_size, true, out_array, error);
}

bool io_idx_decode_all(io_bytes bytes, io_array *out_array, io_error *error) {
  int64_t count = 0;
  for (size_t at = 4; at < 8 && at < bytes.size; at++) count = count << 8 | bytes.data[at];
  return io_idx_decode(bytes, 0, count, out_array, error);
}
