#include "compiler/import/onnx/loop.h"

#include "compiler/import/onnx/sequence.h"
#include "compiler/ir/scalar.h"

#include <string.h>

// Of steps in all iterations: for one loop, and for one segment.
enum { MOST_UNROLLED = 256, MOST_UNROLLED_IN_ALL = 4096 };

typedef hd_onnx_loop loop;

// ---- What the node says ----

static hd_constant read_list(loop *l, const char *name, int count) {
  hd_constant list = hd_onnx_integers(l->node, name);
  if (!list.count) return hd_constant_integers(l->b->cx, HD_ARRAY(l->b->cx, int64_t, count), count);
  if (list.count == count) return list;
  hd_raise(l->b->cx, HD_INVALID, "attribute '%s' has %d entries, and needs %d", name, list.count, count);
}

static void read_form(loop *l) {
  hd_context *cx = l->b->cx;
  int own_inputs = l->is_scan ? 0 : 2, own_outputs = l->is_scan ? 0 : 1; // the body's counter and condition
  l->is_batched = l->is_scan && l->node->opset < 9;
  l->first_input = own_inputs + l->is_batched;
  int given = l->step->inputs.count > l->first_input ? l->step->inputs.count - l->first_input : 0;
  l->scanned = l->is_scan ? (int)hd_onnx_count(l->node, "num_scan_inputs", 0) : 0;
  l->carried = given - l->scanned;
  l->stacked = l->body->outputs.count - own_outputs - l->carried;
  if (l->carried < 0 || l->stacked < 0 || l->body->inputs.count != own_inputs + given ||
      l->node->output_count > l->carried + l->stacked)
    hd_raise(cx, HD_INVALID, "its %d inputs and %d outputs do not fit its body's %d and %d",
             l->step->inputs.count, l->node->output_count, l->body->inputs.count, l->body->outputs.count);
  if (!l->is_scan) return;
  l->axes[0] = read_list(l, "scan_input_axes", l->scanned);
  l->axes[1] = read_list(l, "scan_output_axes", l->stacked);
  l->directions[0] = read_list(l, l->is_batched ? "directions" : "scan_input_directions", l->scanned);
  l->directions[1] = read_list(l, "scan_output_directions", l->stacked);
}

static hd_value *unbatched_input(const loop *l, int at) {
  hd_value *x = l->node->inputs[l->first_input + at];
  if (!l->is_batched) return x;
  if (!x->shape.rank || x->shape.dims[0] != 1 || l->node->inputs[0])
    hd_raise(l->b->cx, HD_UNSUPPORTED, "in opset 8, only a batch of 1 with no sequence_lens is supported");
  hd_shape shape = hd_shape_part(&x->shape, 1, x->shape.rank);
  return hd_layer_reshape(l->node->layer, x, &shape);
}

static hd_value *reversed(const loop *l, hd_value *x, int axis) {
  return hd_layer_slice_axis(l->node->layer, x, axis, hd_size_apply(l->b->cx, HD_SUB, x->shape.dims[axis], 1),
                             -1, x->shape.dims[axis]);
}

hd_value *hd_onnx_scan_input(const loop *l, int at, int *out_axis) {
  hd_onnx_see(l->b, l->node->inputs[l->first_input + l->carried + at]);
  hd_value *x = unbatched_input(l, l->carried + at);
  *out_axis = hd_onnx_axis(l->node, l->axes[0].integers[at], x->shape.rank);
  return l->directions[0].integers[at] ? reversed(l, x, *out_axis) : x;
}

static const Hd__Onnx__TensorTypeProto *declared_tensor(const Hd__Onnx__ValueInfoProto *info) {
  return info->type ? info->type->tensor_type : NULL;
}

// ---- Starting ----

static hd_value *integer(const loop *l, int64_t value) {
  return hd_layer_integers(l->node->layer, &(hd_shape){0}, &value);
}

static hd_value *scan_length(const loop *l) {
  int64_t length = 0;
  for (int at = 0, axis; at < l->scanned; at++) {
    const hd_value *x = hd_onnx_scan_input(l, at, &axis);
    if (at && !hd_require_equal_sizes(l->b->cx, x->shape.dims[axis], length))
      hd_raise(l->b->cx, HD_INVALID, "its scan inputs have the lengths %s and %s",
               hd_size_text(l->b->cx, length), hd_size_text(l->b->cx, x->shape.dims[axis]));
    length = x->shape.dims[axis];
  }
  return integer(l, length);
}

