// Sessions on a stand-in for the CUDA driver. tests/python has their values on real devices.
#include "runtime/program.h"
#include "runtime/session.h"
#include "tests/fixtures/cuda_driver.h"
#include "tests/support/expect.h"

#include <dlfcn.h>
#include <string.h>

enum { MOST = 5000 };

static void *fake_cuda;
static bool checks_apart; // the plan tests x in a launch of its own

#define FAKE(name) (*(int *)dlsym(fake_cuda, "fake_" #name))

// present = concat(past, x), and y is its sum. A negative x is a fault.
static void run_on_fake(const char *name, void *const *arguments) {
  if (strcmp(name, "check") == 0) {
    if (*(const float *)arguments[0] < 0) *(int64_t *)arguments[1] = -1;
    return;
  }
  float x = *(const float *)arguments[0], *present = arguments[1], *y = arguments[2];
  int32_t length = *(const int32_t *)arguments[3];
  if (x < 0 && !checks_apart) *(int64_t *)arguments[4] = (int64_t)x;
  present[length] = x;
  *y = 0;
  for (int at = 0; at <= length; at++) *y += present[at];
}

static hd_plan_state cache = {.input = 1, .output = 1, .update = HD_STATE_APPENDS, .like = {{.input = -1}}};

static hd_plan_image create_image(const hd_target *target) {
  static const hd_plan_formula formulas[] = {
      {HD_FORMULA_SIZE, 0, 0, 0}, {HD_FORMULA_CONSTANT, 0, 0, 1}, {HD_FORMULA_ADD, 1, 2, 0}};
  static const hd_plan_tensor inputs[] = {{.name = "x", .shape = {1, {1}}},
                                          {"past", HD_F32, {1, {MOST}}, .formulas = {1}}};
  static const hd_plan_tensor outputs[] = {{.name = "y", .shape = {1, {1}}},
                                           {"present", HD_F32, {1, {MOST + 1}}, .formulas = {3}}};
  static const hd_plan_argument arguments[] = {{HD_REGION_INPUT, 0, 0},
                                               {HD_REGION_OUTPUT, 1, 0},
                                               {HD_REGION_OUTPUT, 0, 0},
                                               {HD_REGION_SIZES, 0, 0},
                                               {HD_REGION_FAULTS, 0, 0}};
  const hd_plan_argument checked[] = {arguments[0], arguments[4]};
  hd_plan_launch launches[] = {{.label = "y",
                                .entry = "append",
                                .threads = 1,
                                .tasks = 1,
                                .argument_count = 5 - checks_apart,
                                .arguments = arguments},
                               {.label = "x",
                                .entry = "check",
                                .module = 1,
                                .threads = 1,
                                .tasks = 1,
                                .argument_count = 2,
                                .arguments = checked}};
  hd_plan plan = {.target = *target,
                  .input_count = 2,
                  .output_count = 2,
                  .module_count = 2,
                  .launch_count = 1 + checks_apart,
                  .inputs = inputs,
                  .outputs = outputs,
                  .modules = (hd_plan_module[]){{"none", sizeof "none"}, {"none", sizeof "none"}},
                  .launches = launches,
                  .fault_count = 1,
                  .fault_messages = (const char *[]){"no x may be negative"},
                  .formula_count = 3,
                  .size_count = 1,
                  .formulas = formulas,
                  .sizes = &(hd_plan_size){.input = 1, .most = MOST},
                  .state_count = 1,
                  .states = &cache};
  hd_plan_image image;
  expect_ok(hd_plan_image_create(&plan, &image));
  return image;
}

typedef struct {
  _Alignas(HD_PLAN_ALIGNMENT) float x;
  _Alignas(HD_PLAN_ALIGNMENT) float y;
  hd_device *device;
  hd_program *program;
  hd_session *sessions[2];
  int searches;
} fixture;

static hd_status find_program(void *state, const hd_tensor *inputs, int count, hd_program **out_program) {
  fixture *f = state;
  (void)inputs, (void)count;
  f->searches++;
  *out_program = f->program;
  return NULL;
}

static fixture *set_up(void) {
  static fixture f;
  f = (fixture){0};
  expect_ok(hd_device_open(&(hd_device_request){.text = "cuda"}, &f.device));
  hd_plan_image image = create_image(&f.device->target);
  expect_ok(hd_program_load(f.device, &image, NULL, &f.program));
  hd_session_source source = {.name = "the plan",
                              .device = f.device,
                              .input_count = 2,
                              .output_count = 2,
                              .state_count = 1,
                              .inputs = hd_program_input(f.program, 0),
                              .outputs = hd_program_output(f.program, 0),
                              .states = &cache,
                              .find_program = find_program,
                              .model = &f};
  for (int at = 0; at < 2; at++) expect_ok(hd_session_create(&source, &f.sessions[at]));
  return &f;
}

static void tear_down(fixture *f) {
  hd_sessions_destroy(f->device);
  hd_program_destroy(f->program);
  hd_device_close(f->device);
  assert_int_equal(FAKE(live_objects), 0);
}

// A NULL stream is a run on host memory.
static hd_status step(fixture *f, int session, float x, void *stream) {
  f->x = x;
  hd_tensor input = {HD_F32, {1, {1}}, &f->x, sizeof f->x};
  hd_buffer output = {&f->y, sizeof f->y};
  return stream ? hd_session_enqueue(f->sessions[session], &input, 1, &output, 1, stream)
                : hd_session_run(f->sessions[session], &input, 1, &output, 1);
}

