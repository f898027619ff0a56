// Keeps a sketch of each stage's loops, which is enough to know what a directive may name and where a
// producer fits.
#include "tests/support/random_schedule.h"

#include "compiler/base/text.h"
#include "compiler/schedule/stage.h"
#include "tests/support/harness.h"

typedef struct {
  const char *name;
  bool is_step;
  bool is_short; // the inner part of a split
  hd_loop_kind kind;
  bool is_partitioned;
} loop;

typedef struct sketch {
  const char *path;
  hd_func_kind kind;
  bool is_result;
  HD_VECTOR(loop) loops; // outermost first
  HD_VECTOR(struct sketch *) consumers;
  HD_VECTOR(struct sketch *) producers;
  // Once scheduled:
  enum { INLINED, UNKNOWN, ROOT, INSIDE } place;
  struct sketch *host;
  int level; // in the host's loops
} sketch;

typedef struct {
  hd_context *cx;
  uint64_t *seed;
  bool is_gpu;
  hd_text text;
  int names;
} writer;

static int pick(writer *w, int lo, int hi) {
  return (int)random_between(w->seed, lo, hi);
}

static bool chance(writer *w, int percent) {
  return pick(w, 0, 99) < percent;
}

static const char *new_name(writer *w, const char *prefix) {
  return hd_format(w->cx, "%s%d", prefix, w->names++);
}

#define SAY(w, s, format, ...) hd_text_line(&(w)->text, "%s." format, (s)->path, __VA_ARGS__)

static void insert(writer *w, sketch *s, int at, loop item) {
  HD_PUSH(w->cx, s->loops, item);
  for (int i = s->loops.count - 1; i > at; i--) s->loops.items[i] = s->loops.items[i - 1];
  s->loops.items[at] = item;
}

static loop take(sketch *s, int at) {
  loop item = s->loops.items[at];
  for (s->loops.count--; at < s->loops.count; at++) s->loops.items[at] = s->loops.items[at + 1];
  return item;
}

// ---- Loops ----

static void reshape_loops(writer *w, sketch *s) {
  for (int changes = pick(w, 0, 5); changes > 0 && s->loops.count; changes--) {
    int at = pick(w, 0, s->loops.count - 1);
    loop *here = &s->loops.items[at];
    if (at + 1 < s->loops.count && here[0].is_step == here[1].is_step && chance(w, 40)) {
      loop inner = take(s, at + 1), fused = {new_name(w, "f"), .is_step = inner.is_step};
      SAY(w, s, "fuse(%s, %s, %s)", inner.name, here->name, fused.name);
      *here = fused;
    } else {
      loop outer = {new_name(w, "o"), .is_step = here->is_step},
           inner = {new_name(w, "i"), here->is_step, .is_short = true};
      SAY(w, s, "split(%s, %s, %s, %d)", here->name, outer.name, inner.name,
          chance(w, 50) ? 4 : pick(w, 1, 5));
      if (chance(w, 30)) SAY(w, s, "balance(%s, %d, %d)", outer.name, pick(w, 1, 3), pick(w, 1, 2));
      *here = outer;
      insert(w, s, at + 1, inner);
    }
  }
}

static void say_order(writer *w, const sketch *s, const char *directive, bool with_steps) {
  hd_text names = {.cx = w->cx};
  for (int i = s->loops.count - 1; i >= 0; i--)
    if (with_steps || !s->loops.items[i].is_step) hd_text_item(&names, s->loops.items[i].name);
  if (names.length) SAY(w, s, "%s(%s)", directive, names.chars);
}

static void shuffle_loops(writer *w, sketch *s) {
  for (int moves = pick(w, 0, 3); moves > 0 && s->loops.count; moves--) {
    int from = pick(w, 0, s->loops.count - 1);
    if (s->kind == HD_FUNC_ORDERED && s->loops.items[from].is_step) continue;
    loop moved = take(s, from);
    insert(w, s, pick(w, 0, s->loops.count), moved);
  }
}

static bool is_under(const sketch *s, hd_loop_kind kind) {
  for (; s->place == INSIDE; s = s->host)
    for (int i = 0; i <= s->level; i++)
      if (s->host->loops.items[i].kind == kind) return true;
  return false;
}

