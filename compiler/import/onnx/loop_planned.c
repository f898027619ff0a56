// A loop as a part of the plan. Its counter, its carried values and the stacks of its scan outputs are
// variables.
#include "compiler/graph/flow.h"
#include "compiler/graph/formulas.h"
#include "compiler/import/onnx/loop.h"
#include "compiler/import/onnx/sequence.h"

typedef struct {
  const hd_onnx_loop *l;
  hd_layer *layer;
  int entry_block; // the last one before the loop
  hd_value *counter;
  hd_values results;          // the carried values, and then the stacks of scan outputs
  hd_value **rows;            // for each of those, what an iteration adds to it, or NULL
  hd_values variables, nexts; // what each takes for the next iteration
} planner;

static hd_value *assign(const planner *p, hd_value *variable, hd_value *value) {
  if (!hd_shape_elements(&value->shape)) return value;
  return hd_flow_assign(p->layer->cx, p->layer->graph, p->layer->name, variable, NULL, value, NULL);
}

static void carry(planner *p, hd_value *variable, hd_value *next) {
  if (variable == next) return;
  HD_PUSH(p->layer->cx, p->variables, variable);
  HD_PUSH(p->layer->cx, p->nexts, next);
}

// A variable of zeros, which is assigned before the loop.
static hd_value *zeros_at_entry(const planner *p, hd_dtype type, const hd_shape *shape) {
  hd_context *cx = p->layer->cx;
  hd_graph *graph = p->layer->graph;
  hd_bindings attributes = {0};
  HD_PUSH(cx, attributes, hd_layer_list(p->layer, "shape", shape));
  int block = graph->block;
  graph->block = p->entry_block;
  hd_value *zeros = hd_flow_assign(cx, graph, p->layer->name, NULL, hd_library_find(graph->library, "expand"),
                                   hd_layer_scalar(p->layer, type, 0), &attributes);
  graph->block = block;
  return zeros;
}

// Halves are stacked as f32, in which alone an update is made in place.
static hd_value *stack_rows(planner *p, hd_value *row, int64_t count) {
  hd_shape shape = hd_onnx_stack_shape(p->layer->cx, count, &row->shape);
  if (!hd_shape_elements(&shape)) return hd_layer_filled(p->layer, row->type, &shape, 0);
  hd_value *stack = zeros_at_entry(p, hd_is_half(row->type) ? HD_F32 : row->type, &shape);
  shape.dims[0] = 1;
  hd_value *rows = hd_layer_reshape(p->layer, hd_layer_cast(p->layer, row, stack->type), &shape);
  hd_value *at = hd_layer_append_axes(p->layer, p->counter, 1);
  carry(p, stack, hd_layer_apply(p->layer, "stack_row", HD_INPUTS(stack, at, rows), NULL));
  return stack;
}

static bool always_holds(hd_context *cx, hd_value *condition) {
  return condition->is_constant && hd_onnx_single_integer(cx, condition);
}

// Gives false unless the trip count is a size that stays as it is while the loop runs.
static bool find_limit(const hd_onnx_loop *l, int64_t *out_limit) {
  hd_context *cx = l->b->cx;
  if (l->limit->is_constant) *out_limit = hd_onnx_single_integer(cx, l->limit);
  if (!l->limit->is_constant &&
      !(l->limit->formulas && hd_formula_size(cx, l->limit->formulas[0], out_limit)))
    return false;
  *out_limit = hd_size_apply(cx, HD_MAX, *out_limit, 0);
  return true;
}

// ---- Carried values ----

// A sequence may only be added to, so the body gets one that has no items and cannot be read.
static hd_value *enter_value(const planner *p, hd_value *start) {
  const hd_onnx_compound *compound = hd_onnx_as_compound(start);
  if (!compound) return assign(p, NULL, hd_onnx_see(p->l->b, start));
  hd_onnx_compound *inside = hd_onnx_compound_create(p->layer->cx, compound->kind);
  inside->loop = inside;
  return &inside->base;
}

static const char *carry_tensor(planner *p, hd_value *variable, hd_value *next) {
  hd_context *cx = p->layer->cx;
  if (hd_onnx_as_compound(next)) return "carries a tensor that becomes a sequence or an optional value";
  hd_onnx_see(p->l->b, next);
  if (next->type != variable->type || !hd_shape_same(&next->shape, &variable->shape))
    return hd_format(cx, "carries a value that changes from %s to %s", hd_onnx_form(cx, variable),
                     hd_onnx_form(cx, next));
  carry(p, variable, next);
  return NULL;
}

