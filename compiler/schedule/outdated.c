#include "compiler/schedule/outdated.h"

#include <string.h>

#include "compiler/lang/op_file.h"
#include "compiler/lang/schedule_names.h"

typedef struct {
  const hd_op *op;
  const hd_definition *gone; // lists the op's names that are gone, as its parameters; or NULL
  hd_map seen;               // definitions
} search;

static const char *gone_in_syntax(const search *s, const hd_syntax *syntax) {
  if (!syntax || !s->gone || !s->op->is_built_in) return NULL;
  HD_EACH (name, s->gone->parameters)
    if (syntax->text && syntax->kind != HD_SYNTAX_STRING && strcmp(syntax->text, (*name)->text) == 0)
      return syntax->text;
  const char *found = NULL;
  for (int i = 0; i < syntax->count && !found; i++) found = gone_in_syntax(s, syntax->items[i]);
  return found;
}

static const char *gone_in_commands(hd_context *cx, search *s, const hd_commands *commands, int version) {
  const char *found = NULL;
  for (int i = 0; i < commands->count && !found; i++) {
    const hd_command *command = commands->items[i];
    const hd_definition *used = command->definition;
    // Built-in definitions are for the algorithm of today, which a user's copy of the released op lacks.
    if (command->kind == HD_COMMAND_ALGORITHM && version > 1 && s->gone && !s->op->is_built_in)
      return command->name;
    if (used && used->version > 1 && strcmp(used->name, "gone") == 0) return command->name;
    if (version == 1) found = gone_in_syntax(s, command->value);
    // A directive's arguments are mostly loops, whose names are the schedule's own.
    for (int at = 0;
         version == 1 && command->kind != HD_COMMAND_DIRECTIVES && at < command->items.count && !found; at++)
      found = gone_in_syntax(s, command->items.items[at]);
    if (!found) found = gone_in_commands(cx, s, &command->then, version);
    if (!found) found = gone_in_commands(cx, s, &command->otherwise, version);
    if (found || !used || hd_map_get(&s->seen, used)) continue;
    hd_map_put(cx, &s->seen, used, used);
    found = gone_in_commands(cx, s, &used->commands, used->version);
  }
  return found;
}

static const char *gone_name(hd_context *cx, const hd_rule *rule, const hd_instance *instance) {
  const char *found = NULL;
  if (!instance->op) {
    for (int i = 0; i < instance->children.count && !found; i++)
      found = gone_name(cx, rule, instance->children.items[i]);
    return found;
  }
  search s = {instance->op, .gone = hd_find_define(rule->names->released,
                                                   hd_format(cx, "gone_from_%s", instance->op->name))};
  found = gone_in_syntax(&s, rule->condition);
  return found ? found : gone_in_commands(cx, &s, &rule->commands, rule->version);
}

bool hd_is_outdated(hd_context *cx, const hd_rule *rule, const hd_instance *instance,
                    hd_outdated_rules *found) {
  const char *name = rule->version == 1 ? gone_name(cx, rule, instance) : NULL;
  bool is_new = name != NULL;
  HD_EACH (known, *found) is_new &= known->rule != rule;
  if (is_new) HD_PUSH(cx, *found, (hd_outdated_rule){rule, name});
  return name != NULL;
}
