// What run, bench and show share: a loaded model, its inputs, and once compiled, its program and outputs.
#ifndef HEDDLE_CLI_SESSION_H
#define HEDDLE_CLI_SESSION_H

#include "cli/options.h"
#include "heddle/heddle.h"
#include "io/file.h"

typedef struct session {
  const options *opts;
  hd_model *model;
  hd_program *program;
  hd_session *state; // in place of the program; see state.h
  int input_count, output_count;
  hd_tensor *inputs; // own their data, which is NULL until a file or random numbers give it
  io_array *outputs;
  hd_buffer *buffers; // the outputs, as the library takes them
  bool has_picture, has_idx;
  bool has_ranges; // among the words of --shape
  bool is_many;    // the inputs are a folder, or a whole IDX file
  double start_ms; // when the step that may show progress began
  double ready_ms; // spent in loading and compiling
} session;

// Whether standard error is a terminal on which a line can rewrite itself.
bool can_show_progress(void);

// Close the session whether or not this succeeds.
bool session_open(const options *opts, session *out_session);
void session_close(session *s);

// Replaces no input; and unless the user named the path, no file that Heddle did not make.
bool session_write(const session *s, const char *path, bool is_named, io_bytes bytes);

// Whether that input is a state that `s->state` holds.
static inline bool session_keeps(const session *s, int input) {
  return s->state && hd_model_input(s->model, input)->is_state;
}

// Says which device was chosen, unless the user named it.
void session_name_device(const session *s);
// Compiles for the inputs, and makes room for the outputs.
bool session_compile(session *s);
// Runs the program. Outputs whose shapes only a run tells are replaced in `outputs`.
bool session_run(session *s);
// These replace one of `outputs`: by room for it, and by a copy of a result, unless that is NULL.
bool session_make_room(session *s, int index, const hd_tensor_info *info);
bool session_take_result(session *s, int index, const hd_tensor *result);
// The part of the work so far that one of the devices did.
double session_share(const session *s, int device);
// Of the latest compile or show.
void session_print_notes(const session *s);

// ---- Choosing inputs and outputs by name ----

typedef const hd_tensor_info *side_getter(const hd_model *model,
                                          int index); // hd_model_input or hd_model_output

// As hd_model_output, but passes over states.
const hd_tensor_info *shown_output(const hd_model *model, int index);

// Where `word` starts with the name of a tensor and "=", gives that tensor's index and the rest. Else gives
// -1 and the whole word. Both names and paths may hold "=", so the longest name wins.
int split_name(const session *s, side_getter *get, const char *word, const char **out_rest);

typedef struct name_list {
  char text[400];
} name_list;

// For messages: "x" (f32 ?x3x224x224), "y" (i64 2)
name_list list_names(const session *s, side_getter *get);

#endif
