// A program whose output's size depends on data, through the public API.
#include "heddle/heddle.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

static hd_model *load(void) {
  hd_model *model;
  hd_model_options options = {sizeof options, .device = "cpu", .threads = 1, .cache_dir = "cache"};
  expect_ok(hd_model_load("model.onnx", &options, &model));
  return model;
}

// Keeps the elements that the bits of `pattern` name.
static void expect_kept(hd_program *program, unsigned pattern) {
  float x[6], wanted[6];
  bool mask[6];
  int count = 0;
  for (int at = 0; at < 6; at++) {
    x[at] = (float)(pattern + (unsigned)at);
    mask[at] = pattern >> at & 1;
    if (mask[at]) wanted[count++] = -x[at];
  }
  hd_tensor inputs[] = {{HD_F32, {1, {6}}, x, sizeof x}, {HD_BOOL, {1, {6}}, mask, sizeof mask}};
  expect_ok(hd_program_run(program, inputs, 2, &(hd_buffer){0}, 1));
  const hd_tensor *y = hd_program_result(program, 0);
  assert_true(y->type == HD_F32 && y->shape.rank == 1 && y->shape.dims[0] == count);
  assert_int_equal(y->size, (size_t)count * sizeof(float));
  assert_memory_equal(y->data, wanted, y->size);
}

static void expect_result_as_input(hd_program *program) {
  const float x[6] = {1, 2, 3, 4, 5, 6};
  const bool all[6] = {1, 1, 1, 1, 1, 1}, some[6] = {0, 1, 0, 0, 1, 1};
  hd_tensor inputs[] = {{HD_F32, {1, {6}}, x, sizeof x}, {HD_BOOL, {1, {6}}, all, sizeof all}};
  expect_ok(hd_program_run(program, inputs, 2, &(hd_buffer){0}, 1));
  inputs[0] = *hd_program_result(program, 0);
  inputs[1].data = some;
  expect_ok(hd_program_run(program, inputs, 2, &(hd_buffer){0}, 1));
  assert_memory_equal(hd_program_result(program, 0)->data, ((float[]){2, 5, 6}), 3 * sizeof(float));
}

static void one_plan_serves_every_size(void **state) {
  (void)state;
  write_compressing_model("model.onnx");
  const hd_tensor shapes[] = {{HD_F32, {1, {6}}, NULL, 0}, {HD_BOOL, {1, {6}}, NULL, 0}};
  for (int is_warm = 0; is_warm < 2; is_warm++) {
    hd_model *model = load();
    hd_program *program;
    expect_ok(hd_model_compile(model, shapes, 2, &program));
    assert_true(hd_program_output(program, 0)->is_dynamic && !hd_program_output(program, 0)->size);
    assert_null(hd_program_result(program, 0));
    int compiled = hd_program_get_info(program)->kernels_compiled;
    static const unsigned patterns[] = {0x03, 0x00, 0x15, 0x30, 0x0e, 0x03}; // of 2, 0, 3, 2, 3 and 2 bits
    for (size_t at = 0; at < sizeof patterns / sizeof *patterns; at++) expect_kept(program, patterns[at]);
    assert_int_equal(hd_program_get_info(program)->kernels_compiled, compiled);
    assert_int_equal(hd_program_get_info(program)->from_cache, is_warm);
    expect_result_as_input(program);
    hd_model_destroy(model);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(one_plan_serves_every_size, enter_scratch, leave_scratch),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
