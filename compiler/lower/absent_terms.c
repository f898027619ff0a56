#include "compiler/lower/absent_terms.h"

#include <math.h>

enum { SHORTEST_RUN = 4, MOST_SUMS = 256 }; // steps under a branch, and sums of a thread

static bool has_absent_terms(const hd_frame *frame) {
  const hd_func *func = &frame->definition;
  return func->kind == HD_FUNC_REDUCE && func->is_present && !hd_is_true(func->is_present);
}

static bool is_vector(const hd_loop *loop) {
  return loop->kind == HD_VECTORIZED;
}

// ---- Whole runs ----

// The depth of the loop whose iterations are each all present or all absent; or -1 if no branch serves.
static int depth_of_runs(hd_context *cx, const hd_frame *frame) {
  const hd_loops *nest = &frame->stage->nest;
  hd_expr is_present = frame->definition.is_present;
  int depth = frame->first_step;
  for (int inner = depth; inner < nest->count; inner++)
    if (hd_depends(cx, is_present, frame->vars[inner])) depth = inner;
  HD_EACH (outer, frame->path)
    if (is_vector(outer->loop)) return -1;
  int64_t steps = 1;
  for (int i = 0; i < nest->count; i++) {
    if (nest->items[i]->intrinsic || (i <= depth && is_vector(nest->items[i]))) return -1;
    if (i > depth && nest->items[i]->is_step) steps *= frame->vars[i]->hi + 1;
  }
  HD_EACH (producer, frame->inside) { // all of a block's threads must come to a barrier
    const hd_loop *loop = (*producer)->stage->compute_at;
    bool is_inside = loop->stage != frame->stage || hd_loop_depth(cx, loop, loop->where) > depth;
    bool is_alone = (*producer)->storage.array->space != HD_SHARED && !(*producer)->inside.count;
    if (is_inside && (!is_alone || (*producer)->stage->store_at)) return -1;
  }
  return steps >= SHORTEST_RUN ? depth : -1;
}

hd_stmt hd_skip_absent_run(hd_context *cx, const hd_frame *frame, int depth, hd_stmt body) {
  if (!has_absent_terms(frame) || depth_of_runs(cx, frame) != depth) return body;
  return hd_if(cx, frame->definition.is_present, body, hd_nothing());
}

// ---- Reading the factors with no other thread's help ----

typedef struct {
  const hd_nester *nester;
  const hd_frame *frame;
  hd_rewriter rewriter;
  bool has_failed;
} bypass;

// Whether a thread can still read any of a stage's region when the steps are over.
static bool outlasts_steps(const hd_frame *stage, const hd_frame *reduction) {
  HD_EACH (outer, stage->path)
    if (outer->loop->stage == reduction->stage) return false;
  return !stage->storage.array || stage->storage.array->space == HD_SHARED;
}

static hd_expr bypass_stage(hd_context *cx, hd_expr e, void *state) {
  bypass *b = state;
  const hd_stage *stage = e->kind == HD_CALL ? hd_map_get(&b->nester->kernel->stage_of, e->func) : NULL;
  if (!stage || outlasts_steps(hd_map_get(b->nester->frames, stage), b->frame)) return e;
  b->has_failed |= e->func->kind != HD_FUNC_PURE;
  if (b->has_failed) return e;
  return hd_rewrite(cx, &b->rewriter,
                    hd_substitute(cx, e->func->body, e->func->axes.vars, e->args, e->count));
}

// The frame's term, with the definitions of its tiles in their place; or NULL.
static hd_expr term_from_sources(hd_context *cx, const hd_nester *nester, const hd_frame *frame) {
  bypass b = {nester, frame, .rewriter = {.rule = bypass_stage, .state = &b}};
  hd_expr term = hd_rewrite(cx, &b.rewriter, frame->definition.body);
  return b.has_failed ? NULL : term;
}

static hd_expr product_of(const hd_frame *frame) {
  hd_expr term = frame->definition.body;
  return term->kind == HD_SELECT ? term->args[1] : term; // rfactor adds a guard
}

// ---- A thread's sums ----

// The loops that tell them apart. With `factor`, only those that it depends on.
static hd_domain axes_of(hd_context *cx, const hd_frame *frame, hd_expr factor) {
  int most = frame->stage->nest.count;
  hd_domain axes = {.vars = HD_ARRAY(cx, hd_expr, most), .extents = HD_ARRAY(cx, int64_t, most)};
  for (int depth = frame->first_step; depth < most; depth++) {
    hd_expr var = frame->vars[depth];
    if (frame->stage->nest.items[depth]->is_step || (factor && !hd_depends(cx, factor, var))) continue;
    axes.vars[axes.count] = var;
    axes.extents[axes.count++] = var->hi + 1;
  }
  return axes;
}

