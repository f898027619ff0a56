#include "runtime/session.h"

#include "runtime/state.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct hd_session {
  hd_session_source source;
  hd_session *next; // on its device
  hd_states states;
  hd_use use; // while their memory changes
  // The ports that are not states, by their numbers in the model.
  int *inputs, *outputs;
  int input_count, output_count;
  // All of the model's ports, for the run at hand.
  hd_tensor *tensors;
  hd_buffer *buffers;
  hd_program *program;  // of the latest run, or NULL. It is the session's own view, unless it is a composite.
  bool is_stale;        // another program may suit `tensors` better
  hd_status unreported; // the failure of a queued run
};

// ---- Making ----

static int list_others(int *others, int count, const hd_session_source *source, bool are_inputs) {
  int listed = 0;
  for (int port = 0; port < count; port++) {
    bool is_state = false;
    for (const hd_plan_state *it = source->states; it < source->states + source->state_count; it++)
      is_state |= (are_inputs ? it->input : it->output) == (uint32_t)port;
    if (!is_state) others[listed++] = port;
  }
  return listed;
}

static hd_status fill(hd_session *s) {
  const hd_session_source *source = &s->source;
  s->inputs = calloc((size_t)source->input_count, sizeof *s->inputs);
  s->outputs = calloc((size_t)source->output_count, sizeof *s->outputs);
  s->tensors = calloc((size_t)source->input_count, sizeof *s->tensors);
  s->buffers = calloc((size_t)source->output_count, sizeof *s->buffers);
  if (!s->inputs || !s->outputs || !s->tensors || !s->buffers) return hd_out_of_memory();
  for (int at = 0; at < source->input_count; at++) s->tensors[at].type = source->inputs[at].type;
  s->input_count = list_others(s->inputs, source->input_count, source, true);
  s->output_count = list_others(s->outputs, source->output_count, source, false);
  return hd_states_create(source->device, source->states, (uint32_t)source->state_count, source->inputs,
                          (uint32_t)(source->input_count + source->output_count), &s->states);
}

hd_status hd_session_create(const hd_session_source *source, hd_session **out_session) {
  if (!source->state_count)
    return hd_status_make(HD_INVALID, "%s has no state: declare it when the model is loaded or exported",
                          source->name);
  hd_session *s = calloc(1, sizeof *s);
  if (!s) return hd_out_of_memory();
  *s = (hd_session){.source = *source, .next = source->device->sessions};
  source->device->sessions = s;
  hd_status status = fill(s);
  if (status)
    hd_session_destroy(s);
  else
    *out_session = s;
  return status;
}

void hd_session_destroy(hd_session *s) {
  if (!s) return;
  hd_device *device = s->source.device;
  hd_sessions_settle(device);
  hd_session **link = &device->sessions;
  while (*link != s) link = &(*link)->next;
  *link = s->next;
  if (!hd_use_was_cut_short(&s->use)) hd_states_destroy(&s->states);
  hd_program_destroy(s->program);
  hd_status_free(s->unreported);
  free(s->inputs);
  free(s->outputs);
  free(s->tensors);
  free(s->buffers);
  free(s);
}

void hd_sessions_destroy(hd_device *device) {
  for (hd_session *s = device->sessions, *next; s; s = next) {
    next = s->next;
    hd_session_destroy(s);
  }
}

// ---- Queued runs ----

void hd_sessions_settle(hd_device *device) {
  hd_session *s = device->unsettled;
  if (!s) return;
  device->unsettled = NULL;
  s->unreported = hd_status_prefix(hd_program_wait_for_faults(s->program), "an earlier run, which is undone");
  if (s->unreported) hd_states_undo(&s->states);
}

// Every call that uses the states starts with this.
static hd_status settle(hd_session *s) {
  if (!s) return hd_status_make(HD_INVALID, "the session is NULL");
  HD_TRY(hd_use_check(&s->use));
  hd_sessions_settle(s->source.device);
  hd_status status = s->unreported;
  s->unreported = NULL;
  return status;
}

hd_status hd_session_wait(hd_session *s) {
  HD_TRY(settle(s));
  return s->program ? hd_program_wait(s->program) : NULL;
}

// ---- Asking ----

int hd_session_input_count(const hd_session *s) {
  return s->input_count;
}

int hd_session_output_count(const hd_session *s) {
  return s->output_count;
}

int hd_session_state_count(const hd_session *s) {
  return s->source.state_count;
}

const hd_tensor_info *hd_session_input(const hd_session *s, int index) {
  if (index < 0 || index >= s->input_count) return NULL;
  return s->program ? hd_program_input(s->program, s->inputs[index]) : &s->source.inputs[s->inputs[index]];
}

