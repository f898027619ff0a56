// The directives of the schedule language, such as split(...) and compute_at(...).
#ifndef HEDDLE_SCHEDULE_DIRECTIVES_H
#define HEDDLE_SCHEDULE_DIRECTIVES_H

#include "compiler/schedule/recipe.h"

// Raises unless `call` names a directive and has a number of arguments that it takes.
void hd_directive_check(hd_context *cx, const hd_syntax *call);

// Checks what can be known before lowering, then records the directive in `stage`.
void hd_directive_apply(hd_context *cx, hd_kernel *kernel, const hd_rule_scope *scope, hd_stage *stage,
                        const hd_syntax *call);

#endif
