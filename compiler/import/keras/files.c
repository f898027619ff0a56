// The three containers of a Keras model. The contents tell them apart, since Keras 2 wrote HDF5 under any
// name.
#include "compiler/import/keras/network.h"
#include "compiler/import/weights/zip.h"

#include <stdlib.h>
#include <string.h>

// Its state is twice the size of the weights.
static const char unwanted[] = "optimizer";

typedef struct {
  const json_t *config;
  const char *version; // "" if unknown
  hd_hdf5 weights;     // with no groups if there are none
} contents;

static const char *root_text(hd_context *cx, const hd_hdf5 *file, const char *attribute) {
  const hd_hdf5_texts *texts = hd_map_get(&file->texts, hd_format(cx, "@%s", attribute));
  return texts ? texts->items[0] : "";
}

static contents read_hdf5(hd_context *cx, const char *bytes, size_t size) {
  contents found = {.weights = hd_hdf5_read(cx, bytes, size, unwanted)};
  const char *config = root_text(cx, &found.weights, "model_config");
  if (*config) found.config = hd_json_parse(cx, config, strlen(config), "its model_config");
  found.version = root_text(cx, &found.weights, "keras_version");
  if (strcmp(root_text(cx, &found.weights, "backend"), "theano") == 0)
    hd_raise(cx, HD_UNSUPPORTED,
             "it was saved with Theano, whose filters are mirrored; load it in Keras 2.2 with TensorFlow and "
             "save it again");
  return found;
}

static const json_t *read_json_entry(hd_context *cx, hd_zip *zip, const char *name) {
  int64_t index = hd_zip_find(zip, name);
  if (index < 0) return NULL;
  size_t size;
  const char *text = hd_zip_read(cx, zip, index, &size);
  return hd_json_parse(cx, text, size, name);
}

static contents read_archive(hd_context *cx, const char *bytes, size_t size) {
  hd_zip *zip = hd_zip_open(cx, bytes, size);
  contents found = {
      .config = read_json_entry(cx, zip, "config.json"),
      .version = hd_json_text(json_object_get(read_json_entry(cx, zip, "metadata.json"), "keras_version"))};
  int64_t index = hd_zip_find(zip, "model.weights.h5");
  if (!found.config || index < 0)
    hd_raise(cx, HD_INVALID, "a Keras archive holds config.json and model.weights.h5, and this lacks the %s",
             found.config ? "second" : "first");
  bytes = hd_zip_read(cx, zip, index, &size);
  hd_subject_push(cx, "model.weights.h5");
  found.weights = hd_hdf5_read(cx, bytes, size, unwanted);
  hd_subject_pop(cx);
  return found;
}

static contents read_contents(hd_context *cx, const char *path, const char *bytes, size_t size) {
  if (hd_looks_like_hdf5(bytes, size)) return read_hdf5(cx, bytes, size);
  if (hd_looks_like_zip(bytes, size)) return read_archive(cx, bytes, size);
  if (!hd_has_extension(path, ".json") && bytes[strspn(bytes, " \t\r\n")] != '{')
    hd_raise(cx, HD_INVALID, "not a Keras file: it is neither HDF5 nor a zip archive");
  const json_t *config = hd_json_parse(cx, bytes, size, "it");
  if (json_object_get(config, "modelTopology"))
    hd_raise(cx, HD_UNSUPPORTED, "it is a TensorFlow.js model; use the Keras file that it was made from");
  return (contents){.config = config, .version = hd_json_text(json_object_get(config, "keras_version"))};
}

bool hd_keras_recognise(const char *bytes, size_t size) {
  static const char weights[] = "model.weights.h5";
  return hd_looks_like_hdf5(bytes, size) ||
         (hd_looks_like_zip(bytes, size) && memmem(bytes, size, weights, strlen(weights)));
}

static void read_other_weights(hd_context *cx, hd_keras_model *model, hd_model_source *source) {
  size_t size;
  const char *bytes = source->read(cx, source, source->weights_path, &size);
  hd_subject_push(cx, source->weights_path);
  hd_refuse_failed_download(cx, bytes, size);
  contents found = read_contents(cx, source->weights_path, bytes, size);
  hd_keras_assign_weights(cx, model, &found.weights);
  hd_subject_pop(cx);
}

// Keras 3 alone leaves its version out of to_json(), and it always names the module. Up to 2.3, the copy in
// TensorFlow ends its version in "-tf".
static void read_version(hd_context *cx, hd_keras_model *model, const contents *found) {
  const char *version = found->version, *point = strchr(version, '.');
  if (strncmp(version, "1.", 2) == 0 || strncmp(version, "0.", 2) == 0)
    hd_raise(cx, HD_UNSUPPORTED, "it is from Keras %s; load it in Keras 2 and save it again", version);
  model->version = *version == '2' || (!*version && !json_object_get(found->config, "module")) ? 2 : 3;
  model->minor = point && *version <= '3' ? (int)strtol(point + 1, NULL, 10) : -1;
  model->is_standalone = hd_keras_is_before(model, 2, 4) && !strstr(version, "-tf");
  model->is_tensorflow =
      model->version == 2 || !strcmp(root_text(cx, &found->weights, "backend"), "tensorflow");
}

bool hd_keras_is_before(const hd_keras_model *model, int version, int minor) {
  return model->version != version ? model->version < version : model->minor >= 0 && model->minor < minor;
}

hd_source_model *hd_keras_parse(hd_context *cx, hd_model_source *source) {
  hd_keras_model *model = HD_NEW(cx, hd_keras_model);
  model->model.specialise = hd_keras_build;
  hd_subject_push(cx, source->path);
  contents found = read_contents(cx, source->path, source->bytes, source->size);
  if (!found.config)
    hd_raise(cx, HD_INVALID,
             "it does not describe a model. If it holds weights alone, give it with --weights, and as the "
             "model a file of what model.to_json() returns");
  read_version(cx, model, &found);
  hd_keras_read_config(cx, model, found.config);
  hd_keras_settle_modes(cx, model);
  if (!source->weights_path && found.weights.groups.count) hd_keras_assign_weights(cx, model, &found.weights);
  model->model.has_random_weights = !source->weights_path && !found.weights.groups.count;
  hd_subject_pop(cx);
  if (source->weights_path) read_other_weights(cx, model, source);
  hd_keras_describe_pictures(cx, model);
  return &model->model;
}
