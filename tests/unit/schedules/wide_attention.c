// Attention in one launch where 16-bit tensor cores cannot serve: in f32, in tf32, and on OpenCL.
#include <string.h>

#include "runtime/capabilities.h"
#include "tests/support/attention.h"

typedef struct {
  attention_sizes sizes;
  const char *use;
  bool has_turned_keys, has_blank_rows;
} trial;

static void check_trial(hd_context *cx, const workbench *bench, const trial *t, hd_precision precision) {
  test_network network = attention_network(cx, t->sizes, t->use);
  network.precision = precision;
  if (t->has_turned_keys) turn_keys(cx, &network, t->sizes);
  if (t->has_blank_rows) blank_rows(cx, &network, t->sizes);
  // The queries and keys are rounded too, and large scores would magnify that.
  if (precision == HD_PRECISION_TF32)
    network.layers[2].attributes = t->has_blank_rows ? "gain = 0.5, blanks = true" : "gain = 0.5";
  check_attention(cx, bench, &network, 1);
}

BACK_END_TEST(tiles_in_registers_take_the_keys_in_parts) {
  static const trial trials[] = {
      {{"f32", 2, 21, 75, 22, 10}, "tiled_attention(16, 32, 2, 4, 8, 16, 16)", false, true},
      {{"f16", 1, 9, 50, 8, 40}, "tiled_attention(8, 16, 1, 4, 4, 0, 0)", true, false}};
  for (int i = 0; i < HD_COUNT(trials); i++) check_trial(cx, bench, &trials[i], HD_PRECISION_F32);
}

BACK_END_TEST(tf32_weights_stay_in_registers) {
  static const trial trials[] = {{{"f32", 2, 21, 75, 22, 10}, "tf32_attention(16, 32, 1)", false, true},
                                 {{"f32", 1, 16, 40, 8, 24}, "tf32_attention(16, 16, 1)", true, false},
                                 {{"f32", 1, 45, 70, 40, 20}, "tf32_attention(64, 64, 4)", false, false}};
  if (!hd_target_can(&bench->target, HD_HAS_MMA)) skip();
  for (int i = 0; i < HD_COUNT(trials) - !hd_target_can(&bench->target, HD_HAS_WGMMA); i++)
    check_trial(cx, bench, &trials[i], HD_PRECISION_TF32);
}

BACK_END_TEST(the_built_in_rules_make_one_launch) {
  static const trial t = {{"f32", 3, 21, 75, 22, 10}, NULL, false, true};
  check_trial(cx, bench, &t, HD_PRECISION_F32);
  if (hd_target_can(&bench->target, HD_HAS_MMA)) check_trial(cx, bench, &t, HD_PRECISION_TF32);
}

BACK_END_TEST(few_queries_share_out_many_keys) {
  static const struct {
    attention_sizes sizes;
    bool is_joined;
  } cases[] = {{{"f32", 4, 32, 128, 64, 64}, true},    {{"f32", 4, 32, 512, 64, 64}, false},
               {{"f32", 8, 100, 4096, 64, 64}, false}, {{"f32", 32, 512, 2048, 64, 64}, true},
               {{"f16", 4, 32, 1024, 64, 64}, false},  {{"f16", 8, 100, 1024, 64, 64}, true}};
  for (int i = 0; i < HD_COUNT(cases); i++) {
    test_network network = attention_network(cx, cases[i].sizes, NULL);
    assert_int_equal(is_joined(cx, bench, &network), cases[i].is_joined);
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", tiles_in_registers_take_the_keys_in_parts),
      ON("cuda", tiles_in_registers_take_the_keys_in_parts),
      ON("sm_80", tiles_in_registers_take_the_keys_in_parts),
      ON("cuda", tf32_weights_stay_in_registers),
      ON("sm_90", tf32_weights_stay_in_registers),
      ON("opencl", the_built_in_rules_make_one_launch),
      ON("cuda", the_built_in_rules_make_one_launch),
      ON("sm_80", the_built_in_rules_make_one_launch),
      ON("sm_90", few_queries_share_out_many_keys),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
