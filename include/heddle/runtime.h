// Heddle's runtime: errors, tensors' types, devices, and running compiled plans.
#ifndef HEDDLE_RUNTIME_H
#define HEDDLE_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Errors ----

typedef enum hd_code {
  HD_OK,
  HD_INVALID,        // a file, shape or argument is wrong
  HD_UNSUPPORTED,    // it is valid, but Heddle or the device cannot do it
  HD_UNAVAILABLE,    // a device or library is absent
  HD_IO,             // a file cannot be read or written
  HD_OUT_OF_MEMORY,  // on the host or the device
  HD_DEVICE_FAILURE, // a driver reported an error
  HD_INTERNAL,       // a fault in Heddle
} hd_code;

// NULL is success. Anything else belongs to the caller, who passes it to hd_status_free.
typedef struct hd_error *hd_status;

hd_code hd_status_code(hd_status status);
// Valid until the status is freed. Success gives "".
const char *hd_status_message(hd_status status);
void hd_status_free(hd_status status);

// ---- Tensors ----

// The values are stored in plans and never change.
typedef enum hd_dtype {
  HD_F32,
  HD_F16,
  HD_BF16,
  HD_F64,
  HD_I8,
  HD_I16,
  HD_I32,
  HD_I64,
  HD_U8,
  HD_U16,
  HD_U32,
  HD_U64,
  HD_BOOL, // one byte, 0 or 1
  HD_DTYPE_COUNT,
} hd_dtype;

size_t hd_dtype_size(hd_dtype type);
// "f32", "i64", "bool" and so on.
const char *hd_dtype_name(hd_dtype type);

#define HD_MAX_RANK 12

typedef struct hd_shape {
  int32_t rank;
  int64_t dims[HD_MAX_RANK];
} hd_shape;

int64_t hd_shape_elements(const hd_shape *shape);

// ---- Devices ----

typedef enum hd_api { HD_CPU, HD_CUDA, HD_OPENCL } hd_api;

// What the compiler needs to know of a device. Unused bytes are zero, so equal targets have equal bytes.
typedef struct hd_target {
  hd_api api;
  char arch[16];      // cpu: "x86_64" or "aarch64"; cuda: "sm_90"; opencl: "opencl"
  char features[256]; // cpu: LLVM's spelling, "+avx2,+fma,+f16c"
  int32_t units;      // cpu: threads in use; cuda: multiprocessors; opencl: compute units
  int32_t is_gpu;     // 0 for cpu and for an OpenCL device that is a CPU
  int32_t has_f64;
  int32_t vector_bytes, vector_registers; // cpu
  int32_t sm;                             // cuda: 90 for compute capability 9.0
  int32_t max_threads;                    // in one block or work-group
  int64_t shared_bytes;                   // the most that one block may have
  int64_t l1_bytes, l2_bytes;             // cpu: of one core; GPUs: l2_bytes alone
} hd_target;

#ifdef __cplusplus
}
#endif

#endif
