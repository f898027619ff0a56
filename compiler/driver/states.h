// Declaring a model's state: which outputs feed which inputs on the next run. docs/state.md has the syntax.
#ifndef HEDDLE_DRIVER_STATES_H
#define HEDDLE_DRIVER_STATES_H

#include "compiler/driver/model_file.h"

// `text` may be NULL, for none. They are in the order of their inputs.
hd_state_links hd_declare_states(hd_context *cx, const hd_model_file *file, const char *text);

// Sets `is_state`, and gives each such input that has no usual shape that of a new state.
void hd_mark_state_ports(hd_model_file *file, hd_state_links states);

// Gives the graph these states, unless it is a segment, whose ports are not the model's.
void hd_add_states(hd_context *cx, hd_graph *graph, hd_state_links states);

#endif
