// Loading schedule files, and finding the rule that fits.
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/lang/op_file.h"
#include "compiler/schedule/directives.h"
#include "runtime/capabilities.h"

static const char *const device_names[] = {[HD_CPU] = "cpu", [HD_CUDA] = "cuda", [HD_OPENCL] = "opencl"};

static bool is_setting(const hd_command *command) {
  return command->kind == HD_COMMAND_PRECISION || command->kind == HD_COMMAND_ENGINE;
}

// `is_whole_rule` says that the commands are those of a rule for one op or layer, and in no `if`.
static void check_commands(hd_context *cx, const hd_commands *commands, bool is_whole_rule) {
  HD_EACH (each, *commands) {
    const hd_command *command = *each;
    if (is_setting(command) && !is_whole_rule)
      hd_raise_at(cx, command->where, "'%s' stands in a rule for one op or layer, and in no 'if'",
                  command->kind == HD_COMMAND_ENGINE ? "engine" : "precision");
    if (command->kind == HD_COMMAND_DIRECTIVES)
      HD_EACH (call, command->items) hd_directive_check(cx, *call);
    check_commands(cx, &command->then, false);
    check_commands(cx, &command->otherwise, false);
  }
}

static bool is_for_device(hd_context *cx, const hd_rule *rule, hd_api api) {
  bool fits = false;
  HD_EACH (device, rule->devices) {
    int known = 0;
    while (known < HD_COUNT(device_names) && strcmp((*device)->text, device_names[known]) != 0) known++;
    if (known == HD_COUNT(device_names))
      hd_raise_at(cx, (*device)->where, "unknown device '%s'; there are cpu, cuda and opencl",
                  (*device)->text);
    fits |= known == (int)api;
  }
  return fits;
}

static int precedence(const hd_rule *rule) {
  return rule->layer ? INT32_MAX : rule->chain.count;
}

// Adds the file's rules among those from `first` on: by precedence, then in the order written.
static void add_rules(hd_context *cx, hd_schedules *schedules, const hd_library *library,
                      const hd_schedule_file *file, int first) {
  HD_EACH (definition, file->definitions) check_commands(cx, &(*definition)->commands, false);
  HD_EACH (each, file->rules) {
    hd_rule *rule = *each;
    HD_EACH (link, rule->chain)
      if (!hd_library_find(library, link->op)) hd_raise_at(cx, link->where, "there is no op '%s'", link->op);
    check_commands(cx, &rule->commands, rule->layer || rule->chain.count == 1);
    if (!is_for_device(cx, rule, schedules->target->api)) continue;
    HD_PUSH(cx, schedules->rules, rule);
    hd_rule **rules = schedules->rules.items;
    int at = schedules->rules.count - 1;
    for (; at > first && precedence(rules[at - 1]) < precedence(rule); at--) rules[at] = rules[at - 1];
    rules[at] = rule;
  }
}

hd_schedules *hd_schedules_create(hd_context *cx, const hd_library *library, const hd_target *target,
                                  const hd_source *user_files, int count) {
  hd_schedules *schedules = HD_NEW(cx, hd_schedules);
  *schedules = (hd_schedules){.target = target,
                              .user_files = user_files,
                              .user_file_count = count,
                              .misfits = HD_NEW(cx, hd_misfits),
                              .outdated = HD_NEW(cx, hd_outdated_rules)};
  // The first rule that fits wins, and those for OpenCL on CPUs are exceptions to those for GPUs.
  static const char *const folders[][4] = {
      [HD_CPU] = {"cpu/", ""}, [HD_CUDA] = {"gpu/", ""}, [HD_OPENCL] = {"opencl/", "gpu/", ""}};
  hd_schedule_files files = schedules->files =
      hd_schedule_files_load(cx, user_files, count, folders[target->api]);
  for (int i = 0, first = 0; i < files.count; i++) {
    if (i == count) first = schedules->rules.count;
    add_rules(cx, schedules, library, files.items[i], first);
    HD_EACH (rule, files.items[i]->rules) (*rule)->is_built_in = i >= count;
    HD_EACH (record, files.items[i]->records) HD_PUSH(cx, schedules->records, *record);
  }
  return schedules;
}

// ---- Facts ----

