#include "io/picture.h"

#include <inttypes.h>
#include <libexif/exif-data.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PIXELS (INT64_C(1) << 28)

bool io_picture_create(io_size size, int channels, io_picture *out_picture, io_error *error) {
  if (size.height < 1 || size.width < 1 || size.height > MOST_PIXELS / size.width)
    return IO_FAIL(error, "a picture of %" PRId64 "x%" PRId64 " pixels is %s", size.height, size.width,
                   size.height < 1 || size.width < 1 ? "empty" : "too large: the limit is 2^28");
  size_t count = (size_t)(size.height * size.width * channels);
  float *samples = calloc(count, sizeof *samples);
  if (!samples) return IO_OUT_OF_MEMORY(error, count * sizeof *samples);
  *out_picture = (io_picture){.size = size, .channels = channels, .samples = samples};
  return true;
}

static void replace_samples(io_picture *picture, const io_picture *result) {
  free(picture->samples);
  picture->samples = result->samples;
  picture->size = result->size;
  picture->channels = result->channels;
}

// Resamples the middle axis of from[outer][from_extent][inner] into to[outer][to_extent][inner], which is
// zero.
static void resample(const float *from, float *to, int64_t outer, int64_t from_extent, int64_t to_extent,
                     int64_t inner) {
  double step = (double)from_extent / (double)to_extent, radius = fmax(step, 1);
  for (int64_t i = 0; i < to_extent; i++) {
    double centre = ((double)i + 0.5) * step - 0.5, total = 0;
    int64_t first = (int64_t)fmax(ceil(centre - radius), 0);
    int64_t last = (int64_t)fmin(floor(centre + radius), (double)(from_extent - 1));
    for (int64_t j = first; j <= last; j++) total += radius - fabs((double)j - centre);
    for (int64_t o = 0; o < outer; o++) {
      float *target = to + (o * to_extent + i) * inner;
      for (int64_t j = first; j <= last; j++) {
        float weight = (float)((radius - fabs((double)j - centre)) / total);
        const float *source = from + (o * from_extent + j) * inner;
        for (int64_t k = 0; k < inner; k++) target[k] += weight * source[k];
      }
    }
  }
}

bool io_picture_resize(io_picture *picture, io_size size, io_error *error) {
  io_size old = picture->size;
  int channels = picture->channels;
  io_picture result;
  if (!io_picture_create((io_size){size.height, old.width}, channels, &result, error)) return false;
  resample(picture->samples, result.samples, 1, old.height, size.height, old.width * channels);
  replace_samples(picture, &result);
  if (!io_picture_create(size, channels, &result, error)) return false;
  resample(picture->samples, result.samples, size.height, old.width, size.width, channels);
  replace_samples(picture, &result);
  return true;
}

static bool crop(io_picture *picture, io_size size, double (*to_whole)(double), io_error *error) {
  io_size old = picture->size;
  if (size.height > old.height || size.width > old.width)
    return IO_FAIL(error, "cannot crop %" PRId64 "x%" PRId64 " from a picture of %" PRId64 "x%" PRId64,
                   size.height, size.width, old.height, old.width);
  io_picture result;
  if (!io_picture_create(size, picture->channels, &result, error)) return false;
  int64_t top = (int64_t)to_whole((double)(old.height - size.height) / 2),
          left = (int64_t)to_whole((double)(old.width - size.width) / 2);
  for (int64_t y = 0; y < size.height; y++)
    memcpy(io_picture_at(&result, y, 0), io_picture_at(picture, top + y, left),
           (size_t)(size.width * picture->channels) * sizeof(float));
  replace_samples(picture, &result);
  return true;
}

bool io_picture_crop(io_picture *picture, io_size size, io_error *error) {
  return crop(picture, size, rint, error);
}

bool io_picture_crop_as_caffe(io_picture *picture, io_size size, io_error *error) {
  return crop(picture, size, floor, error);
}

bool io_picture_set_channels(io_picture *picture, int channels, io_error *error) {
  if (picture->channels == channels) return true;
  io_picture result;
  if (!io_picture_create(picture->size, channels, &result, error)) return false;
  const float *from = picture->samples;
  float *to = result.samples;
  for (int64_t i = 0; i < picture->size.height * picture->size.width; i++) {
    if (channels == 1)
      to[i] = (float)(0.299 * from[3 * i] + 0.587 * from[3 * i + 1] + 0.114 * from[3 * i + 2]);
    else
      to[3 * i] = to[3 * i + 1] = to[3 * i + 2] = from[i];
  }
  replace_samples(picture, &result);
  return true;
}

static int read_orientation(const uint8_t *exif, size_t size) {
  ExifData *data = exif_data_new_from_data(exif, (unsigned)size);
  if (!data) return 1;
  const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  bool valid = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2;
  int orientation = valid ? exif_get_short(entry->data, exif_data_get_byte_order(data)) : 1;
  exif_data_unref(data);
  return orientation;
}

bool io_picture_orient(io_picture *picture, const uint8_t *exif, size_t exif_size, io_error *error) {
  // For each EXIF orientation: mirror the stored picture, and then swap its axes.
  static const struct turn {
    bool mirror_y, mirror_x, swap;
  } turns[] = {[2] = {0, 1, 0}, [3] = {1, 1, 0}, [4] = {1, 0, 0}, [5] = {0, 0, 1},
               [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {0, 1, 1}};
  int orientation = read_orientation(exif, exif_size);
  if (orientation < 2 || orientation > 8) return true;
  struct turn turn = turns[orientation];
  io_size old = picture->size;
  io_picture result;
  if (!io_picture_create(turn.swap ? (io_size){old.width, old.height} : old, picture->channels, &result,
                         error))
    return false;
  for (int64_t y = 0; y < old.height; y++) {
    for (int64_t x = 0; x < old.width; x++) {
      int64_t i = turn.mirror_y ? old.height - 1 - y : y, j = turn.mirror_x ? old.width - 1 - x : x;
      float *to = turn.swap ? io_picture_at(&result, j, i) : io_picture_at(&result, i, j);
      memcpy(to, io_picture_at(picture, y, x), (size_t)picture->channels * sizeof *to);
    }
  }
  replace_samples(picture, &result);
  picture->was_turned = true;
  return true;
}
