#include "compiler/ir/func.h"
#include "compiler/ir/sizes.h"

#include <math.h>

hd_domain hd_domain_create(hd_context *cx, const char *prefix, const int64_t *extents, int count) {
  hd_domain domain = {count, HD_ARRAY(cx, hd_expr, count), HD_COPY(cx, int64_t, extents, count), count,
                      HD_ARRAY(cx, hd_group, count)};
  for (int axis = 0; axis < count; axis++) {
    domain.groups[axis] = (hd_group){hd_format(cx, "%s%d", prefix, axis), 1};
    domain.vars[axis] = hd_var(cx, domain.groups[axis].name, extents[axis]);
    domain.extents[axis] = hd_capacity(cx, extents[axis]);
  }
  return domain;
}

hd_domain hd_domain_renew(hd_context *cx, const hd_domain *domain) {
  hd_domain renewed = *domain;
  renewed.vars = HD_ARRAY(cx, hd_expr, domain->count);
  for (int axis = 0; axis < domain->count; axis++)
    renewed.vars[axis] = hd_var(cx, domain->vars[axis]->name, hd_axis_size(cx, domain, axis));
  return renewed;
}

int64_t hd_domain_points(const hd_domain *domain) {
  int64_t points = 1;
  for (int axis = 0; axis < domain->count; axis++)
    if (__builtin_mul_overflow(points, domain->extents[axis], &points)) points = INT64_MAX;
  return points;
}

int64_t hd_axis_size(hd_context *cx, const hd_domain *domain, int axis) {
  hd_expr live = domain->vars[axis]->live;
  return live ? hd_size_from(cx, live) : domain->extents[axis];
}

bool hd_domain_varies(const hd_domain *domain) {
  for (int axis = 0; axis < domain->count; axis++)
    if (domain->vars[axis]->live) return true;
  return false;
}

const int64_t *hd_domain_sizes(hd_context *cx, const hd_domain *domain) {
  if (!hd_domain_varies(domain)) return domain->extents;
  int64_t *sizes = HD_ARRAY(cx, int64_t, domain->count);
  for (int axis = 0; axis < domain->count; axis++) sizes[axis] = hd_axis_size(cx, domain, axis);
  return sizes;
}

hd_expr hd_within_domain(hd_context *cx, const hd_domain *domain, const hd_expr *indices) {
  hd_expr inside = hd_bool(cx, true);
  for (int axis = 0; axis < domain->count; axis++)
    inside = hd_and(cx, inside, hd_within(cx, indices[axis], hd_axis_size(cx, domain, axis)));
  return inside;
}

bool hd_func_needs_run(const hd_func *func) {
  if (func->kind == HD_FUNC_INPUT || func->kind == HD_FUNC_DATA) return func->kind == HD_FUNC_INPUT;
  bool varies = hd_domain_varies(&func->axes) || hd_domain_varies(&func->steps) || func->body->has_sizes ||
                (func->is_present && func->is_present->has_sizes) ||
                (func->tuple && (func->tuple->identity->has_sizes || func->tuple->combined->has_sizes));
  HD_EACH (assignment, func->assignments) {
    varies |= assignment->value->has_sizes;
    for (int axis = 0; axis < func->axes.count; axis++) varies |= assignment->at[axis]->has_sizes;
  }
  return varies;
}

hd_func *hd_func_create(hd_context *cx, hd_func_kind kind, const char *name, hd_dtype type, hd_domain axes) {
  HD_ASSERT(cx, type != HD_INDEX);
  hd_func *func = HD_NEW(cx, hd_func);
  *func = (hd_func){.kind = kind, .name = name, .type = type, .axes = axes};
  return func;
}

