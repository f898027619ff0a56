// The search is depth first. Each function matches one thing and then calls on to match all that remains, so
// when a later condition fails, the search returns to the latest `or` or order of operands and tries the
// next.
#include "compiler/graph/match.h"

#include <string.h>

#include "compiler/ir/scalar.h"

enum { MAX_DEPTH = 1000 };

// A pattern that a value has yet to fit.
typedef struct goal {
  const hd_syntax *pattern;
  hd_value *value;
  int other_rank; // the highest among the other operands of the node that reads the value
  const struct goal *next;
} goal;

// Meets the goals, and then runs the clauses from `next_clause` on. Returns the replacement, or NULL.
static hd_value *solve(hd_match match, const goal *goals, int next_clause);

hd_uses *hd_uses_of(hd_context *cx, hd_rewriting *rewriting, const hd_value *value) {
  if (!hd_map_get(&rewriting->uses, value)) hd_map_put(cx, &rewriting->uses, value, HD_NEW(cx, hd_uses));
  return hd_map_get(&rewriting->uses, value);
}

// ---- Leaves ----

// One that broadcasts without adding axes to the result.
static bool is_scalar(const goal *g) {
  return g->value->is_constant && hd_shape_elements(&g->value->shape) == 1 &&
         g->value->shape.rank <= g->other_rank;
}

// The pattern's number is rounded to a floating-point type first, as an exporter would have done.
static bool is_that_number(const hd_match *match, const goal *g) {
  if (!is_scalar(g)) return false;
  hd_context *cx = match->scope.cx;
  hd_dtype type = g->value->type;
  hd_scalar found = hd_scalar_read(type, hd_value_data(cx, g->value), 0);
  hd_term number = hd_evaluate_term(&match->scope, g->pattern);
  if (hd_is_float(type)) return hd_term_cast(&match->scope, number, type)->real == found.real;
  return number.kind == HD_TERM_INTEGER && number.integer == found.integer;
}

// A name that is bound already must stand for the same value.
static hd_value *solve_name(hd_match match, const goal *g, int next_clause) {
  const hd_named_tensors *known = hd_match_find(&match, g->pattern->text);
  hd_named_tensors named = {g->pattern->text, &g->value, 1, match.tensors};
  if (known && (known->count != 1 || known->values[0] != g->value)) return NULL;
  if (!known) match.tensors = &named;
  return solve(match, g->next, next_clause);
}

// ---- Nodes ----

// Whether the op's formula is one commutative operator between its two operands.
static bool commutes(const hd_op *op) {
  static const char *const operators[] = {"+", "*", "==", "!=", "and", "or"};
  const hd_syntax *formula = op->formula;
  if (!formula || formula->kind != HD_SYNTAX_BINARY || op->inputs.count != 2) return false;
  for (int i = 0; i < 2; i++)
    if (formula->items[i]->kind != HD_SYNTAX_NAME ||
        strcmp(formula->items[i]->text, op->inputs.items[i].name) != 0)
      return false;
  for (int i = 0; i < HD_COUNT(operators); i++)
    if (strcmp(formula->text, operators[i]) == 0) return true;
  return false;
}

static bool has_op_and_attributes(const hd_match *match, const hd_node *node, const hd_syntax *pattern) {
  const hd_library *library = match->rewriting->graph->library;
  if (strcmp(node->op->name, pattern->text) != 0) return false;
  if (match->rewrite->is_built_in ? !hd_has_built_in_meaning(library, node->op)
                                  : node->op != hd_library_find(library, pattern->text))
    return false;
  for (int i = node->inputs.count; i < pattern->count; i++) {
    const hd_syntax *attribute = pattern->items[i];
    if (!hd_constants_agree(*hd_bindings_find(&node->definition->bindings, attribute->text),
                            hd_evaluate_constant(&match->scope, attribute->items[0])))
      return false;
  }
  return true;
}

static int other_rank(const hd_node *node, int operand) {
  int rank = node->inputs.count > 1 ? 0 : HD_MAX_RANK;
  for (int i = 0; i < node->inputs.count; i++)
    if (i != operand && node->inputs.items[i]->shape.rank > rank) rank = node->inputs.items[i]->shape.rank;
  return rank;
}

static hd_value *solve_operands(hd_match match, const goal *g, bool is_swapped, int next_clause) {
  const hd_node *node = g->value->producer;
  int count = node->inputs.count;
  goal few[3], *goals = count <= HD_COUNT(few) ? few : HD_ARRAY(match.scope.cx, goal, count);
  const goal *next = g->next;
  for (int i = count - 1; i >= 0; i--) {
    int operand = is_swapped ? 1 - i : i;
    goals[i] = (goal){g->pattern->items[i], node->inputs.items[operand], other_rank(node, operand), next};
    next = &goals[i];
  }
  return solve(match, next, next_clause);
}

