// A model's plans for ranges of sizes: finding one, compiling one, and falling back to an exact plan.
#ifndef HEDDLE_DRIVER_RANGED_PLANS_H
#define HEDDLE_DRIVER_RANGED_PLANS_H

#include "compiler/driver/range_history.h"

// The smallest that is loaded and fits, or NULL. It never reads the cache.
hd_program *hd_find_ranged_plan(const hd_model *model, const hd_tensor *inputs);
// Whether these inputs get a range even as the first shape, so that no exact plan should be looked for.
bool hd_starts_with_range(const hd_model *model, const hd_tensor *inputs);

// Those of the plan that runs one of the model's programs. They may all be exact.
hd_ranges hd_ranges_of_program(hd_context *cx, const hd_model *model, const hd_program *program,
                               const hd_tensor *inputs);

// What came of looking for a ranged plan. It lives as long as the context.
typedef struct {
  hd_program *plan; // NULL if the inputs need an exact plan
  int kernels_compiled;
  bool from_cache;
  const char *note; // why they do, if that is news
  // For hd_settle_ranging.
  hd_digest declared;
  hd_ranges ranges;
  hd_program *misfit; // a plan whose conditions the inputs are the first to fail
  hd_program *unkept; // that plan, if it is new
  bool has_failed, is_lasting;
  bool needs_known_shapes, must_stay_exact;
} hd_ranging;

// Takes a plan from the cache or compiles one, if the rules in docs/sizes.md give these inputs a range.
hd_ranging *hd_obtain_ranged_plan(hd_context *cx, hd_model *model, const hd_tensor *inputs);
// Records that the inputs got an exact program. Until they have, they may simply be wrong, and so nothing is
// learnt from them. `ranging` is NULL if no ranged plan was looked for.
void hd_settle_ranging(hd_context *cx, hd_model *model, const hd_tensor *inputs, hd_ranging *ranging,
                       const hd_program *exact);

// Replaces the loaded plan for these inputs by one with that much room; see graph/room.h. NULL if there is
// none.
hd_program *hd_enlarge_ranged_plan(hd_context *cx, hd_model *model, const hd_tensor *inputs, int room_level);

// The inputs, with a size variable for each axis that has a size of its own.
hd_given_input *hd_give_ranged_inputs(hd_context *cx, const hd_model_file *file, const hd_tensor *inputs,
                                      hd_ranges ranges);
// Likewise for the ranges that were declared for them, as a plan would have them. They may all be exact.
hd_given_input *hd_give_declared_inputs(hd_context *cx, const hd_model *model, const hd_target *target,
                                        const hd_tensor *inputs);
// A plan for a range cannot call cuDNN.
hd_compile_settings hd_settings_for_ranges(hd_compile_settings settings, hd_ranges ranges);
// Imports again the graph that one of the model's programs was compiled from, and gives the settings for it.
hd_graph *hd_graph_of_program(hd_context *cx, hd_model *model, const hd_program *program,
                              const hd_tensor *inputs, hd_compile_settings *out_settings);

// Destroys the least recently used beyond a few, for a model with `max_programs`.
hd_status hd_discard_old_plans(hd_model *model);
void hd_destroy_ranged_plans(hd_model *model);

#endif
