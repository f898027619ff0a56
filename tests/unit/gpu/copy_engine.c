// Pipelines that Hopper's copy engine fills, against the interpreter: on a GPU, and on the simulator.
#include <stdlib.h>
#include <string.h>

#include "compiler/driver/targets.h"
#include "runtime/capabilities.h"
#include "tests/support/networks.h"

// BM, BN, BK, WM, WN, WARPS, SPLITS, DEPTH, BLOCKS
static const char *const tilings[] = {"64, 32, 32, 64, 32, 4, 1, 3, 2", "128, 48, 16, 64, 48, 4, 2, 2, 3",
                                      "32, 32, 32, 16, 32, 1, 1, 5, 4"};

static int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

static void check(hd_context *cx, const workbench *bench, test_network network, const char *tiling, int boxes,
                  int windows) {
  network.schedule =
      hd_format(cx,
                "schedule matmul on cuda, opencl { use streamed_tiles(%s) }\n"
                "schedule conv on cuda, opencl {\n  algorithm gemm\n  layout x, y = channels_last\n}",
                tiling);
  hd_subject_push(cx, hd_format(cx, "%s, %s", network.layers[0].operands, tiling));
  if (hd_target_can(&bench->target, HD_HAS_COPY_ENGINE)) {
    const char *loops = network_loops(cx, &bench->target, &network);
    if (count_of(loops, "boxes of") != boxes || count_of(loops, "windows of") != windows)
      fail_msg("expected %d boxes and %d windows in\n%s", boxes, windows, loops);
  }
  if (!bench->device) simulate_network(cx, &bench->target, &network);
  check_network(cx, bench, &network);
  hd_subject_pop(cx);
}

static void skip_without_wgmma(const workbench *bench) {
  if (hd_target_can(&bench->target, HD_HAS_MMA) && !hd_target_can(&bench->target, HD_HAS_WGMMA)) skip();
}

BACK_END_TEST(boxes_hang_over_every_edge) {
  skip_without_wgmma(bench);
  test_network network = {.layers = {{"dense", "f16[3, 47, 88]; const f16[88, 56]", NULL, true}}};
  for (int i = 0; i < HD_COUNT(tilings); i++) check(cx, bench, network, tilings[i], 2, 0);
}

BACK_END_TEST(rows_may_run_along_two_axes) {
  skip_without_wgmma(bench);
  test_network network = {
      .layers = {{"transpose", "bf16[4, 37, 64]", "order = [1, 0, 2], inverse = [1, 0, 2]", false},
                 {"dense", "^; const bf16[64, 32]", NULL, true}}};
  check(cx, bench, network, tilings[0], 2, 0);
  network.layers[0].operands = "bf16[37, 4, 64]";
  check(cx, bench, network, tilings[0], 1, 1);
}

static void check_convolution(hd_context *cx, const workbench *bench, const char *x, const char *order,
                              const char *weights, const char *attributes, int windows) {
  test_network network = {.layers = {{"transpose", x, order, false},
                                     {"conv", hd_format(cx, "^; const %s", weights), attributes, true}}};
  check(cx, bench, network, tilings[0], windows < 0 ? 0 : 2 - windows, windows > 0);
}

BACK_END_TEST(windows_slide) {
  skip_without_wgmma(bench);
  static const char one[] = "order = [0, 2, 1], inverse = [0, 2, 1]",
                    two[] = "order = [0, 3, 1, 2], inverse = [0, 2, 3, 1]",
                    three[] = "order = [0, 4, 1, 2, 3], inverse = [0, 2, 3, 4, 1]";
  static const struct {
    const char *x, *order, *weights, *attributes;
    int windows; // -1 where the engine cannot copy
  } examples[] = {
      {"f16[3, 7, 5, 32]", two, "f16[40, 32, 3, 2]", "before = [1, 0], after = [2, 1]", 1},
      {"f16[1, 19, 14, 64]", two, "f16[16, 32, 2, 3]",
       "stride = [2, 3], dilation = [2, 1], before = [0, 2], groups = 2", 1},
      {"f16[2, 13, 12, 32]", two, "f16[8, 32, 1, 1]", "stride = 2", 1},
      {"f16[2, 9, 6, 40]", two, "f16[8, 40, 1, 1]", NULL, 0},
      {"f16[5, 3, 4, 32]", two, "f16[8, 32, 3, 2]", NULL, 1},
      {"f16[2, 50, 32]", one, "f16[8, 32, 3]", "before = 2", 1},
      {"f16[2, 3, 4, 5, 32]", three, "f16[8, 32, 2, 1, 2]", "after = 1", 1},
      {"f16[2, 7, 5, 24]", two, "f16[8, 24, 3, 3]", "before = 1", -1},
      {"f16[1, 20, 40, 32]", two, "f16[8, 32, 1, 1]", "stride = 9", -1},
  };
  for (int i = 0; i < HD_COUNT(examples); i++)
    check_convolution(cx, bench, examples[i].x, examples[i].order, examples[i].weights,
                      examples[i].attributes, examples[i].windows);
}

// The second product reads rows that are no multiple of 16 bytes.
BACK_END_TEST(tf32_is_rounded_with_or_without_the_engine) {
  skip_without_wgmma(bench);
  test_network network = {.layers = {{"dense", "f32[70, 200]; const f32[200, 24]", NULL, true},
                                     {"dense", "f32[70, 201]; const f32[201, 24]", NULL, true}},
                          .precision = HD_PRECISION_TF32};
  check(cx, bench, network, tilings[0], 2, 0);
}

