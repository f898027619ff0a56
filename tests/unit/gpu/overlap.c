// What lets a GPU's work overlap: side branches with memory of their own, and loads ahead of stores.
#include <string.h>

#include "tests/support/networks.h"

// Two chains of three launches, each with two tensors between them.
static const test_network two_branches = {{{"reduce_sum", "f32[4, 64, 2, 2]", "axis = 3", false},
                                           {"reduce_sum", "^", "axis = 2", false},
                                           {"reduce_sum", "^", "axis = 0", true},
                                           {"reduce_max", "f32[4, 64, 2, 2]", "axis = 3", false},
                                           {"reduce_max", "^", "axis = 2", false},
                                           {"reduce_max", "^", "axis = 0", true}},
                                          .ops = NULL};

BACK_END_TEST(branches_share_memory_only_when_the_cache_is_short) {
  const hd_plan *apart = network_plan(cx, &bench->target, &two_branches);
  assert_int_equal(apart->launch_count, 6);
  for (uint32_t at = 0; at < 6; at++) {
    assert_int_equal(apart->launches[at].dependency_count, at % 3 != 0);
    if (at % 3) assert_int_equal(apart->launches[at].dependencies[0], at - 1);
  }
  bench->target.l2_bytes = 1024;
  const hd_plan *shared = network_plan(cx, &bench->target, &two_branches);
  assert_int_equal(2 * shared->arena_bytes, apart->arena_bytes);
  assert_int_not_equal(shared->launches[3].dependency_count, 0);
}

// With a tail, a loop that stays, and vectors that are unrolled.
BACK_END_TEST(a_run_of_stores_reads_ahead) {
  test_network network = {{{"add", "f32[203]; f32[203]", NULL, false}},
                          .schedule = "schedule add on cuda, opencl {\n"
                                      "  y.split(i, i, lane, 2).split(i, i, pair, 2).split(i, i, turn, 3)\n"
                                      "   .gpu_tile(i, group, t, 4).vectorize(lane).unroll(pair)\n"
                                      "}\n"};
  check_network(cx, bench, &network);
  const char *first_store = strstr(network_loops(cx, &bench->target, &network), "] = ahead");
  assert_non_null(first_store);
  assert_null(strstr(first_store, " = t"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON("sm_90", branches_share_memory_only_when_the_cache_is_short),
      ON("opencl", a_run_of_stores_reads_ahead),
      ON("cuda", a_run_of_stores_reads_ahead),
      ON("sm_90", a_run_of_stores_reads_ahead),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
