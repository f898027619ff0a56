#include "compiler/lower/stream.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/ir/scalar.h"
#include "compiler/lower/passes.h"
#include "compiler/lower/tile_map.h"

enum { WARP = 32, GROUP = 4 * WARP, RESERVED_SHARED_BYTES = 1024 };
// A multiprocessor has four parts, each with its own registers and a quarter of the warps.
enum { PARTS = 4, PART_REGISTERS = 16384, REGISTER_GRAIN = 8, MAX_REGISTERS = 240, MAX_WARPS = 64 };
// What the loader needs, and what a reader needs beside its sums: at least, and so that it never spills.
enum { LOADER_REGISTERS = 24, SPARE_REGISTERS = 32, AMPLE_REGISTERS = 88 };

enum { SLOT, LAP, LAST_SLOT, COUNTERS };

typedef struct hd_ring {
  hd_frames stages;
  hd_tile_map *tiles;
  hd_array *full, *free;
  hd_expr slot; // the variable for the copy in use
  bool wraps;   // a copy is filled more than once
  // Each thread counts its way round the ring, since dividing would take longer than a small panel's
  // products.
  hd_array *place;
  hd_exprs loops;    // the variables of the serial loops around the stages, outermost first
  hd_expr is_needed; // false from some iteration of the first of those on
  int64_t sums;      // the registers that a thread's instructions accumulate in,
  int64_t widest;    // and the most of those that one has
} ring;

// ---- Instructions ----

static hd_stmt instruction(hd_context *cx, const char *text, const hd_operand *operands, int count) {
  hd_instruction made = {.text = text};
  for (int i = 0; i < count; i++) HD_PUSH(cx, made.operands, operands[i]);
  return hd_instruction_stmt(cx, made);
}

static hd_operand address(hd_context *cx, hd_array *array, hd_expr index) {
  return (hd_operand){.use = HD_TILE_ADDRESS, .element = hd_load(cx, array, index, hd_bool(cx, true))};
}

static hd_operand number(hd_expr value) {
  return (hd_operand){.use = HD_NUMBER, .element = value};
}

static hd_expr counter(hd_context *cx, const ring *r, int which) {
  return hd_load(cx, r->place, hd_index(cx, which), hd_bool(cx, true));
}

static hd_stmt set_counter(hd_context *cx, const ring *r, int which, hd_expr value) {
  return hd_store_stmt(cx, (hd_store){r->place, hd_index(cx, which), value, hd_bool(cx, true), .lane = NULL});
}

static hd_stmt with_counters(hd_context *cx, const ring *r, hd_stmt body) {
  for (int which = 0; which < COUNTERS; which++)
    body = hd_then(cx, set_counter(cx, r, which, hd_integer(cx, HD_I32, 0)), body);
  return hd_allocate(cx, r->place, body);
}

// Runs `body` with the next copy.
static hd_stmt take_turn(hd_context *cx, const ring *r, hd_stmt body) {
  hd_expr slot = counter(cx, r, SLOT), one = hd_integer(cx, HD_I32, 1), lap = counter(cx, r, LAP);
  hd_expr is_last = hd_binary(cx, HD_EQ, slot, hd_integer(cx, HD_I32, r->slot->hi));
  hd_stmt all[] = {
      hd_let(cx, r->slot, hd_cast(cx, HD_INDEX, slot), body), set_counter(cx, r, LAST_SLOT, slot),
      set_counter(cx, r, LAP, hd_select(cx, is_last, hd_add(cx, lap, one), lap)),
      set_counter(cx, r, SLOT, hd_select(cx, is_last, hd_integer(cx, HD_I32, 0), hd_add(cx, slot, one)))};
  return hd_block(cx, all, HD_COUNT(all));
}

// Until the copy's barrier has been passed in this lap, or in the one before.
static hd_stmt await_copy(hd_context *cx, const ring *r, hd_array *barriers, bool in_last_lap) {
  hd_expr lap = hd_add(cx, counter(cx, r, LAP), hd_integer(cx, HD_I32, in_last_lap));
  hd_operand operands[] = {address(cx, barriers, r->slot),
                           number(hd_binary(cx, HD_BIT_AND, lap, hd_integer(cx, HD_I32, 1)))};
  struct hd_stmt_node wait =
      *instruction(cx,
                   "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
                   "@!done bra again; }",
                   operands, 2);
  wait.instruction.is_barrier = true;
  return hd_stmt_create(cx, wait);
}

