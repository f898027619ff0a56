// Making sessions, for a model or a bundle. heddle/runtime.h has the functions that use one.
#ifndef HEDDLE_RUNTIME_SESSION_H
#define HEDDLE_RUNTIME_SESSION_H

#include "runtime/device.h"

// What a session needs of its model. All of it must outlive the session.
typedef struct {
  const char *name; // for messages
  hd_device *device;
  int input_count, output_count, state_count;
  const hd_tensor_info *inputs, *outputs;
  const hd_plan_state *states;
  // As hd_model_compile. States have no data.
  hd_status (*find_program)(void *model, const hd_tensor *inputs, int count, hd_program **out_program);
  void *model;
} hd_session_source;

hd_status hd_session_create(const hd_session_source *source, hd_session **out_session);
// Destroys those that are left on the device.
void hd_sessions_destroy(hd_device *device);

// A queued run counts as done, until its faults are known. This waits for the device's one such run, if it
// has one, and undoes it if it failed. That session's next call reports the failure.
void hd_sessions_settle(hd_device *device);

#endif
