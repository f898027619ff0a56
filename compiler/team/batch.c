#include "compiler/team/batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/system.h"

typedef struct {
  hd_composite base;
  hd_context *cx; // owns this struct
  hd_batch batch;
  hd_division division;
} team_program;

// ---- Pieces ----

hd_tensor *hd_piece_inputs(hd_batch *batch, const hd_division *division, int number,
                           const hd_tensor *inputs) {
  const hd_piece *piece = &division->pieces[number];
  hd_tensor *parts = batch->inputs + (size_t)number * (size_t)batch->input_count;
  for (int at = 0; at < batch->input_count; at++) {
    hd_tensor *part = &parts[at];
    *part = inputs[at];
    if (piece->count == division->samples || !(division->batched >> at & 1)) continue;
    size_t each = (size_t)(hd_shape_elements(&part->shape) / division->samples) * hd_dtype_size(part->type);
    part->shape.dims[0] = piece->count;
    part->size = each * (size_t)piece->count;
    if (part->data) part->data = (const char *)part->data + each * (size_t)piece->first;
  }
  return parts;
}

hd_status hd_piece_compile(hd_batch *batch, const hd_division *division, int number, const hd_tensor *inputs,
                           hd_program **out_program) {
  const hd_piece *piece = &division->pieces[number];
  return hd_lane_compile(batch->team, &batch->team->members[piece->member], piece->lane,
                         hd_piece_inputs(batch, division, number, inputs), out_program);
}

// The pieces of one lane, which one thread runs in turn.
typedef struct {
  hd_batch *batch;
  const hd_division *division;
  const hd_tensor *inputs;
  const hd_buffer *outputs;
  hd_status *statuses;
  double *ms;
  int repeats;  // if not 0, the pieces are timed, each into its row of `ms`
  int first;    // of the pieces
  hd_work work; // the caller's
} errand;

static hd_status run_piece(const errand *e, int number) {
  hd_batch *batch = e->batch;
  const hd_piece *piece = &e->division->pieces[number];
  hd_program *program;
  HD_TRY(hd_piece_compile(batch, e->division, number, e->inputs, &program));
  const hd_tensor *inputs = batch->inputs + (size_t)number * (size_t)batch->input_count;
  hd_buffer *outputs = batch->outputs + (size_t)number * (size_t)batch->output_count;
  for (int at = 0; at < batch->output_count; at++) {
    size_t size = hd_program_output(program, at)->size,
           offset = size / (size_t)piece->count * (size_t)piece->first;
    outputs[at] = (hd_buffer){size ? (char *)e->outputs[at].data + offset : NULL, size};
  }
  if (!e->repeats) return hd_program_run(program, inputs, batch->input_count, outputs, batch->output_count);
  return hd_program_time(program, inputs, batch->input_count, outputs, batch->output_count, e->repeats,
                         e->ms + (size_t)number * (size_t)e->repeats);
}

static bool have_one_lane(const hd_piece *a, const hd_piece *b) {
  return a->member == b->member && a->lane == b->lane;
}

static void *run_errand(void *state) {
  const errand *e = state;
  *hd_work_of_this_thread() = e->work;
  for (int number = e->first; number < e->division->count; number++)
    if (have_one_lane(&e->division->pieces[number], &e->division->pieces[e->first]))
      e->statuses[number] = run_piece(e, number);
  return NULL;
}

// The calling thread takes the first lane, and any whose thread cannot be started.
static void run_side_by_side(errand all) {
  errand errands[HD_MAX_PIECES];
  pthread_t threads[HD_MAX_PIECES];
  bool is_started[HD_MAX_PIECES];
  int count = 0;
  all.work = *hd_work_of_this_thread();
  for (all.first = 0; all.first < all.division->count; all.first++) {
    int other = 0;
    while (!have_one_lane(&all.division->pieces[other], &all.division->pieces[all.first])) other++;
    if (other < all.first) continue;
    errands[count] = all;
    is_started[count] = count && pthread_create(&threads[count], NULL, run_errand, &errands[count]) == 0;
    count++;
  }
  for (int at = 0; at < count; at++) {
    if (is_started[at])
      pthread_join(threads[at], NULL);
    else
      run_errand(&errands[at]);
  }
}

