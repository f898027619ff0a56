#include "compiler/gpu/passes.h"
#include "runtime/capabilities.h"

// A copy is done in two halves, with the loop's body between them.
typedef struct {
  bool has_async_copy, is_any_async;
  hd_map halves; // from a store to its two halves
  HD_VECTOR(hd_array *) registers;
  int half;
  hd_expr var, goes_on;  // of the loop
  hd_expr set;           // which of several copies that are under way the registers hold
  hd_stmt issue, finish; // the two halves of the whole fill
} splitter;

enum { MAX_SETS = 4 };

static hd_stmt *split_store(hd_context *cx, splitter *p, hd_store store) {
  hd_stmt *halves = HD_ARRAY(cx, hd_stmt, 2);
  if (p->has_async_copy && hd_store_can_be_async(cx, &store)) {
    store.is_async = p->is_any_async = true;
    halves[0] = hd_store_stmt(cx, store);
    halves[1] = hd_nothing();
    return halves;
  }
  hd_array *saved = HD_NEW(cx, hd_array);
  int64_t lanes = store.lane ? store.lane->hi + 1 : 1;
  *saved = (hd_array){hd_format(cx, "%s_saved", store.buffer->name), store.buffer->type, HD_PRIVATE,
                      lanes * (p->set->hi + 1), .alignment = 16};
  HD_PUSH(cx, p->registers, saved);
  hd_expr at = hd_add(cx, hd_times(cx, p->set, lanes), store.lane ? store.lane : hd_index(cx, 0));
  halves[0] = hd_store_stmt(cx, (hd_store){saved, at, store.value, store.predicate, store.lane, false});
  store.value = hd_load(cx, saved, at, hd_bool(cx, true));
  halves[1] = hd_store_stmt(cx, store);
  return halves;
}

static hd_stmt take_half(hd_context *cx, hd_stmt s, void *state) {
  splitter *p = state;
  if (s->kind == HD_FOR) return p->half ? s : hd_nothing(); // registers cannot be indexed by a loop
  if (s->kind != HD_STORE) return hd_map_children(cx, s, take_half, p);
  hd_stmt *halves = hd_map_get(&p->halves, s);
  if (!halves) {
    halves = split_store(cx, p, s->store);
    hd_map_put(cx, &p->halves, s, halves);
  }
  return halves[p->half];
}

hd_stmt hd_without_await(hd_context *cx, hd_stmt s, hd_stmt *out_await) {
  if (hd_is_instruction(s, HD_AWAIT_PRODUCTS) && !s->instruction.number) {
    *out_await = s;
    return hd_nothing();
  }
  if (s->kind != HD_BLOCK || !s->block.count) return s;
  int last = s->block.count - 1;
  return hd_then(cx, hd_block(cx, s->block.items, last),
                 hd_without_await(cx, s->block.items[last], out_await));
}

hd_stmt hd_lenient_await(hd_context *cx) {
  return hd_instruction_of(cx, HD_AWAIT_PRODUCTS, 1, NULL, 0);
}

static void split_fill(hd_context *cx, splitter *p, hd_stmt fill) {
  fill = hd_unroll_loops(cx, hd_vectorize_loops(cx, fill));
  p->issue = take_half(cx, fill, p);
  p->half = 1;
  p->finish = take_half(cx, fill, p);
}

// `s`, if the loop has such an iteration.
static hd_stmt if_reached(hd_context *cx, const splitter *p, hd_expr iteration, hd_stmt s) {
  hd_expr is_live = hd_substitute(cx, p->goes_on, &p->var, &iteration, 1);
  return hd_if(cx, hd_and(cx, hd_below(cx, iteration, p->var->hi + 1), is_live), s, hd_nothing());
}

// One half of the copy for iteration `iteration`, if there is such an iteration.
static hd_stmt half_for(hd_context *cx, const splitter *p, hd_stmt half, hd_expr iteration) {
  if (iteration->lo > p->var->hi) return hd_nothing();
  half = hd_substitute_stmt(cx, half, p->set, hd_remainder(cx, iteration, p->set->hi + 1));
  return if_reached(cx, p, iteration, hd_substitute_stmt(cx, half, p->var, iteration));
}

