// A run of folded nodes is computed as one expression, and the reference of a kernel takes the result on
// trust. Here each of those nodes is computed alone, from inputs that are stored in their own types.
#include "compiler/ir/interpret.h"
#include "compiler/verify/verifier.h"

enum { MOST_ELEMENTS = 1 << 22 }; // beyond these lie weights, which would double the memory that is needed

static bool is_small(const hd_node *node) {
  HD_EACH (value, node->inputs)
    if (hd_shape_elements(&(*value)->shape) > MOST_ELEMENTS) return false;
  HD_EACH (value, node->outputs)
    if (hd_shape_elements(&(*value)->shape) > MOST_ELEMENTS) return false;
  return true;
}

// NULL if the node's results are what it gives alone.
static const char *departure_of(hd_context *cx, const hd_graph *graph, const hd_node *node) {
  hd_func **inputs = HD_ARRAY(cx, hd_func *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    hd_value *input = node->inputs.items[i];
    inputs[i] =
        hd_func_create(cx, HD_FUNC_INPUT, "stored", input->type, hd_domain_renew(cx, &input->func->axes));
    inputs[i]->data = hd_value_data(cx, input);
  }
  const hd_instance *alone =
      hd_instantiate(cx, graph->library, node->op, inputs, node->inputs.count, &node->attributes, NULL);
  for (int i = 0; i < node->outputs.count; i++) {
    hd_value *value = node->outputs.items[i];
    void *expected = hd_alloc(cx, hd_value_bytes(value) + 1, 1);
    hd_interpret_constant(cx, alone->outputs.items[i].func, expected);
    // Single numbers become literals in a folded node, whose arithmetic is then rounded at each step.
    double tolerance = hd_kernel_tolerance(value->type, HD_PRECISION_F32) / 50;
    hd_difference difference =
        hd_difference_of(cx, value, expected, hd_value_data(cx, value), tolerance, value->type);
    if (difference.comparison.differing) return hd_difference_print(cx, value, difference);
  }
  return NULL;
}

hd_check_result hd_judge_constants(hd_context *cx, const hd_graph *graph) {
  // The last first, so that each is computed as the compiler would, before any that it reads is stored.
  for (int i = graph->folded.count; i-- > 0;)
    HD_EACH (value, graph->folded.items[i]->outputs)
      if (is_small(graph->folded.items[i])) hd_value_data(cx, *value);
  HD_EACH (node, graph->folded) {
    const char *details = is_small(*node) ? departure_of(cx, graph, *node) : NULL;
    if (details) return (hd_check_result){"", hd_layer_of(*node), HD_DEPARTS, .details = details};
  }
  return (hd_check_result){"", "", HD_AGREES, .details = ""};
}
