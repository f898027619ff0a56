// Gives each `weights` of a .net file its numbers. Every number of a file without names must be used.
#include "compiler/base/text.h"
#include "compiler/import/net/network.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

enum { NAMES_LISTED = 12 };

// One file, and the weights that come from it.
typedef struct {
  hd_context *cx;
  hd_weights_file file;
  hd_net_weights **first, **end;
} share;

static long long count_of(const hd_net_weights *weights) {
  return hd_shape_elements(&weights->shape);
}

// "layer 'conv1' (line 4)"
static const char *owner_of(hd_context *cx, const hd_net_weights *weights) {
  return hd_format(cx, "layer '%s' (line %d)", weights->layer, weights->where.line);
}

// ---- A run of numbers ----

static _Noreturn void refuse_count(const share *s, const hd_net_weights *weights, long long left) {
  long long found = s->file.tensors.items[0].shape.dims[0], wanted = 0;
  for (hd_net_weights **each = s->first; each < s->end; each++) wanted += count_of(*each);
  const char *doubt = s->file.doubt;
  if (s->file.is_raw && found == 2 * wanted) doubt = "the file may be float64, and raw weights are float32";
  if (s->file.is_raw && 2 * found == wanted) doubt = "the file may be float16, and raw weights are float32";
  hd_raise(s->cx, HD_INVALID,
           "%s expects %lld numbers for its %s %s, and finds %lld; in all, %lld are expected and the file "
           "has %lld%s%s",
           owner_of(s->cx, weights), count_of(weights), weights->role, hd_shape_text(s->cx, &weights->shape),
           left, wanted, found, doubt ? "; " : "", doubt ? doubt : "");
}

static void refuse_raw_nan(const share *s, const hd_net_weights *weights) {
  for (int64_t at = 0; at < count_of(weights); at++)
    if (isnan(hd_scalar_read(HD_F32, weights->stored.data, at).real))
      hd_raise(s->cx, HD_INVALID,
               "%s finds NaN as number %lld of its %s; raw weights are little-endian float32",
               owner_of(s->cx, weights), (long long)at + 1, weights->role);
}

static void share_numbers(const share *s) {
  const hd_stored_tensor *all = s->file.tensors.items;
  long long left = all->shape.dims[0];
  const char *next = all->data;
  for (hd_net_weights **each = s->first; each < s->end; each++) {
    hd_net_weights *weights = *each;
    if (each + 1 == s->end ? left != count_of(weights) : left < count_of(weights))
      refuse_count(s, weights, left);
    weights->stored = (hd_stored_tensor){NULL, all->type, weights->shape, next};
    if (count_of(weights)) next += hd_stored_size(s->cx, &weights->stored);
    left -= count_of(weights);
  }
  for (hd_net_weights **each = s->first; s->file.is_raw && each < s->end; each++) refuse_raw_nan(s, *each);
}

// ---- Tensors with shapes ----

// A flat tensor may take any shape. Another must have the stated one, which catches most wrong orders of
// axes.
static void take_tensor(hd_context *cx, hd_net_weights *weights, const hd_stored_tensor *tensor) {
  hd_shape stated = hd_shape_without_ones(&weights->shape), found = hd_shape_without_ones(&tensor->shape);
  long long count = hd_shape_elements(&tensor->shape);
  if (count != count_of(weights) || (found.rank > 1 && !hd_shape_same(&stated, &found)))
    hd_raise(cx, HD_INVALID, "%s expects %lld numbers for its %s %s, and finds %lld in the shape %s%s",
             owner_of(cx, weights), count_of(weights), weights->role, hd_shape_text(cx, &weights->shape),
             count, hd_shape_text(cx, &tensor->shape),
             tensor->name ? hd_format(cx, " in '%s'", tensor->name) : "");
  weights->stored = (hd_stored_tensor){tensor->name, tensor->type, weights->shape, tensor->data};
}

static void share_in_turn(const share *s) {
  int wanted = (int)(s->end - s->first), found = s->file.tensors.count;
  for (int at = 0; at < wanted && at < found; at++)
    take_tensor(s->cx, s->first[at], &s->file.tensors.items[at]);
  if (wanted != found)
    hd_raise(s->cx, HD_INVALID, "%d arrays are expected and the file has %d, so %s %s", wanted, found,
             found < wanted ? "there is none for" : "some are left after",
             owner_of(s->cx, s->first[found < wanted ? found : wanted - 1]));
}

