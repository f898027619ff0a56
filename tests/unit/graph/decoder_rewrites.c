// The rewrites for language models: what each leaves of a network, and that the interpreter's values stay.
#include "compiler/driver/targets.h"
#include "tests/support/networks.h"

typedef struct {
  const char *left; // the ops
  test_network network;
} example;

static void check_examples(hd_context *cx, const char *target_name, const example *examples, int count) {
  hd_target target;
  hd_check(cx, hd_target_parse(target_name, &(hd_target){.api = (hd_api)-1}, &target));
  for (int i = 0; i < count; i++)
    assert_string_equal(check_rewritten(cx, &target, &examples[i].network), examples[i].left);
}

#define LAYER(op, operands, attributes)                                                                      \
  { op, operands, attributes, false }

// After layer 0, which is the input. Layer 5 is the root of the mean square.
#define ROOT(x, axis)                                                                                        \
  LAYER("abs", "const f32[]", NULL), LAYER("square", x, NULL),                                               \
      LAYER("reduce_mean", "^", "keep = true, axis = " axis), LAYER("add", "^; #1", NULL),                   \
      LAYER("sqrt", "^", NULL)
#define ROWS LAYER("relu", "f32[4, 4]", NULL)
#define WIDENED(type) LAYER("cast_to", type "[4, 4]", "to = f32")

CONTEXT_TEST(spelt_out_rms_norms_become_one_op) {
  static const example examples[] = {
      {"relu rms_norm", {.layers = {ROWS, ROOT("#0", "1"), LAYER("div", "#0; ^", NULL)}}},
      {"relu rms_norm",
       {.layers = {ROWS, ROOT("#0", "1"), LAYER("reciprocal", "^", NULL), LAYER("mul", "^; #0", NULL),
                   LAYER("mul", "const f32[4]; ^", NULL)}}},
      {"rms_norm",
       {.layers = {WIDENED("f16"), ROOT("#0", "1"), LAYER("div", "#0; ^", NULL),
                   LAYER("cast_to", "^", "to = f16"), LAYER("mul", "const f16[4]; ^", NULL)}}},
      {"cast_to rms_norm", {.layers = {WIDENED("i8"), ROOT("#0", "1"), LAYER("div", "#0; ^", NULL)}}},
      {"relu rms_norm mul",
       {.layers = {ROWS, ROOT("#0", "1"), LAYER("div", "#0; ^", NULL),
                   LAYER("mul", "^; const f32[4, 1]", NULL)}}},
      {"relu square reduce_mean add sqrt div",
       {.layers = {ROWS, ROOT("#0", "0"), LAYER("div", "#0; ^", NULL)}}},
  };
  check_examples(cx, "cpu", examples, HD_COUNT(examples));
}

#define ROTATION(lower, upper)                                                                               \
  LAYER("relu", "f32[2, 3, 2, 8]", NULL),                                                                    \
      LAYER("slice", "#0", "shape = [2, 3, 2, 4], start = [0, 0, 0, " lower "]"),                            \
      LAYER("slice", "#0", "shape = [2, 3, 2, 4], start = [0, 0, 0, " upper "]"), LAYER("neg", "^", NULL),   \
      LAYER("concat", "^; #1", "axis = 3"), LAYER("mul", "^; const f32[2, 1, 2, 8]", NULL),                  \
      LAYER("mul", "const f32[2, 8]; #0", NULL), LAYER("add", "#5; ^", NULL)
#define PAIRS(angles, attributes)                                                                            \
  LAYER("rotate_pairs", "f32[2, 3, 2, 8]; const f32[2, 2, " angles "]; const f32[2, 2, " angles "]",         \
        attributes)

