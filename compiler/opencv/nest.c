#include "compiler/opencv/nest.h"

#include <string.h>

#include "compiler/base/ascii.h"
#include "runtime/system.h"

enum { MAX_LOOPS = 64, MAX_FACTOR = 1 << 30 };

// One directive being followed.
typedef struct {
  hd_context *cx;
  hd_cv_nest *nest;
  const hd_yaml *directive, *params;
  hd_cv_mark mark;
} site;

// ---- Loops ----

static int find_loop(hd_context *cx, const hd_cv_nest *nest, const char *name, hd_location where) {
  hd_text known = {.cx = cx};
  for (int i = 0; i < nest->loops.count; i++) {
    const char *theirs = nest->loops.items[i].theirs;
    if (theirs && strcmp(theirs, name) == 0) return i;
    if (theirs) hd_text_item(&known, theirs);
  }
  hd_raise_at(cx, where, "%s has no variable '%s' here; it has %s", nest->name, name, hd_text_string(&known));
}

static hd_cv_loop take_out(hd_cv_nest *nest, int at) {
  hd_cv_loop loop = nest->loops.items[at];
  nest->loops.count--;
  memmove(&nest->loops.items[at], &nest->loops.items[at + 1], (size_t)(nest->loops.count - at) * sizeof loop);
  return loop;
}

static void put_in(hd_context *cx, hd_cv_nest *nest, int at, hd_cv_loop loop) {
  HD_PUSH(cx, nest->loops, loop);
  memmove(&nest->loops.items[at + 1], &nest->loops.items[at],
          (size_t)(nest->loops.count - 1 - at) * sizeof loop);
  nest->loops.items[at] = loop;
}

static bool is_taken(const hd_cv_nest *nest, const char *ours) {
  static const char *const keywords[] = {"and", "or", "not", "outside"};
  for (int i = 0; i < HD_COUNT(keywords); i++)
    if (strcmp(keywords[i], ours) == 0) return true;
  HD_EACH (loop, nest->loops)
    if (loop->ours && strcmp(loop->ours, ours) == 0) return true;
  return false;
}

// It keeps their name where that is one of our identifiers, and free.
static const char *add_loop(const site *s, int at, const char *theirs, bool exists, hd_cv_mark mark) {
  hd_context *cx = s->cx;
  if (s->nest->loops.count == MAX_LOOPS)
    hd_raise_at(cx, s->directive->where, "%s has more than %d loops", s->nest->name, MAX_LOOPS);
  HD_EACH (loop, s->nest->loops)
    if (loop->theirs && strcmp(loop->theirs, theirs) == 0)
      hd_raise_at(cx, s->directive->where, "%s has a variable '%s' already", s->nest->name, theirs);
  const char *ours = hd_format(cx, "%s%s", hd_is_lower(*theirs) ? "" : "v", hd_as_identifier(cx, theirs));
  while (is_taken(s->nest, ours)) ours = hd_format(cx, "%s_", ours);
  put_in(cx, s->nest, at, (hd_cv_loop){theirs, exists ? ours : NULL, mark});
  return ours;
}

// ---- Arguments ----

// A name alone is a list of one.
static const hd_yaml *as_list(hd_context *cx, const hd_yaml *node, const char *example) {
  hd_yaml *list = HD_COPY(cx, hd_yaml, node, 1);
  if (node->kind == HD_YAML_SCALAR) HD_PUSH(cx, list->items, HD_COPY(cx, hd_yaml, node, 1));
  HD_EACH (item, list->items)
    if (node->kind == HD_YAML_MAP || !*(*item)->text)
      hd_raise_at(cx, (*item)->where, "%s takes variables, as in %s", node->key, example);
  return list;
}

static void need_map(const site *s, const char *example) {
  if (s->directive->kind != HD_YAML_MAP || !s->directive->items.count)
    hd_raise_at(s->cx, s->directive->where, "%s takes a map, as in %s", s->directive->key, example);
}

