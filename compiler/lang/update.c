// Ordered updates: `for steps [while condition] { f[at] = value ... }`.
#include "compiler/lang/expansion.h"

#include "compiler/ir/limits.h"

#include <string.h>

static bool mentions(const hd_syntax *syntax, const char *name) {
  if (!syntax) return false;
  if (syntax->kind == HD_SYNTAX_NAME) return strcmp(syntax->text, name) == 0;
  for (int i = 0; i < syntax->count; i++)
    if (mentions(syntax->items[i], name)) return true;
  return false;
}

// A loop's named values come first, and its assignments follow.
static hd_statements assignments_of(const hd_statement *loop) {
  hd_statements rest = loop->body;
  for (; rest.items[0]->kind != HD_STATEMENT_STAGE; rest.count--) rest.items++;
  return rest;
}

static void name_values(hd_site *site, const hd_statement *loop) {
  for (int at = 0; loop->body.items[at]->kind != HD_STATEMENT_STAGE; at++) {
    const hd_statement *line = loop->body.items[at];
    const char *name = line->items.items[0]->text;
    if (hd_locals_find(site->scope.locals, name) || hd_find_tensor(site->expansion, name))
      hd_raise_at(site->scope.cx, line->where, "'%s' is defined already", name);
    hd_operand value = hd_evaluate_numbers(&site->scope, line->value);
    site->scope.locals = hd_locals_add(site->scope.cx, site->scope.locals, name, value);
  }
}

// Whether the stage's own index is written in a subscript on the left.
static bool is_kept(const hd_statement *loop, const hd_indices *steps, const char *name) {
  HD_EACH (step, steps->names)
    if (strcmp(step->name, name) == 0) return false;
  hd_statements assignments = assignments_of(loop);
  HD_EACH (assignment, assignments)
    HD_EACH (item, (*assignment)->items)
      if (mentions(*item, name)) return true;
  return false;
}

// The site of the assignments, which see the steps and the stage's independent indices.
static hd_site enter_loop(const hd_site *outer, hd_tensor_name *stage, const hd_statement *loop,
                          const hd_indices *steps) {
  hd_site site = *outer;
  site.holder = stage;
  const hd_domain *axes = &stage->indices.domain;
  HD_EACH (name, stage->indices.names) {
    if (!is_kept(loop, steps, name->name)) continue;
    hd_site_name(&site, &stage->indices, name);
    hd_domain own = {name->count, axes->vars + name->first, axes->extents + name->first, 1,
                     &(hd_group){name->name, name->count}};
    site.around = hd_domain_join(site.scope.cx, &site.around, &own);
    site.scope.is_empty |= hd_domain_points(&own) == 0;
  }
  return hd_site_enter(&site, steps);
}

// A stage that starts as numbers or indices takes the type of what it is updated with.
static hd_term probe_type(const hd_site *site, const hd_statement *loop) {
  hd_tensor_name *stage = site->holder;
  hd_instance *instance = site->expansion->instance;
  hd_term met = stage->value;
  if (met.is_firm) return met;
  hd_site probe = *site;
  probe.is_probe = true;
  probe.scope.is_empty = true; // the first value is no real divisor or index
  int stages = instance->stages.count, reductions = stage->reductions;
  hd_term unknown = hd_term_expr(hd_below(site->scope.cx, hd_var(site->scope.cx, "either", 2), 1), false);
  name_values(&probe, loop);
  hd_statements assignments = assignments_of(loop);
  HD_EACH (assignment, assignments)
    met = hd_term_select(&site->scope, (*assignment)->where, unknown, met,
                         hd_evaluate_term(&probe.scope, (*assignment)->value));
  instance->stages.count = stages;
  stage->reductions = reductions;
  return met;
}

// Puts an ORDERED func in the stage's place. What has read the stage so far keeps the values that it had.
static void make_ordered(hd_expansion *expansion, hd_tensor_name *stage, hd_dtype type) {
  hd_context *cx = expansion->scope.cx;
  hd_instance *instance = expansion->instance;
  hd_func *earlier = stage->func;
  bool is_needed = stage->is_read || earlier->kind == HD_FUNC_ORDERED;
  int kept = 0;
  HD_EACH (named, instance->stages) {
    if (named->func == earlier) named->name = hd_format(cx, "%s.before", stage->name);
    if (named->func != earlier || is_needed) instance->stages.items[kept++] = *named;
  }
  instance->stages.count = kept;

  if (is_needed) {
    stage->func = hd_func_wrap(cx, stage->name, type, stage->indices.domain, earlier);
  } else {
    stage->func = hd_func_create(cx, HD_FUNC_PURE, stage->name, type, stage->indices.domain);
    stage->func->body = hd_substitute(cx, hd_term_cast(&expansion->scope, stage->value, type),
                                      earlier->axes.vars, stage->func->axes.vars, earlier->axes.count);
  }
  stage->func->kind = HD_FUNC_ORDERED;
  stage->func->is_present = NULL;
  stage->func->where = earlier->where;
  stage->is_read = false;
}

// ---- Loops that may end early ----

typedef struct hd_stepwise {
  int depth; // the axes around the loop's own expressions
  hd_func *stand_in;
  hd_exprs reads; // the calls in its condition and its reductions
} stepwise;

static hd_expr read_stand_in(hd_context *cx, hd_expr e, void *state) {
  hd_func *stand_in = state;
  return e->kind == HD_CALL && e->func == stand_in->within ? hd_call(cx, stand_in, e->args) : e;
}

