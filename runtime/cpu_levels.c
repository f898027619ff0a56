// The instruction sets that CPU code is compiled for, on any host.
#include "runtime/host.h"

#include <stdio.h>
#include <string.h>

#define AVX2_FEATURES "+sse2,+sse4.2,+avx,+avx2,+fma,+f16c"
#define AVX512_FEATURES AVX2_FEATURES ",+avx512f,+avx512bw,+avx512dq,+avx512vl"

const hd_cpu_level hd_cpu_levels[] = {
    {"sse2", "x86_64", "+sse2", 16, 16},
    {"sse4", "x86_64", "+sse2,+sse4.2", 16, 16},
    {"avx2", "x86_64", AVX2_FEATURES, 32, 16},
    {"avx512", "x86_64", AVX512_FEATURES, 64, 32},
    {"avx512vnni", "x86_64", AVX512_FEATURES ",+avx512vnni", 64, 32},
    {"neon", "aarch64", "+neon", 16, 32},
    {0},
};

void hd_cpu_level_apply(const hd_cpu_level *level, hd_target *target) {
  memset(target->arch, 0, sizeof target->arch);
  memset(target->features, 0, sizeof target->features);
  snprintf(target->arch, sizeof target->arch, "%s", level->arch);
  snprintf(target->features, sizeof target->features, "%s", level->features);
  target->vector_bytes = level->vector_bytes;
  target->vector_registers = level->vector_registers;
}

bool hd_target_has(const hd_target *here, const char *needed) {
  char list[sizeof here->features + 2], item[sizeof list];
  snprintf(list, sizeof list, ",%s,", here->features);
  for (size_t length; (length = strcspn(needed, ",")); needed += length + (needed[length] == ',')) {
    snprintf(item, sizeof item, ",%.*s,", (int)length, needed);
    if (!strstr(list, item)) return false;
  }
  return true;
}

bool hd_cpu_has(const hd_target *here, const hd_target *wanted) {
  return strcmp(here->arch, wanted->arch) == 0 && hd_target_has(here, wanted->features);
}