// ---- The built-in rule ----

// A product whose input has its channels last. Extents are at most `most`, but for channels.
static test_network random_network(hd_context *cx, uint64_t *seed, int most, int most_channels,
                                   bool is_ranged) {
  static const char *const types[] = {"f16", "bf16", "f32"};
  const char *type = types[random_between(seed, 0, 2)];
  int sizes[3], grain = 8 << random_between(seed, 0, 3), groups = random_between(seed, 0, 4) ? 1 : 2;
  for (int i = 0; i < 3; i++) sizes[i] = (int)random_between(seed, 1, i ? most : most / 4 + 1);
  if (!random_between(seed, 0, 3)) sizes[2] = 1 << random_between(seed, 0, most > 32 ? 7 : 4);
  int in = grain * (int)random_between(seed, 1, most_channels / grain),
      out = (int)random_between(seed, 16, most_channels);
  int kind = (int)random_between(seed, 0, 3), window = (int)random_between(seed, 1, 3);
  test_network network = {.precision = HD_PRECISION_TF32};
  const char *rows = is_ranged ? "B, H, W" : hd_format(cx, "%d, %d, %d", sizes[0], sizes[1], sizes[2]);
  if (is_ranged) // some of the axes stay fixed
    network.sizes = hd_format(cx, "B = [%d, %d], H = [%d, %d], W = [%d, %d]", in % 3 ? 1 : sizes[0], sizes[0],
                              out % 3 ? 1 : sizes[1], sizes[1], out % 4 ? 1 : sizes[2], sizes[2]);
  if (kind == 0) {
    network.layers[0] = (test_layer){
        "dense", hd_format(cx, "%s[%s, %d]; const %s[%d, %d]", type, rows, in, type, in, out), NULL, true};
    return network;
  }
  network.layers[0] = (test_layer){"transpose", hd_format(cx, "%s[%s, %d]", type, rows, groups * in),
                                   "order = [0, 3, 1, 2], inverse = [0, 2, 3, 1]", false};
  network.layers[1] =
      (test_layer){kind == 1 ? "conv_transpose" : "conv",
                   hd_format(cx, "^; const %s[%d, %d, %d, %d]", type, groups * (kind == 1 ? in : out),
                             kind == 1 ? out : in, window, window),
                   hd_format(cx, "groups = %d, stride = %d, before = %d, after = %d", groups,
                             (int)random_between(seed, 1, 2), window / 2, (window - 1) / 2),
                   true};
  return network;
}

static int trials(int usual) {
  const char *wanted = getenv("HEDDLE_TEST_TRIALS");
  return wanted ? (int)strtol(wanted, NULL, 10) : usual;
}

static void name_trial(hd_context *cx, int trial, const test_network *network) {
  const test_layer *last = &network->layers[network->layers[1].op != NULL];
  hd_subject_push(cx, hd_format(cx, "trial %d, %s into %s(%s; %s) %s", trial, network->layers[0].operands,
                                last->op, last->operands, last->attributes ? last->attributes : "",
                                network->sizes ? network->sizes : ""));
}

// With few multiprocessors, even small layers give a block several tiles.
BACK_END_TEST(random_layers_give_the_interpreters_values) {
  skip_without_wgmma(bench);
  for (int trial = 0; trial < trials(bench->device ? 24 : 8); trial++) {
    uint64_t seed = (uint64_t)trial;
    test_network network =
        random_network(cx, &seed, bench->device ? 40 : 9, bench->device ? 192 : 64, trial % 3 == 2);
    hd_target small = bench->target;
    small.units = (int32_t)random_between(&seed, 1, 6);
    name_trial(cx, trial, &network);
    if (bench->device)
      check_network(cx, bench, &network);
    else
      simulate_network(cx, &small, &network);
    hd_subject_pop(cx);
  }
}

static void lower_trial(hd_context *cx, void *state) {
  int *counts = state;
  uint64_t seed = (uint64_t)counts[0];
  test_network network = random_network(cx, &seed, 128, 2048, counts[0] % 3 == 2);
  hd_target target;
  hd_check(cx, hd_target_parse("cuda:sm_90", &(hd_target){0}, &target));
  name_trial(cx, counts[0], &network);
  counts[1] += strstr(network_loops(cx, &target, &network), "map of") != NULL;
  // PTX is to run on later chips too.
  hd_check(cx, hd_target_parse("cuda:compute_90", &(hd_target){0}, &target));
  const char *portable = counts[0] % 8 ? "" : network_loops(cx, &target, &network);
  assert_true(!strstr(portable, "wgmma") && !strstr(portable, "map of"));
}

static void most_large_layers_are_streamed(void **state) {
  (void)state;
  int counts[2] = {0};
  for (; counts[0] < trials(40); counts[0]++) run_in_context(lower_trial, counts);
  assert_true(2 * counts[1] > counts[0]);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("cuda", boxes_hang_over_every_edge),
      ON("sm_90", boxes_hang_over_every_edge),
      ON("cuda", rows_may_run_along_two_axes),
      ON("sm_90", rows_may_run_along_two_axes),
      ON("cuda", windows_slide),
      ON("sm_90", windows_slide),
      ON("opencl", tf32_is_rounded_with_or_without_the_engine),
      ON("cuda", tf32_is_rounded_with_or_without_the_engine),
      ON("sm_90", tf32_is_rounded_with_or_without_the_engine),
      ON("cuda", random_layers_give_the_interpreters_values),
      ON("sm_90", random_layers_give_the_interpreters_values),
      cmocka_unit_test(most_large_layers_are_streamed),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
