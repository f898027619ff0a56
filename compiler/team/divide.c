// Each device is timed on a few samples, and those that might win alone on all of them. That gives a cost for
// each, and so shares. The pieces are kept only if, side by side, they really beat the fastest device alone.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/graph/counts.h"
#include "compiler/graph/network.h"
#include "compiler/measure/values.h"
#include "compiler/team/batch.h"
#include "compiler/team/pace.h"
#include "compiler/team/samples.h"
#include "runtime/system.h"

enum { MOST_RUNS = 15, LEAST_RUNS = 3, TIMING_MS = 60, LONG_RUN_MS = 200 };
// Where shapes keep changing, timing each would cost more than it could gain.
enum { MOST_TIMED_SHAPES = 4 };

#define LEAST_GAIN 0.05
#define COSTLY_COPIES 0.1 // of a run

typedef struct {
  hd_batch *batch;
  hd_team *team;
  hd_tensor *inputs; // all with data, once anything is timed
  hd_buffer *outputs;
  hd_division whole; // with no pieces
  uint64_t digest;   // of what is computed for a sample
  hd_shape *shapes;  // of the outputs
  bool can_cut, can_time, can_recall;
} divider;

// ---- Whether the batch can be cut ----

static void stay_whole(divider *d, const char *reason) {
  d->can_cut = false;
  snprintf(d->whole.note, sizeof d->whole.note, "one device takes the whole batch, since %s", reason);
}

static bool has_free_batch(const hd_tensor_info *info) {
  return !info->has_shape || (info->shape.rank && info->shape.dims[0] < 0);
}

// The samples lie along the first free first axis. With none, the first input's is taken, to check the model
// by.
static bool find_samples(divider *d) {
  const hd_model *model = d->team->model;
  int count = d->batch->input_count, first = 0;
  while (first < count && !(has_free_batch(hd_model_input(model, first)) && d->inputs[first].shape.rank))
    first++;
  bool is_free = first < count;
  const hd_shape *shape = count ? &d->inputs[is_free ? first : 0].shape : &(hd_shape){0};
  d->whole.samples = shape->rank && shape->dims[0] > 1 ? shape->dims[0] : 1;
  for (int at = 0; at < count && at < HD_MAX_BATCHED_INPUTS; at++)
    if (d->inputs[at].shape.rank && d->inputs[at].shape.dims[0] == d->whole.samples &&
        has_free_batch(hd_model_input(model, at)) == is_free)
      d->whole.batched |= UINT64_C(1) << at;
  return is_free;
}

static hd_sample_proof prove(hd_context *cx, const divider *d, hd_graph *graph, int64_t samples) {
  bool *is_batched = HD_ARRAY(cx, bool, d->batch->input_count);
  for (int at = 0; at < d->batch->input_count; at++) is_batched[at] = d->whole.batched >> at & 1;
  return hd_prove_samples_apart(cx, graph, is_batched, samples);
}

static void study(hd_context *cx, divider *d, bool is_free) {
  hd_model *model = d->team->model;
  int count = d->batch->input_count;
  if (model->bundle || count > HD_MAX_BATCHED_INPUTS) {
    if (d->whole.samples > 1)
      stay_whole(d, model->bundle ? "a bundle has no graph that shows its samples to be apart"
                                  : "the model has so many inputs");
    return;
  }
  hd_given_input *given = hd_give_inputs(cx, d->inputs, count);
  hd_graph *graph = hd_model_specialise(cx, model, given);
  for (int at = 0; at < count; at++) d->can_recall &= !given[at].is_pinned;
  const char *dynamic_cause = graph->steps.count           ? "the model has a branch or a loop"
                              : hd_graph_has_counts(graph) ? "the model has sizes that depend on data"
                                                           : graph->dynamic_cause;
  d->can_time &= !dynamic_cause; // its time depends on its data
  if (d->whole.samples == 1) return;
  if (dynamic_cause) {
    stay_whole(d, dynamic_cause);
    return;
  }
  hd_sample_proof proof = prove(cx, d, graph, d->whole.samples);
  if (proof.mixer)
    hd_raise(cx, HD_UNSUPPORTED,
             "%s: %s mixes the samples of a batch, so several devices cannot share one; give one device",
             model->file->path, hd_node_subject(cx, proof.mixer));
  d->digest = proof.digest;
  d->can_cut = true;
  d->shapes = HD_ARRAY(cx, hd_shape, graph->outputs.count);
  for (int at = 0; at < graph->outputs.count; at++) d->shapes[at] = graph->outputs.items[at].value->shape;
  if (proof.obstacle || !is_free) stay_whole(d, proof.obstacle ? proof.obstacle : "the model fixes its size");
}

