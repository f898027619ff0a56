// The operators that have subgraphs, and If among them. Only the branch that is taken is ever imported.
#include "compiler/import/onnx/builder.h"
#include "compiler/import/onnx/operators.h"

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

static bool choose_branch(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  for (int at = 0; at < 2; at++) {
    const hd_onnx_scope *branch = step->bodies[at];
    if (branch->inputs.count || branch->outputs.count != node->output_count)
      hd_raise(b->cx, HD_INVALID, "its %s has %d inputs and %d outputs, and must have 0 and %d",
               at ? "else_branch" : "then_branch", branch->inputs.count, branch->outputs.count,
               node->output_count);
  }
  hd_value *condition = node->inputs[0];
  if (condition->host_step) return false;
  if (hd_onnx_see(b, condition)->type != HD_BOOL || hd_shape_elements(&condition->shape) != 1)
    hd_raise(b->cx, HD_INVALID, "its condition is %s%s, and must be a single bool",
             hd_dtype_name(condition->type), hd_shape_text(b->cx, &condition->shape));
  if (!can_decide(b, condition)) {
    hd_onnx_wait(b, step, "has a condition that depends on data");
    return false;
  }
  b->known.earlier_nodes = 0;
  bool holds = *(const uint8_t *)hd_known_data(b->cx, &b->known, condition) != 0;
  b->progress[step->number] =
      (hd_onnx_progress){.state = HD_ONNX_RUNNING, .open_body = !holds, .inputs_spent = 1};
  return true;
}

static bool advance_if(hd_onnx_builder *b, const hd_onnx_step *step, hd_onnx_node *node) {
  const hd_onnx_progress *progress = &b->progress[step->number];
  if (progress->state == HD_ONNX_WAITING && !choose_branch(b, step, node)) return false;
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