void hd_pieces_run(hd_batch *batch, const hd_division *division, const hd_tensor *inputs,
                   const hd_buffer *outputs, hd_status out_statuses[HD_MAX_PIECES]) {
  run_side_by_side((errand){batch, division, inputs, outputs, .statuses = out_statuses});
}

// ---- Running ----

static void hand_over(const hd_team *team, hd_division *division) {
  int heir = hd_team_fastest(team, division->each_ms);
  for (hd_piece *piece = division->pieces; piece < division->pieces + division->count; piece++)
    if (team->members[piece->member].has_failed) *piece = (hd_piece){heir, 0, piece->first, piece->count};
}

static hd_status first_of(hd_status earlier, hd_status later) {
  if (earlier) hd_status_free(later);
  return earlier ? earlier : later;
}

// Runs again, elsewhere, the pieces whose device fails.
static hd_status run_to_the_end(team_program *self, const hd_tensor *inputs, const hd_buffer *outputs) {
  hd_team *team = self->batch.team;
  hd_status status = NULL;
  hand_over(team, &self->division);
  for (hd_division left = self->division; left.count && !status; hand_over(team, &left)) {
    hd_status statuses[HD_MAX_PIECES] = {0};
    hd_pieces_run(&self->batch, &left, inputs, outputs, statuses);
    int count = left.count;
    left.count = 0;
    for (int at = 0; at < count; at++) {
      hd_member *member = &team->members[left.pieces[at].member];
      if (!statuses[at]) member->work += left.pieces[at].count;
      if (hd_team_survives(team, member, statuses[at]))
        left.pieces[left.count++] = left.pieces[at];
      else
        status = first_of(status, statuses[at]);
    }
  }
  hand_over(team, &self->division);
  return status;
}

static hd_status check_idle(const hd_team *team) {
  return team->is_streaming ? hd_status_make(HD_INVALID, "the model's devices are serving a stream") : NULL;
}

// A batch with dynamic outputs stays whole.
static hd_status pass_results_on(team_program *self, const hd_tensor *inputs) {
  hd_program_outline *outline = &self->base.outline;
  if (!outline->output_count || !outline->outputs[0].is_dynamic) return NULL;
  hd_program *program;
  HD_TRY(hd_piece_compile(&self->batch, &self->division, 0, inputs, &program));
  outline->results = hd_program_result(program, 0);
  return NULL;
}

static hd_status run(hd_composite *base, const hd_tensor *inputs, const hd_buffer *outputs) {
  team_program *self = (team_program *)base;
  HD_TRY(check_idle(self->batch.team));
  base->outline.results = NULL;
  hd_status status = run_to_the_end(self, inputs, outputs);
  hd_team_tell(self->batch.team);
  return status ? status : pass_results_on(self, inputs);
}

// With no copies counted there are none to hide, so a device's lanes are timed as one.
static hd_division join_lanes(hd_division division) {
  int count = division.count;
  division.count = 1;
  for (int at = 1; at < count; at++) {
    hd_piece *last = &division.pieces[division.count - 1];
    if (division.pieces[at].member == last->member)
      last->count += division.pieces[at].count;
    else
      division.pieces[division.count++] = division.pieces[at];
  }
  return division;
}

