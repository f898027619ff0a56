// The tuner's own process. It decides what to try and what to keep; workers do the trying.
//
//   sites.c    which kernels there are           search.c   which candidate is worth building next
//   dispatch.c the workers, and building         predict.c  the cost model
//   runner.c   asking for checks and timings     explore.c  rounds of candidates
//   confirm.c  which of them are kept            output.c, history.c  what outlives a run
#ifndef HEDDLE_TUNE_TUNER_H
#define HEDDLE_TUNE_TUNER_H

#include "compiler/driver/model.h"
#include "compiler/driver/places.h"
#include "compiler/measure/samples.h"
#include "compiler/tune/message.h"
#include "compiler/tune/predict.h"
#include "compiler/tune/process.h"
#include "compiler/tune/protocol.h"

// A candidate that was built.
typedef struct hd_trial {
  struct hd_site *site;
  hd_settings settings;   // its record
  hd_decisions decisions; // what it was asked, and what else it could have answered
  hd_point point;
  hd_space_of_values entries;
  hd_digest layouts;
  hd_digest family; // of the rules that it chose
  double ms;        // of one launch of it, averaged over `timings`, at the machine's speed when tuning began
  double excess_ms; // by which it outlasted the default when it was checked
  int timings, strikes;
  bool is_checked, is_dismissed;
} hd_trial;

typedef HD_VECTOR(hd_trial *) hd_trials;

// Equal places, which are tuned once.
typedef struct hd_site {
  const char *key, *label, *op;
  int number;
  HD_VECTOR(int) places;
  HD_VECTOR(double) sizes; // logarithms of its extents, to find similar sites by
  double work;             // of one place, by its definition
  bool is_chain, is_in_shard;
  const hd_record *given; // may be NULL

  hd_trial *plain;  // every default of the rules; NULL if that cannot be built
  hd_trial *preset; // what a user gets with no tuning: `plain`, or an empty trial if that failed
  hd_trial *apart;  // a chain's trial for not being one
  hd_trials trials, ready;
  double before_ms, after_ms; // of all its places

  hd_axes axes;
  hd_map tried;   // points, as text
  hd_map by_code; // trials
  HD_VECTOR(hd_point) refused;
  int building, misses, stale; // proposals in a row that gave no trial; timings since its best improved
  int form_strikes;            // of fusing or splitting it
  double rate, turn;           // its share of the candidates, and when its next is due
} hd_site;

// A trial for each site.
typedef hd_trial **hd_config;

typedef struct {
  hd_site *site;
  hd_settings settings;
  hd_point point; // of a proposal
  hd_trial **out; // NULL for a proposal. Else the settings must hold as they are, and this gets the trial.
} hd_order;

typedef struct {
  hd_process process;
  bool is_busy, is_running; // the latter while its kernels run
  hd_job_kind job;
  double start_ms, limit_ms; // of each stretch of running, or of work on the host
  hd_order order;
  hd_trial *trial;
} hd_hand;

typedef struct {
  int samples;
  double loading_ms;
  const char *difference; // between the outputs, or ""
  float whole[2][HD_MAX_SAMPLES];
  hd_place_timing *places[2];
} hd_timing;

typedef struct {
  hd_context *cx;
  hd_model *model;
  const hd_tensor *inputs;
  hd_ranges ranges;   // of the plan that is tuned; they may all be exact
  hd_samples samples; // at which it is timed and checked
  hd_given_input *given;
  hd_tune_options options;
  const char *device;
  uint64_t seed;

  hd_places places; // without their nodes
  hd_site **site_of;
  HD_VECTOR(hd_site *) sites;
  hd_config preset, accepted; // `accepted` is the best that has been confirmed
  bool *is_live;              // for each place, under `accepted`

  HD_VECTOR(hd_hand) builders;
  hd_hand runner;
  hd_message message;
  HD_VECTOR(hd_order) orders; // built before any proposal
  int backlog;                // proposals are built while fewer than this many wait to be timed
  hd_map code;                // from entries; see dispatch.c
  HD_VECTOR(struct hd_compiled_entry *) compiled;
  size_t code_bytes;
  hd_predictor *predictor;

  double start_ms, end_ms; // of the budget
  double deadline_ms;      // of the current phase
  double patience_ms;      // beyond what the default needs, before a job is ended; 0 for no limit
  double network_ms, loading_ms, slowest_build_ms; // of the default
  bool is_stopped;

  struct hd_output *output;
  hd_tune_progress progress;
  double reported_ms;
  hd_tune_report report;
  hd_tune_kernel *kernels;
} hd_tuner;

// ---- sites.c ----

