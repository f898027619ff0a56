// A model on one device. compiler/team builds models on several out of these.
#ifndef HEDDLE_DRIVER_MODEL_H
#define HEDDLE_DRIVER_MODEL_H

#include "compiler/base/map.h"
#include "compiler/driver/compile.h"
#include "compiler/driver/declared.h"
#include "compiler/driver/entry.h"
#include "compiler/driver/model_file.h"
#include "compiler/driver/pinning.h"
#include "compiler/driver/plan_cache.h"
#include "heddle/heddle.h"
#include "runtime/device.h"
#include "runtime/process.h"
#include "runtime/system.h"

// A loaded plan for a range of sizes. The model's programs at sizes in that range are views of it.
typedef struct {
  hd_program *program;
  hd_digest recipe;   // with its ranges
  hd_digest declared; // that it was made for, or zero
  hd_ranges ranges;   // from malloc
  int room_level;     // see graph/room.h
  bool has_misfits;   // some inputs have failed its conditions, and the user has been told
} hd_ranged_plan;

struct hd_model {
  hd_context *cx; // owns this struct, and all below but the programs
  hd_use use;
  hd_stopper stopper;
  hd_cache *cache;
  const char *cache_dir; // as it was asked for
  hd_device *device;
  // The driver knows nothing of these but that it must call the second, unless that is NULL, to get a
  // program.
  struct hd_team *team; // all of its devices, of which `device` is the first
  hd_status (*compile_on_team)(struct hd_team *team, const hd_tensor *inputs, hd_program **out_program);
  hd_model_file *file;
  hd_bundle *bundle; // if the file is one; see bundle_model.h
  hd_sources ops, schedules;
  hd_state_links states;  // as declared
  hd_map protected_files; // see new_file.c
  hd_kernel_cache kernels;
  hd_kernel_store store;
  hd_compile_settings settings;
  hd_digest recipe; // of all that decides a plan but its inputs
  HD_VECTOR(hd_program *) programs;
  HD_VECTOR(hd_ranged_plan) ranged_plans;
  hd_program **ranged_variants;           // a bundle has these in their place: see hd_bundle_load
  hd_declarations *declarations;          // its own, or those of the model whose team it is in
  struct hd_latest_ranges *latest_ranges; // see range_history.c
  struct hd_tuned_shapes *tuned_shapes;   // see tuned_shapes.c
  bool exact_shapes;                      // as in hd_model_options
  bool takes_dynamic_outputs;             // likewise, where that has an effect
  hd_pinning pinning;
  int max_programs;     // as in hd_model_options
  int dynamic_programs; // while there are any, the parse is kept, since a run may need it
  int loop_room;        // as hd_first_guess_of_trips gave it
  // May be NULL. A dynamic program calls it when it first runs a segment, with a graph of the watcher's own.
  void (*watch_segment)(hd_context *cx, void *state, hd_graph *graph, const hd_given_input *inputs);
  void *watch_state;
  int watch_count; // of watchers so far; each is shown every segment
  char *notes;     // from malloc, or NULL
};

// It takes over `cx` once that has returned without an error. `options` name one device at most.
hd_model *hd_model_open(hd_context *cx, const char *path, const hd_model_options *options);
// Drops the cache's note that the device's compiler can be loaded.
void hd_model_forget_compiler(hd_model *model);
// Runs `body` in a context of its own, and then frees all that the compiler used. It runs again
// if the device asks for smaller groups: see group_limit.h.
hd_status hd_model_work(hd_model *model, void (*body)(hd_context *, void *), void *argument);
hd_status hd_check_input(const char *name, const hd_tensor *input);
hd_status hd_model_check_inputs(const hd_model *model, const hd_tensor *inputs, int count);
hd_given_input *hd_give_inputs(hd_context *cx, const hd_tensor *inputs, int count);
hd_graph *hd_model_specialise(hd_context *cx, hd_model *model, hd_given_input *given);
// The program whose plan the cache has for `recipe` and `given`, or NULL.
hd_program *hd_model_load_cached(hd_context *cx, hd_model *model, hd_digest recipe, hd_given_input *given,
                                 int count);
// Likewise for the whole model, if the cache has its notes too, which become the model's.
hd_program *hd_model_recall_program(hd_context *cx, hd_model *model, hd_digest recipe, hd_given_input *given);
// Makes the program refuse other values of the inputs that are pinned.
void hd_pin_inputs(hd_context *cx, hd_program *program, const hd_given_input *given);
// As hd_model_compile, for a tool that must have the plan for these very shapes.
hd_status hd_model_compile_exactly(hd_model *model, const hd_tensor *inputs, int input_count,
                                   hd_program **out_program);
// Likewise, but inputs that have a range already get its plan: as declared, by state, or from earlier runs.
hd_status hd_model_compile_to_inspect(hd_model *model, const hd_tensor *inputs, int input_count,
                                      hd_program **out_program);
// Adds a plan to the cache, and loads it. The program takes over its image.
hd_program *hd_model_load_new(hd_context *cx, hd_model *model, hd_digest recipe, const hd_given_input *given,
                              int count, hd_compiled *compiled);

#endif