static hd_operand map_operand(hd_context *cx, const hd_routine *routine, int map) {
  hd_array *source = routine->arguments.items[routine->maps.items[map].argument];
  return (hd_operand){HD_MAP, hd_load(cx, source, hd_index(cx, 0), hd_bool(cx, true))};
}

static hd_stmt copy_tile(hd_context *cx, const hd_routine *routine, const ring *r, int which) {
  const hd_tile_map *tile = &r->tiles[which];
  const hd_storage *storage = &r->stages.items[which]->storage;
  hd_instruction copy = {.map = which};
  HD_PUSH(cx, copy.operands, address(cx, storage->array, storage->offset));
  HD_PUSH(cx, copy.operands, map_operand(cx, routine, which));
  HD_PUSH(cx, copy.operands, address(cx, r->full, r->slot));
  hd_text start = {.cx = cx}, taps = {.cx = cx}, narrowing = {.cx = cx};
  for (uint32_t axis = 0; axis < tile->map.rank; axis++) {
    hd_text_item(&start, hd_format(cx, "%%%d", copy.operands.count));
    HD_PUSH(cx, copy.operands, number(tile->start[axis]));
  }
  for (uint32_t axis = 0; tile->map.pixels && axis < tile->map.rank - 2; axis++) {
    hd_text_add(&narrowing, ".reg .b16 tap%u; cvt.u16.u32 tap%u, %%%d; ", axis, axis, copy.operands.count);
    hd_text_item(&taps, hd_format(cx, "tap%u", axis));
    HD_PUSH(cx, copy.operands, number(tile->taps[axis]));
  }
  copy.text = hd_format(cx,
                        "cp.async.bulk.tensor.%ud.shared::cluster.global%s.mbarrier::complete_tx::bytes "
                        "[%%0], [%%1, {%s}], [%%2]",
                        tile->map.rank, tile->map.pixels ? ".im2col" : "", start.chars);
  copy.text = tile->map.pixels ? hd_format(cx, "{ %s%s, {%s}; }", narrowing.chars, copy.text, taps.chars)
                               : hd_format(cx, "%s;", copy.text);
  return hd_instruction_stmt(cx, copy);
}

// ---- The readers ----

