// The algorithms of conv_transpose give what scattering each input over the output gives.
#include "tests/support/harness.h"

#include "compiler/graph/graph.h"
#include "compiler/ir/interpret.h"

enum { BATCH = 2, IN_CHANNELS = 3, OUT_CHANNELS = 2 }; // channels are for each group

typedef struct {
  int64_t groups, inputs, taps, stride, before, after, output_padding, outputs;
} geometry;

static const char *choose(hd_context *cx, hd_instance *instance, void *algorithm, hd_location *out_where) {
  (void)cx, (void)out_where;
  return instance->parent ? NULL : algorithm;
}

// Small whole numbers, so that every order of summing is exact.
static hd_func *random_tensor(hd_context *cx, uint64_t *seed, hd_shape shape) {
  float *data = HD_ARRAY(cx, float, hd_shape_elements(&shape));
  for (int64_t at = 0; at < hd_shape_elements(&shape); at++) data[at] = (float)random_between(seed, -9, 9);
  return hd_value_constant(cx, HD_F32, &shape, data)->func;
}

static void scatter_row(const geometry *g, const float *x, const float *w, float *y) {
  for (int64_t i = 0; i < g->inputs; i++)
    for (int64_t r = 0; r < g->taps; r++) {
      int64_t p = i * g->stride + r - g->before;
      if (p >= 0 && p < g->outputs) y[p] += x[i] * w[r];
    }
}

static void scatter(const geometry *g, const float *x, const float *w, float *y) {
  for (int64_t n = 0; n < BATCH; n++)
    for (int64_t c = 0; c < g->groups * IN_CHANNELS; c++)
      for (int64_t k = 0; k < OUT_CHANNELS; k++)
        scatter_row(g, x + (n * g->groups * IN_CHANNELS + c) * g->inputs,
                    w + (c * OUT_CHANNELS + k) * g->taps,
                    y + ((n * g->groups + c / IN_CHANNELS) * OUT_CHANNELS + k) * g->outputs);
}

static void check(hd_context *cx, const hd_library *library, const geometry *g, uint64_t *seed) {
  const int64_t channels = g->groups * IN_CHANNELS, count = g->outputs * BATCH * g->groups * OUT_CHANNELS;
  hd_func *inputs[] = {random_tensor(cx, seed, (hd_shape){3, {BATCH, channels, g->inputs}}),
                       random_tensor(cx, seed, (hd_shape){3, {channels, OUT_CHANNELS, g->taps}})};
  float *want = HD_ARRAY(cx, float, count), *got = HD_ARRAY(cx, float, count);
  scatter(g, inputs[0]->data, inputs[1]->data, want);

  hd_binding attributes[] = {
      {"groups", hd_constant_integer(cx, g->groups)},
      {"stride", hd_constant_integer(cx, g->stride)},
      {"before", hd_constant_integer(cx, g->before)},
      {"after", hd_constant_integer(cx, g->after)},
      {"output_padding", hd_constant_integer(cx, g->output_padding)},
  };
  hd_bindings bindings = {attributes, HD_COUNT(attributes), HD_COUNT(attributes)};
  char *algorithms[] = {"direct", "gemm", "phases", "shuffled"}; // the last takes one group
  for (int at = 0; at < HD_COUNT(algorithms) - (g->groups > 1); at++) {
    hd_instance *instance = hd_instantiate(cx, library, hd_library_find(library, "conv_transpose"), inputs, 2,
                                           &bindings, &(hd_chooser){choose, algorithms[at]});
    hd_func *y = instance->outputs.items[0].func;
    assert_int_equal(hd_domain_points(&y->axes), count);
    hd_interpret(cx, y, got);
    for (int64_t i = 0; i < count; i++) assert_int_equal((int)got[i], (int)want[i]);
  }
}

CONTEXT_TEST(algorithms_match_a_scatter) {
  const hd_library *library = hd_library_create(cx, NULL, 0);
  uint64_t seed = 1;
  for (int checked = 0; checked < 100;) {
    geometry g;
    g.groups = random_between(&seed, 1, 2);
    g.inputs = random_between(&seed, 1, 5);
    g.taps = random_between(&seed, 1, 5);
    g.stride = random_between(&seed, 1, 4);
    g.before = random_between(&seed, -2, 5);
    g.after = random_between(&seed, 0, 3);
    g.output_padding = random_between(&seed, 0, g.stride - 1);
    g.outputs = (g.inputs - 1) * g.stride + g.taps + g.output_padding - g.before - g.after;
    if (g.outputs < 1) continue;
    check(cx, library, &g, &seed);
    checked++;
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(algorithms_match_a_scatter)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
