// Sixteen bits start at the factors of products, and spread forward from there. So what never meets a
// product, such as positions, coordinates and masks, stays in f32 without being told apart.
#include "compiler/graph/precision.h"

#include "compiler/graph/growth.h"
#include "compiler/graph/own_rules.h"
#include "compiler/graph/traits.h"
#include "compiler/lang/op_file.h"

typedef struct {
  bool is_factor; // of some product
  bool is_output; // the model gives out these very numbers, or a variable keeps them
  bool is_exact;  // it decides an index, a comparison or the like
  bool is_wide;   // it comes from a layer that a rule keeps in f32, so it may not fit 16 bits
  hd_growth growth;
  hd_value *recast; // a copy in the other type, for the products whose factors have that
} usage;

typedef struct {
  hd_graph *graph;
  hd_dtype half;
  hd_map usages; // from values
} narrowing;

static usage *usage_of(hd_context *cx, narrowing *n, const hd_value *value) {
  if (!hd_map_get(&n->usages, value))
    hd_map_put(cx, &n->usages, value, HD_COPY(cx, usage, &(usage){.growth = hd_fixed_growth}, 1));
  return hd_map_get(&n->usages, value);
}

static void find_usages(hd_context *cx, narrowing *n, const hd_node *node, const bool *is_factor) {
  const bool *is_abrupt = hd_abrupt_inputs(cx, node);
  bool is_exact = false, is_output = false;
  HD_EACH (output, node->outputs) {
    is_exact |= usage_of(cx, n, *output)->is_exact;
    is_output |= usage_of(cx, n, *output)->is_output |= (*output)->variable != NULL;
  }
  is_output = is_output && hd_only_moves(cx, node);
  for (int i = 0; i < node->inputs.count; i++) {
    usage *use = usage_of(cx, n, node->inputs.items[i]);
    use->is_factor |= is_factor && is_factor[i];
    use->is_exact |=
        (is_factor ? is_abrupt[i] && !is_factor[i] : is_exact || is_abrupt[i]) || node->definition->keeps_f32;
    use->is_output |= is_output;
  }
}

// ---- Changing types ----

static hd_value *recast(hd_context *cx, narrowing *n, const char *layer, hd_value *value) {
  usage *use = usage_of(cx, n, value);
  if (!use->recast || (use->recast->producer && use->recast->producer->block != n->graph->block))
    use->recast = hd_graph_convert(cx, n->graph, layer, value, value->is_narrowed ? HD_F32 : n->half);
  return use->recast;
}

// The first axis does not count, since it may be the batch.
static bool is_single_number(const hd_shape *shape) {
  for (int axis = 1; axis < shape->rank; axis++)
    if (shape->dims[axis] > 1) return false;
  return true;
}

// `is_downstream` says that the node reads 16-bit numbers.
static void narrow_result(hd_context *cx, narrowing *n, hd_value *value, bool is_downstream) {
  usage *use = usage_of(cx, n, value);
  bool spreads = is_downstream && !is_single_number(&value->shape) && !hd_outgrows_products(&use->growth);
  value->is_narrowed = value->type == HD_F32 && !use->is_output && !use->is_exact && !use->is_wide &&
                       (use->is_factor || spreads);
  if (!value->is_narrowed) return;
  if (!use->growth.varies || hd_outgrows_products(&use->growth))
    use->growth = hd_product_growth; // it must fit
  value->type = n->half;
  value->func = hd_func_create(cx, HD_FUNC_INPUT, value->func->name, n->half, value->func->axes);
}

// A factor counts as large as a product's result, since nothing is known of the weights.
static void find_growth(hd_context *cx, narrowing *n, const hd_node *node, const bool *is_factor) {
  const hd_growth **inputs = HD_ARRAY(cx, const hd_growth *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    const hd_value *input = node->inputs.items[i];
    const hd_growth *known = &usage_of(cx, n, input)->growth;
    bool is_unknown =
        is_factor ? is_factor[i] : node->definition->keeps_f32 && !known->varies && !input->is_constant;
    inputs[i] = is_unknown ? HD_COPY(cx, hd_growth, &hd_product_growth, 1) : known;
  }
  const hd_growth *results = hd_growth_of(cx, node, inputs);
  for (int i = 0; i < node->outputs.count; i++) usage_of(cx, n, node->outputs.items[i])->growth = results[i];
}

