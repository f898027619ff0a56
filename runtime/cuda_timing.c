// Timing on CUDA. A pair of events costs several microseconds, which is more than many kernels take, so what
// is short is repeated between them.
#include "runtime/cuda_executable.h"
#include "runtime/system.h"

#include <stdlib.h>

enum { MAX_COPIES = 32 };

#define COPIES_MS 0.3

typedef hd_cuda_executable executable;

static hd_status make_events(executable *self, uint32_t intervals) {
  for (uint32_t at = 0; at <= intervals; at++)
    if (!self->events[at]) HD_TRY(HD_CUDA(cuEventCreate, &self->events[at], 0));
  return NULL;
}

// Ends the last interval, waits, and measures them all.
static hd_status read_events(executable *self, uint32_t intervals, double *out_ms) {
  HD_TRY(HD_CUDA(cuEventRecord, self->events[intervals], self->stream));
  HD_TRY(HD_CUDA(cuStreamSynchronize, self->stream));
  for (uint32_t at = 0; at < intervals; at++) {
    float ms;
    HD_TRY(HD_CUDA(cuEventElapsedTime, &ms, self->events[at], self->events[at + 1]));
    out_ms[at] = ms;
  }
  return NULL;
}

hd_status hd_cuda_time_replay(executable *self, double *out_ms) {
  *out_ms = 0;
  if (!self->graphs) return NULL;
  HD_TRY(hd_cuda_graph_refresh(self));
  int count = hd_passes_to_time(self->replay_ms);
  HD_TRY(make_events(self, 1));
  HD_TRY(HD_CUDA(cuEventRecord, self->events[0], self->stream));
  for (int replay = 0; replay < count; replay++) HD_TRY(hd_cuda_graph_replay(self, self->stream));
  HD_TRY(read_events(self, 1, out_ms));
  self->replay_ms = *out_ms /= count;
  return NULL;
}

static hd_status start_interval(executable *self, uint32_t interval, const hd_cuda_launch *launch) {
  HD_TRY(HD_CUDA(cuEventRecord, self->events[interval], self->stream));
  hd_cu_replay graph = launch->series ? launch->series : launch->alone;
  return graph ? HD_CUDA(cuGraphLaunch, graph, self->stream)
               : hd_cuda_launch_kernel(&launch->kernel, self->stream);
}

// A loop's launches build on their own results, so a plan with steps has each of them timed once, in turn.
static hd_status time_run(void *state, uint32_t run, uint32_t begin, uint32_t end) {
  (void)run;
  const hd_flow_profile *times = state;
  executable *self = (executable *)times->executable;
  double *ms = calloc(end - begin, sizeof *ms);
  hd_status status = ms ? NULL : hd_out_of_memory();
  for (uint32_t at = begin; at < end && !status; at++)
    status = start_interval(self, at - begin, &self->launches[at]);
  if (!status) status = read_events(self, end - begin, ms);
  for (uint32_t at = begin; ms && at < end; at++) times->ms[at] += ms[at - begin];
  free(ms);
  return status;
}

// Times each launch's series, or the launch alone where it has none yet. A launch gives the same result
// however often it is repeated.
static hd_status time_each(executable *self, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  // A replay keeps the device busy while the launches are queued, so that it is not timed waiting for them.
  HD_TRY(hd_cuda_graph_replay(self, self->stream));
  for (uint32_t at = 0; at < count; at++) HD_TRY(start_interval(self, at, &self->launches[at]));
  HD_TRY(read_events(self, count, out_ms));
  for (uint32_t at = 0; at < count; at++)
    if (self->launches[at].series) out_ms[at] /= self->launches[at].copies;
  return NULL;
}

hd_status hd_cuda_time_launches(executable *self, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  if (!count) return NULL;
  HD_TRY(make_events(self, count));
  if (self->base.plan->step_count) return hd_flow_time_launches(&self->base, time_run, NULL, out_ms);
  uint32_t ready = 0;
  while (ready < count && self->launches[ready].series) ready++;
  if (ready < count) HD_TRY(time_each(self, out_ms));
  for (uint32_t at = 0; at < count; at++) {
    hd_cuda_launch *launch = &self->launches[at];
    if (launch->series) continue;
    launch->copies = hd_repeats_to_fill(COPIES_MS, out_ms[at], MAX_COPIES);
    HD_TRY(hd_cuda_series_create(launch));
    HD_TRY(HD_CUDA(cuGraphUpload, launch->series, self->stream));
  }
  return time_each(self, out_ms);
}