// A run takes as long as its slowest device, with all of them at work.
static hd_status time_runs(hd_composite *base, const hd_tensor *inputs, const hd_buffer *outputs, int repeats,
                           double *out_ms) {
  team_program *self = (team_program *)base;
  HD_TRY(run(base, inputs, outputs));
  hd_division joined = join_lanes(self->division);
  hd_status status = NULL, statuses[HD_MAX_PIECES] = {0};
  hd_program *program;
  for (int at = 0; at < joined.count; at++)
    HD_TRY(hd_piece_compile(&self->batch, &joined, at, inputs, &program));
  double *ms = calloc((size_t)joined.count * (size_t)repeats, sizeof *ms);
  if (!ms) return hd_out_of_memory();
  run_side_by_side((errand){&self->batch, &joined, inputs, outputs, statuses, ms, .repeats = repeats});
  for (int at = 0; at < joined.count; at++) status = first_of(status, statuses[at]);
  for (size_t repeat = 0; repeat < (size_t)repeats; repeat++) {
    double by_member[HD_MAX_MEMBERS] = {0};
    out_ms[repeat] = 0;
    for (int at = 0; at < joined.count; at++)
      out_ms[repeat] = fmax(out_ms[repeat],
                            by_member[joined.pieces[at].member] += ms[(size_t)at * (size_t)repeats + repeat]);
  }
  free(ms);
  return status;
}

static hd_status profile(hd_composite *base, const hd_tensor *inputs, const hd_buffer *outputs, int repeats,
                         double *out_ms) { // NOLINT(readability-non-const-parameter): the table's type
  (void)inputs, (void)outputs, (void)repeats, (void)out_ms;
  return hd_team_check_alone(((team_program *)base)->batch.team, "timing each launch");
}

// ---- Compiling ----

static bool is_kept_for(const hd_model *model, const hd_tensor *inputs, hd_program **out_program) {
  if (!model) return false;
  HD_EACH (program, model->programs)
    if (hd_program_accepts(*out_program = *program, inputs)) return true;
  return false;
}

// Pieces are looked up for each run, so another program that has the same ones gets them back from the cache.
static void discard_pieces(team_program *self) {
  const hd_program_outline *outline = &self->base.outline;
  hd_batch *batch = &self->batch;
  hd_tensor *forms = batch->inputs + (size_t)HD_MAX_PIECES * (size_t)batch->input_count;
  for (int at = 0; at < batch->input_count; at++)
    forms[at] = (hd_tensor){.type = outline->inputs[at].type, .shape = outline->inputs[at].shape};
  for (int number = 0; number < self->division.count; number++) {
    const hd_piece *piece = &self->division.pieces[number];
    hd_model *model = batch->team->members[piece->member].lanes[piece->lane];
    hd_program *program;
    if (is_kept_for(model, hd_piece_inputs(batch, &self->division, number, forms), &program))
      hd_model_discard(model, program);
  }
}

static void destroy(hd_composite *base) {
  team_program *self = (team_program *)base;
  if (!self->batch.team->is_streaming) discard_pieces(self);
  hd_context_destroy(self->cx);
}

static void describe_ports(hd_context *cx, team_program *self, const hd_tensor *inputs,
                           const hd_program *first) {
  hd_program_outline *outline = &self->base.outline;
  const hd_model *model = self->batch.team->model;
  int64_t samples = self->division.samples, count = self->division.pieces[0].count;
  outline->inputs = HD_ARRAY(cx, hd_tensor_info, outline->input_count = (uint32_t)self->batch.input_count);
  outline->outputs = HD_ARRAY(cx, hd_tensor_info, outline->output_count = (uint32_t)self->batch.output_count);
  for (int at = 0; at < self->batch.input_count; at++) {
    hd_tensor_info *info = &outline->inputs[at];
    *info = *hd_program_input(first, at);
    info->name = hd_model_input(model, at)->name;
    info->shape = inputs[at].shape;
    info->size = hd_dense_bytes(info->type, &info->shape);
  }
  for (int at = 0; at < self->batch.output_count; at++) {
    hd_tensor_info *info = &outline->outputs[at];
    *info = *hd_program_output(first, at);
    info->name = hd_model_output(model, at)->name;
    if (count == samples) continue;
    info->shape.dims[0] = info->shape.dims[0] / count * samples;
    info->size = info->size / (size_t)count * (size_t)samples;
  }
}

