// Finding, choosing and opening devices, and what each kind of device must be able to do.
#ifndef HEDDLE_RUNTIME_DEVICE_H
#define HEDDLE_RUNTIME_DEVICE_H

#include "runtime/buffers.h"
#include "runtime/live.h"
#include "runtime/process.h"

#include <limits.h>

typedef struct hd_device {
  hd_device_info info; // its strings are the arrays below
  hd_target target;
  const struct hd_driver *driver;
  int index;    // among its API's devices
  void *handle; // the driver's name for it
  void *state;  // the driver's, while it is open
  struct hd_device *next;
  struct hd_block *blocks;  // the model's buffers
  uint64_t private_buffers; // how many with no key have been bound
  hd_program *loaded;       // the first of the programs that have their kernels and working memory on it
  hd_session *sessions;     // the first of them
  hd_session *unsettled;    // see hd_sessions_settle
  int most_loaded;          // of those
  hd_stopper stopper;       // its model's, which loops ask
  const char *kind;         // "cpu", "gpu" or "acc"
  char id[24], name[128], details[512], features[256], uuid[40], platform[128];
  char binary_cache[PATH_MAX - 64]; // the folder in which an OpenCL driver's programs are kept, or ""
  int group_limit; // if not 0, a plan did not load because one of its kernels may have only so many threads
  char note[640];  // why it was chosen over a better one, or ""
} hd_device;

enum { HD_MOST_LOADED = 64 }; // unless something raises it

// Opens the device that `text` names. Without text: that of HEDDLE_DEVICE, else the best one present for
// which `probe_compiler`, if given, succeeds. `threads` is for the cpu device, and 0 is its default.
typedef struct {
  const char *text;
  int threads;
  hd_status (*probe_compiler)(void *state, const hd_target *target);
  void *state;
  unsigned useless; // a bit for each API that is no candidate for the best, and whose driver need not load
} hd_device_request;

hd_status hd_device_open(const hd_device_request *request, hd_device **out_device);
// Its programs must be destroyed first. Tolerates NULL.
void hd_device_close(hd_device *device);

// Fails in a forked child, for a device whose driver was started before the fork.
hd_status hd_device_check(const hd_device *device);
// These surround calls of a device's driver. If entering fails, there must be none, and no leaving.
hd_status hd_device_enter(const hd_device *device);
void hd_device_leave(const hd_device *device);

// ---- For drivers ----

// A plan loaded on a device. Each driver's own struct begins with this.
typedef struct {
  hd_device *device;
  const hd_plan *plan;
  hd_buffer_place *const *places; // as hd_buffers_bind gives them
  hd_live *live;                  // set for the run before `bind` or `enqueue`
  uint64_t captures;              // by graphs of the caller's, which may run it at any time
  // The plan's, in the driver's host memory. They are up to date after `finish` and `wait`, and are cleared
  // by whoever reports them.
  volatile int64_t *faults;
} hd_executable;

// Where a run finds its inputs and outputs.
typedef struct {
  const hd_tensor *inputs;
  const hd_buffer *outputs;
  // NULL, or a place for each input and then each output. One that has `memory` stands in for the port's
  // buffer: kernels work there, and nothing is copied. Its offset is a multiple of HD_PLAN_ALIGNMENT.
  const hd_buffer_place *places;
  bool checks_first; // the driver's `check` comes first, and a fault then ends the run
  bool checks_ahead; // a queued run starts with the launches that report faults, for `wait_for_checks`
  bool is_lent;      // placed outputs will be copied out, so dynamic ones need room on the host too
} hd_ports;

// NULL for a port that is in the caller's buffer.
static inline const hd_buffer_place *hd_port_place(const hd_ports *ports, uint32_t port) {
  return ports->places && ports->places[port].memory ? &ports->places[port] : NULL;
}

// A run on the caller's device memory.
typedef struct {
  hd_ports ports;
  void *const *pinned; // for each input, NULL or its values on the host, which stand in for it
  void *stream;
} hd_device_run;

typedef struct hd_driver {
  hd_api api;
  size_t executable_size;
  // Adds its devices with hd_device_add, creating nothing on them. Having none is an error that says why.
  hd_status (*enumerate)(hd_device_list *list, int threads);
  // `close` and `unload` are also called after a failure, on whatever was built.
  hd_status (*open)(hd_device *device);
  void (*close)(hd_device *device);
  hd_status (*load)(hd_executable *executable);
  void (*unload)(hd_executable *executable);

  // Memory for the model's buffers, of which `size` is never 0. The cpu driver's is zeroed host memory.
  // Copies follow the runs that were queued before, and have ended when they return.
  hd_status (*allocate)(hd_device *device, uint64_t size, bool is_constant, void **out_memory);
  void (*release)(hd_device *device, void *memory, uint64_t size);
  hd_status (*write)(hd_device *device, void *memory, uint64_t offset, const void *data, uint64_t size);
  hd_status (*read)(hd_device *device, void *memory, void *out, uint64_t size);
  hd_status (*copy)(hd_device *device, void *to, void *from, uint64_t size);

  // A run is `bind`, any number of `launch` or `profile`, then `finish`, which waits and writes the outputs.
  hd_status (*bind)(hd_executable *executable, const hd_ports *ports);
  // Runs the launches that report faults, and no others, and updates `faults`. NULL where that is slow.
  void (*check)(hd_executable *executable);
  // Runs every launch. With `out_ms` it waits, and gives the time taken.
  hd_status (*launch)(hd_executable *executable, double *out_ms);
  // Likewise, with one time for each launch.
  hd_status (*profile)(hd_executable *executable, double *out_ms);
  // Comes before `finish` if kernels write some sizes. It waits, and copies the words to `live`. NULL for a
  // driver whose kernels write them there.
  hd_status (*read_sizes)(hd_executable *executable);
  hd_status (*finish)(hd_executable *executable, const hd_ports *ports);

  // A whole run, which does not wait. NULL for a driver that has no such thing.
  hd_status (*enqueue)(hd_executable *executable, const hd_device_run *run);
  // Until those runs have ended. NULL likewise.
  hd_status (*wait)(hd_executable *executable);
  // Until `faults` has all that those runs will report, which is sooner if the last had `checks_ahead`.
  hd_status (*wait_for_checks)(hd_executable *executable);
} hd_driver;

extern const hd_driver hd_cpu_driver, hd_cuda_driver, hd_opencl_driver;

// Appends a device with its id and index set, for the driver to fill in. NULL when out of memory.
hd_device *hd_device_add(hd_device_list *list, const hd_driver *driver);
// All zeros is no UUID.
void hd_device_set_uuid(hd_device *device, const unsigned char bytes[16]);
void hd_device_add_feature(hd_device *device, bool is_present, const char *word);

// Whether one of its arguments lies in that region.
bool hd_launch_uses(const hd_plan_launch *launch, hd_region region);
// Puts the places of a launch's rules, as hd_launch_info has them, before the message. Consumes `status`.
hd_status hd_status_under_rules(hd_status status, const char *rules);
// For a launch that a driver refuses: names it, and its rules, which are the likely cause. Consumes `status`.
hd_status hd_status_of_launch(hd_status status, const hd_plan_launch *launch);

// How many runs of `each_ms` take about `span_ms`: from 1 to `most`.
int hd_repeats_to_fill(double span_ms, double each_ms, int most);
// How many passes to time in a row, so that the events around them cost little. `pass_ms` is 0 if unknown.
int hd_passes_to_time(double pass_ms);

#endif
