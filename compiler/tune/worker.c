#include "compiler/tune/worker.h"
#include "compiler/driver/tuned.h"

#include "compiler/driver/load_plan.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compiler/base/builtin.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/states.h"
#include "compiler/engine/engine.h"
#include "runtime/program.h"
#include "runtime/system.h"

enum { BUILDER_NICENESS = 10 };
// Lowering frees nothing, so the graph is made anew after this much work on it.
static const double work_limit_ms = 500;

// ---- Kernels that the tuner has compiled elsewhere ----

const char *hd_entry_key(const char *entry) {
  return strchr(entry, '_') + 1;
}

void hd_worker_take_code(hd_context *cx, hd_worker *w) {
  for (int64_t left = hd_take_int(&w->request); left > 0; left--) {
    const char *entry = hd_take_text(&w->request);
    hd_plan_module *module = HD_NEW(cx, hd_plan_module);
    module->size = (size_t)hd_take_int(&w->request);
    module->code = hd_take(&w->request, module->size);
    hd_map_put(cx, &w->code, hd_entry_key(entry), module);
  }
}

// Candidates would crowd the user's cache, so only the winners go there.
static void put_kernel(void *state, const char *key, const void *code, size_t size) {
  hd_worker *w = state;
  if (w->fills_cache) hd_kernel_store_in(&w->kernels).put(&w->kernels, key, code, size);
}

static bool get_kernel(void *state, const char *key, void **out_code, size_t *out_size) {
  hd_worker *w = state;
  const hd_plan_module *module = hd_map_get(&w->code, key);
  if (!module) return hd_kernel_store_in(&w->kernels).get(&w->kernels, key, out_code, out_size);
  put_kernel(state, key, module->code, module->size);
  *out_size = module->size;
  *out_code = malloc(module->size);
  return *out_code && memcpy(*out_code, module->code, module->size);
}

// ---- Setting up ----

static void put_sources(hd_message *m, hd_sources sources) {
  hd_put_int(m, sources.count);
  HD_EACH (source, sources) {
    hd_put_text(m, source->path);
    hd_put_text(m, source->text);
  }
}

static hd_sources take_sources(hd_message *m) {
  hd_sources sources = {0};
  for (int64_t left = hd_take_int(m); left > 0; left--) {
    const char *path = hd_take_text(m);
    HD_PUSH(m->cx, sources, (hd_source){path, hd_take_text(m)});
  }
  return sources;
}

void hd_put_setup(hd_message *m, const hd_model *model, const hd_tensor *inputs, const hd_given_input *given,
                  bool with_data) {
  hd_put_text(m, hd_build_digest);
  hd_put_int(m, model->cache != NULL);
  hd_put_text(m, model->cache_dir ? model->cache_dir : "");
  hd_put_text(m, model->file->absolute_path);
  hd_put_text(m, model->file->weights_path ? model->file->absolute_weights_path : "");
  HD_PUT(m, model->file->content);
  HD_PUT(m, model->kernels.compiler);
  hd_put_text(m, model->device->id);
  HD_PUT(m, model->settings.target);
  HD_PUT(m, model->settings.precision);
  HD_PUT(m, model->settings.engines->asked);
  HD_PUT(m, model->settings.engines->is_tried);
  put_sources(m, model->ops);
  put_sources(m, model->schedules);
  for (int i = 0; i < model->file->inputs.count; i++) {
    size_t size = hd_dense_bytes(inputs[i].type, &inputs[i].shape);
    bool has_data = inputs[i].data && (with_data || given[i].is_pinned);
    HD_PUT(m, inputs[i].type);
    HD_PUT(m, inputs[i].shape);
    hd_put_int(m, has_data);
    if (has_data) hd_put(m, inputs[i].data, size);
  }
}

static void take_inputs(hd_context *cx, hd_worker *w) {
  w->inputs = HD_ARRAY(cx, hd_tensor, w->file->inputs.count);
  for (hd_tensor *input = w->inputs; input < w->inputs + w->file->inputs.count; input++) {
    HD_TAKE(&w->request, input->type);
    HD_TAKE(&w->request, input->shape);
    input->size = hd_dense_bytes(input->type, &input->shape);
    if (hd_take_int(&w->request))
      input->data = hd_copy(cx, hd_take(&w->request, input->size), input->size, 1);
  }
}

void hd_put_sizes(hd_message *m, const hd_model *model, hd_ranges ranges, hd_samples samples) {
  hd_put_int(m, model->states.count);
  HD_EACH (state, model->states) HD_PUT(m, *state);
  for (int at = 0; at < ranges.count; at++) HD_PUT(m, ranges.axes[at]);
  hd_put_int(m, samples.count);
  HD_EACH (sample, samples)
    for (int i = 0; i < model->file->inputs.count; i++) HD_PUT(m, (*sample)[i].shape);
}