CONTEXT_TEST(rotary_positions_keep_their_pairs_together) {
  static const example examples[] = {
      {"relu reshape rotate_halves reshape", {.layers = {ROTATION("0", "4")}}},
      {"relu slice slice neg concat mul mul add", {.layers = {ROTATION("0", "3")}}},
      {"relu slice slice neg concat mul mul add", {.layers = {ROTATION("1", "4")}}},
      {"reshape rotate_halves reshape", {.layers = {PAIRS("4", "interleaved = false")}}},
      {"rotate_pairs", {.layers = {PAIRS("4", "interleaved = true")}}},
      {"rotate_pairs", {.layers = {PAIRS("2", "interleaved = false")}}},
  };
  check_examples(cx, "cpu", examples, HD_COUNT(examples));
}

#define REPEATED(x) LAYER("upsample", x, "factor = [1, 3, 1, 1]")
#define SCORES LAYER("batch_matmul", "f32[2, 6, 2, 4]; ^", NULL)
#define SPELT_OUT(single)                                                                                    \
  LAYER("reshape", "f32[2, 2, 5, 4]", "shape = " single), LAYER("expand", "^", "shape = [2, 2, 3, 5, 4]"),   \
      LAYER("reshape", "^", "shape = [2, 6, 5, 4]")
#define TURNED LAYER("transpose", "^", "order = [0, 1, 3, 2], inverse = [0, 1, 3, 2]")
#define ATTENTION(mask)                                                                                      \
  REPEATED("f32[2, 2, 4, 5]"), SCORES, LAYER("add", "^; " mask, NULL), LAYER("softmax", "^", "axis = 3"),    \
      LAYER("is_nan", "^", NULL), LAYER("where", "^; const f32[]; #3", NULL), REPEATED("f32[2, 2, 5, 4]"),   \
      LAYER("batch_matmul", "#5; ^", NULL)
#define STACKED(between)                                                                                     \
  "stack_heads batch_matmul " between " softmax is_nan where batch_matmul unstack_heads"

CONTEXT_TEST(the_queries_of_a_group_become_rows) {
  static const example examples[] = {
      {"stack_heads transpose batch_matmul unstack_heads",
       {.layers = {SPELT_OUT("[2, 2, 1, 5, 4]"), TURNED, SCORES}}},
      {"stack_heads transpose batch_matmul unstack_heads",
       {.layers = {REPEATED("f32[2, 2, 5, 4]"), LAYER("reshape", "^", "shape = [12, 5, 4]"),
                   LAYER("transpose", "^", "order = [0, 2, 1], inverse = [0, 2, 1]"),
                   LAYER("reshape", "^", "shape = [2, 6, 4, 5]"), SCORES}}},
      {"stack_heads cast_to batch_matmul unstack_heads",
       {.layers = {REPEATED("f16[2, 2, 4, 5]"), LAYER("cast_to", "^", "to = f32"), SCORES}}},
      {"stack_heads batch_matmul unstack_heads",
       {.layers = {LAYER("expand", "f32[2, 1, 4, 5]", "shape = [2, 6, 4, 5]"), SCORES}}},
      {"upsample batch_matmul",
       {.layers = {LAYER("upsample", "f32[1, 2, 4, 5]", "factor = [2, 3, 1, 1]"), SCORES}}},
      {STACKED("add"), {.layers = {ATTENTION("f32[2, 1, 1, 5]")}}},
      {STACKED("expand stack_heads add"), {.layers = {ATTENTION("f32[2, 5]")}}},
      {STACKED("expand stack_heads add"), {.layers = {ATTENTION("f32[6, 1, 5]")}}},
      {STACKED("stack_heads add"), {.layers = {ATTENTION("f32[2, 6, 2, 5]")}}},
  };
  check_examples(cx, "cpu", examples, HD_COUNT(examples));
}

#define HALF_SCALE(ops)                                                                                      \
  LAYER("abs", "const f16[]", NULL), LAYER(ops, "^", NULL), LAYER("mul", "f16[4, 5]; ^", NULL)

