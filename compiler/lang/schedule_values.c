// Evaluating the expressions of schedules, which may call the functions that their files define.
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/lang/evaluate.h"
#include "compiler/lang/schedule_names.h"

// ---- Arguments ----

static const hd_syntax *find_argument(hd_syntaxes arguments, int position, const char *name) {
  for (int i = 0; i < arguments.count; i++) {
    const hd_syntax *argument = arguments.items[i];
    if (argument->kind != HD_SYNTAX_KEYWORD && i == position) return argument;
    if (argument->kind == HD_SYNTAX_KEYWORD && strcmp(argument->text, name) == 0) return argument->items[0];
  }
  return NULL;
}

const hd_syntax **hd_match_arguments(hd_context *cx, const hd_definition *definition, hd_syntaxes arguments,
                                     hd_location where) {
  hd_syntaxes parameters = definition->parameters;
  const hd_syntax **matched = HD_ARRAY(cx, const hd_syntax *, parameters.count);
  for (int i = 0; i < parameters.count; i++)
    matched[i] = find_argument(arguments, i, parameters.items[i]->text);
  HD_EACH (argument, arguments) {
    const hd_syntax *value = (*argument)->kind == HD_SYNTAX_KEYWORD ? (*argument)->items[0] : *argument;
    bool is_taken = false;
    for (int i = 0; i < parameters.count; i++) is_taken |= matched[i] == value;
    if (is_taken) continue;
    hd_text names = {.cx = cx};
    HD_EACH (parameter, parameters) hd_text_item(&names, (*parameter)->text);
    hd_raise_at(cx, (*argument)->where, "%s has no place for this argument; it takes (%s)", definition->name,
                hd_text_string(&names));
  }
  for (int i = 0; i < parameters.count; i++)
    if (!matched[i] && parameters.items[i]->kind != HD_SYNTAX_KEYWORD)
      hd_raise_at(cx, where, "%s needs a value for %s", definition->name, parameters.items[i]->text);
  return matched;
}

// ---- Calls ----

typedef struct {
  hd_scope scope; // first, so that the evaluator hands this back
  const hd_rule_values *values;
} rule_scope;

static hd_bindings facts_of(const hd_rule_values *values) {
  return (hd_bindings){values->bindings.items, values->fact_count, values->fact_count};
}

// A file's own names hide facts, so that a new fact changes no file. The names that version 1 had as facts
// give way to an op that still has them.
static const hd_definition *find_let(const hd_rule_values *values, const char *name, int *out_skipped) {
  hd_bindings facts = facts_of(values);
  const hd_definition *found = hd_find_function(values->names, name, &facts, out_skipped);
  if (!found || found->kind != HD_DEFINITION_LET) return NULL;
  int first = values->names->released ? 0 : values->fact_count;
  hd_bindings nearer = {values->bindings.items + first, values->bindings.count - first, 0};
  return hd_bindings_find(&nearer, name) ? NULL : found;
}

// The facts of a chain, in which those of the link that `name` starts with also go by their plain names.
static hd_bindings facts_of_link(hd_context *cx, hd_bindings facts, const char *name, int length) {
  hd_bindings own = facts;
  HD_EACH (fact, facts)
    if (length && strncmp(fact->name, name, (size_t)length) == 0)
      HD_PUSH(cx, own, (hd_binding){fact->name + length, fact->value});
  return own;
}

static bool call_function(const hd_scope *scope, const hd_syntax *syntax, hd_operand *out_value);

static rule_scope scope_of(hd_context *cx, const hd_rule_values *values, hd_effort *effort) {
  return (rule_scope){
      {cx, &values->bindings, .effort = effort, .real_type = HD_F64, .extension = call_function}, values};
}

static bool call_function(const hd_scope *scope, const hd_syntax *syntax, hd_operand *out_value) {
  hd_context *cx = scope->cx;
  const hd_rule_values *caller = ((const rule_scope *)scope)->values;
  hd_bindings facts = facts_of(caller);
  const hd_definition *function = NULL;
  int skipped = 0;
  if (syntax->kind == HD_SYNTAX_NAME && !hd_locals_find(scope->locals, syntax->text))
    function = find_let(caller, syntax->text, &skipped);
  else if (syntax->kind == HD_SYNTAX_CALL)
    function = hd_find_function(caller->names, syntax->text, &facts, &skipped);
  if (!function || (syntax->kind == HD_SYNTAX_CALL && function->kind != HD_DEFINITION_FUNCTION)) return false;

  const hd_syntax **arguments =
      hd_match_arguments(cx, function, (hd_syntaxes){syntax->items, syntax->count, 0}, syntax->where);
  facts = facts_of_link(cx, facts, syntax->text, skipped);
  hd_effort_spend(scope, syntax->where, skipped ? facts.count : 0);
  hd_rule_values values = {function->names, facts, facts.count};
  rule_scope own = scope_of(cx, &values, scope->effort);
  for (int i = 0; i < function->parameters.count; i++) {
    const hd_syntax *parameter = function->parameters.items[i];
    hd_operand value =
        arguments[i] ? hd_evaluate(scope, arguments[i]) : hd_evaluate(&own.scope, parameter->items[0]);
    own.scope.locals = hd_locals_add(cx, own.scope.locals, parameter->text, value);
  }
  HD_EACH (let, function->commands)
    own.scope.locals =
        hd_locals_add(cx, own.scope.locals, (*let)->name, hd_evaluate(&own.scope, (*let)->value));
  *out_value = hd_evaluate(&own.scope, function->value);
  return true;
}

hd_constant hd_rule_value(hd_context *cx, const hd_rule_values *values, const hd_syntax *syntax) {
  hd_effort effort = {0};
  rule_scope own = scope_of(cx, values, &effort);
  return hd_evaluate_constant(&own.scope, syntax);
}

int64_t hd_rule_integer(hd_context *cx, const hd_rule_values *values, const hd_syntax *syntax) {
  hd_effort effort = {0};
  rule_scope own = scope_of(cx, values, &effort);
  return hd_evaluate_integer(&own.scope, syntax);
}

bool hd_rule_has_value(const hd_rule_values *values, const char *name) {
  return hd_bindings_find(&values->bindings, name) || find_let(values, name, &(int){0});
}
