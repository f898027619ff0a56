#include "compiler/lower/long_sums.h"

#include <math.h>

#include "compiler/ir/scalar.h"
#include "compiler/lower/passes.h"

enum {
  BLOCK_TERMS = 256, // equal terms are the worst, and so many lose 4e-6
  // A product's tile of sums fills the registers, and would have to shrink to leave room for totals. Rounding
  // errors that fall at random stay under 1e-5 this long.
  PLAIN_PRODUCT_TERMS = 1 << 15,
  // Tensor cores round their factors to 11 bits or fewer, which hides the error of the sum for longer.
  TENSOR_BLOCK_TERMS = 1 << 17,
};

// ---- Where to cut ----

// The terms of a block, or 0 if the frame's reduction needs none.
static int64_t block_terms(const hd_frame *frame) {
  const hd_func *func = frame->stage->func;
  if (func->kind != HD_FUNC_REDUCE || func->combiner != HD_ADD || func->type != HD_F32) return 0;
  int64_t steps = hd_domain_points(&func->steps), terms = BLOCK_TERMS;
  HD_EACH (loop, frame->stage->nest)
    if ((*loop)->intrinsic) terms = TENSOR_BLOCK_TERMS;
  if (hd_sums_products(func) && steps <= PLAIN_PRODUCT_TERMS / (func->parts ? func->parts : 1)) return 0;
  return steps > terms ? terms : 0;
}

// The iterations of the loop at `depth` that make a block; 0 if blocks end in another loop, or in none.
static int64_t block_length(const hd_frame *frame, int depth) {
  int64_t room = block_terms(frame);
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
static hd_expr total_of(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  hd_expr total = hd_map_get(&nester->totals, frame), index = hd_index(cx, 0);
  if (total) return total;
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
  hd_array totals = {"total", HD_F32, hd_thread_space(target, elements * (int64_t)sizeof(float)),
                     elements ? elements : 1, .alignment = target->api == HD_CPU ? 64 : 16};
  total = element(cx, totals, index);
  hd_map_put(cx, &nester->totals, frame, (void *)total);
  return total;
}

static hd_stmt end_block(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  hd_expr sum = hd_own_element(cx, nester, frame), total = total_of(cx, nester, frame);
  hd_expr next = element(cx, (hd_array){"next", HD_F32, HD_PRIVATE, 1, .alignment = 4}, hd_index(cx, 0));
  hd_expr is_finite = hd_binary(cx, HD_LT, hd_unary(cx, HD_ABS, next), hd_real(cx, HD_F32, INFINITY));
  hd_expr rest = hd_select(cx, is_finite, hd_add(cx, hd_sub(cx, total, next), sum), hd_real(cx, HD_F32, 0));
  hd_stmt all[] = {hd_assign(cx, next, hd_add(cx, total, sum)), hd_assign(cx, sum, rest),
                   hd_assign(cx, total, next)};
  return hd_over_axes(cx, nester, frame, depth + 1,
                      hd_allocate(cx, next->buffer, hd_block(cx, all, HD_COUNT(all))));
}

hd_stmt hd_with_block_totals(hd_context *cx, hd_nester *nester, const hd_frame *frame, hd_stmt steps) {
  hd_expr total = hd_map_get(&nester->totals, frame);
  if (!total) return steps;
  hd_expr sum = hd_own_element(cx, nester, frame);
  hd_stmt all[] = {
      hd_over_axes(cx, nester, frame, frame->first_step, hd_assign(cx, total, hd_real(cx, HD_F32, 0))), steps,
      hd_over_axes(cx, nester, frame, frame->first_step, hd_assign(cx, sum, hd_add(cx, total, sum)))};
  return hd_allocate(cx, total->buffer, hd_block(cx, all, HD_COUNT(all)));
}

// ---- The loop ----

static hd_stmt loop_like(hd_context *cx, const hd_loop *loop, hd_expr var, hd_stmt body) {
  return loop->is_partitioned ? hd_partition_serial(cx, var, body) : hd_for(cx, var, HD_SERIAL, body);
}

hd_stmt hd_sum_in_blocks(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt *body) {
  int64_t length = block_length(frame, depth);
  if (!length) return NULL;
  const hd_loop *loop = frame->stage->nest.items[depth];
  hd_expr var = frame->vars[depth];
  hd_stmt end = end_block(cx, nester, frame, depth);
  // A pipeline runs through the whole loop. Beside the stages that are computed in it, a test costs nothing.
  if (length == 1 || loop->kind != HD_SERIAL || frame->inside.count) {
    hd_expr is_last = hd_binary(cx, HD_LE, hd_index(cx, length - 1), hd_remainder(cx, var, length));
    *body = hd_then(cx, *body, hd_if(cx, is_last, end, hd_nothing()));
    return NULL;
  }
  // The last iteration, which may hang over the end, is in no whole block.
  int64_t blocks = var->hi / length;
  hd_expr block = hd_var(cx, "block", blocks), step = hd_var(cx, var->name, length);
  hd_expr late = hd_var_between(cx, var->name, blocks * length, var->hi);
  hd_stmt one = hd_for(cx, step, HD_SERIAL,
                       hd_substitute_stmt(cx, *body, var, hd_add(cx, hd_times(cx, block, length), step)));
  return hd_then(cx, loop_like(cx, loop, block, hd_then(cx, one, end)),
                 loop_like(cx, loop, late, hd_substitute_stmt(cx, *body, var, late)));
}