CONTEXT_TEST(products_lose_what_would_copy_or_round_a_factor) {
  static const example examples[] = {
      {"mul", {.layers = {LAYER("batch_matmul", "f32[2, 3, 1]; f32[2, 1, 5]", NULL)}}},
      {"mul batch_matmul", {.layers = {HALF_SCALE("sigmoid"), LAYER("batch_matmul", "f16[3, 4]; ^", NULL)}}},
  };
  check_examples(cx, "cpu", examples, HD_COUNT(examples));
}

#define NORM(rows) LAYER("rms_norm", "f32[" rows ", 64]; const f32[64]", "axis = 1, epsilon = 0.01")
#define DENSE LAYER("dense", "#0; const f32[64, 16]", NULL)
#define GATED(activation) NORM("2"), DENSE, DENSE, LAYER(activation, "#1", NULL)
#define GATE LAYER("mul", "#2; ^", NULL)

CONTEXT_TEST(a_gpu_takes_norms_and_gates_into_products_of_few_rows) {
  static const example examples[] = {
      {"normed_dense", {.layers = {NORM("1"), LAYER("dense", "^; const f32[16, 64]", "transposed = true")}}},
      {"normed_dense normed_dense add", {.layers = {NORM("4"), DENSE, DENSE, LAYER("add", "#1; ^", NULL)}}},
      {"rms_norm dense", {.layers = {NORM("64"), DENSE}}},
      {"normed_gated_dense", {.layers = {GATED("sigmoid"), LAYER("mul", "#1; ^", NULL), GATE}}},
      {"normed_gated_dense", {.layers = {GATED("swish"), GATE}}},
      {"normed_gated_dense", {.layers = {GATED("gelu"), GATE}}},
      {"normed_gated_dense", {.layers = {GATED("gelu_tanh"), GATE}}},
      {"normed_gated_dense", {.layers = {NORM("2"), DENSE, DENSE, LAYER("swiglu", "#1; ^", NULL)}}},
      {"normed_dense normed_dense relu mul", {.layers = {GATED("relu"), GATE}}},
      {"rms_norm dense",
       {.layers = {NORM("1"), DENSE}, .schedule = "schedule matmul on cuda {\n y.compute_root()\n}"}},
  };
  check_examples(cx, "cuda:sm_80", examples, HD_COUNT(examples));
}

#define TWINS(first, second)                                                                                 \
  LAYER("relu", "f32[4]", NULL), LAYER("elu", "#0", first), LAYER("elu", "#0", second),                      \
      LAYER("add", "#1; ^", NULL)

#define SCALED(op)                                                                                           \
  LAYER("relu", "f32[4]", NULL), LAYER("abs", "const f32[]", NULL), LAYER(op, "^", NULL),                    \
      LAYER("mul", "#0; #1", NULL), LAYER("mul", "#0; #2", NULL), LAYER("add", "#3; ^", NULL)

CONTEXT_TEST(what_is_computed_twice_alike_is_computed_once) {
  static const example examples[] = {
      {"relu elu add", {.layers = {TWINS("alpha = 0.5", "alpha = 0.5")}}},
      {"relu elu elu add", {.layers = {TWINS("alpha = 0.5", "alpha = 0.25")}}},
      {"relu elu elu add",
       {.layers = {TWINS(NULL, NULL)}, .schedule = "schedule layer \"layer2\" on cpu {\n y.unroll(i)\n}"}},
      {"relu mul add", {.layers = {SCALED("identity")}}},
      {"relu mul mul add", {.layers = {SCALED("exp")}}},
  };
  check_examples(cx, "cpu", examples, HD_COUNT(examples));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(spelt_out_rms_norms_become_one_op),
      cmocka_unit_test(rotary_positions_keep_their_pairs_together),
      cmocka_unit_test(the_queries_of_a_group_become_rows),
      cmocka_unit_test(products_lose_what_would_copy_or_round_a_factor),
      cmocka_unit_test(a_gpu_takes_norms_and_gates_into_products_of_few_rows),
      cmocka_unit_test(what_is_computed_twice_alike_is_computed_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
