#include "compiler/driver/entry.h"

#include "runtime/host.h"
#include "runtime/process.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>

enum { COMPILER_STACK_BYTES = 128 << 20, SECOND_NS = 1000000000 };

typedef struct {
  hd_context *cx;
  void (*body)(hd_context *, void *);
  void *argument;
  hd_work work;
} deep_call;

static hd_status do_work(const deep_call *call) {
  HD_TRY(hd_work_begin());
  hd_status status = hd_protect(call->cx, call->body, call->argument);
  hd_work_guard_exit();
  hd_work_end();
  return status;
}

static void *enter_call(void *argument) {
  const deep_call *call = argument;
  *hd_work_of_this_thread() = call->work;
  hd_float_state_enter(); // a new thread has its creator's mode, which may flush denormals
  // The LLVM inside an OpenCL driver may replace this thread's signal stack, which a sanitizer frees at its
  // end.
  stack_t signal_stack;
  sigaltstack(NULL, &signal_stack);
  hd_status status = do_work(call);
  sigaltstack(&signal_stack, NULL);
  return status;
}

static struct timespec time_of_next_question(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  long ns = now.tv_nsec + HD_ASK_EVERY_MS * 1000000L;
  return (struct timespec){now.tv_sec + ns / SECOND_NS, ns % SECOND_NS};
}

static hd_status await(pthread_t thread, hd_stopper stopper, atomic_bool *is_stopped) {
  void *status;
  while (stopper.should_stop && !*is_stopped) {
    struct timespec then = time_of_next_question();
    if (pthread_timedjoin_np(thread, &status, &then) == 0) return status;
    *is_stopped = stopper.should_stop(stopper.state);
  }
  pthread_join(thread, &status);
  return status;
}

hd_status hd_protect_stoppably(hd_stopper stopper, hd_context *cx, void (*body)(hd_context *, void *),
                               void *argument) {
  atomic_bool is_stopped = false;
  deep_call call = {cx, body, argument, *hd_work_of_this_thread()};
  if (call.work.is_stopped)
    stopper = (hd_stopper){0}; // an outer call asks already
  else
    call.work.is_stopped = &is_stopped;
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, COMPILER_STACK_BYTES);
  int error = pthread_create(&thread, &attributes, enter_call, &call);
  pthread_attr_destroy(&attributes);
  if (error)
    return hd_status_make(HD_OUT_OF_MEMORY, "cannot start the compiler's thread: %s", strerror(error));
  return await(thread, stopper, &is_stopped);
}

hd_status hd_protect_deeply(hd_context *cx, void (*body)(hd_context *, void *), void *argument) {
  return hd_protect_stoppably((hd_stopper){0}, cx, body, argument);
}
