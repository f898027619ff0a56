#include "compiler/graph/own_rules.h"

#include <string.h>

#include "compiler/graph/traits.h"
#include "compiler/schedule/recipe.h"

typedef struct {
  const hd_graph *graph;
  const hd_schedules *schedules;
  hd_dtype type;
  const char *layer;
  hd_map definitions; // those that have been read
  bool is_found;
} search;

// ---- What a rule says ----

// A chain has LINK_type too.
static bool names_type(const char *name) {
  const char *last_word = strrchr(name, '_');
  return strcmp(last_word ? last_word + 1 : name, "type") == 0 || strcmp(name, "precision") == 0;
}

static bool definition_counts(hd_context *cx, search *s, const hd_definition *used);

// On a GPU, a stage that is placed in a loop may be sized for shared memory, or feed tensor cores.
static bool syntax_counts(hd_context *cx, search *s, const hd_names *names, const hd_syntax *syntax) {
  if (!syntax) return false;
  if (syntax->kind == HD_SYNTAX_NAME && names_type(syntax->text)) return true;
  if (syntax->kind == HD_SYNTAX_CALL && s->schedules->target->api != HD_CPU &&
      !strcmp(syntax->text, "compute_at"))
    return true;
  if ((syntax->kind == HD_SYNTAX_NAME || syntax->kind == HD_SYNTAX_CALL) && !names->released &&
      definition_counts(cx, s, hd_find_function(names, syntax->text, NULL, &(int){0})))
    return true;
  for (int i = 0; i < syntax->count; i++)
    if (syntax_counts(cx, s, names, syntax->items[i])) return true;
  return false;
}

static bool commands_count(hd_context *cx, search *s, const hd_names *names, const hd_commands *commands) {
  HD_EACH (each, *commands) {
    const hd_command *command = *each;
    if (syntax_counts(cx, s, names, command->value) || commands_count(cx, s, names, &command->then) ||
        commands_count(cx, s, names, &command->otherwise) || definition_counts(cx, s, command->definition))
      return true;
    HD_EACH (item, command->items)
      if (syntax_counts(cx, s, names, *item)) return true;
  }
  return false;
}

static bool definition_counts(hd_context *cx, search *s, const hd_definition *used) {
  if (!used || hd_map_get(&s->definitions, used)) return false;
  hd_map_put(cx, &s->definitions, used, used);
  HD_EACH (parameter, used->parameters)
    if (syntax_counts(cx, s, used->names, *parameter)) return true;
  return syntax_counts(cx, s, used->names, used->value) ||
         commands_count(cx, s, used->names, &used->commands);
}

static void consider(hd_context *cx, search *s, const hd_rule *rule) {
  if (rule && !rule->is_built_in)
    s->is_found |= syntax_counts(cx, s, rule->names, rule->condition) ||
                   commands_count(cx, s, rule->names, &rule->commands);
}

// ---- Which rules apply ----

static const char *choose_algorithm(hd_context *cx, hd_instance *instance, void *state,
                                    hd_location *out_where) {
  search *s = state;
  const hd_rule *rule = hd_match_rule(cx, s->schedules, instance, instance->parent ? NULL : s->layer, 0);
  consider(cx, s, rule);
  const hd_recipe *recipe = hd_recipe_read(cx, s->schedules, instance, rule);
  *out_where = recipe->algorithm_where;
  instance->settings = recipe->settings;
  return recipe->algorithm;
}

static hd_instance *retyped(hd_context *cx, const search *s, const hd_node *node, const hd_chooser *chooser) {
  static const double any_number = 0; // rules ask only whether a tensor is constant
  hd_func **inputs = HD_ARRAY(cx, hd_func *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    const hd_value *value = node->inputs.items[i];
    inputs[i] = hd_func_create(cx, value->is_constant ? HD_FUNC_DATA : HD_FUNC_INPUT, value->func->name,
                               value->type == HD_F32 ? s->type : value->type, value->func->axes);
    inputs[i]->data = &any_number;
  }
  return hd_instantiate(cx, s->graph->library, node->op, inputs, node->inputs.count, &node->attributes,
                        chooser);
}

static hd_node *first_producer(const hd_node *node) {
  HD_EACH (input, node->inputs)
    if ((*input)->producer) return (*input)->producer;
  return NULL;
}

// The nearest node with a reduction that leads to `node`, or NULL.
static hd_node *earlier_link(const hd_node *node) {
  hd_node *earlier = first_producer(node);
  while (earlier && !hd_has_steps(earlier->definition)) earlier = first_producer(earlier);
  return earlier;
}

// Whether the nodes that end in `last` have the rule's ops, with `node` among them. If so, they are
// `out_links`.
static bool find_links(const hd_rule *rule, const hd_node *node, hd_node *last, hd_node **out_links) {
  bool has_node = false;
  for (int i = rule->chain.count - 1; i >= 0; i--, last = earlier_link(last)) {
    if (!last || strcmp(rule->chain.items[i].op, hd_op_name(last->op)) != 0) return false;
    has_node |= last == node;
    out_links[i] = last;
  }
  return has_node;
}

static void consider_chains(hd_context *cx, search *s, const hd_rule *rule, const hd_node *node) {
  hd_node **links = HD_ARRAY(cx, hd_node *, rule->chain.count);
  HD_EACH (last, s->graph->nodes) {
    if (!find_links(rule, node, *last, links)) continue;
    hd_instance *chain = HD_NEW(cx, hd_instance);
    for (int i = 0; i < rule->chain.count; i++) HD_PUSH(cx, chain->children, retyped(cx, s, links[i], NULL));
    HD_PUSH(cx, chain->bindings, (hd_binding){"is_pointwise", hd_constant_integer(cx, true)});
    consider(cx, s, hd_match_rule(cx, s->schedules, chain, NULL, rule->chain.count));
  }
}

bool hd_own_rule_counts_on_type(hd_context *cx, const hd_graph *graph, const hd_schedules *schedules,
                                hd_node *node, hd_dtype type) {
  if (schedules->rules.items[0]->is_built_in) return false; // the user's come first
  search s = {graph, schedules, type, .layer = node->name};
  retyped(cx, &s, node, &(hd_chooser){choose_algorithm, &s});
  HD_EACH (rule, schedules->rules)
    if (!(*rule)->is_built_in && (*rule)->chain.count > 1) consider_chains(cx, &s, *rule, node);
  return s.is_found;
}

// ---- Rules that a rewrite would leave with no node ----

static bool has_link(const hd_rule *rule, const hd_op *op) {
  HD_EACH (link, rule->chain)
    if (strcmp(link->op, hd_op_name(op)) == 0) return true;
  return false;
}

static bool has_link_within(const hd_rule *rule, const hd_instance *instance) {
  HD_EACH (child, instance->children)
    if (has_link_within(rule, *child)) return true;
  return has_link(rule, instance->op);
}

static bool is_claimed(const hd_schedules *schedules, const hd_node *node, const hd_op *successor) {
  HD_EACH (each, schedules->rules) {
    const hd_rule *rule = *each;
    if (rule->is_built_in || has_link(rule, successor)) continue;
    if (has_link_within(rule, node->definition) ||
        (rule->layer && node->name && strcmp(rule->layer, node->name) == 0))
      return true;
  }
  return false;
}

bool hd_rules_prefer(hd_context *cx, const hd_schedules *schedules, const hd_node *joined, hd_nodes apart) {
  HD_EACH (node, apart)
    if (is_claimed(schedules, *node, joined->op)) return false;
  return hd_match_rule(cx, schedules, joined->definition, NULL, 0) != NULL;
}
