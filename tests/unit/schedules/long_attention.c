// Attention that takes its keys a part at a time: on a GPU, on the simulator, and on OpenCL.
#include <string.h>

#include "runtime/capabilities.h"
#include "tests/support/attention.h"

BACK_END_TEST(warps_take_the_keys_in_parts) {
  test_network network =
      attention_network(cx, (attention_sizes){"f16", 2, 21, 301, 24, 10}, "online_attention(32, 1, 2)");
  check_attention(cx, bench, &network, 1);
  if (bench->target.api == HD_OPENCL) return;
  network = attention_network(cx, (attention_sizes){"bf16", 1, 16, 200, 8, 72}, "online_attention(16, 1, 3)");
  check_attention(cx, bench, &network, 1);
}

BACK_END_TEST(groups_of_warps_take_any_depth) {
  if (!hd_target_can(&bench->target, HD_HAS_WGMMA)) skip();
  static const attention_sizes trials[] = {
      {"f16", 1, 45, 140, 40, 40}, {"f16", 1, 20, 70, 80, 136}, {"bf16", 1, 64, 130, 16, 24}};
  for (int i = 0; i < HD_COUNT(trials); i++) {
    test_network network = attention_network(cx, trials[i], "online_attention(64, 4, 2)");
    if (i == 2) turn_keys(cx, &network, trials[i]);
    check_attention(cx, bench, &network, 1);
  }
}

// The second has rows of two pieces.
BACK_END_TEST(the_copy_engine_brings_the_parts) {
  if (!hd_target_can(&bench->target, HD_HAS_WGMMA)) skip();
  static const attention_sizes trials[] = {{"f16", 1, 70, 300, 16, 32}, {"f16", 2, 10, 130, 128, 128}};
  for (int i = 0; i < HD_COUNT(trials); i++) {
    test_network network =
        attention_network(cx, trials[i], i ? "online_attention(64, 4, 2)" : "online_attention(128, 4, 2)");
    check_attention(cx, bench, &network, 1);
    assert_int_equal(network_plan(cx, &bench->target, &network)->launches[0].map_count, 2);
  }
}

BACK_END_TEST(a_row_that_sees_no_key_may_give_zeros) {
  const attention_sizes sizes = {"f16", 1, 16, 150, 16, 16};
  test_network network = attention_network(cx, sizes, "online_attention(16, 1, 2)");
  blank_rows(cx, &network, sizes);
  check_attention(cx, bench, &network, 1);
}

BACK_END_TEST(long_rows_take_one_launch_by_default) {
  if (!hd_target_can(&bench->target, HD_HAS_MMA)) skip();
  test_network network = attention_network(cx, (attention_sizes){"f16", 1, 197, 392, 16, 16}, NULL);
  check_attention(cx, bench, &network, 1);
  network.layers[2].is_output = true; // so that the scores are stored
  check_attention(cx, bench, &network, 2);
}

BACK_END_TEST(both_algorithms_agree_with_no_schedule) {
  static const char *const algorithms[] = {"whole", "online", "online(PART = 7)"};
  for (int i = 0; i < HD_COUNT(algorithms); i++) {
    test_network network = {
        .layers = {{"hide", "f32[2, 7, 290]", "blanks = true", false},
                   {"softmax_matmul", "^; f32[2, 290, 19]", "nan_is_zero = true", false}},
        .ops = attention_ops,
        .schedule =
            hd_format(cx, "schedule softmax_matmul on cpu, cuda {\n  algorithm %s\n}", algorithms[i])};
    check_network(cx, bench, &network);
  }
}

BACK_END_TEST(a_softmax_that_others_want_stays) {
  const test_network plain = attention_network(cx, (attention_sizes){"f16", 2, 400, 400, 16, 16}, NULL);
  test_network others[] = {plain, plain,
                           plain, plain,
                           plain, attention_network(cx, (attention_sizes){"f64", 2, 400, 400, 16, 16}, NULL)};
  others[0].layers[3].is_output = true;
  others[1].layers[3].attributes = "axis = 1";
  others[2].schedule = "schedule layer \"layer3\" on cuda {\n  precision f32\n}";
  others[3].schedule = "schedule matmul on cuda {\n  use tensor_tiles(32, 16, 16, 32, 16)\n}";
  others[4].ops = hd_format(cx,
                            "%s\n"
                            "op softmax(x[A...(axis), C..., B...(0)]; axis) -> y[A..., C..., B...] {\n"
                            "  peak[a, b] = maximum(c) x[a, c, b]\n"
                            "  raised[a, c, b] = exp(x[a, c, b] - peak[a, b])\n"
                            "  total[a, b] = sum(c) raised[a, c, b]\n"
                            "  y[a, c, b] = raised[a, c, b] / (1 + total[a, b])\n}",
                            attention_ops);
  assert_true(is_joined(cx, bench, &plain));
  for (int i = 0; i < HD_COUNT(others); i++) assert_false(is_joined(cx, bench, &others[i]));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", warps_take_the_keys_in_parts),         ON("cuda", warps_take_the_keys_in_parts),
      ON("sm_80", warps_take_the_keys_in_parts),          ON("cuda", groups_of_warps_take_any_depth),
      ON("sm_90", groups_of_warps_take_any_depth),        ON("cuda", the_copy_engine_brings_the_parts),
      ON("sm_90", the_copy_engine_brings_the_parts),      ON("cuda", a_row_that_sees_no_key_may_give_zeros),
      ON("sm_80", a_row_that_sees_no_key_may_give_zeros), ON("cuda", long_rows_take_one_launch_by_default),
      ON("sm_80", long_rows_take_one_launch_by_default),  ON("avx2", both_algorithms_agree_with_no_schedule),
      ON("neon", both_algorithms_agree_with_no_schedule), ON("cuda", both_algorithms_agree_with_no_schedule),
      ON("sm_90", a_softmax_that_others_want_stays),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
