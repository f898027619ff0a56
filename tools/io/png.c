#include "io/picture.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

// libpng reports errors by longjmp, so all that must be freed lives here, outside the frame that it returns
// to.
typedef struct decoder {
  io_bytes rest;
  png_structp png;
  png_infop info;
  uint16_t *raw;
  io_picture *picture;
  io_error *error;
} decoder;

static void on_error(png_structp png, const char *message) {
  decoder *d = png_get_error_ptr(png);
  io_error_format(d->error, "the PNG data is damaged: %s", message);
  png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
  (void)png, (void)message; // Warnings concern chunks that do not change the pixels.
}

static void on_read(png_structp png, uint8_t *data, size_t size) {
  decoder *d = png_get_io_ptr(png);
  if (size > d->rest.size) png_error(png, "the file is truncated");
  memcpy(data, d->rest.data, size);
  d->rest.data += size;
  d->rest.size -= size;
}

// `raw` has 16-bit pixels of `stride` samples, of which one beyond the picture's channels is alpha.
static void lay_over_white(const uint16_t *raw, int stride, io_picture *picture) {
  int channels = picture->channels;
  for (int64_t i = 0; i < picture->size.height * picture->size.width; i++, raw += stride) {
    float alpha = stride > channels ? (float)raw[channels] / UINT16_MAX : 1;
    picture->was_transparent |= alpha < 1;
    for (int c = 0; c < channels; c++)
      picture->samples[i * channels + c] = (float)raw[c] / 257 * alpha + 255 * (1 - alpha);
  }
}

static bool orient(decoder *d) {
  static const char prefix[6] = "Exif";
  png_uint_32 size = 0;
  uint8_t *chunk = NULL;
  if (!png_get_eXIf_1(d->png, d->info, &size, &chunk)) return true;
  uint8_t *exif = malloc(sizeof prefix + size);
  if (!exif) return IO_FAIL(d->error, "out of memory");
  memcpy(exif, prefix, sizeof prefix);
  memcpy(exif + sizeof prefix, chunk, size);
  bool ok = io_picture_orient(d->picture, exif, sizeof prefix + size, d->error);
  free(exif);
  return ok;
}

// No gamma is applied: networks are trained on the stored values.
static bool read_picture(decoder *d) {
  png_set_read_fn(d->png, d, on_read);
  png_read_info(d->png, d->info);
  png_set_expand_16(d->png); // also expands palettes, low depths and transparent colours
  png_set_swap(d->png);
  int passes = png_set_interlace_handling(d->png);
  png_read_update_info(d->png, d->info);

  io_size size = {png_get_image_height(d->png, d->info), png_get_image_width(d->png, d->info)};
  int stride = png_get_channels(d->png, d->info);
  if (!io_picture_create(size, stride < 3 ? 1 : 3, d->picture, d->error)) return false;
  d->raw = calloc((size_t)size.height, png_get_rowbytes(d->png, d->info));
  if (!d->raw) return IO_OUT_OF_MEMORY(d->error, (size_t)size.height * png_get_rowbytes(d->png, d->info));
  for (int pass = 0; pass < passes; pass++)
    for (int64_t y = 0; y < size.height; y++)
      png_read_row(d->png, (uint8_t *)(d->raw + y * size.width * stride), NULL);
  lay_over_white(d->raw, stride, d->picture);
  return orient(d);
}

static bool read_or_catch(decoder *d) {
  if (setjmp(png_jmpbuf(d->png))) return false;
  return read_picture(d);
}

bool io_png_decode(io_bytes bytes, io_picture *out_picture, io_error *error) {
  io_picture picture = {0};
  decoder d = {.rest = bytes, .picture = &picture, .error = error};
  d.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &d, on_error, on_warning);
  d.info = d.png ? png_create_info_struct(d.png) : NULL;
  bool ok = d.info ? read_or_catch(&d) : IO_FAIL(error, "out of memory");
  png_destroy_read_struct(&d.png, &d.info, NULL);
  free(d.raw);
  if (ok)
    *out_picture = picture;
  else
    free(picture.samples);
  return ok;
}

bool io_png_encode(const io_picture *picture, io_bytes *out_bytes, io_error *error) {
  png_image image = {
      .version = PNG_IMAGE_VERSION,
      .height = (png_uint_32)picture->size.height,
      .width = (png_uint_32)picture->size.width,
      .format = picture->channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB,
  };
  size_t count = (size_t)(picture->size.height * picture->size.width * picture->channels);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  uint8_t *samples = malloc(count), *data = malloc(size);
  bool ok = (samples && data) || IO_FAIL(error, "out of memory");
  for (size_t i = 0; ok && i < count; i++)
    samples[i] = (uint8_t)lrintf(fminf(fmaxf(picture->samples[i], 0), 255));
  ok = ok && (png_image_write_to_memory(&image, data, &size, 0, samples, 0, NULL) ||
              IO_FAIL(error, "%s", image.message));
  free(samples);
  if (ok)
    *out_bytes = (io_bytes){data, size};
  else
    free(data);
  return ok;
}
