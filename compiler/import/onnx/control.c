// The operators that have subgraphs, and If among them. Where its condition is known, only the branch that is
// taken is imported. Otherwise both join the plan, or if they cannot, the segment ends before it.
#include "compiler/graph/counts.h"
#include "compiler/graph/room.h"
#include "compiler/import/flow.h"
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/sequence.h"
#include "compiler/import/size_arithmetic.h"

enum { IF, LOOP, SCAN };

const hd_onnx_operator hd_onnx_control_operators[] = {
    [IF] = {"If", NULL, 1, 1, NULL},
    [LOOP] = {"Loop", NULL, 0, HD_ONNX_ANY_COUNT, NULL},
    [SCAN] = {"Scan", NULL, 0, HD_ONNX_ANY_COUNT, NULL},
    {0},
};

const char *const *hd_onnx_body_names(const hd_onnx_operator *row) {
  static const char *const branches[] = {"then_branch", "else_branch", NULL}, *const body[] = {"body", NULL};
  if (row == &hd_onnx_control_operators[IF]) return branches;
  return row == &hd_onnx_control_operators[LOOP] || row == &hd_onnx_control_operators[SCAN] ? body : body + 1;
}

// A model's input that chooses a mode, such as a sample rate, is pinned, which leaves one static plan. Later
// on an integer is more likely a count, and each of its values would be compiled.
static bool can_decide(hd_onnx_builder *b, hd_value *condition) {
  hd_known_sources sources = hd_known_find_sources(b->cx, &b->known, condition);
  if (sources.lacks_data || sources.is_heavy || sources.floats) return false;
  return sources.bools + sources.integers <= 2 && !(sources.integers && b->known.is_resumed);
}

// NULL unless the condition follows from the sizes of the inputs, and varies with them.
static hd_expr test_of_sizes(hd_context *cx, const hd_value *condition) {
  return hd_flow_formula(cx, condition) ? condition->formulas[0] : NULL;
}

// Gives the test's value at the sizes' capacities, which the plan then requires. So a test for a size of 1,
// as comes before a Squeeze, leaves one plan for all larger sizes.
static bool assume_large_sizes(hd_context *cx, const hd_onnx_step *step, hd_expr test) {
  hd_expr value = test;
  HD_EACH (size, hd_sizes_of(cx)->variables)
    value = hd_substitute(cx, value, &(*size)->var, (hd_expr[]){hd_index(cx, (*size)->var->hi)}, 1);
  bool holds = hd_is_true(value);
  hd_require_of_sizes(cx, holds ? test : hd_unary(cx, HD_NOT, test),
                      hd_format(cx, "%s must take its %s", hd_onnx_step_subject(cx, step),
                                holds ? "then_branch" : "else_branch"));
  return holds;
}

// ---- Both branches in one plan ----

// A size that is one of two, by the branch that is taken.
typedef struct {
  int64_t by_branch[2], size;
} joined_size;

typedef struct {
  hd_onnx_builder *b;
  const hd_onnx_step *step;
  hd_onnx_node *node;
  hd_expr test;  // as test_of_sizes gives it
  int blocks[2]; // those that end the branches
  HD_VECTOR(joined_size) sizes;
} choice;

static int64_t join_sizes(choice *c, const int64_t sizes[2]) {
  hd_context *cx = c->b->cx;
  hd_layer *layer = c->node->layer;
  if (sizes[0] == sizes[1]) return sizes[0];
  if (c->test && !hd_any_is_counted(cx, sizes, 2))
    return hd_size_from(cx, hd_select(cx, c->test, hd_size_expr(cx, sizes[0]), hd_size_expr(cx, sizes[1])));
  HD_EACH (known, c->sizes)
    if (known->by_branch[0] == sizes[0] && known->by_branch[1] == sizes[1]) return known->size;
  int64_t least = hd_least_size(cx, hd_size_max(cx, hd_size_min(cx, sizes[0], sizes[1]), 0));
  int64_t size =
      hd_graph_new_count(cx, layer->name, least, hd_capacity(cx, hd_size_max(cx, sizes[0], sizes[1])));
  hd_value *word = NULL;
  for (int at = 0; at < 2; at++) {
    layer->graph->block = c->blocks[at];
    word = hd_graph_set_count(cx, layer->graph, layer->name, size, word,
                              hd_layer_integers(layer, &(hd_shape){0}, &sizes[at]));
  }
  HD_PUSH(cx, c->sizes, (joined_size){{sizes[0], sizes[1]}, size});
  return size;
}

