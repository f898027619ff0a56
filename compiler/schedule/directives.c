#include "compiler/schedule/directives.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/ir/intrinsics.h"

enum {
  MAX_PIPELINE_DEPTH = 16,
  MAX_RESIDENT = 16,
  MAX_COPIES = 1024,
  MAX_PADDING = 1 << 20,
  MAX_PARTS = 1 << 20,
  ANY = 1000
};

// One directive being applied.
typedef struct {
  hd_context *cx;
  hd_kernel *kernel;
  const hd_rule_scope *scope;
  hd_stage *stage;
  const hd_syntax *call;
  hd_location where;
  bool may_fall_back; // the call ended in `otherwise = ...`, which `call` now lacks
} site;

// ---- Arguments ----

static int64_t number(const site *s, int at) {
  return hd_rule_integer(s->cx, &s->scope->values, s->call->items[at]);
}

static int64_t number_between(const site *s, int at, int64_t lo, int64_t hi) {
  int64_t value = number(s, at);
  if (value < lo || value > hi)
    hd_raise_at(s->cx, s->call->items[at]->where, "this must be from %lld to %lld, and is %lld",
                (long long)lo, (long long)hi, (long long)value);
  return value;
}

static const char *word(const site *s, int at) {
  const hd_syntax *argument = s->call->items[at];
  if (argument->kind != HD_SYNTAX_NAME) hd_raise_at(s->cx, argument->where, "expected a name");
  return argument->text;
}

static hd_stage *stage_at(const site *s, int at) {
  return hd_resolve_stage(s->cx, s->kernel, s->scope, s->call->items[at]);
}

static int slice_end(const site *s, const hd_syntax *end, int count, int otherwise) {
  int64_t at = end ? hd_rule_integer(s->cx, &s->scope->values, end) : otherwise;
  if (at < 0) at += count;
  return at < 0 ? 0 : at > count ? count : (int)at;
}

// NAME, NAME[member] or NAME[first:end]. Only a whole group keeps its name.
static hd_loop_name loops_in(const site *s, const hd_stage *stage, const hd_syntax *syntax) {
  bool is_part = syntax->kind == HD_SYNTAX_INDEX && syntax->count == 2;
  const hd_syntax *name = is_part ? syntax->items[0] : syntax;
  if (name->kind != HD_SYNTAX_NAME)
    hd_raise_at(s->cx, syntax->where, "expected a loop of %s; %s", stage->path, hd_list_loops(s->cx, stage));
  const hd_loop_name *group = hd_find_loops(stage, name->text);
  if (!group)
    hd_raise_at(s->cx, syntax->where, "%s has no loop '%s'; %s", stage->path, name->text,
                hd_list_loops(s->cx, stage));
  if (!is_part) return *group;

  const hd_syntax *pick = syntax->items[1];
  int count = group->loops.count, first, end;
  if (pick->kind == HD_SYNTAX_SLICE) {
    first = slice_end(s, pick->items[0], count, 0);
    end = slice_end(s, pick->items[1], count, count);
  } else {
    int64_t member = hd_rule_integer(s->cx, &s->scope->values, pick);
    if (member < -count || member >= count)
      hd_raise_at(s->cx, pick->where, "group '%s' of %s has %d loops", name->text, stage->path, count);
    first = (int)(member < 0 ? member + count : member);
    end = first + 1;
  }
  hd_loop_name part = {.is_step = group->is_step};
  for (int i = first; i < end; i++) HD_PUSH(s->cx, part.loops, group->loops.items[i]);
  return part;
}

// Arguments [first, end), which are innermost first, as one list that is outermost first.
static hd_loop_name loops_between(const site *s, int first, int end) {
  hd_loop_name all = {0};
  for (int at = end - 1; at >= first; at--) {
    hd_loop_name some = loops_in(s, s->stage, s->call->items[at]);
    HD_EACH (loop, some.loops) HD_PUSH(s->cx, all.loops, *loop);
    all.is_step = some.is_step;
  }
  return all;
}

