// The expressions of a rewrite. Those of numbers go to the evaluator that ops use, and those of tensors build
// nodes aside from the graph.
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/graph/match.h"
#include "compiler/graph/own_rules.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"

enum { MAX_LOOK_AHEAD = 32, STEPS_OF_A_NODE = 256 };

const hd_named_tensors *hd_match_find(const hd_match *match, const char *name) {
  for (const hd_named_tensors *named = match->tensors; named; named = named->earlier)
    if (strcmp(named->name, name) == 0) return named;
  return NULL;
}

static double number_at(hd_constant constant, int at) {
  if (!constant.is_list) at = 0;
  return constant.kind == HD_REALS ? constant.reals[at] : (double)constant.integers[at];
}

bool hd_constants_agree(hd_constant a, hd_constant b) {
  if (a.kind == HD_WORD || b.kind == HD_WORD) return a.kind == b.kind && strcmp(a.word, b.word) == 0;
  if (a.is_list && b.is_list && a.count != b.count) return false;
  for (int at = 0; at < (a.is_list ? a.count : b.count); at++)
    if (number_at(a, at) != number_at(b, at)) return false;
  return true;
}

// ---- Building nodes ----

static bool is_same_node(hd_context *cx, const hd_node *a, const hd_node *b) {
  if (a->op != b->op || a->inputs.count != b->inputs.count || a->attributes.count != b->attributes.count)
    return false;
  for (int i = 0; i < a->inputs.count; i++)
    if (a->inputs.items[i] != b->inputs.items[i]) return false;
  HD_EACH (attribute, a->attributes) {
    const hd_constant *other = hd_bindings_find(&b->attributes, attribute->name);
    if (!other || strcmp(hd_constant_print(cx, *other), hd_constant_print(cx, attribute->value)) != 0)
      return false;
  }
  return true;
}

static const hd_node *find_among(const hd_match *match, hd_nodes nodes, const hd_node *wanted) {
  HD_EACH (node, nodes)
    if (*node != match->root && (*node)->block == match->root->block &&
        hd_map_get(&match->rewriting->reusable, *node) && is_same_node(match->scope.cx, *node, wanted))
      return *node;
  return NULL;
}

// A node that an earlier replacement built alike is used again, so paths that fork and join again stay
// joined.
static const hd_node *find_built(const hd_match *match, const hd_node *wanted) {
  HD_EACH (input, wanted->inputs) {
    if ((*input)->is_constant) continue;
    const hd_uses *uses = hd_uses_of(match->scope.cx, match->rewriting, *input);
    const hd_node *found = find_among(match, uses->readers, wanted);
    return found ? found : find_among(match, match->rewriting->drafts.nodes, wanted);
  }
  return NULL;
}

static hd_values evaluate_tensors(const hd_match *match, const hd_syntax *syntax);

static hd_value *evaluate_tensor(const hd_match *match, const hd_syntax *syntax) {
  hd_values values = evaluate_tensors(match, syntax);
  if (values.count != 1)
    hd_raise_at(match->scope.cx, syntax->where, "expected one tensor, found %d", values.count);
  return values.items[0];
}

static hd_node *producer_of(const hd_match *match, const hd_syntax *syntax) {
  hd_node *node = evaluate_tensor(match, syntax)->producer;
  if (!node)
    hd_raise_at(match->scope.cx, syntax->where, "'%s' is an input or a constant here, so no node computes it",
                hd_syntax_print(match->scope.cx, syntax));
  return node;
}

static void refuse_cycle(const hd_match *match, hd_location where, const hd_value *value) {
  if (value->producer == match->root)
    hd_raise_at(match->scope.cx, where, "a replacement cannot use the result that it replaces");
}

// The node that a call asks for. A matched result's name stands for its node's op and attributes.
static hd_node read_call(const hd_match *match, const hd_syntax *call, const hd_node *original) {
  hd_context *cx = match->scope.cx;
  hd_node node = {.name = original ? original->name : match->root->name,
                  .op = original ? original->op
                                 : hd_library_find(match->rewriting->graph->library, call->text)};
  for (int i = 0; i < call->count; i++) {
    const hd_syntax *argument = call->items[i];
    if (argument->kind == HD_SYNTAX_KEYWORD) {
      hd_check_attribute(cx, node.op, argument->text, argument->where);
      HD_PUSH(cx, node.attributes,
              (hd_binding){argument->text, hd_evaluate_constant(&match->scope, argument->items[0])});
      continue;
    }
    hd_values values = evaluate_tensors(match, argument);
    HD_EACH (value, values) {
      refuse_cycle(match, argument->where, *value);
      HD_PUSH(cx, node.inputs, *value);
    }
  }
  for (int i = 0; original && i < original->attributes.count; i++)
    if (!hd_bindings_find(&node.attributes, original->attributes.items[i].name))
      HD_PUSH(cx, node.attributes, original->attributes.items[i]);
  hd_check_tensor_count(cx, node.op, node.inputs.count, call->where);
  return node;
}

