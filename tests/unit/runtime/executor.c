// Loading and running plans written out here, on the CPU, on OpenCL, and on a stand-in for the CUDA driver.
#include "runtime/cuda_api.h"
#include "runtime/object.h"
#include "runtime/opencl_api.h"
#include "runtime/program.h"
#include "tests/support/expect.h"

#include <dlfcn.h>
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 192, THREADS = 8, BYTES = COUNT * sizeof(float) };

static const char opencl_source[] =
    "kernel void add(global char *a, ulong a_at, global char *b, ulong b_at, global char *c, ulong c_at) {\n"
    "  size_t at = get_global_id(0);\n"
    "  ((global float *)(c + c_at))[at] = ((global float *)(a + a_at))[at] + ((global float *)(b + "
    "b_at))[at];\n"
    "}\n";
static _Alignas(16) char object[1 << 16];
static size_t object_size;
static void *fake_cuda;

// y = (x + w) + x, through the arena, where w[i] = i. There is also an input and an output with no elements.
typedef struct {
  _Alignas(HD_PLAN_ALIGNMENT) float x[COUNT], y[COUNT];
  hd_device *device;
  hd_plan plan;
  hd_plan_module module;
  hd_plan_launch launches[2];
  hd_tensor inputs[2];
  hd_buffer outputs[2];
  hd_program *program;
} fixture;

static fixture *set_up(void **state) {
  static const hd_plan_tensor inputs[] = {{"x", HD_F32, {1, {COUNT}}, {0}},
                                          {"none", HD_I64, {2, {3, 0}}, {0}}};
  static const hd_plan_tensor outputs[] = {{"empty", HD_U8, {1, {0}}, {0}}, {"y", HD_F32, {1, {COUNT}}, {0}}};
  static const hd_plan_argument arguments[2][3] = {
      {{HD_REGION_INPUT, 0, 0}, {HD_REGION_WEIGHTS, 0, 256}, {HD_REGION_ARENA, 0, 512}},
      {{HD_REGION_ARENA, 0, 512}, {HD_REGION_INPUT, 0, 0}, {HD_REGION_OUTPUT, 1, 0}}};
  static const hd_plan_buffer weights = {.size = 256 + BYTES};
  static const uint32_t first_twice[] = {0, 0};
  static fixture f;
  f = (fixture){0};
  hd_status status = hd_device_open(&(hd_device_request){.text = *state, .threads = 3}, &f.device);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    skip();
  }
  expect_ok(status);
  bool is_cpu = f.device->info.api == HD_CPU;
  f.module =
      is_cpu ? (hd_plan_module){object, object_size} : (hd_plan_module){opencl_source, sizeof opencl_source};
  for (int at = 0; at < 2; at++)
    f.launches[at] = (hd_plan_launch){.label = at ? "second" : "first",
                                      .entry = "add",
                                      .threads = THREADS,
                                      .shared_bytes = 100 << 10,
                                      .tasks = is_cpu ? COUNT : COUNT / THREADS,
                                      .operations = COUNT,
                                      .argument_count = 3,
                                      .arguments = arguments[at],
                                      .dependency_count = 2 * (uint32_t)at,
                                      .dependencies = first_twice};
  f.plan = (hd_plan){
      f.device->target,   2, 2, 1, 2, inputs, outputs, &f.module, f.launches, 512 + BYTES, .buffer_count = 1,
      .buffers = &weights};
  f.inputs[0] = (hd_tensor){HD_F32, inputs[0].shape, f.x, BYTES};
  f.inputs[1] = (hd_tensor){HD_I64, inputs[1].shape, NULL, 0};
  f.outputs[1] = (hd_buffer){f.y, BYTES};
  return &f;
}

static hd_status load(fixture *f) {
  hd_plan_image image;
  static float weights[64 + COUNT];
  expect_ok(hd_plan_image_create(&f->plan, &image));
  for (int at = 0; at < COUNT; at++) weights[64 + at] = (float)at;
  return hd_program_load(f->device, &image, &(hd_buffer_source){.data = (const void *[]){weights}},
                         &f->program);
}

static hd_status run(fixture *f) {
  return hd_program_run(f->program, f->inputs, 2, f->outputs, 2);
}

static void tear_down(fixture *f) {
  hd_program_destroy(f->program);
  hd_device_close(f->device);
  assert_int_equal(*(int *)dlsym(fake_cuda, "fake_live_objects"), 0);
  assert_int_equal(*(int *)dlsym(fake_cuda, "fake_context_depth"), 0);
}

static void fill(fixture *f, float value) {
  for (int at = 0; at < COUNT; at++) f->x[at] = value, f->y[at] = -1;
}

static void expect_sums(const fixture *f, float value) {
  for (int at = 0; at < COUNT; at++) assert_true(f->y[at] == 2 * value + (float)at);
}

