// Each family of the GPU's rules, in a plan whose sizes vary, against the interpreter: on a device, and on
// the simulator.
#include <string.h>

#include "runtime/capabilities.h"
#include "runtime/plan.h"
#include "tests/support/networks.h"

static int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

// Rules go by the work for each multiprocessor, so with few `units`, a small layer counts as large. `rule` is
// a part of the name of a rule that must apply where there are tensor cores, and `maps` is how many panels a
// copy engine must bring.
static void check(hd_context *cx, workbench bench, int units, const char *rule, int maps,
                  test_network network) {
  bench.target.units = units;
  hd_subject_push(
      cx, hd_format(cx, "%s(%s) for %s", network.layers[0].op, network.layers[0].operands, network.sizes));
  const char *loops = network_loops(cx, &bench.target, &network);
  if (rule && hd_target_can(&bench.target, HD_HAS_MMA) && !strstr(loops, rule))
    fail_msg("expected '%s' in\n%s", rule, loops);
  if (hd_target_can(&bench.target, HD_HAS_WGMMA) && count_of(loops, "map of") != maps)
    fail_msg("expected %d maps in\n%s", maps, loops);
  if (bench.device)
    check_network(cx, &bench, &network);
  else
    simulate_network(cx, &bench.target, &network);
  hd_subject_pop(cx);
}

static const char to_channels_first[] = "order = [0, 3, 1, 2], inverse = [0, 2, 3, 1]";

// ---- Products ----

static test_network two_products(hd_context *cx, const char *type, int depth, const char *sizes) {
  return (test_network){
      {{"dense", hd_format(cx, "%s[B, T, %d]; const %s[%d, 40]", type, depth, type, depth), NULL, true},
       {"dense", hd_format(cx, "%s[B, T, 64]; const %s[64, 32]", type, type), NULL, false}},
      .precision = HD_PRECISION_TF32,
      .sizes = sizes};
}

BACK_END_TEST(blocks_take_the_live_tiles_in_turn) {
  check(cx, *bench, 1, NULL, 4, two_products(cx, "f16", 72, "B = [1, 5], T = [0, 90]"));
}

BACK_END_TEST(few_typical_rows_split_their_sums) {
  check(cx, *bench, 100, "partial", 4, two_products(cx, "f32", 2048, "B = [1, 2, 1], T = [1, 9, 4]"));
}

// Rows of a batch and its tokens are evenly spaced in memory.
BACK_END_TEST(products_address_rows_directly) {
  test_network network = {{{"dense", "f16[B, T, 64]; const f16[64, 64]", NULL, false},
                           {"dense", "^; const f16[64, 64]", NULL, false}},
                          .sizes = "B = [1, 8], T = [1, 512]"};
  const char *loops = network_loops(cx, &bench->target, &network);
  assert_null(strstr(loops, "/ T"));
  assert_null(strstr(loops, "% T"));
}

BACK_END_TEST(a_pipeline_ends_at_the_live_depth) {
  for (int is_half = 0; is_half < 2; is_half++) {
    const char *type = is_half ? "f16" : "f32";
    check(cx, *bench, 1, NULL, 0,
          (test_network){
              {{"batch_matmul", hd_format(cx, "%s[1, M, K]; %s[1, K, 24]", type, type), NULL, false}},
              .sizes = "M = [1, 20], K = [0, 400]"});
  }
}

// ---- Convolutions ----

static test_network convolution(const char *op, const char *x, const char *weights, const char *attributes,
                                const char *sizes) {
  return (test_network){{{"transpose", x, to_channels_first, false}, {op, weights, attributes, false}},
                        .precision = HD_PRECISION_TF32,
                        .sizes = sizes};
}

BACK_END_TEST(windows_end_at_the_live_borders) {
  static const char *const weights[] = {"^; const f16[16, 64, 3, 3]", "^; const f16[16, 64, 3, 2]",
                                        "^; const f16[16, 64, 1, 1]", "^; const f16[16, 64, 1, 1]"};
  static const char *const attributes[] = {"before = 1, after = 1", "stride = [2, 3], before = 1, after = 1",
                                           "stride = 2", NULL};
  for (int i = 0; i < HD_COUNT(weights); i++)
    check(cx, *bench, 1, NULL, 2,
          convolution("conv", "f16[B, H, W, 64]", weights[i], attributes[i],
                      "B = [1, 2], H = [1, 8], W = [1, 9]"));
  check(cx, *bench, 1, NULL, 2,
        convolution("conv", "f32[B, 5, 4, 32]", "^; const f32[16, 32, 2, 2]", NULL, "B = [1, 9]"));
  check(cx, *bench, 1, NULL, 2,
        convolution("conv", "f16[B, 5, 3, 40]", "^; const f16[16, 40, 1, 1]", NULL, "B = [1, 6]"));
}

