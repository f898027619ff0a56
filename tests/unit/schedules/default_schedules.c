// Nobody has to supply a schedule: the built-in ones must fit any layer at any size on any device. Large
// layers are only lowered, and small ones are run too.
#include <stdlib.h>

#include "compiler/driver/targets.h"
#include "tests/support/networks.h"

typedef struct {
  hd_context *cx;
  uint64_t seed;
  const char *type;
  int64_t most; // of an extent
} chooser;

static int64_t between(chooser *c, int64_t lo, int64_t hi) {
  return random_between(&c->seed, lo, hi);
}

// Small and round numbers are where rules change, so they come up often.
static int extent(chooser *c, int64_t most) {
  static const int64_t limits[] = {1, 4, 20, 100, 700, 5000};
  int64_t limit = limits[between(c, 0, HD_COUNT(limits) - 1)], value = between(c, 1, limit);
  if (limit > 4 && between(c, 0, 1)) value = (value + 7) / 8 * 8;
  if (most > c->most) most = c->most;
  return (int)(value < most ? value : most);
}

static test_layer random_convolution(chooser *c, const char *input, int channels, bool is_transposed,
                                     int *out_channels) {
  bool is_depthwise = between(c, 0, 3) == 0;
  int groups = is_depthwise ? channels : channels % 2 == 0 && between(c, 0, 5) == 0 ? 2 : 1;
  int outputs = is_depthwise ? 1 : extent(c, 1024), window = (int)between(c, 0, 2) * 2 + 1;
  *out_channels = groups * outputs;
  return (test_layer){is_transposed ? "conv_transpose" : "conv",
                      hd_format(c->cx, "%s; const %s[%d, %d, %d, %d]", input, c->type,
                                is_transposed ? channels : groups * outputs,
                                is_transposed ? outputs : channels / groups, window, window),
                      hd_format(c->cx, "groups = %d, stride = %d, before = %d, after = %d, dilation = %d",
                                groups, (int)between(c, 1, 2), window / 2, window / 2,
                                is_transposed && between(c, 0, 5) == 0 ? 2 : 1),
                      false};
}

// Either its columns or its steps are neighbours in memory.
static test_layer right_factor(chooser *c, int batch, int steps, int columns) {
  bool is_turned = between(c, 0, 1);
  return (test_layer){
      "transpose",
      hd_format(c->cx, "%s[%d, %d, %d]", c->type, batch, is_turned ? columns : steps,
                is_turned ? steps : columns),
      is_turned ? "order = [0, 2, 1], inverse = [0, 2, 1]" : "order = [0, 1, 2], inverse = [0, 1, 2]", false};
}

static test_network random_network(chooser *c) {
  hd_context *cx = c->cx;
  const char *t = c->type;
  int batch = extent(c, c->most > 100 ? 32 : 2), m = extent(c, 3000), k = extent(c, 2000),
      n = extent(c, 1000), channels = extent(c, 256);
  const char *image =
      hd_format(cx, "%s[%d, %d, %d, %d]", t, batch, channels, 2 + extent(c, 60), 2 + extent(c, 200));
  const char *rows = hd_format(cx, "%s[%d, %d, %d]", t, batch, m, k);
  switch (between(c, 0, 7)) {
  case 0:
    return (test_network){
        .layers = {{"dense", hd_format(cx, "%s; const %s[%d, %d]", rows, t, k, n), NULL, false}}};
  case 1:
    return (test_network){.layers = {right_factor(c, batch, k, n),
                                     {"batch_matmul", hd_format(cx, "%s; ^", rows), NULL, false}}};
  case 2:
    return (test_network){
        .layers = {{"softmax", rows, hd_format(cx, "axis = %d", (int)between(c, 1, 2)), false}}};
  case 3:
    return (test_network){
        .layers = {{"layer_norm", hd_format(cx, "%s; %s[%d]; %s[%d]", rows, t, k, t, k), "axis = 2", false}}};
  case 4: {
    int depth = extent(c, 280), length = extent(c, 3000);
    return (test_network){
        .layers = {right_factor(c, batch, depth, length),
                   {"batch_matmul", hd_format(cx, "%s[%d, %d, %d]; ^", t, batch, m, depth), NULL, false},
                   {"softmax", "^", "axis = 2", false},
                   {"batch_matmul", hd_format(cx, "^; %s[%d, %d, %d]", t, batch, length, extent(c, 180)),
                    NULL, false}}};
  }
  case 5:
    return (test_network){
        .layers = {random_convolution(c, image, channels, false, &channels),
                   {between(c, 0, 1) ? "max_pool" : "average_pool", "^", "window = 2, stride = 2", false}}};
  case 6:
    if (between(c, 0, 1)) break;
    return (test_network){.layers = {{"max_pool", image, "window = 3, before = 1, after = 1", false},
                                     random_convolution(c, "^", channels, false, &channels)}};
  default: break;
  }
  test_network network = {0};
  for (int i = 0, count = (int)between(c, 1, 3); i < count; i++)
    network.layers[i] =
        random_convolution(c, i ? "^" : image, channels, count == 1 && between(c, 0, 1), &channels);
  return network;
}