static void each_run_sees_its_own_input(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  for (int turn = 0; turn < 3; turn++) {
    fill(f, turn == 1 ? 5 : 3);
    expect_ok(run(f));
    expect_sums(f, turn == 1 ? 5 : 3);
  }
  tear_down(f);
}

static void timing_and_profiling_also_compute(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  double total[3] = {-1, -1, -1}, each[2] = {-1, -1};
  fill(f, 7);
  expect_ok(hd_program_time(f->program, f->inputs, 2, f->outputs, 2, 3, total));
  expect_sums(f, 7);
  fill(f, 9);
  expect_ok(hd_program_profile(f->program, f->inputs, 2, f->outputs, 2, 4, each));
  expect_sums(f, 9);
  assert_true(total[0] >= 0 && total[2] >= 0 && each[0] >= 0 && each[1] >= 0);
  assert_string_equal(hd_program_launch(f->program, 1)->label, "second");
  assert_null(hd_program_launch(f->program, 2));
  tear_down(f);
}

// ---- The model's buffers ----

// Fills buffer number i with i + 1, and counts them.
static hd_status fill_buffers(void *filled, const hd_plan *plan, const hd_buffer_request *requests,
                              uint32_t count) {
  for (const hd_buffer_request *it = requests; it < requests + count; it++, ++*(int *)filled)
    for (size_t at = 0; at < plan->buffers[it->index].size / sizeof(float); at++)
      ((float *)it->data)[at] = (float)it->index + 1;
  return NULL;
}

// Gives how many buffers had to be filled.
static int load_filling(fixture *f, hd_program **out_program) {
  hd_plan_image image;
  int filled = 0;
  expect_ok(hd_plan_image_create(&f->plan, &image));
  expect_ok(hd_program_load(f->device, &image, &(hd_buffer_source){NULL, fill_buffers, &filled, NULL},
                            out_program));
  return filled;
}

static void expect_result(fixture *f, hd_program *program, float x, float y) {
  fill(f, x);
  expect_ok(hd_program_run(program, f->inputs, 2, f->outputs, 2));
  assert_true(f->y[0] == y && f->y[COUNT - 1] == y);
}

static void plans_share_the_constants_that_have_one_key(void **state) {
  fixture *f = set_up(state);
  hd_plan_buffer constant = {{7, 7}, 256 + BYTES, HD_BUFFER_CONSTANT};
  f->plan.buffers = &constant;
  hd_program *first, *other;
  assert_int_equal(load_filling(f, &first), 1);
  assert_int_equal(load_filling(f, &f->program), 0);
  constant.key.high = 8;
  assert_int_equal(load_filling(f, &other), 1);
  assert_int_equal(hd_constant_bytes(f->device), 2 * constant.size);
  hd_program_destroy(first);
  hd_program_destroy(other);
  assert_int_equal(hd_constant_bytes(f->device), constant.size);
  expect_result(f, f->program, 3, 7);
  tear_down(f);
}

// v += x, and then y = v + x.
static void add_to_variable(fixture *f, const hd_plan_buffer *variable) {
  static const hd_plan_argument arguments[2][3] = {
      {{HD_REGION_INPUT, 0, 0}, {HD_REGION_VARIABLE, 0, 0}, {HD_REGION_VARIABLE, 0, 0}},
      {{HD_REGION_VARIABLE, 0, 0}, {HD_REGION_INPUT, 0, 0}, {HD_REGION_OUTPUT, 1, 0}}};
  for (int at = 0; at < 2; at++) f->launches[at].arguments = arguments[at];
  f->plan.buffers = variable;
}

static void a_parameter_is_shared_by_all_plans_and_outlives_them(void **state) {
  fixture *f = set_up(state);
  const hd_plan_buffer parameter = {{1, 0}, BYTES, HD_BUFFER_PARAMETER};
  add_to_variable(f, &parameter);
  hd_program *programs[2];
  assert_int_equal(load_filling(f, &programs[0]) + load_filling(f, &programs[1]), 1);
  expect_result(f, programs[0], 10, 21);
  expect_result(f, programs[1], 100, 211);
  for (int at = 0; at < 2; at++) hd_program_destroy(programs[at]);
  expect_ok(hd_buffer_read(f->device, &parameter, f->y));
  assert_true(f->y[COUNT - 1] == 111);
  assert_int_equal(load_filling(f, &f->program), 0);
  expect_result(f, f->program, 1, 113);
  fill(f, 0);
  expect_ok(hd_buffer_write(f->device, &parameter, f->x));
  expect_result(f, f->program, 5, 10);
  expect_error(hd_buffer_read(f->device, &(hd_plan_buffer){{2, 0}, BYTES, HD_BUFFER_PARAMETER}, f->y),
               "no plan has bound");
  tear_down(f);
}

