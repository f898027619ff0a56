// Views of a plan for a range of sizes, on the CPU, on OpenCL, and on a stand-in for the CUDA driver.
#include "runtime/program.h"
#include "tests/fixtures/cuda_driver.h"
#include "tests/support/expect.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 64, ROW = 8, COUNT = MOST * ROW, FORBIDDEN = 13 };

static const char opencl_source[] =
    "kernel void add_size(global char *a, ulong a_at, global char *n, ulong n_at, global char *c, ulong "
    "c_at) {\n"
    "  size_t at = get_global_id(0);\n"
    "  ((global float *)(c + c_at))[at] = ((global float *)(a + a_at))[at] + *(global int *)(n + n_at);\n"
    "}\n";
static _Alignas(16) char object[1 << 16];
static size_t object_size;
static void *fake_cuda;

#define FAKE(name) (*(int *)dlsym(fake_cuda, "fake_" #name))

static void run_on_fake(const char *name, void *const *arguments) {
  (void)name;
  int32_t size = *(const int32_t *)arguments[1];
  assert_int_equal((uintptr_t)arguments[3], size);
  for (int at = 0; at < size * ROW; at++)
    ((float *)arguments[2])[at] = ((float *)arguments[0])[at] + (float)size;
}

enum { MANY_LAUNCHES = 20 };

// y = x + n, where x has n rows, and the input `half` has n / 2 elements. n may not be FORBIDDEN.
typedef struct {
  _Alignas(HD_PLAN_ALIGNMENT) float x[COUNT], y[COUNT], half[MOST];
  hd_device *device;
  hd_program *program;
  hd_tensor inputs[2];
  hd_buffer output;
} fixture;

static hd_plan_image create_image(const hd_target *target, uint32_t copies) {
  static const hd_plan_formula formulas[] = {
      {HD_FORMULA_SIZE, 0, 0, 0},  {HD_FORMULA_CONSTANT, 0, 0, 2},
      {HD_FORMULA_DIV, 1, 2, 0},   {HD_FORMULA_CONSTANT, 0, 0, FORBIDDEN},
      {HD_FORMULA_EQUAL, 1, 4, 0}, {HD_FORMULA_CONSTANT, 0, 0, 1},
      {HD_FORMULA_LESS, 5, 6, 0},  {HD_FORMULA_CONSTANT, 0, 0, 16},
      {HD_FORMULA_MUL, 1, 8, 0},   {HD_FORMULA_CONSTANT, 0, 0, ROW},
      {HD_FORMULA_MUL, 1, 10, 0}};
  static const hd_plan_tensor ports[] = {{"x", HD_F32, {2, {MOST, ROW}}, {1}},
                                         {"half", HD_F32, {1, {MOST / 2}}, {3}},
                                         {"y", HD_F32, {2, {MOST, ROW}}, {1}}};
  static const hd_plan_argument arguments[] = {{HD_REGION_INPUT, 0, 0},
                                               {HD_REGION_SIZES, 0, 0},
                                               {HD_REGION_OUTPUT, 0, 0},
                                               {HD_REGION_SIZES, HD_SIZE_BY_VALUE, 0}};
  static const hd_plan_map map = {.rank = 2,
                                  .extents = {4, MOST},
                                  .strides = {4, UINT64_C(16) * MOST},
                                  .element_bytes = 4,
                                  .box = {4, 8},
                                  .steps = {1, 1},
                                  .live_extents = {0, 1},
                                  .live_strides = {0, 9}};
  hd_plan_module module = {opencl_source, sizeof opencl_source};
  if (target->api == HD_CPU) module = (hd_plan_module){object, object_size};
  hd_plan_launch launch = {.label = "y",
                           .entry = "add_size",
                           .threads = ROW,
                           .tasks = MOST,
                           .live_tasks = 1,
                           .live_operations = 11,
                           .operations = COUNT,
                           .argument_count = target->api == HD_CUDA ? 4 : 3,
                           .arguments = arguments,
                           .map_count = target->api == HD_CUDA,
                           .maps = &map};
  hd_plan_launch launches[MANY_LAUNCHES];
  for (uint32_t at = 0; at < copies; at++) launches[at] = launch;
  hd_plan plan = {*target,
                  2,
                  1,
                  1,
                  copies,
                  ports,
                  ports + 2,
                  &module,
                  launches,
                  .formula_count = sizeof formulas / sizeof *formulas,
                  .size_count = 1,
                  .condition_count = 1,
                  .formulas = formulas,
                  .sizes = &(hd_plan_size){0, 0, 0, MOST},
                  .conditions = &(hd_plan_condition){7, "that size is forbidden"}};
  hd_plan_image image;
  expect_ok(hd_plan_image_create(&plan, &image));
  return image;
}

