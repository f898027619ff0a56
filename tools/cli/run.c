#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/many.h"
#include "cli/outputs.h"
#include "cli/print.h"
#include "cli/state.h"
#include "cli/summary.h"

static bool run(session *s, io_labels *labels) {
  const options *opts = s->opts;
  io_error error;
  if (opts->labels && !io_labels_read(opts->labels, labels, &error))
    return FAIL("%s: %s", opts->labels, error.message);
  if (!state_open(s)) return false;
  if (many_are_given(s)) return many_run(s, labels) && state_save(s);
  if (!outputs_check(s) || !inputs_gather(s, MISSING_IS_ERROR)) return false;
  if (s->state) session_name_device(s);
  if (!(s->state ? state_step(s) : session_compile(s) && session_run(s)) || !summary_check(s, labels))
    return false;
  if (summary_is_wanted(opts)) summary_print(s, labels);
  return outputs_write(s) && state_save(s);
}

bool run_command(const options *opts) {
  session s;
  io_labels labels = {0};
  bool ok = session_open(opts, &s) && run(&s, &labels);
  io_labels_free(&labels);
  session_close(&s);
  return ok;
}
