#include "cli/commands.h"
#include "cli/print.h"
#include "heddle/heddle.h"

static json_t *device_as_json(const hd_device_info *device) {
  json_t *entry = json_object();
  json_object_set_new(entry, "id", json_name(device->id));
  json_object_set_new(entry, "api", json_string(hd_api_name(device->api)));
  json_object_set_new(entry, "name", json_name(device->name));
  json_object_set_new(entry, "details", json_name(device->details));
  json_object_set_new(entry, "features", json_name(device->features));
  json_object_set_new(entry, "uuid", json_name(device->uuid));
  json_object_set_new(entry, "platform", json_name(device->platform));
  json_object_set_new(entry, "is_gpu", json_boolean(device->is_gpu));
  json_object_set_new(entry, "units", json_integer(device->units));
  json_object_set_new(entry, "memory_bytes", json_integer((json_int_t)device->memory_bytes));
  return entry;
}

// Only what --device can choose.
static json_t *list_as_json(const hd_device_list *list) {
  json_t *entries = json_array();
  for (int i = 0; i < hd_device_list_count(list); i++) {
    const hd_device_info *device = hd_device_list_get(list, i);
    if (!device->unavailable) json_array_append_new(entries, device_as_json(device));
  }
  return entries;
}

static void print_fact(const char *what, const char *text) {
  if (!*text) return;
  printf("%-10s%s: ", "", what);
  print_name(stdout, text);
  putchar('\n');
}

static void print_device(const hd_device_info *device) {
  printf("%-10s", device->id);
  if (device->unavailable) {
    fputs("none: ", stdout);
    print_name(stdout, device->unavailable);
    putchar('\n');
    return;
  }
  print_name(stdout, device->name);
  fputs(" (", stdout);
  print_name(stdout, device->details);
  printf("), %.1f GiB\n", (double)device->memory_bytes / (1 << 30));
  print_fact("features", device->features);
  print_fact("UUID", device->uuid);
  hd_status status = hd_compiler_check(device->api);
  print_fact("cannot compile", hd_status_message(status));
  hd_status_free(status);
}

bool devices_command(const options *opts) {
  hd_device_list *list = NULL;
  if (!succeeded(hd_device_list_create(&list))) return false;
  bool ok = !opts->json || print_json(list_as_json(list));
  for (int i = 0; !opts->json && i < hd_device_list_count(list); i++)
    print_device(hd_device_list_get(list, i));
  hd_device_list_destroy(list);
  return ok;
}