static fixture *set_up_with(void **state, uint32_t launches) {
  static fixture f;
  f = (fixture){.output = {f.y, sizeof f.y}};
  hd_status status = hd_device_open(&(hd_device_request){.text = *state, .threads = 2}, &f.device);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    skip();
  }
  expect_ok(status);
  hd_plan_image image = create_image(&f.device->target, launches);
  expect_ok(hd_program_load(f.device, &image, NULL, &f.program));
  for (int at = 0; at < COUNT; at++) f.x[at] = (float)at;
  return &f;
}

static fixture *set_up(void **state) {
  return set_up_with(state, 1);
}

static void tear_down(fixture *f) {
  hd_program_destroy(f->program);
  hd_device_close(f->device);
  assert_int_equal(FAKE(live_objects), 0);
}

static hd_tensor *inputs_of(fixture *f, int rows) {
  f->inputs[0] = (hd_tensor){HD_F32, {2, {rows, ROW}}, f->x, sizeof f->x};
  f->inputs[1] = (hd_tensor){HD_F32, {1, {rows / 2}}, f->half, sizeof f->half};
  return f->inputs;
}

static hd_program *view_of(fixture *f, int rows) {
  hd_program *view;
  expect_ok(hd_program_view(f->program, inputs_of(f, rows), &view));
  return view;
}

// Also that nothing past the live size was written. It clears the output for the next run.
static void expect_rows(fixture *f, int rows) {
  for (int at = 0; at < COUNT; f->y[at++] = 0)
    assert_true(f->y[at] == (float)(at < rows * ROW ? at + rows : 0));
}

static void expect_run(fixture *f, hd_program *view, int rows) {
  expect_ok(hd_program_run(view, inputs_of(f, rows), 2, &f->output, 1));
  expect_rows(f, rows);
}

static void views_run_at_their_own_sizes(void **state) {
  fixture *f = set_up(state);
  const int rows[] = {5, MOST, 0, 1};
  hd_program *views[4];
  for (int at = 0; at < 4; at++) views[at] = view_of(f, rows[at]);
  hd_program_destroy(f->program); // the views keep it
  f->program = NULL;
  for (int at = 0; at < 8; at++) expect_run(f, views[at % 4], rows[at % 4]);
  assert_int_equal(hd_program_output(views[0], 0)->size, 5 * ROW * sizeof(float));
  assert_int_equal(hd_program_launch(views[0], 0)->operations, 5 * ROW);
  expect_error(hd_program_run(views[0], inputs_of(f, 6), 2, &f->output, 1), "was compiled for f32[5, 8]");
  for (int at = 0; at < 4; at++) {
    double ms;
    expect_ok(hd_program_profile(views[at], inputs_of(f, rows[at]), 2, &f->output, 1, 1, &ms));
    expect_rows(f, rows[at]);
    expect_ok(hd_program_time(views[at], f->inputs, 2, &f->output, 1, 1, &ms));
    expect_rows(f, rows[at]);
    hd_program_destroy(views[at]);
  }
  tear_down(f);
}