static bool can_stream(const hd_nester *nester, hd_frames producers) {
  const hd_target *target = nester->kernel->target;
  int64_t threads = nester->launch->routine.threads;
  if (nester->ring || target->api != HD_CUDA || strcmp(target->arch, "sm_90") != 0 || threads % WARP ||
      threads + WARP > target->max_threads)
    return false;
  HD_EACH (producer, producers)
    if (!(*producer)->stage->is_streamed) return false;
  // Every warp must come to every turn, once.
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

static hd_array *new_array(hd_context *cx, const char *name, hd_dtype type, hd_space space, int64_t count) {
  hd_array array = {name, type, space, count, .alignment = (int64_t)hd_dtype_size(type)};
  return HD_COPY(cx, hd_array, &array, 1);
}

static ring *create_ring(hd_context *cx, hd_nester *nester, hd_frames producers) {
  const hd_frame *first = producers.items[0];
  hd_routine *routine = &nester->launch->routine;
  ring *r = HD_NEW(cx, ring);
  *r = (ring){producers, HD_ARRAY(cx, hd_tile_map, producers.count), .slot = first->storage.slot,
              .wraps = hd_turns_of(first) > first->stage->pipeline_depth, .is_needed = hd_bool(cx, true)};
  if (hd_turns_of(first) > INT32_MAX) return NULL;
  for (int i = 0; i < producers.count; i++)
    if (!hd_find_tile_map(cx, nester, producers.items[i], &r->tiles[i])) return NULL;
  for (int i = 0; i < producers.count; i++) {
    const hd_array *source = hd_array_of(cx, nester, r->tiles[i].source);
    while (routine->arguments.items[r->tiles[i].map.argument] != source) r->tiles[i].map.argument++;
    HD_PUSH(cx, routine->maps, r->tiles[i].map);
  }
  HD_EACH (outer, first->path) {
    if (outer->loop->kind > HD_UNROLLED || outer->var->hi == 0) continue;
    if (!r->loops.count && outer->loop != first->stage->compute_at)
      r->is_needed = need_of(cx, nester, first, *outer);
    HD_PUSH(cx, r->loops, outer->var);
  }
  r->full = new_array(cx, "full", HD_U64, HD_SHARED, r->slot->hi + 1);
  r->free = new_array(cx, "free", HD_U64, HD_SHARED, r->slot->hi + 1);
  r->place = new_array(cx, "place", HD_I32, HD_PRIVATE, COUNTERS);
  return r;
}

// Frees the copy that was read last.
static hd_stmt release(hd_context *cx, const hd_routine *routine, const ring *r, hd_expr when) {
  if (!r->wraps) return hd_nothing();
  hd_expr last = hd_var(cx, "last", r->slot->hi + 1);
  hd_operand barrier = address(cx, r->free, last);
  hd_stmt arrival =
      hd_if(cx, hd_and(cx, when, hd_below(cx, hd_remainder(cx, routine->thread, WARP), 1)),
            instruction(cx, "mbarrier.arrive.shared::cta.b64 _, [%0];", &barrier, 1), hd_nothing());
  return hd_let(cx, last, hd_cast(cx, HD_INDEX, counter(cx, r, LAST_SLOT)), arrival);
}

hd_stmt hd_with_slot(hd_context *cx, hd_frames producers, hd_expr slot, hd_stmt s) {
  HD_EACH (producer, producers)
    if ((*producer)->storage.slot) s = hd_substitute_stmt(cx, s, (*producer)->storage.slot, slot);
  return s;
}

typedef struct {
  hd_map sums;
  int widest;
} census;

static void count_sums(hd_context *cx, hd_stmt s, void *state) {
  census *found = state;
  if (s->kind != HD_INSTRUCTION || s->instruction.lenient_text) return;
  int count = 0;
  HD_EACH (operand, s->instruction.operands) {
    if (operand->use != HD_UPDATES) continue;
    hd_map_put(cx, &found->sums, operand->element, operand->element);
    if (++count > found->widest) found->widest = count;
  }
}

hd_stmt hd_streamed_loop(hd_context *cx, hd_nester *nester, hd_frames producers, hd_stmt body) {
  ring *r = can_stream(nester, producers) ? create_ring(cx, nester, producers) : NULL;
  if (!r) return NULL;
  nester->ring = r;
  census found = {0};
  hd_visit_stmts(cx, body, count_sums, &found);
  r->sums = (int64_t)found.sums.count;
  r->widest = found.widest;

  const hd_routine *routine = &nester->launch->routine;
  const hd_frame *first = producers.items[0];
  hd_expr var = first->path.items[first->path.count - 1].var, always = hd_bool(cx, true);
  hd_stmt await = NULL;
  body = hd_with_slot(cx, producers, r->slot, hd_without_await(cx, body, &await));
  body = hd_then(cx, await_copy(cx, r, r->full, false), body);
  if (!await) {
    hd_stmt iteration[] = {take_turn(cx, r, body), instruction(cx, "bar.warp.sync -1;", NULL, 0),
                           release(cx, routine, r, always)};
    return hd_for(cx, var, HD_SERIAL, hd_block(cx, iteration, HD_COUNT(iteration)));
  }
  // An asynchronous body runs on into the next iteration, which frees its copy.
  hd_stmt iteration[] = {body, hd_lenient_await(cx, await),
                         release(cx, routine, r, hd_binary(cx, HD_LE, hd_index(cx, 1), var))};
  hd_stmt all[] = {hd_for(cx, var, HD_SERIAL, take_turn(cx, r, hd_block(cx, iteration, HD_COUNT(iteration)))),
                   await, release(cx, routine, r, always)};
  return hd_block(cx, all, HD_COUNT(all));
}

hd_stmt hd_skip_idle_turns(hd_context *cx, const hd_nester *nester, hd_expr var, hd_stmt body) {
  const ring *r = nester->ring;
  return r && r->loops.count && r->loops.items[0] == var ? hd_if(cx, r->is_needed, body, hd_nothing()) : body;
}

// ---- The loader ----

static hd_stmt set_up(hd_context *cx, const hd_routine *routine, const ring *r) {
  hd_stmts all = {0};
  for (int map = 0; map < routine->maps.count; map++) {
    hd_instruction prefetch = {.text = "prefetch.tensormap [%0];", .map = map};
    HD_PUSH(cx, prefetch.operands, map_operand(cx, routine, map));
    HD_PUSH(cx, all, hd_instruction_stmt(cx, prefetch));
  }
  for (int i = 0; i < 2 * (r->slot->hi + 1); i++) {
    hd_operand operands[] = {address(cx, i % 2 ? r->free : r->full, hd_index(cx, i / 2)),
                             number(hd_index(cx, i % 2 ? routine->threads / WARP : 1))};
    HD_PUSH(cx, all, instruction(cx, "mbarrier.init.shared::cta.b64 [%0], %1;", operands, 2));
  }
  HD_PUSH(cx, all, instruction(cx, "fence.proxy.async.shared::cta;", NULL, 0));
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
static hd_stmt load(hd_context *cx, const hd_nester *nester, const ring *r) {
  const hd_routine *routine = &nester->launch->routine;
  int64_t bytes = 0, *extents = HD_ARRAY(cx, int64_t, r->loops.count);
  hd_stmt weights = hd_nothing(), others = hd_nothing(), nothing = hd_nothing();
  for (int i = 0; i < r->stages.count; i++) {
    hd_stmt *kind = routine->arguments.items[r->tiles[i].map.argument]->is_constant ? &weights : &others;
    *kind = hd_then(cx, *kind, hd_with_slot(cx, r->stages, r->slot, copy_tile(cx, routine, r, i)));
    bytes += r->tiles[i].bytes;
  }
  hd_operand expected[] = {address(cx, r->full, r->slot), number(hd_index(cx, bytes))};
  weights = hd_then(
      cx, instruction(cx, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", expected, 2), weights);

  hd_expr *values = HD_ARRAY(cx, hd_expr, r->loops.count);
  for (int i = 0; i < r->loops.count; i++) extents[i] = r->loops.items[i]->hi + 1;
  hd_unravel(cx, r->slot, extents, r->loops.count, values);
  hd_rewriter at_first = hd_substitution(cx, r->loops.items, values, r->loops.count);
  hd_stmt first = hd_for(cx, r->slot, HD_SERIAL,
                         hd_rewrite_stmt(cx, &at_first, hd_if(cx, r->is_needed, weights, nothing)));

  weights = r->wraps ? hd_then(cx, await_copy(cx, r, r->free, true), weights) : nothing;
  hd_expr is_later_lap = hd_binary(cx, HD_LT, hd_integer(cx, HD_I32, 0), counter(cx, r, LAP));
  hd_stmt rest = take_turn(cx, r, hd_then(cx, hd_if(cx, is_later_lap, weights, nothing), others));
  for (int i = r->loops.count; i-- > 0;)
    rest = loop_by_digits(cx, r->loops.items[i], hd_skip_idle_turns(cx, nester, r->loops.items[i], rest),
                          i == r->loops.count - 1);
  hd_stmt all = hd_block(cx, (hd_stmt[]){first, instruction(cx, "griddepcontrol.wait;", NULL, 0), rest}, 3);

  const hd_frame *stage = r->stages.items[0];
  for (int depth = stage->path.count; depth-- > 0;)
    if (stage->path.items[depth].loop->kind == HD_GPU_BLOCK)
      all = hd_let(cx, stage->path.items[depth].var, hd_digit_of(cx, stage->root, depth, routine->task), all);
  return all;
}

static hd_stmt without_loader(hd_context *cx, hd_stmt s, void *barrier) {
  return s->kind == HD_BARRIER ? barrier : hd_map_children(cx, s, without_loader, barrier);
}

// ---- The block ----

// How a multiprocessor's registers are shared out.
typedef struct {
  int64_t blocks, loader_threads;
  int64_t registers, loader_registers; // for each thread; the latter is 0 where all have the same
} budget;

static int64_t round_down(int64_t value, int64_t grain) {
  return value / grain * grain;
}

static int64_t equal_registers(int64_t blocks, int64_t threads) {
  int64_t warps = blocks * threads / WARP;
  return warps > MAX_WARPS ? 0
                           : round_down(PART_REGISTERS / WARP / hd_ceil_divide(warps, PARTS), REGISTER_GRAIN);
}

// Only a whole group of warps can hand its registers to the others.
static budget budget_for(const ring *r, const hd_target *target, int64_t blocks, int64_t readers) {
  budget equal = {blocks, WARP, equal_registers(blocks, readers + WARP), 0};
  if (readers % GROUP || readers + GROUP > target->max_threads ||
      equal.registers >= r->sums + AMPLE_REGISTERS || equal.registers >= MAX_REGISTERS)
    return equal;
  int64_t at_first = equal_registers(blocks, readers + GROUP), all = at_first * (readers + GROUP);
  if (at_first < r->widest + SPARE_REGISTERS) return equal; // the assembler fits each instruction into these
  int64_t each = round_down((all - (int64_t)LOADER_REGISTERS * GROUP) / readers, REGISTER_GRAIN);
  if (each > MAX_REGISTERS) each = MAX_REGISTERS;
  int64_t left = round_down((all - each * readers) / GROUP, REGISTER_GRAIN);
  return each > equal.registers ? (budget){blocks, GROUP, each, left} : equal;
}

// As many blocks share a multiprocessor as fit, so that one computes while another stores.
static budget choose_budget(const ring *r, const hd_target *target, const hd_routine *routine) {
  int64_t blocks =
      (target->shared_bytes + RESERVED_SHARED_BYTES) / (routine->shared_bytes + RESERVED_SHARED_BYTES);
  for (; blocks > 1; blocks--) {
    budget tried = budget_for(r, target, blocks, routine->threads);
    int64_t needed = r->sums + (blocks > hd_ceil_divide(routine->tasks, target->units) ? AMPLE_REGISTERS
                                                                                       : SPARE_REGISTERS);
    if (tried.registers >= needed) return tried;
  }
  return budget_for(r, target, 1, routine->threads);
}

static hd_stmt with_ring(hd_context *cx, const ring *r, hd_stmt body) {
  body = hd_allocate(cx, r->full, hd_allocate(cx, r->free, body));
  HD_EACH (stage, r->stages) body = hd_allocate(cx, (*stage)->storage.array, body);
  return body;
}

static hd_stmt set_registers(hd_context *cx, budget shares, bool is_loader) {
  if (!shares.loader_registers) return hd_nothing();
  return instruction(cx,
                     hd_format(cx, "setmaxnreg.%s.sync.aligned.u32 %d;", is_loader ? "dec" : "inc",
                               (int)(is_loader ? shares.loader_registers : shares.registers)),
                     NULL, 0);
}

// Binds `var` to what an instruction makes of `operand`.
static hd_stmt let_by(hd_context *cx, hd_expr var, const char *text, hd_expr operand, hd_stmt body) {
  hd_array *held = new_array(cx, hd_format(cx, "%s_held", var->name), HD_U32, HD_PRIVATE, 1);
  hd_expr value = hd_load(cx, held, hd_index(cx, 0), hd_bool(cx, true));
  hd_stmt made = instruction(cx, text, (hd_operand[]){{HD_WRITES, value}, number(operand)}, 2);
  return hd_allocate(cx, held, hd_then(cx, made, hd_let(cx, var, hd_cast(cx, HD_INDEX, value), body)));
}

// After an election, the assembler knows that one thread runs, and gives each copy no loop over threads.
static hd_stmt by_one_thread(hd_context *cx, hd_stmt body) {
  hd_array *held = new_array(cx, "is_elected", HD_U32, HD_PRIVATE, 1);
  hd_operand flag = {HD_WRITES, hd_load(cx, held, hd_index(cx, 0), hd_bool(cx, true))};
  hd_stmt election = instruction(cx, "{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }", &flag, 1);
  return hd_allocate(
      cx, held, hd_then(cx, election, hd_if(cx, hd_cast(cx, HD_BOOL, flag.element), body, hd_nothing())));
}

typedef struct {
  hd_expr loop, thread;
} renewal;

// Hides that the thread's number stays the same from one tile to the next. The compiler would else keep the
// epilogue's biases and addresses in registers that the sums need.
static hd_stmt renew_lane(hd_context *cx, hd_stmt s, void *state) {
  const renewal *wish = state;
  if (s->kind != HD_FOR || s->loop.var != wish->loop) return hd_map_children(cx, s, renew_lane, state);
  hd_expr lane = hd_var(cx, "lane", WARP),
          thread = hd_add(cx, hd_times(cx, hd_quotient(cx, wish->thread, WARP), WARP), lane);
  hd_stmt body = hd_substitute_stmt(cx, s->loop.body, wish->thread, thread);
  return hd_for(cx, s->loop.var, HD_SERIAL,
                let_by(cx, lane, "mov.u32 %0, %1;", hd_remainder(cx, wish->thread, WARP), body));
}

void hd_add_loader(hd_context *cx, hd_nester *nester) {
  const ring *r = nester->ring;
  if (!r) return;
  hd_routine *routine = &nester->launch->routine;
  hd_stmt work = routine->body, nothing = hd_nothing();
  routine->body = with_ring(cx, r, work);
  hd_place_local_arrays(cx, routine);
  budget shares = choose_budget(r, nester->kernel->target, routine);

  int64_t readers = routine->threads, threads = readers + shares.loader_threads;
  hd_expr thread = hd_var(cx, "any_thread", threads),
          is_loader = hd_binary(cx, HD_EQ, thread, hd_index(cx, readers));
  hd_expr any_warp = hd_var(cx, "any_warp", threads / WARP), warp = hd_var(cx, "reader_warp", readers / WARP);
  hd_expr is_loading_warp = hd_below(cx, any_warp, readers / WARP + 1);
  work = without_loader(cx, work,
                        (void *)instruction(cx, hd_format(cx, "bar.sync 1, %d;", (int)readers), NULL, 0));
  const hd_frame *stage = r->stages.items[0];
  if (r->loops.count && r->loops.items[0] != stage->path.items[stage->path.count - 1].var)
    work = renew_lane(cx, work, &(renewal){r->loops.items[0], routine->thread});
  work = hd_substitute_stmt(cx, work, routine->thread,
                            hd_add(cx, hd_times(cx, warp, WARP), hd_remainder(cx, thread, WARP)));
  hd_stmt reading[] = {set_registers(cx, shares, false),
                       instruction(cx, "griddepcontrol.wait; griddepcontrol.launch_dependents;", NULL, 0),
                       hd_let(cx, warp, any_warp, work)};
  hd_stmt loading = hd_then(cx, set_registers(cx, shares, true),
                            hd_if(cx, is_loading_warp, by_one_thread(cx, load(cx, nester, r)), nothing));
  hd_stmt all[] = {hd_if(cx, is_loader, set_up(cx, routine, r), nothing),
                   hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER}),
                   hd_if(cx, hd_binary(cx, HD_LE, hd_index(cx, readers / WARP), any_warp),
                         with_counters(cx, r, loading),
                         with_counters(cx, r, hd_block(cx, reading, HD_COUNT(reading))))};
  // From the shuffle, the assembler learns that a warp's threads agree on its number.
  routine->body = with_ring(cx, r,
                            let_by(cx, any_warp, "shfl.sync.idx.b32 %0, %1, 0, 31, -1;",
                                   hd_quotient(cx, thread, WARP), hd_block(cx, all, HD_COUNT(all))));
  routine->thread = thread;
  routine->threads = threads;
  routine->resident = (int)shares.blocks;
  routine->awaits_earlier = routine->is_for_one_chip = true;
}
