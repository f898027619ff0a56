#include "examples/example.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s: ", program_invocation_short_name);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  return false;
}

bool succeeded(hd_status status) {
  if (!status) return true;
  fail("%s", hd_status_message(status));
  hd_status_free(status);
  return false;
}

bool read_number(const char *text, int least, int *out_number) {
  char *end;
  long number = strtol(text, &end, 10);
  *out_number = (int)number;
  return (end != text && !*end && number >= least && number <= INT_MAX) ||
         fail("'%s' is not a whole number from %d up", text, least);
}

const char *example_path(const char *name) {
  static char path[2 * PATH_MAX];
  char program[PATH_MAX];
  const char *prefix = realpath("/proc/self/exe", program) ? dirname(dirname(program)) : ".";
  snprintf(path, sizeof path, "%s/share/heddle/examples/%s", prefix, name);
  if (access(path, F_OK) != 0) snprintf(path, sizeof path, "examples/%s", name);
  return path;
}
