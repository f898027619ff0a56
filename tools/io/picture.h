// Pictures: decoding PNG and JPEG, encoding PNG, and changing their geometry.
#ifndef HEDDLE_IO_PICTURE_H
#define HEDDLE_IO_PICTURE_H

#include "io/file.h"

typedef struct io_size {
  int64_t height, width;
} io_size;

// Rows from the top, of grey or RGB pixels. Samples run from 0 to 255 whatever the file's depth, and keep
// their fractions. Free `samples` with free().
typedef struct io_picture {
  io_size size;
  int channels; // 1 or 3
  float *samples;
  bool was_transparent; // and is now shown over white
  bool was_turned;      // upright, as its EXIF orientation asked
} io_picture;

// Filled with black. Refuses an empty picture, and one of more than 2^28 pixels.
bool io_picture_create(io_size size, int channels, io_picture *out_picture, io_error *error);

static inline float *io_picture_at(const io_picture *picture, int64_t y, int64_t x) {
  return picture->samples + (y * picture->size.width + x) * picture->channels;
}

bool io_png_decode(io_bytes bytes, io_picture *out_picture, io_error *error);
bool io_jpeg_decode(io_bytes bytes, io_picture *out_picture, io_error *error);

// Rounds and clamps samples to 8 bits.
bool io_png_encode(const io_picture *picture, io_bytes *out_bytes, io_error *error);

// These work in place, and leave a picture that can be freed if they fail.

// Bilinear, with the filter widened when shrinking so that every source pixel counts.
bool io_picture_resize(io_picture *picture, io_size size, io_error *error);
// Keeps the centre. A margin of a half rounds to even, as in torchvision, on which most models' published
// results rest; or down, as in Caffe.
bool io_picture_crop(io_picture *picture, io_size size, io_error *error);
bool io_picture_crop_as_caffe(io_picture *picture, io_size size, io_error *error);
// Grey is the luma of ITU-R BT.601.
bool io_picture_set_channels(io_picture *picture, int channels, io_error *error);
// Turns it upright by the orientation in an EXIF block, which starts with "Exif\0\0".
bool io_picture_orient(io_picture *picture, const uint8_t *exif, size_t exif_size, io_error *error);

#endif
