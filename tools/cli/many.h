// `heddle run` on a folder, or on a whole IDX file.
#ifndef HEDDLE_CLI_MANY_H
#define HEDDLE_CLI_MANY_H

#include "cli/inputs.h"
#include "io/labels.h"

// Whether the command line asks for it. It sets `is_many` of the session.
bool many_are_given(session *s);
bool many_run(session *s, const io_labels *labels);

#endif