hd_bindings hd_device_facts(hd_context *cx, const hd_target *target, hd_dtype type) {
  int64_t bytes = hd_is_half(type) || hd_dtype_size(type) < 4 ? 4 : (int64_t)hd_dtype_size(type);
  const struct {
    const char *name;
    int64_t value;
  } facts[] = {
      {"bytes", bytes},
      {"lanes", (target->vector_bytes ? target->vector_bytes : 16) / bytes},
      {"element_bytes", (int64_t)hd_dtype_size(type)},
      {"vector_bytes", target->vector_bytes},
      {"registers", target->vector_registers},
      {"cores", target->units},
      {"is_gpu", target->is_gpu},
      {"is_opencl", target->api == HD_OPENCL},
      {"is_cuda", target->api == HD_CUDA},
      {"has_f64", target->has_f64},
      {"sm", target->sm},
      {"is_hopper", hd_target_can(target, HD_HAS_WGMMA)},
      {"max_threads", target->max_threads},
      {"shared_bytes", target->shared_bytes},
      {"l1_bytes", target->l1_bytes},
      {"l2_bytes", target->l2_bytes},
  };
  hd_bindings values = {0};
  for (int i = 0; i < HD_COUNT(facts); i++)
    HD_PUSH(cx, values, (hd_binding){facts[i].name, hd_constant_integer(cx, facts[i].value)});
  for (hd_capability each = 0; each < HD_CAPABILITY_COUNT; each++)
    HD_PUSH(cx, values,
            (hd_binding){hd_capability_name(each), hd_constant_integer(cx, hd_target_can(target, each))});
  return values;
}

static bool reads_no_input(hd_context *cx, hd_func *func, hd_map *seen) {
  hd_funcs order = {0};
  hd_func_order(cx, func, seen, &order);
  HD_EACH (each, order)
    if (hd_func_needs_run(*each)) return false;
  return true;
}

// Whether the func's last axis walks along the memory of the tensor that it first reads. With `as_it_is`, the
// func must also hold that tensor's values, or zeros.
static bool is_dense(hd_context *cx, hd_func *func, bool as_it_is) {
  if (!func->axes.count) return false;
  hd_expr last = func->axes.vars[func->axes.count - 1], read = hd_call(cx, func, func->axes.vars), rest;
  while (read->kind == HD_CALL && read->func->kind == HD_FUNC_PURE) {
    hd_exprs calls = {0};
    hd_collect(cx, read->func->body, HD_CALL, &calls);
    hd_expr body = read->func->body;
    while (body->kind == HD_SELECT && hd_is_zero(body->args[2])) body = body->args[1];
    if (!calls.count || (as_it_is && body != calls.items[0])) return false;
    read = hd_substitute(cx, calls.items[0], read->func->axes.vars, read->args, read->count);
  }
  if (read->kind != HD_CALL || read->func->kind != HD_FUNC_INPUT) return false;
  const hd_func *tensor = read->func;
  hd_expr address = tensor->strides ? hd_sum(cx, read->args, tensor->strides, read->count, 0)
                                    : hd_ravel(cx, read->args, tensor->axes.extents, read->count);
  int64_t stride;
  return hd_split_stride(cx, address, last, &stride, &rest) && stride == 1;
}

static void add_own_facts(hd_context *cx, const hd_instance *instance, const char *prefix,
                          hd_bindings *values) {
  HD_EACH (binding, instance->bindings)
    HD_PUSH(cx, *values, (hd_binding){hd_format(cx, "%s%s", prefix, binding->name), binding->value});
  HD_EACH (input, instance->inputs) {
    hd_constant is_constant = hd_constant_integer(cx, reads_no_input(cx, input->func, &(hd_map){0}));
    HD_PUSH(cx, *values, (hd_binding){hd_format(cx, "%s%s_is_constant", prefix, input->name), is_constant});
    for (int as_it_is = 0; as_it_is < 2; as_it_is++) {
      hd_constant holds =
          hd_constant_integer(cx, !is_constant.integers[0] && is_dense(cx, input->func, as_it_is));
      HD_PUSH(cx, *values,
              (hd_binding){hd_format(cx, "%s%s_is_%s", prefix, input->name, as_it_is ? "plain" : "dense"),
                           holds});
    }
  }
}

hd_bindings hd_instance_facts(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance) {
  bool is_chain = !instance->op && instance->children.count;
  const hd_instance *first = is_chain ? instance->children.items[0] : instance;
  hd_bindings values = hd_device_facts(cx, schedules->target,
                                       first->inputs.count ? first->inputs.items[0].func->type : HD_F32);
  hd_precision precision = instance->keeps_f32 ? HD_PRECISION_F32 : schedules->precision;
  HD_EACH (child, instance->children)
    if ((*child)->keeps_f32) precision = HD_PRECISION_F32;
  HD_PUSH(cx, values, (hd_binding){"precision", hd_constant_word(cx, hd_precision_name(precision))});
  HD_PUSH(cx, values, (hd_binding){"tf32", hd_constant_word(cx, "tf32")}); // the other precisions are types
  add_own_facts(cx, instance, "", &values);
  if (is_chain)
    HD_EACH (link, instance->children) add_own_facts(cx, *link, hd_format(cx, "%s_", (*link)->name), &values);
  return values;
}

