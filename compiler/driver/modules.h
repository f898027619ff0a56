// Compiling a plan's routines: equal ones once, cached ones not at all, and the rest in parallel.
#ifndef HEDDLE_DRIVER_MODULES_H
#define HEDDLE_DRIVER_MODULES_H

#include "compiler/driver/compile.h"
#include "compiler/lower/lower.h"

typedef struct {
  HD_VECTOR(hd_plan_module) modules; // their code lives as long as the context
  uint32_t *module_of;               // for each launch
  const char **entry_of;
  int compiled;
} hd_modules;

hd_modules hd_compile_modules(hd_context *cx, hd_launches launches, const hd_compile_settings *settings);

// The name of a routine's function, which is a digest of all that decides its code.
const char *hd_entry_name(hd_context *cx, const hd_target *target, const hd_routine *routine);

#endif
