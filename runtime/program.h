// Loading a plan on a device. heddle/runtime.h has the functions that run the result.
#ifndef HEDDLE_RUNTIME_PROGRAM_H
#define HEDDLE_RUNTIME_PROGRAM_H

#include "runtime/device.h"

// Takes over the image and zeroes `*image`, even on failure. The device must outlive the program.
hd_status hd_program_load(hd_device *device, hd_plan_image *image, hd_program **out_program);
// Tolerates NULL.
void hd_program_destroy(hd_program *program);

// Copies an input's values. The program then refuses any others.
hd_status hd_program_pin(hd_program *program, int input, const void *data);
// Whether it is the right program for these inputs, of which only the pinned ones need data.
bool hd_program_accepts(const hd_program *program, const hd_tensor *inputs);

// Records how it came to be, for hd_program_get_info.
void hd_program_set_origin(hd_program *program, double compile_ms, int kernels_compiled, bool from_cache);

#endif
