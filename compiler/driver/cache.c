// An entry is a file named KEY.SUFFIX, holding its bytes and then a trailer. It is written under another name
// and renamed, so processes need no locks. There is no fsync, since the checksum catches what a crash leaves.
// A file's modification time is when it was last used.
#include "compiler/driver/cache.h"

#include "heddle/heddle.h"
#include "runtime/cache_folder.h"
#include "runtime/process.h"
#include "runtime/system.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
  VERSION = 1,
  KEY_CHARS = 32,
  NAME_BYTES = KEY_CHARS + 24,
  BLOCK_BYTES = 4096,                // the least that a file takes on disk
  ABANDONED_SECONDS = 3600,          // a part-written file this old has lost its writer
  OPENCL_BINARY = HD_ENTRY_NOTE + 1, // written by runtime/opencl_binary.c
  PARTIAL,
};
static const uint64_t default_limit = (uint64_t)4 << 30;
static const char *const suffixes[] = {
    [HD_ENTRY_KERNEL] = ".hdkernel",   [HD_ENTRY_PLAN] = ".hdplan", [HD_ENTRY_MODEL] = ".hdmodel",
    [HD_ENTRY_CONSTANT] = ".hdweight", [HD_ENTRY_NOTE] = ".hdnote", [OPENCL_BINARY] = ".hdcl",
    [PARTIAL] = ".hdpart-XXXXXX",
};

struct hd_cache {
  char dir[PATH_MAX - NAME_BYTES];
  uint64_t limit;
  atomic_bool has_grown;
};

typedef struct {
  hd_digest key, checksum;
  uint64_t size;
  uint32_t kind, version;
  char magic[8];
} trailer;

// ---- Opening ----

// NUMBER [K | M | G | T [B | iB]], in powers of 1024.
static hd_status read_limit(uint64_t *out_limit) {
  const char *text = hd_environment("HEDDLE_CACHE_LIMIT"), *units = "KMGT";
  *out_limit = default_limit;
  if (!text) return NULL;
  char *rest;
  errno = 0;
  uint64_t number = strtoull(text, &rest, 10);
  rest += *rest == ' ';
  const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
  int shift = unit ? 10 * (int)(unit - units + 1) : 0;
  rest += unit != NULL;
  bool has_ended = !*rest || strcasecmp(rest, "B") == 0 || (unit && strcasecmp(rest, "iB") == 0);
  if (!isdigit((unsigned char)*text) || errno || !has_ended || number > UINT64_MAX >> shift)
    return hd_status_make(HD_INVALID, "HEDDLE_CACHE_LIMIT is '%s', but must be a size such as 500M or 4G",
                          text);
  *out_limit = number << shift;
  return NULL;
}

hd_status hd_cache_open(const char *dir, hd_cache **out_cache) {
  hd_cache *cache = calloc(1, sizeof *cache);
  *out_cache = NULL;
  if (!cache) return hd_out_of_memory();
  hd_status status = read_limit(&cache->limit);
  if (!status) status = hd_cache_folder_find(dir, cache->dir, sizeof cache->dir);
  if (status || !*cache->dir)
    free(cache);
  else
    *out_cache = cache;
  return status;
}

void hd_cache_close(hd_cache *cache) {
  hd_cache_trim(cache);
  free(cache);
}

// ---- Entries ----

static void make_path(const hd_cache *cache, int kind, hd_digest key, char out_path[PATH_MAX]) {
  snprintf(out_path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 "%.15s", cache->dir, key.high, key.low,
           suffixes[kind]);
}

static trailer make_trailer(hd_entry_kind kind, hd_digest key, hd_digest checksum, size_t size) {
  return (trailer){key, checksum, size, kind, VERSION, "HDCACHE"};
}

// -1 unless there is such an entry, and it may be trusted. `out_size` leaves out the trailer.
static int open_entry(const hd_cache *cache, hd_entry_kind kind, hd_digest key, size_t *out_size) {
  if (!cache) return -1;
  char path[PATH_MAX];
  make_path(cache, kind, key, path);
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return -1;
  struct stat facts;
  if (fstat(file, &facts) == 0 && hd_cache_file_is_trusted(&facts) &&
      facts.st_size > (off_t)sizeof(trailer)) {
    *out_size = (size_t)facts.st_size - sizeof(trailer);
    return file;
  }
  close(file);
  return -1;
}

// Maps the first `mapped` bytes, and copies the rest.
static hd_status read_bytes(int file, char *bytes, size_t size, size_t mapped, hd_digest *out_checksum) {
  if (!mapped) return hd_digest_file(file, size, bytes, out_checksum);
  if (mmap(bytes, mapped, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, file, 0) == MAP_FAILED)
    return hd_out_of_memory();
  HD_TRY(hd_read_at(file, bytes + mapped, size - mapped, mapped));
  return hd_digest_file(-1, size, bytes, out_checksum);
}

