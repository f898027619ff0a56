#include "cli/sources.h"

#include "cli/print.h"
#include "io/load.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool is_folder(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static bool is_input(const char *name) {
  return has_extension(name, ".png") || has_extension(name, ".jpg") || has_extension(name, ".jpeg") ||
         has_extension(name, ".npy");
}

static void add_path(source *from, const char *path) {
  size_t count = (size_t)from->count++;
  if (!(count & (count - 1))) {
    char **roomier = allocate(2 * count + 1, sizeof *roomier);
    if (count) memcpy(roomier, from->paths, count * sizeof *roomier);
    free(from->paths);
    from->paths = roomier;
  }
  from->paths[count] = memcpy(allocate(strlen(path) + 1, 1), path, strlen(path));
}

static size_t stem_length(const char *path) {
  return (size_t)(strrchr(path, '.') - path);
}

static int by_path(const void *a, const void *b) {
  return strcmp(*(char *const *)a, *(char *const *)b);
}

static int by_stem(const void *left, const void *right) {
  const char *a = *(char *const *)left, *b = *(char *const *)right;
  return stem_length(a) != stem_length(b) ? (stem_length(a) < stem_length(b) ? -1 : 1)
                                          : strncmp(a, b, stem_length(a));
}

static void sort_paths(source *from) {
  qsort(from->paths, (size_t)from->count, sizeof *from->paths, by_stem);
  for (int64_t at = 1; at < from->count; at++)
    from->has_twins |= by_stem(&from->paths[at - 1], &from->paths[at]) == 0;
  qsort(from->paths, (size_t)from->count, sizeof *from->paths, by_path);
}

static bool list_folder(source *from) {
  const char *folder = from->request.path;
  FTS *walk = fts_open((char *const[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
  bool ok = walk || FAIL("%s: %s", folder, strerror(errno));
  int64_t others = 0;
  for (FTSENT *entry; ok && (entry = fts_read(walk));) {
    if (entry->fts_level == 1) from->prefix = strlen(entry->fts_path) - entry->fts_namelen;
    if (entry->fts_level && entry->fts_name[0] == '.')
      fts_set(walk, entry, FTS_SKIP);
    else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR)
      ok = FAIL("%s: %s", entry->fts_path, strerror(entry->fts_errno));
    else if (entry->fts_info != FTS_F && entry->fts_info != FTS_SLNONE)
      continue;
    else if (is_input(entry->fts_name))
      add_path(from, entry->fts_path);
    else
      others++;
  }
  if (walk) fts_close(walk);
  if (!ok || !from->count) return ok && FAIL("%s has no .png, .jpg, .jpeg or .npy file", folder);
  if (others)
    note("%s: passing over %" PRId64 " file%s not PNG, JPEG or .npy", folder, others,
         others == 1 ? " that is" : "s that are");
  sort_paths(from);
  return true;
}

bool source_open(const session *s, const input_request *request, source *out_source) {
  source *from = out_source;
  *from = (source){.request = *request};
  if (!request->path)
    return FAIL("input \"%s\" is missing: give a file or a folder with --input. %s has %s",
                request->info->name, s->opts->model, list_names(s, hd_model_input).text);
  if (is_folder(request->path)) return list_folder(from);
  io_error error;
  bool ok = io_file_read(request->path, &from->bytes, &error);
  if (ok && s->opts->all && io_file_format(from->bytes) == IO_IDX)
    ok = io_idx_count(from->bytes, s->opts->index, &from->count, &error);
  return ok || FAIL("%s: %s", request->path, error.message);
}

void source_close(source *from) {
  for (int64_t at = 0; from->paths && at < from->count; at++) free(from->paths[at]);
  free(from->paths);
  free(from->bytes.data);
}

bool source_load(session *s, const source *from, int64_t number, hd_tensor *out_tensor) {
  input_request request = from->request;
  request.index += from->count && !from->paths ? number : 0;
  request.is_quiet = number > 0;
  *out_tensor = (hd_tensor){0};
  if (!from->paths) return input_decode(s, &request, from->bytes, out_tensor);
  request.path = from->paths[number];
  return input_read(s, &request, out_tensor);
}

item_name source_name(const session *s, const source *from, int64_t number) {
  item_name name;
  if (from->paths)
    snprintf(name.text, sizeof name.text, "%s", from->paths[number] + from->prefix);
  else
    snprintf(name.text, sizeof name.text, "%" PRId64, s->opts->index + number);
  return name;
}

item_name source_stem(const session *s, const source *from, int64_t number) {
  item_name name = source_name(s, from, number);
  char *dot = strrchr(name.text, '.');
  if (dot && !from->has_twins) *dot = '\0';
  return name;
}
