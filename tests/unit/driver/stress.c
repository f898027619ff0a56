// The public API under strain: many processes, many threads, a full disk, and a long life.
#include "heddle/heddle.h"
#include "tests/support/harness.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// ---- The linker sends the library's writes through here. ----

static enum { NO_TROUBLE, KILLED, DISK_FULL } trouble;
static atomic_size_t room; // the bytes that can be written before it strikes

// NOLINTBEGIN(bugprone-reserved-identifier)
ssize_t __real_write(int file, const void *bytes, size_t size);

ssize_t __wrap_write(int file, const void *bytes, size_t size) {
  if (trouble == NO_TROUBLE) return __real_write(file, bytes, size);
  size_t left = room;
  if (size > left) size = left;
  room = left - size;
  if (size) return __real_write(file, bytes, size);
  if (trouble == KILLED) kill(getpid(), SIGKILL);
  errno = ENOSPC;
  return -1;
}
// NOLINTEND(bugprone-reserved-identifier)

// ---- Helpers ----

enum { MODELS = 4, MOST_ROWS = 4096, WIDTH = 4 };

typedef struct {
  const char *device; // NULL for the CPU
  int model;          // its file scales by one more than this
  int rows, runs;
  bool no_cache;
  bool from_cache; // set by use_model
} use;

static const char *const paths[MODELS] = {"0.onnx", "1.onnx", "2.onnx", "3.onnx"};

static void write_models(void) {
  for (int at = 0; at < MODELS; at++) write_scaling_model(paths[at], (float)at + 1, NULL);
}

static hd_status run_and_check(hd_model *model, use *u) {
  float x[MOST_ROWS * WIDTH], y[MOST_ROWS * WIDTH];
  int count = u->rows * WIDTH;
  hd_tensor input = {HD_F32, {2, {u->rows, WIDTH}}, x, sizeof x};
  hd_program *program;
  for (int run = 0; run < u->runs; run++) {
    for (int at = 0; at < count; at++) x[at] = (float)(run + at);
    HD_TRY(hd_model_compile(model, &input, 1, &program));
    HD_TRY(hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1));
    for (int at = 0; at < count; at++)
      if (y[at] != x[at] * (float)((u->model + 1) * (at % WIDTH + 1)))
        return hd_status_make(HD_INTERNAL, "element %d of run %d is %g", at, run, y[at]);
    u->from_cache = hd_program_get_info(program)->from_cache;
  }
  return NULL;
}

static hd_status use_model(use *u) {
  hd_model_options options = {sizeof options, .device = u->device ? u->device : "cpu", .threads = 2,
                              .cache_dir = "cache", .no_cache = u->no_cache};
  hd_model *model;
  HD_TRY(hd_model_load(paths[u->model], &options, &model));
  hd_status status = run_and_check(model, u);
  hd_model_destroy(model);
  return status;
}

static void need_device(const char *device) {
  hd_status status = use_model(&(use){.rows = 1, .runs = 1, .device = device, .no_cache = true});
  if (hd_status_code(status) == HD_UNAVAILABLE) {
    hd_status_free(status);
    skip();
  }
  expect_ok(status);
}

// ---- The cache ----

enum { PROCESSES = 8, SHAPES = 3 };

static hd_status use_every_shape(int first, bool *out_all_cached) {
  *out_all_cached = true;
  for (int turn = 0; turn < SHAPES; turn++) {
    use u = {.rows = 1 + (first + turn) % SHAPES, .runs = 2};
    HD_TRY(use_model(&u));
    *out_all_cached &= u.from_cache;
  }
  return NULL;
}

// The first is killed in its first write. It has a shape of its own, so that it is sure to make one.
static int be_a_process(int number) {
  bool all_cached;
  if (number == 0) trouble = KILLED, room = 100;
  hd_status status =
      number ? use_every_shape(number, &all_cached) : use_model(&(use){.rows = SHAPES + 1, .runs = 1});
  if (status) fprintf(stderr, "%s\n", hd_status_message(status));
  return status != NULL;
}