static void narrow_node(hd_context *cx, narrowing *n, hd_node *node, const bool *is_factor) {
  find_growth(cx, n, node, is_factor);
  hd_func **funcs = HD_ARRAY(cx, hd_func *, node->inputs.count);
  bool is_downstream = false, is_kept = node->definition->keeps_f32, reads_wide = false;
  bool *is_wide_input = HD_ARRAY(cx, bool, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++)
    reads_wide |= is_wide_input[i] =
        (!is_factor || is_factor[i]) && usage_of(cx, n, node->inputs.items[i])->is_wide;
  // The next product still takes f32 factors, and 16 bits start again at its result.
  bool stays_wide = reads_wide && !is_factor && !hd_is_bounded_in(cx, node, is_wide_input);
  bool is_wide = is_kept || reads_wide;
  for (int i = 0; i < node->inputs.count; i++) {
    hd_value **input = &node->inputs.items[i];
    bool needs_cast =
        is_factor && is_factor[i] && (is_wide ? (*input)->is_narrowed : (*input)->type == HD_F32);
    is_downstream |= needs_cast || (*input)->is_narrowed;
    if (needs_cast) *input = recast(cx, n, node->name, *input);
    funcs[i] = (*input)->func;
  }
  hd_dtype *types = HD_ARRAY(cx, hd_dtype, node->outputs.count);
  node->is_retyped = is_downstream;
  for (int i = 0; i < node->outputs.count; i++) {
    hd_value *value = node->outputs.items[i];
    usage_of(cx, n, value)->is_wide |= stays_wide;
    narrow_result(cx, n, value, is_downstream || is_wide);
    node->is_retyped |= value->is_narrowed;
    types[i] = value->type;
  }
  if (node->is_retyped)
    node->definition = hd_instantiate_as(cx, n->graph->library, node->op, funcs, node->inputs.count,
                                         &node->attributes, NULL, types);
  node->definition->keeps_f32 = is_kept;
  HD_PUSH(cx, n->graph->nodes, node);
}

// ---- State ----

// Whether the node passes that input's elements on as they are.
static bool passes_on(hd_context *cx, const hd_node *node, int input) {
  return hd_only_moves(cx, node) || hd_replaced_input(node->op, 0) == input;
}

// The values whose elements become factors.
static hd_map find_feeders(hd_context *cx, hd_nodes nodes, const bool **factors) {
  hd_map feeders = {0};
  for (int i = nodes.count - 1; i >= 0; i--) {
    const hd_node *node = nodes.items[i];
    for (int j = 0; j < node->inputs.count; j++)
      if (factors[i] ? factors[i][j] : hd_map_get(&feeders, node->outputs.items[0]) && passes_on(cx, node, j))
        hd_map_put(cx, &feeders, node->inputs.items[j], node);
  }
  return feeders;
}

// Those that may be too large for 16 bits, since no product lies between them and a layer that is kept in
// f32.
static hd_map find_wide(hd_context *cx, narrowing *n, hd_nodes nodes, const bool **factors) {
  hd_map wide = {0};
  for (int i = 0; i < nodes.count; i++) {
    bool reads_wide = false;
    HD_EACH (input, nodes.items[i]->inputs) reads_wide |= !factors[i] && hd_map_get(&wide, *input);
    HD_EACH (output, nodes.items[i]->outputs)
      if (reads_wide || usage_of(cx, n, *output)->is_wide) hd_map_put(cx, &wide, *output, n);
  }
  return wide;
}

// A state that products read, such as a cache of keys, is stored in 16 bits. Any other is kept as outputs
// are.
static void narrow_states(hd_context *cx, narrowing *n, hd_nodes nodes, const bool **factors) {
  hd_map feeders = find_feeders(cx, nodes, factors), wide = find_wide(cx, n, nodes, factors);
  HD_EACH (state, n->graph->states) {
    hd_value *before = n->graph->inputs.items[state->input].value;
    const hd_value *after = n->graph->outputs.items[state->output].value;
    usage *read = usage_of(cx, n, before), *written = usage_of(cx, n, after);
    if (before->type != HD_F32 || !hd_map_get(&feeders, before) || hd_map_get(&wide, after) ||
        read->is_exact || read->is_output || written->is_exact || written->is_output) {
      written->is_output = true;
      continue;
    }
    read->is_factor = written->is_factor = true;
    narrow_result(cx, n, before, true);
    state->stored_type = n->half;
  }
  for (int i = nodes.count - 1; i >= 0; i--) find_usages(cx, n, nodes.items[i], factors[i]);
}

