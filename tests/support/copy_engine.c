#include "tests/support/copy_engine.h"

#include <string.h>

typedef struct {
  int64_t count, pending, bytes, phase;
} barrier;

typedef struct {
  const hd_instruction *instruction;
  const engine_operand *operands;
} order;

struct copy_engine {
  hd_context *cx;
  const hd_routine *routine;
  char *shared;
  hd_map barriers; // by address
  HD_VECTOR(order) queue, flying;
  int loader;
  int done; // of the queue
  bool has_awaited_earlier;
};

copy_engine *copy_engine_create(hd_context *cx, const hd_routine *routine, char *shared) {
  copy_engine engine = {.cx = cx, .routine = routine, .loader = -1};
  engine.shared = shared;
  return HD_COPY(cx, copy_engine, &engine, 1);
}

// ---- Copies ----

static const hd_plan_map *map_of(const copy_engine *engine, order copy) {
  return &engine->routine->maps.items[copy.instruction->number];
}

static int64_t rows_of(const hd_plan_map *map) {
  int64_t rows = map->pixels ? map->pixels : 1;
  for (uint32_t axis = 1; axis < map->rank; axis++) rows *= map->box[axis];
  return rows;
}

// To the next row of a box, or the next window.
static void advance(const hd_plan_map *map, const engine_operand *start, int64_t *at) {
  for (uint32_t axis = 1; axis < map->rank; axis++) {
    at[axis] += map->steps[axis];
    if (axis == map->rank - 1) return;
    int64_t end = map->pixels ? (int64_t)map->extents[axis] + map->upper[axis - 1]
                              : start[axis].number + map->box[axis];
    if (at[axis] < end) return;
    at[axis] = map->pixels ? map->lower[axis - 1] : start[axis].number;
  }
}

// Its operands are the tile, the source, the barrier, the start and the taps.
static void land(const copy_engine *engine, order copy) {
  const hd_plan_map *map = map_of(engine, copy);
  const engine_operand *start = copy.operands + 3, *taps = start + map->rank;
  int64_t at[HD_MAP_RANK] = {0}, to = copy.operands[0].at - engine->shared, width = map->swizzle;
  HD_ASSERT(engine->cx, to % (8 * width) == 0 && (int64_t)map->box[0] * map->element_bytes == width);
  for (uint32_t axis = 0; axis < map->rank; axis++) at[axis] = start[axis].number;
  for (int64_t row = 0; row < rows_of(map); row++, advance(map, start, at)) {
    for (uint32_t column = 0; column < map->box[0]; column++, to += map->element_bytes) {
      int64_t from = (int64_t)map->offset;
      bool is_inside = true;
      for (uint32_t axis = 0; axis < map->rank; axis++) {
        bool has_tap = map->pixels && axis && axis < map->rank - 1;
        int64_t place = at[axis] + (has_tap ? taps[axis - 1].number : axis ? 0 : column);
        is_inside &= place >= 0 && place < (int64_t)map->extents[axis];
        from += place * (int64_t)map->strides[axis];
      }
      uint32_t bits = 0;
      if (is_inside) memcpy(&bits, copy.operands[1].at + from, map->element_bytes);
      if (map->rounds_to_tf32) bits = (bits + 0x1000) & ~UINT32_C(0x1FFF);
      memcpy(engine->shared + (to ^ (to >> 3 & (width - 16))), &bits, map->element_bytes);
    }
  }
}

// ---- Barriers ----

static barrier *barrier_at(const copy_engine *engine, engine_operand operand) {
  barrier *found = hd_map_get(&engine->barriers, operand.at);
  HD_ASSERT(engine->cx, found);
  return found;
}

static void settle(barrier *b) {
  if (!b->pending && !b->bytes) *b = (barrier){b->count, b->count, 0, b->phase + 1};
}

static void arrive(const copy_engine *engine, barrier *b) {
  HD_ASSERT(engine->cx, b->pending > 0);
  b->pending--;
  settle(b);
}

static bool has_passed(const copy_engine *engine, const engine_operand *wait) {
  return barrier_at(engine, wait[0])->phase % 2 != wait[1].number;
}

static void run_loader(copy_engine *engine) {
  for (; engine->done < engine->queue.count; engine->done++) {
    order next = engine->queue.items[engine->done];
    hd_opcode opcode = next.instruction->opcode;
    if (opcode == HD_MBARRIER_AWAIT && !has_passed(engine, next.operands)) return;
    engine->has_awaited_earlier |= opcode == HD_AWAIT_EARLIER;
    if (opcode == HD_MBARRIER_EXPECT) {
      barrier_at(engine, next.operands[0])->bytes += next.operands[1].number;
      arrive(engine, barrier_at(engine, next.operands[0]));
    }
    if (opcode != HD_COPY_TILE) continue;
    const hd_plan_map *map = map_of(engine, next);
    HD_ASSERT(engine->cx,
              engine->has_awaited_earlier || engine->routine->arguments.items[map->argument]->is_constant);
    memset(next.operands[0].at, 0xFF, (size_t)rows_of(map) * map->swizzle);
    HD_PUSH(engine->cx, engine->flying, next);
  }
}

static void await_copies(copy_engine *engine, const engine_operand *wait) {
  if (has_passed(engine, wait)) return;
  run_loader(engine);
  barrier *b = barrier_at(engine, wait[0]);
  int kept = 0;
  HD_EACH (copy, engine->flying) {
    if (copy->operands[2].at != wait[0].at) {
      engine->flying.items[kept++] = *copy;
      continue;
    }
    land(engine, *copy);
    b->bytes -= rows_of(map_of(engine, *copy)) * map_of(engine, *copy)->swizzle;
  }
  engine->flying.count = kept;
  settle(b);
  if (!has_passed(engine, wait))
    hd_raise(engine->cx, HD_INTERNAL, "a thread waits for a copy that never comes");
}

void copy_engine_take(copy_engine *engine, const hd_instruction *instruction, const engine_operand *operands,
                      int thread) {
  if (instruction->opcode == HD_MBARRIER_INIT) {
    engine->loader = thread;
    barrier fresh = {operands[1].number, operands[1].number, 0, 0};
    hd_map_put(engine->cx, &engine->barriers, operands[0].at, HD_COPY(engine->cx, barrier, &fresh, 1));
  } else if (thread == engine->loader) {
    HD_PUSH(engine->cx, engine->queue, (order){instruction, operands});
  } else if (instruction->opcode == HD_MBARRIER_AWAIT) {
    await_copies(engine, operands);
  } else if (instruction->opcode == HD_MBARRIER_ARRIVE) {
    arrive(engine, barrier_at(engine, operands[0]));
    run_loader(engine);
  }
}

void copy_engine_finish(copy_engine *engine) {
  HD_ASSERT(engine->cx, engine->done == engine->queue.count && !engine->flying.count);
}
