#include "compiler/codegen/legalize.h"

#include <math.h>

#include "compiler/codegen/expand.h"
#include "compiler/codegen/gates.h"
#include "compiler/ir/limits.h"

typedef struct {
  bool converts_f16, rounds_to_bf16;
  bool has_functions; // fast exp, log, expm1, log1p, tanh, erf and pow on f32
} device_math;

// ---- Expressions ----

static hd_expr legalize_cast(hd_context *cx, hd_expr e, const device_math *math) {
  hd_expr x = e->args[0];
  if (hd_is_half(x->type))
    x = x->type == HD_F16 && math->converts_f16 ? hd_cast(cx, HD_F32, x) : hd_expand_widening(cx, x);
  if (!hd_is_half(e->type)) return hd_cast(cx, e->type, x);

  // A plain step through f32 would round twice. That spoils f16 only from f64, since an integer that f32
  // cannot hold is far past f16's range.
  bool is_long = x->type != HD_F32 && hd_type_bits(x->type) >= 32;
  if (x->type == HD_F64 || (is_long && e->type == HD_BF16))
    x = hd_expand_round_to_odd(cx, hd_cast(cx, HD_F64, x));
  else
    x = hd_cast(cx, HD_F32, x);
  bool is_native = e->type == HD_F16 ? math->converts_f16 : math->rounds_to_bf16;
  return is_native ? hd_cast(cx, e->type, x) : hd_expand_narrowing(cx, e->type, x);
}

static hd_expr legalize_scale(hd_context *cx, hd_expr e) {
  hd_expr product = hd_binary(cx, HD_MUL, e->args[0], e->args[1]);
  if (!hd_is_float(e->type)) return product;
  hd_expr zero = hd_real(cx, e->type, 0);
  return hd_select(cx, hd_binary(cx, HD_EQ, e->args[0], zero), zero, product);
}

static bool is_arithmetic(hd_expr_kind kind) {
  return (kind >= HD_ADD && kind <= HD_SCALE) || (kind >= HD_BIT_AND && kind <= HD_SHIFT_RIGHT);
}

static hd_expr through_bytes(hd_context *cx, hd_expr e) {
  hd_expr a = hd_cast(cx, HD_U8, e->args[0]), b = hd_cast(cx, HD_U8, e->args[e->count - 1]);
  hd_expr_kind kind = e->kind == HD_SCALE ? HD_MUL : e->kind;
  return hd_cast(cx, HD_BOOL, e->count == 1 ? hd_unary(cx, kind, a) : hd_binary(cx, kind, a, b));
}

static hd_expr legalize_expr(hd_context *cx, hd_expr e, void *state) {
  const device_math *math = state;
  if (e->kind == HD_CAST) return legalize_cast(cx, e, math);
  if (e->kind == HD_BITCAST && (e->type == HD_BOOL || e->args[0]->type == HD_BOOL))
    return hd_cast(cx, e->type, e->args[0]);
  if (e->type == HD_BOOL && is_arithmetic(e->kind)) return through_bytes(cx, e);
  if (e->kind == HD_SCALE) return legalize_scale(cx, e);
  if (e->kind == HD_POW && e->args[1]->kind == HD_CONST && e->args[1]->real == 3)
    return hd_binary(cx, HD_MUL, hd_binary(cx, HD_MUL, e->args[0], e->args[0]), e->args[0]);
  if (hd_is_gate(e)) return hd_expand_gate(cx, e, math->has_functions);
  if (e->type != HD_F32 || math->has_functions) return e;
  if (e->kind == HD_EXP) return hd_expand_exp(cx, e->args[0]);
  if (e->kind == HD_LOG) return hd_expand_log(cx, e->args[0]);
  if (e->kind == HD_EXPM1) return hd_expand_expm1(cx, e->args[0]);
  if (e->kind == HD_LOG1P) return hd_expand_log1p(cx, e->args[0]);
  if (e->kind == HD_TANH) return hd_expand_tanh(cx, e->args[0]);
  if (e->kind == HD_ERF) return hd_expand_erf(cx, e->args[0]);
  if (e->kind == HD_POW) return hd_expand_pow(cx, e->args[0], e->args[1]);
  return e;
}

// ---- Predicates ----

hd_predicate_parts hd_split_predicate(hd_context *cx, hd_expr predicate, hd_expr lane) {
  hd_predicate_parts parts = {hd_bool(cx, true), hd_bool(cx, true)};
  bool is_and = predicate->kind == HD_AND;
  for (int i = 0; i < (is_and ? predicate->count : 1); i++) {
    hd_expr term = is_and ? predicate->args[i] : predicate;
    hd_expr *part = lane && hd_depends(cx, term, lane) ? &parts.varying : &parts.uniform;
    *part = hd_and(cx, *part, term);
  }
  return parts;
}

// A GPU has no masks, so a vector along a live axis would be stored lane by lane. That is left to the one
// vector which the live size cuts.
static hd_stmt store_whole_vectors(hd_context *cx, hd_store store) {
  hd_expr always = hd_bool(cx, true), test = store.predicate, first;
  hd_stmt by_lanes = hd_store_stmt(cx, store);
  if (!test->has_sizes || test->reads || store.buffer->space != HD_GLOBAL ||
      !hd_is_limit_on(cx, test, store.lane) ||
      !hd_is_aligned_run(cx, store.buffer, store.index, always, store.lane, &first))
    return by_lanes;
  hd_rewriter holds = {.only_vars = test->vars};
  hd_map_put(cx, &holds.done, test, always);
  hd_expr is_whole = hd_substitute(cx, test, &store.lane, (hd_expr[]){hd_index(cx, store.lane->hi)}, 1);
  return hd_if(cx, is_whole, hd_rewrite_stmt(cx, &holds, by_lanes), by_lanes);
}