// The argument as one loop: a group is fused first, and keeps its name.
static hd_loop *one_loop(const site *s, int at) {
  hd_loop_name group = loops_in(s, s->stage, s->call->items[at]);
  if (group.loops.count == 1) return group.loops.items[0];
  return hd_fuse(s->cx, s->stage, group, group.name ? group.name : "fused", s->where);
}

// The innermost loop that the argument names in `stage`.
static hd_loop *level_in(const site *s, hd_stage *stage, int at) {
  hd_loop_name group = loops_in(s, stage, s->call->items[at]);
  if (!group.loops.count) return hd_fuse(s->cx, stage, group, group.name ? group.name : "fused", s->where);
  hd_loop *innermost = group.loops.items[0];
  HD_EACH (loop, group.loops)
    if (hd_loop_depth(s->cx, *loop, s->where) > hd_loop_depth(s->cx, innermost, s->where)) innermost = *loop;
  return innermost;
}

static void need_gpu(const site *s, bool wanted) {
  if ((s->kernel->target->api != HD_CPU) == wanted) return;
  hd_raise_at(s->cx, s->where,
              wanted ? "%s is for cuda and opencl; on the cpu, use parallel"
                     : "%s is for the cpu; here, use gpu_blocks",
              s->call->text);
}

// ---- Loops ----

static hd_relation *split_at(const site *s, int loop, int outer, int inner, int factor) {
  return hd_split(s->cx, one_loop(s, loop), word(s, outer), word(s, inner), number(s, factor), s->where);
}

static void split(const site *s) {
  split_at(s, 0, 1, 2, 3);
}

static void balance(const site *s) {
  hd_loop *loop = one_loop(s, 0);
  hd_relation *split = loop->origin;
  if (!split || !split->factor || split->to.items[0] != loop)
    hd_raise_at(s->cx, s->where, "balance takes the outer part of a split, and '%s' is none", loop->name);
  split->parts = number_between(s, 1, 1, MAX_PARTS);
  split->grain = s->call->count > 2 ? number_between(s, 2, 1, MAX_PARTS) : 1;
}

static void fuse(const site *s) {
  int last = s->call->count - 1;
  hd_fuse(s->cx, s->stage, loops_between(s, 0, last), word(s, last), s->where);
}

static void reorder(const site *s) {
  hd_reorder(s->cx, s->stage, loops_between(s, 0, s->call->count).loops, s->where);
  s->stage->has_loop_schedule = true;
}

// The loops that a tiling makes, outermost first. Its arguments are N loops, N outer names, N inner names and
// N factors.
static hd_loops tile_loops(const site *s) {
  int count = s->call->count / 4;
  if (s->call->count % 4)
    hd_raise_at(s->cx, s->where, "%s takes four arguments for each loop", s->call->text);
  hd_loops tiled = {HD_ARRAY(s->cx, hd_loop *, 2 * count), 2 * count, 2 * count};
  hd_loop **whole = HD_ARRAY(s->cx, hd_loop *, count);
  for (int i = 0; i < count; i++) whole[i] = one_loop(s, i);
  for (int i = 0; i < count; i++) {
    hd_relation *parts = hd_split(s->cx, whole[i], word(s, count + i), word(s, 2 * count + i),
                                  number(s, 3 * count + i), s->where);
    tiled.items[count - 1 - i] = parts->to.items[0];
    tiled.items[2 * count - 1 - i] = parts->to.items[1];
  }
  hd_reorder(s->cx, s->stage, tiled, s->where);
  s->stage->has_loop_schedule = true;
  return tiled;
}

static void tile(const site *s) {
  tile_loops(s);
}

static void gpu_tile(const site *s) {
  need_gpu(s, true);
  hd_loops tiled = tile_loops(s);
  for (int i = 0; i < tiled.count; i++)
    hd_mark(s->cx, tiled.items[i], 2 * i < tiled.count ? HD_GPU_BLOCK : HD_GPU_THREAD, s->where);
}

