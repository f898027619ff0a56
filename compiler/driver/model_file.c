#include "compiler/driver/model_file.h"

#include "compiler/base/builtin.h"

#include <stdlib.h>
#include <string.h>

// ---- The index: one cache entry for each path and stamp ----

// One description of the entry serves for writing and reading: `transfer` copies in the stream's direction.
// The key holds the build's digest, which versions the format, and the cache has checked the bytes.
typedef struct {
  hd_context *cx;
  bool is_reading;
  char *bytes; // NULL to measure
  size_t size, at;
} stream;

static void transfer(stream *s, void *value, size_t size) {
  HD_ASSERT(s->cx, !s->bytes || size <= s->size - s->at);
  if (s->is_reading)
    memcpy(value, s->bytes + s->at, size);
  else if (s->bytes)
    memcpy(s->bytes + s->at, value, size);
  s->at += size;
}

#define TRANSFER(s, value) transfer(s, &(value), sizeof(value))

static void transfer_text(stream *s, const char **text) {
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

static void transfer_tensor(stream *s, hd_tensor_info *tensor) {
  transfer_text(s, &tensor->name);
  TRANSFER(s, tensor->type);
  TRANSFER(s, tensor->has_shape);
  TRANSFER(s, tensor->shape.rank);
  TRANSFER(s, tensor->usual_shape);
  TRANSFER(s, tensor->needs_usual_size);
  for (int axis = 0; axis < tensor->shape.rank; axis++) {
    TRANSFER(s, tensor->shape.dims[axis]);
    transfer_text(s, &tensor->symbols[axis]);
  }
}

static void transfer_model(stream *s, hd_model_file *model) {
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
    TRANSFER(s, part->stamp);
  }
}

static const char *changed_part(const hd_model_file *model) {
  HD_EACH (part, model->parts) {
    if (!hd_stamp_equal(part->stamp, hd_stamp_of_path(part->path))) return part->path;
  }
  return NULL;
}

static bool read_index(hd_context *cx, hd_cache *cache, hd_digest key, hd_model_file *model) {
  stream s = {.cx = cx, .is_reading = true};
  void *bytes;
  if (!hd_cache_read(cache, HD_ENTRY_MODEL, key, &bytes, &s.size)) return false;
  hd_defer(cx, free, bytes);
  s.bytes = bytes;
  hd_model_file known = *model;
  transfer_model(&s, &known);
  if (changed_part(&known)) return false;
  *model = known;
  return true;
}

static void write_index(hd_context *cx, hd_cache *cache, hd_digest key, hd_model_file *model) {
  stream s = {.cx = cx};
  transfer_model(&s, model);
  s = (stream){.cx = cx, .bytes = HD_ARRAY(cx, char, s.at), .size = s.at};
  transfer_model(&s, model);
  hd_cache_write(cache, HD_ENTRY_MODEL, key, s.bytes, s.size);
}

// ---- Parsing ----

typedef struct {
  hd_model_source source; // first, so that read_part finds the rest
  const hd_model_file *model;
  const hd_source_model *parsed;
  hd_digest content;
  HD_VECTOR(hd_model_part) parts;
} reading;

static const char *read_part(hd_context *cx, hd_model_source *source, const char *path, size_t *out_size) {
  reading *r = (reading *)source;
  HD_PUSH(cx, r->parts, (hd_model_part){hd_format(cx, "%s", path), hd_stamp_of_path(path)});
  const char *bytes = hd_file_read_path(cx, path, out_size);
  hd_digest digest = hd_digest_of(bytes, *out_size);
  HD_DIGEST_ADD(&r->content, digest);
  return bytes;
}

// The path as it was given, for messages, unless the working folder has changed since.
static const char *path_now(hd_context *cx, const char *given, const char *absolute) {
  return given && strcmp(hd_absolute_path(cx, given), absolute) != 0 ? absolute : given;
}

