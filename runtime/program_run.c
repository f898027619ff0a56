// Running, queueing and timing programs.
#include "runtime/program_fields.h"

#include "runtime/session.h"
#include "runtime/state.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

// ---- Running ----

// As `enter`, for a run on these ports.
static hd_status enter_run(hd_program *program, const hd_ports *ports) {
  hd_program *owner = program->owner;
  HD_TRY(hd_program_enter(program));
  hd_program_mark_use(program);
  hd_status status = hd_program_make_ready(owner);
  if (!status && owner->plan && (owner->plan->formula_count || owner->plan->size_count))
    hd_live_set(&owner->live, ports->inputs, &status);
  return status ? hd_program_leave(program, status) : NULL;
}

// Puts the program's own buffers in `ports` if its outputs are dynamic.
static hd_status start(hd_program *program, hd_ports *ports) {
  hd_program *owner = program->owner;
  if (owner->live.has_counts) {
    program->own.results = NULL;
    HD_TRY(hd_results_begin(&program->results, &owner->live, ports));
    ports->outputs = program->results.buffers;
  }
  return owner->driver->bind(owner->executable, ports);
}

// Counts that do not fit each other may well lead to a fault, so they are reported first.
static hd_status finish(hd_program *program, const hd_ports *ports) {
  hd_program *owner = program->owner;
  bool has_counts = owner->live.has_counts;
  if (has_counts && owner->driver->read_sizes) HD_TRY(owner->driver->read_sizes(owner->executable));
  hd_status misfit = has_counts ? hd_live_take_counts(&owner->live) : NULL;
  hd_status status = owner->driver->finish(owner->executable, ports);
  if (!status) status = hd_program_take_fault(owner);
  if (misfit && !(status && hd_is_assumption(hd_status_message(status)))) {
    hd_status_free(status);
    status = hd_status_make(HD_INVALID, HD_ASSUMES_SIZES " that %s", hd_status_message(misfit));
  }
  hd_status_free(misfit);
  HD_TRY(status);
  if (!has_counts) return NULL;
  hd_results_end(&program->results, &owner->live);
  hd_program_recount_launches(program);
  program->own.results = program->results.tensors;
  return NULL;
}

// Without `out_ms`, the launches are not timed.
static hd_status run_plan(hd_program *program, hd_ports ports, int repeats, double *out_ms) {
  hd_program *owner = program->owner;
  HD_TRY(start(program, &ports));
  if (ports.checks_first) {
    owner->driver->check(owner->executable);
    HD_TRY(hd_program_take_fault(owner));
  }
  for (int at = 0; at < repeats; at++)
    HD_TRY(owner->driver->launch(owner->executable, out_ms ? &out_ms[at] : NULL));
  return finish(program, &ports);
}

hd_status hd_program_run_ports(hd_program *program, const hd_ports *ports) {
  HD_TRY(hd_program_check_ports(program, ports));
  HD_TRY(enter_run(program, ports));
  return hd_program_leave(
      program, program->composite ? program->composite->run(program->composite, ports->inputs, ports->outputs)
                                  : run_plan(program, *ports, 1, NULL));
}

static bool has_state(const hd_program *program) {
  return program->plan && program->plan->state_count;
}

static hd_status run_or_pass_on(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                                void *argument);

static bool is_dynamic(const hd_program *program) {
  return program->outline->output_count && program->owner->outline->outputs[0].is_dynamic;
}

static hd_status run_holding(hd_program *program, const hd_tensor *inputs, hd_port_runner *run,
                             void *argument);

// A successor may hold results for which the caller has given buffers, or need buffers that it has not.
static hd_status run_successor(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                               void *argument) {
  hd_program *successor = program->successor;
  bool needs_buffers = is_dynamic(program) && !is_dynamic(successor);
  hd_status status = needs_buffers ? run_holding(successor, ports->inputs, run, argument)
                                   : run_or_pass_on(successor, ports, run, argument);
  if (needs_buffers) program->outline->results = status ? NULL : successor->outline->results;
  hd_program_mark_use(program);
  program->has_passed_on = is_dynamic(program) == is_dynamic(successor);
  for (int at = 0; !status && !is_dynamic(program) && hd_program_result(successor, at); at++) {
    const hd_tensor *result = hd_program_result(successor, at);
    if (result->size && result->size <= ports->outputs[at].size)
      memcpy(ports->outputs[at].data, result->data, result->size);
  }
  return status;
}

