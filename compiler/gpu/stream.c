// The readers' side of a streamed loop.
#include "compiler/gpu/stream.h"

#include "compiler/gpu/passes.h"
#include "compiler/gpu/ring.h"
#include "compiler/lower/live_loops.h"
#include "runtime/capabilities.h"

static bool can_stream(const hd_nester *nester, hd_frames producers) {
  const hd_target *target = nester->kernel->target;
  int64_t threads = nester->launch->routine.threads;
  if (nester->ring || !hd_target_can(target, HD_HAS_COPY_ENGINE) || threads % HD_WARP ||
      threads + HD_WARP > target->max_threads)
    return false;
  HD_EACH (producer, producers)
    if (!(*producer)->stage->is_streamed) return false;
  // Every warp must come to every iteration, once.
  HD_EACH (outer, producers.items[0]->path) {
    const hd_frame *host = hd_map_get(nester->frames, outer->loop->stage);
    hd_loop_kind kind = outer->loop->kind;
    if (outer->loop->is_partitioned || kind == HD_COOPERATIVE || kind == HD_VECTORIZED ||
        (kind == HD_GPU_THREAD && host->threads != threads))
      return false;
  }
  return true;
}

// The tests of the loop's stage that, once false, stay so for the rest of the loop and all inside it.
static hd_expr need_of(hd_context *cx, const hd_nester *nester, const hd_frame *producer,
                       hd_enclosure first) {
  const hd_frame *host = hd_map_get(nester->frames, first.loop->stage);
  hd_expr is_needed = hd_bool(cx, true), guard = host->guard, rest;
  for (int i = 0; i < (guard->kind == HD_AND ? guard->count : 1); i++) {
    hd_expr test = guard->kind == HD_AND ? guard->args[i] : guard;
    int64_t stride;
    if (test->kind != HD_LT || !hd_split_stride(cx, test->args[0], first.var, &stride, &rest) || stride <= 0)
      continue;
    hd_exprs vars = {0};
    hd_collect(cx, rest, HD_VAR, &vars);
    HD_EACH (outer, producer->path)
      vars.count -= outer->loop->kind == HD_GPU_BLOCK && hd_depends(cx, rest, outer->var);
    if (!vars.count) is_needed = hd_and(cx, is_needed, test);
  }
  return is_needed;
}

static hd_ring *create_ring(hd_context *cx, hd_nester *nester, hd_frames producers) {
  const hd_frame *first = producers.items[0];
  hd_routine *routine = &nester->launch->routine;
  hd_ring *r = HD_NEW(cx, hd_ring);
  *r = (hd_ring){producers, HD_ARRAY(cx, hd_tile_map, producers.count), .slot = first->storage.slot,
                 .wraps = hd_times_computed(first) > first->stage->pipeline_depth,
                 .is_needed = hd_bool(cx, true)};
  if (hd_times_computed(first) > INT32_MAX) return NULL;
  for (int i = 0; i < producers.count; i++)
    if (!hd_find_tile_map(cx, nester, producers.items[i], &r->tiles[i])) return NULL;
  for (int i = 0; i < producers.count; i++) {
    const hd_array *source = hd_array_of(cx, nester, r->tiles[i].source);
    while (routine->arguments.items[r->tiles[i].map.argument] != source) r->tiles[i].map.argument++;
    HD_PUSH(cx, routine->maps, r->tiles[i].map);
  }
  HD_EACH (outer, first->path) {
    if (outer->loop->kind > HD_UNROLLED || outer->var->hi == 0) continue;
    if (!r->loops.count) r->is_needed = hd_loop_goes_on(cx, nester, *outer);
    if (!r->loops.count && outer->loop != first->stage->compute_at)
      r->is_needed = hd_and(cx, r->is_needed, need_of(cx, nester, first, *outer));
    HD_PUSH(cx, r->loops, outer->var);
  }
  hd_ring_allocate(cx, r);
  return r;
}

// Frees the copy that was read last.
static hd_stmt release(hd_context *cx, const hd_routine *routine, const hd_ring *r, hd_expr when) {
  if (!r->wraps) return hd_nothing();
  hd_expr last = hd_var(cx, "last", r->slot->hi + 1);
  hd_instruction_operand barrier = hd_address_operand(cx, r->free, last);
  hd_stmt arrival = hd_if(cx, hd_and(cx, when, hd_below(cx, hd_remainder(cx, routine->thread, HD_WARP), 1)),
                          hd_instruction_of(cx, HD_MBARRIER_ARRIVE, 0, &barrier, 1), hd_nothing());
  return hd_let(cx, last, hd_ring_last_slot(cx, r), arrival);
}

hd_stmt hd_with_slot(hd_context *cx, hd_frames producers, hd_expr slot, hd_stmt s) {
  HD_EACH (producer, producers)
    if ((*producer)->storage.slot) s = hd_substitute_stmt(cx, s, (*producer)->storage.slot, slot);
  return s;
}

hd_stmt hd_streamed_loop(hd_context *cx, hd_nester *nester, hd_frames producers, hd_stmt body) {
  hd_ring *r = can_stream(nester, producers) ? create_ring(cx, nester, producers) : NULL;
  if (!r) return NULL;
  nester->ring = r;
  r->needs = hd_register_needs_of(cx, body);

  const hd_routine *routine = &nester->launch->routine;
  const hd_frame *first = producers.items[0];
  hd_expr var = first->path.items[first->path.count - 1].var, always = hd_bool(cx, true);
  hd_stmt await = NULL;
  body = hd_with_slot(cx, producers, r->slot, hd_without_await(cx, body, &await));
  body = hd_then(cx, hd_ring_await(cx, r, r->full, false), body);
  if (!await) {
    hd_stmt iteration[] = {hd_ring_advance(cx, r, body), hd_instruction_of(cx, HD_SYNC_WARP, 0, NULL, 0),
                           release(cx, routine, r, always)};
    return hd_for(cx, var, HD_SERIAL,
                  hd_skip_idle_iterations(cx, nester, var, hd_block(cx, iteration, HD_COUNT(iteration))));
  }
  // An asynchronous body runs on into the next iteration, which frees its copy.
  hd_stmt iteration[] = {body, hd_lenient_await(cx),
                         release(cx, routine, r, hd_binary(cx, HD_LE, hd_index(cx, 1), var))};
  hd_stmt step = hd_ring_advance(cx, r, hd_block(cx, iteration, HD_COUNT(iteration)));
  hd_stmt all[] = {hd_for(cx, var, HD_SERIAL, hd_skip_idle_iterations(cx, nester, var, step)), await,
                   release(cx, routine, r, always)};
  return hd_block(cx, all, HD_COUNT(all));
}

hd_stmt hd_skip_idle_iterations(hd_context *cx, const hd_nester *nester, hd_expr var, hd_stmt body) {
  const hd_ring *r = nester->ring;
  return r && r->loops.count && r->loops.items[0] == var ? hd_if(cx, r->is_needed, body, hd_nothing()) : body;
}