typedef struct {
  divider *d;
  int64_t samples;
} size_check;

static void check_size(hd_context *cx, void *state) {
  const size_check *check = state;
  divider *d = check->d;
  hd_division one = d->whole;
  one.pieces[0].count = check->samples;
  hd_given_input *given =
      hd_give_inputs(cx, hd_piece_inputs(d->batch, &one, 0, d->inputs), d->batch->input_count);
  hd_graph *graph = hd_model_specialise(cx, d->team->model, given);
  bool is_alike = !graph->steps.count;
  for (int at = 0; at < graph->outputs.count; at++) {
    hd_shape wanted = d->shapes[at];
    const hd_shape *shape = &graph->outputs.items[at].value->shape;
    wanted.dims[0] = wanted.dims[0] / d->whole.samples * check->samples;
    is_alike &= shape->rank == wanted.rank &&
                memcmp(shape->dims, wanted.dims, (size_t)wanted.rank * sizeof(int64_t)) == 0;
  }
  if (is_alike && check->samples > 1) {
    hd_sample_proof proof = prove(cx, d, graph, check->samples);
    is_alike = !proof.mixer && !proof.obstacle && proof.digest == d->digest;
  }
  if (!is_alike) hd_raise(cx, HD_UNSUPPORTED, "another graph");
}

// The model must compute the same for a sample whatever the batch's size. A size of 1 has no axis to follow,
// so another stands in for it.
static bool allows_size(hd_context *cx, divider *d, int64_t samples) {
  if (samples == d->whole.samples) return true;
  if (!d->can_cut || (samples == 1 && !allows_size(cx, d, d->whole.samples == 2 ? 3 : 2))) return false;
  hd_status status = hd_protect(cx, check_size, &(size_check){d, samples});
  if (status) stay_whole(d, "what the model computes for a sample depends on the batch's size");
  hd_status_free(status);
  return d->can_cut;
}

// ---- Divisions ----

static hd_division alone(const divider *d, int member, int64_t samples) {
  hd_division division = d->whole;
  division.pieces[division.count++] = (hd_piece){member, 0, 0, samples};
  return division;
}

// It has no pieces if the model does not allow their sizes.
static hd_division by_costs(hd_context *cx, divider *d, const hd_cost *costs, const bool *has_lanes,
                            double *out_ms) {
  int64_t samples[HD_MAX_MEMBERS], first = 0;
  hd_division division = d->whole;
  *out_ms = hd_share_out(costs, d->team->count, d->whole.samples, samples);
  for (int member = 0; member < d->team->count; member++) {
    for (int lanes = has_lanes[member] ? HD_MAX_LANES : 1, lane = 0; lane < lanes && samples[member];
         lane++) {
      int64_t count = (samples[member] + lanes - lane - 1) / (lanes - lane);
      if (!allows_size(cx, d, count)) return d->whole;
      division.pieces[division.count++] = (hd_piece){member, lane, first, count};
      samples[member] -= count;
      first += count;
    }
  }
  return division;
}

static hd_division by_shares(hd_context *cx, divider *d) {
  hd_cost costs[HD_MAX_MEMBERS];
  bool has_lanes[HD_MAX_MEMBERS] = {false};
  for (int at = 0; at < d->team->count; at++) {
    const hd_member *member = &d->team->members[at];
    costs[at] = (hd_cost){0, d->whole.each_ms[at] = member->share ? 1.0 / member->share : 1};
  }
  double ms;
  hd_division division = d->can_cut ? by_costs(cx, d, costs, has_lanes, &ms) : d->whole;
  return division.count ? division : alone(d, hd_team_fastest(d->team, d->whole.each_ms), d->whole.samples);
}

static hd_division as_last_timed(hd_context *cx, divider *d) {
  const hd_team *team = d->team;
  hd_cost costs[HD_MAX_MEMBERS];
  bool has_lanes[HD_MAX_MEMBERS] = {false};
  for (int at = 0; at < team->count; at++)
    costs[at] =
        (hd_cost){0, d->whole.each_ms[at] = team->members[at].has_failed ? INFINITY : team->each_ms[at]};
  double ms;
  hd_division division = d->can_cut && team->lead < 0 ? by_costs(cx, d, costs, has_lanes, &ms) : d->whole;
  bool has_lead = team->lead >= 0 && !team->members[team->lead].has_failed;
  return division.count
             ? division
             : alone(d, has_lead ? team->lead : hd_team_fastest(team, d->whole.each_ms), d->whole.samples);
}

// ---- Timing ----

static void *zeros(hd_context *cx, size_t size) {
  return hd_alloc(cx, size + 1, 1);
}

