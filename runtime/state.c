#include "runtime/state.h"

#include "runtime/half.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// A cache starts with room for this many steps, or bytes if that is less, and the room then doubles.
enum { FIRST_LENGTH = 1024, MOST_FIRST_BYTES = 1 << 20 };

static uint64_t stored_bytes(const hd_state *state, const hd_shape *shape) {
  return (uint64_t)hd_shape_elements(shape) * hd_dtype_size((hd_dtype)state->link.stored_type);
}

// ---- Memory ----

static void release(hd_device *device, hd_state_memory *memory) {
  if (!memory->memory) return;
  hd_status status = hd_device_enter(device);
  if (!status) {
    device->driver->release(device, memory->memory, memory->room);
    hd_device_leave(device);
  }
  hd_status_free(status);
  *memory = (hd_state_memory){0};
}

static hd_status copy(hd_device *device, void *to, void *from, uint64_t size) {
  if (!size) return NULL;
  HD_TRY(hd_device_enter(device));
  hd_status status = device->driver->copy(device, to, from, size);
  hd_device_leave(device);
  return status;
}

// After a failure, the memory is as it was.
static hd_status enlarge(hd_device *device, hd_state_memory *memory, uint64_t room, uint64_t kept_bytes) {
  if (memory->memory && device->info.api == HD_CPU) {
    HD_TRY(hd_pages_grow(memory->room, room, "state", &memory->memory));
    memory->room = room;
    return NULL;
  }
  hd_state_memory larger = {NULL, room};
  HD_TRY(hd_device_enter(device));
  hd_status status = device->driver->allocate(device, room, false, &larger.memory);
  hd_device_leave(device);
  if (!status) status = copy(device, larger.memory, memory->memory, kept_bytes);
  release(device, status ? &larger : memory);
  if (!status) *memory = larger;
  return status;
}

static uint64_t room_to_grow(const hd_state *state, const hd_shape *shape, uint64_t old_room) {
  if (state->link.axis < 0) return 0;
  hd_shape first = *shape;
  first.dims[state->link.axis] = FIRST_LENGTH;
  uint64_t bytes = stored_bytes(state, &first);
  return old_room ? 2 * old_room : bytes < MOST_FIRST_BYTES ? bytes : MOST_FIRST_BYTES;
}

// Makes room for a tensor of this shape, and keeps the memory's first bytes.
static hd_status reserve(hd_device *device, const hd_state *state, hd_state_memory *memory,
                         const hd_shape *shape, uint64_t kept_bytes) {
  uint64_t bytes = stored_bytes(state, shape);
  if (memory->memory && bytes <= memory->room) return NULL;
  uint64_t least = hd_round_up(bytes ? bytes : 1, HD_PLAN_ALIGNMENT);
  uint64_t roomy = hd_round_up(room_to_grow(state, shape, memory->room), HD_PLAN_ALIGNMENT);
  // When memory runs short, smaller steps still work.
  for (uint64_t extra = roomy > least ? roomy - least : 0;; extra /= 8) {
    hd_status status = enlarge(device, memory, least + hd_round_up(extra, HD_PLAN_ALIGNMENT), kept_bytes);
    if (!extra || hd_status_code(status) != HD_OUT_OF_MEMORY)
      return hd_status_prefix(status, "state '%s'", state->info.name);
    hd_status_free(status);
  }
}

static void swap(hd_state *state) {
  hd_state_memory now = state->now;
  state->now = state->spare;
  state->spare = now;
}

// ---- Making ----

void hd_state_set_shape(hd_state *state, const hd_shape *shape) {
  state->info.shape = *shape;
  state->info.size = (size_t)hd_shape_elements(shape) * hd_dtype_size(state->info.type);
}

hd_shape hd_first_state_shape(const hd_plan_state *link, const hd_shape *declared) {
  hd_shape shape = *declared;
  for (int axis = 0; axis < shape.rank; axis++)
    if (axis == link->axis || shape.dims[axis] < 0) shape.dims[axis] = axis != link->axis;
  return shape;
}

hd_status hd_states_create(hd_device *device, const hd_plan_state *links, uint32_t count,
                           const hd_tensor_info *inputs, uint32_t port_count, hd_states *out_states) {
  hd_states *states = out_states;
  *states = (hd_states){.device = device,
                        .items = calloc(count + 1, sizeof *states->items),
                        .places = calloc(port_count + 1, sizeof *states->places)};
  if (!states->items || !states->places) return hd_out_of_memory();
  states->count = count;
  for (uint32_t at = 0; at < count; at++) {
    const hd_tensor_info *input = &inputs[links[at].input];
    hd_state *state = &states->items[at];
    *state = (hd_state){links[at], .info = {input->name, input->type, .has_shape = true},
                        .declared = input->shape, .is_zero = true};
    if (links[at].axis >= 0) state->declared.dims[links[at].axis] = -1;
    hd_shape shape = hd_first_state_shape(&links[at], &input->shape);
    hd_state_set_shape(state, &shape);
  }
  return NULL;
}

