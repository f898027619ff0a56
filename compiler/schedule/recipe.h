// Choosing a rule for each use of an op, and carrying it out.
#ifndef HEDDLE_SCHEDULE_RECIPE_H
#define HEDDLE_SCHEDULE_RECIPE_H

#include "compiler/lang/op.h"
#include "compiler/lang/schedule_names.h"
#include "compiler/schedule/choices.h"
#include "compiler/schedule/misfits.h"
#include "compiler/schedule/outdated.h"

// The rules for one device, in order of precedence.
typedef struct hd_schedules {
  const hd_target *target;
  hd_precision precision;
  hd_schedule_files files; // the user's, and then the built-in ones
  HD_VECTOR(hd_rule *) rules;
  hd_records records; // for any device, in order of precedence
  const hd_source *user_files;
  int user_file_count;
  hd_misfits *misfits;
  hd_outdated_rules *outdated; // those met so far
  hd_choosing *choosing;       // NULL when every choice has its default
  struct hd_engines *engines;  // as in hd_compile_settings
} hd_schedules;

// The user's files, then the built-in ones. Names that can be checked without a network are checked here.
hd_schedules *hd_schedules_create(hd_context *cx, const hd_library *library, const hd_target *target,
                                  const hd_source *user_files, int count);

// The facts about the device that rules can use, for elements of `type`.
hd_bindings hd_device_facts(hd_context *cx, const hd_target *target, hd_dtype type);

// A stage passed to a definition. It is looked up when it is used, in the scope that passed it.
typedef struct {
  const char *name;
  const hd_syntax *path;
  const struct hd_rule_scope *scope;
} hd_stage_argument;

// What names mean while commands run.
typedef struct hd_rule_scope {
  hd_instance *instance;
  hd_rule_values values;
  HD_VECTOR(hd_stage_argument) stages;
  int depth; // of definitions that use definitions
} hd_rule_scope;

typedef struct {
  const char *tensor; // a parameter or result of the op
  hd_constant order;  // a word or a list of axes
  hd_location where;
} hd_layout_request;

// What a rule says about one instance before fusion. It is kept in the instance's `rule`.
typedef struct hd_recipe {
  const hd_commands *commands; // NULL when no rule applies
  hd_location where;
  hd_rule_scope scope;
  const hd_rule *rule;    // NULL also for a definition
  bool is_used_by_caller; // it runs where its caller's rule says `use ... on`, and not before that rule
  const char *algorithm;
  hd_location algorithm_where;
  hd_bindings settings; // of the algorithm
  HD_VECTOR(hd_layout_request) layouts;
  HD_VECTOR(struct hd_delegation *) delegations;
} hd_recipe;

// The first rule that fits `instance`, or another that fits if its choices say so, or NULL. `layer` is NULL
// unless rules for that layer name may apply. `links` is 0 to find a rule for one op or a layer. Otherwise
// the instance stands for a chain of that many children, which a rule that fits then names.
const hd_rule *hd_match_rule(hd_context *cx, const hd_schedules *schedules, hd_instance *instance,
                             const char *layer, int links);
// Likewise for the `schedule *` rules.
const hd_rule *hd_match_generic_rule(hd_context *cx, const hd_schedules *schedules,
                                     const hd_instance *instance);
// The engine that the first rule to fit the instance, or its layer, and to name one, names.
hd_engine hd_ruled_engine(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance,
                          const char *layer);
typedef enum {
  HD_NOT_EXEMPT,    // precision asked
  HD_EXEMPT_ALONE,  // precision f32_alone
  HD_EXEMPT_ONWARD, // precision f32, whose results may not fit 16 bits
} hd_exemption;
// Likewise for the precision. `out_is_built_in` says that a built-in rule decided.
hd_exemption hd_ruled_exemption(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance,
                                const char *layer, bool *out_is_built_in);
// The device's facts, the instance's bindings, and NAME_is_constant for each of its tensors.
hd_bindings hd_instance_facts(hd_context *cx, const hd_schedules *schedules, const hd_instance *instance);

// Whether its caller's rule uses a definition on it, in place of any rule of its own.
bool hd_is_delegated(const hd_instance *instance);
// Reads the graph part of what applies to `instance`: a definition that its caller uses on it, else `rule`,
// which may be NULL.
hd_recipe *hd_recipe_read(hd_context *cx, const hd_schedules *schedules, hd_instance *instance,
                          const hd_rule *rule);
// Carries out the loop part of the instance's recipe, and of those below it.
void hd_recipe_apply(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel, hd_instance *instance);
// Carries out a rule that has no graph part.
void hd_rule_apply(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel, hd_instance *instance,
                   const hd_rule *rule);

// The stage that a NAME or PATH means in `scope`.
hd_stage *hd_resolve_stage(hd_context *cx, const hd_kernel *kernel, const hd_rule_scope *scope,
                           const hd_syntax *path);

#endif
