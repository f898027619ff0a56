// Batches and streams on the cpu and an OpenCL device at once, and what happens when one of them fails.
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "heddle/stream.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

enum { SAMPLES = 4, WIDTH = 4, ITEMS = 60 };

static _Atomic int runs_left[HD_OPENCL + 1]; // before each API's device fails

// NOLINTBEGIN(bugprone-reserved-identifier)
hd_status __real_hd_program_run(hd_program *program, const hd_tensor *inputs, int input_count,
                                const hd_buffer *outputs, int output_count);

hd_status __wrap_hd_program_run(hd_program *program, const hd_tensor *inputs, int input_count,
                                const hd_buffer *outputs, int output_count) {
  if (runs_left[hd_program_get_info(program)->device->api]-- > 0)
    return __real_hd_program_run(program, inputs, input_count, outputs, output_count);
  memset(outputs->data, 0xFF, outputs->size);
  return hd_status_make(HD_DEVICE_FAILURE, "it fell off the bus");
}
// NOLINTEND(bugprone-reserved-identifier)

static hd_model *load(const char *devices) {
  hd_model *model;
  runs_left[HD_CPU] = runs_left[HD_OPENCL] = INT32_MAX;
  write_scaling_model("m.onnx", 1, NULL);
  hd_status status = hd_model_load(
      "m.onnx", &(hd_model_options){sizeof(hd_model_options), devices, .cache_dir = "cache"}, &model);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    skip();
  }
  expect_ok(status);
  return model;
}

static hd_tensor rows(float *data, int count, int first) {
  for (int at = 0; at < count * WIDTH; at++) data[at] = (float)(first + at);
  return (hd_tensor){HD_F32, {2, {count, WIDTH}}, data, (size_t)count * WIDTH * sizeof(float)};
}

static void expect_rows(const float *y, int count, int first) {
  for (int at = 0; at < count * WIDTH; at++) assert_int_equal(y[at], (first + at) * (at % WIDTH + 1));
}

static int failures_told(const hd_model *model) {
  return strstr(hd_model_notes(model), "failed, so the others do its work: it fell off the bus\n") != NULL;
}

// Returns how many failures it was told of.
static int run_batch(hd_model *model, int first) {
  float x[SAMPLES * WIDTH], y[SAMPLES * WIDTH];
  hd_tensor input = rows(x, SAMPLES, first);
  hd_program *program;
  expect_ok(hd_model_compile(model, &input, 1, &program));
  int told = failures_told(model);
  assert_int_equal(hd_program_output(program, 0)->size, sizeof y);
  expect_ok(__real_hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
  expect_rows(y, SAMPLES, first);
  return told + failures_told(model);
}

// Likewise. The items have two shapes.
static int run_stream(hd_model *model) {
  hd_stream *stream;
  expect_ok(hd_stream_create(model, 7, &stream));
  int told = 0;
  for (int pushed = 0, pulled = 0; pulled < ITEMS;) {
    float x[SAMPLES * WIDTH];
    hd_tensor input = rows(x, pushed % 3 ? 1 : SAMPLES, pushed);
    const hd_tensor *outputs;
    if (pushed < ITEMS && !hd_stream_is_full(stream)) {
      expect_ok(hd_stream_push(stream, &input, 1));
      pushed++;
      continue;
    }
    expect_ok(hd_stream_pull(stream, &outputs));
    assert_int_equal(outputs->shape.dims[0], pulled % 3 ? 1 : SAMPLES);
    expect_rows(outputs->data, (int)outputs->shape.dims[0], pulled++);
    told += failures_told(model);
  }
  hd_stream_destroy(stream);
  return told;
}

static void shares_decide_who_does_what(void **state) {
  (void)state;
  hd_model *model = load("opencl=1, cpu=3");
  assert_int_equal(hd_model_device_count(model), 2);
  assert_string_equal(hd_model_device_at(model, 1)->id, "cpu");
  assert_int_equal(run_batch(model, 0), 0);
  assert_true(hd_model_device_work(model, 0) == 1 && hd_model_device_work(model, 1) == 3);
  assert_int_equal(run_stream(model), 0);
  assert_int_equal(hd_model_device_work(model, 0), 1 + ITEMS / 4);
  hd_model_destroy(model);
}

static void measured_devices_do_each_piece_of_work_once(void **state) {
  (void)state;
  hd_model *model = load("cpu,opencl");
  assert_int_equal(run_batch(model, 0) + run_stream(model) + run_batch(model, 5), 0);
  assert_int_equal(hd_model_device_work(model, 0) + hd_model_device_work(model, 1), 2 * SAMPLES + ITEMS);
  hd_model_destroy(model);
}

static void a_batch_outlives_a_device(void **state) {
  (void)state;
  hd_model *model = load("opencl=1,cpu=3");
  runs_left[HD_OPENCL] = 1;
  for (int run = 0; run < 4; run++) assert_int_equal(run_batch(model, run), run == 1);
  assert_int_equal(hd_model_device_work(model, 0), 1);

  float x[SAMPLES * WIDTH], y[SAMPLES * WIDTH];
  hd_tensor input = rows(x, SAMPLES, 0);
  hd_program *program;
  runs_left[HD_CPU] = 0;
  expect_ok(hd_model_compile(model, &input, 1, &program));
  expect_error(__real_hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1), "fell off the bus");
  hd_model_destroy(model);
}