static void mark_loops(writer *w, sketch *s, bool may_have_threads) {
  static const char *const directives[] = {[HD_UNROLLED] = "unroll",
                                           [HD_VECTORIZED] = "vectorize",
                                           [HD_PARALLEL] = "parallel",
                                           [HD_GPU_BLOCK] = "gpu_blocks",
                                           [HD_GPU_THREAD] = "gpu_threads"};
  bool is_outermost = s->place == ROOT, may_vectorize = !is_under(s, HD_VECTORIZED);
  int threads = may_have_threads ? 3 : 0, unrolled = is_under(s, HD_UNROLLED) ? 0 : 2;
  HD_EACH (each, s->loops) {
    is_outermost &= !each->is_step && chance(w, 70);
    if (is_outermost)
      each->kind = w->is_gpu ? HD_GPU_BLOCK : HD_PARALLEL;
    else if (each->is_short && !each->is_step && chance(w, 60) && threads-- > 0)
      each->kind = HD_GPU_THREAD;
    else if (each->is_short && !each->is_step && may_vectorize && chance(w, 50))
      each->kind = HD_VECTORIZED;
    else if (each->is_short && chance(w, 40) && unrolled-- > 0)
      each->kind = HD_UNROLLED;
    else
      each->is_partitioned = chance(w, 8);
    may_vectorize &= each->kind != HD_VECTORIZED;
    if (each->kind != HD_SERIAL) SAY(w, s, "%s(%s)", directives[each->kind], each->name);
    if (each->is_partitioned || (is_outermost && chance(w, 15))) SAY(w, s, "partition(%s)", each->name);
  }
}

// ---- Placement ----

// The one stage with loops that reads `s`, through inlined ones; or NULL.
static sketch *reader_of(const sketch *s) {
  sketch *found = NULL;
  HD_EACH (consumer, s->consumers) {
    sketch *reader = (*consumer)->place == INLINED ? reader_of(*consumer) : *consumer;
    if (!reader || (found && found != reader)) return NULL;
    found = reader;
  }
  return found;
}

static bool place_inside(writer *w, sketch *s) {
  sketch *host = reader_of(s);
  if (!host || host->place == UNKNOWN) return false;
  int deepest = host->loops.count - 1;
  for (int i = deepest; i >= 0; i--)
    if (host->kind == HD_FUNC_ORDERED && host->loops.items[i].is_step) deepest = i - 1;
  for (; host->place == INSIDE && (deepest < 0 || chance(w, 25)); host = host->host) deepest = host->level;
  if (deepest < 0) return false;
  s->place = INSIDE;
  s->host = host;
  s->level = pick(w, 0, deepest);
  SAY(w, s, "compute_at(%s, %s)", host->path, host->loops.items[s->level].name);
  return true;
}

static bool stores_further_out(writer *w, const sketch *s) {
  int level = s->level;
  while (level > 0 && s->host->loops.items[level].kind <= HD_UNROLLED && (level == s->level || chance(w, 30)))
    level--;
  if (level == s->level) return false;
  SAY(w, s, "store_at(%s, %s)", s->host->path, s->host->loops.items[level].name);
  return true;
}

static void schedule_stage(writer *w, sketch *s);

static sketch *add_sketch(writer *w, const char *path, hd_func_kind kind, sketch *consumer) {
  sketch *s = HD_NEW(w->cx, sketch);
  *s = (sketch){.path = path, .kind = kind};
  if (consumer) HD_PUSH(w->cx, s->consumers, consumer);
  return s;
}

// Moves all steps but one to a new reduction, whose holder is returned with that reduction as its one
// producer.
static sketch *factor_reduction(writer *w, sketch *s, sketch before) {
  int kept = s->loops.count - 1 - pick(w, 0, 1);
  if (kept < 0 || !s->loops.items[kept].is_step || !s->loops.items[kept].is_short) return NULL;
  sketch *holder = add_sketch(w, new_name(w, "part"), HD_FUNC_PURE, s);
  sketch *inner = add_sketch(w, hd_format(w->cx, "%s.acc", holder->path), HD_FUNC_REDUCE, holder);
  loop step = take(s, kept), axis = {step.name, .is_short = true};
  SAY(w, s, "rfactor(%s, %s)", step.name, holder->path);
  HD_PUSH(w->cx, before.loops, axis);
  HD_EACH (each, before.loops) {
    if (each->is_step) continue;
    HD_PUSH(w->cx, holder->loops, *each);
    HD_PUSH(w->cx, inner->loops, *each);
  }
  for (int i = 0; i < s->loops.count; i++)
    if (s->loops.items[i].is_step) HD_PUSH(w->cx, inner->loops, take(s, i--));
  HD_PUSH(w->cx, s->loops, step);
  HD_PUSH(w->cx, holder->producers, inner);
  HD_EACH (producer, s->producers)
    HD_EACH (consumer, (*producer)->consumers)
      if (*consumer == s) *consumer = inner;
  return holder;
}

// Returns whether the stage's loops are settled.
static bool share_stage(writer *w, sketch *s, bool is_stored_outside) {
  if (chance(w, 40)) return false;
  say_order(w, s, "reorder", true);
  SAY(w, s, "cooperative(%d)", chance(w, 50) ? 4 : pick(w, 1, 3));
  const loop *at = &s->host->loops.items[s->level];
  if (s->kind == HD_FUNC_PURE && at->kind == HD_SERIAL && !at->is_partitioned && !is_stored_outside &&
      chance(w, 60))
    SAY(w, s, "pipeline(%d)", 2 + s->level % 4);
  s->place = UNKNOWN;
  return true;
}

