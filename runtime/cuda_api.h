// The part of the CUDA Driver API that Heddle uses, declared here so that building needs no toolkit.
// tests/unit/runtime/gpu_declarations.c checks it against cuda.h. Every symbol that is not optional is in the
// drivers of CUDA 11.2 and later.
#ifndef HEDDLE_RUNTIME_CUDA_API_H
#define HEDDLE_RUNTIME_CUDA_API_H

#include "runtime/status.h"

typedef unsigned hd_cu_result;
typedef unsigned long long hd_cu_pointer;
typedef struct CUctx_st *hd_cu_context;
typedef struct CUmod_st *hd_cu_module;
typedef struct CUfunc_st *hd_cu_function;
typedef struct CUstream_st *hd_cu_stream;
typedef struct CUevent_st *hd_cu_event;
typedef struct CUgraph_st *hd_cu_graph;
typedef struct CUgraphNode_st *hd_cu_node;
typedef struct CUgraphExec_st *hd_cu_replay;

// CUDA_KERNEL_NODE_PARAMS_v1, which the unversioned cuGraphAddKernelNode takes.
typedef struct {
  hd_cu_function function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
} hd_cu_kernel_node;

// CUlaunchAttribute, of a kind whose value is an int
typedef struct {
  unsigned id;
  _Alignas(8) int value[16];
} hd_cu_launch_attribute;

// CUlaunchConfig
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  hd_cu_stream stream;
  const hd_cu_launch_attribute *attributes;
  unsigned attribute_count;
} hd_cu_launch_config;

typedef struct {
  unsigned char bytes[16];
} hd_cu_uuid;

// CUgraphEdgeData
typedef struct {
  unsigned char from_port, to_port, type, reserved[5];
} hd_cu_edge;

// CUtensorMap
typedef struct {
  _Alignas(128) uint64_t opaque[16];
} hd_cu_map;

