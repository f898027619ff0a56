#include "compiler/schedule/stage.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/ir/sizes.h"

enum { MAX_FACTOR = 1 << 30 };

// ---- Memory ----

hd_memory *hd_memory_create(hd_context *cx, hd_dtype type, int64_t elements, hd_func *contents) {
  if (elements > INT64_C(1) << 48) hd_raise(cx, HD_OUT_OF_MEMORY, "a tensor has more than 2^48 elements");
  hd_memory *memory = HD_NEW(cx, hd_memory);
  *memory = (hd_memory){type,
                        elements,
                        HD_PLAN_ALIGNMENT,
                        {contents ? HD_REGION_WEIGHTS : HD_REGION_ARENA, 0, 0},
                        .contents = contents};
  return memory;
}

hd_slot *hd_slot_create(hd_context *cx, hd_memory *memory, const int64_t *extents, const int *order,
                        int rank) {
  hd_slot *slot = HD_NEW(cx, hd_slot);
  *slot = (hd_slot){memory, .strides = HD_ARRAY(cx, int64_t, rank)};
  int64_t stride = memory->elements > 0;
  for (int place = rank - 1; place >= 0; place--) {
    int axis = order ? order[place] : place;
    slot->strides[axis] = stride;
    stride *= extents[axis];
  }
  return slot;
}

void hd_slot_tighten(hd_context *cx, hd_slot *slot, const int64_t *sizes, const int *order, int rank) {
  slot->live_strides = HD_ARRAY(cx, int64_t, rank);
  int64_t stride = 1;
  for (int place = rank - 1; place >= 0; place--) {
    int axis = order ? order[place] : place;
    slot->live_strides[axis] = stride;
    stride = hd_size_apply(cx, HD_MUL, stride, sizes[axis]);
  }
}

static hd_expr distance_along(hd_context *cx, const hd_slot *slot, int axis, hd_expr index) {
  int64_t stride = (slot->live_strides ? slot->live_strides : slot->strides)[axis];
  return hd_binary(cx, HD_MUL, index, hd_size_expr(cx, stride));
}

hd_slot *hd_slot_from(hd_context *cx, const hd_slot *whole, int axis, int64_t start) {
  hd_slot *part = HD_COPY(cx, hd_slot, whole, 1);
  hd_expr distance = distance_along(cx, whole, axis, hd_size_expr(cx, start));
  if (distance->kind == HD_CONST)
    part->offset += distance->integer;
  else
    part->live_offset = part->live_offset ? hd_add(cx, part->live_offset, distance) : distance;
  return part;
}

hd_expr hd_slot_index(hd_context *cx, const hd_slot *slot, const hd_expr *indices, int rank) {
  HD_ASSERT(cx, !slot->live_strides && !slot->live_offset);
  return hd_sum(cx, indices, slot->strides, rank, slot->offset);
}

hd_slot *hd_kernel_slot(hd_context *cx, hd_kernel *kernel, hd_func *func) {
  hd_slot *slot = hd_map_get(&kernel->slot_of, func);
  if (!slot) slot = hd_map_get(kernel->weights, func);
  if (slot) return slot;
  HD_ASSERT(cx, func->kind != HD_FUNC_INPUT);
  hd_memory *memory = hd_memory_create(cx, func->type, hd_domain_points(&func->axes), func);
  slot = hd_slot_create(cx, memory, func->axes.extents, NULL, func->axes.count);
  hd_map_put(cx, kernel->weights, func, slot);
  return slot;
}

// ---- Stages ----

void hd_rewrite_func(hd_context *cx, hd_rewriter *rewriter, hd_func *func) {
  func->body = hd_rewrite(cx, rewriter, func->body);
  if (func->condition) func->condition = hd_rewrite(cx, rewriter, func->condition);
  if (func->is_present) func->is_present = hd_rewrite(cx, rewriter, func->is_present);
  HD_EACH (assignment, func->assignments) {
    for (int axis = 0; axis < func->axes.count; axis++)
      assignment->at[axis] = hd_rewrite(cx, rewriter, assignment->at[axis]);
    assignment->value = hd_rewrite(cx, rewriter, assignment->value);
  }
}

bool hd_axis_is_free(const hd_func *func, int axis) {
  HD_EACH (assignment, func->assignments)
    if (assignment->at[axis] != func->axes.vars[axis]) return false;
  return true;
}

hd_stage *hd_stage_reduction(hd_context *cx, const hd_kernel *kernel, const hd_stage *stage) {
  hd_stage *found = NULL;
  hd_exprs calls = hd_func_calls(cx, stage->func);
  HD_EACH (call, calls) {
    hd_stage *callee = hd_map_get(&kernel->stage_of, (*call)->func);
    if (!callee || callee->func->kind != HD_FUNC_REDUCE) continue;
    if (found) return NULL;
    found = callee;
  }
  return stage->func->kind == HD_FUNC_PURE ? found : NULL;
}

static void name_alone(hd_context *cx, hd_loop *loop) {
  hd_loops alone = {0};
  HD_PUSH(cx, alone, loop);
  hd_name_loops(cx, loop->stage, loop->name, alone, loop->is_step);
}

