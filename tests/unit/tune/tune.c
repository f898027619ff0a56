// Tuning through the C API, among candidates that are planted to be wrong, to crash, to hang and to be slow.
// This program is its own worker.
#include "compiler/codegen/nvrtc_compile.h"
#include "compiler/driver/modules.h"
#include "compiler/measure/cubin.h"
#include "compiler/tune/predict.h"
#include "compiler/tune/tuner.h"
#include "heddle/heddle.h"
#include "runtime/program.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROWS = 1024, COLUMNS = 4 };

// The default is slow, and `fair` is the one to find. The others are faster still, and `wrong` errs in one
// row.
static const char ops[] =
    "op mul(a[N, C], b[C]) -> y[N, C] {\n"
    "  algorithm slow {\n"
    "    K = 1024\n"
    "    y[n, c] = maximum(k) a[n, c] * b[c] / (a[n, c] * b[c] > 0 ? cast(k, f32) + 1 : 1)\n"
    "  }\n"
    "  algorithm fair {\n"
    "    K = 32\n"
    "    y[n, c] = maximum(k) a[n, c] * b[c] / (a[n, c] * b[c] > 0 ? cast(k, f32) + 1 : 1)\n"
    "  }\n"
    "  algorithm wrong { y[n, c] = n == 77 ? 0.0 : a[n, c] * b[c] }\n"
    "  algorithm planted {\n"
    "    crash[n, c] = a[n, c] * b[c]\n"
    "    hang[n, c] = max(crash[n, c], crash[n, c] - 1)\n"
    "    dawdle[n, c] = max(hang[n, c], hang[n, c] - 2)\n"
    "    y[n, c] = dawdle[n, c]\n"
    "  }\n"
    "}\n";

static const char rules[] =
    "schedule mul on cpu, cuda, opencl { algorithm slow }\n"
    "schedule mul on cpu, cuda, opencl { algorithm wrong }\n"
    "schedule mul on cpu, cuda, opencl {\n  algorithm planted\n  crash.compute_root()\n}\n"
    "schedule mul on cpu, cuda, opencl {\n  algorithm planted\n  hang.compute_root()\n}\n"
    "schedule mul as dawdling on cpu, cuda, opencl {\n  algorithm planted\n  dawdle.compute_root()\n}\n"
    "schedule mul on cpu, cuda, opencl { algorithm fair }\n";

// The linker sends the library's calls through here. A launch's label has its stage's name.
// NOLINTBEGIN(bugprone-reserved-identifier)
static void misbehave(const hd_program *program) {
  for (int i = 0; hd_program_launch(program, i); i++) {
    const char *label = hd_program_launch(program, i)->label;
    if (strstr(label, "[crash]")) raise(SIGILL);
    while (strstr(label, "[hang]")) pause();
  }
}

__typeof__(hd_program_run) __real_hd_program_run, __wrap_hd_program_run;
hd_status __wrap_hd_program_run(hd_program *program, const hd_tensor *inputs, int input_count,
                                const hd_buffer *outputs, int output_count) {
  misbehave(program);
  return __real_hd_program_run(program, inputs, input_count, outputs, output_count);
}

__typeof__(hd_program_profile) __real_hd_program_profile, __wrap_hd_program_profile;
hd_status __wrap_hd_program_profile(hd_program *program, const hd_tensor *inputs, int input_count,
                                    const hd_buffer *outputs, int output_count, int runs, double *out_ms) {
  misbehave(program);
  return __real_hd_program_profile(program, inputs, input_count, outputs, output_count, runs, out_ms);
}

__typeof__(hd_compile_modules) __real_hd_compile_modules, __wrap_hd_compile_modules;
hd_modules __wrap_hd_compile_modules(hd_context *cx, hd_launches launches,
                                     const hd_compile_settings *settings) {
  HD_EACH (launch, launches)
    while (strstr((*launch)->label, "[dawdle]")) pause();
  return __real_hd_compile_modules(cx, launches, settings);
}
// NOLINTEND(bugprone-reserved-identifier)

// ---- Helpers ----

