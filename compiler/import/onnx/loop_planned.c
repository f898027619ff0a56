// A loop as a part of the plan. Its counter, its carried values and the stacks of its scan outputs are
// variables.
#include "compiler/graph/counts.h"
#include "compiler/graph/formulas.h"
#include "compiler/graph/room.h"
#include "compiler/import/flow.h"
#include "compiler/import/onnx/growth.h"
#include "compiler/import/onnx/loop.h"
#include "compiler/import/onnx/sequence.h"
#include "compiler/import/size_arithmetic.h"

#include <string.h>

enum { MOST_TRIALS = 8, MOST_GUESSED_ELEMENTS = 1 << 30 };

// One import of the loop.
typedef struct {
  const hd_onnx_loop *l;
  hd_layer *layer;
  hd_carried_axes *axes; // of all carried tensors, in order. They last from one trial to the next.
  int entry_block;       // the last one before the loop
  int outer_sizes;       // how many sizes there were then
  hd_value *counter;
  int64_t limit;     // a size that the iterations do not pass. Without `has_limit`, that is assumed.
  bool has_limit;    // the trip count is that size, or a smaller one
  bool has_length;   // there are exactly so many
  bool needs_limit;  // some capacity follows from it
  bool has_widened;  // another trial is needed
  hd_values results; // the carried values, and then the stacks of scan outputs
  hd_value **rows;   // for each of those, what an iteration adds to it, or NULL
  hd_value **nexts;  // and its value for the next iteration, or NULL
} planner;

// ---- The number of iterations ----

static bool always_holds(hd_context *cx, hd_value *condition) {
  return condition->is_constant && hd_onnx_single_integer(cx, condition);
}

// Gives false unless the trip count is a size.
static bool find_trips(const hd_onnx_loop *l, int64_t *out_trips) {
  hd_context *cx = l->b->cx;
  if (l->limit->is_constant)
    *out_trips = hd_onnx_single_integer(cx, l->limit);
  else if (!l->limit->formulas || !hd_formula_size(cx, l->limit->formulas[0], out_trips))
    return false;
  *out_trips = hd_size_max(cx, *out_trips, 0);
  return true;
}

// A loop that its condition may end often has a huge trip count, for which no room is made.
static void find_limit(planner *p, bool may_end_early) {
  hd_context *cx = p->layer->cx;
  int64_t guess = hd_guessed_trips(cx);
  bool has_trips = find_trips(p->l, &p->limit);
  p->has_length = has_trips && !may_end_early;
  p->has_limit = p->has_length || (has_trips && hd_capacity(cx, p->limit) <= guess);
  if (!p->has_limit) p->limit = guess;
}

static bool takes_sizes_at(const hd_onnx_step *step, int input) {
  const char *names =
      input ? " Expand Pad Range Reshape Resize Slice Split Tile TopK " : " ConstantOfShape Range ";
  const char *found = strstr(names, step->proto->op_type);
  return found && found[-1] == ' ' && found[strlen(step->proto->op_type)] == ' ';
}

// `is_marked` has the variables that follow from the counter.
static bool sizes_follow_counter(const hd_onnx_scope *scope, bool *is_marked) {
  HD_EACH (each, scope->steps) {
    const hd_onnx_step *step = *each;
    bool follows = false;
    for (int at = 0; at < step->inputs.count; at++) {
      if (!step->inputs.items[at] || !is_marked[step->inputs.items[at]->number]) continue;
      if (takes_sizes_at(step, at)) return true;
      follows = strcmp(step->proto->op_type, "Gather") != 0 || !at;
    }
    for (int at = 0; at < 2 && step->bodies[at]; at++)
      if (sizes_follow_counter(step->bodies[at], is_marked)) return true;
    HD_EACH (output, step->outputs)
      if (*output) is_marked[(*output)->number] = follows;
  }
  return false;
}

// A body that slices by its counter gets that as a size.
static hd_value *counter_for_body(planner *p) {
  const hd_onnx_loop *l = p->l;
  hd_context *cx = p->layer->cx;
  bool *is_marked = HD_ARRAY(cx, bool, l->b->model->variable_count);
  if (!l->is_scan) is_marked[l->body->inputs.items[0]->number] = true;
  if (!sizes_follow_counter(l->body, is_marked) || !hd_may_count(cx)) return p->counter;
  find_limit(p, !l->limit->formulas && !l->limit->is_constant);
  if (hd_capacity(cx, p->limit) > INT32_MAX) find_limit(p, true);
  if (!p->has_limit) p->needs_limit = true;
  if (hd_capacity(cx, p->limit) < 2) return p->counter;
  int64_t size = hd_graph_new_count(cx, p->layer->name, 0, hd_capacity(cx, p->limit) - 1);
  hd_graph_set_count(cx, p->layer->graph, p->layer->name, size, NULL, p->counter);
  return hd_layer_integers(p->layer, &(hd_shape){0}, &size);
}

