// Writes a session's outputs to the files that --output names.
#ifndef HEDDLE_CLI_OUTPUTS_H
#define HEDDLE_CLI_OUTPUTS_H

#include "cli/session.h"

// Finds what can be wrong before the model is compiled and run.
bool outputs_check(const session *s);

bool outputs_write(session *s);

// In a run of many inputs, a name with {} stands for a file for each, and outputs_write leaves those out.
bool is_pattern(const char *word);
bool outputs_write_patterns(session *s, const char *stem);

#endif
