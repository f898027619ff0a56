#include "compiler/driver/dynamic.h"

#include "compiler/driver/segment.h"
#include "runtime/program.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

// Past either, the segment that has rested longest is unloaded. The cache still has its plan.
enum { MOST_SEGMENTS = 256 };
#define MOST_LATER_BYTES (UINT64_C(1) << 30)

typedef struct {
  hd_segment *segment;
  uint64_t last_use; // by the program's clock
  int listed_at;     // its first launch in the outline, or -1
  int watched_by;    // the latest watcher's number
} loaded;

typedef struct {
  hd_host_tensor *items;
  int count;
} slot_list;

typedef struct {
  hd_composite base;
  hd_model *model;
  int room_level;                 // see graph/room.h
  loaded segments[MOST_SEGMENTS]; // the first stays
  int segment_count;
  uint64_t clock;     // counts the segments made and run
  slot_list slots;    // of the running segment; after a run, the model's outputs
  hd_tensor *results; // the same, as the outline gives them
} dynamic_program;

// ---- Segments ----

static hd_launch_info host_launch(const char *label) {
  return (hd_launch_info){.label = label, .entry = "host", .tasks = 1};
}

static uint64_t bytes_of(const hd_segment *segment) {
  const hd_program_info *info = segment->program ? hd_program_get_info(segment->program) : NULL;
  return info ? info->arena_bytes + info->weight_bytes : 0;
}

static void unload(dynamic_program *self, loaded *gone) {
  for (int at = 0; gone->listed_at >= 0 && at < hd_segment_launch_count(gone->segment); at++)
    self->base.outline.launches[gone->listed_at + at] = host_launch("a segment that has been unloaded");
  hd_segment_destroy(gone->segment);
  *gone = self->segments[--self->segment_count];
}

// It spares the latest, whose rest is being resumed.
static void make_room(dynamic_program *self) {
  while (self->segment_count > 2) {
    loaded *oldest = &self->segments[1];
    uint64_t bytes = 0, largest = 0;
    for (loaded *each = oldest; each < self->segments + self->segment_count; each++) {
      uint64_t own = bytes_of(each->segment);
      bytes += own;
      if (own > largest) largest = own;
      if (each->last_use < oldest->last_use) oldest = each;
    }
    // A large model's own segments should not drive each other out.
    if (self->segment_count < MOST_SEGMENTS && (bytes <= MOST_LATER_BYTES || bytes <= 3 * largest)) return;
    unload(self, oldest);
  }
}

static loaded *add_segment(dynamic_program *self, hd_segment *segment) {
  hd_program_info *info = &self->base.outline.info;
  info->kernels_compiled += segment->kernels_compiled;
  info->from_cache &= segment->from_cache;
  loaded *added = &self->segments[self->segment_count++];
  // One run may pass through them all, so they should not unload each other.
  int *most_loaded = &self->model->device->most_loaded;
  if (*most_loaded < 2 * self->segment_count) *most_loaded = 2 * self->segment_count;
  self->clock++;
  *added = (loaded){.segment = segment, .last_use = self->clock, .listed_at = -1};
  return added;
}

typedef struct {
  dynamic_program *self;
  const hd_segment *previous; // NULL before the first
  hd_segment *made;
} segment_request;

static hd_given_input *give_slots(hd_context *cx, const slot_list *slots) {
  hd_tensor *tensors = HD_ARRAY(cx, hd_tensor, slots->count);
  for (int at = 0; at < slots->count; at++) tensors[at] = slots->items[at].tensor;
  return hd_give_inputs(cx, tensors, slots->count);
}