static void a_program_that_was_unloaded_runs_again(void **state) {
  fixture *f = set_up(state);
  hd_program *other;
  f->device->most_loaded = 1;
  load_filling(f, &f->program);
  f->plan.arena_bytes += 1 << 20;
  load_filling(f, &other);
  for (int round = 0; round < 2; round++) {
    assert_ptr_equal(f->device->loaded, other);
    expect_result(f, f->program, 3, 7);
    assert_ptr_equal(f->device->loaded, f->program);
    expect_result(f, other, 4, 9);
  }
  hd_program_destroy(other);
  assert_null(f->device->loaded);
  expect_result(f, f->program, 5, 11);
  tear_down(f);
}

// ---- Loading ----

static void a_plan_may_have_no_launches(void **state) {
  fixture *f = set_up(state);
  f->plan.output_count = 1;
  f->plan.launch_count = f->plan.module_count = 0;
  f->plan.arena_bytes = f->plan.buffer_count = 0;
  expect_ok(load(f));
  double ms = -1;
  expect_ok(hd_program_run(f->program, f->inputs, 2, f->outputs, 1));
  expect_ok(hd_program_time(f->program, f->inputs, 2, f->outputs, 1, 1, &ms));
  assert_true(ms >= 0);
  tear_down(f);
}

static void a_failed_load_names_the_cause_and_cleans_up(void **state) {
  fixture *f = set_up(state);
  f->launches[1].entry = "absent";
  expect_error(load(f), f->device->info.api == HD_CPU ? "no kernel 'absent'" : "the kernel of second");
  if (strncmp(f->device->name, "Oclgrind", 8) != 0) { // which would try
    f->plan.arena_bytes = (uint64_t)1 << 47;
    expect_error(load(f), "were needed");
  }
  tear_down(f);
}

static void wrong_buffers_are_refused(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  expect_error(hd_program_run(f->program, f->inputs, 1, f->outputs, 2), "has 2 inputs and 2 outputs");
  f->inputs[0].shape.dims[0] = 5;
  expect_error(run(f), "input 'x' is f32[5], but the program was compiled for f32[192]");
  f->inputs[0].shape.dims[0] = COUNT;
  f->outputs[1] = (hd_buffer){f->y, BYTES - 1};
  expect_error(run(f), "needs 768 bytes, but its buffer has 767");
  f->outputs[1] = (hd_buffer){(char *)f->y + 1, BYTES};
  expect_error(run(f), "not aligned");
  f->outputs[1] = (hd_buffer){&f->x[COUNT - 1], BYTES};
  expect_error(run(f), "output 'y' overlaps input 'x'");
  f->outputs[1] = (hd_buffer){NULL, BYTES};
  expect_error(run(f), "output 'y' has no buffer");
  tear_down(f);
}

static void kernels_reach_constants_imports_and_scratch(void **state) {
  fixture *f = set_up(state);
  f->launches[1].entry = "mix";
  f->launches[1].scratch_bytes = BYTES;
  expect_ok(load(f));
  fill(f, -2.5f);
  expect_ok(run(f));
  const float table[] = {2, 3, 5, 7};
  for (int at = 0; at < COUNT; at++)
    assert_float_equal(f->y[at], tanhf((float)at - 2.5f) * table[at % 4] + 0.25f, 1e-6);
  tear_down(f);
}

static void kernels_have_a_float_state_of_their_own(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  volatile float tiny = 1e-40f;
  fill(f, tiny);
  fesetround(FE_UPWARD);
  expect_ok(run(f));
  volatile float one = 1, rounded = one + tiny;
  fesetround(FE_TONEAREST);
  assert_true(f->y[0] != 0 && f->y[1] == 1);
  assert_true(rounded > 1 && tiny + tiny > 0);
  tear_down(f);
}

static void code_for_another_processor_is_refused(void **state) {
  fixture *f = set_up(state);
  snprintf(f->plan.target.features, sizeof f->plan.target.features, "+future");
  expect_error(load(f), "+future");
  tear_down(f);
}

static void a_build_error_shows_the_log(void **state) {
  fixture *f = set_up(state);
  static const char source[] = "kernel void add() { undeclared_name; }";
  f->module = (hd_plan_module){source, sizeof source};
  expect_error(load(f), "undeclared_name");
  tear_down(f);
}

// These stand in for single calls of the OpenCL driver.
static hd_opencl_functions real_opencl;
static const char *embedded_extensions;

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
static int32_t allow_half_a_group(hd_cl_kernel kernel, hd_cl_device device, uint32_t name, size_t size,
                                  void *out, size_t *out_size) {
  *(size_t *)out = THREADS / 2;
  return name == HD_CL_KERNEL_WORK_GROUP_SIZE ? 0 : HD_CL_INVALID_VALUE;
}

