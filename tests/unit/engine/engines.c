// Layers on cuDNN, against the interpreter. A stand-in computes the calls, and the simulator the kernels
// between.
#include <dlfcn.h>
#include <stdlib.h>

#include "compiler/driver/passes.h"
#include "compiler/driver/targets.h"
#include "compiler/engine/engine.h"
#include "runtime/cudnn_api.h"
#include "tests/fixtures/cuda_driver.h"
#include "tests/support/expect.h"
#include "tests/support/networks.h"
#include "tests/support/simulator.h"

static void *cudnn;
static hd_context *context;
static hd_map routines; // by entry

// NOLINTBEGIN(bugprone-reserved-identifier)
hd_unit *__real_hd_translate(hd_context *cx, const hd_target *target, const hd_routine *routine,
                             const char *entry);

hd_unit *__wrap_hd_translate(hd_context *cx, const hd_target *target, const hd_routine *routine,
                             const char *entry) {
  hd_map_put(cx, &routines, entry, routine);
  return __real_hd_translate(cx, target, routine, entry);
}

hd_status __wrap_hd_nvrtc_compile(const hd_target *target, const char *source, void **out_code,
                                  size_t *out_size) {
  (void)target, (void)source;
  *out_code = calloc(*out_size = 1, 1);
  return NULL;
}
// NOLINTEND(bugprone-reserved-identifier)

static void simulate(const char *entry, void *const *arguments) {
  simulate_routine(context, hd_map_get(&routines, entry), arguments);
}

static int number(const char *name) {
  return *(int *)dlsym(cudnn, name);
}

static hd_device *device_of(hd_context *cx, void *device) {
  (void)cx;
  return device;
}

static void close_device(void *device) {
  hd_device_close(device);
}

typedef struct {
  test_network network;
  hd_engine asked;
  int calls;        // in its plan
  const char *note; // NULL for none
} engine_case;

static hd_setbacks latest_setbacks;

static void check_case(hd_context *cx, void *state) {
  const engine_case *c = state;
  workbench bench = {.cx = context = cx};
  routines = (hd_map){.by_text = true};
  hd_check(cx, hd_device_open(&(hd_device_request){.text = "cuda"}, &bench.device));
  hd_defer(cx, close_device, bench.device);
  hd_check(cx, hd_target_parse("cuda:sm_75", &bench.device->target, &bench.target));
  test_network network = c->network;
  network.engines = &(hd_engines){c->asked, .device = device_of, .state = bench.device, .owner = cx};
  network.notes = &(hd_text){.cx = cx};
  check_network(cx, &bench, &network);
  latest_setbacks = network.engines->setbacks;
  const char *notes = hd_text_string(network.notes);
  if (c->note ? !strstr(notes, c->note) || strchr(notes, '\n')[1] : *notes)
    fail_msg("the notes are \"%s\"", notes);
  int calls = 0;
  for (const char *rest = network_loops(cx, &bench.target, &network); (rest = strstr(rest, "\ncudnn 1 "));
       rest++)
    calls++;
  assert_int_equal(calls, c->calls);
}

static void check_cases(const engine_case *cases, int count) {
  for (int i = 0; i < count; i++) {
    run_in_context(check_case, (void *)&cases[i]);
    assert_int_equal(number("fake_cudnn_objects") + number("fake_live_objects"), 0);
  }
}

#define CHECK(...)                                                                                           \
  check_cases((const engine_case[]){__VA_ARGS__},                                                            \
              sizeof((const engine_case[]){__VA_ARGS__}) / sizeof(engine_case))
#define ON_CUDNN(calls, note, ...)                                                                           \
  { {.layers = {__VA_ARGS__}}, HD_ENGINE_CUDNN, calls, note }
#define LAYER(name, inputs, settings)                                                                        \
  { .op = (name), .operands = (inputs), .attributes = (settings) }

