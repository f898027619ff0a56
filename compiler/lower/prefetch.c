#include "compiler/ir/scalar.h"
#include "compiler/lower/footprint.h"
#include "compiler/lower/passes.h"

enum { LINE_BYTES = 64, MAX_UNROLLED_LINES = 16 };

hd_stmt hd_prefetch_reads(hd_context *cx, hd_stmt body, hd_array *array, const hd_map *fixed, hd_expr var,
                          int64_t distance) {
  hd_exprs loads = {0}, indices = {0};
  hd_collect_in_stmt(cx, body, HD_LOAD, &loads);
  HD_EACH (load, loads)
    if ((*load)->buffer == array) HD_PUSH(cx, indices, (*load)->args[0]);
  if (!indices.count) return hd_nothing();
  hd_footprint reads = hd_footprint_of(cx, indices.items, indices.count, fixed, array->elements);

  int64_t line = LINE_BYTES / (int64_t)hd_dtype_size(array->type), lines = 1;
  hd_expr ahead = hd_plus(cx, var, distance), index = hd_substitute(cx, reads.base, &var, &ahead, 1);
  hd_exprs vars = {0};
  HD_EACH (level, reads.levels) {
    int64_t stride = level->stride < line ? line : level->stride,
            count = hd_ceil_divide(level->stride * level->extent, stride);
    HD_PUSH(cx, vars, hd_var(cx, "line", count));
    index = hd_add(cx, index, hd_times(cx, vars.items[vars.count - 1], stride));
    lines *= count;
  }
  hd_stmt hints = hd_stmt_create(
      cx, (struct hd_stmt_node){.kind = HD_PREFETCH, .store = {.buffer = array, .index = index}});
  HD_EACH (each, vars)
    hints = hd_for(cx, *each, lines <= MAX_UNROLLED_LINES ? HD_UNROLLED : HD_SERIAL, hints);
  return hints;
}
