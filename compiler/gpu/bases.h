// Which of an OpenCL kernel's arguments share one buffer parameter.
#ifndef HEDDLE_GPU_BASES_H
#define HEDDLE_GPU_BASES_H

#include "compiler/lower/lower.h"

// NVIDIA's driver takes half a microsecond of the host's time for each buffer parameter of each launch. So on
// an OpenCL GPU this sets the routine's `bases`. Its memories must then stay in their buffers.
void hd_share_bases(hd_context *cx, hd_launch *launch);

#endif
