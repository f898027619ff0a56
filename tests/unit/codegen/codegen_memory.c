// Random loads and stores of every shape, at the edges of mapped memory, against a plain walk of the
// statements.
#include "tests/support/routines.h"

#include <string.h>

#include "compiler/ir/scalar.h"

// The input is whole pages, and each copy has a row of the output to itself. Accesses hang over both ends.
enum { INPUT_BYTES = 4096, ROW = 64, COPIES = 14, STEPS = 3, TABLE = 64 };

// ---- The reference ----

static hd_expr read_constant(hd_context *cx, hd_expr e, void *memory) {
  if (e->kind != HD_LOAD) return e;
  assert_in_range(e->args[0]->integer, 0, e->buffer->elements - 1);
  hd_scalar value = hd_scalar_read(e->type, hd_map_get(memory, e->buffer), e->args[0]->integer);
  return hd_is_float(e->type) ? hd_real(cx, e->type, value.real) : hd_integer(cx, e->type, value.integer);
}

static hd_expr evaluate(hd_context *cx, hd_map *memory, hd_expr e, hd_expr lane, int number) {
  hd_rewriter reader = {.rule = read_constant, .state = memory};
  return hd_rewrite(cx, &reader,
                    lane ? hd_substitute(cx, e, &lane, (hd_expr[]){hd_index(cx, number)}, 1) : e);
}

static void walk_store(hd_context *cx, hd_map *memory, const hd_store *store) {
  int lanes = store->lane ? (int)store->lane->hi + 1 : 1;
  hd_expr *indices = HD_ARRAY(cx, hd_expr, lanes), *values = HD_ARRAY(cx, hd_expr, lanes);
  for (int i = 0; i < lanes; i++) {
    if (hd_is_false(evaluate(cx, memory, store->predicate, store->lane, i))) continue;
    indices[i] = evaluate(cx, memory, store->index, store->lane, i);
    values[i] = evaluate(cx, memory, store->value, store->lane, i);
  }
  for (int i = 0; i < lanes; i++)
    if (values[i])
      hd_scalar_write(store->buffer->type, hd_map_get(memory, store->buffer), indices[i]->integer,
                      (hd_scalar){.integer = values[i]->integer});
}

static void walk(hd_context *cx, hd_map *memory, hd_stmt s) {
  if (s->kind == HD_STORE) {
    walk_store(cx, memory, &s->store);
  } else if (s->kind == HD_BLOCK) {
    for (int i = 0; i < s->block.count; i++) walk(cx, memory, s->block.items[i]);
  } else if (s->kind == HD_FOR) {
    for (int64_t i = s->loop.var->lo; i <= s->loop.var->hi; i++)
      walk(cx, memory, hd_substitute_stmt(cx, s->loop.body, s->loop.var, hd_index(cx, i)));
  } else {
    assert_int_equal(s->kind, HD_ALLOCATE);
    hd_map_put(cx, memory, s->allocate.buffer, HD_ARRAY(cx, int64_t, s->allocate.buffer->elements));
    walk(cx, memory, s->allocate.body);
  }
}

// ---- Random routines ----

typedef struct {
  hd_context *cx;
  uint64_t seed;
  hd_array *input, *table, *output;
  hd_expr outer, inner, lane;
} maker;

static int64_t pick(maker *m, int64_t lo, int64_t hi) {
  return random_between(&m->seed, lo, hi);
}

// How an index varies among the lanes. For a store, no two lanes meet.
static hd_expr random_spread(maker *m, bool is_store) {
  hd_context *cx = m->cx;
  if (!m->lane) return hd_index(cx, 0);
  switch (pick(m, 0, is_store ? 5 : 8)) {
  case 0: return hd_times(cx, m->lane, pick(m, 2, 5));
  case 1: return hd_times(cx, m->lane, -pick(m, 1, 5));
  case 2: return hd_cast(cx, HD_INDEX, load_of(cx, m->table, m->lane));
  case 6: return hd_index(cx, 0);
  case 7: return hd_quotient(cx, hd_plus(cx, m->lane, -pick(m, 0, 4)), 3);
  case 8: return hd_remainder(cx, hd_sub(cx, m->lane, m->inner), 5);
  default: return m->lane;
  }
}

// An index near one end of [0, extent), and a predicate that keeps it inside.
static hd_expr random_index(maker *m, int64_t extent, bool is_store, hd_expr *out_predicate) {
  hd_context *cx = m->cx;
  int64_t grain = pick(m, 0, 1) ? 1 : 16;
  hd_expr spread = random_spread(m, is_store), inner = hd_times(cx, m->inner, grain * pick(m, -1, 1));
  hd_expr outer = hd_times(cx, hd_plus(cx, m->outer, -1), grain * pick(m, 0, 3));
  hd_expr rest = hd_add(cx, inner, spread);
  hd_expr index = hd_add(cx, outer, hd_plus(cx, rest, pick(m, 0, 1) ? -rest->lo : extent - 1 - rest->hi));
  // Only the outer loop moves the access over the edge, so it can be kept inside as a whole or lane by lane.
  bool as_a_whole = pick(m, 0, 1) && rest->hi - rest->lo < extent;
  int64_t shift = index->lo - outer->lo;
  *out_predicate = as_a_whole ? hd_within(cx, hd_plus(cx, outer, shift), extent - (rest->hi - rest->lo))
                              : hd_within(cx, index, extent);
  if (m->lane && pick(m, 0, 3) == 0)
    *out_predicate =
        hd_and(cx, *out_predicate, hd_below(cx, hd_remainder(cx, hd_add(cx, m->lane, m->inner), 3), 2));
  return index;
}

