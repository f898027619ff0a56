// Seeing the graphs that a run of a model is compiled from.
#ifndef HEDDLE_DRIVER_WATCH_H
#define HEDDLE_DRIVER_WATCH_H

#include "compiler/driver/model.h"

// The graph is the watcher's own. `inputs` are its inputs' values.
typedef void hd_watcher(hd_context *cx, void *state, hd_graph *graph, const hd_tensor *inputs);

// A model that is one plan has one graph. Any other is run, and has one for each segment that the run
// reaches. With `fixes_counts`, the graph of a model that is one plan has the numbers that this run counts
// for its sizes.
hd_status hd_model_watch(hd_model *model, const hd_tensor *inputs, bool fixes_counts, hd_watcher *watcher,
                         void *state);

// Likewise, for a program of the model's that has segments.
hd_status hd_watch_segments(hd_model *model, hd_program *program, const hd_tensor *inputs,
                            hd_watcher *watcher, void *state);

bool hd_program_is_dynamic(const hd_program *program);
// Room for each of a program's outputs.
hd_buffer *hd_output_buffers(hd_context *cx, const hd_program *program);

#endif
