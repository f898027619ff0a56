#include "compiler/lower/tensorize.h"

#include "compiler/base/text.h"
#include "compiler/lower/hooks.h"
#include "compiler/lower/live_loops.h"

static const hd_loop *tensorized_loop(const hd_stage *stage) {
  HD_EACH (loop, stage->nest)
    if ((*loop)->intrinsic) return *loop;
  return NULL;
}

static _Noreturn void mismatch(hd_context *cx, const hd_loop *loop, const char *reason) {
  hd_raise_at(cx, loop->where, "%s does not match %s: %s", loop->stage->path, loop->intrinsic->name, reason);
}

static hd_expr without_widening(hd_expr e) {
  if (e->kind != HD_CAST) return e;
  hd_dtype from = e->args[0]->type;
  bool is_narrow = from != HD_INDEX && hd_dtype_size(from) < hd_dtype_size(e->type);
  return is_narrow && hd_is_float(from) == hd_is_float(e->type) ? e->args[0] : e;
}

void hd_prepare_tensorized(hd_context *cx, hd_kernel *kernel, hd_frame *frame) {
  const hd_loop *loop = tensorized_loop(frame->stage);
  if (!loop) return;
  const hd_intrinsic *intrinsic = loop->intrinsic;
  hd_func *func = &frame->definition;
  hd_expr guard = frame->step_guard, term = func->body;
  if (term->kind == HD_SELECT && hd_is_zero(term->args[2])) { // from rfactor
    guard = hd_and(cx, guard, term->args[0]);
    term = term->args[1];
  }
  if (func->kind != HD_FUNC_REDUCE || func->combiner != HD_ADD || func->type != intrinsic->sum_type ||
      term->kind != HD_MUL)
    mismatch(cx, loop, hd_format(cx, "it is no sum of products in %s", hd_type_name(intrinsic->sum_type)));
  if (intrinsic->protocol == HD_AS_WORDS) return; // each lane makes its own zeros
  func->body = term;
  frame->step_guard = hd_bool(cx, true);
  if (func->is_present) func->is_present = hd_and(cx, func->is_present, guard);
  for (int i = 0; i < 2; i++) {
    hd_expr call = without_widening(func->body->args[i]);
    hd_stage *factor = call->kind == HD_CALL ? hd_map_get(&kernel->stage_of, call->func) : NULL;
    if (!factor || factor->placement != HD_INSIDE || factor->func->kind != HD_FUNC_PURE)
      mismatch(cx, loop, "each factor must be a stage in shared memory");
    // The instruction would cut the fraction off, and so shrink every sum.
    factor->is_tf32 |=
        intrinsic->is_tf32 && intrinsic->protocol == HD_IN_PLACE_AND_LATE && call->type == HD_F32;
    if (hd_is_true(guard)) continue;
    hd_expr inside = hd_within_coordinates(cx, factor, call->args);
    if (!hd_implies(cx, inside, guard))
      mismatch(
          cx, loop,
          hd_format(cx,
                    "it runs past the end of its steps, where %s has no zeros to read; fuse that one's steps",
                    factor->path));
    factor->is_zero_outside = true;
  }
}

// ---- The nest ----

// The loops from the tensorized one inward that are longer than 1.
typedef struct {
  const hd_loop *loop;
  hd_expr step;
  hd_exprs axes;
} inner_loops;

static inner_loops find_loops(hd_context *cx, const hd_frame *frame, int depth) {
  const hd_loops *nest = &frame->stage->nest;
  inner_loops found = {.loop = nest->items[depth]};
  int steps = 0;
  for (int i = depth; i < nest->count; i++) {
    HD_EACH (inner, frame->inside)
      if ((*inner)->stage->compute_at == nest->items[i])
        mismatch(cx, found.loop, "a stage is computed inside its loops");
    if (frame->vars[i]->hi == 0) continue;
    if (nest->items[i]->is_step && !steps++) found.step = frame->vars[i];
    if (!nest->items[i]->is_step) HD_PUSH(cx, found.axes, frame->vars[i]);
  }
  int multiple = found.loop->intrinsic->depth;
  if (steps != 1 || depth < frame->first_step || (found.step->hi + 1) % multiple)
    mismatch(cx, found.loop,
             hd_format(cx, "from this step inward there must be one step, whose extent is a multiple of %d",
                       multiple));
  return found;
}

// sum += factors[0] * factors[1], where `predicate` holds.
typedef struct {
  hd_expr sum, factors[2], predicate;
} update;

static update find_update(hd_context *cx, hd_nester *nester, const hd_frame *frame, const hd_loop *loop) {
  hd_stmt s = hd_build_update(cx, nester, frame);
  bool is_plain = s->kind == HD_STORE && s->store.buffer->space == HD_PRIVATE &&
                  (loop->intrinsic->scope == HD_LANE || hd_is_true(s->store.predicate));
  hd_expr value = is_plain ? s->store.value : NULL;
  if (value && (value->kind != HD_ADD || value->args[1]->kind != HD_MUL))
    mismatch(cx, loop, "a factor is a number, so no product is left");
  if (!value || value->args[0]->kind != HD_LOAD || !hd_is_true(value->args[0]->args[1]))
    mismatch(cx, loop, "its sums must be in registers, and its own splits must divide evenly");
  const hd_expr *factors = value->args[1]->args;
  return (update){
      value->args[0], {without_widening(factors[0]), without_widening(factors[1])}, s->store.predicate};
}