static void take_sizes(hd_context *cx, hd_worker *w) {
  hd_message *m = &w->request;
  int count = w->file->inputs.count;
  for (int64_t left = hd_take_int(m); left > 0; left--) {
    hd_plan_state state = {0};
    HD_TAKE(m, state);
    HD_PUSH(cx, w->states, state);
  }
  w->ranges = hd_exact_ranges(cx, w->inputs, count);
  for (int at = 0; at < w->ranges.count; at++) HD_TAKE(m, w->ranges.axes[at]);
  for (int64_t left = hd_take_int(m); left > 0; left--) {
    hd_tensor *sample = HD_COPY(cx, hd_tensor, w->inputs, count);
    for (int i = 0; i < count; i++) HD_TAKE(m, sample[i].shape);
    HD_PUSH(cx, w->samples, sample);
  }
  w->settings = hd_settings_for_ranges(w->settings, w->ranges);
}

static hd_device *device_of(hd_context *cx, void *worker) {
  return hd_worker_device(cx, worker);
}

static void set_up(hd_context *cx, hd_worker *w) {
  hd_message *m = &w->request;
  if (strcmp(hd_take_text(m), hd_build_digest) != 0)
    hd_raise(cx, HD_UNSUPPORTED, "the worker is another build of Heddle than the program that started it");
  bool has_cache = hd_take_int(m);
  const char *cache_dir = hd_take_text(m);
  if (has_cache) hd_check(cx, hd_cache_open(*cache_dir ? cache_dir : NULL, &w->kernels.cache));
  const char *path = hd_take_text(m), *weights_path = hd_take_text(m);
  w->file = hd_model_file_open(cx, path, *weights_path ? weights_path : NULL, w->kernels.cache);
  hd_digest content = {0};
  HD_TAKE(m, content);
  HD_TAKE(m, w->kernels.compiler);
  if (!hd_digest_equal(content, w->file->content))
    hd_raise(cx, HD_IO, "%s has changed since the model was loaded", w->file->path);
  w->wanted.text = hd_take_text(m);
  w->store = (hd_kernel_store){get_kernel, put_kernel, w};
  w->settings = (hd_compile_settings){.store = &w->store, .keeps_programs_apart = true};
  HD_TAKE(m, w->settings.target);
  HD_TAKE(m, w->settings.precision);
  w->settings.engines =
      HD_COPY(cx, hd_engines, (&(hd_engines){.device = device_of, .state = w, .owner = cx}), 1);
  HD_TAKE(m, w->settings.engines->asked);
  HD_TAKE(m, w->settings.engines->is_tried);
  w->wanted.threads = w->settings.target.api == HD_CPU ? w->settings.target.units : 0;
  w->ops = take_sources(m);
  hd_sources schedules = take_sources(m);
  w->settings.schedules = schedules.items;
  w->settings.schedule_count = schedules.count;
  take_inputs(cx, w);
  take_sizes(cx, w);
  hd_model_file_parse(cx, w->file);
  bool is_runner = hd_take_int(m);
  for (int at = 0; is_runner && at < w->samples.count; at++)
    w->samples.items[at] = hd_fill_sample(cx, w->samples.items[at], w->inputs, w->file->inputs.count);
  if (is_runner || w->settings.target.api == HD_OPENCL) hd_worker_device(cx, w);
  // Beside a CUDA device, builders work while the runner times, and must not keep it from queueing launches.
  if (!is_runner && w->settings.target.api == HD_CUDA) setpriority(PRIO_PROCESS, 0, BUILDER_NICENESS);
}

// ---- For jobs ----

hd_device *hd_worker_device(hd_context *cx, hd_worker *w) {
  if (!w->device) hd_check(cx, hd_device_open(&w->wanted, &w->device));
  return w->device;
}

void hd_worker_mark_run(void) {
  hd_message_send(&(hd_message){0}, STDIN_FILENO);
}

hd_choices *hd_plain_choices(hd_context *cx, const hd_worker *w) {
  hd_record *apart = HD_NEW(cx, hd_record);
  HD_PUSH(cx, apart->settings, (hd_setting){HD_CHAIN_RULE, HD_NO_CHAIN});
  hd_choices *choices = HD_ARRAY(cx, hd_choices, w->places.count);
  for (int i = 0; i < w->places.count; i++)
    if (w->places.items[i].link_count) choices[i].record = apart;
  return choices;
}

const hd_record *hd_take_record(hd_context *cx, hd_worker *w) {
  hd_record *record = HD_NEW(cx, hd_record);
  record->settings = hd_take_settings(&w->request);
  return record;
}

hd_network *hd_worker_arrange(hd_context *cx, hd_worker *w, hd_choices *choices) {
  return hd_arrange_network(cx, w->graph, hd_schedules_with(cx, w->schedules, w->places, choices));
}

hd_nodes hd_nodes_chosen_by(hd_context *cx, hd_network *network, const hd_choices *choices) {
  HD_EACH (last, network->graph->nodes) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, *last);
    if (nodes.count && hd_kernel_choices(network, nodes) == choices) return nodes;
  }
  hd_raise(cx, HD_INVALID, "other rules leave no such kernel");
}

