// Running the compiler for a model.
#include "compiler/driver/model.h"
#include "compiler/ir/sizes.h"

#include "compiler/driver/bundle_model.h"
#include "compiler/driver/group_limit.h"
#include "compiler/driver/states.h"

hd_graph *hd_model_specialise(hd_context *cx, hd_model *model, hd_given_input *given) {
  hd_model_need_graph(cx, model);
  hd_sizes_of(cx)->first_guess = model->loop_room;
  hd_sizes_of(cx)->counts_inputs = hd_counts_inputs(&model->pinning);
  const hd_library *library = hd_library_create(cx, model->ops.items, model->ops.count);
  const hd_source_model *parsed = hd_model_file_parse(cx, model->file);
  hd_subject_push(cx, model->file->path);
  hd_graph *graph = hd_source_model_specialise(cx, parsed, library, given);
  hd_add_states(cx, graph, model->states);
  hd_subject_pop(cx);
  return graph;
}

typedef struct {
  void (*body)(hd_context *, void *);
  void *argument;
} errand;

// The context holds objects of LLVM's, so destroying it is a part of the work.
static void work_and_clean_up(hd_context *outer, void *argument) {
  const errand *e = argument;
  hd_with_scratch(outer, e->body, e->argument);
}

static hd_status work_once(hd_model *model, void (*body)(hd_context *, void *), void *argument) {
  hd_context *cx = hd_context_create();
  hd_status status =
      cx ? hd_protect_stoppably(model->stopper, cx, work_and_clean_up, &(errand){body, argument})
         : hd_out_of_memory();
  hd_context_destroy(cx);
  return status;
}

hd_status hd_model_work(hd_model *model, void (*body)(hd_context *, void *), void *argument) {
  HD_TRY(hd_use_begin(&model->use));
  hd_status status = work_once(model, body, argument);
  while (hd_status_code(status) == HD_UNSUPPORTED && hd_learn_group_limit(model)) {
    hd_status_free(status);
    status = work_once(model, body, argument);
  }
  if (!model->dynamic_programs) hd_model_file_forget(model->file);
  if (hd_status_code(status) == HD_UNAVAILABLE) hd_model_forget_compiler(model);
  hd_cache_trim(model->cache);
  hd_use_end(&model->use);
  return status;
}
