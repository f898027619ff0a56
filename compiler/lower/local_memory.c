#include "compiler/ir/scalar.h"
#include "compiler/lower/passes.h"

static void find_shared(hd_context *cx, hd_stmt s, void *found) {
  (void)cx;
  if (s->kind == HD_ALLOCATE && s->allocate.buffer->space == HD_SHARED) *(bool *)found = true;
}

// From one iteration of a loop to the next, the barrier that ends the last array's use is there already.
static hd_stmt separate(hd_context *cx, hd_stmt s, void *unused) {
  s = hd_map_children(cx, s, separate, unused);
  if (s->kind != HD_BLOCK) return s;
  hd_stmts items = {0};
  bool is_in_use = false;
  for (int i = 0; i < s->block.count; i++) {
    bool allocates = false;
    hd_visit_stmts(cx, s->block.items[i], find_shared, &allocates);
    if (allocates && is_in_use)
      HD_PUSH(cx, items, hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER}));
    is_in_use = allocates || (is_in_use && s->block.items[i]->kind != HD_BARRIER);
    HD_PUSH(cx, items, s->block.items[i]);
  }
  return hd_block(cx, items.items, items.count);
}

hd_stmt hd_separate_shared_arrays(hd_context *cx, hd_stmt s) {
  return separate(cx, s, NULL);
}

typedef struct {
  int64_t top, most;
  bool has_moved;
} stack;

static hd_stmt place(hd_context *cx, hd_stmt s, void *state) {
  stack *memory = state;
  int64_t below = memory->top;
  hd_array *array = s->kind == HD_ALLOCATE ? s->allocate.buffer : NULL;
  if (array && array->space != HD_PRIVATE) {
    int64_t offset = hd_ceil_divide(below, array->alignment) * array->alignment;
    if (offset > array->offset) {
      array->offset = offset;
      memory->has_moved = true;
    }
    memory->top = array->offset + array->elements * (int64_t)hd_dtype_size(array->type);
    if (memory->top > memory->most) memory->most = memory->top;
  }
  hd_map_children(cx, s, place, memory);
  memory->top = below;
  return s;
}

// Unrolling and partitioning copy an allocation, and the copies must agree on one offset.
void hd_place_local_arrays(hd_context *cx, hd_routine *routine) {
  stack memory = {.has_moved = true};
  while (memory.has_moved) {
    memory.has_moved = false;
    place(cx, routine->body, &memory);
  }
  *(routine->thread ? &routine->shared_bytes : &routine->scratch_bytes) =
      hd_ceil_divide(memory.most, 64) * 64;
}
