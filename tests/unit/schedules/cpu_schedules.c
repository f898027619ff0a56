// Each of the CPU's rules gives its op's definition, at extents that no tile divides.
#include <string.h>

#include "tests/support/networks.h"

#define PADDED "before = 1, after = 1"

// `mark` is in the loops only if the rule that the case is about was taken.
typedef struct {
  const char *about, *mark;
  test_network network;
} rule_case;

static const rule_case cases[] = {
    {"Winograd with 6 points, a batch and an epilogue",
     "half_o",
     {.layers = {{"conv", "f32[2, 19, 17, 14]; const f32[83, 19, 3, 3]", PADDED, false},
                 {"add_channels", "^; const f32[83]", NULL, false},
                 {"add", "f32[2, 83, 17, 14]; ^", NULL, false},
                 {"relu", "^", NULL, false}}}},
    {"Winograd with an oblong window and uneven padding",
     "half_o",
     {.layers = {{"conv", "f32[1, 16, 15, 19]; const f32[17, 16, 5, 4]", "before = [2, 0], after = [1, 3]",
                  false}}}},
    {"Winograd with 4 points",
     "half_o",
     {.layers = {{"conv", "f32[1, 21, 13, 11]; const f32[35, 21, 3, 3]", PADDED, false}}}},
    {"a deep product in blocks",
     "for ko",
     {.layers = {{"dense", "f32[23, 512]; const f32[512, 150]", NULL, false}, {"relu", "^", NULL, false}}}},
    {"a user's product with no rule has vectors of columns",
     "for vector in",
     {.layers = {{"product", "f32[5, 40]; f32[40, 37]", NULL, false}},
      .ops = "op product(x[N, C], w[C, K]) -> y[N, K] { y[n, k] = sum(c) x[n, c] * w[c, k] }"}},
    {"one row times several streams of weights",
     "launch",
     {.layers = {{"dense", "f32[1, 19]; const f32[19, 245]", NULL, false}}}},
    {"a deep convolution in blocks",
     "prefetch",
     {.layers = {{"conv", "f32[2, 64, 7, 5]; const f32[70, 64, 3, 3]", "stride = 2, " PADDED, false}}}},
    {"a convolution with one filter",
     "item_lane",
     {.layers = {{"conv", "f32[2, 32, 5, 21]; const f32[1, 32, 3, 3]", PADDED, false}}}},
    {"few filters along strided rows",
     "[padded]",
     {.layers = {{"conv", "f32[2, 3, 6, 75]; const f32[2, 3, 3, 4]", "stride = [1, 2], dilation = [2, 1]",
                  false}}}},
    {"a transposed convolution by phases",
     "for c in",
     {.layers = {{"conv_transpose", "f32[2, 5, 4, 11]; const f32[5, 19, 3, 5]",
                  "stride = [2, 3], before = [1, 2], after = [0, 1], output_padding = [1, 0]", false}}}},
    {"a transposed convolution whose stride passes its filter",
     "for c in",
     {.layers = {{"conv_transpose", "f32[1, 3, 4, 5]; const f32[3, 2, 1, 2]", "stride = 3, before = -1",
                  false}}}},
    {"a depthwise transposed convolution has vectors of channels",
     "for cb in",
     {.layers = {{"conv_transpose", "f32[2, 37, 4, 5]; const f32[37, 1, 3, 4]",
                  "groups = 37, stride = [2, 3], before = [1, 2], output_padding = [1, 0]", false}}}},
    {"a convolution inside a maximum that overhangs",
     "[conv.padded]",
     {.layers = {{"conv", "f32[2, 3, 9, 15]; const f32[37, 3, 3, 3]", PADDED, false},
                 {"tanh", "^", NULL, false},
                 {"max_pool", "^", "window = 2, stride = 2, ceil_mode = true", false}}}},
    {"a convolution inside a padded average",
     "[conv.padded]",
     {.layers = {{"conv", "f32[1, 1, 12, 11]; const f32[9, 1, 5, 5]", PADDED, false},
                 {"average_pool", "^", "window = 2, stride = 2, before = 1", false}}}},
    {"a stem in the strips of overlapping windows",
     "% 4)",
     {.layers = {{"conv", "f32[1, 3, 69, 43]; const f32[32, 3, 5, 5]", "stride = 2, before = 2, after = 2",
                  false},
                 {"tanh", "^", NULL, false},
                 {"max_pool", "^", "window = 3, stride = 2, " PADDED, false}}}},
    {"a transposed convolution inside the tiles of a convolution",
     "scratch padded",
     {.layers = {{"conv_transpose", "f32[1, 3, 21, 53]; const f32[3, 16, 3, 3]", "stride = 2, " PADDED,
                  false},
                 {"add_channels", "^; const f32[16]", NULL, false},
                 {"conv", "^; const f32[1, 16, 3, 3]", PADDED, false},
                 {"sigmoid", "^", NULL, false}}}},
    {"expansion, depthwise convolution and projection in strips",
     "% 4)",
     {.layers = {{"conv", "f32[1, 7, 37, 19]; const f32[32, 7, 1, 1]", NULL, false},
                 {"add_channels", "^; const f32[32]", NULL, false},
                 {"conv", "^; const f32[32, 1, 3, 3]", "groups = 32, " PADDED, false},
                 {"relu", "^", NULL, false},
                 {"conv", "^; const f32[7, 32, 1, 1]", NULL, false}}}},
    {"strips with a padded stem and strides",
     "% 8)",
     {.layers = {{"conv", "f32[2, 3, 45, 41]; const f32[48, 3, 3, 3]", "stride = 2, " PADDED, false},
                 {"sigmoid", "^", NULL, false},
                 {"conv", "^; const f32[48, 1, 5, 3]", "groups = 48, stride = 2, before = [2, 0], after = 1",
                  false},
                 {"conv", "^; const f32[70, 48, 1, 1]", NULL, false}}}},
    {"groups narrower than a vector",
     "cb",
     {.layers = {{"conv", "f32[1, 3, 5, 17]; const f32[38, 3, 1, 1]", NULL, false},
                 {"conv", "^; const f32[38, 2, 3, 3]", "groups = 19, " PADDED, false}}}},
    {"a transpose keeps a convolution out of a pooling",
     "[padded]",
     {.layers = {{"conv", "f32[1, 3, 9, 15]; const f32[9, 3, 3, 3]", PADDED, false},
                 {"transpose", "^", "order = [0, 3, 2, 1], inverse = [0, 3, 2, 1]", false},
                 {"max_pool", "^", "window = 2, stride = 2", false}}}},
    {"attention with scales and a mask",
     "raised",
     {.layers = {{"mul", "f32[1, 3, 37, 9]; const f32[1]", NULL, false},
                 {"mul", "const f32[]; f32[1, 3, 9, 23]", NULL, false},
                 {"batch_matmul", "#0; #1", NULL, false},
                 {"add", "^; f32[37, 23]", NULL, false},
                 {"softmax", "^", "axis = 3", false},
                 {"batch_matmul", "^; f32[1, 3, 23, 41]", NULL, false}}}},
    {"a softmax that is a product's second operand",
     "[matmul.b]",
     {.layers = {{"batch_matmul", "f32[2, 37, 5]; f32[2, 5, 37]", NULL, false},
                 {"softmax", "^", "axis = 2", false},
                 {"batch_matmul", "f32[2, 37, 37]; ^", NULL, false}}}},
    {"rows",
     "for step",
     {.layers = {{"layer_norm", "f32[2, 3, 53]; const f32[53]; const f32[53]", "axis = 2", true},
                 {"softmax", "^", "axis = 2", true},
                 {"log_softmax", "^", "axis = 2", false}}}},
};

