// What a target can do. Code asks here, and never compares an architecture's name or number itself.
#ifndef HEDDLE_RUNTIME_CAPABILITIES_H
#define HEDDLE_RUNTIME_CAPABILITIES_H

#include "runtime/status.h"

// X(enumerator, the fact that schedules see)
#define HD_CAPABILITIES(X)                                                                                   \
  X(HD_HAS_SHUFFLES, "has_shuffles")             /* a warp's threads read each other's registers */          \
  X(HD_HAS_APPROXIMATIONS, "has_approximations") /* quick exp2 and reciprocal */                             \
  X(HD_HAS_F16_CONVERSION, "has_f16_conversion") /* between f16 and f32 */                                   \
  X(HD_HAS_BF16_ROUNDING, "has_bf16_rounding")   /* from f32 */                                              \
  X(HD_HAS_HALF_PAIRS, "has_half_pairs")         /* rounds and compares two 16-bit floats at once */         \
  X(HD_HAS_NAN_MIN_MAX, "has_nan_min_max")       /* a minimum and a maximum that keep NaN */                 \
  X(HD_HAS_ASYNC_COPY, "has_async_copy")         /* from global to shared memory, past the registers */      \
  X(HD_HAS_COPY_ENGINE, "has_copy_engine")       /* of whole tiles, with barriers that count bytes */        \
  X(HD_HAS_EARLY_LAUNCH, "has_early_launch")     /* a launch may start before those before it end */         \
  X(HD_HAS_SLOW_MEMORY, "has_slow_memory")       /* beside its f32 arithmetic, as on graphics cards */       \
  X(HD_HAS_TENSOR_CORES, "has_tensor_cores")     /* of any generation, even one with no intrinsic here */    \
  X(HD_HAS_MMA, "has_mma")                       /* from here on, families of intrinsics */                  \
  X(HD_HAS_WGMMA, "has_wgmma")                                                                               \
  X(HD_HAS_DP4A, "has_dp4a")                                                                                 \
  X(HD_HAS_VPMADDWD, "has_vpmaddwd")                                                                         \
  X(HD_HAS_VNNI, "has_vnni")

typedef enum {
#define X(enumerator, name) enumerator,
  HD_CAPABILITIES(X)
#undef X
      HD_CAPABILITY_COUNT
} hd_capability;

bool hd_target_can(const hd_target *target, hd_capability capability);
const char *hd_capability_name(hd_capability capability);
// Writes which targets have it, for messages: "cuda with sm >= 80".
void hd_capability_describe(hd_capability capability, char *out_text, size_t size);

// Whether it belongs to one chip, so that code which uses it runs on no later one.
bool hd_capability_is_of_one_chip(hd_capability capability);
// Whether the target has any such capability. One whose modules are PTX has none.
bool hd_target_has_chip_capabilities(const hd_target *target);

// Whether its modules are PTX, which a driver compiles for any GPU from the target's on.
bool hd_target_is_ptx(const hd_target *target);

#endif
