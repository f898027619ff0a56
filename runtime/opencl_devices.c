// Finding, describing and opening OpenCL devices.
#include "runtime/opencl_executable.h"
#include "runtime/system.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLATFORMS = 32, MAX_DEVICES = 64 };

// Leaves the value as it is if the device does not say.
static void ask(const hd_device *device, uint32_t name, void *value, size_t size) {
  hd_opencl.clGetDeviceInfo(device->handle, name, size, value, NULL);
}

uint64_t hd_opencl_number(const hd_device *device, uint32_t name) {
  uint64_t value = 0;
  ask(device, name, &value, sizeof value);
  return value;
}

static bool has_extension(const hd_device *device, const char *name) {
  size_t size = 0;
  hd_opencl.clGetDeviceInfo(device->handle, HD_CL_DEVICE_EXTENSIONS, 0, NULL, &size);
  char *names = calloc(size + 1, 1);
  if (!names) return false;
  ask(device, HD_CL_DEVICE_EXTENSIONS, names, size);
  bool is_there = strstr(names, name);
  free(names);
  return is_there;
}

static void describe_extensions(hd_device *device) {
  char version[256] = "", standard[16] = "";
  ask(device, HD_CL_DEVICE_VERSION, version, sizeof version - 1); // "OpenCL 3.0 ..."
  snprintf(standard, sizeof standard, "opencl-%.3s", version + strlen("OpenCL "));
  hd_device_add_feature(device, device->target.has_f64, "f64");
  hd_device_add_feature(device, has_extension(device, "cl_khr_fp16"), "f16");
  hd_device_add_feature(device, *version, standard);
  unsigned char uuid[16] = {0};
  if (has_extension(device, "cl_khr_device_uuid")) ask(device, HD_CL_DEVICE_UUID_KHR, uuid, sizeof uuid);
  hd_device_set_uuid(device, uuid);
}

