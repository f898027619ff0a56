// hd_model_show.
#include "compiler/driver/dump.h"
#include "compiler/driver/dynamic.h"
#include "compiler/driver/kernels.h"
#include "compiler/driver/notes.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/targets.h"
#include "compiler/engine/engine.h"
#include "compiler/import/host.h"
#include "compiler/import/net/net.h"

#include <string.h>

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  hd_show_options options;
  char *text;
} show_request;

static const char *print_graph(hd_context *cx, const hd_graph *graph, const char *layer) {
  return hd_format(cx, "%s%s", hd_net_print(cx, graph, layer), layer ? "" : hd_handover_print(cx, graph));
}

static const char *describe(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                            const hd_show_options *options) {
  if (options->view == HD_SHOW_GRAPH) return print_graph(cx, graph, options->layer);
  if (options->view == HD_SHOW_SCHEDULE) return hd_describe_rules(cx, graph, settings);
  if (options->view == HD_SHOW_PASSES)
    return options->after ? hd_dump_after(cx, graph, settings, options->after, options->layer)
                          : hd_list_passes(cx, graph, settings);
  return hd_describe_graph(cx, graph, settings,
                           options->view == HD_SHOW_LOOPS ? HD_VIEW_LOOPS : HD_VIEW_SOURCE, options->layer);
}

static void show(hd_context *cx, void *argument) {
  show_request *request = argument;
  hd_model *model = request->model;
  const hd_show_options *options = &request->options;
  hd_compile_settings settings = model->settings;
  settings.notes = &(hd_text){.cx = cx};
  if (options->target)
    hd_check(cx, hd_target_parse(options->target, &model->device->target, &settings.target));
  // There is no trying a call on a device that is absent.
  if (settings.engines && memcmp(&settings.target, &model->device->target, sizeof settings.target) != 0)
    settings.engines = HD_COPY(cx, hd_engines, &(hd_engines){.asked = settings.engines->asked}, 1);
  hd_graph *graph =
      hd_model_specialise(cx, model, hd_give_declared_inputs(cx, model, &settings.target, request->inputs));
  if (graph->handover && graph->handover->rest.size && options->view != HD_SHOW_GRAPH)
    hd_text_line(settings.notes, "this is the model's first segment alone: %s", graph->dynamic_cause);
  request->text = strdup(describe(cx, graph, &settings, options));
  if (!request->text) hd_check(cx, hd_out_of_memory());
  hd_model_set_notes(model, hd_text_string(settings.notes));
}

hd_status hd_model_show(hd_model *model, const hd_tensor *inputs, int input_count,
                        const hd_show_options *options, char **out_text) {
  if (!out_text) return hd_status_make(HD_INVALID, "the place for the text is NULL");
  *out_text = NULL;
  show_request request = {.model = model, .inputs = inputs};
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  HD_TRY(hd_read_options(options, &request.options, sizeof request.options));
  if ((unsigned)request.options.view > HD_SHOW_PASSES)
    return hd_status_make(HD_INVALID, "there is no view number %d", request.options.view);
  hd_status status = hd_model_work(model, show, &request);
  *out_text = request.text;
  return status;
}