const hd_tensor_info *hd_session_output(const hd_session *s, int index) {
  if (index < 0 || index >= s->output_count) return NULL;
  return s->program ? hd_program_output(s->program, s->outputs[index])
                    : &s->source.outputs[s->outputs[index]];
}

const hd_tensor *hd_session_result(const hd_session *s, int index) {
  return s->program && hd_session_output(s, index) ? hd_program_result(s->program, s->outputs[index]) : NULL;
}

const hd_tensor_info *hd_session_state(const hd_session *s, int index) {
  return index >= 0 && index < s->source.state_count ? &s->states.items[index].info : NULL;
}

int64_t hd_session_length(const hd_session *s) {
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++)
    if (state->link.axis >= 0) return state->info.shape.dims[state->link.axis];
  return 0;
}

// ---- Changing the states ----

// Ends a use, and passes its status on.
static hd_status after_use(hd_session *s, hd_status status) {
  hd_use_end(&s->use);
  return status;
}

static hd_status check_index(const hd_session *s, int index) {
  if (hd_session_state(s, index)) return NULL;
  return hd_status_make(HD_INVALID, "the session has %d states, and no number %d", s->source.state_count,
                        index);
}

static hd_status check_buffer(const hd_tensor_info *info, const hd_shape *shape, const void *data,
                              size_t size) {
  uint64_t needed = hd_plan_tensor_bytes(&(hd_plan_tensor){.type = info->type, .shape = *shape});
  if (!needed || (data && size >= needed && (uintptr_t)data % hd_dtype_size(info->type) == 0)) return NULL;
  return hd_status_make(HD_INVALID, "state '%s' needs a buffer of %" PRIu64 " bytes that is aligned to %zu",
                        info->name, needed, hd_dtype_size(info->type));
}

hd_status hd_session_read(hd_session *s, int index, hd_buffer out) {
  HD_TRY(settle(s));
  HD_TRY(check_index(s, index));
  const hd_state *state = &s->states.items[index];
  HD_TRY(check_buffer(&state->info, &state->info.shape, out.data, out.size));
  return hd_state_read(s->source.device, state, out.data);
}

hd_status hd_session_write(hd_session *s, int index, const hd_tensor *values) {
  HD_TRY(settle(s));
  HD_TRY(check_index(s, index));
  if (!values) return hd_status_make(HD_INVALID, "the values are NULL");
  hd_state *state = &s->states.items[index];
  HD_TRY(hd_state_check(state, values->type, &values->shape, "the tensor given"));
  HD_TRY(check_buffer(&state->info, &values->shape, values->data, values->size));
  HD_TRY(hd_use_begin(&s->use));
  return after_use(s, hd_state_write(s->source.device, state, &values->shape, values->data));
}

static void set_length(hd_state *state, int64_t length) {
  hd_shape shape = state->info.shape;
  shape.dims[state->link.axis] = length;
  hd_state_set_shape(state, &shape);
}

void hd_session_reset(hd_session *s) {
  hd_status_free(settle(s));
  for (uint32_t at = 0; s && at < s->states.count; at++) {
    hd_state *state = &s->states.items[at];
    if (state->link.axis >= 0) set_length(state, 0);
    state->is_zero = true;
  }
}

static hd_status check_cut(const hd_state *state, int64_t length) {
  if (state->link.axis < 0)
    return hd_status_make(HD_INVALID, "state '%s' has no axis that grows, so it cannot be cut back",
                          state->info.name);
  int64_t present = state->info.shape.dims[state->link.axis];
  if (length >= 0 && length <= present) return NULL;
  return hd_status_make(HD_INVALID,
                        "state '%s' has the length %" PRId64 ", and cannot be cut back to %" PRId64,
                        state->info.name, present, length);
}

hd_status hd_session_cut(hd_session *s, int index, int64_t length) {
  HD_TRY(settle(s));
  if (index != HD_ALL_STATES) HD_TRY(check_index(s, index));
  hd_state *first = s->states.items + (index == HD_ALL_STATES ? 0 : index);
  hd_state *end = first + (index == HD_ALL_STATES ? s->states.count : 1);
  for (const hd_state *state = first; state < end; state++) HD_TRY(check_cut(state, length));
  for (hd_state *state = first; state < end; state++) set_length(state, length);
  return NULL;
}

// ---- Finding the program ----

