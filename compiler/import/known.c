#include "compiler/import/known.h"
#include "compiler/graph/room.h"
#include "compiler/ir/sizes.h"

// Inputs of more elements are taken for data, and not for settings such as a size or the scales of a resize.
enum { MOST_PINNED_INTEGERS = 16, MOST_PINNED_FLOATS = 5, LONGEST_LIST = 64 };

static const char *const NEEDS_NUMBER = "a setting is computed from a shape";

static hd_value *constant_for(const hd_known_values *known, hd_value *value) {
  return value->is_constant ? value : hd_map_get(&known->constants, value);
}

// The nodes and inputs that `value` depends on, as keys, but for those that are known already.
static hd_map find_unknown(hd_context *cx, const hd_known_values *known, hd_value *value) {
  hd_map found = {0};
  hd_values pending = {0};
  HD_PUSH(cx, pending, value);
  while (pending.count) {
    hd_value *next = pending.items[--pending.count];
    const void *source = next->producer ? (const void *)next->producer : next;
    if (constant_for(known, next) || hd_map_get(&found, source)) continue;
    hd_map_put(cx, &found, source, source);
    if (!next->producer) continue;
    HD_EACH (input, next->producer->inputs) HD_PUSH(cx, pending, *input);
  }
  return found;
}

static void pin_input(hd_context *cx, hd_known_values *known, int at) {
  const hd_port *port = &known->graph->inputs.items[at];
  hd_given_input *given = &known->inputs[at];
  hd_need_fixed_sizes(cx, given->shape.dims, given->shape.rank, "an input's values decide a shape");
  size_t count = (size_t)hd_shape_elements(&given->shape);
  if (count && !given->data)
    hd_raise(cx, HD_INVALID,
             "the values of input '%s' decide a shape, so they are needed to compile the model", port->name);
  given->is_pinned = true;
  const void *data = hd_copy(cx, given->data, count, hd_dtype_size(given->type));
  hd_map_put(cx, &known->constants, port->value, hd_value_constant(cx, given->type, &given->shape, data));
}

// With constant inputs the op folds, so the graph gains no node.
static void apply_to_constants(hd_context *cx, hd_known_values *known, const hd_node *node) {
  hd_values inputs = {0};
  HD_EACH (input, node->inputs) HD_PUSH(cx, inputs, constant_for(known, *input));
  HD_EACH (attribute, node->attributes)
    if (attribute->value.kind == HD_INTEGERS)
      hd_need_fixed_sizes(cx, attribute->value.integers, attribute->value.count, NEEDS_NUMBER);
  hd_values results = hd_graph_apply(cx, known->graph, node->name, hd_op_name(node->op), inputs.items,
                                     inputs.count, &node->attributes);
  for (int at = 0; at < results.count; at++)
    hd_map_put(cx, &known->constants, node->outputs.items[at], results.items[at]);
}

static bool has_long_tensor(hd_values values) {
  HD_EACH (value, values)
    if (hd_shape_elements(&(*value)->shape) > LONGEST_LIST) return true;
  return false;
}

hd_known_sources hd_known_find_sources(hd_context *cx, const hd_known_values *known, hd_value *value) {
  hd_known_sources sources = {0};
  const hd_graph *graph = known->graph;
  hd_map unknown = find_unknown(cx, known, value);
  for (int at = 0; unknown.count && at < graph->inputs.count; at++) {
    const hd_value *input = graph->inputs.items[at].value;
    if (!hd_map_get(&unknown, input)) continue;
    int64_t count = hd_value_capacity(input);
    *(input->type == HD_BOOL     ? &sources.bools
      : hd_is_float(input->type) ? &sources.floats
                                 : &sources.integers) += count;
    sources.lacks_data |= count && !known->inputs[at].data;
  }
  for (int at = 0; unknown.count && at < graph->nodes.count; at++) {
    const hd_node *node = graph->nodes.items[at];
    if (!hd_map_get(&unknown, node)) continue;
    sources.is_heavy |=
        has_long_tensor(node->inputs) || has_long_tensor(node->outputs) || node->outputs.items[0]->variable;
    sources.has_earlier_nodes |= at < known->earlier_nodes;
  }
  return sources;
}

void hd_known_wait(hd_context *cx, hd_known_values *known) {
  known->must_wait = true;
  hd_raise(cx, HD_UNSUPPORTED, "it needs a value that only a run can tell");
}

// Pinning data would compile the model again for every run, where the result seldom changes.
static void wait_if_from_data(hd_context *cx, hd_known_values *known, hd_value *value) {
  hd_known_sources sources = hd_known_find_sources(cx, known, value);
  bool is_data = sources.has_earlier_nodes &&
                 (sources.is_heavy || sources.bools + sources.integers > MOST_PINNED_INTEGERS ||
                  sources.floats > (known->is_resumed ? 0 : MOST_PINNED_FLOATS));
  bool keeps_changing = hd_sizes_of(cx)->counts_inputs && hd_may_count(cx) && !known->is_resumed &&
                        sources.integers && (value->type == HD_I64 || value->type == HD_I32);
  if (is_data || keeps_changing) {
    known->awaited = value;
    hd_known_wait(cx, known);
  }
}

const void *hd_known_data(hd_context *cx, hd_known_values *known, hd_value *value) {
  for (int64_t at = 0; value->formulas && at < hd_value_capacity(value); at++)
    if (value->formulas[at]->has_sizes) hd_pin_sizes_in(cx, value->formulas[at], NEEDS_NUMBER);
  if (!constant_for(known, value)) {
    wait_if_from_data(cx, known, value);
    const hd_graph *graph = known->graph;
    hd_map unknown = find_unknown(cx, known, value);
    for (int at = 0; at < graph->inputs.count; at++)
      if (hd_map_get(&unknown, graph->inputs.items[at].value)) pin_input(cx, known, at);
    HD_EACH (node, graph->nodes)
      if (hd_map_get(&unknown, *node)) apply_to_constants(cx, known, *node);
  }
  return hd_value_data(cx, constant_for(known, value));
}