static void read_model(hd_context *cx, void *argument) {
  reading *r = argument;
  const hd_model_file *model = r->model;
  size_t size;
  const char *bytes = hd_file_read(cx, model->file, model->path, &size);
  r->content = hd_digest_of(bytes, size);
  r->source = (hd_model_source){path_now(cx, model->path, model->absolute_path), bytes, size,
                                path_now(cx, model->weights_path, model->absolute_weights_path), read_part};
  r->parsed = hd_source_model_parse(cx, &r->source);
  HD_EACH (path, r->parsed->other_files) {
    HD_PUSH(cx, r->parts, (hd_model_part){*path, hd_stamp_of_path(*path)});
    hd_digest digest = hd_file_digest(cx, *path);
    HD_DIGEST_ADD(&r->content, digest);
  }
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
                         .needs_usual_size = declared->needs_usual_size};
  for (int axis = 0; axis < info.shape.rank; axis++)
    if (declared->symbols[axis]) info.symbols[axis] = hd_format(cx, "%s", declared->symbols[axis]);
  return info;
}

static void learn(hd_context *cx, hd_model_file *model, int64_t start_ns) {
  reading r = read_anew(cx, model);
  model->parsed = r.parsed;
  model->content = r.content;
  model->has_random_weights = r.parsed->has_random_weights;
  HD_EACH (layer, r.parsed->foreign_layers)
    HD_PUSH(cx, model->foreign_layers,
            (hd_foreign_layer){hd_format(cx, "%s", layer->type), hd_format(cx, "%s", layer->name),
                               layer->is_node});
  HD_EACH (input, r.parsed->inputs) HD_PUSH(cx, model->inputs, copy_declaration(cx, input));
  HD_EACH (output, r.parsed->outputs) HD_PUSH(cx, model->outputs, copy_declaration(cx, output));
  HD_EACH (part, r.parts) {
    HD_PUSH(cx, model->parts, (hd_model_part){hd_absolute_path(cx, part->path), part->stamp});
    model->is_uncertain |= !hd_stamp_is_settled(part->stamp, start_ns);
  }
}

static void forget(void *model) {
  hd_model_file_forget(model);
}

hd_model_file *hd_model_file_open(hd_context *cx, const char *path, const char *weights_path,
                                  hd_cache *cache) {
  int64_t start_ns = hd_wall_clock_ns();
  hd_model_file *model = HD_NEW(cx, hd_model_file);
  hd_defer(cx, forget, model);
  model->path = hd_format(cx, "%s", path);
  model->weights_path = weights_path ? hd_format(cx, "%s", weights_path) : hd_default_weights(cx, path);
  model->absolute_path = hd_absolute_path(cx, path);
  if (model->weights_path) model->absolute_weights_path = hd_absolute_path(cx, model->weights_path);
  model->file = hd_file_open(cx, path);

  hd_stamp stamp = hd_stamp_of_file(model->file);
  hd_digest key = {0};
  hd_digest_add_text(&key, hd_build_digest);
  hd_digest_add_text(&key, model->absolute_path);
  hd_digest_add_text(&key, model->weights_path ? model->absolute_weights_path : "");
  HD_DIGEST_ADD(&key, stamp);
  if (read_index(cx, cache, key, model)) return model;

  learn(cx, model, start_ns);
  // A fresh file could be written again and keep its stamp, so it is left for a later load to index.
  if (!model->is_uncertain && hd_stamp_is_settled(stamp, start_ns) &&
      hd_stamp_equal(stamp, hd_stamp_of_file(model->file)))
    write_index(cx, cache, key, model);
  return model;
}

static _Noreturn void raise_changed(hd_context *cx, const char *path) {
  hd_raise(cx, HD_IO, "%s has changed since the model was loaded; load it again", path);
}

const hd_source_model *hd_model_file_parse(hd_context *cx, hd_model_file *model) {
  hd_model_file_check_parts(cx, model);
  if (model->parsed) return model->parsed;
  reading r = read_anew(cx, model);
  if (!hd_digest_equal(r.content, model->content)) raise_changed(cx, model->path);
  return model->parsed = r.parsed;
}

void hd_model_file_check_parts(hd_context *cx, const hd_model_file *model) {
  const char *path = changed_part(model);
  if (path) raise_changed(cx, path);
}

void hd_model_file_forget(hd_model_file *model) {
  hd_context_destroy(model->parse_cx);
  model->parse_cx = NULL;
  model->parsed = NULL;
}
