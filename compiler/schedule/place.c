#include "compiler/schedule/place.h"

#include "compiler/ir/invert.h"

enum { MAX_INLINED_STEPS = 1024 };

bool hd_stage_is_packed(const hd_stage *stage) {
  return stage->placement == HD_ROOT && stage->is_constant && !stage->result->is_output &&
         !stage->result->func->tuple;
}

static hd_stage *stage_of(const hd_kernel *kernel, hd_expr call) {
  return hd_map_get(&kernel->stage_of, call->func);
}

// Keeps the stages that the outputs need, producers first. Packed stages need none at run time.
static void visit_stage(hd_context *cx, hd_kernel *kernel, hd_stage *stage, hd_map *computed_by,
                        hd_map *seen) {
  hd_stage *other = hd_map_get(computed_by, stage);
  if (other) stage = other;
  if (hd_map_get(seen, stage)) return;
  hd_map_put(cx, seen, stage, stage);
  hd_exprs calls = hd_stage_is_packed(stage) ? (hd_exprs){0} : hd_func_calls(cx, stage->func);
  HD_EACH (call, calls)
    if (stage_of(kernel, *call)) visit_stage(cx, kernel, stage_of(kernel, *call), computed_by, seen);
  HD_PUSH(cx, kernel->stages, stage);
}

static void sort_stages(hd_context *cx, hd_kernel *kernel) {
  hd_stages all = kernel->stages;
  hd_map seen = {0}, computed_by = {0};
  kernel->stages = (hd_stages){0};
  HD_EACH (stage, all) hd_map_put(cx, &computed_by, (*stage)->result, *stage);
  HD_EACH (stage, all)
    if ((*stage)->result->is_output) visit_stage(cx, kernel, *stage, &computed_by, &seen);
}

// The one stage that reads `stage`, or NULL if there are several.
static hd_stage *only_consumer(hd_context *cx, const hd_kernel *kernel, const hd_stage *stage,
                               int *out_calls) {
  hd_stage *found = NULL;
  *out_calls = 0;
  HD_EACH (other, kernel->stages) {
    hd_exprs calls = hd_func_calls(cx, (*other)->func);
    HD_EACH (call, calls) {
      if ((*call)->func != stage->func) continue;
      if (found && found != *other) return NULL;
      found = *other;
      ++*out_calls;
    }
  }
  return found;
}

// ---- Inlining ----

static hd_expr expand_reduction(hd_context *cx, const hd_stage *stage) {
  const hd_func *func = stage->func;
  int64_t count = hd_domain_points(&func->steps);
  if (count > MAX_INLINED_STEPS)
    hd_raise_at(cx, stage->where, "%s has %lld steps, and at most %d can be inlined", stage->path,
                (long long)count, MAX_INLINED_STEPS);
  hd_expr total = hd_identity_of(cx, func), *at = HD_ARRAY(cx, hd_expr, func->steps.count);
  for (int64_t step = 0; step < count; step++) {
    hd_unravel(cx, hd_index(cx, step), func->steps.extents, func->steps.count, at);
    hd_expr term = hd_substitute(cx, hd_reduction_term(cx, func), func->steps.vars, at, func->steps.count);
    total = hd_select(cx, hd_within_domain(cx, &func->steps, at), hd_combine(cx, func, total, term), total);
  }
  return total;
}

static hd_expr inline_call(hd_context *cx, hd_expr e, void *kernel) {
  const hd_stage *callee = e->kind == HD_CALL ? stage_of(kernel, e) : NULL;
  if (!callee || callee->placement != HD_INLINE) return e;
  return hd_substitute(cx, e->func->body, e->func->axes.vars, e->args, e->count);
}

static bool holds_reduction(hd_context *cx, const hd_kernel *kernel, const hd_stage *stage) {
  hd_exprs calls = hd_func_calls(cx, stage->func);
  HD_EACH (call, calls) {
    const hd_stage *callee = stage_of(kernel, *call);
    if (callee && callee->func->kind == HD_FUNC_REDUCE && callee->placement == HD_UNPLACED) return true;
  }
  return false;
}

static bool has_own_nest(const hd_stage *stage) {
  return stage->has_loop_schedule || stage->relations.count || stage->storage_order.count ||
         stage->storage_options.count;
}

static void check_placement(hd_context *cx, const hd_stage *stage) {
  if (stage->placement == HD_INLINE && has_own_nest(stage))
    hd_raise_at(cx, stage->where, "%s is inlined, so it has no loops or storage to schedule", stage->path);
  if (stage->placement != HD_INSIDE && (stage->store_at || stage->has_space || stage->pipeline_depth))
    hd_raise_at(cx, stage->where, "store_at, store_in and pipeline need %s to be placed with compute_at",
                stage->path);
  if (stage->placement != HD_INSIDE && stage->is_distributed)
    hd_raise_at(cx, stage->where, "distribute needs %s to be placed with compute_at", stage->path);
  if (stage->func->tuple && (stage->pipeline_depth || stage->is_swizzled))
    hd_raise_at(cx, stage->where, "%s has several values at each point, and cannot be pipelined or swizzled",
                stage->path);
  if (stage->is_output && (stage->storage_order.count || stage->storage_options.count))
    hd_raise_at(cx, stage->where, "%s is the kernel's result; 'layout' says how that is stored", stage->path);
}