static int factor_of(const site *s, const hd_yaml *item) {
  const hd_yaml *param = hd_yaml_find(s->params, item->text), *value = param ? param : item;
  int factor;
  if (!hd_parse_integer(value->text, 1, MAX_FACTOR, &factor))
    hd_raise_at(s->cx, value->where,
                "the factor '%s' is neither a positive integer nor among the params of %s", value->text,
                s->nest->name);
  return factor;
}

// ---- Directives ----

// Gives the place of the inner loop.
static int split_one(const site *s, const hd_yaml *item, const char *outer_suffix, const char *inner_suffix) {
  int factor = factor_of(s, item), at = find_loop(s->cx, s->nest, item->key, item->where);
  hd_cv_loop whole = take_out(s->nest, at);
  const char *outer =
      add_loop(s, at, hd_format(s->cx, "%s%s", item->key, outer_suffix), whole.ours, whole.mark);
  const char *inner =
      add_loop(s, at, hd_format(s->cx, "%s%s", item->key, inner_suffix), whole.ours, whole.mark);
  if (whole.ours) hd_text_add(&s->nest->calls, ".split(%s, %s, %s, %d)", whole.ours, outer, inner, factor);
  return at;
}

static void split(const site *s) {
  need_map(s, "{ x: 4 }");
  HD_EACH (item, s->directive->items) split_one(s, *item, "o", "i");
}

static void vectorize(const site *s) {
  need_map(s, "{ x: 4 }");
  HD_EACH (item, s->directive->items) {
    int inner = split_one(s, *item, "", "v");
    s->nest->loops.items[inner].mark = HD_CV_VECTORIZE;
  }
}

static void reorder(const site *s) {
  const hd_yaml *list = as_list(s->cx, s->directive, "[x, c, y]");
  bool moves[MAX_LOOPS] = {false};
  HD_VECTOR(hd_cv_loop) listed = {0};
  HD_EACH (item, list->items) {
    int at = find_loop(s->cx, s->nest, (*item)->text, (*item)->where);
    if (moves[at]) hd_raise_at(s->cx, (*item)->where, "'%s' is listed twice", (*item)->text);
    moves[at] = true;
    HD_PUSH(s->cx, listed, s->nest->loops.items[at]);
  }
  int at = 0;
  HD_EACH (loop, listed) {
    while (!moves[at]) at++;
    s->nest->loops.items[at++] = *loop;
  }
}

// OpenCV fuses the first two, and then each of the others inside the result.
static void fuse(const site *s) {
  const char *example = "{ src: [x, y], dst: block }";
  const hd_yaml *src = hd_yaml_find(s->directive, "src"), *dst = hd_yaml_find(s->directive, "dst");
  if (src) src = as_list(s->cx, src, example);
  if (dst) dst = as_list(s->cx, dst, example);
  if (!src || !dst || src->items.count < 2 || dst->items.count != 1)
    hd_raise_at(s->cx, s->directive->where, "fuse takes two or more variables and a name, as in %s", example);
  hd_text members = {.cx = s->cx};
  int place = 0, count = src->items.count;
  hd_cv_mark mark = HD_CV_SERIAL;
  for (int i = 0; i < count; i++) {
    const hd_yaml *item = src->items.items[i + 2 < count ? count - 1 - i : i + 2 - count];
    int at = find_loop(s->cx, s->nest, item->text, item->where);
    hd_cv_loop loop = take_out(s->nest, at);
    if (loop.ours) hd_text_item(&members, loop.ours);
    if (!i) mark = loop.mark;
    place = !i ? at : place - (at < place);
  }
  const char *fused = add_loop(s, place, dst->items.items[0]->text, members.length, mark);
  if (members.length) hd_text_add(&s->nest->calls, ".fuse(%s, %s)", members.chars, fused);
}

static void mark(const site *s) {
  const hd_yaml *list = as_list(s->cx, s->directive, "[yo, co]");
  HD_EACH (item, list->items)
    s->nest->loops.items[find_loop(s->cx, s->nest, (*item)->text, (*item)->where)].mark = s->mark;
}