// Closes the file. With no `out_bytes`, it is a miss.
static bool read_entry(int file, hd_entry_kind kind, hd_digest key, void *out_bytes, size_t size,
                       size_t mapped) {
  trailer found;
  hd_digest checksum = {0};
  bool is_sound =
      out_bytes && pread(file, &found, sizeof found, (off_t)size) == sizeof found && found.size == size;
  hd_status status = is_sound ? read_bytes(file, out_bytes, size, mapped, &checksum) : NULL;
  trailer expected = make_trailer(kind, key, checksum, size);
  is_sound = is_sound && !status && memcmp(&found, &expected, sizeof found) == 0;
  hd_status_free(status);
  if (is_sound) futimens(file, NULL);
  close(file);
  return is_sound;
}

bool hd_cache_read_pages(hd_cache *cache, hd_entry_kind kind, hd_digest key, void **out_bytes,
                         size_t *out_size) {
  int file = open_entry(cache, kind, key, out_size);
  if (file < 0) return false;
  void *pages = NULL;
  hd_status_free(hd_pages_map(*out_size, "an entry of the cache", &pages));
  bool is_sound = read_entry(file, kind, key, pages, *out_size, 0);
  if (is_sound)
    *out_bytes = pages;
  else
    hd_pages_unmap(pages, *out_size);
  return is_sound;
}

bool hd_cache_read(hd_cache *cache, hd_entry_kind kind, hd_digest key, void **out_bytes, size_t *out_size) {
  int file = open_entry(cache, kind, key, out_size);
  if (file < 0) return false;
  void *bytes = malloc(*out_size);
  bool is_sound = read_entry(file, kind, key, bytes, *out_size, 0);
  if (is_sound)
    *out_bytes = bytes;
  else
    free(bytes);
  return is_sound;
}

bool hd_cache_read_into(hd_cache *cache, hd_entry_kind kind, hd_digest key, void *out_bytes, size_t size) {
  size_t stored;
  int file = open_entry(cache, kind, key, &stored);
  return file >= 0 && read_entry(file, kind, key, stored == size ? out_bytes : NULL, size, 0);
}

