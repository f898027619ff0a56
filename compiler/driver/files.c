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
#include <time.h>
#include <unistd.h>

enum { SECOND_NS = 1000000000, PIECE_BYTES = 1 << 18, MAX_FOLDER_DEPTH = 8, MAX_SOURCE_BYTES = 64 << 20 };

// ---- Stamps ----

// Wraps for dates beyond the year 2262.
static int64_t to_ns(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

static hd_stamp make_stamp(const struct stat *facts) {
  return (hd_stamp){(int64_t)facts->st_dev, (int64_t)facts->st_ino, facts->st_size, to_ns(facts->st_mtim),
                    to_ns(facts->st_ctim)};
}

hd_stamp hd_stamp_of_path(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 ? make_stamp(&facts) : (hd_stamp){0};
}

hd_stamp hd_stamp_of_file(int file) {
  struct stat facts;
  return fstat(file, &facts) == 0 ? make_stamp(&facts) : (hd_stamp){0};
}

bool hd_stamp_equal(hd_stamp a, hd_stamp b) {
  return memcmp(&a, &b, sizeof a) == 0;
}

int64_t hd_wall_clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return to_ns(now);
}

// The kernel's clock ticks every 10 ms or less. A time with no fraction comes from a file system that keeps
// whole seconds, or pairs of them.
static int64_t margin_ns(int64_t time_ns) {
  return time_ns % SECOND_NS ? SECOND_NS / 40 : 3 * (int64_t)SECOND_NS;
}

bool hd_stamp_is_settled(hd_stamp stamp, int64_t since_ns) {
  int64_t margin = margin_ns(stamp.modified_ns);
  // A modification time in the future was set on purpose, as archives do, and a write would replace it.
  bool is_recent = stamp.modified_ns > since_ns - margin && stamp.modified_ns <= hd_wall_clock_ns() + margin;
  return !is_recent && stamp.changed_ns <= since_ns - margin_ns(stamp.changed_ns);
}

// ---- Reading ----

static _Noreturn void cannot_read(hd_context *cx, const char *path, const char *reason) {
  hd_raise(cx, HD_IO, "cannot read %s: %s", path, reason);
}

static void close_file(void *file) {
  if (*(int *)file >= 0) close(*(int *)file);
  *(int *)file = -1;
}

// The file can be closed early with close_file.
static int *open_file(hd_context *cx, const char *path) {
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

int hd_file_open(hd_context *cx, const char *path) {
  return *open_file(cx, path);
}

// Reads less than `size` only at the end of the file.
static size_t read_at(hd_context *cx, int file, const char *path, char *bytes, size_t size, size_t offset) {
  size_t done = 0;
  while (done < size) {
    ssize_t count = pread(file, bytes + done, size - done, (off_t)(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) cannot_read(cx, path, strerror(errno));
    if (count == 0) break;
    done += (size_t)count;
  }
  return done;
}

typedef struct {
  void *pages;
  size_t size;
} mapping;

static void unmap(void *resource) {
  mapping *map = resource;
  hd_pages_unmap(map->pages, map->size);
}

// A copy rather than a mapping of the file, which would change under the reader, or fault if it were cut
// short.
const char *hd_file_read(hd_context *cx, int file, const char *path, size_t *out_size) {
  mapping *map = HD_NEW(cx, mapping);
  map->size = (size_t)hd_stamp_of_file(file).size + 1;
  hd_check(cx, hd_pages_map(map->size, path, &map->pages));
  hd_defer(cx, unmap, map);
  *out_size = read_at(cx, file, path, map->pages, map->size - 1, 0);
  return map->pages;
}

const char *hd_file_read_path(hd_context *cx, const char *path, size_t *out_size) {
  int *file = open_file(cx, path);
  const char *bytes = hd_file_read(cx, *file, path, out_size);
  close_file(file);
  return bytes;
}

hd_digest hd_file_digest(hd_context *cx, const char *path) {
  int *file = open_file(cx, path);
  size_t size = (size_t)hd_stamp_of_file(*file).size, room = size < PIECE_BYTES ? size : PIECE_BYTES;
  char *piece = HD_ARRAY(cx, char, room);
  hd_digest digest = {0};
  for (size_t offset = 0; offset < size; offset += room)
    hd_digest_add(&digest, piece, read_at(cx, *file, path, piece, room, offset));
  close_file(file);
  return digest;
}

const char *hd_absolute_path(hd_context *cx, const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  char folder[PATH_MAX];
  if (!realpath(hd_format(cx, "%.*s.", (int)(name - path), path), folder)) return hd_format(cx, "%s", path);
  return hd_format(cx, "%s/%s", folder, name);
}

// ---- Op and schedule files ----

static void add_file(hd_context *cx, hd_sources *sources, const char *path) {
  int *file = open_file(cx, path);
  size_t size = (size_t)hd_stamp_of_file(*file).size;
  if (size > MAX_SOURCE_BYTES) cannot_read(cx, path, "it is larger than 64 MiB");
  char *text = HD_ARRAY(cx, char, size + 1);
  size = read_at(cx, *file, path, text, size, 0);
  close_file(file);
  if (strlen(text) != size)
    hd_raise(cx, HD_INVALID, "%s is not UTF-8 text: it is a binary file, or was saved as UTF-16", path);
  HD_PUSH(cx, *sources, (hd_source){path, text});
}

static bool is_folder(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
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
    if (is_folder(*child))
      add_folder(cx, sources, *child, suffix, depth + 1);
    else if (dot && strcasecmp(dot, suffix) == 0)
      add_file(cx, sources, *child);
  }
}

void hd_sources_add(hd_context *cx, hd_sources *sources, const char *path, const char *suffix) {
  if (!is_folder(path)) {
    add_file(cx, sources, hd_format(cx, "%s", path));
    return;
  }
  int before = sources->count;
  add_folder(cx, sources, path, suffix, 0);
  if (sources->count == before) hd_raise(cx, HD_INVALID, "the folder %s holds no %s file", path, suffix);
}
