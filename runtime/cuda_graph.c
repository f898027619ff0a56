// A plan's launches as a CUDA graph, or as one for each run of launches between its steps.
//
// From sm_90 on, the edges into short or streamed kernels are programmatic: such a kernel may start while
// those that it depends on still run. Every thread waits for them to end before it touches anything but
// constants. No kernel can therefore end before its dependencies, so the edges that a plan leaves out as
// implied still hold.
//
// New sizes can change every node. Where the host waits for each run, the device would idle while those are
// set, so such a run launches its kernels one by one, and the graph is brought up to date only if the sizes
// come again. That takes the host longer, so queued runs always use the graph.
#include "runtime/cuda_executable.h"
#include "runtime/cudnn_call.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_PROGRAMMATIC_SM = 90, FEW_NODES = 8 };

// Blocks that start early crowd onto whichever multiprocessors have room, which costs a longer kernel more
// than the early start saves. A streamed kernel's schedule sizes its blocks with that in mind.
static bool gains_by_early_start(const hd_plan_launch *launch) {
  uint64_t operations = launch->typical_operations ? launch->typical_operations : launch->operations;
  return launch->map_count || operations <= (launch->uses_tensor_cores ? 400000000 : 48000000);
}

// What may run at once: a launch and its dependencies, and launches that do not depend on each other.
typedef struct {
  const char *name;
  bool launches, branches;
} overlap;

static hd_status read_overlap(overlap *out_overlap) {
  static const overlap choices[] = {
      {"all", true, true}, {"launches", true, false}, {"branches", false, true}, {"none", false, false}};
  const char *text = hd_environment("HEDDLE_CUDA_OVERLAP");
  for (size_t at = 0; at < sizeof choices / sizeof *choices; at++) {
    *out_overlap = choices[at];
    if (!text || strcmp(text, choices[at].name) == 0) return NULL;
  }
  return hd_status_make(HD_INVALID,
                        "HEDDLE_CUDA_OVERLAP is '%s', but must be all, launches, branches or none", text);
}

// ---- Kernels ----

