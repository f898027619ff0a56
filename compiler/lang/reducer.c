// Uses of declared reductions: `name(indices) (terms)`, and the members of their results.
#include "compiler/base/text.h"
#include "compiler/lang/expansion.h"
#include "compiler/lang/library.h"

#include <string.h>

static const char *list_members(hd_context *cx, const hd_func *func) {
  hd_text names = {.cx = cx};
  for (int i = 0; i < hd_member_count(func); i++) hd_text_item(&names, func->tuple->names[i]);
  return hd_text_string(&names);
}

void hd_need_single_values(hd_context *cx, hd_location where, const hd_func *func) {
  if (func->tuple)
    hd_raise_at(cx, where, "this has the members %s, and a single value is needed; pick one, as in s[i].%s",
                list_members(cx, func), func->tuple->names[0]);
}

hd_term hd_pick_member(const hd_site *site, hd_location where, hd_expr tuple, const char *name) {
  hd_context *cx = site->scope.cx;
  const hd_func *func = tuple->func;
  for (int i = 0; i < hd_member_count(func); i++)
    if (strcmp(func->tuple->names[i], name) == 0)
      return hd_term_expr(hd_member_of(cx, func, tuple, i), func->tuple->is_firm[i]);
  hd_raise_at(cx, where, "there is no member '%s'; there are %s", name, list_members(cx, func));
}

// ---- The combiner ----

// A tuple that stands for one of the combiner's two operands.
static hd_expr new_operand(hd_context *cx, const hd_reducer *reducer) {
  hd_func *func = hd_func_create(cx, HD_FUNC_INPUT, "operand", HD_F32, (hd_domain){0});
  func->tuple = reducer;
  return hd_call(cx, func, NULL);
}

static void name_term(hd_scope *scope, const char *name, hd_term term) {
  scope->locals = hd_locals_add(scope->cx, scope->locals, name, hd_operand_single(scope->cx, term));
}

// Runs the declaration's lines on operands whose members have the types of `terms`, and returns what they
// make of each member.
static hd_term *run_combiner(hd_site site, const hd_reducer *reducer, const hd_term *terms) {
  hd_context *cx = site.scope.cx;
  const hd_op *declaration = site.formula;
  int count = declaration->identities.count;
  for (int i = 0; i < count; i++) {
    hd_dtype type = terms[i].expr->type;
    name_term(&site.scope, hd_format(cx, "a.%s", reducer->names[i]),
              hd_term_expr(hd_tuple_member(cx, type, reducer->a, i), terms[i].is_firm));
    name_term(&site.scope, hd_format(cx, "b.%s", reducer->names[i]),
              hd_term_expr(hd_tuple_member(cx, type, reducer->b, i), terms[i].is_firm));
  }
  HD_EACH (line, declaration->body) {
    const char *name = (*line)->items.items[0]->text;
    if (hd_locals_find(site.scope.locals, name))
      hd_raise_at(cx, (*line)->where, "'%s' is defined already", name);
    name_term(&site.scope, name, hd_evaluate_term(&site.scope, (*line)->value));
  }
  hd_term *results = HD_ARRAY(cx, hd_term, count);
  for (int i = 0; i < count; i++) {
    const hd_operand *result = hd_locals_find(site.scope.locals, reducer->names[i]);
    if (!result)
      hd_raise_at(cx, declaration->identities.items[i]->where, "no line says how to combine '%s'",
                  reducer->names[i]);
    results[i] = result->terms[0];
  }
  return results;
}

// A term of numbers, indices or truths takes the type that the combiner gives its member: the 1 of a count
// that is scaled becomes a float. Returns whether any term changed.
static bool widen_terms(const hd_scope *scope, hd_term *terms, const hd_term *results, int count) {
  bool has_changed = false;
  for (int i = 0; i < count; i++) {
    hd_dtype own = terms[i].expr->type, made = hd_storage_type(scope, results[i]);
    bool is_loose = !terms[i].is_firm || own == HD_BOOL;
    if (!is_loose || own == made || made == HD_BOOL || (hd_is_float(own) && !hd_is_float(made))) continue;
    terms[i] = hd_term_expr(hd_cast(scope->cx, hd_widened(made), terms[i].expr), results[i].is_firm);
    has_changed = true;
  }
  return has_changed;
}

// A count whose term is 1 is an integer, so a weight such as `b.count / count` would be 0 without a word.
static void check_quotients(hd_context *cx, hd_location where, const hd_reducer *reducer) {
  hd_exprs quotients = {0}, members = {0};
  hd_collect(cx, reducer->combined, HD_DIV, &quotients);
  HD_EACH (quotient, quotients)
    if (!hd_is_float((*quotient)->type)) hd_collect(cx, (*quotient)->args[1], HD_MEMBER, &members);
  HD_EACH (member, members)
    if (!reducer->is_firm[(*member)->integer] && !hd_is_float((*member)->type))
      hd_raise_at(
          cx, where,
          "'%s' is an integer here, so dividing by it drops the fraction; write its term as a real, such "
          "as 1.0, or as cast(1, i64) if that is meant",
          reducer->names[(*member)->integer]);
}

