// The part of OpenCL 1.2 that Heddle uses, declared here so that building needs no OpenCL headers.
// tests/unit/runtime/gpu_declarations.c checks it against CL/cl.h.
#ifndef HEDDLE_RUNTIME_OPENCL_API_H
#define HEDDLE_RUNTIME_OPENCL_API_H

#include "runtime/status.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the standard's own tags make these its types.
typedef struct _cl_platform_id *hd_cl_platform;
typedef struct _cl_device_id *hd_cl_device;
typedef struct _cl_context *hd_cl_context;
typedef struct _cl_command_queue *hd_cl_queue;
typedef struct _cl_mem *hd_cl_buffer;
typedef struct _cl_program *hd_cl_program;
typedef struct _cl_kernel *hd_cl_kernel;
typedef struct _cl_event *hd_cl_event;
// NOLINTEND(bugprone-reserved-identifier)

// Each is HD_ and the standard's name.
#define HD_OPENCL_CONSTANTS(X)                                                                               \
  X(CL_PLATFORM_NAME, 0x0902)                                                                                \
  X(CL_DEVICE_TYPE_CPU, 2)                                                                                   \
  X(CL_DEVICE_TYPE_GPU, 4)                                                                                   \
  X(CL_DEVICE_TYPE_ALL, 0xFFFFFFFF)                                                                          \
  X(CL_DEVICE_TYPE, 0x1000)                                                                                  \
  X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)                                                                     \
  X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)                                                                   \
  X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)                                                                   \
  X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)                                                                    \
  X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                                                                      \
  X(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, 0x101E)                                                                 \
  X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                                       \
  X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                                                                        \
  X(CL_DEVICE_ENDIAN_LITTLE, 0x1026)                                                                         \
  X(CL_DEVICE_AVAILABLE, 0x1027)                                                                             \
  X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028)                                                                    \
  X(CL_DEVICE_NAME, 0x102B)                                                                                  \
  X(CL_DRIVER_VERSION, 0x102D)                                                                               \
  X(CL_DEVICE_PROFILE, 0x102E)                                                                               \
  X(CL_DEVICE_VERSION, 0x102F)                                                                               \
  X(CL_DEVICE_EXTENSIONS, 0x1030)                                                                            \
  X(CL_DEVICE_PLATFORM, 0x1031)                                                                              \
  X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032)                                                                      \
  X(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, 0x103A)                                                             \
  X(CL_DEVICE_UUID_KHR, 0x106A)                                                                              \
  X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 0x80)                                                               \
  X(CL_CONTEXT_PLATFORM, 0x1084)                                                                             \
  X(CL_QUEUE_PROFILING_ENABLE, 2)                                                                            \
  X(CL_MEM_READ_WRITE, 1)                                                                                    \
  X(CL_MEM_READ_ONLY, 4)                                                                                     \
  X(CL_PROGRAM_BINARY_SIZES, 0x1165)                                                                         \
  X(CL_PROGRAM_BINARIES, 0x1166)                                                                             \
  X(CL_PROGRAM_BUILD_LOG, 0x1183)                                                                            \
  X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)                                                                       \
  X(CL_PROFILING_COMMAND_START, 0x1282)                                                                      \
  X(CL_PROFILING_COMMAND_END, 0x1283)

// The errors that our calls can meet.
#define HD_OPENCL_ERRORS(X)                                                                                  \
  X(CL_DEVICE_NOT_AVAILABLE, -2)                                                                             \
  X(CL_COMPILER_NOT_AVAILABLE, -3)                                                                           \
  X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                                    \
  X(CL_OUT_OF_RESOURCES, -5)                                                                                 \
  X(CL_OUT_OF_HOST_MEMORY, -6)                                                                               \
  X(CL_PROFILING_INFO_NOT_AVAILABLE, -7)                                                                     \
  X(CL_BUILD_PROGRAM_FAILURE, -11)                                                                           \
  X(CL_INVALID_VALUE, -30)                                                                                   \
  X(CL_INVALID_COMMAND_QUEUE, -36)                                                                           \
  X(CL_INVALID_BUILD_OPTIONS, -43)                                                                           \
  X(CL_INVALID_KERNEL_NAME, -46)                                                                             \
  X(CL_INVALID_ARG_INDEX, -49)                                                                               \
  X(CL_INVALID_ARG_SIZE, -51)                                                                                \
  X(CL_INVALID_KERNEL_ARGS, -52)                                                                             \
  X(CL_INVALID_WORK_GROUP_SIZE, -54)                                                                         \
  X(CL_INVALID_WORK_ITEM_SIZE, -55)                                                                          \
  X(CL_INVALID_BUFFER_SIZE, -61)                                                                             \
  X(CL_INVALID_GLOBAL_WORK_SIZE, -63)

