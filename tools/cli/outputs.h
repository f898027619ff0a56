// Writes a session's outputs to the files that --output names.
#ifndef HEDDLE_CLI_OUTPUTS_H
#define HEDDLE_CLI_OUTPUTS_H

#include "cli/session.h"

// Finds what can be wrong before the model is compiled and run.
bool outputs_check(const session *s);

bool outputs_write(session *s);

#endif
