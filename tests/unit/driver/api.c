// The public API from end to end, on every device present, and its use of the cache.
#include "compiler/import/formats/formats.h"
#include "heddle/heddle.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// ---- The linker sends the library's calls of these functions through here, to be counted. ----

static atomic_int allocations, parses;

// NOLINTBEGIN(bugprone-reserved-identifier)
#define COUNT_CALLS(counter, name, result, parameters, arguments)                                            \
  result __real_##name parameters;                                                                           \
  result __wrap_##name parameters {                                                                          \
    (counter)++;                                                                                             \
    return __real_##name arguments;                                                                          \
  }
COUNT_CALLS(allocations, malloc, void *, (size_t a), (a))
COUNT_CALLS(allocations, calloc, void *, (size_t a, size_t b), (a, b))
COUNT_CALLS(allocations, realloc, void *, (void *a, size_t b), (a, b))
COUNT_CALLS(allocations, aligned_alloc, void *, (size_t a, size_t b), (a, b))
COUNT_CALLS(allocations, mmap, void *, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
COUNT_CALLS(parses, hd_source_model_parse, hd_source_model *, (hd_context * a, hd_model_source *b), (a, b))
// NOLINTEND(bugprone-reserved-identifier)

// ---- Helpers ----

enum { MAX_BATCH = 4 };
static const char model_path[] = "model.onnx";

static hd_model *load_with(hd_model_options options) {
  hd_model *model;
  options.struct_size = sizeof options;
  options.cache_dir = "cache";
  expect_ok(hd_model_load(model_path, &options, &model));
  return model;
}

static hd_model *load_on(const char *device) {
  hd_model *model = NULL;
  hd_status status = hd_model_load(
      model_path, &(hd_model_options){sizeof(hd_model_options), .device = device, .cache_dir = "cache"},
      &model);
  if (!status) status = hd_compiler_check(hd_model_device(model)->api);
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    hd_model_destroy(model);
    skip();
  }
  expect_ok(status);
  return model;
}

static hd_tensor batch_of(int64_t batch, const float *data) {
  return (hd_tensor){HD_F32, {2, {batch, 4}}, data, (size_t)batch * 4 * sizeof(float)};
}

