// What a Caffe net tells the compiler besides its values: engines, and the usual shapes of its inputs.
#include "tests/support/harness.h"

#include "compiler/import/formats/formats.h"

#include <string.h>

#define INPUT "input: 'x' input_shape { dim: 10 dim: 2 dim: 6 dim: 6 }"
#define PRODUCT "layer { type: 'InnerProduct' bottom: 'x' top: 'y' inner_product_param { num_output: 3 } }"

static const hd_source_model *parse(hd_context *cx, const char *text) {
  hd_model_source source = {.path = "net.prototxt", .bytes = text, .size = strlen(text)};
  return hd_source_model_parse(cx, &source);
}

CONTEXT_TEST(each_node_has_the_engine_of_its_layer) {
  const hd_source_model *model =
      parse(cx, INPUT "layer { type: 'Convolution' bottom: 'x' top: 'x'"
                      "        convolution_param { num_output: 2 kernel_size: 1 engine: CUDNN } }"
                      "layers { type: RELU bottom: 'x' top: 'x' relu_param { engine: CAFFE } }"
                      "layer { type: 'TanH' bottom: 'x' top: 'x' }"
                      "layer { type: 'Softmax' bottom: 'x' top: 'x' softmax_param { engine: CUDNN } }");
  hd_given_input input = {.type = HD_F32, .shape = model->inputs.items[0].usual_shape};
  const hd_graph *graph = hd_source_model_specialise(cx, model, hd_library_create(cx, NULL, 0), &input);
  // The convolution's bias is a node of its own.
  const hd_engine expected[] = {HD_ENGINE_CUDNN, HD_ENGINE_CUDNN, HD_ENGINE_HEDDLE, HD_ENGINE_DEFAULT,
                                HD_ENGINE_CUDNN};
  assert_int_equal(graph->nodes.count, HD_COUNT(expected));
  for (int at = 0; at < HD_COUNT(expected); at++)
    assert_int_equal(graph->nodes.items[at]->engine, expected[at]);
}

CONTEXT_TEST(an_inner_product_fixes_the_size_unless_a_global_pooling_comes_first) {
  const hd_declaration *input = parse(cx, INPUT PRODUCT)->inputs.items;
  assert_int_equal(input->usual_shape.dims[0], 10);
  assert_int_equal(input->shape.dims[0], -1);
  assert_true(input->needs_usual_size);
  const char *pooled =
      INPUT "layer { type: 'Pooling' bottom: 'x' top: 'x' pooling_param { global_pooling: true } }" PRODUCT;
  assert_false(parse(cx, pooled)->inputs.items[0].needs_usual_size);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_node_has_the_engine_of_its_layer),
      cmocka_unit_test(an_inner_product_fixes_the_size_unless_a_global_pooling_comes_first),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
