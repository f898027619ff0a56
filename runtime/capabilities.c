#include "runtime/capabilities.h"

#include "runtime/host.h"

#include <stdio.h>
#include <string.h>

// A target has a capability if it meets any of that one's rows.
typedef struct {
  hd_capability capability;
  hd_api api;
  int sm;                      // cuda: the first architecture that has it,
  int last_sm;                 // and the last, or 0
  bool is_of_one_chip;         // cuda: only a cubin for exactly that architecture may use it
  const char *arch, *features; // cpu
} row;

static const row rows[] = {
    {HD_HAS_SHUFFLES, .api = HD_CUDA},
    {HD_HAS_APPROXIMATIONS, .api = HD_CUDA},
    {HD_HAS_F16_CONVERSION, .api = HD_CUDA},
    {HD_HAS_F16_CONVERSION, .api = HD_OPENCL},
    {HD_HAS_F16_CONVERSION, HD_CPU, .arch = "x86_64", .features = "+f16c"},
    {HD_HAS_F16_CONVERSION, HD_CPU, .arch = "aarch64", .features = "+neon"},
    {HD_HAS_BF16_ROUNDING, HD_CUDA, .sm = 80},
    {HD_HAS_HALF_PAIRS, HD_CUDA, .sm = 80},
    {HD_HAS_NAN_MIN_MAX, HD_CUDA, .sm = 80},
    {HD_HAS_ASYNC_COPY, HD_CUDA, .sm = 80},
    {HD_HAS_COPY_ENGINE, HD_CUDA, .sm = 90, .last_sm = 90, .is_of_one_chip = true},
    {HD_HAS_EARLY_LAUNCH, HD_CUDA, .sm = 90},
    {HD_HAS_SLOW_MEMORY, HD_CUDA, .sm = 86, .last_sm = 86},
    {HD_HAS_SLOW_MEMORY, HD_CUDA, .sm = 89, .last_sm = 89},
    {HD_HAS_SLOW_MEMORY, HD_CUDA, .sm = 120},
    {HD_HAS_TENSOR_CORES, HD_CUDA, .sm = 70},
    {HD_HAS_MMA, HD_CUDA, .sm = 80},
    {HD_HAS_WGMMA, HD_CUDA, .sm = 90, .last_sm = 90, .is_of_one_chip = true},
    {HD_HAS_DP4A, HD_CUDA, .sm = 61},
    {HD_HAS_VPMADDWD, HD_CPU, .arch = "x86_64", .features = "+avx2"},
    {HD_HAS_VNNI, HD_CPU, .arch = "x86_64", .features = "+avx512vnni"},
};

static const row *const end = rows + sizeof rows / sizeof *rows;

bool hd_target_is_ptx(const hd_target *target) {
  return strncmp(target->arch, "compute_", strlen("compute_")) == 0;
}

static bool meets(const hd_target *target, const row *r) {
  if (target->api != r->api) return false;
  if (r->api == HD_CPU) return strcmp(target->arch, r->arch) == 0 && hd_target_has(target, r->features);
  return target->sm >= r->sm && (!r->last_sm || target->sm <= r->last_sm) &&
         !(r->is_of_one_chip && hd_target_is_ptx(target));
}

bool hd_target_can(const hd_target *target, hd_capability capability) {
  for (const row *r = rows; r < end; r++)
    if (r->capability == capability && meets(target, r)) return true;
  return false;
}

const char *hd_capability_name(hd_capability capability) {
#define X(enumerator, name) name,
  static const char *const names[] = {HD_CAPABILITIES(X)};
#undef X
  return names[capability];
}

static const row *first_row(hd_capability capability) {
  const row *r = rows;
  while (r->capability != capability) r++;
  return r;
}

void hd_capability_describe(hd_capability capability, char *out_text, size_t size) {
  const row *r = first_row(capability);
  if (r->api == HD_CPU)
    snprintf(out_text, size, "an %s cpu with %s", r->arch, r->features + 1);
  else
    snprintf(out_text, size, "cuda with sm %s %d%s", r->last_sm ? "==" : ">=", r->sm,
             r->is_of_one_chip ? ", as a cubin from NVRTC 12 or later" : "");
}

bool hd_capability_is_of_one_chip(hd_capability capability) {
  return first_row(capability)->is_of_one_chip;
}

bool hd_target_has_chip_capabilities(const hd_target *target) {
  for (const row *r = rows; r < end; r++)
    if (r->is_of_one_chip && meets(target, r)) return true;
  return false;
}
