// A bundle with a range of sizes, through the C API.
#include "heddle/export.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

enum { MOST = 40 };

// With a plan for 2..MOST rows, and one for 3 rows alone.
static hd_bundle *export_ranges(void) {
  write_scaling_model("model.onnx", 2, NULL);
  hd_model *model;
  hd_bundle *bundle;
  expect_ok(hd_model_load("model.onnx",
                          &(hd_model_options){sizeof(hd_model_options), "cpu", .no_cache = true}, &model));
  expect_ok(hd_model_declare_ranges(model, &(hd_shape_range){{2, {2, 4}}, {2, {MOST, 4}}}, 1));
  expect_ok(hd_model_declare_ranges(model, &(hd_shape_range){{2, {3, 4}}, {2, {3, 4}}}, 1));
  const hd_tensor sets[] = {{.shape = {2, {7, 4}}}, {.shape = {2, {9, 4}}}, {.shape = {2, {3, 4}}}};
  hd_export_options options = {sizeof options, "model.hdb", .set_count = 3, .with_sample = true};
  expect_ok(hd_model_export(model, sets, 1, &options, NULL));
  hd_model_destroy(model);
  expect_ok(hd_bundle_open("model.hdb", &bundle));
  return bundle;
}

static void a_context_serves_every_size_with_a_few_programs(void **state) {
  (void)state;
  hd_bundle *bundle = export_ranges();
  assert_int_equal(hd_bundle_get_info(bundle)->variant_count, 2);
  assert_int_equal(hd_bundle_least_shape(bundle, 0, 0)->dims[0], 2);
  assert_int_equal(hd_bundle_input(bundle, 0, 0)->shape.dims[0], MOST);
  assert_int_equal(hd_bundle_input(bundle, HD_ALL_VARIANTS, 0)->shape.dims[0], -1);
  hd_bundle_context *context;
  expect_ok(hd_bundle_context_create(
      bundle, &(hd_bundle_options){sizeof(hd_bundle_options), "cpu", .max_programs = 2}, &context));
  expect_ok(hd_bundle_context_test(context, NULL));
  float x[MOST * 4], y[MOST * 4] = {0};
  for (int at = 0; at < MOST * 4; at++) x[at] = (float)at;
  hd_program *program;
  for (int rows = 2; rows <= MOST; rows++) {
    hd_tensor input = {HD_F32, {2, {rows, 4}}, x, sizeof x};
    expect_ok(hd_bundle_context_program(context, &input, 1, &program));
    expect_ok(hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
    for (int at = 0; at < MOST * 4; at++)
      assert_true(y[at] == (at < rows * 4 ? x[at] * 2 * (float)(at % 4 + 1) : 0));
  }
  expect_error(hd_bundle_context_program(context, &(hd_tensor){.shape = {2, {MOST + 1, 4}}}, 1, &program),
               "axis 0 of input 'x' is 41, but was compiled for the range 2..40");
  hd_bundle_context_destroy(context);
  hd_bundle_close(bundle);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(a_context_serves_every_size_with_a_few_programs, enter_scratch,
                                      leave_scratch),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