hd_expr hd_combiner_identity(hd_context *cx, hd_expr_kind combiner, hd_dtype type) {
  // A cast to an integer saturates, so the infinities serve for every type but bool.
  if (combiner == HD_MIN) return hd_real(cx, type, INFINITY);
  if (combiner == HD_MAX && type != HD_BOOL) return hd_real(cx, type, -INFINITY);
  return hd_integer(cx, type, combiner == HD_MUL || combiner == HD_AND);
}

hd_expr hd_identity_of(hd_context *cx, const hd_func *reduction) {
  return reduction->tuple ? reduction->tuple->identity
                          : hd_combiner_identity(cx, reduction->combiner, reduction->type);
}

hd_expr hd_combine(hd_context *cx, const hd_func *reduction, hd_expr a, hd_expr b) {
  if (!reduction->tuple) return hd_binary(cx, reduction->combiner, a, b);
  hd_rewriter rewriter = {0};
  hd_map_put(cx, &rewriter.done, reduction->tuple->a, a);
  hd_map_put(cx, &rewriter.done, reduction->tuple->b, b);
  return hd_rewrite(cx, &rewriter, reduction->tuple->combined);
}

int hd_member_count(const hd_func *func) {
  return func->tuple ? func->tuple->identity->count : 1;
}

hd_dtype hd_member_type(const hd_func *func, int member) {
  return func->tuple ? func->tuple->identity->args[member]->type : func->type;
}

hd_expr hd_member_of(hd_context *cx, const hd_func *func, hd_expr value, int member) {
  return func->tuple ? hd_tuple_member(cx, hd_member_type(func, member), value, member) : value;
}

hd_expr hd_from_members(hd_context *cx, const hd_func *func, const hd_expr *members) {
  return func->tuple ? hd_tuple(cx, members, hd_member_count(func)) : members[0];
}

bool hd_sums_products(const hd_func *func) {
  if (func->kind != HD_FUNC_REDUCE || func->combiner != HD_ADD) return false;
  hd_expr term = func->body->kind == HD_SELECT ? func->body->args[1] : func->body; // under a guard
  return term->kind == HD_MUL && term->args[0] != term->args[1] && term->args[0]->reads &&
         term->args[1]->reads;
}

hd_expr hd_reduction_term(hd_context *cx, const hd_func *func) {
  return func->is_present ? hd_select(cx, func->is_present, func->body, hd_integer(cx, func->type, 0))
                          : func->body;
}

hd_exprs hd_func_calls(hd_context *cx, const hd_func *func) {
  hd_exprs calls = {0};
  if (func->kind == HD_FUNC_INPUT || func->kind == HD_FUNC_DATA) return calls;
  hd_collect(cx, func->body, HD_CALL, &calls);
  if (func->condition) hd_collect(cx, func->condition, HD_CALL, &calls);
  HD_EACH (assignment, func->assignments) {
    for (int axis = 0; axis < func->axes.count; axis++) hd_collect(cx, assignment->at[axis], HD_CALL, &calls);
    hd_collect(cx, assignment->value, HD_CALL, &calls);
  }
  int kept = 0;
  HD_EACH (call, calls)
    if ((*call)->func != func) calls.items[kept++] = *call;
  calls.count = kept;
  return calls;
}

// With a stack of its own, as a chain of constants may be as long as the model.
void hd_func_order(hd_context *cx, hd_func *func, hd_map *seen, hd_funcs *order) {
  typedef struct {
    hd_func *func;
    hd_exprs calls;
    int next;
  } frame;
  HD_VECTOR(frame) stack = {0};
  for (;;) {
    if (!hd_map_get(seen, func)) {
      hd_map_put(cx, seen, func, func);
      HD_PUSH(cx, stack, (frame){func, hd_func_calls(cx, func), 0});
    }
    while (stack.count && stack.items[stack.count - 1].next == stack.items[stack.count - 1].calls.count)
      HD_PUSH(cx, *order, stack.items[--stack.count].func);
    if (!stack.count) return;
    frame *top = &stack.items[stack.count - 1];
    func = top->calls.items[top->next++]->func;
  }
}
