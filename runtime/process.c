#include "runtime/process.h"

#include "runtime/system.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
  EXIT_WAIT_MS = 60000, // a driver that hangs must not keep the process for ever
  EXIT_PAUSE_MS = 2000,
  MOST_EXIT_HANDLERS = 128,
};

static _Thread_local hd_work here;
static atomic_int working; // outermost pieces of work, in all threads
static atomic_bool is_exiting;
static unsigned generation = 1;
static bool was_forked_during_work;

// ---- Exiting ----

static bool must_yield_to_exit(void) {
  return is_exiting && !here.has_called_exit;
}

static void stop_all_work(void) {
  here.has_called_exit = true;
  is_exiting = true;
  double end_ms = hd_now_ms() + EXIT_WAIT_MS;
  while (working > (here.depth > 0) && hd_now_ms() < end_ms) usleep(1000);
}

// An error would only alarm a caller whose process is about to end. But if that does not happen, an exit
// handler is waiting for this thread, which must then go on.
static void pause_for_exit(void) {
  static _Thread_local bool has_paused;
  for (double end_ms = hd_now_ms() + EXIT_PAUSE_MS; !has_paused && hd_now_ms() < end_ms;) usleep(10000);
  has_paused = true;
}

// Handlers run last first, and a library makes most of its static objects in its first few calls.
void hd_work_guard_exit(void) {
  static atomic_int count;
  if (!is_exiting && count < MOST_EXIT_HANDLERS && count++ < MOST_EXIT_HANDLERS) atexit(stop_all_work);
}

// ---- Work ----

bool hd_work_is_cancelled(void) {
  return here.depth && (must_yield_to_exit() || (here.is_stopped && *here.is_stopped));
}

hd_status hd_work_check(void) {
  if (!hd_work_is_cancelled()) return NULL;
  return must_yield_to_exit() ? hd_status_make(HD_CANCELLED, "the process is exiting") : hd_cancelled();
}

hd_status hd_check_stop(hd_stopper stopper, double *asked_ms) {
  HD_TRY(hd_work_check());
  if (!stopper.should_stop || hd_now_ms() - *asked_ms < HD_ASK_EVERY_MS) return NULL;
  *asked_ms = hd_now_ms();
  return stopper.should_stop(stopper.state) ? hd_cancelled() : NULL;
}

hd_status hd_work_begin(void) {
  if (here.depth++) return NULL;
  working++;
  if (!must_yield_to_exit()) return NULL;
  hd_status status = hd_work_check();
  hd_work_end();
  return status;
}

void hd_work_end(void) {
  if (--here.depth) return;
  working--;
  if (must_yield_to_exit()) pause_for_exit();
}

hd_work *hd_work_of_this_thread(void) {
  return &here;
}

// ---- Forks ----

static void enter_child(void) {
  int own = here.depth > 0;
  generation++;
  was_forked_during_work |= working > own;
  working = own;
}

unsigned hd_fork_generation(void) {
  return generation;
}

hd_status hd_fork_check_compilers(void) {
  if (!was_forked_during_work) return NULL;
  return hd_status_make(HD_UNSUPPORTED,
                        "this process was forked while another thread was compiling or using a GPU, so it "
                        "cannot compile; " HD_FORK_ADVICE);
}

bool hd_use_was_cut_short(const hd_use *use) {
  return use->depth && use->generation != generation;
}

hd_status hd_use_check(const hd_use *use) {
  if (!hd_use_was_cut_short(use)) return NULL;
  return hd_status_make(HD_UNSUPPORTED,
                        "this process was forked while another thread was using the model; load it again");
}

hd_status hd_use_begin(hd_use *use) {
  HD_TRY(hd_use_check(use));
  use->generation = generation;
  use->depth++;
  return NULL;
}

void hd_use_end(hd_use *use) {
  use->depth--;
}

// ---- Starting ----

// glibc's way to give a thread a destructor. exit() runs its caller's before any handler, even one that a
// library has added a moment ago.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *library) __attribute__((weak));

static void leave_main_thread(void *unused) {
  (void)unused;
  stop_all_work();
}

__attribute__((constructor)) static void watch_process(void) {
  pthread_atfork(NULL, NULL, enter_child);
  if (__cxa_thread_atexit_impl && syscall(SYS_gettid) == getpid())
    __cxa_thread_atexit_impl(leave_main_thread, NULL, &generation);
}