static hd_loop *new_loop(hd_context *cx, hd_stage *stage, const char *name, bool is_step,
                         hd_relation *origin) {
  hd_loop *loop = HD_NEW(cx, hd_loop);
  *loop = (hd_loop){.name = name, .stage = stage, .is_step = is_step, .axis = -1, .origin = origin};
  name_alone(cx, loop);
  HD_PUSH(cx, origin->to, loop);
  return loop;
}

static void add_roots(hd_context *cx, hd_stage *stage, const hd_domain *domain, bool is_step) {
  hd_loops *members = HD_ARRAY(cx, hd_loops, domain->group_count);
  for (int group = 0, axis = 0; group < domain->group_count; group++) {
    for (int end = axis + domain->groups[group].count; axis < end; axis++) {
      hd_loop *loop = HD_NEW(cx, hd_loop);
      *loop = (hd_loop){.name = domain->vars[axis]->name, .stage = stage, .is_step = is_step, .axis = axis};
      HD_PUSH(cx, stage->roots, loop);
      if (!is_step && !hd_axis_is_free(stage->func, axis)) continue;
      name_alone(cx, loop);
      HD_PUSH(cx, stage->nest, loop);
      HD_PUSH(cx, members[group], loop);
    }
  }
  // Last, so that a group's name hides a member's.
  for (int group = 0; group < domain->group_count; group++)
    if (domain->groups[group].name)
      hd_name_loops(cx, stage, domain->groups[group].name, members[group], is_step);
}

hd_stage *hd_stage_create(hd_context *cx, hd_kernel *kernel, hd_func *func, const char *path) {
  hd_stage *stage = HD_NEW(cx, hd_stage);
  *stage = (hd_stage){.func = func,
                      .path = path,
                      .where = func->where,
                      .is_constant = !hd_func_needs_run(func),
                      .result = stage};
  hd_exprs calls = hd_func_calls(cx, func);
  HD_EACH (call, calls) {
    const hd_stage *producer = hd_map_get(&kernel->stage_of, (*call)->func);
    stage->is_constant &= producer ? producer->is_constant : (*call)->func->kind != HD_FUNC_INPUT;
  }
  add_roots(cx, stage, &func->axes, false);
  add_roots(cx, stage, &func->steps, true);
  hd_map_put(cx, &kernel->stage_of, func, stage);
  HD_PUSH(cx, kernel->stages, stage);
  return stage;
}

// ---- Loops ----

void hd_name_loops(hd_context *cx, hd_stage *stage, const char *name, hd_loops loops, bool is_step) {
  HD_PUSH(cx, stage->names, (hd_loop_name){name, loops, is_step});
}

const hd_loop_name *hd_find_loops(const hd_stage *stage, const char *name) {
  for (int i = stage->names.count - 1; i >= 0; i--)
    if (strcmp(stage->names.items[i].name, name) == 0) return &stage->names.items[i];
  return NULL;
}

static bool is_whole_group(const hd_stage *stage, const hd_loop_name *group) {
  HD_EACH (member, group->loops)
    if ((*member)->fate || (*member)->stage != stage) return false;
  return hd_find_loops(stage, group->name) == group &&
         (group->loops.count != 1 || strcmp(group->name, group->loops.items[0]->name) != 0);
}

const char *hd_list_loops(hd_context *cx, const hd_stage *stage) {
  hd_text loops = {.cx = cx}, groups = {.cx = cx};
  for (int depth = stage->nest.count - 1; depth >= 0; depth--)
    hd_text_item(&loops, stage->nest.items[depth]->name);
  HD_EACH (group, stage->names)
    if (is_whole_group(stage, group)) hd_text_item(&groups, group->name);
  return hd_format(cx, "its loops are, innermost first: %s%s%s", loops.length ? loops.chars : "none",
                   groups.length ? "; its groups: " : "", hd_text_string(&groups));
}

int hd_loop_depth(hd_context *cx, const hd_loop *loop, hd_location where) {
  const hd_stage *stage = loop->stage;
  for (int depth = 0; depth < stage->nest.count; depth++)
    if (stage->nest.items[depth] == loop) return depth;
  hd_raise_at(cx, where, "loop '%s' of %s has been %s; %s", loop->name, stage->path,
              loop->fate && loop->fate->factor ? "split" : "fused", hd_list_loops(cx, stage));
}

static void insert(hd_context *cx, hd_loops *loops, int at, hd_loop *loop) {
  HD_PUSH(cx, *loops, loop);
  for (int i = loops->count - 1; i > at; i--) loops->items[i] = loops->items[i - 1];
  loops->items[at] = loop;
}

// Takes `loop` out of its nest for `relation`, and returns where it was.
static int consume(hd_context *cx, hd_loop *loop, hd_relation *relation, hd_location where) {
  hd_loops *nest = &loop->stage->nest;
  int depth = hd_loop_depth(cx, loop, where);
  if (loop->kind != HD_SERIAL || loop->is_partitioned)
    hd_raise_at(cx, where,
                "loop '%s' of %s has been marked at line %d; split and fuse loops before marking them",
                loop->name, loop->stage->path, loop->where.line);
  nest->count--;
  for (int i = depth; i < nest->count; i++) nest->items[i] = nest->items[i + 1];
  loop->fate = relation;
  HD_PUSH(cx, relation->from, loop);
  return depth;
}

