#include "cli/inputs.h"

#include "cli/print.h"
#include "io/load.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef input_request request;

static bool exists(const char *path) {
  return access(path, F_OK) == 0;
}

static bool fail_unknown_name(const session *s, const char *word, const char *equals) {
  return FAIL("%s has no input \"%.*s\"; it has %s", s->opts->model, (int)(equals - word), word,
              list_names(s, hd_model_input).text);
}

// ---- Files ----

// The input that `word` names, or -1. A file whose own name looks like NAME=FILE is taken whole.
static int split_input(const session *s, const char *word, const char **out_path) {
  int index = split_name(s, hd_model_input, word, out_path);
  if (index < 0 || exists(*out_path) || !exists(word)) return index;
  *out_path = word;
  return -1;
}

// Named files go to their inputs, and the others to the rest, in order.
static bool assign_files(const session *s, request *requests) {
  const word_list *words = &s->opts->inputs;
  const char *path = NULL;
  for (int i = 0; i < words->count; i++) {
    int index = split_input(s, words->items[i], &path);
    if (index < 0) continue;
    if (requests[index].path) return FAIL("input \"%s\" is given twice", requests[index].info->name);
    requests[index].path = path;
  }
  for (int i = 0, next = 0; i < words->count; i++) {
    if (split_input(s, words->items[i], &path) >= 0) continue;
    const char *equals = strchr(path, '=');
    if (equals && !exists(path) && exists(equals + 1)) return fail_unknown_name(s, path, equals);
    while (next < s->input_count && (requests[next].path || requests[next].info->is_state)) next++;
    if (next == s->input_count)
      return FAIL("%s is one input too many: %s has %s", path, s->opts->model,
                  list_names(s, hd_model_input).text);
    requests[next].path = path;
  }
  return true;
}

// ---- Shapes ----

static bool assign_shapes(const session *s, request *requests) {
  for (int i = 0; i < s->opts->shapes.count; i++) {
    const char *word = s->opts->shapes.items[i], *text = NULL;
    int index = split_name(s, hd_model_input, word, &text);
    if (strchr(text, '=')) return fail_unknown_name(s, word, strrchr(word, '='));
    if (index < 0 && s->input_count != 1)
      return FAIL("--shape %s needs an input's name: %s has %s", word, s->opts->model,
                  list_names(s, hd_model_input).text);
    request *r = &requests[index < 0 ? 0 : index];
    r->shape_text = text;
    r->has_shape = read_range(text, &r->range);
    r->shape = r->range.most;
    for (int axis = 0; axis < r->shape.rank; axis++)
      if (r->range.least.dims[axis] < r->shape.dims[axis]) r->shape.dims[axis] = -1;
  }
  return true;
}

static bool declare_ranges(const session *s, const request *requests) {
  if (!s->has_ranges) return true;
  hd_shape_range *ranges = allocate((size_t)s->input_count, sizeof *ranges);
  for (int i = 0; i < s->input_count; i++) ranges[i] = requests[i].range;
  bool ok = succeeded(hd_model_declare_ranges(s->model, ranges, s->input_count));
  free(ranges);
  return ok;
}

static bool check_range(const request *r, const hd_shape *shape) {
  for (int axis = 0; axis < r->range.most.rank; axis++)
    if (shape->dims[axis] < r->range.least.dims[axis] || shape->dims[axis] > r->range.most.dims[axis])
      return FAIL("input \"%s\" has the shape %s, which is outside --shape %s", r->info->name,
                  io_shape_format(shape).text, r->shape_text);
  return true;
}

static bool assign_batch(const session *s, request *requests) {
  int batch = s->opts->batch;
  bool applies = false;
  for (request *r = requests; batch && r < requests + s->input_count; r++) {
    if (r->has_shape && r->shape.rank > 0 && r->shape.dims[0] < 0) r->shape.dims[0] = batch;
    applies |= !r->has_shape || (r->shape.rank > 0 && r->shape.dims[0] == batch);
  }
  return batch <= 1 || applies ||
         FAIL("--batch %d does not apply: %s fixes the first axis of %s", batch,
              s->opts->shapes.count ? "--shape" : s->opts->model, list_names(s, hd_model_input).text);
}

// A free axis takes its extent from an input that has the same symbol, from the end of its range, or from the
// usual shape. A free first axis is else 1.
static int64_t infer_extent(const session *s, const request *requests, const request *r, int axis) {
  const char *symbol = r->info->symbols[axis];
  for (int i = 0; symbol && i < s->input_count; i++) {
    const hd_tensor_info *other = hd_model_input(s->model, i);
    for (int k = 0; k < other->shape.rank && k < s->inputs[i].shape.rank; k++)
      if (other->symbols[k] && strcmp(other->symbols[k], symbol) == 0) return s->inputs[i].shape.dims[k];
  }
  if (r->range.most.rank) return r->range.most.dims[axis];
  for (const request *other = requests; symbol && other < requests + s->input_count; other++)
    for (int k = 0; k < other->range.most.rank; k++)
      if (other->info->symbols[k] && strcmp(other->info->symbols[k], symbol) == 0)
        return other->range.most.dims[k];
  if (r->info->usual_shape.rank == r->shape.rank) return r->info->usual_shape.dims[axis];
  return axis == 0 ? 1 : -1;
}