static hd_values build_node(const hd_match *match, const hd_syntax *call) {
  hd_context *cx = match->scope.cx;
  const hd_node *original =
      hd_match_find(match, call->text)
          ? producer_of(match, hd_syntax_create(cx, HD_SYNTAX_NAME, call->where, call->text, NULL, 0))
          : NULL;
  hd_node wanted = read_call(match, call, original);
  const hd_node *built = original ? NULL : find_built(match, &wanted);
  if (built) return built->outputs;
  hd_effort_spend(&match->scope, call->where, STEPS_OF_A_NODE);
  hd_subject_push(cx, hd_format(cx, "%s:%d:%d: rewrite '%s'", call->where.source->path, call->where.line,
                                call->where.column, match->rewrite->name));
  hd_values results = hd_graph_apply_op(cx, &match->rewriting->drafts, wanted.name, wanted.op,
                                        wanted.inputs.items, wanted.inputs.count, &wanted.attributes);
  hd_subject_pop(cx);
  hd_node *node = results.items[0]->producer;
  if (!node) return results;
  node->definition->keeps_f32 = (original ? original : match->root)->definition->keeps_f32;
  if (original)
    node->engine = original->engine;
  else
    hd_map_put(cx, &match->rewriting->reusable, node, node);
  return results;
}

// ---- Tensors ----

static const hd_syntax *chosen_arm(const hd_match *match, const hd_syntax *syntax) {
  while (syntax->kind == HD_SYNTAX_CONDITIONAL) {
    hd_constant condition = hd_evaluate_integers(&match->scope, syntax->items[0]);
    // A list chooses member by member, and a size that varies by the run, so both give numbers.
    if (condition.is_list || hd_is_live(match->scope.cx, condition.integers[0])) break;
    syntax = syntax->items[condition.integers[0] ? 1 : 2];
  }
  return syntax;
}

// Some ops have a function's name, and then their arguments tell which is meant.
static bool gives_tensors(const hd_match *match, const hd_syntax *syntax) {
  syntax = chosen_arm(match, syntax);
  if (syntax->kind == HD_SYNTAX_NAME) return hd_match_find(match, syntax->text) != NULL;
  if (syntax->kind != HD_SYNTAX_CALL || hd_query_called(syntax->text) != HD_NO_QUERY) return false;
  if (hd_match_find(match, syntax->text)) return true;
  if (!hd_library_find(match->rewriting->graph->library, syntax->text)) return false;
  if (!hd_is_function(syntax->text, false)) return true;
  for (int i = 0; i < syntax->count; i++)
    if (gives_tensors(match, syntax->items[i])) return true;
  return false;
}

// A number becomes a constant with no axes, of the type of the result that is replaced.
static hd_value *constant_for(const hd_match *match, const hd_syntax *syntax) {
  hd_context *cx = match->scope.cx;
  hd_dtype type = match->root->outputs.items[0]->type;
  hd_func *func = hd_func_create(cx, HD_FUNC_PURE, "constant", type, (hd_domain){0});
  func->body = hd_term_cast(&match->scope, hd_evaluate_term(&match->scope, syntax), type);
  return HD_COPY(cx, hd_value, (&(hd_value){.type = type, .func = func, .is_constant = true}), 1);
}

static hd_values evaluate_tensors(const hd_match *match, const hd_syntax *syntax) {
  hd_values values = {0};
  syntax = chosen_arm(match, syntax);
  if (!gives_tensors(match, syntax)) {
    HD_PUSH(match->scope.cx, values, constant_for(match, syntax));
    return values;
  }
  if (syntax->kind == HD_SYNTAX_CALL) return build_node(match, syntax);
  const hd_named_tensors *named = hd_match_find(match, syntax->text);
  for (int i = 0; i < named->count; i++) HD_PUSH(match->scope.cx, values, named->values[i]);
  return values;
}

static void name_tensors(hd_match *match, const hd_syntax *name, hd_value *const *values, int count) {
  hd_named_tensors named = {name->text, values, count, match->tensors};
  match->tensors = HD_COPY(match->scope.cx, hd_named_tensors, &named, 1);
}

