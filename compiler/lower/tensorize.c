#include "compiler/lower/tensorize.h"

#include "compiler/lower/hooks.h"

static const hd_loop *tensorized_loop(const hd_stage *stage) {
  HD_EACH (loop, stage->nest)
    if ((*loop)->intrinsic) return *loop;
  return NULL;
}

static _Noreturn void mismatch(hd_context *cx, const hd_loop *loop, const char *reason) {
  hd_raise_at(cx, loop->where, "%s does not match %s: %s", loop->stage->path, loop->intrinsic->name, reason);
}

static hd_expr without_widening(hd_expr e) {
  return e->kind == HD_CAST && hd_is_half(e->args[0]->type) ? e->args[0] : e;
}

void hd_prepare_tensorized(hd_context *cx, hd_kernel *kernel, hd_frame *frame) {
  const hd_loop *loop = tensorized_loop(frame->stage);
  if (!loop) return;
  hd_func *func = &frame->definition;
  hd_expr guard = frame->step_guard;
  if (func->body->kind == HD_SELECT && hd_is_zero(func->body->args[2])) { // from rfactor
    guard = hd_and(cx, guard, func->body->args[0]);
    func->body = func->body->args[1];
  }
  if (func->kind != HD_FUNC_REDUCE || func->combiner != HD_ADD || func->type != HD_F32 ||
      func->body->kind != HD_MUL)
    mismatch(cx, loop, "it is no sum of products in f32");
  frame->step_guard = hd_bool(cx, true);
  if (func->is_present) func->is_present = hd_and(cx, func->is_present, guard);
  for (int i = 0; i < 2; i++) {
    hd_expr call = without_widening(func->body->args[i]);
    hd_stage *factor = call->kind == HD_CALL ? hd_map_get(&kernel->stage_of, call->func) : NULL;
    if (!factor || factor->placement != HD_INSIDE || factor->func->kind != HD_FUNC_PURE)
      mismatch(cx, loop, "each factor must be a stage in shared memory");
    // The instruction would cut the fraction off, and so shrink every sum.
    factor->is_tf32 |= loop->intrinsic->is_tf32 && loop->intrinsic->reads_in_place && call->type == HD_F32;
    if (hd_is_true(guard)) continue;
    hd_expr inside = hd_within_coordinates(cx, factor, call->args);
    if (hd_and(cx, inside, guard) != inside)
      mismatch(
          cx, loop,
          hd_format(cx,
                    "it runs past the end of its steps, where %s has no zeros to read; fuse that one's steps",
                    factor->path));
    factor->is_zero_outside = true;
  }
}

// ---- Matching the nest ----

// A thread's number, in the parts that intrinsics.h names.
typedef struct {
  hd_expr scope, warp, group, member;
  hd_rewriter from_loops; // puts these in place of thread loops' variables
} thread_parts;

static thread_parts split_thread(hd_context *cx, const hd_nester *nester, const hd_frame *frame,
                                 const hd_loop *loop) {
  int64_t threads = nester->launch->routine.threads, scope = loop->intrinsic->threads;
  thread_parts parts = {.scope = hd_var(cx, "scope", threads / scope),
                        .warp = hd_var(cx, "warp", scope / 32),
                        .group = hd_var(cx, "group", 8),
                        .member = hd_var(cx, "member", 4)};
  hd_expr thread = hd_sum(cx, (hd_expr[]){parts.scope, parts.warp, parts.group, parts.member},
                          (int64_t[]){scope, 32, 4, 1}, 4, 0);
  hd_exprs vars = {0}, values = {0};
  HD_EACH (outer, frame->path) {
    const hd_frame *host = hd_map_get(nester->frames, outer->loop->stage);
    if (outer->loop->kind == HD_COOPERATIVE || outer->loop->kind == HD_VECTORIZED)
      mismatch(cx, loop, "it is inside a cooperative or vectorized loop");
    if (outer->loop->kind != HD_GPU_THREAD) continue;
    if (host->threads % scope || threads % scope)
      mismatch(cx, loop, hd_format(cx, "its threads must come in whole groups of %d", (int)scope));
    HD_PUSH(cx, vars, outer->var);
    HD_PUSH(cx, values, hd_digit_of(cx, host, hd_loop_depth(cx, outer->loop, loop->where), thread));
  }
  if (!vars.count) mismatch(cx, loop, "it is inside no thread loop");
  parts.from_loops = hd_substitution(cx, vars.items, values.items, vars.count);
  return parts;
}

