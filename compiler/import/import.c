// What all model formats share: telling them apart, and checking a run's inputs against the declarations.
#include "compiler/import/import.h"

#include "compiler/base/text.h"
#include "compiler/import/onnx/model.h"

#include <string.h>
#include <strings.h>

// Files that are often passed in place of a model, by the bytes that they hold at an offset.
static const struct {
  size_t offset;
  const char *mark, *what;
} signatures[] = {
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a Keras model"},
    {0, "\x1f\x8b", "compressed with gzip"},
    {0, "\x80\x02", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "GGUF", "a GGUF file"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "in ONNX Runtime's own format"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    {0, "<!doctype html", "a web page"},
    {0, "<html", "a web page"},
    {8, "{\"", "a safetensors file, which holds weights alone"},
};

static bool has_mark(const char *bytes, size_t size, size_t offset, const char *mark) {
  return size >= offset + strlen(mark) && !strncasecmp(bytes + offset, mark, strlen(mark));
}

static bool starts_as_text(const unsigned char *bytes, size_t size) {
  for (size_t at = 0; at < size && at < 256; at++)
    if (bytes[at] < ' ' && bytes[at] != '\n' && bytes[at] != '\r' && bytes[at] != '\t') return false;
  return true;
}

static void refuse_other_formats(hd_context *cx, const char *bytes, size_t size) {
  if (!size) hd_raise(cx, HD_INVALID, "the file is empty");
  if (bytes[0] == '\x08') return; // the field that writers of ONNX put first

  size_t start = has_mark(bytes, size, 0, "\xef\xbb\xbf") ? 3 : 0;
  if (has_mark(bytes, size, start, "version https://git-lfs"))
    hd_raise(cx, HD_INVALID, "this is a Git LFS pointer, not the model itself; fetch it with `git lfs pull`");
  for (int row = 0; row < HD_COUNT(signatures); row++)
    if (has_mark(bytes, size, start + signatures[row].offset, signatures[row].mark))
      hd_raise(cx, HD_UNSUPPORTED, "not an ONNX model: it is %s", signatures[row].what);
  if (starts_as_text((const unsigned char *)bytes, size))
    hd_raise(cx, HD_UNSUPPORTED, "not an ONNX model: it is a text file");
}

hd_source_model *hd_source_model_parse(hd_context *cx, const char *path, const void *bytes, size_t size) {
  hd_subject_push(cx, path ? path : "the model in memory");
  refuse_other_formats(cx, bytes, size);
  hd_source_model *model = hd_onnx_parse(cx, path, (hd_bytes){bytes, size});
  hd_subject_pop(cx);
  return model;
}

// "f32[batch, 3, ?, ?]"
static const char *describe(hd_context *cx, const hd_declaration *declared) {
  if (!declared->has_shape) return hd_format(cx, "%s of any shape", hd_dtype_name(declared->type));
  hd_text axes = {.cx = cx};
  for (int axis = 0; axis < declared->shape.rank; axis++) {
    const char *symbol = declared->symbols[axis] ? declared->symbols[axis] : "?";
    long long extent = declared->shape.dims[axis];
    hd_text_item(&axes, extent < 0 ? symbol : hd_format(cx, "%lld", extent));
  }
  return hd_format(cx, "%s[%s]", hd_dtype_name(declared->type), hd_text_string(&axes));
}

static bool shape_fits(const hd_declaration *declared, const hd_shape *shape) {
  if (declared->has_shape && declared->shape.rank != shape->rank) return false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t allowed = declared->has_shape ? declared->shape.dims[axis] : -1;
    if (shape->dims[axis] < 0 || (allowed >= 0 && allowed != shape->dims[axis])) return false;
  }
  return true;
}

static void check_input(hd_context *cx, const hd_declaration *declared, const hd_given_input *given) {
  if (given->shape.rank < 0 || given->shape.rank > HD_MAX_RANK)
    hd_raise(cx, HD_INVALID, "input '%s' has %d axes; the limit is %d", declared->name, given->shape.rank,
             HD_MAX_RANK);
  bool fits = shape_fits(declared, &given->shape);
  if (fits && given->type == declared->type) return;
  hd_raise(cx, HD_INVALID, "input '%s' has the wrong %s: it is %s%s, and the model takes %s", declared->name,
           fits ? "type" : "shape", hd_dtype_name(given->type),
           hd_format_list(cx, given->shape.dims, given->shape.rank), describe(cx, declared));
}

hd_graph *hd_source_model_specialise(hd_context *cx, const hd_source_model *model, const hd_library *library,
                                     hd_given_input *inputs) {
  for (int at = 0; at < model->inputs.count; at++) {
    check_input(cx, &model->inputs.items[at], &inputs[at]);
    inputs[at].is_pinned = false;
  }
  hd_graph *graph = model->specialise(cx, model, library, inputs);
  hd_graph_prune(cx, graph);
  return graph;
}
