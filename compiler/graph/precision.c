// Sixteen bits start at the factors of products, and spread forward from there. So what never meets a
// product, such as positions, coordinates and masks, stays in f32 without being told apart.
#include "compiler/graph/precision.h"

#include <string.h>

static const char *const abrupt_ops[] = {"floor",     "ceil", "round", "remainder", "modulo",
                                         "whole_pow", "sin",  "cos",   "tan"};
// These ops' results leave f16's range, though their inputs are well inside it.
static const char *const growing_ops[] = {"square",
                                          "cube",
                                          "pow",
                                          "exp",
                                          "reciprocal",
                                          "reduce_sum",
                                          "reduce_l1",
                                          "reduce_product",
                                          "reduce_sum_square",
                                          "cumulative_sum",
                                          "cumulative_product",
                                          "sinh",
                                          "cosh",
                                          "expm1"};
// And these ops' results are inside it, however large their inputs.
static const char *const bounded_ops[] = {"sigmoid", "hard_sigmoid", "tanh",         "softsign",
                                          "softmax", "layer_norm",   "instance_norm"};

typedef struct {
  bool is_factor;   // of some product
  bool is_output;   // the model gives out these very numbers
  bool is_exact;    // it decides an index, a comparison or the like
  bool is_wide;     // it comes from a layer that a rule keeps in f32, so it may not fit 16 bits
  hd_value *recast; // a copy in the other type, for the products whose factors have that
} usage;

typedef struct {
  hd_graph *graph;
  hd_dtype half;
  hd_map usages; // from values
} narrowing;

static usage *usage_of(hd_context *cx, narrowing *n, const hd_value *value) {
  if (!hd_map_get(&n->usages, value)) hd_map_put(cx, &n->usages, value, HD_NEW(cx, usage));
  return hd_map_get(&n->usages, value);
}

static bool is_among(const hd_node *node, const char *const *ops, int count) {
  for (int i = 0; i < count; i++)
    if (strcmp(hd_op_name(node->op), ops[i]) == 0) return true;
  return false;
}

bool hd_is_abrupt(const hd_node *node) {
  HD_EACH (output, node->outputs)
    if (!hd_is_float((*output)->type)) return true;
  return is_among(node, abrupt_ops, HD_COUNT(abrupt_ops));
}

// ---- What a node does with its inputs ----

// Follows `e` through whatever only moves elements, and adds the funcs on the way to `reached`. Returns
// whether it is nothing but moves. `instance`'s inputs end the walk.
static bool trace_moves(hd_context *cx, const hd_instance *instance, hd_expr e, hd_map *reached) {
  if (e->kind == HD_SELECT) {
    bool first = trace_moves(cx, instance, e->args[1], reached);
    return trace_moves(cx, instance, e->args[2], reached) && first;
  }
  if (e->kind == HD_CAST && hd_is_float(e->args[0]->type))
    return trace_moves(cx, instance, e->args[0], reached);
  if (e->kind != HD_CALL) return e->kind == HD_CONST;
  if (hd_map_get(reached, e->func)) return true;
  hd_map_put(cx, reached, e->func, e->func);
  HD_EACH (input, instance->inputs)
    if (input->func == e->func) return true;
  return e->func->kind == HD_FUNC_PURE && trace_moves(cx, instance, e->func->body, reached);
}

static bool only_moves(hd_context *cx, const hd_node *node) {
  const hd_func *result = node->definition->outputs.items[0].func;
  return result->kind == HD_FUNC_PURE && trace_moves(cx, node->definition, result->body, &(hd_map){0});
}

static void trace_products(hd_context *cx, const hd_instance *top, const hd_instance *instance,
                           hd_map *reached) {
  HD_EACH (stage, instance->stages) {
    const hd_func *func = stage->func;
    if (func->kind != HD_FUNC_REDUCE || func->combiner != HD_ADD || func->type != HD_F32) continue;
    hd_expr term = func->body;
    if (term->kind != HD_MUL || term->args[0] == term->args[1] || !term->args[0]->reads ||
        !term->args[1]->reads)
      continue;
    trace_moves(cx, top, term->args[0], reached);
    trace_moves(cx, top, term->args[1], reached);
  }
  HD_EACH (child, instance->children) trace_products(cx, top, *child, reached);
}

// Whether each input is a factor in a sum of products; NULL if none is. An op that also takes indices is a
// look-up with interpolation, whose weights are positions.
static const bool *factors_of(hd_context *cx, const hd_node *node) {
  HD_EACH (input, node->inputs)
    if (!hd_is_float((*input)->type) && (*input)->type != HD_BOOL) return NULL;
  hd_map reached = {0};
  trace_products(cx, node->definition, node->definition, &reached);
  bool *is_factor = HD_ARRAY(cx, bool, node->inputs.count), has_any = false;
  for (int i = 0; i < node->inputs.count; i++)
    has_any |= is_factor[i] = hd_map_get(&reached, node->definition->inputs.items[i].func) != NULL;
  return has_any ? is_factor : NULL;
}

