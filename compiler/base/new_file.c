#include "compiler/base/new_file.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct hd_new_file {
  hd_context *cx;
  const char *path, *destination; // as given, and past any symbolic link
  const char *partial;            // NULL unless that file exists
  FILE *file;
  uint64_t size;
  uint64_t room; // writing past the process's limit on file size would raise a fatal signal
};

static void abandon(void *resource) {
  hd_new_file *output = resource;
  if (output->file) fclose(output->file);
  if (output->partial) unlink(output->partial);
}

static _Noreturn void fail(const hd_new_file *output, int error) {
  hd_raise(output->cx, HD_IO, "cannot write %s: %s", output->path, strerror(error));
}

hd_new_file *hd_new_file_open(hd_context *cx, const char *path) {
  static atomic_uint serial;
  char resolved[PATH_MAX];
  hd_new_file *output = HD_NEW(cx, hd_new_file);
  *output = (hd_new_file){cx, path, hd_format(cx, "%s", realpath(path, resolved) ? resolved : path),
                          .room = UINT64_MAX};
  hd_defer(cx, abandon, output);
  struct stat old;
  bool exists = stat(output->destination, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) hd_raise(cx, HD_IO, "cannot write %s: it is not a regular file", path);
  struct rlimit most;
  if (getrlimit(RLIMIT_FSIZE, &most) == 0) output->room = most.rlim_cur;

  const char *partial;
  do {
    partial =
        hd_format(cx, "%s.%ld-%u.partial", output->destination, (long)getpid(), atomic_fetch_add(&serial, 1));
    output->file = fopen(partial, "wbxe");
  } while (!output->file && errno == EEXIST);
  if (!output->file) fail(output, errno);
  output->partial = partial;
  if (exists) fchmod(fileno(output->file), old.st_mode & 0777);
  return output;
}

void hd_new_file_add(hd_new_file *output, const void *bytes, size_t size) {
  if (size > output->room) fail(output, EFBIG);
  output->room -= size;
  output->size += size;
  if (size && fwrite(bytes, 1, size, output->file) != size) fail(output, errno);
}

void hd_new_file_add_text(hd_new_file *output, const char *text) {
  hd_new_file_add(output, text, strlen(text));
}

uint64_t hd_new_file_size(const hd_new_file *output) {
  return output->size;
}

void hd_new_files_publish(hd_new_file *const *outputs, int count) {
  for (int at = 0; at < count; at++) {
    FILE *file = outputs[at]->file;
    if (fflush(file) != 0 || (fsync(fileno(file)) != 0 && errno != EINVAL)) fail(outputs[at], errno);
    outputs[at]->file = NULL;
    if (fclose(file) != 0) fail(outputs[at], errno);
  }
  for (int at = 0; at < count; at++) {
    if (rename(outputs[at]->partial, outputs[at]->destination) != 0) fail(outputs[at], errno);
    outputs[at]->partial = NULL;
  }
}