// With a factor, the loop is split first, and its outer part keeps the name.
static void mark_one(const site *s, hd_loop_kind kind) {
  hd_loop *loop = one_loop(s, 0);
  if (s->call->count == 2) {
    const hd_syntax *named = s->call->items[0];
    const char *outer = named->kind == HD_SYNTAX_NAME ? named->text : loop->name;
    const char *inner = hd_format(s->cx, "%s_%s", outer, kind == HD_VECTORIZED ? "lane" : "part");
    loop = hd_split(s->cx, loop, outer, inner, number(s, 1), s->where)->to.items[kind != HD_PARALLEL];
  }
  hd_mark(s->cx, loop, kind, s->where);
}

static void unroll(const site *s) {
  mark_one(s, HD_UNROLLED);
}

static void vectorize(const site *s) {
  mark_one(s, HD_VECTORIZED);
}

static void parallel(const site *s) {
  need_gpu(s, false);
  mark_one(s, HD_PARALLEL);
}

static void gpu_blocks(const site *s) {
  need_gpu(s, true);
  for (int at = 0; at < s->call->count; at++) hd_mark(s->cx, one_loop(s, at), HD_GPU_BLOCK, s->where);
}

static void gpu_threads(const site *s) {
  need_gpu(s, true);
  for (int at = 0; at < s->call->count; at++) hd_mark(s->cx, one_loop(s, at), HD_GPU_THREAD, s->where);
}

static void gpu_resident(const site *s) {
  need_gpu(s, true);
  s->stage->resident = (int)number_between(s, 0, 1, MAX_RESIDENT);
}

static void gpu_overlap(const site *s) {
  need_gpu(s, true);
  s->stage->overlaps = true;
}

static void cooperative(const site *s) {
  need_gpu(s, true);
  hd_make_cooperative(s->cx, s->stage, s->call->count ? number(s, 0) : 1, s->where);
}

static void partition(const site *s) {
  hd_loops loops = loops_between(s, 0, s->call->count).loops;
  HD_EACH (loop, loops) {
    hd_loop_depth(s->cx, *loop, s->where);
    (*loop)->is_partitioned = true;
    (*loop)->where = s->where;
  }
  s->stage->has_loop_schedule = true;
}

static void prefetch(const site *s) {
  need_gpu(s, false);
  hd_prefetch wish = {stage_at(s, 0), level_in(s, s->stage, 1), number_between(s, 2, 0, MAX_PADDING),
                      s->where};
  HD_PUSH(s->cx, s->stage->prefetches, wish);
  s->stage->has_loop_schedule = true;
}

static void tensorize(const site *s) {
  hd_loop *loop = one_loop(s, 0);
  loop->intrinsic = hd_intrinsic_find(s->cx, word(s, 1), s->kernel->target, s->call->items[1]->where);
  for (int depth = hd_loop_depth(s->cx, loop, s->where); depth < s->stage->nest.count; depth++)
    if (loop->intrinsic->scope != HD_LANE || s->stage->nest.items[depth]->kind != HD_VECTORIZED)
      hd_mark(s->cx, s->stage->nest.items[depth], HD_UNROLLED, s->where);
}

// ---- Placement ----

static void place(const site *s, hd_placement placement) {
  if (s->stage->is_output && placement != HD_ROOT)
    hd_raise_at(s->cx, s->where, "%s is the kernel's result, which is computed at the root", s->stage->path);
  s->stage->placement = placement;
  s->stage->where = s->where;
}

static void compute_root(const site *s) {
  place(s, HD_ROOT);
}

static void compute_inline(const site *s) {
  if (s->stage->func->kind == HD_FUNC_ORDERED)
    hd_raise_at(s->cx, s->where, "%s has ordered updates, and cannot be inlined", s->stage->path);
  place(s, HD_INLINE);
}

static hd_loop *level(const site *s) {
  hd_stage *consumer = stage_at(s, 0);
  if (consumer == s->stage)
    hd_raise_at(s->cx, s->where, "%s cannot be placed in its own loops", consumer->path);
  consumer->has_loop_schedule = true;
  return level_in(s, consumer, 1);
}

static void compute_at(const site *s) {
  s->stage->compute_at = level(s);
  place(s, HD_INSIDE);
}

static void store_at(const site *s) {
  s->stage->store_at = level(s);
  s->stage->where = s->where;
}

