// Running a rule's commands. They run twice: before fusion for the algorithm and layouts, and after it for
// loops.
#include "compiler/schedule/recipe.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/lang/op_file.h"
#include "compiler/schedule/directives.h"

enum { MAX_USE_DEPTH = 32, MAX_COMMANDS = 100000, DENSE_RANGE = 64, STEPS_IN_AN_OCTAVE = 8 };

// `use DEFINITION(...) on CHILD`, seen before the child was expanded.
typedef struct hd_delegation {
  const hd_command *use;
  hd_rule_scope caller;
  bool is_taken;
} hd_delegation;

typedef struct {
  const hd_schedules *schedules;
  hd_recipe *reading; // the graph part is being read into this, or
  hd_kernel *kernel;  // the loop part is being applied to this
  int commands_run;
  hd_space_of_values params; // the names of those met so far
} runner;

// ---- Stages by name ----

static hd_instance *find_child(const hd_instance *instance, const char *name) {
  HD_EACH (child, instance->children)
    if (strcmp((*child)->name, name) == 0) return *child;
  return NULL;
}

static _Noreturn void no_such_stage(hd_context *cx, const hd_instance *instance, const hd_syntax *path) {
  hd_text names = {.cx = cx};
  HD_EACH (stage, instance->stages) hd_text_item(&names, stage->name);
  HD_EACH (child, instance->children) hd_text_item(&names, hd_format(cx, "%s.*", (*child)->name));
  hd_raise_at(cx, path->where, "%s has no stage '%s'; it has %s", instance->name, path->text,
              hd_text_string(&names));
}

static hd_stage *find_stage(hd_context *cx, const hd_kernel *kernel, const hd_instance *instance,
                            const char *name) {
  for (int i = instance->stages.count - 1; i >= 0; i--)
    if (strcmp(instance->stages.items[i].name, name) == 0)
      return hd_map_get(&kernel->stage_of, instance->stages.items[i].func);
  if (!instance->outputs.count) return NULL;
  hd_stage *out = hd_map_get(&kernel->stage_of, instance->outputs.items[0].func);
  return strcmp(name, "out") == 0   ? out
         : strcmp(name, "acc") == 0 ? hd_stage_reduction(cx, kernel, out)
                                    : NULL;
}

// A path means a stage, an instance, or both a stage and the instance that it was found in.
typedef struct {
  hd_stage *stage;
  const hd_instance *instance;
  const char *name; // of the stage, in that instance
} meaning;

static meaning resolve(hd_context *cx, const hd_kernel *kernel, const hd_rule_scope *scope,
                       const hd_syntax *path) {
  if (path->kind != HD_SYNTAX_NAME && path->kind != HD_SYNTAX_PATH)
    hd_raise_at(cx, path->where, "expected the name of a stage");
  meaning outer = {NULL, scope->instance, NULL};
  if (path->kind == HD_SYNTAX_PATH)
    outer = resolve(cx, kernel, scope, path->items[0]);
  else
    HD_EACH (argument, scope->stages)
      if (strcmp(argument->name, path->text) == 0)
        return resolve(cx, kernel, argument->scope, argument->path);

  const char *name = outer.stage ? hd_format(cx, "%s.%s", outer.name, path->text) : path->text;
  hd_stage *stage = find_stage(cx, kernel, outer.instance, name);
  if (!stage && outer.stage && strcmp(path->text, "acc") == 0)
    stage = hd_stage_reduction(cx, kernel, outer.stage);
  if (stage) return (meaning){stage, outer.instance, name};
  const hd_instance *child = outer.stage ? NULL : find_child(outer.instance, name);
  if (!child) no_such_stage(cx, outer.instance, path);
  return (meaning){NULL, child, NULL};
}

hd_stage *hd_resolve_stage(hd_context *cx, const hd_kernel *kernel, const hd_rule_scope *scope,
                           const hd_syntax *path) {
  meaning found = resolve(cx, kernel, scope, path);
  return found.stage ? found.stage : find_stage(cx, kernel, found.instance, "out");
}

// ---- Definitions ----

static hd_rule_scope scope_of(hd_context *cx, const hd_schedules *schedules, hd_instance *instance,
                              const hd_names *names) {
  hd_bindings facts = hd_instance_facts(cx, schedules, instance);
  return (hd_rule_scope){.instance = instance, .values = {names, facts, facts.count}};
}

