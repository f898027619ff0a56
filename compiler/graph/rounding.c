#include "compiler/graph/rounding.h"

static bool is_input(const hd_instance *instance, const hd_func *func) {
  HD_EACH (input, instance->inputs)
    if (input->func == func) return true;
  return false;
}

// Whether `e` only picks among the instance's inputs and numbers.
static bool only_picks(const hd_instance *instance, hd_expr e) {
  if (e->kind == HD_SELECT) return only_picks(instance, e->args[1]) && only_picks(instance, e->args[2]);
  if (e->kind != HD_CALL) return e->kind == HD_CONST;
  return is_input(instance, e->func) ||
         (e->func->kind == HD_FUNC_PURE && only_picks(instance, e->func->body));
}

hd_func *hd_rounded_constant(hd_context *cx, const hd_instance *instance, hd_func *result) {
  if (result->type != HD_F32 || (result->kind == HD_FUNC_PURE && only_picks(instance, result->body)))
    return result;
  hd_func *rounded =
      hd_func_create(cx, HD_FUNC_PURE, result->name, HD_F32, hd_domain_renew(cx, &result->axes));
  rounded->body = hd_unary(cx, HD_ROUNDED, hd_call(cx, result, rounded->axes.vars));
  rounded->where = result->where;
  return rounded;
}

// Whether a compiler may end the operation with a product.
static bool may_end_in_product(hd_expr_kind kind) {
  return kind == HD_MUL || kind == HD_DIV || kind == HD_SCALE || kind > HD_SQRT;
}

static hd_expr marked(hd_context *cx, const hd_instance *instance, hd_expr e) {
  if (e->kind == HD_NEG) return hd_unary(cx, HD_NEG, marked(cx, instance, e->args[0]));
  if (e->kind == HD_SELECT)
    return hd_select(cx, e->args[0], marked(cx, instance, e->args[1]), marked(cx, instance, e->args[2]));
  if (e->kind == HD_CALL && !is_input(instance, e->func)) hd_mark_rounding(cx, instance, e->func);
  return may_end_in_product(e->kind) ? hd_unary(cx, HD_ROUNDED, e) : e;
}

void hd_mark_rounding(hd_context *cx, const hd_instance *instance, hd_func *result) {
  if (result->kind == HD_FUNC_PURE && (result->type == HD_F32 || result->type == HD_F64))
    result->body = marked(cx, instance, result->body);
}