void hd_find_sites(hd_tuner *t);
hd_config hd_config_copy(hd_tuner *t, hd_config config);
// Whether two places share a kernel.
bool hd_places_overlap(const hd_tuner *t, int a, int b);
// How many of its places `accepted` runs.
int hd_live_places(const hd_tuner *t, const hd_site *site);
// The fastest trial that has been timed and not dismissed, or NULL.
hd_trial *hd_best_trial(const hd_site *site);
// What a chain's links take apart, at their best; 0 while that is not known.
double hd_links_ms(const hd_tuner *t, const hd_site *chain);

// ---- progress.c ----

// Calls the user's callback now and then, and notes whether it asks to stop.
void hd_report_progress(hd_tuner *t);
void hd_report_event(hd_tuner *t, const hd_site *site, const char *what);
// Tells why a candidate was dropped, with its rules and params.
void hd_report_drop(hd_tuner *t, const hd_site *site, hd_settings settings, const char *why);
bool hd_is_out_of_time(const hd_tuner *t);

// ---- search.c ----

// Adds a trial with its decisions and entries set, unless one with the same code exists. Returns the site's.
hd_trial *hd_add_trial(hd_tuner *t, hd_trial *trial);
// The trial that has the same code, or NULL.
hd_trial *hd_find_twin(hd_tuner *t, const hd_trial *trial);
// Gives the next candidate, or false if none was found this time.
bool hd_propose(hd_tuner *t, hd_site *site, hd_order *out_order);
bool hd_is_exhausted(const hd_site *site);
// In [0, count).
int hd_random_below(hd_tuner *t, int count);

// ---- dispatch.c ----

void hd_workers_start(hd_tuner *t);
void hd_builders_stop(hd_tuner *t);
// Starts a request in t->message.
hd_message *hd_start_job(hd_tuner *t, hd_job_kind kind);
// Keeps the builders at work until one of them or the runner answers, or a moment has passed. Returns whether
// the runner did.
bool hd_dispatch(hd_tuner *t);
// Whether any builder has work, or could be given some.
bool hd_builders_are_busy(hd_tuner *t);
int hd_count_ready(const hd_tuner *t);
// Adds `code` for the trials, as far as it is still kept.
void hd_put_code(hd_tuner *t, hd_trial *const *trials, int count);

typedef enum {
  HD_DONE,
  HD_REFUSED, // by a rule, or for want of the device's resources
  HD_FAILED,  // a crash, a fault on the device, or an internal error
  HD_SLOW,    // the time limit passed during work on the host, such as compiling
  HD_STUCK,   // it passed while kernels ran
  HD_LATE,    // the budget ran out, which is nobody's fault
} hd_outcome;

typedef struct {
  hd_outcome outcome;
  hd_code code;
  const char *message;
  int place; // that was refused, or -1
} hd_answer;

// Waits until the runner can take a job; false if time runs out.
bool hd_runner_prepare(hd_tuner *t);
// Sends t->message, and waits for the reply. After HD_DONE, the rest of that is in t->message.
hd_answer hd_runner_ask(hd_tuner *t, double expected_ms);

// ---- runner.c ----

// Whether the trial gives the default's values. One that does not, or that crashes or hangs, is dismissed.
bool hd_check_trial(hd_tuner *t, hd_trial *trial);
// Adds 1 to `counter`, one of the report's.
void hd_dismiss_trial(hd_tuner *t, hd_trial *trial, int *counter, const char *why);
// `plans` have a trial for each place.
hd_answer hd_time_plans(hd_tuner *t, hd_timing_request request, hd_trial **const plans[2], hd_timing *out);
hd_trial **hd_plan_of(hd_tuner *t, hd_config config);
// A request that takes about `ms`, and at least a few runs.
hd_timing_request hd_timing_for(const hd_tuner *t, int samples, double ms);
// Over the samples.
double hd_typical_ms(const float *ms, int samples);

// ---- explore.c ----

// Builds candidates, and times them in as many rounds as they need. False when nothing is left to try.
bool hd_explore(hd_tuner *t);
// The site whose turn it is to have a candidate built, or NULL if enough are waiting.
hd_site *hd_site_due(hd_tuner *t);

// ---- confirm.c ----

// Checks each site's best trial, runs them alternately with `accepted`, and accepts those that are faster.
// Returns whether there was any to try.
bool hd_confirm(hd_tuner *t);
// Holds the whole network against the default, in about `ms`, and gives up whatever is slower or wrong.
void hd_confirm_finally(hd_tuner *t, double ms);
// Sets is_live and after_ms from one plan's timings.
void hd_hold(hd_tuner *t, const hd_place_timing *timings);

// ---- output.c ----

// Reads what the output file holds already, and makes sure that it can be written.
hd_records hd_output_open(hd_tuner *t);
// Forgets one of those records.
void hd_output_drop(hd_tuner *t, const hd_record *record);
void hd_output_write(hd_tuner *t);

// ---- history.c ----

// The trials of earlier runs are kept in the cache, so that a second run goes on where the first stopped.
void hd_history_load(hd_tuner *t);
void hd_history_save(hd_tuner *t);

#endif