static void store_in(const site *s) {
  const char *space = word(s, 0), *other = s->kernel->target->api == HD_CPU ? "heap" : "shared";
  bool is_register = strcmp(space, "register") == 0;
  if (!is_register && strcmp(space, other) != 0)
    hd_raise_at(s->cx, s->call->items[0]->where, "this device stores stages in register or %s, not in '%s'",
                other, space);
  s->stage->has_space = true;
  s->stage->space = is_register ? HD_PRIVATE : s->kernel->target->api == HD_CPU ? HD_SCRATCH : HD_SHARED;
  s->stage->where = s->where;
}

static void distribute(const site *s) {
  need_gpu(s, true);
  if (s->call->count) hd_add_copies(s->cx, s->stage, number_between(s, 0, 1, MAX_COPIES), s->where);
  s->stage->is_distributed = true;
  s->stage->must_distribute = s->may_fall_back ? (hd_location){0} : s->where;
  s->stage->where = s->where;
}

static void pipeline(const site *s) {
  need_gpu(s, true);
  s->stage->is_streamed = strcmp(s->call->text, "stream") == 0;
  bool must_stream = s->stage->is_streamed && !s->may_fall_back;
  s->stage->pipeline_depth = (int)number_between(s, 0, must_stream ? 2 : 1, MAX_PIPELINE_DEPTH);
  s->stage->must_stream = must_stream ? s->where : (hd_location){0};
  s->stage->where = s->where;
}

// ---- Storage ----

static void reorder_storage(const site *s) {
  s->stage->storage_order = loops_between(s, 0, s->call->count).loops;
  s->stage->where = s->where;
}

static void swizzle(const site *s) {
  need_gpu(s, true);
  s->stage->is_swizzled = true;
  s->stage->where = s->where;
}

static void add_storage_option(const site *s, hd_storage_option option) {
  hd_loop_name group = loops_in(s, s->stage, s->call->items[0]);
  option.loop = group.loops.count == 1 ? group.loops.items[0] : one_loop(s, 0);
  option.where = s->where;
  HD_PUSH(s->cx, s->stage->storage_options, option);
}

static void pad_storage(const site *s) {
  add_storage_option(s, (hd_storage_option){.padding = number_between(s, 1, 0, MAX_PADDING)});
}

static void align_storage(const site *s) {
  add_storage_option(s, (hd_storage_option){.multiple = number_between(s, 1, 1, MAX_PADDING)});
}

static void fold_storage(const site *s) {
  add_storage_option(s, (hd_storage_option){.fold = number_between(s, 1, 1, MAX_PADDING)});
}

// ---- New stages ----

static void add_stage(const site *s, const hd_stage *stage) {
  HD_PUSH(s->cx, s->scope->instance->stages, (hd_named_stage){stage->path, stage->func});
}

static void copy(const site *s) {
  add_stage(s, hd_stage_copy(s->cx, s->kernel, s->stage, word(s, 0), strcmp(s->call->text, "widen") == 0,
                             s->where));
}

static void rfactor(const site *s) {
  add_stage(s, hd_rfactor(s->cx, s->kernel, s->stage, loops_between(s, 0, 1), word(s, 1), s->where));
}