static void each_layer_has_the_interpreters_values(void **state) {
  (void)state;
  CHECK(ON_CUDNN(1, NULL,
                 LAYER("conv", "f32[2, 6, 7, 8]; const f32[4, 3, 3, 2]",
                       "groups = 2, stride = [2, 1], dilation = [1, 2], before = 1, after = 1")),
        ON_CUDNN(2, NULL, LAYER("conv", "f32[2, 3, 8]; f32[4, 3, 3]", "stride = 2, before = 1"),
                 LAYER("max_pool", "^", "window = 2")),
        ON_CUDNN(2, NULL, LAYER("conv", "f64[1, 2, 3, 4, 5]; const f64[3, 2, 2, 3, 1]", ""),
                 LAYER("average_pool", "^", "window = [1, 2, 3]")),
        ON_CUDNN(1, NULL,
                 LAYER("max_pool", "f32[1, 2, 6, 7]",
                       "window = 3, stride = 2, before = [0, 1], ceil_mode = true")),
        ON_CUDNN(1, NULL,
                 LAYER("average_pool", "f32[1, 2, 6, 7]",
                       "window = 3, stride = 2, before = 1, after = 1, ceil_mode = true")),
        ON_CUDNN(1, NULL,
                 LAYER("average_pool", "f32[1, 2, 5, 7]",
                       "window = 3, before = 1, after = 1, count_padding = true")),
        ON_CUDNN(1, NULL, LAYER("global_average_pool", "f32[2, 3, 4, 5]", "")),
        ON_CUDNN(3, NULL, LAYER("relu", "f32[2, 1, 3, 2, 2]", ""), LAYER("tanh", "^", ""),
                 LAYER("sigmoid", "^", "")),
        ON_CUDNN(2, NULL, LAYER("softmax", "f32[2, 3, 4, 5]", "axis = 1, count = 2"),
                 LAYER("log_softmax", "^", "axis = 3")));
}

#define BLOCK                                                                                                \
  LAYER("transpose", "f32[2, 5, 6, 3]", "order = [0, 3, 1, 2], inverse = [0, 2, 3, 1]"),                     \
      LAYER("conv", "^; const f32[4, 3, 3, 3]", "before = 1, after = 1"),                                    \
      LAYER("add_channels", "^; const f32[4]", ""), LAYER("relu", "^", ""),                                  \
      LAYER("conv", "^; const f32[4, 4, 1, 1]", ""), LAYER("add", "^; #3", ""), LAYER("tanh", "^", ""),      \
      LAYER("max_pool", "#3", "window = 3, before = 1, after = 1"), LAYER("concat", "^; #6", "axis = 1"),    \
      LAYER("softmax", "^", "axis = 1")

static void calls_fit_between_kernels(void **state) {
  (void)state;
  CHECK(ON_CUDNN(6, NULL, BLOCK));
  assert_int_equal(number("fake_cudnn_math"), HD_CUDNN_FMA_MATH);
  CHECK({{{BLOCK}, .precision = HD_PRECISION_TF32}, HD_ENGINE_CUDNN, 6, NULL});
  assert_int_equal(number("fake_cudnn_math"), HD_CUDNN_TENSOR_OP_MATH);
  setenv("HEDDLE_CUDA_OVERLAP", "launches", 1);
  CHECK(ON_CUDNN(6, NULL, BLOCK));
  unsetenv("HEDDLE_CUDA_OVERLAP");
}

static void advice_is_taken_where_it_keeps_the_precision(void **state) {
  (void)state;
  enum {
    BEST = HD_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    NEXT = HD_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM
  };
  static const struct {
    hd_precision precision;
    unsigned advised, algorithm, math;
  } cases[] = {
      {HD_PRECISION_F32, HD_CUDNN_DEFAULT_MATH, BEST, HD_CUDNN_FMA_MATH},
      {HD_PRECISION_F32, HD_CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, NEXT, HD_CUDNN_FMA_MATH},
      {HD_PRECISION_TF32, HD_CUDNN_DEFAULT_MATH, BEST, HD_CUDNN_DEFAULT_MATH},
      {HD_PRECISION_TF32, HD_CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, NEXT, HD_CUDNN_DEFAULT_MATH},
      {HD_PRECISION_F32, HD_CUDNN_TENSOR_OP_MATH, NEXT, HD_CUDNN_FMA_MATH}, // as the other tests have it
  };
  for (int at = 0; at < HD_COUNT(cases); at++) {
    *(unsigned *)dlsym(cudnn, "fake_cudnn_advised_math") = cases[at].advised;
    CHECK({{{LAYER("conv", "f32[1, 2, 3, 3]; const f32[2, 2, 1, 1]", "")}, .precision = cases[at].precision},
           HD_ENGINE_CUDNN,
           1,
           NULL});
    assert_int_equal(number("fake_cudnn_algorithm"), cases[at].algorithm);
    assert_int_equal(number("fake_cudnn_math"), cases[at].math);
  }
}

static void a_lack_of_memory_is_no_lasting_verdict(void **state) {
  (void)state;
  static const char note[] = "the device had too little memory to try the call";
  *(int *)dlsym(cudnn, "fake_cudnn_lacks_memory") = 1;
  CHECK(ON_CUDNN(0, note, LAYER("relu", "f32[7]", "")));
  *(int *)dlsym(cudnn, "fake_cudnn_lacks_memory") = 0;
  assert_true(hd_setbacks_may_have_passed(latest_setbacks));
  CHECK(ON_CUDNN(1, NULL, LAYER("relu", "f32[7]", "")));
  assert_false(hd_setbacks_may_have_passed(latest_setbacks));
}