// ---- Carried tensors ----

static int64_t capacity_without(hd_context *cx, const hd_shape *shape, int axis) {
  hd_shape others = *shape;
  others.dims[axis] = 1;
  return hd_capacity(cx, hd_shape_size(cx, &others));
}

static void list_axes(const planner *p) {
  hd_context *cx = p->layer->cx;
  int count = 0;
  HD_EACH (start, p->l->starts) {
    if (hd_onnx_as_compound(*start)) continue;
    for (int axis = 0; axis < hd_onnx_see(p->l->b, *start)->shape.rank; axis++, count++) {
      if (count == p->axes->count) HD_PUSH(cx, *p->axes, HD_NEW(cx, hd_carried_axis));
      p->axes->items[count]->start = (*start)->shape.dims[axis];
      p->axes->items[count]->word = NULL;
    }
  }
}

// The axes of the carried value with that number.
static hd_carried_axis **axes_of(const planner *p, int carried) {
  int first = 0;
  for (int at = 0; at < carried; at++) first += p->l->starts.items[at]->shape.rank; // 0 for a sequence
  return p->axes->items + first;
}

// A sequence may only be added to, so the body gets one that has no items and cannot be read.
static hd_value *enter_value(const planner *p, int at) {
  hd_context *cx = p->layer->cx;
  hd_value *start = p->l->starts.items[at];
  if (hd_onnx_as_compound(start)) {
    hd_onnx_compound *inside = hd_onnx_compound_create(cx, hd_onnx_as_compound(start)->kind);
    inside->loop = inside;
    return &inside->base;
  }
  hd_shape shape = start->shape;
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = axes_of(p, at)[axis]->size;
  hd_value *variable = hd_layer_assign(p->layer, NULL, start, &shape);
  if (!hd_shape_same(&shape, &start->shape) && hd_value_capacity(variable) > MOST_GUESSED_ELEMENTS)
    hd_raise(cx, HD_UNSUPPORTED, "a carried value may grow too large");
  return variable;
}

static const char *carry_tensor(planner *p, int at, hd_value *next) {
  hd_context *cx = p->layer->cx;
  const hd_value *variable = p->results.items[at];
  if (hd_onnx_as_compound(next)) return "carries a tensor that becomes a sequence or an optional value";
  hd_onnx_see(p->l->b, next);
  if (next->type != variable->type || next->shape.rank != variable->shape.rank ||
      (!hd_may_count(cx) && !hd_shape_same(&next->shape, &variable->shape)))
    return hd_format(cx, "carries a value that changes from %s to %s", hd_onnx_form(cx, variable),
                     hd_onnx_form(cx, next));
  for (int axis = 0; axis < next->shape.rank; axis++) {
    axes_of(p, at)[axis]->next = next->shape.dims[axis];
    axes_of(p, at)[axis]->others = capacity_without(cx, &next->shape, axis);
  }
  p->nexts[at] = next == variable ? NULL : next;
  return NULL;
}

static void assign_next(const planner *p, int at) {
  hd_value *variable = p->results.items[at];
  hd_shape shape = variable->shape;
  for (int axis = 0; !p->rows[at] && axis < shape.rank; axis++)
    shape.dims[axis] = hd_fitted_next_size(p->layer->cx, axes_of(p, at)[axis]);
  hd_layer_assign(p->layer, variable, p->nexts[at], &shape);
}

// ---- Stacks and sequences ----

static const char *carry_sequence(planner *p, int at, hd_value *next) {
  const hd_onnx_compound *longer = hd_onnx_as_compound(next);
  if (!longer || longer->loop != p->results.items[at] || longer->items.count > 1)
    return "carries a sequence, and does more than add one tensor to its end";
  if (longer->items.count) p->rows[at] = longer->items.items[0];
  return NULL;
}

static bool changes_in_loop(const planner *p, const hd_shape *shape) {
  hd_context *cx = p->layer->cx;
  for (int axis = 0; axis < shape->rank; axis++) {
    hd_exprs counts = hd_counts_in(cx, hd_size_expr(cx, shape->dims[axis]));
    HD_EACH (count, counts)
      if (hd_size_variable_of(cx, *count)->number >= p->outer_sizes) return true;
  }
  return false;
}

