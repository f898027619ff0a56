// A thread idles until its first panel comes, and after its last would wait again, for a bias or a residual.
#include "compiler/gpu/passes.h"

typedef struct {
  hd_expr load, lane;
  hd_expr moved; // the load with the values of the lets around it
} reading;

typedef HD_VECTOR(reading) readings;

// Such a let names a digit of the thread's number, which is the same wherever it stands.
static bool names_a_thread(hd_stmt s) {
  return s->kind == HD_LET && !s->let.value->reads && !s->let.value->has_sizes &&
         s->let.value->lo >= s->let.var->lo && s->let.value->hi <= s->let.var->hi;
}

// Enters no loop, so the loads mean the same where `s` begins. Their own predicates keep them in bounds,
// except under a test of live sizes.
static void find_readings(hd_context *cx, hd_stmt s, readings *found) {
  if (s->kind == HD_IF && !s->branch.condition->reads && !s->branch.condition->has_sizes)
    find_readings(cx, s->branch.then, found);
  if (names_a_thread(s)) {
    int first = found->count;
    find_readings(cx, s->let.body, found);
    for (reading *r = found->items + first; r < found->items + found->count; r++)
      r->moved = hd_substitute(cx, r->moved, &s->let.var, &s->let.value, 1);
  }
  if (s->kind == HD_ALLOCATE) find_readings(cx, s->allocate.body, found);
  for (int i = 0; s->kind == HD_BLOCK && i < s->block.count; i++) find_readings(cx, s->block.items[i], found);
  if (s->kind != HD_STORE) return;
  hd_exprs loads = {0};
  hd_collect(cx, s->store.value, HD_LOAD, &loads);
  HD_EACH (each, loads) {
    hd_expr load = *each, lane = s->store.lane && hd_depends(cx, load, s->store.lane) ? s->store.lane : NULL;
    bool is_new = load->buffer->space == HD_GLOBAL && !load->buffer->is_written && !load->args[0]->reads &&
                  !load->args[1]->reads;
    HD_EACH (known, *found) is_new &= known->load != load;
    if (is_new) HD_PUSH(cx, *found, (reading){load, lane, load});
  }
}

static int64_t elements_of(reading r) {
  return r.lane ? r.lane->hi + 1 : 1;
}

static void find_wait(hd_context *cx, hd_stmt s, void *found) {
  (void)cx;
  *(bool *)found |= hd_is_instruction(s, HD_MBARRIER_AWAIT);
}

static hd_stmt read_first(hd_context *cx, hd_stmt s, void *state) {
  int64_t *spare = state;
  s = hd_map_children(cx, s, read_first, spare);
  if (s->kind != HD_BLOCK) return s;
  int after = 0;
  for (bool has_waited = false; !has_waited && after < s->block.count; after++)
    hd_visit_stmts(cx, s->block.items[after], find_wait, &has_waited);
  hd_stmt rest = hd_block(cx, s->block.items + after, s->block.count - after), reads = hd_nothing();
  readings found = {0};
  find_readings(cx, rest, &found);

  HD_VECTOR(hd_array *) arrays = {0};
  hd_rewriter swap = {0};
  // Tensors go before weights, which are the likelier to be in the cache.
  for (int i = 0; i < 2 * found.count; i++) {
    reading r = found.items[i % found.count];
    int64_t registers = (elements_of(r) * (int64_t)hd_dtype_size(r.load->type) + 3) / 4;
    if (r.load->buffer->is_constant != (i >= found.count) || registers > *spare) continue;
    *spare -= registers;
    hd_array *saved = HD_NEW(cx, hd_array);
    *saved = (hd_array){"first", r.load->type, HD_PRIVATE, elements_of(r), .alignment = 16};
    HD_PUSH(cx, arrays, saved);
    hd_expr index = r.lane ? r.lane : hd_index(cx, 0), always = hd_bool(cx, true);
    reads = hd_then(cx, reads, hd_store_stmt(cx, (hd_store){saved, index, r.moved, always, .lane = r.lane}));
    hd_map_put(cx, &swap.done, r.load, hd_load(cx, saved, index, always));
  }
  if (!arrays.count) return s;
  hd_stmt all[] = {reads, hd_block(cx, s->block.items, after), hd_rewrite_stmt(cx, &swap, rest)};
  s = hd_block(cx, all, HD_COUNT(all));
  HD_EACH (saved, arrays) s = hd_allocate(cx, *saved, s);
  return s;
}

hd_stmt hd_read_first(hd_context *cx, hd_stmt s, int64_t registers) {
  return read_first(cx, s, &registers);
}