hd_func *hd_add_stepwise_reduction(const hd_site *site, hd_location where, int number, const hd_domain *steps,
                                   hd_expr body) {
  hd_context *cx = site->scope.cx;
  stepwise *loop = site->stepwise;
  if (!loop || site->around.count != loop->depth) return NULL;
  hd_collect(cx, body, HD_CALL, &loop->reads);
  body = hd_rewrite(cx, &(hd_rewriter){.rule = read_stand_in, .state = loop->stand_in}, body);
  hd_func *func = hd_add_reduction(site, where, number, steps, body->type, body);
  func->within = loop->stand_in->within;
  return func;
}

// Lanes that must stay in a loop together skip their steps in place of ending, so that has to be the same.
static void add_condition(hd_site *site, const hd_syntax *syntax, stepwise *loop) {
  hd_context *cx = site->scope.cx;
  hd_func *func = site->holder->func;
  if (func->steps.count != 1) hd_raise_at(cx, syntax->where, "a 'for' with a 'while' has one index");
  hd_expr step = func->steps.vars[0];
  func->condition = hd_term_cast(&site->scope, hd_evaluate_term(&site->scope, syntax), HD_BOOL);
  hd_exprs tests = {0};
  hd_list_conjuncts(cx, func->condition, &tests);
  HD_EACH (test, tests)
    if (hd_depends(cx, *test, step) && !hd_is_limit_on(cx, *test, step))
      hd_raise_at(cx, syntax->where, "a 'while' can use its index only in a limit, as in '%s < count[]'",
                  step->name);

  loop->depth = site->around.count;
  loop->stand_in = hd_func_create(cx, HD_FUNC_PURE, func->name, func->type, hd_domain_renew(cx, &func->axes));
  loop->stand_in->body = hd_integer(cx, func->type, 0);
  loop->stand_in->within = func;
  hd_collect(cx, func->condition, HD_CALL, &loop->reads);
  site->stepwise = loop;
}

// ---- The loop ----

static bool uses(hd_context *cx, const hd_func *func, hd_expr var) {
  HD_EACH (assignment, func->assignments) {
    if (hd_depends(cx, assignment->value, var)) return true;
    for (int axis = 0; axis < func->axes.count; axis++)
      if (hd_depends(cx, assignment->at[axis], var)) return true;
  }
  return false;
}

static void check_stands_alone(hd_context *cx, const hd_func *func, int axis, const hd_assignment *assignment,
                               hd_exprs other_reads, hd_location where) {
  hd_expr var = func->axes.vars[axis];
  hd_exprs calls = {0};
  HD_EACH (read, other_reads) HD_PUSH(cx, calls, *read);
  hd_collect(cx, assignment->value, HD_CALL, &calls);
  for (int i = 0; i < func->axes.count; i++) hd_collect(cx, assignment->at[i], HD_CALL, &calls);
  bool is_alone = assignment->at[axis] == var;
  HD_EACH (call, calls) is_alone &= (*call)->func != func || (*call)->args[axis] == var;
  if (!is_alone)
    hd_raise_at(cx, where,
                "the index '%s' must stand alone in its own place wherever '%s' is read or written",
                var->name, func->name);
}

void hd_define_updates(hd_expansion *expansion, const hd_statement *loop) {
  hd_site outer = hd_site_of(expansion);
  hd_context *cx = outer.scope.cx;
  hd_statements assignments = assignments_of(loop);
  const hd_statement *first = assignments.items[0];
  hd_tensor_name *stage = hd_find_tensor(expansion, first->name);
  if (!stage || !stage->is_stage)
    hd_raise_at(cx, first->where, "'%s' must be defined first, as %s[indices] = value", first->name,
                first->name);
  hd_need_single_values(cx, first->where, stage->func);
  hd_indices steps = hd_indices_declare(&outer, loop->items.items, loop->items.count, true);
  stage->indices.domain = hd_domain_renew(cx, &stage->func->axes);
  hd_site site = enter_loop(&outer, stage, loop, &steps);
  hd_domain_check(expansion, loop->where, &site.around);

  hd_term met = probe_type(&site, loop);
  make_ordered(expansion, stage, hd_widened(hd_storage_type(&site.scope, met)));
  stage->is_firm = met.is_firm;
  hd_func *func = stage->func;
  func->steps = steps.domain;
  stepwise each_step = {0};
  if (loop->value) add_condition(&site, loop->value, &each_step);
  name_values(&site, loop);
  HD_EACH (slot, assignments) {
    const hd_statement *line = *slot;
    hd_expr *at = hd_evaluate_subscripts(&site, line->where, stage, line->items.items, line->items.count);
    hd_expr value =
        hd_term_adapt(&site.scope, line->where, hd_evaluate_term(&site.scope, line->value), func->type);
    HD_PUSH(cx, func->assignments, (hd_assignment){at, value});
  }
  for (int axis = 0; axis < func->axes.count; axis++) {
    if (!uses(cx, func, func->axes.vars[axis])) continue;
    for (int i = 0; i < assignments.count; i++)
      check_stands_alone(cx, func, axis, &func->assignments.items[i], each_step.reads,
                         assignments.items[i]->where);
  }
  stage->value = hd_term_expr(func->body, stage->is_firm);
  hd_add_stage(expansion, stage->name, func);
}