static const char *describe(hd_context *cx, const test_network *network) {
  const char *text = "";
  for (const test_layer *layer = network->layers; layer->op; layer++)
    text = hd_format(cx, "%s %s(%s; %s)", text, layer->op, layer->operands,
                     layer->attributes ? layer->attributes : "");
  return text;
}

typedef struct {
  const workbench *bench; // NULL to lower alone
  uint64_t seed;
} trial;

static hd_target random_target(chooser *c) {
  static const char *const names[] = {"cpu",        "opencl",     "cuda:sm_61", "cuda:sm_75",
                                      "cuda:sm_80", "cuda:sm_86", "cuda:sm_90", "cuda:sm_90"};
  hd_target target;
  hd_check(c->cx, hd_target_parse(names[between(c, 0, HD_COUNT(names) - 1)], &(hd_target){.api = (hd_api)-1},
                                  &target));
  target.units = (int32_t)between(c, 1, target.api == HD_CPU ? 32 : 150);
  if (target.api == HD_CPU) {
    target.vector_bytes = 16 << between(c, 0, 2);
    target.vector_registers = 16 << between(c, 0, 1);
    target.l2_bytes = 262144 << between(c, 0, 3);
  } else if (target.api == HD_OPENCL) {
    target.max_threads = 64 << between(c, 0, 4);
    target.shared_bytes = 32768 << between(c, 0, 1);
    target.is_gpu = between(c, 0, 3) > 0;
  }
  return target;
}

static void run_trial(hd_context *cx, void *state) {
  static const char *const types[] = {"f32", "f32", "f32", "f16", "f16", "bf16", "f64"};
  const trial *t = state;
  chooser c = {cx, t->seed, .most = t->bench ? 24 : 5000};
  c.type = t->bench ? "f32" : types[between(&c, 0, HD_COUNT(types) - 1)];
  hd_target target = t->bench ? t->bench->target : random_target(&c);
  test_network network = random_network(&c);
  if (!t->bench && between(&c, 0, 2) == 0) network.precision = HD_PRECISION_TF32;
  hd_subject_push(cx, hd_format(cx, "seed %d, %s with %d units,%s", (int)t->seed, target.arch, target.units,
                                describe(cx, &network)));
  if (t->bench)
    check_network(cx, t->bench, &network);
  else
    network_loops(cx, &target, &network);
}

static void run_trials(const workbench *bench, int count) {
  const char *wanted = getenv("HEDDLE_TEST_TRIALS");
  int failures = 0;
  if (wanted) count = (int)strtol(wanted, NULL, 10);
  for (trial t = {bench, 0}; t.seed < (uint64_t)count; t.seed++) {
    hd_context *cx = hd_context_create();
    hd_status status = hd_protect(cx, run_trial, &t);
    if (status) print_message("%s\n", hd_status_message(status));
    failures += status != NULL;
    hd_status_free(status);
    hd_context_destroy(cx);
  }
  assert_int_equal(failures, 0);
}

static void any_layer_lowers_for_any_device(void **state) {
  (void)state;
  run_trials(NULL, 500);
}

BACK_END_TEST(small_layers_give_the_interpreters_values) {
  run_trials(bench, bench->target.api == HD_OPENCL ? 16 : 60);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_layer_lowers_for_any_device),
      ON("avx2", small_layers_give_the_interpreters_values),
      ON("neon", small_layers_give_the_interpreters_values),
      ON("opencl", small_layers_give_the_interpreters_values),
      ON("cuda", small_layers_give_the_interpreters_values),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
