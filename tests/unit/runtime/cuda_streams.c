// Running on the caller's device memory and streams, on a real GPU. executor.c has the same on a stand-in.
#include "heddle/heddle.h"
#include "runtime/cuda_api.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"

enum { PIXELS = 28 * 28, CLASSES = 10, RUNS = 6, SLOT_BYTES = 4096 };

typedef struct {
  hd_model *model;
  hd_program *program;
  int ordinal;
  hd_cu_stream streams[2];
  hd_cu_pointer memory; // a slot for each run's input, then one for each run's output
  float x[RUNS][PIXELS], expected[RUNS][CLASSES];
} fixture;

static hd_tensor picture(const void *data) {
  return (hd_tensor){HD_F32, {4, {1, 1, 28, 28}}, data, PIXELS * sizeof(float)};
}

// Every third is aligned to its elements alone.
static hd_cu_pointer slot(const fixture *f, int index) {
  return f->memory + (hd_cu_pointer)index * SLOT_BYTES + (index % 3 == 2 ? sizeof(float) : 0);
}

static void set_up(fixture *f, const char *model, hd_precision precision) {
  hd_model_options options = {.struct_size = sizeof options,
                              .device = "cuda:0",
                              .no_cache = true,
                              .precision = precision,
                              .allow_random_weights = true};
  hd_status status = hd_model_load(model, &options, &f->model);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    skip();
  }
  expect_ok(status);
  hd_cu_context context;
  expect_ok(HD_CUDA(cuDeviceGet, &f->ordinal, 0));
  expect_ok(HD_CUDA(cuDevicePrimaryCtxRetain, &context, f->ordinal));
  expect_ok(HD_CUDA(cuCtxPushCurrent_v2, context));
  for (int at = 0; at < 2; at++)
    expect_ok(HD_CUDA(cuStreamCreate, &f->streams[at], HD_CU_STREAM_NON_BLOCKING));
  expect_ok(HD_CUDA(cuMemAlloc_v2, &f->memory, (size_t)2 * RUNS * SLOT_BYTES));
  uint64_t seed = 1;
  for (int run = 0; run < RUNS; run++) {
    for (int at = 0; at < PIXELS; at++) f->x[run][at] = (float)random_between(&seed, 0, 255) / 255;
    hd_tensor input = picture(f->x[run]);
    expect_ok(hd_model_compile(f->model, &input, 1, &f->program));
    expect_ok(
        hd_program_run(f->program, &input, 1, &(hd_buffer){f->expected[run], sizeof f->expected[run]}, 1));
  }
}

static void tear_down(fixture *f) {
  hd_cu_context popped;
  hd_model_destroy(f->model);
  for (int at = 0; at < 2; at++) expect_ok(HD_CUDA(cuStreamDestroy_v2, f->streams[at]));
  expect_ok(HD_CUDA(cuMemFree_v2, f->memory));
  expect_ok(HD_CUDA(cuCtxPopCurrent_v2, &popped));
}

static void check_queued_runs(const char *model, hd_precision precision) {
  static fixture f;
  set_up(&f, model, precision);
  float y[CLASSES];
  for (int run = 0; run < RUNS; run++)
    expect_ok(HD_CUDA(cuMemcpyHtoDAsync_v2, slot(&f, run), f.x[run], sizeof f.x[run], f.streams[run % 2]));
  for (int run = 0; run < RUNS; run++) {
    hd_tensor input = picture((void *)slot(&f, run));
    hd_buffer output = {(void *)slot(&f, RUNS + run), sizeof y};
    expect_ok(hd_program_enqueue(f.program, &input, 1, &output, 1, f.streams[run % 2]));
  }
  for (int run = 0; run < RUNS; run++) {
    expect_ok(HD_CUDA(cuMemcpyDtoHAsync_v2, y, slot(&f, RUNS + run), sizeof y, f.streams[run % 2]));
    expect_ok(HD_CUDA(cuStreamSynchronize, f.streams[run % 2]));
    assert_memory_equal(y, f.expected[run], sizeof y);
  }

  hd_tensor on_host = picture(f.x[0]);
  hd_buffer output = {y, sizeof y};
  expect_error(hd_program_enqueue(f.program, &on_host, 1, &output, 1, NULL), "not memory that the device");
  expect_ok(hd_program_run(f.program, &on_host, 1, &output, 1));
  assert_memory_equal(y, f.expected[0], sizeof y);
  tear_down(&f);
}

static void queued_runs_keep_their_own_buffers(void **state) {
  (void)state;
  check_queued_runs(HD_SOURCE_DIR "/examples/lenet/lenet.onnx", HD_PRECISION_F32);
}

// On Hopper, the first product reads the caller's buffer through a map.
static void so_do_those_that_the_copy_engine_reads(void **state) {
  (void)state;
  static const char model[] =
      "version 1\nx: f32[1, 1, 28, 28] = input\n"
      "rows = relu(dense(x, weights[in: 28, out: 32]))\n"
      "output \"y\" = dense(flatten(rows, order = \"channels_first\"), weights[in: 896, out: 10])\n";
  write_file("rows.net", model, sizeof model - 1);
  check_queued_runs("rows.net", HD_PRECISION_TF32);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(queued_runs_keep_their_own_buffers),
      cmocka_unit_test_setup_teardown(so_do_those_that_the_copy_engine_reads, enter_scratch, leave_scratch)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
