// The operators that have subgraphs, and If among them. Where its condition is known, only the branch that is
// taken is imported. Otherwise both join the plan, or if they cannot, the segment ends before it.
#include "compiler/graph/flow.h"
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/sequence.h"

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

typedef struct {
  hd_onnx_builder *b;
  const hd_onnx_step *step;
  hd_onnx_node *node;
} choice;

// `blocks` are those that end the two branches.
static const char *join_results(const choice *c, hd_value *const results[2], const int blocks[2],
                                hd_value **out_joined) {
  hd_context *cx = c->b->cx;
  hd_graph *graph = c->b->known.graph;
  *out_joined = results[0];
  if (results[0] == results[1]) return NULL;
  for (int at = 0; at < 2; at++) {
    if (hd_onnx_as_compound(results[at])) return "has a branch that gives a sequence or an optional value";
    hd_onnx_see(c->b, results[at]);
  }
  if (results[0]->type != results[1]->type || !hd_shape_same(&results[0]->shape, &results[1]->shape))
    return hd_format(cx, "has branches that give %s and %s", hd_onnx_form(cx, results[0]),
                     hd_onnx_form(cx, results[1]));
  if (!hd_shape_elements(&results[0]->shape)) return NULL;
  int last_block = graph->block;
  *out_joined = NULL;
  for (int at = 0; at < 2; at++) {
    graph->block = blocks[at];
    *out_joined = hd_flow_assign(cx, graph, c->step->name, *out_joined, NULL, results[at], NULL);
  }
  graph->block = last_block;
  return NULL;
}

static const char *import_both_branches(hd_context *cx, void *state) {
  const choice *c = state;
  hd_graph *graph = c->b->known.graph;
  hd_value *condition = hd_onnx_operand(c->node->layer, c->node->inputs[0]);
  int opener = hd_flow_add_step(cx, graph, c->step->name, HD_STEP_IF, 0, condition, NULL), blocks[2];
  hd_values results[2];
  hd_expr test = test_of_sizes(cx, c->node->inputs[0]);
  for (int at = 0; at < 2; at++) {
    if (!hd_onnx_import_body(c->b, c->step->bodies[at], test && at ? hd_unary(cx, HD_NOT, test) : test,
                             &results[at]))
      return "has a branch that must wait";
    blocks[at] = graph->block;
    opener = hd_flow_add_step(cx, graph, c->step->name, at ? HD_STEP_END : HD_STEP_ELSE, opener, NULL, NULL);
  }
  for (int at = 0; at < c->node->output_count; at++) {
    hd_value *const pair[] = {results[0].items[at], results[1].items[at]};
    const char *obstacle =
        c->step->outputs.items[at] ? join_results(c, pair, blocks, &c->node->outputs[at]) : NULL;
    if (obstacle) return obstacle;
  }
  return NULL;
}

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
  const char *cause = hd_onnx_attempt(b, step, true, import_both_branches, &(choice){b, step, node});
  if (!cause) return BOTH;
  hd_expr test = test_of_sizes(b->cx, condition);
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
