// Inputs against a model's declarations, and inputs whose values are needed at compile time.
#include "tests/support/harness.h"

#include "compiler/import/known.h"
#include "compiler/import/layer.h"

static void specialise_for(hd_context *cx, void *given) {
  hd_declaration image = {.name = "image",
                          .type = HD_F32,
                          .has_shape = true,
                          .shape = {4, {1, 3, -1, -1}},
                          .symbols = {NULL, NULL, "height", NULL}};
  hd_source_model model = {.inputs = {&image, 1, 1}};
  hd_source_model_specialise(cx, &model, NULL, given);
}

static void a_wrong_input_is_shown_beside_the_declaration(void **state) {
  (void)state;
  expect_raise(
      specialise_for, &(hd_given_input){.type = HD_U8, .shape = {4, {1, 3, 8, 8}}},
      "input 'image' has the wrong type: it is u8[1, 3, 8, 8], and the model takes f32[1, 3, height, ?]");
  expect_raise(specialise_for, &(hd_given_input){.type = HD_F32, .shape = {4, {2, 3, 8, 8}}},
               "wrong shape: it is f32[2, 3, 8, 8]");
  expect_raise(specialise_for, &(hd_given_input){.type = HD_F32, .shape = {3, {1, 3, 8}}},
               "wrong shape: it is f32[1, 3, 8]");
}

static void square_the_second_input(hd_context *cx, void *data) {
  hd_given_input inputs[] = {{.type = HD_I64}, {.type = HD_I64, .data = data}};
  hd_layer layer = {cx, hd_graph_create(cx, hd_library_create(cx, NULL, 0)), "layer"};
  hd_value *first = hd_graph_input(cx, layer.graph, "first", HD_I64, &inputs[0].shape);
  hd_value *second = hd_graph_input(cx, layer.graph, "second", HD_I64, &inputs[1].shape);
  hd_layer_apply(&layer, "add", HD_INPUTS(first, second), NULL);
  hd_value *square = hd_layer_apply(&layer, "square", HD_INPUTS(second), NULL);

  hd_known_values known = {.graph = layer.graph, .inputs = inputs};
  assert_int_equal(*(const int64_t *)hd_known_data(cx, &known, square), 49);
  assert_false(inputs[0].is_pinned);
  assert_true(inputs[1].is_pinned);
  assert_int_equal(layer.graph->nodes.count, 2);
}

static void only_the_inputs_that_decide_a_value_are_pinned(void **state) {
  (void)state;
  run_in_context(square_the_second_input, &(int64_t){7});
}

static void a_deciding_input_needs_data(void **state) {
  (void)state;
  expect_raise(square_the_second_input, NULL, "the values of input 'second' decide a shape");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_wrong_input_is_shown_beside_the_declaration),
      cmocka_unit_test(only_the_inputs_that_decide_a_value_are_pinned),
      cmocka_unit_test(a_deciding_input_needs_data),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
