// RNN, GRU and LSTM. The inputs' share of every step is one matrix product, and ops/recurrent.op has the
// rest.
#include "compiler/import/onnx/node.h"

#include "compiler/graph/flow.h"

#include <math.h>

enum { X, WEIGHTS, RECURRENT_WEIGHTS, BIASES, LENGTHS, FIRST_STATE, PEEPHOLES = 7 };

enum { FEW_STEPS = 16, MANY_STEPS = 1024, TINY_STATE = 16 };

typedef enum { FORWARD, REVERSE, BOTH } direction;

// In the order of the kinds of the op `gate`.
enum { SIGMOID, TANH };
static const struct {
  const char *name;
  int parameters;
  double alpha, beta;
} activations[] = {
    {"Sigmoid", 0, 0, 0},      {"Tanh", 0, 0, 0},
    {"Relu", 0, 0, 0},         {"Affine", 2, 1, 0},
    {"LeakyRelu", 1, 0.01, 0}, {"ThresholdedRelu", 1, 1, 0},
    {"ScaledTanh", 2, 1, 1},   {"HardSigmoid", 2, 0.2, 0.5},
    {"Elu", 1, 1, 0},          {"Softsign", 0, 0, 0},
    {"Softplus", 0, 0, 0},
};

typedef struct {
  int gates, states, activation_count;
  int64_t default_activations[3];
  const char *flag; // the name of the ops' one further attribute, if any
} cell;

typedef struct {
  hd_onnx_node *node;
  hd_layer *layer;
  const cell *cell;
  bool flag, is_batch_first;
  int64_t steps, batch, hidden, directions;
  hd_value *x, *lengths; // x is [steps, batch, features], of the type that the arithmetic has
  hd_constant *gates;    // the attribute `how` of each activation of each direction
} recurrence;

// ---- Reading the node ----

// An activation takes as many of the listed alphas and betas as it has parameters.
static hd_constant *read_activations(const recurrence *r) {
  hd_onnx_node *node = r->node;
  const char *names[HD_COUNT(activations) + 1] = {0};
  for (int at = 0; at < HD_COUNT(activations); at++) names[at] = activations[at].name;
  hd_constant kinds = hd_onnx_choices(node, "activations", names);
  hd_constant alphas = hd_onnx_reals(node, "activation_alpha"),
              betas = hd_onnx_reals(node, "activation_beta");
  double clip = hd_onnx_real(node, "clip", INFINITY);
  int each = r->cell->activation_count, count = each * (int)r->directions, alpha = 0, beta = 0;
  if (kinds.count && kinds.count < count)
    hd_raise(node->cx, HD_INVALID, "it has %d activations, and needs %d", kinds.count, count);

  hd_constant *gates = HD_ARRAY(node->cx, hd_constant, count);
  for (int at = 0; at < count; at++) {
    int64_t kind = kinds.count ? kinds.integers[at] : r->cell->default_activations[at % each];
    bool takes_cell = at % each == 2; // an LSTM's cell is not clipped
    double how[] = {(double)kind, activations[kind].alpha, activations[kind].beta,
                    takes_cell ? INFINITY : clip};
    if (activations[kind].parameters >= 1 && alpha < alphas.count) how[1] = alphas.reals[alpha++];
    if (activations[kind].parameters >= 2 && beta < betas.count) how[2] = betas.reals[beta++];
    gates[at] = hd_constant_reals(node->cx, HD_COPY(node->cx, double, how, HD_COUNT(how)), HD_COUNT(how));
  }
  return gates;
}

static hd_value *swap_first_axes(hd_layer *layer, hd_value *x) {
  return hd_layer_move_axis(layer, x, 1, 0);
}

// One direction's part of an input that is [directions, rows, columns], as `shape`. An absent input is zeros.
static hd_value *part_of(const recurrence *r, int at, int side, hd_shape whole, const hd_shape *shape) {
  hd_value *all = hd_onnx_shaped(r->node, at, &whole, r->x->type, 0);
  return hd_layer_reshape(r->layer, hd_layer_slice_axis(r->layer, all, 0, side, 1, 1), shape);
}

// [states, batch, hidden]
static hd_value *first_state(const recurrence *r, int side) {
  hd_shape shape = {3, {r->directions, r->batch, r->hidden}};
  if (r->is_batch_first) shape = (hd_shape){3, {r->batch, r->directions, r->hidden}};
  hd_value *parts[2];
  for (int at = 0; at < r->cell->states; at++) {
    hd_value *all = hd_onnx_shaped(r->node, FIRST_STATE + at, &shape, r->x->type, 0);
    if (r->is_batch_first) all = swap_first_axes(r->layer, all);
    parts[at] = hd_layer_slice_axis(r->layer, all, 0, side, 1, 1);
  }
  return hd_layer_concat(r->layer, parts, r->cell->states, 0);
}

