// `heddle run` on a model that has state. The states are then no inputs that need a file, and no outputs.
#ifndef HEDDLE_CLI_STATE_H
#define HEDDLE_CLI_STATE_H

#include "cli/session.h"

// Sets `s->state` if the model has state, which starts as --load-state and --input say.
bool state_open(session *s);
// One run on `s->inputs`. It replaces `s->outputs`.
bool state_step(session *s);
// Does what --save-state asks for.
bool state_save(const session *s);

#endif