static hd_status compile_pieces(hd_context *cx, divider *d, const hd_division *division, int *out_piece) {
  for (*out_piece = 0; *out_piece < division->count; ++*out_piece) {
    hd_program *program;
    HD_TRY(hd_piece_compile(d->batch, division, *out_piece, d->inputs, &program));
    for (int at = 0; at < d->batch->output_count && !d->outputs[at].data; at++) {
      size_t size = hd_program_output(program, at)->size / (size_t)division->pieces[*out_piece].count *
                    (size_t)division->samples;
      d->outputs[at] = (hd_buffer){zeros(cx, size), size};
    }
  }
  return NULL;
}

static hd_status run_pieces(divider *d, const hd_division *division, int *out_piece) {
  hd_status statuses[HD_MAX_PIECES] = {0}, first = NULL;
  hd_pieces_run(d->batch, division, d->inputs, d->outputs, statuses);
  for (int at = division->count - 1; at >= 0; at--) {
    if (!statuses[at]) continue;
    hd_status_free(first);
    first = statuses[ *out_piece = at];
  }
  return first;
}

// The median of a few runs after the first. Infinite if a device has no room for its piece, or fails.
static double time_division(hd_context *cx, divider *d, const hd_division *division) {
  int piece, runs = 0;
  double ms[MOST_RUNS], spent_ms = 0;
  hd_status status = compile_pieces(cx, d, division, &piece);
  if (hd_status_code(status) == HD_OUT_OF_MEMORY) {
    hd_status_free(status);
    return INFINITY;
  }
  if (!status) status = run_pieces(d, division, &piece);
  while (!status && runs < MOST_RUNS && spent_ms < (runs < LEAST_RUNS ? LONG_RUN_MS : TIMING_MS)) {
    double start_ms = hd_now_ms();
    status = run_pieces(d, division, &piece);
    spent_ms += ms[runs++] = hd_now_ms() - start_ms;
  }
  if (status && hd_team_survives(d->team, &d->team->members[division->pieces[piece].member], status))
    return INFINITY;
  hd_check(cx, status);
  return hd_median(ms, runs);
}

static double time_alone(hd_context *cx, divider *d, int member, int64_t samples) {
  hd_division division = alone(d, member, samples);
  return d->team->members[member].has_failed ? INFINITY : time_division(cx, d, &division);
}

// `ms` is a run's on the whole batch, with its copies.
static bool has_costly_copies(hd_context *cx, divider *d, int member, double ms) {
  if (hd_member_lanes(&d->team->members[member]) == 1 || isinf(ms)) return false;
  hd_program *program;
  double device_ms = ms; // a fault shows at the next run
  hd_check(cx, hd_lane_compile(d->team, &d->team->members[member], 0, d->inputs, &program));
  hd_status_free(hd_program_time(program, d->inputs, d->batch->input_count, d->outputs,
                                 d->batch->output_count, 1, &device_ms));
  return ms - device_ms > COSTLY_COPIES * ms;
}

static hd_division by_timing(hd_context *cx, divider *d) {
  int count = d->team->count;
  int64_t all = d->whole.samples, few = all / 4 / count ? all / 4 / count : 1;
  if (!allows_size(cx, d, few)) few = all;
  double few_ms[HD_MAX_MEMBERS] = {0}, left_ms[HD_MAX_MEMBERS] = {0}, all_ms[HD_MAX_MEMBERS] = {0},
         best_ms = INFINITY;
  hd_cost costs[HD_MAX_MEMBERS];
  bool has_lanes[HD_MAX_MEMBERS] = {false};
  for (int at = 0; at < count; at++) {
    left_ms[at] = few_ms[at] = time_alone(cx, d, at, few);
    all_ms[at] = few == all ? few_ms[at] : INFINITY;
    costs[at] = (hd_cost){0, few_ms[at] / (double)few};
  }
  // A device that needs longer for a few than another does for all cannot win.
  for (int turn = 0; few < all && turn < count; turn++) {
    int at = hd_team_fastest(d->team, left_ms);
    if (left_ms[at] >= best_ms) break;
    left_ms[at] = INFINITY;
    all_ms[at] = time_alone(cx, d, at, all);
    if (!isinf(all_ms[at])) costs[at] = hd_cost_between(few, few_ms[at], all, all_ms[at]);
    has_lanes[at] = has_costly_copies(cx, d, at, all_ms[at]);
    best_ms = fmin(best_ms, all_ms[at]);
  }
  for (int at = 0; at < count; at++) {
    if (d->team->members[at].has_failed) costs[at].each_ms = INFINITY;
    d->whole.each_ms[at] = costs[at].fixed_ms / (double)all + costs[at].each_ms;
  }
  int lead = hd_team_fastest(d->team, all_ms);
  double hoped_ms = INFINITY, enough_ms = (1 - LEAST_GAIN) * all_ms[lead];
  hd_division shared = few < all ? by_costs(cx, d, costs, has_lanes, &hoped_ms) : d->whole;
  bool may_gain = shared.count > 1 && (hoped_ms < enough_ms || has_lanes[lead]);
  return may_gain && time_division(cx, d, &shared) < enough_ms ? shared : alone(d, lead, all);
}

