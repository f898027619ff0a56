// Stages that stay in their threads' registers: on a GPU, on the simulator, and on OpenCL.
#include <string.h>

#include "runtime/capabilities.h"
#include "tests/support/networks.h"

static int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

// On CUDA, the network must have so many barriers.
static void check(hd_context *cx, const workbench *bench, const test_network *network, int barriers) {
  if (!bench->device) simulate_network(cx, &bench->target, network);
  check_network(cx, bench, network);
  if (hd_target_can(&bench->target, HD_HAS_MMA))
    assert_int_equal(count_of(network_loops(cx, &bench->target, network), "barrier\n"), barriers);
}

// `sizes` has the batch, the queries, the keys, their depth, and that of the values.
static test_network attention(hd_context *cx, const char *type, const int *sizes, const char *arguments) {
  int batch = sizes[0], queries = sizes[1], keys = sizes[2], depth = sizes[3];
  return (test_network){
      .layers = {{"transpose", hd_format(cx, "%s[%d, %d, %d]", type, batch, keys, depth),
                  "order = [0, 2, 1], inverse = [0, 2, 1]", false},
                 {"batch_matmul", hd_format(cx, "%s[%d, %d, %d]; ^", type, batch, queries, depth), NULL,
                  false},
                 {"add", hd_format(cx, "^; %s[%d, %d]", type, queries, keys), NULL, false},
                 {"softmax", "^", "axis = 2", false},
                 {"batch_matmul", hd_format(cx, "^; %s[%d, %d, %d]", type, batch, keys, sizes[4]), NULL,
                  false}},
      .schedule = hd_format(cx,
                            "schedule qk: batch_matmul > softmax > pv: batch_matmul on cuda {\n"
                            "  use attention_in_registers(%s)\n}",
                            arguments)};
}

BACK_END_TEST(scores_stay_in_registers) {
  if (!hd_target_can(&bench->target, HD_HAS_MMA)) skip();
  test_network whole = attention(cx, "f16", (int[]){3, 37, 21, 24, 24}, "32, 1, 2");
  check(cx, bench, &whole, 1);
  test_network sliced = attention(cx, "bf16", (int[]){1, 9, 45, 16, 12}, "16, 2");
  check(cx, bench, &sliced, 4);
}

BACK_END_TEST(groups_of_warps_take_their_weights_from_registers) {
  if (!hd_target_can(&bench->target, HD_HAS_WGMMA)) skip();
  test_network network = attention(cx, "f16", (int[]){1, 45, 37, 16, 30}, "64, WARPS = 4");
  check(cx, bench, &network, 1);
}

BACK_END_TEST(a_warp_reduces_a_row_with_no_barrier) {
  test_network network = {
      .layers = {{"layer_norm", "f16[3, 328]; const f16[328]; const f16[328]", "axis = 1", true},
                 {"softmax", "f32[2, 77]", "axis = 1", true},
                 {"log_softmax", "f32[2, 2100]", "axis = 1", false}}};
  check(cx, bench, &network, 0);
}

BACK_END_TEST(what_other_threads_read_stays_shared) {
  test_network network = {.layers = {{"mirror", "f32[2, 64]", NULL, false}},
                          .ops = "op mirror(x[A, C]) -> y[A, C] {\n"
                                 "  twice[a, c] = 2 * x[a, c]\n"
                                 "  y[a, c] = twice[a, C - 1 - c]\n}",
                          .schedule = "schedule mirror on cuda, opencl {\n"
                                      "  y.gpu_blocks(a).gpu_threads(c)\n"
                                      "  twice.compute_at(y, a).gpu_threads(c).distribute()\n}"};
  check(cx, bench, &network, 1);
}

BACK_END_TEST(a_thread_keeps_what_it_alone_reads) {
  test_network network = {.layers = {{"doubled", "f32[2, 64]", NULL, false}},
                          .ops = "op doubled(x[A, C]) -> y[A, C] {\n"
                                 "  twice[a, c] = 2 * x[a, c]\n"
                                 "  y[a, c] = twice[a, c]\n}",
                          .schedule = "schedule doubled on cuda, opencl {\n"
                                      "  y.gpu_blocks(a).gpu_threads(c)\n"
                                      "  twice.compute_at(y, a).gpu_threads(c).distribute()\n}"};
  check(cx, bench, &network, 0);
  assert_non_null(strstr(network_loops(cx, &bench->target, &network), "private twice:"));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {ON("cuda", scores_stay_in_registers),
                                     ON("sm_80", scores_stay_in_registers),
                                     ON("cuda", groups_of_warps_take_their_weights_from_registers),
                                     ON("sm_90", groups_of_warps_take_their_weights_from_registers),
                                     ON("cuda", a_warp_reduces_a_row_with_no_barrier),
                                     ON("sm_80", a_warp_reduces_a_row_with_no_barrier),
                                     ON("opencl", a_thread_keeps_what_it_alone_reads),
                                     ON("opencl", what_other_threads_read_stays_shared),
                                     ON("cuda", what_other_threads_read_stays_shared),
                                     ON("sm_80", what_other_threads_read_stays_shared)};
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
