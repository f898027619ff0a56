// Timing on CUDA. A pair of events costs several microseconds, which is more than many kernels take, so what
// is short is repeated between them.
#include "runtime/cuda_executable.h"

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
  if (!self->replay) return NULL;
  int count = hd_passes_to_time(self->replay_ms);
  HD_TRY(make_events(self, 1));
  HD_TRY(HD_CUDA(cuEventRecord, self->events[0], self->stream));
  for (int replay = 0; replay < count; replay++) HD_TRY(hd_cuda_graph_replay(self, self->stream));
  HD_TRY(read_events(self, 1, out_ms));
  self->replay_ms = *out_ms /= count;
  return NULL;
}

// Times each launch's series, or the launch alone where it has none yet. A launch gives the same result
// however often it is repeated.
static hd_status time_each(executable *self, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  // A replay keeps the device busy while the launches are queued, so that it is not timed waiting for them.
  HD_TRY(hd_cuda_graph_replay(self, self->stream));
  for (uint32_t at = 0; at < count; at++) {
    const hd_cuda_launch *launch = &self->launches[at];
    HD_TRY(HD_CUDA(cuEventRecord, self->events[at], self->stream));
    hd_cu_replay graph = launch->series ? launch->series : launch->alone;
    HD_TRY(graph ? HD_CUDA(cuGraphLaunch, graph, self->stream)
                 : hd_cuda_launch_kernel(&launch->kernel, self->stream));
  }
  HD_TRY(read_events(self, count, out_ms));
  for (uint32_t at = 0; at < count; at++)
    if (self->launches[at].series) out_ms[at] /= self->launches[at].copies;
  return NULL;
}

hd_status hd_cuda_time_launches(executable *self, double *out_ms) {
  uint32_t count = self->base.plan->launch_count;
  if (!count) return NULL;
  HD_TRY(make_events(self, count));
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