static void eight_processes_fill_one_cache_and_one_is_killed(void **state) {
  write_models();
  need_device(*state);
  pid_t children[PROCESSES];
  for (int at = 0; at < PROCESSES; at++)
    assert_int_equal(posix_spawn(&children[at], "/proc/self/exe", NULL, NULL,
                                 (char *[]){"stress", (char[]){(char)('0' + at), 0}, NULL}, environ),
                     0);
  for (int at = 0, status; at < PROCESSES; at++) {
    assert_int_equal(waitpid(children[at], &status, 0), children[at]);
    assert_true(at ? status == 0 : WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  }
  assert_int_equal(visit_files("cache/*.hdpart-*", NULL), 1);
  bool all_cached;
  expect_ok(use_every_shape(0, &all_cached));
  assert_true(all_cached);
  expect_ok(use_model(&(use){.rows = SHAPES + 1, .runs = 1}));
}

static void a_full_disk_loses_no_entry(void **state) {
  write_models();
  need_device(*state);
  bool all_cached;
  expect_ok(use_every_shape(0, &all_cached));
  for (size_t left = 0; left < 4000; left += 700) {
    trouble = DISK_FULL, room = left;
    hd_status status = use_model(&(use){.model = 1, .rows = 10 + (int)left / 700, .runs = 1});
    trouble = NO_TROUBLE;
    expect_ok(status);
  }
  assert_int_equal(visit_files("cache/*.hdpart-*", NULL), 0);
  expect_ok(use_every_shape(0, &all_cached));
  assert_true(all_cached);
}

// ---- Threads ----

static void *be_a_thread(void *argument) {
  use *u = argument;
  bool is_cpu = strcmp(u->device, "cpu") == 0;
  HD_TRY(use_model(u));
  for (u->rows = MOST_ROWS; is_cpu && u->rows > MOST_ROWS - 2; u->rows--) HD_TRY(use_model(u));
  return NULL;
}

static void threads_compile_and_run_different_models(void **state) {
  write_models();
  use uses[MODELS];
  pthread_t threads[MODELS];
  hd_status statuses[MODELS];
  for (int at = 0; at < MODELS; at++) {
    uses[at] = (use){.model = at, .rows = 3, .runs = 50, .device = *state};
    assert_int_equal(pthread_create(&threads[at], NULL, be_a_thread, &uses[at]), 0);
  }
  for (int at = 0; at < MODELS; at++) pthread_join(threads[at], (void **)&statuses[at]);
  bool is_absent = hd_status_code(statuses[0]) == HD_UNAVAILABLE;
  for (int at = 0; at < MODELS; at++) (is_absent ? hd_status_free : expect_ok)(statuses[at]);
  if (is_absent) skip();
}

// ---- A long life ----

typedef struct {
  long heap_bytes, mappings, files, threads;
} holdings;

static holdings measure(void) {
  struct mallinfo2 heap = mallinfo2();
  holdings now = {(long)(heap.uordblks + heap.hblkhd), 0, visit_files("/proc/self/fd/*", NULL),
                  visit_files("/proc/self/task/*", NULL)};
  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  for (int c; (c = fgetc(maps)) != EOF;) now.mappings += c == '\n';
  fclose(maps);
  return now;
}

static void live(const char *device, int runs, int loads, int compiles) {
  expect_ok(use_model(&(use){.rows = 1, .runs = runs, .device = device}));
  for (int load = 0; load < loads + compiles; load++)
    expect_ok(use_model(
        &(use){.model = load % MODELS, .rows = 1, .runs = 1, .device = device, .no_cache = load >= loads}));
}

static void memory_stays_flat(void **state) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  skip(); // they hold freed memory back
#endif
  enum { RUNS = 100000, LOADS = 1000, COMPILES = 20 };
  bool is_cuda = strcmp(*state, "cuda") == 0;
  write_models();
  need_device(*state);
  live(*state, 100, 50, COMPILES / 2);
  holdings before = measure();
  live(*state, RUNS, 0, 0);
  holdings after_runs = measure();
  live(*state, 1, LOADS, COMPILES);
  holdings after = measure();
  // The least block of the heap has 32 bytes, so a leak of one in each load would show. NVIDIA's driver keeps
  // about 290 bytes of each, so executor.c checks CUDA's loads, against a stand-in that counts what is live.
  holdings *own = is_cuda ? &after_runs : &after;
  assert_true(own->heap_bytes - before.heap_bytes < 16 * (long)LOADS);
  assert_true(after.mappings - before.mappings < COMPILES / 2);
  assert_int_equal(after.files, before.files);
  assert_true(after.threads <= before.threads + 2); // one that has been joined may still be listed
}

#define ON(device, test)                                                                                     \
  { #test " on " device, test, enter_scratch, leave_scratch, device }

int main(int count, char **arguments) {
  if (count == 2 && strlen(arguments[1]) == 1 && *arguments[1] != '*')
    return be_a_process(*arguments[1] - '0');
  unsetenv("HEDDLE_CACHE_LIMIT");
  // Threads come first, so that they are also the ones to load the compilers and drivers.
  const struct CMUnitTest tests[] = {
      ON("cpu", threads_compile_and_run_different_models),
      ON("opencl", threads_compile_and_run_different_models),
      ON("cuda", threads_compile_and_run_different_models),
      ON("cpu", eight_processes_fill_one_cache_and_one_is_killed),
      ON("cpu", a_full_disk_loses_no_entry),
      ON("cpu", memory_stays_flat),
      ON("cuda", memory_stays_flat),
  };
  if (count > 1) cmocka_set_test_filter(arguments[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
