#include "compiler/driver/model_file.h"

#include "compiler/base/builtin.h"
#include "compiler/import/formats/formats.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// ---- The index: one cache entry for each path ----

// One description of the entry serves for writing and reading: `transfer` copies in either direction.
// The key holds the build's digest, which versions the format, and the cache has checked the bytes.
typedef struct {
  hd_context *cx;
  bool is_reading;
  char *bytes; // NULL to measure
  size_t size, at;
} record;

static void transfer(record *s, void *value, size_t size) {
  HD_ASSERT(s->cx, !s->bytes || size <= s->size - s->at);
  if (s->is_reading)
    memcpy(value, s->bytes + s->at, size);
  else if (s->bytes)
    memcpy(s->bytes + s->at, value, size);
  s->at += size;
}

#define TRANSFER(s, value) transfer(s, &(value), sizeof(value))

static void transfer_text(record *s, const char **text) {
  size_t size = *text ? strlen(*text) + 1 : 0;
  TRANSFER(s, size);
  if (size && s->is_reading) *text = HD_ARRAY(s->cx, char, size);
  if (size) transfer(s, (char *)*text, size);
}

#define TRANSFER_COUNT(s, vector)                                                                            \
  do {                                                                                                       \
    TRANSFER(s, (vector).count);                                                                             \
    if ((s)->is_reading) (vector).items = hd_alloc((s)->cx, (size_t)(vector).count, sizeof *(vector).items); \
  } while (0)

static void transfer_tensor(record *s, hd_tensor_info *tensor) {
  transfer_text(s, &tensor->name);
  TRANSFER(s, tensor->type);
  TRANSFER(s, tensor->has_shape);
  TRANSFER(s, tensor->shape.rank);
  TRANSFER(s, tensor->usual_shape);
  TRANSFER(s, tensor->needs_usual_size);
  hd_picture_info *pictures = &tensor->pictures;
  TRANSFER(s, pictures->scale);
  TRANSFER(s, pictures->mean);
  transfer_text(s, &pictures->mean_file);
  TRANSFER(s, pictures->height);
  TRANSFER(s, pictures->width);
  TRANSFER(s, pictures->crop);
  TRANSFER(s, pictures->channels);
  TRANSFER(s, pictures->is_bgr);
  for (int axis = 0; axis < tensor->shape.rank; axis++) {
    TRANSFER(s, tensor->shape.dims[axis]);
    transfer_text(s, &tensor->symbols[axis]);
  }
}

static void transfer_model(record *s, hd_model_file *model) {
  TRANSFER(s, model->content);
  TRANSFER(s, model->has_random_weights);
  TRANSFER_COUNT(s, model->foreign_layers);
  HD_EACH (layer, model->foreign_layers) {
    transfer_text(s, &layer->type);
    transfer_text(s, &layer->name);
    TRANSFER(s, layer->is_node);
  }
  TRANSFER_COUNT(s, model->inputs);
  HD_EACH (tensor, model->inputs) transfer_tensor(s, tensor);
  TRANSFER_COUNT(s, model->outputs);
  HD_EACH (tensor, model->outputs) transfer_tensor(s, tensor);
  TRANSFER_COUNT(s, model->parts);
  HD_EACH (part, model->parts) {
    transfer_text(s, &part->path);
    TRANSFER(s, part->size);
    TRANSFER(s, part->digest);
  }
}

// Links stay as they are, since the next start must follow them to wherever they lead by then.
static const char *from_root(hd_context *cx, const char *path) {
  char folder[PATH_MAX];
  if (*path == '/' || !getcwd(folder, sizeof folder)) return hd_format(cx, "%s", path);
  return hd_format(cx, "%s/%s", folder, path);
}

static const char *past_links(hd_context *cx, const char *path) {
  char real[PATH_MAX];
  return hd_format(cx, "%s", realpath(path, real) ? real : path);
}

