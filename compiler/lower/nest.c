// Wraps stores in their loops, maps loops to tasks and threads, and places allocations and barriers.
#include "compiler/lower/nest.h"

#include "compiler/ir/scalar.h"
#include "compiler/lower/absent_terms.h"
#include "compiler/lower/exits.h"
#include "compiler/lower/hooks.h"
#include "compiler/lower/live_loops.h"
#include "compiler/lower/long_sums.h"
#include "compiler/lower/passes.h"
#include "compiler/schedule/misfits.h"

enum { MAX_UNROLLED_TRIPS = 32 };

static hd_stmt barrier(hd_context *cx) {
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER});
}

// ---- Kinds of loop ----

hd_expr hd_digit_of(hd_context *cx, const hd_frame *frame, int depth, hd_expr id) {
  const hd_loops *nest = &frame->stage->nest;
  if (frame->counts_live_tasks && nest->items[depth]->kind != HD_GPU_THREAD)
    return hd_live_task_digit(cx, frame, depth, id);
  for (int inner = depth + 1; inner < nest->count; inner++)
    if (nest->items[inner]->kind == nest->items[depth]->kind)
      id = hd_quotient(cx, id, frame->vars[inner]->hi + 1);
  return hd_remainder(cx, id, frame->vars[depth]->hi + 1);
}

static hd_stmt thread_loop(hd_context *cx, const hd_routine *routine, const hd_frame *frame, int depth,
                           hd_stmt body) {
  body = hd_let(cx, frame->vars[depth], hd_digit_of(cx, frame, depth, routine->thread), body);
  // Spare threads repeat another's work without storing it. They skip it unless a barrier needs them.
  if (frame->threads >= routine->threads || hd_has_barrier(cx, body)) return body;
  return hd_if(cx, hd_below(cx, routine->thread, frame->threads), body, hd_nothing());
}

static hd_stmt cooperative_loop(hd_context *cx, const hd_routine *routine, const hd_frame *frame, hd_expr var,
                                hd_stmt body) {
  int64_t extent = var->hi + 1, trips = hd_ceil_divide(extent, routine->threads);
  hd_expr trip = hd_var(cx, "trip", trips),
          item = hd_add(cx, hd_times(cx, trip, routine->threads), routine->thread);
  hd_rewriter substitution =
      hd_substitution(cx, (hd_expr[]){var, frame->excess},
                      (hd_expr[]){hd_remainder(cx, item, extent), hd_quotient(cx, item, extent)}, 2);
  bool unrolls = trips <= MAX_UNROLLED_TRIPS && (frame->stage->pipeline_depth > 1 || !frame->inside.count);
  return hd_for(cx, trip, unrolls ? HD_UNROLLED : HD_SERIAL, hd_rewrite_stmt(cx, &substitution, body));
}

static hd_stmt make_loop(hd_context *cx, const hd_routine *routine, const hd_frame *frame, int depth,
                         hd_stmt body) {
  const hd_loop *loop = frame->stage->nest.items[depth];
  hd_expr var = frame->vars[depth];
  switch (loop->kind) {
  case HD_SERIAL:
    if (loop->is_partitioned) return hd_partition_serial(cx, var, body);
    break;
  case HD_ROLLED:
  case HD_UNROLLED:
  case HD_VECTORIZED: break;
  case HD_PARALLEL:
  case HD_GPU_BLOCK:
    return hd_let(cx, var, hd_digit_of(cx, frame, depth, routine->task),
                  loop->is_partitioned ? hd_partition_cases(cx, var, body) : body);
  case HD_GPU_THREAD: return thread_loop(cx, routine, frame, depth, body);
  case HD_COOPERATIVE: return cooperative_loop(cx, routine, frame, var, body);
  }
  return hd_for(cx, var, loop->kind, body);
}

// ---- What happens in a loop ----