static void a_rule_comes_before_the_flag(void **state) {
  (void)state;
  CHECK({{{BLOCK}, .schedule = "schedule conv on cuda { engine cudnn }"}, HD_ENGINE_HEDDLE, 2, NULL},
        {{{BLOCK}, .schedule = "schedule conv on cuda when max(R) > 1 { engine heddle }"},
         HD_ENGINE_CUDNN,
         5,
         NULL},
        {{{BLOCK}, .schedule = "schedule layer \"layer6\" on cuda { engine cudnn }"},
         HD_ENGINE_DEFAULT,
         1,
         NULL});
}

static void what_cudnn_cannot_do_is_generated_and_said_once(void **state) {
  (void)state;
  CHECK(ON_CUDNN(1,
                 "'layer0' (conv) and 1 more run generated kernels in place of cuDNN: cuDNN pads both ends",
                 LAYER("conv", "f32[1, 2, 5, 5]; const f32[2, 2, 2, 2]", "after = 1"),
                 LAYER("conv", "^; const f32[2, 2, 2, 2]", "after = 1"), LAYER("relu", "^", "")),
        ON_CUDNN(0, "does not dilate", LAYER("max_pool", "f32[1, 2, 6, 6]", "window = 2, dilation = 2")),
        ON_CUDNN(
            0, "counts padding only",
            LAYER("average_pool", "f32[1, 2, 6, 6]",
                  "window = 3, stride = 2, before = 1, after = 1, ceil_mode = true, count_padding = true")),
        ON_CUDNN(0, "floating-point", LAYER("relu", "i32[7]", "")),
        ON_CUDNN(0, "CUDNN_STATUS_NOT_SUPPORTED", LAYER("relu", "f16[7]", "")),
        {{{LAYER("relu", "f32[7]", "")}, .ops = "op relu(x) = max(x, 1)"},
         HD_ENGINE_CUDNN,
         0,
         "an op file of yours"},
        {{{LAYER("exp", "f32[7]", "")}, .schedule = "schedule exp on cuda { engine cudnn }"},
         HD_ENGINE_DEFAULT,
         0,
         "does not call cuDNN for exp"});
}

static void a_call_reads_back_and_damage_is_refused(void **state) {
  (void)state;
  hd_cudnn_call call = {HD_CALL_TANH, HD_BF16, .groups = 1, .x = {4, {1, 2, 3, 4}}, .y = {4, {1, 2, 3, 4}}},
                read;
  hd_cudnn_text printed = hd_cudnn_call_print(&call);
  expect_ok(hd_cudnn_call_parse(printed.text, &read));
  assert_memory_equal(&call, &read, sizeof call);
  printed.text[strlen("cudnn ")] = '2';
  expect_error(hd_cudnn_call_parse(printed.text, &read), "another version");
}

static const char *name_error(hd_cudnn_result result) {
  return result == 2      ? "CUDNN_STATUS_ALLOC_FAILED"
         : result == 4004 ? "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
                          : "CUDNN_STATUS_BAD_PARAM";
}

static void a_lack_of_memory_is_told_from_other_errors(void **state) {
  (void)state;
  static const struct {
    hd_cudnn_result result;
    hd_code code;
  } cases[] = {{2, HD_OUT_OF_MEMORY}, {4004, HD_OUT_OF_MEMORY}, {2000, HD_DEVICE_FAILURE}};
  hd_cudnn_functions loaded = hd_cudnn;
  hd_cudnn = (hd_cudnn_functions){.cudnnGetErrorString = name_error};
  for (int at = 0; at < HD_COUNT(cases); at++) {
    hd_status status = hd_cudnn_check(cases[at].result, "cudnnCreate");
    assert_int_equal(hd_status_code(status), cases[at].code);
    hd_status_free(status);
  }
  hd_cudnn = loaded;
}

int main(void) {
  // Once loaded, the stand-ins are what the libraries' names find.
  if (!(cudnn = dlopen(HD_FAKE_CUDNN, RTLD_NOW))) return 1;
  *(fake_kernel_runner **)dlsym(cudnn, "fake_run_kernel") = simulate;
  unsetenv("HEDDLE_CUDNN");
  unsetenv("HEDDLE_CUDA_OVERLAP");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_layer_has_the_interpreters_values),
      cmocka_unit_test(calls_fit_between_kernels),
      cmocka_unit_test(advice_is_taken_where_it_keeps_the_precision),
      cmocka_unit_test(a_lack_of_memory_is_no_lasting_verdict),
      cmocka_unit_test(a_rule_comes_before_the_flag),
      cmocka_unit_test(a_lack_of_memory_is_told_from_other_errors),
      cmocka_unit_test(what_cudnn_cannot_do_is_generated_and_said_once),
      cmocka_unit_test(a_call_reads_back_and_damage_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
