// The built-in rules that run convolutions from staged patches, alone and in chains, against the interpreter:
// on a GPU, and on the simulator.
#include <stdlib.h>
#include <string.h>

#include "compiler/driver/targets.h"
#include "runtime/capabilities.h"
#include "tests/support/networks.h"

static int launches_of(hd_context *cx, const hd_target *target, const test_network *network) {
  int count = 0;
  for (const char *at = network_loops(cx, target, network); (at = strstr(at, "\nlaunch ")); at++) count++;
  return count;
}

// Rules go by the work for each multiprocessor, so with few `units`, a small layer counts as large.
static void check_one_launch(hd_context *cx, workbench bench, int units, test_network network) {
  if (!hd_target_can(&bench.target, HD_HAS_MMA)) skip();
  bench.target.units = units;
  hd_subject_push(cx, network.layers[0].operands);
  assert_int_equal(launches_of(cx, &bench.target, &network), 1);
  if (bench.device)
    check_network(cx, &bench, &network);
  else
    simulate_network(cx, &bench.target, &network);
  hd_subject_pop(cx);
}

BACK_END_TEST(convolution_into_pooling_is_one_launch) {
  check_one_launch(
      cx, *bench, 1,
      (test_network){
          .layers = {{"conv", "f16[1, 3, 41, 44]; const f16[40, 3, 3, 5]",
                      "stride = 2, before = [1, 2], after = [1, 2]", false},
                     {"add_channels", "^; const f16[40]", NULL, false},
                     {"max_pool", "^", "window = 3, stride = 2, before = 1, ceil_mode = true", false}}});
  check_one_launch(
      cx, *bench, 100,
      (test_network){.layers = {{"conv", "f32[1, 5, 23, 23]; const f32[9, 5, 2, 3]", NULL, false},
                                {"average_pool", "^", "window = [3, 2], stride = 2, after = 1", false}},
                     .precision = HD_PRECISION_TF32});
}

BACK_END_TEST(a_first_layer_is_one_launch) {
  check_one_launch(cx, *bench, 100,
                   (test_network){.layers = {{"conv", "bf16[2, 3, 9, 37]; const bf16[13, 3, 3, 3]",
                                              "stride = 2, before = 1", false},
                                             {"relu", "^", NULL, false}}});
}

BACK_END_TEST(weights_stay_for_many_tiles) {
  check_one_launch(cx, *bench, 1,
                   (test_network){.layers = {{"conv", "f16[1, 16, 45, 13]; const f16[40, 16, 2, 3]",
                                              "before = 1, after = 1", false}}});
}

BACK_END_TEST(depthwise_threads_take_several_rows) {
  check_one_launch(cx, *bench, 1,
                   (test_network){.layers = {{"conv", "f16[3, 90, 6, 7]; const f16[90, 1, 3, 3]",
                                              "groups = 90, before = 1, after = 1", false}}});
}

BACK_END_TEST(few_outputs_are_spread) {
  check_one_launch(
      cx, *bench, 1,
      (test_network){.layers = {{"conv", "f32[1, 20, 34, 35]; const f32[1, 20, 3, 3]", NULL, false}}});
  check_one_launch(cx, *bench, 1,
                   (test_network){.layers = {{"conv", "f16[1, 16, 33, 33]; const f16[2, 16, 3, 2]",
                                              "before = 1", false}}});
}

BACK_END_TEST(phases_are_shuffled_at_the_store) {
  check_one_launch(cx, *bench, 1,
                   (test_network){.layers = {{"conv_transpose", "f16[1, 8, 16, 17]; const f16[8, 3, 3, 4]",
                                              "stride = 2, before = 1, after = 1", false},
                                             {"relu", "^", NULL, false}}});
}

static test_network bottleneck(const char *expansion, const char *window, const char *attributes,
                               const char *projection) {
  return (test_network){.layers = {{"conv", expansion, NULL, false},
                                   {"clip", "^", "low = 0.0, high = 1.5", false},
                                   {"conv", window, attributes, false},
                                   {"relu", "^", NULL, false},
                                   {projection ? "conv" : NULL, projection, NULL, false}}};
}