static void find_usages(hd_context *cx, narrowing *n, const hd_node *node, const bool *is_factor) {
  bool is_exact = hd_is_abrupt(node), is_output = false;
  HD_EACH (output, node->outputs) {
    is_exact |= usage_of(cx, n, *output)->is_exact;
    is_output |= usage_of(cx, n, *output)->is_output;
  }
  is_output = is_output && only_moves(cx, node);
  for (int i = 0; i < node->inputs.count; i++) {
    usage *use = usage_of(cx, n, node->inputs.items[i]);
    use->is_factor |= is_factor && is_factor[i];
    use->is_exact |= (is_exact && !is_factor) || node->definition->keeps_f32;
    use->is_output |= is_output;
  }
}

// ---- Changing types ----

static hd_value *recast(hd_context *cx, narrowing *n, const char *layer, hd_value *value) {
  usage *use = usage_of(cx, n, value);
  if (use->recast) return use->recast;
  hd_bindings to = {0};
  HD_PUSH(cx, to,
          (hd_binding){"to", hd_constant_word(cx, hd_dtype_name(value->is_narrowed ? HD_F32 : n->half))});
  return use->recast = hd_graph_apply(cx, n->graph, layer, "cast_to", &value, 1, &to).items[0];
}

// `is_downstream` says that the node reads 16-bit numbers.
static void narrow_result(hd_context *cx, narrowing *n, hd_value *value, bool is_downstream) {
  usage *use = usage_of(cx, n, value);
  bool spreads = is_downstream && hd_shape_elements(&value->shape) > 1 &&
                 !is_among(value->producer, growing_ops, HD_COUNT(growing_ops));
  value->is_narrowed = value->type == HD_F32 && !use->is_output && !use->is_exact && !use->is_wide &&
                       (use->is_factor || spreads);
  if (!value->is_narrowed) return;
  value->type = n->half;
  value->func = hd_func_create(cx, HD_FUNC_INPUT, value->func->name, n->half, value->func->axes);
}

static void narrow_node(hd_context *cx, narrowing *n, hd_node *node, const bool *is_factor) {
  hd_func **funcs = HD_ARRAY(cx, hd_func *, node->inputs.count);
  bool is_downstream = false, is_kept = node->definition->keeps_f32, reads_wide = false;
  for (int i = 0; i < node->inputs.count; i++)
    reads_wide |= (!is_factor || is_factor[i]) && usage_of(cx, n, node->inputs.items[i])->is_wide;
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
    // The next product still takes f32 factors, and 16 bits start again at its result.
    usage_of(cx, n, value)->is_wide |=
        reads_wide && !is_factor && !is_among(node, bounded_ops, HD_COUNT(bounded_ops));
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

void hd_narrow_graph(hd_context *cx, hd_graph *graph, const hd_schedules *schedules) {
  hd_precision precision = schedules->precision;
  if (precision == HD_PRECISION_F32) return;
  narrowing n = {.graph = graph, .half = precision == HD_PRECISION_F16 ? HD_F16 : HD_BF16};
  HD_EACH (node, graph->nodes) {
    hd_exemption exemption = hd_ruled_exemption(cx, schedules, (*node)->definition, (*node)->name);
    (*node)->definition->keeps_f32 = exemption != HD_NOT_EXEMPT;
    HD_EACH (output, (*node)->outputs) usage_of(cx, &n, *output)->is_wide = exemption == HD_EXEMPT_ONWARD;
  }
  if (precision == HD_PRECISION_TF32) return;
  hd_nodes nodes = graph->nodes;
  const bool **factors = HD_ARRAY(cx, const bool *, nodes.count);
  HD_EACH (output, graph->outputs) usage_of(cx, &n, output->value)->is_output = true;
  for (int i = nodes.count - 1; i >= 0; i--) {
    factors[i] = factors_of(cx, nodes.items[i]);
    find_usages(cx, &n, nodes.items[i], factors[i]);
  }
  graph->nodes = (hd_nodes){0};
  for (int i = 0; i < nodes.count; i++) {
    hd_subject_push(cx, hd_node_subject(cx, nodes.items[i]));
    narrow_node(cx, &n, nodes.items[i], factors[i]);
    hd_subject_pop(cx);
  }
}

static bool takes_any_range(const hd_node *node, const hd_value *value) {
  return is_among(node, bounded_ops, HD_COUNT(bounded_ops)) ||
         (hd_applies_built_in(node, "softmax_matmul") && node->inputs.items[1] != value);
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
                  !(hd_facts_of_node(network, *consumer)->chain && takes_any_range(*consumer, value));
    types[i] = is_fixed ? value->type : HD_UNROUNDED;
  }
  return types;
}