static void swap_factors(update *u) {
  hd_expr first = u->factors[0];
  u->factors[0] = u->factors[1];
  u->factors[1] = first;
}

static void check_types(hd_context *cx, const hd_loop *loop, const update *u) {
  const hd_intrinsic *intrinsic = loop->intrinsic;
  if (hd_intrinsic_takes(intrinsic, u->factors[0]->type, u->factors[1]->type)) return;
  hd_text pairs = {.cx = cx};
  for (int i = 0; i < intrinsic->type_count; i++)
    hd_text_item(&pairs, hd_format(cx, "%s by %s", hd_type_name(intrinsic->types[i][0]),
                                   hd_type_name(intrinsic->types[i][1])));
  mismatch(cx, loop,
           hd_format(cx, "it does not take %s by %s, only %s", hd_type_name(u->factors[0]->type),
                     hd_type_name(u->factors[1]->type), pairs.chars));
}

// ---- The scope of a lane ----

static hd_expr zero_unless(hd_context *cx, hd_expr condition, hd_expr value) {
  if (value->kind == HD_LOAD)
    return hd_load(cx, value->buffer, value->args[0], hd_and(cx, value->args[1], condition));
  return hd_select(cx, condition, value, hd_integer(cx, value->type, 0));
}

// One instruction for each sum and each run of steps. A step that is not to be taken has zeros as its
// factors.
static hd_stmt dot_products(hd_context *cx, const inner_loops *loops, update u) {
  const hd_intrinsic *intrinsic = loops->loop->intrinsic;
  if (!hd_intrinsic_takes(intrinsic, u.factors[0]->type, u.factors[1]->type) &&
      hd_intrinsic_takes(intrinsic, u.factors[1]->type, u.factors[0]->type))
    swap_factors(&u);
  check_types(cx, loops->loop, &u);
  hd_product product = {
      intrinsic, {u.factors[0]->type, u.factors[1]->type}, {1, intrinsic->depth, intrinsic->depth}};
  hd_instruction made = {HD_PRODUCT, .product = HD_COPY(cx, hd_product, &product, 1)};
  HD_PUSH(cx, made.operands, (hd_instruction_operand){HD_UPDATES, .element = u.sum});
  hd_expr run = hd_var(cx, loops->step->name, (loops->step->hi + 1) / intrinsic->depth);
  for (int side = 0; side < 2; side++) {
    const hd_digit *digits = (side ? &intrinsic->b : &intrinsic->a)->element;
    hd_expr factor = zero_unless(cx, u.predicate, u.factors[side]);
    for (int i = 0; i < intrinsic->depth; i++) {
      hd_expr step = hd_add(cx, hd_times(cx, run, intrinsic->depth),
                            hd_digits_place(cx, digits, hd_index(cx, i), HD_ALONG_K));
      HD_PUSH(
          cx, made.operands,
          (hd_instruction_operand){HD_NUMBER, .element = hd_substitute(cx, factor, &loops->step, &step, 1)});
    }
  }
  return hd_for(cx, run, HD_UNROLLED, hd_instruction_stmt(cx, made));
}

// ---- Scopes of several threads ----

// A thread's number, as that of its scope and the digits that the intrinsic's map of sums has.
typedef struct {
  const hd_intrinsic *intrinsic;
  hd_expr scope;
  hd_exprs digits;
  hd_rewriter from_loops; // puts these in place of thread loops' variables
} thread_parts;