// Runs the scaling model on first, first + 1, ..., always through the same two buffers.
static hd_program *expect_scale(hd_model *model, float scale, int batch, float first) {
  static float x[MAX_BATCH * 4], y[MAX_BATCH * 4];
  for (int at = 0; at < MAX_BATCH * 4; at++) x[at] = first + (float)at, y[at] = -1;
  hd_tensor input = batch_of(batch, x);
  hd_program *program;
  expect_ok(hd_model_compile(model, &input, 1, &program));
  assert_int_equal(hd_program_output(program, 0)->shape.dims[0], batch);
  expect_ok(hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
  for (int at = 0; at < MAX_BATCH * 4; at++)
    assert_true(y[at] == (at < batch * 4 ? x[at] * scale * (float)(at % 4 + 1) : -1));
  return program;
}

// Loads, checks the answer, and tells how the program was made.
static hd_program_info start(const char *device, float scale) {
  hd_model *model = load_on(device);
  hd_program_info info = *hd_program_get_info(expect_scale(model, scale, 1, 1));
  hd_model_destroy(model);
  return info;
}

// ---- On every device ----

static void inputs_a_b_a_each_get_their_answer(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model *model = load_on(*state);
  expect_scale(model, 2, 1, 10);
  expect_scale(model, 2, 1, -30);
  expect_scale(model, 2, 1, 10);
  hd_model_destroy(model);
}

static void batches_1_2_1_each_get_their_program(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model *model = load_on(*state);
  hd_program *one = expect_scale(model, 2, 1, 1), *two = expect_scale(model, 2, 2, 5);
  assert_ptr_not_equal(one, two);
  assert_ptr_equal(expect_scale(model, 2, 1, 9), one);
  expect_scale(model, 2, 0, 0);
  hd_model_discard(model, one);
  assert_ptr_equal(expect_scale(model, 2, 2, 3), two);
  assert_true(hd_program_get_info(expect_scale(model, 2, 1, 7))->from_cache);
  hd_model_destroy(model);
}

static void the_least_recently_used_program_is_discarded(void **state) {
  (void)state;
  write_scaling_model(model_path, 2, NULL);
  hd_model *model = load_with((hd_model_options){.device = "cpu", .max_programs = 2});
  static const int batches[] = {1, 2, 1, 3};
  for (int at = 0; at < 4; at++) expect_scale(model, 2, batches[at], 5);
  for (int batch = 1; batch <= 3; batch++) {
    hd_tensor input = batch_of(batch, NULL);
    assert_int_equal(hd_model_find_program(model, &input, 1) != NULL, batch != 2);
  }
  expect_scale(model, 2, 2, 7);
  hd_model_destroy(model);
}

static void pinned_values_never_get_a_stale_answer(void **state) {
  write_reshaping_model(model_path);
  float x[6] = {1, 2, 3, 4, 5, 6}, y[6];
  int64_t shape[2];
  hd_tensor inputs[] = {{HD_F32, {1, {6}}, x, sizeof x}, {HD_I64, {1, {2}}, shape, sizeof shape}};
  hd_buffer output = {y, sizeof y};
  for (int is_warm = 0; is_warm < 2; is_warm++) {
    hd_model *model = load_on(*state);
    hd_program *program = NULL;
    for (int turn = 0; turn < 3; turn++) {
      shape[0] = turn == 1 ? 3 : 2;
      shape[1] = 6 / shape[0];
      x[0]++;
      if (program)
        expect_error(hd_program_run(program, inputs, 2, &output, 1), "input 'shape' decide a shape");
      expect_ok(hd_model_compile(model, inputs, 2, &program));
      assert_int_equal(hd_program_get_info(program)->from_cache, is_warm);
      assert_true(!hd_program_input(program, 0)->is_pinned && hd_program_input(program, 1)->is_pinned);
      assert_memory_equal(hd_program_output(program, 0)->shape.dims, shape, sizeof shape);
      expect_ok(hd_program_run(program, inputs, 2, &output, 1));
      assert_memory_equal(y, x, sizeof x);
    }
    expect_error(hd_model_compile(model, (hd_tensor[]){inputs[0], {HD_I64, {1, {2}}, NULL, 0}}, 2, &program),
                 "shape");
    hd_model_destroy(model);
  }
}

static void a_warm_start_neither_parses_nor_compiles(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_program_info cold = start(*state, 2);
  assert_true(!cold.from_cache && cold.kernels_compiled > 0 && cold.launch_count > 0);
  parses = 0;
  hd_model *model = load_on(*state);
  const hd_program_info *warm = hd_program_get_info(expect_scale(model, 2, 1, 1));
  assert_true(warm->from_cache && warm->kernels_compiled == 0);
  assert_int_equal(parses, 0);
  const hd_tensor_info *input = hd_model_input(model, 0);
  assert_string_equal(input->name, "x");
  assert_string_equal(input->symbols[0], "batch");
  assert_true(input->shape.dims[0] == -1 && input->shape.dims[1] == 4 && !input->symbols[1]);
  assert_string_equal(hd_model_output(model, 0)->name, "y");
  hd_model_destroy(model);
}

// ---- On the CPU ----

static void a_run_allocates_nothing(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model *model = load_on(*state);
  hd_program *program;
  hd_tensor input = batch_of(MAX_BATCH, NULL);
  expect_ok(hd_model_compile(model, &input, 1, &program));
  assert_true(allocations > 0);
  allocations = 0;
  expect_scale(model, 2, MAX_BATCH, 1);
  assert_int_equal(allocations, 0);
  hd_model_destroy(model);
}

static int count_compiler(struct dl_phdr_info *library, size_t size, void *count) {
  (void)size;
  *(int *)count += strstr(library->dlpi_name, "libLLVM") || strstr(library->dlpi_name, "libnvrtc");
  return 0;
}

// Run as a process of its own. It chooses the default device, which is what asks about compilers.
static int report_start(void) {
  int before = 0, after = 0; // a preloaded tool may bring its own
  dl_iterate_phdr(count_compiler, &before);
  hd_model *model = load_with((hd_model_options){0});
  bool from_cache = hd_program_get_info(expect_scale(model, 2, 1, 1))->from_cache;
  bool is_opencl = hd_model_device(model)->api == HD_OPENCL; // whose driver may bring its own LLVM
  hd_model_destroy(model);
  dl_iterate_phdr(count_compiler, &after);
  return !from_cache || (!is_opencl && after != before);
}

static void a_second_process_loads_no_compiler(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model_destroy(load_on(*state));
  hd_model *model = load_with((hd_model_options){0});
  expect_scale(model, 2, 1, 1);
  hd_model_destroy(model);
  pid_t child;
  int status;
  assert_int_equal(
      posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"api", "warm", NULL}, environ), 0);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static void a_changed_model_is_noticed(void **state) {
  for (int scale = 1; scale <= 20; scale++) {
    write_scaling_model(model_path, (float)(scale % 3), NULL);
    assert_int_equal(start(*state, (float)(scale % 3)).from_cache, scale > 3);
  }
  write_scaling_model(model_path, 5, NULL);
  start(*state, 5);
  struct stat before;
  assert_int_equal(stat(model_path, &before), 0);
  write_scaling_model(model_path, 6, NULL); // of the same size, and with its old time put back
  assert_int_equal(utimensat(AT_FDCWD, model_path, (struct timespec[]){before.st_atim, before.st_mtim}, 0),
                   0);
  start(*state, 6);
}