static void inline_stages(hd_context *cx, hd_kernel *kernel) {
  hd_rewriter inliner = {.rule = inline_call, .state = kernel};
  HD_EACH (each, kernel->stages) {
    hd_stage *stage = *each;
    check_placement(cx, stage);
    if (stage->placement == HD_UNPLACED && stage->func->kind == HD_FUNC_PURE && !has_own_nest(stage) &&
        !holds_reduction(cx, kernel, stage))
      stage->placement = HD_INLINE;
    // Afterwards, so that the reduction of an inlined stage goes on to whichever reader has loops.
    hd_rewrite_func(cx, &inliner, stage->func);
    if (stage->placement == HD_INLINE && stage->func->kind == HD_FUNC_REDUCE) {
      stage->func->body = expand_reduction(cx, stage);
      stage->func->kind = HD_FUNC_PURE;
      stage->func->steps = (hd_domain){0};
    }
  }
}

// ---- Attaching epilogues ----

static hd_expr replace(hd_context *cx, hd_expr e, hd_expr from, hd_expr to) {
  hd_rewriter rewriter = {0};
  hd_map_put(cx, &rewriter.done, from, to);
  return hd_rewrite(cx, &rewriter, e);
}

// Has the stage that `call` reads compute `consumer`'s values in its own loops.
static bool take_over(hd_context *cx, hd_kernel *kernel, hd_stage *consumer, hd_expr call) {
  hd_stage *anchor = stage_of(kernel, call);
  const hd_domain *axes = &consumer->func->axes;
  hd_expr *point = HD_ARRAY(cx, hd_expr, axes->count), guard;
  int calls;
  if (!anchor || anchor->placement != HD_UNPLACED || anchor->func->kind != HD_FUNC_PURE ||
      anchor->is_constant || anchor->storage_order.count || anchor->storage_options.count ||
      only_consumer(cx, kernel, anchor, &calls) != consumer || calls != 1 ||
      !hd_invert_call(cx, call, axes, point, &guard))
    return false;
  hd_expr body = replace(cx, consumer->func->body, call, anchor->func->body);
  anchor->func->body = hd_substitute(cx, body, axes->vars, point, axes->count);
  anchor->func->type = consumer->func->type;
  anchor->func->tuple = consumer->func->tuple;
  anchor->placement = HD_ROOT;
  anchor->result = consumer;
  anchor->result_indices = point;
  anchor->result_guard = guard;
  return true;
}

static void attach_epilogues(hd_context *cx, hd_kernel *kernel) {
  for (int i = kernel->stages.count - 1; i >= 0; i--) {
    hd_stage *stage = kernel->stages.items[i];
    if (stage->placement == HD_UNPLACED && stage->func->kind != HD_FUNC_REDUCE) stage->placement = HD_ROOT;
    if (stage->placement != HD_ROOT || stage->func->kind != HD_FUNC_PURE || stage->has_loop_schedule ||
        stage->relations.count || stage->result != stage || hd_stage_is_packed(stage) ||
        holds_reduction(cx, kernel, stage))
      continue;
    hd_exprs calls = hd_func_calls(cx, stage->func);
    int taken = 0;
    while (taken < calls.count && !take_over(cx, kernel, stage, calls.items[taken])) taken++;
    if (taken == calls.count) continue;
    kernel->stages.count--;
    for (int j = i; j < kernel->stages.count; j++) kernel->stages.items[j] = kernel->stages.items[j + 1];
  }
}

// ---- What is left ----

static void place_reduction(hd_context *cx, const hd_kernel *kernel, hd_stage *stage) {
  int calls;
  hd_stage *consumer = only_consumer(cx, kernel, stage, &calls);
  stage->placement = HD_ROOT;
  if (stage->func->within)
    consumer = hd_map_get(&kernel->stage_of, stage->func->within);
  else if (!consumer || consumer->func->kind == HD_FUNC_ORDERED)
    return;
  if (!consumer->nest.count) hd_fuse(cx, consumer, (hd_loop_name){0}, "point", stage->where);
  stage->placement = HD_INSIDE;
  stage->compute_at = consumer->nest.items[consumer->nest.count - 1];
}

void hd_place_stages(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel) {
  sort_stages(cx, kernel);
  inline_stages(cx, kernel);
  sort_stages(cx, kernel);
  attach_epilogues(cx, kernel);
  sort_stages(cx, kernel);

  hd_stages roots = {0};
  HD_EACH (stage, kernel->stages)
    if ((*stage)->placement == HD_ROOT && !(*stage)->has_loop_schedule && !hd_stage_is_packed(*stage))
      HD_PUSH(cx, roots, *stage);
  HD_EACH (stage, roots) hd_apply_generic_rule(cx, schedules, kernel, *stage);
  sort_stages(cx, kernel); // the generic rule may add stages
  inline_stages(cx, kernel);
  sort_stages(cx, kernel);

  for (int i = kernel->stages.count - 1; i >= 0; i--) {
    hd_stage *stage = kernel->stages.items[i];
    if (stage->placement != HD_UNPLACED) continue;
    place_reduction(cx, kernel, stage);
    if (stage->placement == HD_ROOT && !stage->has_loop_schedule)
      hd_apply_generic_rule(cx, schedules, kernel, stage);
  }
}
