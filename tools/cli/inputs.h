// Gives a session its inputs, from --input, --shape and --batch.
#ifndef HEDDLE_CLI_INPUTS_H
#define HEDDLE_CLI_INPUTS_H

#include "cli/session.h"
#include "io/npy.h"

// What becomes of an input that has no file.
typedef enum missing_input { MISSING_IS_ERROR, MISSING_IS_RANDOM, MISSING_IS_SHAPE_ALONE } missing_input;

bool inputs_gather(session *s, missing_input missing);
// An input that has no file takes the archive's array of its name, and having neither is an error.
bool inputs_gather_from(session *s, const io_archive *archive, const char *archive_path);

#endif