// ---- Matching ----

static bool holds(hd_context *cx, const hd_rule *rule, const hd_bindings *values) {
  return !rule->condition ||
         hd_rule_integer(cx, &(hd_rule_values){rule->names, *values, values->count}, rule->condition);
}

typedef struct {
  const hd_rule *rule;
  const hd_bindings *values;
  bool holds;
} trial;

static void try_condition(hd_context *cx, void *state) {
  trial *t = state;
  t->holds = holds(cx, t->rule, t->values);
}

static bool has_algorithm(const hd_op *op, const char *name) {
  HD_EACH (statement, op->body)
    if ((*statement)->kind == HD_STATEMENT_ALGORITHM && strcmp((*statement)->name, name) == 0) return true;
  return false;
}

// A user's op need not have the sizes or the algorithms of the built-in one of its name, and a rule of ours
// that asks for them is then not for it.
static bool fits(hd_context *cx, const hd_rule *rule, const hd_instance *instance,
                 const hd_bindings *values) {
  bool has_own_op = instance->op && !instance->op->is_built_in;
  HD_EACH (link, instance->children) has_own_op |= !instance->op && !(*link)->op->is_built_in;
  if (!rule->is_built_in || !has_own_op) return holds(cx, rule, values);
  HD_EACH (command, rule->commands)
    if ((*command)->kind == HD_COMMAND_ALGORITHM && instance->op &&
        !has_algorithm(instance->op, (*command)->name))
      return false;
  trial t = {rule, values, false};
  hd_status status = hd_protect(cx, try_condition, &t);
  if (hd_status_code(status) != HD_INVALID) hd_check(cx, status);
  hd_status_free(status);
  return t.holds;
}

// Rules work sizes out by dividing by extents. Work on an empty tensor is left to the generic rule.
static bool reads_empty_tensor(const hd_instance *instance) {
  HD_EACH (input, instance->inputs)
    if (hd_domain_points(&input->func->axes) == 0) return true;
  return false;
}

static bool is_for_one(const hd_rule *rule, const hd_instance *instance, const char *layer) {
  if (rule->layer) return layer && strcmp(rule->layer, layer) == 0;
  return rule->chain.count == 1 && strcmp(rule->chain.items[0].op, hd_op_name(instance->op)) == 0;
}

static bool has_settings_alone(const hd_rule *rule) {
  HD_EACH (command, rule->commands)
    if (!is_setting(*command)) return false;
  return rule->commands.count;
}

// The first such command of the rules that fit, or NULL. `out_is_built_in` is false unless a built-in rule
// has it.
static const hd_command *find_setting(hd_context *cx, const hd_schedules *schedules,
                                      const hd_instance *instance, const char *layer, hd_command_kind kind,
                                      bool *out_is_built_in) {
  HD_EACH (rule, schedules->rules) {
    *out_is_built_in = (*rule)->is_built_in;
    HD_EACH (command, (*rule)->commands) {
      if ((*command)->kind != kind || !is_for_one(*rule, instance, layer)) continue;
      hd_bindings values = hd_instance_facts(cx, schedules, instance);
      if (fits(cx, *rule, instance, &values)) return *command;
    }
  }
  *out_is_built_in = false;
  return NULL;
}

hd_exemption hd_ruled_exemption(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance,
                                const char *layer, bool *out_is_built_in) {
  const hd_command *command =
      find_setting(cx, schedules, instance, layer, HD_COMMAND_PRECISION, out_is_built_in);
  if (!command || strcmp(command->name, "asked") == 0) return HD_NOT_EXEMPT;
  return strcmp(command->name, "f32") == 0 ? HD_EXEMPT_ONWARD : HD_EXEMPT_ALONE;
}

hd_engine hd_ruled_engine(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance,
                          const char *layer) {
  const hd_command *command = find_setting(cx, schedules, instance, layer, HD_COMMAND_ENGINE, &(bool){false});
  return !command                              ? HD_ENGINE_DEFAULT
         : strcmp(command->name, "cudnn") == 0 ? HD_ENGINE_CUDNN
                                               : HD_ENGINE_HEDDLE;
}

