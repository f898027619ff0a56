#include "compiler/ir/interpret_steps.h"

#include "runtime/process.h"

enum { ROW_TERMS = 64 };

// Expressions of the independent axes and the step. A reduction's have one more loop, over rows of its terms.
typedef struct {
  hd_domain loops, row;
  hd_tape tape;
  hd_scalar *registers;
} program;

typedef struct {
  const hd_func *func;
  program terms;
  size_t slot;
  hd_scalar identity, total;
} reduction;

typedef struct {
  size_t position, is_inside, value;
} assignment_slots;

typedef struct {
  hd_context *cx;
  hd_map *elements;
  hd_domain around;     // the independent axes, and then the step
  hd_map totals;        // from each reduction to a func with no axes, which holds its result for this step
  hd_rewriter to_total; // of calls
} runner;

static hd_domain with_axis(hd_context *cx, const hd_domain *domain, hd_expr var, int64_t extent) {
  hd_domain longer = {domain->count + 1, HD_ARRAY(cx, hd_expr, domain->count + 1),
                      .extents = HD_ARRAY(cx, int64_t, domain->count + 1)};
  for (int axis = 0; axis <= domain->count; axis++) {
    longer.vars[axis] = axis < domain->count ? domain->vars[axis] : var;
    longer.extents[axis] = axis < domain->count ? domain->extents[axis] : extent;
  }
  return longer;
}

static hd_expr read_total(hd_context *cx, hd_expr e, void *totals) {
  hd_func *total = e->kind == HD_CALL ? hd_map_get(totals, e->func) : NULL;
  return total ? hd_call(cx, total, NULL) : e;
}

static void begin(runner *r, program *p, hd_domain loops, hd_domain row) {
  *p = (program){loops, row, .tape = {r->cx, &p->loops, &p->row, .elements = r->elements}};
}

static size_t add(runner *r, program *p, hd_expr e) {
  return hd_tape_add(&p->tape, hd_rewrite(r->cx, &r->to_total, e));
}

static void finish(runner *r, program *p) {
  hd_tape_finish(&p->tape);
  p->registers = HD_ARRAY(r->cx, hd_scalar, p->tape.slots);
}

// A reduction's axes are the loops around it, but for those of one point, which appear in no expression.
static hd_expr at_loops(const runner *r, const hd_func *func, hd_expr e) {
  for (int axis = 0, loop = 0; axis < func->axes.count; axis++) {
    if (func->axes.extents[axis] <= 1) continue;
    while (r->around.extents[loop] <= 1) loop++;
    e = hd_substitute(r->cx, e, &func->axes.vars[axis], &r->around.vars[loop++], 1);
  }
  return e;
}

static void prepare_reduction(runner *r, hd_flat_func source, reduction *out) {
  hd_context *cx = r->cx;
  const hd_func *func = out->func = source.flat;
  int64_t terms = hd_domain_points(&func->steps), rows = hd_ceil_divide(terms, ROW_TERMS);
  hd_expr row = hd_var(cx, "row", rows), lane = hd_var(cx, "lane", ROW_TERMS);
  hd_expr position = hd_add(cx, hd_times(cx, row, ROW_TERMS), lane), identity = hd_identity_of(cx, func);
  hd_expr *steps = HD_ARRAY(cx, hd_expr, func->steps.count), term = identity;
  if (terms) {
    hd_unravel(cx, position, func->steps.extents, func->steps.count, steps);
    term = hd_substitute(cx, func->body, func->steps.vars, steps, func->steps.count);
    term = hd_select(cx, hd_below(cx, position, terms), term, identity);
  }
  begin(r, &out->terms, with_axis(cx, &r->around, row, rows),
        with_axis(cx, &(hd_domain){0}, lane, ROW_TERMS));
  out->slot = add(r, &out->terms, at_loops(r, func, term));
  finish(r, &out->terms);
  out->identity.integer = identity->integer;

  hd_func *total = hd_func_create(cx, HD_FUNC_INPUT, func->name, func->type, (hd_domain){0});
  hd_elements held = {&out->total, hd_is_float(func->type) ? HD_F64 : HD_I64, 1};
  hd_map_put(cx, r->elements, total, HD_COPY(cx, hd_elements, &held, 1));
  hd_map_put(cx, &r->totals, source.self, total);
}