// A value that is the output of two states, or a constant, may have another type than its state.
static void convert_states(hd_context *cx, hd_graph *graph) {
  HD_EACH (state, graph->states) {
    hd_port *port = &graph->outputs.items[state->output];
    if (port->value->type == state->stored_type) continue;
    port->value = hd_graph_convert(cx, graph, port->name, port->value, (hd_dtype)state->stored_type);
  }
}

// ---- The graph ----

static bool is_state_output(const hd_graph *graph, const hd_port *output) {
  HD_EACH (state, graph->states)
    if (&graph->outputs.items[state->output] == output) return true;
  return false;
}

void hd_narrow_graph(hd_context *cx, hd_graph *graph, const hd_schedules *schedules) {
  hd_precision precision = schedules->precision;
  if (precision == HD_PRECISION_F32) return;
  narrowing n = {.graph = graph, .half = precision == HD_PRECISION_F16 ? HD_F16 : HD_BF16};
  HD_EACH (node, graph->nodes) {
    bool is_built_in;
    hd_exemption exemption =
        hd_ruled_exemption(cx, schedules, (*node)->definition, (*node)->name, &is_built_in);
    if (is_built_in && hd_own_rule_counts_on_type(cx, graph, schedules, *node,
                                                  precision == HD_PRECISION_TF32 ? HD_F32 : n.half))
      exemption = HD_NOT_EXEMPT;
    (*node)->definition->keeps_f32 = exemption != HD_NOT_EXEMPT;
    HD_EACH (output, (*node)->outputs) usage_of(cx, &n, *output)->is_wide = exemption == HD_EXEMPT_ONWARD;
  }
  if (precision == HD_PRECISION_TF32) return;
  hd_nodes nodes = graph->nodes;
  const bool **factors = HD_ARRAY(cx, const bool *, nodes.count);
  HD_EACH (output, graph->outputs)
    usage_of(cx, &n, output->value)->is_output |= !is_state_output(graph, output);
  for (int i = nodes.count - 1; i >= 0; i--) {
    factors[i] = hd_factors_of(cx, nodes.items[i]);
    find_usages(cx, &n, nodes.items[i], factors[i]);
  }
  if (graph->states.count) narrow_states(cx, &n, nodes, factors);
  graph->nodes = (hd_nodes){0};
  int last_block = graph->block;
  for (int i = 0; i < nodes.count; i++) {
    graph->block = nodes.items[i]->block;
    hd_subject_push(cx, hd_node_subject(cx, nodes.items[i]));
    narrow_node(cx, &n, nodes.items[i], factors[i]);
    hd_subject_pop(cx);
  }
  graph->block = last_block;
  convert_states(cx, graph);
}

static bool takes_any_range(hd_context *cx, const hd_node *node, const hd_value *value) {
  bool *is_value = HD_ARRAY(cx, bool, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) is_value[i] = node->inputs.items[i] == value;
  return hd_is_bounded_in(cx, node, is_value);
}

const hd_dtype *hd_fused_result_types(hd_context *cx, hd_network *network, const hd_node *node) {
  if (!node->is_retyped) return NULL;
  hd_dtype *types = HD_ARRAY(cx, hd_dtype, node->outputs.count);
  for (int i = 0; i < node->outputs.count; i++) {
    const hd_value *value = node->outputs.items[i];
    const hd_value_facts *facts = hd_facts_of_value(cx, network, value);
    bool is_fixed = !value->is_narrowed || facts->is_stored;
    // An anchor's rule goes by the type of its input, but for one that takes any range, as a softmax does.
    HD_EACH (consumer, facts->consumers)
      is_fixed |= hd_facts_of_node(network, *consumer)->is_anchor &&
                  !(hd_facts_of_node(network, *consumer)->chain && takes_any_range(cx, *consumer, value));
    types[i] = is_fixed ? value->type : HD_UNROUNDED;
  }
  return types;
}