static hd_stmt branch_around_store(hd_context *cx, const hd_target *target, hd_store store) {
  if (store.lane && store.lane->lo == store.lane->hi) store.lane = NULL;
  hd_predicate_parts parts = hd_split_predicate(cx, store.predicate, store.lane);
  store.predicate = parts.varying;
  return hd_if(cx, parts.uniform,
               target->api == HD_CPU ? hd_store_stmt(cx, store) : store_whole_vectors(cx, store),
               hd_nothing());
}

// NULL unless `s` is a branch with one arm, whose condition no store can change.
static hd_expr plain_condition(hd_stmt s) {
  bool is_plain = s->kind == HD_IF && hd_is_nothing(s->branch.otherwise) && !s->branch.condition->reads;
  return is_plain ? s->branch.condition : NULL;
}

static hd_stmt join_branches(hd_context *cx, hd_stmt block) {
  hd_stmts joined = {0};
  for (int i = 0; i < block->block.count;) {
    hd_expr condition = plain_condition(block->block.items[i]);
    if (!condition) {
      HD_PUSH(cx, joined, block->block.items[i++]);
      continue;
    }
    hd_stmts arms = {0};
    while (i < block->block.count && plain_condition(block->block.items[i]) == condition)
      HD_PUSH(cx, arms, block->block.items[i++]->branch.then);
    HD_PUSH(cx, joined, hd_if(cx, condition, hd_block(cx, arms.items, arms.count), hd_nothing()));
  }
  return hd_block(cx, joined.items, joined.count);
}

static hd_stmt place_branches(hd_context *cx, hd_stmt s, void *target) {
  if (s->kind == HD_STORE) return branch_around_store(cx, target, s->store);
  s = hd_map_children(cx, s, place_branches, target);
  return s->kind == HD_BLOCK ? join_branches(cx, s) : s;
}

hd_stmt hd_legalize(hd_context *cx, hd_stmt s, const hd_target *target) {
  device_math math = {hd_target_can(target, HD_HAS_F16_CONVERSION),
                      hd_target_can(target, HD_HAS_BF16_ROUNDING), .has_functions = target->api != HD_CPU};
  hd_rewriter rewriter = {.rule = legalize_expr, .state = &math};
  return place_branches(cx, hd_rewrite_stmt(cx, &rewriter, s), (void *)target);
}

// ---- Words ----

// Whether the values are the elements of one word in memory. A GPU's private arrays are registers, and have
// none.
static bool are_one_word(hd_context *cx, const hd_target *target, const hd_expr *values, int count) {
  hd_expr first = values[0];
  for (int i = 0; i < count; i++)
    if (values[i]->kind != HD_LOAD || values[i]->buffer != first->buffer ||
        values[i]->args[1] != first->args[1] || values[i]->args[0] != hd_plus(cx, first->args[0], i))
      return false;
  const hd_array *array = first->buffer;
  if (!hd_is_multiple(first->args[0], count)) return false;
  if (target->api != HD_CPU) return array->space != HD_PRIVATE && array->alignment % HD_REGISTER_BYTES == 0;
  return array->space != HD_PRIVATE || hd_is_true(hd_within(cx, first->args[0], array->elements));
}

hd_word hd_word_of(hd_context *cx, const hd_target *target, const hd_instruction *product, int part) {
  int count = product->product->counts[part];
  hd_expr *values = HD_ARRAY(cx, hd_expr, count);
  for (int i = 0; i < count; i++) values[i] = hd_product_part(product, part)[i].element;
  if (!are_one_word(cx, target, values, count)) return (hd_word){hd_pack_word(cx, values, count), NULL};
  hd_expr first = values[0];
  hd_array *words = HD_COPY(cx, hd_array, first->buffer, 1);
  words->type = HD_U32;
  words->elements /= count;
  words->table = NULL;
  return (hd_word){hd_load(cx, words, hd_quotient(cx, first->args[0], count), first->args[1]), first->buffer};
}

// ---- Integer ranges ----

// The least i32 is left out, so that negating or dividing cannot overflow.
bool hd_fits_32_bits(hd_expr index) {
  return index->lo >= -INT32_MAX && index->hi <= INT32_MAX;
}

bool hd_works_in_32_bits(hd_expr e) {
  if (e->kind == HD_SHIFT_LEFT || e->kind == HD_SHIFT_RIGHT) return false;
  for (int i = 0; i < e->count; i++)
    if (e->args[i]->type == HD_INDEX && !hd_fits_32_bits(e->args[i])) return false;
  return e->type != HD_INDEX || hd_fits_32_bits(e);
}

int hd_type_bits(hd_dtype type) {
  return type == HD_INDEX ? 64 : 8 * (int)hd_dtype_size(type);
}

hd_integer_range hd_range_of(hd_dtype type) {
  int digits = hd_type_bits(type) - hd_is_signed(type);
  int64_t greatest = (int64_t)(UINT64_MAX >> (64 - digits));
  return (hd_integer_range){hd_is_signed(type) ? -greatest - 1 : 0, greatest, ldexp(1, digits)};
}
