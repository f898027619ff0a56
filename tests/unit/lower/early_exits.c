// Loops that end early, and updates whose reductions read the stage that they update.
#include <string.h>

#include "tests/support/expect.h"
#include "tests/support/networks.h"

static const char ops[] = "op prefix_total(x[A, N], limit[A]) -> y[A] {\n"
                          "  length[a] = cast(abs(limit[a]) * N, i32)\n"
                          "  y[a] = sum(n) (n < length[a] ? x[a, n] : 0)\n"
                          "}\n"
                          // Adds elements to the first place until the row's total passes 2.
                          "op fill_up(x[A, N]) -> y[A, 2] {\n"
                          "  y[a, j < 2] = 0.0\n"
                          "  for n while y[a, 0] < 2 {\n"
                          "    above = sum(m < N) (x[a, m] > y[a, 0] ? 1.0 : 0.0)\n"
                          "    y[a, 0] = y[a, 0] + abs(x[a, n]) / 4\n"
                          "    y[a, 1] = y[a, 1] + above + (maximum(m < N) x[a, m] * above)\n"
                          "  }\n"
                          "}\n";

static void check(hd_context *cx, const workbench *bench, const test_network *network) {
  if (bench->device || bench->target.api != HD_CUDA)
    check_network(cx, bench, network);
  else
    simulate_network(cx, &bench->target, network);
}

BACK_END_TEST(rows_end_at_their_own_steps) {
  check(cx, bench, &(test_network){{{"fill_up", "f32[11, 40]", NULL, false}}, .ops = ops});
  check(cx, bench, &(test_network){{{"fill_up", "f32[1, 40]", NULL, false}}, .ops = ops});
  check(cx, bench,
        &(test_network){
            {{"fill_up", "f32[A, N]", NULL, false}}, .ops = ops, .sizes = "A = [0, 3], N = [0, 40]"});
  check(cx, bench, &(test_network){{{"prefix_total", "f32[3, 200]; f32[3]", NULL, false}}, .ops = ops});
}

BACK_END_TEST(the_built_in_rules_share_each_step) {
  check(cx, bench,
        &(test_network){{{"sort_key", "f32[3, N]", "smallest = true", false},
                         {"find_threshold", "^", "count = min(N, 17)", false},
                         {"passes_threshold", "#0; #1", NULL, false},
                         {"true_places", "^", "count = 20", false}},
                        .sizes = "N = [1, 600]"});
}

BACK_END_TEST(a_limit_from_a_tensor_ends_the_loop) {
  const test_network total = {{{"prefix_total", "f32[3, 200]; f32[3]", NULL, false}}, .ops = ops};
  assert_non_null(strstr(network_loops(cx, &bench->target, &total), " while "));
}

static void lower_with_a_root_reduction(hd_context *cx, void *target) {
  network_loops(
      cx, target,
      &(test_network){{{"fill_up", "f32[2, 40]", NULL, false}},
                      .ops = ops,
                      .schedule = "version 2\nschedule fill_up on cpu {\n  y.acc.compute_root()\n}\n"});
}

BACK_END_TEST(a_reduction_cannot_leave_the_steps_that_it_reads) {
  expect_error(hd_protect(cx, lower_with_a_root_reduction, &bench->target),
               "y.acc reads y while that is updated, so it must be computed inside its loop 'n'");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL(rows_end_at_their_own_steps),
      ON_ALL(the_built_in_rules_share_each_step),
      ON("avx2", a_limit_from_a_tensor_ends_the_loop),
      ON("avx2", a_reduction_cannot_leave_the_steps_that_it_reads),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