static hd_status check_inputs(const hd_session *s, const hd_tensor *inputs, int count) {
  if (count != s->input_count || (count && !inputs))
    return hd_status_make(HD_INVALID, "the session takes %d inputs beside its states, but was given %d",
                          s->input_count, inputs ? count : 0);
  for (int at = 0; at < count; at++)
    if (inputs[at].shape.rank < 0 || inputs[at].shape.rank > HD_MAX_RANK)
      return hd_status_make(HD_INVALID, "input '%s' has %d axes; the limit is %d",
                            hd_session_input(s, at)->name, inputs[at].shape.rank, HD_MAX_RANK);
  return NULL;
}

// Zeros have the batch of the inputs that they first meet.
static void gather_state(hd_session *s, const hd_state *state) {
  hd_shape *shape = &s->tensors[state->link.input].shape;
  *shape = state->info.shape;
  for (int axis = 0; state->is_zero && axis < shape->rank; axis++) {
    hd_port_axis like = state->link.like[axis];
    if (like.input >= 0 && like.axis < s->tensors[like.input].shape.rank)
      shape->dims[axis] = s->tensors[like.input].shape.dims[like.axis];
  }
}

// Whether each axis rounds up to the same power of 2 in both. A plan for many tokens may run a few, or a
// single one, but the model may have a quicker plan for those.
static bool are_alike_in_size(const hd_shape *a, const hd_shape *b) {
  for (int axis = 0; axis < a->rank; axis++) {
    uint64_t x = (uint64_t)a->dims[axis] - 1, y = (uint64_t)b->dims[axis] - 1;
    if ((x ^ y) > (x & y)) return false; // their highest bits differ
  }
  return true;
}

static void gather_inputs(hd_session *s, const hd_tensor *inputs) {
  for (int at = 0; at < s->input_count; at++) {
    hd_tensor *tensor = &s->tensors[s->inputs[at]];
    s->is_stale |= !are_alike_in_size(&inputs[at].shape, &tensor->shape);
    *tensor = inputs[at];
  }
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++)
    gather_state(s, state);
}

// Gives the latest program the shapes at hand, if it can have them.
static bool keep_program(hd_session *s) {
  if (!s->program || s->is_stale) return false;
  if (hd_program_accepts(s->program, s->tensors)) return true;
  if (!hd_program_plan(s->program)) return false;
  hd_status misfit = hd_view_reshape(s->program, s->tensors);
  bool fits = !misfit;
  hd_status_free(misfit);
  return fits;
}

bool hd_session_has_program(hd_session *s, const hd_tensor *inputs, int input_count) {
  hd_status status = check_inputs(s, inputs, input_count);
  if (!status) gather_inputs(s, inputs);
  bool has_program = !status && keep_program(s);
  hd_status_free(status);
  return has_program;
}

// The model's own error for another batch names some layer, and not the state.
static hd_status blame_batch(const hd_session *s, hd_status status) {
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++) {
    for (int axis = 0; !state->is_zero && axis < state->info.shape.rank; axis++) {
      hd_port_axis like = state->link.like[axis];
      if (like.input < 0 || like.axis >= s->tensors[like.input].shape.rank) continue;
      int64_t kept = state->info.shape.dims[axis], given = s->tensors[like.input].shape.dims[like.axis];
      if (kept != given)
        return hd_status_prefix(status,
                                "input '%s' has a batch of %" PRId64 ", but state '%s' has one of %" PRId64
                                " until it is reset or written",
                                s->source.inputs[like.input].name, given, state->info.name, kept);
    }
  }
  return status;
}

static hd_status find_program(hd_session *s) {
  if (keep_program(s)) return NULL;
  hd_program *found, *own;
  hd_status status = s->source.find_program(s->source.model, s->tensors, s->source.input_count, &found);
  if (status) return blame_batch(s, status);
  if (hd_program_plan(found))
    HD_TRY(hd_program_view(found, s->tensors, &own));
  else
    own = hd_program_hold(found);
  hd_program_destroy(s->program);
  s->program = own;
  s->is_stale = false;
  return NULL;
}

hd_status hd_session_prepare(hd_session *s, const hd_tensor *inputs, int input_count) {
  HD_TRY(settle(s));
  HD_TRY(check_inputs(s, inputs, input_count));
  gather_inputs(s, inputs);
  return find_program(s);
}

// ---- Running ----

static hd_status gather_outputs(hd_session *s, const hd_buffer *outputs, int count) {
  if (count != s->output_count || (count && !outputs))
    return hd_status_make(HD_INVALID, "the session gives %d outputs beside its states, but was given %d",
                          s->output_count, outputs ? count : 0);
  for (int at = 0; at < count; at++) s->buffers[s->outputs[at]] = outputs[at];
  return NULL;
}

static hd_status check_result(const hd_state *state, hd_dtype type, const hd_shape *shape) {
  return hd_state_check(state, type, shape, "the output that feeds it");
}

