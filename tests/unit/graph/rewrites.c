// The built-in rewrites and a user's: what each leaves of a network, and that the interpreter's values stay.
#include "compiler/base/text.h"
#include "compiler/driver/targets.h"
#include "compiler/lang/library.h"
#include "tests/support/networks.h"
#include "tests/support/op_runner.h"

#include <string.h>

typedef struct {
  const char *left; // the ops
  test_network network;
} example;

static hd_target target_called(hd_context *cx, const char *name) {
  hd_target target;
  hd_check(cx, hd_target_parse(name, &(hd_target){.api = (hd_api)-1}, &target));
  return target;
}

static void check_examples(hd_context *cx, const example *examples, int count) {
  hd_target target = target_called(cx, "cuda:sm_80");
  for (int i = 0; i < count; i++)
    assert_string_equal(check_rewritten(cx, &target, &examples[i].network), examples[i].left);
}

#define LAYER(op, operands, attributes)                                                                      \
  { op, operands, attributes, false }
#define OUTPUT(op, operands, attributes)                                                                     \
  { op, operands, attributes, true }

// ---- The built-in rewrites ----

#define CONV "f32[1, 4, 5]; const f32[6, 2, 3]"
#define BIAS LAYER("add_channels", "^; const f32[6]", NULL)
#define NORM LAYER("scale_channels", "^; const f32[6]; const f32[6]", NULL)