static int32_t lack_registers(hd_cl_queue queue, hd_cl_kernel kernel, uint32_t rank, const size_t *offset,
                              const size_t *global, const size_t *local, uint32_t wait_count,
                              const hd_cl_event *waits, hd_cl_event *out_event) {
  return HD_CL_OUT_OF_RESOURCES;
}
#pragma GCC diagnostic pop
// NOLINTEND(misc-unused-parameters)

static int32_t be_embedded(hd_cl_device device, uint32_t name, size_t size, void *out, size_t *out_size) {
  if (name != HD_CL_DEVICE_PROFILE && name != HD_CL_DEVICE_EXTENSIONS)
    return real_opencl.clGetDeviceInfo(device, name, size, out, out_size);
  const char *text = name == HD_CL_DEVICE_PROFILE ? "EMBEDDED_PROFILE" : embedded_extensions;
  size_t needed = (size_t)snprintf(out, size, "%s", text) + 1;
  if (out_size) *out_size = needed;
  return 0;
}

static void a_group_is_refused_at_load_only_if_it_cannot_run(void **state) {
  fixture *f = set_up(state);
  real_opencl = hd_opencl;
  hd_opencl.clGetKernelWorkGroupInfo = allow_half_a_group;
  hd_opencl.clEnqueueNDRangeKernel = lack_registers;
  expect_error(load(f),
               "the kernel of first: it has groups of 8 threads, but the device allows this kernel 4");
  hd_opencl.clEnqueueNDRangeKernel = real_opencl.clEnqueueNDRangeKernel;
  expect_ok(load(f));
  hd_opencl = real_opencl;
  fill(f, 3);
  expect_ok(run(f));
  expect_sums(f, 3);
  tear_down(f);
}

static void an_embedded_device_needs_long_integers(void **state) {
  fixture *f = set_up(state);
  hd_device *device;
  real_opencl = hd_opencl;
  hd_opencl.clGetDeviceInfo = be_embedded;
  embedded_extensions = "cl_khr_fp16";
  expect_error(hd_device_open(&(hd_device_request){.text = "opencl"}, &device), "64-bit integers");
  embedded_extensions = "cl_khr_fp16 cles_khr_int64";
  expect_ok(hd_device_open(&(hd_device_request){.text = "opencl"}, &device));
  hd_opencl = real_opencl;
  hd_device_close(device);
  tear_down(f);
}

static int *fake_number(const char *name) {
  return dlsym(fake_cuda, name);
}

// Returns one of the stand-in's counts, and clears it.
static int take_count(const char *name) {
  int count = *fake_number(name);
  *fake_number(name) = 0;
  return count;
}

static void expect_edge(fixture *f, const char *kind) {
  take_count("fake_programmatic_edges");
  take_count("fake_plain_edges");
  expect_ok(load(f));
  assert_int_equal(take_count(kind), 1);
  assert_int_equal(take_count("fake_programmatic_edges") + take_count("fake_plain_edges"), 0);
  hd_program_destroy(f->program);
  f->program = NULL;
}

static void only_kernels_that_wait_start_early(void **state) {
  fixture *f = set_up(state);
  expect_edge(f, "fake_programmatic_edges");
  f->launches[1].operations = 100000000;
  expect_edge(f, "fake_plain_edges");
  f->launches[1].uses_tensor_cores = true;
  expect_edge(f, "fake_programmatic_edges");
  setenv("HEDDLE_CUDA_OVERLAP", "none", 1);
  expect_edge(f, "fake_plain_edges");
  setenv("HEDDLE_CUDA_OVERLAP", "some", 1);
  expect_error(load(f), "HEDDLE_CUDA_OVERLAP is 'some'");
  unsetenv("HEDDLE_CUDA_OVERLAP");
  *fake_number("fake_ptx_version") = 86;
  expect_edge(f, "fake_plain_edges");
  *fake_number("fake_ptx_version") = 90;
  tear_down(f);
}

static hd_status enqueue(fixture *f) {
  return hd_program_enqueue(f->program, f->inputs, 2, f->outputs, 2, f);
}

static void device_buffers_are_used_in_place(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  take_count("fake_synchronisations");
  take_count("fake_event_waits");
  take_count("fake_updates");
  for (int turn = 0; turn < 2; turn++) {
    fill(f, (float)turn);
    expect_ok(enqueue(f));
    expect_sums(f, (float)turn);
    assert_int_equal(take_count("fake_updates"), turn ? 0 : 2);
    assert_int_equal(take_count("fake_event_waits"), turn);
  }
  assert_int_equal(take_count("fake_synchronisations") + take_count("fake_device_copies"), 0);
  assert_ptr_equal(*(void **)dlsym(fake_cuda, "fake_replay_stream"), f);

  // A run on host memory waits for those, and leaves their buffers alone.
  static float y[COUNT];
  fill(f, 4);
  f->outputs[1].data = y;
  expect_ok(run(f));
  assert_true(y[1] == 9 && f->y[1] == -1);
  assert_int_equal(take_count("fake_event_waits"), 1);
  tear_down(f);
}

