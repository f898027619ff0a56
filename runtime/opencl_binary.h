// Keeping the programs that an OpenCL driver builds from a bundle's source, in the device's `binary_cache`.
// Neither function can fail: without a sound entry, the source is built again.
#ifndef HEDDLE_RUNTIME_OPENCL_BINARY_H
#define HEDDLE_RUNTIME_OPENCL_BINARY_H

#include "runtime/device.h"
#include "runtime/opencl_api.h"

// A built program, or NULL.
hd_cl_program hd_opencl_recall(const hd_device *device, hd_cl_context context, const char *source,
                               const char *options);
void hd_opencl_remember(const hd_device *device, hd_cl_program program, const char *source,
                        const char *options);

#endif
