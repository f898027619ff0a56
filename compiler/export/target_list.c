#include "compiler/export/target_list.h"

#include "compiler/codegen/codegen.h"
#include "compiler/driver/targets.h"
#include "runtime/device.h"
#include "runtime/halide.h"
#include "runtime/host.h"

#include <string.h>

enum { NEWEST_IMPLIED_PTX = 80 }; // the oldest with our tensor core instructions, which every later GPU has

static bool is_named(hd_context *cx, const char *name, const hd_target *facts) {
  hd_target typical;
  hd_check(cx, hd_target_parse(name, &(hd_target){0}, &typical));
  return memcmp(&typical, facts, sizeof typical) == 0;
}

static const char *name_of(hd_context *cx, const hd_target *facts) {
  if (facts->api == HD_CUDA) return hd_format(cx, "cuda:%s", facts->arch);
  if (facts->api == HD_OPENCL) return is_named(cx, "opencl:gpu", facts) ? "opencl:gpu" : "opencl:local";
  const hd_cpu_level *level = hd_cpu_levels;
  while (level->name && strcmp(level->features, facts->features) != 0) level++;
  return hd_format(cx, "cpu:%s", level->name ? level->name : facts->arch);
}

static void add(hd_context *cx, hd_export_targets *list, const hd_target *facts, bool is_implied) {
  const char *name = name_of(cx, facts);
  HD_EACH (known, *list)
    if (strcmp(known->name, name) == 0) return;
  HD_PUSH(cx, *list, (hd_export_target){name, *facts, is_implied});
}

// The device that a JIT run on this machine would use for that kind of target, if there is one.
static hd_target find_local(hd_context *cx, const char *word, const hd_target *present, int threads) {
  hd_api api = strncmp(word, "cuda", 4) == 0 ? HD_CUDA : strcmp(word, "opencl") == 0 ? HD_OPENCL : HD_CPU;
  hd_target found = *present;
  if (api == HD_CPU && (threads || present->api != HD_CPU))
    hd_check(cx, hd_host_target(threads, &found, NULL));
  if (api == found.api) return found;
  hd_device *device;
  hd_status_free(hd_device_open(&(hd_device_request){.text = hd_api_name(api)}, &device));
  if (device) found = device->target;
  hd_device_close(device);
  return found;
}

// Gives the target that serves other devices of its kind, or NULL.
static const char *add_word(hd_context *cx, hd_export_targets *list, char *word, const hd_target *present,
                            int threads) {
  // As for nvcc, "sm_90a" is that chip alone.
  size_t length = strlen(word);
  bool is_alone = strncmp(word, "cuda:sm_", strlen("cuda:sm_")) == 0 && word[length - 1] == 'a';
  if (is_alone) word[length - 1] = '\0';
  hd_target local = find_local(cx, word, present, threads), facts;
  hd_check(cx, hd_target_parse(word, &local, &facts));
  if (hd_target_is_c(&facts)) hd_raise(cx, HD_INVALID, "C is a form, not a target: ask for it with --emit c");
  add(cx, list, &facts, false);
  if (facts.api == HD_OPENCL) return "opencl:gpu";
  if (facts.api == HD_CPU || is_alone || hd_target_is_ptx(&facts)) return NULL;
  return hd_format(cx, "cuda:compute_%d", facts.sm < NEWEST_IMPLIED_PTX ? facts.sm : NEWEST_IMPLIED_PTX);
}

hd_export_targets hd_export_targets_parse(hd_context *cx, const char *text, const hd_target *present,
                                          int threads) {
  hd_target_name halide = {0};
  if (!text) hd_check(cx, hd_halide_target("HL_TARGET", &halide));
  if (!text) text = *halide.text ? halide.text : hd_api_name(present->api);
  hd_export_targets list = {0};
  HD_VECTOR(const char *) implied = {0};
  for (const char *rest = text;; rest++) {
    rest += strspn(rest, " ");
    size_t length = strcspn(rest, ","), kept = length;
    while (kept && rest[kept - 1] == ' ') kept--;
    const char *other = add_word(cx, &list, hd_format(cx, "%.*s", (int)kept, rest), present, threads);
    if (other) HD_PUSH(cx, implied, other);
    rest += length;
    if (!*rest) break;
  }
  bool has_ptx = false;
  HD_EACH (target, list) has_ptx |= hd_target_is_ptx(&target->facts);
  HD_EACH (word, implied) {
    hd_target facts;
    hd_check(cx, hd_target_parse(*word, present, &facts));
    if (!has_ptx || facts.api != HD_CUDA) add(cx, &list, &facts, true);
  }
  return list;
}
