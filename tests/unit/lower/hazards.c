// The order of random launches, against a search of every pair for bytes that they share.
#include "compiler/graph/arena.h"
#include "tests/support/harness.h"

enum { LAUNCHES = 70, MEMORIES = 24, TRIALS = 100 };

static void add_use(hd_context *cx, hd_launch *launch, hd_memory *memory, bool is_written) {
  hd_array array = {"t", memory->type, HD_GLOBAL, memory->elements, .is_written = is_written};
  HD_PUSH(cx, launch->routine.arguments, HD_COPY(cx, hd_array, &array, 1));
  HD_PUSH(cx, launch->memories, memory);
}

static hd_launch *add_launch(hd_context *cx, hd_launches *launches) {
  hd_launch *launch = HD_NEW(cx, hd_launch);
  launch->routine.body = hd_nothing();
  HD_PUSH(cx, *launches, launch);
  return launch;
}

// Half of the memories lie in two buffers that outlive the plan, where some of them overlap.
static hd_launches random_launches(hd_context *cx, uint64_t seed) {
  hd_memory *memories[MEMORIES];
  for (int i = 0; i < MEMORIES; i++) {
    memories[i] = hd_memory_create(cx, HD_F32, random_between(&seed, 1, 200), NULL);
    if (i % 2)
      memories[i]->place = (hd_plan_argument){HD_REGION_VARIABLE, (uint32_t)random_between(&seed, 0, 1),
                                              256 * (uint64_t)random_between(&seed, 0, 20)};
  }
  hd_launches launches = {0};
  for (int i = 0; i < LAUNCHES; i++) {
    hd_launch *launch = add_launch(cx, &launches);
    int64_t first = (int64_t)i * (MEMORIES - 6) / LAUNCHES; // so that lives end, and the arena is reused
    add_use(cx, launch, memories[first + random_between(&seed, 0, 2)], false);
    add_use(cx, launch, memories[first + random_between(&seed, 3, 5)], true);
  }
  return launches;
}

static bool share_bytes(const hd_memory *a, const hd_memory *b) {
  return a->place.region == b->place.region && a->place.index == b->place.index &&
         a->place.offset < b->place.offset + 4 * (uint64_t)b->elements &&
         b->place.offset < a->place.offset + 4 * (uint64_t)a->elements;
}

static bool conflict(const hd_launch *a, const hd_launch *b) {
  for (int i = 0; i < a->memories.count; i++)
    for (int j = 0; j < b->memories.count; j++)
      if ((a->routine.arguments.items[i]->is_written || b->routine.arguments.items[j]->is_written) &&
          share_bytes(a->memories.items[i], b->memories.items[j]))
        return true;
  return false;
}

CONTEXT_TEST(launches_wait_for_all_that_they_conflict_with_and_no_others) {
  for (uint64_t seed = 0; seed < TRIALS; seed++) {
    hd_launches launches = random_launches(cx, seed);
    hd_memory_plan plan = hd_plan_memory(cx, launches, seed % 2 * 4096, 0);
    bool follows[LAUNCHES][LAUNCHES] = {{false}};
    for (int later = 0; later < LAUNCHES; later++) {
      HD_EACH (earlier, plan.dependencies[later]) {
        assert_true(conflict(launches.items[*earlier], launches.items[later]));
        follows[later][*earlier] = true;
        for (int other = 0; other < later; other++) follows[later][other] |= follows[*earlier][other];
      }
      for (int earlier = 0; earlier < later; earlier++)
        assert_true(follows[later][earlier] || !conflict(launches.items[earlier], launches.items[later]));
    }
  }
}

CONTEXT_TEST(the_writers_of_parts_wait_only_if_the_memory_is_also_updated) {
  hd_memory *whole = hd_memory_create(cx, HD_F32, 64, NULL);
  hd_launches launches = {0};
  for (int i = 0; i < 3; i++) add_use(cx, add_launch(cx, &launches), whole, i < 2);
  for (int in_parts = 0; in_parts < 2; in_parts++) {
    whole->is_written_in_parts = in_parts;
    hd_order order = hd_find_hazards(cx, launches, false);
    assert_int_equal(hd_must_precede(&order, 0, 1), !in_parts);
    assert_true(hd_must_precede(&order, 0, 2) && hd_must_precede(&order, 1, 2));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(launches_wait_for_all_that_they_conflict_with_and_no_others),
      cmocka_unit_test(the_writers_of_parts_wait_only_if_the_memory_is_also_updated),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