// All but the model's own bytes that decides which other files an importer reads.
static hd_digest key_of_index(hd_context *cx, const hd_model_file *model) {
  hd_digest key = {0};
  hd_digest_add_text(&key, hd_build_digest);
  hd_digest_add_text(&key, from_root(cx, model->path));
  hd_digest_add_text(&key, model->absolute_path);
  if (model->weights_path) {
    hd_digest_add_text(&key, from_root(cx, model->weights_path));
    hd_digest_add_text(&key, hd_is_folder(model->weights_path) ? "a folder" : "a file");
  }
  return key;
}

static _Noreturn void raise_changed(hd_context *cx, const char *path) {
  hd_raise(cx, HD_IO, "%s has changed since the model was loaded; load it again", path);
}

static hd_file_contents read_known_part(hd_context *cx, const hd_model_file *model, const hd_model_part *part,
                                        bool keeps_bytes) {
  hd_file_contents contents = part == model->parts.items
                                  ? hd_file_read(cx, model->file, model->path, keeps_bytes)
                                  : hd_file_read_path(cx, part->real_path, keeps_bytes);
  if (!hd_digest_equal(contents.digest, part->digest)) raise_changed(cx, part->path);
  return contents;
}

static void confirm_parts(hd_context *cx, void *argument) {
  hd_model_file *model = argument;
  HD_EACH (part, model->parts) {
    part->real_path = past_links(cx, part->path);
    read_known_part(cx, model, part, false);
  }
}

static bool read_index(hd_context *cx, hd_cache *cache, hd_digest key, hd_model_file *model) {
  record s = {.cx = cx, .is_reading = true};
  void *bytes;
  if (!hd_cache_read(cache, HD_ENTRY_MODEL, key, &bytes, &s.size)) return false;
  hd_defer(cx, free, bytes);
  s.bytes = bytes;
  hd_model_file known = *model;
  transfer_model(&s, &known);
  hd_status status = hd_protect(cx, confirm_parts, &known);
  bool is_current = !status;
  hd_status_free(status);
  if (is_current) *model = known;
  return is_current;
}

static void write_index(hd_context *cx, hd_cache *cache, hd_digest key, hd_model_file *model) {
  record s = {.cx = cx};
  transfer_model(&s, model);
  s = (record){.cx = cx, .bytes = HD_ARRAY(cx, char, s.at), .size = s.at};
  transfer_model(&s, model);
  hd_cache_write(cache, HD_ENTRY_MODEL, key, s.bytes, s.size);
}

// ---- Parsing ----

typedef struct {
  hd_model_source source; // first, so that read_part finds the rest
  const hd_model_file *model;
  const hd_source_model *parsed;
  HD_VECTOR(hd_model_part) parts; // those read so far
} reading;

// The first reading finds the model's parts. A later one must get the same bytes, before it parses them.
static const char *read_part(hd_context *cx, hd_model_source *source, const char *path, size_t *out_size) {
  reading *r = (reading *)source;
  const hd_model_file *model = r->model;
  int index = r->parts.count;
  if (model->parts.count && index == model->parts.count) raise_changed(cx, model->path);
  hd_file_contents contents;
  if (model->parts.count)
    contents = read_known_part(cx, model, &model->parts.items[index], true);
  else
    contents = index ? hd_file_read_path(cx, path, true) : hd_file_read(cx, model->file, path, true);
  HD_PUSH(cx, r->parts, (hd_model_part){from_root(cx, path), NULL, contents.size, contents.digest});
  *out_size = contents.size;
  return contents.bytes;
}

// The path as it was given, for messages, unless the working folder has changed since.
static const char *path_now(hd_context *cx, const char *given, const char *absolute) {
  return given && strcmp(hd_absolute_path(cx, given), absolute) != 0 ? absolute : given;
}