static void changed_external_weights_are_noticed(void **state) {
  write_scaling_model(model_path, 2, "weights.bin");
  start(*state, 2);
  parses = 0;
  assert_true(start(*state, 2).from_cache && parses == 0);
  hd_model *model = load_on(*state);
  expect_scale(model, 2, 1, 1);
  write_file("weights.bin", (float[]){3, 6, 9, 12}, 4 * sizeof(float));
  start(*state, 3);
  expect_scale(model, 2, 1, 1);
  hd_program *program;
  hd_tensor input = batch_of(2, NULL);
  expect_error(hd_model_compile(model, &input, 1, &program), "weights.bin has changed");
  hd_model_destroy(model);
}

static void a_loaded_model_survives_a_change_of_folder(void **state) {
  write_scaling_model(model_path, 2, "weights.bin");
  hd_model *model = load_on(*state);
  expect_scale(model, 2, 1, 1);
  assert_true(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
  expect_scale(model, 2, 2, 1);
  assert_true(chdir("..") == 0);
  hd_model_destroy(model);
}

static void a_loaded_model_keeps_its_meaning(void **state) {
  write_scaling_model(model_path, 2, NULL);
  start(*state, 2);
  hd_model *model = load_on(*state);
  hd_program *program;
  hd_tensor input = batch_of(2, NULL);
  write_scaling_model(model_path, 3, NULL);
  expect_error(hd_model_compile(model, &input, 1, &program), "model.onnx has changed");
  write_scaling_model(model_path, 2, NULL);
  write_scaling_model("other.onnx", 4, NULL);
  assert_int_equal(rename("other.onnx", model_path), 0);
  expect_scale(model, 2, 2, 1);
  hd_model_destroy(model);
}

static void damaged_entries_are_rebuilt(void **state) {
  write_scaling_model(model_path, 2, NULL);
  start(*state, 2);
  assert_int_equal(visit_files("cache/*.hdplan", damage_file), 1);
  hd_program_info info = start(*state, 2);
  assert_true(!info.from_cache && info.kernels_compiled == 0);
  assert_true(start(*state, 2).from_cache);
  assert_true(visit_files("cache/*", damage_file) >= 3);
  info = start(*state, 2);
  assert_true(!info.from_cache && info.kernels_compiled > 0);
  assert_true(start(*state, 2).from_cache);
}

static bool is_cached_with(hd_model_options options) {
  options.device = "cpu";
  hd_model *model = load_with(options);
  bool from_cache = hd_program_get_info(expect_scale(model, 2, 1, 1))->from_cache;
  hd_model_destroy(model);
  return from_cache;
}

static void ops_schedules_and_threads_are_in_the_key(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model_destroy(load_on(*state));
  assert_false(is_cached_with((hd_model_options){.threads = 1, .no_cache = true}));
  assert_int_equal(visit_files("cache/*.hdplan", NULL), 0);
  assert_int_equal(mkdir("mine", 0700), 0);
  const char *folder = "mine";
  const hd_model_options variants[] = {{.threads = 1},
                                       {.threads = 3},
                                       {.threads = 1, .op_paths = &folder, .op_path_count = 1},
                                       {.threads = 1, .schedule_paths = &folder, .schedule_path_count = 1}};
  for (int edit = 0; edit < 2; edit++) {
    write_file("mine/a.op", "\n\n", 1 + (size_t)edit);
    write_file("mine/a.sched", "\n\n", 1 + (size_t)edit);
    for (int at = 2 * edit; at < HD_COUNT(variants); at++) {
      assert_false(is_cached_with(variants[at]));
      assert_true(is_cached_with(variants[at]));
    }
  }
}

static void mistakes_are_named(void **state) {
  hd_model *model;
  hd_program *program;
  hd_model_options options = {.device = "cpu", .no_cache = true};
  expect_error(hd_model_load(model_path, &options, &model), "struct_size");
  options.struct_size = sizeof options;
  expect_error(hd_model_load(model_path, &options, &model), "cannot read model.onnx: No such file");
  expect_error(hd_model_load(".", &options, &model), "it is a folder");
  write_scaling_model(model_path, 2, NULL);
  options.op_paths = (const char *[]){"."};
  options.op_path_count = 1;
  expect_error(hd_model_load(model_path, &options, &model), "holds no .op file");

  model = load_on(*state);
  float x[4] = {0};
  hd_tensor input = {HD_F32, {2, {1, 3}}, x, sizeof x};
  expect_error(hd_model_compile(model, &input, 1, &program), "model.onnx: input 'x' has the wrong shape");
  expect_error(hd_model_compile(model, NULL, 0, &program), "has 1 input, but was given 0");
  input = (hd_tensor){HD_F32, {2, {2, 4}}, x, sizeof x};
  expect_error(hd_model_compile(model, &input, 1, &program), "needs 32 bytes, but its buffer has 16");
  expect_scale(model, 2, 1, 1);
  hd_model_destroy(model);
}

static void expect_shown(hd_model *model, hd_show_view view, const char *target, const char *expected) {
  hd_tensor input = batch_of(3, NULL);
  char *text;
  expect_ok(hd_model_show(model, &input, 1,
                          &(hd_show_options){sizeof(hd_show_options), view, "layer", target, NULL}, &text));
  if (!strstr(text, expected)) fail_msg("expected \"%s\" in:\n%s", expected, text);
  free(text);
}

static void absent_targets_can_be_shown(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model *model = load_on(*state);
  expect_shown(model, HD_SHOW_GRAPH, NULL, "[3, 4]");
  expect_shown(model, HD_SHOW_LOOPS, NULL, "layer");
  expect_shown(model, HD_SHOW_SOURCE, "cpu", "define ");
  expect_shown(model, HD_SHOW_SOURCE, "cuda:sm_80", "__global__");
  expect_shown(model, HD_SHOW_SOURCE, "opencl", "kernel ");
  hd_tensor input = batch_of(3, NULL);
  char *text;
  expect_error(hd_model_show(model, &input, 1,
                             &(hd_show_options){sizeof(hd_show_options), .target = "cuda:90"}, &text),
               "unknown target 'cuda:90'");
  hd_model_destroy(model);
}

static void *compile_batch(void *model) {
  hd_tensor input = batch_of(1, NULL);
  hd_program *program;
  return hd_model_compile(model, &input, 1, &program);
}

static void threads_with_small_stacks_compile_at_once(void **state) {
  write_scaling_model(model_path, 2, NULL);
  hd_model *models[3];
  pthread_t threads[3];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  for (int at = 0; at < 3; at++) models[at] = load_on(*state);
  for (int at = 0; at < 3; at++)
    assert_int_equal(pthread_create(&threads[at], &small, compile_batch, models[at]), 0);
  pthread_attr_destroy(&small);
  for (int at = 0; at < 3; at++) {
    void *status;
    pthread_join(threads[at], &status);
    expect_ok(status);
    expect_scale(models[at], 2, 1, 1);
    hd_model_destroy(models[at]);
  }
}

#define ON(device, test)                                                                                     \
  { #test " on " device, test, enter_scratch, leave_scratch, device }
#define ON_ALL(test) ON("cpu", test), ON("cuda", test), ON("opencl", test)

int main(int count, char **arguments) {
  if (count == 2 && strcmp(arguments[1], "warm") == 0) return report_start();
  unsetenv("HEDDLE_CACHE_LIMIT");
  const struct CMUnitTest tests[] = {
      ON_ALL(inputs_a_b_a_each_get_their_answer),
      ON_ALL(batches_1_2_1_each_get_their_program),
      ON("cpu", the_least_recently_used_program_is_discarded),
      ON_ALL(pinned_values_never_get_a_stale_answer),
      ON_ALL(a_warm_start_neither_parses_nor_compiles),
      ON("cpu", a_run_allocates_nothing),
      ON("cpu", a_second_process_loads_no_compiler),
      ON("cpu", a_changed_model_is_noticed),
      ON("cpu", changed_external_weights_are_noticed),
      ON("cpu", a_loaded_model_survives_a_change_of_folder),
      ON("cpu", a_loaded_model_keeps_its_meaning),
      ON("cpu", damaged_entries_are_rebuilt),
      ON("cpu", ops_schedules_and_threads_are_in_the_key),
      ON("cpu", mistakes_are_named),
      ON("cpu", absent_targets_can_be_shown),
      ON("cpu", threads_with_small_stacks_compile_at_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
