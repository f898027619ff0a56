// The thread pool, and how many threads it gets.
#include "runtime/pool.h"
#include "runtime/host.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TASKS = 300, MAX_THREADS = 9, STRIDE = 64 };

static _Alignas(STRIDE) char scratch[MAX_THREADS * STRIDE];

// Plain stores, so that a task run twice, or a scratch area shared, is also a race for a sanitizer to see.
static void count(void *const *arguments, int64_t begin, int64_t end, void *own) {
  for (int64_t at = begin; at < end; at++) ((int *)arguments[0])[at]++, ++*(int64_t *)own;
}

static bool runs_each_once(hd_pool *pool, int64_t tasks) {
  int runs[MAX_TASKS + 1] = {0};
  memset(scratch, 0, sizeof scratch);
  hd_pool_run(pool, &(hd_job){count, (void *[]){runs}, tasks, scratch, STRIDE});
  int64_t total = 0;
  for (size_t thread = 0; thread < MAX_THREADS; thread++) total += *(int64_t *)&scratch[thread * STRIDE];
  for (int at = 0; at <= MAX_TASKS; at++)
    if (runs[at] != (at < tasks)) return false;
  return total == tasks;
}

static void every_task_runs_once(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (int threads = 1; threads <= MAX_THREADS; threads++) {
    hd_pool *pool;
    expect_ok(hd_pool_create(threads, &pool));
    for (int job = 0; job < 4000; job++) {
      if (job % 1000 == 0) usleep(3000); // the workers fall asleep
      assert_true(runs_each_once(pool, random_between(&seed, 1, job % 2 ? 12 : MAX_TASKS)));
    }
    hd_pool_destroy(pool);
  }
}

// Ends only if all tasks are running at once.
static void meet(void *const *arguments, int64_t begin, int64_t end, void *own) {
  atomic_int *absent = arguments[0];
  (void)begin, (void)end, (void)own;
  atomic_fetch_sub(absent, 1);
  while (atomic_load(absent)) sched_yield();
}

static void sleeping_workers_wake_for_a_job(void **state) {
  (void)state;
  hd_pool *pool;
  expect_ok(hd_pool_create(4, &pool));
  for (int job = 0; job < 10; job++) {
    atomic_int absent = 4;
    usleep(job % 2 ? 5000 : 0);
    hd_pool_run(pool, &(hd_job){meet, (void *[]){&absent}, 4, scratch, STRIDE});
    assert_int_equal(absent, 0);
  }
  hd_pool_destroy(pool);
}

static void note_thread(void *const *arguments, int64_t begin, int64_t end, void *own) {
  (void)begin, (void)end, (void)own;
  *(pthread_t *)arguments[0] = pthread_self();
}

static void sum_ranges(void *const *arguments, int64_t begin, int64_t end, void *own) {
  (void)own;
  atomic_fetch_add((_Atomic int64_t *)arguments[0], end - begin);
}

static void one_task_stays_on_the_caller_and_billions_are_counted(void **state) {
  (void)state;
  hd_pool *pool;
  expect_ok(hd_pool_create(3, &pool));
  pthread_t runner;
  hd_pool_run(pool, &(hd_job){note_thread, (void *[]){&runner}, 1, scratch, STRIDE});
  assert_true(pthread_equal(runner, pthread_self()));
  _Atomic int64_t total = 0;
  hd_pool_run(pool, &(hd_job){sum_ranges, (void *[]){&total}, 20000000003, scratch, STRIDE});
  assert_int_equal(total, 20000000003);
  hd_pool_destroy(pool);
}

static void a_forked_child_works_alone(void **state) {
  (void)state;
  hd_pool *pool;
  expect_ok(hd_pool_create(3, &pool));
  pid_t child = fork();
  if (!child) {
    bool is_right = runs_each_once(pool, 100);
    hd_pool_destroy(pool);
    _exit(!is_right);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  hd_pool_destroy(pool);
}

static int threads_for(int asked) {
  hd_target target;
  expect_ok(hd_host_target(asked, &target, NULL));
  return target.units;
}

static void the_environment_sets_threads_and_level(void **state) {
  (void)state;
  hd_target target;
  unsetenv("HEDDLE_NUM_THREADS");
  setenv("HL_NUM_THREADS", "5", 1);
  assert_int_equal(threads_for(0), 5);
  setenv("HEDDLE_NUM_THREADS", "6", 1);
  assert_int_equal(threads_for(0), 6);
  assert_int_equal(threads_for(7), 7);
  setenv("HEDDLE_NUM_THREADS", "many", 1);
  expect_error(hd_host_target(0, &target, NULL), "HEDDLE_NUM_THREADS is 'many'");
  setenv("HEDDLE_CPU_LEVEL", "mmx", 1);
  expect_error(hd_host_target(1, &target, NULL), "HEDDLE_CPU_LEVEL is 'mmx'");
#ifdef __x86_64__
  setenv("HEDDLE_CPU_LEVEL", "sse4", 1);
  expect_ok(hd_host_target(1, &target, NULL));
  assert_int_equal(target.vector_bytes, 16);
  assert_null(strstr(target.features, "avx"));
#endif
}

static void write_text(const char *path, const char *text) {
  write_file(path, text, strlen(text));
}

static void the_tightest_control_group_counts(void **state) {
  (void)state;
  assert_int_equal(mkdir("outer", 0700) | mkdir("outer/inner", 0700), 0);
  write_text("outer/inner/cpu.max", "max 100000\n");
  assert_int_equal(hd_control_group_limit(".", "/outer/inner"), INT_MAX);
  write_text("outer/cpu.max", "250000 100000\n");
  assert_int_equal(hd_control_group_limit(".", "/outer/inner"), 3);
  write_text("cpu.cfs_quota_us", "50000\n");
  write_text("cpu.cfs_period_us", "100000\n");
  assert_int_equal(hd_control_group_limit(".", "/outer/inner"), 1);

  write_text("outer/inner/memory.max", "max\n");
  assert_int_equal(hd_control_group_memory(".", "/outer/inner"), INT64_MAX);
  write_text("outer/memory.max", "8589934592\n");
  assert_int_equal(hd_control_group_memory(".", "/outer/inner"), INT64_C(8) << 30);
  write_text("outer/inner/memory.limit_in_bytes", "1048576\n");
  assert_int_equal(hd_control_group_memory(".", "/outer/inner"), 1 << 20);
}

int main(void) {
  alarm(120); // a lost wake-up would hang
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_task_runs_once),
      cmocka_unit_test(sleeping_workers_wake_for_a_job),
      cmocka_unit_test(one_task_stays_on_the_caller_and_billions_are_counted),
      cmocka_unit_test(a_forked_child_works_alone),
      cmocka_unit_test(the_environment_sets_threads_and_level),
      cmocka_unit_test_setup_teardown(the_tightest_control_group_counts, enter_scratch, leave_scratch),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
