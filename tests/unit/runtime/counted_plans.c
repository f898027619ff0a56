// A plan whose kernel counts the size of its output, on a stand-in for the CUDA driver.
#include "runtime/program.h"
#include "tests/fixtures/cuda_driver.h"
#include "tests/support/expect.h"

#include <dlfcn.h>

enum { MOST = 1000, FORBIDDEN = 13 };

static void *fake_cuda;

#define FAKE(name) (*(int *)dlsym(fake_cuda, "fake_" #name))

static void keep_positive(const char *name, void *const *arguments) {
  (void)name;
  const float *x = arguments[0];
  int32_t *count = arguments[1];
  *count = 0;
  for (int at = 0; at < MOST; at++)
    if (x[at] > 0) ((float *)arguments[2])[(*count)++] = x[at];
}

static hd_program *load(hd_device *device) {
  static const hd_plan_formula formulas[] = {
      {HD_FORMULA_SIZE, 0, 0, 0}, {HD_FORMULA_CONSTANT, 0, 0, -FORBIDDEN}, {HD_FORMULA_ADD, 1, 2, 0}};
  static const hd_plan_argument arguments[] = {
      {HD_REGION_INPUT, 0, 0}, {HD_REGION_SIZES, 0, 0}, {HD_REGION_OUTPUT, 0, 0}};
  hd_plan plan = {
      device->target,
      1,
      1,
      1,
      1,
      &(hd_plan_tensor){"x", HD_F32, {1, {MOST}}, {0}},
      &(hd_plan_tensor){"y", HD_F32, {1, {MOST}}, {1}},
      &(hd_plan_module){"", 1},
      &(hd_plan_launch){"y", "keep", .threads = 1, .tasks = 1, .argument_count = 3, .arguments = arguments},
      .formula_count = 3,
      .size_count = 1,
      .condition_count = 1,
      .formulas = formulas,
      .sizes = &(hd_plan_size){HD_SIZE_IS_COUNTED, 0, 0, MOST},
      .conditions = &(hd_plan_condition){3, "that count is forbidden"}};
  hd_plan_image image;
  hd_program *program;
  expect_ok(hd_plan_image_create(&plan, &image));
  expect_ok(hd_program_load(device, &image, NULL, &program));
  return program;
}

static void only_live_bytes_come_back(void **state) {
  (void)state;
  hd_device *device;
  expect_ok(hd_device_open(&(hd_device_request){.text = "cuda"}, &device));
  hd_program *program = load(device);
  assert_true(hd_program_output(program, 0)->is_dynamic && !hd_program_output(program, 0)->size);
  float x[MOST];
  const hd_tensor input = {HD_F32, {1, {MOST}}, x, sizeof x};
  static const int counts[] = {64, 0, FORBIDDEN, 640, 64};
  for (size_t turn = 0; turn < sizeof counts / sizeof *counts; turn++) {
    int count = counts[turn];
    for (int at = 0; at < MOST; at++) x[at] = (float)(count - at);
    FAKE(bus_bytes) = 0;
    hd_status status = hd_program_run(program, &input, 1, &(hd_buffer){0}, 1);
    const hd_tensor *y = hd_program_result(program, 0);
    if (count == FORBIDDEN) {
      expect_error(status, "that count is forbidden");
      assert_null(y);
      continue;
    }
    expect_ok(status);
    assert_true(y->shape.dims[0] == count && y->size == (size_t)count * sizeof(float));
    assert_memory_equal(y->data, x, y->size);
    assert_int_equal(FAKE(bus_bytes), sizeof x + sizeof(int32_t) + y->size);
  }
  expect_error(hd_program_enqueue(program, &input, 1, &(hd_buffer){0}, 1, NULL), "sizes that depend on data");
  hd_program_destroy(program);
  hd_device_close(device);
  assert_int_equal(FAKE(live_objects), 0);
}

int main(void) {
  // Once loaded, the stand-in is what the name libcuda.so.1 finds.
  fake_cuda = dlopen(HD_FAKE_CUDA, RTLD_NOW);
  if (!fake_cuda) return 1;
  *(fake_kernel_runner **)dlsym(fake_cuda, "fake_run_kernel") = keep_positive;
  const struct CMUnitTest tests[] = {cmocka_unit_test(only_live_bytes_come_back)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
