#include "compiler/ir/interpret_sweep.h"

#include "compiler/base/parallel.h"
#include "runtime/process.h"

#include <stdlib.h>
#include <string.h>

enum {
  ROW_POINTS = 320,      // so that a dozen rows fit the first-level cache
  SHORT_ROW = 16,        // below this, a reduction runs its rows along the steps
  ITEM_POINTS = 1 << 18, // the least work that is worth handing to a thread
};

// A domain cut into rows. The axis that does not fit a row whole is split, so some last rows are short.
typedef struct {
  hd_domain loops, row; // the last loop counts the pieces of the split axis
  hd_rewriter split;    // from the domain's variables to these
  int64_t run;          // the points from one loop point's first piece to the end of its last
} rows;

typedef struct {
  size_t position, is_inside, value;
} assignment_slots;

typedef struct sweep {
  const hd_func *func;
  hd_domain loops;
  rows cut;
  int pieces_loop; // which loop counts the pieces
  hd_tape tape;
  int64_t tasks, rounds; // a task is `rounds` points of the loops that must be done in order
  int64_t items;         // runs of tasks for threads to take
  void (*finish_row)(const struct sweep *s, hd_scalar *registers, int64_t task, int64_t round, int count);

  size_t value, total, spare; // rows in the registers
  hd_scalar identity;
  HD_VECTOR(assignment_slots) assignments;
  hd_dtype type;
  void *out;
} sweep;

// ---- Domains ----

static void add_axis(hd_context *cx, hd_domain *domain, hd_expr var, int64_t extent) {
  hd_expr *vars = HD_ARRAY(cx, hd_expr, domain->count + 1);
  int64_t *extents = HD_ARRAY(cx, int64_t, domain->count + 1);
  for (int axis = 0; axis <= domain->count; axis++) {
    vars[axis] = axis < domain->count ? domain->vars[axis] : var;
    extents[axis] = axis < domain->count ? domain->extents[axis] : extent;
  }
  *domain = (hd_domain){.count = domain->count + 1, .vars = vars, .extents = extents};
}

static void add_axes(hd_context *cx, hd_domain *domain, const hd_domain *from, int first, int end) {
  for (int axis = first; axis < end; axis++) add_axis(cx, domain, from->vars[axis], from->extents[axis]);
}

// Pieces of equal length, and a power of two where that divides the axis, as it keeps divisions out of rows.
static int64_t piece_length(int64_t extent, int64_t most) {
  if (extent <= most) return extent;
  int64_t power = 1;
  while (2 * power <= most) power *= 2;
  return extent % power == 0 ? power : hd_ceil_divide(extent, hd_ceil_divide(extent, most));
}

static rows cut_rows(hd_context *cx, const hd_domain *domain) {
  rows cut = {.run = 1};
  int axis = domain->count - 1;
  while (axis > 0 && domain->extents[axis] <= ROW_POINTS / cut.run) cut.run *= domain->extents[axis--];
  int64_t extent = axis < 0 ? 1 : domain->extents[axis], length = piece_length(extent, ROW_POINTS / cut.run);
  int64_t pieces = hd_ceil_divide(extent, length);
  hd_expr piece = hd_var(cx, "piece", pieces), lane = hd_var(cx, "lane", length);
  cut.run *= extent;
  add_axes(cx, &cut.loops, domain, 0, axis);
  add_axis(cx, &cut.loops, piece, pieces);
  add_axis(cx, &cut.row, lane, length);
  add_axes(cx, &cut.row, domain, axis + 1, domain->count);
  hd_expr whole = hd_add(cx, hd_times(cx, piece, length), lane);
  if (axis >= 0) cut.split = hd_substitution(cx, &domain->vars[axis], &whole, 1);
  return cut;
}

// ---- Running ----

static int points_in_row(const sweep *s, int64_t piece) {
  int64_t whole = hd_domain_points(&s->cut.row), left = s->cut.run - piece * whole;
  return (int)(left < whole ? left : whole);
}

// Moves to the next point, and returns the outermost loop that moved.
static int advance(const hd_domain *loops, int64_t *counters) {
  int level = loops->count - 1;
  while (++counters[level] == loops->extents[level] && level > 0) counters[level--] = 0;
  return level;
}

