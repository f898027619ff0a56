#include "compiler/lower/long_sums.h"

#include <math.h>

#include "compiler/ir/scalar.h"
#include "compiler/lower/passes.h"
#include "compiler/lower/tuples.h"

enum {
  BLOCK_TERMS = 256, // equal terms are the worst, and so many lose 4e-6
  // A product's tile of sums fills the registers, and would have to shrink to leave room for totals. Rounding
  // errors that fall at random stay under 1e-5 this long.
  PLAIN_PRODUCT_TERMS = 1 << 15,
  // Tensor cores round their factors to 11 bits or fewer, which hides the error of the sum for longer.
  TENSOR_BLOCK_TERMS = 1 << 17,
};

// ---- Where to cut ----

static void find_addition(hd_context *cx, hd_expr e, void *is_found) {
  (void)cx;
  *(bool *)is_found |= e->kind == HD_ADD && e->type == HD_F32;
}

static bool adds_floats(hd_context *cx, const hd_func *func) {
  bool is_found = func->combiner == HD_ADD && func->type == HD_F32;
  if (func->tuple) hd_visit(cx, func->tuple->combined, find_addition, &is_found);
  return is_found;
}

// A declared reduction does so if it combines tiles of such sums.
static bool sums_products(hd_context *cx, const hd_func *func) {
  hd_exprs calls = func->tuple ? hd_func_calls(cx, func) : (hd_exprs){0};
  HD_EACH (call, calls)
    if (hd_sums_products((*call)->func)) return true;
  return hd_sums_products(func);
}

// The terms of a block, or 0 if the frame's reduction needs none.
static int64_t block_terms(hd_context *cx, const hd_frame *frame) {
  const hd_func *func = frame->stage->func;
  if (func->kind != HD_FUNC_REDUCE || !adds_floats(cx, func)) return 0;
  int64_t steps = hd_domain_points(&func->steps), terms = BLOCK_TERMS;
  HD_EACH (loop, frame->stage->nest)
    if ((*loop)->intrinsic) terms = TENSOR_BLOCK_TERMS;
  if (sums_products(cx, func) && steps <= PLAIN_PRODUCT_TERMS / (func->parts ? func->parts : 1)) return 0;
  return steps > terms ? terms : 0;
}

// The iterations of the loop at `depth` that make a block; 0 if blocks end in another loop, or in none.
static int64_t block_length(hd_context *cx, const hd_frame *frame, int depth) {
  int64_t room = block_terms(cx, frame);
  for (int inner = frame->stage->nest.count - 1; inner > depth; inner--)
    if (frame->stage->nest.items[inner]->is_step && frame->vars[inner]->hi > 0)
      room /= frame->vars[inner]->hi + 1;
  return frame->stage->nest.items[depth]->is_step && frame->vars[depth]->hi >= room ? room : 0;
}

// ---- The totals ----

static hd_expr element(hd_context *cx, hd_array array, hd_expr index) {
  return hd_load(cx, HD_COPY(cx, hd_array, &array, 1), index, hd_bool(cx, true));
}

// A thread has a total for each sum that it works on between the first step and the last. Lanes come last.
static hd_expr new_total(hd_context *cx, const hd_nester *nester, const hd_frame *frame) {
  hd_expr index = hd_index(cx, 0);
  int64_t elements = 1;
  for (int of_lanes = 0; of_lanes < 2; of_lanes++) {
    for (int depth = frame->first_step; depth < frame->stage->nest.count; depth++) {
      const hd_loop *loop = frame->stage->nest.items[depth];
      if (loop->is_step || loop->kind == HD_GPU_THREAD || (loop->kind == HD_VECTORIZED) != of_lanes) continue;
      int64_t sharers = loop->kind == HD_COOPERATIVE ? nester->launch->routine.threads : 1;
      int64_t extent = hd_ceil_divide(frame->vars[depth]->hi + 1, sharers);
      index = hd_add(cx, hd_times(cx, index, extent), hd_quotient(cx, frame->vars[depth], sharers));
      elements *= extent;
    }
  }
  const hd_target *target = nester->kernel->target;
  const hd_func *func = &frame->definition;
  hd_expr *members = HD_ARRAY(cx, hd_expr, hd_member_count(func));
  for (int member = 0; member < hd_member_count(func); member++) {
    hd_dtype type = hd_member_type(func, member);
    hd_array totals = {"total", type, hd_thread_space(target, elements * (int64_t)hd_dtype_size(type)),
                       elements ? elements : 1, .alignment = target->api == HD_CPU ? 64 : 16};
    members[member] = element(cx, totals, index);
  }
  return hd_from_members(cx, func, members);
}

// One for each level, from the one that takes blocks.
static hd_exprs totals_of(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  hd_exprs *totals = hd_map_get(&nester->totals, frame);
  if (totals) return *totals;
  hd_map_put(cx, &nester->totals, frame, totals = HD_NEW(cx, hd_exprs));
  int64_t blocks = hd_domain_points(&frame->definition.steps) / BLOCK_TERMS;
  do {
    hd_expr total = new_total(cx, nester, frame);
    HD_PUSH(cx, *totals, total);
    blocks /= BLOCK_TERMS;
  } while (frame->definition.tuple && blocks > 1);
  return *totals;
}

