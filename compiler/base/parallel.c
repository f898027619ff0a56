#include "compiler/base/parallel.h"

#include "runtime/process.h"

#include <pthread.h>
#include <sched.h>

enum { MAX_WORKERS = 32, STACK_BYTES = 16 << 20, LEAST_NESTED_ITEMS = 8 };

// This thread has an item of a loop that runs on several. The cores are then busy, and only a long inner loop
// is worth more threads.
static _Thread_local bool is_nested;

typedef struct {
  hd_status (*work)(void *, int64_t);
  void *state;
  pthread_mutex_t lock;
  int64_t next, count, failed_item;
  hd_status failure;
  hd_work callers;
  bool is_spread; // over several threads
} queue;

int hd_parallel_width(void) {
  cpu_set_t allowed;
  int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return count < MAX_WORKERS ? count : MAX_WORKERS;
}

static void *drain(void *argument) {
  queue *q = argument;
  *hd_work_of_this_thread() = q->callers;
  bool was_nested = is_nested;
  is_nested |= q->is_spread;
  pthread_mutex_lock(&q->lock);
  while (q->next < q->count && !q->failure) {
    int64_t item = q->next++;
    pthread_mutex_unlock(&q->lock);
    hd_status status = hd_work_check();
    if (!status) status = q->work(q->state, item);
    pthread_mutex_lock(&q->lock);
    if (status && (!q->failure || item < q->failed_item)) {
      hd_status_free(q->failure);
      q->failure = status;
      q->failed_item = item;
    } else {
      hd_status_free(status);
    }
  }
  pthread_mutex_unlock(&q->lock);
  is_nested = was_nested;
  return NULL;
}

hd_status hd_parallel_for(int64_t count, hd_status (*work)(void *, int64_t), void *state) {
  queue q = {.work = work,
             .state = state,
             .lock = PTHREAD_MUTEX_INITIALIZER,
             .count = count,
             .callers = *hd_work_of_this_thread()};
  pthread_t workers[MAX_WORKERS];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int started = 0, width = count >= (is_nested ? LEAST_NESTED_ITEMS : 2) ? hd_parallel_width() : 1;
  q.is_spread = width > 1;
  // A thread that cannot start only leaves more for the others.
  while (started + 1 < width && started + 1 < count &&
         !pthread_create(&workers[started], &attributes, drain, &q))
    started++;
  pthread_attr_destroy(&attributes);
  drain(&q);
  while (started) pthread_join(workers[--started], NULL);
  return q.failure;
}
