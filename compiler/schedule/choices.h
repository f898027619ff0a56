// What rules leave open: the values of params, and which of the rules that fit is taken. A tuned record or
// the tuner answers these questions for a kernel; without either, each has its default.
#ifndef HEDDLE_SCHEDULE_CHOICES_H
#define HEDDLE_SCHEDULE_CHOICES_H

#include "compiler/lang/op.h"
#include "compiler/lang/records.h"

enum { HD_MAX_LINKS = 8 };

// How the names of the choices of a `schedule *` rule start.
#define HD_GENERIC_PATH "generic."
// The name of the choice among a chain's rules, and the value that leaves its links apart.
#define HD_CHAIN_RULE "chain.rule"
#define HD_NO_CHAIN "\"none\""
// How the name of a user's rule starts, and that of a built-in rule where one of the user's fits too.
#define HD_OWN_RULE "own "
#define HD_BUILT_IN_RULE "built-in "

typedef HD_VECTOR(const char *) hd_space_of_values;

// A question that was met, with its values spelt as in a record.
typedef struct {
  hd_setting setting;
  hd_space_of_values space; // the default first
} hd_decision;

typedef HD_VECTOR(hd_decision) hd_decisions;

// The answers for one kernel.
typedef struct hd_choices {
  const hd_record *record; // or NULL
  bool is_proposal;        // a value outside its space gives way to the default
  hd_decisions decisions;
  struct hd_choices *chains[HD_MAX_LINKS + 1]; // of those that start at this kernel, by their length
} hd_choices;

// The answers for a network.
typedef struct {
  hd_map by_definition; // from the instance that a node is defined by
  hd_choices *kernel;   // of the kernel being expanded; NULL before fusion
  hd_choices *latest;   // the last that gave an answer, and so the first to suspect
  bool is_surveying;    // chains that a rule fits are listed in `chains`, and left apart
  HD_VECTOR(const hd_instance *) chains;
} hd_choosing;

// The choices that apply to an instance, or NULL. `choosing` may be NULL.
hd_choices *hd_choices_for(const hd_choosing *choosing, const hd_instance *instance);
// "conv.matmul": the start of the names of an instance's settings.
const char *hd_instance_path(hd_context *cx, const hd_instance *instance);

// Notes the question, and returns the answer: the record's, else `space.items[0]`.
const char *hd_decide(hd_context *cx, hd_choosing *choosing, hd_choices *choices, const char *name,
                      hd_space_of_values space);
// Raises if the record sets something that no rule asked for.
void hd_choices_check_used(hd_context *cx, const hd_choices *choices);

// The place of `value` in the space, or -1.
int hd_space_find(hd_space_of_values space, const char *value);

#endif