static void reduce(reduction *it, int64_t *counters) {
  program *p = &it->terms;
  int last = p->loops.count - 1;
  it->total = it->identity;
  for (counters[last] = 0; counters[last] < p->loops.extents[last]; counters[last]++) {
    hd_tape_run(&p->tape, p->registers, counters, counters[last] ? last : -1);
    for (size_t lane = 0; lane < ROW_TERMS; lane++)
      it->total = hd_scalar_apply(it->func->combiner, it->func->type,
                                  (hd_scalar[]){it->total, p->registers[it->slot + lane]});
  }
}

static assignment_slots *prepare_assignments(runner *r, const hd_func *func, program *p) {
  hd_context *cx = r->cx;
  assignment_slots *slots = HD_ARRAY(cx, assignment_slots, func->assignments.count);
  begin(r, p, r->around, (hd_domain){0});
  for (int i = 0; i < func->assignments.count; i++) {
    const hd_assignment *assignment = &func->assignments.items[i];
    slots[i].position = add(r, p, hd_ravel(cx, assignment->at, func->axes.extents, func->axes.count));
    slots[i].is_inside = add(r, p, hd_within_domain(cx, &func->axes, assignment->at));
    slots[i].value = add(r, p, assignment->value);
  }
  finish(r, p);
  return slots;
}

void hd_run_steps(hd_context *cx, hd_flat_func updated, const hd_flat_func *within, int count,
                  hd_map *elements, hd_scalar *values) {
  const hd_func *func = updated.flat;
  runner r = {.cx = cx, .elements = elements, .to_total = {.rule = read_total, .state = &r.totals}};
  for (int axis = 0; axis < func->axes.count; axis++)
    if (func->assignments.items[0].at[axis] == func->axes.vars[axis])
      r.around = with_axis(cx, &r.around, func->axes.vars[axis], func->axes.extents[axis]);
  int64_t points = hd_domain_points(&r.around), *counters = HD_ARRAY(cx, int64_t, r.around.count + 2);
  int step = r.around.count, reduction_count = 0;
  r.around = with_axis(cx, &r.around, func->steps.vars[0], func->steps.extents[0]);

  reduction *reductions = HD_ARRAY(cx, reduction, count);
  for (int i = 0; i < count; i++) {
    if (within[i].flat->kind == HD_FUNC_REDUCE)
      prepare_reduction(&r, within[i], &reductions[reduction_count++]);
    else
      hd_map_put(cx, elements, within[i].self, hd_map_get(elements, updated.self));
  }
  program test, assignments;
  begin(&r, &test, r.around, (hd_domain){0});
  size_t holds = add(&r, &test, func->condition);
  finish(&r, &test);
  const assignment_slots *slots = prepare_assignments(&r, func, &assignments);

  for (int64_t point = 0; point < points; point++) {
    for (int64_t axis = step, rest = point; axis-- > 0; rest /= r.around.extents[axis])
      counters[axis] = rest % r.around.extents[axis];
    for (counters[step] = 0; counters[step] < r.around.extents[step]; counters[step]++) {
      hd_check(cx, hd_work_check());
      hd_tape_run(&test.tape, test.registers, counters, -1);
      if (!test.registers[holds].integer) break;
      for (int i = 0; i < reduction_count; i++) reduce(&reductions[i], counters);
      hd_tape_run(&assignments.tape, assignments.registers, counters, -1);
      const hd_scalar *found = assignments.registers;
      for (int i = 0; i < func->assignments.count; i++)
        if (found[slots[i].is_inside].integer)
          values[found[slots[i].position].integer] = found[slots[i].value];
    }
  }
}
