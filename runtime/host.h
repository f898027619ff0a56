// Facts about the processor that this process runs on.
#ifndef HEDDLE_RUNTIME_HOST_H
#define HEDDLE_RUNTIME_HOST_H

#include "runtime/status.h"

typedef struct {
  const char *name, *arch, *features;
  int vector_bytes, vector_registers;
} hd_cpu_level;

// Of all architectures. Each includes those of its own before it, and a row of zeros ends the list.
extern const hd_cpu_level hd_cpu_levels[];

void hd_cpu_level_apply(const hd_cpu_level *level, hd_target *target);
// Whether `here`, of any API, has all of these features, which have commas between them.
bool hd_target_has(const hd_target *here, const char *needed);
// Whether `here` has the architecture and every feature of `wanted`.
bool hd_cpu_has(const hd_target *here, const hd_target *wanted);

// `threads` is 0 for HEDDLE_NUM_THREADS, else HL_NUM_THREADS, else what affinity and control groups allow.
// HEDDLE_CPU_LEVEL caps the instruction set. `out_level` is that set's name, and may be NULL.
hd_status hd_host_target(int threads, hd_target *out_target, const char **out_level);

void hd_host_name(char *out_name, size_t size);

// The processors' worth of time that the control group at `group` under `root`, and those above it, allow.
// INT_MAX if there is no limit.
int hd_control_group_limit(const char *root, const char *group);
// Likewise for memory, in bytes. INT64_MAX if there is no limit.
uint64_t hd_control_group_memory(const char *root, const char *group);

// Fails if `size` is more than the machine or its control groups allow, with swap. Linux may well grant such
// a request, and kill the process when it uses the pages.
hd_status hd_host_check_memory(uint64_t size, const char *purpose);

// MXCSR as kernels find it and leave it. All exception flags are set already, since on some processors it is
// slow to raise one again after each change of the mode.
enum { HD_X86_FLOAT_STATE = 0x1FBF };

// Sets what kernels and the compiler assume on this thread: round to nearest, no traps, and denormals kept.
// Returns the state before, exception flags included.
uint64_t hd_float_state_enter(void);
void hd_float_state_restore(uint64_t state);

#endif
