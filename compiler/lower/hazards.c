#include "compiler/lower/hazards.h"

#include <stdlib.h>

hd_uses hd_find_uses(hd_context *cx, hd_launches launches) {
  hd_uses all = {0};
  hd_map by_memory = {0};
  for (int i = 0; i < launches.count; i++) {
    const hd_launch *launch = launches.items[i];
    for (int j = 0; j < launch->memories.count; j++) {
      hd_memory *memory = launch->memories.items[j];
      hd_memory_uses *uses = hd_map_get(&by_memory, memory);
      if (!uses) {
        uses = HD_NEW(cx, hd_memory_uses);
        *uses = (hd_memory_uses){memory, .bytes = (uint64_t)memory->elements * hd_dtype_size(memory->type)};
        hd_map_put(cx, &by_memory, memory, uses);
        HD_PUSH(cx, all, uses);
      }
      HD_PUSH(cx, uses->users, (uint32_t)i);
      if (launch->routine.arguments.items[j]->is_written) HD_PUSH(cx, uses->writers, (uint32_t)i);
    }
  }
  return all;
}

// Each of `later` waits for those of `earlier` that come before it.
static void require_order(hd_order *order, hd_launch_numbers earlier, hd_launch_numbers later) {
  HD_EACH (b, later)
    HD_EACH (a, earlier)
      if (*a < *b) order->bits[*b * order->words + *a / 64] |= UINT64_C(1) << *a % 64;
}

// Whoever writes `a` keeps its place among all who use `b`.
static void order_writers(hd_order *order, const hd_memory_uses *a, const hd_memory_uses *b) {
  require_order(order, a->writers, b->users); // reads and writes after writes
  require_order(order, b->users, a->writers); // writes after reads
}

// No element is written twice, or read before it is written, so only readers have to wait.
static void order_parts(hd_context *cx, hd_order *order, hd_launches launches, const hd_memory_uses *uses) {
  hd_launch_numbers readers = {0};
  HD_EACH (user, uses->users) {
    const hd_launch *launch = launches.items[*user];
    bool reads = false;
    for (int i = 0; i < launch->memories.count; i++)
      if (launch->memories.items[i] == uses->memory)
        reads |=
            !launch->routine.arguments.items[i]->is_written || hd_arguments_read(cx, &launch->routine)[i];
    if (reads) HD_PUSH(cx, readers, *user);
  }
  require_order(order, uses->writers, readers);
}

// Offsets with the same number here count from the same address.
static uint64_t base_of(const hd_memory_uses *uses) {
  hd_plan_argument place = uses->memory->place;
  return (uint64_t)place.region << 32 | (place.region == HD_REGION_ARENA ? 0 : place.index);
}

static int by_address(const void *a, const void *b) {
  const hd_memory_uses *x = *(hd_memory_uses *const *)a, *y = *(hd_memory_uses *const *)b;
  if (base_of(x) != base_of(y)) return base_of(x) < base_of(y) ? -1 : 1;
  uint64_t from = x->memory->place.offset, to = y->memory->place.offset;
  return (from > to) - (from < to);
}

// `b` does not start before `a`.
static bool overlaps(const hd_memory_uses *a, const hd_memory_uses *b) {
  return base_of(a) == base_of(b) && b->memory->place.offset < a->memory->place.offset + a->bytes;
}

hd_order hd_find_hazards(hd_context *cx, hd_launches launches, bool is_arena_placed) {
  hd_order order = {launches.count, .words = (size_t)launches.count / 64 + 1};
  order.bits = HD_ARRAY(cx, uint64_t, order.words * (size_t)launches.count);
  hd_uses all = hd_find_uses(cx, launches), placed = {0};
  HD_EACH (each, all) {
    const hd_memory *memory = (*each)->memory;
    if (memory->place.region == HD_REGION_WEIGHTS) {
      HD_ASSERT(cx, !(*each)->writers.count); // a kernel may read these before its dependencies end
      continue;
    }
    if (memory->is_written_in_parts)
      order_parts(cx, &order, launches, *each);
    else
      order_writers(&order, *each, *each);
    if (is_arena_placed || memory->place.region != HD_REGION_ARENA) HD_PUSH(cx, placed, *each);
  }
  if (placed.count) qsort(placed.items, (size_t)placed.count, sizeof(hd_memory_uses *), by_address);
  for (int i = 0; i < placed.count; i++) {
    for (int j = i + 1; j < placed.count && overlaps(placed.items[i], placed.items[j]); j++) {
      order_writers(&order, placed.items[i], placed.items[j]);
      order_writers(&order, placed.items[j], placed.items[i]);
    }
  }
  return order;
}

hd_launch_numbers *hd_close_order(hd_context *cx, hd_order *order) {
  hd_launch_numbers *dependencies = HD_ARRAY(cx, hd_launch_numbers, order->count);
  uint64_t *implied = HD_ARRAY(cx, uint64_t, order->words);
  for (int launch = 0; launch < order->count; launch++) {
    uint64_t *row = order->bits + (size_t)launch * order->words;
    for (size_t word = 0; word < order->words; word++) implied[word] = 0;
    for (int other = launch - 1; other >= 0; other--) {
      if (!((row[other / 64] & ~implied[other / 64]) >> other % 64 & 1)) continue;
      HD_PUSH(cx, dependencies[launch], (uint32_t)other);
      for (size_t word = 0; word < order->words; word++)
        implied[word] |= order->bits[(size_t)other * order->words + word];
    }
    for (size_t word = 0; word < order->words; word++) row[word] |= implied[word];
  }
  return dependencies;
}