// A stage's name starts in lower case, which tells it from a mistyped size or parameter.
static bool names_stage(const hd_rule_scope *scope, const hd_syntax *argument) {
  return argument->kind == HD_SYNTAX_PATH ||
         (argument->kind == HD_SYNTAX_NAME && argument->text[0] >= 'a' &&
          strcmp(argument->text, "true") != 0 && strcmp(argument->text, "false") != 0 &&
          !hd_rule_has_value(&scope->values, argument->text));
}

// The scope in which `use` runs its definition on `instance`.
static hd_rule_scope enter(hd_context *cx, const hd_schedules *schedules, const hd_command *use,
                           const hd_rule_scope *caller, hd_instance *instance) {
  const hd_definition *definition = use->definition;
  const hd_syntax **arguments = hd_match_arguments(cx, definition, use->items, use->where);
  if (caller->depth == MAX_USE_DEPTH) hd_raise_at(cx, use->where, "definitions use each other without end");
  hd_rule_scope scope = scope_of(cx, schedules, instance, definition->names);
  scope.depth = caller->depth + 1;
  for (int i = 0; i < definition->parameters.count; i++) {
    const hd_syntax *parameter = definition->parameters.items[i], *argument = arguments[i];
    if (argument && names_stage(caller, argument))
      HD_PUSH(cx, scope.stages,
              (hd_stage_argument){parameter->text, argument, HD_COPY(cx, hd_rule_scope, caller, 1)});
    else
      HD_PUSH(cx, scope.values.bindings,
              (hd_binding){parameter->text, argument
                                                ? hd_rule_value(cx, &caller->values, argument)
                                                : hd_rule_value(cx, &scope.values, parameter->items[0])});
  }
  return scope;
}

// ---- Params ----

static void add_value(hd_context *cx, hd_space_of_values *space, hd_constant value) {
  const char *text = hd_constant_print(cx, value);
  if (hd_space_find(*space, text) < 0) HD_PUSH(cx, *space, text);
}

// A long range thins out, since neighbours there hardly differ.
static void add_range(hd_context *cx, hd_space_of_values *space, int64_t first, int64_t last) {
  for (int64_t value = first, step = 1; value <= last;) {
    add_value(cx, space, hd_constant_integer(cx, value));
    uint64_t distance = (uint64_t)value - (uint64_t)first;
    if (distance >= DENSE_RANGE && distance / (uint64_t)step >= 2 * STEPS_IN_AN_OCTAVE) step *= 2;
    if (__builtin_add_overflow(value, step - (value % step + step) % step, &value)) break;
  }
}

static hd_constant param_value(hd_context *cx, runner *r, const hd_rule_scope *scope,
                               const hd_command *param) {
  hd_constant preset = hd_rule_value(cx, &scope->values, param->value);
  hd_choices *choices = hd_choices_for(r->schedules->choosing, scope->instance);
  if (!choices) return preset;
  hd_space_of_values space = {0};
  add_value(cx, &space, preset);
  if (param->is_range)
    add_range(cx, &space, hd_rule_integer(cx, &scope->values, param->items.items[0]),
              hd_rule_integer(cx, &scope->values, param->items.items[1]));
  else
    HD_EACH (item, param->items) add_value(cx, &space, hd_rule_value(cx, &scope->values, *item));

  // A definition that is used twice has its params twice.
  const char *first = hd_format(cx, "%s.%s", hd_instance_path(cx, scope->instance), param->name),
             *name = first;
  for (int use = 2; hd_space_find(r->params, name) >= 0; use++) name = hd_format(cx, "%s_%d", first, use);
  HD_PUSH(cx, r->params, name);
  const char *answer = hd_decide(cx, r->schedules->choosing, choices, name, space);
  return strcmp(answer, space.items[0]) == 0 ? preset : hd_setting_value(cx, answer, param->where);
}

// ---- Commands ----

static void run(hd_context *cx, runner *r, hd_rule_scope *scope, const hd_commands *commands);

static void apply_children(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel,
                           hd_instance *instance) {
  HD_EACH (child, instance->children)
    if (!((const hd_recipe *)(*child)->rule)->is_used_by_caller)
      hd_recipe_apply(cx, schedules, kernel, *child);
}

