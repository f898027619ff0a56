#include "compiler/graph/arena.h"

#include <stdlib.h>

typedef struct {
  hd_memory *memory;
  uint64_t bytes; // with padding
  int number;     // in order of first use
  hd_launch_numbers users, writers;
} lifetime;

typedef HD_VECTOR(lifetime *) lifetimes;

static uint32_t first_use(const lifetime *life) {
  return life->users.items[0];
}

static uint32_t last_use(const lifetime *life) {
  return life->users.items[life->users.count - 1];
}

static uint64_t start_of(const lifetime *life) {
  return life->memory->place.offset;
}

// What a loop reads from before it must last through all of its iterations, so the loop's last launch counts
// as a user.
static void outlast_loops(hd_context *cx, hd_launches launches, lifetime *life) {
  if (life->memory->starts_unset && launches.items[first_use(life)]->loops.count) {
    int first_block = launches.items[first_use(life)]->loops.items[0].first;
    uint32_t start = first_use(life);
    while (start && launches.items[start]->block >= first_block) start--;
    hd_launch_numbers users = {0};
    HD_PUSH(cx, users, start);
    HD_EACH (user, life->users) HD_PUSH(cx, users, *user);
    life->users = life->writers = users;
  }
  uint32_t end = last_use(life);
  const hd_launch *last = launches.items[end];
  HD_EACH (loop, last->loops) {
    if (launches.items[first_use(life)]->block >= loop->first) continue;
    while (end + 1 < (uint32_t)launches.count && launches.items[end + 1]->block <= loop->last) end++;
  }
  if (end > last_use(life)) HD_PUSH(cx, life->users, end);
}

static lifetimes find_lifetimes(hd_context *cx, hd_launches launches) {
  lifetimes all = {0};
  hd_uses uses = hd_find_uses(cx, launches);
  HD_EACH (each, uses) {
    // Never empty, so that every argument has an address.
    uint64_t bytes = (*each)->bytes, units = bytes ? (bytes - 1) / HD_PLAN_ALIGNMENT + 1 : 1;
    lifetime life = {(*each)->memory, units * HD_PLAN_ALIGNMENT, all.count, (*each)->users, (*each)->writers};
    outlast_loops(cx, launches, &life);
    HD_PUSH(cx, all, HD_COPY(cx, lifetime, &life, 1));
  }
  return all;
}

static bool is_word(const lifetime *life) {
  return life->memory->fault_message || life->memory->is_read_by_step;
}

// Words for the host come last, so that no tensor moves when they leave the arena.
static int largest_first(const void *a, const void *b) {
  const lifetime *x = *(lifetime *const *)a, *y = *(lifetime *const *)b;
  if (is_word(x) != is_word(y)) return is_word(x) ? 1 : -1;
  return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1) : x->number - y->number;
}

// Whether `a` is dead when `b` is first written: in the order given, or else with launches run in turn.
static bool ends_before(const hd_order *order, const lifetime *a, const lifetime *b) {
  if (last_use(a) >= first_use(b)) return false;
  if (!order) return true;
  HD_EACH (writer, b->writers)
    HD_EACH (user, a->users)
      if (!hd_must_precede(order, *user, *writer)) return false;
  return true;
}

// The most that one buffer of these tensors may hold. One that is too large for any leaves them all in one,
// since some devices allow more than they say.
static uint64_t capacity_for(lifetimes tensors, uint64_t buffer_bytes) {
  uint64_t capacity = buffer_bytes / HD_PLAN_ALIGNMENT * HD_PLAN_ALIGNMENT;
  HD_EACH (life, tensors)
    if ((*life)->bytes > capacity) return UINT64_MAX;
  return capacity;
}

// Each tensor, largest first, takes the lowest gap among those alive at the same time that lies within one
// buffer. Returns the arena's size, and leaves `tensors` in order of offset.
static uint64_t pack_arena(lifetimes tensors, const hd_order *order, uint64_t capacity) {
  uint64_t size = 0;
  if (tensors.count) qsort(tensors.items, (size_t)tensors.count, sizeof(lifetime *), largest_first);
  for (int placed = 0; placed < tensors.count; placed++) {
    lifetime *life = tensors.items[placed];
    uint64_t offset = 0;
    for (int i = 0; i < placed && start_of(tensors.items[i]) < offset + life->bytes; i++) {
      const lifetime *other = tensors.items[i];
      bool coexists = !ends_before(order, other, life) && !ends_before(order, life, other);
      if (coexists && start_of(other) + other->bytes > offset) offset = start_of(other) + other->bytes;
      if (offset % capacity + life->bytes > capacity) offset += capacity - offset % capacity;
    }
    life->memory->place.offset = offset;
    life->memory->place.index = (uint32_t)(offset / capacity);
    if (offset + life->bytes > size) size = offset + life->bytes;
    int at = placed;
    for (; at > 0 && start_of(tensors.items[at - 1]) > offset; at--)
      tensors.items[at] = tensors.items[at - 1];
    tensors.items[at] = life;
  }
  return size;
}

// In order of first use, with no gaps.
static void pack_weights(hd_context *cx, lifetimes weights, uint64_t capacity, hd_memory_plan *plan) {
  uint32_t buffer = 0;
  uint64_t start = 0; // of that buffer
  HD_EACH (life, weights) {
    if (plan->weight_bytes - start + (*life)->bytes > capacity) {
      buffer++;
      start = plan->weight_bytes;
    }
    (*life)->memory->place = (hd_plan_argument){HD_REGION_WEIGHTS, buffer, plan->weight_bytes};
    plan->weight_bytes += (*life)->bytes;
    HD_PUSH(cx, plan->weights, (*life)->memory);
  }
}

hd_memory_plan hd_plan_memory(hd_context *cx, hd_launches launches, uint64_t spare_bytes,
                              uint64_t buffer_bytes) {
  hd_memory_plan plan = {0};
  lifetimes all = find_lifetimes(cx, launches), tensors = {0}, weights = {0};
  HD_EACH (each, all) {
    hd_memory *memory = (*each)->memory;
    if (memory->place.region == HD_REGION_ARENA) HD_PUSH(cx, tensors, *each);
    if (memory->place.region == HD_REGION_WEIGHTS) HD_PUSH(cx, weights, *each);
  }
  pack_weights(cx, weights, capacity_for(weights, buffer_bytes), &plan);
  uint64_t capacity = capacity_for(tensors, buffer_bytes);
  plan.arena_bytes = pack_arena(tensors, NULL, capacity);
  if (spare_bytes) {
    hd_order before = hd_find_hazards(cx, launches, false);
    hd_close_order(cx, &before);
    uint64_t roomy = pack_arena(tensors, &before, capacity);
    plan.arena_bytes = roomy <= plan.arena_bytes + spare_bytes ? roomy : pack_arena(tensors, NULL, capacity);
  }
  hd_order order = hd_find_hazards(cx, launches, true);
  plan.dependencies = hd_close_order(cx, &order);
  return plan;
}