static bool repeats(const hd_frame *frame, int loops) {
  for (int depth = 0; depth < loops; depth++) {
    hd_enclosure outer = frame->path.items[depth];
    if (outer.var->hi > 0 && outer.loop->kind != HD_GPU_BLOCK && outer.loop->kind != HD_GPU_THREAD)
      return true;
  }
  return false;
}

static bool reads_any(hd_context *cx, hd_stmt s, const hd_map *arrays) {
  hd_exprs loads = {0};
  if (arrays->count) hd_collect_in_stmt(cx, s, HD_LOAD, &loads);
  HD_EACH (load, loads)
    if (hd_map_get(arrays, (*load)->buffer)) return true;
  return false;
}

static bool is_pipelined(const hd_frame *frame) {
  return frame->stage->pipeline_depth > 1;
}

static bool has_pipeline(const hd_frame *frame, const hd_loop *loop) {
  HD_EACH (producer, frame->inside)
    if ((*producer)->stage->compute_at == loop && is_pipelined(*producer)) return true;
  return false;
}

// The stages computed at `loop`, then `rest`. A shared stage is complete before it is read, and is not
// written again until every thread has read it.
static hd_stmt with_producers(hd_context *cx, hd_nester *nester, const hd_frame *frame, const hd_loop *loop,
                              hd_stmt rest) {
  hd_stmts all = {0};
  hd_map unsettled = {0};
  bool is_rewritten = false;
  for (int i = frame->inside.count - 1; i >= 0; i--) {
    const hd_frame *producer = frame->inside.items[i];
    if (producer->stage->compute_at != loop || is_pipelined(producer)) continue;
    hd_stmt nest = hd_build_nest(cx, nester, producer);
    if (reads_any(cx, nest, &unsettled)) {
      HD_PUSH(cx, all, barrier(cx));
      unsettled = (hd_map){0};
    }
    HD_PUSH(cx, all, nest);
    if (producer->storage.array->space != HD_SHARED) continue;
    for (int member = 0; member < hd_member_count(producer->stage->func); member++)
      hd_map_put(cx, &unsettled, hd_member_array(&producer->storage, member), producer);
    is_rewritten = repeats(producer, producer->path.count);
  }
  if (unsettled.count) HD_PUSH(cx, all, barrier(cx));
  HD_PUSH(cx, all, rest);
  if (is_rewritten) HD_PUSH(cx, all, barrier(cx));
  return hd_block(cx, all.items, all.count);
}

static hd_stmt with_allocations(hd_context *cx, const hd_frame *frame, const hd_loop *loop, bool pipelined,
                                hd_stmt body) {
  HD_EACH (each, frame->inside) {
    const hd_stage *stage = (*each)->stage;
    if ((stage->store_at ? stage->store_at : stage->compute_at) != loop || is_pipelined(*each) != pipelined)
      continue;
    for (int member = 0; member < hd_member_count(stage->func); member++)
      body = hd_allocate(cx, hd_member_array(&(*each)->storage, member), body);
  }
  return body;
}

// Moves on by `distance` iterations of a loop. The end of a serial one leads into the next step around it.
static hd_rewriter iteration_ahead(hd_context *cx, const hd_frame *frame, int depth, int64_t distance) {
  const hd_loops *nest = &frame->stage->nest;
  hd_expr var = frame->vars[depth], ahead = hd_plus(cx, var, distance);
  if (!depth || nest->items[depth]->kind != HD_SERIAL || !nest->items[depth - 1]->is_step)
    return hd_substitution(cx, &var, &ahead, 1);
  hd_expr outer = frame->vars[depth - 1];
  return hd_substitution(cx, (hd_expr[]){var, outer},
                         (hd_expr[]){hd_remainder(cx, ahead, var->hi + 1),
                                     hd_add(cx, outer, hd_quotient(cx, ahead, var->hi + 1))},
                         2);
}

