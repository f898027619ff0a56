// The jobs that a worker does. A request starts with its kind. A reply starts with an hd_code; unless that is
// HD_OK, a message follows, and the number of the place that a rule or lowering refused, or -1. Before the
// reply, an empty message says that kernels have started to run, and the next that they have ended.
//
// Both ends number a network's places as hd_find_places does. `code` is a count, then each entry's name, size
// and bytes.
#ifndef HEDDLE_TUNE_PROTOCOL_H
#define HEDDLE_TUNE_PROTOCOL_H

#include "compiler/driver/digest.h"

typedef enum {
  // The build's digest, the model and its settings. See hd_put_setup and hd_put_sizes. Then whether it is the
  // runner.
  HD_JOB_SETUP,
  // place, is_proposal, settings -> decisions, a digest of its layouts, entries
  HD_JOB_LOWER,
  // whether to judge its resources, and for each of those entries whether to compile it -> code
  HD_JOB_COMPILE,
  // place, settings, seed, code -> how its values differ from the default's, or "", and how many
  // milliseconds longer it ran
  HD_JOB_CHECK,
  // hd_timing_request, code, settings for each place of each plan
  // -> how the outputs differ or "", samples taken, milliseconds spent loading, and for each plan its whole
  //    times and an hd_place_timing for each place
  HD_JOB_TIME,
} hd_job_kind;

enum { HD_MAX_SAMPLES = 31 };

typedef struct {
  int plans;        // 1, or 2 to run alternately
  int samples;      // of each plan, at most
  int repeats;      // a sample is the median of this many runs
  double most_ms;   // sampling ends early after this long
  bool is_thorough; // warm up first, and time whole runs as well as launches
  bool is_real;     // pack the real weights, and compare the plans' outputs
} hd_timing_request;

typedef struct {
  bool is_live;   // it is one of the plan's kernels
  hd_digest code; // of its entries
  float ms[HD_MAX_SAMPLES];
} hd_place_timing;

#endif
