// The HDF5 library can crash or spin on a damaged file, and most builds of it allow one thread. So a child
// process reads the file, and copies what it finds to shared memory as a run of records.
#include "compiler/import/weights/hdf5.h"

#include "compiler/import/weights/hdf5_api.h"
#include "runtime/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
  DEEPEST_GROUP = 100,
  LONGEST_PATH = 4096,
  // The records may take this many times the file's size, and the room of a small file besides.
  GROWTH = 16,
  SPARE_ROOM = 16 << 20,
  // The library may allocate this many times that room, to unpack a chunk.
  WORKING_ROOMS = 4,
  LEAST_SECONDS = 5,
  BYTES_A_SECOND = 4 << 20,
};

// The path follows, and then the data, each padded with at least one zero.
typedef struct {
  enum { UNFINISHED, FINISHED, GROUP, TEXT, DATASET } kind;
  hd_dtype type;
  hd_shape shape;
  size_t path_size, data_size;
} record;

typedef struct {
  char fault[400];
  _Alignas(16) char records[];
} findings;

static size_t padded(size_t size) {
  return hd_round_up(size + 1, 16);
}

// ---- The child. It frees nothing, and leaves by _exit. ----

typedef struct {
  const hd_hdf5_functions *h5;
  const char *unwanted;
  findings *found;
  size_t used, room;
  char path[LONGEST_PATH];
  int depth;
} walk;

static _Noreturn void give_up(const walk *w, const char *fault) {
  snprintf(w->found->fault, sizeof w->found->fault, "%s%s%.200s", fault, *w->path ? ", at " : "", w->path);
  _exit(0);
}

static hd_hid checked(const walk *w, hd_hid result) {
  if (result < 0) give_up(w, "the HDF5 file is truncated or damaged");
  return result;
}

static size_t size_within_room(const walk *w, uint64_t count, size_t element) {
  if (element && count > w->room / element)
    give_up(w, "the HDF5 file claims to hold far more than its size allows");
  return count * element;
}

// Returns the place for the data.
static void *add_record(walk *w, record head) {
  head.path_size = strlen(w->path);
  char *start = w->found->records + w->used, *path = start + padded(sizeof head);
  w->used += padded(sizeof head) + padded(head.path_size) + padded(head.data_size);
  size_within_room(w, w->used, 1);
  memcpy(start, &head, sizeof head);
  memcpy(path, w->path, head.path_size);
  return path + padded(head.path_size);
}

// Returns the place to cut the path back to.
static char *extend_path(walk *w, char joint, const char *name) {
  char *end = w->path + strlen(w->path);
  if (strlen(w->path) + strlen(name) + 2 > sizeof w->path) give_up(w, "a name in the HDF5 file is too long");
  *end = joint;
  memcpy(end + 1, name, strlen(name) + 1);
  for (char *c = end; (c = strchr(c, '\\'));) *c = '/';
  return end;
}

static int copy_attribute(hd_hid owner, const char *name, const void *facts, void *state) {
  (void)facts;
  walk *w = state;
  const hd_hdf5_functions *h5 = w->h5;
  hd_hid attribute = checked(w, h5->H5Aopen(owner, name, HD_H5_DEFAULT)),
         type = checked(w, h5->H5Aget_type(attribute));
  if (h5->H5Tget_class(type) != HD_H5_STRING) return 0;
  size_t count = (size_t)checked(w, h5->H5Sget_simple_extent_npoints(h5->H5Aget_space(attribute)));
  bool is_variable = h5->H5Tis_variable_str(type) > 0;
  size_t element = is_variable ? sizeof(char *) : h5->H5Tget_size(type);
  void *items = calloc(size_within_room(w, count, element) + 1, 1);
  if (!items) give_up(w, "out of host memory");
  checked(w, h5->H5Aread(attribute, type, items));
  char *end = extend_path(w, '@', name);
  for (size_t at = 0; at < count; at++) {
    const char *text = is_variable ? ((char **)items)[at] : (char *)items + at * element;
    size_t length = !text ? 0 : is_variable ? strlen(text) : strnlen(text, element);
    memcpy(add_record(w, (record){TEXT, .data_size = length}), text ? text : "", length);
  }
  *end = '\0';
  free(items);
  return 0;
}