static void run_use(hd_context *cx, runner *r, hd_rule_scope *scope, const hd_command *use) {
  hd_instance *instance = scope->instance;
  if (use->value && use->value->kind != HD_SYNTAX_NAME)
    hd_raise_at(cx, use->value->where, "'on' takes an op that this one calls itself");
  if (use->value && r->reading) {
    HD_PUSH(cx, r->reading->delegations,
            HD_COPY(cx, hd_delegation, (&(hd_delegation){use, *scope, false}), 1));
    return;
  }
  if (use->value) {
    instance = find_child(instance, use->value->text);
    if (!instance) no_such_stage(cx, scope->instance, use->value);
    apply_children(cx, r->schedules, r->kernel, instance);
  }
  hd_rule_scope inner = enter(cx, r->schedules, use, scope, instance);
  run(cx, r, &inner, &use->definition->commands);
}

static hd_suspect suspect_at(const hd_schedules *schedules, hd_location where) {
  return (hd_suspect){where, schedules->user_files, schedules->user_file_count};
}

static bool has_setting(const hd_op *op, const char *algorithm, const char *name) {
  HD_EACH (statement, op->body)
    if ((*statement)->kind == HD_STATEMENT_ALGORITHM && strcmp((*statement)->name, algorithm) == 0)
      HD_EACH (setting, (*statement)->items)
        if (strcmp((*setting)->text, name) == 0) return true;
  return false;
}

// A user's op that replaces a built-in one is given only those of the built-in rules' settings that it has.
static void read_algorithm(hd_context *cx, runner *r, const hd_rule_scope *scope, const hd_command *command) {
  hd_recipe *recipe = r->reading;
  const hd_op *op = scope->instance->op;
  hd_suspect user = suspect_at(r->schedules, command->where);
  bool is_lenient = op && !op->is_built_in && !hd_suspect_has_file(&user, command->where.source);
  recipe->settings = (hd_bindings){0};
  // Version 1 gave no settings to some algorithms, which worked them out for themselves.
  const hd_definition *supply =
      op ? hd_find_define(scope->values.names->released,
                          hd_format(cx, "%s_%s_settings", hd_op_name(op), command->name))
         : NULL;
  if (supply) {
    hd_rule_scope own = scope_of(cx, r->schedules, scope->instance, supply->names);
    run(cx, r, &own, &supply->commands);
  }
  recipe->algorithm = command->name;
  recipe->algorithm_where = command->where;
  HD_EACH (setting, command->items)
    if (!is_lenient || has_setting(op, command->name, (*setting)->text))
      HD_PUSH(cx, recipe->settings,
              (hd_binding){(*setting)->text, hd_rule_value(cx, &scope->values, (*setting)->items[0])});
}

static void read_layout(hd_context *cx, hd_recipe *recipe, const hd_rule_scope *scope,
                        const hd_command *command) {
  const hd_syntax *order = command->value;
  bool is_word = order->kind == HD_SYNTAX_NAME && !hd_rule_has_value(&scope->values, order->text);
  hd_constant value = is_word ? hd_constant_word(cx, order->text) : hd_rule_value(cx, &scope->values, order);
  HD_EACH (tensor, command->items)
    HD_PUSH(cx, recipe->layouts,
            (hd_layout_request){(*tensor)->text, value, hd_place_to_blame(cx, (*tensor)->where)});
}