// The second launch is given its result, the stand-in's third pointer, as a map of its second argument.
static void maps_follow_the_callers_buffers(void **state) {
  static const hd_plan_argument arguments[] = {{HD_REGION_ARENA, 0, 512}, {HD_REGION_OUTPUT, 1, 0}};
  hd_plan_map map = {.argument = 1,
                     .rank = 2,
                     .extents = {8, 2},
                     .strides = {4, 32},
                     .element_bytes = 4,
                     .box = {8, 2},
                     .steps = {1, 1}};
  fixture *f = set_up(state);
  f->launches[1].argument_count = 2;
  f->launches[1].arguments = arguments;
  f->launches[1].map_count = 1;
  f->launches[1].maps = &map;
  expect_ok(load(f));
  fill(f, 4);
  expect_ok(enqueue(f));
  assert_true(f->y[2] == 4 + 2 - 1);
  hd_program_destroy(f->program);
  f->program = NULL;
  map.strides[1] = 36;
  expect_error(load(f), "the kernel of second: cuTensorMapEncodeTiled failed");
  tear_down(f);
}

static void device_buffers_that_are_not_aligned_are_copied(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  static _Alignas(HD_PLAN_ALIGNMENT) float x[COUNT + 1] = {0, 5, 6}, y[COUNT + 1] = {0};
  f->inputs[0].data = x + 1;
  f->outputs[1].data = y + 1;
  expect_ok(enqueue(f));
  assert_true(y[0] == 0 && y[1] == 10 && y[2] == 13 && y[COUNT] == COUNT - 1);
  assert_int_equal(take_count("fake_device_copies"), 2);
  tear_down(f);
}

static void pinned_inputs_stay_on_the_host(void **state) {
  fixture *f = set_up(state);
  const void **host_pointer = dlsym(fake_cuda, "fake_host_pointer");
  expect_ok(load(f));
  fill(f, 6);
  *host_pointer = f->x;
  expect_error(enqueue(f), "input 'x' is not memory that the device can reach");
  expect_ok(hd_program_pin(f->program, 0, f->x));
  expect_ok(enqueue(f));
  expect_sums(f, 6);
  *host_pointer = NULL;
  tear_down(f);
}

static void a_buffer_must_have_the_same_address_on_the_device(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  *fake_number("fake_pointer_shift") = 4096;
  expect_error(enqueue(f), "input 'x' is not memory that the device can reach");
  *fake_number("fake_pointer_shift") = 0;
  *fake_number("fake_lasting_error") = 700;
  expect_error(enqueue(f), "cuPointerGetAttribute failed");
  *fake_number("fake_lasting_error") = 0;
  tear_down(f);
}

static void a_run_on_a_foreign_stream_is_waited_for(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  take_count("fake_synchronisations");
  *fake_number("fake_stream_is_foreign") = 1;
  expect_error(enqueue(f), "cuEventRecord failed");
  *fake_number("fake_stream_is_foreign") = 0;
  assert_int_equal(take_count("fake_synchronisations"), 1);
  tear_down(f);
}

static void begin_capture(fixture *f) {
  expect_ok(HD_CUDA(cuCtxPushCurrent_v2, NULL));
  expect_ok(HD_CUDA(cuStreamBeginCapture_v2, (hd_cu_stream)f, 0));
}

static void replay_capture(fixture *f) {
  hd_cu_graph graph;
  hd_cu_replay replay;
  expect_ok(HD_CUDA(cuStreamEndCapture, (hd_cu_stream)f, &graph));
  expect_ok(hd_cuda_instantiate(graph, &replay));
  expect_ok(HD_CUDA(cuGraphLaunch, replay, (hd_cu_stream)f));
  expect_ok(HD_CUDA(cuGraphExecDestroy, replay));
  expect_ok(HD_CUDA(cuGraphDestroy, graph));
  expect_ok(HD_CUDA(cuCtxPopCurrent_v2, &(hd_cu_context){0}));
}