static hd_graph *specialise(hd_context *cx, const segment_request *request, hd_given_input *given) {
  hd_model *model = request->self->model;
  hd_sizes_of(cx)->room_level = request->self->room_level;
  hd_sizes_of(cx)->first_guess = model->loop_room;
  if (!request->previous) return hd_model_specialise(cx, model, given);
  const hd_library *library = hd_library_create(cx, model->ops.items, model->ops.count);
  const hd_source_model *parsed = hd_model_file_parse(cx, model->file);
  const hd_rest *rest = &request->previous->rest;
  hd_subject_push(cx, model->file->path);
  hd_graph *graph = rest->resume(cx, parsed, library, rest, given, request->self->slots.count);
  hd_subject_pop(cx);
  hd_graph_hand_over(cx, graph);
  hd_graph_prune(cx, graph);
  return graph;
}

static void make_segment(hd_context *cx, void *argument) {
  segment_request *request = argument;
  hd_given_input *given = give_slots(cx, &request->self->slots);
  hd_graph *graph = specialise(cx, request, given);
  request->made = hd_segment_create(cx, request->self->model, request->previous->next, graph, given, NULL);
}

static void show_to_watcher(hd_context *cx, void *argument) {
  const segment_request *request = argument;
  hd_model *model = request->self->model;
  hd_given_input *given = give_slots(cx, &request->self->slots);
  hd_graph *graph = specialise(cx, request, given);
  if (graph->outputs.count) model->watch_segment(cx, model->watch_state, graph, given);
}

// The segment that follows `previous`, for the tensors in the slots.
static hd_status reach_segment(dynamic_program *self, const hd_segment *previous, loaded **out_loaded) {
  segment_request request = {self, previous, NULL};
  loaded *found = previous ? NULL : self->segments;
  for (int at = 1; !found && at < self->segment_count; at++)
    if (hd_segment_accepts(self->segments[at].segment, previous->next, self->slots.items))
      found = &self->segments[at];
  if (!found) {
    double start = hd_now_ms();
    make_room(self);
    HD_TRY(hd_model_work(self->model, make_segment, &request));
    found = add_segment(self, request.made);
    self->base.outline.info.compile_ms += hd_now_ms() - start;
  }
  found->last_use = ++self->clock;
  *out_loaded = found;
  if (!self->model->watch_segment || found->watched_by == self->model->watch_count) return NULL;
  found->watched_by = self->model->watch_count;
  return hd_model_work(self->model, show_to_watcher, &request);
}

// ---- Running ----

static void release_slots(slot_list *slots) {
  for (int at = 0; at < slots->count; at++) hd_host_tensor_release(&slots->items[at]);
  free(slots->items);
  *slots = (slot_list){0};
}

static void grow_slots(hd_context *cx, slot_list *slots, int count) {
  hd_host_tensor *items = realloc(slots->items, ((size_t)count + 1) * sizeof *items);
  if (!items) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  memset(items + slots->count, 0, (size_t)(count - slots->count) * sizeof *items);
  *slots = (slot_list){items, count};
}

typedef struct {
  dynamic_program *self;
  const hd_tensor *inputs;
  const hd_segment *segment;
  double *out_ms;
} run_request;

static void take_inputs(hd_context *cx, void *argument) {
  const run_request *request = argument;
  dynamic_program *self = request->self;
  grow_slots(cx, &self->slots, (int)self->base.outline.input_count);
  for (int at = 0; at < self->slots.count; at++) {
    self->slots.items[at].tensor = request->inputs[at];
    self->slots.items[at].tensor.size = self->base.outline.inputs[at].size;
  }
}

static void run_segment(hd_context *cx, void *argument) {
  const run_request *request = argument;
  const hd_segment *segment = request->segment;
  slot_list *slots = &request->self->slots, handed = {0};
  grow_slots(cx, slots, segment->slot_count);
  hd_subject_push(cx, request->self->model->file->path);
  hd_segment_run(cx, segment, slots->items, request->out_ms);
  hd_subject_pop(cx);
  grow_slots(cx, &handed, segment->handed.count);
  for (int at = 0; at < handed.count; at++)
    handed.items[at] = hd_host_tensor_retain(&slots->items[segment->handed.items[at]]);
  release_slots(slots);
  *slots = handed;
}