// An error is put down to the user's command that is running; or else, to the first of their rules or
// commands that had a part in the kernel.
static void run(hd_context *cx, runner *r, hd_rule_scope *scope, const hd_commands *commands) {
  HD_EACH (each, *commands) {
    const hd_command *command = *each;
    hd_suspect own = suspect_at(r->schedules, command->where), outer = hd_suspect_get(cx);
    if (hd_suspect_has_file(&own, command->where.source)) hd_suspect_set(cx, own);
    if (++r->commands_run > MAX_COMMANDS)
      hd_raise_at(cx, command->where, "this rule runs more than %d commands", MAX_COMMANDS);
    switch (command->kind) {
    case HD_COMMAND_PARAM:
      HD_PUSH(cx, scope->values.bindings, (hd_binding){command->name, param_value(cx, r, scope, command)});
      break;
    case HD_COMMAND_LET:
      HD_PUSH(cx, scope->values.bindings,
              (hd_binding){command->name, hd_rule_value(cx, &scope->values, command->value)});
      break;
    case HD_COMMAND_REQUIRE:
      if (!hd_rule_integer(cx, &scope->values, command->value))
        hd_raise_at(cx, command->where, "this requirement does not hold");
      break;
    case HD_COMMAND_ALGORITHM:
      if (r->reading) read_algorithm(cx, r, scope, command);
      break;
    case HD_COMMAND_LAYOUT:
      if (r->reading) read_layout(cx, r->reading, scope, command);
      break;
    case HD_COMMAND_PRECISION:
    case HD_COMMAND_ENGINE: break; // hd_ruled_exemption and hd_ruled_engine read these
    case HD_COMMAND_IF:
      run(cx, r, scope,
          hd_rule_integer(cx, &scope->values, command->value) ? &command->then : &command->otherwise);
      break;
    case HD_COMMAND_USE: run_use(cx, r, scope, command); break;
    case HD_COMMAND_DIRECTIVES:
      if (r->reading) break;
      hd_stage *stage = hd_resolve_stage(cx, r->kernel, scope, command->value);
      HD_EACH (call, command->items) hd_directive_apply(cx, r->kernel, scope, stage, *call);
      break;
    }
    if (outer.where.source) hd_suspect_set(cx, outer);
  }
}

// A scope that can grow without changing `scope`.
static hd_rule_scope branch(hd_context *cx, hd_rule_scope scope) {
  hd_bindings *bindings = &scope.values.bindings;
  bindings->items = HD_COPY(cx, hd_binding, bindings->items, bindings->count);
  bindings->capacity = bindings->count;
  return scope;
}

static hd_delegation *find_delegation(const hd_instance *instance) {
  const hd_recipe *caller = instance->parent ? instance->parent->rule : NULL;
  if (!caller) return NULL;
  HD_EACH (each, caller->delegations)
    if (!(*each)->is_taken && strcmp((*each)->use->value->text, instance->name) == 0) return *each;
  return NULL;
}

bool hd_is_delegated(const hd_instance *instance) {
  return find_delegation(instance);
}

hd_recipe *hd_recipe_read(hd_context *cx, const hd_schedules *schedules, hd_instance *instance,
                          const hd_rule *rule) {
  hd_recipe *recipe = HD_NEW(cx, hd_recipe);
  hd_delegation *delegation = find_delegation(instance);
  if (delegation) delegation->is_taken = true;
  instance->rule = recipe;
  if (rule && !rule->is_built_in && !hd_suspect_get(cx).where.source)
    hd_suspect_set(cx, suspect_at(schedules, rule->where));
  if (delegation)
    *recipe = (hd_recipe){&delegation->use->definition->commands, delegation->use->where,
                          enter(cx, schedules, delegation->use, &delegation->caller, instance),
                          .is_used_by_caller = true};
  else if (rule)
    *recipe = (hd_recipe){&rule->commands, rule->where, .rule = rule,
                          .scope = scope_of(cx, schedules, instance, rule->names)};
  else
    return recipe;
  hd_rule_scope scope = branch(cx, recipe->scope);
  run(cx, &(runner){.schedules = schedules, .reading = recipe}, &scope, recipe->commands);
  return recipe;
}

void hd_rule_apply(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel, hd_instance *instance,
                   const hd_rule *rule) {
  hd_rule_scope scope = scope_of(cx, schedules, instance, rule->names);
  hd_put_on_trial(cx, schedules->misfits, kernel, rule, instance);
  run(cx, &(runner){.schedules = schedules, .kernel = kernel}, &scope, &rule->commands);
}

// Callees go first, so that the caller can place its stages in their loops.
void hd_recipe_apply(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel,
                     hd_instance *instance) {
  const hd_recipe *recipe = instance->rule;
  apply_children(cx, schedules, kernel, instance);
  if (recipe->rule) HD_PUSH(cx, kernel->rules, (hd_applied_rule){recipe->rule, NULL});
  if (recipe->rule) hd_put_on_trial(cx, schedules->misfits, kernel, recipe->rule, instance);
  if (!recipe->commands) return;
  hd_rule_scope scope = branch(cx, recipe->scope);
  run(cx, &(runner){.schedules = schedules, .kernel = kernel}, &scope, recipe->commands);
}