static const char *join_results(choice *c, hd_value *const results[2], hd_value **out_joined) {
  hd_context *cx = c->b->cx;
  *out_joined = results[0];
  if (results[0] == results[1]) return NULL;
  for (int at = 0; at < 2; at++) {
    if (hd_onnx_as_compound(results[at])) return "has a branch that gives a sequence or an optional value";
    hd_onnx_see(c->b, results[at]);
  }
  hd_shape shape = results[0]->shape;
  if (results[0]->type != results[1]->type || shape.rank != results[1]->shape.rank ||
      (!hd_may_count(cx) && !hd_shape_same(&shape, &results[1]->shape)))
    return hd_format(cx, "has branches that give %s and %s", hd_onnx_form(cx, results[0]),
                     hd_onnx_form(cx, results[1]));
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = join_sizes(c, (int64_t[]){shape.dims[axis], results[1]->shape.dims[axis]});
  *out_joined = NULL;
  for (int at = 0; at < 2 && hd_shape_elements(&shape); at++) {
    c->node->layer->graph->block = c->blocks[at];
    *out_joined = hd_layer_assign(c->node->layer, *out_joined, results[at], &shape);
  }
  c->node->layer->graph->block = c->blocks[1] + 1;
  if (!*out_joined) *out_joined = hd_layer_filled(c->node->layer, results[0]->type, &shape, 0);
  return NULL;
}

static const char *import_both_branches(hd_context *cx, void *state) {
  choice *c = state;
  hd_layer *layer = c->node->layer;
  hd_value *condition = hd_layer_operand(layer, c->node->inputs[0]);
  int opener = hd_flow_add_step(cx, layer->graph, layer->name, HD_STEP_IF, 0, condition, NULL);
  hd_values results[2];
  for (int at = 0; at < 2; at++) {
    hd_expr runs_if = c->test && at ? hd_unary(cx, HD_NOT, c->test) : c->test;
    const char *obstacle = hd_onnx_import_part(c->b, layer, c->step->bodies[at], runs_if, &results[at]);
    if (obstacle) return obstacle;
    c->blocks[at] = layer->graph->block;
    opener =
        hd_flow_add_step(cx, layer->graph, layer->name, at ? HD_STEP_END : HD_STEP_ELSE, opener, NULL, NULL);
  }
  for (int at = 0; at < c->node->output_count; at++) {
    hd_value *const pair[] = {results[0].items[at], results[1].items[at]};
    const char *obstacle = c->step->outputs.items[at] ? join_results(c, pair, &c->node->outputs[at]) : NULL;
    if (obstacle) return obstacle;
  }
  return NULL;
}

// ---- Choosing ----

static void check_if(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  for (int at = 0; at < 2; at++) {
    const hd_onnx_scope *branch = step->bodies[at];
    if (branch->inputs.count || branch->outputs.count != node->output_count)
      hd_raise(b->cx, HD_INVALID, "its %s has %d inputs and %d outputs, and must have 0 and %d",
               at ? "else_branch" : "then_branch", branch->inputs.count, branch->outputs.count,
               node->output_count);
  }
  hd_value *condition = node->inputs[0];
  if (hd_onnx_see(b, condition)->type != HD_BOOL || hd_shape_elements(&condition->shape) != 1)
    hd_raise(b->cx, HD_INVALID, "its condition is %s, and must be a single bool",
             hd_onnx_form(b->cx, condition));
}

typedef enum { THEN, ELSE, BOTH, WAIT } decision;

static decision decide(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  hd_value *condition = node->inputs[0];
  if (condition->host_step) return WAIT;
  check_if(b, step, node);
  if (!condition->formulas && can_decide(b, condition)) {
    b->known.earlier_nodes = 0;
    return *(const uint8_t *)hd_known_data(b->cx, &b->known, condition) ? THEN : ELSE;
  }
  if (hd_onnx_awaits_host(b, step)) return WAIT;
  hd_expr test = test_of_sizes(b->cx, condition);
  const char *cause =
      hd_onnx_attempt(b, step, true, import_both_branches, &(choice){b, step, node, .test = test});
  if (!cause) return BOTH;
  if (test) return assume_large_sizes(b->cx, step, test) ? THEN : ELSE;
  hd_graph_handover(b->cx, b->known.graph, cause);
  return WAIT;
}

static bool advance_if(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  hd_onnx_progress *progress = &b->progress[step->number];
  if (progress->state == HD_ONNX_WAITING) {
    decision made = decide(b, step, node);
    if (made == BOTH || made == WAIT) return made == BOTH;
    *progress = (hd_onnx_progress){.state = HD_ONNX_RUNNING, .open_body = made, .inputs_spent = 1};
  }
  const hd_onnx_scope *branch = step->bodies[progress->open_body];
  if (!hd_onnx_advance(b, branch)) return false;
  hd_values outputs = hd_onnx_leave(b, branch);
  for (int at = 0; at < outputs.count; at++) node->outputs[at] = outputs.items[at];
  return true;
}

bool hd_onnx_advance_control(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  for (const char *const *name = hd_onnx_body_names(step->row); *name; name++) hd_onnx_ignore(node, *name);
  return (step->row == &hd_onnx_control_operators[IF] ? advance_if : hd_onnx_advance_loop)(b, step, node);
}