static hd_status run_or_pass_on(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                                void *argument) {
  program->has_passed_on = false;
  bool has_successor = program->successor && hd_program_accepts(program->successor, ports->inputs);
  if (has_successor && program->is_outgrown) return run_successor(program, ports, run, argument);
  hd_status status = run(program, ports, argument);
  if (!status || !program->replanner.make) return status;
  bool needs_room = strstr(hd_status_message(status), HD_ASSUMES_ROOM) != NULL;
  if (!needs_room && !strstr(hd_status_message(status), HD_ASSUMES_SIZES)) return status;
  hd_status_free(status);
  if (has_successor) return run_successor(program, ports, run, argument);
  hd_program *former = program->successor; // whose results may be these inputs
  HD_TRY(program->replanner.make(&program->replanner, ports->inputs, needs_room, &program->successor));
  program->is_outgrown = needs_room;
  status = run_successor(program, ports, run, argument);
  hd_program_destroy(former);
  return status;
}

static hd_status run_host_ports(hd_program *program, const hd_ports *ports, hd_port_runner *run,
                                void *argument) {
  if (!has_state(program)) return run_or_pass_on(program, ports, run, argument);
  HD_TRY(hd_program_check_ports(program, ports));
  hd_sessions_settle(program->device);
  return hd_states_lend(program->device, program, ports, run, argument);
}

// For a program whose outputs are not dynamic: runs it with buffers of its own.
static hd_status run_holding(hd_program *program, const hd_tensor *inputs, hd_port_runner *run,
                             void *argument) {
  program->outline->results = NULL;
  HD_TRY(hd_results_hold(&program->results, hd_program_ports(program), inputs));
  HD_TRY(run_host_ports(program, &(hd_ports){.inputs = inputs, .outputs = program->results.buffers}, run,
                        argument));
  program->has_passed_on = false;
  program->outline->results = program->results.tensors;
  return NULL;
}

static bool has_no_buffers(const hd_buffer *outputs, int count) {
  for (int at = 0; at < count; at++)
    if (outputs[at].data || outputs[at].size) return false;
  return true;
}

// Calls `run` with the caller's buffers as ports, or else with the program's own.
static hd_status run_given(hd_program *program, const hd_tensor *inputs, int input_count,
                           const hd_buffer *outputs, int output_count, hd_port_runner *run, void *argument) {
  HD_TRY(hd_program_check_counts(program, inputs, input_count, outputs, output_count));
  if (!is_dynamic(program) && has_no_buffers(outputs, output_count))
    return run_holding(program, inputs, run, argument);
  if (!is_dynamic(program)) program->outline->results = NULL;
  return run_host_ports(program, &(hd_ports){.inputs = inputs, .outputs = outputs}, run, argument);
}

static hd_status run_once(hd_program *program, const hd_ports *ports, void *unused) {
  (void)unused;
  return hd_program_run_ports(program, ports);
}

hd_status hd_program_run(hd_program *program, const hd_tensor *inputs, int input_count,
                         const hd_buffer *outputs, int output_count) {
  return run_given(program, inputs, input_count, outputs, output_count, run_once, NULL);
}

static hd_status enqueue_plan(hd_program *program, const hd_device_run *run) {
  hd_program *owner = program->owner;
  HD_TRY(hd_status_prefix(hd_program_take_fault(owner), "an earlier run"));
  uint64_t captures = owner->executable->captures;
  hd_status status = owner->driver->enqueue(owner->executable, run);
  if (owner->executable->captures != captures) program->is_captured = owner->is_captured = true;
  return status;
}

hd_status hd_program_enqueue_ports(hd_program *program, const hd_ports *ports, void *stream) {
  HD_TRY(hd_program_check_ports(program, ports));
  if (program->composite)
    return hd_status_make(HD_UNSUPPORTED, "hd_program_enqueue takes one plan on one device, and %s",
                          program->composite->description);
  if (program->owner->live.has_counts)
    return hd_status_make(
        HD_UNSUPPORTED,
        "hd_program_enqueue takes outputs of known shapes, and this model has sizes that depend on data");
  if (!program->driver->enqueue)
    return hd_status_make(HD_UNSUPPORTED, "hd_program_enqueue is for cuda devices, and the program is on %s",
                          program->outline->info.device->id);
  HD_TRY(enter_run(program, ports));
  return hd_program_leave(program, enqueue_plan(program, &(hd_device_run){*ports, program->pinned, stream}));
}

