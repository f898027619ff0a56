// A GPU's compiler moves no load above a store that it might alias, so in a run of stores that each read
// global memory, a thread would wait out the memory's latency once for every store.
#include "compiler/gpu/passes.h"

enum { MAX_SAVED = 64 }; // elements, each of which may take a register

// What reading ahead of a statement would take.
typedef struct {
  int64_t stores;   // to global memory, that have something to read ahead
  int64_t elements; // above MAX_SAVED if it cannot be done
} demand;

typedef struct {
  HD_VECTOR(hd_array *) saved;
  hd_expr iteration; // counts the iterations of the loops around this place
} reader;

// Weights need no help: a back end knows that nothing aliases them.
static hd_exprs loads_of(hd_context *cx, hd_stmt s) {
  hd_exprs all = {0}, movable = {0};
  if (s->store.buffer->space == HD_GLOBAL && !s->store.predicate->reads)
    hd_collect(cx, s->store.value, HD_LOAD, &all);
  HD_EACH (each, all) {
    const hd_array *array = (*each)->buffer;
    if (array->space == HD_GLOBAL && !array->is_written && !array->is_constant && !(*each)->args[0]->reads &&
        !(*each)->args[1]->reads)
      HD_PUSH(cx, movable, *each);
  }
  return movable;
}

static hd_expr lane_of(hd_context *cx, const hd_store *store, hd_expr load) {
  return store->lane && hd_depends(cx, load, store->lane) ? store->lane : NULL;
}

static demand both(demand a, demand b) {
  return (demand){a.stores + b.stores, a.elements + b.elements};
}

static demand demand_of(hd_context *cx, hd_stmt s) {
  static const demand impossible = {0, MAX_SAVED + 1};
  demand all = {0};
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) all = both(all, demand_of(cx, s->block.items[i]));
    return all;
  case HD_FOR: {
    int64_t iterations = s->loop.var->hi - s->loop.var->lo + 1;
    all = demand_of(cx, s->loop.body);
    if (all.elements && (all.elements > MAX_SAVED || iterations > MAX_SAVED)) return impossible;
    return (demand){all.stores * iterations, all.elements * iterations};
  }
  case HD_LET: return s->let.value->reads ? impossible : demand_of(cx, s->let.body);
  case HD_IF:
    return s->branch.condition->reads
               ? impossible
               : both(demand_of(cx, s->branch.then), demand_of(cx, s->branch.otherwise));
  case HD_ALLOCATE: return demand_of(cx, s->allocate.body);
  case HD_STORE: {
    hd_exprs loads = loads_of(cx, s);
    HD_EACH (load, loads) all.elements += lane_of(cx, &s->store, *load) ? s->store.lane->hi + 1 : 1;
    return (demand){loads.count > 0, all.elements};
  }
  // What follows these may be long, and the registers are better spent there.
  case HD_PREFETCH:
  case HD_BARRIER:
  case HD_COMMIT:
  case HD_WAIT:
  case HD_INSTRUCTION: break;
  }
  return impossible;
}

static hd_stmt split_store(hd_context *cx, reader *r, hd_stmt s, hd_stmt *out_reads) {
  hd_exprs loads = loads_of(cx, s);
  hd_rewriter swap = {0};
  HD_EACH (each, loads) {
    hd_expr load = *each, lane = lane_of(cx, &s->store, load), always = hd_bool(cx, true);
    int64_t lanes = lane ? lane->hi + 1 : 1;
    hd_array *saved = HD_NEW(cx, hd_array);
    *saved = (hd_array){"ahead", load->type, HD_PRIVATE, (r->iteration->hi + 1) * lanes, .alignment = 16};
    HD_PUSH(cx, r->saved, saved);
    hd_expr index = lane ? hd_add(cx, hd_times(cx, r->iteration, lanes), lane) : r->iteration;
    // A store with lanes evaluates its loads whatever its predicate, and one without need not.
    hd_expr value = s->store.lane ? load
                                  : hd_load(cx, load->buffer, load->args[0],
                                            hd_and(cx, load->args[1], s->store.predicate));
    *out_reads =
        hd_then(cx, *out_reads, hd_store_stmt(cx, (hd_store){saved, index, value, always, .lane = lane}));
    hd_map_put(cx, &swap.done, load, hd_load(cx, saved, index, always));
  }
  hd_store store = s->store;
  store.value = hd_rewrite(cx, &swap, store.value);
  return hd_store_stmt(cx, store);
}