// ---- One direction ----

static hd_value *reversed(const recurrence *r, hd_value *x) {
  if (!hd_onnx_input(r->node, LENGTHS))
    return hd_layer_slice_axis(r->layer, x, 0, hd_size_subtract(r->layer->cx, r->steps, 1), -1, r->steps);
  return hd_layer_apply(r->layer, "reverse_sequences", HD_INPUTS(x, r->lengths), NULL);
}

// The ops' inputs that follow the state.
static void add_operands(const recurrence *r, int side, bool is_reversed, hd_values *operands) {
  hd_layer *layer = r->layer;
  int64_t hidden = r->hidden, gates = r->cell->gates, rows = gates * hidden, features = r->x->shape.dims[2];
  hd_value *w = part_of(r, WEIGHTS, side, (hd_shape){3, {r->directions, rows, features}},
                        &(hd_shape){2, {rows, features}});
  hd_value *biases =
      part_of(r, BIASES, side, (hd_shape){2, {r->directions, 2 * rows}}, &(hd_shape){1, {2 * rows}});
  // A GRU's last recurrent bias may lie behind its reset gate, and so stays apart.
  int64_t apart = gates == 3 ? hidden : 0;
  hd_value *added[] = {hd_layer_slice_axis(layer, biases, 0, rows, 1, rows - apart),
                       hd_layer_filled(layer, r->x->type, &(hd_shape){1, {apart}}, 0)};
  hd_value *bias = hd_layer_apply(
      layer, "add",
      HD_INPUTS(hd_layer_slice_axis(layer, biases, 0, 0, 1, rows), hd_layer_concat(layer, added, 2, 0)),
      NULL);
  hd_value *u = hd_layer_apply(layer, "dense", HD_INPUTS(is_reversed ? reversed(r, r->x) : r->x, w),
                               HD_ATTRIBUTES(hd_layer_integer(layer, "transposed", true)));
  u = hd_layer_apply(layer, "add", HD_INPUTS(u, bias), NULL);

  HD_PUSH(layer->cx, *operands,
          hd_layer_reshape(layer, u, &(hd_shape){4, {r->steps, r->batch, gates, hidden}}));
  HD_PUSH(layer->cx, *operands,
          part_of(r, RECURRENT_WEIGHTS, side, (hd_shape){3, {r->directions, rows, hidden}},
                  &(hd_shape){3, {gates, hidden, hidden}}));
  HD_PUSH(layer->cx, *operands, r->lengths);
  if (apart) HD_PUSH(layer->cx, *operands, hd_layer_slice_axis(layer, biases, 0, 2 * rows - apart, 1, apart));
  if (r->cell->states == 2)
    HD_PUSH(
        layer->cx, *operands,
        part_of(r, PEEPHOLES, side, (hd_shape){2, {r->directions, 3 * hidden}}, &(hd_shape){2, {3, hidden}}));
}

static const hd_binding *attributes_of(const recurrence *r, int side) {
  static const char *const names[] = {"f", "g", "e"};
  hd_binding *attributes = HD_ARRAY(r->layer->cx, hd_binding, HD_COUNT(names) + 2);
  int count = r->cell->activation_count;
  for (int at = 0; at < count && at < HD_COUNT(names); at++)
    attributes[at] = (hd_binding){names[at], r->gates[side * count + at]};
  if (r->cell->flag) attributes[count] = hd_layer_integer(r->layer, r->cell->flag, r->flag);
  return attributes;
}

typedef struct {
  hd_value *hidden; // [steps, batch, hidden]
  hd_value *state;  // the last
} course;

static course take_steps(const recurrence *r, hd_values operands, const hd_binding *attributes) {
  hd_layer *layer = r->layer;
  const char *op = hd_format(layer->cx, "%s_step", r->node->row->op);
  hd_value **hidden = HD_ARRAY(layer->cx, hd_value *, r->steps), **state = &operands.items[0];
  for (int64_t step = 0; step < r->steps; step++) {
    // Twice, since a constant of one element would become part of the kernel's code.
    operands.items[operands.count - 2] =
        hd_layer_integers(layer, &(hd_shape){1, {2}}, (int64_t[]){step, step});
    *state = hd_layer_apply(layer, op, operands.items, attributes);
    // Always a slice: a state that was written straight into its place would need a kernel of its own.
    hidden[step] = hd_layer_apply(
        layer, "slice", HD_INPUTS(*state),
        HD_ATTRIBUTES(hd_layer_list(layer, "shape", &(hd_shape){3, {1, r->batch, r->hidden}})));
  }
  return (course){hd_layer_concat(layer, hidden, (int)r->steps, 0), *state};
}

