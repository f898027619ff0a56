// Tensors that stay on a device between runs: their memory, and what a run does to them.
//
// A state is dense, with its growing axis outermost. So a longer one only has more bytes at its end, and its
// layout depends on no plan.
#ifndef HEDDLE_RUNTIME_STATE_H
#define HEDDLE_RUNTIME_STATE_H

#include "runtime/program.h"

typedef struct {
  void *memory; // as the driver's `allocate` gave it, or NULL
  uint64_t room;
} hd_state_memory;

typedef struct {
  hd_plan_state link;  // with the stored type that it has now, and the update of the latest run
  hd_tensor_info info; // as the model's input, with the present shape and size
  hd_shape declared;   // -1 for a free axis
  bool is_zero;        // its values are zeros, which are not in memory yet
  hd_state_memory now, spare;
  // What undoes the latest run.
  hd_shape old_shape;
  bool was_zero, is_old_in_spare;
} hd_state;

typedef struct {
  hd_device *device;
  uint32_t count;
  hd_state *items;
  hd_buffer_place *places; // for hd_ports
  bool checks_first;       // likewise
} hd_states;

// 0 along the axis that grows, and 1 along any other that is free.
hd_shape hd_first_state_shape(const hd_plan_state *link, const hd_shape *declared);

// Each starts as zeros. `inputs` are all of the model's, as it declares them.
hd_status hd_states_create(hd_device *device, const hd_plan_state *links, uint32_t count,
                           const hd_tensor_info *inputs, uint32_t port_count, hd_states *out_states);
// Tolerates one that is all zero.
void hd_states_destroy(hd_states *states);

// Refuses a type, rank or fixed extent that the model's input does not have. `source` names what has them.
hd_status hd_state_check(const hd_state *state, hd_dtype type, const hd_shape *shape, const char *source);
void hd_state_set_shape(hd_state *state, const hd_shape *shape);

// Makes room for a tensor of that shape, and changes no value.
hd_status hd_state_reserve(hd_device *device, hd_state *state, const hd_shape *shape);
// The host's side is in the model's type and order of axes. A write that fails for want of memory changes
// nothing.
hd_status hd_state_read(hd_device *device, const hd_state *state, void *out);
hd_status hd_state_write(hd_device *device, hd_state *state, const hd_shape *shape, const void *data);

// Sets `places` for a run of the program, whose plan has these states. Those that are zeros take their shapes
// from it, and no other value changes.
hd_status hd_states_place(hd_states *states, const hd_program *program);
// Makes that run's outputs the states. A run that failed is committed too, and then undone.
void hd_states_commit(hd_states *states, const hd_program *program);
void hd_states_undo(hd_states *states);

typedef hd_status hd_port_runner(hd_program *program, const hd_ports *ports, void *argument);
// Calls `run` for a program whose plan has states, and whose caller gives them as ordinary ports.
hd_status hd_states_lend(hd_device *device, hd_program *program, const hd_ports *ports, hd_port_runner *run,
                         void *argument);

// Whether the launches that report faults read nothing that a launch writes, and are in no branch or loop, so
// that they can run first.
bool hd_has_separate_checks(const hd_plan *plan);

#endif
