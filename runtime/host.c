#include "runtime/host.h"

#include "runtime/pool.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

// ---- What differs by architecture. The highest level is counted from the architecture's first. ----

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

static const char architecture[] = "x86_64";

static bool has_all(unsigned bits, unsigned wanted) {
  return (bits & wanted) == wanted;
}

static int highest_level(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };
  unsigned a = 0, b = 0, c = 0, d = 0, saved;
  __get_cpuid(1, &a, &b, &c, &d);
  if (!has_all(c, bit_SSE4_1 | bit_SSE4_2)) return 0;
  if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 1;
  // Wide registers are usable only if the operating system saves them.
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 1;
  if (!has_all(saved, SAVES_ZMM) || !has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    return 2;
  return c & bit_AVX512VNNI ? 4 : 3;
}

void hd_host_name(char *out_name, size_t size) {
  unsigned brand[13] = {0};
  for (size_t leaf = 0; leaf < 3; leaf++) {
    unsigned *words = &brand[4 * leaf];
    __get_cpuid(0x80000002u + (unsigned)leaf, &words[0], &words[1], &words[2], &words[3]);
  }
  const char *text = (const char *)brand + strspn((const char *)brand, " ");
  int length = (int)strlen(text);
  while (length && text[length - 1] == ' ') length--;
  snprintf(out_name, size, "%.*s%s", length, text, length ? "" : "x86-64 processor");
}

uint64_t hd_float_state_enter(void) {
  uint64_t state = _mm_getcsr();
  _mm_setcsr(HD_X86_FLOAT_STATE);
  return state;
}

void hd_float_state_restore(uint64_t state) {
  _mm_setcsr((unsigned)state);
}

#elif defined(__aarch64__)

static const char architecture[] = "aarch64";

static int highest_level(void) {
  return 0;
}

void hd_host_name(char *out_name, size_t size) {
  snprintf(out_name, size, "AArch64 processor");
}

uint64_t hd_float_state_enter(void) {
  uint64_t control, flags;
  __asm__ volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(control), "=r"(flags));
  __asm__ volatile("msr fpcr, xzr");
  return control << 32 | (uint32_t)flags;
}

void hd_float_state_restore(uint64_t state) {
  __asm__ volatile("msr fpcr, %0\n msr fpsr, %1" : : "r"(state >> 32), "r"(state & UINT32_MAX));
}

#else
#error "Heddle runs on x86-64 and AArch64"
#endif

static hd_status choose_level(const hd_cpu_level **out_level) {
  const hd_cpu_level *levels = hd_cpu_levels;
  while (strcmp(levels->arch, architecture) != 0) levels++;
  const char *cap = hd_environment("HEDDLE_CPU_LEVEL");
  int highest = highest_level();
  *out_level = &levels[highest];
  if (!cap) return NULL;
  char names[64] = "";
  for (int at = 0, used = 0; levels[at].name && strcmp(levels[at].arch, architecture) == 0; at++) {
    if (strcmp(cap, levels[at].name) == 0) {
      *out_level = &levels[at < highest ? at : highest];
      return NULL;
    }
    used += snprintf(names + used, sizeof names - (size_t)used, "%s%s", at ? ", " : "", levels[at].name);
  }
  return hd_status_make(HD_INVALID, "HEDDLE_CPU_LEVEL is '%s', but must be one of: %s", cap, names);
}

// ---- Caches and threads ----

// Reads the numbers that a small file begins with. Those that are absent are 0.
static void read_numbers(const char *folder, const char *name, long long *numbers, int count) {
  char path[PATH_MAX + 32], line[64] = "", *rest = line;
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file && !fgets(line, sizeof line, file)) line[0] = 0;
  if (file) fclose(file);
  for (int at = 0; at < count; at++) numbers[at] = strtoll(rest, &rest, 10);
}

static int64_t cache_bytes(int cache_level) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
  long bytes = sysconf(cache_level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  long long kib; // index 1 is the instruction cache
  read_numbers("/sys/devices/system/cpu/cpu0/cache", cache_level == 1 ? "index0/size" : "index2/size", &kib,
               1);
  if (kib <= 0) kib = cache_level == 1 ? 32 : 512;
  return kib * 1024;
}

// ---- Control groups ----

// The limit that one group's own folder sets, or LLONG_MAX.
typedef long long own_limit(const char *folder);

static long long own_processors(const char *folder) {
  long long quota[2]; // and its period
  read_numbers(folder, "cpu.max", quota, 2);
  if (quota[0] <= 0) { // the first version of control groups
    read_numbers(folder, "cpu.cfs_quota_us", &quota[0], 1);
    read_numbers(folder, "cpu.cfs_period_us", &quota[1], 1);
  }
  return quota[0] > 0 && quota[1] > 0 ? (quota[0] - 1) / quota[1] + 1 : LLONG_MAX;
}