BACK_END_TEST(an_empty_picture_is_all_padding) {
  check(cx, *bench, 1, NULL, 2,
        convolution("conv", "f16[2, H, 3, 64]", "^; const f16[16, 64, 2, 1]", "before = 1, after = 1",
                    "H = [0, 4]"));
}

// As in a U-Net: the halves of a concatenation lie within one tensor, and the sizes are halved and doubled.
BACK_END_TEST(a_skip_connection_is_written_in_place) {
  check(cx, *bench, 100, NULL, 6,
        (test_network){{{"identity", "f16[H, W]", NULL, true},
                        {"transpose", "f16[1, 2 * H, 2 * W, 32]", to_channels_first, false},
                        {"conv", "^; const f16[32, 32, 1, 1]", NULL, false},
                        {"max_pool", "^", "window = 2, stride = 2", false},
                        {"conv_transpose", "^; const f16[32, 32, 2, 2]", "stride = 2", false},
                        {"concat", "#2; ^", "axis = 1", false},
                        {"conv", "^; const f16[16, 64, 3, 3]", "before = 1, after = 1", false}},
                       .sizes = "H = [1, 4], W = [1, 5]"});
}

BACK_END_TEST(patches_end_at_the_live_borders) {
  check(cx, *bench, 100, "wide", 0,
        (test_network){
            {{"conv", "f16[B, 3, H, W]; const f16[16, 3, 3, 3]", "stride = 2, before = 1, after = 1", false}},
            .sizes = "B = [1, 2], H = [1, 9], W = [1, 37]"});
  check(cx, *bench, 1, "turn", 0,
        (test_network){{{"conv", "f16[1, 16, H, W]; const f16[40, 16, 2, 2]", "before = 1", false}},
                       .sizes = "H = [1, 45], W = [1, 16]"});
  check(cx, *bench, 1, "panel", 0,
        (test_network){{{"conv", "f16[1, 16, H, W]; const f16[2, 16, 3, 2]", "before = 1, after = 1", false}},
                       .sizes = "H = [1, 33], W = [1, 33]"});
}

BACK_END_TEST(odd_channels_are_padded_to_runs) {
  check(cx, *bench, 100, NULL, 0,
        (test_network){{{"conv", "f16[B, 5, H, W]; const f16[24, 5, 3, 3]", "before = 1, after = 1", false}},
                       .sizes = "B = [1, 2], H = [1, 7], W = [1, 9]"});
}

BACK_END_TEST(winograd_transforms_the_live_tiles) {
  check(cx, *bench, 1, "half_a", 0,
        (test_network){{{"conv", "f32[B, 8, H, W]; const f32[8, 8, 3, 3]", "before = 1, after = 1", false}},
                       .schedule = "schedule conv on cuda, opencl {\n  algorithm winograd4\n}",
                       .sizes = "B = [1, 2], H = [1, 5], W = [1, 6]"});
}

// ---- Chains ----

BACK_END_TEST(a_pooled_convolution_is_one_launch) {
  check(cx, *bench, 1, "turn", 0,
        (test_network){{{"conv", "f16[B, 3, H, 44]; const f16[16, 3, 3, 5]",
                         "stride = 2, before = [1, 2], after = [1, 2]", false},
                        {"max_pool", "^", "window = 3, stride = 2, before = 1, after = 1", false}},
                       .sizes = "B = [1, 3], H = [1, 41]"});
}

BACK_END_TEST(a_bottleneck_is_one_launch) {
  check(cx, *bench, 1, "wide", 0,
        (test_network){{{"conv", "f16[B, 8, H, W]; const f16[32, 8, 1, 1]", NULL, false},
                        {"conv", "^; const f16[32, 1, 3, 3]", "groups = 32, before = 1, after = 1", false},
                        {"conv", "^; const f16[8, 32, 1, 1]", NULL, false}},
                       .sizes = "B = [1, 2], H = [1, 15], W = [1, 14]"});
}

