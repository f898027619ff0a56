#include "runtime/plan_upgrade.h"

#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

// Copies a table to `*next`, and moves that on. All the tables' items are multiples of 8 bytes.
static void *append(char **next, const void *items, size_t count, size_t item_size) {
  void *copy = memcpy(*next, items, count * item_size);
  *next += count * item_size;
  return copy;
}

#define APPEND(next, items, count) append(next, items, count, sizeof *(items))

static int ascending(const void *a, const void *b) {
  uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

// Each tensor is an argument of some launch, so the arguments show where one ends and the next begins.
// `starts` has room for an offset for each argument, and one more.
static void cut_weights(hd_plan *plan, uint64_t weight_bytes, hd_plan_argument *arguments, size_t count,
                        uint64_t *starts, hd_plan_buffer *buffers) {
  size_t found = 0, distinct = 0;
  for (size_t at = 0; at < count; at++)
    if (arguments[at].region == HD_REGION_WEIGHTS && arguments[at].offset < weight_bytes)
      starts[found++] = arguments[at].offset;
  qsort(starts, found, sizeof *starts, ascending);
  for (size_t at = 0; at < found; at++)
    if (!distinct || starts[at] != starts[distinct - 1]) starts[distinct++] = starts[at];
  starts[distinct] = weight_bytes;
  for (size_t at = 0; at < distinct; at++)
    buffers[at] = (hd_plan_buffer){.size = starts[at + 1] - starts[at]};
  for (hd_plan_argument *it = arguments; it < arguments + count; it++) {
    if (it->region != HD_REGION_WEIGHTS) continue;
    const uint64_t *start = bsearch(&it->offset, starts, distinct, sizeof *starts, ascending);
    *it = (hd_plan_argument){HD_REGION_WEIGHTS, start ? (uint32_t)(start - starts) : UINT32_MAX, 0};
  }
  plan->buffers = buffers;
  plan->buffer_count = (uint32_t)distinct;
}

// The memory at `*next` is zero.
static void lengthen_maps(char **next, hd_plan_launch *launch) {
  hd_plan_map *maps = (hd_plan_map *)*next;
  for (uint32_t at = 0; at < launch->map_count; at++)
    memcpy(&maps[at], (const char *)launch->maps + at * HD_OLD_MAP_BYTES, HD_OLD_MAP_BYTES);
  launch->maps = maps;
  *next += launch->map_count * sizeof *maps;
}

hd_status hd_plan_upgrade(hd_plan **plan, uint64_t version, uint64_t weight_bytes) {
  const hd_plan *old = *plan;
  size_t count = 0, map_count = 0;
  for (uint32_t at = 0; at < old->launch_count; at++) {
    count += old->launches[at].argument_count;
    map_count += old->launches[at].map_count;
  }
  char *next =
      calloc(1, sizeof *old + old->fault_count * sizeof(char *) + map_count * sizeof(hd_plan_map) +
                    ((size_t)old->input_count + old->output_count) * sizeof *old->inputs +
                    old->module_count * sizeof *old->modules + old->launch_count * sizeof *old->launches +
                    (count + 1) * (sizeof(hd_plan_argument) + sizeof(hd_plan_buffer) + sizeof(uint64_t)));
  if (!next) return hd_out_of_memory();
  hd_plan *upgraded = APPEND(&next, old, 1);
  upgraded->inputs = APPEND(&next, old->inputs, old->input_count);
  upgraded->outputs = APPEND(&next, old->outputs, old->output_count);
  upgraded->modules = APPEND(&next, old->modules, old->module_count);
  hd_plan_launch *launches = APPEND(&next, old->launches, old->launch_count);
  upgraded->launches = launches;
  upgraded->fault_messages = APPEND(&next, old->fault_messages, old->fault_count);
  upgraded->conditions = (const hd_plan_condition *)next;
  for (uint32_t at = 0; at < old->launch_count; at++) lengthen_maps(&next, &launches[at]);
  hd_plan_argument *arguments = (hd_plan_argument *)next;
  for (uint32_t at = 0; at < old->launch_count; at++)
    launches[at].arguments = APPEND(&next, launches[at].arguments, launches[at].argument_count);
  uint64_t *starts = (uint64_t *)next;
  if (version < 4)
    cut_weights(upgraded, weight_bytes, arguments, count, starts, (hd_plan_buffer *)(starts + count + 1));
  free(*plan);
  *plan = upgraded;
  return NULL;
}
