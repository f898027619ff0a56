#include "cli/outputs.h"

#include "cli/print.h"
#include "io/npy.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// A file, and the run of outputs that it gets.
typedef struct destination {
  const char *path;
  int first, count;
} destination;

static destination find_destination(const session *s, const char *word) {
  const char *path = NULL;
  int index = split_name(s, shown_output, word, &path);
  return index < 0 ? (destination){path, 0, s->output_count} : (destination){path, index, 1};
}

static bool check_folder(const char *path) {
  char *copy = strdup(path);
  bool ok = !copy || access(dirname(copy), W_OK) == 0 || FAIL("cannot write %s: %s", path, strerror(errno));
  free(copy);
  return ok;
}

bool is_pattern(const char *word) {
  return strstr(word, "{}");
}

bool outputs_check(const session *s) {
  for (int i = 0; i < s->opts->outputs.count; i++) {
    destination to = find_destination(s, s->opts->outputs.items[i]);
    if (to.count != 1 && !has_extension(to.path, ".npz"))
      return FAIL("%s can hold one output: use .npz, or choose with --output NAME=FILE. %s has %s", to.path,
                  s->opts->model, list_names(s, shown_output).text);
    if (s->is_many && is_pattern(to.path)) continue;
    if (!check_folder(to.path) || !succeeded(hd_model_check_output(s->model, to.path))) return false;
  }
  return true;
}

static bool encode_npz(const session *s, destination to, io_bytes *out_bytes, io_error *error) {
  const char **names = allocate((size_t)to.count, sizeof *names);
  for (int i = 0; i < to.count; i++) names[i] = shown_output(s->model, to.first + i)->name;
  bool ok = io_npz_encode(names, s->outputs + to.first, to.count, out_bytes, error);
  free(names);
  return ok;
}

static bool encode_png(const session *s, const io_array *array, io_bytes *out_bytes, io_error *error) {
  double scale = io_type_is_float(array->type) || array->type == HD_BOOL ? 255 : 1;
  const options *opts = s->opts;
  io_recipe recipe = opts->recipe;
  if (s->input_count) recipe.convention = hd_model_input(s->model, 0)->pictures;
  io_picture picture;
  if (!io_picture_from_array(array, &recipe, opts->output_scale > 0 ? opts->output_scale : scale, &picture,
                             error))
    return false;
  bool ok = io_png_encode(&picture, out_bytes, error);
  free(picture.samples);
  return ok;
}

static bool encode(session *s, destination to, io_bytes *out_bytes, io_error *error) {
  io_array *arrays = s->outputs + to.first;
  if (has_extension(to.path, ".png")) return encode_png(s, arrays, out_bytes, error);
  for (int i = 0; i < to.count; i++)
    if (arrays[i].type == HD_BF16 && !io_array_convert(&arrays[i], HD_F32, error)) return false;
  return has_extension(to.path, ".npy") ? io_npy_encode(arrays, out_bytes, error)
                                        : encode_npz(s, to, out_bytes, error);
}

static bool write_to(session *s, destination to, bool is_named) {
  io_bytes bytes = {0};
  io_error error;
  bool ok = (encode(s, to, &bytes, &error) || FAIL("cannot write %s: %s", to.path, error.message)) &&
            session_write(s, to.path, is_named, bytes);
  free(bytes.data);
  return ok;
}

bool outputs_write(session *s) {
  bool all_written = true;
  for (int i = 0; i < s->opts->outputs.count; i++)
    if (!s->is_many || !is_pattern(s->opts->outputs.items[i]))
      all_written &= write_to(s, find_destination(s, s->opts->outputs.items[i]), true);
  return all_written;
}

// One that cannot be made shows when the file is written.
static void make_folders(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0777);
  }
}

bool outputs_write_patterns(session *s, const char *stem) {
  bool ok = true;
  for (int i = 0; ok && i < s->opts->outputs.count; i++) {
    destination to = find_destination(s, s->opts->outputs.items[i]);
    const char *gap = strstr(to.path, "{}");
    if (!gap) continue;
    size_t size = strlen(to.path) + strlen(stem);
    char *path = allocate(size, 1);
    snprintf(path, size, "%.*s%s%s", (int)(gap - to.path), to.path, stem, gap + 2);
    make_folders(path);
    to.path = path;
    ok = write_to(s, to, false);
    free(path);
  }
  return ok;
}
