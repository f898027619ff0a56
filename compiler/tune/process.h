// Starting and ending worker processes.
#ifndef HEDDLE_TUNE_PROCESS_H
#define HEDDLE_TUNE_PROCESS_H

#include <sys/types.h>

#include "compiler/base/context.h"

typedef struct {
  pid_t id; // 0 when there is none
  int socket;
} hd_process;

// Runs `command` with a socket as its standard input, in a process group of its own, which the terminal's
// Ctrl-C does not reach.
hd_process hd_process_start(hd_context *cx, const char *const *command);
// Kills it and all that it started, and returns the signal that had ended it already, or 0. Tolerates none.
int hd_process_end(hd_process *process);

#endif
