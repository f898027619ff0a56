#include "compiler/driver/new_file.h"

#include "compiler/driver/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// ---- Protected files ----

// A file is known by its inode, under any name; and by its place, even after an editor has replaced it.
typedef struct {
  char inode[48], place[PATH_MAX];
} file_keys;

static bool find_keys(const char *path, file_keys *out_keys) {
  struct stat facts;
  if (stat(path, &facts) != 0 || !realpath(path, out_keys->place)) return false;
  snprintf(out_keys->inode, sizeof out_keys->inode, "%" PRIu64 ":%" PRIu64, (uint64_t)facts.st_dev,
           (uint64_t)facts.st_ino);
  return true;
}

typedef struct {
  hd_map *protected_files;
  file_keys keys;
} protection;

static void protect(hd_context *cx, void *argument) {
  const protection *p = argument;
  const char *place = hd_format(cx, "%s", p->keys.place);
  hd_map_put(cx, p->protected_files, place, place);
  hd_map_put(cx, p->protected_files, hd_format(cx, "%s", p->keys.inode), place);
}

hd_status hd_model_protect_file(hd_model *model, const char *path) {
  if (!model || !path) return hd_status_make(HD_INVALID, "the model or the path is NULL");
  protection p = {.protected_files = &model->protected_files};
  return find_keys(path, &p.keys) ? hd_protect(model->cx, protect, &p) : NULL;
}

hd_status hd_model_check_output(const hd_model *model, const char *path) {
  if (!model || !path) return hd_status_make(HD_INVALID, "the model or the path is NULL");
  file_keys keys;
  if (!find_keys(path, &keys)) return NULL;
  const char *input = hd_map_get(&model->protected_files, keys.place);
  if (!input) input = hd_map_get(&model->protected_files, keys.inode);
  if (!input || !hd_is_same_file(input, path)) return NULL; // a deleted file's inode is given to another
  return hd_status_make(HD_INVALID, "cannot write %s: it would replace the input %s", path, input);
}

// ---- Writing ----

struct hd_new_file {
  hd_context *cx;
  const char *path;
  hd_draft draft;
  uint64_t size;
};

static void check(const hd_new_file *output, const char *reason) {
  if (reason) hd_raise(output->cx, HD_IO, "cannot write %s: %s", output->path, reason);
}

static void discard(void *draft) {
  hd_draft_discard(draft);
}

static hd_draft *draft_of(hd_new_file *output) {
  if (!output->draft.file) check(output, hd_draft_open(&output->draft, output->path, output->draft.origin));
  return &output->draft;
}

hd_new_file *hd_new_file_open(hd_context *cx, const hd_model *model, const char *path,
                              hd_path_origin origin) {
  if (model) hd_check(cx, hd_model_check_output(model, path));
  hd_new_file *output = HD_NEW(cx, hd_new_file);
  *output = (hd_new_file){cx, path, .draft.origin = origin};
  hd_defer(cx, discard, &output->draft);
  // A bad path shows at once, but Ctrl-C before the first bytes leaves nothing behind.
  hd_draft_discard(draft_of(output));
  return output;
}

void hd_new_file_add(hd_new_file *output, const void *bytes, size_t size) {
  check(output, hd_draft_add(draft_of(output), bytes, size));
  output->size += size;
}

void hd_new_file_add_text(hd_new_file *output, const char *text) {
  hd_new_file_add(output, text, strlen(text));
}

uint64_t hd_new_file_size(const hd_new_file *output) {
  return output->size;
}

void hd_new_files_publish(hd_new_file *const *outputs, int count) {
  for (int at = 0; at < count; at++) check(outputs[at], hd_draft_finish(draft_of(outputs[at]), true));
  if (count) hd_check(outputs[0]->cx, hd_work_check());
  for (int at = 0; at < count; at++) check(outputs[at], hd_draft_publish(&outputs[at]->draft));
}