static hd_status check_results(const hd_session *s) {
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++) {
    const hd_tensor_info *result = hd_program_output(s->program, (int)state->link.output);
    if (!result->is_dynamic) HD_TRY(check_result(state, result->type, &result->shape));
  }
  return NULL;
}

static hd_status check_counted_states(const hd_session *s) {
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++)
    HD_TRY(check_result(state, state->info.type, &state->info.shape));
  return NULL;
}

static bool keeps_states_on_device(const hd_program *program) {
  return hd_program_plan(program) && hd_program_plan(program)->state_count;
}

static hd_status run_on_device(hd_session *s, bool is_queued, void *stream) {
  HD_TRY(hd_states_place(&s->states, s->program));
  const hd_plan *plan = hd_program_plan(s->program);
  hd_ports ports = {.inputs = s->tensors,
                    .outputs = s->buffers,
                    .places = s->states.places,
                    .checks_first = s->states.checks_first,
                    .checks_ahead = is_queued && plan->fault_count && hd_has_separate_checks(plan)};
  hd_status status = is_queued ? hd_program_enqueue_ports(s->program, &ports, stream)
                               : hd_program_run_ports(s->program, &ports);
  hd_states_commit(&s->states, s->program);
  if (!status && hd_program_output(s->program, 0)->is_dynamic) status = check_counted_states(s);
  if (status) hd_states_undo(&s->states);
  if (!status && is_queued && plan->fault_count) s->source.device->unsettled = s;
  return status;
}

static hd_status fetch_states(hd_session *s) {
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++) {
    hd_tensor *input = &s->tensors[state->link.input];
    hd_buffer *output = &s->buffers[state->link.output];
    input->size = hd_program_input(s->program, (int)state->link.input)->size;
    input->data = calloc(input->size + 1, 1);
    output->size = hd_program_output(s->program, (int)state->link.output)->size;
    output->data = malloc(output->size + 1);
    if (!input->data || !output->data) return hd_out_of_memory();
    if (!state->is_zero) HD_TRY(hd_state_read(s->source.device, state, (void *)input->data));
  }
  return NULL;
}

static hd_tensor result_for(const hd_session *s, const hd_state *state) {
  int output = (int)state->link.output;
  const hd_tensor_info *info = hd_program_output(s->program, output);
  return info->is_dynamic ? *hd_program_result(s->program, output)
                          : (hd_tensor){info->type, info->shape, s->buffers[output].data, info->size};
}

static hd_status store_states(hd_session *s) {
  hd_state *end = s->states.items + s->states.count;
  for (hd_state *state = s->states.items; state < end; state++) {
    hd_tensor result = result_for(s, state);
    HD_TRY(check_result(state, result.type, &result.shape));
    HD_TRY(hd_state_reserve(s->source.device, state, &result.shape));
  }
  for (hd_state *state = s->states.items; state < end; state++) {
    hd_tensor result = result_for(s, state);
    HD_TRY(hd_state_write(s->source.device, state, &result.shape, result.data));
  }
  return NULL;
}

// For a program that has steps on the host.
static hd_status run_through_host(hd_session *s) {
  hd_status status = fetch_states(s);
  if (!status)
    status =
        hd_program_run(s->program, s->tensors, s->source.input_count, s->buffers, s->source.output_count);
  if (!status) status = store_states(s);
  for (const hd_state *state = s->states.items; state < s->states.items + s->states.count; state++) {
    free((void *)s->tensors[state->link.input].data);
    s->tensors[state->link.input].data = NULL;
    free(s->buffers[state->link.output].data);
    s->buffers[state->link.output] = (hd_buffer){0};
  }
  return status;
}

static hd_status prepare_run(hd_session *s, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count) {
  HD_TRY(hd_session_prepare(s, inputs, input_count));
  HD_TRY(gather_outputs(s, outputs, output_count));
  return check_results(s);
}

hd_status hd_session_run(hd_session *s, const hd_tensor *inputs, int input_count, const hd_buffer *outputs,
                         int output_count) {
  HD_TRY(prepare_run(s, inputs, input_count, outputs, output_count));
  HD_TRY(hd_use_begin(&s->use));
  return after_use(s,
                   keeps_states_on_device(s->program) ? run_on_device(s, false, NULL) : run_through_host(s));
}

hd_status hd_session_enqueue(hd_session *s, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, void *stream) {
  HD_TRY(prepare_run(s, inputs, input_count, outputs, output_count));
  if (keeps_states_on_device(s->program)) return run_on_device(s, true, stream);
  return hd_status_make(
      HD_UNSUPPORTED, "the states of %s pass through the host, so its runs cannot be queued", s->source.name);
}