static hd_rewriter at_position(hd_context *cx, const hd_domain *axes, hd_expr position) {
  hd_expr *point = HD_ARRAY(cx, hd_expr, axes->count);
  hd_unravel(cx, position, axes->extents, axes->count, point);
  return hd_substitution(cx, axes->vars, point, axes->count);
}

static hd_expr sum_at(hd_context *cx, hd_expr sum, const hd_domain *axes, int64_t position) {
  hd_rewriter there = at_position(cx, axes, hd_index(cx, position));
  return hd_rewrite(cx, &there, sum);
}

static bool can_redo_sums(hd_context *cx, const hd_nester *nester, const hd_frame *frame) {
  const hd_array *array = frame->storage.array;
  if (!nester->kernel->target->is_gpu || !array || array->space != HD_PRIVATE ||
      product_of(frame)->kind != HD_MUL)
    return false;
  HD_EACH (outer, frame->path)
    if (is_vector(outer->loop)) return false;
  for (int depth = 0; depth < frame->first_step; depth++)
    if (is_vector(frame->stage->nest.items[depth])) return false;
  hd_domain axes = axes_of(cx, frame, NULL);
  int64_t sums = hd_domain_points(&axes);
  return sums > 0 && sums <= MOST_SUMS && term_from_sources(cx, nester, frame);
}

hd_expr hd_test_of_presence(hd_context *cx, const hd_nester *nester, const hd_frame *frame) {
  bool is_needed =
      has_absent_terms(frame) && depth_of_runs(cx, frame) < 0 && !can_redo_sums(cx, nester, frame);
  return is_needed ? frame->definition.is_present : hd_bool(cx, true);
}

// A first factor that is not finite spoils every sum which has it, so one of those is enough to look at.
static hd_expr are_finite(hd_context *cx, const hd_frame *frame, hd_expr sum) {
  hd_domain all = axes_of(cx, frame, NULL), rows = axes_of(cx, frame, product_of(frame)->args[0]);
  hd_expr probe = hd_real(cx, sum->type, 0);
  sum = hd_select(cx, frame->is_live, sum, probe); // a row past the live ones may hold anything
  for (int64_t row = 0; row < hd_domain_points(&rows); row++)
    probe = hd_add(cx, probe, sum_at(cx, sum_at(cx, sum, &rows, row), &all, 0));
  return hd_binary(cx, HD_LT, hd_unary(cx, HD_ABS, probe), hd_real(cx, sum->type, INFINITY));
}

hd_stmt hd_redo_sums(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  const hd_func *func = &frame->definition;
  if (!has_absent_terms(frame) || depth_of_runs(cx, frame) >= 0 || !can_redo_sums(cx, nester, frame))
    return hd_nothing();
  hd_expr sum = hd_own_element(cx, nester, frame), zero = hd_real(cx, func->type, 0);
  hd_array array = {"again", func->type, HD_PRIVATE, 1, .alignment = 8};
  hd_expr again = hd_load(cx, HD_COPY(cx, hd_array, &array, 1), hd_index(cx, 0), hd_bool(cx, true));

  hd_expr term = hd_with_loads(cx, nester, term_from_sources(cx, nester, frame));
  hd_stmt steps = hd_if(cx, hd_and(cx, func->is_present, frame->step_guard),
                        hd_assign(cx, again, hd_add(cx, again, term)), hd_nothing());
  for (int depth = frame->stage->nest.count - 1; depth >= frame->first_step; depth--)
    if (frame->stage->nest.items[depth]->is_step) steps = hd_for(cx, frame->vars[depth], HD_ROLLED, steps);

  // Registers have no address, so each sum asks whether it is the one that was done.
  hd_domain axes = axes_of(cx, frame, NULL);
  hd_expr which = hd_var(cx, "which", hd_domain_points(&axes));
  hd_rewriter there = at_position(cx, &axes, which);
  hd_stmts one = {0};
  HD_PUSH(cx, one, hd_assign(cx, again, zero));
  HD_PUSH(cx, one, hd_rewrite_stmt(cx, &there, steps));
  for (int64_t position = 0; position <= which->hi; position++) {
    hd_expr each = sum_at(cx, sum, &axes, position),
            is_done = hd_binary(cx, HD_EQ, which, hd_index(cx, position));
    HD_PUSH(cx, one, hd_assign(cx, each, hd_select(cx, is_done, again, each)));
  }
  hd_stmt all =
      hd_for(cx, which, HD_ROLLED, hd_allocate(cx, again->buffer, hd_block(cx, one.items, one.count)));
  return hd_if(cx, hd_unary(cx, HD_NOT, are_finite(cx, frame, sum)), all, hd_nothing());
}