static void captured_runs_keep_their_buffers_and_their_order(void **state) {
  fixture *f = set_up(state);
  static _Alignas(HD_PLAN_ALIGNMENT) float x[COUNT + 1], y[COUNT + 1], on_host[COUNT];
  expect_ok(load(f));
  expect_ok(enqueue(f));
  begin_capture(f);
  fill(f, 1);
  expect_ok(enqueue(f));
  f->inputs[0].data = x + 1;
  f->outputs[1].data = y + 1;
  expect_ok(enqueue(f));
  assert_true(f->y[0] == -1 && y[2] == 0);
  assert_int_equal(take_count("fake_external_waits"), 1);
  assert_int_equal(take_count("fake_captured_waits"), 1);

  // The graph may be replayed at any time, so every later run waits.
  f->outputs[1].data = on_host;
  take_count("fake_event_waits");
  for (int turn = 0; turn < 2; turn++) expect_ok(run(f));
  assert_int_equal(take_count("fake_event_waits"), 2);

  fill(f, 8);
  x[2] = 3;
  replay_capture(f);
  expect_sums(f, 8);
  assert_true(y[2] == 7);

  begin_capture(f);
  expect_ok(enqueue(f));
  replay_capture(f);
  assert_true(on_host[1] == 7);
  assert_int_equal(take_count("fake_external_waits"), 1);
  tear_down(f);
}

static void loading_and_unloading_spare_a_capture(void **state) {
  fixture *f = set_up(state);
  begin_capture(f);
  expect_ok(load(f));
  hd_program_destroy(f->program);
  expect_ok(load(f));
  expect_ok(enqueue(f));
  fill(f, 2);
  replay_capture(f);
  expect_sums(f, 2);

  // The thread's own mode is back, so its own wait does ruin one.
  begin_capture(f);
  expect_error(HD_CUDA(cuStreamSynchronize, NULL), "refused");
  expect_error(enqueue(f), "an earlier error has ruined it");
  expect_error(HD_CUDA(cuStreamEndCapture, (hd_cu_stream)f, &(hd_cu_graph){0}), "refused");
  expect_ok(HD_CUDA(cuCtxPopCurrent_v2, &(hd_cu_context){0}));
  tear_down(f);
}

static void a_captured_program_stays_loaded(void **state) {
  fixture *f = set_up(state);
  f->device->most_loaded = 1;
  expect_ok(load(f));
  begin_capture(f);
  expect_ok(enqueue(f));
  hd_program *both[2] = {f->program};
  load_filling(f, &both[1]);
  assert_ptr_equal(hd_least_recently_used(both, 2), both[1]);
  fill(f, 2);
  replay_capture(f);
  expect_sums(f, 2);
  hd_program_destroy(both[1]);
  assert_ptr_equal(f->device->loaded, f->program);
  tear_down(f);
}

static void queued_runs_that_share_a_parameter_keep_their_order(void **state) {
  fixture *f = set_up(state);
  add_to_variable(f, &(hd_plan_buffer){{1, 0}, BYTES, HD_BUFFER_PARAMETER});
  hd_program *other;
  load_filling(f, &f->program);
  load_filling(f, &other);
  take_count("fake_event_waits");
  expect_ok(enqueue(f));
  expect_ok(hd_program_enqueue(other, f->inputs, 2, f->outputs, 2, &other));
  assert_int_equal(take_count("fake_event_waits"), 1);
  hd_program_destroy(other);
  tear_down(f);
}

static void other_devices_have_no_queue(void **state) {
  fixture *f = set_up(state);
  expect_ok(load(f));
  expect_error(enqueue(f), "is for cuda devices");
  tear_down(f);
}

// Whatever the loader accepts, it must stay inside the file; the sanitizers see to that.
static void damaged_objects_are_survived(void **state) {
  (void)state;
  uint64_t seed = 1;
  int refused = 0;
  for (int trial = 0; trial < 3000; trial++) {
    size_t size = trial % 8 ? object_size : (size_t)random_between(&seed, 1, (int64_t)object_size);
    char *copy = memcpy(malloc(size), object, size);
    for (int change = 0; change < 3; change++)
      copy[random_between(&seed, 0, (int64_t)size - 1)] = (char)random_between(&seed, 0, 255);
    hd_object *loaded = NULL;
    hd_status status = hd_object_load(copy, size, &loaded);
    refused += status != NULL;
    if (loaded) assert_null(hd_object_find(loaded, "absent"));
    hd_status_free(status);
    hd_object_destroy(loaded);
    free(copy);
  }
  assert_in_range(refused, 300, 2999);
}

static void expect_choice(const char *text, const char *id) {
  hd_device *device;
  expect_ok(hd_device_open(&(hd_device_request){.text = text}, &device));
  assert_string_equal(device->info.id, id);
  hd_device_close(device);
}

static hd_status refuse_from(void *least_sm, const hd_target *target) {
  return target->sm >= *(int *)least_sm ? hd_status_make(HD_UNAVAILABLE, "it is too new") : NULL;
}

