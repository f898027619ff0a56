#include "compiler/driver/files.h"

#include "runtime/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FOLDER_DEPTH = 8, MAX_SOURCE_BYTES = 64 << 20 };

// ---- Reading ----

static _Noreturn void cannot_read(hd_context *cx, const char *path, const char *reason) {
  hd_raise(cx, HD_IO, "cannot read %s: %s", path, reason);
}

void hd_file_close(int *file) {
  if (*file >= 0) close(*file);
  *file = -1;
}

static void close_file(void *file) {
  hd_file_close(file);
}

int *hd_file_open(hd_context *cx, const char *path) {
  int *file = HD_NEW(cx, int);
  struct stat facts;
  *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // so that a pipe is refused, not waited for
  if (*file < 0) cannot_read(cx, path, strerror(errno));
  hd_defer(cx, close_file, file);
  if (fstat(*file, &facts) != 0) cannot_read(cx, path, strerror(errno));
  if (!S_ISREG(facts.st_mode))
    cannot_read(cx, path, S_ISDIR(facts.st_mode) ? "it is a folder" : "it is not a regular file");
  return file;
}

size_t hd_file_size(int file) {
  struct stat facts;
  return fstat(file, &facts) == 0 ? (size_t)facts.st_size : 0;
}

typedef struct {
  void *pages;
  size_t size;
} mapping;

static void unmap(void *resource) {
  mapping *map = resource;
  hd_pages_unmap(map->pages, map->size);
}

hd_file_contents hd_file_read(hd_context *cx, int file, const char *path, bool keeps_bytes) {
  hd_file_contents contents = {.size = hd_file_size(file)};
  mapping *map = HD_NEW(cx, mapping);
  if (keeps_bytes) {
    map->size = contents.size + 1;
    hd_check(cx, hd_pages_map(map->size, path, &map->pages));
    hd_defer(cx, unmap, map);
  }
  hd_status status = hd_digest_file(file, contents.size, map->pages, &contents.digest);
  hd_check(cx, hd_status_prefix(status, "cannot read %s", path));
  contents.bytes = map->pages;
  return contents;
}

hd_file_contents hd_file_read_path(hd_context *cx, const char *path, bool keeps_bytes) {
  int *file = hd_file_open(cx, path);
  hd_file_contents contents = hd_file_read(cx, *file, path, keeps_bytes);
  hd_file_close(file);
  return contents;
}

bool hd_is_folder(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

const char *hd_absolute_path(hd_context *cx, const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  char folder[PATH_MAX];
  if (!realpath(hd_format(cx, "%.*s.", (int)(name - path), path), folder)) return hd_format(cx, "%s", path);
  return hd_format(cx, "%s/%s", folder, name);
}

// ---- Op and schedule files ----

static void add_file(hd_context *cx, hd_sources *sources, const char *path) {
  int *file = hd_file_open(cx, path);
  size_t size = hd_file_size(*file);
  if (size > MAX_SOURCE_BYTES) cannot_read(cx, path, "it is larger than 64 MiB");
  char *text = HD_ARRAY(cx, char, size + 1);
  hd_check(cx, hd_status_prefix(hd_read_at(*file, text, size, 0), "cannot read %s", path));
  hd_file_close(file);
  if (strlen(text) != size)
    hd_raise(cx, HD_INVALID, "%s is not UTF-8 text: it is a binary file, or was saved as UTF-16", path);
  HD_PUSH(cx, *sources, (hd_source){path, text});
}

static void close_folder(void *folder) {
  closedir(folder);
}

static int compare_paths(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void add_folder(hd_context *cx, hd_sources *sources, const char *path, const char *suffix, int depth) {
  if (depth > MAX_FOLDER_DEPTH) cannot_read(cx, path, "its folders nest too deeply");
  DIR *folder = opendir(path);
  if (!folder) cannot_read(cx, path, strerror(errno));
  hd_defer(cx, close_folder, folder);
  const char *separator = path[strlen(path) - 1] == '/' ? "" : "/";
  HD_VECTOR(const char *) children = {0};
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (entry->d_name[0] != '.')
      HD_PUSH(cx, children, hd_format(cx, "%s%s%s", path, separator, entry->d_name));
  if (children.count) qsort(children.items, (size_t)children.count, sizeof *children.items, compare_paths);
  HD_EACH (child, children) {
    const char *dot = strrchr(*child, '.');
    if (hd_is_folder(*child))
      add_folder(cx, sources, *child, suffix, depth + 1);
    else if (dot && strcasecmp(dot, suffix) == 0)
      add_file(cx, sources, *child);
  }
}

void hd_sources_add(hd_context *cx, hd_sources *sources, const char *path, const char *suffix) {
  if (!hd_is_folder(path)) {
    add_file(cx, sources, hd_format(cx, "%s", path));
    return;
  }
  int before = sources->count;
  add_folder(cx, sources, path, suffix, 0);
  if (sources->count == before) hd_raise(cx, HD_INVALID, "the folder %s holds no %s file", path, suffix);
}
