#include "compiler/driver/targets.h"

#include "runtime/host.h"
#include "runtime/system.h"

#include <stdio.h>
#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB, OLDEST_SM = 50, DEFAULT_SM = 90 };

// A common card of each architecture. One that is not listed has the facts of the row before it.
static const struct {
  int sm, units, shared_bytes, l2_bytes;
} cards[] = {
    {OLDEST_SM, 20, 48 * KIB, 2 * MIB}, {70, 80, 96 * KIB, 6 * MIB},      {75, 40, 64 * KIB, 4 * MIB},
    {80, 108, 163 * KIB, 40 * MIB},     {86, 72, 99 * KIB, 6 * MIB},      {89, 58, 99 * KIB, 48 * MIB},
    {90, 132, 227 * KIB, 50 * MIB},     {100, 148, 227 * KIB, 126 * MIB}, {120, 84, 99 * KIB, 64 * MIB},
};

static hd_target typical_cuda(int sm) {
  size_t row = sizeof cards / sizeof *cards - 1;
  while (cards[row].sm > sm) row--;
  hd_target target = {.api = HD_CUDA,
                      .units = cards[row].units,
                      .is_gpu = 1,
                      .has_f64 = 1,
                      .sm = sm,
                      .max_threads = 1024,
                      .shared_bytes = cards[row].shared_bytes,
                      .l2_bytes = cards[row].l2_bytes};
  snprintf(target.arch, sizeof target.arch, "sm_%d", sm);
  return target;
}

// Within what nearly every GPU allows.
static const hd_target typical_opencl = {.api = HD_OPENCL,
                                         .arch = "opencl",
                                         .units = 32,
                                         .is_gpu = 1,
                                         .has_f64 = 1,
                                         .max_threads = 256,
                                         .shared_bytes = 32 * (int64_t)KIB,
                                         .l2_bytes = 2 * (int64_t)MIB};

hd_status hd_target_parse(const char *text, const hd_target *present, hd_target *out_target) {
  static const char cuda_prefix[] = "cuda:sm_";
  int sm = DEFAULT_SM;
  bool has_sm = strncmp(text, cuda_prefix, strlen(cuda_prefix)) == 0 &&
                hd_parse_integer(text + strlen(cuda_prefix), OLDEST_SM, 999, &sm);
  if (has_sm ? present->sm == sm : strcmp(text, hd_api_name(present->api)) == 0)
    *out_target = *present;
  else if (has_sm || strcmp(text, "cuda") == 0)
    *out_target = typical_cuda(sm);
  else if (strcmp(text, "opencl") == 0)
    *out_target = typical_opencl;
  else if (strcmp(text, "cpu") == 0)
    return hd_host_target(0, out_target, NULL);
  else
    return hd_status_make(
        HD_INVALID, "unknown target '%s': expected cpu, cuda, cuda:sm_NN (such as cuda:sm_90) or opencl",
        text);
  return NULL;
}
