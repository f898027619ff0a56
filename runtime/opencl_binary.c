// An entry holds a key, its NUL, the driver's binary, and a CRC-32C of all that. The key is a text of all
// that decides the binary, the source included, so two programs whose file names collide cannot be taken for
// each other.
#include "runtime/opencl_binary.h"

#include "runtime/cache_folder.h"
#include "runtime/checksum.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct {
  char *key; // NULL where there is no cache
  size_t key_size;
  char stem[PATH_MAX - 16], path[PATH_MAX];
} entry;

static void find_entry(const hd_device *device, const char *source, const char *options, entry *out_entry) {
  char driver[256] = "", version[256] = "";
  *out_entry = (entry){0};
  if (!*device->binary_cache) return;
  hd_opencl.clGetDeviceInfo(device->handle, HD_CL_DRIVER_VERSION, sizeof driver - 1, driver, NULL);
  hd_opencl.clGetDeviceInfo(device->handle, HD_CL_DEVICE_VERSION, sizeof version - 1, version, NULL);
  char *key;
  int length = asprintf(&key, "HDCL 1\n%s\n%s\n%s\n%s\n%s\n%s", device->name, device->details, driver,
                        version, options, source);
  if (length < 0) return;
  out_entry->key = key;
  out_entry->key_size = (size_t)length + 1;
  snprintf(out_entry->stem, sizeof out_entry->stem, "%s/%08x%08x%016x", device->binary_cache,
           hd_checksum(key, (size_t)length), hd_checksum(source, strlen(source)), (unsigned)length);
  snprintf(out_entry->path, sizeof out_entry->path, "%s.hdcl", out_entry->stem);
}

// Gives the whole file, and the size of the binary in it.
static char *read_entry(const entry *e, int file, size_t *out_size) {
  struct stat facts;
  uint32_t sum;
  if (fstat(file, &facts) != 0 || !hd_cache_file_is_trusted(&facts) ||
      (size_t)facts.st_size <= e->key_size + sizeof sum)
    return NULL;
  size_t size = (size_t)facts.st_size - sizeof sum;
  char *bytes = malloc(size);
  if (bytes && read(file, bytes, size) == (ssize_t)size && read(file, &sum, sizeof sum) == sizeof sum &&
      sum == hd_checksum(bytes, size) && memcmp(bytes, e->key, e->key_size) == 0) {
    futimens(file, NULL);
    *out_size = size - e->key_size;
    return bytes;
  }
  free(bytes);
  return NULL;
}

hd_cl_program hd_opencl_recall(const hd_device *device, hd_cl_context context, const char *source,
                               const char *options) {
  entry e;
  find_entry(device, source, options, &e);
  int file = e.key ? open(e.path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) : -1;
  size_t size;
  char *bytes = file < 0 ? NULL : read_entry(&e, file, &size);
  if (file >= 0) close(file);
  hd_cl_program program = NULL;
  if (bytes) {
    hd_cl_device handle = device->handle;
    const unsigned char *binary = (const unsigned char *)bytes + e.key_size;
    program = hd_opencl.clCreateProgramWithBinary(context, 1, &handle, &size, &binary, NULL, NULL);
    if (program && hd_opencl.clBuildProgram(program, 1, &handle, options, NULL, NULL)) {
      hd_opencl.clReleaseProgram(program);
      program = NULL;
    }
  }
  free(bytes);
  free(e.key);
  return program;
}

static void write_entry(const hd_device *device, const entry *e, const char *bytes, size_t size) {
  // Writing past the process's limit on file size would raise a fatal signal.
  struct rlimit most;
  if (getrlimit(RLIMIT_FSIZE, &most) == 0 && size > most.rlim_cur) return;
  char partial[PATH_MAX];
  snprintf(partial, sizeof partial, "%s.hdpart-XXXXXX", e->stem);
  hd_cache_folder_make(device->binary_cache);
  int file = mkostemp(partial, O_CLOEXEC);
  if (file < 0) return;
  bool is_whole = write(file, bytes, size) == (ssize_t)size;
  if (close(file) != 0 || !is_whole || rename(partial, e->path) != 0) unlink(partial);
}

void hd_opencl_remember(const hd_device *device, hd_cl_program program, const char *source,
                        const char *options) {
  entry e;
  find_entry(device, source, options, &e);
  size_t size = 0;
  uint32_t sum;
  if (e.key) hd_opencl.clGetProgramInfo(program, HD_CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
  char *bytes = size ? calloc(e.key_size + size + sizeof sum, 1) : NULL,
       *binary = bytes ? bytes + e.key_size : NULL;
  if (bytes && !hd_opencl.clGetProgramInfo(program, HD_CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL)) {
    memcpy(bytes, e.key, e.key_size);
    sum = hd_checksum(bytes, e.key_size + size);
    memcpy(binary + size, &sum, sizeof sum);
    write_entry(device, &e, bytes, e.key_size + size + sizeof sum);
  }
  free(bytes);
  free(e.key);
}