static void a_device_may_fail_while_it_is_measured(void **state) {
  (void)state;
  hd_model *model = load("cpu,opencl");
  runs_left[HD_CPU] = 1;
  assert_int_equal(run_batch(model, 0), 1);
  assert_int_equal(hd_model_device_work(model, 1), SAMPLES);
  hd_model_destroy(model);
}

static void a_stream_outlives_a_device(void **state) {
  (void)state;
  for (hd_api api = HD_CPU; api <= HD_OPENCL; api += HD_OPENCL) {
    hd_model *model = load("opencl=1,cpu=1");
    runs_left[api] = 5;
    assert_int_equal(run_stream(model), 1);
    assert_int_equal(hd_model_device_work(model, api == HD_CPU), 5);
    hd_model_destroy(model);
  }
}

static void a_bad_item_or_call_leaves_the_stream_going(void **state) {
  (void)state;
  hd_model *model = load("cpu");
  hd_stream *stream, *second;
  const hd_tensor *outputs;
  float x[WIDTH];
  hd_tensor good = rows(x, 1, 3), bad = {HD_F32, {2, {2, 2}}, x, sizeof x};
  expect_ok(hd_stream_create(model, 2, &stream));
  expect_error(hd_stream_create(model, 2, &second), "has a stream already");
  expect_error(hd_stream_pull(stream, &outputs), "empty");
  expect_error(hd_stream_push(stream, &(hd_tensor){.shape = good.shape}, 1), "has no buffer");
  expect_ok(hd_stream_push(stream, &bad, 1));
  expect_ok(hd_stream_push(stream, &good, 1));
  expect_error(hd_stream_push(stream, &good, 1), "full");
  expect_error(hd_stream_pull(stream, &outputs), "[2, 2]");
  expect_ok(hd_stream_pull(stream, &outputs));
  expect_rows(outputs->data, 1, 3);
  expect_ok(hd_stream_push(stream, &bad, 1));
  hd_stream_destroy(stream);
  hd_model_destroy(model);
}

// A stream loads the model again, for each of its lanes.
static void a_stream_runs_what_was_loaded(void **state) {
  (void)state;
  static const char own[] = "op own(x) = x\n", other[] = "op mul(a, b) = a\n";
  write_file("own.op", own, strlen(own));
  hd_model_destroy(load("cpu"));
  hd_model_options options = {sizeof options, .device = "cpu", .cache_dir = "cache",
                              .op_paths = (const char *[]){"own.op"}, .op_path_count = 1};
  hd_model *moved, *edited;
  expect_ok(hd_model_load("m.onnx", &options, &moved));
  expect_ok(hd_model_load("m.onnx", &options, &edited));
  assert_true(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
  run_stream(moved);
  assert_true(chdir("..") == 0);

  write_file("own.op", other, strlen(other));
  float x[WIDTH];
  hd_tensor input = rows(x, 1, 3);
  hd_stream *stream;
  const hd_tensor *outputs;
  expect_ok(hd_stream_create(edited, 1, &stream));
  expect_ok(hd_stream_push(stream, &input, 1));
  expect_error(hd_stream_pull(stream, &outputs), "changed since the model was loaded");
  hd_stream_destroy(stream);
  hd_model_destroy(moved);
  hd_model_destroy(edited);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
  setenv("HEDDLE_OPENCL_AS_GPU", "1", 1); // so that it has two lanes
  const struct CMUnitTest tests[] = {
      IN_SCRATCH(shares_decide_who_does_what),   IN_SCRATCH(measured_devices_do_each_piece_of_work_once),
      IN_SCRATCH(a_batch_outlives_a_device),     IN_SCRATCH(a_device_may_fail_while_it_is_measured),
      IN_SCRATCH(a_stream_outlives_a_device),    IN_SCRATCH(a_bad_item_or_call_leaves_the_stream_going),
      IN_SCRATCH(a_stream_runs_what_was_loaded),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