// What the scan gives, from a loop of the plan that takes one step in each iteration.
static hd_value *loop_over_steps(const recurrence *r, hd_values operands, const hd_binding *attributes) {
  hd_layer *layer = r->layer;
  hd_context *cx = layer->cx;
  hd_graph *graph = layer->graph;
  hd_shape shape = {4, {hd_size_add(cx, r->steps, 1), r->cell->states, r->batch, r->hidden}};
  hd_value *all = hd_flow_assign(cx, graph, layer->name, NULL, NULL,
                                 hd_layer_expand(layer, operands.items[0], &shape), NULL);
  hd_value *first_times = hd_layer_integers(layer, &(hd_shape){1, {2}}, (int64_t[]){0, 1});
  hd_value *times =
      hd_flow_assign(cx, graph, layer->name, NULL, NULL, first_times, NULL); // this one, and the next
  hd_value *trips =
      hd_flow_operand(cx, graph, layer->name, hd_layer_integers(layer, &(hd_shape){0}, &r->steps));
  hd_value *one = hd_layer_scalar(layer, HD_I64, 1); // also a condition that always holds
  int opener = hd_flow_add_step(cx, graph, layer->name, HD_STEP_LOOP, 0, one, trips);

  hd_value *now = hd_layer_reshape(layer, hd_layer_slice_axis(layer, times, 0, 0, 1, 1), &(hd_shape){0});
  operands.items[0] = hd_layer_apply(layer, "scan_row", HD_INPUTS(all, now),
                                     HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 0)));
  operands.items[operands.count - 2] = times;
  hd_value *state =
      hd_layer_apply(layer, hd_format(cx, "%s_step", r->node->row->op), operands.items, attributes);
  shape.dims[0] = 1;
  hd_value *longer = hd_layer_apply(
      layer, "stack_row",
      HD_INPUTS(all, hd_layer_slice_axis(layer, times, 0, 1, 1, 1), hd_layer_reshape(layer, state, &shape)),
      NULL);
  hd_value *later = hd_layer_apply(layer, "add", HD_INPUTS(times, one), NULL);

  graph->block++;
  hd_flow_assign(cx, graph, layer->name, all, NULL, longer, NULL);
  hd_flow_assign(cx, graph, layer->name, times, NULL, later, NULL);
  hd_flow_add_step(cx, graph, layer->name, HD_STEP_END, opener, one, NULL);
  return all;
}

static course scan(const recurrence *r, hd_values operands, const hd_binding *attributes) {
  hd_layer *layer = r->layer;
  bool loops = hd_is_live(layer->cx, r->steps) && r->hidden > TINY_STATE && hd_capacity(layer->cx, r->batch);
  hd_value *all = loops ? loop_over_steps(r, operands, attributes)
                        : hd_layer_apply(layer, hd_format(layer->cx, "%s_scan", r->node->row->op),
                                         operands.items, attributes);
  hd_value *hidden =
      hd_layer_slice_axis(layer, hd_layer_slice_axis(layer, all, 0, 1, 1, r->steps), 1, 0, 1, 1);
  hd_shape state = hd_shape_part(&all->shape, 1, 4);
  return (course){hd_layer_reshape(layer, hidden, &(hd_shape){3, {r->steps, r->batch, r->hidden}}),
                  hd_layer_reshape(layer, hd_layer_slice_axis(layer, all, 0, r->steps, 1, 1), &state)};
}

// Steps run faster unless they are tiny, but each adds launches to the plan.
static bool is_scanned(const recurrence *r) {
  return !r->steps || hd_is_live(r->layer->cx, r->steps) ||
         r->steps > (r->hidden <= TINY_STATE ? FEW_STEPS : MANY_STEPS);
}

static course run_direction(const recurrence *r, int side, bool is_reversed) {
  hd_context *cx = r->layer->cx;
  hd_values operands = {0};
  HD_PUSH(cx, operands, first_state(r, side));
  add_operands(r, side, is_reversed, &operands);
  HD_PUSH(cx, operands, NULL); // a step's time
  HD_PUSH(cx, operands, NULL);
  course result = (is_scanned(r) ? scan : take_steps)(r, operands, attributes_of(r, side));
  if (is_reversed) result.hidden = reversed(r, result.hidden);
  return result;
}

// ---- The operators ----

// `x` starts with a sequence's axis and the batch's.
static hd_value *cut_to_length(const recurrence *r, hd_value *x) {
  if (!hd_onnx_input(r->node, LENGTHS)) return x;
  return hd_layer_apply(r->layer, "end_sequences", HD_INPUTS(x, r->lengths), NULL);
}

