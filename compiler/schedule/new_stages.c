// The directives that add stages to a kernel: copy and rfactor.
#include "compiler/schedule/loop_values.h"

static hd_func *reader_of(hd_context *cx, hd_func *func, const char *name) {
  hd_func *reader = hd_func_create(cx, HD_FUNC_PURE, name, func->type, hd_domain_renew(cx, &func->axes));
  reader->body = hd_call(cx, func, reader->axes.vars);
  reader->tuple = func->tuple;
  reader->where = func->where;
  return reader;
}

static hd_expr redirect(hd_context *cx, hd_expr e, void *pair) {
  hd_func **funcs = pair;
  return e->kind == HD_CALL && e->func == funcs[0] ? hd_call(cx, funcs[1], e->args) : e;
}

// Arithmetic reads a 16-bit value through a cast, which the wide copy has made already.
static hd_expr redirect_widened(hd_context *cx, hd_expr e, void *pair) {
  hd_func **funcs = pair;
  if (e->kind == HD_CALL && e->func == funcs[0]) return hd_cast(cx, e->type, hd_call(cx, funcs[1], e->args));
  hd_expr inner = e->kind == HD_CAST && e->args[0]->kind == HD_CAST ? e->args[0]->args[0] : e;
  return e->type == HD_F32 && inner->kind == HD_CALL && inner->func == funcs[1] ? inner : e;
}

hd_stage *hd_stage_copy(hd_context *cx, hd_kernel *kernel, hd_stage *stage, const char *name, bool widens,
                        hd_location where) {
  hd_func *pair[] = {stage->func, reader_of(cx, stage->func, name)};
  hd_rewriter rewriter = {.rule = redirect, .state = pair};
  if (widens && !stage->func->tuple && hd_is_half(stage->func->type)) {
    pair[1]->body = hd_cast(cx, pair[1]->type = HD_F32, pair[1]->body);
    rewriter.rule = redirect_widened;
  }
  HD_EACH (other, kernel->stages)
    if (*other != stage) hd_rewrite_func(cx, &rewriter, (*other)->func);
  hd_stage *copy = hd_stage_create(cx, kernel, pair[1], name);
  copy->where = where;
  return copy;
}

static bool holds(hd_loops loops, const hd_loop *loop) {
  HD_EACH (each, loops)
    if (*each == loop) return true;
  return false;
}

// A domain with a new variable for each loop, each in a group of its own.
static hd_domain domain_of(hd_context *cx, const hd_loop_values *known, hd_loops loops) {
  hd_domain domain = {loops.count, HD_ARRAY(cx, hd_expr, loops.count), HD_ARRAY(cx, int64_t, loops.count),
                      loops.count, HD_ARRAY(cx, hd_group, loops.count)};
  for (int i = 0; i < loops.count; i++) {
    domain.extents[i] = hd_extent_of(known, loops.items[i]);
    domain.vars[i] = hd_var(cx, loops.items[i]->name, hd_size_of_loop(known, loops.items[i]));
    domain.groups[i] = (hd_group){loops.items[i]->name, 1};
  }
  return domain;
}

static hd_domain join(hd_context *cx, const hd_domain *a, const hd_domain *b) {
  hd_domain both = {.count = a->count + b->count, .group_count = a->group_count + b->group_count};
  both.vars = HD_ARRAY(cx, hd_expr, both.count);
  both.extents = HD_ARRAY(cx, int64_t, both.count);
  both.groups = HD_ARRAY(cx, hd_group, both.group_count);
  for (int i = 0; i < both.count; i++) {
    both.vars[i] = i < a->count ? a->vars[i] : b->vars[i - a->count];
    both.extents[i] = i < a->count ? a->extents[i] : b->extents[i - a->count];
  }
  for (int i = 0; i < both.group_count; i++)
    both.groups[i] = i < a->group_count ? a->groups[i] : b->groups[i - a->group_count];
  return both;
}

static void drop_steps(hd_loops *loops) {
  int count = 0;
  HD_EACH (loop, *loops)
    if (!(*loop)->is_step) loops->items[count++] = *loop;
  loops->count = count;
}

