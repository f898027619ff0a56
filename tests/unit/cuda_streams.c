// Running on the caller's device memory and streams, on a real GPU. executor.c has the same on a stand-in.
#include "heddle/heddle.h"
#include "runtime/cuda_api.h"
#include "tests/support/expect.h"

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

static void set_up(fixture *f) {
  hd_model_options options = {.struct_size = sizeof options, .device = "cuda:0", .no_cache = true};
  hd_status status = hd_model_load(HD_SOURCE_DIR "/examples/lenet/lenet.onnx", &options, &f->model);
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
  expect_ok(HD_CUDA(cuDevicePrimaryCtxRelease_v2, f->ordinal));
}

static void queued_runs_keep_their_own_buffers(void **state) {
  (void)state;
  static fixture f;
  set_up(&f);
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

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(queued_runs_keep_their_own_buffers)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
