// The part of cuDNN 8 and 9 that Heddle uses, declared here so that building needs no toolkit.
// tests/unit/runtime/gpu_declarations.c checks it against cudnn.h.
#ifndef HEDDLE_RUNTIME_CUDNN_API_H
#define HEDDLE_RUNTIME_CUDNN_API_H

#include "runtime/cuda_api.h"

typedef unsigned hd_cudnn_result;
typedef struct cudnnContext *hd_cudnn_handle;
typedef struct cudnnTensorStruct *hd_cudnn_tensor;
typedef struct cudnnFilterStruct *hd_cudnn_filter;
typedef struct cudnnConvolutionStruct *hd_cudnn_convolution;
typedef struct cudnnPoolingStruct *hd_cudnn_pooling;
typedef struct cudnnActivationStruct *hd_cudnn_activation;

// cudnnConvolutionFwdAlgoPerf_t
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct {
  unsigned algorithm;
  hd_cudnn_result status;
  float time;
  size_t memory;
  unsigned determinism, math;
  int reserved[3];
} hd_cudnn_advice;

// Each is HD_ and the vendor's name.
#define HD_CUDNN_CONSTANTS(X)                                                                                \
  X(CUDNN_DATA_FLOAT, 0)                                                                                     \
  X(CUDNN_DATA_DOUBLE, 1)                                                                                    \
  X(CUDNN_DATA_HALF, 2)                                                                                      \
  X(CUDNN_DATA_BFLOAT16, 9)                                                                                  \
  X(CUDNN_TENSOR_NCHW, 0)                                                                                    \
  X(CUDNN_TENSOR_NHWC, 1)                                                                                    \
  X(CUDNN_DEFAULT_MATH, 0)                                                                                   \
  X(CUDNN_TENSOR_OP_MATH, 1)                                                                                 \
  X(CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, 2)                                                                \
  X(CUDNN_FMA_MATH, 3)                                                                                       \
  X(CUDNN_PROPAGATE_NAN, 1)                                                                                  \
  X(CUDNN_DETERMINISTIC, 1)                                                                                  \
  X(CUDNN_CROSS_CORRELATION, 1)                                                                              \
  X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, 0)                                                             \
  X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1)                                                     \
  X(CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, 3)                                                                    \
  X(CUDNN_CONVOLUTION_FWD_ALGO_COUNT, 8)                                                                     \
  X(CUDNN_POOLING_MAX, 0)                                                                                    \
  X(CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING, 1)                                                          \
  X(CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING, 2)                                                          \
  X(CUDNN_ACTIVATION_SIGMOID, 0)                                                                             \
  X(CUDNN_ACTIVATION_RELU, 1)                                                                                \
  X(CUDNN_ACTIVATION_TANH, 2)                                                                                \
  X(CUDNN_SOFTMAX_ACCURATE, 1)                                                                               \
  X(CUDNN_SOFTMAX_LOG, 2)                                                                                    \
  X(CUDNN_SOFTMAX_MODE_INSTANCE, 0)                                                                          \
  X(CUDNN_SOFTMAX_MODE_CHANNEL, 1)

enum { HD_CUDNN_CONSTANTS(HD_CUDA_ENUMERATOR) };

// The exported name, then the parameters. All return hd_cudnn_result.
// clang-format off
#define HD_CUDNN_FUNCTIONS(X) \
  X(cudnnCreate, hd_cudnn_handle *) \
  X(cudnnDestroy, hd_cudnn_handle) \
  X(cudnnSetStream, hd_cudnn_handle, hd_cu_stream) \
  X(cudnnCreateTensorDescriptor, hd_cudnn_tensor *) \
  X(cudnnSetTensorNdDescriptor, hd_cudnn_tensor, unsigned, int, const int *, const int *) \
  X(cudnnDestroyTensorDescriptor, hd_cudnn_tensor) \
  X(cudnnCreateFilterDescriptor, hd_cudnn_filter *) \
  X(cudnnSetFilterNdDescriptor, hd_cudnn_filter, unsigned, unsigned, int, const int *) \
  X(cudnnDestroyFilterDescriptor, hd_cudnn_filter) \
  X(cudnnCreateConvolutionDescriptor, hd_cudnn_convolution *) \
  X(cudnnSetConvolutionNdDescriptor, hd_cudnn_convolution, int, const int *, const int *, const int *, unsigned, \
    unsigned) \
  X(cudnnSetConvolutionGroupCount, hd_cudnn_convolution, int) \
  X(cudnnSetConvolutionMathType, hd_cudnn_convolution, unsigned) \
  X(cudnnDestroyConvolutionDescriptor, hd_cudnn_convolution) \
  X(cudnnGetConvolutionForwardAlgorithm_v7, hd_cudnn_handle, hd_cudnn_tensor, hd_cudnn_filter, \
    hd_cudnn_convolution, hd_cudnn_tensor, int, int *, hd_cudnn_advice *) \
  X(cudnnGetConvolutionForwardWorkspaceSize, hd_cudnn_handle, hd_cudnn_tensor, hd_cudnn_filter, \
    hd_cudnn_convolution, hd_cudnn_tensor, unsigned, size_t *) \
  X(cudnnConvolutionForward, hd_cudnn_handle, const void *, hd_cudnn_tensor, const void *, hd_cudnn_filter, \
    const void *, hd_cudnn_convolution, unsigned, void *, size_t, const void *, hd_cudnn_tensor, void *) \
  X(cudnnCreatePoolingDescriptor, hd_cudnn_pooling *) \
  X(cudnnSetPoolingNdDescriptor, hd_cudnn_pooling, unsigned, unsigned, int, const int *, const int *, const int *) \
  X(cudnnDestroyPoolingDescriptor, hd_cudnn_pooling) \
  X(cudnnPoolingForward, hd_cudnn_handle, hd_cudnn_pooling, const void *, hd_cudnn_tensor, const void *, \
    const void *, hd_cudnn_tensor, void *) \
  X(cudnnCreateActivationDescriptor, hd_cudnn_activation *) \
  X(cudnnSetActivationDescriptor, hd_cudnn_activation, unsigned, unsigned, double) \
  X(cudnnDestroyActivationDescriptor, hd_cudnn_activation) \
  X(cudnnActivationForward, hd_cudnn_handle, hd_cudnn_activation, const void *, hd_cudnn_tensor, const void *, \
    const void *, hd_cudnn_tensor, void *) \
  X(cudnnSoftmaxForward, hd_cudnn_handle, unsigned, unsigned, const void *, hd_cudnn_tensor, const void *, \
    const void *, hd_cudnn_tensor, void *)
// clang-format on

typedef struct {
  HD_CUDNN_FUNCTIONS(HD_CUDA_POINTER)
  const char *(*cudnnGetErrorString)(hd_cudnn_result);
  void (*cudnnGetLastErrorString)(char *, size_t); // NULL before cuDNN 9
} hd_cudnn_functions;

// Filled once, by the first call of hd_cudnn_start.
extern hd_cudnn_functions hd_cudnn;

// How the message of a failed hd_cudnn_start begins.

hd_status hd_cudnn_start(void);

hd_status hd_cudnn_check(hd_cudnn_result result, const char *call);
#define HD_CUDNN(name, ...) hd_cudnn_check(hd_cudnn.name(__VA_ARGS__), #name)

#endif