static bool settle_shape(const session *s, const request *requests, const request *r, hd_tensor *tensor) {
  hd_shape shape = r->shape;
  bool settled = r->has_shape;
  for (int axis = 0; settled && axis < shape.rank; axis++) {
    if (shape.dims[axis] < 0) shape.dims[axis] = infer_extent(s, requests, r, axis);
    settled = shape.dims[axis] >= 0;
  }
  *tensor = (hd_tensor){.type = r->info->type, .shape = shape};
  return settled ||
         FAIL("%s leaves the shape of input \"%s\" open (%s): give --shape, or a file with --input",
              s->opts->model, r->info->name,
              r->has_shape ? io_shape_format_named(&r->shape, r->info->symbols).text : "any rank");
}

// ---- Values ----

static hd_tensor as_tensor(io_array array) {
  return (hd_tensor){array.type, array.shape, array.data, array.size};
}

static bool fits(const hd_shape *shape, const hd_shape *pattern) {
  bool same = shape->rank == pattern->rank;
  for (int axis = 0; same && axis < shape->rank; axis++)
    same = pattern->dims[axis] < 0 || pattern->dims[axis] == shape->dims[axis];
  return same;
}

// A picture gets the usual channels, and the usual size where the model needs that.
static hd_shape shape_for_pictures(const request *r) {
  hd_shape shape = r->shape;
  const hd_shape *usual = &r->info->usual_shape;
  for (int axis = 1; usual->rank == shape.rank && axis < shape.rank; axis++)
    if (shape.dims[axis] < 0 && (axis == 1 || r->info->needs_usual_size))
      shape.dims[axis] = usual->dims[axis];
  return shape;
}

// Caffe reads a net's paths from the working folder. A downloaded net has its mean beside it instead.
static const char *find_mean_file(const char *model, const char *path, char found[PATH_MAX]) {
  if (!path || exists(path)) return path;
  const char *end = strrchr(model, '/'), *name = strrchr(path, '/');
  const char *tails[] = {path, name ? name + 1 : path};
  for (int at = 0; at < 2; at++) {
    snprintf(found, PATH_MAX, "%.*s%s", end ? (int)(end + 1 - model) : 0, model, tails[at]);
    if (exists(found)) return found;
  }
  return path;
}

bool input_decode(session *s, const request *r, io_bytes bytes, hd_tensor *out_tensor) {
  const options *opts = s->opts;
  hd_shape shape = shape_for_pictures(r);
  io_request wanted = {r->info->type, r->has_shape ? &shape : NULL, opts->recipe, r->index, r->batch};
  char mean_path[PATH_MAX];
  wanted.recipe.convention = r->info->pictures;
  wanted.recipe.convention.mean_file = find_mean_file(opts->model, r->info->pictures.mean_file, mean_path);
  io_loaded loaded;
  io_error error;
  if (!io_load_bytes(bytes, &wanted, &loaded, &error)) return FAIL("%s: %s", r->path, error.message);
  hd_tensor *tensor = out_tensor;
  *tensor = as_tensor(loaded.array);
  s->has_picture |= loaded.is_picture;
  s->has_idx |= loaded.format == IO_IDX;
  if (*loaded.story.text && !r->is_quiet) note("%s: %s", r->path, loaded.story.text);
  if (!r->has_shape || fits(&tensor->shape, &r->shape)) return check_range(r, &tensor->shape);
  return FAIL("%s has the shape %s, but input \"%s\" of %s needs %s%s", r->path,
              io_shape_format(&tensor->shape).text, r->info->name, opts->model,
              io_shape_format_named(&r->shape, r->info->symbols).text,
              r->shape_text ? " by --shape"
              : opts->batch ? " with this --batch"
                            : "");
}

bool input_read(session *s, const request *r, hd_tensor *out_tensor) {
  io_bytes bytes;
  io_error error;
  if (!io_file_read(r->path, &bytes, &error)) return FAIL("%s: %s", r->path, error.message);
  bool ok = input_decode(s, r, bytes, out_tensor);
  free(bytes.data);
  return ok;
}

static bool take_array(const request *r, hd_tensor *tensor) {
  io_array array;
  io_error error;
  if (!io_array_create(r->array->type, &r->array->shape, &array, &error)) return FAIL("%s", error.message);
  if (array.size) memcpy(array.data, r->array->data, array.size);
  bool ok = io_array_convert(&array, r->info->type, &error);
  *tensor = as_tensor(array);
  return ok || FAIL("%s: \"%s\": %s", r->archive_path, r->info->name, error.message);
}

