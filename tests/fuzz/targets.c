#include "tests/fuzz/targets.h"

#include "compiler/driver/targets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const fuzz_target fuzz_targets[] = {
    {"op", fuzz_op},
    {"schedule", fuzz_schedule},
    {"opencv", fuzz_opencv},
    {"onnx", fuzz_onnx},
    {"prototxt", fuzz_prototxt},
    {"caffemodel", fuzz_caffemodel},
    {"keras", fuzz_keras},
    {"net", fuzz_net},
    {"text_weights", fuzz_text_weights},
    {"safetensors", fuzz_safetensors},
    {"bundle", fuzz_bundle},
    {"npy", fuzz_npy},
    {"idx", fuzz_idx},
    {0},
};

static _Noreturn void stop(const char *message) {
  fprintf(stderr, "%s\n", message);
  abort();
}

static void parse_library(hd_context *cx, void *out_library) {
  *(const hd_library **)out_library = hd_library_create(cx, NULL, 0);
}

const hd_library *fuzz_library(void) {
  static hd_context *volatile owner; // volatile, so that the leak checker finds it
  static const hd_library *library;
  if (!owner) {
    owner = hd_context_create();
    if (hd_protect(owner, parse_library, &library)) stop("the built-in ops do not parse");
  }
  return library;
}

bool fuzz_goes_deep(fuzz_input input) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return input.size % 8 == 0;
#else
  (void)input;
  return true;
#endif
}

void fuzz_lower(hd_context *cx, hd_graph *graph, const hd_source *schedule, fuzz_input input) {
  static const char *const names[] = {"cpu", "cuda:sm_90", "opencl"};
  hd_compile_settings settings = {.schedules = schedule, .schedule_count = schedule != NULL};
  hd_check(cx, hd_target_parse(names[input.size % HD_COUNT(names)], &(hd_target){.api = (hd_api)-1},
                               &settings.target));
  hd_describe_graph(cx, graph, &settings, settings.target.api == HD_CPU ? HD_VIEW_LOOPS : HD_VIEW_SOURCE,
                    NULL);
}

typedef struct {
  const fuzz_target *target;
  fuzz_input input;
} trial;

static void run_trial(hd_context *cx, void *argument) {
  const trial *t = argument;
  char *terminated = HD_ARRAY(cx, char, t->input.size + 1);
  if (t->input.size) memcpy(terminated, t->input.bytes, t->input.size);
  t->target->run(cx, (fuzz_input){terminated, t->input.size});
}

hd_status fuzz_run(const fuzz_target *target, const void *bytes, size_t size) {
  hd_context *cx = hd_context_create();
  hd_status status = hd_protect(cx, run_trial, &(trial){target, {bytes, size}});
  hd_context_destroy(cx);
  return status;
}

static const fuzz_target *chosen_target(void) {
  const char *name = getenv("HEDDLE_FUZZ_TARGET");
  for (const fuzz_target *target = fuzz_targets; name && target->name; target++)
    if (strcmp(target->name, name) == 0) return target;
  stop("HEDDLE_FUZZ_TARGET must name a folder of tests/fuzz/inputs");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  static const fuzz_target *target;
  if (!target) {
    target = chosen_target();
    setenv("HEDDLE_CHECK_PASSES", "1", false);
  }
  hd_status status = fuzz_run(target, bytes, size);
  if (hd_status_code(status) == HD_INTERNAL) stop(hd_status_message(status));
  hd_status_free(status);
  return 0;
}