// Halves are stacked as f32, in which alone an update is made in place.
static const char *stack_rows(planner *p, int at) {
  hd_context *cx = p->layer->cx;
  hd_graph *graph = p->layer->graph;
  hd_value *row = hd_onnx_see(p->l->b, p->rows[at]);
  if (changes_in_loop(p, &row->shape)) return "gives tensors whose shapes may differ between iterations";
  hd_shape shape = hd_onnx_stack_shape(cx, p->limit, &row->shape);
  if (!p->has_length &&
      (!hd_may_count(cx) || hd_capacity(cx, hd_shape_size(cx, &shape)) > MOST_GUESSED_ELEMENTS))
    return "has scan outputs, and a length that depends on data";
  p->needs_limit |= !p->has_limit;
  int block = graph->block;
  graph->block = p->entry_block;
  hd_value *stack = p->results.items[at] =
      hd_layer_assign_zeros(p->layer, NULL, hd_is_half(row->type) ? HD_F32 : row->type, &shape);
  graph->block = block;
  if (!stack->variable) return NULL;
  stack->may_start_unset = !p->has_length;
  shape.dims[0] = 1;
  hd_value *rows = hd_layer_reshape(p->layer, hd_layer_cast(p->layer, row, stack->type), &shape);
  hd_value *place = hd_layer_append_axes(p->layer, p->counter, 1);
  p->nexts[at] = hd_layer_apply(p->layer, "stack_row", HD_INPUTS(stack, place, rows), NULL);
  return NULL;
}

// `start`, and then the rows of `stack`. NULL if they differ in shape.
static hd_value *extended(const planner *p, const hd_onnx_compound *start, hd_value *stack) {
  hd_onnx_compound *all = hd_onnx_compound_create(p->layer->cx, HD_ONNX_SEQUENCE);
  all->rows = stack;
  if (start->loop) return NULL;
  if (!start->rows && !start->items.count) return &all->base;
  HD_EACH (item, start->items) hd_onnx_see(p->l->b, *item);
  if (start->rows) hd_onnx_see(p->l->b, start->rows);
  hd_value *parts[] = {hd_onnx_stack_sequence(p->layer, start), stack};
  if (!parts[0]) return NULL;
  hd_shape shape = parts[0]->shape;
  shape.dims[0] = stack->shape.dims[0];
  if (!hd_shape_same(&shape, &stack->shape)) return NULL;
  all->rows = hd_layer_concat(p->layer, parts, 2, 0);
  return &all->base;
}

// ---- The whole loop ----

// Gives the number of the step that starts it.
static int enter(planner *p) {
  const hd_onnx_loop *l = p->l;
  hd_context *cx = p->layer->cx;
  p->counter = hd_layer_assign_zeros(p->layer, NULL, HD_I64, &(hd_shape){0});
  list_axes(p);
  hd_start_sizes(p->layer, *p->axes);
  for (int at = 0; at < l->carried + l->stacked; at++)
    HD_PUSH(cx, p->results, at < l->carried ? enter_value(p, at) : NULL);
  hd_value **rows = HD_ARRAY(cx, hd_value *, l->scanned);
  int *axes = HD_ARRAY(cx, int, l->scanned);
  for (int at = 0; at < l->scanned; at++) rows[at] = hd_onnx_scan_input(l, at, &axes[at]);
  hd_value *starts = hd_layer_operand(p->layer, l->condition), *trips = hd_layer_operand(p->layer, l->limit);
  int opener = hd_flow_add_step(cx, p->layer->graph, p->layer->name, HD_STEP_LOOP, 0, starts, trips);
  for (int at = 0; at < l->scanned; at++)
    rows[at] = hd_layer_apply(p->layer, "scan_row", HD_INPUTS(rows[at], p->counter),
                              HD_ATTRIBUTES(hd_layer_integer(p->layer, "axis", axes[at])));
  hd_onnx_enter_loop(l, counter_for_body(p), p->results.items, rows);
  return opener;
}

