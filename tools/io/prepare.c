#include "io/prepare.h"

#include "io/mean_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { NONE = -1, IMAGENET_SIDE = 224, IMAGENET_RESIZE = 256 };

// Which axis of a tensor is which, or NONE.
typedef struct axes {
  const char *name;
  int rank, batch, channel, y, x;
  io_layout layout;
} axes;

// In order of preference.
static const axes known_axes[] = {
    {"NCHW", 4, 0, 1, 2, 3, IO_NCHW},   {"NHWC", 4, 0, 3, 1, 2, IO_NHWC},
    {"NHW", 3, 0, NONE, 1, 2, IO_NCHW}, {"CHW", 3, NONE, 0, 1, 2, IO_NCHW},
    {"HWC", 3, NONE, 2, 0, 1, IO_NHWC}, {"HW", 2, NONE, NONE, 0, 1, IO_ANY_LAYOUT},
};

static int64_t extent(const hd_shape *shape, int axis) {
  return axis == NONE ? 1 : shape->dims[axis];
}

// How well the axes explain the shape; 0 is not at all.
static int rate_axes(const axes *a, const hd_shape *shape, io_layout layout) {
  if (a->rank != shape->rank || (layout && a->layout && a->layout != layout)) return 0;
  if (a->channel == NONE) return extent(shape, a->batch) == 1 ? 3 : 2;
  int64_t channels = shape->dims[a->channel];
  return channels == 3 ? 4 : channels == 1 ? 3 + (a->rank == 4) : channels < 0;
}

static const axes *find_axes(const hd_shape *shape, io_layout layout) {
  const axes *best = NULL;
  int best_rating = 0;
  for (size_t i = 0; i < sizeof known_axes / sizeof *known_axes; i++) {
    int rating = rate_axes(&known_axes[i], shape, layout);
    if (rating > best_rating) best = &known_axes[i], best_rating = rating;
  }
  return best;
}

// Distances in elements.
typedef struct strides {
  int64_t batch, channel, y, x;
} strides;

static int64_t stride(const hd_shape *shape, int axis) {
  int64_t result = 1;
  for (int inner = axis + 1; inner < shape->rank; inner++) result *= shape->dims[inner];
  return axis == NONE ? 0 : result;
}

static strides find_strides(const hd_shape *shape, const axes *a) {
  return (strides){stride(shape, a->batch), stride(shape, a->channel), stride(shape, a->y),
                   stride(shape, a->x)};
}

static void tell(io_story *story, const char *format, ...) __attribute__((format(printf, 2, 3)));

