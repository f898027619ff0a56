// What the generic rule is told about a stage: its loops in the order of memory, and the shape of its
// reduction.
#include <stdlib.h>

#include "compiler/ir/sizes.h"
#include "compiler/schedule/loop_values.h"
#include "compiler/schedule/place.h"

// The position in memory of an element of `func`. Stages are taken to be dense.
static hd_expr address(hd_context *cx, hd_kernel *kernel, hd_func *func, const hd_expr *indices) {
  const hd_slot *slot = hd_map_get(&kernel->slot_of, func);
  return slot ? hd_sum(cx, indices, slot->strides, func->axes.count, slot->offset)
              : hd_ravel(cx, indices, func->axes.extents, func->axes.count);
}

static hd_expr stored_address(hd_context *cx, hd_kernel *kernel, const hd_stage *stage) {
  return address(cx, kernel, stage->result->func,
                 stage->result == stage ? stage->func->axes.vars : stage->result_indices);
}

// How far `e` moves when one variable of `domain` goes from 0 to 1.
static int64_t stride_along(hd_context *cx, hd_expr e, const hd_domain *domain, int axis) {
  hd_expr *point = HD_ARRAY(cx, hd_expr, domain->count);
  for (int i = 0; i < domain->count; i++) point[i] = hd_index(cx, 0);
  hd_expr origin = hd_substitute(cx, e, domain->vars, point, domain->count);
  point[axis] = hd_index(cx, 1);
  hd_expr step = hd_sub(cx, hd_substitute(cx, e, domain->vars, point, domain->count), origin);
  return step->kind == HD_CONST && domain->extents[axis] > 1 ? llabs(step->integer) : INT64_MAX;
}

// The stage's loops that are no steps, in the order of its storage, outermost first.
static hd_loops storage_loops(hd_context *cx, hd_kernel *kernel, const hd_stage *stage) {
  hd_loops loops = {0};
  int64_t *keys = HD_ARRAY(cx, int64_t, stage->nest.count);
  hd_expr stored = stored_address(cx, kernel, stage);
  HD_EACH (each, stage->nest) {
    hd_loop *loop = *each;
    if (loop->is_step) continue;
    int64_t key = stage->relations.count || stage->storage_order.count
                      ? INT64_MAX
                      : stride_along(cx, stored, &stage->func->axes, loop->axis);
    for (int i = 0; i < stage->storage_order.count; i++)
      if (stage->storage_order.items[i] == loop) key = stage->storage_order.count - i;
    HD_PUSH(cx, loops, loop);
    int at = loops.count - 1;
    for (; at > 0 && keys[at - 1] < key; at--) {
      loops.items[at] = loops.items[at - 1];
      keys[at] = keys[at - 1];
    }
    loops.items[at] = loop;
    keys[at] = key;
  }
  return loops;
}

static hd_expr flatten_call(hd_context *cx, hd_expr e, void *kernel) {
  if (e->kind != HD_CALL) return e;
  hd_array *anything = HD_NEW(cx, hd_array);
  anything->type = e->type;
  return hd_load(cx, anything, address(cx, kernel, e->func, e->args), hd_bool(cx, true));
}

// Whether the stage, with loops[first...] fused, would have no division that depends on the fused loop.
static bool fuses_cleanly(hd_context *cx, hd_kernel *kernel, const hd_stage *stage, hd_loops loops,
                          int first) {
  int count = loops.count - first;
  hd_domain fused = {.count = count, HD_ARRAY(cx, hd_expr, count), HD_ARRAY(cx, int64_t, count)};
  for (int i = 0; i < count; i++) {
    fused.vars[i] = stage->func->axes.vars[loops.items[first + i]->axis];
    fused.extents[i] = stage->func->axes.extents[loops.items[first + i]->axis];
  }
  hd_expr position = hd_var(cx, "position", hd_domain_points(&fused)), *values = HD_ARRAY(cx, hd_expr, count);
  hd_unravel(cx, position, hd_domain_sizes(cx, &fused), count, values);
  hd_expr uses[] = {stored_address(cx, kernel, stage),
                    hd_rewrite(cx, &(hd_rewriter){.rule = flatten_call, .state = kernel}, stage->func->body)};
  hd_exprs divisions = {0};
  for (int i = 0; i < HD_COUNT(uses); i++) {
    hd_expr use = hd_substitute(cx, uses[i], fused.vars, values, count);
    hd_collect(cx, use, HD_DIV, &divisions);
    hd_collect(cx, use, HD_MOD, &divisions);
  }
  HD_EACH (division, divisions)
    if ((*division)->type == HD_INDEX && hd_depends(cx, *division, position)) return false;
  return true;
}

// The steps of all reductions that are computed for one point of the stage.
static int64_t steps_per_point(hd_context *cx, const hd_kernel *kernel, const hd_func *func) {
  int64_t steps = hd_domain_points(&func->steps);
  hd_exprs calls = hd_func_calls(cx, func);
  HD_EACH (call, calls) {
    const hd_stage *callee = hd_map_get(&kernel->stage_of, (*call)->func);
    if (callee && callee->placement == HD_UNPLACED) steps += hd_domain_points(&callee->func->steps);
  }
  return steps;
}