static hd_value *solve_node(hd_match match, const goal *g, int next_clause) {
  const hd_node *node = g->value->producer;
  if (!node || node->block != match.root->block || g->value->variable) return NULL;
  hd_matched_node matched = {node, match.nodes};
  match.nodes = &matched;
  if (strcmp(g->pattern->text, HD_PATTERN_ELEMENTWISE) == 0)
    return node->op->formula ? solve(match, g->next, next_clause) : NULL;
  if (!has_op_and_attributes(&match, node, g->pattern)) return NULL;
  hd_value *found = solve_operands(match, g, false, next_clause);
  return found || !commutes(node->op) ? found : solve_operands(match, g, true, next_clause);
}

// ---- Goals and clauses ----

static hd_value *solve_part(hd_match match, const goal *g, int part, int next_clause) {
  return solve(match, &(goal){g->pattern->items[part], g->value, g->other_rank, g->next}, next_clause);
}

static hd_value *solve_goal(hd_match match, const goal *g, int next_clause) {
  const hd_syntax *pattern = g->pattern;
  if (pattern->kind == HD_SYNTAX_NAME) return solve_name(match, g, next_clause);
  if (pattern->kind == HD_SYNTAX_BINARY) {
    hd_value *found = solve_part(match, g, 0, next_clause);
    return found ? found : solve_part(match, g, 1, next_clause);
  }
  if (pattern->kind != HD_SYNTAX_CALL)
    return is_that_number(&match, g) ? solve(match, g->next, next_clause) : NULL;
  if (strcmp(pattern->text, HD_PATTERN_CONSTANT) == 0)
    return g->value->is_constant ? solve_part(match, g, 0, next_clause) : NULL;
  if (strcmp(pattern->text, HD_PATTERN_SCALAR) == 0)
    return is_scalar(g) ? solve_part(match, g, 0, next_clause) : NULL;
  return solve_node(match, g, next_clause);
}

// With several names, they are the results of one node, in order.
static hd_value *solve_match_clause(hd_match match, const hd_clause *clause, int next_clause) {
  hd_value *value = NULL;
  HD_EACH (name, clause->names) {
    const hd_named_tensors *known = hd_match_find(&match, (*name)->text);
    if (known && known->count == 1) value = known->values[0];
  }
  if (!value) return solve(match, NULL, next_clause); // it belongs to a side of an `or` that was not taken
  goal whole = {clause->value, value, HD_MAX_RANK, NULL};
  const goal *goals = &whole;
  if (clause->names.count > 1) {
    if (!value->producer || value->producer->outputs.count != clause->names.count) return NULL;
    for (int i = 0; i < clause->names.count; i++) {
      goal result = {clause->names.items[i], value->producer->outputs.items[i], HD_MAX_RANK, goals};
      goals = HD_COPY(match.scope.cx, goal, &result, 1);
    }
  }
  return solve(match, goals, next_clause);
}

static hd_value *solve_clauses(hd_match match, int first) {
  for (int at = first;; at++) {
    const hd_clause *clause = match.rewrite->clauses.items[at];
    switch (clause->kind) {
    case HD_CLAUSE_MATCH: return solve_match_clause(match, clause, at + 1);
    case HD_CLAUSE_WHEN:
      if (!hd_evaluate_condition(&match.scope, clause->value)) return NULL;
      break;
    case HD_CLAUSE_DEFINE:
    case HD_CLAUSE_FOR: hd_match_define(&match, clause); break;
    case HD_CLAUSE_REPLACE: return hd_match_replacement(&match, clause);
    }
  }
}

static hd_value *solve(hd_match match, const goal *goals, int next_clause) {
  hd_effort_spend(&match.scope, match.rewrite->where, 1);
  if (++match.rewriting->depth > MAX_DEPTH)
    hd_raise_at(match.scope.cx, match.rewrite->where, "the patterns of this rewrite are too large");
  hd_value *found = goals ? solve_goal(match, goals, next_clause) : solve_clauses(match, next_clause);
  match.rewriting->depth--;
  return found;
}

hd_replacement hd_find_replacement(hd_context *cx, hd_rewriting *rewriting, const hd_node *node,
                                   const hd_match *asker) {
  if (node->outputs.count != 1) return (hd_replacement){0};
  HD_EACH (rewrite, rewriting->rewrites) {
    hd_named_tensors result = {(*rewrite)->clauses.items[0]->names.items[0]->text, node->outputs.items, 1,
                               NULL};
    hd_match match = {{cx, .effort = &rewriting->effort, .real_type = HD_F64, .has_live_sizes = true,
                       .extension = hd_match_evaluate},
                      rewriting,
                      *rewrite,
                      node,
                      &result,
                      .asker = asker};
    hd_value *value = solve(match, NULL, 0);
    if (value) return (hd_replacement){*rewrite, value};
  }
  return (hd_replacement){0};
}