static void copy_dataset(walk *w, hd_hid dataset) {
  const hd_hdf5_functions *h5 = w->h5;
  hd_hid storage = checked(w, h5->H5Dget_create_plist(dataset)), type = checked(w, h5->H5Dget_type(dataset));
  if (h5->H5Pget_external_count(storage) != 0 || h5->H5Pget_layout(storage) == HD_H5_VIRTUAL)
    give_up(w, "the HDF5 file keeps data in other files, which is not allowed");
  int kind = h5->H5Tget_class(type);
  bool is_bf16 = kind == HD_H5_OPAQUE && h5->H5Tget_size(type) == 2; // as Keras stores it
  if (kind != HD_H5_FLOAT && kind != HD_H5_INTEGER && !is_bf16) return;
  uint64_t extents[HD_H5_MAX_RANK];
  record head = {DATASET, .type = is_bf16 ? HD_BF16 : kind == HD_H5_FLOAT ? HD_F32 : HD_I64};
  head.shape.rank = (int)checked(w, h5->H5Sget_simple_extent_dims(h5->H5Dget_space(dataset), extents, NULL));
  if (head.shape.rank > HD_MAX_RANK) give_up(w, "a dataset has too many axes");
  head.data_size = hd_dtype_size(head.type);
  for (int axis = 0; axis < head.shape.rank; axis++) {
    head.shape.dims[axis] = (int64_t)extents[axis];
    head.data_size = size_within_room(w, extents[axis], head.data_size);
  }
  hd_hid wanted = is_bf16 ? type : kind == HD_H5_FLOAT ? *h5->native_float : *h5->native_int64;
  if (h5->H5Dread(dataset, wanted, HD_H5_DEFAULT, HD_H5_DEFAULT, HD_H5_DEFAULT, add_record(w, head)) < 0)
    give_up(w, "the HDF5 file is damaged, unpacks to far more than its size allows, or is compressed by a "
               "method other than gzip");
}

static void copy_group(walk *w, hd_hid group);

static int copy_member(hd_hid group, const char *name, const void *link, void *state) {
  walk *w = state;
  if (!*w->path && strncmp(name, w->unwanted, strlen(w->unwanted)) == 0) return 0;
  char *end = extend_path(w, '/', name);
  if (*(const int *)link != HD_H5_HARD_LINK)
    give_up(w, "the HDF5 file has a symbolic or external link, which is not allowed");
  hd_hid member = checked(w, w->h5->H5Oopen(group, name, HD_H5_DEFAULT));
  if (w->h5->H5Iget_type(member) == HD_H5_GROUP) copy_group(w, member);
  if (w->h5->H5Iget_type(member) == HD_H5_DATASET) copy_dataset(w, member);
  w->h5->H5Oclose(member);
  *end = '\0';
  return 0;
}

static void copy_group(walk *w, hd_hid group) {
  if (++w->depth > DEEPEST_GROUP) give_up(w, "the HDF5 file's groups are nested too deeply");
  add_record(w, (record){.kind = GROUP});
  checked(w, w->h5->H5Aiterate2(group, HD_H5_DEFAULT, HD_H5_ANY_ORDER, NULL, copy_attribute, w));
  checked(w, w->h5->H5Literate(group, HD_H5_DEFAULT, HD_H5_ANY_ORDER, NULL, copy_member, w));
  w->depth--;
}

// A chunk is unpacked whole, and may be a thousand times the file's size however small its dataset.
static void limit_memory(size_t more) {
  char text[128] = "", *rest = text;
  int file = open("/proc/self/statm", O_RDONLY);
  if (file < 0 || read(file, text, sizeof text - 1) <= 0) return;
  rlim_t data_pages = 0;
  for (int field = 0; field < 6; field++) data_pages = strtoull(rest, &rest, 10);
  rlim_t bytes = data_pages * (rlim_t)sysconf(_SC_PAGESIZE) + more;
  struct rlimit limit;
  if (!getrlimit(RLIMIT_DATA, &limit) && bytes < limit.rlim_cur)
    setrlimit(RLIMIT_DATA, &(struct rlimit){bytes, bytes});
}

// A crash is to end the child in silence, with none of the host program's handlers.
static void confine(size_t size) {
  static const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGINT, SIGTERM};
  for (int at = 0; at < HD_COUNT(fatal); at++) signal(fatal[at], SIG_DFL);
  prctl(PR_SET_DUMPABLE, 0);
  rlim_t seconds = LEAST_SECONDS + size / BYTES_A_SECOND;
  setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds});
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
}

