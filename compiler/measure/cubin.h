// What a compiled CUDA kernel needs, read from its cubin with no device.
#ifndef HEDDLE_MEASURE_CUBIN_H
#define HEDDLE_MEASURE_CUBIN_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint32_t registers;   // of one thread
  uint32_t stack_bytes; // spilled registers, and arrays that could not be kept in any
} hd_cubin_needs;

// All zero for anything that is no cubin, such as PTX.
hd_cubin_needs hd_cubin_read(const void *code, size_t size);

#endif