void hd_states_destroy(hd_states *states) {
  for (hd_state *state = states->items; states->count; states->count--, state++) {
    release(states->device, &state->now);
    release(states->device, &state->spare);
  }
  free(states->items);
  free(states->places);
}

hd_status hd_state_check(const hd_state *state, hd_dtype type, const hd_shape *shape, const char *source) {
  const hd_shape *declared = &state->declared;
  if (type != state->info.type || shape->rank != declared->rank)
    return hd_status_make(HD_INVALID, "state '%s' is %s with %d axes, but %s is %s with %d", state->info.name,
                          hd_dtype_name(state->info.type), declared->rank, source, hd_dtype_name(type),
                          shape->rank);
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] < 0 || (declared->dims[axis] >= 0 && shape->dims[axis] != declared->dims[axis]))
      return hd_status_make(HD_INVALID, "state '%s' cannot have the extent %" PRId64 " of %s on axis %d",
                            state->info.name, shape->dims[axis], source, axis);
  return NULL;
}

// ---- Reading and writing ----

static void convert_run(char *to, hd_dtype to_type, const char *from, hd_dtype from_type, size_t count) {
  if (to_type == from_type) {
    memcpy(to, from, count * hd_dtype_size(to_type));
    return;
  }
  for (size_t at = 0; at < count; at++)
    if (to_type == HD_F32)
      ((float *)to)[at] = (float)hd_half_to_real(from_type, ((const uint16_t *)from)[at]);
    else
      ((uint16_t *)to)[at] = hd_real_to_half(to_type, ((const float *)from)[at]);
}

// The model's tensor is [outer, length, inner], and the stored one is [length, outer, inner].
static void rearrange(const hd_state *state, const hd_shape *shape, char *to, const char *from,
                      bool is_storing) {
  size_t outer = 1, length = 1, inner = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    *(axis < state->link.axis    ? &outer
      : axis == state->link.axis ? &length
                                 : &inner) *= (size_t)shape->dims[axis];
  hd_dtype given = state->info.type, stored = (hd_dtype)state->link.stored_type;
  for (size_t row = 0; row < outer; row++) {
    for (size_t step = 0; step < length; step++) {
      size_t in_given = (row * length + step) * inner * hd_dtype_size(given);
      size_t in_stored = (step * outer + row) * inner * hd_dtype_size(stored);
      if (is_storing)
        convert_run(to + in_stored, stored, from + in_given, given, inner);
      else
        convert_run(to + in_given, given, from + in_stored, stored, inner);
    }
  }
}

hd_status hd_state_read(hd_device *device, const hd_state *state, void *out) {
  if (!state->info.size) return NULL;
  if (state->is_zero) {
    memset(out, 0, state->info.size);
    return NULL;
  }
  uint64_t size = stored_bytes(state, &state->info.shape);
  HD_TRY(hd_device_enter(device));
  char *stored = malloc(size);
  hd_status status =
      stored ? device->driver->read(device, state->now.memory, stored, size) : hd_out_of_memory();
  hd_device_leave(device);
  if (stored && !status) rearrange(state, &state->info.shape, out, stored, false);
  free(stored);
  return status;
}

hd_status hd_state_reserve(hd_device *device, hd_state *state, const hd_shape *shape) {
  return reserve(device, state, &state->now, shape,
                 state->is_zero ? 0 : stored_bytes(state, &state->info.shape));
}

// NULL `data` is zeros.
static hd_status store(hd_device *device, hd_state *state, const hd_shape *shape, const void *data) {
  HD_TRY(hd_state_reserve(device, state, shape));
  uint64_t size = stored_bytes(state, shape);
  if (!size) return NULL;
  HD_TRY(hd_device_enter(device));
  char *stored = calloc(size, 1);
  if (stored && data) rearrange(state, shape, stored, data, true);
  hd_status status =
      stored ? device->driver->write(device, state->now.memory, 0, stored, size) : hd_out_of_memory();
  hd_device_leave(device);
  free(stored);
  return status;
}

hd_status hd_state_write(hd_device *device, hd_state *state, const hd_shape *shape, const void *data) {
  HD_TRY(store(device, state, shape, data));
  state->is_zero = false;
  hd_state_set_shape(state, shape);
  return NULL;
}

// ---- Runs ----

// A state that was written before any plan said how it is stored has the model's type.
static hd_status change_stored_type(hd_device *device, hd_state *state, uint32_t type) {
  void *values = malloc(state->info.size + 1);
  if (!values) return hd_out_of_memory();
  hd_state changed = *state;
  changed.link.stored_type = type;
  changed.now = (hd_state_memory){0};
  changed.is_zero = true;
  hd_status status = hd_state_read(device, state, values);
  if (!status) status = hd_state_write(device, &changed, &state->info.shape, values);
  free(values);
  release(device, status ? &changed.now : &state->now);
  if (!status) *state = changed;
  return status;
}

