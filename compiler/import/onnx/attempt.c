// Trying to make a branch or a loop a part of the plan, and undoing that where it cannot be.
#include "compiler/import/flow.h"
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/sequence.h"

enum { ATTEMPT_COST = 50 }; // in ops

const char *hd_onnx_form(hd_context *cx, const hd_value *value) {
  return hd_format(cx, "%s%s", hd_dtype_name(value->type), hd_shape_text(cx, &value->shape));
}

static bool is_from_host(hd_value *value) {
  const hd_onnx_compound *compound = hd_onnx_as_compound(value);
  if (!compound) return value->host_step != NULL;
  HD_EACH (item, compound->items)
    if ((*item)->host_step) return true;
  return compound->bytes && compound->bytes->host_step;
}

static bool is_packed(hd_value *value) {
  return hd_onnx_as_compound(value) && hd_onnx_as_compound(value)->bytes;
}

static bool reads_any(hd_onnx_builder *b, const hd_onnx_step *step, bool (*test)(hd_value *)) {
  HD_EACH (input, step->inputs)
    if (*input && test(hd_onnx_look_up(b, *input))) return true;
  HD_EACH (capture, step->captures)
    if (test(hd_onnx_look_up(b, *capture))) return true;
  return false;
}

bool hd_onnx_awaits_host(hd_onnx_builder *b, const hd_onnx_step *step) {
  return reads_any(b, step, is_from_host);
}

// Removes the plan's conditions from number `first` on, and gives them.
static hd_size_condition *take_conditions(hd_context *cx, int first, int *out_count) {
  hd_sizes *sizes = hd_sizes_of(cx);
  *out_count = sizes->conditions.count - first;
  hd_size_condition *taken = HD_ARRAY(cx, hd_size_condition, *out_count);
  for (int at = 0; at < *out_count; at++) {
    taken[at] = sizes->conditions.items[first + at];
    hd_map_put(cx, &sizes->is_required, taken[at].test, NULL);
  }
  sizes->conditions.count = first;
  return taken;
}

const char *hd_onnx_import_body(hd_onnx_builder *b, const hd_onnx_scope *body, hd_values *out_results) {
  if (!hd_onnx_advance(b, body) || b->known.graph->handover) return "has a subgraph that must wait";
  *out_results = hd_onnx_leave(b, body);
  return NULL;
}

// The runtime tests a plan's conditions once, whatever has run and however often. So those of a part become
// conditional, or if they have counts, which change during a run, assumptions that the part checks itself.
const char *hd_onnx_import_part(hd_onnx_builder *b, hd_layer *layer, const hd_onnx_scope *body,
                                hd_expr runs_if, hd_values *out_results) {
  hd_context *cx = b->cx;
  int first = hd_sizes_of(cx)->conditions.count, count;
  const char *obstacle = hd_onnx_import_body(b, body, out_results);
  if (obstacle) return obstacle;
  const hd_size_condition *conditions = take_conditions(cx, first, &count);
  for (const hd_size_condition *it = conditions; it < conditions + count; it++) {
    HD_PUSH(cx, b->guarded, it->test);
    if (hd_counts_in(cx, it->test).count)
      hd_layer_assume(layer, it->test, it->message);
    else
      hd_require_of_sizes(cx,
                          runs_if ? hd_binary(cx, HD_OR, hd_unary(cx, HD_NOT, runs_if), it->test) : it->test,
                          it->message);
  }
  return NULL;
}

static void forget_bodies(hd_onnx_builder *b, const hd_onnx_step *step) {
  for (int at = 0; at < 2 && step->bodies[at]; at++) {
    HD_EACH (input, step->bodies[at]->inputs) b->values[(*input)->number] = NULL;
    HD_EACH (inner, step->bodies[at]->steps) {
      b->progress[(*inner)->number] = (hd_onnx_progress){0};
      HD_EACH (output, (*inner)->outputs)
        if (*output) b->values[(*output)->number] = NULL;
      forget_bodies(b, *inner);
    }
  }
}

typedef struct {
  hd_onnx_importer *import;
  void *state;
  const char *obstacle;
} attempt;

static void run(hd_context *cx, void *argument) {
  attempt *a = argument;
  a->obstacle = a->import(cx, a->state);
}

// Of the first `size_count` sizes, an error may have pinned a count, for which the segment ends, or the size
// of an input, which is for the caller to fix.
static const char *cause_of_error(hd_context *cx, hd_status status, bool may_not_run, int size_count) {
  for (int at = 0; at < size_count; at++) {
    hd_size_variable *size = hd_sizes_of(cx)->variables.items[at];
    if (size->cause && !size->counted_by) hd_check(cx, status);
    may_not_run |= size->cause != NULL;
    size->cause = NULL;
  }
  hd_code code = hd_status_code(status);
  if (!may_not_run || (code != HD_INVALID && code != HD_UNSUPPORTED)) hd_check(cx, status);
  hd_defer(cx, (void (*)(void *))hd_status_free, status);
  return hd_format(cx, "has a subgraph that fails if it runs (%s)", hd_status_message(status));
}

const char *hd_onnx_attempt(hd_onnx_builder *b, const hd_onnx_step *step, bool may_not_run,
                            hd_onnx_importer *import, void *state) {
  hd_context *cx = b->cx;
  if (reads_any(b, step, is_packed)) // unpacking one cannot be undone
    return hd_format(cx, "%s reads a sequence that is on the host", hd_onnx_step_subject(cx, step));
  if (b->undone_ops > HD_MAX_NODES) // each level of a nest multiplies the attempts at those inside it
    return hd_format(cx, "%s is in a nest that takes too many attempts", hd_onnx_step_subject(cx, step));
  hd_graph *graph = b->known.graph, before = *graph;
  int64_t unrolled_steps = b->unrolled_steps;
  hd_sizes *sizes = hd_sizes_of(cx);
  int size_count = sizes->variables.count, condition_count = sizes->conditions.count;
  graph->dynamic_cause = NULL;
  graph->handover = NULL; // so that a new one shows that something had to wait
  attempt a = {import, state, NULL};
  hd_status status = hd_protect(cx, run, &a);
  if (status) a.obstacle = cause_of_error(cx, status, may_not_run, size_count);
  const char *cause = graph->dynamic_cause;
  if (!cause && a.obstacle) cause = hd_format(cx, "%s %s", hd_onnx_step_subject(cx, step), a.obstacle);
  forget_bodies(b, step);
  if (cause) {
    b->undone_ops += graph->applied - before.applied + ATTEMPT_COST;
    *graph = before;
    b->unrolled_steps = unrolled_steps;
    sizes->variables.count = size_count;
    take_conditions(cx, condition_count, &(int){0});
    return cause;
  }
  graph->dynamic_cause = before.dynamic_cause;
  graph->handover = before.handover;
  hd_flow_order_blocks(cx, graph);
  return NULL;
}