static bool names_fit(const hd_rule *rule, hd_instance *instance, const char *layer, int links) {
  // A rule that only sets the precision or the engine leaves the loops to the next one.
  if (has_settings_alone(rule)) return false;
  if (!links) return !reads_empty_tensor(instance) && is_for_one(rule, instance, layer);
  if (rule->chain.count != links) return false;
  for (int i = 0; i < links; i++) {
    hd_instance *link = instance->children.items[i];
    if (strcmp(rule->chain.items[i].op, hd_op_name(link->op)) != 0 || reads_empty_tensor(link)) return false;
    link->name = rule->chain.items[i].name;
  }
  return true;
}

typedef HD_VECTOR(const hd_rule *) rule_list;

// A record calls a rule with no name by its algorithm or its first definition, which outlast edits to its
// condition. A user's rule is never mistaken for a built-in one, so a record made without it cannot override
// it.
static const char *name_rule(hd_context *cx, const hd_rule *rule, bool has_own_rival) {
  const char *subject = NULL;
  HD_EACH (command, rule->commands)
    if ((*command)->kind == HD_COMMAND_ALGORITHM || (!subject && (*command)->kind == HD_COMMAND_USE))
      subject = (*command)->name;
  const char *owner = !rule->is_built_in ? HD_OWN_RULE : has_own_rival ? HD_BUILT_IN_RULE : "";
  return hd_format(cx, "%s%s", owner, rule->name ? rule->name : subject ? subject : "plain");
}

static hd_space_of_values name_rules(hd_context *cx, rule_list rules) {
  hd_space_of_values names = {0};
  HD_EACH (rule, rules) {
    const char *name = name_rule(cx, *rule, !rules.items[0]->is_built_in),
               *quoted = hd_string_print(cx, name);
    for (int twin = 2; hd_space_find(names, quoted) >= 0; twin++)
      quoted = hd_string_print(cx, hd_format(cx, "%s (%d)", name, twin));
    HD_PUSH(cx, names, quoted);
  }
  return names;
}

// One of the rules that fit. A chain may also take none.
static const hd_rule *choose_rule(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance,
                                  rule_list rules, bool is_chain) {
  hd_choices *choices = hd_choices_for(schedules->choosing, instance);
  if (!rules.count || !choices) return rules.count ? rules.items[0] : NULL;
  hd_space_of_values names = name_rules(cx, rules);
  if (is_chain) HD_PUSH(cx, names, HD_NO_CHAIN);
  const char *name = hd_format(cx, "%s.rule", hd_instance_path(cx, instance));
  const char *answer = hd_decide(cx, schedules->choosing, choices, name, names);
  int chosen = hd_space_find(names, answer);
  if (chosen >= 0) return chosen < rules.count ? rules.items[chosen] : NULL;
  hd_text known = {.cx = cx};
  HD_EACH (each, names) hd_text_item(&known, *each);
  hd_raise(cx, HD_INVALID, "%s is %s, and the rules that fit are %s", name, answer, hd_text_string(&known));
}

const hd_rule *hd_match_rule(hd_context *cx, const hd_schedules *schedules, hd_instance *instance,
                             const char *layer, int links) {
  if (hd_is_delegated(instance)) return NULL;
  hd_choosing *choosing = schedules->choosing;
  bool wants_all = hd_choices_for(choosing, instance);
  rule_list rules = {0};
  hd_bindings values = {0};
  HD_EACH (rule, schedules->rules) {
    if (!names_fit(*rule, instance, layer, links) || hd_is_misfit(cx, schedules->misfits, *rule, instance) ||
        hd_is_outdated(cx, *rule, instance, schedules->outdated))
      continue;
    if (links || !values.count) values = hd_instance_facts(cx, schedules, instance); // a rule names its links
    if (fits(cx, *rule, instance, &values)) HD_PUSH(cx, rules, *rule);
    if (rules.count && !wants_all) break;
  }
  if (links && choosing && choosing->is_surveying) {
    if (rules.count) HD_PUSH(cx, choosing->chains, instance);
    return NULL;
  }
  return choose_rule(cx, schedules, instance, rules, links);
}

const hd_rule *hd_match_generic_rule(hd_context *cx, const hd_schedules *schedules,
                                     const hd_instance *instance) {
  bool wants_all = hd_choices_for(schedules->choosing, instance);
  hd_bindings values = hd_instance_facts(cx, schedules, instance);
  rule_list rules = {0};
  HD_EACH (rule, schedules->rules)
    if ((wants_all || !rules.count) && !precedence(*rule) && holds(cx, *rule, &values) &&
        !hd_is_misfit(cx, schedules->misfits, *rule, instance))
      HD_PUSH(cx, rules, *rule);
  if (!rules.count) hd_raise(cx, HD_INTERNAL, "internal error: no generic rule fits");
  return choose_rule(cx, schedules, instance, rules, false);
}
