#include "io/picture.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// These need stdio.h first.
#include <jerror.h>
#include <jpeglib.h>

// libjpeg's errors leave by longjmp, so all that must be freed lives here, outside the frame that it returns
// to.
typedef struct decoder {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr errors;
  jmp_buf escape;
  io_picture picture;
  io_error *error;
} decoder;

static void on_error(j_common_ptr jpeg) {
  decoder *d = jpeg->client_data;
  char message[JMSG_LENGTH_MAX] = "the file is truncated";
  if (jpeg->err->msg_code != JWRN_JPEG_EOF) jpeg->err->format_message(jpeg, message);
  io_error_format(d->error, "cannot decode the JPEG data: %s", message);
  longjmp(d->escape, 1);
}

// After these warnings libjpeg would go on, and make up the pixels that it lost.
static void on_message(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                    code == JWRN_MUST_RESYNC))
    on_error(jpeg);
}

// Adobe's files store 255 for no ink.
static void convert_cmyk(const uint8_t *row, int64_t width, bool adobe, float *rgb) {
  int flip = adobe ? 0 : 255;
  for (int64_t x = 0; x < width; x++, row += 4)
    for (int c = 0; c < 3; c++) *rgb++ = (float)((row[c] ^ flip) * (row[3] ^ flip)) / 255;
}

static bool read_picture(decoder *d, io_bytes bytes) {
  struct jpeg_decompress_struct *jpeg = &d->jpeg;
  jpeg_create_decompress(jpeg);
  jpeg_mem_src(jpeg, bytes.data, bytes.size);
  jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(jpeg, TRUE);
  if (jpeg->out_color_space == JCS_UNKNOWN) return IO_FAIL(d->error, "the JPEG's colour space is unknown");
  io_size size = {jpeg->image_height, jpeg->image_width};
  if (!io_picture_create(size, jpeg->num_components == 1 ? 1 : 3, &d->picture, d->error)) return false;

  jpeg_start_decompress(jpeg);
  JDIMENSION row_size = jpeg->output_width * (JDIMENSION)jpeg->output_components;
  JSAMPARRAY row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, row_size, 1);
  for (int64_t y = 0; y < size.height; y++) {
    jpeg_read_scanlines(jpeg, row, 1);
    float *samples = io_picture_at(&d->picture, y, 0);
    if (jpeg->out_color_space == JCS_CMYK)
      convert_cmyk(*row, size.width, jpeg->saw_Adobe_marker, samples);
    else
      for (JDIMENSION i = 0; i < row_size; i++) samples[i] = (*row)[i];
  }

  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
    if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0)
      return io_picture_orient(&d->picture, marker->data, marker->data_length, d->error);
  return true;
}

static bool read_or_catch(decoder *d, io_bytes bytes) {
  if (setjmp(d->escape)) return false;
  return read_picture(d, bytes);
}

bool io_jpeg_decode(io_bytes bytes, io_picture *out_picture, io_error *error) {
  decoder d = {.error = error};
  d.jpeg.err = jpeg_std_error(&d.errors);
  d.jpeg.client_data = &d;
  d.errors.error_exit = on_error;
  d.errors.emit_message = on_message;
  bool ok = read_or_catch(&d, bytes);
  jpeg_destroy_decompress(&d.jpeg);
  if (ok)
    *out_picture = d.picture;
  else
    free(d.picture.samples);
  return ok;
}
