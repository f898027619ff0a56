// Each thread has a share: a range of tasks in one atomic word. It takes chunks from the front of its own,
// and then from the back of the others'. So in the usual case a thread runs the same contiguous part of each
// kernel, and finds its data in its own cache.
//
// A job ends when its tasks have, not when every worker has reported. A worker that is asleep, has lost its
// core, or was left behind by fork() therefore delays nobody: the others take its share. A late worker cannot
// mix up two jobs, because it reads the job only after claiming tasks, and that job cannot end without them.
#include "runtime/pool.h"

#include "runtime/host.h"
#include "runtime/system.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
  LINE_BYTES = 128,  // adjacent cache lines are fetched in pairs
  CHUNK_DIVISOR = 3, // a chunk is this part of what is left in a share
  SPINS = 512,       // between offers of the core to another thread: some tens of microseconds
  STACK_BYTES = 8 << 20,
};
// Longer than the usual gap between two parallel kernels, since waking a sleeper costs about 50 microseconds.
static const double awake_ms = 1.0;

// A counter that threads can wait on.
typedef struct {
  _Alignas(LINE_BYTES) _Atomic uint32_t value;
  _Atomic bool has_sleepers;
} beacon;

typedef struct {
  _Alignas(LINE_BYTES) _Atomic uint64_t share; // units [low half, high half)
  hd_pool *pool;
  pthread_t thread;
} member;

struct hd_pool {
  int threads, started;
  pid_t process;
  _Atomic bool is_closing;
  _Alignas(LINE_BYTES) hd_job job;
  int64_t grain;    // tasks in a unit: 1, unless their number needs more than 32 bits
  beacon jobs;      // how many were posted
  beacon remaining; // units of the current job
  member members[]; // the first is the caller
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

// Returns the new value.
static uint32_t await_change(beacon *b, uint32_t old) {
  double deadline = 0;
  for (;;) {
    for (int spin = 0; spin < SPINS; spin++) {
      uint32_t value = atomic_load_explicit(&b->value, memory_order_acquire);
      if (value != old) return value;
      relax();
    }
    double now = hd_now_ms();
    if (deadline == 0) deadline = now + awake_ms;
    if (now < deadline) {
      sched_yield();
      continue;
    }
    atomic_store(&b->has_sleepers, true);
    syscall(SYS_futex, &b->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
  }
}

static void wake(beacon *b) {
  if (atomic_load(&b->has_sleepers) && atomic_exchange(&b->has_sleepers, false))
    syscall(SYS_futex, &b->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static uint64_t make_range(uint64_t begin, uint64_t end) {
  return begin | end << 32;
}

// Returns how many units it claimed, or 0 if the share is empty.
static uint32_t claim(member *from, bool is_own, uint32_t *out_first) {
  uint64_t range = atomic_load_explicit(&from->share, memory_order_relaxed);
  for (;;) {
    uint32_t begin = (uint32_t)range, end = (uint32_t)(range >> 32);
    if (begin == end) return 0;
    uint32_t count = (end - begin + CHUNK_DIVISOR - 1) / CHUNK_DIVISOR;
    *out_first = is_own ? begin : end - count;
    uint64_t rest = is_own ? make_range(begin + count, end) : make_range(begin, end - count);
    if (atomic_compare_exchange_weak(&from->share, &range, rest)) return count;
  }
}

static void take_part(hd_pool *pool, int self) {
  const hd_job *job = &pool->job;
  for (int step = 0; step < pool->threads; step++) {
    member *from = &pool->members[(self + step) % pool->threads];
    uint32_t done = 0;
    for (uint32_t first, count; (count = claim(from, step == 0, &first)); done += count) {
      int64_t begin = first * pool->grain, end = begin + count * pool->grain;
      job->kernel(job->arguments, begin, end < job->tasks ? end : job->tasks,
                  job->scratch + (size_t)self * job->scratch_stride);
    }
    if (done && atomic_fetch_sub(&pool->remaining.value, done) == done) {
      wake(&pool->remaining);
      return;
    }
  }
}

static void *serve(void *argument) {
  member *self = argument;
  hd_pool *pool = self->pool;
  hd_float_state_enter();
  for (uint32_t seen = 0;;) {
    seen = await_change(&pool->jobs, seen);
    if (atomic_load(&pool->is_closing)) return NULL;
    take_part(pool, (int)(self - pool->members));
  }
}

static void post(hd_pool *pool) {
  atomic_fetch_add(&pool->jobs.value, 1);
  wake(&pool->jobs);
}

void hd_pool_run(hd_pool *pool, const hd_job *job) {
  if (job->tasks == 1 || pool->threads == 1) {
    job->kernel(job->arguments, 0, job->tasks, job->scratch);
    return;
  }
  pool->job = *job;
  pool->grain = job->tasks / INT32_MAX + 1;
  uint64_t units = (uint64_t)((job->tasks + pool->grain - 1) / pool->grain),
           threads = (uint64_t)pool->threads;
  atomic_store_explicit(&pool->remaining.value, (uint32_t)units, memory_order_relaxed);
  // Rounding up gives the odd tasks to the first threads, and so to the caller, who starts soonest.
  for (uint64_t at = 0, begin = 0, end; at < threads; at++, begin = end) {
    end = (units * (at + 1) + threads - 1) / threads;
    atomic_store_explicit(&pool->members[at].share, make_range(begin, end), memory_order_release);
  }
  post(pool);
  take_part(pool, 0);
  for (uint32_t left = atomic_load(&pool->remaining.value); left;)
    left = await_change(&pool->remaining, left);
}

// Returns an error number. The workers block all signals, which are the application's business.
static int start_workers(hd_pool *pool) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int error = 0;
  while (!error && pool->started + 1 < pool->threads) {
    member *worker = &pool->members[pool->started + 1];
    worker->pool = pool;
    error = pthread_create(&worker->thread, &attributes, serve, worker);
    pool->started += !error;
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

hd_status hd_pool_create(int threads, hd_pool **out_pool) {
  size_t size = sizeof(hd_pool) + (size_t)threads * sizeof(member);
  hd_pool *pool = aligned_alloc(LINE_BYTES, size);
  if (!pool) return hd_out_of_memory();
  memset(pool, 0, size);
  pool->threads = threads;
  pool->process = getpid();
  int error = start_workers(pool);
  if (error) {
    hd_pool_destroy(pool);
    return hd_status_make(HD_OUT_OF_MEMORY, "cannot start %d threads: %s", threads, strerror(error));
  }
  *out_pool = pool;
  return NULL;
}

void hd_pool_destroy(hd_pool *pool) {
  if (!pool) return;
  atomic_store(&pool->is_closing, true);
  post(pool);
  if (pool->process == getpid()) // a forked child has no workers to wait for
    for (int at = 1; at <= pool->started; at++) pthread_join(pool->members[at].thread, NULL);
  free(pool);
}
