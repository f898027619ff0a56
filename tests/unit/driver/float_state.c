// The caller's floating-point mode does not reach the compiler.
#include <fenv.h>

#include "heddle/heddle.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

static void a_caller_that_flushes_denormals_keeps_those_of_constants(void **state) {
  (void)state;
  const char *path = "my.op", op[] = "op mul(a, b) = a * b * pow(2.0, -140)\n";
  write_file(path, op, sizeof op - 1);
  const float x[4] = {0x1p100f, 0x1p100f, 0x1p100f, 0x1p100f};
  write_scaling_model("model.onnx", 1, NULL);
  fenv_t usual;
  fegetenv(&usual);
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#else
  __asm__ volatile("msr fpcr, %0" : : "r"(UINT64_C(1) << 24));
#endif
  hd_model *model;
  hd_program *program;
  hd_tensor input = {HD_F32, {2, {1, 4}}, x, sizeof x};
  float y[4];
  hd_model_options options = {sizeof options, .device = "cpu", .cache_dir = "cache", .op_paths = &path,
                              .op_path_count = 1};
  expect_ok(hd_model_load("model.onnx", &options, &model));
  expect_ok(hd_model_compile(model, &input, 1, &program));
  expect_ok(hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
  fesetenv(&usual);
  for (int at = 0; at < 4; at++) assert_true(y[at] == 0x1p-40f * (float)(at + 1));
  hd_model_destroy(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test_setup_teardown(
      a_caller_that_flushes_denormals_keeps_those_of_constants, enter_scratch, leave_scratch)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