static long long own_memory(const char *folder) {
  long long bytes;
  read_numbers(folder, "memory.max", &bytes, 1);
  if (bytes <= 0) read_numbers(folder, "memory.limit_in_bytes", &bytes, 1);
  return bytes > 0 ? bytes : LLONG_MAX;
}

static long long tightest_limit(const char *root, const char *group, own_limit *read, long long limit) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%s%s", root, group);
  for (;;) {
    long long own = read(folder);
    if (own < limit) limit = own;
    char *slash = strrchr(folder, '/');
    if (!slash || (size_t)(slash - folder) < strlen(root)) return limit;
    *slash = 0;
  }
}

int hd_control_group_limit(const char *root, const char *group) {
  return (int)tightest_limit(root, group, own_processors, INT_MAX);
}

uint64_t hd_control_group_memory(const char *root, const char *group) {
  return (uint64_t)tightest_limit(root, group, own_memory, LLONG_MAX);
}

static bool names_controller(char *list, const char *controller) {
  while (list)
    if (strcmp(strsep(&list, ","), controller) == 0) return true;
  return false;
}

// `limit`, or what this process's groups allow if that is less.
static long long within_groups(const char *controller, own_limit *read, long long limit) {
  FILE *groups = fopen("/proc/self/cgroup", "re");
  // Each line is NUMBER:CONTROLLERS:GROUP, with no controllers in the second version.
  for (char line[PATH_MAX], root[64]; groups && fgets(line, sizeof line, groups);) {
    line[strcspn(line, "\n")] = 0;
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) continue;
    *group++ = 0;
    bool is_unified = !*controllers;
    snprintf(root, sizeof root, "/sys/fs/cgroup%s%s", is_unified ? "" : "/", is_unified ? "" : controller);
    if (is_unified || names_controller(controllers, controller))
      limit = tightest_limit(root, group, read, limit);
  }
  if (groups) fclose(groups);
  return limit;
}

// ---- Memory and threads ----

enum { SMALL_BYTES = 64 << 20 }; // not worth reading files for

hd_status hd_host_check_memory(uint64_t size, const char *purpose) {
  struct sysinfo facts;
  if (size < SMALL_BYTES || sysinfo(&facts) != 0) return NULL;
  uint64_t most = (uint64_t)within_groups("memory", own_memory, (long long)facts.totalram * facts.mem_unit) +
                  (uint64_t)facts.totalswap * facts.mem_unit;
  if (size <= most) return NULL;
  return hd_status_make(HD_OUT_OF_MEMORY,
                        "out of host memory: %" PRIu64
                        " bytes were needed for %s, and this process can have %" PRIu64,
                        size, purpose, most);
}

static int allowed_threads(void) {
  cpu_set_t allowed;
  long long count =
      within_groups("cpu", own_processors,
                    sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                        : sysconf(_SC_NPROCESSORS_ONLN));
  return count < 1 ? 1 : count > HD_MAX_THREADS ? HD_MAX_THREADS : (int)count;
}

static hd_status choose_threads(int *threads) {
  static const char *const variables[] = {"HEDDLE_NUM_THREADS", "HL_NUM_THREADS"};
  if (*threads < 0 || *threads > HD_MAX_THREADS)
    return hd_status_make(HD_INVALID, "%d threads were asked for, but the number must be from 1 to %d",
                          *threads, HD_MAX_THREADS);
  for (int at = 0; at < 2 && !*threads; at++) {
    const char *text = hd_environment(variables[at]);
    if (text && !hd_parse_integer(text, 0, HD_MAX_THREADS, threads))
      return hd_status_make(HD_INVALID, "%s is '%s', but must be a number from 1 to %d, or 0 for all",
                            variables[at], text, HD_MAX_THREADS);
    if (text) break;
  }
  if (!*threads) *threads = allowed_threads();
  return NULL;
}

hd_status hd_host_target(int threads, hd_target *out_target, const char **out_level) {
  const hd_cpu_level *chosen;
  HD_TRY(choose_level(&chosen));
  HD_TRY(choose_threads(&threads));
  *out_target = (hd_target){
      .api = HD_CPU, .units = threads, .has_f64 = 1, .l1_bytes = cache_bytes(1), .l2_bytes = cache_bytes(2)};
  hd_cpu_level_apply(chosen, out_target);
  if (out_level) *out_level = chosen->name;
  return NULL;
}