// The last name that the body defines becomes a list, with a tensor for each operand.
static void run_for(hd_match *match, const hd_clause *loop) {
  hd_values operands = producer_of(match, loop->value)->inputs, results = {0};
  const hd_syntax *last = loop->body.items[loop->body.count - 1]->names.items[0];
  HD_EACH (operand, operands) {
    hd_match inner = *match;
    name_tensors(&inner, loop->names.items[0], operand, 1);
    HD_EACH (clause, loop->body) hd_match_define(&inner, *clause);
    HD_PUSH(match->scope.cx, results, evaluate_tensor(&inner, last));
  }
  name_tensors(match, last, results.items, results.count);
}

void hd_match_define(hd_match *match, const hd_clause *clause) {
  hd_context *cx = match->scope.cx;
  hd_syntaxes names = clause->names;
  HD_EACH (name, names)
    if (hd_match_find(match, (*name)->text) || hd_locals_find(match->scope.locals, (*name)->text))
      hd_raise_at(cx, (*name)->where, "'%s' is defined already%s", (*name)->text,
                  clause->kind == HD_CLAUSE_FOR ? "" : "; to test what computes it, start with 'match'");
  if (clause->kind == HD_CLAUSE_FOR) {
    run_for(match, clause);
  } else if (names.count == 1 && !gives_tensors(match, clause->value)) {
    hd_operand value = hd_evaluate(&match->scope, clause->value);
    match->scope.locals = hd_locals_add(cx, match->scope.locals, names.items[0]->text, value);
  } else {
    hd_values values = evaluate_tensors(match, clause->value);
    if (values.count != names.count)
      hd_raise_at(cx, clause->where, "this gives %d tensor%s, not %d", values.count,
                  values.count == 1 ? "" : "s", names.count);
    for (int i = 0; i < names.count; i++) name_tensors(match, names.items[i], &values.items[i], 1);
  }
}

static bool has_shape(const hd_value *value, const int64_t *dims, int rank) {
  return value->shape.rank == rank &&
         (!rank || !memcmp(value->shape.dims, dims, (size_t)rank * sizeof(int64_t)));
}

static const char *describe(hd_context *cx, const hd_value *value) {
  return hd_format(cx, "%s%s", hd_dtype_name(value->type),
                   hd_sizes_text(cx, value->shape.dims, value->shape.rank));
}

hd_value *hd_match_replacement(const hd_match *match, const hd_clause *clause) {
  hd_context *cx = match->scope.cx;
  hd_value *value = evaluate_tensor(match, clause->value);
  const hd_value *old = match->root->outputs.items[0];
  refuse_cycle(match, clause->value->where, value);
  // After the precision is set, the type of a result is that pass's choice, and not its op's.
  bool is_converted =
      match->rewrite->is_after_precision && hd_is_float(value->type) && hd_is_float(old->type);
  if (!has_shape(value, old->shape.dims, old->shape.rank) || (value->type != old->type && !is_converted))
    hd_raise_at(cx, clause->value->where, "this gives %s, and the result that it replaces is %s",
                describe(cx, value), describe(cx, old));
  return value;
}

// ---- Queries ----

// The nodes of the matches that are looking ahead count, since they would be gone by then.
static bool is_matched(const hd_match *match, const hd_node *node) {
  for (; match; match = match->asker)
    for (const hd_matched_node *matched = match->nodes; matched; matched = matched->earlier)
      if (matched->node == node) return true;
  return false;
}

static bool is_private(const hd_match *match) {
  for (const hd_matched_node *matched = match->nodes; matched; matched = matched->earlier) {
    if (matched->node == match->root) continue;
    HD_EACH (result, matched->node->outputs) {
      const hd_uses *uses = hd_uses_of(match->scope.cx, match->rewriting, *result);
      if (uses->is_output) return false;
      HD_EACH (reader, uses->readers)
        if (!is_matched(match, *reader)) return false;
    }
  }
  return true;
}

// Only what a replacement built counts. The other nodes are tried as the graph's own.
static bool would_rewrite(const hd_match *match, hd_values values) {
  int depth = 0;
  for (const hd_match *asker = match->asker; asker; asker = asker->asker) depth++;
  hd_map tried = {0};
  HD_EACH (value, values) {
    const hd_node *node = (*value)->producer;
    if (depth == MAX_LOOK_AHEAD || !node || hd_map_get(&tried, node) ||
        !hd_map_get(&match->rewriting->reusable, node))
      continue;
    hd_map_put(match->scope.cx, &tried, node, node);
    if (hd_find_replacement(match->scope.cx, match->rewriting, node, match).value) return true;
  }
  return false;
}