static void destroy_program(void *program) {
  hd_program_destroy(program);
}

hd_program *hd_worker_load(hd_context *cx, hd_worker *w, const hd_plan_parts *parts, hd_context *owner) {
  hd_device *device = hd_worker_device(cx, w);
  hd_compiled compiled = hd_assemble_plan(cx, parts, &w->settings);
  hd_program *program;
  hd_check(cx, hd_load_plan(cx, device, NULL, &compiled, &program));
  hd_defer(owner, destroy_program, program);
  return program;
}

// ---- Serving ----

static void make_graph(hd_context *cx, hd_worker *w) {
  hd_given_input *given = hd_give_ranged_inputs(cx, w->file, w->inputs, w->ranges);
  const hd_library *library = hd_library_create(cx, w->ops.items, w->ops.count);
  hd_graph *graph = hd_source_model_specialise(cx, hd_model_file_parse(cx, w->file), library, given);
  hd_add_states(cx, graph, w->states);
  w->schedules = hd_prepare_graph(cx, graph, &w->settings);
  hd_find_misfits(cx, graph, w->schedules);
  w->places = hd_find_places(cx, graph, w->schedules);
  w->graph = graph;
}

static void do_job(hd_context *cx, void *state) {
  static void (*const jobs[])(hd_context *, hd_worker *) = {[HD_JOB_SETUP] = set_up,
                                                            [HD_JOB_LOWER] = hd_job_lower,
                                                            [HD_JOB_COMPILE] = hd_job_compile,
                                                            [HD_JOB_CHECK] = hd_job_check,
                                                            [HD_JOB_TIME] = hd_job_time};
  hd_worker *w = state;
  w->request.cx = w->reply.cx = cx;
  int64_t kind = hd_take_int(&w->request);
  HD_ASSERT(cx, kind >= 0 && kind < HD_COUNT(jobs) && (kind == HD_JOB_SETUP || w->file));
  if (kind != HD_JOB_SETUP && !w->graph) make_graph(cx, w);
  w->code = (hd_map){.by_text = true};
  w->fills_cache = false;
  double start_ms = hd_now_ms();
  jobs[kind](cx, w);
  // A check or a timing leaves tensors and programs behind.
  w->work_ms += kind >= HD_JOB_CHECK ? work_limit_ms : hd_now_ms() - start_ms;
}

static void forget_graph(hd_worker *w) {
  hd_context_destroy(w->work);
  w->work = NULL;
  w->graph = NULL;
  w->work_ms = 0;
}

static void answer(hd_context *cx, hd_worker *w) {
  int64_t kind = hd_take_int(&w->request);
  w->request.taken = 0;
  if (kind != HD_JOB_COMPILE && w->work_ms >= work_limit_ms) forget_graph(w);
  if (!w->work && !(w->work = hd_context_create())) hd_check(cx, hd_out_of_memory());
  w->refused_place = -1;
  hd_message_clear(&w->reply);
  hd_put_int(&w->reply, HD_OK);
  hd_status status = hd_protect(kind == HD_JOB_SETUP ? cx : w->work, do_job, w);
  w->request.cx = w->reply.cx = cx;
  if (!status) return;
  w->work_ms += kind == HD_JOB_LOWER ? work_limit_ms / 64 : work_limit_ms;
  hd_message_clear(&w->reply);
  hd_put_int(&w->reply, hd_status_code(status));
  hd_put_text(&w->reply, hd_status_message(status));
  hd_put_int(&w->reply, w->refused_place);
  hd_status_free(status);
}

static void release(void *state) {
  hd_worker *w = state;
  forget_graph(w);
  for (int i = 0; i < HD_COUNT(w->plans); i++) hd_context_destroy(w->plans[i].cx);
  hd_device_close(w->device);
  hd_cache_close(w->kernels.cache);
  hd_message_free(&w->request);
  hd_message_free(&w->reply);
}

static void serve(hd_context *cx, void *unused) {
  (void)unused;
  hd_worker *w = HD_NEW(cx, hd_worker);
  w->cx = w->request.cx = w->reply.cx = cx;
  hd_defer(cx, release, w);
  while (hd_message_receive(&w->request, STDIN_FILENO)) {
    answer(cx, w);
    if (!hd_message_send(&w->reply, STDIN_FILENO)) return;
  }
}

hd_status hd_tune_serve(void) {
  struct stat input;
  if (fstat(STDIN_FILENO, &input) || !S_ISSOCK(input.st_mode))
    return hd_status_make(HD_INVALID, "a tuning worker is started by the tuner, and not by hand");
  // A hung candidate must not outlive the tuner, and a crashed one is not worth a core file.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  hd_context *cx = hd_context_create();
  if (!cx) return hd_out_of_memory();
  hd_status status = hd_protect_deeply(cx, serve, NULL);
  hd_context_destroy(cx);
  return status;
}
