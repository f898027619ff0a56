// The output file. It is replaced in one step after each confirmation, so a kill leaves the last one whole.
// Records in it for other devices, shapes or shards stay as they are.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compiler/driver/new_file.h"
#include "compiler/driver/tuned_shapes.h"
#include "compiler/lang/schedule_file.h"
#include "compiler/tune/tuner.h"

typedef struct hd_output {
  hd_records earlier;
  hd_map dropped;
} output;

// ---- Writing a file ----

typedef struct {
  const char *path, *text;
} contents;

static void write_contents(hd_context *cx, void *state) {
  const contents *wanted = state;
  if (access(wanted->path, W_OK) != 0 && errno != ENOENT)
    hd_raise(cx, HD_IO, "cannot write %s: %s", wanted->path, strerror(errno));
  hd_new_file *file = hd_new_file_open(cx, NULL, wanted->path, HD_PATH_IS_NAMED);
  if (!wanted->text) return;
  hd_new_file_add_text(file, wanted->text);
  hd_new_files_publish(&file, 1);
}

// With no text, it only finds out whether it could. What is not published goes with the context.
static void replace_file(hd_tuner *t, const char *text) {
  hd_context *cx = hd_context_create();
  hd_status status =
      cx ? hd_protect(cx, write_contents, &(contents){t->options.output, text}) : hd_out_of_memory();
  hd_context_destroy(cx);
  hd_check(t->cx, status);
}

hd_records hd_output_open(hd_tuner *t) {
  hd_context *cx = t->cx;
  const char *path = t->options.output;
  struct stat facts;
  t->output = HD_NEW(cx, output);
  if (stat(path, &facts) == 0) {
    if (!S_ISREG(facts.st_mode)) hd_raise(cx, HD_INVALID, "the output %s is not a regular file", path);
    hd_sources sources = {0};
    hd_subject_push(cx, "the output exists, and tuning replaces only a file of tuned records");
    hd_sources_add(cx, &sources, path, ".sched");
    const hd_schedule_file *file = hd_schedule_file_parse(cx, &sources.items[0]);
    if (file->rules.count || file->definitions.count)
      hd_raise(cx, HD_INVALID, "%s has rules of its own; give it as a schedule, and tune into another file",
               path);
    hd_subject_pop(cx);
    t->output->earlier = file->records;
  }
  // Tuned records are kept and added to, so their file may be one of the model's schedules as well.
  if (!t->output->earlier.count) hd_check(cx, hd_model_check_output(t->model, path));
  replace_file(t, NULL);
  return t->output->earlier;
}

void hd_output_drop(hd_tuner *t, const hd_record *record) {
  hd_map_put(t->cx, &t->output->dropped, record, record);
}

// ---- This run's records ----

// Names come from the model, and must not end the comment or upset a terminal.
static const char *plain_text(hd_context *cx, const char *text) {
  char *copy = hd_format(cx, "%s", text);
  for (char *c = copy; *c; c++)
    if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
  return copy;
}

static bool has_record(const hd_tuner *t, const hd_site *site) {
  return t->accepted[site->number] != site->preset;
}

static void add_record(hd_tuner *t, hd_text *text, const hd_site *site) {
  hd_context *cx = t->cx;
  const hd_trial *trial = t->accepted[site->number];
  const char *others = site->places.count > 1 ? hd_format(cx, " and %d more", site->places.count - 1) : "";
  const char *gain = trial == site->apart  ? "faster apart"
                     : site->after_ms == 0 ? "in a chain for now"
                     : site->before_ms == 0
                         ? hd_format(cx, "%.3g ms, in place of other kernels", site->after_ms)
                         : hd_format(cx, "%.3g ms -> %.3g ms", site->before_ms, site->after_ms);
  hd_text_line(text, "# %s%s: %s", plain_text(cx, site->label), others, gain);
  hd_record_print(text, site->key, trial->settings);
}

static void add_own_block(hd_tuner *t, hd_text *text) {
  const hd_tune_report *report = &t->report;
  const char *path = t->model->file->path, *slash = strrchr(path, '/');
  hd_text_line(text, "\n# %s on %s, by Heddle %s", plain_text(t->cx, slash ? slash + 1 : path),
               plain_text(t->cx, t->model->device->name), hd_version());
  if (t->options.shard_count > 1)
    hd_text_line(text, "# Shard %d of %d", t->options.shard + 1, t->options.shard_count);
  hd_text_line(text, "# %.4g ms -> %.4g ms, %.2f times as fast%s", report->default_ms, report->tuned_ms,
               report->tuned_ms > 0 ? report->default_ms / report->tuned_ms : 1,
               report->is_confirmed ? "" : " (estimated: tuning had not ended)");
  hd_records_print_head(text, t->device,
                        hd_ranges_text(t->cx, t->ranges, t->inputs, t->model->file->inputs.count));
  text->indent++;
  HD_EACH (site, t->sites)
    if (has_record(t, *site)) add_record(t, text, *site);
  text->indent--;
  hd_text_line(text, "}");
}

// ---- Earlier records ----

static bool is_kept(const hd_tuner *t, const hd_record *record) {
  if (hd_map_get(&t->output->dropped, record)) return false;
  HD_EACH (site, t->sites)
    if (has_record(t, *site) && strcmp(record->device, t->device) == 0 &&
        strcmp(record->key, (*site)->key) == 0)
      return false;
  return true;
}

// Copies the lines of comment right above a statement.
static void add_comments(hd_text *text, hd_location where) {
  const char *line = where.source->text, *first = NULL;
  for (int number = 1; number < where.line; number++, line = strchr(line, '\n') + 1)
    first = line[strspn(line, " \t")] != '#' ? NULL : first ? first : line;
  for (; first && first < line; first = strchr(first, '\n') + 1) {
    const char *comment = strchr(first, '#');
    hd_text_line(text, "%.*s", (int)strcspn(comment, "\r\n"), comment);
  }
}

// A block's own comment gives its gain, which is no longer true once it has lost a record.
static void add_earlier_block(const hd_tuner *t, hd_text *text, hd_record *const *records, int count) {
  int kept = 0;
  for (int i = 0; i < count; i++) kept += is_kept(t, records[i]);
  if (!kept) return;
  hd_text_add(text, "\n");
  if (kept == count) add_comments(text, records[0]->block);
  hd_records_print_head(text, records[0]->device, records[0]->shapes);
  text->indent++;
  for (int i = 0; i < count; i++) {
    if (!is_kept(t, records[i])) continue;
    add_comments(text, records[i]->where);
    hd_record_print(text, records[i]->key, records[i]->settings);
  }
  text->indent--;
  hd_text_line(text, "}");
}

void hd_output_write(hd_tuner *t) {
  hd_text text = {.cx = t->cx};
  hd_text_line(&text, "version %d", HD_SCHEDULE_VERSION);
  add_own_block(t, &text);
  hd_records earlier = t->output->earlier;
  for (int first = 0, end = 0; first < earlier.count; first = end) {
    while (end < earlier.count && earlier.items[end]->device == earlier.items[first]->device) end++;
    add_earlier_block(t, &text, &earlier.items[first], end - first);
  }
  replace_file(t, hd_text_string(&text));
}
