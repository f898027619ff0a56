// Tensorized products against the interpreter: on a GPU, on the simulator, and as scalar code on OpenCL,
// which checks their barriers. With no GPU, NVRTC still checks that the instructions assemble.
#include <string.h>

#include "compiler/driver/targets.h"
#include "runtime/capabilities.h"
#include "tests/support/networks.h"

// BM, BN, BK, WM, WN, WARPS, SLICES, SPLITS, DEPTH
static const char *const warp_tilings[] = {"64, 64, 32, 32, 32", "16, 24, 16, 16, 24, 1, 1, 1, 2",
                                           "32, 16, 128, 16, 16, 1, 4, 1, 2",
                                           "32, 32, 64, 16, 32, 1, 2, 3, 2"};
static const char *const group_tilings[] = {
    "64, 64, 64, 64, 64, 4, 1, 1, 2", "128, 32, 32, 64, 32, 4, 1, 2, 3", "128, 48, 16, 128, 48, 4, 1, 1, 4"};

static int check(hd_context *cx, const workbench *bench, const test_network *network) {
  if (!bench->device) simulate_network(cx, &bench->target, network);
  return check_network(cx, bench, network);
}

static void check_tiling(hd_context *cx, const workbench *bench, const char *type, const char *tiling) {
  test_network network = {
      .layers = {{"dense", hd_format(cx, "%s[75, 328]; const %s[328, 72]", type, type), NULL, true},
                 {"dense", hd_format(cx, "%s[35, 40]; %s[40, 48]", type, type), NULL, true},
                 {"conv", hd_format(cx, "%s[2, 24, 7, 5]; const %s[21, 24, 3, 3]", type, type), "before = 1",
                  false}},
      .schedule = hd_format(cx,
                            "schedule matmul on cuda, opencl { use tensor_tiles(%s) }\n"
                            "schedule conv on cuda, opencl { algorithm gemm }",
                            tiling)};
  if (strcmp(type, "f32") == 0) network.precision = HD_PRECISION_TF32;
  hd_subject_push(cx, hd_format(cx, "%s, %s", type, tiling));
  check(cx, bench, &network);
  hd_subject_pop(cx);
}

BACK_END_TEST(warps_multiply) {
  for (int i = 0; i < HD_COUNT(warp_tilings); i++)
    check_tiling(cx, bench, i == 1 ? "bf16" : "f16", warp_tilings[i]);
  check_tiling(cx, bench, "f32", "32, 32, 32, 16, 32, 1, 2");
}

BACK_END_TEST(groups_of_warps_multiply) {
  if (hd_target_can(&bench->target, HD_HAS_MMA) && !hd_target_can(&bench->target, HD_HAS_WGMMA)) skip();
  for (int i = 0; i < HD_COUNT(group_tilings); i++)
    check_tiling(cx, bench, i == 1 ? "bf16" : "f16", group_tilings[i]);
}

BACK_END_TEST(few_channels_are_padded_to_runs) {
  test_network network = {.layers = {{"conv", "f16[1, 3, 21, 19]; const f16[16, 3, 7, 7]",
                                      "stride = 2, before = 3, after = 3", true},
                                     {"conv", "f16[2, 6, 9, 8]; const f16[9, 6, 3, 3]", "before = 1", false}},
                          .schedule = "schedule conv on opencl { algorithm runs }"};
  check(cx, bench, &network);
}

BACK_END_TEST(attention_is_one_launch) {
  test_network network = {
      .layers = {{"transpose", "f16[3, 45, 40]", "order = [0, 2, 1], inverse = [0, 2, 1]", false},
                 {"batch_matmul", "f16[3, 21, 40]; ^", NULL, false},
                 {"add", "^; f16[21, 45]", NULL, false},
                 {"softmax", "^", "axis = 2", false},
                 {"batch_matmul", "^; f16[3, 45, 48]", NULL, false}},
      .schedule = "schedule qk: batch_matmul > softmax > pv: batch_matmul on opencl {\n"
                  "  use attention(16, 2)\n}"};
  int launches = check(cx, bench, &network);
  assert_true(launches == 1 || !bench->device);
}

typedef struct {
  const char *target, *threads, *sums, *staging, *expected;
} example;

static void lower_example(hd_context *cx, void *state) {
  const example *e = state;
  hd_target target;
  hd_check(cx, hd_target_parse(e->target, &(hd_target){0}, &target));
  test_network network = {
      .layers = {{"dense", "f16[16, 32]; f16[32, 8]", NULL, false}},
      .schedule = hd_format(
          cx,
          "schedule matmul on cuda, opencl {\n"
          "  y.split(m, half, group, 8).split(n, member, lane, 2).reorder(lane, half, %s).gpu_threads(%s)\n"
          "  acc.compute_at(y, %.*s).split(k, ko, ki, 16).reorder(n, m, ki, ko).%s\n"
          "  a.compute_at(acc, ko).%s\n"
          "  b.compute_at(acc, ko).cooperative()\n}",
          e->threads, e->threads, (int)strcspn(e->threads, ","), e->threads, e->sums, e->staging)};
  const char *loops = network_loops(cx, &target, &network);
  if (!strstr(loops, e->expected)) fail_msg("expected \"%s\" in\n%s", e->expected, loops);
}

#define MMA "tensorize(ki, mma_m16n8k16)"

static void a_factor_that_lies_the_other_way_is_transposed(void **state) {
  (void)state;
  run_in_context(lower_example,
                 &(example){"cuda:sm_80", "member, group", MMA, "cooperative()", "load_transposed_matrices"});
}

static void a_mismatch_is_an_error(void **state) {
  (void)state;
  static const example mistakes[] = {
      {"cuda:sm_75", "member, group", MMA, "cooperative()", "mma_m16n8k16 needs cuda with sm >= 80"},
      {"cuda:sm_80", "member, group", "tensorize(ki, wgmma_m64k16)", "cooperative()", "sm == 90"},
      {"cuda:sm_90", "member, group", "tensorize(ki, wgmma_m64k16)", "cooperative()", "whole groups of 128"},
      {"cuda:sm_80", "member, group", "tensorize(ki, mma)", "cooperative()", "unknown intrinsic 'mma'"},
      {"cuda:sm_80", "group, member", MMA, "cooperative()", "the same for each 4 neighbouring threads"},
      {"cuda:sm_80", "member, group", "tensorize(m, mma_m16n8k16)", "cooperative()",
       "there must be one step"},
      {"cuda:sm_80", "member, group", MMA, "store_in(register)", "a tile in shared memory"},
      {"cuda:sm_80", "member, group", MMA, "pad_storage(k, 1).cooperative()", "in aligned runs of 16 bytes"},
  };
  for (int i = 0; i < HD_COUNT(mistakes); i++)
    expect_raise(lower_example, (void *)&mistakes[i], mistakes[i].expected);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", warps_multiply),
      ON("cuda", warps_multiply),
      ON("sm_80", warps_multiply),
      ON("opencl", groups_of_warps_multiply),
      ON("cuda", groups_of_warps_multiply),
      ON("sm_90", groups_of_warps_multiply),
      ON("opencl", few_channels_are_padded_to_runs),
      ON("cuda", few_channels_are_padded_to_runs),
      ON("sm_90", few_channels_are_padded_to_runs),
      ON("opencl", attention_is_one_launch),
      ON("cuda", attention_is_one_launch),
      ON("sm_80", attention_is_one_launch),
      cmocka_unit_test(a_factor_that_lies_the_other_way_is_transposed),
      cmocka_unit_test(a_mismatch_is_an_error),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
