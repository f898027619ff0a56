// Stores of plain f32 arithmetic as OpenCL vectors, for devices that are CPUs. Their compilers find only some
// of the vectors again in code that is written out lane by lane.
#include "compiler/codegen/c_emitter.h"

static const char *pattern_of(hd_expr x) {
  static const char *const patterns[HD_ATAN + 1] = {
      [HD_ADD] = "$0 + $1", [HD_SUB] = "$0 - $1",      [HD_MUL] = "$0 * $1",
      [HD_DIV] = "$0 / $1", [HD_FMA] = "$0 * $1 + $2", [HD_ROUNDED] = HD_C_ROUNDED};
  return x->kind == HD_MIN || x->kind == HD_MAX ? hd_c_extreme_pattern(x) : patterns[x->kind];
}

static bool is_dense(hd_context *cx, hd_expr index, hd_expr predicate, hd_expr lane, hd_expr *out_first) {
  int64_t stride;
  return hd_split_stride(cx, index, lane, &stride, out_first) && stride == 1 &&
         !hd_depends(cx, predicate, lane);
}

// `budget` bounds the text, which repeats a node for each of its uses.
static bool can_widen(hd_context *cx, hd_expr x, hd_expr lane, int *budget) {
  hd_expr first;
  if (x->type != HD_F32 || --*budget < 0) return false;
  if (!hd_depends(cx, x, lane)) return true;
  if (x->kind == HD_LOAD) return is_dense(cx, x->args[0], x->args[1], lane, &first);
  if (!pattern_of(x)) return false;
  for (int i = 0; i < x->count; i++)
    if (!can_widen(cx, x->args[i], lane, budget)) return false;
  return true;
}

static const char *scalar(hd_c_emitter *e, hd_expr x) {
  hd_c_count_use(e, x);
  return hd_c_emit_named(e, x).text;
}

static const char *memory(hd_c_emitter *e, const hd_array *buffer, hd_expr index, hd_expr lane) {
  hd_expr first = hd_substitute(e->cx, index, &lane, (hd_expr[]){hd_index(e->cx, 0)}, 1);
  const char *type = hd_format(e->cx, "hd_float%d", (int)lane->hi + 1);
  return hd_format(e->cx, "*(%s)(%s)",
                   buffer->space == HD_PRIVATE ? hd_format(e->cx, "%s *", type)
                                               : hd_c_pointer_type(e, buffer, type),
                   hd_c_address(e, buffer, first));
}

// Returns the name of a new vector.
static const char *widen(hd_c_emitter *e, hd_expr x, hd_expr lane) {
  const char *args[3], *value;
  if (!hd_depends(e->cx, x, lane)) {
    value = scalar(e, x);
  } else if (x->kind == HD_LOAD) {
    value = memory(e, x->buffer, x->args[0], lane);
    if (!hd_is_true(x->args[1])) value = hd_format(e->cx, "%s ? %s : 0.0f", scalar(e, x->args[1]), value);
  } else {
    for (int i = 0; i < x->count; i++) args[i] = widen(e, x->args[i], lane);
    value = hd_c_fill(e, pattern_of(x), args);
  }
  const char *name = hd_c_temporary(e);
  hd_text_line(&e->code, "const float%d %s = %s;", (int)lane->hi + 1, name, value);
  return name;
}

bool hd_c_emit_wide_store(hd_c_emitter *e, const hd_store *store) {
  hd_expr lane = store->lane, first;
  int64_t lanes = lane ? lane->hi + 1 : 1;
  int budget = 32;
  if (e->target->is_gpu || e->target->api != HD_OPENCL || (lanes != 4 && lanes != 8 && lanes != 16) ||
      !is_dense(e->cx, store->index, store->predicate, lane, &first) ||
      !can_widen(e->cx, store->value, lane, &budget))
    return false;
  e->uses[HD_C_WIDE] = true;
  const char *condition =
      hd_is_true(store->predicate) ? "" : hd_format(e->cx, "if (%s) ", scalar(e, store->predicate));
  const char *value = widen(e, store->value, lane), *place = memory(e, store->buffer, store->index, lane);
  hd_text_line(&e->code, "%s%s = %s;", condition, place, value);
  return true;
}
