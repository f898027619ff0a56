// Cancelling, forking and exiting in the middle of the compiler's work.
#include "heddle/stream.h"
#include "runtime/process.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const float x[4] = {1, 1, 1, 1};
static const hd_tensor input = {HD_F32, {2, {1, 4}}, x, sizeof x};

// While `holds` is set, a compile stays in its first report of progress, until it is cancelled.
static atomic_bool holds, is_held, wants_stop, was_released;

// It stands for a destructor that LLVM adds in the middle of a compile.
static void destroy_static_object(void) {
  _exit(!was_released);
}

// With this, it adds that destructor there instead, and stays after its first kernel.
static bool holds_later;

static void hold(void *state, const char *phase, int done, int total) {
  (void)state, (void)done, (void)total;
  if (holds_later && strcmp(phase, "compiling kernels") != 0) {
    if (strcmp(phase, "scheduling layers") == 0) atexit(destroy_static_object);
    return;
  }
  for (is_held = holds; holds && !hd_work_is_cancelled();) usleep(1000);
  was_released = true;
}

static bool should_stop(void *state) {
  return is_held && *(atomic_bool *)state;
}

static hd_model *load(void) {
  hd_model_options options = {.struct_size = sizeof options,
                              .device = "cpu",
                              .cache_dir = "cache",
                              .progress = hold,
                              .should_stop = should_stop,
                              .stop_state = &wants_stop};
  hd_model *model;
  write_scaling_model("model.onnx", 2, NULL);
  expect_ok(hd_model_load("model.onnx", &options, &model));
  return model;
}

static hd_status run(hd_model *model) {
  float y[4] = {0};
  hd_program *program;
  HD_TRY(hd_model_compile(model, &input, 1, &program));
  HD_TRY(hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
  return y[3] == 8 ? NULL : hd_status_make(HD_INTERNAL, "the answer is wrong");
}

static void *run_on_thread(void *model) {
  return run(model);
}

static pthread_t start_held_compile(hd_model *model) {
  pthread_t thread;
  holds = true;
  is_held = was_released = false;
  assert_int_equal(pthread_create(&thread, NULL, run_on_thread, model), 0);
  while (!is_held) usleep(1000);
  return thread;
}

static bool says(hd_status status, const char *words) {
  bool does = strstr(hd_status_message(status), words);
  hd_status_free(status);
  return does;
}

static void expect_success(pid_t child) {
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static void a_cancelled_compile_keeps_nothing_and_can_be_repeated(void **state) {
  (void)state;
  hd_model *model = load();
  holds = wants_stop = true;
  hd_status status = run(model);
  holds = wants_stop = false;
  assert_int_equal(hd_status_code(status), HD_CANCELLED);
  hd_status_free(status);
  assert_null(hd_model_find_program(model, &input, 1));
  assert_int_equal(visit_files("cache/*.hdplan", NULL), 0);
  expect_ok(run(model));
  assert_non_null(hd_model_find_program(model, &input, 1));
  hd_model_destroy(model);
}

static void a_child_refuses_what_the_fork_cut_short(void **state) {
  (void)state;
  hd_model *model = load(), *idle = load(), *streaming = load();
  hd_stream *stream;
  expect_ok(run(idle));
  expect_ok(hd_stream_create(streaming, 0, &stream));
  expect_ok(hd_stream_push(stream, &input, 1));
  const hd_tensor *outputs;
  expect_ok(hd_stream_pull(stream, &outputs));
  expect_ok(hd_cache_clear("cache"));
  pthread_t thread = start_held_compile(model);
  pid_t child = fork();
  if (!child) {
    bool is_right = !run(idle) && says(run(model), "load it again") &&
                    says(hd_stream_push(stream, &input, 1), "load it again") &&
                    says(hd_compiler_check(HD_CPU), "cannot compile");
    hd_stream_destroy(stream);
    hd_model_destroy(model);
    _exit(!is_right);
  }
  expect_success(child);
  holds = false;
  void *status;
  pthread_join(thread, &status);
  expect_ok(status);
  hd_stream_destroy(stream);
  hd_model_destroy(model);
  hd_model_destroy(idle);
  hd_model_destroy(streaming);
}

static void expect_clean_exit(char *thread) {
  pid_t child;
  assert_int_equal(
      posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"test", thread, NULL}, environ), 0);
  expect_success(child);
}

static void exit_waits_until_the_compiler_has_stopped(void **state) {
  (void)state;
  expect_clean_exit("main");
  expect_clean_exit("other");
}

static void *call_exit(void *unused) {
  (void)unused;
  exit(1);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(int argc, char **argv) {
  if (argc > 1) {
    holds_later = strcmp(argv[1], "other") == 0;
    start_held_compile(load());
    pthread_t other;
    if (holds_later && pthread_create(&other, NULL, call_exit, NULL) == 0) pthread_join(other, NULL);
    atexit(destroy_static_object);
    return 1;
  }
  const struct CMUnitTest tests[] = {
      IN_SCRATCH(a_cancelled_compile_keeps_nothing_and_can_be_repeated),
      IN_SCRATCH(a_child_refuses_what_the_fork_cut_short),
      IN_SCRATCH(exit_waits_until_the_compiler_has_stopped),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
