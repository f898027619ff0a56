#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

// ---- Sets of inputs. The Nth --shape or --input for an input belongs to the Nth set. ----

// The words of a flag, by the input that each is for.
typedef struct sorted_words {
  const word_list *words;
  int *owners; // for each word; -1 where that is not clear, which gathering then reports
} sorted_words;

static bool is_named(const sorted_words *sorted, int input) {
  for (int i = 0; i < sorted->words->count; i++)
    if (sorted->owners[i] == input) return true;
  return false;
}

// Words with no name go round the inputs that no word names.
static sorted_words sort_words(const session *s, const word_list *words) {
  sorted_words sorted = {words, allocate((size_t)words->count, sizeof(int))};
  int *unnamed = allocate((size_t)s->input_count, sizeof *unnamed), count = 0;
  const char *rest;
  for (int i = 0; i < words->count; i++)
    sorted.owners[i] = split_name(s, hd_model_input, words->items[i], &rest);
  for (int input = 0; input < s->input_count; input++)
    if (!is_named(&sorted, input)) unnamed[count++] = input;
  for (int i = 0, turn = 0; count && i < words->count; i++)
    if (sorted.owners[i] < 0) sorted.owners[i] = unnamed[turn++ % count];
  free(unnamed);
  return sorted;
}

static int count_words(const sorted_words *sorted, int input) {
  int count = 0;
  for (int i = 0; i < sorted->words->count; i++) count += sorted->owners[i] == input;
  return count;
}

// An input that has run out of words keeps its last, unless it has one of the `other` flag for this set.
static word_list words_of_set(const session *s, const sorted_words *sorted, const sorted_words *other,
                              int set) {
  word_list chosen = {allocate((size_t)sorted->words->count, sizeof(char *)), 0};
  for (int input = -1; input < s->input_count; input++) {
    int count = count_words(sorted, input),
        wanted = set < count || count_words(other, input) > set ? set : count - 1;
    for (int i = 0, seen = 0; i < sorted->words->count; i++)
      if (sorted->owners[i] == input && (input < 0 || seen++ == wanted))
        chosen.items[chosen.count++] = sorted->words->items[i];
  }
  return chosen;
}

// Moves one set to `out_inputs`, whether or not it is whole.
static bool gather_set(session *s, const sorted_words *files, const sorted_words *shapes, int set, int batch,
                       hd_tensor *out_inputs) {
  const options *all = s->opts;
  options own = *all;
  own.inputs = words_of_set(s, files, shapes, set);
  own.shapes = words_of_set(s, shapes, files, set);
  own.batch = batch;
  s->opts = &own;
  bool ok = inputs_gather(s, MISSING_IS_SHAPE_ALONE);
  s->opts = all;
  for (int i = 0; i < s->input_count; i++) {
    out_inputs[i] = s->inputs[i];
    s->inputs[i] = (hd_tensor){0};
  }
  free(own.inputs.items);
  free(own.shapes.items);
  return ok;
}

typedef struct input_sets {
  hd_tensor *tensors; // own their data
  int count;
} input_sets;

static bool gather_sets(session *s, input_sets *out_sets) {
  const count_list *batches = &s->opts->batches;
  sorted_words files = sort_words(s, &s->opts->inputs), shapes = sort_words(s, &s->opts->shapes);
  int named = 1, batch_count = batches->count ? batches->count : 1;
  for (int input = 0; input < s->input_count; input++) {
    if (count_words(&files, input) > named) named = count_words(&files, input);
    if (count_words(&shapes, input) > named) named = count_words(&shapes, input);
  }
  out_sets->count = named * batch_count;
  out_sets->tensors = allocate((size_t)out_sets->count * (size_t)s->input_count, sizeof(hd_tensor));
  bool ok = true;
  for (int i = 0; ok && i < out_sets->count; i++)
    ok = gather_set(s, &files, &shapes, i / batch_count, batches->items[i % batch_count],
                    out_sets->tensors + (ptrdiff_t)i * s->input_count);
  free(files.owners);
  free(shapes.owners);
  return ok;
}

// ---- The command ----

static bool print_report(const options *opts, const hd_export_report *report) {
  if (!opts->json) {
    print_name(stdout, opts->export_output);
    printf(": %d plan%s for %s; %.2f MB, of which %.2f are weights\n", report->variant_count,
           report->variant_count == 1 ? "" : "s", report->targets, (double)report->bytes / 1e6,
           (double)report->weight_bytes / 1e6);
    return true;
  }
  json_t *object = json_object();
  json_object_set_new(object, "output", json_name(opts->export_output));
  json_object_set_new(object, "targets", json_string(report->targets));
  json_object_set_new(object, "variants", json_integer(report->variant_count));
  json_object_set_new(object, "bytes", json_integer((json_int_t)report->bytes));
  json_object_set_new(object, "weight_bytes", json_integer((json_int_t)report->weight_bytes));
  json_object_set_new(object, "shared_bytes", json_integer((json_int_t)report->shared_bytes));
  return print_json(object);
}

static char *join_targets(const word_list *targets) {
  size_t size = 1;
  for (int i = 0; i < targets->count; i++) size += strlen(targets->items[i]) + 1;
  char *text = allocate(size, 1), *end = text;
  for (int i = 0; i < targets->count; i++) end += sprintf(end, "%s%s", i ? "," : "", targets->items[i]);
  return text;
}

bool export_command(const options *opts) {
  session s;
  input_sets sets = {0};
  hd_export_report *report = NULL;
  char *targets = join_targets(&opts->targets);
  bool ok = session_open(opts, &s) && gather_sets(&s, &sets);
  hd_export_options wanted = {.struct_size = sizeof wanted,
                              .output = opts->export_output,
                              .targets = opts->targets.count ? targets : NULL,
                              .form = opts->form,
                              .name = opts->name,
                              .set_count = sets.count,
                              .threads = opts->threads,
                              .with_sample = opts->sample};
  ok = ok && succeeded(hd_model_export(s.model, sets.tensors, s.input_count, &wanted, &report));
  progress_clear();
  if (ok) session_print_notes(&s);
  ok = ok && print_report(opts, report);
  for (int i = 0; i < sets.count * s.input_count; i++) free((void *)sets.tensors[i].data);
  free(sets.tensors);
  free(report);
  free(targets);
  session_close(&s);
  return ok;
}
