// The loader of a streamed loop, and the block that has it beside the readers.
#include "compiler/base/text.h"
#include "compiler/gpu/passes.h"
#include "compiler/gpu/ring.h"
#include "compiler/gpu/stream.h"
#include "compiler/ir/scalar.h"

enum { LEAD_COPIES = 4 };

// ---- Copies ----

static hd_instruction_operand map_operand(hd_context *cx, const hd_routine *routine, int map) {
  hd_array *source = routine->arguments.items[routine->maps.items[map].argument];
  return (hd_instruction_operand){HD_MAP, .element = hd_load(cx, source, hd_index(cx, 0), hd_bool(cx, true))};
}

static hd_stmt copy_tile(hd_context *cx, const hd_routine *routine, const hd_ring *r, int which) {
  const hd_tile_map *tile = &r->tiles[which];
  const hd_storage *storage = &r->stages.items[which]->storage;
  hd_instruction copy = {.opcode = HD_COPY_TILE, .number = which};
  HD_PUSH(cx, copy.operands, hd_address_operand(cx, storage->array, storage->offset));
  HD_PUSH(cx, copy.operands, map_operand(cx, routine, which));
  HD_PUSH(cx, copy.operands, hd_address_operand(cx, r->full, r->slot));
  for (uint32_t axis = 0; axis < tile->map.rank; axis++)
    HD_PUSH(cx, copy.operands, hd_number_operand(tile->start[axis]));
  for (uint32_t axis = 0; tile->map.pixels && axis < tile->map.rank - 2; axis++)
    HD_PUSH(cx, copy.operands, hd_number_operand(tile->taps[axis]));
  return hd_instruction_stmt(cx, copy);
}

// A ring of weights alone may fill long before it is needed. Asked for at once, its copies would stand in the
// memory's queues ahead of the few loads that the running launches wait for. So they go one at a time, until
// a reader says at `started` that those launches have ended.
static hd_stmt pace(hd_context *cx, const hd_ring *r) {
  if (!r->started) return hd_nothing();
  hd_instruction_operand operands[] = {hd_address_operand(cx, r->full, r->slot),
                                       hd_address_operand(cx, r->started, hd_index(cx, 0))};
  return hd_instruction_of(cx, HD_MBARRIER_AWAIT_EITHER, 0, operands, 2);
}

// Such a launch lets the next one start a few copies before its last. That one's first copies then fill the
// gap between the two, where earlier they would have taken their time from this one. `extents` are the
// loops'.
static hd_stmt start_later(hd_context *cx, const hd_ring *r, const int64_t *extents) {
  if (!r->started) return hd_nothing();
  hd_expr copy = hd_ravel(cx, r->loops.items, extents, r->loops.count);
  return hd_if(cx, hd_binary(cx, HD_LE, hd_index(cx, copy->hi - LEAD_COPIES), copy),
               hd_instruction_of(cx, HD_START_LATER, 0, NULL, 0), hd_nothing());
}

// `opcode` is HD_MBARRIER_INIT or HD_MBARRIER_ARRIVE.
static hd_stmt at_started(hd_context *cx, const hd_ring *r, hd_opcode opcode) {
  if (!r->started) return hd_nothing();
  hd_instruction_operand operands[] = {hd_address_operand(cx, r->started, hd_index(cx, 0)),
                                       hd_number_operand(hd_index(cx, 1))};
  return hd_instruction_of(cx, opcode, 0, operands, opcode == HD_MBARRIER_INIT ? 2 : 1);
}

static hd_stmt set_up(hd_context *cx, const hd_routine *routine, const hd_ring *r) {
  hd_stmts all = {0};
  for (int map = 0; map < routine->maps.count; map++) {
    hd_instruction_operand operand = map_operand(cx, routine, map);
    HD_PUSH(cx, all, hd_instruction_of(cx, HD_PREFETCH_MAP, map, &operand, 1));
  }
  for (int i = 0; i < 2 * (r->slot->hi + 1); i++) {
    hd_instruction_operand operands[] = {
        hd_address_operand(cx, i % 2 ? r->free : r->full, hd_index(cx, i / 2)),
        hd_number_operand(hd_index(cx, i % 2 ? routine->threads / HD_WARP : 1))};
    HD_PUSH(cx, all, hd_instruction_of(cx, HD_MBARRIER_INIT, 0, operands, 2));
  }
  HD_PUSH(cx, all, at_started(cx, r, HD_MBARRIER_INIT));
  HD_PUSH(cx, all, hd_instruction_of(cx, HD_ASYNC_FENCE, 0, NULL, 0));
  return hd_block(cx, all.items, all.count);
}