// `block` counts the blocks of the loop at `depth`, of which there are about `blocks`.
static hd_stmt end_block_of_tuples(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth,
                                   hd_expr block, int64_t blocks) {
  const hd_func *func = &frame->definition;
  for (int outer = depth - 1; outer >= frame->first_step; outer--) {
    if (!frame->stage->nest.items[outer]->is_step) continue;
    block = hd_add(cx, block, hd_times(cx, frame->vars[outer], blocks));
    blocks *= frame->vars[outer]->hi + 1;
  }
  hd_exprs totals = totals_of(cx, nester, frame);
  hd_expr identity = hd_identity_of(cx, func);
  hd_stmt all = hd_nothing();
  for (int64_t level = 0, period = 1; level < totals.count; level++, period *= BLOCK_TERMS) {
    hd_expr to = totals.items[level],
            from = level ? totals.items[level - 1] : hd_own_element(cx, nester, frame);
    hd_stmt clear = level ? hd_assign_members(cx, func, from, identity)
                          : hd_store_own_element(cx, nester, frame, identity);
    hd_stmt carry = hd_then(cx, hd_assign_members(cx, func, to, hd_combine(cx, func, to, from)), clear);
    all = hd_then(cx, all,
                  hd_if(cx, hd_below(cx, hd_remainder(cx, block, period), 1),
                        hd_over_axes(cx, nester, frame, depth + 1, carry), hd_nothing()));
  }
  return all;
}

static hd_stmt end_block(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_expr block,
                         int64_t blocks) {
  if (frame->definition.tuple) return end_block_of_tuples(cx, nester, frame, depth, block, blocks);
  hd_expr sum = hd_own_element(cx, nester, frame), total = totals_of(cx, nester, frame).items[0];
  hd_expr next = element(cx, (hd_array){"next", HD_F32, HD_PRIVATE, 1, .alignment = 4}, hd_index(cx, 0));
  hd_expr is_finite = hd_binary(cx, HD_LT, hd_unary(cx, HD_ABS, next), hd_real(cx, HD_F32, INFINITY));
  hd_expr rest = hd_select(cx, is_finite, hd_add(cx, hd_sub(cx, total, next), sum), hd_real(cx, HD_F32, 0));
  hd_stmt all[] = {hd_assign(cx, next, hd_add(cx, total, sum)), hd_assign(cx, sum, rest),
                   hd_assign(cx, total, next)};
  return hd_over_axes(cx, nester, frame, depth + 1,
                      hd_allocate(cx, next->buffer, hd_block(cx, all, HD_COUNT(all))));
}

hd_stmt hd_with_block_totals(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_stmt steps) {
  const hd_exprs *totals = hd_map_get(&nester->totals, frame);
  if (!totals) return steps;
  const hd_func *func = &frame->definition;
  HD_EACH (total, *totals) {
    hd_stmt start = hd_assign_members(cx, func, *total, hd_identity_of(cx, func));
    hd_stmt end = hd_store_own_element(cx, nester, frame,
                                       hd_combine(cx, func, *total, hd_own_element(cx, nester, frame)));
    hd_stmt all[] = {hd_over_axes(cx, nester, frame, frame->first_step, start), steps,
                     hd_over_axes(cx, nester, frame, frame->first_step, end)};
    steps = hd_block(cx, all, HD_COUNT(all));
  }
  HD_EACH (total, *totals)
    for (int member = 0; member < hd_member_count(func); member++)
      steps = hd_allocate(cx, hd_member_of(cx, func, *total, member)->buffer, steps);
  return steps;
}

// ---- The loop ----

static hd_stmt loop_like(hd_context *cx, const hd_loop *loop, hd_expr var, hd_stmt body) {
  return loop->is_partitioned ? hd_partition_serial(cx, var, body) : hd_for(cx, var, HD_SERIAL, body);
}

hd_stmt hd_sum_in_blocks(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt *body) {
  int64_t length = block_length(cx, frame, depth);
  if (!length) return NULL;
  const hd_loop *loop = frame->stage->nest.items[depth];
  hd_expr var = frame->vars[depth];
  // The last iteration, which may hang over the end, is in no whole block.
  int64_t blocks = var->hi / length;
  // A pipeline runs through the whole loop. Beside the stages that are computed in it, a test costs nothing.
  if (length == 1 || loop->kind != HD_SERIAL || frame->inside.count) {
    hd_expr is_last = hd_binary(cx, HD_LE, hd_index(cx, length - 1), hd_remainder(cx, var, length));
    hd_stmt end = end_block(cx, nester, frame, depth, hd_quotient(cx, var, length), blocks);
    *body = hd_then(cx, *body, hd_if(cx, is_last, end, hd_nothing()));
    return NULL;
  }
  hd_expr block = hd_var(cx, "block", blocks), step = hd_var(cx, var->name, length);
  hd_stmt end = end_block(cx, nester, frame, depth, block, blocks);
  hd_expr late = hd_var_between(cx, var->name, blocks * length, var->hi);
  hd_stmt one = hd_for(cx, step, HD_SERIAL,
                       hd_substitute_stmt(cx, *body, var, hd_add(cx, hd_times(cx, block, length), step)));
  return hd_then(cx, loop_like(cx, loop, block, hd_then(cx, one, end)),
                 loop_like(cx, loop, late, hd_substitute_stmt(cx, *body, var, late)));
}
