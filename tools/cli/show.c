#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"
#include "heddle/net.h"
#include "io/file.h"

#include <stdlib.h>
#include <string.h>

static hd_show_view find_view(const char *word) {
  if (strcmp(word, "graph") == 0) return HD_SHOW_GRAPH;
  if (strcmp(word, "schedule") == 0) return HD_SHOW_SCHEDULE;
  if (strcmp(word, "passes") == 0) return HD_SHOW_PASSES;
  return strcmp(word, "loops") == 0 ? HD_SHOW_LOOPS : HD_SHOW_SOURCE;
}

// The text names the weights' file without its folder, and so belongs beside it.
static bool save_graph(const session *s, const char *path, char **out_text) {
  const char *slash = strrchr(path, '/');
  io_bytes weights = {0};
  bool ok = succeeded(hd_model_to_net(s->model, s->inputs, s->input_count, slash ? slash + 1 : path, out_text,
                                      &weights.data, &weights.size)) &&
            session_write(s, path, true, weights);
  free(weights.data);
  return ok;
}

bool show_command(const options *opts) {
  hd_show_options view = {.struct_size = sizeof view,
                          .view = find_view(opts->action),
                          .layer = opts->layer,
                          .target = opts->target,
                          .after = opts->after};
  session s;
  char *text = NULL;
  bool ok = session_open(opts, &s) && inputs_gather(&s, MISSING_IS_SHAPE_ALONE) &&
            (opts->save_weights ? save_graph(&s, opts->save_weights, &text)
                                : succeeded(hd_model_show(s.model, s.inputs, s.input_count, &view, &text)));
  progress_clear();
  if (ok) session_print_notes(&s);
  if (ok) print_lines(stdout, text);
  free(text);
  session_close(&s);
  return ok;
}