static hd_stmt with_prefetches(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth,
                               hd_stmt body) {
  hd_map fixed = {0};
  HD_EACH (outer, frame->path) hd_map_put(cx, &fixed, outer->var, frame);
  for (int i = 0; i <= depth; i++) hd_map_put(cx, &fixed, frame->vars[i], frame);
  HD_EACH (wish, frame->stage->prefetches) {
    if (hd_loop_depth(cx, wish->loop, wish->where) != depth) continue;
    hd_funcs sources = {0};
    if (hd_map_get(nester->frames, wish->producer)) HD_PUSH(cx, sources, wish->producer->result->func);
    hd_exprs calls =
        wish->producer->placement == HD_INLINE ? hd_func_calls(cx, wish->producer->func) : (hd_exprs){0};
    HD_EACH (call, calls) HD_PUSH(cx, sources, (*call)->func);
    HD_EACH (source, sources) {
      hd_array *array = hd_array_of(cx, nester, *source);
      if (array->space != HD_GLOBAL)
        hd_raise_at(cx, wish->where, "%s is computed inside the kernel's loops, and cannot be prefetched",
                    wish->producer->path);
      hd_rewriter ahead = iteration_ahead(cx, frame, depth, wish->distance);
      body = hd_prefetch_reads(cx, body, array, &fixed, &ahead);
    }
  }
  return body;
}

static hd_stmt build_copy(hd_context *cx, hd_nester *nester, const hd_frame *producer) {
  const hd_stage *stage = producer->stage;
  hd_stmt nest = hd_build_nest(cx, nester, producer);
  hd_exprs loads = {0};
  hd_collect_in_stmt(cx, nest, HD_LOAD, &loads);
  bool is_copy = stage->func->kind == HD_FUNC_PURE && !producer->inside.count;
  HD_EACH (load, loads) is_copy &= (*load)->buffer->space == HD_GLOBAL;
  if (!is_copy)
    hd_raise_at(cx, stage->where, "%s is pipelined, so it must be pure and read global memory alone",
                stage->path);
  return nest;
}

// NULL if no stage is pipelined over this loop.
static hd_stmt pipelined_loop(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth,
                              hd_stmt body) {
  const hd_loop *loop = frame->stage->nest.items[depth];
  hd_frames producers = {0};
  for (int i = frame->inside.count - 1; i >= 0; i--) {
    const hd_stage *stage = frame->inside.items[i]->stage;
    if (stage->compute_at != loop || !is_pipelined(frame->inside.items[i])) continue;
    HD_PUSH(cx, producers, frame->inside.items[i]);
    if (loop->kind != HD_SERIAL || loop->is_partitioned ||
        stage->pipeline_depth != producers.items[0]->stage->pipeline_depth)
      hd_raise_at(cx, stage->where, "stages are pipelined over a plain serial loop, and all to one depth");
  }
  if (!producers.count) return NULL;
  hd_stmt streamed = nester->hooks->streamed_loop(cx, nester, producers, body), fill = hd_nothing();
  if (streamed) return streamed;
  HD_EACH (producer, producers)
    if ((*producer)->stage->must_stream.source)
      hd_raise_misfit(
          cx, nester->kernel, (*producer)->stage->must_stream,
          "%s cannot be streamed: that takes a device with a copy engine, and one loop whose pipelined "
          "stages all stream swizzled boxes or windows of tensors; 'otherwise = pipeline' lets the "
          "block's threads copy it",
          (*producer)->stage->path);
  HD_EACH (producer, producers) fill = hd_then(cx, fill, build_copy(cx, nester, *producer));
  const hd_frame *first = producers.items[0];
  hd_stmt all = nester->hooks->pipelined_loop(cx, nester, producers, fill, body);
  if (repeats(first, first->path.count - 1)) all = hd_then(cx, all, barrier(cx));
  return with_allocations(cx, frame, loop, true, all);
}

// ---- Nests ----

