// What can happen to a process while Heddle is at work in it: a fork, an exit, or a request to stop.
//
// "Work" is whatever may be inside a compiler or a GPU's driver. Their static destructors must not run under
// it, so exit() asks all work to stop, and waits. A fork may leave their locks held for good, so the child
// keeps out of them.
#ifndef HEDDLE_RUNTIME_PROCESS_H
#define HEDDLE_RUNTIME_PROCESS_H

#include "runtime/status.h"

#include <stdatomic.h>

// ---- Work ----

// It nests. It fails once another thread has called exit(), and then needs no end.
hd_status hd_work_begin(void);
void hd_work_end(void);
// HD_CANCELLED if this thread's work should stop. Long work asks often.
hd_status hd_work_check(void);
bool hd_work_is_cancelled(void);

enum { HD_ASK_EVERY_MS = 100 };

// As in hd_model_options. All zero never stops.
typedef struct {
  bool (*should_stop)(void *state);
  void *state;
} hd_stopper;

// As hd_work_check, but it also asks the stopper, if that was last done long enough ago, at `*asked_ms`.
hd_status hd_check_stop(hd_stopper stopper, double *asked_ms);

// A thread that helps with another's work starts by copying this from it.
typedef struct {
  int depth;
  const atomic_bool *is_stopped; // may be NULL
  bool has_called_exit;          // and so may go on working, in its exit handlers
} hd_work;

hd_work *hd_work_of_this_thread(void);

// Call this after a library may have made static objects. It puts exit()'s wait ahead of their destructors.
void hd_work_guard_exit(void);

// ---- Forks ----

#define HD_FORK_ADVICE "fork sooner, or start a new program, as Python's 'spawn' method does"

// 1 in the first process, and one more in each forked child.
unsigned hd_fork_generation(void);
// Fails in a child that was forked during another thread's work.
hd_status hd_fork_check_compilers(void);

// Marks an object while a call is changing it, since a fork would leave it half changed. All zero is unused.
typedef struct {
  unsigned generation;
  int depth;
} hd_use;

// Both fail in the child of such a fork. Uses nest, and one that failed needs no end.
hd_status hd_use_check(const hd_use *use);
hd_status hd_use_begin(hd_use *use);
void hd_use_end(hd_use *use);
bool hd_use_was_cut_short(const hd_use *use);

#endif