static const rule_case cases_for_a_large_cache[] = {
    {"Winograd's tiles inside a maximum that overhangs",
     "private o",
     {.layers = {{"conv", "f32[2, 17, 15, 19]; const f32[35, 17, 3, 3]", PADDED, false},
                 {"add_channels", "^; const f32[35]", NULL, false},
                 {"max_pool", "^", "window = 2, stride = 2, ceil_mode = true", false}}}},
    {"Winograd's tiles inside a maximum that drops the last row",
     "private o",
     {.layers = {{"conv", "f32[2, 16, 17, 21]; const f32[16, 16, 3, 3]", NULL, false},
                 {"max_pool", "^", "window = 2, stride = 2", false}}}},
};

static void check_case(hd_context *cx, workbench *bench, const rule_case *c) {
  hd_subject_push(cx, c->about);
  if (!strstr(network_loops(cx, &bench->target, &c->network), c->mark))
    fail_msg("%s took another rule", c->about);
  check_network(cx, bench, &c->network);
  hd_subject_pop(cx);
}

BACK_END_TEST(rules_give_the_definition) {
  // A small cache brings the rules for large layers within the interpreter's reach.
  bench->target.l2_bytes = 1 << 16;
  bench->target.units = 2;
  for (int i = 0; i < HD_COUNT(cases); i++) check_case(cx, bench, &cases[i]);
  bench->target.l2_bytes = 1 << 20;
  for (int i = 0; i < HD_COUNT(cases_for_a_large_cache); i++)
    check_case(cx, bench, &cases_for_a_large_cache[i]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON("sse4", rules_give_the_definition), ON("avx2", rules_give_the_definition),
      ON("avx512", rules_give_the_definition), ON("neon", rules_give_the_definition)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