static const hd_tensor shape_alone = {HD_F32, {2, {ROWS, COLUMNS}}, NULL, 0};

// Skips the test if the device is absent.
static hd_model *load(const char *device, int schedule_count) {
  write_scaling_model("model.onnx", 1, NULL);
  write_file("own.op", ops, strlen(ops));
  write_file("own.sched", rules, strlen(rules));
  hd_model_options options = {sizeof options,
                              .device = device,
                              .op_paths = (const char *[]){"own.op"},
                              .op_path_count = 1,
                              .schedule_paths = (const char *[]){"own.sched", "tuned.sched"},
                              .schedule_path_count = schedule_count,
                              .cache_dir = "cache"};
  hd_model *model = NULL;
  hd_status status = hd_model_load("model.onnx", &options, &model);
  if (!status) status = hd_compiler_check(hd_model_device(model)->api);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    hd_model_destroy(model);
    skip();
  }
  expect_ok(status);
  return model;
}

static hd_tune_options usual_options(void) {
  static const char *const worker[] = {"/proc/self/exe", "worker", NULL};
  return (hd_tune_options){sizeof(hd_tune_options), .budget_seconds = 30, .output = "tuned.sched",
                           .worker = worker};
}

typedef struct {
  int crashes, hangs, slow, wrong;
} events;

static bool count_events(void *state, const hd_tune_progress *progress) {
  events *seen = state;
  if (!progress->event) return true;
  seen->crashes += strstr(progress->event, "it crashed (Illegal instruction)") != NULL;
  seen->hangs += strstr(progress->event, "it hung") != NULL;
  seen->slow += strstr(progress->event, "it was slow to compile") && strstr(progress->event, "own dawdling");
  seen->wrong += strstr(progress->event, "4 of 4096 values differ") != NULL;
  return true;
}