static thread_parts split_thread(hd_context *cx, const hd_nester *nester, const hd_frame *frame,
                                 const hd_loop *loop) {
  int64_t threads = nester->launch->routine.threads, scope = loop->intrinsic->scope;
  thread_parts parts = {loop->intrinsic, .scope = hd_var(cx, "scope", threads / scope)};
  hd_expr thread = hd_times(cx, parts.scope, scope);
  const hd_digit *digits = loop->intrinsic->sums.thread;
  for (int i = 0, unit = 1; i < HD_MAX_DIGITS && digits[i].extent; unit *= digits[i++].extent) {
    HD_PUSH(cx, parts.digits, hd_var(cx, "digit", digits[i].extent));
    thread = hd_add(cx, thread, hd_times(cx, parts.digits.items[i], unit));
  }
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

// Whether `e` differs between threads whose sums lie apart along `axis` alone.
static bool varies_along(hd_context *cx, hd_expr e, const thread_parts *parts, hd_nest_axis axis) {
  for (int i = 0; i < parts->digits.count; i++)
    if (parts->intrinsic->sums.thread[i].axis == axis && hd_depends(cx, e, parts->digits.items[i]))
      return true;
  return false;
}

static hd_expr digit_at(hd_context *cx, hd_digit digit, hd_expr place) {
  return hd_remainder(cx, hd_quotient(cx, place, digit.stride), digit.extent);
}

// Inverts the map of sums along one axis: a row of the factor is what the thread with that row's sums reads.
// `own` is the variable of the thread's own loop along the axis.
static hd_factor by_rows(hd_context *cx, hd_expr load, hd_nest_axis axis, hd_expr own, hd_expr step,
                         const thread_parts *parts, hd_expr scope) {
  const hd_intrinsic *intrinsic = parts->intrinsic;
  const hd_lane_map *sums = &intrinsic->sums;
  int tile_rows = axis == HD_ALONG_M ? intrinsic->rows : intrinsic->columns;
  hd_expr row = hd_var(cx, "row", (own->hi + 1) / hd_digits_extent_along(sums->element, axis) * tile_rows);
  hd_expr own_value = hd_quotient(cx, row, tile_rows), values[HD_MAX_DIGITS] = {0};
  for (int i = HD_MAX_DIGITS; i-- > 0;) {
    if (i < parts->digits.count)
      values[i] = sums->thread[i].axis == axis ? digit_at(cx, sums->thread[i], row) : hd_index(cx, 0);
    if (sums->element[i].extent && sums->element[i].axis == axis)
      own_value =
          hd_add(cx, hd_times(cx, own_value, sums->element[i].extent), digit_at(cx, sums->element[i], row));
  }
  hd_expr index = hd_substitute(cx, load->args[0], parts->digits.items, values, parts->digits.count);
  index = hd_substitute(cx, index, (hd_expr[]){own, parts->scope}, (hd_expr[]){own_value, scope}, 2);
  return (hd_factor){load->buffer, index,    row, step, axis == HD_ALONG_M ? &intrinsic->a : &intrinsic->b,
                     axis,         tile_rows};
}

static hd_stmt matrix_products(hd_context *cx, hd_nester *nester, const hd_frame *frame,
                               const inner_loops *loops) {
  const hd_loop *loop = loops->loop;
  const hd_intrinsic *intrinsic = loop->intrinsic;
  int rows = hd_digits_extent_along(intrinsic->sums.element, HD_ALONG_M),
      columns = hd_digits_extent_along(intrinsic->sums.element, HD_ALONG_N);
  const char *wanted_axes =
      hd_format(cx, "inside the step there must be two axes, with a multiple of %d rows and of %d columns",
                rows, columns);
  if (loops->axes.count != 2) mismatch(cx, loop, wanted_axes);
  thread_parts parts = split_thread(cx, nester, frame, loop);
  update u = find_update(cx, nester, frame, loop);
  for (int side = 0; side < 2; side++) {
    hd_expr load = u.factors[side];
    if (load->kind != HD_LOAD || !(load->buffer->space == HD_SHARED || load->buffer->is_distributed) ||
        !hd_is_true(load->args[1]))
      mismatch(cx, loop, "each factor must be a tile in shared memory");
    u.factors[side] = hd_rewrite(cx, &parts.from_loops, load);
  }
  if (varies_along(cx, u.factors[0], &parts, HD_ALONG_N)) swap_factors(&u);
  check_types(cx, loop, &u);

  // The rows are the axis that a varies along.
  hd_expr a = u.factors[0], b = u.factors[1], m = loops->axes.items[0], n = loops->axes.items[1];
  if (hd_depends(cx, a, n)) {
    m = loops->axes.items[1];
    n = loops->axes.items[0];
  }
  if ((m->hi + 1) % rows || (n->hi + 1) % columns) mismatch(cx, loop, wanted_axes);
  int neighbours = intrinsic->sums.thread[0].extent;
  if (b->buffer->is_distributed || varies_along(cx, a, &parts, HD_ALONG_N) || hd_depends(cx, a, n) ||
      varies_along(cx, b, &parts, HD_ALONG_M) || hd_depends(cx, b, m))
    mismatch(cx, loop,
             hd_format(cx,
                       "one factor must be the same for each %d neighbouring threads, the other for threads "
                       "that are %d apart, and each must vary along one axis",
                       neighbours, neighbours));

  hd_expr thread = nester->launch->routine.thread, scope = hd_quotient(cx, thread, intrinsic->scope);
  hd_matrix_product matched = {intrinsic, loop->where, thread, .sum = u.sum, .m = m, .n = n};
  matched.a = by_rows(cx, a, HD_ALONG_M, m, loops->step, &parts, scope);
  matched.b = by_rows(cx, b, HD_ALONG_N, n, loops->step, &parts, scope);
  nester->launch->uses_tensor_cores = true;
  return nester->hooks->matrix_instructions(cx, &matched);
}

hd_stmt hd_tensorize(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  inner_loops loops = find_loops(cx, frame, depth);
  const hd_intrinsic *intrinsic = loops.loop->intrinsic;
  nester->launch->routine.is_for_one_chip |= hd_capability_is_of_one_chip(intrinsic->capability);
  if (intrinsic->scope != HD_LANE) return matrix_products(cx, nester, frame, &loops);
  hd_stmt products = dot_products(cx, &loops, find_update(cx, nester, frame, loops.loop));
  return hd_over_axes(cx, nester, frame, depth, products);
}
