// Reductions of several coupled values, divided among lanes, threads and blocks.
#include <string.h>

#include "tests/support/networks.h"
#include "tests/support/op_runner.h"

static const char ops[] = "reduction scaled(peak = -3e38, total = 0, mixed = 0) {\n"
                          "  peak = max(a.peak, b.peak)\n"
                          "  total = a.total * exp(a.peak - peak) + b.total * exp(b.peak - peak)\n"
                          "  mixed = a.mixed * exp(a.peak - peak) + b.mixed * exp(b.peak - peak)\n"
                          "}\n"
                          "op attend(x[M, K], w[K, N]) -> y[M, N] {\n"
                          "  s[m, n] = scaled(k) (x[m, k], 1, w[k, n])\n"
                          "  y[m, n] = s[m, n].mixed / s[m, n].total\n"
                          "}\n"
                          "reduction moments(count = 0, mean = 0, squares = 0) {\n"
                          "  count = a.count + b.count\n"
                          "  weight = b.count / max(count, 1)\n"
                          "  mean = a.mean + (b.mean - a.mean) * weight\n"
                          "  squares = a.squares + b.squares + square(b.mean - a.mean) * a.count * weight\n"
                          "}\n"
                          "op variance(x[A, C]) -> y[A] {\n"
                          "  y[a] = moments(c) (1.0, x[a, c], 0).squares / C\n"
                          "}\n"
                          "op repeat(x[A]) -> y[A] {\n"
                          "  y[a] = scaled(j < 1500, k < 1000) (0.0, x[a], 1).total / 1500000\n"
                          "}\n";

static const char *interpreted(hd_context *cx, const char *op, const char *tensors, const char *attributes) {
  const hd_instance *instance = instantiate_text(cx, library_with(cx, ops), op, tensors, attributes, NULL);
  return tensor_to_text(cx, instance->outputs.items[0].func);
}

CONTEXT_TEST(the_interpreter_combines_all_members_at_once) {
  assert_string_equal(interpreted(cx, "variance", "f32[2, 4] 1 2 3 6 5 5 5 5", ""), "f32[2] 3.5 0");
  assert_string_equal(interpreted(cx, "attend", "f32[1, 3] 900 -inf 900; f32[3, 2] 1 2 7 7 3 8", ""),
                      "f32[1, 2] 2 5");
  const char *rows = "f32[3, 4] 1 5 5 0 1 nan 9 nan -inf -inf -inf -inf";
  assert_string_equal(interpreted(cx, "arg_extreme", rows, "axis = 1"), "i64[3] 1 1 0");
  assert_string_equal(interpreted(cx, "arg_extreme", rows, "axis = 1, last = true"), "i64[3] 2 3 3");
  assert_string_equal(interpreted(cx, "arg_extreme", rows, "axis = 1, smallest = true"), "i64[3] 3 1 0");
}

// Returns the loops.
static const char *check(hd_context *cx, const workbench *bench, test_layer layer, const char *directives) {
  test_network network = {.layers = {layer}, .ops = ops};
  if (directives)
    network.schedule = hd_format(cx, "schedule %s on cpu, cuda, opencl {\n%s\n}", layer.op, directives);
  if (!bench->device && bench->target.api == HD_CUDA) simulate_network(cx, &bench->target, &network);
  check_network(cx, bench, &network);
  return network_loops(cx, &bench->target, &network);
}

// OpenCL has no shuffles, and takes the partial results through shared memory.
BACK_END_TEST(threads_combine_their_partial_results) {
  const char *loops =
      check(cx, bench, (test_layer){"arg_extreme", "i32[3, 150]", "axis = 1, last = true", false},
            "y.gpu_blocks(a)\n"
            "acc.copy(winner)\n"
            "winner.compute_at(y, a).distribute(32)\n"
            "winner.acc.split(c, step, t, 32).rfactor(t, part)\n"
            "part.compute_at(y, a).gpu_threads(t).distribute()");
  assert_int_equal(strstr(loops, "shared part_at") != NULL, bench->target.api == HD_OPENCL);
}

BACK_END_TEST(blocks_leave_their_partial_results_for_a_second_launch) {
  const char *loops = check(cx, bench, (test_layer){"variance", "f32[2, 1000]", NULL, false},
                            "acc.split(c, piece, c, 300).rfactor(piece, part)\npart.compute_root()");
  assert_non_null(strstr(strstr(loops, "\nlaunch ") + 1, "\nlaunch "));
}

BACK_END_TEST(a_member_that_ignores_an_axis_is_kept_once) {
  const char *loops = check(cx, bench, (test_layer){"attend", "f32[3, 600]; f32[600, 4]", NULL, false},
                            "s.compute_inline()\ns.acc.compute_at(y, m).reorder(n, k).unroll(n)");
  assert_non_null(strstr(loops, "s_acc_mixed[3]"));
  assert_null(strstr(loops, "s_acc_peak[3]"));
}

// Added one by one, these equal terms would lose a hundredth.
BACK_END_TEST(a_long_run_keeps_its_digits) {
  check(cx, bench, (test_layer){"repeat", "f32[2]", NULL, false}, NULL);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_interpreter_combines_all_members_at_once),
      ON("cuda", threads_combine_their_partial_results),
      ON("sm_80", threads_combine_their_partial_results),
      ON("opencl", threads_combine_their_partial_results),
      ON("avx2", blocks_leave_their_partial_results_for_a_second_launch),
      ON("cuda", blocks_leave_their_partial_results_for_a_second_launch),
      ON("opencl", blocks_leave_their_partial_results_for_a_second_launch),
      ON("avx2", a_member_that_ignores_an_axis_is_kept_once),
      ON("opencl", a_member_that_ignores_an_axis_is_kept_once),
      ON("avx2", a_long_run_keeps_its_digits),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
