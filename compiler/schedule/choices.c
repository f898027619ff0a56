#include "compiler/schedule/choices.h"

#include <string.h>

static bool is_chain(const hd_instance *instance) {
  return !instance->op && instance->children.count;
}

hd_choices *hd_choices_for(const hd_choosing *choosing, const hd_instance *instance) {
  if (!choosing || choosing->kernel) return choosing ? choosing->kernel : NULL;
  if (!is_chain(instance)) return hd_map_get(&choosing->by_definition, instance);
  const hd_choices *first = hd_map_get(&choosing->by_definition, instance->children.items[0]);
  return first && instance->children.count <= HD_MAX_LINKS ? first->chains[instance->children.count] : NULL;
}

const char *hd_instance_path(hd_context *cx, const hd_instance *instance) {
  if (instance->parent) return hd_format(cx, "%s.%s", hd_instance_path(cx, instance->parent), instance->name);
  if (instance->op) return hd_op_name(instance->op);
  return is_chain(instance) ? "chain" : hd_format(cx, HD_GENERIC_PATH "%s", instance->name);
}

int hd_space_find(hd_space_of_values space, const char *value) {
  for (int i = 0; i < space.count; i++)
    if (strcmp(space.items[i], value) == 0) return i;
  return -1;
}

static const hd_decision *find_decision(const hd_choices *choices, const char *name) {
  HD_EACH (decision, choices->decisions)
    if (strcmp(decision->setting.name, name) == 0) return decision;
  return NULL;
}

const char *hd_decide(hd_context *cx, hd_choosing *choosing, hd_choices *choices, const char *name,
                      hd_space_of_values space) {
  const char *value = choices->record ? hd_settings_find(choices->record->settings, name) : NULL;
  if (value) choosing->latest = choices;
  if (!value || (choices->is_proposal && hd_space_find(space, value) < 0)) value = space.items[0];
  if (!find_decision(choices, name)) HD_PUSH(cx, choices->decisions, (hd_decision){{name, value}, space});
  return value;
}

void hd_choices_check_used(hd_context *cx, const hd_choices *choices) {
  if (!choices->record || choices->is_proposal) return;
  HD_EACH (setting, choices->record->settings)
    if (!find_decision(choices, setting->name))
      hd_raise(cx, HD_INVALID, "no rule that applies has %s", setting->name);
}
