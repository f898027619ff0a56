#include "compiler/graph/arena.h"

#include <stdlib.h>

typedef struct {
  hd_memory *memory;
  uint64_t bytes;
  int number; // in order of first use
  hd_dependencies users, writers;
} lifetime;

typedef HD_VECTOR(lifetime *) lifetimes;

// Row i has a bit for each launch that must end before launch i starts.
typedef struct {
  uint64_t *bits;
  size_t words; // in a row
} relation;

static uint32_t first_use(const lifetime *life) {
  return life->users.items[0];
}

static uint32_t last_use(const lifetime *life) {
  return life->users.items[life->users.count - 1];
}

static uint64_t start_of(const lifetime *life) {
  return life->memory->place.offset;
}

static lifetimes find_lifetimes(hd_context *cx, hd_launches launches) {
  lifetimes all = {0};
  hd_map by_memory = {0};
  for (int i = 0; i < launches.count; i++) {
    const hd_launch *launch = launches.items[i];
    for (int j = 0; j < launch->memories.count; j++) {
      hd_memory *memory = launch->memories.items[j];
      lifetime *life = hd_map_get(&by_memory, memory);
      if (!life) {
        uint64_t bytes = (uint64_t)memory->elements * hd_dtype_size(memory->type);
        life = HD_NEW(cx, lifetime);
        // Never empty, so that every argument has an address.
        *life = (lifetime){memory, (bytes ? (bytes - 1) / HD_PLAN_ALIGNMENT + 1 : 1) * HD_PLAN_ALIGNMENT,
                           .number = all.count};
        hd_map_put(cx, &by_memory, memory, life);
        HD_PUSH(cx, all, life);
      }
      HD_PUSH(cx, life->users, (uint32_t)i);
      if (launch->routine.arguments.items[j]->is_written) HD_PUSH(cx, life->writers, (uint32_t)i);
    }
  }
  return all;
}

static int largest_first(const void *a, const void *b) {
  const lifetime *x = *(lifetime *const *)a, *y = *(lifetime *const *)b;
  return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1) : x->number - y->number;
}

// Whether `a` is dead when `b` is first written: in the order given, or else with launches run in turn.
static bool ends_before(const relation *order, const lifetime *a, const lifetime *b) {
  if (last_use(a) >= first_use(b)) return false;
  if (!order) return true;
  HD_EACH (writer, b->writers)
    HD_EACH (user, a->users)
      if (!(order->bits[*writer * order->words + *user / 64] >> *user % 64 & 1)) return false;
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
static uint64_t pack_arena(lifetimes tensors, const relation *order, uint64_t capacity) {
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

// ---- Order ----

static void require_order(relation *before, hd_dependencies earlier, hd_dependencies later) {
  HD_EACH (b, later)
    HD_EACH (a, earlier)
      if (*a < *b) before->bits[*b * before->words + *a / 64] |= UINT64_C(1) << *a % 64;
}

// Readers wait for writers. The writers of a concatenation's parts run side by side, unless they read it too.
static void order_uses(hd_context *cx, relation *before, hd_launches launches, const lifetime *life) {
  hd_dependencies readers = {0};
  HD_EACH (user, life->users) {
    const hd_launch *launch = launches.items[*user];
    bool reads = false;
    for (int i = 0; i < launch->memories.count; i++)
      if (launch->memories.items[i] == life->memory)
        reads |= !launch->routine.arguments.items[i]->is_written ||
                 (life->writers.count > 1 && hd_arguments_read(cx, &launch->routine)[i]);
    if (reads) HD_PUSH(cx, readers, *user);
  }
  require_order(before, life->writers, readers);
}

// Also adds to `before` all that it implies.
static hd_dependencies *without_implied(hd_context *cx, relation *before, int count) {
  hd_dependencies *dependencies = HD_ARRAY(cx, hd_dependencies, count);
  uint64_t *implied = HD_ARRAY(cx, uint64_t, before->words);
  for (int launch = 0; launch < count; launch++) {
    uint64_t *row = before->bits + (size_t)launch * before->words;
    for (size_t word = 0; word < before->words; word++) implied[word] = 0;
    for (int other = launch - 1; other >= 0; other--) {
      if (!((row[other / 64] & ~implied[other / 64]) >> other % 64 & 1)) continue;
      HD_PUSH(cx, dependencies[launch], (uint32_t)other);
      for (size_t word = 0; word < before->words; word++)
        implied[word] |= before->bits[(size_t)other * before->words + word];
    }
    for (size_t word = 0; word < before->words; word++) row[word] |= implied[word];
  }
  return dependencies;
}

hd_memory_plan hd_plan_memory(hd_context *cx, hd_launches launches, uint64_t spare_bytes,
                              uint64_t buffer_bytes) {
  hd_memory_plan plan = {0};
  lifetimes all = find_lifetimes(cx, launches), tensors = {0}, weights = {0};
  relation before = {.words = (size_t)launches.count / 64 + 1};
  before.bits = HD_ARRAY(cx, uint64_t, before.words * (size_t)launches.count);
  HD_EACH (each, all) {
    hd_memory *memory = (*each)->memory;
    order_uses(cx, &before, launches, *each);
    if (memory->place.region == HD_REGION_ARENA) HD_PUSH(cx, tensors, *each);
    if (memory->place.region == HD_REGION_WEIGHTS) HD_PUSH(cx, weights, *each);
  }
  pack_weights(cx, weights, capacity_for(weights, buffer_bytes), &plan);
  uint64_t capacity = capacity_for(tensors, buffer_bytes);
  plan.arena_bytes = pack_arena(tensors, NULL, capacity);
  if (spare_bytes) {
    without_implied(cx, &before, launches.count);
    uint64_t roomy = pack_arena(tensors, &before, capacity);
    plan.arena_bytes = roomy <= plan.arena_bytes + spare_bytes ? roomy : pack_arena(tensors, NULL, capacity);
  }

  // A tensor is written only when all that use an earlier one in its place have ended.
  for (int i = 0; i < tensors.count; i++) {
    const lifetime *a = tensors.items[i];
    for (int j = i + 1; j < tensors.count && start_of(tensors.items[j]) < start_of(a) + a->bytes; j++) {
      require_order(&before, a->users, tensors.items[j]->writers);
      require_order(&before, tensors.items[j]->users, a->writers);
    }
  }
  plan.dependencies = without_implied(cx, &before, launches.count);
  return plan;
}
