// Timing kernels where they stand. The whole network runs, so each finds the caches as its neighbours left
// them, and one plan can try a candidate at every place at once.
#include <string.h>

#include "compiler/driver/modules.h"
#include "compiler/ir/interpret.h"
#include "compiler/measure/live.h"
#include "compiler/measure/values.h"
#include "compiler/tune/worker.h"
#include "runtime/system.h"

// Rounding adds up over a network's layers, and may tip a few of its integer results.
enum { NETWORK_SLACK = 8, TIPPED_ONE_IN = 100 };

static void lower_places(hd_context *cx, hd_worker *w, hd_choices *choices, hd_loaded_plan *plan,
                         hd_plan_parts *parts) {
  hd_network *network = hd_worker_arrange(cx, w, choices);
  HD_VECTOR(int) place_of = {0};
  HD_EACH (last, w->graph->nodes) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, *last);
    if (!nodes.count) continue;
    const hd_choices *own = hd_kernel_choices(network, nodes);
    int place = w->refused_place = own ? (int)(own - choices) : -1;
    hd_launches launches = hd_lower_nodes(cx, network, nodes);
    HD_EACH (launch, launches) {
      HD_PUSH(cx, parts->launches, *launch);
      HD_PUSH(cx, place_of, place);
      if (place < 0) continue;
      plan->timings[place].is_live = true;
      hd_digest_add_text(&plan->timings[place].code,
                         hd_entry_name(cx, &w->settings.target, &(*launch)->routine));
    }
  }
  w->refused_place = -1;
  plan->place_of = HD_COPY(plan->cx, int, place_of.items, place_of.count);
}

typedef struct {
  hd_worker *w;
  hd_loaded_plan *plan;
  hd_choices *choices;
  bool is_real;
} plan_request;

static void build_plan(hd_context *cx, void *state) {
  const plan_request *request = state;
  hd_worker *w = request->w;
  hd_loaded_plan *plan = request->plan;
  hd_plan_parts parts = {.fill = request->is_real ? hd_interpret : hd_fill_weight};
  plan->timings = HD_ARRAY(plan->cx, hd_place_timing, w->places.count);
  lower_places(cx, w, request->choices, plan, &parts);
  hd_add_ports(cx, w->graph, &parts);
  hd_program *program = hd_worker_load(cx, w, &parts, plan->cx);
  hd_sampled_run *runs = HD_ARRAY(plan->cx, hd_sampled_run, w->samples.count);
  for (int at = 0; at < w->samples.count; at++) {
    runs[at] = (hd_sampled_run){hd_view_in_context(cx, plan->cx, program, w->samples.items[at]),
                                HD_ARRAY(plan->cx, hd_buffer, parts.outputs.count)};
    for (int i = 0; i < parts.outputs.count; i++) {
      size_t size = hd_program_output(runs[at].program, i)->size;
      runs[at].outputs[i] = (hd_buffer){hd_buffer_create(plan->cx, size), size};
    }
  }
  plan->runs = runs;
}

// Errors are raised in the job's context, and running out of memory in the plan's.
static void build_guarded(hd_context *plan_cx, void *state) {
  hd_check(plan_cx, hd_protect(((plan_request *)state)->w->work, build_plan, state));
}

// The plan that the others are compared with seldom changes, so a plan stays loaded until it does.
static void take_plan(hd_context *cx, hd_worker *w, hd_loaded_plan *plan, bool is_real) {
  size_t start = w->request.taken;
  hd_choices *choices = HD_ARRAY(cx, hd_choices, w->places.count);
  for (int i = 0; i < w->places.count; i++) choices[i].record = hd_take_record(cx, w);
  hd_digest key = hd_digest_of(w->request.bytes + start, w->request.taken - start);
  HD_DIGEST_ADD(&key, is_real);
  if (plan->runs && hd_digest_equal(key, plan->key)) return;
  hd_context_destroy(plan->cx);
  *plan = (hd_loaded_plan){.cx = hd_context_create(), .key = key};
  if (!plan->cx) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  hd_check(cx, hd_protect(plan->cx, build_guarded, &(plan_request){w, plan, choices, is_real}));
}

// Returns their sum. This time, like the next, is the mean over the worker's sets of sizes.
static float time_launches(hd_context *cx, const hd_worker *w, hd_loaded_plan *plan, int repeats,
                           int sample) {
  int count = hd_program_get_info(plan->runs[0].program)->launch_count;
  double *ms = HD_ARRAY(cx, double, count), total = 0;
  for (int at = 0; at < w->samples.count; at++) {
    const hd_sampled_run *run = &plan->runs[at];
    hd_check(cx, hd_program_profile(run->program, w->samples.items[at], w->file->inputs.count, run->outputs,
                                    hd_program_output_count(run->program), repeats, ms));
    for (int i = 0; i < count; i++) {
      total += ms[i] /= w->samples.count;
      if (plan->place_of[i] >= 0) plan->timings[plan->place_of[i]].ms[sample] += (float)ms[i];
    }
  }
  return (float)total;
}

