#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

static hd_show_view find_view(const char *word) {
  if (strcmp(word, "graph") == 0) return HD_SHOW_GRAPH;
  return strcmp(word, "loops") == 0 ? HD_SHOW_LOOPS : HD_SHOW_SOURCE;
}

bool show_command(const options *opts) {
  hd_show_options view = {.struct_size = sizeof view,
                          .view = find_view(opts->action),
                          .layer = opts->layer,
                          .target = opts->target};
  session s;
  char *text = NULL;
  bool ok = session_open(opts, &s) && inputs_gather(&s, MISSING_IS_SHAPE_ALONE) &&
            succeeded(hd_model_show(s.model, s.inputs, s.input_count, &view, &text));
  progress_clear();
  if (ok) session_print_notes(&s);
  if (ok) print_lines(stdout, text);
  free(text);
  session_close(&s);
  return ok;
}