hd_loop *hd_fuse(hd_context *cx, hd_stage *stage, hd_loop_name members, const char *name, hd_location where) {
  hd_relation *fusion = HD_NEW(cx, hd_relation);
  bool is_step = members.loops.count ? members.loops.items[0]->is_step : members.is_step;
  int depth = is_step ? stage->nest.count : 0;
  fusion->is_coordinate = !is_step;
  HD_EACH (member, members.loops) {
    if ((*member)->is_step != is_step)
      hd_raise_at(cx, where, "an axis of %s cannot be fused with a step of its reduction", stage->path);
    fusion->is_coordinate &= !(*member)->origin || (*member)->origin->is_coordinate;
    depth = consume(cx, *member, fusion, where);
  }
  HD_PUSH(cx, stage->relations, fusion);
  insert(cx, &stage->nest, depth, new_loop(cx, stage, name, is_step, fusion));
  return fusion->to.items[0];
}

hd_relation *hd_split(hd_context *cx, hd_loop *loop, const char *outer, const char *inner, int64_t factor,
                      hd_location where) {
  if (factor < 1 || factor > MAX_FACTOR)
    hd_raise_at(cx, where, "a split's factor must be from 1 to %d, and this one is %lld", MAX_FACTOR,
                (long long)factor);
  if (strcmp(outer, inner) == 0) hd_raise_at(cx, where, "both parts of a split are named '%s'", outer);
  hd_stage *stage = loop->stage;
  hd_relation *split = HD_NEW(cx, hd_relation);
  split->factor = factor;
  int depth = consume(cx, loop, split, where);
  HD_PUSH(cx, stage->relations, split);
  insert(cx, &stage->nest, depth, new_loop(cx, stage, outer, loop->is_step, split));
  insert(cx, &stage->nest, depth + 1, new_loop(cx, stage, inner, loop->is_step, split));
  return split;
}

void hd_reorder(hd_context *cx, hd_stage *stage, hd_loops loops, hd_location where) {
  bool *moves = HD_ARRAY(cx, bool, stage->nest.count);
  HD_EACH (loop, loops) {
    int depth = hd_loop_depth(cx, *loop, where);
    if (moves[depth]) hd_raise_at(cx, where, "loop '%s' is listed twice", (*loop)->name);
    moves[depth] = true;
  }
  for (int depth = 0, next = 0; depth < stage->nest.count; depth++)
    if (moves[depth]) stage->nest.items[depth] = loops.items[next++];
}

void hd_mark(hd_context *cx, hd_loop *loop, hd_loop_kind kind, hd_location where) {
  hd_loop_depth(cx, loop, where);
  if (loop->is_step && kind != HD_UNROLLED)
    hd_raise_at(cx, where, "loop '%s' of %s is a step, and steps run one after another%s", loop->name,
                loop->stage->path,
                loop->stage->func->kind == HD_FUNC_REDUCE ? "; rfactor makes an axis of one" : "");
  if (loop->kind != HD_SERIAL && loop->kind != kind)
    hd_raise_at(cx, where, "loop '%s' of %s was marked otherwise at line %d", loop->name, loop->stage->path,
                loop->where.line);
  loop->kind = kind;
  loop->where = where;
  loop->stage->has_loop_schedule = true;
}

void hd_add_copies(hd_context *cx, hd_stage *stage, int64_t count, hd_location where) {
  hd_loop *point = hd_fuse(cx, stage, (hd_loop_name){0}, "point", where);
  hd_loop *copy = hd_split(cx, point, "point", "copy", count, where)->to.items[1];
  hd_mark(cx, copy, HD_GPU_THREAD, where);
  hd_loop **nest = stage->nest.items;
  int last = stage->nest.count - 1;
  while (nest[last]->kind != HD_GPU_THREAD) last--;
  for (int depth = hd_loop_depth(cx, copy, where); depth < last; depth++) nest[depth] = nest[depth + 1];
  nest[last] = copy;
  stage->copies = copy;
}

void hd_make_cooperative(hd_context *cx, hd_stage *stage, int64_t width, hd_location where) {
  hd_loop_name axes = {0};
  HD_EACH (loop, stage->nest)
    if (!(*loop)->is_step && (*loop)->kind != HD_GPU_BLOCK) HD_PUSH(cx, axes.loops, *loop);
  if (width != 1 && axes.loops.count) {
    hd_loop **last = &axes.loops.items[axes.loops.count - 1];
    hd_relation *split = hd_split(cx, *last, "run", "lane", width, where);
    hd_mark(cx, split->to.items[1], HD_VECTORIZED, where);
    *last = split->to.items[0];
  }
  hd_loop *shared = hd_fuse(cx, stage, axes, "share", where);
  shared->origin->is_coordinate = false;
  hd_mark(cx, shared, HD_COOPERATIVE, where);
}