static bool rules_prefer(const hd_match *match, const hd_syntax *call) {
  const struct hd_schedules *schedules = match->rewriting->schedules;
  if (!schedules)
    hd_raise_at(match->scope.cx, call->where, "only a rewrite that is 'after precision' can ask about rules");
  hd_nodes apart = {0};
  for (int i = 1; i < call->count; i++) HD_PUSH(match->scope.cx, apart, producer_of(match, call->items[i]));
  return hd_rules_prefer(match->scope.cx, schedules, producer_of(match, call->items[0]), apart);
}

static hd_constant value_of(const hd_match *match, const hd_syntax *syntax) {
  hd_context *cx = match->scope.cx;
  hd_value *value = evaluate_tensor(match, syntax);
  if (!value->is_constant || hd_shape_elements(&value->shape) != 1)
    hd_raise_at(cx, syntax->where, "this is no constant of one element; match it with scalar(...)");
  hd_scalar number = hd_scalar_read(value->type, hd_value_data(cx, value), 0);
  return hd_is_float(value->type) ? hd_constant_real(cx, number.real)
                                  : hd_constant_integer(cx, number.integer);
}

static hd_constant answer(const hd_match *match, const hd_syntax *call, hd_query query) {
  hd_context *cx = match->scope.cx;
  const hd_syntax *const *arguments = call->items;
  switch (query) {
  case HD_QUERY_SHAPE: {
    const hd_shape *shape = &evaluate_tensor(match, arguments[0])->shape;
    return hd_constant_integers(cx, shape->dims, shape->rank);
  }
  case HD_QUERY_HAS_SHAPE: {
    hd_constant sizes = hd_evaluate_integers(&match->scope, arguments[1]);
    return hd_constant_integer(cx,
                               has_shape(evaluate_tensor(match, arguments[0]), sizes.integers, sizes.count));
  }
  case HD_QUERY_RANK: return hd_constant_integer(cx, evaluate_tensor(match, arguments[0])->shape.rank);
  case HD_QUERY_TYPE: return hd_constant_word(cx, hd_dtype_name(evaluate_tensor(match, arguments[0])->type));
  case HD_QUERY_VALUE: return value_of(match, arguments[0]);
  case HD_QUERY_MATCHED: return hd_constant_integer(cx, hd_match_find(match, arguments[0]->text) != NULL);
  case HD_QUERY_IS_PRIVATE: return hd_constant_integer(cx, is_private(match));
  case HD_QUERY_WOULD_REWRITE:
    return hd_constant_integer(cx, would_rewrite(match, evaluate_tensors(match, arguments[0])));
  case HD_QUERY_RULES_PREFER: return hd_constant_integer(cx, rules_prefer(match, call));
  case HD_NO_QUERY: break;
  }
  hd_raise(cx, HD_INTERNAL, "'%s' is no query", call->text);
}

// RESULT.NAME: an attribute or a size of the node that computes the result.
static hd_constant binding_of(const hd_match *match, const hd_syntax *path) {
  const hd_node *node = producer_of(match, path->items[0]);
  const hd_constant *found = hd_bindings_find(&node->definition->bindings, path->text);
  if (found) return *found;
  hd_text known = {.cx = match->scope.cx};
  HD_EACH (binding, node->definition->bindings) hd_text_item(&known, binding->name);
  hd_raise_at(known.cx, path->where, "%s has no attribute or size '%s'; it has %s", node->op->name,
              path->text, hd_text_string(&known));
}

bool hd_match_evaluate(const hd_scope *scope, const hd_syntax *syntax, hd_operand *out_value) {
  const hd_match *match = (const hd_match *)scope;
  if (syntax->kind == HD_SYNTAX_NAME && hd_match_find(match, syntax->text))
    hd_raise_at(
        scope->cx, syntax->where,
        "'%s' is a tensor; ask for its shape(), typeof() or value(), or pass it to an op such as mul()",
        syntax->text);
  hd_query query = syntax->kind == HD_SYNTAX_CALL ? hd_query_called(syntax->text) : HD_NO_QUERY;
  if (query == HD_NO_QUERY && syntax->kind != HD_SYNTAX_PATH) return false;
  hd_constant value = query == HD_NO_QUERY ? binding_of(match, syntax) : answer(match, syntax, query);
  *out_value = hd_operand_of(scope->cx, &value);
  return true;
}