static float time_whole(hd_context *cx, const hd_worker *w, const hd_loaded_plan *plan, int repeats) {
  double *ms = HD_ARRAY(cx, double, repeats), total = 0;
  for (int at = 0; at < w->samples.count; at++) {
    const hd_sampled_run *run = &plan->runs[at];
    hd_check(cx, hd_program_time(run->program, w->samples.items[at], w->file->inputs.count, run->outputs,
                                 hd_program_output_count(run->program), repeats, ms));
    total += hd_median(ms, repeats);
  }
  return (float)(total / w->samples.count);
}

static hd_tensor output_of(const hd_sampled_run *run, int index) {
  const hd_tensor_info *info = hd_program_output(run->program, index);
  return info->is_dynamic ? *hd_program_result(run->program, index)
                          : (hd_tensor){info->type, info->shape, run->outputs[index].data, info->size};
}

static const char *compare_outputs(hd_context *cx, const hd_worker *w, int at) {
  for (int i = 0; i < w->graph->outputs.count; i++) {
    const hd_tensor outputs[] = {output_of(&w->plans[0].runs[at], i), output_of(&w->plans[1].runs[at], i)};
    const hd_shape *shape = &outputs[0].shape;
    hd_dtype type = outputs[0].type;
    if (!outputs[0].size || outputs[0].size != outputs[1].size) continue; // rounding may tip a count
    hd_memory memory = {.type = type, .elements = hd_shape_elements(shape)};
    const hd_slot *slot = hd_slot_create(cx, &memory, shape->dims, NULL, shape->rank);
    hd_view_of_slot views[] = {{slot, (void *)outputs[0].data}, {slot, (void *)outputs[1].data}};
    hd_comparison result =
        hd_compare_views(shape, views, NETWORK_SLACK * hd_kernel_tolerance(type, w->settings.precision));
    if (result.differing > (hd_is_float(type) ? 0 : result.elements / TIPPED_ONE_IN))
      return hd_format(cx, "in output '%s', %s", w->graph->outputs.items[i].name,
                       hd_comparison_print(cx, result));
  }
  return "";
}

void hd_job_time(hd_context *cx, hd_worker *w) {
  hd_timing_request request = {0};
  HD_TAKE(&w->request, request);
  hd_worker_take_code(cx, w);
  w->fills_cache = request.is_real;
  double start_ms = hd_now_ms();
  for (int i = 0; i < request.plans; i++) {
    take_plan(cx, w, &w->plans[i], request.is_real);
    for (int place = 0; place < w->places.count; place++)
      memset(w->plans[i].timings[place].ms, 0, sizeof w->plans[i].timings[place].ms);
  }
  hd_worker_mark_run();
  for (int i = 0; i < request.plans && request.is_thorough; i++) time_whole(cx, w, &w->plans[i], 1);
  double loading_ms = hd_now_ms() - start_ms;

  float whole[2][HD_MAX_SAMPLES] = {{0}};
  int samples = 0, least = request.is_thorough ? 4 : 2;
  for (; samples < request.samples &&
         (samples < least || hd_now_ms() - start_ms - loading_ms < request.most_ms);
       samples++) {
    for (int turn = 0; turn < request.plans; turn++) {
      int i = (turn + samples) % request.plans; // each goes first as often as the other
      whole[i][samples] = time_launches(cx, w, &w->plans[i], request.repeats, samples);
      // On the CPU a run is the sum of its launches. Elsewhere they overlap, or have gaps between them.
      if (request.is_thorough && w->settings.target.api != HD_CPU)
        whole[i][samples] = time_whole(cx, w, &w->plans[i], request.repeats);
    }
  }
  hd_worker_mark_run();

  const char *difference = "";
  for (int at = 0; request.is_real && request.plans == 2 && !*difference && at < w->samples.count; at++)
    difference = compare_outputs(cx, w, at);
  hd_put_text(&w->reply, difference);
  hd_put_int(&w->reply, samples);
  HD_PUT(&w->reply, loading_ms);
  for (int i = 0; i < request.plans; i++) {
    HD_PUT(&w->reply, whole[i]);
    hd_put(&w->reply, w->plans[i].timings, (size_t)w->places.count * sizeof(hd_place_timing));
  }
}
