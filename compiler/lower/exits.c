#include "compiler/lower/exits.h"

#include "compiler/ir/limits.h"

enum { LEAST_STEPS = 16 }; // a shorter loop is better left for a back end to unroll

// The tests without which a step does nothing.
static hd_exprs tests_of(hd_context *cx, const hd_func *func) {
  hd_exprs tests = {0};
  if (func->condition) hd_list_conjuncts(cx, func->condition, &tests);
  if (func->kind != HD_FUNC_REDUCE) return tests;
  hd_expr term = func->body;
  for (; term->kind == HD_SELECT && term->args[2] == hd_identity_of(cx, func); term = term->args[1])
    hd_list_conjuncts(cx, term->args[0], &tests);
  if (func->combiner == HD_OR) hd_list_conjuncts(cx, term, &tests);
  return tests;
}

static bool reads_stage_inside(hd_context *cx, const hd_frame *frame, hd_expr test) {
  hd_exprs calls = {0};
  hd_collect(cx, test, HD_CALL, &calls);
  HD_EACH (call, calls)
    HD_EACH (inner, frame->inside)
      if ((*inner)->stage->func == (*call)->func) return true;
  return false;
}

// The test at the start of an iteration of the loop at `depth`, if it then decides for all that follows.
// Else it gives true.
static hd_expr test_at_start(hd_context *cx, const hd_frame *frame, int depth, hd_expr test) {
  bool is_usable = test->reads && !reads_stage_inside(cx, frame, test) &&
                   (frame->definition.condition || hd_depends(cx, test, frame->vars[depth]));
  for (int inner = depth; is_usable && inner < frame->stage->nest.count; inner++) {
    hd_expr var = frame->vars[inner], first = hd_index(cx, var->lo);
    is_usable = !hd_depends(cx, test, var) || hd_is_limit_on(cx, test, var);
    if (inner > depth) test = hd_substitute(cx, test, &var, &first, 1);
  }
  return is_usable ? test : hd_bool(cx, true);
}

// Lanes leave a loop together, and so do the threads that meet at a barrier in it.
static bool stay_together(const hd_loop *loop, bool has_barrier) {
  return loop->kind == HD_VECTORIZED ||
         (has_barrier && (loop->kind == HD_GPU_THREAD || loop->kind == HD_COOPERATIVE));
}

static bool may_leave(const hd_frame *frame, int depth, bool has_barrier) {
  HD_EACH (outer, frame->path)
    if (stay_together(outer->loop, has_barrier) && outer->var->hi > 0) return false;
  for (int outer = 0; outer < depth; outer++)
    if (stay_together(frame->stage->nest.items[outer], has_barrier) && frame->vars[outer]->hi > 0)
      return false;
  return !has_barrier || frame->definition.condition;
}

hd_stmt hd_with_exit(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt loop) {
  if (loop->kind != HD_FOR || loop->loop.kind != HD_SERIAL || loop->loop.var != frame->vars[depth] ||
      !frame->stage->nest.items[depth]->is_step || loop->loop.var->hi < LEAST_STEPS)
    return loop;
  hd_expr all = hd_bool(cx, true);
  hd_exprs tests = tests_of(cx, &frame->definition);
  HD_EACH (test, tests) all = hd_and(cx, all, test_at_start(cx, frame, depth, *test));
  if (hd_is_true(all)) return loop;
  bool has_barrier = hd_has_barrier(cx, loop);
  if (!may_leave(frame, depth, has_barrier)) return loop;
  struct hd_stmt_node ended = *loop;
  ended.loop.condition = hd_with_loads(cx, nester, all);
  if (!has_barrier && frame->definition.condition)
    ended.loop.condition = hd_where_active(cx, nester, frame, ended.loop.condition);
  return hd_stmt_create(cx, ended);
}

hd_stmt hd_with_exchange(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_stmt steps) {
  if (!frame->definition.condition || !hd_has_barrier(cx, steps)) return steps;
  hd_array *array = hd_array_of(cx, nester, frame->stage->func);
  if (array->space == HD_PRIVATE)
    hd_raise_at(cx, frame->stage->where,
                "a block's threads share the steps of %s, so it cannot be stored in registers",
                frame->stage->path);
  array->is_exchanged = array->space == HD_GLOBAL;
  return hd_then(cx, hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER}), steps);
}

static bool is_inside(const hd_frame *frame, const hd_loop *loop) {
  HD_EACH (outer, frame->path)
    if (outer->loop == loop) return true;
  return false;
}

void hd_check_step_reads(hd_context *cx, const hd_kernel *kernel, const hd_frame *frame) {
  hd_exprs calls = hd_func_calls(cx, frame->stage->func);
  HD_EACH (call, calls) {
    const hd_func *updated = (*call)->func->within;
    if (!updated || updated == frame->stage->func) continue;
    const hd_stage *host = hd_map_get(&kernel->stage_of, updated);
    HD_EACH (loop, host->nest)
      if ((*loop)->is_step && !is_inside(frame, *loop))
        hd_raise_at(cx, frame->stage->where,
                    "%s reads %s while that is updated, so it must be computed inside its loop '%s'",
                    frame->stage->path, host->path, (*loop)->name);
  }
}
