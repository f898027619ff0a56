#include "compiler/ir/func.h"

#include <math.h>

hd_domain hd_domain_create(hd_context *cx, const char *prefix, const int64_t *extents, int count) {
  hd_domain domain = {count, HD_ARRAY(cx, hd_expr, count), HD_COPY(cx, int64_t, extents, count), count,
                      HD_ARRAY(cx, hd_group, count)};
  for (int axis = 0; axis < count; axis++) {
    domain.groups[axis] = (hd_group){hd_format(cx, "%s%d", prefix, axis), 1};
    domain.vars[axis] = hd_var(cx, domain.groups[axis].name, extents[axis]);
  }
  return domain;
}

hd_domain hd_domain_renew(hd_context *cx, const hd_domain *domain) {
  hd_domain renewed = *domain;
  renewed.vars = HD_ARRAY(cx, hd_expr, domain->count);
  for (int axis = 0; axis < domain->count; axis++)
    renewed.vars[axis] = hd_var(cx, domain->vars[axis]->name, domain->extents[axis]);
  return renewed;
}

int64_t hd_domain_points(const hd_domain *domain) {
  int64_t points = 1;
  for (int axis = 0; axis < domain->count; axis++)
    if (__builtin_mul_overflow(points, domain->extents[axis], &points)) points = INT64_MAX;
  return points;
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