static void describe(hd_context *cx, team_program *self, const hd_tensor *inputs) {
  hd_program_info *whole = &self->base.outline.info;
  HD_VECTOR(hd_launch_info) launches = {0};
  whole->from_cache = true;
  for (int number = 0; number < self->division.count; number++) {
    hd_program *program;
    hd_check(cx, hd_piece_compile(&self->batch, &self->division, number, inputs, &program));
    const hd_program_info *info = hd_program_get_info(program);
    if (!number) describe_ports(cx, self, inputs, program);
    whole->arena_bytes += info->arena_bytes;
    whole->weight_bytes += info->weight_bytes;
    whole->kernels_compiled += info->kernels_compiled;
    whole->from_cache &= info->from_cache;
    for (int at = 0; at < info->launch_count; at++) {
      const hd_launch_info *launch = hd_program_launch(program, at);
      HD_PUSH(cx, launches,
              (hd_launch_info){.label = hd_format(cx, "%s: %s", info->device->id, launch->label),
                               .entry = hd_format(cx, "%s", launch->entry),
                               .operations = launch->operations,
                               .tasks = launch->tasks,
                               .threads = launch->threads});
    }
  }
  whole->device = self->batch.team->members[self->division.pieces[0].member].device;
  whole->launch_count = launches.count;
  self->base.outline.launches = launches.items;
}

typedef struct {
  hd_team *team;
  const hd_tensor *inputs;
  hd_context *lasting;
  team_program *self;
} request;

static void create(hd_context *cx, void *state) {
  request *r = state;
  int inputs = hd_model_input_count(r->team->model), outputs = hd_model_output_count(r->team->model);
  *(r->self = HD_NEW(cx, team_program)) = (team_program){
      .base = {.description = "this program runs on several devices",
               .use = &r->team->model->use,
               .run = run,
               .time = time_runs,
               .profile = profile,
               .destroy = destroy},
      .cx = cx,
      .batch = {r->team, inputs, outputs, HD_ARRAY(cx, hd_tensor, (HD_MAX_PIECES + 1) * inputs),
                HD_ARRAY(cx, hd_buffer, HD_MAX_PIECES * outputs)}};
}

static void divide(hd_context *cx, void *state) {
  request *r = state;
  r->self->division = hd_divide(cx, &r->self->batch, r->inputs);
  hd_team_say(r->team, r->self->division.note);
  hand_over(r->team, &r->self->division);
}

static void finish(hd_context *cx, void *state) {
  request *r = state;
  describe(cx, r->self, r->inputs);
}

hd_status hd_team_compile(hd_team *team, const hd_tensor *inputs, hd_program **out_program) {
  HD_TRY(check_idle(team));
  double start_ms = hd_now_ms();
  team->shape_count++;
  request r = {team, inputs, .lasting = hd_context_create()};
  hd_context *passing = hd_context_create();
  hd_status status = r.lasting && passing ? hd_protect(r.lasting, create, &r) : hd_out_of_memory();
  if (!status) status = hd_protect_stoppably(team->model->stopper, passing, divide, &r);
  hd_context_destroy(passing);
  hd_model_file_forget(team->model->file);
  if (!status) status = hd_protect(r.lasting, finish, &r);
  hd_team_tell(team);
  if (status) {
    hd_context_destroy(r.lasting);
    return status;
  }
  r.self->base.outline.info.compile_ms = hd_now_ms() - start_ms;
  HD_TRY(hd_program_compose(&r.self->base, out_program));
  for (int at = 0; !status && at < r.self->batch.input_count; at++)
    if (r.self->base.outline.inputs[at].is_pinned) status = hd_program_pin(*out_program, at, inputs[at].data);
  return status;
}