#define HD_OPENCL_ENUMERATOR(name, value) HD_##name = (int32_t)(value),
enum { HD_OPENCL_CONSTANTS(HD_OPENCL_ENUMERATOR) HD_OPENCL_ERRORS(HD_OPENCL_ENUMERATOR) };

// The name, the result, then the parameters.
// clang-format off
#define HD_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs, int32_t, uint32_t, hd_cl_platform *, uint32_t *) \
  X(clGetPlatformInfo, int32_t, hd_cl_platform, uint32_t, size_t, void *, size_t *) \
  X(clGetDeviceIDs, int32_t, hd_cl_platform, uint64_t, uint32_t, hd_cl_device *, uint32_t *) \
  X(clGetDeviceInfo, int32_t, hd_cl_device, uint32_t, size_t, void *, size_t *) \
  X(clCreateContext, hd_cl_context, const intptr_t *, uint32_t, const hd_cl_device *, \
    void (*)(const char *, const void *, size_t, void *), void *, int32_t *) \
  X(clReleaseContext, int32_t, hd_cl_context) \
  X(clCreateCommandQueue, hd_cl_queue, hd_cl_context, hd_cl_device, uint64_t, int32_t *) \
  X(clReleaseCommandQueue, int32_t, hd_cl_queue) \
  X(clCreateBuffer, hd_cl_buffer, hd_cl_context, uint64_t, size_t, void *, int32_t *) \
  X(clReleaseMemObject, int32_t, hd_cl_buffer) \
  X(clCreateProgramWithSource, hd_cl_program, hd_cl_context, uint32_t, const char **, const size_t *, \
    int32_t *) \
  X(clCreateProgramWithBinary, hd_cl_program, hd_cl_context, uint32_t, const hd_cl_device *, const size_t *, \
    const unsigned char **, int32_t *, int32_t *) \
  X(clGetProgramInfo, int32_t, hd_cl_program, uint32_t, size_t, void *, size_t *) \
  X(clBuildProgram, int32_t, hd_cl_program, uint32_t, const hd_cl_device *, const char *, \
    void (*)(hd_cl_program, void *), void *) \
  X(clGetProgramBuildInfo, int32_t, hd_cl_program, hd_cl_device, uint32_t, size_t, void *, size_t *) \
  X(clReleaseProgram, int32_t, hd_cl_program) \
  X(clCreateKernel, hd_cl_kernel, hd_cl_program, const char *, int32_t *) \
  X(clSetKernelArg, int32_t, hd_cl_kernel, uint32_t, size_t, const void *) \
  X(clGetKernelWorkGroupInfo, int32_t, hd_cl_kernel, hd_cl_device, uint32_t, size_t, void *, size_t *) \
  X(clReleaseKernel, int32_t, hd_cl_kernel) \
  X(clEnqueueCopyBuffer, int32_t, hd_cl_queue, hd_cl_buffer, hd_cl_buffer, size_t, size_t, size_t, uint32_t, \
    const hd_cl_event *, hd_cl_event *) \
  X(clEnqueueFillBuffer, int32_t, hd_cl_queue, hd_cl_buffer, const void *, size_t, size_t, size_t, \
    uint32_t, const hd_cl_event *, hd_cl_event *) \
  X(clEnqueueWriteBuffer, int32_t, hd_cl_queue, hd_cl_buffer, uint32_t, size_t, size_t, const void *, \
    uint32_t, const hd_cl_event *, hd_cl_event *) \
  X(clEnqueueReadBuffer, int32_t, hd_cl_queue, hd_cl_buffer, uint32_t, size_t, size_t, void *, uint32_t, \
    const hd_cl_event *, hd_cl_event *) \
  X(clEnqueueNDRangeKernel, int32_t, hd_cl_queue, hd_cl_kernel, uint32_t, const size_t *, const size_t *, \
    const size_t *, uint32_t, const hd_cl_event *, hd_cl_event *) \
  X(clFlush, int32_t, hd_cl_queue) \
  X(clFinish, int32_t, hd_cl_queue) \
  X(clGetEventProfilingInfo, int32_t, hd_cl_event, uint32_t, size_t, void *, size_t *) \
  X(clReleaseEvent, int32_t, hd_cl_event)
// clang-format on

#define HD_OPENCL_POINTER(name, result, ...) result (*name)(__VA_ARGS__);
typedef struct {
  HD_OPENCL_FUNCTIONS(HD_OPENCL_POINTER)
} hd_opencl_functions;

// Filled once, by the first call of hd_opencl_start.
extern hd_opencl_functions hd_opencl;

// Loads the ICD loader, or says why that cannot be done.
hd_status hd_opencl_start(void);

hd_status hd_opencl_check(int32_t result, const char *call);
#define HD_CL(name, ...) hd_opencl_check(hd_opencl.name(__VA_ARGS__), #name)

#endif
