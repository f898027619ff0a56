// The writing half of io/file.h, which needs libc alone.
#include "io/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

bool io_file_write(const char *path, io_bytes bytes, io_error *error) {
  // Write through a symbolic link, not over it.
  char resolved[PATH_MAX];
  if (realpath(path, resolved)) path = resolved;
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return IO_FAIL(error, "it is not a regular file");
  // Writing past the process's limit on file size would raise a fatal signal.
  struct rlimit most;
  if (getrlimit(RLIMIT_FSIZE, &most) == 0 && bytes.size > most.rlim_cur)
    return IO_FAIL(error, "%s", strerror(EFBIG));

  // Containers repeat process numbers, so the number alone could be that of a file that a killed run left.
  char partial[PATH_MAX + 64];
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  snprintf(partial, sizeof partial, "%s.%ld-%lx.partial", path, (long)getpid(), now.tv_nsec);
  FILE *file = fopen(partial, "wbxe");
  if (!file) return IO_FAIL(error, "%s", strerror(errno));
  if (exists) fchmod(fileno(file), old.st_mode & 0777);
  bool written = fwrite(bytes.data, 1, bytes.size, file) == bytes.size;
  if (fclose(file) == 0 && written && rename(partial, path) == 0) return true;
  io_error_format(error, "%s", strerror(errno));
  remove(partial);
  return false;
}