static void expect_fallback(int least_refused_sm, const char *id) {
  hd_device *device;
  expect_ok(hd_device_open(&(hd_device_request){.probe_compiler = refuse_from,
                                                .state = &least_refused_sm,
                                                .useless = 1 << HD_OPENCL},
                           &device));
  assert_string_equal(device->info.id, id);
  assert_non_null(strstr(device->note, "in place of cuda:1 (Fake): it is too new"));
  hd_device_close(device);
}

// The stand-in has two GPUs, and the second has more multiprocessors.
static void devices_are_chosen_as_documented(void **state) {
  (void)state;
  hd_device *device;
  expect_choice(NULL, "cuda:1");
  expect_fallback(99, "cuda:0");
  expect_fallback(88, "cpu");

  expect_choice("GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0", "cuda:0");
  expect_choice("cuda:A1A1A1A1", "cuda:1");
  expect_error(hd_device_open(&(hd_device_request){.text = "cuda:fake"}, &device), "could be any of cuda:0");

  setenv("HL_GPU_DEVICE", "0", 1);
  expect_choice(NULL, "cuda:0");
  expect_choice("cuda", "cuda:0");
  expect_choice("cuda:1", "cuda:1");
  setenv("HL_GPU_DEVICE", "-1", 1);
  expect_choice("cuda", "cuda:1");
  setenv("HL_GPU_DEVICE", "2", 1);
  expect_error(hd_device_open(&(hd_device_request){0}, &device), "HL_GPU_DEVICE: there is no device cuda:2");
  setenv("HL_GPU_DEVICE", "first", 1);
  expect_error(hd_device_open(&(hd_device_request){.text = "cuda"}, &device), "HL_GPU_DEVICE is 'first'");
  unsetenv("HL_GPU_DEVICE");

  setenv("HEDDLE_DEVICE", "cpu", 1);
  expect_choice(NULL, "cpu");
  expect_choice("cuda:0", "cuda:0");
  setenv("HEDDLE_DEVICE", "tpu", 1);
  expect_error(hd_device_open(&(hd_device_request){0}, &device), "HEDDLE_DEVICE: unknown device 'tpu'");
  unsetenv("HEDDLE_DEVICE");
  expect_error(hd_device_open(&(hd_device_request){.text = "cuda:7"}, &device),
               "cuda:0 (Fake), cuda:1 (Fake)");
  expect_error(hd_device_open(&(hd_device_request){.text = "cuda:"}, &device), "unknown device 'cuda:'");
}

// ---- Branches and loops ----

enum { TRIPS = 600 };

// y = x + w, and then y = y + x in a loop.
static void add_loop(fixture *f, int64_t trips) {
  static const hd_plan_argument arguments[2][3] = {
      {{HD_REGION_INPUT, 0, 0}, {HD_REGION_WEIGHTS, 0, 256}, {HD_REGION_OUTPUT, 1, 0}},
      {{HD_REGION_OUTPUT, 1, 0}, {HD_REGION_INPUT, 0, 0}, {HD_REGION_OUTPUT, 1, 0}}};
  static hd_plan_step steps[2];
  steps[0] = (hd_plan_step){HD_STEP_LOOP, 1, 1, .condition.value = 1, .trips.value = trips};
  steps[1] = (hd_plan_step){HD_STEP_END, 2, .condition.value = 1};
  for (int at = 0; at < 2; at++) f->launches[at].arguments = arguments[at];
  f->plan.steps = steps;
  f->plan.step_count = 2;
}

static void a_loop_of_known_length_seldom_waits(void **state) {
  fixture *f = set_up(state);
  add_loop(f, TRIPS - 1);
  expect_ok(load(f));
  double ms[2];
  for (int way = 0; way < 3; way++) {
    fill(f, 2);
    take_count("fake_synchronisations");
    expect_ok(way ? (way == 1 ? hd_program_time : hd_program_profile)(f->program, f->inputs, 2, f->outputs, 2,
                                                                      1, ms)
                  : run(f));
    expect_sums(f, TRIPS);
    assert_true(way || take_count("fake_synchronisations") < 5);
  }
  tear_down(f);
}

static bool always(void *state) {
  (void)state;
  return true;
}

static void an_endless_loop_can_be_cancelled(void **state) {
  fixture *f = set_up(state);
  add_loop(f, INT64_MAX);
  expect_ok(load(f));
  f->device->stopper.should_stop = always;
  expect_error(run(f), "it was cancelled");
  tear_down(f);
}

