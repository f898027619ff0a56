// Loop and Scan. A short loop of known length is unrolled into the plan. Any other ends the segment before
// each iteration, and keeps its counter on the host, so that all iterations with the same shapes share one
// segment.
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/packed.h"
#include "compiler/ir/scalar.h"

#include <string.h>

// Of steps in all iterations: for one loop, and for one segment.
enum { MOST_UNROLLED = 256, MOST_UNROLLED_IN_ALL = 4096 };

// The places in hd_onnx_progress.held. The carried values follow, and then the stacks of scan outputs.
enum { LIMIT, CONDITION, ITERATION, GOES_ON, FIRST_CARRIED };

typedef struct {
  hd_onnx_builder *b;
  const hd_onnx_step *step;
  const hd_onnx_scope *body;
  hd_onnx_node *node;
  hd_onnx_progress *progress;
  bool is_scan, is_batched;           // Scan had a batch axis in opset 8
  int first_input;                    // the node's first carried input
  int carried, scanned, stacked;      // counts
  hd_constant axes[2], directions[2]; // of a Scan's inputs, then of its outputs
  hd_values *rows; // while it unrolls: for each stack, the rows that are not on it yet. Else NULL.
} loop;

// ---- The host's part ----

static int64_t read_single(hd_host_call *call, int at, hd_dtype type, const char *what) {
  const hd_tensor *tensor = &call->inputs[at];
  if (tensor->type != type || hd_shape_elements(&tensor->shape) != 1)
    hd_raise(call->cx, HD_INVALID, "its %s is %s%s, and must be a single %s", what,
             hd_dtype_name(tensor->type), hd_shape_text(call->cx, &tensor->shape), hd_dtype_name(type));
  return hd_scalar_read(type, tensor->data, 0).integer;
}

// From the limit, the condition and the last iteration's number to the next number and whether it runs.
static void count_iteration(hd_host_call *call) {
  int64_t limit = read_single(call, LIMIT, HD_I64, "trip count");
  bool holds = read_single(call, CONDITION, HD_BOOL, "condition") != 0;
  int64_t next = read_single(call, ITERATION, HD_I64, "iteration") + 1;
  *(int64_t *)hd_host_result(call, 0, HD_I64, &(hd_shape){0}) = next;
  *(uint8_t *)hd_host_result(call, 1, HD_BOOL, &(hd_shape){0}) = holds && next < limit;
}

static hd_shape stack_shape(hd_context *cx, int64_t count, const hd_shape *row) {
  hd_shape shape = {1, {count}};
  for (int axis = 0; axis < row->rank; axis++) hd_shape_append(cx, &shape, row->dims[axis]);
  return shape;
}

static void check_row(hd_context *cx, hd_dtype type, const hd_shape *shape, hd_dtype earlier_type,
                      const hd_shape *earlier) {
  if (type == earlier_type && hd_shape_same(shape, earlier)) return;
  hd_raise(cx, HD_INVALID, "a scan output is %s%s in one iteration and %s%s in the next",
           hd_dtype_name(earlier_type), hd_shape_text(cx, earlier), hd_dtype_name(type),
           hd_shape_text(cx, shape));
}

static void append_row(hd_host_call *call) {
  const hd_tensor *stack = &call->inputs[0], *row = &call->inputs[1];
  hd_shape earlier = hd_shape_part(&stack->shape, 1, stack->shape.rank);
  if (stack->shape.dims[0]) check_row(call->cx, row->type, &row->shape, stack->type, &earlier);
  hd_shape shape = stack_shape(call->cx, stack->shape.dims[0] + 1, &row->shape);
  char *longer = call->make_result(call, 0, row->type, &shape, true);
  if (row->size) memcpy(longer + stack->size, row->data, row->size);
}

static hd_values on_host(const loop *l, hd_host_function *run, int result_count, hd_value *const *inputs) {
  hd_onnx_wait(l->b, l->step, "is a loop whose length is large or depends on data");
  hd_host_op op = {.name = l->step->row->name, .run = run, .result_count = result_count};
  return hd_layer_on_host_later(l->node->layer, op, inputs);
}

// ---- What the node says ----

static hd_value **held(const loop *l, int at) {
  return &l->progress->held.items[at];
}

static hd_value **stack_of(const loop *l, int at) {
  return held(l, FIRST_CARRIED + l->carried + at);
}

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
  return hd_layer_slice_axis(l->node->layer, x, axis, x->shape.dims[axis] - 1, -1, x->shape.dims[axis]);
}