// Sets `out_row` to what an iteration adds, if anything.
static const char *carry_sequence(const hd_value *inside, hd_value *next, hd_value **out_row) {
  const hd_onnx_compound *longer = hd_onnx_as_compound(next);
  if (!longer || longer->loop != inside || longer->items.count > 1)
    return "carries a sequence, and does more than add one tensor to its end";
  if (longer->items.count) *out_row = longer->items.items[0];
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
  p->counter = assign(p, NULL, hd_layer_scalar(p->layer, HD_I64, 0));
  HD_EACH (start, l->starts) HD_PUSH(cx, p->results, enter_value(p, *start));
  hd_value **rows = HD_ARRAY(cx, hd_value *, l->scanned);
  int *axes = HD_ARRAY(cx, int, l->scanned);
  for (int at = 0; at < l->scanned; at++) rows[at] = hd_onnx_scan_input(l, at, &axes[at]);
  hd_value *starts = hd_onnx_operand(p->layer, l->condition), *trips = hd_onnx_operand(p->layer, l->limit);
  int opener = hd_flow_add_step(cx, p->layer->graph, p->layer->name, HD_STEP_LOOP, 0, starts, trips);
  for (int at = 0; at < l->scanned; at++)
    rows[at] = hd_layer_apply(p->layer, "scan_row", HD_INPUTS(rows[at], p->counter),
                              HD_ATTRIBUTES(hd_layer_integer(p->layer, "axis", axes[at])));
  hd_onnx_enter_loop(l, p->counter, p->results.items, rows);
  return opener;
}

// Sets up all that passes from one iteration to the next.
static const char *carry_all(planner *p, hd_onnx_iteration next) {
  const hd_onnx_loop *l = p->l;
  hd_context *cx = p->layer->cx;
  for (int at = 0; at < l->carried; at++) {
    hd_value *inside = p->results.items[at];
    const char *obstacle = hd_onnx_as_compound(inside)
                               ? carry_sequence(inside, next.carried[at], &p->rows[at])
                               : carry_tensor(p, inside, next.carried[at]);
    if (obstacle) return obstacle;
  }
  int64_t limit = 0;
  bool has_length =
      find_limit(l, &limit) && always_holds(cx, l->condition) && always_holds(cx, next.condition);
  for (int at = 0; at < l->carried + l->stacked; at++) {
    if (at >= l->carried) {
      p->rows[at] = next.rows[at - l->carried];
      HD_PUSH(cx, p->results, NULL);
    }
    if (!p->rows[at]) continue;
    if (!has_length) return "has scan outputs, and a length that depends on data";
    p->results.items[at] = stack_rows(p, hd_onnx_see(l->b, p->rows[at]), limit);
  }
  carry(p, p->counter,
        hd_layer_apply(p->layer, "add", HD_INPUTS(p->counter, hd_layer_scalar(p->layer, HD_I64, 1)), NULL));
  return NULL;
}

static const char *leave(planner *p) {
  const hd_onnx_loop *l = p->l;
  for (int at = 0; at < p->results.count; at++) {
    hd_value **result = &p->results.items[at], *start = at < l->carried ? l->starts.items[at] : NULL;
    if (p->rows[at]) *result = hd_layer_cast(p->layer, *result, p->rows[at]->type);
    if (!start || !hd_onnx_as_compound(start)) continue;
    *result = p->rows[at] ? extended(p, hd_onnx_as_compound(start), *result) : start;
    if (!*result) return "adds to a sequence whose tensors may differ in shape";
  }
  hd_onnx_finish_loop(l, p->results.items, p->results.items + l->carried);
  return NULL;
}

const char *hd_onnx_plan_loop(hd_context *cx, void *loop) {
  const hd_onnx_loop *l = loop;
  hd_graph *graph = l->b->known.graph;
  planner p = {l, l->node->layer, graph->block, .rows = HD_ARRAY(cx, hd_value *, l->carried + l->stacked)};
  int opener = enter(&p);
  hd_expr trips = hd_flow_formula(cx, l->limit);
  hd_values results;
  if (!hd_onnx_import_body(l->b, l->body, trips ? hd_unary(cx, HD_NOT, hd_below(cx, trips, 1)) : NULL,
                           &results))
    return "has a body that must wait";
  hd_onnx_iteration next = hd_onnx_read_iteration(l, results);
  hd_onnx_see(l->b, next.condition);
  hd_onnx_check_single(cx, next.condition->type, &next.condition->shape, HD_BOOL, "condition");
  const char *obstacle = carry_all(&p, next);
  if (obstacle) return obstacle;
  hd_value *condition = hd_onnx_operand(p.layer, next.condition);

  graph->block++;
  for (int at = 0; at < p.variables.count; at++) assign(&p, p.variables.items[at], p.nexts.items[at]);
  hd_flow_add_step(cx, graph, p.layer->name, HD_STEP_END, opener, condition, NULL);
  return leave(&p);
}
