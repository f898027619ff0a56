#include "compiler/driver/states.h"

#include "runtime/state.h"
#include "runtime/system.h"

#include <string.h>

enum { NO_AXIS = -1, INFERRED_AXIS = -2 };

// What "auto" stands for: the names that exporters of decoders, recurrent cells and streaming models give.
static const char *const usual_pairs[][2] = {
    {"past_key_values*", "present*"},
    {"past*", "present*"},
    {"*_in", "*_out"},
    {"in_*", "out_*"},
    {"state_in*", "state_out*"},
    {"initial_*", "final_*"},
    {"*0", "*n"},
    {"*", "*n"},
    {"*", "*N"},
    {"*", "*_out"},
    {"*", "*_next"},
    {"*", "*_new"},
    {"*", "out_*"},
    {"*", "next_*"},
    {"*", "new_*"},
};

typedef struct {
  const hd_model_file *file;
  int *output_of, *axis_of; // for each input. The first is -1 unless the input is a state.
} pairing;

// ---- Pairs ----

// The output that the patterns give for an input's name, or -1.
static int matching_output(hd_context *cx, const hd_model_file *file, const char *name, const char *from,
                           const char *to) {
  const char *star = strchr(from, '*');
  if (star) {
    size_t before = (size_t)(star - from), after = strlen(star + 1), length = strlen(name);
    if (length < before + after || strncmp(name, from, before) != 0 ||
        strcmp(name + length - after, star + 1) != 0)
      return -1;
    int head = (int)strcspn(to, "*");
    to = hd_format(cx, "%.*s%.*s%s", head, to, (int)(length - before - after), name + before, to + head + 1);
  } else if (strcmp(name, from) != 0) {
    return -1;
  }
  for (int at = 0; at < file->outputs.count; at++)
    if (strcmp(file->outputs.items[at].name, to) == 0) return at;
  return -1;
}

static bool is_taken(const pairing *p, int input, int output) {
  for (int at = 0; at < p->file->inputs.count; at++)
    if (p->output_of[at] == output) return true;
  return p->output_of[input] >= 0;
}

static bool may_feed(const hd_tensor_info *output, const hd_tensor_info *input) {
  return input->has_shape &&
         (!output->has_shape || (output->type == input->type && output->shape.rank == input->shape.rank));
}

// Returns how many pairs it found. Patterns that the user did not write pass over what does not fit.
static int add_pairs(hd_context *cx, pairing *p, const char *from, const char *to, int axis, bool is_guess) {
  int found = 0;
  for (int at = 0; at < p->file->inputs.count; at++) {
    const hd_tensor_info *input = &p->file->inputs.items[at];
    int output = matching_output(cx, p->file, input->name, from, to);
    if (output < 0) continue;
    const hd_tensor_info *result = &p->file->outputs.items[output];
    if (is_guess && (is_taken(p, at, output) || !may_feed(result, input))) continue;
    if (is_taken(p, at, output))
      hd_raise(cx, HD_INVALID, "'%s' or '%s' is in two pairs of states", input->name, result->name);
    if (!input->has_shape)
      hd_raise(cx, HD_INVALID, "'%s' cannot be a state, since the model does not declare its axes",
               input->name);
    if (axis >= input->shape.rank || (axis >= 0 && input->shape.dims[axis] >= 0))
      hd_raise(cx, HD_INVALID, "state '%s' has no free axis %d, along which it could grow", input->name,
               axis);
    p->output_of[at] = output;
    p->axis_of[at] = axis;
    found++;
  }
  return found;
}

static int count_stars(const char *text) {
  int count = 0;
  for (; *text; text++) count += *text == '*';
  return count;
}

// item := "auto" | INPUT "=" OUTPUT ["@" (AXIS | "none")]
static void add_item(hd_context *cx, pairing *p, const char *item) {
  if (strcmp(item, "auto") == 0) {
    int found = 0;
    for (int at = 0; at < HD_COUNT(usual_pairs); at++)
      found += add_pairs(cx, p, usual_pairs[at][0], usual_pairs[at][1], INFERRED_AXIS, true);
    if (found) return;
    hd_raise(cx, HD_INVALID,
             "no input and output of %s have the usual names of a state; pair them as INPUT=OUTPUT",
             p->file->path);
  }
  char *from = hd_format(cx, "%s", item), *to = strchr(from, '=');
  if (!to) hd_raise(cx, HD_INVALID, "a state is declared as auto or as INPUT=OUTPUT, and not as '%s'", item);
  *to++ = '\0';
  int axis = INFERRED_AXIS;
  char *mark = strrchr(to, '@');
  if (mark && strcmp(mark, "@none") == 0) axis = NO_AXIS;
  if (mark && (axis == NO_AXIS || hd_parse_integer(mark + 1, 0, HD_MAX_RANK, &axis))) *mark = '\0';
  if (count_stars(from) > 1 || count_stars(to) != count_stars(from))
    hd_raise(cx, HD_INVALID, "the state '%s' must have one * on each side, or none", item);
  if (!add_pairs(cx, p, from, to, axis, false))
    hd_raise(cx, HD_INVALID, "%s has no input '%s' with an output '%s'", p->file->path, from, to);
}