hd_status hd_cache_map_into(hd_cache *cache, hd_entry_kind kind, hd_digest key, void *out_bytes, size_t size,
                            bool *out_is_found) {
  size_t stored, mapped = size - size % (size_t)sysconf(_SC_PAGESIZE);
  int file = open_entry(cache, kind, key, &stored);
  *out_is_found = file >= 0 && read_entry(file, kind, key, stored == size ? out_bytes : NULL, size, mapped);
  if (file < 0 || *out_is_found) return NULL;
  void *writable =
      mmap(out_bytes, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return writable == MAP_FAILED ? hd_out_of_memory() : NULL;
}

void hd_cache_touch(hd_cache *cache, hd_entry_kind kind, hd_digest key) {
  if (!cache) return;
  char path[PATH_MAX];
  make_path(cache, kind, key, path);
  utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
}

static bool write_all(int file, const void *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = write(file, (const char *)bytes + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

// Only the user can read the file.
static int create_partial(const hd_cache *cache, hd_digest key, char out_path[PATH_MAX]) {
  make_path(cache, PARTIAL, key, out_path);
  return mkostemp(out_path, O_CLOEXEC);
}

// Writing past the process's limit on file size would raise a fatal signal.
static bool may_write(const hd_cache *cache, uint64_t size) {
  struct rlimit most;
  return hd_round_up(size, BLOCK_BYTES) <= cache->limit &&
         (getrlimit(RLIMIT_FSIZE, &most) != 0 || size <= most.rlim_cur);
}

void hd_cache_write(hd_cache *cache, hd_entry_kind kind, hd_digest key, const void *bytes, size_t size) {
  if (!cache) return;
  atomic_store(&cache->has_grown, true); // even if it will not: the limit may have been lowered
  if (!may_write(cache, size + sizeof(trailer))) return;
  trailer end = make_trailer(kind, key, hd_digest_in_pieces(bytes, size), size);
  // A pass may have taken the error of a cancellation for a reason to try another way.
  if (hd_work_is_cancelled()) return;
  char partial[PATH_MAX], path[PATH_MAX];
  int file = create_partial(cache, key, partial);
  if (file < 0 && errno == ENOENT) {
    hd_cache_folder_make(cache->dir);
    file = create_partial(cache, key, partial);
  }
  if (file < 0) return;
  if (kind == HD_ENTRY_CONSTANT) fchmod(file, S_IRUSR); // since it may be mapped
  bool is_whole = write_all(file, bytes, size) && write_all(file, &end, sizeof end);
  make_path(cache, kind, key, path);
  if (close(file) != 0 || !is_whole || rename(partial, path) != 0) unlink(partial);
}

void hd_cache_remove(hd_cache *cache, hd_entry_kind kind, hd_digest key) {
  if (!cache) return;
  char path[PATH_MAX];
  make_path(cache, kind, key, path);
  unlink(path);
}

// ---- The whole folder ----

typedef struct {
  char name[NAME_BYTES];
  int kind;
  uint64_t bytes;
  struct timespec used;
} listed;

typedef struct {
  DIR *folder; // NULL if there is none
  listed *files;
  size_t count, capacity;
} listing;

// -1 for a file that is not ours.
static int kind_of(const char *name) {
  if (strspn(name, "0123456789abcdef") != KEY_CHARS) return -1;
  const char *suffix = name + KEY_CHARS;
  for (int kind = 0; kind <= PARTIAL; kind++)
    if (strlen(suffix) == strlen(suffixes[kind]) &&
        strncmp(suffix, suffixes[kind], strcspn(suffixes[kind], "X")) == 0)
      return kind;
  return -1;
}

static hd_status list_file(listing *list, const char *name) {
  struct stat facts;
  int kind = kind_of(name);
  if (kind < 0 || fstatat(dirfd(list->folder), name, &facts, AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(facts.st_mode))
    return NULL;
  if (list->count == list->capacity) {
    listed *grown = realloc(list->files, (2 * list->capacity + 64) * sizeof *grown);
    if (!grown) return hd_out_of_memory();
    list->files = grown;
    list->capacity = 2 * list->capacity + 64;
  }
  listed *file = &list->files[list->count++];
  *file = (listed){
      .kind = kind, .bytes = hd_round_up((uint64_t)facts.st_size, BLOCK_BYTES), .used = facts.st_mtim};
  memcpy(file->name, name, strlen(name));
  return NULL;
}

// The listing needs closing even after a failure.
static hd_status list_folder(const hd_cache *cache, listing *out_list) {
  *out_list = (listing){.folder = cache ? opendir(cache->dir) : NULL};
  if (!out_list->folder) {
    if (!cache || errno == ENOENT) return NULL;
    return hd_status_make(HD_IO, "cannot read the cache folder %s: %s", cache->dir, strerror(errno));
  }
  for (const struct dirent *entry; (entry = readdir(out_list->folder));)
    HD_TRY(list_file(out_list, entry->d_name));
  return NULL;
}

static void close_listing(listing *list) {
  if (list->folder) closedir(list->folder);
  free(list->files);
}

static int newest_first(const void *a, const void *b) {
  struct timespec x = ((const listed *)a)->used, y = ((const listed *)b)->used;
  if (x.tv_sec != y.tv_sec) return x.tv_sec < y.tv_sec ? 1 : -1;
  return (x.tv_nsec < y.tv_nsec) - (x.tv_nsec > y.tv_nsec);
}

void hd_cache_trim(hd_cache *cache) {
  if (!cache || !atomic_exchange(&cache->has_grown, false)) return;
  listing list;
  hd_status_free(list_folder(cache, &list));
  if (list.count) qsort(list.files, list.count, sizeof *list.files, newest_first);
  uint64_t kept = 0;
  for (size_t at = 0; at < list.count; at++) {
    const listed *file = &list.files[at];
    bool stays = file->kind == PARTIAL ? time(NULL) - file->used.tv_sec < ABANDONED_SECONDS
                                       : kept + file->bytes <= cache->limit;
    if (!stays) unlinkat(dirfd(list.folder), file->name, 0);
    if (stays && file->kind != PARTIAL) kept += file->bytes;
  }
  close_listing(&list);
}

static hd_status summarise(const hd_cache *cache, const listing *list, hd_cache_info **out_info) {
  const char *dir = cache ? cache->dir : "";
  hd_cache_info *info = *out_info = calloc(1, sizeof *info + strlen(dir) + 1);
  if (!info) return hd_out_of_memory();
  info->dir = memcpy(info + 1, dir, strlen(dir) + 1);
  info->limit_bytes = cache ? cache->limit : 0;
  for (size_t at = 0; at < list->count; at++) {
    int kind = list->files[at].kind;
    info->bytes += list->files[at].bytes;
    info->plans += kind == HD_ENTRY_PLAN;
    info->kernels += kind == HD_ENTRY_KERNEL;
    info->models += kind == HD_ENTRY_MODEL;
    info->weights += kind == HD_ENTRY_CONSTANT;
  }
  return NULL;
}

hd_status hd_cache_inspect(const char *dir, hd_cache_info **out_info) {
  hd_cache *cache;
  listing list;
  *out_info = NULL;
  HD_TRY(hd_cache_open(dir, &cache));
  hd_status status = list_folder(cache, &list);
  if (!status) status = summarise(cache, &list, out_info);
  close_listing(&list);
  hd_cache_close(cache);
  return status;
}

hd_status hd_cache_clear(const char *dir) {
  hd_cache *cache;
  listing list;
  HD_TRY(hd_cache_open(dir, &cache));
  hd_status status = list_folder(cache, &list);
  for (size_t at = 0; at < list.count; at++) {
    const char *name = list.files[at].name;
    if (unlinkat(dirfd(list.folder), name, 0) != 0 && errno != ENOENT && !status)
      status = hd_status_make(HD_IO, "cannot delete %s/%s: %s", cache->dir, name, strerror(errno));
  }
  close_listing(&list);
  hd_cache_close(cache);
  return status;
}