typedef struct {
  bool is_dense;   // in something that it reads, the step walks along memory
  bool is_strided; // in something that it reads, the step jumps, and the result's innermost axis walks along
                   // memory
} step_reads;

// Of the reduction's last step that is longer than 1. `inner` is the result's innermost axis, or -1.
static step_reads classify_reads(hd_context *cx, hd_kernel *kernel, const hd_func *reduction, int inner) {
  step_reads reads = {0};
  int last = reduction->steps.count - 1;
  while (last > 0 && reduction->steps.extents[last] == 1) last--;
  hd_exprs calls = last < 0 ? (hd_exprs){0} : hd_func_calls(cx, reduction);
  HD_EACH (call, calls) {
    hd_expr place = address(cx, kernel, (*call)->func, (*call)->args);
    int64_t stride = stride_along(cx, place, &reduction->steps, last);
    reads.is_dense |= stride == 1;
    reads.is_strided |= stride > 1 && inner >= 0 && inner < reduction->axes.count &&
                        stride_along(cx, place, &reduction->axes, inner) == 1;
  }
  return reads;
}

static int64_t name_part(hd_context *cx, hd_stage *stage, const char *name, hd_loops loops, int first,
                         int end) {
  hd_loop_values known = hd_whole_extents(cx, stage);
  hd_loops part = {0};
  int64_t points = 1;
  for (int i = first; i < end; i++) {
    HD_PUSH(cx, part, loops.items[i]);
    points = hd_size_apply(cx, HD_MUL, points, hd_size_of_loop(&known, loops.items[i]));
  }
  hd_name_loops(cx, stage, name, part, end > first && loops.items[first]->is_step);
  return points;
}

static void bind(hd_context *cx, hd_instance *facts, const char *name, int64_t value) {
  HD_PUSH(cx, facts->bindings, (hd_binding){name, hd_constant_integer(cx, value)});
}

static void describe_reduction(hd_context *cx, hd_kernel *kernel, const hd_stage *stage, int inner,
                               hd_instance *facts) {
  hd_stage *reduction = hd_stage_reduction(cx, kernel, stage);
  bool is_free = reduction && reduction->placement == HD_UNPLACED && !reduction->has_loop_schedule &&
                 !reduction->relations.count && reduction->func->steps.count &&
                 hd_domain_points(&reduction->func->axes) == hd_domain_points(&stage->func->axes);
  bind(cx, facts, "has_acc", is_free);
  step_reads reads = is_free ? classify_reads(cx, kernel, reduction->func, inner) : (step_reads){0};
  bind(cx, facts, "steps_are_dense", reads.is_dense);
  bind(cx, facts, "steps_are_strided", reads.is_strided);
  if (!is_free) return;
  int count = reduction->nest.count;
  name_part(cx, reduction, "steps", reduction->nest, count - reduction->func->steps.count, count);
}

void hd_apply_generic_rule(hd_context *cx, const hd_schedules *schedules, hd_kernel *kernel,
                           hd_stage *stage) {
  if (hd_domain_points(&stage->func->axes) == 0) return;
  hd_loops loops = storage_loops(cx, kernel, stage);
  hd_reorder(cx, stage, loops, stage->where);
  int64_t steps = steps_per_point(cx, kernel, stage->func);
  int first = loops.count ? loops.count - 1 : 0;
  if (stage->func->kind == HD_FUNC_PURE && !stage->relations.count && !stage->storage_order.count &&
      !hd_stage_reduction(cx, kernel, stage))
    while (first > 0 && fuses_cleanly(cx, kernel, stage, loops, first - 1)) first--;

  // The rule sees an op whose result is this stage.
  hd_instance *facts = HD_NEW(cx, hd_instance);
  facts->name = stage->path;
  HD_PUSH(cx, facts->outputs, (hd_named_stage){"out", stage->func});
  HD_PUSH(cx, facts->stages, facts->outputs.items[0]);
  // `lanes` follows the first input. The work of an argmax is on its terms, not on the wider index that it
  // gives.
  const hd_stage *reduction = hd_stage_reduction(cx, kernel, stage);
  HD_PUSH(cx, facts->inputs,
          (hd_named_stage){"out", reduction && reduction->func->tuple ? reduction->func : stage->func});
  bind(cx, facts, "OUTER", name_part(cx, stage, "outer", loops, 0, first));
  bind(cx, facts, "INNER", name_part(cx, stage, "inner", loops, first, loops.count));
  HD_PUSH(cx, facts->bindings, (hd_binding){"type", hd_constant_word(cx, hd_type_name(stage->func->type))});
  bind(cx, facts, "STEPS", steps);
  bind(cx, facts, "is_ordered", stage->func->kind == HD_FUNC_ORDERED);
  describe_reduction(cx, kernel, stage, loops.count ? loops.items[loops.count - 1]->axis : -1, facts);

  const hd_rule *rule = hd_match_generic_rule(cx, schedules, facts);
  HD_PUSH(cx, kernel->rules, (hd_applied_rule){rule, stage});
  hd_rule_apply(cx, schedules, kernel, facts, rule);
}
