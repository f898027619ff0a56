// Sessions of a model.
#include "compiler/driver/model.h"

#include "runtime/session.h"

static hd_status find_program(void *model, const hd_tensor *inputs, int count, hd_program **out_program) {
  return hd_model_compile(model, inputs, count, out_program);
}

hd_status hd_model_session(hd_model *model, hd_session **out_session) {
  if (out_session) *out_session = NULL;
  if (!model || !out_session)
    return hd_status_make(HD_INVALID, "the model, or the place for its session, is NULL");
  if (model->compile_on_team)
    return hd_status_make(HD_UNSUPPORTED, "a session is on one device, and the model has several");
  const hd_model_file *file = model->file;
  hd_session_source source = {.name = file->path,
                              .device = model->device,
                              .input_count = file->inputs.count,
                              .output_count = file->outputs.count,
                              .state_count = model->states.count,
                              .inputs = file->inputs.items,
                              .outputs = file->outputs.items,
                              .states = model->states.items,
                              .find_program = find_program,
                              .model = model};
  return hd_session_create(&source, out_session);
}
