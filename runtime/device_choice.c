// From a request and the environment to one device. docs/devices.md has the rules.
#include "runtime/device_choice.h"

#include "runtime/halide.h"
#include "runtime/system.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { ANY_INDEX = -1, SHORTEST_UUID = 8 };

// ---- Messages ----

typedef struct {
  char text[2048];
} device_names;

static device_names name_devices(const hd_device_list *list) {
  device_names names = {""};
  for (const hd_device *device = list->first; device; device = device->next) {
    size_t used = strlen(names.text);
    if (!device->info.unavailable)
      snprintf(names.text + used, sizeof names.text - used, "%s%s (%s%s%s)", used ? ", " : "", device->id,
               device->name, *device->platform ? ", of " : "", device->platform);
  }
  return names;
}

// Consumes a refusal, and adds the devices that could have been asked for.
static hd_status with_alternatives(hd_status status) {
  hd_device_list *all;
  hd_status_free(hd_device_list_create(&all));
  if (!all) return status;
  hd_status longer = hd_status_make(hd_status_code(status), "%s; the devices here are %s",
                                    hd_status_message(status), name_devices(all).text);
  hd_device_list_destroy(all);
  hd_status_free(status);
  return longer;
}

// ---- Narrowing the list ----

typedef bool device_test(const hd_device_list *list, const hd_device *device, const char *text);

static void keep(hd_device_list *list, device_test *test, const char *text) {
  for (hd_device **link = &list->first, *device; (device = *link);) {
    if (test(list, device, text)) {
      link = &device->next;
      continue;
    }
    *link = device->next;
    free(device);
  }
}

static bool has_platform(const hd_device_list *list, const hd_device *device, const char *text) {
  (void)list;
  return strcasestr(device->platform, text);
}

static bool has_kind(const hd_device_list *list, const hd_device *device, const char *text) {
  (void)list;
  return strcmp(device->kind, text) == 0;
}

// As nvidia-smi prints it, or without "GPU-" or hyphens, or its start alone.
static bool has_uuid(const hd_device *device, const char *text) {
  const char *digit = device->uuid;
  int matched = 0;
  for (text += strncasecmp(text, "GPU-", 4) == 0 || strncasecmp(text, "MIG-", 4) == 0 ? 4 : 0; *text;
       text++) {
    if (*text == '-') continue;
    digit += *digit == '-';
    if (tolower((unsigned char)*text) != *digit++) return false;
    matched++;
  }
  return matched >= SHORTEST_UUID;
}

static bool is_called(const hd_device_list *list, const hd_device *device, const char *text) {
  return strcasestr(device->name, text) || has_platform(list, device, text) || has_uuid(device, text);
}

// OpenCL also lists hardware that has a back end of its own.
static bool is_no_twin(const hd_device_list *list, const hd_device *device, const char *text) {
  (void)text;
  for (const hd_device *other = list->first; other && device->info.api == HD_OPENCL; other = other->next) {
    if (other->info.api == HD_CPU && has_kind(list, device, "cpu")) return false;
    if (other->info.api == HD_CUDA && strcmp(other->name, device->name) == 0) return false;
  }
  return true;
}

static bool is_gpu(const hd_device_list *list, const hd_device *device, const char *text) {
  (void)list, (void)text;
  return device->target.is_gpu;
}

// ---- Halide's variables ----

typedef struct {
  int index;
  const char *platform, *kind; // of OpenCL devices; may be NULL
} wishes;

static hd_status read_wishes(wishes *out) {
  const char *index = hd_environment("HL_GPU_DEVICE"), *kind = hd_environment("HL_OCL_DEVICE_TYPE");
  *out = (wishes){ANY_INDEX, hd_environment("HL_OCL_PLATFORM_NAME"), kind};
  if (index && !hd_parse_integer(index, ANY_INDEX, INT_MAX, &out->index))
    return with_alternatives(
        hd_status_make(HD_INVALID, "HL_GPU_DEVICE is '%s', but must be a device's index or -1", index));
  if (!kind || strcmp(kind, "cpu") == 0 || strcmp(kind, "gpu") == 0 || strcmp(kind, "acc") == 0) return NULL;
  return hd_status_make(HD_INVALID, "HL_OCL_DEVICE_TYPE is '%s', but must be cpu, gpu or acc", kind);
}