// In the order in which it is read.
static hd_value *scan_input(const loop *l, int at, int *out_axis) {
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

// What a scan output is after no iteration. Extents that the body does not declare are 0.
static hd_value *empty_stack(const loop *l, int at) {
  hd_context *cx = l->b->cx;
  const Hd__Onnx__TensorTypeProto *row =
      declared_tensor(l->body->proto->output[l->body->outputs.count - l->stacked + at]);
  hd_shape shape = {1, {0}};
  for (size_t axis = 0; row && row->shape && axis < row->shape->n_dim; axis++)
    hd_shape_append(cx, &shape, row->shape->dim[axis]->dim_value > 0 ? row->shape->dim[axis]->dim_value : 0);
  return hd_value_constant(cx, row && row->elem_type ? hd_onnx_type(cx, row->elem_type) : HD_F32, &shape,
                           hd_alloc(cx, 0, 1));
}

static hd_value *scan_length(const loop *l) {
  int64_t length = 0;
  for (int at = 0, axis; at < l->scanned; at++) {
    const hd_value *x = scan_input(l, at, &axis);
    if (at && x->shape.dims[axis] != length)
      hd_raise(l->b->cx, HD_INVALID, "its scan inputs have the lengths %lld and %lld", (long long)length,
               (long long)x->shape.dims[axis]);
    length = x->shape.dims[axis];
  }
  return integer(l, length);
}

static bool is_known_single(const hd_value *value, hd_dtype type) {
  return value->is_constant && value->type == type && hd_shape_elements(&value->shape) == 1;
}

static int64_t single(const loop *l, hd_value *value) {
  return hd_scalar_read(value->type, hd_value_data(l->b->cx, value), 0).integer;
}

static bool is_worth_unrolling(const loop *l) {
  if (!is_known_single(*held(l, LIMIT), HD_I64)) return false;
  int64_t steps = 1, limit = single(l, *held(l, LIMIT));
  HD_EACH (step, l->body->steps) steps += (*step)->inputs.count > 0;
  if (limit <= 1) return true;
  if (limit > MOST_UNROLLED / steps || l->b->unrolled_steps > MOST_UNROLLED_IN_ALL) return false;
  l->b->unrolled_steps += limit * steps;
  return true;
}

static bool start(loop *l) {
  hd_context *cx = l->b->cx;
  hd_onnx_node *node = l->node;
  for (int at = l->first_input; at < l->step->inputs.count; at++) {
    if (!node->inputs[at]) hd_raise(cx, HD_INVALID, "input %d is missing", at + 1);
    if (l->is_scan && node->inputs[at]->host_step) return false;
    if (l->is_scan) hd_onnx_see(l->b, node->inputs[at]);
  }
  hd_value *limit = l->is_scan ? scan_length(l) : hd_onnx_input(node, 0);
  hd_value *condition = l->is_scan ? NULL : hd_onnx_input(node, 1);
  hd_values kept = {0};
  HD_PUSH(cx, kept, limit ? hd_onnx_tensors_only(cx, limit) : integer(l, INT64_MAX));
  HD_PUSH(cx, kept,
          condition ? hd_onnx_tensors_only(cx, condition) : hd_layer_scalar(node->layer, HD_BOOL, 1));
  HD_PUSH(cx, kept, integer(l, -1));
  HD_PUSH(cx, kept, NULL);
  for (int at = 0; at < l->carried; at++) HD_PUSH(cx, kept, unbatched_input(l, at));
  for (int at = 0; at < l->stacked; at++) HD_PUSH(cx, kept, empty_stack(l, at));
  *l->progress = (hd_onnx_progress){
      .state = HD_ONNX_RUNNING, .open_body = -1, .held = kept, .inputs_spent = l->first_input + l->carried};
  if (is_worth_unrolling(l)) l->rows = HD_ARRAY(cx, hd_values, l->stacked);
  return true;
}

// ---- Iterating ----

static void push_row(const loop *l, int at, hd_value *row) {
  if (l->rows)
    HD_PUSH(l->b->cx, l->rows[at], row);
  else
    *stack_of(l, at) = on_host(l, append_row, 1, HD_INPUTS(*stack_of(l, at), row)).items[0];
}

static void stop_unrolling(loop *l) {
  const hd_values *rows = l->rows;
  l->rows = NULL;
  for (int at = 0; rows && at < l->stacked; at++)
    HD_EACH (row, rows[at]) push_row(l, at, *row);
}

static void pack_sequences(const loop *l) {
  for (int at = 0; at < l->carried; at++) {
    const hd_onnx_compound *compound = hd_onnx_as_compound(*held(l, FIRST_CARRIED + at));
    if (compound && compound->kind == HD_ONNX_SEQUENCE)
      *held(l, FIRST_CARRIED + at) = &hd_onnx_pack(l->node->layer, compound)->base;
  }
}

// Gives false if only the next segment can tell whether the loop goes on.
static bool decide(loop *l, bool *out_goes_on) {
  hd_value **condition = held(l, CONDITION), **iteration = held(l, ITERATION), **goes_on = held(l, GOES_ON);
  if (l->rows) {
    int64_t next = single(l, *iteration) + 1;
    bool is_over = next >= single(l, *held(l, LIMIT));
    if (is_over || is_known_single(*condition, HD_BOOL)) {
      *iteration = integer(l, next);
      *out_goes_on = !is_over && single(l, *condition);
      return true;
    }
    stop_unrolling(l);
  }
  if (*goes_on) { // an input of this segment
    *out_goes_on = *(const uint8_t *)hd_known_data(l->b->cx, &l->b->known, hd_onnx_see(l->b, *goes_on)) != 0;
    *goes_on = NULL;
    return true;
  }
  hd_values results = on_host(l, count_iteration, 2, HD_INPUTS(*held(l, LIMIT), *condition, *iteration));
  pack_sequences(l);
  *condition = NULL;
  *iteration = results.items[0];
  *goes_on = results.items[1];
  return false;
}

// The counter and the condition have no axes, unless the body declares one.
static void give_single(const loop *l, int at, hd_value *value) {
  const Hd__Onnx__TensorTypeProto *declared = declared_tensor(l->body->proto->input[at]);
  if (declared && declared->shape && declared->shape->n_dim == 1)
    value = hd_layer_append_axes(l->node->layer, hd_onnx_see(l->b, value), 1);
  hd_onnx_define(l->b, l->body->inputs.items[at], value);
}

static void enter_body(const loop *l) {
  hd_onnx_variable *const *inputs = l->body->inputs.items + (l->is_scan ? 0 : 2);
  hd_value *iteration = *held(l, ITERATION);
  if (!l->is_scan) {
    give_single(l, 0, iteration);
    give_single(l, 1, hd_layer_scalar(l->node->layer, HD_BOOL, 1));
  }
  for (int at = 0; at < l->carried; at++) {
    hd_onnx_define(l->b, inputs[at], *held(l, FIRST_CARRIED + at));
    *held(l, FIRST_CARRIED + at) = NULL;
  }
  for (int at = 0, axis; at < l->scanned; at++) {
    hd_value *x = scan_input(l, at, &axis);
    hd_onnx_define(l->b, inputs[l->carried + at],
                   hd_layer_gather(l->node->layer, x, hd_onnx_see(l->b, iteration), axis));
  }
  l->progress->open_body = 0;
}

static void leave_body(loop *l) {
  hd_context *cx = l->b->cx;
  hd_value *const *output = hd_onnx_leave(l->b, l->body).items;
  *held(l, CONDITION) =
      l->is_scan ? hd_layer_scalar(l->node->layer, HD_BOOL, 1) : hd_onnx_tensors_only(cx, *output++);
  for (int at = 0; at < l->carried; at++) *held(l, FIRST_CARRIED + at) = *output++;
  for (int at = 0; at < l->stacked; at++) {
    hd_value *row = hd_onnx_tensors_only(cx, *output++);
    if (row->host_step) stop_unrolling(l);
    push_row(l, at, row);
  }
  l->progress->open_body = -1;
}

// ---- Ending ----

static hd_value *join_rows(const loop *l, hd_values rows) {
  hd_context *cx = l->b->cx;
  hd_values parts = {0};
  HD_EACH (row, rows) {
    hd_onnx_see(l->b, *row);
    check_row(cx, (*row)->type, &(*row)->shape, rows.items[0]->type, &rows.items[0]->shape);
    hd_shape shape = stack_shape(cx, 1, &(*row)->shape);
    HD_PUSH(cx, parts, hd_layer_reshape(l->node->layer, *row, &shape));
  }
  return hd_layer_concat(l->node->layer, parts.items, parts.count, 0);
}

static hd_value *scan_output(const loop *l, int at) {
  hd_value *stack = l->rows && l->rows[at].count ? join_rows(l, l->rows[at]) : *stack_of(l, at);
  if (!l->is_scan) return stack;
  hd_onnx_see(l->b, stack);
  if (l->directions[1].integers[at]) stack = reversed(l, stack, 0);
  int place = hd_onnx_axis(l->node, l->axes[1].integers[at], stack->shape.rank);
  hd_shape order = {.rank = stack->shape.rank};
  for (int axis = 0; axis < order.rank; axis++) order.dims[axis] = axis == place ? 0 : axis + (axis < place);
  return hd_layer_transpose(l->node->layer, stack, &order);
}

static bool finish(const loop *l) {
  for (int at = 0; l->is_batched && at < l->carried; at++)
    if ((*held(l, FIRST_CARRIED + at))->host_step)
      hd_raise(l->b->cx, HD_UNSUPPORTED, "in opset 8, a state whose size depends on data is not supported");
  for (int at = 0; at < l->node->output_count; at++) {
    hd_value *output = at < l->carried ? *held(l, FIRST_CARRIED + at) : scan_output(l, at - l->carried);
    if (l->is_batched) {
      hd_shape shape = stack_shape(l->b->cx, 1, &hd_onnx_see(l->b, output)->shape);
      output = hd_layer_reshape(l->node->layer, output, &shape);
    }
    l->node->outputs[at] = output;
  }
  return true;
}

bool hd_onnx_advance_loop(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  loop l = {.b = b,
            .step = step,
            .body = step->bodies[0],
            .node = node,
            .progress = &b->progress[step->number],
            .is_scan = !strcmp(step->row->name, "Scan")};
  read_form(&l);
  if (l.progress->state == HD_ONNX_WAITING && !start(&l)) return false;
  for (;;) {
    if (l.progress->open_body < 0) {
      bool goes_on;
      if (!decide(&l, &goes_on)) return false;
      if (!goes_on) return finish(&l);
      enter_body(&l);
    }
    if (!hd_onnx_advance(b, l.body)) {
      stop_unrolling(&l);
      return false;
    }
    leave_body(&l);
  }
}
