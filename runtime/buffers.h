// The buffers that belong to a model: constants and parameters. Its device holds them, and each plan
// that is loaded there binds those that it names.
//
// They lie in blocks, each of which is one allocation. The constants that a plan is the first to need go into
// one block, in order of use, and that block is freed with the last plan that binds any of it. A parameter
// has a block of its own, which lasts until the device is closed.
#ifndef HEDDLE_RUNTIME_BUFFERS_H
#define HEDDLE_RUNTIME_BUFFERS_H

#include "runtime/plan.h"

struct hd_device;

// A buffer that the device lacks, and zeroed host memory for its first contents.
typedef struct {
  uint32_t index; // in the plan's table
  void *data;
} hd_buffer_request;

// Where the first contents of a plan's buffers come from. It has `data` or `fill`; with neither, they are
// zeros.
typedef struct {
  // For each buffer, as many bytes as its room. They outlive the program, so the CPU reads constants in
  // place.
  const void *const *data;
  hd_status (*fill)(void *state, const hd_plan *plan, const hd_buffer_request *requests, uint32_t count);
  void *state;
  // May be NULL. The alignment that `fill` would like for a buffer, such as a page's to map a file there. It
  // is granted where the device's limits allow.
  uint64_t (*alignment)(void *state, const hd_plan *plan, uint32_t index);
} hd_buffer_source;

// Where an argument lies. All zero for one that is no buffer.
typedef struct {
  void *memory; // as the driver's `allocate` gave it
  uint64_t offset;
  struct hd_block *block; // NULL for the source's own bytes
} hd_buffer_place;

// These need the device to have been entered.

// Finds or creates the plan's buffers. Gives a place for each argument of each launch:
// places[launch][argument].
hd_status hd_buffers_bind(struct hd_device *device, const hd_plan *plan, const hd_buffer_source *source,
                          hd_buffer_place ***out_places);
// Nothing that uses them may still be running. Tolerates NULL.
void hd_buffers_unbind(struct hd_device *device, const hd_plan *plan, hd_buffer_place **places);
// Frees the parameters, once no plan is left.
void hd_buffers_destroy(struct hd_device *device);

// These enter the device themselves. They copy the whole of a parameter that some plan
// has bound, after the runs that were queued before.
hd_status hd_buffer_read(struct hd_device *device, const hd_plan_buffer *buffer, void *out);
hd_status hd_buffer_write(struct hd_device *device, const hd_plan_buffer *buffer, const void *data);

// The room of all the constants that the device has.
uint64_t hd_constant_bytes(const struct hd_device *device);

#endif