bool hd_has_separate_checks(const hd_plan *plan) {
  for (const hd_plan_launch *launch = plan->launches; launch < plan->launches + plan->launch_count;
       launch++) {
    if (hd_launch_uses(launch, HD_REGION_FAULTS) &&
        (hd_launch_uses(launch, HD_REGION_ARENA) || hd_launch_uses(launch, HD_REGION_OUTPUT) ||
         hd_launch_uses(launch, HD_REGION_VARIABLE)))
      return false;
  }
  return !plan->step_count;
}

// A run that overwrites a state must not fail afterwards. Either the run's checks go first, or the state is
// saved.
static hd_status guard_overwriting(hd_states *states, hd_state *state, const hd_program *program) {
  const hd_plan *plan = hd_program_plan(program);
  bool has_counts = hd_program_output(program, 0)->is_dynamic; // they may fail to meet a condition
  if ((!plan->fault_count && !plan->step_count && !has_counts) || states->checks_first) return NULL;
  states->checks_first = !has_counts && states->device->driver->check && hd_has_separate_checks(plan);
  if (states->checks_first) return NULL;
  state->is_old_in_spare = true;
  HD_TRY(reserve(states->device, state, &state->spare, &state->info.shape, 0));
  return copy(states->device, state->spare.memory, state->now.memory,
              stored_bytes(state, &state->info.shape));
}

static hd_status place(hd_states *states, hd_state *state, const hd_program *program,
                       const hd_plan_state *link) {
  hd_device *device = states->device;
  const hd_plan *plan = hd_program_plan(program);
  const hd_shape *given = &hd_program_input(program, (int)link->input)->shape;
  const hd_shape *result = &hd_program_output(program, (int)link->output)->shape;
  if (state->is_zero) {
    state->link.stored_type = link->stored_type;
    HD_TRY(store(device, state, given, NULL));
  }
  if (state->link.stored_type != link->stored_type)
    HD_TRY(change_stored_type(device, state, link->stored_type));
  state->link.update = link->update;
  state->is_old_in_spare = link->update == HD_STATE_SWAPS;
  hd_state_memory *target = link->update == HD_STATE_SWAPS ? &state->spare : &state->now;
  HD_TRY(reserve(device, state, target, result, target == &state->now ? stored_bytes(state, given) : 0));
  if (link->update == HD_STATE_OVERWRITES && !state->is_zero)
    HD_TRY(guard_overwriting(states, state, program));
  if (!state->is_old_in_spare) release(device, &state->spare);
  states->places[link->input].memory = state->now.memory;
  states->places[plan->input_count + link->output].memory = target->memory;
  return NULL;
}

hd_status hd_states_place(hd_states *states, const hd_program *program) {
  const hd_plan *plan = hd_program_plan(program);
  states->checks_first = false;
  for (uint32_t at = 0; at < states->count; at++)
    HD_TRY(place(states, &states->items[at], program, &plan->states[at]));
  return NULL;
}

static const hd_shape *next_shape(const hd_state *state, const hd_program *program) {
  const hd_tensor *result = hd_program_result(program, (int)state->link.output);
  return result ? &result->shape : &hd_program_output(program, (int)state->link.output)->shape;
}

void hd_states_commit(hd_states *states, const hd_program *program) {
  for (hd_state *state = states->items; state < states->items + states->count; state++) {
    state->old_shape = state->info.shape;
    state->was_zero = state->is_zero;
    state->is_zero = false;
    hd_state_set_shape(state, next_shape(state, program));
    if (state->link.update == HD_STATE_SWAPS) swap(state);
  }
}

void hd_states_undo(hd_states *states) {
  for (hd_state *state = states->items; state < states->items + states->count; state++) {
    hd_state_set_shape(state, &state->old_shape);
    state->is_zero = state->was_zero;
    if (state->is_old_in_spare) swap(state);
  }
}

// ---- States that a caller gives ----

static hd_status take_given(hd_states *states, hd_device *device, hd_program *program,
                            const hd_ports *ports) {
  const hd_plan *plan = hd_program_plan(program);
  HD_TRY(hd_states_create(device, plan->states, plan->state_count, hd_program_input(program, 0),
                          plan->input_count + plan->output_count, states));
  for (hd_state *state = states->items; state < states->items + states->count; state++) {
    const hd_tensor *given = &ports->inputs[state->link.input];
    HD_TRY(hd_state_write(device, state, &given->shape, given->data));
  }
  return hd_states_place(states, program);
}

hd_status hd_states_lend(hd_device *device, hd_program *program, const hd_ports *ports, hd_port_runner *run,
                         void *argument) {
  hd_states states = {0};
  hd_status status = take_given(&states, device, program, ports);
  if (!status)
    status =
        run(program,
            &(hd_ports){
                .inputs = ports->inputs, .outputs = ports->outputs, .places = states.places, .is_lent = true},
            argument);
  if (!status) hd_states_commit(&states, program);
  for (uint32_t at = 0; !status && at < states.count; at++) {
    uint32_t output = states.items[at].link.output;
    const hd_tensor *result = hd_program_result(program, (int)output);
    status =
        hd_state_read(device, &states.items[at], result ? (void *)result->data : ports->outputs[output].data);
  }
  hd_states_destroy(&states);
  return status;
}
