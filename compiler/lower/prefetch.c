#include "compiler/ir/scalar.h"
#include "compiler/lower/footprint.h"
#include "compiler/lower/passes.h"

enum { LINE_BYTES = 64, MAX_BURST_LINES = 16 };

// Hints for `lines` cache lines from `first` on.
static hd_stmt hint_lines(hd_context *cx, hd_array *array, hd_expr first, int64_t lines) {
  hd_expr line = hd_var(cx, "line", lines);
  hd_expr index = hd_add(cx, first, hd_times(cx, line, LINE_BYTES / (int64_t)hd_dtype_size(array->type)));
  hd_stmt hint = hd_stmt_create(
      cx, (struct hd_stmt_node){.kind = HD_PREFETCH, .store = {.buffer = array, .index = index}});
  return hd_for(cx, line, lines <= MAX_BURST_LINES ? HD_UNROLLED : HD_SERIAL, hint);
}

// Hints for all of a footprint, moved to `index`.
static hd_stmt burst(hd_context *cx, hd_array *array, const hd_footprint *reads, hd_expr index) {
  int64_t line = LINE_BYTES / (int64_t)hd_dtype_size(array->type), span = 1;
  hd_exprs rows = {0};
  HD_EACH (level, reads->levels) {
    if (level->stride <= line) {
      span += level->stride * (level->extent - 1);
      continue;
    }
    HD_PUSH(cx, rows, hd_var(cx, "row", level->extent));
    index = hd_add(cx, index, hd_times(cx, rows.items[rows.count - 1], level->stride));
  }
  int64_t lines = hd_ceil_divide(span, line);
  hd_stmt hints = hint_lines(cx, array, index, lines);
  HD_EACH (row, rows) {
    lines *= (*row)->hi + 1;
    hints = hd_for(cx, *row, lines <= MAX_BURST_LINES ? HD_UNROLLED : HD_SERIAL, hints);
  }
  return hints;
}

// ---- Long runs ----
//
// A core has few loads in flight, so a long burst of hints stalls it just as the reads would. They are
// spread instead over the iterations of the innermost serial loops that read the array.

typedef struct {
  hd_array *array;
  hd_footprint pieces; // what one iteration asks for: a piece of each run
  int64_t step;        // the length of a piece
  hd_expr next;        // the first element that no iteration so far asks for
} spreader;

static hd_exprs indices_read(hd_context *cx, hd_stmt s, const hd_array *array) {
  hd_exprs loads = {0}, indices = {0};
  hd_collect_in_stmt(cx, s, HD_LOAD, &loads);
  HD_EACH (load, loads)
    if ((*load)->buffer == array) HD_PUSH(cx, indices, (*load)->args[0]);
  return indices;
}

static int64_t iterations_of(hd_context *cx, hd_stmt s, const hd_array *array) {
  int64_t iterations = 0;
  if (s->kind == HD_BLOCK)
    for (int i = 0; i < s->block.count; i++) iterations += iterations_of(cx, s->block.items[i], array);
  if (s->kind == HD_ALLOCATE) iterations = iterations_of(cx, s->allocate.body, array);
  if (s->kind == HD_IF && s->branch.condition->has_sizes)
    iterations = iterations_of(cx, s->branch.then, array);
  if (s->kind != HD_FOR || s->loop.kind == HD_VECTORIZED) return iterations;
  iterations = iterations_of(cx, s->loop.body, array);
  if (!iterations && s->loop.kind == HD_SERIAL && s->loop.var->hi > s->loop.var->lo)
    iterations = indices_read(cx, s, array).count > 0;
  return iterations * (s->loop.var->hi - s->loop.var->lo + 1);
}

static hd_stmt spread(hd_context *cx, hd_stmt s, void *state) {
  spreader *d = state;
  int64_t iterations = iterations_of(cx, s, d->array);
  if (!iterations) return s;
  if (s->kind != HD_FOR) return hd_map_children(cx, s, spread, d);
  hd_expr var = s->loop.var, first = d->next;
  int64_t inner = iterations_of(cx, s->loop.body, d->array);
  d->next = hd_add(cx, first, hd_times(cx, hd_plus(cx, var, -var->lo), (inner ? inner : 1) * d->step));
  hd_stmt body = inner ? spread(cx, s->loop.body, d)
                       : hd_then(cx, burst(cx, d->array, &d->pieces, d->next), s->loop.body);
  d->next = hd_plus(cx, first, iterations * d->step);
  return hd_for(cx, var, s->loop.kind, body);
}

hd_stmt hd_prefetch_reads(hd_context *cx, hd_stmt body, hd_array *array, const hd_map *fixed, hd_expr var,
                          int64_t distance) {
  hd_exprs indices = indices_read(cx, body, array);
  if (!indices.count) return body;
  hd_footprint reads = hd_footprint_of(cx, indices.items, indices.count, fixed, array->elements);
  hd_expr ahead = hd_plus(cx, var, distance), first = hd_substitute(cx, reads.base, &var, &ahead, 1);
  int64_t line = LINE_BYTES / (int64_t)hd_dtype_size(array->type),
          iterations = iterations_of(cx, body, array);
  hd_level run = reads.levels.items[0];
  if (!iterations || run.stride != 1 || run.extent <= MAX_BURST_LINES * line)
    return hd_then(cx, burst(cx, array, &reads, first), body);
  int64_t step = reads.levels.items[0].extent = hd_ceil_divide(run.extent, iterations);
  return spread(cx, body, &(spreader){array, reads, step, first});
}
