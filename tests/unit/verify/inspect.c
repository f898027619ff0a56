// heddle/inspect.h: reports, their lifetime, and wrong arguments.
#include "heddle/inspect.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#include <math.h>

static const float x[] = {1, 1, 1, 1, 2, 2, 2, 2};
static const hd_tensor input = {HD_F32, {2, {2, 4}}, x, sizeof x};

static hd_model *load(void) {
  hd_model *model;
  write_scaling_model("model.onnx", 1, NULL);
  expect_ok(hd_model_load("model.onnx",
                          &(hd_model_options){sizeof(hd_model_options), "cpu", .no_cache = true}, &model));
  return model;
}

static void reports_outlive_their_model(void **state) {
  (void)state;
  const double y[] = {1, 2, 3, 4, 2, 4, 6, 16};
  hd_named_tensor expected = {"y", {HD_F64, {2, {2, 4}}, y, sizeof y}};
  hd_model *model = load();
  hd_verify_report *checked;
  hd_explain_report *timed;
  expect_ok(hd_model_verify(model, &input, 1,
                            &(hd_verify_options){sizeof(hd_verify_options), &expected, .expected_count = 1},
                            &checked));
  expect_ok(hd_model_explain(model, &input, 1, &(hd_explain_options){sizeof(hd_explain_options), 1e-3, true},
                             &timed));
  hd_model_destroy(model);

  assert_false(checked->passed);
  assert_int_equal(hd_verify_report_kernel(checked, 0)->verdict, HD_AGREES);
  assert_string_equal(hd_verify_report_output(checked, 0)->name, "y");
  assert_float_equal(hd_verify_report_expected(checked, 0)->error, 0.5, 0);
  assert_non_null(strstr(checked->conclusion, "1 of 8 values differ, such as 8 for 16 at [1, 3]"));
  assert_null(hd_verify_report_kernel(checked, checked->kernel_count));
  assert_null(hd_verify_report_expected(checked, -1));

  const hd_launch_report *launch = hd_explain_report_launch(timed, 0);
  assert_int_equal(launch->bytes, (8 + 4 + 8) * sizeof(float));
  assert_non_null(strstr(launch->source, launch->entry));
  assert_string_equal(launch->rules[0].file, "schedules/cpu/generic.sched");
  assert_null(hd_explain_report_launch(timed, timed->launch_count));
  hd_verify_report_destroy(checked);
  hd_explain_report_destroy(timed);
}

static void wrong_arguments_are_refused(void **state) {
  (void)state;
  hd_model *model = load();
  hd_tensor shape_alone = {HD_F32, input.shape, NULL, 0};
  hd_named_tensor short_one = {"y", {HD_F32, input.shape, x, 4}};
  hd_verify_report *checked;
  hd_explain_report *timed;
  expect_error(hd_model_verify(model, &shape_alone, 1, NULL, &checked), "has no data");
  expect_error(
      hd_model_verify(model, &input, 1,
                      &(hd_verify_options){sizeof(hd_verify_options), &short_one, .expected_count = 1},
                      &checked),
      "needs 32 bytes");
  expect_error(hd_model_verify(model, &input, 1,
                               &(hd_verify_options){sizeof(hd_verify_options), .tolerance = NAN}, &checked),
               "tolerance");
  expect_error(hd_model_explain(model, &shape_alone, 1, NULL, &timed), "'x'");
  expect_error(hd_model_explain(NULL, &input, 1, NULL, &timed), "NULL");
  assert_null(checked);
  assert_null(timed);
  hd_model_destroy(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(reports_outlive_their_model, enter_scratch, leave_scratch),
      cmocka_unit_test_setup_teardown(wrong_arguments_are_refused, enter_scratch, leave_scratch),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
