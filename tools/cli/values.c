#include "cli/values.h"

#include "heddle/export.h"
#include "io/prepare.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// These two advance `*text` past what they read.
static bool read_integer(const char **text, int64_t *out_value) {
  if (!isdigit((unsigned char)**text)) return false;
  char *end = NULL;
  errno = 0;
  *out_value = strtoll(*text, &end, 10);
  *text = end;
  return errno == 0;
}

static bool read_number(const char **text, double *out_value) {
  char *end = NULL;
  *out_value = strtod(*text, &end);
  if (end == *text) return false;
  if (*end == '/') *out_value /= strtod(end + 1, &end);
  *text = end;
  return isfinite(*out_value);
}

// EXTENT or LEAST..MOST
static bool read_extents(const char **text, int64_t *out_least, int64_t *out_most) {
  if (!read_integer(text, out_least)) return false;
  *out_most = *out_least;
  if (strncmp(*text, "..", 2) != 0) return true;
  *text += 2;
  return read_integer(text, out_most) && *out_least <= *out_most;
}

bool read_range(const char *text, hd_shape_range *out_range) {
  hd_shape *least = &out_range->least, *most = &out_range->most;
  *out_range = (hd_shape_range){0};
  if (strcmp(text, "scalar") == 0) return true;
  do {
    if (most->rank == HD_MAX_RANK ||
        !read_extents(&text, &least->dims[least->rank++], &most->dims[most->rank++]))
      return false;
  } while (*text && strchr("x,", *text) && *++text);
  return !*text && isdigit((unsigned char)text[-1]);
}

bool has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}

const char *parse_word(const char *text, void *field) {
  *(const char **)field = text;
  return *text ? NULL : "a value";
}

const char *parse_listed(const char *text, void *field) {
  word_list *list = field;
  return parse_word(text, &list->items[list->count++]);
}

const char *parse_index(const char *text, void *field) {
  int64_t value = 0;
  if (!read_integer(&text, &value) || *text || value > INT_MAX) return "a whole number from 0 up";
  *(int *)field = (int)value;
  return NULL;
}

const char *parse_count(const char *text, void *field) {
  return parse_index(text, field) || *(int *)field == 0 ? "a whole number from 1 up" : NULL;
}

const char *parse_counts(const char *text, void *field) {
  count_list *list = field;
  for (int64_t value;
       list->count < MOST_COUNTS && read_integer(&text, &value) && value >= 1 && value <= INT_MAX;) {
    list->items[list->count++] = (int)value;
    if (!*text) return NULL;
    if (*text++ != ',') break;
  }
  return "up to 256 whole numbers from 1 up, with commas between";
}

const char *parse_positive(const char *text, void *field) {
  return read_number(&text, field) && !*text && *(double *)field > 0 ? NULL : "a number above 0";
}

const char *parse_shard(const char *text, void *field) {
  int64_t part = 0, parts = 0;
  if (!read_integer(&text, &part) || *text++ != '/' || !read_integer(&text, &parts) || *text || part < 1 ||
      part > parts || parts > INT_MAX)
    return "I/N with I from 1 to N, such as 2/4";
  *(shard *)field = (shard){(int)part - 1, (int)parts};
  return NULL;
}

const char *parse_resize(const char *text, void *field) {
  hd_shape_range range;
  bool ok = read_range(text, &range) && !strstr(text, "..");
  hd_shape shape = range.most;
  ok = ok && (shape.rank == 1 || shape.rank == 2);
  for (int axis = 0; ok && axis < shape.rank; axis++)
    ok = shape.dims[axis] > 0 && shape.dims[axis] <= INT_MAX;
  *(io_size *)field = (io_size){shape.dims[0], shape.dims[1]};
  return ok ? NULL : "a size such as 224 or 240x320";
}

const char *parse_crop(const char *text, void *field) {
  const char *expected = parse_resize(text, field);
  io_size *size = field;
  if (!size->width) size->width = size->height;
  return expected;
}

const char *parse_mean(const char *text, void *field) {
  io_per_channel *numbers = field;
  for (numbers->count = 1; read_number(&text, &numbers->values[numbers->count - 1]); numbers->count++) {
    if (!*text && numbers->count != 2) return NULL;
    if (numbers->count == 3 || *text++ != ',') break;
  }
  return "one number, or three with commas";
}

const char *parse_std(const char *text, void *field) {
  const char *expected = parse_mean(text, field);
  const io_per_channel *numbers = field;
  for (int i = 0; !expected && i < numbers->count; i++)
    if (numbers->values[i] == 0) expected = "numbers other than 0";
  return expected;
}

static bool is(const char *text, const char *word) {
  return strcasecmp(text, word) == 0;
}

const char *parse_colours(const char *text, void *field) {
  bool grey = is(text, "grey") || is(text, "gray");
  *(io_colours *)field = grey ? IO_GREY : is(text, "bgr") ? IO_BGR : IO_RGB;
  return grey || is(text, "bgr") || is(text, "rgb") ? NULL : "rgb, bgr or grey";
}

const char *parse_layout(const char *text, void *field) {
  *(io_layout *)field = is(text, "nhwc") ? IO_NHWC : IO_NCHW;
  return is(text, "nhwc") || is(text, "nchw") ? NULL : "nchw or nhwc";
}

const char *parse_shape(const char *text, void *field) {
  const char *equals = strrchr(text, '=');
  hd_shape_range range;
  return read_range(equals ? equals + 1 : text, &range)
             ? parse_listed(text, field)
             : "a shape such as input=1x3x224x224, or a range such as ids=1..8x1..512";
}

const char *parse_output(const char *text, void *field) {
  bool known = has_extension(text, ".npz") || has_extension(text, ".npy") || has_extension(text, ".png");
  return known ? parse_listed(text, field) : "a file that ends in .npz, .npy or .png";
}

const char *parse_form(const char *text, void *field) {
  *(hd_export_form *)field = is(text, "c")        ? HD_EXPORT_C
                             : is(text, "object") ? HD_EXPORT_OBJECT
                                                  : HD_EXPORT_BUNDLE;
  return *(hd_export_form *)field != HD_EXPORT_BUNDLE || is(text, "bundle") ? NULL : "bundle, c or object";
}

const char *parse_precision(const char *text, void *field) {
  for (hd_precision precision = 0; precision < HD_PRECISION_COUNT; precision++) {
    if (!is(text, hd_precision_name(precision))) continue;
    *(hd_precision *)field = precision;
    return NULL;
  }
  return "f32, tf32, f16 or bf16";
}

const char *parse_engine(const char *text, void *field) {
  *(hd_engine *)field = is(text, "cudnn") ? HD_ENGINE_CUDNN : HD_ENGINE_HEDDLE;
  return is(text, "cudnn") || is(text, "heddle") ? NULL : "cudnn or heddle";
}
