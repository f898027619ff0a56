// What all model formats share: looking at a file's name and first bytes, and checking a run's inputs against
// the declarations.
#include "compiler/import/import.h"

#include "compiler/base/text.h"
#include "compiler/import/host.h"
#include "compiler/import/narrow_sizes.h"
#include "compiler/ir/sizes.h"

#include <string.h>
#include <strings.h>

// ---- Files ----

bool hd_has_mark(const char *bytes, size_t size, size_t offset, const char *mark) {
  return size >= offset + strlen(mark) && !strncasecmp(bytes + offset, mark, strlen(mark));
}

void hd_refuse_failed_download(hd_context *cx, const char *bytes, size_t size) {
  if (!size) hd_raise(cx, HD_INVALID, "the file is empty");
  size_t start = hd_has_mark(bytes, size, 0, "\xef\xbb\xbf") ? 3 : 0;
  if (hd_has_mark(bytes, size, start, "version https://git-lfs"))
    hd_raise(cx, HD_INVALID, "this is a Git LFS pointer, not the model itself; fetch it with `git lfs pull`");
  while (start < size && bytes[start] && strchr(" \t\r\n", bytes[start])) start++;
  if (hd_has_mark(bytes, size, start, "<!doctype html") || hd_has_mark(bytes, size, start, "<html"))
    hd_raise(cx, HD_INVALID, "this is a web page, not the model itself; download the raw file");
}

const char *hd_extension_of(const char *path) {
  const char *dot = strrchr(path, '.');
  return dot && !strchr(dot, '/') ? dot : path + strlen(path);
}

bool hd_has_extension(const char *path, const char *extensions) {
  const char *own = hd_extension_of(path);
  for (size_t length = 0; *extensions; extensions += length + (extensions[length] == ' ')) {
    length = strcspn(extensions, " ");
    if (strlen(own) == length && !strncasecmp(own, extensions, length)) return true;
  }
  return false;
}

// ---- Inputs ----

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
           hd_sizes_text(cx, given->shape.dims, given->shape.rank), describe(cx, declared));
}

hd_graph *hd_source_model_specialise(hd_context *cx, const hd_source_model *model, const hd_library *library,
                                     hd_given_input *inputs) {
  hd_refuse_unknown_layers(cx, library, &model->foreign_layers);
  for (int at = 0; at < model->inputs.count; at++) {
    check_input(cx, &model->inputs.items[at], &inputs[at]);
    inputs[at].is_pinned = false;
  }
  int given_sizes = hd_sizes_of(cx)->variables.count;
  hd_graph *graph = model->specialise(cx, model, library, inputs);
  hd_given_input *narrower = hd_narrow_sizes(cx, inputs, model->inputs.count, given_sizes);
  if (narrower) graph = model->specialise(cx, model, library, narrower);
  for (int at = 0; narrower && at < model->inputs.count; at++) inputs[at].is_pinned |= narrower[at].is_pinned;
  hd_graph_hand_over(cx, graph);
  hd_graph_prune(cx, graph);
  return graph;
}