// Each is HD_ and the vendor's name.
#define HD_CUDA_CONSTANTS(X)                                                                                 \
  X(CUDA_ERROR_INVALID_VALUE, 1)                                                                             \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                             \
  X(CUDA_ERROR_INVALID_IMAGE, 200)                                                                           \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                                                 \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                                            \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)                                                      \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                            \
  X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                                   \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                        \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                        \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                               \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                              \
  X(CU_EVENT_RECORD_EXTERNAL, 1)                                                                             \
  X(CU_EVENT_WAIT_EXTERNAL, 1)                                                                               \
  X(CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                                                                        \
  X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                              \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                                      \
  X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                                                                \
  X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                                \
  X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                                                               \
  X(CU_JIT_ERROR_LOG_BUFFER, 5)                                                                              \
  X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                                   \
  X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                                                  \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                                       \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                                      \
  X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)                                                                 \
  X(CU_STREAM_NON_BLOCKING, 1)                                                                               \
  X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                                                                   \
  X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                                                                    \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                                       \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                                                       \
  X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                                                   \
  X(CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                                            \
  X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                                            \
  X(CU_TENSOR_MAP_SWIZZLE_128B, 3)

#define HD_CUDA_ENUMERATOR(name, value) HD_##name = (value),
enum { HD_CUDA_CONSTANTS(HD_CUDA_ENUMERATOR) };

// The exported name, then the parameters. All return hd_cu_result.
// clang-format off
#define HD_CUDA_FUNCTIONS(X) \
  X(cuInit, unsigned) \
  X(cuGetErrorName, hd_cu_result, const char **) \
  X(cuGetErrorString, hd_cu_result, const char **) \
  X(cuDeviceGetCount, int *) \
  X(cuDeviceGet, int *, int) \
  X(cuDeviceGetName, char *, int, int) \
  X(cuDeviceGetAttribute, int *, unsigned, int) \
  X(cuDeviceTotalMem_v2, size_t *, int) \
  X(cuDevicePrimaryCtxRetain, hd_cu_context *, int) \
  X(cuCtxPushCurrent_v2, hd_cu_context) \
  X(cuCtxPopCurrent_v2, hd_cu_context *) \
  X(cuStreamCreate, hd_cu_stream *, unsigned) \
  X(cuStreamSynchronize, hd_cu_stream) \
  X(cuStreamWaitEvent, hd_cu_stream, hd_cu_event, unsigned) \
  X(cuStreamBeginCapture_v2, hd_cu_stream, unsigned) \
  X(cuStreamEndCapture, hd_cu_stream, hd_cu_graph *) \
  X(cuThreadExchangeStreamCaptureMode, unsigned *) \
  X(cuStreamDestroy_v2, hd_cu_stream) \
  X(cuEventCreate, hd_cu_event *, unsigned) \
  X(cuEventRecord, hd_cu_event, hd_cu_stream) \
  X(cuEventRecordWithFlags, hd_cu_event, hd_cu_stream, unsigned) \
  X(cuEventSynchronize, hd_cu_event) \
  X(cuEventElapsedTime, float *, hd_cu_event, hd_cu_event) \
  X(cuEventDestroy_v2, hd_cu_event) \
  X(cuMemAlloc_v2, hd_cu_pointer *, size_t) \
  X(cuMemFree_v2, hd_cu_pointer) \
  X(cuMemHostAlloc, void **, size_t, unsigned) \
  X(cuMemFreeHost, void *) \
  X(cuMemsetD8Async, hd_cu_pointer, unsigned char, size_t, hd_cu_stream) \
  X(cuMemsetD32Async, hd_cu_pointer, unsigned, size_t, hd_cu_stream) \
  X(cuMemcpyHtoDAsync_v2, hd_cu_pointer, const void *, size_t, hd_cu_stream) \
  X(cuMemcpyDtoHAsync_v2, void *, hd_cu_pointer, size_t, hd_cu_stream) \
  X(cuMemcpyDtoDAsync_v2, hd_cu_pointer, hd_cu_pointer, size_t, hd_cu_stream) \
  X(cuPointerGetAttribute, void *, unsigned, hd_cu_pointer) \
  X(cuModuleLoadDataEx, hd_cu_module *, const void *, unsigned, unsigned *, void **) \
  X(cuModuleGetFunction, hd_cu_function *, hd_cu_module, const char *) \
  X(cuModuleUnload, hd_cu_module) \
  X(cuFuncGetAttribute, int *, unsigned, hd_cu_function) \
  X(cuFuncSetAttribute, hd_cu_function, unsigned, int) \
  X(cuLaunchKernel, hd_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    hd_cu_stream, void **, void **) \
  X(cuGraphCreate, hd_cu_graph *, unsigned) \
  X(cuGraphAddKernelNode, hd_cu_node *, hd_cu_graph, const hd_cu_node *, size_t, const hd_cu_kernel_node *) \
  X(cuGraphAddChildGraphNode, hd_cu_node *, hd_cu_graph, const hd_cu_node *, size_t, hd_cu_graph) \
  X(cuGraphAddDependencies, hd_cu_graph, const hd_cu_node *, const hd_cu_node *, size_t) \
  X(cuGraphKernelNodeSetParams, hd_cu_node, const hd_cu_kernel_node *) \
  X(cuGraphExecKernelNodeSetParams, hd_cu_replay, hd_cu_node, const hd_cu_kernel_node *) \
  X(cuGraphUpload, hd_cu_replay, hd_cu_stream) \
  X(cuGraphLaunch, hd_cu_replay, hd_cu_stream) \
  X(cuGraphExecDestroy, hd_cu_replay) \
  X(cuGraphDestroy, hd_cu_graph)

// NULL in older drivers: the first four are in CUDA 11.4, the next three in 12.0, and the last in 12.3.
#define HD_CUDA_OPTIONAL_FUNCTIONS(X) \
  X(cuDeviceGetUuid_v2, hd_cu_uuid *, int) \
  X(cuStreamGetCaptureInfo_v2, hd_cu_stream, unsigned *, uint64_t *, hd_cu_graph *, const hd_cu_node **, size_t *) \
  X(cuStreamUpdateCaptureDependencies, hd_cu_stream, hd_cu_node *, size_t, unsigned) \
  X(cuGraphInstantiateWithFlags, hd_cu_replay *, hd_cu_graph, unsigned long long) \
  X(cuTensorMapEncodeTiled, hd_cu_map *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, \
    const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned) \
  X(cuTensorMapEncodeIm2col, hd_cu_map *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, \
    const int *, const int *, uint32_t, uint32_t, const uint32_t *, unsigned, unsigned, unsigned, unsigned) \
  X(cuLaunchKernelEx, const hd_cu_launch_config *, hd_cu_function, void **, void **) \
  X(cuGraphAddDependencies_v2, hd_cu_graph, const hd_cu_node *, const hd_cu_node *, const hd_cu_edge *, size_t)

// What serves a driver that lacks the first four. NVIDIA has deprecated these, so they are optional too.
#define HD_CUDA_OLDER_FUNCTIONS(X) \
  X(cuDeviceGetUuid, hd_cu_uuid *, int) \
  X(cuStreamGetCaptureInfo, hd_cu_stream, unsigned *, uint64_t *) \
  X(cuGraphInstantiate_v2, hd_cu_replay *, hd_cu_graph, hd_cu_node *, char *, size_t)
// clang-format on

#define HD_CUDA_POINTER(name, ...) hd_cu_result (*name)(__VA_ARGS__);
typedef struct {
  HD_CUDA_FUNCTIONS(HD_CUDA_POINTER)
  HD_CUDA_OPTIONAL_FUNCTIONS(HD_CUDA_POINTER)
  HD_CUDA_OLDER_FUNCTIONS(HD_CUDA_POINTER)
} hd_cuda_functions;

// Filled once, by the first call of hd_cuda_start.
extern hd_cuda_functions hd_cuda;

// Loads and initialises the driver, or says why that cannot be done.
hd_status hd_cuda_start(void);

hd_status hd_cuda_check(hd_cu_result result, const char *call);
#define HD_CUDA(name, ...) hd_cuda_check(hd_cuda.name(__VA_ARGS__), #name)
// For an optional function.
#define HD_CUDA_IF_PRESENT(name, ...)                                                                        \
  (hd_cuda.name ? HD_CUDA(name, __VA_ARGS__)                                                                 \
                : hd_status_make(HD_UNSUPPORTED, "the NVIDIA driver lacks " #name))

hd_status hd_cuda_instantiate(hd_cu_graph graph, hd_cu_replay *out_replay);

#endif