static void compute_at(const site *s) {
  need_map(s, "{ relu1: yi }");
  s->nest->compute_at = s->directive->items.items[0];
  s->nest->is_root = false;
}

static void store_at(const site *s) {
  need_map(s, "{ relu1: yo }");
  s->nest->store_at = s->directive->items.items[0];
}

static void compute_root(const site *s) {
  const char *text = s->directive->text;
  if (strcmp(text, "0") == 0 || strcmp(text, "false") == 0) return;
  if (strcmp(text, "1") != 0 && strcmp(text, "true") != 0)
    hd_raise_at(s->cx, s->directive->where, "compute_root takes 1 or 0");
  s->nest->is_root = true;
  s->nest->compute_at = NULL;
}

static const struct directive {
  const char *name;
  void (*follow)(const site *);
  hd_cv_mark mark;
  bool is_for_loops;
} directives[] = {
    {"split", split, HD_CV_SERIAL, true},
    {"reorder", reorder, HD_CV_SERIAL, true},
    {"fuse", fuse, HD_CV_SERIAL, true},
    {"unroll", mark, HD_CV_UNROLL, true},
    {"vectorize", vectorize, HD_CV_VECTORIZE, true},
    {"parallel", mark, HD_CV_PARALLEL, true},
    {"gpu_blocks", mark, HD_CV_GPU_BLOCKS, true},
    {"gpu_threads", mark, HD_CV_GPU_THREADS, true},
    {"store_at", store_at, HD_CV_SERIAL, false},
    {"compute_at", compute_at, HD_CV_SERIAL, false},
    {"compute_root", compute_root, HD_CV_SERIAL, false},
};

static void follow(hd_context *cx, hd_cv_nest *nest, const hd_yaml *directive, const hd_yaml *params) {
  hd_text names = {.cx = cx};
  for (const struct directive *d = directives; d < directives + HD_COUNT(directives); d++) {
    if (strcmp(d->name, directive->key) != 0) continue;
    nest->has_loop_directives |= d->is_for_loops;
    d->follow(&(site){cx, nest, directive, params, d->mark});
    return;
  }
  for (int i = 0; i < HD_COUNT(directives); i++) hd_text_item(&names, directives[i].name);
  hd_raise_at(cx, directive->where, "OpenCV has no directive '%s'; it has %s", directive->key, names.chars);
}

// x and y are the last axes, n the first and c the second; a vector has c alone.
static void add_axes(hd_context *cx, hd_cv_nest *nest, const hd_domain *axes) {
  int rank = axes->count;
  const char *names[] = {"x", "y", "c", "n"};
  int places[] = {rank > 2 ? rank - 1 : -1, rank > 3 ? rank - 2 : -1, rank > 1 ? 1 : rank - 1,
                  rank > 1 ? 0 : -1};
  for (int i = 0; i < HD_COUNT(names); i++)
    HD_PUSH(cx, nest->loops,
            (hd_cv_loop){names[i], places[i] < 0 ? NULL : axes->vars[places[i]]->name, HD_CV_SERIAL});
  for (int axis = 2; axis < rank - 2; axis++)
    put_in(cx, nest, 2, (hd_cv_loop){NULL, axes->vars[axis]->name, HD_CV_SERIAL});
}

hd_cv_nest hd_cv_nest_read(hd_context *cx, const hd_yaml *function, const hd_yaml *patterns,
                           const hd_domain *axes) {
  hd_cv_nest nest = {.name = function->key, .calls = {.cx = cx}};
  if (axes->count > MAX_LOOPS / 2) hd_raise_at(cx, function->where, "%s has too many axes", nest.name);
  add_axes(cx, &nest, axes);
  const hd_yaml *pattern = hd_yaml_find(function, "pattern"), *params = hd_yaml_find(function, "params");
  const hd_yaml *body = pattern ? hd_yaml_find(patterns, pattern->text) : function;
  if (!body) hd_raise_at(cx, pattern->where, "'patterns' has no pattern '%s'", pattern->text);
  if (body->kind != HD_YAML_MAP) hd_raise_at(cx, body->where, "expected the directives of %s", body->key);
  HD_EACH (directive, body->items)
    if (*directive != params) follow(cx, &nest, *directive, params);
  HD_EACH (item, function->items)
    if (pattern && *item != pattern && *item != params)
      hd_raise_at(cx, (*item)->where, "%s has a pattern, so OpenCV would not apply this", nest.name);
  return nest;
}