// to[offset + somewhere in a row] = from[somewhere], in two loops.
static hd_stmt random_copy(maker *m, hd_array *to, int64_t offset, hd_array *from) {
  static const int lane_counts[] = {0, 2, 3, 4, 7, 8, 12, 16, 24};
  hd_context *cx = m->cx;
  int lanes = lane_counts[pick(m, 0, HD_COUNT(lane_counts) - 1)];
  m->lane = lanes ? hd_var(cx, "lane", lanes) : NULL;
  m->outer = hd_var(cx, "for", STEPS);
  m->inner = hd_var(cx, "int", STEPS);
  hd_expr can_load, can_store;
  hd_expr source = random_index(m, from->elements, false, &can_load);
  hd_expr target = hd_plus(cx, random_index(m, ROW, true, &can_store), offset);
  hd_stmt copy = hd_store_stmt(
      cx, (hd_store){to, target, hd_load(cx, from, source, can_load), can_store, m->lane, false});
  return hd_for(cx, m->outer, HD_SERIAL, hd_for(cx, m->inner, HD_SERIAL, copy));
}

static hd_stmt clear(hd_context *cx, hd_array *buffer) {
  hd_expr i = hd_var(cx, "i", buffer->elements);
  return hd_for(cx, i, HD_SERIAL, store_to(cx, buffer, i, hd_integer(cx, buffer->type, 1), NULL));
}

// Into a local buffer, within it, and out again.
static hd_stmt random_detour(maker *m, hd_array *local, int64_t offset) {
  hd_stmt steps[4] = {clear(m->cx, local)};
  steps[1] = random_copy(m, local, 0, m->input);
  steps[2] = random_copy(m, local, 0, local);
  steps[3] = random_copy(m, m->output, offset, local);
  return hd_allocate(m->cx, local, hd_block(m->cx, steps, HD_COUNT(steps)));
}

static hd_stmt random_body(maker *m, workbench *bench) {
  hd_stmt copies[1 + COPIES] = {clear(m->cx, m->output)};
  const hd_space spaces[] = {HD_PRIVATE, bench->target.api == HD_CPU ? HD_SCRATCH : HD_SHARED};
  for (int64_t i = 0; i < COPIES; i++)
    copies[1 + i] = i < 2
                        ? random_detour(m, new_local(bench, "local", m->input->type, ROW, spaces[i]), i * ROW)
                        : random_copy(m, m->output, i * ROW, m->input);
  return hd_block(m->cx, copies, HD_COUNT(copies));
}

static void try_copies(hd_context *cx, workbench *bench, hd_dtype type, uint64_t seed) {
  begin_routine(bench, 1, 1);
  maker m = {.cx = cx, .seed = seed};
  m.input = add_argument(bench, "input", type, INPUT_BYTES / (int64_t)hd_dtype_size(type), false);
  m.table = add_argument(bench, "table", HD_U8, TABLE, false);
  m.output = add_argument(bench, "output", type, (int64_t)COPIES * ROW, true);
  for (int i = 0; i < m.input->elements; i++) {
    hd_scalar value = {.integer = type == HD_BOOL ? pick(&m, 0, 1) : pick(&m, 2, 250)};
    hd_scalar_write(type, data_of(bench, m.input), i, hd_scalar_cast(type, HD_I64, value));
  }
  for (int i = 0; i < TABLE; i++)
    ((uint8_t *)data_of(bench, m.table))[i] = (uint8_t)(i * 37 % TABLE + i % 2 * 192);
  hd_stmt body = random_body(&m, bench);
  if (!run_routine(bench, body)) return;

  size_t size = hd_dtype_size(type);
  char *wanted = hd_alloc(cx, (size_t)m.output->elements, size);
  hd_map memory = {0};
  hd_map_put(cx, &memory, m.input, data_of(bench, m.input));
  hd_map_put(cx, &memory, m.table, data_of(bench, m.table));
  hd_map_put(cx, &memory, m.output, wanted);
  walk(cx, &memory, body);
  for (size_t i = 0; i < (size_t)m.output->elements; i++)
    if (memcmp(wanted + i * size, (char *)data_of(bench, m.output) + i * size, size) != 0)
      fail_msg("%s, seed %d: copy %zu differs at element %zu", hd_type_name(type), (int)seed, i / ROW,
               i % ROW);
}

BACK_END_TEST(copies_move_the_right_elements_and_touch_no_others) {
  const hd_dtype types[] = {HD_F32, HD_I64, HD_F16, HD_I8, HD_BOOL};
  for (int i = 0; i < HD_COUNT(types); i++)
    try_copies(cx, bench, types[i], (uint64_t)bench->target.vector_bytes + (uint64_t)i);
}

int main(void) {
  const struct CMUnitTest tests[] = {ON_ALL(copies_move_the_right_elements_and_touch_no_others)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
