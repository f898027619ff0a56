// A run on a stream that is capturing. A replay cannot be captured, so a copy of the plan's graph becomes a
// node of the caller's. Nodes on either side wait for `done` and record it, so that each replay of that graph
// keeps its order with the program's other runs.
#include "runtime/cuda_executable.h"

hd_status hd_cuda_capture_of(hd_cu_stream stream, hd_cuda_capture *out_capture) {
  unsigned state = 0;
  HD_TRY(hd_cuda.cuStreamGetCaptureInfo_v2
             ? HD_CUDA(cuStreamGetCaptureInfo_v2, stream, &state, &out_capture->id, NULL, NULL, NULL)
             : HD_CUDA_IF_PRESENT(cuStreamGetCaptureInfo, stream, &state, &out_capture->id));
  out_capture->is_active = state == HD_CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (state != HD_CU_STREAM_CAPTURE_STATUS_INVALIDATED) return NULL;
  return hd_status_make(HD_INVALID, "the stream is capturing a graph, and an earlier error has ruined it");
}

// Within one graph only an edge orders two runs: on parallel branches, both would find `done` passed.
hd_status hd_cuda_capture_begin_run(hd_cuda_executable *self, hd_cu_stream stream, hd_cuda_capture capture) {
  if (self->base.plan->step_count)
    return hd_status_make(HD_UNSUPPORTED, "a graph cannot capture a program that has branches or loops");
  if (!self->sequence->captured_end)
    HD_TRY(HD_CUDA(cuEventCreate, &self->sequence->captured_end, HD_CU_EVENT_DISABLE_TIMING));
  if (self->sequence->last_capture.is_active && self->sequence->last_capture.id == capture.id)
    return HD_CUDA(cuStreamWaitEvent, stream, self->sequence->captured_end, 0);
  return HD_CUDA(cuStreamWaitEvent, stream, self->sequence->done, HD_CU_EVENT_WAIT_EXTERNAL);
}

// Before CUDA 11.3 a capture takes no graph, so it gets the kernels one after another.
static hd_status capture_kernels(const hd_cuda_executable *self, hd_cu_stream stream) {
  if (self->has_calls)
    return hd_status_make(HD_UNSUPPORTED,
                          "capturing a plan that calls cuDNN needs a driver for CUDA 11.3 or later");
  for (uint32_t at = 0; at < self->base.plan->launch_count; at++)
    HD_TRY(hd_cuda_launch_kernel(&self->launches[at].kernel, stream));
  return NULL;
}

hd_status hd_cuda_capture_graph(const hd_cuda_executable *self, hd_cu_stream stream) {
  if (!self->graphs) return NULL;
  if (!hd_cuda.cuStreamGetCaptureInfo_v2 || !hd_cuda.cuStreamUpdateCaptureDependencies)
    return capture_kernels(self, stream);
  // Updates go to the replay alone, so the graph still has the addresses of its last use.
  for (uint32_t at = 0; at < self->base.plan->launch_count; at++) {
    const hd_cuda_launch *launch = &self->launches[at];
    if (!launch->captured) HD_TRY(HD_CUDA(cuGraphKernelNodeSetParams, launch->node, &launch->kernel));
  }
  unsigned state;
  hd_cu_graph theirs = NULL;
  const hd_cu_node *ends = NULL;
  size_t end_count = 0;
  hd_cu_node ours;
  HD_TRY(HD_CUDA(cuStreamGetCaptureInfo_v2, stream, &state, NULL, &theirs, &ends, &end_count));
  HD_TRY(HD_CUDA(cuGraphAddChildGraphNode, &ours, theirs, ends, end_count, self->graphs->graph));
  return HD_CUDA(cuStreamUpdateCaptureDependencies, stream, &ours, 1, HD_CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

hd_status hd_cuda_capture_end_run(hd_cuda_executable *self, hd_cu_stream stream, hd_cuda_capture capture) {
  HD_TRY(HD_CUDA(cuEventRecordWithFlags, self->sequence->done, stream, HD_CU_EVENT_RECORD_EXTERNAL));
  HD_TRY(HD_CUDA(cuEventRecord, self->sequence->captured_end, stream));
  self->sequence->last_capture = capture;
  self->base.captures++;
  return NULL;
}