// Floats lie in [-1, 1) and bytes cover their range. Other integers are 0 or 1, which is safe as an index.
static bool fill_randomly(const request *r, int seed, hd_tensor *tensor) {
  io_array array;
  io_error error;
  if (!io_array_create(tensor->type, &tensor->shape, &array, &error))
    return FAIL("input \"%s\": %s", r->info->name, error.message);
  unsigned short state[3] = {0x330e, (unsigned short)seed, 1};
  for (size_t i = 0, count = array.size / hd_dtype_size(array.type); i < count; i++) {
    double unit = erand48(state);
    io_array_set(&array, i,
                 io_type_is_float(array.type) ? 2 * unit - 1
                 : array.type == HD_U8        ? 255 * unit
                                              : unit);
  }
  *tensor = as_tensor(array);
  return true;
}

// Nobody should go and find inputs for a model that cannot run, so an unsupported model is the first thing
// said.
static bool fail_missing(session *s, const request *requests, const request *absent) {
  for (int i = 0; i < s->input_count; i++) {
    if (requests[i].path) continue;
    s->inputs[i] = (hd_tensor){.type = requests[i].info->type, .shape = requests[i].shape};
    hd_shape *shape = &s->inputs[i].shape;
    const hd_shape *usual = &requests[i].info->usual_shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] < 0) shape->dims[axis] = usual->rank == shape->rank ? usual->dims[axis] : 1;
  }
  hd_show_options view = {.struct_size = sizeof view, .view = HD_SHOW_GRAPH};
  char *text = NULL;
  hd_status status = hd_model_show(s->model, s->inputs, s->input_count, &view, &text);
  free(text);
  if (hd_status_code(status) == HD_UNSUPPORTED) return succeeded(status);
  hd_status_free(status);
  return FAIL("input \"%s\" is missing: give a file with --input. %s has %s", absent->info->name,
              s->opts->model, list_names(s, hd_model_input).text);
}

input_request *inputs_request(const session *s) {
  request *requests = allocate((size_t)s->input_count, sizeof *requests);
  for (int i = 0; i < s->input_count; i++) {
    const hd_tensor_info *info = hd_model_input(s->model, i);
    requests[i] = (request){.info = info,
                            .has_shape = info->has_shape,
                            .shape = info->shape,
                            .index = s->opts->index,
                            .batch = s->opts->batch};
  }
  if (assign_files(s, requests) && assign_shapes(s, requests) && assign_batch(s, requests) &&
      declare_ranges(s, requests))
    return requests;
  free(requests);
  return NULL;
}

bool inputs_check_flags(const session *s) {
  if (s->opts->picture_flag && !s->has_picture)
    return FAIL("%s is for pictures, and no input is one", s->opts->picture_flag);
  return !s->opts->index || s->has_idx || FAIL("--index is for IDX files, and no input is one");
}

static bool gather(session *s, request *requests, missing_input missing) {
  for (int i = 0; i < s->input_count; i++)
    if (session_keeps(s, i)) requests[i].path = NULL;
  for (int i = 0; i < s->input_count; i++)
    if (requests[i].path ? !input_read(s, &requests[i], &s->inputs[i])
                         : requests[i].array && !take_array(&requests[i], &s->inputs[i]))
      return false;
  for (int i = 0; i < s->input_count; i++) {
    if (requests[i].path || requests[i].array || session_keeps(s, i)) continue;
    if (requests[i].archive_path)
      return FAIL(
          "the expected tensors need the inputs that they came from: put input \"%s\" into %s, or give "
          "it with --input",
          requests[i].info->name, requests[i].archive_path);
    if (missing == MISSING_IS_ERROR) return fail_missing(s, requests, &requests[i]);
    if (!settle_shape(s, requests, &requests[i], &s->inputs[i]) ||
        !check_range(&requests[i], &s->inputs[i].shape))
      return false;
    if (missing == MISSING_IS_RANDOM && !fill_randomly(&requests[i], i, &s->inputs[i])) return false;
  }
  return inputs_check_flags(s);
}

static bool gather_with(session *s, missing_input missing, const io_archive *archive, const char *path) {
  request *requests = inputs_request(s);
  if (!requests) return false;
  for (int i = 0; i < s->input_count; i++) {
    requests[i].archive_path = path;
    for (int j = 0; j < archive->count; j++)
      if (strcmp(archive->names[j], requests[i].info->name) == 0) requests[i].array = &archive->arrays[j];
  }
  bool ok = gather(s, requests, missing);
  free(requests);
  return ok;
}

bool inputs_gather(session *s, missing_input missing) {
  return gather_with(s, missing, &(io_archive){0}, NULL);
}

bool inputs_gather_from(session *s, const io_archive *archive, const char *archive_path) {
  return gather_with(s, MISSING_IS_ERROR, archive, archive_path);
}

bool inputs_read_archive(const char *path, io_archive *archive) {
  io_bytes bytes;
  io_error error;
  if (!io_file_read(path, &bytes, &error)) return FAIL("%s: %s", path, error.message);
  bool ok = io_npz_decode(bytes, archive, &error);
  free(bytes.data);
  if (!ok) return FAIL("%s: %s", path, error.message);
  return archive->count || FAIL("%s holds no tensor", path);
}