// On the CPU, a sliding window skips what it has already, as soon as the loops so far can tell.
static hd_stmt skip_old(hd_context *cx, const hd_nester *nester, const hd_frame *frame, int depth,
                        hd_stmt body) {
  if (nester->launch->routine.thread || !hd_depends(cx, frame->is_new, frame->vars[depth])) return body;
  for (int inner = depth + 1; inner < frame->stage->nest.count; inner++)
    if (hd_depends(cx, frame->is_new, frame->vars[inner])) return body;
  return hd_if(cx, frame->is_new, body, hd_nothing());
}

static bool is_empty_loop(const hd_frame *frame, int depth) {
  return hd_extent_of(&frame->local, frame->stage->nest.items[depth]) == 0;
}

hd_stmt hd_over_axes(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth, hd_stmt body) {
  if (depth == frame->stage->nest.count) return body;
  body = hd_over_axes(cx, nester, frame, depth + 1, body);
  if (frame->stage->nest.items[depth]->is_step) return body;
  if (is_empty_loop(frame, depth)) return hd_nothing();
  return make_loop(cx, &nester->launch->routine, frame, depth,
                   hd_skip_dead_iterations(cx, nester, frame, depth, body));
}

static hd_stmt build_from(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth);

static hd_stmt build_iteration(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  const hd_loop *loop = frame->stage->nest.items[depth];
  hd_stmt body = hd_skip_absent_run(cx, frame, depth, build_from(cx, nester, frame, depth + 1));
  body = with_producers(cx, nester, frame, loop, body);
  return skip_old(cx, nester, frame, depth, with_allocations(cx, frame, loop, false, body));
}

static hd_stmt build_loop(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  if (depth == frame->stage->nest.count)
    return (frame->definition.kind == HD_FUNC_PURE ? hd_build_first_store : hd_build_update)(cx, nester,
                                                                                             frame);
  if (is_empty_loop(frame, depth)) return hd_nothing();
  const hd_loop *loop = frame->stage->nest.items[depth];
  if (loop->intrinsic) return hd_tensorize(cx, nester, frame, depth);
  const hd_lowering_hooks *hooks = nester->hooks;
  hd_stmt replacement = hooks->replace_loops ? hooks->replace_loops(cx, nester, frame, depth) : NULL;
  if (replacement) return replacement;
  const struct hd_ring *ring = nester->ring;
  hd_stmt body = hd_with_short_tiles(cx, nester, frame, depth, build_iteration);
  if (frame->stage->prefetches.count) body = with_prefetches(cx, nester, frame, depth, body);
  // A pipeline's iterations depend on each other, and a streamed loop's must agree with its loader's.
  bool may_skip = nester->ring == ring && !has_pipeline(frame, loop);
  hd_stmt live = body = may_skip ? hd_skip_dead_iterations(cx, nester, frame, depth, body) : body;
  hd_stmt blocked = hd_sum_in_blocks(cx, nester, frame, depth, &body);
  if (blocked) return blocked;
  if (may_skip && body != live) body = hd_skip_dead_iterations(cx, nester, frame, depth, body);
  if (hooks->guard_body) body = hooks->guard_body(cx, nester, frame->vars[depth], body);
  hd_stmt pipelined = pipelined_loop(cx, nester, frame, depth, body);
  return pipelined ? pipelined
                   : hd_with_exit(cx, nester, frame, depth,
                                  make_loop(cx, &nester->launch->routine, frame, depth, body));
}

static hd_stmt build_from(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  if (depth != frame->first_step || frame->definition.kind == HD_FUNC_PURE)
    return build_loop(cx, nester, frame, depth);
  hd_stmt start = hd_over_axes(cx, nester, frame, depth, hd_build_first_store(cx, nester, frame));
  hd_stmt steps = hd_with_block_totals(cx, nester, frame, build_loop(cx, nester, frame, depth));
  return hd_block(
      cx, (hd_stmt[]){start, hd_with_exchange(cx, nester, frame, steps), hd_redo_sums(cx, nester, frame)}, 3);
}

hd_stmt hd_build_nest(hd_context *cx, hd_nester *nester, const hd_frame *frame) {
  return build_from(cx, nester, frame, 0);
}
