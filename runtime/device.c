#include "runtime/device.h"

#include "runtime/system.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { API_COUNT = HD_OPENCL + 1, ANY_INDEX = -1 };

static const struct {
  const char *name;
  const hd_driver *driver;
} apis[API_COUNT] = {
    [HD_CPU] = {"cpu", &hd_cpu_driver},
    [HD_CUDA] = {"cuda", &hd_cuda_driver},
    [HD_OPENCL] = {"opencl", &hd_opencl_driver},
};

const char *hd_api_name(hd_api api) {
  return (unsigned)api < API_COUNT ? apis[api].name : "unknown";
}

// ---- Lists ----

struct hd_device_list {
  hd_device *first;
};

hd_device *hd_device_add(hd_device_list *list, const hd_driver *driver) {
  hd_device *device = calloc(1, sizeof *device), **link = &list->first;
  if (!device) return NULL;
  for (; *link; link = &(*link)->next) device->index += (*link)->driver == driver;
  *link = device;
  device->driver = driver;
  device->target.api = driver->api;
  device->info = (hd_device_info){
      .api = driver->api, .id = device->id, .name = device->name, .details = device->details};
  if (driver->api == HD_CPU)
    snprintf(device->id, sizeof device->id, "cpu");
  else
    snprintf(device->id, sizeof device->id, "%s:%d", hd_api_name(driver->api), device->index);
  return device;
}

static void clear(hd_device_list *list) {
  for (hd_device *device = list->first, *next; device; device = next) {
    next = device->next;
    free(device);
  }
  list->first = NULL;
}

// The list starts empty, and stays so on failure.
static hd_status enumerate(hd_device_list *list, hd_api api, int threads) {
  hd_status status = apis[api].driver->enumerate(list, threads);
  if (status) clear(list);
  for (hd_device *device = list->first; device; device = device->next) {
    device->info.units = device->target.units;
    device->info.is_gpu = device->target.is_gpu;
  }
  return status;
}

// Gives an API's devices, or one entry that says why it has none.
static hd_status describe_api(hd_device_list *list, hd_api api) {
  hd_status status = enumerate(list, api, 0);
  if (!status || api == HD_CPU) return status;
  hd_device *entry = hd_device_add(list, apis[api].driver);
  if (entry) {
    snprintf(entry->id, sizeof entry->id, "%s", hd_api_name(api));
    snprintf(entry->details, sizeof entry->details, "%s", hd_status_message(status));
    entry->info.unavailable = entry->details;
    entry->info.details = "";
  }
  hd_status_free(status);
  return entry ? NULL : hd_out_of_memory();
}

hd_status hd_device_list_create(hd_device_list **out_list) {
  hd_device_list *list = *out_list = calloc(1, sizeof *list);
  if (!list) return hd_out_of_memory();
  hd_device **end = &list->first;
  for (hd_api api = HD_CPU; api <= HD_OPENCL; api++) {
    hd_device_list found = {0};
    hd_status status = describe_api(&found, api);
    if (status) {
      hd_device_list_destroy(list);
      *out_list = NULL;
      return status;
    }
    for (*end = found.first; *end;) end = &(*end)->next;
  }
  return NULL;
}

int hd_device_list_count(const hd_device_list *list) {
  int count = 0;
  for (const hd_device *device = list->first; device; device = device->next) count++;
  return count;
}

const hd_device_info *hd_device_list_get(const hd_device_list *list, int index) {
  for (const hd_device *device = list->first; device; device = device->next)
    if (index-- == 0) return &device->info;
  return NULL;
}

void hd_device_list_destroy(hd_device_list *list) {
  if (list) clear(list);
  free(list);
}

// ---- Choosing. Each step leaves the candidates in `list`. ----

// Consumes a refusal, and adds the devices that could have been asked for.
static hd_status with_alternatives(hd_status status) {
  hd_device_list *all;
  hd_status_free(hd_device_list_create(&all));
  if (!all) return status;
  char text[2048] = "";
  for (const hd_device *device = all->first; device; device = device->next) {
    size_t used = strlen(text);
    if (!device->info.unavailable)
      snprintf(text + used, sizeof text - used, "%s%s (%s)", used ? ", " : "", device->id, device->name);
  }
  hd_device_list_destroy(all);
  hd_status longer =
      hd_status_make(hd_status_code(status), "%s; the devices here are %s", hd_status_message(status), text);
  hd_status_free(status);
  return longer;
}

// GPUs before others, then the most compute units.
static hd_device *best_of(const hd_device_list *list) {
  hd_device *best = list->first;
  for (hd_device *device = best; device; device = device->next) {
    const hd_target *a = &device->target, *b = &best->target;
    if (a->is_gpu != b->is_gpu ? a->is_gpu : a->units > b->units) best = device;
  }
  return best;
}

