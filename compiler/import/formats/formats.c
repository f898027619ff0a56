#include "compiler/import/formats/formats.h"

#include <string.h>
#include <unistd.h>

#include "compiler/base/ascii.h"
#include "compiler/import/caffe/model.h"
#include "compiler/import/keras/keras.h"
#include "compiler/import/net/net.h"
#include "compiler/import/onnx/model.h"

// ---- Files that are no model ----

// Files that are often passed in place of a model, by the bytes that they hold at an offset.
static const struct {
  size_t offset;
  const char *mark, *what;
} signatures[] = {
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"},
    {0, "\x1f\x8b", "compressed with gzip"},
    {0, "\x80\x02", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "GGUF", "a GGUF file"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "in ONNX Runtime's own format"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    {8, "{\"", "a safetensors file, which holds weights alone"},
};

static bool starts_as_text(const unsigned char *bytes, size_t size) {
  for (size_t at = 0; at < size && at < 256; at++)
    if (bytes[at] < ' ' && bytes[at] != '\n' && bytes[at] != '\r' && bytes[at] != '\t') return false;
  return true;
}

// What a file is that cannot be ONNX, or NULL.
static const char *other_format(const char *bytes, size_t size) {
  if (bytes[0] == '\x08') return NULL; // the field that writers of ONNX put first
  for (int row = 0; row < HD_COUNT(signatures); row++)
    if (hd_has_mark(bytes, size, signatures[row].offset, signatures[row].mark)) return signatures[row].what;
  return starts_as_text((const unsigned char *)bytes, size) ? "a text file" : NULL;
}

// ---- Formats ----

static hd_source_model *parse_onnx(hd_context *cx, hd_model_source *source) {
  hd_subject_push(cx, source->path);
  const char *other = other_format(source->bytes, source->size);
  if (other && hd_has_extension(source->path, ".onnx"))
    hd_raise(cx, HD_UNSUPPORTED, "not an ONNX model: it is %s", other);
  if (other)
    hd_raise(cx, HD_UNSUPPORTED, "it is %s. A model is ONNX, Caffe, Keras, a .net file or a bundle", other);
  hd_source_model *model = hd_onnx_parse(cx, source);
  hd_subject_pop(cx);
  return model;
}

typedef struct {
  const char *extensions;
  bool (*recognise)(const char *bytes, size_t size); // for a file with another extension; may be NULL
  hd_source_model *(*parse)(hd_context *cx, hd_model_source *source); // its errors name the file
  bool takes_weights;
  const char *weights_endings[2]; // of the files beside it that hold them by default, in order
} format;

// The first also takes whatever no other does.
static const format formats[] = {
    {".onnx", NULL, parse_onnx, false, {NULL}},
    {".prototxt", hd_caffe_recognise, hd_caffe_parse, true, {".caffemodel"}},
    {".caffemodel", NULL, hd_caffe_parse, true, {NULL}},
    {".h5 .hdf5 .keras", hd_keras_recognise, hd_keras_parse, true, {NULL}},
    {".json", NULL, hd_keras_parse, true, {".h5", ".weights.h5"}},
    {".net", NULL, hd_net_parse, true, {NULL}},
};

static const format *format_by_extension(const char *path) {
  for (const format *row = formats; row < formats + HD_COUNT(formats); row++)
    if (hd_has_extension(path, row->extensions)) return row;
  return NULL;
}

static const format *find_format(const hd_model_source *source) {
  const format *named = format_by_extension(source->path);
  for (const format *row = formats; !named && row < formats + HD_COUNT(formats); row++)
    if (row->recognise && row->recognise(source->bytes, source->size)) return row;
  return named ? named : formats;
}

// The file that has `ending`, in either case, in place of the path's extension; or NULL.
static const char *find_beside(hd_context *cx, const char *path, const char *ending) {
  int stem = (int)(hd_extension_of(path) - path);
  const char *beside = hd_format(cx, "%.*s%s", stem, path, ending);
  if (access(beside, F_OK) == 0) return beside;
  beside = hd_format(cx, "%.*s%s", stem, path, hd_in_capitals(cx, ending));
  return access(beside, F_OK) == 0 ? beside : NULL;
}

const char *hd_default_weights(hd_context *cx, const char *path) {
  const format *row = format_by_extension(path);
  const char *found = NULL;
  for (int at = 0; row && !found && at < HD_COUNT(row->weights_endings); at++)
    if (row->weights_endings[at]) found = find_beside(cx, path, row->weights_endings[at]);
  return found;
}

hd_source_model *hd_source_model_parse(hd_context *cx, hd_model_source *source) {
  hd_subject_push(cx, source->path);
  hd_refuse_failed_download(cx, source->bytes, source->size);
  hd_subject_pop(cx);
  const format *row = find_format(source);
  hd_source_model *model = row->parse(cx, source);
  if (source->weights_path && !row->takes_weights)
    hd_raise(cx, HD_INVALID, "%s holds its own weights, so --weights does not apply", source->path);
  return model;
}
