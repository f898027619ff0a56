// A loop as a part of the plan. Its counter, its carried values and the stacks of its scan outputs are
// variables.
#include "compiler/graph/flow.h"
#include "compiler/import/onnx/loop.h"
#include "compiler/import/onnx/sequence.h"

typedef struct {
  hd_layer *layer;
  int entry_block; // the last one before the loop
  hd_value *counter;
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

const char *hd_onnx_plan_loop(hd_context *cx, void *loop) {
  const hd_onnx_loop *l = loop;
  hd_graph *graph = l->b->known.graph;
  planner p = {.layer = l->node->layer, .entry_block = graph->block};
  p.counter = assign(&p, NULL, hd_layer_scalar(p.layer, HD_I64, 0));
  hd_values carried = {0}, rows = {0}, results, stacks = {0};
  HD_EACH (start, l->starts) {
    if (hd_onnx_as_compound(*start)) return "carries a sequence or an optional value";
    HD_PUSH(cx, carried, assign(&p, NULL, hd_onnx_see(l->b, *start)));
  }
  int *axes = HD_ARRAY(cx, int, l->scanned);
  for (int at = 0; at < l->scanned; at++) HD_PUSH(cx, rows, hd_onnx_scan_input(l, at, &axes[at]));

  hd_value *starts = hd_onnx_operand(p.layer, l->condition), *trips = hd_onnx_operand(p.layer, l->limit);
  int opener = hd_flow_add_step(cx, graph, p.layer->name, HD_STEP_LOOP, 0, starts, trips);
  for (int at = 0; at < l->scanned; at++)
    rows.items[at] = hd_layer_apply(p.layer, "scan_row", HD_INPUTS(rows.items[at], p.counter),
                                    HD_ATTRIBUTES(hd_layer_integer(p.layer, "axis", axes[at])));
  hd_onnx_enter_loop(l, p.counter, carried.items, rows.items);
  if (!hd_onnx_import_body(l->b, l->body, &results)) return "has a body that must wait";
  hd_onnx_iteration next = hd_onnx_read_iteration(l, results);
  hd_onnx_see(l->b, next.condition);
  hd_onnx_check_single(cx, next.condition->type, &next.condition->shape, HD_BOOL, "condition");

  for (int at = 0; at < l->carried; at++) {
    hd_value *variable = carried.items[at], *value = hd_onnx_see(l->b, next.carried[at]);
    if (value->type != variable->type || !hd_shape_same(&value->shape, &variable->shape))
      return hd_format(cx, "carries a value that changes from %s to %s", hd_onnx_form(cx, variable),
                       hd_onnx_form(cx, value));
    carry(&p, variable, value);
  }
  bool has_length =
      l->limit->is_constant && always_holds(cx, l->condition) && always_holds(cx, next.condition);
  if (l->stacked && !has_length) return "has scan outputs, and a length that depends on data";
  for (int at = 0; at < l->stacked; at++)
    HD_PUSH(cx, stacks,
            stack_rows(&p, hd_onnx_see(l->b, next.rows[at]), hd_onnx_single_integer(cx, l->limit)));
  hd_value *condition = hd_onnx_operand(p.layer, next.condition);
  carry(&p, p.counter,
        hd_layer_apply(p.layer, "add", HD_INPUTS(p.counter, hd_layer_scalar(p.layer, HD_I64, 1)), NULL));

  graph->block++;
  for (int at = 0; at < p.variables.count; at++) assign(&p, p.variables.items[at], p.nexts.items[at]);
  hd_flow_add_step(cx, graph, p.layer->name, HD_STEP_END, opener, condition, NULL);
  for (int at = 0; at < l->stacked; at++)
    stacks.items[at] = hd_layer_cast(p.layer, stacks.items[at], next.rows[at]->type);
  hd_onnx_finish_loop(l, carried.items, stacks.items);
  return NULL;
}