static void what_a_view_tells_outlasts_the_others(void **state) {
  fixture *f = set_up(state);
  hd_program *five = view_of(f, 5), *nine = view_of(f, 9);
  const hd_tensor_info *input = hd_program_input(five, 0);
  expect_run(f, nine, 9);
  const hd_tensor_info *output = hd_program_output(five, 0);
  const hd_launch_info *launch = hd_program_launch(five, 0);
  assert_int_equal(hd_program_output(nine, 0)->shape.dims[0], 9);
  assert_int_equal(hd_program_launch(nine, 0)->operations, 9 * ROW);
  assert_true(hd_program_accepts(nine, inputs_of(f, 9)) && !hd_program_accepts(five, f->inputs));
  assert_true(input->shape.dims[0] == 5 && output->shape.dims[0] == 5);
  assert_int_equal(launch->operations, 5 * ROW);
  hd_program_destroy(five);
  hd_program_destroy(nine);
  tear_down(f);
}

static void a_run_with_no_buffers_leaves_its_outputs_in_the_program(void **state) {
  fixture *f = set_up(state);
  hd_program *view = view_of(f, 5);
  expect_ok(hd_program_run(view, inputs_of(f, 5), 2, &(hd_buffer){0}, 1));
  const hd_tensor *result = hd_program_result(view, 0);
  assert_true(result->shape.dims[0] == 5 && result->size == 5 * ROW * sizeof(float));
  memcpy(f->output.data, result->data, result->size);
  expect_rows(f, 5);
  expect_run(f, view, 5);
  assert_null(hd_program_result(view, 0));
  hd_program_destroy(view);
  tear_down(f);
}

static void sizes_that_do_not_fit_are_refused(void **state) {
  fixture *f = set_up(state);
  hd_program *view = view_of(f, 4);
  expect_error(hd_view_reshape(view, inputs_of(f, MOST + 1)),
               "axis 0 of input 'x' is 65, but was compiled for the range 0..64");
  expect_error(hd_view_reshape(view, inputs_of(f, FORBIDDEN)), "that size is forbidden");
  inputs_of(f, 7)[1].shape.dims[0] = 4;
  expect_error(hd_view_reshape(view, f->inputs),
               "axis 0 of input 'half' is 4, but the other sizes make it 3");
  inputs_of(f, 7)[0].shape.dims[1] = 4;
  expect_error(hd_view_reshape(view, f->inputs), "axis 1 of input 'x' is 4, but was compiled for 8 alone");
  inputs_of(f, 7)[0].type = HD_I32;
  assert_false(hd_program_can_view(view, f->inputs));
  expect_run(f, view, 4);
  expect_ok(hd_view_reshape(view, inputs_of(f, 7)));
  expect_run(f, view, 7);
  hd_program_destroy(view);
  tear_down(f);
}

static void a_port_may_lie_in_device_memory(void **state) {
  fixture *f = set_up(state);
  const hd_driver *driver = f->device->driver;
  hd_program *view = view_of(f, 3);
  hd_buffer_place places[3] = {0};
  void *memory;
  expect_ok(driver->allocate(f->device, 2 * sizeof f->y, false, &memory));
  places[2] = (hd_buffer_place){memory, HD_PLAN_ALIGNMENT, NULL};
  expect_ok(hd_program_run_ports(view, &(hd_ports){f->inputs, &(hd_buffer){0}, .places = places}));
  places[0] = places[2];
  places[2].memory = NULL;
  f->inputs[0].data = NULL;
  expect_ok(hd_program_run_ports(view, &(hd_ports){f->inputs, &f->output, .places = places}));
  assert_true(f->y[0] == 6 && f->y[3 * ROW - 1] == 3 * ROW + 5);
  driver->release(f->device, memory, 2 * sizeof f->y);
  expect_run(f, view, 3);
  hd_program_destroy(view);
  tear_down(f);
}

static void only_what_is_live_or_has_changed_is_sent(void **state) {
  fixture *f = set_up(state);
  hd_program *view = view_of(f, 8);
  FAKE(word_fills) = FAKE(updates) = FAKE(bus_bytes) = 0;
  for (int turn = 0; turn < 3; turn++) expect_run(f, view, 8);
  assert_true(FAKE(word_fills) == 1 && FAKE(updates) == 1 && FAKE(last_extent) == 8);
  assert_int_equal(FAKE(last_stride), 16 * 8);
  assert_int_equal(FAKE(bus_bytes), 3 * sizeof(float) * (2 * 8 * ROW + 4));
  hd_program_destroy(view);
  tear_down(f);
}