// ---- Axes ----

static bool is_same_symbol(const char *a, const char *b) {
  return a && b && strcmp(a, b) == 0;
}

// Finds an axis with this name among the inputs that are not states. With no name, it finds the first such
// input whose first axis is free.
static bool find_axis(const pairing *p, const char *symbol, hd_port_axis *out_axis) {
  for (int at = 0; at < p->file->inputs.count; at++) {
    const hd_tensor_info *input = &p->file->inputs.items[at];
    for (int axis = 0; p->output_of[at] < 0 && axis < input->shape.rank; axis++) {
      if (symbol ? !is_same_symbol(symbol, input->symbols[axis]) : axis || input->shape.dims[0] >= 0)
        continue;
      *out_axis = (hd_port_axis){at, axis};
      return true;
    }
  }
  return false;
}

// A free axis that another input names too is a batch, and so is a first one with no name. Of the rest, the
// first grows, unless the output has its name too.
static void infer_axes(const pairing *p, hd_plan_state *state) {
  const hd_tensor_info *input = &p->file->inputs.items[state->input];
  const hd_tensor_info *output = &p->file->outputs.items[state->output];
  bool is_first = true;
  for (int axis = 0; axis < input->shape.rank; axis++) {
    if (input->shape.dims[axis] >= 0 || axis == state->axis) continue;
    const char *symbol = input->symbols[axis];
    bool is_batch = (symbol || is_first) && find_axis(p, symbol, &state->like[axis]);
    is_first = false;
    if (!is_batch && state->axis == INFERRED_AXIS && !is_same_symbol(symbol, output->symbols[axis]))
      state->axis = axis;
  }
  if (state->axis == INFERRED_AXIS) state->axis = NO_AXIS;
}

hd_state_links hd_declare_states(hd_context *cx, const hd_model_file *file, const char *text) {
  hd_state_links states = {0};
  if (!text) return states;
  pairing p = {file, HD_ARRAY(cx, int, file->inputs.count), HD_ARRAY(cx, int, file->inputs.count)};
  for (int at = 0; at < file->inputs.count; at++) p.output_of[at] = -1;
  do {
    int length = (int)strcspn(text, ",");
    add_item(cx, &p, hd_format(cx, "%.*s", length, text));
    text += length;
  } while (*text++);
  for (int at = 0; at < file->inputs.count; at++) {
    if (p.output_of[at] < 0) continue;
    hd_plan_state state = {.input = (uint32_t)at,
                           .output = (uint32_t)p.output_of[at],
                           .axis = p.axis_of[at],
                           .stored_type = file->inputs.items[at].type};
    for (int axis = 0; axis < HD_MAX_RANK; axis++) state.like[axis].input = -1;
    infer_axes(&p, &state);
    HD_PUSH(cx, states, state);
  }
  return states;
}

void hd_mark_state_ports(hd_model_file *file, hd_state_links states) {
  HD_EACH (state, states) {
    hd_tensor_info *input = &file->inputs.items[state->input];
    input->is_state = file->outputs.items[state->output].is_state = true;
    if (!input->usual_shape.rank) input->usual_shape = hd_first_state_shape(state, &input->shape);
  }
}

// ---- Graphs ----

void hd_add_states(hd_context *cx, hd_graph *graph, hd_state_links states) {
  if (graph->handover) return;
  HD_EACH (state, states) {
    const hd_port *input = &graph->inputs.items[state->input], *output = &graph->outputs.items[state->output];
    if (input->value->type != output->value->type || input->value->shape.rank != output->value->shape.rank)
      hd_raise(cx, HD_INVALID, "'%s' is %s with %d axes, so it cannot feed '%s', which is %s with %d",
               output->name, hd_dtype_name(output->value->type), output->value->shape.rank, input->name,
               hd_dtype_name(input->value->type), input->value->shape.rank);
  }
  HD_EACH (state, states) HD_PUSH(cx, graph->states, *state);
}