static _Noreturn void copy_file(walk *w, const char *bytes, size_t size) {
  const hd_hdf5_functions *h5 = w->h5;
  confine(size);
  limit_memory(WORKING_ROOMS * w->room);
  unsigned version[3];
  h5->H5get_libversion(&version[0], &version[1], &version[2]);
  if (version[0] == 1 && version[1] < 10)
    give_up(w, "Keras files need HDF5 1.10 or later, and the library found is older");
  checked(w, h5->H5open());
  h5->H5PLset_loading_state(0); // a file must not cause plug-ins to load
  hd_hid access = checked(w, h5->H5Pcreate(*h5->file_access));
  checked(w, h5->H5Pset_fapl_core(access, 1 << 16, false));
  checked(w, h5->H5Pset_file_image(access, bytes, size));
  hd_hid file =
      checked(w, h5->H5Fopen("/dev/null/image", HD_H5_DEFAULT, access)); // the name must be no file's
  copy_group(w, checked(w, h5->H5Oopen(file, "/", HD_H5_DEFAULT)));
  add_record(w, (record){.kind = FINISHED});
  _exit(0);
}

// ---- The parent ----

typedef struct {
  void *start;
  size_t size;
} mapping;

static void unmap(void *resource) {
  const mapping *pages = resource;
  munmap(pages->start, pages->size);
}

static void add_finding(hd_context *cx, hd_hdf5 *file, const record *head, const char *path,
                        const char *data) {
  if (head->kind == GROUP) hd_map_put(cx, &file->groups, path, path);
  if (head->kind == TEXT) {
    if (!hd_map_get(&file->texts, path)) hd_map_put(cx, &file->texts, path, HD_NEW(cx, hd_hdf5_texts));
    hd_hdf5_texts *texts = hd_map_get(&file->texts, path);
    HD_PUSH(cx, *texts, data);
  }
  if (head->kind != DATASET) return;
  hd_stored_tensor tensor = {path, head->type, head->shape, data};
  if ((unsigned)head->type >= HD_DTYPE_COUNT || (unsigned)head->shape.rank > HD_MAX_RANK ||
      hd_stored_size(cx, &tensor) != head->data_size)
    hd_raise(cx, HD_INVALID, "the HDF5 file is damaged");
  hd_map_put(cx, &file->datasets, path, HD_COPY(cx, hd_stored_tensor, &tensor, 1));
}

// The child may have written anything before it crashed.
static hd_hdf5 read_findings(hd_context *cx, const findings *found, size_t room) {
  if (*found->fault) hd_raise(cx, HD_INVALID, "%.*s", (int)sizeof found->fault, found->fault);
  hd_hdf5 file = {.groups.by_text = true, .texts.by_text = true, .datasets.by_text = true};
  for (size_t at = 0; at + padded(sizeof(record)) <= room;) {
    const record *head = (const record *)(found->records + at);
    if (head->kind == FINISHED) return file;
    if (head->kind == UNFINISHED || head->path_size > room || head->data_size > room) break;
    size_t path = at + padded(sizeof *head), data = path + padded(head->path_size);
    at = data + padded(head->data_size);
    if (at > room || found->records[data - 1] || found->records[at - 1]) break;
    add_finding(cx, &file, head, found->records + path, found->records + data);
  }
  hd_raise(cx, HD_INVALID, "the HDF5 file is damaged: the library could not get through it");
}

bool hd_looks_like_hdf5(const char *bytes, size_t size) {
  return size >= 8 && !memcmp(bytes, "\x89HDF\r\n\x1a\n", 8);
}

hd_hdf5 hd_hdf5_read(hd_context *cx, const char *bytes, size_t size, const char *unwanted) {
  if (!hd_looks_like_hdf5(bytes, size)) hd_raise(cx, HD_INVALID, "it is not an HDF5 file");
  walk w = {.unwanted = unwanted, .room = GROWTH * size + SPARE_ROOM};
  hd_check(cx, hd_hdf5_start(&w.h5));
  mapping *pages = HD_NEW(cx, mapping);
  pages->size = sizeof(findings) + w.room;
  pages->start =
      mmap(NULL, pages->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages->start == MAP_FAILED) hd_check(cx, hd_out_of_memory());
  hd_defer(cx, unmap, pages);
  w.found = pages->start;
  pid_t child = fork();
  if (child < 0) hd_raise(cx, HD_OUT_OF_MEMORY, "cannot start a process to read HDF5: %s", strerror(errno));
  if (child == 0) copy_file(&w, bytes, size);
  // If the host program reaps its children itself, this fails, and also not before the child has ended.
  while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
  return read_findings(cx, w.found, w.room);
}
