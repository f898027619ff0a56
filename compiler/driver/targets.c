#include "compiler/driver/targets.h"

#include "compiler/codegen/codegen.h"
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
                                         .l2_bytes = 2 * (int64_t)MIB,
                                         .buffer_bytes = 128 * (int64_t)MIB};

// With no more shared memory than any later card has.
static hd_target typical_ptx(int sm) {
  hd_target target = typical_cuda(sm);
  for (size_t row = 0; row < sizeof cards / sizeof *cards; row++)
    if (cards[row].sm > sm && cards[row].shared_bytes < target.shared_bytes)
      target.shared_bytes = cards[row].shared_bytes;
  snprintf(target.arch, sizeof target.arch, "compute_%d", sm);
  return target;
}

static hd_status local_cpu(const hd_target *present, hd_target *out_target) {
  *out_target = *present;
  return present->api == HD_CPU ? NULL : hd_host_target(0, out_target, NULL);
}

// It has this host's threads, and unless the level is this host's too, the caches of a typical processor.
static hd_status parse_level(const char *name, const hd_target *present, hd_target *out_target) {
  const hd_cpu_level *level = hd_cpu_levels;
  while (level->name && strcmp(name, level->name) != 0 && strcmp(name, level->arch) != 0) level++;
  if (!level->name)
    return hd_status_make(
        HD_INVALID,
        "unknown target 'cpu:%s': the levels are sse2, sse4, avx2, avx512, avx512vnni and neon (or aarch64)",
        name);
  HD_TRY(local_cpu(present, out_target));
  // A level that only lacks some of this host's integer products is as good as its own.
  bool is_like_host = strcmp(out_target->features, level->features) == 0 ||
                      (level->vector_bytes > 32 && hd_target_has(out_target, level->features));
  hd_cpu_level_apply(level, out_target);
  if (is_like_host) return NULL;
  out_target->l1_bytes = 32 * (int64_t)KIB;
  out_target->l2_bytes = level->vector_bytes > 32 ? MIB : 512 * KIB;
  return NULL;
}

static bool read_sm(const char *text, const char *prefix, int *out_sm) {
  return strncmp(text, prefix, strlen(prefix)) == 0 &&
         hd_parse_integer(text + strlen(prefix), OLDEST_SM, 999, out_sm);
}

hd_status hd_target_parse(const char *text, const hd_target *present, hd_target *out_target) {
  int sm = DEFAULT_SM;
  bool has_sm = read_sm(text, "cuda:sm_", &sm);
  if (has_sm ? present->sm == sm : strcmp(text, hd_api_name(present->api)) == 0) {
    *out_target = *present;
  } else if (has_sm || strcmp(text, "cuda") == 0) {
    *out_target = typical_cuda(sm);
  } else if (read_sm(text, "cuda:compute_", &sm)) {
    *out_target = typical_ptx(sm);
  } else if (strcmp(text, "opencl") == 0 || strcmp(text, "opencl:gpu") == 0) {
    *out_target = typical_opencl;
  } else if (strncmp(text, "cpu:", strlen("cpu:")) == 0) {
    return parse_level(text + strlen("cpu:"), present, out_target);
  } else if (strcmp(text, "cpu") == 0) {
    return local_cpu(present, out_target);
  } else if (strcmp(text, "c") == 0) {
    HD_TRY(hd_host_target(1, out_target, NULL));
    hd_target_make_c(out_target);
  } else {
    return hd_status_make(HD_INVALID,
                          "unknown target '%s': expected cpu, cpu:LEVEL (such as cpu:avx2), cuda, "
                          "cuda:sm_NN (such as cuda:sm_90), cuda:compute_NN, opencl or opencl:gpu",
                          text);
  }
  return NULL;
}
