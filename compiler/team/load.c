// hd_model_load: a model on the first device that is named, with a team of all of them.
#include "compiler/team/batch.h"

typedef struct {
  const char *path;
  hd_model_options options;
  hd_model *model;
} load_request;

static void load(hd_context *cx, void *argument) {
  load_request *request = argument;
  hd_team *team = hd_team_create(cx, request->path, &request->options);
  if (request->options.state) hd_check(cx, hd_team_check_alone(team, "keeping state"));
  request->options.device = team->members[0].text;
  hd_model *model = request->model = hd_model_open(cx, request->path, &request->options);
  model->team = team;
  if (team->count > 1) model->compile_on_team = hd_team_compile;
  hd_team_open(cx, team, model);
}

hd_status hd_model_load(const char *path, const hd_model_options *options, hd_model **out_model) {
  if (out_model) *out_model = NULL;
  if (!path || !out_model)
    return hd_status_make(HD_INVALID, "the model's path, or the place for the model, is NULL");
  load_request request = {.path = path};
  HD_TRY(hd_read_options(options, &request.options, sizeof request.options));
  hd_context *cx = hd_context_create();
  if (!cx) return hd_out_of_memory();
  hd_stopper stopper = {request.options.should_stop, request.options.stop_state};
  hd_status status = hd_protect_stoppably(stopper, cx, load, &request);
  if (status)
    hd_context_destroy(cx);
  else
    *out_model = request.model;
  return status;
}