static void read_starts(loop *l) {
  hd_context *cx = l->b->cx;
  hd_onnx_node *node = l->node;
  for (int at = l->first_input; at < l->step->inputs.count; at++) {
    if (!node->inputs[at]) hd_raise(cx, HD_INVALID, "input %d is missing", at + 1);
    if (l->is_scan) hd_onnx_see(l->b, node->inputs[at]);
  }
  hd_value *limit = l->is_scan ? scan_length(l) : hd_onnx_input(node, 0);
  hd_value *condition = l->is_scan ? NULL : hd_onnx_input(node, 1);
  l->limit = limit ? hd_onnx_see(l->b, limit) : integer(l, INT64_MAX);
  l->condition = condition ? hd_onnx_see(l->b, condition) : hd_layer_scalar(node->layer, HD_BOOL, 1);
  hd_onnx_check_single(cx, l->limit->type, &l->limit->shape, HD_I64, "trip count");
  hd_onnx_check_single(cx, l->condition->type, &l->condition->shape, HD_BOOL, "condition");
  for (int at = 0; at < l->carried; at++) HD_PUSH(cx, l->starts, unbatched_input(l, at));
}

// ---- Iterating ----

void hd_onnx_check_single(hd_context *cx, hd_dtype given, const hd_shape *shape, hd_dtype type,
                          const char *what) {
  if (given != type || hd_shape_elements(shape) != 1)
    hd_raise(cx, HD_INVALID, "its %s is %s%s, and must be a single %s", what, hd_dtype_name(given),
             hd_shape_text(cx, shape), hd_dtype_name(type));
}

int64_t hd_onnx_single_integer(hd_context *cx, hd_value *value) {
  return hd_scalar_read(value->type, hd_value_data(cx, value), 0).integer;
}

// The counter and the condition have no axes, unless the body declares one.
static void give_single(const loop *l, int at, hd_value *value) {
  const Hd__Onnx__TensorTypeProto *declared = declared_tensor(l->body->proto->input[at]);
  if (declared && declared->shape && declared->shape->n_dim == 1)
    value = hd_layer_append_axes(l->node->layer, hd_onnx_see(l->b, value), 1);
  hd_onnx_define(l->b, l->body->inputs.items[at], value);
}

static hd_value *gather_row(const loop *l, int at, hd_value *counter) {
  int axis;
  hd_value *x = hd_onnx_scan_input(l, at, &axis);
  return hd_layer_gather(l->node->layer, x, hd_onnx_see(l->b, counter), axis);
}

void hd_onnx_enter_loop(const loop *l, hd_value *counter, hd_value *const *carried, hd_value *const *rows) {
  hd_onnx_variable *const *inputs = l->body->inputs.items + (l->is_scan ? 0 : 2);
  if (!l->is_scan) {
    give_single(l, 0, counter);
    give_single(l, 1, hd_layer_scalar(l->node->layer, HD_BOOL, 1));
  }
  for (int at = 0; at < l->carried; at++) hd_onnx_define(l->b, inputs[at], carried[at]);
  for (int at = 0; at < l->scanned; at++)
    hd_onnx_define(l->b, inputs[l->carried + at], rows ? rows[at] : gather_row(l, at, counter));
}

hd_onnx_iteration hd_onnx_read_iteration(const loop *l, hd_values results) {
  hd_value **next = results.items;
  hd_value *condition =
      l->is_scan ? hd_layer_scalar(l->node->layer, HD_BOOL, 1) : hd_onnx_tensors_only(l->b->cx, *next++);
  for (int at = 0; at < l->stacked; at++) hd_onnx_tensors_only(l->b->cx, next[l->carried + at]);
  return (hd_onnx_iteration){condition, next, next + l->carried};
}

// ---- Ending ----

hd_shape hd_onnx_stack_shape(hd_context *cx, int64_t count, const hd_shape *row) {
  hd_shape shape = {1, {count}};
  for (int axis = 0; axis < row->rank; axis++) hd_shape_append(cx, &shape, row->dims[axis]);
  return shape;
}

void hd_onnx_check_row(hd_context *cx, hd_dtype type, const hd_shape *shape, hd_dtype earlier_type,
                       const hd_shape *earlier) {
  if (type == earlier_type && hd_shape_same(shape, earlier)) return;
  hd_raise(cx, HD_INVALID, "a scan output is %s%s in one iteration and %s%s in the next",
           hd_dtype_name(earlier_type), hd_shape_text(cx, earlier), hd_dtype_name(type),
           hd_shape_text(cx, shape));
}

// Extents that the body does not declare are 0.
hd_value *hd_onnx_empty_stack(const loop *l, int at) {
  hd_context *cx = l->b->cx;
  const Hd__Onnx__TensorTypeProto *row =
      declared_tensor(l->body->proto->output[l->body->outputs.count - l->stacked + at]);
  hd_shape shape = {1, {0}};
  for (size_t axis = 0; row && row->shape && axis < row->shape->n_dim; axis++)
    hd_shape_append(cx, &shape, row->shape->dim[axis]->dim_value > 0 ? row->shape->dim[axis]->dim_value : 0);
  return hd_value_constant(cx, row && row->elem_type ? hd_onnx_type(cx, row->elem_type) : HD_F32, &shape,
                           hd_alloc(cx, 0, 1));
}