static _Noreturn void refuse_name(const share *s, const hd_net_weights *weights, const char *name) {
  hd_text names = {.cx = s->cx};
  for (int at = 0; at < s->file.tensors.count && at <= NAMES_LISTED; at++)
    hd_text_item(&names, at == NAMES_LISTED ? "..." : s->file.tensors.items[at].name);
  hd_raise(s->cx, HD_INVALID,
           "%s expects a tensor '%s', and the file has %s; name another with weights \"NAME\" [...]",
           owner_of(s->cx, weights), name, names.length ? hd_text_string(&names) : "none");
}

static void share_by_name(const share *s) {
  hd_map tensors = {.by_text = true}, users = {.by_text = true};
  HD_EACH (tensor, s->file.tensors) hd_map_put(s->cx, &tensors, tensor->name, tensor);
  for (hd_net_weights **each = s->first; each < s->end; each++) {
    hd_net_weights *weights = *each;
    const char *name =
        weights->name ? weights->name : hd_format(s->cx, "%s.%s", weights->layer, weights->role);
    const hd_stored_tensor *tensor = hd_map_get(&tensors, name);
    if (!tensor) refuse_name(s, weights, name);
    if (!weights->name && hd_map_get(&users, name))
      hd_raise(s->cx, HD_INVALID,
               "%s would take the tensor '%s' a second time; name the one that is meant with weights "
               "\"NAME\" [...]",
               owner_of(s->cx, weights), name);
    hd_map_put(s->cx, &users, name, weights);
    take_tensor(s->cx, weights, tensor);
  }
}

// ---- Files ----

static void read_share(share s, hd_model_source *source, const char *path) {
  if (s.first == s.end)
    hd_raise(s.cx, HD_INVALID, "no layer of %s takes its weights from %s", source->path, path);
  size_t size;
  const char *bytes = source->read(s.cx, source, path, &size);
  hd_subject_push(s.cx, path);
  s.file = hd_weights_decode(s.cx, path, bytes, size);
  if (s.file.kind == HD_STORED_NUMBERS)
    share_numbers(&s);
  else if (s.file.kind == HD_STORED_BY_NAME ||
           ((*s.first)->name && s.file.tensors.items[0].name && !strncmp((*s.first)->name, "arr_", 4)))
    share_by_name(&s);
  else
    share_in_turn(&s);
  hd_subject_pop(s.cx);
}

static const char *last_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

// A network from elsewhere must not read just any file.
static const char *path_beside(hd_context *cx, const char *net_path, const hd_net_file *file) {
  if (file->path[0] == '/' || strstr(hd_format(cx, "/%s/", file->path), "/../"))
    hd_raise_at(cx, file->where,
                "weights must lie in the network's folder or below it; --weights can name others");
  return hd_format(cx, "%.*s%s", (int)(last_name(net_path) - net_path), net_path, file->path);
}

void hd_net_read_weights(hd_context *cx, hd_net *net, hd_model_source *source) {
  const char *given = source->weights_path;
  if (!net->weights.count) {
    if (given && !net->files.count)
      hd_raise(cx, HD_INVALID, "%s has no weights, so --weights does not apply", source->path);
    return;
  }
  share all = {cx, .first = net->weights.items, .end = net->weights.items + net->weights.count};
  struct stat facts;
  if (given && !(net->files.count && stat(given, &facts) == 0 && S_ISDIR(facts.st_mode))) {
    read_share(all, source, given);
    return;
  }
  net->model.has_random_weights = !net->files.count;
  if (net->files.count && (*all.first)->file < 0)
    hd_raise_at(cx, (*all.first)->where, "these weights come before the first line that names a file");
  share part = {cx, .end = all.first};
  for (int at = 0; at < net->files.count; at++) {
    const hd_net_file *file = &net->files.items[at];
    for (part.first = part.end; part.end < all.end && (*part.end)->file == at;) part.end++;
    read_share(part, source,
               given ? hd_format(cx, "%s/%s", given, last_name(file->path))
                     : path_beside(cx, source->path, file));
  }
}
