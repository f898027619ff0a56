// Loading a plan on a device. heddle/runtime.h has the functions that run the result.
#ifndef HEDDLE_RUNTIME_PROGRAM_H
#define HEDDLE_RUNTIME_PROGRAM_H

#include "runtime/device.h"
#include "runtime/process.h"

// A device keeps only so many programs loaded, and only so much working memory for them. Past that, the one
// that has rested longest gives up its kernels and working memory, and takes them again when it next runs. It
// keeps its plan and its buffers meanwhile.

// Takes over the image and zeroes `*image`, even on failure. The device must outlive the program. `source` is
// asked, during this call alone, for the buffers that the device lacks. It may be NULL, for zeros.
hd_status hd_program_load(hd_device *device, hd_plan_image *image, const hd_buffer_source *source,
                          hd_program **out_program);
// Likewise, but the image stays the caller's, and must outlive the program.
hd_status hd_program_load_borrowed(hd_device *device, const hd_plan_image *image,
                                   const hd_buffer_source *source, hd_program **out_program);
// Tolerates NULL. A plan stays loaded until its last view is destroyed too.
void hd_program_destroy(hd_program *program);
// Has a program that is no view outlast one more hd_program_destroy. Returns it.
hd_program *hd_program_hold(hd_program *program);

// A program that is loaded from a plan with a range of sizes has its capacities for shapes. A view is a
// program for one set of shapes in that range, which shares the plan, its executable and its pinned values.
// Making one costs microseconds. `program` may be exact, or a view, but no composite. Inputs that
// hd_program_can_view refuses give an error that names the cause.
hd_status hd_program_view(hd_program *program, const hd_tensor *inputs, hd_program **out_view);
// Whether the inputs have its types and pinned values, and sizes that lie in its ranges and meet its
// conditions.
bool hd_program_can_view(hd_program *program, const hd_tensor *inputs);
bool hd_program_is_view(const hd_program *program);
// Gives a view the shapes of these inputs, and allocates nothing. After a failure it is as it was.
hd_status hd_view_reshape(hd_program *view, const hd_tensor *inputs);

// As hd_program_run and hd_program_enqueue, with some ports in the device's own memory. Those need a type and
// a shape, but no buffer, and may overlap. The caller makes sure that they have room.
hd_status hd_program_run_ports(hd_program *program, const hd_ports *ports);
hd_status hd_program_enqueue_ports(hd_program *program, const hd_ports *ports, void *stream);
// As hd_program_wait after such a run, but returns as soon as the run is known to meet no fault.
hd_status hd_program_wait_for_faults(hd_program *program);

// What a program says of itself, and checks a run's buffers against.
typedef struct {
  hd_program_info info;
  uint32_t input_count, output_count;
  hd_tensor_info *inputs, *outputs;
  hd_launch_info *launches; // info.launch_count of them
  const hd_tensor *results; // of the latest run, where the program holds them; else NULL
} hd_program_outline;

// A program that is made of others. Its maker puts this first in a struct of its own, owns all that the
// outline points to, and may change the outline during a run. The functions are those of heddle/runtime.h,
// and are called once the buffers have been checked.
typedef struct hd_composite {
  hd_program_outline outline;
  const char *description; // for messages: "this program runs on several devices"
  hd_use *use;             // its model's, which a run may change
  hd_status (*run)(struct hd_composite *self, const hd_tensor *inputs, const hd_buffer *outputs);
  hd_status (*time)(struct hd_composite *self, const hd_tensor *inputs, const hd_buffer *outputs, int repeats,
                    double *out_ms);
  hd_status (*profile)(struct hd_composite *self, const hd_tensor *inputs, const hd_buffer *outputs,
                       int repeats, double *out_ms);
  void (*destroy)(struct hd_composite *self);
} hd_composite;

// Takes over the composite, even on failure.
hd_status hd_program_compose(hd_composite *composite, hd_program **out_program);

// Makes the program that takes over a run which has broken an assumption of the plan; see hd_is_assumption.
typedef struct hd_replanner {
  hd_status (*make)(const struct hd_replanner *self, const hd_tensor *inputs, bool needs_room,
                    hd_program **out_program);
  void *state;
  int level;
  bool is_for_view; // a view takes its plan's replanner, and sets this
} hd_replanner;

// Without one, such a run fails. The program owns its successor, and describes itself as whichever ran last.
void hd_program_set_replanner(hd_program *program, hd_replanner replanner);
// Whether that was the successor.
bool hd_program_has_passed_on(hd_program *program);

// Copies an input's values. The program then refuses any others.
hd_status hd_program_pin(hd_program *program, int input, const void *data);
// Whether it is the right program for these inputs, of which only the pinned ones need data.
bool hd_program_accepts(const hd_program *program, const hd_tensor *inputs);
// Likewise for the pinned values alone.
bool hd_program_has_values(const hd_program *program, const hd_tensor *inputs);

// NULL for a composite.
const hd_plan *hd_program_plan(const hd_program *program);
// The words of its plan's sizes, as its latest run left them.
const int32_t *hd_program_sizes(const hd_program *program);
// Of these, the one that was made or run longest ago, or NULL. One that a caller's graph has captured must
// stay, and is passed over.
hd_program *hd_least_recently_used(hd_program *const *programs, int count);

// Comes before destroying such a program: reports the faults of queued runs, unless its plan lives on to do
// so.
hd_status hd_program_retire(hd_program *program);

// Records how it came to be, for hd_program_get_info.
void hd_program_set_origin(hd_program *program, double compile_ms, int kernels_compiled, bool from_cache);
void hd_program_set_variant(hd_program *program, const char *variant, double load_ms);

#endif