static hd_status grant_wishes(hd_device_list *list, const wishes *wished) {
  if (list->first->info.api != HD_OPENCL) return NULL;
  if (wished->platform) keep(list, has_platform, wished->platform);
  if (!list->first)
    return with_alternatives(hd_status_make(
        HD_UNAVAILABLE, "HL_OCL_PLATFORM_NAME is '%s', but no OpenCL platform has that in its name",
        wished->platform));
  if (wished->kind) keep(list, has_kind, wished->kind);
  if (list->first) return NULL;
  return with_alternatives(hd_status_make(HD_UNAVAILABLE, "HL_OCL_DEVICE_TYPE is '%s', but %s no such device",
                                          wished->kind,
                                          wished->platform ? "HL_OCL_PLATFORM_NAME leaves" : "OpenCL has"));
}

// ---- Among the devices of one API ----

static hd_device *with_most_units(const hd_device_list *list) {
  hd_device *best = list->first;
  for (hd_device *device = best; device; device = device->next) {
    const hd_target *a = &device->target, *b = &best->target;
    if (a->units != b->units ? a->units > b->units : a->is_gpu > b->is_gpu) best = device;
  }
  return best;
}

static hd_device *at_place(const hd_device_list *list, int place) {
  hd_device *device = list->first;
  for (; device && place > 0; place--) device = device->next;
  return device;
}

static hd_status no_such_index(hd_api api, int index) {
  return with_alternatives(
      hd_status_make(HD_UNAVAILABLE, "there is no device %s:%d", hd_api_name(api), index));
}

static hd_status pick_as_wished(hd_device_list *list, const wishes *wished, hd_device **out_device) {
  hd_api api = list->first->info.api;
  HD_TRY(grant_wishes(list, wished));
  *out_device = wished->index == ANY_INDEX ? with_most_units(list) : at_place(list, wished->index);
  if (*out_device) return NULL;
  if (api == HD_CUDA || !(wished->platform || wished->kind))
    return hd_status_prefix(no_such_index(api, wished->index), "HL_GPU_DEVICE");
  return hd_status_make(HD_UNAVAILABLE, "HL_GPU_DEVICE is %d, but counts from 0 among %s", wished->index,
                        name_devices(list).text);
}

// ---- By a device's text ----

static hd_status pick_called(hd_device_list *list, const char *text, const char *part,
                             hd_device **out_device) {
  // One character is a slip, and would be found in most names.
  if (strlen(part) < 2) hd_device_list_clear(list);
  keep(list, is_called, part);
  keep(list, is_no_twin, NULL);
  if (!list->first)
    return with_alternatives(hd_status_make(
        HD_INVALID, "unknown device '%s': expected cpu, cuda[:N], opencl[:N], a part of a name, or a UUID",
        text));
  if (list->first->next)
    return hd_status_make(HD_INVALID, "'%s' could be any of %s", text, name_devices(list).text);
  *out_device = list->first;
  return NULL;
}

// `which` follows the colon, and is NULL where there is none.
static hd_status choose_in(hd_device_list *list, const hd_device_request *request, hd_api api,
                           const char *which, hd_device **out_device) {
  const char *text = request->text;
  hd_status status = hd_device_list_add(list, api, request->threads);
  if (status && api == HD_CPU) return status;
  if (status) return with_alternatives(hd_status_prefix(status, "device %s is unavailable", text));
  int index = 0;
  if (which && !hd_parse_integer(which, 0, INT_MAX, &index))
    return pick_called(list, text, which, out_device);
  if (which || api == HD_CPU) return (*out_device = at_place(list, index)) ? NULL : no_such_index(api, index);
  wishes wished;
  HD_TRY(read_wishes(&wished));
  return pick_as_wished(list, &wished, out_device);
}

// API[:INDEX] | [API:]PART_OF_A_NAME | [API:]UUID
static hd_status choose_named(hd_device_list *list, const hd_device_request *request,
                              hd_device **out_device) {
  const char *text = request->text;
  if (strchr(text, ','))
    return hd_status_make(HD_INVALID, "'%s' names several devices, and this takes one", text);
  size_t length = strcspn(text, ":");
  for (hd_api api = HD_CPU; api <= HD_OPENCL; api++)
    if (strlen(hd_api_name(api)) == length && strncasecmp(text, hd_api_name(api), length) == 0)
      return choose_in(list, request, api, text[length] ? text + length + 1 : NULL, out_device);
  HD_TRY(hd_device_list_add(list, HD_CPU, request->threads));
  hd_status_free(hd_device_list_add(list, HD_CUDA, 0));
  hd_status_free(hd_device_list_add(list, HD_OPENCL, 0));
  return pick_called(list, text, text, out_device);
}

// ---- With no text ----

static hd_status probe_compiler(const hd_device_request *request, const hd_target *target) {
  return request->probe_compiler ? request->probe_compiler(request->state, target) : NULL;
}