static void a_growing_cache_seldom_moves_and_never_crosses_the_bus(void **state) {
  (void)state;
  fixture *f = set_up();
  FAKE(updates) = FAKE(device_copies) = FAKE(bus_bytes) = 0;
  for (int length = 1; length <= MOST + 1; length++) {
    expect_ok(step(f, 0, 1, NULL));
    assert_true(f->y == (float)length);
  }
  assert_int_equal(f->searches, 1);
  assert_int_equal(FAKE(device_copies), 3);
  assert_int_equal(FAKE(updates), 4);
  assert_int_equal(FAKE(bus_bytes), (MOST + 1) * (sizeof f->x + HD_PLAN_ALIGNMENT));

  expect_error(step(f, 0, 1, NULL), "past");
  assert_int_equal(hd_session_length(f->sessions[0]), MOST + 1);
  expect_ok(hd_session_cut(f->sessions[0], HD_ALL_STATES, 10));
  expect_ok(step(f, 0, 5, NULL));
  assert_true(f->y == 15);
  tear_down(f);
}

static void a_queued_run_that_fails_is_undone_for_its_own_session(void **state) {
  (void)state;
  fixture *f = set_up();
  void *stream = &f->searches;
  expect_ok(step(f, 0, 1, stream));
  expect_ok(step(f, 0, -7, stream));
  expect_ok(step(f, 1, 100, stream));
  expect_error(step(f, 0, 2, stream), "which is undone: no x may be negative, but one is -7");
  assert_int_equal(hd_session_length(f->sessions[0]), 1);
  expect_ok(step(f, 0, 2, stream));
  assert_true(f->y == 3);

  expect_ok(step(f, 1, -1, stream));
  expect_ok(hd_program_wait(f->program));
  expect_error(hd_session_wait(f->sessions[1]), "which is undone");
  expect_ok(step(f, 1, 10, NULL));
  assert_true(f->y == 110);
  expect_ok(step(f, 1, -1, stream)); // and nobody asks
  tear_down(f);
}

static void a_run_is_queued_while_the_last_goes_on(void **state) {
  (void)state;
  checks_apart = true;
  fixture *f = set_up();
  void *stream = &f->searches;
  expect_ok(step(f, 0, 1, stream));
  FAKE(synchronisations) = 0;
  expect_ok(step(f, 0, 2, stream));
  expect_ok(step(f, 0, -7, stream));
  assert_int_equal(FAKE(synchronisations), 0);
  expect_error(step(f, 0, 4, stream), "which is undone");
  assert_int_equal(FAKE(synchronisations), 1);
  expect_ok(step(f, 0, 4, stream));
  assert_true(f->y == 7);
  tear_down(f);
  checks_apart = false;
}

static void a_capture_is_refused(void **state) {
  (void)state;
  fixture *f = set_up();
  hd_cu_stream stream = (hd_cu_stream)&f->searches;
  hd_cu_graph graph;
  expect_ok(step(f, 0, 1, NULL));
  hd_cuda.cuCtxPushCurrent_v2(NULL);
  assert_false(hd_cuda.cuStreamBeginCapture_v2(stream, 0));
  expect_error(step(f, 0, 1, stream), "cannot capture");
  assert_false(hd_cuda.cuStreamEndCapture(stream, &graph));
  hd_cuda.cuGraphDestroy(graph);
  hd_cuda.cuCtxPopCurrent_v2(&(hd_cu_context){0});
  assert_int_equal(hd_session_length(f->sessions[0]), 1);
  tear_down(f);
}

static void wrong_calls_are_refused(void **state) {
  (void)state;
  fixture *f = set_up();
  hd_session *session = f->sessions[0];
  expect_ok(step(f, 0, 1, NULL));
  expect_ok(step(f, 0, 2, NULL));
  hd_tensor input = {HD_F32, {1, {1}}, &f->x, sizeof f->x};
  expect_error(hd_session_run(NULL, &input, 1, NULL, 0), "NULL");
  expect_error(hd_session_run(session, &input, 2, NULL, 0), "takes 1 inputs");
  expect_error(hd_session_run(session, &input, 1, NULL, 1), "gives 1 outputs");
  expect_error(hd_session_run(session, &input, 1, &(hd_buffer){0}, 1), "has no buffer");
  expect_error(hd_session_read(session, 1, (hd_buffer){0}), "no number 1");
  expect_error(hd_session_read(session, 0, (hd_buffer){&f->y, sizeof f->y}), "8 bytes");
  expect_error(hd_session_write(session, 0, &(hd_tensor){HD_F32, {1, {2}}, &f->x, sizeof f->x}), "8 bytes");
  expect_error(hd_session_write(session, 0, &(hd_tensor){HD_F32, {1, {-2}}, &f->x, sizeof f->x}),
               "extent -2");
  expect_error(hd_session_cut(session, 0, 3), "has the length 2");
  expect_ok(step(f, 0, 4, NULL));
  assert_true(f->y == 7);
  tear_down(f);
}

int main(void) {
  // Once loaded, the stand-in is what the name libcuda.so.1 finds.
  fake_cuda = dlopen(HD_FAKE_CUDA, RTLD_NOW);
  if (!fake_cuda) return 1;
  *(fake_kernel_runner **)dlsym(fake_cuda, "fake_run_kernel") = run_on_fake;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_growing_cache_seldom_moves_and_never_crosses_the_bus),
      cmocka_unit_test(a_queued_run_that_fails_is_undone_for_its_own_session),
      cmocka_unit_test(a_run_is_queued_while_the_last_goes_on),
      cmocka_unit_test(a_capture_is_refused),
      cmocka_unit_test(wrong_calls_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
