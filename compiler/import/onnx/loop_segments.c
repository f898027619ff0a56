// A loop that cannot be a part of one plan. It ends the segment before each iteration, and keeps its counter
// on the host, so that all iterations with the same shapes share one segment.
#include "compiler/import/onnx/loop.h"
#include "compiler/import/onnx/packed.h"
#include "compiler/ir/scalar.h"

#include <string.h>

// The places in hd_onnx_progress.held. The carried values follow, and then the stacks of scan outputs.
enum { LIMIT, CONDITION, ITERATION, GOES_ON, FIRST_CARRIED };

// ---- The host's part ----

static int64_t read_single(hd_host_call *call, int at, hd_dtype type, const char *what) {
  const hd_tensor *tensor = &call->inputs[at];
  hd_onnx_check_single(call->cx, tensor->type, &tensor->shape, type, what);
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

static void append_row(hd_host_call *call) {
  const hd_tensor *stack = &call->inputs[0], *row = &call->inputs[1];
  hd_shape earlier = hd_shape_part(&stack->shape, 1, stack->shape.rank);
  if (stack->shape.dims[0]) hd_onnx_check_row(call->cx, row->type, &row->shape, stack->type, &earlier);
  hd_shape shape = hd_onnx_stack_shape(call->cx, stack->shape.dims[0] + 1, &row->shape);
  char *longer = call->make_result(call, 0, row->type, &shape, true);
  if (row->size) memcpy(longer + stack->size, row->data, row->size);
}

static hd_values on_host(const hd_onnx_loop *l, hd_host_function *run, int result_count,
                         hd_value *const *inputs) {
  hd_onnx_wait(l->b, l->step, "is a loop that runs a segment for each iteration");
  hd_host_op op = {.name = l->step->row->name, .run = run, .result_count = result_count};
  return hd_layer_on_host(l->node->layer, op, inputs);
}

// ---- The importer's part ----

static hd_onnx_progress start(const hd_onnx_loop *l) {
  hd_context *cx = l->b->cx;
  hd_values held = {0};
  HD_PUSH(cx, held, l->limit);
  HD_PUSH(cx, held, l->condition);
  HD_PUSH(cx, held, hd_layer_scalar(l->node->layer, HD_I64, -1));
  HD_PUSH(cx, held, NULL);
  HD_EACH (value, l->starts) HD_PUSH(cx, held, *value);
  for (int at = 0; at < l->stacked; at++) HD_PUSH(cx, held, hd_onnx_empty_stack(l, at));
  return (hd_onnx_progress){
      .state = HD_ONNX_RUNNING, .open_body = -1, .held = held, .inputs_spent = l->first_input + l->carried};
}

// Has the host find out whether the loop goes on, which the next segment is then compiled for.
static void ask_host(const hd_onnx_loop *l, hd_value **held) {
  hd_values results =
      on_host(l, count_iteration, 2, HD_INPUTS(held[LIMIT], held[CONDITION], held[ITERATION]));
  for (hd_value **carried = held + FIRST_CARRIED; carried < held + FIRST_CARRIED + l->carried; carried++) {
    const hd_onnx_compound *compound = hd_onnx_as_compound(*carried);
    if (compound && compound->kind == HD_ONNX_SEQUENCE)
      *carried = &hd_onnx_pack(l->node->layer, compound)->base;
  }
  held[CONDITION] = NULL;
  held[ITERATION] = results.items[0];
  held[GOES_ON] = results.items[1];
}

bool hd_onnx_advance_loop_segments(const hd_onnx_loop *l) {
  hd_onnx_builder *b = l->b;
  hd_onnx_progress *progress = &b->progress[l->step->number];
  bool is_new = progress->state == HD_ONNX_WAITING;
  if (is_new) *progress = start(l);
  hd_value **held = progress->held.items, **carried = held + FIRST_CARRIED, **stacks = carried + l->carried;
  if (held[GOES_ON]) { // an input of this segment
    if (!*(const uint8_t *)hd_known_data(b->cx, &b->known, hd_onnx_see(b, held[GOES_ON]))) {
      hd_onnx_finish_loop(l, carried, stacks);
      return true;
    }
    held[GOES_ON] = NULL;
    hd_onnx_enter_loop(l, held[ITERATION], carried, NULL);
    for (int at = 0; at < l->carried; at++) carried[at] = NULL;
    progress->open_body = 0;
  }
  if (!is_new) {
    if (!hd_onnx_advance(b, l->body)) return false;
    hd_onnx_iteration next = hd_onnx_read_iteration(l, hd_onnx_leave(b, l->body));
    held[CONDITION] = next.condition;
    for (int at = 0; at < l->carried; at++) carried[at] = next.carried[at];
    for (int at = 0; at < l->stacked; at++)
      stacks[at] = on_host(l, append_row, 1, HD_INPUTS(stacks[at], next.rows[at])).items[0];
    progress->open_body = -1;
  }
  ask_host(l, held);
  return false;
}