static hd_status load_module(const hd_plan_module *module, hd_cu_module *out_module) {
  if (hd_is_cudnn_call(module)) return NULL;
  char log[2048] = "";
  unsigned options[] = {HD_CU_JIT_ERROR_LOG_BUFFER, HD_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  hd_cu_result result = hd_cuda.cuModuleLoadDataEx(out_module, module->code, 2, options, values);
  hd_status status = hd_cuda_check(result, "cuModuleLoadDataEx");
  if (result == HD_CUDA_ERROR_INVALID_IMAGE || result == HD_CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    status = hd_status_prefix(status, "the driver may be older than the NVRTC that compiled the kernels");
  return *log ? hd_status_prefix(status, "%s", log) : status;
}

static hd_status prepare_function(const hd_plan_launch *launch, hd_cu_function function) {
  int max_threads, max_shared;
  HD_TRY(HD_CUDA(cuFuncGetAttribute, &max_threads, HD_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  if (launch->threads > (uint32_t)max_threads || launch->tasks > INT32_MAX)
    return hd_status_make(HD_UNSUPPORTED,
                          "it has %" PRIu64 " blocks of %u threads, but the device allows it %d blocks of %d",
                          launch->tasks, launch->threads, INT32_MAX, max_threads);
  // More than the default of 48 KiB has to be asked for.
  const unsigned attribute = HD_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  HD_TRY(HD_CUDA(cuFuncGetAttribute, &max_shared, attribute, function));
  if (launch->shared_bytes <= (uint32_t)max_shared) return NULL;
  return hd_status_prefix(HD_CUDA(cuFuncSetAttribute, function, attribute, (int)launch->shared_bytes),
                          "%u bytes of shared memory were needed", launch->shared_bytes);
}

static hd_cu_pointer address_of(const hd_cuda_executable *self, const hd_plan_argument *argument,
                                const hd_buffer_place *place) {
  const hd_plan *plan = self->base.plan;
  switch ((hd_region)argument->region) {
  case HD_REGION_INPUT: return self->addresses[argument->index] + argument->offset;
  case HD_REGION_OUTPUT: return self->addresses[plan->input_count + argument->index] + argument->offset;
  case HD_REGION_ARENA: return self->addresses[plan->input_count + plan->output_count] + argument->offset;
  case HD_REGION_FAULTS: return (uintptr_t)self->base.faults + argument->offset;
  case HD_REGION_SIZES:
    return argument->index == HD_SIZE_BY_VALUE
               ? (hd_cu_pointer)self->base.live->sizes[argument->offset / sizeof(int32_t)]
               : self->sizes + argument->offset;
  case HD_REGION_WEIGHTS:
  case HD_REGION_VARIABLE: break;
  }
  return (uintptr_t)place->memory + place->offset;
}

// Sets the launch's grid, maps' shapes and arguments, and returns whether any changed. A node must have a
// block, so with no live tasks it gets one, which finds that it has no work.
static bool set_parameters(hd_cuda_executable *self, uint32_t index) {
  const hd_plan *plan = self->base.plan;
  hd_cuda_launch *launch = &self->launches[index];
  unsigned blocks = (unsigned)hd_live_tasks(self->base.live, &plan->launches[index]);
  if (!blocks) blocks = 1;
  bool has_changed = blocks != launch->kernel.grid[0];
  launch->kernel.grid[0] = blocks;
  if (launch->maps) has_changed |= hd_cuda_set_map_shapes(self->base.live, &plan->launches[index], launch);
  for (uint32_t at = 0; at < plan->launches[index].argument_count; at++) {
    hd_cu_pointer address =
        address_of(self, &plan->launches[index].arguments[at], &self->base.places[index][at]);
    has_changed |= address != launch->arguments[at];
    launch->arguments[at] = address;
  }
  return has_changed;
}

// A programmatic edge joins two kernels.
static bool follows_call(const hd_cuda_executable *self, uint32_t index, overlap allowed) {
  const hd_plan_launch *planned = &self->base.plan->launches[index];
  if (!allowed.branches) return index && self->launches[index - 1].captured;
  for (uint32_t at = 0; at < planned->dependency_count; at++)
    if (self->launches[planned->dependencies[at]].captured) return true;
  return false;
}

static hd_status prepare_launch(hd_cuda_executable *self, uint32_t index, overlap allowed) {
  const hd_plan_launch *planned = &self->base.plan->launches[index];
  hd_cuda_launch *launch = &self->launches[index];
  hd_cu_kernel_node *kernel = &launch->kernel;
  *kernel = (hd_cu_kernel_node){
      .grid = {1, 1, 1},
      .block = {planned->threads, 1, 1},
      .shared_bytes = planned->shared_bytes,
      .arguments = calloc((size_t)planned->argument_count + planned->map_count + 1, sizeof(void *))};
  launch->arguments = calloc(planned->argument_count + 1, sizeof(hd_cu_pointer));
  if (planned->map_count) {
    launch->maps = aligned_alloc(_Alignof(hd_cu_map), planned->map_count * sizeof(hd_cu_map));
    launch->shapes = calloc(planned->map_count, sizeof *launch->shapes);
  }
  if (!kernel->arguments || !launch->arguments || (planned->map_count && !(launch->maps && launch->shapes)))
    return hd_out_of_memory();
  for (uint32_t at = 0; at < planned->argument_count; at++) kernel->arguments[at] = &launch->arguments[at];
  for (uint32_t at = 0; at < planned->map_count; at++)
    kernel->arguments[planned->argument_count + at] = &launch->maps[at];
  set_parameters(self, index);
  HD_TRY(hd_cuda_encode_maps(planned, launch));
  if (!self->modules[planned->module]) {
    self->has_calls = true;
    return hd_cudnn_capture(self, index);
  }
  HD_TRY(HD_CUDA(cuModuleGetFunction, &kernel->function, self->modules[planned->module], planned->entry));
  // An NVRTC that predates the device compiles for an earlier one, and such code does not wait.
  int compiled_for;
  HD_TRY(HD_CUDA(cuFuncGetAttribute, &compiled_for, HD_CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel->function));
  launch->starts_early = allowed.launches && gains_by_early_start(planned) &&
                         hd_cuda.cuGraphAddDependencies_v2 && compiled_for >= FIRST_PROGRAMMATIC_SM &&
                         !follows_call(self, index, allowed);
  return prepare_function(planned, kernel->function);
}

// ---- Graphs ----

static hd_status add_edge(hd_cu_graph graph, hd_cu_node from, hd_cu_node to, bool is_programmatic) {
  static const hd_cu_edge programmatic = {.from_port = HD_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                          .type = HD_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  return is_programmatic ? HD_CUDA(cuGraphAddDependencies_v2, graph, &from, &to, &programmatic, 1)
                         : HD_CUDA(cuGraphAddDependencies, graph, &from, &to, 1);
}

static hd_status add_work(hd_cu_graph graph, const hd_cuda_launch *launch, hd_cu_node *out_node) {
  return launch->captured ? HD_CUDA(cuGraphAddChildGraphNode, out_node, graph, NULL, 0, launch->captured)
                          : HD_CUDA(cuGraphAddKernelNode, out_node, graph, NULL, 0, &launch->kernel);
}

// The launches before `begin` are in other graphs, which end before this one starts.
static hd_status add_node(hd_cuda_executable *self, uint32_t begin, uint32_t index, overlap allowed) {
  const hd_plan_launch *planned = &self->base.plan->launches[index];
  hd_cuda_launch *launch = &self->launches[index];
  hd_cu_graph graph = launch->graph->graph;
  HD_TRY(prepare_launch(self, index, allowed));
  HD_TRY(add_work(graph, launch, &launch->node));
  if (!allowed.branches)
    return index > begin ? add_edge(graph, launch[-1].node, launch->node, launch->starts_early) : NULL;
  for (uint32_t at = 0; at < planned->dependency_count; at++) {
    uint32_t earlier = planned->dependencies[at], first = 0;
    while (planned->dependencies[first] != earlier) first++;
    if (first == at && earlier >= begin) // the driver refuses a repeated edge
      HD_TRY(add_edge(graph, self->launches[earlier].node, launch->node, launch->starts_early));
  }
  return NULL;
}

static hd_status add_graph(hd_cuda_executable *self, uint32_t run, overlap allowed) {
  const hd_plan *plan = self->base.plan;
  hd_cuda_graph *graph = &self->graphs[run];
  uint32_t begin = hd_run_begin(plan, run), end = hd_run_end(plan, run);
  if (begin == end) return NULL;
  HD_TRY(HD_CUDA(cuGraphCreate, &graph->graph, 0));
  for (uint32_t at = begin; at < end; at++) {
    self->launches[at].graph = graph;
    HD_TRY(hd_status_of_launch(add_node(self, begin, at, allowed), &plan->launches[at]));
  }
  HD_TRY(hd_cuda_instantiate(graph->graph, &graph->replay));
  return HD_CUDA(cuGraphUpload, graph->replay, self->stream);
}

hd_status hd_cuda_graph_create(hd_cuda_executable *self) {
  const hd_plan *plan = self->base.plan;
  overlap allowed;
  HD_TRY(read_overlap(&allowed));
  if (!plan->launch_count) return NULL;
  self->modules = calloc(plan->module_count + 1, sizeof(hd_cu_module));
  self->launches = calloc(plan->launch_count, sizeof(hd_cuda_launch));
  self->graphs = calloc((size_t)plan->step_count + 1, sizeof(hd_cuda_graph));
  if (!self->modules || !self->launches || !self->graphs) return hd_out_of_memory();
  for (uint32_t at = 0; at < plan->module_count; at++)
    HD_TRY(load_module(&plan->modules[at], &self->modules[at]));
  for (uint32_t run = 0; run <= plan->step_count; run++) HD_TRY(add_graph(self, run, allowed));
  return NULL;
}

void hd_cuda_graph_destroy(hd_cuda_executable *self) {
  for (uint32_t at = 0; self->launches && at < self->base.plan->launch_count; at++) {
    hd_cuda_launch *launch = &self->launches[at];
    if (launch->series) hd_cuda.cuGraphExecDestroy(launch->series);
    if (launch->alone) hd_cuda.cuGraphExecDestroy(launch->alone);
    if (launch->captured) hd_cuda.cuGraphDestroy(launch->captured);
    free(launch->kernel.arguments);
    free(launch->arguments);
    free(launch->maps);
    free(launch->shapes);
  }
  for (uint32_t run = 0; self->graphs && run <= self->base.plan->step_count; run++) {
    if (self->graphs[run].replay) hd_cuda.cuGraphExecDestroy(self->graphs[run].replay);
    if (self->graphs[run].graph) hd_cuda.cuGraphDestroy(self->graphs[run].graph);
  }
  for (uint32_t at = 0; self->modules && at < self->base.plan->module_count; at++)
    if (self->modules[at]) hd_cuda.cuModuleUnload(self->modules[at]);
  free(self->graphs);
  free(self->launches);
  free(self->modules);
}

static hd_status update_launch(hd_cuda_executable *self, uint32_t index) {
  hd_cuda_launch *launch = &self->launches[index];
  if (launch->captured)
    return hd_status_make(HD_UNSUPPORTED, "a call of cuDNN cannot change its buffers or its sizes");
  if (launch->series) hd_cuda.cuGraphExecDestroy(launch->series);
  launch->series = NULL;
  launch->is_outdated = true;
  return hd_cuda_encode_maps(&self->base.plan->launches[index], launch);
}

hd_status hd_cuda_graph_refresh(hd_cuda_executable *self) {
  self->skips_graph = false;
  for (uint32_t at = 0; at < self->base.plan->launch_count; at++) {
    hd_cuda_launch *launch = &self->launches[at];
    if (!launch->is_outdated) continue;
    HD_TRY(hd_status_of_launch(
        HD_CUDA(cuGraphExecKernelNodeSetParams, launch->graph->replay, launch->node, &launch->kernel),
        &self->base.plan->launches[at]));
    launch->is_outdated = false;
  }
  return NULL;
}

hd_status hd_cuda_graph_update(hd_cuda_executable *self, bool is_awaited) {
  const hd_plan *plan = self->base.plan;
  uint32_t changed = 0;
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    if (!set_parameters(self, at)) continue;
    changed++;
    hd_status status = update_launch(self, at);
    if (!status) continue;
    self->launches[at].kernel.grid[0] = 0; // so that the next update tries again
    return hd_status_of_launch(status, &plan->launches[at]);
  }
  // A loop repays the update, since it replays its body many times.
  self->skips_graph = is_awaited && changed > FEW_NODES && 2 * changed > plan->launch_count &&
                      !plan->step_count && !self->has_calls;
  return self->skips_graph ? NULL : hd_cuda_graph_refresh(self);
}

typedef struct {
  const hd_cuda_graph *graphs;
  hd_cu_stream stream;
} replaying;

static hd_status replay_run(void *state, uint32_t run, uint32_t begin, uint32_t end) {
  (void)begin, (void)end;
  const replaying *r = state;
  return HD_CUDA(cuGraphLaunch, r->graphs[run].replay, r->stream);
}

static hd_status wait_for_stream(void *state) {
  return HD_CUDA(cuStreamSynchronize, ((const replaying *)state)->stream);
}

static hd_status launch_early(const hd_cu_kernel_node *kernel, hd_cu_stream stream) {
  static const hd_cu_launch_attribute early = {HD_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  hd_cu_launch_config config = {
      {kernel->grid[0], 1, 1}, {kernel->block[0], 1, 1}, kernel->shared_bytes, stream, &early, 1};
  return HD_CUDA_IF_PRESENT(cuLaunchKernelEx, &config, kernel->function, kernel->arguments, NULL);
}

// The first follows all earlier work in the stream, as a graph's would.
static hd_status launch_one_by_one(const hd_cuda_executable *self, hd_cu_stream stream) {
  for (uint32_t at = 0; at < self->base.plan->launch_count; at++) {
    const hd_cuda_launch *launch = &self->launches[at];
    HD_TRY(hd_status_of_launch(at && launch->starts_early ? launch_early(&launch->kernel, stream)
                                                          : hd_cuda_launch_kernel(&launch->kernel, stream),
                               &self->base.plan->launches[at]));
  }
  return NULL;
}

hd_status hd_cuda_graph_replay(const hd_cuda_executable *self, hd_cu_stream stream) {
  if (self->skips_graph) return launch_one_by_one(self, stream);
  replaying r = {self->graphs, stream};
  return hd_flow_run(&self->base, &(hd_flow_driver){replay_run, wait_for_stream, &r});
}

hd_status hd_cuda_launch_kernel(const hd_cu_kernel_node *kernel, hd_cu_stream stream) {
  return HD_CUDA(cuLaunchKernel, kernel->function, kernel->grid[0], 1, 1, kernel->block[0], 1, 1,
                 kernel->shared_bytes, stream, kernel->arguments, NULL);
}

static hd_status fill_series(hd_cuda_launch *launch, hd_cu_graph graph) {
  hd_cu_node previous = NULL, node;
  for (int copy = 0; copy < launch->copies; copy++, previous = node) {
    HD_TRY(add_work(graph, launch, &node));
    if (previous) HD_TRY(add_edge(graph, previous, node, launch->starts_early));
  }
  return hd_cuda_instantiate(graph, &launch->series);
}

hd_status hd_cuda_series_create(hd_cuda_launch *launch) {
  hd_cu_graph graph;
  HD_TRY(HD_CUDA(cuGraphCreate, &graph, 0));
  hd_status status = fill_series(launch, graph);
  hd_cuda.cuGraphDestroy(graph);
  return status;
}
