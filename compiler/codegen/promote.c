#include "compiler/codegen/promote.h"

enum { MOST_ELEMENTS = 512 }; // the registers of the widest processor

// What a loop does with one buffer.
typedef struct {
  hd_array *buffer, *tile;
  hd_exprs inner;             // the variables that the loop sets
  HD_VECTOR(hd_store) stores; // one for each index
  bool is_local;              // the loop allocates it
  hd_expr start;              // of the tile in the buffer
} survey;

static bool is_stored(const survey *found, hd_expr index) {
  HD_EACH (store, found->stores)
    if (store->index == index) return true;
  return false;
}

static void survey_stmt(hd_context *cx, hd_stmt s, void *state) {
  survey *found = state;
  if (s->kind == HD_FOR) HD_PUSH(cx, found->inner, s->loop.var);
  if (s->kind == HD_LET) HD_PUSH(cx, found->inner, s->let.var);
  found->is_local |= s->kind == HD_ALLOCATE && s->allocate.buffer == found->buffer;
  if (s->kind == HD_STORE && s->store.buffer == found->buffer && !is_stored(found, s->store.index))
    HD_PUSH(cx, found->stores, s->store);
}

// Whether every store is to the same few elements all through the loop. If so, sets `start` and gives their
// span.
static int64_t find_tile(hd_context *cx, survey *found) {
  hd_expr first = found->stores.items[0].index, lane = found->stores.items[0].lane;
  if (lane) first = hd_substitute(cx, first, &lane, (hd_expr[]){hd_index(cx, 0)}, 1);
  int64_t lo = 0, hi = 0;
  HD_EACH (store, found->stores) {
    hd_expr distance = hd_sub(cx, store->index, first);
    if (store->index->reads || store->index->lo < 0 || store->index->hi >= found->buffer->elements) return 0;
    HD_EACH (var, found->inner)
      if (hd_depends(cx, store->index, *var)) return 0;
    if (distance->lo < lo) lo = distance->lo;
    if (distance->hi > hi) hi = distance->hi;
  }
  found->start = hd_plus(cx, first, lo);
  return hi - lo < MOST_ELEMENTS ? hi - lo + 1 : 0;
}

static bool is_only_updated(hd_context *cx, hd_stmt loop, const survey *found) {
  hd_exprs loads = {0};
  bool is_read = false;
  hd_collect_in_stmt(cx, loop, HD_LOAD, &loads);
  HD_EACH (load, loads) {
    if ((*load)->buffer != found->buffer) continue;
    if (!is_stored(found, (*load)->args[0])) return false;
    is_read = true;
  }
  return is_read;
}

static hd_expr move_load(hd_context *cx, hd_expr x, void *state) {
  const survey *found = state;
  if (x->kind != HD_LOAD || x->buffer != found->buffer) return x;
  return hd_load(cx, found->tile, hd_sub(cx, x->args[0], found->start), x->args[1]);
}

static hd_stmt move_stores(hd_context *cx, hd_stmt s, void *state) {
  const survey *found = state;
  if (s->kind != HD_STORE || s->store.buffer != found->buffer)
    return hd_map_children(cx, s, move_stores, state);
  hd_store store = s->store;
  store.buffer = found->tile;
  store.index = hd_sub(cx, store.index, found->start);
  return hd_store_stmt(cx, store);
}

// NULL where it cannot be done.
static hd_stmt promote_buffer(hd_context *cx, hd_stmt loop, hd_array *buffer) {
  survey found = {.buffer = buffer};
  hd_visit_stmts(cx, loop, survey_stmt, &found);
  int64_t elements = found.is_local ? 0 : find_tile(cx, &found);
  if (!elements || !is_only_updated(cx, loop, &found)) return NULL;
  found.tile = HD_NEW(cx, hd_array);
  *found.tile = (hd_array){"tile", buffer->type, HD_PRIVATE, .elements = elements,
                           .alignment = (int64_t)hd_dtype_size(buffer->type)};
  hd_stmt body =
      move_stores(cx, hd_rewrite_stmt(cx, &(hd_rewriter){.rule = move_load, .state = &found}, loop), &found);
  hd_expr always = hd_bool(cx, true);
  HD_EACH (store, found.stores) {
    hd_expr place = hd_sub(cx, store->index, found.start);
    hd_store in = {found.tile, place, hd_load(cx, buffer, store->index, always), always, store->lane, false};
    hd_store out = {buffer, store->index, hd_load(cx, found.tile, place, always), always, store->lane, false};
    body = hd_then(cx, hd_then(cx, hd_store_stmt(cx, in), body), hd_store_stmt(cx, out));
  }
  return hd_allocate(cx, found.tile, body);
}

typedef HD_VECTOR(hd_array *) buffers;

static void list_written(hd_context *cx, hd_stmt s, void *state) {
  buffers *list = state;
  if (s->kind != HD_STORE || s->store.buffer->space == HD_PRIVATE) return;
  HD_EACH (known, *list)
    if (*known == s->store.buffer) return;
  HD_PUSH(cx, *list, s->store.buffer);
}

// The outermost loop that allows it is the one to gain most.
static hd_stmt promote_in(hd_context *cx, hd_stmt s, void *unused) {
  buffers written = {0};
  if (s->kind == HD_FOR) hd_visit_stmts(cx, s, list_written, &written);
  HD_EACH (buffer, written) {
    hd_stmt promoted = promote_buffer(cx, s, *buffer);
    if (promoted) return promote_in(cx, promoted, unused);
  }
  return hd_map_children(cx, s, promote_in, unused);
}

hd_stmt hd_promote_sums(hd_context *cx, hd_stmt s) {
  return promote_in(cx, s, NULL);
}