CONTEXT_TEST(batch_norms_fold_into_convolutions) {
  static const example examples[] = {
      {"conv add_channels", {.layers = {LAYER("conv", CONV, "groups = 2, stride = 2"), NORM}}},
      {"conv add_channels", {.layers = {LAYER("conv", CONV, "groups = 2"), BIAS, NORM, NORM}}},
      {"conv_transpose add_channels",
       {.layers = {LAYER("conv_transpose", "f32[1, 4, 5]; const f32[4, 3, 2]", "groups = 2"), BIAS, NORM}}},
      {"conv scale_channels", {.layers = {OUTPUT("conv", CONV, "groups = 2"), NORM}}},
      {"conv scale_channels", {.layers = {LAYER("conv", "f32[1, 2, 5]; f32[6, 2, 3]", NULL), NORM}}},
      {"conv scale_channels",
       {.layers = {LAYER("conv", "f16[1, 2, 5]; const f16[6, 2, 3]", NULL),
                   LAYER("scale_channels", "^; const f16[6]; const f16[6]", NULL)}}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

// Layer 0 is the input, and layer 8 the quotient.
#define NORMALISED(axis, squares, operands)                                                                  \
  LAYER("relu", "f32[4, 4]", NULL), LAYER("abs", "const f32[1]", NULL),                                      \
      LAYER("reduce_mean", "#0", "keep = true, axis = " axis), LAYER("sub", "#0; ^", NULL),                  \
      LAYER(squares, operands, NULL), LAYER("reduce_mean", "^", "keep = true, axis = " axis),                \
      LAYER("add", "#1; ^", NULL), LAYER("sqrt", "^", NULL), LAYER("div", "#3; ^", NULL)

CONTEXT_TEST(spelt_out_layer_norms_become_one_op) {
  static const example examples[] = {
      {"relu layer_norm", {.layers = {NORMALISED("1", "square", "^")}}},
      {"relu layer_norm",
       {.layers = {NORMALISED("1", "mul", "^; ^"), LAYER("mul", "const f32[4]; ^", NULL),
                   LAYER("add", "^; const f32[4]", NULL)}}},
      {"relu layer_norm",
       {.layers = {NORMALISED("1", "square", "^"), LAYER("add", "^; const f32[4]", NULL)}}},
      {"relu layer_norm mul",
       {.layers = {NORMALISED("1", "square", "^"), LAYER("mul", "^; const f32[4, 1]", NULL)}}},
      {"relu reduce_mean sub square reduce_mean add sqrt div", {.layers = {NORMALISED("0", "square", "^")}}},
      {"relu reduce_mean sub mul reduce_mean add sqrt div", {.layers = {NORMALISED("1", "mul", "#0; #0")}}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

CONTEXT_TEST(scales_move_after_a_product) {
  static const example examples[] = {
      {"batch_matmul mul",
       {.layers = {LAYER("mul", "f32[2, 3, 4]; const f32[]", NULL),
                   LAYER("mul", "const f32[1]; f32[2, 4, 5]", NULL), LAYER("batch_matmul", "#0; ^", NULL)}}},
      {"batch_matmul mul",
       {.layers = {LAYER("mul", "f32[4, 5]; const f32[]", NULL),
                   LAYER("batch_matmul", "f32[3, 4]; ^", NULL)}}},
      {"mul batch_matmul", // this scale adds an axis
       {.layers = {LAYER("mul", "f32[3, 4]; const f32[1, 1, 1]", NULL),
                   LAYER("batch_matmul", "^; f32[1, 4, 5]", NULL)}}},
      {"mul batch_matmul",
       {.layers = {LAYER("mul", "f16[3, 4]; const f16[]", NULL),
                   LAYER("batch_matmul", "^; f16[4, 5]", NULL)}}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

#define SCORES "f32[2, 16, 24]"
#define MIX LAYER("batch_matmul", "^; f32[2, 24, 8]", NULL)
#define MASKED(zero)                                                                                         \
  LAYER("softmax", SCORES, "axis = 2"), LAYER("is_nan", "^", NULL), LAYER("abs", "const f32[]", NULL),       \
      LAYER(zero, "^; ^", NULL), LAYER("where", "#1; ^; #0", NULL)

CONTEXT_TEST(a_softmax_joins_its_product_where_a_rule_fits) {
  static const example examples[] = {
      {"softmax_matmul", {.layers = {LAYER("softmax", SCORES, "axis = 2"), MIX}}},
      {"softmax_matmul", {.layers = {MASKED("sub"), LAYER("cast_to", "^", "to = f32"), MIX}}},
      {"softmax is_nan where batch_matmul", {.layers = {MASKED("add"), MIX}}},
      {"softmax batch_matmul", {.layers = {LAYER("softmax", SCORES, "axis = 1"), MIX}}},
      {"softmax batch_matmul", {.layers = {OUTPUT("softmax", SCORES, "axis = 2"), MIX}}},
      {"softmax batch_matmul",
       {.layers = {LAYER("softmax", "f64[2, 16, 24]", "axis = 2"),
                   LAYER("batch_matmul", "^; f64[2, 24, 8]", NULL)}}},
      {"softmax batch_matmul",
       {.layers = {LAYER("softmax", SCORES, "axis = 2"), MIX},
        .schedule = "schedule matmul on cuda {\n y.compute_root()\n}"}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

#define DENSE LAYER("dense", "f32[6, 3]; const f32[3, 4]", NULL)
#define ROWS LAYER("slice", "^", "shape = [2, 4], start = [3, 0]")

CONTEXT_TEST(slices_move_before_dense_layers_and_norms) {
  static const example examples[] = {
      {"slice dense", {.layers = {DENSE, ROWS}}},
      {"slice dense rms_norm", {.layers = {DENSE, LAYER("rms_norm", "^; const f32[4]", "axis = 1"), ROWS}}},
      {"slice dense layer_norm dense add",
       {.layers = {DENSE, LAYER("layer_norm", "^; const f32[4]; const f32[4]", "axis = 1"),
                   LAYER("dense", "^; const f32[4, 4]", NULL), LAYER("add", "#0; ^", NULL), ROWS}}},
      {"slice dense slice mul add",
       {.layers = {DENSE, LAYER("mul", "^; f32[6, 1]", NULL), LAYER("add", "^; f32[4]", NULL), ROWS}}},
      {"slice dense transpose",
       {.layers = {DENSE, LAYER("transpose", "^", "order = [1, 0], inverse = [1, 0]"),
                   LAYER("slice", "^", "shape = [4, 1], start = [0, 5]")}}},
      {"dense relu slice",
       {.layers = {DENSE, LAYER("relu", "^", NULL), LAYER("slice", "^", "shape = [6, 2]")}}},
      {"dense slice", {.layers = {DENSE, LAYER("slice", "^", "shape = [3, 4], step = [2, 1]")}}},
      {"dense relu slice", {.layers = {DENSE, OUTPUT("relu", "^", NULL), ROWS}}},
      {"rms_norm slice", {.layers = {LAYER("rms_norm", "f32[6, 4]; const f32[6, 4]", "axis = 0"), ROWS}}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

CONTEXT_TEST(a_slice_takes_the_same_elements_before_a_reshape) {
  static const int64_t shapes[][3] = {{2, 6, 2}, {3, 4, 2}, {6, 2, 2}, {1, 12, 2}, {2, 2, 6}};
  hd_target target = target_called(cx, "cuda:sm_80");
  int moved = 0;
  uint64_t seed = 1;
  for (int trial = 0; trial < 100; trial++) {
    const int64_t *from = shapes[trial % 4], *to = shapes[random_between(&seed, 0, 4)];
    int64_t axis = random_between(&seed, 0, 2), start[3] = {0}, shape[] = {to[0], to[1], to[2]};
    start[axis] = random_between(&seed, 0, to[axis] - 1);
    shape[axis] = random_between(&seed, 1, to[axis] - start[axis]);
    test_network network = {
        .layers = {LAYER("dense", hd_format(cx, "f32%s; const f32[2, 2]", hd_format_list(cx, from, 3)), NULL),
                   LAYER("reshape", "^", hd_format(cx, "shape = %s", hd_format_list(cx, to, 3))),
                   LAYER("slice", "^",
                         hd_format(cx, "shape = %s, start = %s", hd_format_list(cx, shape, 3),
                                   hd_format_list(cx, start, 3)))}};
    moved += strcmp(check_rewritten(cx, &target, &network), "slice dense reshape") == 0;
  }
  assert_in_range(moved, 10, 90);
}

// ---- A user's rewrites ----

CONTEXT_TEST(a_users_rewrites_apply) {
  static const example examples[] = {
      {"gelu",
       {.layers = {LAYER("times", "f32[9]", NULL)},
        .ops = "op times(x) = x * (erf(x / sqrt(2.0)) + 1) * 0.5\n"
               "rewrite spell {\n match y = times(x)\n"
               " replace mul(0.5, mul(x, add(erf(div(x, sqrt(2.0))), 1)))\n}\n"
               "rewrite join {\n match y = mul(mul(x, add(erf(div(x, 1.4142135623730951)), 1)), 0.5)\n"
               " replace gelu(x)\n}"}},
      {"exp add", // the result becomes a tensor that was there
       {.layers = {LAYER("exp", "f32[9]", NULL), LAYER("neg", "^", NULL), OUTPUT("neg", "^", NULL),
                   LAYER("add", "^; ^", NULL)},
        .ops = "rewrite twice {\n match y = neg(neg(x))\n replace x\n}"}},
      {"add", // or a constant
       {.layers = {LAYER("exp", "f32[9]", NULL), OUTPUT("sub", "^; ^", NULL),
                   LAYER("add", "^; f32[9]", NULL)},
        .ops = "rewrite none {\n match y = sub(x, x)\n replace expand(0, shape = shape(y))\n}"}},
      {"both", // nodes with two results
       {.layers = {LAYER("both", "f32[9]", NULL), LAYER("neg", "^", NULL)},
        .ops = "op both(x[I]) -> p[I], n[I] {\n p[i] = x[i]\n n[i] = -x[i]\n}\n"
               "rewrite other {\n match y = neg(p)\n match p, n = both(x)\n a, b = both(x)\n replace b\n}"}},
      {"conv scale_channels", // one with a built-in rewrite's name takes its place
       {.layers = {LAYER("conv", CONV, "groups = 2"), NORM},
        .ops = "rewrite batch_norm_into_conv {\n match y = x\n when false\n replace x\n}"}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

CONTEXT_TEST(a_rewrite_goes_by_the_definitions_of_ops) {
  const hd_library *built_in = library_with(cx, "");
  const char *copy = hd_op_print(cx, hd_library_find(built_in, "softmax"));
  const char *with_algorithm = hd_op_print(cx, hd_library_find(built_in, "conv"));
  with_algorithm = hd_format(cx, "%.*s algorithm more {\n y[n, co, p] = 0\n}\n}",
                             (int)(strrchr(with_algorithm, '}') - with_algorithm), with_algorithm);
  const example examples[] = {
      {"softmax_matmul", {.layers = {LAYER("softmax", SCORES, "axis = 2"), MIX}, .ops = copy}},
      {"conv add_channels", {.layers = {LAYER("conv", CONV, "groups = 2"), NORM}, .ops = with_algorithm}},
      {"mul batch_matmul", // batch_matmul is as it was, but calls another op
       {.layers = {LAYER("mul", SCORES "; const f32[]", NULL), MIX},
        .ops = "op matmul(a[G..., M..., K...], b[G..., K..., N...]) -> y[G..., M..., N...] {\n"
               " y[g, m, n] = maximum(k) (a[g, m, k] + b[g, k, n])\n}"}},
  };
  check_examples(cx, examples, HD_COUNT(examples));
}

CONTEXT_TEST(built_in_rewrites_are_well_formed_and_print_as_they_parse) {
  const hd_library *library = library_with(cx, "");
  int count, again;
  const hd_graph_rewrite *const *rewrites = hd_library_rewrites(library, &count);
  hd_text all = {.cx = cx};
  assert_true(count > 0);
  for (int i = 0; i < count; i++) {
    hd_check_rewrite(cx, library, rewrites[i]);
    hd_text_add(&all, "%s", hd_rewrite_print(cx, rewrites[i]));
  }
  rewrites = hd_library_rewrites(library_with(cx, hd_text_string(&all)), &again);
  assert_int_equal(again, count);
  for (int i = 0; i < count; i++) {
    assert_string_equal(rewrites[i]->where.source->path, "test.op");
    assert_true(rewrites[i]->is_built_in); // so it printed as before
  }
}

// ---- Mistakes ----

// The lines start at 3.
#define AFTER_RELU(lines) "rewrite r {\nmatch y = relu(x)\n" lines "\n}"

static void rewrite_relu(hd_context *cx, void *ops) {
  hd_target target = target_called(cx, "cuda:sm_80");
  check_rewritten(cx, &target, &(test_network){.layers = {LAYER("relu", "f32[4]", NULL)}, .ops = ops});
}

static void mistakes_are_located(void **state) {
  (void)state;
  static const struct {
    char *ops;
    const char *expected;
  } mistakes[] = {
      {"rewrite r {\nwhen true\n}", "test.op:2:1: a rewrite starts with the one result that it replaces"},
      {AFTER_RELU("when true"), "1:9: this rewrite must end with 'replace'"},
      {AFTER_RELU("replace x\nwhen true"), "4:1: nothing may follow 'replace'"},
      {AFTER_RELU("match z = exp(u)\nreplace x"), "3:7: 'z' appears in no pattern or definition above"},
      {AFTER_RELU("match x = rellu(u)\nreplace x"), "3:11: there is no op called 'rellu'"},
      {AFTER_RELU("match x = add(u)\nreplace x"), "3:11: add takes 2 tensors, not 1"},
      {AFTER_RELU("match x = softmax(u, axes = 1)\nreplace x"), "3:22: softmax has no attribute 'axes'"},
      {AFTER_RELU("match x = u + v\nreplace x"), "3:13: a pattern is a name, a number, an op"},
      {AFTER_RELU("when shape(x, y)\nreplace x"), "3:6: shape takes 1 argument, not 2"},
      {AFTER_RELU("replace rellu(x)"), "3:9: there is no op or function called 'rellu'"},
      {AFTER_RELU("when x > 0\nreplace x"), "3:6: 'x' is a tensor"},
      {AFTER_RELU("when value(x) > 0\nreplace x"), "3:12: this is no constant of one element"},
      {AFTER_RELU("when y.axis\nreplace x"), "3:6: relu has no attribute or size 'axis'"},
      {AFTER_RELU("when x.axis\nreplace x"), "3:6: 'x' is an input or a constant here"},
      {AFTER_RELU("when rules_prefer(y)\nreplace x"), "3:6: only a rewrite that is 'after precision'"},
      {AFTER_RELU("x = exp(x)\nreplace x"), "3:1: 'x' is defined already"},
      {AFTER_RELU("replace abs(y)"), "3:13: a replacement cannot use the result that it replaces"},
      {AFTER_RELU("replace reshape(x, shape = [2, 2])"),
       "3:9: this gives f32[2, 2], and the result that it replaces is f32[4]"},
      {AFTER_RELU("replace reshape(x, shape = [3])"), "test.op:3:9: rewrite 'r': "},
      {AFTER_RELU("replace relu(x)"), "1:9: rewriting has not ended after 1064 steps; does 'r' match"},
      {AFTER_RELU("replace relu(relu(x))"), "1:9: rewriting has not ended"},
      {AFTER_RELU("when would_rewrite(relu(abs(x))) or would_rewrite(relu(exp(x)))\nreplace x"),
       "this takes too many steps"},
      {"role copy = relu", "1:6: no built-in op file gives relu the role 'copy'"},
  };
  for (int i = 0; i < HD_COUNT(mistakes); i++)
    expect_raise(rewrite_relu, mistakes[i].ops, mistakes[i].expected);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(batch_norms_fold_into_convolutions),
      cmocka_unit_test(spelt_out_layer_norms_become_one_op),
      cmocka_unit_test(scales_move_after_a_product),
      cmocka_unit_test(a_softmax_joins_its_product_where_a_rule_fits),
      cmocka_unit_test(slices_move_before_dense_layers_and_norms),
      cmocka_unit_test(a_slice_takes_the_same_elements_before_a_reshape),
      cmocka_unit_test(a_users_rewrites_apply),
      cmocka_unit_test(a_rewrite_goes_by_the_definitions_of_ops),
      cmocka_unit_test(built_in_rewrites_are_well_formed_and_print_as_they_parse),
      cmocka_unit_test(mistakes_are_located),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