static void tell(io_story *story, const char *format, ...) {
  size_t length = strlen(story->text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(story->text + length, sizeof story->text - length, format, arguments);
  va_end(arguments);
}

// ---- Geometry ----

typedef bool (*size_change)(io_picture *picture, io_size size, io_error *error);

static bool change_size(io_picture *picture, size_change change, io_size size, io_story *story,
                        io_error *error) {
  if (size.height == picture->size.height && size.width == picture->size.width) return true;
  tell(story, ", %s to %" PRId64 "x%" PRId64, change == io_picture_resize ? "resized" : "cropped",
       size.height, size.width);
  return change(picture, size, error);
}

// `wanted` with each free extent taken from `size`.
static io_size or_else(io_size wanted, io_size size) {
  return (io_size){wanted.height < 0 ? size.height : wanted.height,
                   wanted.width < 0 ? size.width : wanted.width};
}

static io_size with_shorter_side(io_size size, int64_t side) {
  if (size.height <= size.width) return (io_size){side, size.width * side / size.height};
  return (io_size){size.height * side / size.width, side};
}

static bool fit_size(io_picture *picture, const io_recipe *recipe, io_size wanted, io_story *story,
                     io_error *error) {
  io_size resize = recipe->resize, crop = recipe->crop;
  bool keeps_aspect = resize.height && !resize.width;
  if (keeps_aspect) resize = with_shorter_side(picture->size, resize.height);
  if (resize.height && !change_size(picture, io_picture_resize, resize, story, error)) return false;
  if (keeps_aspect && !crop.height) crop = or_else(wanted, resize);
  size_change cut = recipe->convention.crop ? io_picture_crop_as_caffe : io_picture_crop;
  if (crop.height && !change_size(picture, cut, crop, story, error)) return false;
  // A size that was asked for stands, even if the model will refuse it.
  return resize.height ||
         change_size(picture, io_picture_resize, or_else(wanted, picture->size), story, error);
}

static bool fit_picture(io_picture *picture, const io_recipe *recipe, io_size wanted, int channels,
                        io_story *story, io_error *error) {
  *story = (io_story){0};
  tell(story, "%" PRId64 "x%" PRId64 " %s", picture->size.height, picture->size.width,
       picture->channels == 1 ? "grey" : "RGB");
  if (picture->was_turned) tell(story, ", turned upright");
  if (picture->was_transparent) tell(story, ", laid over white");
  if (!fit_size(picture, recipe, wanted, story, error)) return false;
  bool grey = channels == 1 || recipe->colours == IO_GREY;
  if (grey && picture->channels == 3) tell(story, ", made grey");
  if (channels == 3 && (grey || picture->channels == 1)) tell(story, ", repeated in 3 channels");
  if (recipe->colours == IO_BGR) tell(story, ", as BGR");
  return (!grey || io_picture_set_channels(picture, 1, error)) &&
         io_picture_set_channels(picture, channels, error);
}

// ---- Values ----

static void add_imagenet(io_recipe *recipe, io_size wanted) {
  if (!recipe->crop.height && !recipe->resize.width)
    recipe->crop = or_else(wanted, (io_size){IMAGENET_SIDE, IMAGENET_SIDE});
  int64_t side = recipe->crop.height > recipe->crop.width ? recipe->crop.height : recipe->crop.width;
  if (!recipe->resize.height)
    recipe->resize.height = (int64_t)fmin((double)side * IMAGENET_RESIZE / IMAGENET_SIDE, INT32_MAX);
  bool bgr = recipe->colours == IO_BGR;
  if (!recipe->mean.count)
    recipe->mean = (io_per_channel){3, {bgr ? 0.406 : 0.485, 0.456, bgr ? 0.485 : 0.406}};
  if (!recipe->std.count)
    recipe->std = (io_per_channel){3, {bgr ? 0.225 : 0.229, 0.224, bgr ? 0.229 : 0.225}};
}

// `mean` is the picture of the convention's mean file, or empty. Caffe crops only pictures of that size.
static void add_usual_sizes(io_recipe *recipe, io_size given, const io_picture *mean) {
  const hd_picture_info *usual = &recipe->convention;
  if (!recipe->crop.height && usual->crop > 0) recipe->crop = (io_size){usual->crop, usual->crop};
  if (recipe->resize.height) return;
  if (usual->height > 0 && usual->width > 0)
    recipe->resize = (io_size){usual->height, usual->width};
  else if (mean->samples && usual->crop > 0)
    recipe->resize = mean->size;
  else if (usual->crop > 0 && (given.height < recipe->crop.height || given.width < recipe->crop.width))
    recipe->resize = with_shorter_side(given, usual->crop);
}

static void add_usual_values(io_recipe *recipe, int channels) {
  const hd_picture_info *usual = &recipe->convention;
  if (recipe->scale == 0) recipe->scale = usual->scale;
  if (!recipe->colours && usual->is_bgr && channels == 3) recipe->colours = IO_BGR;
  if (recipe->mean.count || (usual->mean[0] == 0 && usual->mean[1] == 0 && usual->mean[2] == 0)) return;
  recipe->mean.count = channels;
  for (int c = 0; c < channels; c++) recipe->mean.values[c] = usual->mean[c] * recipe->scale;
}

static bool read_mean_picture(const io_recipe *recipe, io_picture *out_mean, io_error *error) {
  const char *path = recipe->convention.mean_file;
  if (!path || recipe->mean.count) return true;
  io_bytes bytes = {0};
  io_error cause = {"it is not there, or is no regular file"};
  struct stat about;
  bool ok = stat(path, &about) == 0 && S_ISREG(about.st_mode) && io_file_read(path, &bytes, &cause) &&
            io_mean_file_decode(bytes, out_mean, &cause);
  free(bytes.data);
  return ok ||
         IO_FAIL(error,
                 "the model subtracts the mean in %s, but %s. Put that file beside the model, or give --mean",
                 path, cause.message);
}

// The mean picture takes the same steps as the others.
static bool fit_mean(io_picture *mean, const io_recipe *recipe, io_size given, const io_picture *fitted,
                     io_error *error) {
  if (mean->channels != fitted->channels)
    return IO_FAIL(error, "%s has %d channels, and the input %d", recipe->convention.mean_file,
                   mean->channels, fitted->channels);
  io_story untold = {0};
  bool is_resized_exactly = recipe->resize.width != 0;
  return (is_resized_exactly || change_size(mean, io_picture_resize, given, &untold, error)) &&
         fit_size(mean, recipe, fitted->size, &untold, error);
}

static double for_channel(const io_per_channel *numbers, int channel, double otherwise) {
  return numbers->count ? numbers->values[channel % numbers->count] : otherwise;
}

static void tell_values(const io_recipe *recipe, const io_picture *means, io_story *story) {
  if (recipe->invert) tell(story, ", inverted");
  tell(story, ", values 0 to %g", 255 * recipe->scale);
  if (means->samples) tell(story, ", minus %s", recipe->convention.mean_file);
  for (int i = 0; i < recipe->mean.count; i++)
    tell(story, "%s%g", i ? "," : ", minus ", recipe->mean.values[i]);
  for (int i = 0; i < recipe->std.count; i++)
    tell(story, "%s%g", i ? "," : ", divided by ", recipe->std.values[i]);
}

static void store_picture(const io_picture *picture, const io_picture *means, const io_recipe *recipe,
                          strides s, int64_t item, io_array *array) {
  for (int c = 0; c < picture->channels; c++) {
    double mean = for_channel(&recipe->mean, c, 0), std = for_channel(&recipe->std, c, 1);
    int source = recipe->colours == IO_BGR ? picture->channels - 1 - c : c;
    for (int64_t y = 0; y < picture->size.height; y++) {
      for (int64_t x = 0; x < picture->size.width; x++) {
        double sample = io_picture_at(picture, y, x)[source];
        if (recipe->invert) sample = 255 - sample;
        if (means->samples) sample -= io_picture_at(means, y, x)[c];
        io_array_set(array, (size_t)(item * s.batch + c * s.channel + y * s.y + x * s.x),
                     (sample * recipe->scale - mean) / std);
      }
    }
  }
}

// ---- Whole tensors ----

static bool choose_channels(int64_t wanted, const io_recipe *recipe, int otherwise, int *out_channels,
                            io_error *error) {
  bool needs_three = recipe->colours == IO_RGB || recipe->colours == IO_BGR || recipe->mean.count == 3 ||
                     recipe->std.count == 3;
  if (wanted == 1 && needs_three)
    return IO_FAIL(error, "the input has one channel, but the flags are for three");
  *out_channels = wanted > 0 ? (int)wanted : needs_three ? 3 : recipe->colours == IO_GREY ? 1 : otherwise;
  return true;
}

static bool prepare_with_means(io_picture *pictures, int64_t count, io_picture *means, io_recipe recipe,
                               hd_dtype type, hd_shape shape, io_array *out_array, io_story *story,
                               io_error *error) {
  const axes *a = find_axes(&shape, recipe.layout);
  if (!a) return IO_FAIL(error, "a picture does not fit the input's shape, %s", io_shape_format(&shape).text);
  io_size wanted = {shape.dims[a->y], shape.dims[a->x]};
  if (recipe.imagenet) add_imagenet(&recipe, wanted);
  int channels = 0, usual_channels = means->samples ? means->channels : recipe.convention.channels;
  if (!choose_channels(extent(&shape, a->channel), &recipe,
                       usual_channels ? usual_channels : pictures->channels, &channels, error))
    return false;
  io_size given = pictures->size;
  add_usual_sizes(&recipe, given, means);
  add_usual_values(&recipe, channels);
  if (recipe.scale == 0) recipe.scale = io_type_is_float(type) ? 1.0 / 255 : 1;
  for (int64_t i = 0; i < count; i++)
    if (!fit_picture(&pictures[i], &recipe, wanted, channels, story, error)) return false;
  if (means->samples && !fit_mean(means, &recipe, given, pictures, error)) return false;

  shape.dims[a->y] = pictures->size.height;
  shape.dims[a->x] = pictures->size.width;
  if (a->channel != NONE) shape.dims[a->channel] = channels;
  if (a->batch != NONE && shape.dims[a->batch] < 0) shape.dims[a->batch] = count;
  if (!io_array_create(type, &shape, out_array, error)) return false;
  for (int64_t item = 0; item < extent(&shape, a->batch); item++)
    store_picture(&pictures[item % count], means, &recipe, find_strides(&shape, a), item, out_array);
  tell_values(&recipe, means, story);
  tell(story, ", as %s %s", hd_dtype_name(type), a->name);
  return true;
}

static bool prepare_planes(io_picture *pictures, int64_t count, io_recipe recipe, hd_dtype type,
                           hd_shape shape, io_array *out_array, io_story *story, io_error *error) {
  if (recipe.imagenet) recipe.convention = (hd_picture_info){0};
  io_picture means = {0};
  bool ok = read_mean_picture(&recipe, &means, error) &&
            prepare_with_means(pictures, count, &means, recipe, type, shape, out_array, story, error);
  free(means.samples);
  return ok;
}

// A dense network takes each grey picture as one row: [N, 784] for 28x28. Gives that picture's size, or
// zeros.
static io_size flat_size(const hd_shape *shape, io_size size) {
  if (shape->rank != 2 || shape->dims[1] < 2) return (io_size){0};
  if (shape->dims[1] == size.height * size.width) return size;
  int64_t side = llround(sqrt((double)shape->dims[1]));
  bool square = shape->dims[0] <= 1 && side <= INT32_MAX && side * side == shape->dims[1];
  return square ? (io_size){side, side} : (io_size){0};
}

bool io_prepare(io_picture *pictures, int64_t count, const io_recipe *recipe, hd_dtype type,
                const hd_shape *shape, io_array *out_array, io_story *out_story, io_error *error) {
  io_size flat = flat_size(shape, pictures->size);
  if (!flat.height && shape->rank == 2 && shape->dims[0] <= 1 && shape->dims[1] > 0)
    return IO_FAIL(error, "a picture does not fit the input's shape, %s", io_shape_format(shape).text);
  if (!flat.height)
    return prepare_planes(pictures, count, *recipe, type, *shape, out_array, out_story, error);

  io_recipe planar = *recipe;
  planar.layout = IO_NCHW;
  hd_shape planes = {4, {shape->dims[0], 1, flat.height, flat.width}};
  if (!prepare_planes(pictures, count, planar, type, planes, out_array, out_story, error)) return false;
  const int64_t *dims = out_array->shape.dims;
  out_array->shape = (hd_shape){2, {dims[0], dims[2] * dims[3]}};
  tell(out_story, ", flattened");
  return true;
}

bool io_picture_from_array(const io_array *array, const io_recipe *recipe, double scale,
                           io_picture *out_picture, io_error *error) {
  const hd_shape *shape = &array->shape;
  const axes *a = find_axes(shape, recipe->layout);
  if (!a) a = find_axes(shape, IO_ANY_LAYOUT);
  if (!a || extent(shape, a->batch) != 1)
    return IO_FAIL(error, "the shape %s is not one picture of 1 or 3 channels", io_shape_format(shape).text);
  io_size size = {shape->dims[a->y], shape->dims[a->x]};
  int channels = (int)extent(shape, a->channel);
  if (!io_picture_create(size, channels, out_picture, error)) return false;
  strides s = find_strides(shape, a);
  bool is_bgr = recipe->colours ? recipe->colours == IO_BGR : recipe->convention.is_bgr && !recipe->imagenet;
  for (int64_t y = 0; y < size.height; y++)
    for (int64_t x = 0; x < size.width; x++)
      for (int c = 0; c < channels; c++)
        io_picture_at(out_picture, y, x)[is_bgr ? channels - 1 - c : c] =
            (float)(scale * io_array_get(array, (size_t)(c * s.channel + y * s.y + x * s.x)));
  return true;
}
