// Running a plan that has branches or loops. Its steps cut its launches into runs: run i comes before step i,
// and one more follows the last step. A driver says how to queue a run, and this decides which is next.
#ifndef HEDDLE_RUNTIME_FLOW_H
#define HEDDLE_RUNTIME_FLOW_H

#include "runtime/device.h"

static inline uint32_t hd_run_begin(const hd_plan *plan, uint32_t run) {
  return run ? plan->steps[run - 1].launch : 0;
}

static inline uint32_t hd_run_end(const hd_plan *plan, uint32_t run) {
  return run < plan->step_count ? plan->steps[run].launch : plan->launch_count;
}

// Whether the steps nest, and name only launches, words and formulas that the plan has.
bool hd_flow_is_valid(const hd_plan *plan);

// Whether a kernel has reported one, as far as the host has seen.
bool hd_has_fault(const hd_executable *executable);

// Queues the launches from `begin` up to `end`, which are never none.
typedef hd_status hd_flow_queue(void *state, uint32_t run, uint32_t begin, uint32_t end);
// Waits for all that is queued, and brings the executable's `faults` up to date.
typedef hd_status hd_flow_settle(void *state);

typedef struct {
  hd_flow_queue *queue;
  hd_flow_settle *settle; // NULL if there is no need
  void *state;
} hd_flow_driver;

// Runs the plan once, and may leave launches queued. A fault ends a loop, and is left for the caller to find.
hd_status hd_flow_run(const hd_executable *executable, const hd_flow_driver *driver);

typedef struct {
  hd_executable *executable;
  double *ms; // for each launch
} hd_flow_profile;

// Runs the plan with an hd_flow_profile for the state, to whose times `queue` adds. So a launch in a loop
// gets the sum of its iterations, and one that does not run gets 0.
hd_status hd_flow_time_launches(hd_executable *executable, hd_flow_queue *queue, hd_flow_settle *wait,
                                double *out_ms);

#endif