// Starts a copy into the set that `iteration` has just left, runs the body, and ends the next iteration's
// copy.
static hd_stmt iteration_at(hd_context *cx, const splitter *p, hd_stmt body, hd_expr iteration) {
  hd_stmt parts[] = {hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER}),
                     half_for(cx, p, p->issue, hd_plus(cx, iteration, p->set->hi + 1)),
                     hd_substitute_stmt(cx, body, p->var, iteration),
                     half_for(cx, p, p->finish, hd_plus(cx, iteration, 1))};
  return if_reached(cx, p, iteration, hd_block(cx, parts, HD_COUNT(parts)));
}

// Registers cannot be indexed by a loop, so a round of it has an iteration for each set of them.
static hd_stmt pipeline_in_registers(hd_context *cx, hd_expr var, hd_expr goes_on, int depth, hd_stmt fill,
                                     hd_stmt body) {
  int64_t iterations = var->hi + 1, sets = depth - 1 < MAX_SETS ? depth - 1 : MAX_SETS;
  if (sets > iterations) sets = iterations;
  splitter p = {.var = var, .goes_on = goes_on, .set = hd_var(cx, "set", sets)};
  split_fill(cx, &p, fill);

  hd_expr rounds = hd_var(cx, var->name, iterations / sets);
  hd_stmt first = hd_nothing(), round = first, rest = first;
  for (int64_t at = 0; at < sets; at++)
    round = hd_then(cx, round, iteration_at(cx, &p, body, hd_plus(cx, hd_times(cx, rounds, sets), at)));
  for (int64_t left = iterations / sets * sets; left < iterations; left++)
    rest = hd_then(cx, rest, iteration_at(cx, &p, body, hd_index(cx, left)));
  for (int64_t at = 0; at < sets; at++)
    first = hd_then(cx, first, half_for(cx, &p, p.issue, hd_index(cx, at)));
  round = if_reached(cx, &p, hd_times(cx, rounds, sets), round); // this test becomes the loop's end
  hd_stmt parts[] = {first, half_for(cx, &p, p.finish, hd_index(cx, 0)), hd_for(cx, rounds, HD_SERIAL, round),
                     rest};
  hd_stmt all = hd_block(cx, parts, HD_COUNT(parts));
  HD_EACH (saved, p.registers) all = hd_allocate(cx, *saved, all);
  return all;
}

int hd_pipeline_copies(const hd_target *target, int depth) {
  return hd_target_can(target, HD_HAS_ASYNC_COPY) ? depth : 2;
}

hd_stmt hd_pipeline(hd_context *cx, const hd_target *target, hd_expr var, hd_expr goes_on, int depth,
                    hd_stmt fill, hd_stmt body) {
  if (!hd_target_can(target, HD_HAS_ASYNC_COPY))
    return pipeline_in_registers(cx, var, goes_on, depth, fill, body);
  splitter p = {.has_async_copy = true, .var = var, .goes_on = goes_on, .set = hd_index(cx, 0)};
  split_fill(cx, &p, fill);
  hd_stmt issue = p.issue, finish = p.finish, nothing = hd_nothing(), await = nothing;
  body = hd_without_await(cx, body, &await);
  // An asynchronous body runs while the next copy is issued. Given copies enough, it runs on into the next
  // iteration, and so keeps one more of them busy.
  bool is_async = await != nothing, lags = is_async && depth >= 4;
  int lead = depth - 1 - lags;
  hd_stmt commit = p.is_any_async ? hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_COMMIT}) : nothing;
  hd_stmt wait = p.is_any_async
                     ? hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_WAIT, .pending = lead - 1})
                     : nothing;

  // Every iteration commits a group, even an empty one, so that the count to wait for is constant.
  hd_stmt all = nothing;
  for (int early = 0; early < lead; early++) {
    all = hd_then(cx, all, half_for(cx, &p, hd_then(cx, issue, finish), hd_index(cx, early)));
    all = hd_then(cx, all, commit);
  }
  // The barrier shows every thread this iteration's copy, and frees the one that was read last.
  hd_expr ahead = hd_plus(cx, var, lead);
  hd_stmt iteration[] = {wait,
                         hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER}),
                         is_async ? body : nothing,
                         half_for(cx, &p, issue, ahead),
                         commit,
                         is_async ? nothing : body,
                         half_for(cx, &p, finish, ahead),
                         lags ? hd_lenient_await(cx) : await};
  all = hd_then(
      cx, all,
      hd_for(cx, var, HD_SERIAL, if_reached(cx, &p, var, hd_block(cx, iteration, HD_COUNT(iteration)))));
  if (lags) all = hd_then(cx, all, await);
  HD_EACH (saved, p.registers) all = hd_allocate(cx, *saved, all);
  return all;
}
