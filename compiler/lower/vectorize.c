#include "compiler/lower/passes.h"

typedef struct {
  hd_expr lane;
  hd_map widened; // from the arrays allocated inside the loop
  hd_rewriter loads;
} widener;

static hd_expr wide_index(hd_context *cx, const widener *w, hd_expr index) {
  return hd_add(cx, hd_times(cx, index, w->lane->hi + 1), w->lane);
}

static hd_expr widen_load(hd_context *cx, hd_expr e, void *state) {
  const widener *w = state;
  hd_array *wide = e->kind == HD_LOAD ? hd_map_get(&w->widened, e->buffer) : NULL;
  return wide ? hd_load(cx, wide, wide_index(cx, w, e->args[0]), e->args[1]) : e;
}

static hd_stmt widen(hd_context *cx, hd_stmt s, void *state) {
  widener *w = state;
  if (s->kind == HD_ALLOCATE) {
    hd_array *wide = hd_map_get(&w->widened, s->allocate.buffer);
    if (!wide) {
      wide = HD_COPY(cx, hd_array, s->allocate.buffer, 1);
      wide->elements *= w->lane->hi + 1;
      hd_map_put(cx, &w->widened, s->allocate.buffer, wide);
    }
    return hd_allocate(cx, wide, widen(cx, s->allocate.body, w));
  }
  // Such a branch only skips stores whose own predicates are false.
  if (s->kind == HD_IF && hd_depends(cx, s->branch.condition, w->lane)) return widen(cx, s->branch.then, w);
  if (s->kind == HD_PREFETCH) return hd_substitute_stmt(cx, s, w->lane, hd_index(cx, 0));
  if (s->kind == HD_INSTRUCTION) {
    hd_instruction instruction = hd_rewrite_stmt(cx, &w->loads, s)->instruction;
    instruction.lane = w->lane;
    return hd_instruction_stmt(cx, instruction);
  }
  if (s->kind != HD_STORE) return hd_map_children(cx, s, widen, w);

  hd_store store = s->store;
  hd_array *wide = hd_map_get(&w->widened, store.buffer);
  store.index = hd_rewrite(cx, &w->loads, store.index);
  store.value = hd_rewrite(cx, &w->loads, store.value);
  store.predicate = hd_rewrite(cx, &w->loads, store.predicate);
  store.lane = w->lane;
  if (wide) {
    store.buffer = wide;
    store.index = wide_index(cx, w, store.index);
  }
  return hd_store_stmt(cx, store);
}

static hd_stmt find_loops(hd_context *cx, hd_stmt s, void *unused) {
  if (s->kind != HD_FOR || s->loop.kind != HD_VECTORIZED) return hd_map_children(cx, s, find_loops, unused);
  widener w = {.lane = s->loop.var};
  w.loads = (hd_rewriter){.rule = widen_load, .state = &w};
  return widen(cx, s->loop.body, &w);
}

hd_stmt hd_vectorize_loops(hd_context *cx, hd_stmt s) {
  return find_loops(cx, s, NULL);
}
