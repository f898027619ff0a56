#include "io/load.h"

#include "io/idx.h"
#include "io/npy.h"

#include <stdio.h>
#include <stdlib.h>

static bool take_pictures(io_picture *pictures, int64_t count, const io_request *request, io_loaded *loaded,
                          io_error *error) {
  hd_shape any = {4, {request->batch > 0 ? request->batch : -1, -1, -1, -1}};
  loaded->is_picture = true;
  return io_prepare(pictures, count, &request->recipe, request->type, request->shape ? request->shape : &any,
                    &loaded->array, &loaded->story, error);
}

// Takes over the array's memory.
static bool take_array(io_array array, const io_request *request, io_loaded *loaded, io_error *error) {
  if (array.type != request->type)
    snprintf(loaded->story.text, sizeof loaded->story.text, "%s converted to %s", hd_dtype_name(array.type),
             hd_dtype_name(request->type));
  if (!io_array_convert(&array, request->type, error)) {
    free(array.data);
    return false;
  }
  loaded->array = array;
  return true;
}

static bool load_picture(io_bytes bytes, const io_request *request, io_loaded *loaded, io_error *error) {
  io_picture picture;
  if (!(loaded->format == IO_PNG ? io_png_decode : io_jpeg_decode)(bytes, &picture, error)) return false;
  bool ok = take_pictures(&picture, 1, request, loaded, error);
  free(picture.samples);
  return ok;
}

// `items` is bytes, as [count, height, width] or [count, height, width, channels].
static bool take_idx_pictures(const io_array *items, int channels, const io_request *request,
                              io_loaded *loaded, io_error *error) {
  int64_t count = items->shape.dims[0];
  io_size size = {items->shape.dims[1], items->shape.dims[2]};
  io_picture *pictures = calloc((size_t)count, sizeof *pictures);
  if (!pictures) return IO_FAIL(error, "out of memory");
  const uint8_t *sample = items->data;
  bool ok = true;
  for (int64_t i = 0; ok && i < count; i++) {
    ok = io_picture_create(size, channels, &pictures[i], error);
    for (int64_t j = 0; ok && j < size.height * size.width * channels; j++)
      pictures[i].samples[j] = *sample++;
  }
  ok = ok && take_pictures(pictures, count, request, loaded, error);
  for (int64_t i = 0; i < count; i++) free(pictures[i].samples);
  free(pictures);
  return ok;
}

static bool load_idx(io_bytes bytes, const io_request *request, io_loaded *loaded, io_error *error) {
  const hd_shape *shape = request->shape;
  int64_t count = request->batch > 0 ? request->batch : 1;
  if (shape && shape->rank == 4 && shape->dims[0] > 0) count = shape->dims[0];
  io_array items;
  if (!io_idx_decode(bytes, request->index, count, &items, error)) return false;
  int64_t channels = items.shape.rank == 3 ? 1 : items.shape.rank == 4 ? items.shape.dims[3] : 0;
  if (items.type != HD_U8 || (channels != 1 && channels != 3))
    return take_array(items, request, loaded, error);
  bool ok = take_idx_pictures(&items, (int)channels, request, loaded, error);
  free(items.data);
  return ok;
}

bool io_load_bytes(io_bytes bytes, const io_request *request, io_loaded *out_loaded, io_error *error) {
  io_loaded *loaded = out_loaded;
  *loaded = (io_loaded){.format = io_file_format(bytes)};
  io_array array;
  switch (loaded->format) {
  case IO_NPY: return io_npy_decode(bytes, &array, error) && take_array(array, request, loaded, error);
  case IO_PNG:
  case IO_JPEG: return load_picture(bytes, request, loaded, error);
  case IO_IDX: return load_idx(bytes, request, loaded, error);
  case IO_ZIP: return IO_FAIL(error, "it is a zip or .npz archive; unzip it, and give the .npy files inside");
  case IO_UNKNOWN: break;
  }
  return IO_FAIL(error, "%s", bytes.size ? "it is not a .npy, PNG, JPEG or IDX file" : "it is empty");
}

bool io_idx_count(io_bytes bytes, int64_t first, int64_t *out_count, io_error *error) {
  io_array item;
  if (!io_idx_decode(bytes, first, 1, &item, error)) return false;
  free(item.data);
  int64_t items = 0;
  for (size_t at = 4; at < 8; at++) items = items << 8 | bytes.data[at];
  *out_count = items - first;
  return true;
}
