// What the files of the CUDA driver share. These functions need the device's context to be current.
#ifndef HEDDLE_RUNTIME_CUDA_EXECUTABLE_H
#define HEDDLE_RUNTIME_CUDA_EXECUTABLE_H

#include "runtime/cudnn_api.h"
#include "runtime/flow.h"

// Both are NULL for a run of no launches.
typedef struct {
  hd_cu_graph graph;
  hd_cu_replay replay;
} hd_cuda_graph;

typedef struct {
  uint64_t extents[HD_MAP_RANK], strides[HD_MAP_RANK];
} hd_map_shape;

typedef struct {
  hd_cu_kernel_node kernel;
  hd_cu_pointer *arguments;   // what kernel.arguments points at,
  hd_cu_map *maps;            // and then at these
  hd_map_shape *shapes;       // of each map, as it was last encoded
  const hd_cuda_graph *graph; // that has its node
  hd_cu_node node;
  bool starts_early; // it waits for those before it by itself, and so may start while they run
  bool is_outdated;  // the replay's node has earlier parameters than `kernel`
  // A call of cuDNN has these in place of a kernel.
  hd_cu_graph captured;
  hd_cu_replay alone;
  // For profiling: a graph of `copies` of this launch in a row.
  hd_cu_replay series;
  int copies;
} hd_cuda_launch;

typedef struct {
  bool is_active;
  uint64_t id;
} hd_cuda_capture;

// Runs that write the same memory each follow the last, whichever streams they are on.
typedef struct {
  hd_cu_event done;             // after the last run on a caller's stream
  bool is_pending;              // `done` may not have happened yet
  hd_cuda_capture last_capture; // the latest that took a run. Its graph may record `done` at any time.
  hd_cu_event captured_end;     // after that run, in that capture
} hd_cuda_sequence;

typedef struct {
  hd_executable base;
  hd_cu_stream stream;
  hd_cudnn_handle *cudnn; // the device's, which is NULL until a plan needs it
  bool has_calls;         // of cuDNN. They keep the addresses that they were captured with.
  // The memory holds the inputs, the outputs, the arena, and at `sizes` the words of the sizes.
  hd_cu_pointer memory, sizes;
  int32_t *sent; // what those words hold once the queued runs have ended, or -1
  // Both have an entry for each input, each output and the arena.
  uint64_t *offsets;        // in `memory`
  hd_cu_pointer *addresses; // where the kernels are to find them

  hd_cu_module *modules;
  hd_cuda_launch *launches;
  hd_cuda_graph *graphs; // for each run of launches between the plan's steps; NULL with no launches
  bool skips_graph;      // until the next update, the kernels are launched one by one

  hd_cu_event *events; // before each launch, and after the last; made when first needed
  double replay_ms;    // as last measured, or 0

  hd_cu_event checked;    // after the checks that a queued run makes ahead; made when first needed
  bool has_checked_ahead; // the last queued run recorded that

  hd_cuda_sequence *sequence; // `own`, or the device's for a plan that has parameters or state
  hd_cuda_sequence own;
} hd_cuda_executable;

// ---- cuda_graph.c ----

// Loads the kernels, and makes their graph at the present `addresses`.
hd_status hd_cuda_graph_create(hd_cuda_executable *self);
void hd_cuda_graph_destroy(hd_cuda_executable *self);
// Brings the launches up to date with `addresses` and the live sizes. Replays that are queued already are not
// affected. The host will wait for a run that `is_awaited` before it starts another.
hd_status hd_cuda_graph_update(hd_cuda_executable *self, bool is_awaited);
// Has the graph serve the next run, even if that update changed most of it.
hd_status hd_cuda_graph_refresh(hd_cuda_executable *self);
// Waits for the stream wherever a step needs what a kernel has written.
hd_status hd_cuda_graph_replay(const hd_cuda_executable *self, hd_cu_stream stream);
// Queues one kernel, apart from the graph.
hd_status hd_cuda_launch_kernel(const hd_cu_kernel_node *kernel, hd_cu_stream stream);
// Sets the launch's `series`, at the present addresses.
hd_status hd_cuda_series_create(hd_cuda_launch *launch);

// ---- cuda_capture.c ----

hd_status hd_cuda_capture_of(hd_cu_stream stream, hd_cuda_capture *out_capture);
// On a capturing stream, these stand for waiting for `done`, the replay, and recording `done`.
hd_status hd_cuda_capture_begin_run(hd_cuda_executable *self, hd_cu_stream stream, hd_cuda_capture capture);
hd_status hd_cuda_capture_graph(const hd_cuda_executable *self, hd_cu_stream stream);
hd_status hd_cuda_capture_end_run(hd_cuda_executable *self, hd_cu_stream stream, hd_cuda_capture capture);

// ---- cuda_maps.c ----

// Gives the launch's `shapes` their live values, and returns whether any changed.
bool hd_cuda_set_map_shapes(const hd_live *live, const hd_plan_launch *planned, hd_cuda_launch *launch);
// Fills the launch's `maps` for its present arguments and shapes.
hd_status hd_cuda_encode_maps(const hd_plan_launch *planned, hd_cuda_launch *launch);

// ---- cudnn_capture.c ----

// Sets `captured` and `alone` of a launch that has its arguments.
hd_status hd_cudnn_capture(hd_cuda_executable *self, uint32_t index);

// ---- cuda_timing.c ----

hd_status hd_cuda_time_replay(hd_cuda_executable *self, double *out_ms);
hd_status hd_cuda_time_launches(hd_cuda_executable *self, double *out_ms);

#endif