static hd_status pick(const hd_device_list *list, int index, hd_device **out_device) {
  hd_device *device = index == ANY_INDEX ? best_of(list) : list->first;
  while (index != ANY_INDEX && device && device->index != index) device = device->next;
  *out_device = device;
  if (device) return NULL;
  const char *api = list->first ? hd_api_name(list->first->info.api) : "";
  return with_alternatives(hd_status_make(HD_UNAVAILABLE, "there is no device %s:%d", api, index));
}

static hd_status read_halide_index(int *out_index) {
  const char *text = hd_environment("HL_GPU_DEVICE");
  *out_index = ANY_INDEX;
  if (!text || hd_parse_integer(text, ANY_INDEX, INT_MAX, out_index)) return NULL;
  return with_alternatives(
      hd_status_make(HD_INVALID, "HL_GPU_DEVICE is '%s', but must be a device's index or -1", text));
}

// cpu | cuda[:N] | opencl[:N]
static bool parse_device(const char *text, hd_api *out_api, int *out_index) {
  size_t length = strcspn(text, ":");
  *out_index = ANY_INDEX;
  for (hd_api api = HD_CPU; api <= HD_OPENCL; api++) {
    if (strlen(apis[api].name) != length || strncmp(text, apis[api].name, length) != 0) continue;
    *out_api = api;
    return !text[length] || hd_parse_integer(text + length + 1, 0, INT_MAX, out_index);
  }
  return false;
}

static hd_status choose_named(hd_device_list *list, const char *text, int threads, hd_device **out_device) {
  hd_api api;
  int index;
  if (!parse_device(text, &api, &index))
    return with_alternatives(
        hd_status_make(HD_INVALID, "unknown device '%s': expected cpu, cuda[:N] or opencl[:N]", text));
  hd_status status = enumerate(list, api, threads);
  if (status && api == HD_CPU) return status;
  if (status) return with_alternatives(hd_status_prefix(status, "device %s is unavailable", text));
  if (api == HD_CPU || index != ANY_INDEX) return pick(list, index, out_device);
  HD_TRY(read_halide_index(&index));
  return hd_status_prefix(pick(list, index, out_device), "HL_GPU_DEVICE");
}

static bool can_compile(const hd_device_request *request, hd_api api) {
  return !request->can_compile || request->can_compile(request->state, api);
}

static bool is_usable(hd_device_list *list, const hd_device_request *request, hd_api api) {
  clear(list);
  hd_status_free(enumerate(list, api, request->threads));
  return list->first && can_compile(request, api);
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

static hd_status choose_best(hd_device_list *list, const hd_device_request *request, hd_device **out_device) {
  int index;
  HD_TRY(read_halide_index(&index));
  if (index != ANY_INDEX) {
    if (is_usable(list, request, HD_CUDA) || is_usable(list, request, HD_OPENCL))
      return hd_status_prefix(pick(list, index, out_device), "HL_GPU_DEVICE");
    return with_alternatives(hd_status_make(
        HD_UNAVAILABLE, "HL_GPU_DEVICE is %d, but neither CUDA nor OpenCL can be used", index));
  }
  if (is_usable(list, request, HD_CUDA) ||
      (may_have_gpu() && is_usable(list, request, HD_OPENCL) && best_of(list)->target.is_gpu) ||
      (!can_compile(request, HD_CPU) && is_usable(list, request, HD_OPENCL)))
    return pick(list, ANY_INDEX, out_device);
  clear(list);
  return choose_named(list, "cpu", request->threads, out_device);
}

static hd_status choose(hd_device_list *list, const hd_device_request *request, hd_device **out_device) {
  if (request->text) return choose_named(list, request->text, request->threads, out_device);
  const char *text = hd_environment("HEDDLE_DEVICE");
  if (text) return hd_status_prefix(choose_named(list, text, request->threads, out_device), "HEDDLE_DEVICE");
  return choose_best(list, request, out_device);
}

hd_status hd_device_open(const hd_device_request *request, hd_device **out_device) {
  hd_device_list list = {0};
  hd_device *device = *out_device = NULL;
  hd_status status = choose(&list, request, &device);
  for (hd_device **link = &list.first; device && *link; link = &(*link)->next) {
    if (*link != device) continue;
    *link = device->next;
    break;
  }
  clear(&list);
  if (!device) return status;
  device->next = NULL;
  status = hd_status_prefix(device->driver->open(device), "device %s (%s)", device->id, device->name);
  if (status)
    hd_device_close(device);
  else
    *out_device = device;
  return status;
}

void hd_device_close(hd_device *device) {
  if (device && device->state) device->driver->close(device);
  free(device);
}