// Makes `steps` the loops that the stage's reduction starts from, with no history.
static void restart_steps(hd_context *cx, hd_stage *stage, hd_loops steps) {
  int count = 0;
  HD_EACH (relation, stage->relations)
    if (!(*relation)->to.items[0]->is_step) stage->relations.items[count++] = *relation;
  stage->relations.count = count;
  drop_steps(&stage->roots);
  drop_steps(&stage->nest);
  for (int i = 0; i < steps.count; i++) {
    hd_loop *step = steps.items[i];
    step->stage = stage;
    step->axis = i;
    step->origin = NULL;
    HD_PUSH(cx, stage->roots, step);
    HD_PUSH(cx, stage->nest, step);
  }
}

// The reduction of `stage` over `moved`, with `kept` as further axes.
static hd_func *partial_reduction(hd_context *cx, const hd_stage *stage, hd_loops kept, hd_loops moved,
                                  const char *name) {
  const hd_func *func = stage->func;
  hd_loop_values known = hd_whole_extents(cx, stage);
  hd_domain extra = domain_of(cx, &known, kept), axes = hd_domain_renew(cx, &func->axes);
  hd_func *partial = hd_func_create(cx, HD_FUNC_REDUCE, name, func->type, join(cx, &extra, &axes));
  partial->steps = domain_of(cx, &known, moved);
  partial->combiner = func->combiner;
  partial->tuple = func->tuple;
  partial->parts = (func->parts ? func->parts : 1) * hd_domain_points(&extra);
  partial->where = func->where;

  for (int i = 0; i < kept.count; i++) hd_set_value(cx, &known, kept.items[i], extra.vars[i]);
  for (int i = 0; i < moved.count; i++) hd_set_value(cx, &known, moved.items[i], partial->steps.vars[i]);
  hd_expr guard = hd_recover_values(cx, &known), *steps = HD_ARRAY(cx, hd_expr, func->steps.count);
  HD_EACH (root, stage->roots)
    if ((*root)->is_step) steps[(*root)->axis] = hd_value_of(&known, *root);
  hd_rewriter renamings[] = {hd_substitution(cx, func->steps.vars, steps, func->steps.count),
                             hd_substitution(cx, func->axes.vars, axes.vars, axes.count)};
  partial->body = func->body;
  partial->is_present = func->is_present;
  for (int i = 0; i < HD_COUNT(renamings); i++) hd_rewrite_func(cx, &renamings[i], partial);
  partial->body = hd_select(cx, guard, partial->body, hd_identity_of(cx, func));
  return partial;
}

hd_stage *hd_rfactor(hd_context *cx, hd_kernel *kernel, hd_stage *stage, hd_loop_name kept, const char *name,
                     hd_location where) {
  hd_func *func = stage->func;
  if (func->kind != HD_FUNC_REDUCE)
    hd_raise_at(cx, where, "rfactor needs a reduction, and %s is none", stage->path);
  HD_EACH (loop, kept.loops) {
    hd_loop_depth(cx, *loop, where);
    if (!(*loop)->is_step)
      hd_raise_at(cx, where, "rfactor takes a step of the reduction, and '%s' is an axis", (*loop)->name);
  }
  hd_loops moved = {0};
  HD_EACH (loop, stage->nest)
    if ((*loop)->is_step && !holds(kept.loops, *loop)) HD_PUSH(cx, moved, *loop);

  hd_func *partial = partial_reduction(cx, stage, kept.loops, moved, "acc");
  hd_stage *inner = hd_stage_create(cx, kernel, partial, hd_format(cx, "%s.acc", name));
  hd_stage *holder = hd_stage_create(cx, kernel, reader_of(cx, partial, name), name);
  inner->where = holder->where = where;

  hd_loop_values known = hd_whole_extents(cx, stage);
  func->steps = domain_of(cx, &known, kept.loops);
  func->body = hd_call(cx, holder->func, join(cx, &func->steps, &func->axes).vars);
  func->is_present = NULL;
  restart_steps(cx, stage, kept.loops);
  restart_steps(cx, inner, moved);

  // The loops that moved keep their names, in their new stage alone.
  int count = 0;
  HD_EACH (named, stage->names) {
    bool has_moved = false;
    HD_EACH (loop, named->loops) has_moved |= holds(moved, *loop);
    if (has_moved || (named->is_step && !named->loops.count)) HD_PUSH(cx, inner->names, *named);
    if (!has_moved) stage->names.items[count++] = *named;
  }
  stage->names.count = count;
  return holder;
}
