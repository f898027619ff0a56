// The persistent threads that run CPU kernels.
#ifndef HEDDLE_RUNTIME_POOL_H
#define HEDDLE_RUNTIME_POOL_H

#include "runtime/plan.h"

#define HD_MAX_THREADS 1024

typedef struct hd_pool hd_pool;

typedef struct {
  hd_cpu_kernel *kernel;
  void *const *arguments;
  int64_t tasks;
  char *scratch; // thread t has the bytes from t * scratch_stride
  size_t scratch_stride;
} hd_job;

// `threads` counts the caller's own.
hd_status hd_pool_create(int threads, hd_pool **out_pool);
// Tolerates NULL.
void hd_pool_destroy(hd_pool *pool);

// Runs every task once, and returns when all have ended. One thread calls it at a time.
void hd_pool_run(hd_pool *pool, const hd_job *job);

#endif
