#include "compiler/ir/scalar.h"
#include "compiler/lower/footprint.h"
#include "compiler/lower/live_loops.h"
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
  hd_expr step;        // the length of a piece
  const hd_map *fixed;
  hd_expr next; // the first element that no iteration so far asks for
} spreader;

static hd_exprs indices_read(hd_context *cx, hd_stmt s, const hd_array *array) {
  hd_exprs loads = {0}, indices = {0};
  hd_collect_in_stmt(cx, s, HD_LOAD, &loads);
  HD_EACH (load, loads)
    if ((*load)->buffer == array) HD_PUSH(cx, indices, (*load)->args[0]);
  return indices;
}

// A loop's iterations, if the variables around the body decide them, and else the most.
static hd_expr trips_of(hd_context *cx, hd_stmt loop, const hd_map *fixed) {
  hd_expr var = loop->loop.var, end = hd_live_end(cx, loop, &(hd_stmt){0});
  hd_exprs vars = {0};
  if (end) hd_collect(cx, end, HD_VAR, &vars);
  HD_EACH (each, vars)
    if (!(*each)->has_sizes && !hd_map_get(fixed, *each)) end = NULL;
  // The first part of a partitioned loop counts as running, so that there is some iteration to divide by.
  return end ? hd_binary(cx, HD_MAX, hd_plus(cx, end, -var->lo), hd_index(cx, !var->lo))
             : hd_index(cx, var->hi - var->lo + 1);
}

static hd_expr iterations_of(hd_context *cx, hd_stmt s, const spreader *d) {
  hd_expr iterations = hd_index(cx, 0);
  if (s->kind == HD_BLOCK)
    for (int i = 0; i < s->block.count; i++)
      iterations = hd_add(cx, iterations, iterations_of(cx, s->block.items[i], d));
  if (s->kind == HD_ALLOCATE) iterations = iterations_of(cx, s->allocate.body, d);
  if (s->kind == HD_IF && s->branch.condition->has_sizes) iterations = iterations_of(cx, s->branch.then, d);
  if (s->kind != HD_FOR || s->loop.kind == HD_VECTORIZED) return iterations;
  iterations = iterations_of(cx, s->loop.body, d);
  if (hd_is_zero(iterations) && s->loop.kind == HD_SERIAL && s->loop.var->hi > s->loop.var->lo)
    iterations = hd_index(cx, indices_read(cx, s, d->array).count > 0);
  return hd_binary(cx, HD_MUL, iterations, trips_of(cx, s, d->fixed));
}

static hd_expr pieces_on(hd_context *cx, const spreader *d, hd_expr first, hd_expr count) {
  return hd_add(cx, first, hd_binary(cx, HD_MUL, count, d->step));
}

static hd_stmt spread(hd_context *cx, hd_stmt s, void *state) {
  spreader *d = state;
  hd_expr iterations = iterations_of(cx, s, d), first = d->next;
  if (hd_is_zero(iterations)) return s;
  if (s->kind == HD_IF) {
    hd_stmt otherwise = spread(cx, s->branch.otherwise, d);
    d->next = first;
    return hd_if(cx, s->branch.condition, spread(cx, s->branch.then, d), otherwise);
  }
  if (s->kind != HD_FOR) return hd_map_children(cx, s, spread, d);
  hd_expr var = s->loop.var, inner = iterations_of(cx, s->loop.body, d), before = hd_plus(cx, var, -var->lo);
  d->next = pieces_on(cx, d, first, hd_is_zero(inner) ? before : hd_binary(cx, HD_MUL, before, inner));
  hd_stmt body = s->loop.body;
  if (!hd_is_zero(inner))
    body = spread(cx, body, d);
  else if (body->kind == HD_IF && hd_live_end(cx, s, &(hd_stmt){0})) // that test must stay outermost
    body = hd_if(cx, body->branch.condition,
                 hd_then(cx, burst(cx, d->array, &d->pieces, d->next), body->branch.then), hd_nothing());
  else
    body = hd_then(cx, burst(cx, d->array, &d->pieces, d->next), body);
  d->next = pieces_on(cx, d, first, iterations);
  return hd_for(cx, var, s->loop.kind, body);
}

// ---- Live strides ----
//
// A footprint has constant strides, and would take in all that lies between reads a live size apart. So each
// iteration of the loop that makes such steps gets hints of its own.

typedef struct {
  hd_array *array;
  hd_map *fixed;
  hd_rewriter *ahead;
} wish;

static bool has_live_stride(hd_context *cx, hd_expr index, const hd_map *fixed) {
  hd_linear parts = hd_linear_of(&index);
  for (int i = 0; i < parts.count; i++) {
    hd_exprs vars = {0};
    if (parts.atoms[i]->has_sizes) hd_collect(cx, parts.atoms[i], HD_VAR, &vars);
    HD_EACH (var, vars)
      if (!(*var)->has_sizes && !hd_map_get(fixed, *var)) return true;
  }
  return false;
}

static hd_stmt in_each_iteration(hd_context *cx, hd_stmt s, void *state) {
  const wish *w = state;
  if (s->kind != HD_FOR) return hd_map_children(cx, s, in_each_iteration, state);
  if (s->loop.kind == HD_VECTORIZED) return s;
  struct hd_stmt_node loop = *s;
  hd_map_put(cx, w->fixed, s->loop.var, s);
  loop.loop.body = hd_prefetch_reads(cx, s->loop.body, w->array, w->fixed, w->ahead);
  hd_map_put(cx, w->fixed, s->loop.var, NULL);
  return hd_stmt_create(cx, loop);
}

hd_stmt hd_prefetch_reads(hd_context *cx, hd_stmt body, hd_array *array, hd_map *fixed, hd_rewriter *ahead) {
  hd_exprs indices = indices_read(cx, body, array);
  if (!indices.count) return body;
  HD_EACH (index, indices)
    if (has_live_stride(cx, *index, fixed)) return in_each_iteration(cx, body, &(wish){array, fixed, ahead});
  hd_footprint reads = hd_footprint_of(cx, indices.items, indices.count, fixed, array->elements);
  spreader d = {array, reads, .fixed = fixed, .next = hd_rewrite(cx, ahead, reads.base)};
  hd_expr iterations = iterations_of(cx, body, &d);
  hd_level run = reads.levels.items[0];
  if (iterations->lo < 1 || run.stride != 1 ||
      run.extent <= MAX_BURST_LINES * (LINE_BYTES / (int64_t)hd_dtype_size(array->type)))
    return hd_then(cx, burst(cx, array, &reads, d.next), body);
  hd_expr step = hd_plus(cx, hd_binary(cx, HD_DIV, hd_index(cx, run.extent - 1), iterations), 1);
  reads.levels.items[0].extent = step->hi;
  d.step = step->kind == HD_CONST ? step : hd_var_between(cx, "piece", step->lo, step->hi);
  body = spread(cx, body, &d);
  return step->kind == HD_CONST ? body : hd_let(cx, d.step, step, body);
}
