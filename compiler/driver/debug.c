#include "compiler/driver/debug.h"

#include <stdio.h>

#include "compiler/driver/modules.h"
#include "compiler/driver/passes.h"
#include "compiler/ir/print.h"
#include "runtime/halide.h"

enum { WITH_LOOPS = 2, WITH_SOURCE = 3 };

int hd_debug_level(hd_context *cx) {
  int level;
  hd_check(cx, hd_halide_debug_level(&level));
  return level;
}

void hd_debug_launches(hd_context *cx, const hd_target *target, hd_launches launches) {
  int level = hd_debug_level(cx);
  for (int i = 0; level && i < launches.count; i++) {
    const hd_routine *routine = &launches.items[i]->routine;
    const char *entry = hd_entry_name(cx, target, routine);
    fprintf(stderr, "launch %d computes %s: %s, %lld tasks of %lld threads\n%s%s", i,
            hd_string_print(cx, launches.items[i]->label), entry, (long long)routine->tasks,
            (long long)routine->threads, level >= WITH_LOOPS ? hd_print_routine(cx, routine) : "",
            level >= WITH_SOURCE ? hd_unit_source(cx, hd_translate(cx, target, routine, entry)) : "");
  }
}