// Computes all that passes from one iteration to the next.
static const char *carry(planner *p, hd_onnx_iteration next) {
  const hd_onnx_loop *l = p->l;
  hd_context *cx = p->layer->cx;
  for (int at = 0; at < l->carried; at++) {
    const char *obstacle =
        (hd_onnx_as_compound(p->results.items[at]) ? carry_sequence : carry_tensor)(p, at, next.carried[at]);
    if (obstacle) return obstacle;
  }
  find_limit(p, !always_holds(cx, l->condition) || !always_holds(cx, next.condition));
  int64_t trips = hd_capacity(cx, p->limit);
  p->has_widened =
      hd_widen_sizes(cx, *p->axes, p->has_limit && trips < INT32_MAX ? trips * hd_room(cx) : trips);
  if (p->has_widened) return "carries values whose sizes have no range that can be found";
  hd_check_next_sizes(p->layer, *p->axes);
  for (int at = 0; at < p->results.count; at++) {
    if (at >= l->carried) p->rows[at] = next.rows[at - l->carried];
    const char *obstacle = p->rows[at] ? stack_rows(p, at) : NULL;
    if (obstacle) return obstacle;
  }
  return NULL;
}

static void end_body(const planner *p, int opener, hd_value *goes_on) {
  hd_layer *layer = p->layer;
  hd_value *count =
      hd_layer_apply(layer, "add", HD_INPUTS(p->counter, hd_layer_scalar(layer, HD_I64, 1)), NULL);
  if (p->needs_limit) hd_layer_assume_room(layer, count, hd_guessed_trips(layer->cx), "iterations");
  hd_value *condition = hd_layer_operand(layer, goes_on);
  layer->graph->block++;
  hd_layer_assign(layer, p->counter, count, &count->shape);
  for (int at = 0; at < p->results.count; at++)
    if (p->nexts[at]) assign_next(p, at);
  hd_assign_next_sizes(layer, *p->axes);
  hd_flow_add_step(layer->cx, layer->graph, layer->name, HD_STEP_END, opener, condition, NULL);
}

static const char *leave(planner *p) {
  const hd_onnx_loop *l = p->l;
  hd_layer *layer = p->layer;
  int64_t length = p->has_length ? p->limit : -1;
  for (int at = 0; at < p->results.count; at++) {
    hd_value **result = &p->results.items[at], *start = at < l->carried ? l->starts.items[at] : NULL;
    if (p->rows[at]) {
      if (length < 0)
        length = hd_graph_count(layer->cx, layer->graph, layer->name, p->counter, 0,
                                hd_capacity(layer->cx, p->limit));
      hd_shape shape = (*result)->shape;
      shape.dims[0] = length;
      if (!p->has_length)
        *result = hd_layer_apply(layer, "restate_shape", HD_INPUTS(*result),
                                 HD_ATTRIBUTES(hd_layer_list(layer, "shape", &shape)));
      *result = hd_layer_cast(layer, *result, p->rows[at]->type);
    }
    if (!start || !hd_onnx_as_compound(start)) continue;
    *result = p->rows[at] ? extended(p, hd_onnx_as_compound(start), *result) : start;
    if (!*result) return "adds to a sequence whose tensors may differ in shape";
  }
  hd_onnx_finish_loop(l, p->results.items, p->results.items + l->carried);
  return NULL;
}

static const char *import_loop(hd_context *cx, void *state) {
  planner *p = state;
  const hd_onnx_loop *l = p->l;
  int opener = enter(p);
  hd_expr trips = hd_flow_formula(cx, l->limit);
  hd_values results;
  const char *obstacle = hd_onnx_import_part(
      l->b, p->layer, l->body, trips ? hd_unary(cx, HD_NOT, hd_below(cx, trips, 1)) : NULL, &results);
  if (obstacle) return obstacle;
  hd_onnx_iteration next = hd_onnx_read_iteration(l, results);
  hd_onnx_see(l->b, next.condition);
  hd_onnx_check_single(cx, next.condition->type, &next.condition->shape, HD_BOOL, "condition");
  if ((obstacle = carry(p, next))) return obstacle;
  end_body(p, opener, next.condition);
  return leave(p);
}

const char *hd_onnx_plan_loop(const hd_onnx_loop *l) {
  hd_context *cx = l->b->cx;
  hd_carried_axes axes = {0};
  for (int trial = 1;; trial++) {
    planner p = {l,
                 l->node->layer,
                 &axes,
                 l->b->known.graph->block,
                 hd_sizes_of(cx)->variables.count,
                 .rows = HD_ARRAY(cx, hd_value *, l->carried + l->stacked),
                 .nexts = HD_ARRAY(cx, hd_value *, l->carried + l->stacked)};
    const char *cause = hd_onnx_attempt(l->b, l->step, true, import_loop, &p);
    if (!cause || !p.has_widened || trial == MOST_TRIALS) return cause;
  }
}