BACK_END_TEST(expansion_into_depthwise_is_one_launch) {
  check_one_launch(cx, *bench, 100,
                   bottleneck("f16[1, 24, 5, 17]; const f16[40, 24, 1, 1]", "^; const f16[40, 1, 3, 3]",
                              "groups = 40, stride = 2, before = 1, after = 1", NULL));
}

BACK_END_TEST(depthwise_into_projection_is_one_launch) {
  check_one_launch(cx, *bench, 1,
                   (test_network){.layers = {{"conv", "f16[3, 32, 15, 13]; const f16[32, 1, 3, 3]",
                                              "groups = 32, before = 1, after = 1", false},
                                             {"conv", "^; const f16[12, 32, 1, 1]", NULL, false}}});
}

BACK_END_TEST(a_bottleneck_is_one_launch) {
  check_one_launch(cx, *bench, 1,
                   bottleneck("f16[2, 3, 9, 15]; const f16[48, 3, 3, 3]", "^; const f16[48, 1, 3, 3]",
                              "groups = 48, before = 1, after = 1", "^; const f16[20, 48, 1, 1]"));
  check_one_launch(cx, *bench, 1,
                   bottleneck("f16[1, 8, 14, 25]; const f16[32, 8, 1, 1]", "^; const f16[32, 1, 3, 3]",
                              "groups = 32, stride = 2, before = 1, after = 1", "^; const f16[8, 32, 1, 1]"));
}

// ---- Random shapes ----

static int between(uint64_t *seed, int lo, int hi) {
  return (int)random_between(seed, lo, hi);
}

// Adds a convolution of the last layer's result, or of `image`.
static void add_convolution(hd_context *cx, test_network *network, const char *image, const char *type,
                            const int *weights, int groups, int stride, int padding) {
  test_layer *layer = network->layers;
  while (layer->op) layer++;
  *layer = (test_layer){
      "conv",
      hd_format(cx, "%s; const %s[%d, %d, %d, %d]", layer == network->layers ? image : "^", type, weights[0],
                weights[1], weights[2], weights[3]),
      hd_format(cx, "groups = %d, stride = %d, before = %d, after = %d", groups, stride, padding, padding),
      false};
}

// Layers near the limits of the rules' conditions. Their images have at most `most` pixels along a side.
static test_network random_chain(hd_context *cx, uint64_t *seed, int most, bool is_ranged) {
  static const char *const types[] = {"f16", "f16", "bf16", "f32"};
  const char *type = types[between(seed, 0, 3)];
  test_network network = {.precision = between(seed, 0, 3) ? HD_PRECISION_TF32 : HD_PRECISION_F32};
  int kind = between(seed, 0, 5), is_first = kind < 5 && between(seed, 0, 1);
  int channels = is_first ? between(seed, 1, 6)
                          : 8 * between(seed, 1, kind < 2 || kind == 5 ? 5 : 1 << between(seed, 1, 5));
  int side = kind < 2 ? between(seed, 1, 11) : is_first || kind == 5 ? between(seed, 1, 5) : 1;
  int outputs = kind == 5  ? between(seed, 1, between(seed, 0, 1) ? 4 : 130)
                : kind < 2 ? between(seed, 1, 100)
                           : 8 * between(seed, 1, 24);
  int width = between(seed, side + 2, most), height = between(seed, side + 2, most);
  int batch = between(seed, 1, most / 16);
  const char *image = hd_format(cx, "%s[B, %d, H, W]", type, channels);
  if (is_ranged)
    network.sizes = hd_format(cx, "B = [1, %d], H = [%d, %d, %d], W = [%d, %d]", batch, side, height,
                              between(seed, side, height), between(seed, 0, 1) ? side : width, width);
  else
    image = hd_format(cx, "%s[%d, %d, %d, %d]", type, batch, channels, height, width);
  if (kind == 4) outputs = channels;
  if (kind != 4)
    add_convolution(cx, &network, image, type,
                    (int[]){outputs, channels, side, between(seed, side / 2 + 1, side)}, 1,
                    kind == 5 ? 1 : between(seed, 1, side < 4 ? side : 4), side / 2);
  if (kind < 2)
    network.layers[1] = (test_layer){
        kind ? "max_pool" : "average_pool", "^",
        hd_format(cx, "window = [%d, %d], stride = %d, before = 1, after = 1, ceil_mode = %d",
                  between(seed, 2, 3), between(seed, 2, 3), between(seed, 2, 3), between(seed, 0, 1)),
        false};
  if (kind < 2 || kind == 5) return network;
  add_convolution(cx, &network, image, type, (int[]){outputs, 1, 3, 3}, outputs, between(seed, 1, 2), 1);
  if (kind > 2)
    add_convolution(cx, &network, image, type, (int[]){between(seed, 1, 130), outputs, 1, 1}, 1, 1, 0);
  return network;
}

