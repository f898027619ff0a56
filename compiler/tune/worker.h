// A worker process. All that could crash or hang happens here: lowering a candidate, compiling and running
// it.
#ifndef HEDDLE_TUNE_WORKER_H
#define HEDDLE_TUNE_WORKER_H

#include "compiler/driver/model.h"
#include "compiler/driver/places.h"
#include "compiler/measure/samples.h"
#include "compiler/tune/message.h"
#include "compiler/tune/protocol.h"

// A network at the sizes of one sample.
typedef struct {
  hd_program *program;
  hd_buffer *outputs;
} hd_sampled_run;

// A whole network, loaded.
typedef struct {
  hd_context *cx;       // owns the rest
  hd_digest key;        // of what it was made from
  hd_sampled_run *runs; // for each sample
  int *place_of;        // for each launch; -1 where its kernel is no place's
  hd_place_timing *timings;
} hd_loaded_plan;

typedef struct {
  hd_context *cx; // lasts as long as the process
  hd_message request, reply;
  hd_model_file *file;
  hd_sources ops;
  hd_compile_settings settings;
  hd_tensor *inputs; // with NULL data where the tuner gave none
  hd_state_links states;
  hd_ranges ranges;
  hd_samples samples; // the runner's have values
  hd_device_request wanted;
  hd_device *device; // opened when first needed
  hd_kernel_cache kernels;
  hd_kernel_store store;
  hd_loaded_plan plans[2];

  // These last for a few jobs.
  hd_context *work;
  double work_ms;
  hd_graph *graph;
  const hd_schedules *schedules;
  hd_places places;

  // These are the current job's.
  hd_map code;       // from the key of a kernel to an hd_plan_module
  bool fills_cache;  // its kernels are worth keeping
  int refused_place; // or -1
  hd_launches launches;
  hd_network *network;
  hd_nodes nodes;
  int place;
} hd_worker;

// The request of HD_JOB_SETUP. Inputs that are not pinned go with their data only if `with_data`.
void hd_put_setup(hd_message *m, const hd_model *model, const hd_tensor *inputs, const hd_given_input *given,
                  bool with_data);
// What follows it: the states and ranges of the plan, and the shapes at which that is run.
void hd_put_sizes(hd_message *m, const hd_model *model, hd_ranges ranges, hd_samples samples);

// ---- For jobs ----

hd_device *hd_worker_device(hd_context *cx, hd_worker *w);
// Called before kernels run, and again after. It lets the tuner tell a hang from slow work on the host.
void hd_worker_mark_run(void);
// Reads `code` from the request, so that the kernels in it are not compiled again.
void hd_worker_take_code(hd_context *cx, hd_worker *w);
// The key that a kernel store knows an entry by.
const char *hd_entry_key(const char *entry);

// Choices for each place, that leave every chain apart and all else at its default.
hd_choices *hd_plain_choices(hd_context *cx, const hd_worker *w);
// Reads settings from the request into a record.
const hd_record *hd_take_record(hd_context *cx, hd_worker *w);
hd_network *hd_worker_arrange(hd_context *cx, hd_worker *w, hd_choices *choices);
// The nodes of the kernel that takes its answers from `choices`. Raises if there is none.
hd_nodes hd_nodes_chosen_by(hd_context *cx, hd_network *network, const hd_choices *choices);
// The program lives as long as `owner`.
hd_program *hd_worker_load(hd_context *cx, hd_worker *w, const hd_plan_parts *parts, hd_context *owner);

// ---- The jobs ----

void hd_job_lower(hd_context *cx, hd_worker *w);
void hd_job_compile(hd_context *cx, hd_worker *w);
void hd_job_check(hd_context *cx, hd_worker *w);
void hd_job_time(hd_context *cx, hd_worker *w);

// Runs the kernel of `nodes` alone, once.
void hd_rehearse_kernel(hd_context *cx, hd_worker *w, hd_network *network, hd_nodes nodes);

#endif