static bool can_use_cpu(const hd_device_request *request) {
  if (request->useless >> HD_CPU & 1) return false;
  hd_status status = probe_compiler(request, &(hd_target){.api = HD_CPU});
  bool has_compiler = !status;
  hd_status_free(status);
  return has_compiler;
}

static bool list_devices(hd_device_list *list, const hd_device_request *request, hd_api api) {
  hd_device_list_clear(list);
  if (!(request->useless >> api & 1)) hd_status_free(hd_device_list_add(list, api, request->threads));
  return list->first;
}

static bool is_another(const hd_device_list *list, const hd_device *device, const char *id) {
  (void)list;
  return strcmp(device->id, id) != 0;
}

// Gives the best CUDA device that can be compiled for, if any. `out_refusal` tells of the best that cannot.
static hd_status pick_compilable(hd_device_list *list, const hd_device_request *request, const wishes *wished,
                                 hd_device **out_device, hd_status *out_refusal) {
  while (list->first) {
    hd_device *best;
    HD_TRY(pick_as_wished(list, wished, &best));
    hd_status refusal =
        hd_status_prefix(probe_compiler(request, &best->target), "%s (%s)", best->id, best->name);
    if (!refusal) {
      *out_device = best;
      break;
    }
    if (*out_refusal)
      hd_status_free(refusal);
    else
      *out_refusal = refusal;
    if (wished->index != ANY_INDEX) break;
    char id[sizeof best->id];
    keep(list, is_another, memcpy(id, best->id, sizeof id));
  }
  return NULL;
}

// Starting an OpenCL driver for CPUs can take longer than a whole warm run, so before looking among OpenCL's
// devices for a GPU, see whether the kernel knows of one.
static bool may_have_gpu(void) {
  static const char *const nodes[] = {"/dev/dri",   "/dev/nvidiactl", "/dev/kfd",      "/dev/dxg",
                                      "/dev/mali0", "/dev/mali",      "/dev/kgsl-3d0", "/dev/galcore"};
  for (size_t at = 0; at < sizeof nodes / sizeof *nodes; at++)
    if (access(nodes[at], F_OK) == 0) return true;
  return false;
}

static bool has_opencl_gpu(hd_device_list *list, const hd_device_request *request) {
  if (!may_have_gpu() || !list_devices(list, request, HD_OPENCL)) return false;
  keep(list, is_gpu, NULL);
  return list->first;
}

static hd_status choose_without_cuda(hd_device_list *list, const hd_device_request *request,
                                     const wishes *wished, hd_device **out_device) {
  bool is_asked = wished->index != ANY_INDEX;
  if ((!is_asked && has_opencl_gpu(list, request)) ||
      ((is_asked || !can_use_cpu(request)) && list_devices(list, request, HD_OPENCL)))
    return pick_as_wished(list, wished, out_device);
  if (is_asked)
    return with_alternatives(hd_status_make(
        HD_UNAVAILABLE, "HL_GPU_DEVICE is %d, but neither CUDA nor OpenCL can be used", wished->index));
  hd_device_list_clear(list);
  return choose_in(list, request, HD_CPU, NULL, out_device);
}

static hd_status choose_best(hd_device_list *list, const hd_device_request *request, hd_device **out_device) {
  wishes wished;
  HD_TRY(read_wishes(&wished));
  // Someone who describes an OpenCL device is asking for one.
  if (wished.platform || wished.kind)
    return choose_in(list, &(hd_device_request){.text = "opencl"}, HD_OPENCL, NULL, out_device);
  hd_device *chosen = NULL;
  hd_status refusal = NULL;
  list_devices(list, request, HD_CUDA);
  hd_status status = pick_compilable(list, request, &wished, &chosen, &refusal);
  if (!status && !chosen) status = choose_without_cuda(list, request, &wished, &chosen);
  if (chosen && refusal)
    snprintf(chosen->note, sizeof chosen->note, "%s is used in place of %s", chosen->id,
             hd_status_message(refusal));
  hd_status_free(refusal);
  *out_device = chosen;
  return status;
}

hd_status hd_device_choose(hd_device_list *list, const hd_device_request *request, hd_device **out_device) {
  hd_device_request named = *request;
  if (named.text) return choose_named(list, &named, out_device);
  named.text = hd_environment("HEDDLE_DEVICE");
  if (named.text) return hd_status_prefix(choose_named(list, &named, out_device), "HEDDLE_DEVICE");
  hd_target_name target;
  HD_TRY(hd_halide_target("HL_JIT_TARGET", &target));
  if (!*target.text) return choose_best(list, request, out_device);
  named.text = hd_api_name(target.api);
  return hd_status_prefix(choose_named(list, &named, out_device), "HL_JIT_TARGET");
}