hd_status hd_program_enqueue(hd_program *program, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, void *stream) {
  HD_TRY(hd_program_check_counts(program, inputs, input_count, outputs, output_count));
  if (has_state(program))
    return hd_status_make(HD_UNSUPPORTED, "the program has state, so only a session can queue its runs");
  return hd_program_enqueue_ports(program, &(hd_ports){.inputs = inputs, .outputs = outputs}, stream);
}

hd_status hd_program_wait(hd_program *program) {
  if (!program) return hd_status_make(HD_INVALID, "the program is NULL");
  if (program->composite || !program->driver->wait) return NULL;
  if (has_state(program)) hd_sessions_settle(program->device); // a fault belongs to the session that met it
  HD_TRY(hd_program_enter(program));
  return hd_program_leave(program, hd_program_wait_for_runs(program->owner));
}

static hd_status wait_for_faults(hd_program *program) {
  if (!program->executable) return hd_program_take_fault(program);
  HD_TRY(program->driver->wait_for_checks(program->executable));
  for (uint32_t at = 0; at < program->plan->fault_count; at++)
    if (program->executable->faults[at]) return hd_program_wait_for_runs(program);
  return hd_program_take_fault(program);
}

hd_status hd_program_wait_for_faults(hd_program *program) {
  HD_TRY(hd_program_enter(program));
  return hd_program_leave(program, wait_for_faults(program->owner));
}

hd_status hd_program_retire(hd_program *program) {
  return program->owner->holders > 1 ? NULL : hd_status_prefix(hd_program_wait(program), "an earlier run");
}

// ---- Timing ----

static int compare_times(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

// `samples` has a row of `repeats` times for each launch.
static hd_status take_medians(hd_program *program, size_t repeats, double *samples, double *out_ms) {
  size_t count = program->plan->launch_count;
  for (size_t repeat = 0; repeat < repeats; repeat++) {
    HD_TRY(program->driver->profile(program->executable, out_ms));
    for (size_t at = 0; at < count; at++) samples[at * repeats + repeat] = out_ms[at];
  }
  for (size_t at = 0; at < count; at++) {
    double *row = &samples[at * repeats];
    qsort(row, repeats, sizeof *row, compare_times);
    out_ms[at] = (row[(repeats - 1) / 2] + row[repeats / 2]) / 2;
  }
  return NULL;
}

static hd_status profile_plan(hd_program *program, hd_ports ports, int repeats, double *out_ms) {
  double *samples = calloc((size_t)repeats * program->plan->launch_count + 1, sizeof *samples);
  if (!samples) return hd_out_of_memory();
  hd_status status = start(program, &ports);
  if (!status) status = take_medians(program->owner, (size_t)repeats, samples, out_ms);
  free(samples);
  return status ? status : finish(program, &ports);
}

typedef struct {
  int repeats;
  double *out_ms;
  bool is_by_launch;
  int launch_count; // that `out_ms` then has room for
} timing;

static hd_status time_ports(hd_program *program, const hd_ports *ports, void *argument) {
  const timing *t = argument;
  if (t->repeats < 1 || !t->out_ms)
    return hd_status_make(HD_INVALID, "timing needs at least one repeat, and room for the times");
  if (t->is_by_launch && t->launch_count != program->outline->info.launch_count)
    return hd_status_make(HD_UNSUPPORTED,
                          "these inputs need another plan than the last run did: run them first");
  HD_TRY(hd_program_check_ports(program, ports));
  HD_TRY(enter_run(program, ports));
  hd_composite *whole = program->composite;
  if (whole)
    return hd_program_leave(program, (t->is_by_launch ? whole->profile : whole->time)(
                                         whole, ports->inputs, ports->outputs, t->repeats, t->out_ms));
  return hd_program_leave(
      program, (t->is_by_launch ? profile_plan : run_plan)(program, *ports, t->repeats, t->out_ms));
}

hd_status hd_program_time(hd_program *program, const hd_tensor *inputs, int input_count,
                          const hd_buffer *outputs, int output_count, int repeats, double *out_ms) {
  return run_given(program, inputs, input_count, outputs, output_count, time_ports,
                   &(timing){repeats, out_ms, false, 0});
}

hd_status hd_program_profile(hd_program *program, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, int repeats, double *out_ms) {
  return run_given(
      program, inputs, input_count, outputs, output_count, time_ports,
      &(timing){repeats, out_ms, true, program ? hd_program_get_info(program)->launch_count : 0});
}
