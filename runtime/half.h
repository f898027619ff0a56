// Floats of 16 bits on the host. `type` is HD_F16 or HD_BF16.
#ifndef HEDDLE_RUNTIME_HALF_H
#define HEDDLE_RUNTIME_HALF_H

#include "heddle/runtime.h"

double hd_half_to_real(hd_dtype type, uint16_t bits);
// Rounds to the nearest, and ties to even.
uint16_t hd_real_to_half(hd_dtype type, double value);

#endif