static void schedule_loops(writer *w, sketch *s) {
  sketch before = *s;
  before.loops.items = HD_COPY(w->cx, loop, s->loops.items, s->loops.count);
  before.loops.capacity = s->loops.count;
  reshape_loops(w, s);
  sketch *holder = s->kind == HD_FUNC_REDUCE && chance(w, 50) ? factor_reduction(w, s, before) : NULL;
  if (!s->is_result && s->place != UNKNOWN && chance(w, 25)) {
    shuffle_loops(w, s);
    say_order(w, s, "reorder_storage", false);
    if (s->loops.count && !s->loops.items[0].is_step)
      SAY(w, s, "pad_storage(%s, %d)", s->loops.items[0].name, pick(w, 0, 4));
  }
  shuffle_loops(w, s);
  bool is_stored_outside = s->place == INSIDE && chance(w, 40) && stores_further_out(w, s);
  bool is_shared = w->is_gpu && s->place == INSIDE && !is_under(s, HD_VECTORIZED) && chance(w, 60);
  if (!is_shared || !share_stage(w, s, is_stored_outside)) {
    say_order(w, s, "reorder", true);
    mark_loops(w, s, is_shared || (w->is_gpu && s->place == ROOT));
  }
  if (!holder) return;
  schedule_stage(w, holder);
  schedule_stage(w, holder->producers.items[0]);
}

static void schedule_stage(writer *w, sketch *s) {
  bool holds_reduction = false;
  HD_EACH (producer, s->producers) holds_reduction |= (*producer)->kind == HD_FUNC_REDUCE;
  bool maps_values = s->kind == HD_FUNC_PURE && !holds_reduction;
  s->place = maps_values && !s->is_result ? INLINED : UNKNOWN;
  if (chance(w, s->place == INLINED ? 45 : 12)) return;
  if (!s->is_result && s->kind == HD_FUNC_PURE && chance(w, 8)) {
    SAY(w, s, "%s", "compute_inline()");
    s->place = INLINED;
    return;
  }
  if (s->is_result || chance(w, 15) || !place_inside(w, s)) {
    s->place = ROOT;
    if (!s->is_result && (maps_values || s->kind != HD_FUNC_PURE || chance(w, 50)))
      SAY(w, s, "%s", "compute_root()");
  }
  schedule_loops(w, s);
}

// ---- From an instance ----

static void add_loops(writer *w, sketch *s, const hd_func *func, bool is_step) {
  const hd_domain *domain = is_step ? &func->steps : &func->axes;
  for (int group = 0, axis = 0; group < domain->group_count; group++)
    for (int member = 0, free = 0; member < domain->groups[group].count; member++, axis++)
      if (is_step || hd_axis_is_free(func, axis))
        HD_PUSH(w->cx, s->loops,
                (loop){hd_format(w->cx, "%s[%d]", domain->groups[group].name, free++), .is_step = is_step});
}

static void add_sketches(writer *w, const hd_instance *instance, const char *prefix, hd_map *sketches) {
  HD_EACH (stage, instance->stages) {
    sketch *s = add_sketch(w, hd_format(w->cx, "%s%s", prefix, stage->name), stage->func->kind, NULL);
    add_loops(w, s, stage->func, false);
    add_loops(w, s, stage->func, true);
    hd_map_put(w->cx, sketches, stage->func, s);
  }
  HD_EACH (child, instance->children)
    add_sketches(w, *child, hd_format(w->cx, "%s%s.", prefix, (*child)->name), sketches);
}

const char *random_directives(hd_context *cx, uint64_t *seed, const hd_instance *instance, bool is_gpu) {
  writer w = {cx, seed, is_gpu, .text = {.cx = cx, .indent = 1}};
  hd_map sketches = {0};
  hd_funcs order = {0};
  add_sketches(&w, instance, "", &sketches);
  hd_func_order(cx, instance->outputs.items[0].func, &(hd_map){0}, &order);
  HD_EACH (func, order) {
    sketch *consumer = hd_map_get(&sketches, *func);
    hd_exprs calls = hd_func_calls(cx, *func);
    HD_EACH (call, calls) {
      sketch *producer = hd_map_get(&sketches, (*call)->func);
      if (!producer || !consumer) continue;
      HD_PUSH(cx, producer->consumers, consumer);
      HD_PUSH(cx, consumer->producers, producer);
    }
  }
  for (int i = order.count - 1; i >= 0; i--) {
    sketch *s = hd_map_get(&sketches, order.items[i]);
    if (!s) continue;
    s->is_result = i == order.count - 1;
    schedule_stage(&w, s);
  }
  return hd_text_string(&w.text);
}