static hd_status run_item(void *state, int64_t item) {
  const sweep *s = state;
  hd_scalar *registers = calloc(s->tape.slots, sizeof(hd_scalar));
  int64_t *counters = calloc((size_t)s->loops.count, sizeof(int64_t));
  bool has_memory = registers && counters;
  if (has_memory) {
    int64_t each = hd_ceil_divide(s->tasks, s->items), task = item * each, rest = task * s->rounds;
    for (int level = s->loops.count; level-- > 0; rest /= s->loops.extents[level])
      counters[level] = rest % s->loops.extents[level];
    for (int moved = -1; task < (item + 1) * each && task < s->tasks; task++) {
      for (int64_t round = 0; round < s->rounds && !hd_work_is_cancelled(); round++) {
        hd_tape_run(&s->tape, registers, counters, moved);
        s->finish_row(s, registers, task, round, points_in_row(s, counters[s->pieces_loop]));
        moved = advance(&s->loops, counters);
      }
    }
  }
  free(registers);
  free(counters);
  return has_memory ? hd_work_check()
                    : hd_status_make(HD_OUT_OF_MEMORY, "out of host memory while computing a constant");
}

// The loops are `before`, those around the rows of `domain`, and `after`.
static void begin(hd_context *cx, sweep *s, const hd_map *elements, const hd_domain *before,
                  const hd_domain *domain, const hd_domain *after) {
  s->cut = cut_rows(cx, domain);
  add_axes(cx, &s->loops, before, 0, before->count);
  add_axes(cx, &s->loops, &s->cut.loops, 0, s->cut.loops.count);
  s->pieces_loop = s->loops.count - 1;
  add_axes(cx, &s->loops, after, 0, after->count);
  s->tape = (hd_tape){cx, &s->loops, &s->cut.row, .elements = elements};
  s->tasks = hd_domain_points(&s->cut.loops);
  s->rounds = hd_domain_points(after);
}

static size_t add_row(hd_context *cx, sweep *s, hd_expr e) {
  return hd_tape_add(&s->tape, hd_rewrite(cx, &s->cut.split, e));
}

static size_t reserve_row(sweep *s) {
  s->tape.slots += ROW_POINTS;
  return s->tape.slots - ROW_POINTS;
}

static void run(hd_context *cx, sweep *s, bool is_parallel) {
  hd_tape_finish(&s->tape);
  double items = (double)hd_domain_points(&s->loops) * (double)hd_domain_points(&s->cut.row) / ITEM_POINTS;
  s->items = !is_parallel || items < 2 ? 1 : items < (double)s->tasks ? (int64_t)items : s->tasks;
  hd_check(cx, hd_parallel_for(s->items, run_item, s));
}

// ---- What becomes of a row ----

static void store_row(const sweep *s, int64_t task, const hd_scalar *row, int count) {
  int64_t pieces = s->loops.extents[s->pieces_loop];
  int64_t at = task / pieces * s->cut.run + task % pieces * hd_domain_points(&s->cut.row);
  hd_row_store(s->type, s->out, at, row, count);
}

static void finish_pure(const sweep *s, hd_scalar *registers, int64_t task, int64_t round, int count) {
  (void)round;
  store_row(s, task, registers + s->value, count);
}

// Each lane has its own total. Two rows alternate, as an operator's result may not overlap its operands.
static void finish_totals(const sweep *s, hd_scalar *registers, int64_t task, int64_t round, int count) {
  hd_scalar *so_far = registers + (round % 2 ? s->spare : s->total);
  hd_scalar *next = registers + (round % 2 ? s->total : s->spare);
  if (round == 0)
    for (int i = 0; i < count; i++) so_far[i] = s->identity;
  hd_row_apply(s->func->combiner, s->func->type, next, (const hd_scalar *[]){so_far, registers + s->value},
               count);
  if (round + 1 == s->rounds) store_row(s, task, next, count);
}

// All lanes go into one total.
static void finish_total(const sweep *s, hd_scalar *registers, int64_t task, int64_t round, int count) {
  hd_scalar total = round ? registers[s->total] : s->identity;
  for (int i = 0; i < count; i++)
    total = hd_scalar_apply(s->func->combiner, s->func->type,
                            (hd_scalar[]){total, registers[s->value + (size_t)i]});
  registers[s->total] = total;
  if (round + 1 == s->rounds) hd_row_store(s->type, s->out, task, &total, 1);
}

static void finish_assignments(const sweep *s, hd_scalar *registers, int64_t task, int64_t round, int count) {
  (void)task, (void)round;
  hd_scalar *values = s->out;
  HD_EACH (slots, s->assignments)
    for (size_t i = 0; i < (size_t)count; i++)
      if (registers[slots->is_inside + i].integer)
        values[registers[slots->position + i].integer] = registers[slots->value + i];
}

