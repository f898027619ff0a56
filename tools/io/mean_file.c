// The file is a protocol buffer with one blob: its extents in fields 2 to 4 or as a shape, and a run of
// floats.
#include "io/mean_file.h"

#include <string.h>

enum { CHANNELS = 2, HEIGHT, WIDTH, DATA, SHAPE = 7 };
enum { VARINT = 0, RUN = 2 };

static bool take_varint(io_bytes *rest, uint64_t *out_value) {
  *out_value = 0;
  for (int shift = 0; rest->size && shift < 64; shift += 7) {
    uint8_t byte = *rest->data++;
    rest->size--;
    *out_value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

typedef struct {
  uint64_t number;
  io_bytes bytes; // of a run, or those of a varint
} field;

static bool take_field(io_bytes *rest, field *out_field) {
  uint64_t tag, value;
  if (!take_varint(rest, &tag)) return false;
  io_bytes start = *rest;
  if (!take_varint(rest, &value)) return false;
  *out_field = (field){tag >> 3, {start.data, start.size - rest->size}};
  if ((tag & 7) != RUN || value > rest->size) return (tag & 7) == VARINT;
  out_field->bytes = (io_bytes){rest->data, value};
  *rest = (io_bytes){rest->data + value, rest->size - value};
  return true;
}

// Keeps the last three.
static void read_shape(io_bytes shape, uint64_t *extents) {
  for (field dims; take_field(&shape, &dims);)
    for (uint64_t extent; take_varint(&dims.bytes, &extent); extents[2] = extent)
      memmove(extents, extents + 1, 2 * sizeof *extents);
}

bool io_mean_file_decode(io_bytes bytes, io_picture *out_picture, io_error *error) {
  uint64_t extents[3] = {0};
  io_bytes data = {0};
  for (field each; take_field(&bytes, &each);) {
    if (each.number >= CHANNELS && each.number <= WIDTH)
      take_varint(&each.bytes, &extents[each.number - CHANNELS]);
    if (each.number == SHAPE) read_shape(each.bytes, extents);
    if (each.number == DATA) data = each.bytes;
  }
  uint64_t channels = extents[0], area = extents[1] * extents[2];
  if ((channels != 1 && channels != 3) || extents[1] > INT16_MAX || extents[2] > INT16_MAX || !data.size ||
      data.size != channels * area * sizeof(float))
    return IO_FAIL(error, "it is not one picture of 1 or 3 channels in Caffe's .binaryproto format");
  if (!io_picture_create((io_size){(int64_t)extents[1], (int64_t)extents[2]}, (int)channels, out_picture,
                         error))
    return false;
  for (uint64_t at = 0; at < channels * area; at++)
    memcpy(&out_picture->samples[at % area * channels + at / area], data.data + at * sizeof(float),
           sizeof(float));
  return true;
}