// A loop over `var`; if it `splits`, then one for each digit that `body` takes of it, such as a window's
// taps.
static hd_stmt loop_by_digits(hd_context *cx, hd_expr var, hd_stmt body, bool splits) {
  hd_exprs divisions = {0};
  if (splits) hd_collect_in_stmt(cx, body, HD_DIV, &divisions);
  int64_t extent = var->hi + 1, least = extent;
  HD_EACH (each, divisions) {
    hd_expr divisor = (*each)->args[1];
    int64_t common =
        divisor->kind == HD_CONST && hd_depends(cx, *each, var) ? hd_gcd(divisor->integer, extent) : 1;
    if (common > 1 && common < least) least = common;
  }
  if (least == extent) return hd_for(cx, var, HD_SERIAL, body);
  hd_expr outer = hd_var(cx, var->name, extent / least), inner = hd_var(cx, var->name, least);
  body = hd_substitute_stmt(cx, body, var, hd_add(cx, hd_times(cx, outer, least), inner));
  return loop_by_digits(cx, outer, hd_for(cx, inner, HD_SERIAL, body), true);
}

// The first weights are on their way before the launches that this one depends on have ended.
static hd_stmt load(hd_context *cx, const hd_nester *nester, const hd_ring *r) {
  const hd_routine *routine = &nester->launch->routine;
  int64_t bytes = 0, *extents = HD_ARRAY(cx, int64_t, r->loops.count);
  hd_stmt weights = hd_nothing(), others = hd_nothing(), nothing = hd_nothing();
  for (int i = 0; i < r->stages.count; i++) {
    hd_stmt *kind = routine->arguments.items[r->tiles[i].map.argument]->is_constant ? &weights : &others;
    *kind = hd_then(cx, *kind, hd_with_slot(cx, r->stages, r->slot, copy_tile(cx, routine, r, i)));
    bytes += r->tiles[i].bytes;
  }
  hd_instruction_operand expected[] = {hd_address_operand(cx, r->full, r->slot),
                                       hd_number_operand(hd_index(cx, bytes))};
  weights = hd_then(cx, hd_instruction_of(cx, HD_MBARRIER_EXPECT, 0, expected, 2), weights);

  hd_expr *values = HD_ARRAY(cx, hd_expr, r->loops.count);
  for (int i = 0; i < r->loops.count; i++) extents[i] = r->loops.items[i]->hi + 1;
  hd_unravel(cx, r->slot, extents, r->loops.count, values);
  hd_rewriter at_first = hd_substitution(cx, r->loops.items, values, r->loops.count);
  hd_stmt early = hd_then(cx, weights, pace(cx, r));
  hd_stmt first =
      hd_for(cx, r->slot, HD_SERIAL, hd_rewrite_stmt(cx, &at_first, hd_if(cx, r->is_needed, early, nothing)));

  weights = r->wraps ? hd_then(cx, hd_ring_await(cx, r, r->free, true), weights) : nothing;
  hd_stmt rest =
      hd_ring_advance(cx, r, hd_then(cx, hd_if(cx, hd_ring_has_wrapped(cx, r), weights, nothing), others));
  rest = hd_then(cx, start_later(cx, r, extents), rest);
  for (int i = r->loops.count; i-- > 0;)
    rest = loop_by_digits(cx, r->loops.items[i], hd_skip_idle_iterations(cx, nester, r->loops.items[i], rest),
                          i == r->loops.count - 1);
  hd_stmt all =
      hd_block(cx, (hd_stmt[]){first, hd_instruction_of(cx, HD_AWAIT_EARLIER, 0, NULL, 0), rest}, 3);

  const hd_frame *stage = r->stages.items[0];
  for (int depth = stage->path.count; depth-- > 0;)
    if (stage->path.items[depth].loop->kind == HD_GPU_BLOCK)
      all = hd_let(cx, stage->path.items[depth].var, hd_digit_of(cx, stage->root, depth, routine->task), all);
  return all;
}

// ---- The block ----

static hd_stmt without_loader(hd_context *cx, hd_stmt s, void *barrier) {
  return s->kind == HD_BARRIER ? barrier : hd_map_children(cx, s, without_loader, barrier);
}

static hd_stmt with_ring(hd_context *cx, const hd_ring *r, hd_stmt body) {
  if (r->started) body = hd_allocate(cx, r->started, body);
  body = hd_allocate(cx, r->full, hd_allocate(cx, r->free, body));
  HD_EACH (stage, r->stages) body = hd_allocate(cx, (*stage)->storage.array, body);
  return body;
}

static hd_stmt set_registers(hd_context *cx, hd_register_budget budget, bool is_loader) {
  if (!budget.loader_registers) return hd_nothing();
  return hd_instruction_of(cx, is_loader ? HD_LOWER_REGISTERS : HD_RAISE_REGISTERS,
                           (int)(is_loader ? budget.loader_registers : budget.registers), NULL, 0);
}

// Binds `var` to what an instruction makes of `operand`.
static hd_stmt let_by(hd_context *cx, hd_expr var, hd_opcode opcode, hd_expr operand, hd_stmt body) {
  hd_array *saved = hd_array_create(cx, hd_format(cx, "%s_saved", var->name), HD_U32, HD_PRIVATE, 1);
  hd_expr value = hd_load(cx, saved, hd_index(cx, 0), hd_bool(cx, true));
  hd_stmt made = hd_instruction_of(
      cx, opcode, 0, (hd_instruction_operand[]){{HD_WRITES, .element = value}, hd_number_operand(operand)},
      2);
  return hd_allocate(cx, saved, hd_then(cx, made, hd_let(cx, var, hd_cast(cx, HD_INDEX, value), body)));
}

