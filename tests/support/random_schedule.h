// Writes random schedules, nearly all of them legal.
#ifndef HEDDLE_TESTS_RANDOM_SCHEDULE_H
#define HEDDLE_TESTS_RANDOM_SCHEDULE_H

#include "compiler/lang/op.h"

// Directives for the stages of `instance` and of the ops that it calls, one line a stage. They suit the last
// anchor of a kernel, on a GPU or on the CPU.
const char *random_directives(hd_context *cx, uint64_t *seed, const hd_instance *instance, bool is_gpu);

#endif