static void read_model(hd_context *cx, void *argument) {
  reading *r = argument;
  const hd_model_file *model = r->model;
  size_t size;
  const char *bytes = read_part(cx, &r->source, model->path, &size);
  r->source = (hd_model_source){path_now(cx, model->path, model->absolute_path), bytes, size,
                                path_now(cx, model->weights_path, model->absolute_weights_path), read_part};
  r->parsed = hd_source_model_parse(cx, &r->source);
  if (r->parts.count < model->parts.count) raise_changed(cx, model->path);
}

// The result lives in a new parse_cx.
static reading read_anew(hd_context *cx, hd_model_file *model) {
  hd_model_file_forget(model);
  model->parse_cx = hd_context_create();
  if (!model->parse_cx) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  reading r = {.model = model};
  hd_check(cx, hd_protect(model->parse_cx, read_model, &r));
  return r;
}

static hd_tensor_info copy_declaration(hd_context *cx, const hd_declaration *declared) {
  hd_tensor_info info = {.name = hd_format(cx, "%s", declared->name),
                         .type = declared->type,
                         .shape = declared->shape,
                         .has_shape = declared->has_shape,
                         .usual_shape = declared->usual_shape,
                         .needs_usual_size = declared->needs_usual_size,
                         .pictures = declared->pictures};
  if (info.pictures.mean_file) info.pictures.mean_file = hd_format(cx, "%s", info.pictures.mean_file);
  for (int axis = 0; axis < info.shape.rank; axis++)
    if (declared->symbols[axis]) info.symbols[axis] = hd_format(cx, "%s", declared->symbols[axis]);
  return info;
}

static void learn(hd_context *cx, hd_model_file *model) {
  reading r = read_anew(cx, model);
  model->parsed = r.parsed;
  model->has_random_weights = r.parsed->has_random_weights;
  HD_EACH (layer, r.parsed->foreign_layers)
    HD_PUSH(cx, model->foreign_layers,
            (hd_foreign_layer){hd_format(cx, "%s", layer->type), hd_format(cx, "%s", layer->name),
                               layer->is_node});
  HD_EACH (input, r.parsed->inputs) HD_PUSH(cx, model->inputs, copy_declaration(cx, input));
  HD_EACH (output, r.parsed->outputs) HD_PUSH(cx, model->outputs, copy_declaration(cx, output));
  HD_EACH (part, r.parts) {
    HD_PUSH(cx, model->parts,
            (hd_model_part){hd_format(cx, "%s", part->path), past_links(cx, part->path), part->size,
                            part->digest});
    HD_DIGEST_ADD(&model->content, part->digest);
    const char *extension = strrchr(part->path, '.'); // which may decide how the bytes are read
    hd_digest_add_text(&model->content, extension && !strchr(extension, '/') ? extension : "");
  }
}

static void forget(void *model) {
  hd_model_file_forget(model);
}

hd_model_file *hd_model_file_open(hd_context *cx, const char *path, const char *weights_path,
                                  hd_cache *cache) {
  hd_model_file *model = HD_NEW(cx, hd_model_file);
  hd_defer(cx, forget, model);
  model->path = hd_format(cx, "%s", path);
  model->weights_path = weights_path ? hd_format(cx, "%s", weights_path) : hd_default_weights(cx, path);
  model->absolute_path = hd_absolute_path(cx, path);
  if (model->weights_path) model->absolute_weights_path = hd_absolute_path(cx, model->weights_path);
  model->file = *hd_file_open(cx, path);

  hd_digest key = key_of_index(cx, model);
  if (read_index(cx, cache, key, model)) return model;
  learn(cx, model);
  write_index(cx, cache, key, model);
  return model;
}

const hd_source_model *hd_model_file_parse(hd_context *cx, hd_model_file *model) {
  if (!model->parsed) model->parsed = read_anew(cx, model).parsed;
  return model->parsed;
}

void hd_model_file_forget(hd_model_file *model) {
  hd_context_destroy(model->parse_cx);
  model->parse_cx = NULL;
  model->parsed = NULL;
}
