// Only cuDNN knows what it supports on a device. So a call is tried in a plan of its own, and one that fails
// costs a layer its engine, and not the model its run.
#include "compiler/engine/engine.h"

#include <string.h>

#include "runtime/cudnn_api.h"
#include "runtime/program.h"
#include "runtime/system.h"

static hd_status load_alone(hd_device *device, const hd_cudnn_call *call, const char *text) {
  hd_plan_argument arguments[HD_CALL_ARGUMENT_COUNT];
  hd_plan_launch launch = {.label = "the layer",
                           .entry = "call",
                           .threads = 1,
                           .tasks = 1,
                           .argument_count = (uint32_t)hd_cudnn_argument_count(call),
                           .arguments = arguments};
  hd_plan plan = {.target = device->target,
                  .module_count = 1,
                  .launch_count = 1,
                  .modules = &(hd_plan_module){text, strlen(text) + 1},
                  .launches = &launch};
  for (uint32_t at = 0; at < launch.argument_count; at++) {
    arguments[at] = (hd_plan_argument){HD_REGION_ARENA, 0, plan.arena_bytes};
    plan.arena_bytes += hd_round_up(hd_cudnn_argument_bytes(call, (int)at), HD_PLAN_ALIGNMENT);
  }
  hd_plan_image image;
  hd_program *program;
  HD_TRY(hd_plan_image_create(&plan, &image));
  HD_TRY(hd_program_load(device, &image, NULL, &program));
  hd_program_destroy(program);
  return NULL;
}

typedef struct {
  hd_engines *engines;
  const char *text, *verdict;
} finding;

static void remember(hd_context *owner, void *state) {
  finding *f = state;
  f->engines->verdicts.by_text = true;
  hd_map_put(owner, &f->engines->verdicts, hd_format(owner, "%s", f->text),
             hd_format(owner, "%s", f->verdict));
}

const char *hd_probe_call(hd_context *cx, hd_engines *engines, const hd_cudnn_call *call) {
  if (!engines->device) return NULL;
  hd_cudnn_text printed = hd_cudnn_call_print(call);
  if (!hd_map_get(&engines->verdicts, printed.text)) {
    hd_status status = hd_cudnn_start();
    engines->setbacks.lacked_cudnn |= status != NULL;
    if (!status) status = load_alone(engines->device(cx, engines->state), call, printed.text);
    if (hd_status_code(status) == HD_OUT_OF_MEMORY) {
      engines->setbacks.lacked_memory = true;
      status = hd_status_prefix(status, "the device had too little memory to try the call");
    }
    hd_status kept =
        hd_protect(engines->owner, remember, &(finding){engines, printed.text, hd_status_message(status)});
    hd_status_free(status);
    hd_check(cx, kept);
  }
  const char *verdict = hd_map_get(&engines->verdicts, printed.text);
  return *verdict ? verdict : NULL;
}

bool hd_setbacks_may_have_passed(hd_setbacks setbacks) {
  if (setbacks.lacked_memory || !setbacks.lacked_cudnn) return setbacks.lacked_memory;
  hd_status status = hd_cudnn_start();
  bool is_present = !status;
  hd_status_free(status);
  return is_present;
}
