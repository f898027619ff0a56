#include "runtime/flow.h"

#include "runtime/system.h"

// A loop waits for the device this often, so that its queue stays short and it sees faults.
enum { MOST_QUEUED_RUNS = 256, MOST_DEPTH = 64 };

// ---- Checking ----

static bool is_valid_operand(const hd_plan *plan, hd_plan_operand operand) {
  if (operand.kind == HD_OPERAND_WORD) return operand.value >= 0 && operand.value < plan->fault_count;
  if (operand.kind == HD_OPERAND_FORMULA) return operand.value >= 1 && operand.value <= plan->formula_count;
  return operand.kind == HD_OPERAND_CONSTANT;
}

bool hd_flow_is_valid(const hd_plan *plan) {
  const hd_plan_step *open[MOST_DEPTH];
  int depth = 0;
  for (uint32_t at = 0; at < plan->step_count; at++) {
    const hd_plan_step *step = &plan->steps[at];
    if (step->kind > HD_STEP_END || step->launch < hd_run_begin(plan, at) ||
        step->launch > plan->launch_count || !is_valid_operand(plan, step->condition) ||
        !is_valid_operand(plan, step->trips))
      return false;
    if (step->kind == HD_STEP_ELSE || step->kind == HD_STEP_END) {
      const hd_plan_step *opener = depth ? open[--depth] : NULL;
      if (!opener || opener->partner != at || (opener->kind == HD_STEP_IF) != (step->kind == HD_STEP_ELSE))
        return false;
    }
    if (step->kind == HD_STEP_END) continue;
    if (depth == MOST_DEPTH) return false;
    open[depth++] = step;
  }
  return !depth;
}

// ---- Running ----

bool hd_has_fault(const hd_executable *executable) {
  for (uint32_t at = 0; at < executable->plan->fault_count; at++)
    if (executable->faults[at] && *executable->plan->fault_messages[at]) return true;
  return false;
}

typedef struct {
  const hd_executable *executable;
  const hd_plan *plan;
  const hd_flow_driver *driver;
  int queued; // runs, since it last waited
  double asked_ms;
  bool has_fault;
} walk;

static hd_status settle(walk *w) {
  bool must_wait = w->queued && w->driver->settle;
  w->queued = 0;
  return must_wait ? w->driver->settle(w->driver->state) : NULL;
}

static hd_status read_operand(walk *w, hd_plan_operand operand, int64_t *out_value) {
  *out_value = operand.value;
  if (operand.kind == HD_OPERAND_FORMULA) *out_value = w->executable->live->values[operand.value];
  if (operand.kind != HD_OPERAND_WORD) return NULL;
  HD_TRY(settle(w));
  *out_value = w->executable->faults[operand.value];
  return NULL;
}

// A loop may never end, and one that has met a fault may be going on for that reason alone.
static hd_status check_iteration(walk *w) {
  if (w->queued >= MOST_QUEUED_RUNS) HD_TRY(settle(w));
  if (!w->queued) w->has_fault = hd_has_fault(w->executable);
  return hd_check_stop(w->executable->device->stopper, &w->asked_ms);
}

static hd_status follow(walk *w, uint32_t first_run, uint32_t last_run);

// Both functions leave `*at` at the step that ends the construct.
static hd_status follow_branch(walk *w, uint32_t *at) {
  uint32_t start = *at, middle = w->plan->steps[start].partner;
  int64_t holds;
  *at = w->plan->steps[middle].partner;
  HD_TRY(read_operand(w, w->plan->steps[start].condition, &holds));
  return holds ? follow(w, start + 1, middle) : follow(w, middle + 1, *at);
}

static hd_status follow_loop(walk *w, uint32_t *at) {
  uint32_t start = *at;
  int64_t goes_on, trips;
  *at = w->plan->steps[start].partner;
  HD_TRY(read_operand(w, w->plan->steps[start].condition, &goes_on));
  HD_TRY(read_operand(w, w->plan->steps[start].trips, &trips));
  for (; goes_on && trips > 0 && !w->has_fault; trips--) {
    HD_TRY(follow(w, start + 1, *at));
    if (trips > 1) HD_TRY(read_operand(w, w->plan->steps[*at].condition, &goes_on));
    HD_TRY(check_iteration(w));
  }
  return NULL;
}

static hd_status follow(walk *w, uint32_t first_run, uint32_t last_run) {
  for (uint32_t at = first_run; !w->has_fault; at++) {
    uint32_t begin = hd_run_begin(w->plan, at), end = hd_run_end(w->plan, at);
    if (begin < end) {
      w->queued++;
      HD_TRY(w->driver->queue(w->driver->state, at, begin, end));
    }
    if (at == last_run) break;
    HD_TRY((w->plan->steps[at].kind == HD_STEP_IF ? follow_branch : follow_loop)(w, &at));
  }
  return NULL;
}

hd_status hd_flow_run(const hd_executable *executable, const hd_flow_driver *driver) {
  const hd_plan *plan = executable->plan;
  walk w = {executable, plan, driver, .asked_ms = plan->step_count ? hd_now_ms() : 0};
  hd_status status = follow(&w, 0, plan->step_count);
  if (!status) return NULL;
  // Nothing may still use the caller's memory, and a fault must not be left for the next run to report.
  hd_status_free(settle(&w));
  if (hd_status_code(status) != HD_CANCELLED || !hd_has_fault(executable)) return status;
  hd_status_free(status);
  return NULL;
}

hd_status hd_flow_time_launches(hd_executable *executable, hd_flow_queue *queue, hd_flow_settle *wait,
                                double *out_ms) {
  for (uint32_t at = 0; at < executable->plan->launch_count; at++) out_ms[at] = 0;
  return hd_flow_run(executable, &(hd_flow_driver){queue, wait, &(hd_flow_profile){executable, out_ms}});
}
