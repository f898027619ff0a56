#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/print.h"
#include "cli/summary.h"

#include <inttypes.h>

enum { IMAGENET_CLASSES = 1000 };

static bool has_classes(const session *s, int64_t count) {
  for (int i = 0; i < s->output_count; i++)
    if (count_classes(&s->outputs[i]) == count) return true;
  return false;
}

static bool check_labels(const session *s, const io_labels *labels) {
  if (!labels->count || has_classes(s, labels->count)) return true;
  for (int i = 0; i < s->output_count; i++)
    if (count_classes(&s->outputs[i]))
      return FAIL("%s has %" PRId64 " labels, but output \"%s\" has %" PRId64 " classes", s->opts->labels,
                  labels->count, hd_model_output(s->model, i)->name, count_classes(&s->outputs[i]));
  return FAIL("--labels does not apply: no output of %s is a list of scores", s->opts->model);
}

static bool run(session *s, io_labels *labels) {
  const options *opts = s->opts;
  io_error error;
  if (opts->labels && !io_labels_read(opts->labels, labels, &error))
    return FAIL("%s: %s", opts->labels, error.message);
  if (!outputs_check(s) || !inputs_gather(s, MISSING_IS_ERROR) || !session_compile(s) || !session_run(s) ||
      !check_labels(s, labels))
    return false;
  if (s->has_picture && !opts->picture_flag && has_classes(s, IMAGENET_CLASSES))
    note("if this model was trained on ImageNet, --imagenet prepares pictures the usual way");
  if (!opts->outputs.count || opts->labels || opts->top) summary_print(s, labels);
  return outputs_write(s);
}

bool run_command(const options *opts) {
  session s;
  io_labels labels = {0};
  bool ok = session_open(opts, &s) && run(&s, &labels);
  io_labels_free(&labels);
  session_close(&s);
  return ok;
}