static hd_value *gather_outputs(const recurrence *r, const course *courses) {
  hd_onnx_node *node = r->node;
  hd_layer *layer = r->layer;
  hd_dtype type = node->inputs[X]->type;
  hd_value *parts[2];
  for (int at = 0; at < r->cell->states && at + 1 < node->output_count; at++) {
    for (int side = 0; side < r->directions; side++)
      parts[side] = cut_to_length(r, hd_layer_slice_axis(layer, courses[side].state, 0, at, 1, 1));
    hd_value *state = hd_layer_concat(layer, parts, (int)r->directions, 0);
    node->outputs[at + 1] =
        hd_layer_cast(layer, r->is_batch_first ? swap_first_axes(layer, state) : state, type);
  }
  for (int side = 0; side < r->directions; side++)
    parts[side] = hd_layer_reshape(layer, cut_to_length(r, courses[side].hidden),
                                   &(hd_shape){4, {r->steps, 1, r->batch, r->hidden}});
  hd_value *y = hd_layer_concat(layer, parts, (int)r->directions, 1);
  if (r->is_batch_first) y = hd_layer_transpose(layer, y, &(hd_shape){4, {2, 0, 1, 3}});
  return hd_layer_cast(layer, y, type);
}

static hd_value *import_recurrence(hd_onnx_node *node, const cell *kind, bool flag) {
  hd_layer *layer = node->layer;
  recurrence r = {node, layer, kind, flag, .is_batch_first = hd_onnx_integer(node, "layout", 0)};
  hd_onnx_ignore(node, "output_sequence");
  hd_onnx_ranked(node, X, 3);
  r.x = hd_onnx_floats_only(node, node->inputs[X]);
  r.x = hd_layer_cast(layer, r.is_batch_first ? swap_first_axes(layer, r.x) : r.x,
                      hd_arithmetic_type(r.x->type));
  r.steps = r.x->shape.dims[0];
  r.batch = r.x->shape.dims[1];
  r.hidden = hd_onnx_count(node, "hidden_size",
                           hd_fixed_size(node->cx, hd_onnx_ranked(node, RECURRENT_WEIGHTS, 3)->dims[2],
                                         "a recurrent layer's state has a fixed size"));
  direction way = hd_onnx_choice(node, "direction", HD_ONNX_CHOICES("forward", "reverse", "bidirectional"));
  r.directions = way == BOTH ? 2 : 1;
  hd_shape each = {1, {r.batch}};
  r.lengths = hd_onnx_input(node, LENGTHS)
                  ? hd_onnx_shaped(node, LENGTHS, &each, HD_I64, 0)
                  : hd_layer_filled(layer, HD_I64, &each, (double)hd_capacity(node->cx, r.steps));
  r.gates = read_activations(&r);

  course courses[2];
  for (int side = 0; side < r.directions; side++)
    courses[side] = run_direction(&r, side, side || way == REVERSE);
  return gather_outputs(&r, courses);
}

static hd_value *import_rnn(hd_onnx_node *node) {
  return import_recurrence(node, &(cell){1, 1, 1, {TANH}, NULL}, false);
}

static hd_value *import_gru(hd_onnx_node *node) {
  return import_recurrence(node, &(cell){3, 1, 2, {SIGMOID, TANH}, "reset_after"},
                           hd_onnx_integer(node, "linear_before_reset", 0));
}

static hd_value *import_lstm(hd_onnx_node *node) {
  return import_recurrence(node, &(cell){4, 2, 3, {SIGMOID, TANH, TANH}, "coupled"},
                           hd_onnx_integer(node, "input_forget", 0));
}

static hd_value *import_reverse_sequence(hd_onnx_node *node) {
  hd_layer *layer = node->layer;
  int64_t time = hd_onnx_integer(node, "time_axis", 0), batch = hd_onnx_integer(node, "batch_axis", 1);
  if ((time != 0 && time != 1) || batch != 1 - time)
    hd_raise(node->cx, HD_INVALID, "one of 'time_axis' and 'batch_axis' must be 0, and the other 1");
  hd_value *lengths =
      hd_onnx_shaped(node, 1, &(hd_shape){1, {hd_onnx_shape(node, 0, 2)->dims[batch]}}, HD_I64, 0);
  hd_value *x = time ? swap_first_axes(layer, node->inputs[0]) : node->inputs[0];
  hd_value *y = hd_layer_apply(layer, "reverse_sequences", HD_INPUTS(x, lengths), NULL);
  return time ? swap_first_axes(layer, y) : y;
}

const hd_onnx_operator hd_onnx_recurrent_operators[] = {
    {"GRU", import_gru, 3, 6, "gru"},
    {"LSTM", import_lstm, 3, 8, "lstm"},
    {"RNN", import_rnn, 3, 6, "rnn"},
    {"ReverseSequence", import_reverse_sequence, 2, 2, NULL},
    {0},
};