// ---- Writing ----

bool hd_cv_nest_has(const hd_cv_nest *nest, hd_cv_mark wanted) {
  HD_EACH (loop, nest->loops)
    if (loop->mark == wanted) return true;
  return false;
}

static bool is_task(hd_cv_mark kind) {
  return kind == HD_CV_PARALLEL || kind == HD_CV_GPU_BLOCKS;
}

static void settle_marks(hd_cv_nest *nest) {
  bool is_for_gpu = hd_cv_nest_has(nest, HD_CV_GPU_BLOCKS) || hd_cv_nest_has(nest, HD_CV_GPU_THREADS);
  bool has_vector = false;
  int outermost = -1; // of the tasks and threads
  for (int i = 0; i < nest->loops.count; i++) {
    hd_cv_loop *loop = &nest->loops.items[i];
    if (is_task(loop->mark) && is_for_gpu) loop->mark = HD_CV_GPU_BLOCKS;
    if (is_task(loop->mark) || loop->mark == HD_CV_GPU_THREADS) outermost = i;
    if (loop->mark != HD_CV_VECTORIZE || !loop->ours) continue;
    if (has_vector) loop->mark = HD_CV_UNROLL;
    has_vector = true;
  }
  // Halide would start the tasks again for each of these iterations, such as the samples of a batch.
  for (int i = outermost + 1; outermost >= 0 && i < nest->loops.count; i++)
    if (nest->loops.items[i].mark == HD_CV_SERIAL)
      nest->loops.items[i].mark = is_for_gpu ? HD_CV_GPU_BLOCKS : HD_CV_PARALLEL;
}

static int depth_of(hd_cv_mark kind) {
  return kind == HD_CV_VECTORIZE ? 3 : kind == HD_CV_GPU_THREADS ? 1 : is_task(kind) ? 0 : 2;
}

static const char *directive_for(hd_cv_mark kind) {
  int i = 0;
  while (directives[i].mark != kind) i++;
  return directives[i].name;
}

void hd_cv_nest_finish(hd_context *cx, hd_cv_nest *nest) {
  if (!nest->has_loop_directives) return;
  settle_marks(nest);
  for (int i = 1; i < nest->loops.count; i++) {
    int at = i;
    while (at > 0 && depth_of(nest->loops.items[at - 1].mark) < depth_of(nest->loops.items[i].mark)) at--;
    put_in(cx, nest, at, take_out(nest, i));
  }
  hd_text order = {.cx = cx}, marks = {.cx = cx};
  HD_EACH (loop, nest->loops) {
    if (!loop->ours) continue;
    hd_text_item(&order, loop->ours);
    if (loop->mark != HD_CV_SERIAL) hd_text_add(&marks, ".%s(%s)", directive_for(loop->mark), loop->ours);
  }
  if (order.length)
    hd_text_add(&nest->calls, "%s.reorder(%s)%s", nest->calls.length ? "\n     " : "", order.chars,
                hd_text_string(&marks));
}

const hd_cv_loop *hd_cv_nest_level(hd_context *cx, const hd_cv_nest *nest, const hd_yaml *placement) {
  const hd_cv_loop *named = &nest->loops.items[find_loop(cx, nest, placement->text, placement->where)];
  // A stage lies inside all of the tasks' loops, and likewise inside all of the threads'.
  bool is_shared = depth_of(named->mark) < 2;
  HD_EACH (loop, nest->loops)
    if (loop->ours && loop->mark != HD_CV_VECTORIZE &&
        (loop >= named || (is_shared && loop->mark == named->mark)))
      return loop;
  return NULL;
}