// What was compiled only to be timed holds device memory. The pieces that stay come back from the cache.
static void discard_trials(const divider *d, const int known[][HD_MAX_LANES], const hd_division *kept) {
  for (int member = 0; member < d->team->count; member++) {
    for (int lane = 0; lane < HD_MAX_LANES; lane++) {
      hd_model *model = d->team->members[member].lanes[lane];
      for (int at = model ? model->programs.count - 1 : -1; at >= known[member][lane]; at--) {
        bool is_needed = false;
        for (int number = 0; number < kept->count; number++)
          is_needed |= kept->pieces[number].member == member && kept->pieces[number].lane == lane &&
                       hd_program_accepts(model->programs.items[at],
                                          hd_piece_inputs(d->batch, kept, number, d->inputs));
        if (!is_needed) hd_model_discard(model, model->programs.items[at]);
      }
    }
  }
}

static hd_division measure(hd_context *cx, divider *d) {
  int known[HD_MAX_MEMBERS][HD_MAX_LANES] = {{0}};
  for (int member = 0; member < d->team->count; member++)
    for (int lane = 0; lane < HD_MAX_LANES && d->team->members[member].lanes[lane]; lane++)
      known[member][lane] = d->team->members[member].lanes[lane]->programs.count;
  d->outputs = HD_ARRAY(cx, hd_buffer, d->batch->output_count);
  for (hd_tensor *input = d->inputs; input < d->inputs + d->batch->input_count; input++)
    if (!input->data) input->data = zeros(cx, input->size = hd_dense_bytes(input->type, &input->shape));
  hd_division division = by_timing(cx, d);
  discard_trials(d, (const int(*)[HD_MAX_LANES])known, &division);
  d->team->timed_count++;
  d->team->lead = division.count > 1 ? -1 : division.pieces[0].member;
  memcpy(d->team->each_ms, division.each_ms, sizeof division.each_ms);
  return division;
}

// ---- The cache ----

static hd_digest key_of(const divider *d) {
  hd_digest key = d->team->model->recipe;
  hd_digest_add_text(&key, "division");
  for (const hd_member *member = d->team->members; member < d->team->members + d->team->count; member++) {
    if (member > d->team->members) HD_DIGEST_ADD(&key, member->lanes[0]->recipe);
    hd_digest_add_text(&key, member->device->name);
    hd_digest_add_text(&key, member->device->id);
    HD_DIGEST_ADD(&key, member->share);
  }
  for (const hd_tensor *input = d->inputs; input < d->inputs + d->batch->input_count; input++) {
    HD_DIGEST_ADD(&key, input->type);
    hd_digest_add(&key, input->shape.dims, (size_t)input->shape.rank * sizeof(int64_t));
  }
  return key;
}

static bool recall(const divider *d, hd_division *out_division) {
  void *bytes = NULL;
  size_t size;
  bool is_kept = d->can_recall &&
                 hd_cache_read(d->team->model->cache, HD_ENTRY_NOTE, key_of(d), &bytes, &size) &&
                 size == sizeof *out_division;
  if (is_kept) memcpy(out_division, bytes, size);
  free(bytes);
  return is_kept;
}

hd_division hd_divide(hd_context *cx, hd_batch *batch, const hd_tensor *inputs) {
  hd_team *team = batch->team;
  divider d = {batch, team, HD_COPY(cx, hd_tensor, inputs, batch->input_count),
               .can_time = !team->members[0].share, .can_recall = true};
  hd_division division;
  if (recall(&d, &division)) return division;
  bool is_free = find_samples(&d);
  bool has_timed_enough = team->timed_count >= MOST_TIMED_SHAPES && !team->model->exact_shapes;
  if (!has_timed_enough || team->lead < 0) study(cx, &d, is_free); // a whole batch needs no proof
  if (d.can_time && has_timed_enough) return as_last_timed(cx, &d);
  division = d.can_time ? measure(cx, &d) : by_shares(cx, &d);
  for (int at = 0; at < team->count; at++) d.can_recall &= !team->members[at].has_failed;
  if (d.can_recall) hd_cache_write(team->model->cache, HD_ENTRY_NOTE, key_of(&d), &division, sizeof division);
  return division;
}
