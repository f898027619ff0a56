#include "tests/support/scratch.h"

#include "tests/support/harness.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[PATH_MAX];

int enter_scratch(void **state) {
  (void)state;
  const char *parent = getenv("TMPDIR");
  snprintf(folder, sizeof folder, "%s/heddle-test-XXXXXX", parent && *parent == '/' ? parent : "/tmp");
  return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

int leave_scratch(void **state) {
  (void)state;
  return chdir("/") || nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void write_file(const char *path, const void *bytes, size_t size) {
  FILE *file = fopen(path, "wb");
  assert_non_null(file);
  assert_int_equal(fwrite(bytes, 1, size, file), size);
  assert_int_equal(fclose(file), 0);
}

void damage_file(const char *path) {
  FILE *file = fopen(path, "r+b");
  assert_non_null(file);
  fseek(file, 0, SEEK_END);
  long middle = ftell(file) / 2;
  fseek(file, middle, SEEK_SET);
  int byte = fgetc(file);
  fseek(file, middle, SEEK_SET);
  fputc(~byte, file);
  assert_int_equal(fclose(file), 0);
}

int visit_files(const char *pattern, void (*visit)(const char *path)) {
  glob_t found = {0};
  glob(pattern, 0, NULL, &found);
  int count = (int)found.gl_pathc;
  for (int at = 0; visit && at < count; at++) visit(found.gl_pathv[at]);
  globfree(&found);
  return count;
}
