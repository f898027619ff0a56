// Products and convolutions on GPUs that have neither asynchronous copies nor tensor cores.
#include <string.h>

#include "tests/support/networks.h"

static test_network with_tiles(hd_context *cx, test_layer layer, const char *arguments) {
  return (test_network){
      .layers = {layer},
      .schedule = hd_format(cx, "schedule matmul on cuda, opencl {\n  use shared_tiles(%s)\n}", arguments)};
}

// Fewer panels than the depth, whole rounds of it, and rounds with some left over.
BACK_END_TEST(any_number_of_panels_can_wait_in_registers) {
  static const int trials[][2] = {{1, 5}, {3, 5}, {8, 5}, {11, 5}, {5, 3}, {7, 4}, {9, 16}}; // panels, depth
  uint32_t shared_bytes = 0;
  for (int i = 0; i < HD_COUNT(trials); i++) {
    int steps = 8 * trials[i][0] - i % 2 * 3;
    test_layer layer = {"dense", hd_format(cx, "f32[11, %d]; const f32[%d, 18]", steps, steps), NULL, false};
    test_network network =
        with_tiles(cx, layer, hd_format(cx, "8, 16, 8, 4, 4, 2, DEPTH = %d", trials[i][1]));
    check_network(cx, bench, &network);
    uint32_t bytes = network_plan(cx, &bench->target, &network)->launches[0].shared_bytes;
    if (i > 1) assert_true(bytes > 0 && bytes == shared_bytes);
    shared_bytes = bytes;
  }
}

BACK_END_TEST(a_transposed_factor_is_read_along_its_steps) {
  static const char *const trials[][2] = {{"f32", "8, 16, 8, 4, 4, 2, DEPTH = 3"},
                                          {"f16", "16, 32, 16, 8, 4, SPLITS = 2"},
                                          {"f64", "16, 4, 8, 1, 4"}};
  for (int i = 0; i < HD_COUNT(trials); i++) {
    test_layer turn = {"transpose", hd_format(cx, "%s[2, 35, 29]", trials[i][0]),
                       "order = [0, 2, 1], inverse = [0, 2, 1]", false};
    test_network network = with_tiles(cx, turn, trials[i][1]);
    network.layers[1] =
        (test_layer){"batch_matmul", hd_format(cx, "%s[2, 19, 29]; ^", trials[i][0]), NULL, false};
    check_network(cx, bench, &network);
  }
}

// NVIDIA's OpenCL compiler gave such a layer wrong addresses when its loop had `(ko + 1) % 3`.
BACK_END_TEST(a_panel_for_each_tap_reads_the_right_pixels) {
  test_layer layer = {"conv", "f32[1, 16, 8, 32]; const f32[16, 16, 3, 3]", "before = 1, after = 1", false};
  test_network network = with_tiles(cx, layer, "128, 16, 16, 4, 4");
  network.layers[1] = (test_layer){"conv", "^; const f32[16, 16, 3, 3]", layer.attributes, false};
  bench->target.is_gpu = true;
  check_network(cx, bench, &network);
  if (bench->target.api != HD_OPENCL) return;
  const char *source = network_plan(cx, &bench->target, &network)->modules[0].code;
  assert_true(strstr(source, "__kernel") && !strstr(source, "% 3)") && !strstr(source, "/ 3)"));
}

static void check_rule(hd_context *cx, workbench *bench, test_layer layer, const char *rule) {
  test_network network = {.layers = {layer}};
  bench->target.is_gpu = true;
  bench->target.units = 2;
  assert_non_null(strstr(network_plan(cx, &bench->target, &network)->launches[0].rules, rule));
  check_network(cx, bench, &network);
}

BACK_END_TEST(few_outputs_share_their_windows) {
  check_rule(
      cx, bench,
      (test_layer){"conv", "f32[1, 16, 33, 35]; const f32[3, 16, 3, 3]", "before = 1, after = 1", false},
      "few_outputs");
  check_rule(cx, bench, (test_layer){"conv", "f32[1, 64, 34, 32]; const f32[1, 64, 2, 1]", NULL, false},
             "few_outputs");
}

BACK_END_TEST(a_small_window_joins_the_product_after_it) {
  const test_network networks[] = {
      {.layers = {{"conv", "f32[1, 12, 7, 9]; const f32[12, 1, 3, 3]",
                   "groups = 12, stride = 2, before = 1, after = 1", false},
                  {"add_channels", "^; const f32[12]", NULL, false},
                  {"sigmoid", "^", NULL, false},
                  {"conv", "^; const f32[10, 12, 1, 1]", "before = [0, 1]", false}}},
      {.layers = {{"max_pool", "f32[2, 5, 4, 3]", "window = 3, before = 1, after = 1", false},
                  {"conv", "^; const f32[17, 5, 1, 1]", NULL, false}}},
      {.layers = {{"average_pool", "f32[1, 3, 5, 4]", "window = 2, stride = 2, ceil_mode = true", false},
                  {"reshape", "^", "shape = [1, 18]", false},
                  {"dense", "^; const f32[18, 7]", NULL, false}}}};
  bench->target.is_gpu = true;
  for (int i = 0; i < HD_COUNT(networks); i++) assert_int_equal(check_network(cx, bench, &networks[i]), 1);
}

BACK_END_TEST(rules_pass_over_a_users_op_with_other_sizes) {
  test_network network = {
      .layers = {{"max_pool", "f32[1, 3, 4]", "window = 2", false},
                 {"dense", "^; f32[3]", NULL, false},
                 {"softmax_matmul", "^", NULL, false}},
      .ops = "op dense(x[A, B, D], w[D]) -> y[A, B] {\n  y[a, b] = sum(d) x[a, b, d] * w[d]\n}\n"
             "op softmax_matmul(x) = 2 * x"};
  bench->target.is_gpu = true;
  check_network(cx, bench, &network);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", any_number_of_panels_can_wait_in_registers),
      ON("opencl", a_transposed_factor_is_read_along_its_steps),
      ON("cuda", a_transposed_factor_is_read_along_its_steps),
      ON("sm_80", a_transposed_factor_is_read_along_its_steps),
      ON("opencl", a_panel_for_each_tap_reads_the_right_pixels),
      ON("cuda", a_panel_for_each_tap_reads_the_right_pixels),
      ON("opencl", few_outputs_share_their_windows),
      ON("cuda", few_outputs_share_their_windows),
      ON("opencl", rules_pass_over_a_users_op_with_other_sizes),
      ON("sm_80", rules_pass_over_a_users_op_with_other_sizes),
      ON("opencl", a_small_window_joins_the_product_after_it),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
