#include "compiler/gpu/bases.h"

// What is written keeps a restrict pointer of its own.
static bool may_share(const hd_launch *launch, int first, int second) {
  hd_plan_argument a = launch->memories.items[first]->place, b = launch->memories.items[second]->place;
  hd_array *const *arguments = launch->routine.arguments.items;
  return a.region == b.region && a.index == b.index && !arguments[first]->is_written &&
         !arguments[second]->is_written;
}

void hd_share_bases(hd_context *cx, hd_launch *launch) {
  uint32_t *bases = HD_ARRAY(cx, uint32_t, launch->memories.count);
  for (int i = 0; i < launch->memories.count; i++) {
    int base = 0;
    while (base < i && !may_share(launch, base, i)) base++;
    bases[i] = (uint32_t)base;
    if (base < i) launch->routine.bases = bases;
  }
}
