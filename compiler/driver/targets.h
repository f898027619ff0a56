// Targets by name, whether or not such a device is present.
#ifndef HEDDLE_DRIVER_TARGETS_H
#define HEDDLE_DRIVER_TARGETS_H

#include "runtime/status.h"

// `text` is "cpu[:LEVEL]", "cuda[:sm_NN]", "cuda:compute_NN", "opencl[:gpu]" or "c". If `present` is such a
// target, that is the result. Otherwise the CPU is this host's, and a GPU has the facts of a typical one.
hd_status hd_target_parse(const char *text, const hd_target *present, hd_target *out_target);

#endif
