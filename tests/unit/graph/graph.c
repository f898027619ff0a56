// Building graphs, folding their constants, pruning and printing them.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

#include "compiler/import/net/net.h"

static hd_value *apply(hd_context *cx, hd_graph *graph, const char *layer, const char *op, hd_value *a,
                       hd_value *b) {
  return hd_graph_apply(cx, graph, layer, op, (hd_value *[]){a, b}, b ? 2 : 1, NULL).items[0];
}

CONTEXT_TEST(constants_fold_lazily_and_once) {
  hd_graph *graph = hd_graph_create(cx, library_with(cx, ""));
  int32_t data[] = {1, 2};
  hd_value *start = hd_value_constant(cx, HD_I32, &(hd_shape){1, {2}}, data), *sum = start;
  for (int i = 0; i < 5000; i++) sum = apply(cx, graph, "sum", "add", sum, start);
  hd_value *negated = apply(cx, graph, "negated", "neg", sum, NULL);
  assert_true(sum->is_constant && !sum->producer && !graph->nodes.count);
  assert_int_equal(sum->func->kind, HD_FUNC_PURE);

  const int32_t *values = hd_value_data(cx, sum);
  assert_int_equal(values[1], 10002);
  data[1] = 0;
  assert_ptr_equal(hd_value_data(cx, sum), values);
  assert_int_equal(((const int32_t *)hd_value_data(cx, negated))[1], -10002);
}

CONTEXT_TEST(a_pruned_graph_prints) {
  hd_graph *graph = hd_graph_create(cx, library_with(cx, ""));
  hd_value *x = hd_graph_input(cx, graph, "x\n1", HD_F32, &(hd_shape){2, {1, 2}});
  hd_value *bias = hd_value_constant(cx, HD_F32, &(hd_shape){0}, &(float){1});
  hd_value *sum = apply(cx, graph, "first", "add", x, bias);
  apply(cx, graph, "unused", "neg", apply(cx, graph, "unused", "exp", sum, NULL), NULL);
  hd_bindings attributes = {0};
  HD_PUSH(cx, attributes, (hd_binding){"alpha", hd_constant_real(cx, 0.5)});
  hd_graph_output(cx, graph, "y",
                  hd_graph_apply(cx, graph, "second", "leaky_relu", &sum, 1, &attributes).items[0]);
  hd_graph_output(cx, graph, "same", x);
  hd_graph_prune(cx, graph);
  assert_string_equal(hd_net_print(cx, graph, NULL),
                      "version 1\n"
                      "v0: f32[1, 2] = input \"x\\n1\"\n"
                      "v1: f32[1, 2] = add(v0, constant f32[](1.0)) as \"first\"\n"
                      "v2: f32[1, 2] = leaky_relu(v1, alpha = 0.5) as \"second\"\n"
                      "output \"y\" = v2\n"
                      "output \"same\" = v0\n");
  assert_string_equal(hd_net_print(cx, graph, "second"),
                      "v2: f32[1, 2] = leaky_relu(v1, alpha = 0.5) as \"second\"\n");
}

static void add_input(hd_context *cx, void *shape) {
  hd_graph_input(cx, hd_graph_create(cx, NULL), "x", HD_F32, shape);
}

static void apply_op(hd_context *cx, void *op) {
  hd_graph *graph =
      hd_graph_create(cx, library_with(cx, "op deep(x[]) -> y { y[i < range(13) * 0 + 1] = x }"));
  apply(cx, graph, "layer", op, hd_graph_input(cx, graph, "x", HD_F32, &(hd_shape){0}), NULL);
}

static void impossible_tensors_are_refused(void **state) {
  (void)state;
  expect_raise(add_input, &(hd_shape){.rank = 13}, "a tensor has 13 axes, and the most supported is 12");
  expect_raise(add_input, &(hd_shape){2, {3, -1}}, "the shape [3, -1] has a negative size");
  expect_raise(add_input, &(hd_shape){3, {0, INT64_C(1) << 40, INT64_C(1) << 40}}, "is too large");
  expect_raise(apply_op, "deep", "a tensor has 13 axes");
  expect_raise(apply_op, "absent", "there is no op called 'absent'");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(constants_fold_lazily_and_once),
      cmocka_unit_test(a_pruned_graph_prints),
      cmocka_unit_test(impossible_tensors_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