// ---- Attention ----

static test_network attention(hd_context *cx, const char *type, const char *sizes) {
  const char *keys = hd_format(cx, "%s[B, K, 2, 16]", type),
             *heads = "order = [0, 2, 1, 3], inverse = [0, 2, 1, 3]";
  return (test_network){{{"transpose", hd_format(cx, "%s[B, T, 2, 16]", type), heads, false},
                         {"transpose", keys, "order = [0, 2, 3, 1], inverse = [0, 3, 1, 2]", false},
                         {"transpose", keys, heads, false},
                         {"batch_matmul", "#0; #1", NULL, false},
                         {"add", hd_format(cx, "^; %s[B, 1, 1, K]", type), NULL, false},
                         {"softmax", "^", "axis = 3", false},
                         {"batch_matmul", "^; #2", NULL, false}},
                        .precision = HD_PRECISION_TF32,
                        .sizes = sizes};
}

BACK_END_TEST(attention_takes_the_live_parts_of_its_keys) {
  static const char sizes[] = "B = [1, 2], T = [1, 70], K = [1, 270]";
  check(cx, *bench, 1, "sums_acc_mixed", 2, attention(cx, "f16", sizes));
  check(cx, *bench, 1, "sums_acc_mixed", 0, attention(cx, "f32", sizes));
}

BACK_END_TEST(short_rows_stay_whole) {
  check(cx, *bench, 1, "raised", 0, attention(cx, "f16", "B = [1, 2], T = [1, 20], K = [1, 50]"));
}

// ---- Vectors ----

BACK_END_TEST(the_live_size_cuts_one_vector_of_a_row) {
  check(cx, *bench, 1, NULL, 0,
        (test_network){{{"softmax", "f32[3, T]", "axis = 1", false},
                        {"softmax", "^", "axis = 1", true},
                        {"relu", "f16[T]", NULL, false}},
                       .sizes = "T = [1, 1024]"});
}

// ---- Joined launches ----

BACK_END_TEST(joined_launches_have_their_live_blocks) {
  test_network network = {{{"relu", "f32[B, T, 24]", NULL, true},
                           {"neg", "f32[T, 7]", NULL, true},
                           {"tanh", "f32[300]", NULL, true}},
                          .sizes = "B = [1, 8, 1], T = [0, 500, 9]"};
  bench->target.is_gpu = true;
  strcpy(bench->target.features, HD_BRANCH_BARRIERS); // these launches have no barrier
  const hd_plan *plan = network_plan(cx, &bench->target, &network);
  assert_int_equal(plan->launch_count, 1);
  assert_true(plan->launches[0].live_tasks);
  check_network(cx, bench, &network);
}

#define ON_GPUS(test) ON("cuda", test), ON("sm_90", test), ON("sm_80", test)
// These have no tensor cores and no asynchronous copies.
#define ON_PLAIN_GPUS(test) ON("opencl", test), ON("sm_75", test)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_GPUS(blocks_take_the_live_tiles_in_turn),
      ON_GPUS(few_typical_rows_split_their_sums),
      ON("sm_90", products_address_rows_directly),
      ON("sm_80", products_address_rows_directly),
      ON_GPUS(a_pipeline_ends_at_the_live_depth),
      ON_PLAIN_GPUS(a_pipeline_ends_at_the_live_depth),
      ON_GPUS(windows_end_at_the_live_borders),
      ON_GPUS(an_empty_picture_is_all_padding),
      ON_GPUS(a_skip_connection_is_written_in_place),
      ON_GPUS(patches_end_at_the_live_borders),
      ON_PLAIN_GPUS(patches_end_at_the_live_borders),
      ON_GPUS(odd_channels_are_padded_to_runs),
      ON_GPUS(winograd_transforms_the_live_tiles),
      ON("opencl", winograd_transforms_the_live_tiles),
      ON_GPUS(a_pooled_convolution_is_one_launch),
      ON_GPUS(a_bottleneck_is_one_launch),
      ON_GPUS(attention_takes_the_live_parts_of_its_keys),
      ON_PLAIN_GPUS(attention_takes_the_live_parts_of_its_keys),
      ON_GPUS(short_rows_stay_whole),
      ON("cuda", the_live_size_cuts_one_vector_of_a_row),
      ON("opencl", the_live_size_cuts_one_vector_of_a_row),
      ON("opencl", joined_launches_have_their_live_blocks),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
