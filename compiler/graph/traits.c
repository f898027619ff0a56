#include "compiler/graph/traits.h"

bool hd_has_steps(const hd_instance *instance) {
  HD_EACH (stage, instance->stages)
    if (stage->func->steps.count) return true;
  HD_EACH (child, instance->children)
    if (hd_has_steps(*child)) return true;
  return false;
}

// ---- Moves and factors ----

const hd_expr *hd_factors_in(const hd_func *sum) {
  return (sum->body->kind == HD_SELECT ? sum->body->args[1] : sum->body)->args;
}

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

bool hd_only_moves(hd_context *cx, const hd_node *node) {
  const hd_func *result = node->definition->outputs.items[0].func;
  return result->kind == HD_FUNC_PURE && trace_moves(cx, node->definition, result->body, &(hd_map){0});
}

static void trace_products(hd_context *cx, const hd_instance *top, const hd_instance *instance,
                           hd_map *reached) {
  HD_EACH (stage, instance->stages) {
    const hd_func *func = stage->func;
    if (!hd_sums_products(func) || func->type != HD_F32) continue;
    trace_moves(cx, top, hd_factors_in(func)[0], reached);
    trace_moves(cx, top, hd_factors_in(func)[1], reached);
  }
  HD_EACH (child, instance->children) trace_products(cx, top, *child, reached);
}

// An op that also takes indices is a look-up with interpolation, whose weights are positions.
const bool *hd_factors_of(hd_context *cx, const hd_node *node) {
  HD_EACH (input, node->inputs)
    if (!hd_is_float((*input)->type) && (*input)->type != HD_BOOL) return NULL;
  hd_map reached = {0};
  trace_products(cx, node->definition, node->definition, &reached);
  bool *is_factor = HD_ARRAY(cx, bool, node->inputs.count), has_any = false;
  for (int i = 0; i < node->inputs.count; i++)
    has_any |= is_factor[i] = hd_map_get(&reached, node->definition->inputs.items[i].func) != NULL;
  return has_any ? is_factor : NULL;
}

// ---- Steps and periods ----

// Adds all that `e` is computed from to `reached`, back to the last product.
static void reach(hd_context *cx, hd_expr e, hd_map *reached) {
  if (!e->reads || hd_map_get(reached, e)) return;
  hd_map_put(cx, reached, e, e);
  for (int i = 0; i < e->count; i++) reach(cx, e->args[i], reached);
  if (e->kind != HD_CALL || hd_sums_products(e->func)) return;
  hd_map_put(cx, reached, e->func, e->func);
  if (e->func->body) reach(cx, e->func->body, reached);
  HD_EACH (assignment, e->func->assignments) reach(cx, assignment->value, reached);
}

static void reach_ordered(hd_context *cx, hd_expr e, void *reached) {
  if ((e->kind == HD_LT || e->kind == HD_LE) && hd_is_float(e->args[0]->type)) reach(cx, e, reached);
}

// A comparison counts where it becomes a number. Elsewhere it mostly joins two pieces of a curve.
static void reach_abrupt(hd_context *cx, hd_expr e, void *reached) {
  hd_expr_kind kind = e->kind;
  if (!e->count || !e->reads) return;
  bool is_step = kind == HD_FLOOR || kind == HD_CEIL || kind == HD_ROUND || kind == HD_MOD ||
                 kind == HD_BITCAST || (kind == HD_CAST && !hd_is_float(e->type) && e->type != HD_BOOL);
  if ((is_step || kind == HD_SIN || kind == HD_COS || kind == HD_TAN) && hd_is_float(e->args[0]->type))
    reach(cx, e, reached);
  if (kind == HD_SELECT ? !e->args[1]->reads && !e->args[2]->reads
                        : kind == HD_CAST && e->args[0]->type == HD_BOOL)
    hd_visit(cx, e->args[0], reach_ordered, reached);
}

const bool *hd_abrupt_inputs(hd_context *cx, const hd_node *node) {
  hd_map seen = {0}, reached = {0};
  hd_funcs funcs = {0};
  HD_EACH (input, node->inputs) hd_map_put(cx, &seen, (*input)->func, *input);
  HD_EACH (output, node->definition->outputs) hd_func_order(cx, output->func, &seen, &funcs);
  HD_EACH (func, funcs) {
    hd_expr body = (*func)->body;
    if (body) hd_visit(cx, body, reach_abrupt, &reached);
    if ((*func)->combiner == HD_TUPLE)
      hd_visit(cx, hd_combine(cx, *func, (*func)->tuple->a, body), reach_abrupt, &reached);
    HD_EACH (assignment, (*func)->assignments) hd_visit(cx, assignment->value, reach_abrupt, &reached);
  }
  bool gives_integers = false, *is_abrupt = HD_ARRAY(cx, bool, node->inputs.count);
  HD_EACH (output, node->outputs) gives_integers |= !hd_is_float((*output)->type);
  for (int i = 0; i < node->inputs.count; i++)
    is_abrupt[i] = gives_integers || hd_map_get(&reached, node->definition->inputs.items[i].func);
  return is_abrupt;
}
