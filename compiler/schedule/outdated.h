// Rules of version 1 that cannot be brought up to date, since they name stages, settings or built-in
// definitions that are gone. Such a rule gives way to the next, which changes speed and never values.
#ifndef HEDDLE_SCHEDULE_OUTDATED_H
#define HEDDLE_SCHEDULE_OUTDATED_H

#include "compiler/lang/op.h"
#include "compiler/lang/schedule_file.h"

typedef struct {
  const hd_rule *rule;
  const char *name; // that is gone
} hd_outdated_rule;

typedef HD_VECTOR(hd_outdated_rule) hd_outdated_rules;

// Whether the rule is outdated for `instance`, which may be a chain. If so, it is listed once in `found`.
bool hd_is_outdated(hd_context *cx, const hd_rule *rule, const hd_instance *instance,
                    hd_outdated_rules *found);

#endif
