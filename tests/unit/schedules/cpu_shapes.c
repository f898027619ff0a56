// The CPU's rules on networks of random shapes, for random caches and numbers of cores.
// HEDDLE_TEST_SEEDS=FIRST:COUNT runs others.
#include <stdlib.h>

#include "compiler/base/text.h"
#include "tests/support/networks.h"

typedef struct {
  hd_context *cx;
  workbench *bench;
  uint64_t seed;
  const char *type;
  test_network network;
  int layers;
} draw;

static int between(draw *d, int lo, int hi) {
  return (int)random_between(&d->seed, lo, hi);
}

// Rules often ask for few channels, or for whole vectors of them.
static int channels(draw *d) {
  int kind = between(d, 0, 2);
  return kind == 0 ? between(d, 1, 8) : kind == 1 ? 16 * between(d, 1, 4) : between(d, 9, 90);
}

static void add(draw *d, const char *op, const char *operands, const char *attributes) {
  d->network.layers[d->layers++] = (test_layer){op, operands, attributes, false};
}

// Adds a layer that copies a new image, so that the next may choose its layout.
static void image(draw *d, int c, int most) {
  int n = between(d, 1, 2), h = between(d, 7, most), w = between(d, 7, most);
  add(d, "relu", hd_format(d->cx, "%s[%d, %d, %d, %d]", d->type, n, c, h, w), NULL);
}

static void window(draw *d, const char *op, int first, int second, int taps, int stride, int groups) {
  int before = between(d, 0, taps / 2), after = between(d, 0, taps / 2);
  add(d, op, hd_format(d->cx, "^; const %s[%d, %d, %d, %d]", d->type, first, second, taps, taps),
      hd_format(d->cx, "stride = %d, groups = %d, before = %d, after = %d", stride, groups, before, after));
}

static void convolution(draw *d) {
  int c = channels(d), k = channels(d), taps = between(d, 1, 5), stride = between(d, 0, 3) ? 1 : 2;
  image(d, c, 24);
  window(d, "conv", k, c, taps, stride, 1);
  if (between(d, 0, 1)) add(d, "max_pool", "^", "window = 2, stride = 2, ceil_mode = true");
}

static void grouped(draw *d) {
  int width = 1 << between(d, 0, 3), groups = between(d, 2, 20), taps = between(d, 1, 5);
  image(d, width * groups, 17);
  window(d, "conv", width * groups, width, taps, between(d, 1, 2), groups);
}

static void inverted_residual(draw *d) {
  int c = between(d, 1, 20), wide = 16 * between(d, 1, 3), k = channels(d), taps = between(d, 1, 5);
  image(d, c, 40);
  window(d, "conv", wide, c, c <= 4 ? 3 : 1, 1, 1);
  window(d, "conv", wide, 1, taps, between(d, 1, 2), wide);
  window(d, "conv", k, wide, 1, 1, 1);
}

static void decoder(draw *d) {
  int c = between(d, 1, 9), k = channels(d), taps = between(d, 1, 5), last = between(d, 1, 4);
  image(d, c, 30);
  window(d, "conv_transpose", c, k, taps, between(d, 0, 3) ? 2 : 3, 1);
  window(d, "conv", last, k, between(d, 1, 4), 1, 1);
}

static void product(draw *d) {
  int m = between(d, 1, 70), k = between(d, 0, 1) ? between(d, 1, 200) : 32 * between(d, 16, 24);
  const char *constant = between(d, 0, 3) ? "const " : "";
  add(d, "dense",
      hd_format(d->cx, "%s[%d, %d]; %s%s[%d, %d]", d->type, m, k, constant, d->type, k, between(d, 1, 340)),
      NULL);
}

static void attention(draw *d) {
  int g = between(d, 1, 3), m = between(d, 1, 80), k = between(d, 1, 20), n = between(d, 1, 50);
  add(d, "batch_matmul",
      hd_format(d->cx, "%s[%d, %d, %d]; %s[%d, %d, %d]", d->type, g, m, k, d->type, g, k, n), NULL);
  add(d, "softmax", "^", "axis = 2");
  const char *constant = between(d, 0, 3) ? "" : "const ";
  add(d, "batch_matmul", hd_format(d->cx, "^; %s%s[%d, %d, %d]", constant, d->type, g, n, between(d, 1, 70)),
      NULL);
}

static void (*const families[])(draw *) = {convolution, convolution, grouped,  inverted_residual,
                                           decoder,     product,     attention};

static void check_draw(hd_context *cx, void *state) {
  draw *d = state;
  void (*family)(draw *) = families[d->seed % HD_COUNT(families)];
  d->cx = cx;
  d->bench->target.l2_bytes = 1 << between(d, 14, 20);
  d->bench->target.units = between(d, 1, 16);
  d->type = between(d, 0, 7) ? "f32" : "f64";
  family(d);
  check_network(cx, d->bench, &d->network);
}

BACK_END_TEST(random_shapes_give_the_interpreters_values) {
  unsigned long first = (unsigned long)bench->target.vector_bytes * 1000, count = 21, failures = 0;
  char *end = getenv("HEDDLE_TEST_SEEDS");
  if (end) first = strtoul(end, &end, 10);
  if (end && *end == ':') count = strtoul(end + 1, NULL, 10);
  for (unsigned long seed = first; seed < first + count; seed++) {
    hd_context *own = hd_context_create();
    draw d = {.bench = bench, .seed = seed};
    hd_status status = hd_protect(own, check_draw, &d);
    if (status) print_message("seed %lu: %s\n", seed, hd_status_message(status));
    for (const test_layer *layer = d.network.layers; status && layer->op; layer++)
      print_message("  %s(%s; %s)\n", layer->op, layer->operands, layer->attributes ? layer->attributes : "");
    failures += status != NULL;
    hd_status_free(status);
    hd_context_destroy(own);
  }
  assert_int_equal(failures, 0);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {ON("sse4", random_shapes_give_the_interpreters_values),
                                     ON("avx2", random_shapes_give_the_interpreters_values),
                                     ON("avx512", random_shapes_give_the_interpreters_values),
                                     ON("neon", random_shapes_give_the_interpreters_values)};
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