// An output may be one of the caller's inputs, which need not last.
static void keep_results(hd_context *cx, void *argument) {
  dynamic_program *self = ((const run_request *)argument)->self;
  HD_ASSERT(cx, self->slots.count == (int)self->base.outline.output_count);
  for (int at = 0; at < self->slots.count; at++) {
    hd_host_tensor *slot = &self->slots.items[at], borrowed = *slot;
    if (!slot->block)
      hd_host_tensor_create(cx, borrowed.tensor.type, &borrowed.tensor.shape, &borrowed, slot);
    self->results[at] = slot->tensor;
  }
  self->base.outline.results = self->results;
}

// A loop may run for long, so each segment's scratch memory goes when it ends.
static hd_status with_scratch(void (*body)(hd_context *, void *), void *argument) {
  hd_context *cx = hd_context_create();
  hd_status status = cx ? hd_protect(cx, body, argument) : hd_out_of_memory();
  hd_context_destroy(cx);
  return status;
}

static hd_status follow_segments(dynamic_program *self, const hd_tensor *inputs, double *out_launch_ms) {
  run_request request = {.self = self, .inputs = inputs};
  HD_TRY(with_scratch(take_inputs, &request));
  double asked_ms = hd_now_ms();
  do {
    loaded *next;
    HD_TRY(hd_check_stop(self->model->stopper, &asked_ms));
    HD_TRY(reach_segment(self, request.segment, &next));
    request.segment = next->segment;
    request.out_ms = out_launch_ms && next->listed_at >= 0 ? out_launch_ms + next->listed_at : NULL;
    HD_TRY(with_scratch(run_segment, &request));
  } while (request.segment->rest.size);
  return with_scratch(keep_results, &request);
}

// The last run's results go at the end, since a caller may give them back as inputs.
static hd_status run_once(dynamic_program *self, const hd_tensor *inputs, double *out_launch_ms) {
  slot_list last_results = self->slots;
  self->slots = (slot_list){0};
  self->base.outline.results = NULL;
  hd_status status = follow_segments(self, inputs, out_launch_ms);
  release_slots(&last_results);
  return status;
}

// Lists the launches of the segments that were used after `since`, each segment once.
static hd_status list_launches(dynamic_program *self, uint64_t since) {
  hd_program_info *info = &self->base.outline.info;
  loaded *end = self->segments + self->segment_count;
  size_t most = 1;
  for (loaded *each = self->segments; each < end; each++)
    most += (size_t)hd_segment_launch_count(each->segment);
  hd_launch_info *launches = realloc(self->base.outline.launches, most * sizeof *launches);
  if (!launches) return hd_out_of_memory();
  self->base.outline.launches = launches;
  info->launch_count = 0;
  info->arena_bytes = info->weight_bytes = 0;
  for (loaded *each = self->segments; each < end; each++) {
    const hd_program *program = each->segment->program;
    each->listed_at = each->last_use > since ? info->launch_count : -1;
    if (each->listed_at < 0) continue;
    for (int at = 0; program && hd_program_launch(program, at); at++)
      launches[info->launch_count++] = *hd_program_launch(program, at);
    HD_EACH (step, each->segment->steps) launches[info->launch_count++] = host_launch(step->subject);
    if (!program) continue;
    info->arena_bytes += hd_program_get_info(program)->arena_bytes;
    info->weight_bytes += hd_program_get_info(program)->weight_bytes;
  }
  return NULL;
}

// ---- The program ----

static hd_status run(hd_composite *base, const hd_tensor *inputs, const hd_buffer *outputs) {
  (void)outputs; // all are dynamic
  dynamic_program *self = (dynamic_program *)base;
  uint64_t since = self->clock;
  HD_TRY(run_once(self, inputs, NULL));
  return list_launches(self, since);
}

static hd_status time_runs(hd_composite *base, const hd_tensor *inputs, const hd_buffer *outputs, int repeats,
                           double *out_ms) {
  for (int at = 0; at < repeats; at++) {
    double start = hd_now_ms() - base->outline.info.compile_ms;
    HD_TRY(run(base, inputs, outputs));
    out_ms[at] = hd_now_ms() - base->outline.info.compile_ms - start;
  }
  return NULL;
}