static void describe(hd_device *device, hd_cl_platform platform) {
  hd_target *target = &device->target;
  uint64_t type = hd_opencl_number(device, HD_CL_DEVICE_TYPE);
  size_t threads = hd_opencl_number(device, HD_CL_DEVICE_MAX_WORK_GROUP_SIZE), by_axis[16] = {threads};
  ask(device, HD_CL_DEVICE_MAX_WORK_ITEM_SIZES, by_axis, sizeof by_axis);
  snprintf(target->arch, sizeof target->arch, "opencl");
  target->units = (int32_t)hd_opencl_number(device, HD_CL_DEVICE_MAX_COMPUTE_UNITS);
  target->is_gpu = type & HD_CL_DEVICE_TYPE_GPU || !(type & HD_CL_DEVICE_TYPE_CPU);
  if (type & HD_CL_DEVICE_TYPE_GPU) snprintf(target->features, sizeof target->features, HD_BRANCH_BARRIERS);
  // So that the schedules for GPUs can be tested where there is none.
  const char *as_gpu = hd_environment("HEDDLE_OPENCL_AS_GPU");
  if (as_gpu && strcmp(as_gpu, "0") != 0) target->is_gpu = 1;
  uint64_t floats = hd_opencl_number(device, HD_CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
  if (!target->is_gpu) target->vector_bytes = floats >= 16 ? 64 : floats >= 8 ? 32 : 16;
  target->has_f64 = hd_opencl_number(device, HD_CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  target->max_threads = (int32_t)(by_axis[0] < threads ? by_axis[0] : threads);
  target->shared_bytes = (int64_t)hd_opencl_number(device, HD_CL_DEVICE_LOCAL_MEM_SIZE);
  target->l2_bytes = (int64_t)hd_opencl_number(device, HD_CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
  target->buffer_bytes = (int64_t)hd_opencl_number(device, HD_CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  device->info.memory_bytes = hd_opencl_number(device, HD_CL_DEVICE_GLOBAL_MEM_SIZE);

  char name[1024] = "", platform_name[256] = "";
  ask(device, HD_CL_DEVICE_NAME, name, sizeof name - 1);
  hd_opencl.clGetPlatformInfo(platform, HD_CL_PLATFORM_NAME, sizeof platform_name - 1, platform_name, NULL);
  snprintf(device->name, sizeof device->name, "%.*s", (int)sizeof device->name - 1, name);
  snprintf(device->platform, sizeof device->platform, "%.*s", (int)sizeof device->platform - 1,
           platform_name);
  device->kind = type & HD_CL_DEVICE_TYPE_GPU ? "gpu" : type & HD_CL_DEVICE_TYPE_CPU ? "cpu" : "acc";
  describe_extensions(device);
  snprintf(device->details, sizeof device->details, "%s, %s, %d compute units", platform_name,
           target->is_gpu ? "GPU" : "CPU", target->units);
}

// Every kernel takes 64-bit offsets, and the embedded profile need not have such integers.
static bool has_long_integers(const hd_device *device) {
  char profile[32] = "";
  ask(device, HD_CL_DEVICE_PROFILE, profile, sizeof profile - 1);
  return strcmp(profile, "EMBEDDED_PROFILE") != 0 || has_extension(device, "cles_khr_int64");
}

// A driver of OpenCL 1.1 has no clEnqueueFillBuffer, and the loader would call through a null pointer.
static bool is_usable(hd_cl_device handle) {
  const hd_device probe = {.handle = handle};
  char version[256] = "";
  ask(&probe, HD_CL_DEVICE_VERSION, version, sizeof version - 1);
  return strverscmp(version, "OpenCL 1.2") >= 0 && hd_opencl_number(&probe, HD_CL_DEVICE_AVAILABLE) &&
         hd_opencl_number(&probe, HD_CL_DEVICE_COMPILER_AVAILABLE) &&
         hd_opencl_number(&probe, HD_CL_DEVICE_ENDIAN_LITTLE) && has_long_integers(&probe);
}

static hd_status enumerate_platforms(hd_device_list *list) {
  hd_cl_platform platforms[MAX_PLATFORMS];
  uint32_t platform_count = 0, found = 0;
  if (hd_opencl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) || !platform_count)
    return hd_status_make(HD_UNAVAILABLE, "no OpenCL driver is installed");
  for (uint32_t platform = 0; platform < platform_count && platform < MAX_PLATFORMS; platform++) {
    hd_cl_device handles[MAX_DEVICES];
    uint32_t count;
    if (hd_opencl.clGetDeviceIDs(platforms[platform], (uint32_t)HD_CL_DEVICE_TYPE_ALL, MAX_DEVICES, handles,
                                 &count))
      continue; // a driver whose hardware is absent
    for (uint32_t at = 0; at < count && at < MAX_DEVICES; at++) {
      if (!is_usable(handles[at])) continue;
      found++;
      hd_device *device = hd_device_add(list, &hd_opencl_driver);
      if (!device) return hd_out_of_memory();
      device->handle = handles[at];
      describe(device, platforms[platform]);
    }
  }
  return found ? NULL
               : hd_status_make(
                     HD_UNAVAILABLE,
                     "no OpenCL driver finds a device that can compile OpenCL 1.2 with 64-bit integers");
}

hd_status hd_opencl_enumerate(hd_device_list *list, int threads) {
  // Some drivers report no devices to one thread while another is starting them.
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  (void)threads;
  HD_TRY(hd_opencl_start());
  pthread_mutex_lock(&lock);
  hd_status status = enumerate_platforms(list);
  pthread_mutex_unlock(&lock);
  return status;
}

hd_status hd_opencl_open(hd_device *device) {
  hd_opencl_link *link = device->state = calloc(1, sizeof *link);
  if (!link) return hd_out_of_memory();
  hd_cl_device handle = device->handle;
  intptr_t properties[] = {HD_CL_CONTEXT_PLATFORM, (intptr_t)hd_opencl_number(device, HD_CL_DEVICE_PLATFORM),
                           0};
  int32_t result;
  link->context = hd_opencl.clCreateContext(properties, 1, &handle, NULL, NULL, &result);
  HD_TRY(hd_opencl_check(result, "clCreateContext"));
  link->queue = hd_opencl.clCreateCommandQueue(link->context, handle, 0, &result);
  HD_TRY(hd_opencl_check(result, "clCreateCommandQueue"));
  link->timed_queue =
      hd_opencl.clCreateCommandQueue(link->context, handle, HD_CL_QUEUE_PROFILING_ENABLE, &result);
  return hd_opencl_check(result, "clCreateCommandQueue");
}

void hd_opencl_close(hd_device *device) {
  hd_opencl_link *link = device->state;
  if (link->timed_queue) hd_opencl.clReleaseCommandQueue(link->timed_queue);
  if (link->queue) hd_opencl.clReleaseCommandQueue(link->queue);
  if (link->context) hd_opencl.clReleaseContext(link->context);
  free(link);
}