static void expect_right_and_fair(const char *device) {
  static float x[ROWS * COLUMNS], y[ROWS * COLUMNS];
  for (int i = 0; i < ROWS * COLUMNS; i++) x[i] = (float)(i % 11 - 5);
  hd_model *model = load(device, 2);
  hd_tensor input = {HD_F32, shape_alone.shape, x, sizeof x};
  hd_program *program;
  expect_ok(hd_model_compile(model, &input, 1, &program));
  assert_string_equal(hd_model_notes(model), "");
  assert_int_equal(hd_program_launch(program, 0)->operations / (ROWS * COLUMNS) / 32, 1);
  expect_ok(hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
  for (int i = 0; i < ROWS * COLUMNS; i++) assert_float_equal(y[i], x[i] * (float)(i % COLUMNS + 1), 1e-5);
  hd_model_destroy(model);
}

// ---- Tests ----

static void planted_candidates_lose(void **state) {
  const char *device = *state;
  hd_model *model = load(device, 1);
  events seen = {0};
  hd_tune_options options = usual_options();
  options.progress = count_events;
  options.progress_state = &seen;
  hd_tune_report *report;
  expect_ok(hd_model_tune(model, &shape_alone, 1, &options, &report));
  hd_model_destroy(model);
  assert_true(seen.crashes > 0 && seen.hangs > 0 && seen.slow > 0 && seen.wrong > 0);
  assert_int_equal(report->failed, seen.crashes + seen.hangs);
  assert_int_equal(report->wrong, seen.wrong);
  assert_true(report->is_confirmed && hd_tune_report_kernel(report, 0)->is_tuned);
  assert_null(hd_tune_report_kernel(report, 1));
  free(report);
  expect_right_and_fair(device);
}

static void bad_requests_are_refused(void **state) {
  (void)state;
  hd_model *model = load("cpu", 1);
  hd_tune_options options = usual_options();
  expect_error(hd_model_tune(model, &shape_alone, 1, NULL, NULL), "needs an output file");
  options.budget_seconds = NAN;
  expect_error(hd_model_tune(model, &shape_alone, 1, &options, NULL), "needs a budget");
  options = usual_options();
  options.shard = options.shard_count = 2;
  expect_error(hd_model_tune(model, &shape_alone, 1, &options, NULL), "no shard number 2");
  options = usual_options();
  options.worker = (const char *[]){"./absent", NULL};
  expect_error(hd_model_tune(model, &shape_alone, 1, &options, NULL), "cannot start the worker './absent'");
  options.worker = (const char *[]){"true", NULL};
  expect_error(hd_model_tune(model, &shape_alone, 1, &options, NULL), "a worker could not start");
  assert_int_equal(visit_files("tuned.sched*", NULL), 0);
  hd_model_destroy(model);
}

// The wait for a hung candidate is in proportion to the repeats, at the default's speed.
static void a_large_gain_does_not_multiply_the_repeats(void **state) {
  (void)state;
  hd_tuner t = {.network_ms = 1, .report.tuned_ms = 1};
  assert_int_equal(hd_timing_for(&t, 3, 500).repeats, 8);
  t.report.tuned_ms = 0.5;
  assert_int_equal(hd_timing_for(&t, 3, 500).repeats, 16);
  t.report.tuned_ms = 0.01;
  assert_int_equal(hd_timing_for(&t, 3, 500).repeats, 30);
}

CONTEXT_TEST(the_cost_model_finds_a_valley) {
  enum { SIZES = 16 };
  hd_axes axes = {0};
  hd_point points[SIZES][SIZES] = {0};
  hd_axis_number(cx, &axes, "a");
  hd_axis_number(cx, &axes, "b");
  hd_predictor *p = HD_NEW(cx, hd_predictor);
  p->axes = &axes;
  for (int a = 0; a < SIZES; a++) {
    for (int b = 0; b < SIZES; b++) {
      points[a][b].at[0] = hd_axis_coordinate(cx, &axes.items[0], hd_format(cx, "%d", a + 1));
      points[a][b].at[1] = hd_axis_coordinate(cx, &axes.items[1], hd_format(cx, "%d", b + 1));
      double cost = fabs(log((a + 1) / 6.0)) + fabs(log((b + 1) / 11.0));
      if (a % 3 == 0 && b % 3 == 0) p->observations[p->count++] = (hd_observation){&points[a][b], cost, 1e-3};
    }
  }
  hd_predictor_fit(p);
  double valley = hd_predictor_hope(p, &points[5][10]);
  assert_true(valley < hd_predictor_hope(p, &points[1][10]) &&
              valley < hd_predictor_hope(p, &points[14][10]));
  assert_true(valley < hd_predictor_hope(p, &points[5][2]) && valley < hd_predictor_hope(p, &points[5][14]));
}

static void a_cubin_tells_its_registers_and_stack(void **state) {
  (void)state;
  static const char source[] = "extern \"C\" __global__ void k(int *p) {\n"
                               "  int table[200];\n"
                               "  for (int i = 0; i < 200; i++) table[p[i]] = i;\n"
                               "  p[0] = table[p[1]];\n"
                               "}\n";
  void *code;
  size_t size;
  hd_status status = hd_nvrtc_compile(&(hd_target){HD_CUDA, "sm_80", .sm = 80}, source, &code, &size);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    skip();
  }
  expect_ok(status);
  hd_cubin_needs needs = hd_cubin_read(code, size);
  assert_in_range(needs.registers, 4, 255);
  assert_int_equal(needs.stack_bytes, 800);
  assert_int_equal(hd_cubin_read(code, 100).registers, 0);
  assert_int_equal(hd_cubin_read(source, sizeof source).registers, 0);
  free(code);
}

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1) {
    hd_status status = hd_tune_serve();
    hd_status_free(status);
    return status != NULL;
  }
  const struct CMUnitTest tests[] = {
      {"planted_candidates_lose on cpu", planted_candidates_lose, enter_scratch, leave_scratch, "cpu"},
      cmocka_unit_test_setup_teardown(bad_requests_are_refused, enter_scratch, leave_scratch),
      cmocka_unit_test(a_large_gain_does_not_multiply_the_repeats),
      cmocka_unit_test(the_cost_model_finds_a_valley),
      cmocka_unit_test(a_cubin_tells_its_registers_and_stack),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
