#include "compiler/driver/watch.h"

#include "compiler/graph/counts.h"
#include "runtime/program.h"

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  hd_watcher *watcher;
  void *state;
  hd_program *program;
  bool fixes_counts;
} watching;

hd_buffer *hd_output_buffers(hd_context *cx, const hd_program *program) {
  hd_buffer *outputs = HD_ARRAY(cx, hd_buffer, hd_program_output_count(program));
  for (int i = 0; hd_program_output(program, i); i++) {
    size_t size = hd_program_output(program, i)->size;
    outputs[i] = (hd_buffer){hd_alloc(cx, size + 1, 1), size};
  }
  return outputs;
}

static void run(hd_context *cx, void *argument) {
  const watching *w = argument;
  hd_check(cx, hd_program_run(w->program, w->inputs, hd_model_input_count(w->model),
                              hd_output_buffers(cx, w->program), hd_program_output_count(w->program)));
}

static void watch_whole(hd_context *cx, void *argument) {
  const watching *w = argument;
  hd_given_input *given = hd_give_inputs(cx, w->inputs, hd_model_input_count(w->model));
  hd_graph *graph = hd_model_specialise(cx, w->model, given);
  if (w->fixes_counts && hd_graph_has_counts(graph)) {
    run(cx, argument);
    hd_fix_counts(cx, hd_program_sizes(w->program));
    graph = hd_model_specialise(cx, w->model, given);
  }
  w->watcher(cx, w->state, graph, w->inputs);
}

// What is only handed on to a later segment is left out.
static void watch_segment(hd_context *cx, void *argument, hd_graph *graph, const hd_given_input *given) {
  const watching *w = argument;
  hd_tensor *inputs = HD_ARRAY(cx, hd_tensor, graph->inputs.count);
  int kept = 0;
  for (int i = 0; i < graph->inputs.count; i++) {
    if (graph->inputs.items[i].value->is_unseen) continue;
    size_t size = hd_dense_bytes(given[i].type, &given[i].shape);
    inputs[kept] = (hd_tensor){given[i].type, given[i].shape, given[i].data, size};
    graph->inputs.items[kept++] = graph->inputs.items[i];
  }
  graph->inputs.count = kept;
  w->watcher(cx, w->state, graph, inputs);
}

hd_status hd_model_watch(hd_model *model, const hd_tensor *inputs, bool fixes_counts, hd_watcher *watcher,
                         void *state) {
  watching w = {model, inputs, watcher, state, NULL, fixes_counts};
  HD_TRY(hd_model_compile_exactly(model, inputs, hd_model_input_count(model), &w.program));
  if (hd_program_plan(w.program) || !hd_program_is_dynamic(w.program))
    return hd_model_work(model, watch_whole, &w);
  return hd_watch_segments(model, w.program, inputs, watcher, state);
}

hd_status hd_watch_segments(hd_model *model, hd_program *program, const hd_tensor *inputs,
                            hd_watcher *watcher, void *state) {
  watching w = {model, inputs, watcher, state, .program = program};
  model->watch_segment = watch_segment;
  model->watch_state = &w;
  model->watch_count++;
  hd_status status = hd_model_work(model, run, &w);
  model->watch_segment = NULL;
  return status;
}

bool hd_program_is_dynamic(const hd_program *program) {
  return hd_program_output_count(program) && hd_program_output(program, 0)->is_dynamic;
}
