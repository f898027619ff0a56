#include "runtime/device_choice.h"

#include "runtime/process.h"
#include "runtime/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { API_COUNT = HD_OPENCL + 1 };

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

// ---- Forks and exits ----

// For each API, the fork generation in which its driver started, or 0. Its threads and its connection to the
// kernel do not pass to a child.
static atomic_uint started_in[API_COUNT];

static hd_status check_driver(hd_api api) {
  unsigned generation = started_in[api];
  if (!generation || generation == hd_fork_generation()) return NULL;
  return hd_status_make(HD_UNAVAILABLE,
                        "this process was forked after the %s driver had started, so it cannot use that "
                        "driver; " HD_FORK_ADVICE,
                        hd_api_name(api));
}

hd_status hd_device_check(const hd_device *device) {
  return check_driver(device->info.api);
}

hd_status hd_device_enter(const hd_device *device) {
  if (device->info.api == HD_CPU) return NULL;
  HD_TRY(hd_device_check(device));
  return hd_work_begin();
}

void hd_device_leave(const hd_device *device) {
  if (device->info.api != HD_CPU) hd_work_end();
}

static hd_status enumerate(hd_device_list *list, hd_api api, int threads) {
  if (api == HD_CPU) return apis[api].driver->enumerate(list, threads);
  HD_TRY(check_driver(api));
  HD_TRY(hd_work_begin());
  bool is_first = !atomic_exchange(&started_in[api], hd_fork_generation());
  hd_status status = apis[api].driver->enumerate(list, threads);
  if (is_first && status) started_in[api] = 0; // so that a child too learns why there is none
  if (is_first && !status) hd_work_guard_exit();
  hd_work_end();
  return status;
}

// ---- Lists ----

hd_device *hd_device_add(hd_device_list *list, const hd_driver *driver) {
  hd_device *device = calloc(1, sizeof *device), **link = &list->first;
  if (!device) return NULL;
  for (; *link; link = &(*link)->next) device->index += (*link)->driver == driver;
  *link = device;
  device->driver = driver;
  device->target.api = driver->api;
  device->info = (hd_device_info){.api = driver->api,
                                  .id = device->id,
                                  .name = device->name,
                                  .details = device->details,
                                  .features = device->features,
                                  .uuid = device->uuid,
                                  .platform = device->platform};
  if (driver->api == HD_CPU)
    snprintf(device->id, sizeof device->id, "cpu");
  else
    snprintf(device->id, sizeof device->id, "%s:%d", hd_api_name(driver->api), device->index);
  return device;
}

void hd_device_set_uuid(hd_device *device, const unsigned char bytes[16]) {
  static const unsigned char none[16];
  char *end = device->uuid;
  for (int at = 0; at < 16 && memcmp(bytes, none, sizeof none) != 0; at++)
    end += snprintf(end, 4, "%s%02x", at >= 4 && at <= 10 && at % 2 == 0 ? "-" : "", bytes[at]);
}

void hd_device_add_feature(hd_device *device, bool is_present, const char *word) {
  size_t used = strlen(device->features);
  if (is_present)
    snprintf(device->features + used, sizeof device->features - used, "%s%s", used ? " " : "", word);
}

void hd_device_list_clear(hd_device_list *list) {
  for (hd_device *device = list->first, *next; device; device = next) {
    next = device->next;
    free(device);
  }
  list->first = NULL;
}

hd_status hd_device_list_add(hd_device_list *list, hd_api api, int threads) {
  hd_device_list found = {0};
  hd_status status = enumerate(&found, api, threads);
  if (status) hd_device_list_clear(&found);
  for (hd_device *device = found.first; device; device = device->next) {
    device->info.units = device->target.units;
    device->info.is_gpu = device->target.is_gpu;
  }
  hd_device **end = &list->first;
  while (*end) end = &(*end)->next;
  *end = found.first;
  return status;
}

// Adds an API's devices, or one entry that says why it has none.
static hd_status describe_api(hd_device_list *list, hd_api api) {
  hd_status status = hd_device_list_add(list, api, 0);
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
  hd_device_list *list = calloc(1, sizeof *list);
  hd_status status = list ? NULL : hd_out_of_memory();
  for (hd_api api = HD_CPU; list && !status && api <= HD_OPENCL; api++) status = describe_api(list, api);
  if (status) hd_device_list_destroy(list);
  *out_list = status ? NULL : list;
  return status;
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
  if (list) hd_device_list_clear(list);
  free(list);
}

// ---- Opening ----

static hd_status open_driver(hd_device *device) {
  HD_TRY(hd_device_enter(device));
  hd_status status = device->driver->open(device);
  hd_device_leave(device);
  return status;
}

static hd_status close_driver(hd_device *device) {
  HD_TRY(hd_device_enter(device));
  hd_buffers_destroy(device);
  device->driver->close(device);
  hd_device_leave(device);
  return NULL;
}

hd_status hd_device_open(const hd_device_request *request, hd_device **out_device) {
  hd_device_list list = {0};
  hd_device *device = *out_device = NULL;
  hd_status status = hd_device_choose(&list, request, &device);
  for (hd_device **link = &list.first; device && *link; link = &(*link)->next) {
    if (*link != device) continue;
    *link = device->next;
    break;
  }
  hd_device_list_clear(&list);
  if (!device) return status;
  device->next = NULL;
  device->most_loaded = HD_MOST_LOADED;
  status = hd_status_prefix(open_driver(device), "device %s (%s)", device->id, device->name);
  if (status)
    hd_device_close(device);
  else
    *out_device = device;
  return status;
}

void hd_device_close(hd_device *device) {
  if (device && device->state) hd_status_free(close_driver(device));
  free(device);
}

bool hd_launch_uses(const hd_plan_launch *launch, hd_region region) {
  for (uint32_t at = 0; at < launch->argument_count; at++)
    if (launch->arguments[at].region == region) return true;
  return false;
}

hd_status hd_status_under_rules(hd_status status, const char *rules) {
  char places[1024] = "", path[512], line[16];
  size_t used = 0;
  for (int length = 0; status && rules && used < sizeof places &&
                       sscanf(rules, "%15s\t%*[^\t]\t%511[^\n]%n", line, path, &length) == 2;
       rules += length)
    used += (size_t)snprintf(places + used, sizeof places - used, "%s%s:%s", used ? ", " : "", path, line);
  return used ? hd_status_prefix(status, "as scheduled at %s", places) : status;
}

hd_status hd_status_of_launch(hd_status status, const hd_plan_launch *launch) {
  return hd_status_under_rules(hd_status_prefix(status, "the kernel of %s", launch->label), launch->rules);
}

int hd_repeats_to_fill(double span_ms, double each_ms, int most) {
  if (each_ms * most <= span_ms) return most;
  return each_ms >= span_ms ? 1 : (int)(span_ms / each_ms + 0.5);
}

int hd_passes_to_time(double pass_ms) {
  const double span_ms = 2;
  const int most = 256;
  return pass_ms > 0 ? hd_repeats_to_fill(span_ms, pass_ms, most) : 1;
}