// ---- The kinds of func ----

void hd_sweep_body(hd_context *cx, const hd_func *func, const hd_map *elements, hd_dtype type, void *out) {
  const hd_domain none = {0};
  sweep s = {.func = func, .type = type, .out = out, .finish_row = finish_pure};
  hd_expr body = func->body;
  int64_t points = hd_domain_points(&func->axes), steps = hd_domain_points(&func->steps);
  if (func->kind == HD_FUNC_REDUCE) {
    hd_expr identity = hd_combiner_identity(cx, func->combiner, func->type);
    s.identity.integer = identity->integer;
    if (!steps) body = identity;
  }
  if (func->kind != HD_FUNC_REDUCE || !steps) {
    begin(cx, &s, elements, &none, &func->axes, &none);
  } else if (points >= SHORT_ROW || points >= steps) {
    begin(cx, &s, elements, &none, &func->axes, &func->steps);
    s.finish_row = finish_totals;
  } else {
    begin(cx, &s, elements, &func->axes, &func->steps, &none);
    s.finish_row = finish_total;
    s.rounds = s.tasks;
    s.tasks = points;
  }
  s.value = add_row(cx, &s, body);
  s.total = reserve_row(&s);
  s.spare = reserve_row(&s);
  run(cx, &s, true);
}

static hd_domain independent_axes(hd_context *cx, const hd_func *func) {
  hd_domain axes = {0};
  for (int axis = 0; axis < func->axes.count; axis++)
    if (func->assignments.items[0].at[axis] == func->axes.vars[axis])
      add_axes(cx, &axes, &func->axes, axis, axis + 1);
  return axes;
}

void hd_sweep_assignments(hd_context *cx, const hd_func *func, const hd_func *self, const hd_map *elements,
                          hd_scalar *values) {
  if (!func->assignments.count || !hd_domain_points(&func->steps)) return;
  const hd_domain none = {0}, axes = independent_axes(cx, func);
  sweep s = {.func = func, .out = values, .finish_row = finish_assignments};
  begin(cx, &s, elements, &none, &axes, &func->steps);
  s.tape.changing = self;
  HD_EACH (assignment, func->assignments) {
    hd_expr *at = HD_ARRAY(cx, hd_expr, func->axes.count), is_inside = hd_bool(cx, true);
    for (int axis = 0; axis < func->axes.count; axis++) {
      at[axis] = hd_rewrite(cx, &s.cut.split, assignment->at[axis]);
      is_inside = hd_and(cx, is_inside, hd_within(cx, at[axis], func->axes.extents[axis]));
    }
    assignment_slots slots = {
        .position = hd_tape_add(&s.tape, hd_ravel(cx, at, func->axes.extents, func->axes.count))};
    slots.is_inside = hd_tape_add(&s.tape, is_inside);
    slots.value = add_row(cx, &s, assignment->value);
    HD_PUSH(cx, s.assignments, slots);
  }
  run(cx, &s, false); // the spare lanes of a row read elements that another thread would be writing
}

// Each step assigns to all members at once, as an ordered update would.
void hd_sweep_tuples(hd_context *cx, const hd_func *func, hd_func *self, const hd_map *elements,
                     hd_scalar *values) {
  int64_t points = hd_domain_points(&func->axes);
  for (int member = 0; member < hd_member_count(func); member++)
    for (int64_t at = 0; at < points; at++)
      values[member * points + at].integer = func->tuple->identity->args[member]->integer;
  if (!hd_domain_points(&func->steps)) return;
  sweep s = {.func = func, .out = values, .finish_row = finish_assignments};
  begin(cx, &s, elements, &(hd_domain){0}, &func->axes, &func->steps);
  s.tape.changing = self;
  hd_expr next = hd_combine(cx, func, hd_call(cx, self, func->axes.vars), func->body);
  hd_expr position = hd_ravel(cx, func->axes.vars, func->axes.extents, func->axes.count);
  for (int member = 0; member < next->count; member++) {
    assignment_slots slots = {.position = add_row(cx, &s, hd_plus(cx, position, member * points))};
    slots.is_inside = add_row(cx, &s, hd_bool(cx, true));
    slots.value = add_row(cx, &s, next->args[member]);
    HD_PUSH(cx, s.assignments, slots);
  }
  run(cx, &s, false);
}