static const struct directive {
  const char *name, *usage;
  int least, most; // arguments
  void (*apply)(const site *);
  const char *fallback; // what `otherwise` can name
} directives[] = {
    {"split", "LOOP, OUTER, INNER, FACTOR", 4, 4, .apply = split},
    {"fuse", "INNER, ..., OUTER, FUSED", 2, ANY, .apply = fuse},
    {"reorder", "INNERMOST, ..., OUTERMOST", 1, ANY, .apply = reorder},
    {"tile", "X, Y, XO, YO, XI, YI, X_FACTOR, Y_FACTOR", 4, ANY, .apply = tile},
    {"unroll", "LOOP [, FACTOR]", 1, 2, .apply = unroll},
    {"vectorize", "LOOP [, FACTOR]", 1, 2, .apply = vectorize},
    {"parallel", "LOOP [, FACTOR]", 1, 2, .apply = parallel},
    {"partition", "LOOP, ...", 1, ANY, .apply = partition},
    {"balance", "OUTER, PARTS [, GRAIN]", 2, 3, .apply = balance},
    {"prefetch", "STAGE, LOOP, DISTANCE", 3, 3, .apply = prefetch},
    {"gpu_blocks", "LOOP, ...", 1, ANY, .apply = gpu_blocks},
    {"gpu_threads", "LOOP, ...", 1, ANY, .apply = gpu_threads},
    {"gpu_tile", "X, Y, XO, YO, XI, YI, X_FACTOR, Y_FACTOR", 4, ANY, .apply = gpu_tile},
    {"gpu_resident", "BLOCKS", 1, 1, .apply = gpu_resident},
    {"gpu_overlap", "", 0, 0, .apply = gpu_overlap},
    {"cooperative", "[WIDTH]", 0, 1, .apply = cooperative},
    {"tensorize", "LOOP, INTRINSIC", 2, 2, .apply = tensorize},
    {"compute_inline", "", 0, 0, .apply = compute_inline},
    {"compute_root", "", 0, 0, .apply = compute_root},
    {"compute_at", "STAGE, LOOP", 2, 2, .apply = compute_at},
    {"store_at", "STAGE, LOOP", 2, 2, .apply = store_at},
    {"store_in", "register | shared | heap", 1, 1, .apply = store_in},
    {"distribute", "[COPIES] [, otherwise = shared]", 0, 1, distribute, "shared"},
    {"pipeline", "DEPTH", 1, 1, .apply = pipeline},
    {"stream", "DEPTH [, otherwise = pipeline]", 1, 1, pipeline, "pipeline"},
    {"reorder_storage", "INNERMOST, ..., OUTERMOST", 1, ANY, .apply = reorder_storage},
    {"pad_storage", "LOOP, ELEMENTS", 2, 2, .apply = pad_storage},
    {"align_storage", "LOOP, MULTIPLE", 2, 2, .apply = align_storage},
    {"fold_storage", "LOOP, EXTENT", 2, 2, .apply = fold_storage},
    {"swizzle", "", 0, 0, .apply = swizzle},
    {"copy", "NAME", 1, 1, .apply = copy},
    {"widen", "NAME", 1, 1, .apply = copy},
    {"rfactor", "STEP, NAME", 2, 2, .apply = rfactor},
};

static bool asks_for_fallback(const struct directive *directive, const hd_syntax *call) {
  const hd_syntax *last = call->count ? call->items[call->count - 1] : NULL;
  return directive->fallback && last && last->kind == HD_SYNTAX_KEYWORD &&
         strcmp(last->text, "otherwise") == 0;
}

static const struct directive *find(hd_context *cx, const hd_syntax *call) {
  hd_text names = {.cx = cx};
  for (const struct directive *each = directives; each < directives + HD_COUNT(directives); each++) {
    if (strcmp(each->name, call->text) != 0) continue;
    int count = call->count - asks_for_fallback(each, call);
    if (count < each->least || count > each->most)
      hd_raise_at(cx, call->where, "%s was given %d arguments; it takes (%s)", each->name, count,
                  each->usage);
    const hd_syntax *fallback = count < call->count ? call->items[count]->items[0] : NULL;
    if (fallback && (fallback->kind != HD_SYNTAX_NAME || strcmp(fallback->text, each->fallback) != 0))
      hd_raise_at(cx, fallback->where, "%s can fall back only to %s", each->name, each->fallback);
    return each;
  }
  for (int i = 0; i < HD_COUNT(directives); i++) hd_text_item(&names, directives[i].name);
  hd_raise_at(cx, call->where, "unknown directive '%s'; there are %s", call->text, names.chars);
}

void hd_directive_check(hd_context *cx, const hd_syntax *call) {
  find(cx, call);
}

void hd_directive_apply(hd_context *cx, hd_kernel *kernel, const hd_rule_scope *scope, hd_stage *stage,
                        const hd_syntax *call) {
  if (stage->where.source == stage->func->where.source) stage->where = call->where;
  const struct directive *directive = find(cx, call);
  bool may_fall_back = asks_for_fallback(directive, call);
  hd_syntax rest = *call;
  rest.count -= may_fall_back;
  directive->apply(&(site){cx, kernel, scope, stage, &rest, call->where, may_fall_back});
}
