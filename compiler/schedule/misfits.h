// Rules whose condition ends in `fits`. Such a rule is taken on trust, so it costs nothing where it does fit.
// If its kernel then goes past what the device can do, the rule is a misfit for tensors of those shapes, and
// scheduling starts again without it.
#ifndef HEDDLE_SCHEDULE_MISFITS_H
#define HEDDLE_SCHEDULE_MISFITS_H

#include "compiler/base/map.h"
#include "compiler/lang/op.h"
#include "compiler/schedule/stage.h"

typedef struct hd_misfits {
  hd_map known;       // a set of uses: a rule, and the shapes that it was applied to
  const char *latest; // the use that the last error was put down to, or NULL
} hd_misfits;

bool hd_is_misfit(hd_context *cx, const hd_misfits *misfits, const hd_rule *rule,
                  const hd_instance *instance);
// Says that the rule has a part in the kernel. The last such rule that says `fits` is the one on trial.
void hd_put_on_trial(hd_context *cx, hd_misfits *misfits, hd_kernel *kernel, const hd_rule *rule,
                     const hd_instance *instance);
// As hd_raise_at, where a schedule is well formed but asks more than the device can do.
_Noreturn void hd_raise_misfit(hd_context *cx, const hd_kernel *kernel, hd_location where, const char *format,
                               ...) HD_PRINTF(4, 5);
// After an error: if a rule on trial caused it, that is a misfit from now on, and this returns true.
bool hd_pass_over_misfit(hd_context *cx, hd_misfits *misfits);

#endif