// Returns `s` reading from private arrays, and gives a copy of its control flow that fills them.
static hd_stmt split(hd_context *cx, reader *r, hd_stmt s, hd_stmt *out_reads) {
  hd_stmt reads, other_reads, rest = hd_nothing();
  *out_reads = hd_nothing();
  if (!demand_of(cx, s).stores) return s;
  if (s->kind == HD_STORE) return split_store(cx, r, s, out_reads);
  if (s->kind == HD_ALLOCATE)
    return hd_allocate(cx, s->allocate.buffer, split(cx, r, s->allocate.body, out_reads));
  if (s->kind == HD_LET) {
    rest = split(cx, r, s->let.body, &reads);
    *out_reads = hd_let(cx, s->let.var, s->let.value, reads);
    return hd_let(cx, s->let.var, s->let.value, rest);
  }
  if (s->kind == HD_IF) {
    rest = split(cx, r, s->branch.then, &reads);
    hd_stmt otherwise = split(cx, r, s->branch.otherwise, &other_reads);
    *out_reads = hd_if(cx, s->branch.condition, reads, other_reads);
    return hd_if(cx, s->branch.condition, rest, otherwise);
  }
  if (s->kind == HD_FOR) {
    hd_expr var = s->loop.var, outer = r->iteration;
    r->iteration = hd_add(cx, hd_times(cx, outer, var->hi - var->lo + 1), hd_plus(cx, var, -var->lo));
    rest = split(cx, r, s->loop.body, &reads);
    r->iteration = outer;
    *out_reads = hd_for(cx, var, s->loop.kind, reads);
    return hd_for(cx, var, s->loop.kind, rest);
  }
  for (int i = 0; i < s->block.count; i++) {
    rest = hd_then(cx, rest, split(cx, r, s->block.items[i], &reads));
    *out_reads = hd_then(cx, *out_reads, reads);
  }
  return rest;
}

static hd_stmt read_ahead_of(hd_context *cx, hd_stmt s, demand needs) {
  if (needs.stores < 2) return s;
  reader r = {.iteration = hd_index(cx, 0)};
  hd_stmt reads, rest = split(cx, &r, s, &reads);
  s = hd_then(cx, reads, rest);
  HD_EACH (saved, r.saved) s = hd_allocate(cx, *saved, s);
  return s;
}

static hd_stmt visit(hd_context *cx, hd_stmt s, void *state) {
  if (s->kind == HD_FOR) {
    demand needs = demand_of(cx, s);
    if (needs.elements <= MAX_SAVED) return read_ahead_of(cx, s, needs);
  }
  if (s->kind != HD_BLOCK) return hd_map_children(cx, s, visit, state);
  hd_stmts done = {0};
  for (int first = 0, end; first < s->block.count; first = end) {
    demand needs = demand_of(cx, s->block.items[first]);
    for (end = first + 1; end < s->block.count && needs.stores; end++) {
      demand more = both(needs, demand_of(cx, s->block.items[end]));
      if (more.elements > MAX_SAVED) break;
      needs = more;
    }
    hd_stmt run = hd_block(cx, s->block.items + first, end - first);
    HD_PUSH(cx, done, needs.elements > MAX_SAVED ? visit(cx, run, state) : read_ahead_of(cx, run, needs));
  }
  return hd_block(cx, done.items, done.count);
}

hd_stmt hd_read_ahead(hd_context *cx, hd_stmt s) {
  return visit(cx, s, NULL);
}