// After an election, the assembler knows that one thread runs, and gives each copy no loop over threads.
static hd_stmt by_one_thread(hd_context *cx, hd_stmt body) {
  hd_array *saved = hd_array_create(cx, "is_elected", HD_U32, HD_PRIVATE, 1);
  hd_instruction_operand flag = {HD_WRITES,
                                 .element = hd_load(cx, saved, hd_index(cx, 0), hd_bool(cx, true))};
  hd_stmt election = hd_instruction_of(cx, HD_ELECT, 0, &flag, 1);
  return hd_allocate(
      cx, saved, hd_then(cx, election, hd_if(cx, hd_cast(cx, HD_BOOL, flag.element), body, hd_nothing())));
}

typedef struct {
  hd_expr loop, thread;
} renewal;

// Hides that the thread's number stays the same from one tile to the next. The compiler would else keep the
// epilogue's biases and addresses in registers that the sums need.
static hd_stmt renew_lane(hd_context *cx, hd_stmt s, void *state) {
  const renewal *wish = state;
  if (s->kind != HD_FOR || s->loop.var != wish->loop) return hd_map_children(cx, s, renew_lane, state);
  hd_expr lane = hd_var(cx, "lane", HD_WARP),
          thread = hd_add(cx, hd_times(cx, hd_quotient(cx, wish->thread, HD_WARP), HD_WARP), lane);
  hd_stmt body = hd_substitute_stmt(cx, s->loop.body, wish->thread, thread);
  return hd_for(cx, s->loop.var, HD_SERIAL,
                let_by(cx, lane, HD_OPAQUE_MOVE, hd_remainder(cx, wish->thread, HD_WARP), body));
}

void hd_add_loader(hd_context *cx, hd_nester *nester) {
  hd_ring *r = nester->ring;
  if (!r) return;
  hd_routine *routine = &nester->launch->routine;
  if (hd_streams_weights_alone(routine)) r->started = hd_array_create(cx, "started", HD_U64, HD_SHARED, 1);
  hd_stmt work = routine->body, nothing = hd_nothing();
  routine->body = with_ring(cx, r, work);
  hd_place_local_arrays(cx, routine);
  hd_register_budget budget = hd_budget_registers(r->needs, nester->kernel->target, routine);

  int64_t readers = routine->threads, threads = readers + budget.loader_threads;
  hd_expr thread = hd_var(cx, "any_thread", threads),
          is_loader = hd_binary(cx, HD_EQ, thread, hd_index(cx, readers));
  hd_expr any_warp = hd_var(cx, "any_warp", threads / HD_WARP),
          warp = hd_var(cx, "reader_warp", readers / HD_WARP);
  work = hd_read_first(cx, work, hd_idle_registers(r->needs, budget));
  hd_expr is_loading_warp = hd_below(cx, any_warp, readers / HD_WARP + 1);
  work = without_loader(cx, work, (void *)hd_instruction_of(cx, HD_SYNC_THREADS, (int)readers, NULL, 0));
  const hd_frame *stage = r->stages.items[0];
  if (r->loops.count && r->loops.items[0] != stage->path.items[stage->path.count - 1].var)
    work = renew_lane(cx, work, &(renewal){r->loops.items[0], routine->thread});
  work = hd_substitute_stmt(cx, work, routine->thread,
                            hd_add(cx, hd_times(cx, warp, HD_WARP), hd_remainder(cx, thread, HD_WARP)));
  hd_stmt reading[] = {
      set_registers(cx, budget, false),
      hd_instruction_of(cx, r->started ? HD_AWAIT_EARLIER : HD_AWAIT_AND_START_LATER, 0, NULL, 0),
      hd_if(cx, hd_below(cx, thread, 1), at_started(cx, r, HD_MBARRIER_ARRIVE), nothing),
      hd_let(cx, warp, any_warp, work)};
  hd_stmt loading = hd_then(cx, set_registers(cx, budget, true),
                            hd_if(cx, is_loading_warp, by_one_thread(cx, load(cx, nester, r)), nothing));
  hd_stmt all[] = {hd_if(cx, is_loader, set_up(cx, routine, r), nothing),
                   hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER}),
                   hd_if(cx, hd_binary(cx, HD_LE, hd_index(cx, readers / HD_WARP), any_warp),
                         hd_ring_counted(cx, r, loading),
                         hd_ring_counted(cx, r, hd_block(cx, reading, HD_COUNT(reading))))};
  // From the shuffle, the assembler learns that a warp's threads agree on its number.
  routine->body = with_ring(cx, r,
                            let_by(cx, any_warp, HD_SHUFFLE_FIRST, hd_quotient(cx, thread, HD_WARP),
                                   hd_block(cx, all, HD_COUNT(all))));
  routine->thread = thread;
  routine->threads = threads;
  routine->resident = (int)budget.blocks;
  routine->awaits_earlier = routine->is_for_one_chip = true;
}