typedef struct {
  uint64_t seed;
  bool is_simulated, is_ranged;
} trial;

static void run_trial(hd_context *cx, void *state) {
  static const char *const names[] = {"cuda:sm_80", "cuda:sm_86", "cuda:sm_90", "cuda:sm_75"};
  const trial *t = state;
  uint64_t seed = t->seed;
  hd_target target;
  hd_check(cx, hd_target_parse(names[between(&seed, 0, t->is_ranged ? 3 : 2)], &(hd_target){0}, &target));
  target.units = between(&seed, 1, 1 << between(&seed, 0, 7));
  test_network network = random_chain(cx, &seed, t->is_simulated ? 44 : 250, t->is_ranged);
  const char *subject = hd_format(cx, "seed %d, %s with %d units,", (int)t->seed, target.arch, target.units);
  for (const test_layer *layer = network.layers; layer->op; layer++)
    subject = hd_format(cx, "%s %s(%s; %s)", subject, layer->op, layer->operands, layer->attributes);
  hd_subject_push(cx, network.sizes ? hd_format(cx, "%s for %s", subject, network.sizes) : subject);
  if (t->is_simulated)
    simulate_network(cx, &target, &network);
  else
    network_loops(cx, &target, &network);
}

// One is simulated for every 40 that are lowered.
static void run_trials(bool is_simulated, bool is_ranged) {
  const char *wanted = getenv("HEDDLE_TEST_TRIALS");
  int failures = 0, count = wanted ? (int)strtol(wanted, NULL, 10) : 80;
  if (is_simulated) count = (count + 39) / 40;
  for (trial t = {0, is_simulated, is_ranged}; t.seed < (uint64_t)count; t.seed++) {
    hd_context *cx = hd_context_create();
    hd_status status = hd_protect(cx, run_trial, &t);
    if (status) print_message("%s\n", hd_status_message(status));
    failures += status != NULL;
    hd_status_free(status);
    hd_context_destroy(cx);
  }
  assert_int_equal(failures, 0);
}

static void any_chain_lowers_for_any_card(void **state) {
  (void)state;
  run_trials(false, false);
  run_trials(false, true);
}

static void small_chains_give_the_interpreters_values(void **state) {
  (void)state;
  run_trials(true, false);
}

static void chains_whose_sizes_vary_do_too(void **state) {
  (void)state;
  run_trials(true, true);
}

#define ON_GPUS(test) ON("cuda", test), ON("sm_80", test)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_GPUS(convolution_into_pooling_is_one_launch),
      ON_GPUS(a_first_layer_is_one_launch),
      ON_GPUS(weights_stay_for_many_tiles),
      ON_GPUS(depthwise_threads_take_several_rows),
      ON_GPUS(few_outputs_are_spread),
      ON_GPUS(phases_are_shuffled_at_the_store),
      ON_GPUS(expansion_into_depthwise_is_one_launch),
      ON_GPUS(depthwise_into_projection_is_one_launch),
      ON_GPUS(a_bottleneck_is_one_launch),
      cmocka_unit_test(any_chain_lowers_for_any_card),
      cmocka_unit_test(small_chains_give_the_interpreters_values),
      cmocka_unit_test(chains_whose_sizes_vary_do_too),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