// The list of launches stays as it is, since the caller has sized `out_ms` by it.
static hd_status profile(hd_composite *base, const hd_tensor *inputs, const hd_buffer *outputs, int repeats,
                         double *out_ms) {
  (void)outputs;
  int count = base->outline.info.launch_count;
  for (int at = 0; at < count; at++) out_ms[at] = 0;
  for (int at = 0; at < repeats; at++) HD_TRY(run_once((dynamic_program *)base, inputs, out_ms));
  for (int at = 0; at < count; at++) out_ms[at] /= repeats;
  return NULL;
}

static void destroy(hd_composite *base) {
  dynamic_program *self = (dynamic_program *)base;
  release_slots(&self->slots);
  for (int at = 0; at < self->segment_count; at++) hd_segment_destroy(self->segments[at].segment);
  self->model->dynamic_programs--;
  free(base->outline.launches);
  free(base->outline.inputs);
  free(base->outline.outputs);
  free(self->results);
  free(self);
}

static hd_status describe(dynamic_program *self, const hd_given_input *given) {
  const hd_model_file *file = self->model->file;
  hd_program_outline *outline = &self->base.outline;
  outline->input_count = (uint32_t)file->inputs.count;
  outline->output_count = (uint32_t)file->outputs.count;
  outline->inputs = calloc(outline->input_count + 1, sizeof *outline->inputs);
  outline->outputs = calloc(outline->output_count + 1, sizeof *outline->outputs);
  self->results = calloc(outline->output_count + 1, sizeof *self->results);
  if (!outline->inputs || !outline->outputs || !self->results) return hd_out_of_memory();
  for (int at = 0; at < file->inputs.count; at++) {
    size_t size = hd_dense_bytes(given[at].type, &given[at].shape);
    outline->inputs[at] = (hd_tensor_info){.name = file->inputs.items[at].name,
                                           .type = given[at].type,
                                           .shape = given[at].shape,
                                           .has_shape = true,
                                           .size = size};
  }
  for (int at = 0; at < file->outputs.count; at++)
    outline->outputs[at] = (hd_tensor_info){.name = file->outputs.items[at].name,
                                            .type = file->outputs.items[at].type,
                                            .shape = {1, {0}},
                                            .is_dynamic = true};
  return list_launches(self, 0);
}

hd_program *hd_dynamic_program_create(hd_context *cx, hd_model *model, hd_graph *graph,
                                      const hd_given_input *given, hd_text *notes) {
  hd_segment *first = hd_segment_create(cx, model, (hd_digest){0}, graph, given, notes);
  dynamic_program *self = calloc(1, sizeof *self);
  if (!self) {
    hd_segment_destroy(first);
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  }
  self->base = (hd_composite){.outline.info = {.device = &model->device->info, .from_cache = true},
                              .description = "this model has steps that depend on data, and run on the host",
                              .use = &model->use,
                              .run = run,
                              .time = time_runs,
                              .profile = profile,
                              .destroy = destroy};
  self->model = model;
  self->room_level = hd_sizes_of(cx)->room_level;
  model->dynamic_programs++;
  add_segment(self, first);
  hd_program *program = NULL;
  hd_status status = describe(self, given);
  if (status) destroy(&self->base);
  hd_check(cx, status ? status : hd_program_compose(&self->base, &program));
  return program;
}

// ---- Printing ----

const char *hd_handover_print(hd_context *cx, const hd_graph *graph) {
  if (!graph->handover) return "";
  hd_text text = {.cx = cx};
  HD_EACH (step, graph->handover->steps)
    hd_text_line(&text, "# then, on the host: %s", hd_string_print(cx, (*step)->subject));
  if (graph->handover->rest.size)
    hd_text_line(&text, "# the rest is compiled when a run reaches it: %s",
                 hd_string_print(cx, graph->dynamic_cause));
  return hd_text_string(&text);
}