static void a_large_graph_takes_only_sizes_that_come_again(void **state) {
  fixture *f = set_up_with(state, MANY_LAUNCHES);
  hd_program *views[] = {view_of(f, 8), view_of(f, 20)};
  FAKE(updates) = FAKE(programmatic_edges) = 0;
  for (int turn = 0; turn < 4; turn++) expect_run(f, views[turn % 2], turn % 2 ? 20 : 8);
  assert_int_equal(FAKE(updates), 0);
  assert_int_equal(FAKE(programmatic_edges), 4 * (MANY_LAUNCHES - 1));
  for (int turn = 0; turn < 3; turn++) expect_run(f, views[1], 20);
  assert_int_equal(FAKE(updates), MANY_LAUNCHES);
  for (int at = 0; at < 2; at++) hd_program_destroy(views[at]);
  tear_down(f);
}

static void captures_keep_their_sizes(void **state) {
  fixture *f = set_up_with(state, MANY_LAUNCHES);
  const int rows[] = {3, 20};
  hd_program *views[] = {view_of(f, 3), view_of(f, 20), view_of(f, 9)};
  hd_cu_stream stream = (hd_cu_stream)f;
  hd_cu_replay replays[2];
  hd_cuda.cuCtxPushCurrent_v2(NULL);
  expect_run(f, views[0], 3);
  for (int at = 0; at < 2; at++) {
    hd_cu_graph graph;
    assert_false(hd_cuda.cuStreamBeginCapture_v2(stream, 0));
    expect_ok(hd_program_enqueue(views[at], inputs_of(f, rows[at]), 2, &f->output, 1, stream));
    assert_false(hd_cuda.cuStreamEndCapture(stream, &graph));
    expect_ok(hd_cuda_instantiate(graph, &replays[at]));
    hd_cuda.cuGraphDestroy(graph);
  }
  for (int turn = 0; turn < 4; turn++) {
    assert_false(hd_cuda.cuGraphLaunch(replays[turn % 2], stream));
    expect_rows(f, rows[turn % 2]);
    expect_run(f, views[2], 9);
  }
  assert_ptr_equal(hd_least_recently_used(views, 3), views[2]);
  for (int at = 0; at < 2; at++) hd_cuda.cuGraphExecDestroy(replays[at]);
  for (int at = 0; at < 3; at++) hd_program_destroy(views[at]);
  hd_cuda.cuCtxPopCurrent_v2(&(hd_cu_context){0});
  tear_down(f);
}

#define ON(device, test)                                                                                     \
  { #test " on " device, test, NULL, NULL, device }
#define ON_ALL(test) ON("cpu", test), ON("cuda", test), ON("opencl", test)

int main(void) {
  // Once loaded, the stand-in is what the name libcuda.so.1 finds.
  fake_cuda = dlopen(HD_FAKE_CUDA, RTLD_NOW);
  FILE *file = fopen(HD_CPU_KERNELS, "rb");
  if (!fake_cuda || !file) return 1;
  object_size = fread(object, 1, sizeof object, file);
  fclose(file);
  *(fake_kernel_runner **)dlsym(fake_cuda, "fake_run_kernel") = run_on_fake;
  const struct CMUnitTest tests[] = {
      ON_ALL(views_run_at_their_own_sizes),
      ON_ALL(a_port_may_lie_in_device_memory),
      ON_ALL(what_a_view_tells_outlasts_the_others),
      ON_ALL(a_port_may_lie_in_device_memory),
      ON_ALL(a_run_with_no_buffers_leaves_its_outputs_in_the_program),
      ON_ALL(a_port_may_lie_in_device_memory),
      ON("cpu", sizes_that_do_not_fit_are_refused),
      ON("cuda", only_what_is_live_or_has_changed_is_sent),
      ON("cuda", a_large_graph_takes_only_sizes_that_come_again),
      ON("cuda", captures_keep_their_sizes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
