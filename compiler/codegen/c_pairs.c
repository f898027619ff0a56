// Two neighbouring 16-bit floats in one register, on CUDA. Rounding keeps the order of numbers, so a minimum
// or maximum may follow it, and one instruction then serves both lanes:
//
//   f16(min(max(a, 0), 6)),    =>    t = cvt.rn.relu.f16x2.f32 b, a
//   f16(min(max(b, 0), 6))           min.NaN.f16x2 t, {6, 6}
#include "compiler/codegen/c_emitter.h"

static bool is_extreme(hd_expr x) {
  return x->kind == HD_MIN || x->kind == HD_MAX;
}

// Whether rounding `x`, an f32, to `type` takes no conversion.
static bool is_rounded(hd_expr x, hd_dtype type) {
  for (; is_extreme(x); x = x->args[0])
    if (!is_rounded(x->args[1], type)) return false;
  return x->kind == HD_CONST || (x->kind == HD_CAST && x->args[0]->type == type);
}

// Names the result of an instruction whose operands are in registers of the class `kind`.
static const char *apply(hd_c_emitter *e, const char *instruction, char kind, const char *a, const char *b) {
  const char *name = hd_c_temporary(e);
  hd_text_line(&e->code, "uint %s; asm(\"%s;\" : \"=r\"(%s) : \"%c\"(%s), \"%c\"(%s));", name, instruction,
               name, kind, a, kind, b);
  return name;
}

static const char *convert(hd_c_emitter *e, hd_dtype type, const char *modifier, hd_expr a, hd_expr b) {
  const char *low = hd_c_emit_expr(e, hd_cast(e->cx, HD_F32, a)).text,
             *high = hd_c_emit_expr(e, hd_cast(e->cx, HD_F32, b)).text;
  return apply(e, hd_format(e->cx, "cvt.rn%s.%sx2.f32 %%0, %%2, %%1", modifier, hd_type_name(type)), 'f', low,
               high);
}

static const char *join(hd_c_emitter *e, hd_dtype type, hd_expr a, hd_expr b) {
  const char *halves[2];
  for (int i = 0; i < 2; i++)
    halves[i] =
        hd_format(e->cx, "(ushort)%s", hd_c_operand(e, hd_c_emit_expr(e, hd_cast(e->cx, type, i ? b : a))));
  return apply(e, "mov.b32 %0, {%1, %2}", 'h', halves[0], halves[1]);
}

static const char *pair_of(hd_c_emitter *e, hd_dtype type, hd_expr a, hd_expr b);

// `a` and `b` are of one kind. NULL unless that saves instructions.
static const char *extreme_of(hd_c_emitter *e, hd_dtype type, hd_expr a, hd_expr b) {
  if (!is_rounded(a->args[1], type) || !is_rounded(b->args[1], type)) return NULL;
  if (a->kind == HD_MAX && hd_is_zero(a->args[1]) && hd_is_zero(b->args[1]) && !is_rounded(a->args[0], type))
    return convert(e, type, ".relu", a->args[0], b->args[0]);
  const char *first = pair_of(e, type, a->args[0], b->args[0]),
             *second = pair_of(e, type, a->args[1], b->args[1]);
  const char *instruction =
      hd_format(e->cx, "%s.NaN.%sx2 %%0, %%1, %%2", a->kind == HD_MIN ? "min" : "max", hd_type_name(type));
  return apply(e, instruction, 'r', first, second);
}

// Both values, which are f32 or have 16 bits, rounded to `type`.
static const char *pair_of(hd_c_emitter *e, hd_dtype type, hd_expr a, hd_expr b) {
  bool is_narrow = a->type == type;
  if (is_narrow && a->kind == HD_CAST && b->kind == HD_CONST)
    return pair_of(e, type, a->args[0], hd_cast(e->cx, HD_F32, b));
  if (a->kind == HD_CAST && b->kind == HD_CAST &&
      (is_narrow || (a->args[0]->type == type && b->args[0]->type == type)))
    return pair_of(e, type, a->args[0], b->args[0]);
  if (is_narrow && a->kind == HD_SELECT && b->kind == HD_SELECT && a->args[0] == b->args[0]) {
    const char *condition = hd_c_emit_named(e, a->args[0]).text,
               *yes = pair_of(e, type, a->args[1], b->args[1]);
    return hd_format(e->cx, "(%s ? %s : %s)", condition, yes, pair_of(e, type, a->args[2], b->args[2]));
  }
  if (is_narrow || (a->kind == HD_CONST && b->kind == HD_CONST)) return join(e, type, a, b);
  const char *extreme = a->kind == b->kind && is_extreme(a) ? extreme_of(e, type, a, b) : NULL;
  return extreme ? extreme : convert(e, type, "", a, b);
}

const char *hd_c_emit_pairs(hd_c_emitter *e, const hd_expr *values, int count) {
  hd_expr first = values[0]->kind == HD_SELECT ? values[0]->args[1] : values[0];
  if (!hd_target_can(e->target, HD_HAS_HALF_PAIRS) || !hd_is_half(first->type) || first->kind != HD_CAST)
    return NULL;
  e->uses[HD_C_PAIRS] = true;
  hd_text list = {.cx = e->cx};
  for (int i = 0; i < count; i += 2) hd_text_item(&list, pair_of(e, first->type, values[i], values[i + 1]));
  return hd_format(e->cx, "pairs<%d>{{%s}}", count / 2, list.chars);
}