// The variables of the loops from `depth` inward that are longer than 1: two axes and a step.
static void find_loops(hd_context *cx, const hd_frame *frame, int depth, hd_expr *out_axes,
                       hd_expr *out_step) {
  const hd_loops *nest = &frame->stage->nest;
  int axes = 0, steps = 0;
  for (int i = depth; i < nest->count; i++) {
    HD_EACH (inner, frame->inside)
      if ((*inner)->stage->compute_at == nest->items[i])
        mismatch(cx, nest->items[depth], "a stage is computed inside its loops");
    if (frame->vars[i]->hi == 0) continue;
    if (nest->items[i]->is_step && !steps++) *out_step = frame->vars[i];
    if (!nest->items[i]->is_step && axes++ < 2) out_axes[axes - 1] = frame->vars[i];
  }
  const hd_intrinsic *intrinsic = nest->items[depth]->intrinsic;
  if (axes != 2 || steps != 1 || depth < frame->first_step || out_axes[0]->hi % 2 == 0 ||
      out_axes[1]->hi % 2 == 0 || ((*out_step)->hi + 1) % intrinsic->depth)
    mismatch(cx, nest->items[depth],
             hd_format(cx,
                       "from this step inward there must be one step, whose extent is a multiple of %d, and "
                       "two axes of even extent",
                       intrinsic->depth));
}

static hd_expr checked_factor(hd_context *cx, const hd_loop *loop, hd_expr product, int side,
                              thread_parts *parts) {
  hd_expr load = without_widening(product->args[side]);
  if (load->kind != HD_LOAD || !(load->buffer->space == HD_SHARED || load->buffer->is_distributed) ||
      !hd_is_true(load->args[1]))
    mismatch(cx, loop, "each factor must be a tile in shared memory");
  if (loop->intrinsic->is_tf32 ? load->type != HD_F32 : !hd_is_half(load->type))
    mismatch(cx, loop, hd_format(cx, "it does not take %s", hd_type_name(load->type)));
  return hd_rewrite(cx, &parts->from_loops, load);
}

// `vars` are the variables that tell a factor's rows apart, and `extents` their part in its number, slowest
// first.
static hd_factor by_rows(hd_context *cx, hd_expr load, hd_expr step, hd_expr own, const hd_expr *vars,
                         const int64_t *extents, const thread_parts *parts, hd_expr scope) {
  enum { PARTS = 4 };
  hd_expr row = hd_var(cx, "row", extents[0] * extents[1] * extents[2] * extents[3]), digits[PARTS];
  hd_unravel(cx, row, extents, PARTS, digits);
  hd_exprs from = {0}, to = {0};
  hd_expr own_value = hd_index(cx, 0);
  for (int i = 0; i < PARTS; i++) {
    if (vars[i] == own) {
      own_value = hd_add(cx, hd_times(cx, own_value, extents[i]), digits[i]);
    } else {
      HD_PUSH(cx, from, vars[i]);
      HD_PUSH(cx, to, digits[i]);
    }
  }
  hd_expr index = hd_substitute(cx, load->args[0], from.items, to.items, from.count);
  index = hd_substitute(cx, index, (hd_expr[]){own, parts->scope}, (hd_expr[]){own_value, scope}, 2);
  return (hd_factor){load->buffer, index, row, step};
}

hd_stmt hd_tensorize(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  const hd_loop *loop = frame->stage->nest.items[depth];
  hd_routine *routine = &nester->launch->routine;
  hd_expr axes[2], step = NULL;
  find_loops(cx, frame, depth, axes, &step);
  thread_parts parts = split_thread(cx, nester, frame, loop);

  hd_stmt update = hd_build_update(cx, nester, frame);
  if (update->kind != HD_STORE || update->store.buffer->space != HD_PRIVATE ||
      !hd_is_true(update->store.predicate))
    mismatch(cx, loop, "its sums must be in registers, and its own splits must divide evenly");
  hd_expr sum = update->store.value->args[0], product = update->store.value->args[1];
  hd_expr a = checked_factor(cx, loop, product, 0, &parts), b = checked_factor(cx, loop, product, 1, &parts);
  if (hd_depends(cx, a, parts.member)) {
    hd_expr other = a;
    a = b;
    b = other;
  }
  hd_expr m = axes[hd_depends(cx, a, axes[1])], n = axes[m == axes[0]];
  if (a->type != b->type || b->buffer->is_distributed || hd_depends(cx, a, parts.member) ||
      hd_depends(cx, a, n) || hd_depends(cx, b, m) || hd_depends(cx, b, parts.group) ||
      hd_depends(cx, b, parts.warp))
    mismatch(cx, loop,
             "one factor must be the same for each 4 neighbouring threads, the other for every fourth "
             "thread, and each must vary along one axis");

  hd_expr scope = hd_quotient(cx, routine->thread, loop->intrinsic->threads);
  hd_matrix_product matched = {loop->intrinsic,
                               loop->where,
                               routine->thread,
                               by_rows(cx, a, step, m, (hd_expr[]){m, parts.warp, m, parts.group},
                                       (int64_t[]){(m->hi + 1) / 2, parts.warp->hi + 1, 2, 8}, &parts, scope),
                               by_rows(cx, b, step, n, (hd_expr[]){n, parts.warp, parts.member, n},
                                       (int64_t[]){(n->hi + 1) / 2, 1, 4, 2}, &parts, scope),
                               sum,
                               m,
                               n};
  nester->launch->uses_tensor_cores = true;
  routine->is_for_one_chip |= loop->intrinsic->most_sm == loop->intrinsic->least_sm;
  return nester->hooks->matrix_instructions(cx, &matched);
}
