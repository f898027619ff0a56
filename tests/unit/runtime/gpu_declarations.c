// Our own declarations of CUDA, cuDNN and OpenCL against the vendors' headers, where those are installed.
#include "runtime/cudnn_api.h"
#include "runtime/opencl_api.h"
#include "tests/support/harness.h"

#define SAME_VALUE(name, value) assert_int_equal((int32_t)(name), HD_##name);
#define SAME_TYPE(name, ...)                                                                                 \
  if (!__builtin_types_compatible_p(__typeof__(&(name)), __VA_ARGS__)) fail_msg("%s has another type", #name);

#if __has_include(<cuda.h>)
// This makes the header declare every exported version under its own name, as the driver's authors see it.
#define __CUDA_API_VERSION_INTERNAL // NOLINT(bugprone-reserved-identifier)
#include <cuda.h>
#undef cuGraphAddKernelNode
#undef cuGraphAddDependencies
#undef cuGraphExecKernelNodeSetParams
#undef cuGraphKernelNodeSetParams
#undef cuEventElapsedTime
#undef cuMemsetD8Async
#undef cuMemsetD32Async
#undef cuDeviceGetUuid
#undef cuStreamGetCaptureInfo

static void cuda_matches_its_header(void **state) {
  (void)state;
  HD_CUDA_CONSTANTS(SAME_VALUE)

  typedef CUDA_KERNEL_NODE_PARAMS_v1 theirs;
  assert_int_equal(sizeof(hd_cu_kernel_node), sizeof(theirs));
  assert_int_equal(offsetof(hd_cu_kernel_node, function), offsetof(theirs, func));
  assert_int_equal(offsetof(hd_cu_kernel_node, grid), offsetof(theirs, gridDimX));
  assert_int_equal(offsetof(hd_cu_kernel_node, block), offsetof(theirs, blockDimX));
  assert_int_equal(offsetof(hd_cu_kernel_node, shared_bytes), offsetof(theirs, sharedMemBytes));
  assert_int_equal(offsetof(hd_cu_kernel_node, arguments), offsetof(theirs, kernelParams));
  assert_int_equal(offsetof(hd_cu_kernel_node, extra), offsetof(theirs, extra));

  assert_int_equal(sizeof(hd_cu_uuid), sizeof(CUuuid));

#define hd_cu_kernel_node theirs
#define hd_cu_uuid CUuuid
#define SAME_CUDA_TYPE(name, ...) SAME_TYPE(name, hd_cu_result (*)(__VA_ARGS__))
  HD_CUDA_FUNCTIONS(SAME_CUDA_TYPE)

  assert_int_equal(sizeof(hd_cu_map), sizeof(CUtensorMap));
  assert_int_equal(_Alignof(hd_cu_map) % _Alignof(CUtensorMap), 0);
  assert_int_equal(sizeof(hd_cu_launch_attribute), sizeof(CUlaunchAttribute));
  assert_int_equal(offsetof(hd_cu_launch_attribute, value), offsetof(CUlaunchAttribute, value));
  assert_int_equal(sizeof(hd_cu_launch_config), sizeof(CUlaunchConfig));
  assert_int_equal(offsetof(hd_cu_launch_config, stream), offsetof(CUlaunchConfig, hStream));
  assert_int_equal(offsetof(hd_cu_launch_config, attribute_count), offsetof(CUlaunchConfig, numAttrs));
#define hd_cu_launch_config CUlaunchConfig
#define hd_cu_map CUtensorMap
#define hd_cu_edge CUgraphEdgeData
  HD_CUDA_OPTIONAL_FUNCTIONS(SAME_CUDA_TYPE)
  HD_CUDA_OLDER_FUNCTIONS(SAME_CUDA_TYPE)
#undef hd_cu_edge

  assert_int_equal(sizeof(hd_cu_edge), sizeof(CUgraphEdgeData));
  assert_int_equal(offsetof(hd_cu_edge, from_port), offsetof(CUgraphEdgeData, from_port));
  assert_int_equal(offsetof(hd_cu_edge, type), offsetof(CUgraphEdgeData, type));
}
#else
static void cuda_matches_its_header(void **state) {
  (void)state;
  skip();
}
#endif

#if __has_include(<cudnn.h>)
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <cudnn.h>

static void cudnn_matches_its_header(void **state) {
  (void)state;
  HD_CUDNN_CONSTANTS(SAME_VALUE)

  typedef cudnnConvolutionFwdAlgoPerf_t theirs;
  assert_int_equal(sizeof(hd_cudnn_advice), sizeof(theirs));
  assert_int_equal(offsetof(hd_cudnn_advice, algorithm), offsetof(theirs, algo));
  assert_int_equal(offsetof(hd_cudnn_advice, status), offsetof(theirs, status));
  assert_int_equal(offsetof(hd_cudnn_advice, determinism), offsetof(theirs, determinism));
  assert_int_equal(offsetof(hd_cudnn_advice, math), offsetof(theirs, mathType));

#define hd_cudnn_advice theirs
#define SAME_CUDNN_TYPE(name, ...) SAME_TYPE(name, hd_cudnn_result (*)(__VA_ARGS__))
  HD_CUDNN_FUNCTIONS(SAME_CUDNN_TYPE)
  SAME_TYPE(cudnnGetErrorString, __typeof__(hd_cudnn.cudnnGetErrorString))
#if CUDNN_MAJOR >= 9
  SAME_TYPE(cudnnGetLastErrorString, __typeof__(hd_cudnn.cudnnGetLastErrorString))
#endif
}
#else
static void cudnn_matches_its_header(void **state) {
  (void)state;
  skip();
}
#endif

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

static void opencl_matches_its_header(void **state) {
  (void)state;
  HD_OPENCL_CONSTANTS(SAME_VALUE)
  HD_OPENCL_ERRORS(SAME_VALUE)
#define SAME_OPENCL_TYPE(name, result, ...) SAME_TYPE(name, result (*)(__VA_ARGS__))
  HD_OPENCL_FUNCTIONS(SAME_OPENCL_TYPE)
}
#else
static void opencl_matches_its_header(void **state) {
  (void)state;
  skip();
}
#endif

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(cuda_matches_its_header),
      cmocka_unit_test(cudnn_matches_its_header),
      cmocka_unit_test(opencl_matches_its_header),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
