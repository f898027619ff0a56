#include "compiler/driver/successor.h"

#include "compiler/driver/dynamic.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/graph/room.h"
#include "compiler/ir/sizes.h"
#include "runtime/program.h"

#include <string.h>

bool hd_has_guessed_room(const hd_plan *plan) {
  for (uint32_t at = 0; plan && at < plan->fault_count; at++)
    if (strstr(plan->fault_messages[at], HD_ASSUMES_ROOM)) return true;
  return false;
}

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  int level;
  bool is_ranged;
  hd_compiled compiled;
  hd_program *program;
} request;

static void compile(hd_context *cx, void *argument) {
  request *r = argument;
  hd_model *model = r->model;
  hd_program *plan = r->is_ranged ? hd_enlarge_ranged_plan(cx, model, r->inputs, r->level) : NULL;
  if (plan) {
    hd_check(cx, hd_program_view(plan, r->inputs, &r->program));
    return;
  }
  int count = model->file->inputs.count;
  hd_given_input *given = hd_give_inputs(cx, r->inputs, count);
  hd_digest recipe = model->recipe;
  HD_DIGEST_ADD(&recipe, r->level);
  hd_sizes_of(cx)->room_level = r->level;
  r->program = hd_model_load_cached(cx, model, recipe, given, count);
  hd_graph *graph = r->program ? NULL : hd_model_specialise(cx, model, given);
  if (graph && graph->handover) {
    r->program = hd_dynamic_program_create(cx, model, graph, given, NULL);
  } else if (graph) {
    r->compiled = hd_compile_graph(cx, graph, &model->settings);
    r->program = hd_model_load_new(cx, model, recipe, given, count, &r->compiled);
  }
  hd_pin_inputs(cx, r->program, given);
  if (r->level != HD_NO_ROOM) hd_allow_successor(model, r->program, r->level);
}

static hd_status make_successor(const hd_replanner *replanner, const hd_tensor *inputs, bool needs_room,
                                hd_program **out_program) {
  request r = {replanner->state, inputs, .level = needs_room ? replanner->level + 1 : HD_NO_ROOM,
               .is_ranged = needs_room && replanner->is_for_view};
  hd_status status = hd_model_work(r.model, compile, &r);
  hd_plan_image_destroy(&r.compiled.image);
  if (status) {
    hd_program_destroy(r.program);
    return status;
  }
  *out_program = r.program;
  return NULL;
}

void hd_allow_successor(hd_model *model, hd_program *program, int room_level) {
  hd_program_set_replanner(program, (hd_replanner){make_successor, model, .level = room_level});
}

hd_status hd_compile_without_room(hd_model *model, const hd_tensor *inputs, hd_program **out_program) {
  return make_successor(&(hd_replanner){.state = model}, inputs, false, out_program);
}