static hd_value *scan_output(const loop *l, int at, hd_value *stack) {
  if (!l->is_scan) return stack;
  hd_onnx_see(l->b, stack);
  if (l->directions[1].integers[at]) stack = reversed(l, stack, 0);
  int place = hd_onnx_axis(l->node, l->axes[1].integers[at], stack->shape.rank);
  return hd_layer_move_axis(l->node->layer, stack, 0, place);
}

void hd_onnx_finish_loop(const loop *l, hd_value *const *carried, hd_value *const *stacks) {
  for (int at = 0; l->is_batched && at < l->carried; at++)
    if (carried[at]->host_step)
      hd_raise(l->b->cx, HD_UNSUPPORTED, "in opset 8, a state whose size depends on data is not supported");
  for (int at = 0; at < l->node->output_count; at++) {
    hd_value *output =
        at < l->carried ? carried[at] : scan_output(l, at - l->carried, stacks[at - l->carried]);
    if (l->is_batched) {
      hd_shape shape = hd_onnx_stack_shape(l->b->cx, 1, &hd_onnx_see(l->b, output)->shape);
      output = hd_layer_reshape(l->node->layer, output, &shape);
    }
    l->node->outputs[at] = output;
  }
}

// ---- Unrolling ----

static int64_t steps_in_body(const loop *l) {
  int64_t steps = 1;
  HD_EACH (step, l->body->steps) steps += (*step)->inputs.count > 0;
  return steps;
}

static bool is_worth_unrolling(const loop *l) {
  if (l->condition->is_constant && !hd_onnx_single_integer(l->b->cx, l->condition)) return true;
  if (!l->limit->is_constant) return false;
  int64_t limit = hd_onnx_single_integer(l->b->cx, l->limit);
  return limit <= 1 ||
         (limit <= MOST_UNROLLED / steps_in_body(l) && l->b->unrolled_steps <= MOST_UNROLLED_IN_ALL);
}

static hd_value *join_rows(const loop *l, hd_values rows) {
  hd_context *cx = l->b->cx;
  hd_values parts = {0};
  HD_EACH (row, rows) {
    hd_onnx_see(l->b, *row);
    const hd_shape *first = &rows.items[0]->shape;
    hd_onnx_check_row(cx, (*row)->type,
                      hd_shape_require_same(cx, &(*row)->shape, first) ? first : &(*row)->shape,
                      rows.items[0]->type, first);
    hd_shape shape = hd_onnx_stack_shape(cx, 1, &(*row)->shape);
    HD_PUSH(cx, parts, hd_layer_reshape(l->node->layer, *row, &shape));
  }
  return hd_layer_concat(l->node->layer, parts.items, parts.count, 0);
}

static const char *unroll(hd_context *cx, void *state) {
  const loop *l = state;
  hd_onnx_iteration last = {l->condition, l->starts.items, NULL};
  hd_values *rows = HD_ARRAY(cx, hd_values, l->stacked), results, stacks = {0};
  int64_t limit = l->limit->is_constant ? hd_onnx_single_integer(cx, l->limit) : 0;
  for (int64_t counter = 0; counter < limit; counter++) {
    if (!last.condition->is_constant) return "has a condition that depends on data";
    hd_onnx_check_single(cx, last.condition->type, &last.condition->shape, HD_BOOL, "condition");
    if (!hd_onnx_single_integer(cx, last.condition)) break;
    l->b->unrolled_steps += steps_in_body(l);
    hd_onnx_enter_loop(l, integer(l, counter), last.carried, NULL);
    const char *obstacle = hd_onnx_import_body(l->b, l->body, &results);
    if (obstacle) return obstacle;
    last = hd_onnx_read_iteration(l, results);
    for (int at = 0; at < l->stacked; at++) HD_PUSH(cx, rows[at], last.rows[at]);
  }
  for (int at = 0; at < l->stacked; at++)
    HD_PUSH(cx, stacks, rows[at].count ? join_rows(l, rows[at]) : hd_onnx_empty_stack(l, at));
  hd_onnx_finish_loop(l, last.carried, stacks.items);
  return NULL;
}

// ---- Choosing the way ----

// Gives NULL if the whole loop has joined the graph, or else a cause for ending the segment.
static const char *join_plan(loop *l) {
  if (is_worth_unrolling(l) && !hd_onnx_attempt(l->b, l->step, false, unroll, l)) return NULL;
  return hd_onnx_plan_loop(l);
}

bool hd_onnx_advance_loop(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  loop l = {.b = b,
            .step = step,
            .body = step->bodies[0],
            .node = node,
            .is_scan = !strcmp(step->row->name, "Scan")};
  read_form(&l);
  if (b->progress[step->number].state == HD_ONNX_WAITING) {
    if (hd_onnx_awaits_host(b, step)) return false;
    read_starts(&l);
    const char *cause = join_plan(&l);
    if (!cause) return true;
    hd_graph_handover(b->cx, b->known.graph, cause);
  }
  return hd_onnx_advance_loop_segments(&l);
}