// The first launch writes x + x to the words, and the second runs if the first word is not 0.
static void a_branch_follows_what_a_kernel_wrote(void **state) {
  static const hd_plan_argument arguments[2][3] = {
      {{HD_REGION_INPUT, 0, 0}, {HD_REGION_INPUT, 0, 0}, {HD_REGION_FAULTS, 0, 0}},
      {{HD_REGION_INPUT, 0, 0}, {HD_REGION_WEIGHTS, 0, 256}, {HD_REGION_OUTPUT, 1, 0}}};
  static const hd_plan_step steps[] = {{HD_STEP_IF, 1, 1, .condition.kind = HD_OPERAND_WORD},
                                       {HD_STEP_ELSE, 2, .partner = 2},
                                       {HD_STEP_END, .launch = 2}};
  const char *messages[COUNT / 2];
  fixture *f = set_up(state);
  for (int at = 0; at < COUNT / 2; at++) messages[at] = "";
  for (int at = 0; at < 2; at++) f->launches[at].arguments = arguments[at];
  f->plan.steps = steps;
  f->plan.step_count = 3;
  f->plan.fault_messages = messages;
  f->plan.fault_count = COUNT / 2;
  expect_ok(load(f));
  for (int is_taken = 1; is_taken >= 0; is_taken--) {
    for (int at = 0; at < COUNT; at++) f->x[at] = (float)(6 * is_taken);
    expect_ok(run(f));
    expect_sums(f, 3); // which the second run leaves
  }
  tear_down(f);
}

#define ON(device, test)                                                                                     \
  { #test " on " device, test, NULL, NULL, device }
#define ON_ALL(test) ON("cpu", test), ON("cuda", test), ON("opencl", test)

// An argument names the stand-in for CUDA 11.2, which has no maps and starts no kernel early.
int main(int argc, char **argv) {
  // Once loaded, the stand-in is what the name libcuda.so.1 finds.
  fake_cuda = dlopen(argc > 1 ? argv[1] : HD_FAKE_CUDA, RTLD_NOW);
  FILE *file = fopen(HD_CPU_KERNELS, "rb");
  if (!fake_cuda || !file) return 1;
  object_size = fread(object, 1, sizeof object, file);
  fclose(file);
  unsetenv("HEDDLE_DEVICE");
  unsetenv("HL_GPU_DEVICE");
  unsetenv("HEDDLE_CUDA_OVERLAP");
  const struct CMUnitTest tests[] = {
      ON_ALL(each_run_sees_its_own_input),
      ON_ALL(timing_and_profiling_also_compute),
      ON_ALL(plans_share_the_constants_that_have_one_key),
      ON_ALL(a_parameter_is_shared_by_all_plans_and_outlives_them),
      ON_ALL(a_program_that_was_unloaded_runs_again),
      ON_ALL(a_plan_may_have_no_launches),
      ON_ALL(a_loop_of_known_length_seldom_waits),
      ON_ALL(an_endless_loop_can_be_cancelled),
      ON_ALL(a_branch_follows_what_a_kernel_wrote),
      ON_ALL(a_failed_load_names_the_cause_and_cleans_up),
      ON("cpu", wrong_buffers_are_refused),
      ON("cpu", kernels_reach_constants_imports_and_scratch),
      ON("cpu", kernels_have_a_float_state_of_their_own),
      ON("cpu", code_for_another_processor_is_refused),
      ON("cuda", only_kernels_that_wait_start_early),
      ON("cuda", device_buffers_are_used_in_place),
      ON("cuda", maps_follow_the_callers_buffers),
      ON("cuda", device_buffers_that_are_not_aligned_are_copied),
      ON("cuda", pinned_inputs_stay_on_the_host),
      ON("cuda", a_buffer_must_have_the_same_address_on_the_device),
      ON("cuda", a_run_on_a_foreign_stream_is_waited_for),
      ON("cuda", captured_runs_keep_their_buffers_and_their_order),
      ON("cuda", loading_and_unloading_spare_a_capture),
      ON("cuda", a_captured_program_stays_loaded),
      ON("cuda", queued_runs_that_share_a_parameter_keep_their_order),
      ON("cpu", other_devices_have_no_queue),
      ON("opencl", a_build_error_shows_the_log),
      ON("opencl", a_group_is_refused_at_load_only_if_it_cannot_run),
      ON("opencl", an_embedded_device_needs_long_integers),
      cmocka_unit_test(damaged_objects_are_survived),
      cmocka_unit_test(devices_are_chosen_as_documented),
  };
  const struct CMUnitTest with_old_driver[] = {
      ON("cuda", each_run_sees_its_own_input),
      ON("cuda", timing_and_profiling_also_compute),
      ON("cuda", device_buffers_are_used_in_place),
      ON("cuda", captured_runs_keep_their_buffers_and_their_order),
      cmocka_unit_test(devices_are_chosen_as_documented),
  };
  return argc > 1 ? cmocka_run_group_tests(with_old_driver, NULL, NULL)
                  : cmocka_run_group_tests(tests, NULL, NULL);
}