// `terms` get the members' types.
static const hd_reducer *make_reducer(const hd_site *site, const hd_op *declaration, hd_location where,
                                      const hd_bindings *attributes, hd_term *terms) {
  hd_context *cx = site->scope.cx;
  int count = declaration->identities.count;
  hd_bindings bindings = {0};
  hd_site inner = hd_site_of(site->expansion);
  inner.formula = declaration;
  inner.scope.bindings = &bindings;
  HD_PUSH(cx, bindings, (hd_binding){"type", hd_constant_word(cx, hd_dtype_name(terms[0].expr->type))});
  hd_bind_attributes(&inner.scope, declaration, attributes, where, &bindings);
  hd_bind_defaults(&inner.scope, declaration, &bindings);

  hd_reducer *reducer = HD_NEW(cx, hd_reducer);
  *reducer = (hd_reducer){.names = HD_ARRAY(cx, const char *, count),
                          .a = new_operand(cx, reducer),
                          .is_firm = HD_ARRAY(cx, bool, count)};
  reducer->b = new_operand(cx, reducer);
  for (int i = 0; i < count; i++) reducer->names[i] = declaration->identities.items[i]->text;
  hd_term *results = run_combiner(inner, reducer, terms);
  for (int round = 0; round < 2 * count && widen_terms(&inner.scope, terms, results, count); round++)
    results = run_combiner(inner, reducer, terms);

  hd_expr *identities = HD_ARRAY(cx, hd_expr, count), *combined = HD_ARRAY(cx, hd_expr, count);
  for (int i = 0; i < count; i++) {
    const hd_syntax *member = declaration->identities.items[i];
    hd_dtype type = terms[i].expr->type;
    identities[i] =
        hd_term_adapt(&inner.scope, member->where, hd_evaluate_term(&inner.scope, member->items[0]), type);
    if (identities[i]->kind != HD_CONST)
      hd_raise_at(cx, member->where, "'%s' must start as a number", member->text);
    combined[i] = hd_term_adapt(&inner.scope, member->where, results[i], type);
    reducer->is_firm[i] = terms[i].is_firm || results[i].is_firm;
  }
  reducer->identity = hd_tuple(cx, identities, count);
  reducer->combined = hd_tuple(cx, combined, count);
  check_quotients(cx, where, reducer);
  return reducer;
}

// ---- A use ----

hd_expr hd_evaluate_declared_reduction(const hd_site *site, const hd_syntax *use) {
  hd_context *cx = site->scope.cx;
  const hd_op *declaration = hd_library_find_reduction(site->expansion->library, use);
  if (!declaration) hd_raise_at(cx, use->where, "no op file has 'reduction %s'", use->text);
  const hd_syntax *given = use->items[0];
  int count = declaration->identities.count, number = ++site->holder->reductions, first_attribute = 1;
  if (given->count != count)
    hd_raise_at(cx, given->where, "%s takes %d term%s, not %d", use->text, count, count == 1 ? "" : "s",
                given->count);
  while (first_attribute < use->count && use->items[first_attribute]->kind != HD_SYNTAX_KEYWORD)
    first_attribute++;
  hd_syntax call = {HD_SYNTAX_CALL, use->where, .count = use->count - first_attribute,
                    .items = use->items + first_attribute};
  hd_bindings attributes = hd_call_attributes(&site->scope, &call, declaration);

  hd_indices steps = hd_indices_declare(site, use->items + 1, first_attribute - 1, true);
  hd_site inner = hd_site_enter(site, &steps);
  hd_domain_check(site->expansion, use->where, &inner.around);
  hd_term *terms = HD_ARRAY(cx, hd_term, count);
  for (int i = 0; i < count; i++) {
    hd_term term = hd_evaluate_term(&inner.scope, given->items[i]);
    hd_dtype type = hd_widened(hd_storage_type(&site->scope, term));
    terms[i] = hd_term_expr(hd_term_cast(&site->scope, term, type), term.is_firm);
  }
  const hd_reducer *reducer = make_reducer(site, declaration, use->where, &attributes, terms);

  hd_expr *members = HD_ARRAY(cx, hd_expr, count);
  for (int i = 0; i < count; i++) members[i] = terms[i].expr;
  hd_expr body = hd_tuple(cx, members, count);
  if (hd_reads_holder(site, body))
    hd_raise_at(cx, use->where, "%s cannot read '%s' while that is being updated", use->text,
                site->holder->name);
  hd_func *func = hd_add_reduction(site, use->where, number, &steps.domain, members[0]->type, body);
  func->combiner = HD_TUPLE;
  func->tuple = reducer;
  return hd_call(cx, func, site->around.vars);
}
